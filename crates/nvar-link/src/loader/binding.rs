//! How the loader matches a reference with a definition.

use std::path::PathBuf;

use bstr::{BStr, BString};
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::elf::{Dynamic, Export, Import};
use nvar_gpu::HipRuntime;
use nvar_input::{AtLocation, InputError, Unit};

use super::index::Index;
use super::order::Order;
use super::process::Process;

/// With fewer, it is quicker to ask each binary than to index them all.
const MIN_INDEXED: usize = 32;

/// The symbol tables of a process's binaries.
pub struct Scope<'a> {
    process: &'a Process,
    pub order: Order,
    pub tables: Vec<(&'a Unit, Dynamic<'a>)>,
    index: Option<Index>,
}

impl<'a> Scope<'a> {
    pub fn new(process: &'a Process) -> Result<Self, InputError> {
        let tables = process.binaries.iter().map(|binary| Ok((&binary.unit, binary.unit.dynamic()?)));
        let tables = tables.collect::<Result<Vec<_>, InputError>>()?;
        let hashes = || tables.iter().map(|(unit, binary)| binary.export_hashes().at(&unit.location)).collect();
        let hashes: Option<Result<Vec<_>, _>> = (tables.len() >= MIN_INDEXED).then(hashes);
        let index = hashes.transpose()?.map(|hashes| Index::new(&hashes));
        Ok(Self { process, order: process.order(), tables, index })
    }

    /// The name of the file itself tells more of its release than the SONAME that it was asked for by.
    pub fn hip_runtime(&self) -> Option<HipRuntime> {
        let of_files = self.process.binaries.iter().filter_map(|binary| HipRuntime::named(&binary.real_path));
        let names = self.process.by_name.keys().chain(self.process.missing.keys());
        of_files.chain(names.filter_map(|name| HipRuntime::named(nvar_input::as_path(name)))).next()
    }

    pub fn defines(&self, name: &[u8], version: Option<&BStr>) -> Result<bool, InputError> {
        self.any_defines(|member| self.order.global.contains(&member), name, version)
    }

    /// Whether another binary serves the one at position `user` in time.
    pub(super) fn binds(&self, import: &Import, user: usize) -> Result<bool, InputError> {
        // A lazy call may come after a global plugin was opened, unless a module's constructor makes it.
        let can_wait = self.order.opening_of(user) == 0 && import.is_lazy && ModuleSymbol::parse(import.name).is_none();
        let is_in_scope = |member| {
            if can_wait { self.order.global.contains(&member) } else { self.order.rank(user, member).is_some() }
        };
        self.any_defines(|member| member != user && is_in_scope(member), import.name, import.version)
    }

    /// Whether `provider` is the first to have some symbol that `user` wants in this version.
    fn binds_version_to(&self, provider: usize, version: &BStr, user: usize) -> Result<bool, InputError> {
        let (unit, binary) = &self.tables[user];
        let location = |member| self.order.rank(user, member);
        let is_earlier = |member| member != user && location(member).is_some_and(|own| Some(own) < location(provider));
        for import in binary.imports().at(&unit.location)?.iter().filter(|import| import.version == Some(version)) {
            if self.any_defines(|member| member == provider, import.name, None)?
                && !self.any_defines(is_earlier, import.name, import.version)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn any_defines(
        &self,
        is_member: impl Fn(usize) -> bool,
        name: &[u8],
        version: Option<&BStr>,
    ) -> Result<bool, InputError> {
        self.definers_among(is_member, name, version).next().transpose().map(|first| first.is_some())
    }

    /// In the order in which they were loaded.
    pub fn definers(&self, name: &[u8], version: Option<&BStr>) -> Result<Vec<usize>, InputError> {
        self.definers_among(|_| true, name, version).collect()
    }

    fn definers_among(
        &self,
        is_member: impl Fn(usize) -> bool,
        name: &[u8],
        version: Option<&BStr>,
    ) -> impl Iterator<Item = Result<usize, InputError>> {
        let candidates: Vec<_> = match &self.index {
            Some(index) => index.candidates(name),
            None => (0..self.tables.len()).collect(),
        };
        candidates.into_iter().filter(move |&member| is_member(member)).filter_map(move |member| {
            let (unit, binary) = &self.tables[member];
            let exports = binary.exports(name).at(&unit.location);
            exports.map(|exports| exports.iter().any(|export| satisfies(export, version)).then_some(member)).transpose()
        })
    }
}

pub fn satisfies(export: &Export, wanted: Option<&BStr>) -> bool {
    match (wanted, export.version) {
        (Some(wanted), Some(offered)) => wanted == offered,
        (Some(_), None) => !export.is_hidden,
        (None, _) => export.is_oldest || !export.is_hidden,
    }
}

/// The loader checks these before it binds any symbol. A library that defines no versions passes, but if it has no
/// table of them at all, a loader that `is_strict` aborts as it binds a symbol there.
pub fn missing_versions(scope: &Scope, is_strict: impl Fn() -> bool) -> Result<Vec<MissingVersion>, InputError> {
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
                    library: library.location.file.clone(),
                    needed_by: user.location.file.clone(),
                });
            }
        }
    }
    Ok(missing)
}

pub struct MissingVersion {
    pub version: BString,
    pub library: PathBuf,
    pub needed_by: PathBuf,
}
