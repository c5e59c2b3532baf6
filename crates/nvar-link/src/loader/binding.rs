//! How the loader matches a reference with a definition.

use bstr::BStr;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::elf::{Dynamic, Export, Import};

use super::Process;
use crate::unit::Unit;
use crate::{AtPlace, InputError, MissingVersion};

/// The symbol tables of a process's binaries.
pub(crate) struct Scope<'a> {
    process: &'a Process,
    pub(crate) tables: Vec<(&'a Unit, Dynamic<'a>)>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(process: &'a Process) -> Result<Self, InputError> {
        let tables = process.binaries.iter().map(|binary| Ok((&binary.unit, binary.unit.dynamic()?)));
        Ok(Self { process, tables: tables.collect::<Result<_, InputError>>()? })
    }

    pub(crate) fn defines(&self, name: &[u8], version: Option<&BStr>) -> Result<bool, InputError> {
        self.any_defines(self.process.global.iter().copied(), name, version)
    }

    /// Whether another binary serves the one at position `user` in time.
    pub(crate) fn binds(&self, import: &Import, user: usize) -> Result<bool, InputError> {
        let scope = self.process.binaries[user].scope;
        // A lazy call may come after a global plugin was opened, unless a module's constructor makes it.
        let can_wait = scope == 0 && import.is_lazy && ModuleSymbol::parse(import.name).is_none();
        let members = if can_wait { &self.process.global } else { &self.process.scopes[scope] };
        self.any_defines(members.iter().copied().filter(|&member| member != user), import.name, import.version)
    }

    /// Whether `provider` is the first to have some symbol that `user` wants in this version.
    fn binds_version_to(&self, provider: usize, version: &BStr, user: usize) -> Result<bool, InputError> {
        let (unit, binary) = &self.tables[user];
        let earlier = || {
            let members = self.process.scopes[self.process.binaries[user].scope].iter().copied();
            members.take_while(move |&member| member != provider).filter(move |&member| member != user)
        };
        for import in binary.imports().at(&unit.place)?.iter().filter(|import| import.version == Some(version)) {
            if self.any_defines([provider].into_iter(), import.name, None)?
                && !self.any_defines(earlier(), import.name, import.version)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn any_defines(
        &self,
        members: impl Iterator<Item = usize>,
        name: &[u8],
        version: Option<&BStr>,
    ) -> Result<bool, InputError> {
        for (unit, binary) in members.map(|member| &self.tables[member]) {
            if binary.exports(name).at(&unit.place)?.iter().any(|export| satisfies(export, version)) {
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

/// The loader checks these before it binds any symbol. A library that defines no versions passes, but if it has no
/// table of them at all, a loader that `is_strict` aborts as it binds a symbol there.
pub(crate) fn missing_versions(scope: &Scope, is_strict: impl Fn() -> bool) -> Result<Vec<MissingVersion>, InputError> {
    let mut missing = Vec::new();
    for (position, (user, binary)) in scope.tables.iter().enumerate() {
        for need in binary.needed_versions().iter().filter(|need| !need.is_weak) {
            let Some(&provider) = scope.process.by_name.get(need.library) else { continue };
            let (library, offered) = &scope.tables[provider];
            let is_missing = match offered.defined_versions() {
                [] => {
                    !offered.has_version_table()
                        && scope.binds_version_to(provider, need.version, position)?
                        && is_strict()
                }
                versions => !versions.contains(&need.version),
            };
            if is_missing {
                missing.push(MissingVersion {
                    version: need.version.to_owned(),
                    library: library.place.file.clone(),
                    needed_by: user.place.file.clone(),
                });
            }
        }
    }
    Ok(missing)
}
