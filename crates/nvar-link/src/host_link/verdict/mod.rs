//! What a linker objects to, once it has taken its inputs.

mod code;
mod intermediate;
mod judge;
mod libraries;

use hashbrown::HashSet;

use self::judge::Judge;
pub(super) use self::judge::{User, Users, Verdict};
use super::exports::Exports;
use super::liveness::live_sections;
use super::position::Reach;
use super::size;
use super::table::Table;
use crate::OutputKind;
use nvar_input::Flavour;

pub(super) fn judge<'a>(table: &Table<'_, 'a>, exports: &Exports<'_, 'a>, offered: &HashSet<&[u8]>) -> Verdict {
    let mut judge = Judge { table, exports, verdict: Verdict::default() };
    let request = table.job.request;
    let is_live = live_sections(table, exports);
    if request.kind != OutputKind::Object || table.job.flavour != Flavour::Mold {
        judge.check_duplicates(&is_live);
    }
    if request.kind == OutputKind::Object {
        return judge.verdict;
    }
    let reaches: Vec<_> = table.slots.iter().map(|(&name, slot)| Reach::of(name, slot, exports)).collect();
    for (file, is_live) in is_live.iter().enumerate() {
        judge.check_code(file, is_live, &reaches);
    }
    judge.check_intermediate_code();
    judge.check_mentions();
    judge.check_libraries(offered, &is_live);
    judge.verdict.problems.extend(size::check(table, &is_live));
    judge.verdict
}
