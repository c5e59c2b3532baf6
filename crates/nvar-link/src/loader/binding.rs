//! Looks up symbols and symbol versions in the dynamic symbol tables of a process.

use std::path::PathBuf;

use bstr::{BStr, BString};
use index_vec::IndexVec;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::elf::{Dynamic, Export, Import, NameHash};
use nvar_gpu::HipRuntime;
use nvar_gpu::compat::BinaryId;
use nvar_input::{AtLocation, InputError, Unit, as_path};

use super::order::LoadOrder;
use super::process::Process;

/// With fewer binaries, a lookup in each one's hash table is faster than building an [`ExportIndex`].
const MIN_INDEXED_BINARIES: usize = 32;

/// The dynamic symbol tables of a process's binaries, with the order in which the loader searches them.
pub struct Scope<'a> {
    process: &'a Process,
    pub(crate) order: LoadOrder,
    pub tables: IndexVec<BinaryId, (&'a Unit, Dynamic<'a>)>,
    index: Option<ExportIndex>,
}

impl<'a> Scope<'a> {
    pub fn new(process: &'a Process) -> Result<Self, InputError> {
        let tables = process.binaries.iter().map(|binary| Ok((&binary.unit, binary.unit.dynamic()?)));
        let tables = tables.collect::<Result<IndexVec<BinaryId, _>, InputError>>()?;
        let mut index = None;
        if tables.len() >= MIN_INDEXED_BINARIES {
            let hashes = tables.iter().map(|(unit, dynamic)| dynamic.export_hashes().at(&unit.location));
            index = Some(ExportIndex::new(&hashes.collect::<Result<_, _>>()?));
        }
        Ok(Self { process, order: process.order(), tables, index })
    }

    /// Returns the release of the process's HIP runtime. The real file's name is tried first, since the SONAME lacks
    /// the minor version.
    pub(crate) fn hip_runtime(&self) -> Option<HipRuntime> {
        let files = self.process.binaries.iter().map(|binary| binary.real_path.as_path());
        let names = self.process.by_name.keys().chain(self.process.missing.keys());
        files.chain(names.map(|name| as_path(name))).find_map(HipRuntime::named)
    }

    /// Whether a binary in the global scope defines the symbol.
    pub(crate) fn defines(&self, name: &[u8], version: Option<&BStr>) -> Result<bool, InputError> {
        self.any_defines(|binary| self.order.global.contains(&binary), name, version)
    }

    /// Whether another binary defines an import of `user`, and is in its lookup scope when the import is bound.
    pub(super) fn can_bind(&self, import: &Import, user: BinaryId) -> Result<bool, InputError> {
        // A lazily bound function may first be called after an `RTLD_GLOBAL` plugin was opened. That does not hold for
        // a module's registration function, which a constructor calls.
        let can_wait =
            self.order.is_loaded_at_startup(user) && import.is_lazy && ModuleSymbol::parse(import.name).is_none();
        let is_in_scope = |binary| {
            if can_wait { self.order.global.contains(&binary) } else { self.order.rank(user, binary).is_some() }
        };
        self.any_defines(|binary| binary != user && is_in_scope(binary), import.name, import.version)
    }

