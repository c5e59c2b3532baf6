//! Which archive members and shared libraries a linker takes. Each linker has its own way.

mod by_rank;
mod in_order;
mod indirect;
mod lazily;

use nvar_input::Flavour;

use super::inputs::Entry;
use super::job::Job;
use super::outcome::HostLink;
use super::table::Table;

pub(super) fn select<'j, 'a>(job: &'j Job<'j, 'a>, entries: &[Entry<'a>], link: &mut HostLink) -> Table<'j, 'a> {
    let mut table = Table::new(job);
    match job.flavour {
        Flavour::Gnu | Flavour::Gold => in_order::select(&mut table, entries),
        Flavour::Lld => lazily::select(&mut table, entries),
        Flavour::Mold => by_rank::select(&mut table, entries),
    }
    if job.flavour == Flavour::Gnu && job.examines_libraries() {
        indirect::load(&mut table, entries, link);
    }
    table
}
