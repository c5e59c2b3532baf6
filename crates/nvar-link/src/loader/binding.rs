//! How the loader matches a reference with a definition.

use bstr::BStr;
use nvar_formats::elf::{Dynamic, Export};

use super::Process;
use crate::unit::Unit;
use crate::{AtPlace, InputError, MissingVersion};

/// The symbol tables of a process's binaries, in their order.
pub(crate) struct Scope<'a>(pub(crate) Vec<(&'a Unit, Dynamic<'a>)>);

impl<'a> Scope<'a> {
    pub(crate) fn new(process: &'a Process) -> Result<Self, InputError> {
        process
            .binaries
            .iter()
            .map(|binary| Ok((&binary.unit, binary.unit.dynamic()?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Whether a binary other than the one at position `user` defines the symbol.
    pub(crate) fn defines(&self, name: &[u8], version: Option<&BStr>, user: Option<usize>) -> Result<bool, InputError> {
        for (position, (unit, binary)) in self.0.iter().enumerate() {
            if Some(position) != user
                && binary.exports(name).at(&unit.place)?.iter().any(|export| satisfies(export, version))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub(crate) fn satisfies(export: &Export, wanted: Option<&BStr>) -> bool {
    match (wanted, export.version) {
        (Some(wanted), Some(offered)) => wanted == offered,
        (Some(_), None) => !export.is_hidden,
        (None, _) => export.is_oldest || !export.is_hidden,
    }
}

/// The loader checks these before it binds any symbol. A library with no versions at all passes.
pub(crate) fn missing_versions(process: &Process, scope: &Scope) -> Vec<MissingVersion> {
    let mut missing = Vec::new();
    for (user, binary) in &scope.0 {
        for need in binary.needed_versions().iter().filter(|need| !need.is_weak) {
            let Some((library, offered)) = process.by_name.get(need.library).map(|&position| &scope.0[position]) else {
                continue;
            };
            if !offered.defined_versions().is_empty() && !offered.defined_versions().contains(&need.version) {
                missing.push(MissingVersion {
                    version: need.version.to_owned(),
                    library: library.place.file.clone(),
                    needed_by: user.place.file.clone(),
                });
            }
        }
    }
    missing
}
