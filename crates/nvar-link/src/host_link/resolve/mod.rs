//! Symbol resolution: decides which archive members are extracted and which shared libraries are loaded. Each linker's
//! algorithm has its own file.

mod gnu_and_gold;
mod lld;
mod mold;

use nvar_input::Flavour;

use super::inputs::LinkInput;
use super::job::Job;
use super::outcome::HostLink;
use super::table::SymbolTable;

pub(super) fn resolve<'j, 'a>(
    job: &'j Job<'j, 'a>,
    inputs: &[LinkInput<'a>],
    link: &mut HostLink,
) -> SymbolTable<'j, 'a> {
    let mut table = SymbolTable::new(job);
    match job.flavour {
        Flavour::Gnu | Flavour::Gold => gnu_and_gold::resolve(&mut table, inputs),
        Flavour::Lld => lld::resolve(&mut table, inputs),
        Flavour::Mold => mold::resolve(&mut table, inputs),
    }
    if job.flavour == Flavour::Gnu && job.examines_libraries() {
        gnu_and_gold::load_dependencies(&mut table, inputs, link);
    }
    table
}