    /// Whether the lookup of any symbol that `user` imports with this version ends at `provider`.
    fn binds_version_to(&self, provider: BinaryId, version: &BStr, user: BinaryId) -> Result<bool, InputError> {
        let (unit, dynamic) = &self.tables[user];
        let rank = |binary| self.order.rank(user, binary);
        let is_earlier = |binary| binary != user && rank(binary).is_some_and(|own| Some(own) < rank(provider));
        for import in dynamic.imports().at(&unit.location)?.iter().filter(|import| import.version == Some(version)) {
            if self.any_defines(|binary| binary == provider, import.name, None)?
                && !self.any_defines(is_earlier, import.name, import.version)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn any_defines(
        &self,
        is_searched: impl Fn(BinaryId) -> bool,
        name: &[u8],
        version: Option<&BStr>,
    ) -> Result<bool, InputError> {
        self.definers_among(is_searched, name, version).next().transpose().map(|first| first.is_some())
    }

    /// Returns all the binaries that define the symbol, in the order in which they were loaded.
    pub(crate) fn definers(&self, name: &[u8], version: Option<&BStr>) -> Result<Vec<BinaryId>, InputError> {
        self.definers_among(|_| true, name, version).collect()
    }

    fn definers_among(
        &self,
        is_searched: impl Fn(BinaryId) -> bool,
        name: &[u8],
        version: Option<&BStr>,
    ) -> impl Iterator<Item = Result<BinaryId, InputError>> {
        let candidates: Vec<_> = match &self.index {
            Some(index) => index.candidates(name),
            None => self.tables.indices().collect(),
        };
        candidates.into_iter().filter(move |&binary| is_searched(binary)).filter_map(move |binary| {
            let (unit, dynamic) = &self.tables[binary];
            let exports = dynamic.exports(name).at(&unit.location);
            exports.map(|exports| exports.iter().any(|export| satisfies(export, version)).then_some(binary)).transpose()
        })
    }
}

/// Whether the loader binds a reference with the version `required` to this definition of the same name.
pub fn satisfies(export: &Export, required: Option<&BStr>) -> bool {
    match (required, export.version) {
        (Some(required), Some(defined)) => required == defined,
        (Some(_), None) => !export.is_hidden,
        (None, _) => export.is_oldest || !export.is_hidden,
    }
}

/// A symbol version that a binary requires of a library, and that the library does not define.
pub struct MissingVersion {
    pub version: BString,
    pub library: PathBuf,
    pub needed_by: PathBuf,
}

/// Checks the entries of each `.gnu.version_r`, as the loader does before it binds any symbol.
///
/// A library that defines no versions passes that check. But if it has no `.gnu.version` either, a loader that
/// `asserts_versions` aborts when it binds a versioned reference to that library.
pub fn missing_versions(scope: &Scope, asserts_versions: impl Fn() -> bool) -> Result<Vec<MissingVersion>, InputError> {
    let mut missing = Vec::new();
    for (user, (unit, dynamic)) in scope.tables.iter_enumerated() {
        for required in dynamic.needed_versions().iter().filter(|required| !required.is_weak) {
            let Some(&provider) = scope.process.by_name.get(required.library) else { continue };
            let (library, provided) = &scope.tables[provider];
            let is_missing = match provided.defined_versions() {
                [] => {
                    !provided.has_version_table()
                        && scope.binds_version_to(provider, required.version, user)?
                        && asserts_versions()
                }
                versions => !versions.contains(&required.version),
            };
            if is_missing {
                missing.push(MissingVersion {
                    version: required.version.to_owned(),
                    library: library.location.file.clone(),
                    needed_by: unit.location.file.clone(),
                });
            }
        }
    }
    Ok(missing)
}

/// One hash table over the exports of all binaries, which narrows a lookup to the binaries that may define the name.
struct ExportIndex {
    /// There are `2^bits` buckets.
    bits: u32,
    /// The start of each bucket in `entries`, and then the end of the last.
    starts: Vec<usize>,
    entries: Vec<(NameHash, BinaryId)>,
}

impl ExportIndex {
    fn new(hashes: &IndexVec<BinaryId, Vec<NameHash>>) -> Self {
        let count: usize = hashes.iter().map(Vec::len).sum();
        let bits = (count / 4).max(1).ilog2().min(u32::BITS);
        let mut starts = vec![0; (1 << bits) + 1];
        hashes.iter().flatten().for_each(|hash| starts[hash.bucket(bits)] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        // Each bucket is filled from its end, so going through the binaries backwards leaves it in load order.
        let mut entries = vec![(NameHash::of(b""), BinaryId::ROOT); count];
        for binary in hashes.indices().rev() {
            for &hash in &hashes[binary] {
                let start = &mut starts[hash.bucket(bits)];
                *start -= 1;
                entries[*start] = (hash, binary);
            }
        }
        Self { bits, starts, entries }
    }

    /// Returns the binaries that export a name with the same hash, in load order.
    fn candidates(&self, name: &[u8]) -> Vec<BinaryId> {
        let hash = NameHash::of(name);
        let bucket = &self.entries[self.starts[hash.bucket(self.bits)]..self.starts[hash.bucket(self.bits) + 1]];
        let mut binaries = Vec::from_iter(bucket.iter().filter(|(own, _)| *own == hash).map(|&(_, binary)| binary));
        binaries.dedup();
        binaries
    }
}
