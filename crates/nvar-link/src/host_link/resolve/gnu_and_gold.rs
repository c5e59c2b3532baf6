//! Symbol resolution in GNU ld and gold.
//!
//! Both read the inputs from left to right, and extract an archive member only for a symbol that is undefined at the
//! archive's position. Link order therefore matters, except within a group. Afterwards GNU ld alone also loads the
//! DT_NEEDED dependencies of the shared libraries, to check those libraries' undefined symbols.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::ptr;
use std::rc::Rc;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::{Binding, SymbolKind, SymbolSection, Visibility};
use nvar_input::{Flavour, InputCause, Unknown, as_path, directory_of, path_bytes};

use crate::host_link::inputs::{LinkInput, SharedInput, shared_inputs};
use crate::host_link::job::Job;
use crate::host_link::outcome::HostLink;
use crate::host_link::store::{ArchiveFile, Member, MemberId, ParsedFile, SharedFile};
use crate::host_link::table::{Referenced, SymbolName, SymbolTable};
use crate::loader::{configured_directories, expand_directory};

/// The linkers rescan an archive or a group until nothing more is extracted, which can take quadratic time. After this
/// many full scans, the simulator visits only what defines a newly referenced symbol. The result is the same.
const FULL_SCANS: usize = 3;

pub(super) fn resolve<'a>(table: &mut SymbolTable<'_, 'a>, inputs: &[LinkInput<'a>]) {
    let mut resolver = Resolver {
        table,
        extracted: HashSet::new(),
        loaded: HashSet::new(),
        needed_by_loaded: HashSet::new(),
        is_after_lto: false,
    };
    let mut last_non_archive = 0;
    let mut lto_position = None;
    for (position, input) in inputs.iter().enumerate() {
        let before = resolver.progress();
        resolver.visit(input, true);
        if matches!(input, LinkInput::Object(_) | LinkInput::Library(_)) {
            last_non_archive = position;
        }
        if resolver.table.objects[before.objects..].iter().any(|object| object.is_lto()) {
            lto_position.get_or_insert(last_non_archive);
        }
    }
    // GNU ld inserts the output of LTO after the first LTO object, or if that was in an archive, after the last file
    // before the archive. It then rescans the inputs that follow.
    if resolver.table.job.flavour == Flavour::Gnu
        && let Some(position) = lto_position
    {
        resolver.is_after_lto = true;
        inputs[position + 1..].iter().for_each(|input| resolver.visit(input, false));
    }
}

/// The state of the walk over the inputs.
struct Resolver<'t, 'j, 'a> {
    table: &'t mut SymbolTable<'j, 'a>,
    /// The extracted members. The key has the input's address, because an archive that is named twice is two archives.
    extracted: HashSet<(*const LinkInput<'a>, MemberId)>,
    /// The names of the shared libraries that are loaded.
    loaded: HashSet<BString>,
    /// The DT_NEEDED entries of those libraries.
    needed_by_loaded: HashSet<&'a BStr>,
    is_after_lto: bool,
}

/// The numbers of files in the link at some moment.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Progress {
    objects: usize,
    libraries: usize,
}

impl<'a> Resolver<'_, '_, 'a> {
    fn visit(&mut self, input: &LinkInput<'a>, is_first_visit: bool) {
        match input {
            LinkInput::Object(object) if is_first_visit => self.table.add_object(object),
            LinkInput::Archive { archive, whole_archive: true } if is_first_visit => {
                archive.members.iter().for_each(|member| self.table.add_member(member));
            }
            LinkInput::Archive { archive, whole_archive: false } => self.search_archive(input, archive),
            LinkInput::Library(library) => self.visit_library(library),
            LinkInput::Group(inputs) => self.visit_group(inputs, is_first_visit),
            LinkInput::Object(_) | LinkInput::Archive { .. } => {}
        }
    }

    /// Scans a group until a scan adds no file.
    fn visit_group(&mut self, inputs: &[LinkInput<'a>], is_first_visit: bool) {
        let mut definers = HashMap::new();
        let mut is_due = vec![true; inputs.len()];
        for scan in 0.. {
            if scan == FULL_SCANS {
                definers = definers_by_name(inputs);
            }
            let at_start = self.progress();
            for (position, input) in inputs.iter().enumerate() {
                if !is_due[position] {
                    continue;
                }
                let before = self.progress();
                self.visit(input, is_first_visit && scan == 0);
                if scan >= FULL_SCANS {
                    is_due[position] = matches!(input, LinkInput::Group(_));
                    for &definer in self.unresolved_since(before).filter_map(|name| definers.get(name)).flatten() {
                        is_due[definer] = true;
                    }
                }
            }
            if self.progress() == at_start {
                return;
            }
        }
    }

    fn progress(&self) -> Progress {
        Progress { objects: self.table.objects.len(), libraries: self.table.libraries.len() }
    }

    /// Returns the undefined and common symbols of the files that were added since `start`.
    fn unresolved_since(&self, start: Progress) -> impl Iterator<Item = &'a [u8]> {
        let table = &*self.table;
        let of_objects = table.objects[start.objects..].iter().flat_map(|object| object.symbol_ids.iter().flatten());
        let of_libraries = table.libraries[start.libraries..].iter().flat_map(|library| &library.references);
        let unresolved = of_objects.chain(of_libraries).filter(|&&id| !table[id].is_defined() || table[id].is_common());
        unresolved.map(|&id| table.name(id).text)
    }

    /// Scans an archive's symbol index until a scan extracts nothing.
    fn search_archive(&mut self, input: &LinkInput<'a>, archive: &ArchiveFile<'a>) {
        let index = archive.index.as_deref().unwrap_or_default();
        for _ in 0..FULL_SCANS {
            let before = self.extracted.len();
            index.iter().for_each(|&entry| self.extract_if_wanted(input, archive, entry));
            if self.extracted.len() == before {
                return;
            }
        }
        let mut entries_by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (position, &(spelling, _)) in index.iter().enumerate() {
            if let Some(name) = SymbolName::parse(spelling).next() {
                entries_by_name.entry(name.text).or_default().push(position);
            }
        }
        let (mut due, mut cursor) = (BTreeSet::from_iter(0..index.len()), 0);
        while let Some(&position) = due.range(cursor..).next().or(due.first()) {
            due.remove(&position);
            cursor = position + 1;
            let before = self.progress();
            self.extract_if_wanted(input, archive, index[position]);
            due.extend(self.unresolved_since(before).filter_map(|name| entries_by_name.get(name)).flatten());
        }
    }

    fn extract_if_wanted(
        &mut self,
        input: &LinkInput<'a>,
        archive: &ArchiveFile<'a>,
        (spelling, id): (&'a BStr, MemberId),
    ) {
        let member = &archive[id];
        let key = (ptr::from_ref(input), id);
        if self.extracted.contains(&key) || !SymbolName::parse(spelling).any(|name| self.wants(name, member)) {
            return;
        }
        self.extracted.insert(key);
        // After LTO has run, GNU ld links only the machine code that an LTO object may also have.
        if self.is_after_lto && member.object().is_some_and(|object| object.is_lto()) {
            self.table.problems.push(Unknown::Input(member.location.error(InputCause::ExtractedAfterLto)).into());
        } else {
            self.table.add_member(member);
        }
    }

    /// Whether the linker extracts `member` for its definition of `name`.
    fn wants(&self, name: SymbolName<'a>, member: &Member<'a>) -> bool {
        let Some(global) = self.table.symbols.get(&name) else { return false };
        match self.table.job.flavour {
            // GNU ld extracts a member that has initialised data for a common symbol.
            Flavour::Gnu if global.is_common() => member.object().is_some_and(|object| {
                object.code.symbols.iter().any(|symbol| {
                    let is_data = symbol.kind != SymbolKind::Function
                        && !matches!(symbol.section, SymbolSection::Undefined | SymbolSection::Common);
                    symbol.name == name.text && symbol.binding == Binding::Global && is_data
                })
            }),
            Flavour::Gnu if self.is_after_lto && self.table.would_extract(name) => {
                let survives_lto = global.by_machine_code.max(global.by_library) == Referenced::Strongly;
                survives_lto || self.table.job.lto_keeps_all
            }
            Flavour::Gold if global.in_library.is_some() => false,
            _ => self.table.would_extract(name),
        }
    }

    /// gold reads the symbols of every shared library. GNU ld forgets an `--as-needed` library that is not needed at
    /// its position.
    fn visit_library(&mut self, library: &SharedInput<'a>) {
        let may_drop = library.as_needed && self.table.job.flavour == Flavour::Gnu;
        if self.loaded.contains(&library.name) || may_drop && !self.is_needed(library) {
            return;
        }
        self.loaded.insert(library.name.clone());
        self.needed_by_loaded.extend(&library.file.needed);
        self.table.add_library(library, false);
    }

    /// Whether the library resolves an undefined symbol. A reference from another shared library counts only if no
    /// library so far lists this one in DT_NEEDED.
    fn is_needed(&self, library: &SharedInput<'a>) -> bool {
        let is_listed = self.needed_by_loaded.contains(BStr::new(&library.name));
        library.file.definitions().any(|export| {
            // Before LTO, a reference from an LTO object does not keep a library for a versioned symbol.
            let counts_lto = if self.is_after_lto { self.table.job.lto_keeps_all } else { export.version.is_none() };
            SymbolName::of_export(export).filter_map(|name| self.table.symbols.get(&name)).any(|global| {
                let by_object = if counts_lto { global.by_object } else { global.by_machine_code };
                !global.is_defined()
                    && global.visibility == Visibility::Default
                    && (by_object == Referenced::Strongly || global.by_library == Referenced::Strongly && !is_listed)
            })
        })
    }
}

/// Maps each name to the positions of the archives and shared libraries that define it.
fn definers_by_name<'a>(inputs: &[LinkInput<'a>]) -> HashMap<&'a [u8], Vec<usize>> {
    let mut definers: HashMap<_, Vec<_>> = HashMap::new();
    for (position, input) in inputs.iter().enumerate() {
        let add = |text| definers.entry(text).or_default().push(position);
        match input {
            LinkInput::Archive { archive, .. } => {
                let names = archive.index.iter().flatten().filter_map(|&(name, _)| SymbolName::parse(name).next());
                names.map(|name| name.text).for_each(add);
            }
            LinkInput::Library(library) => library.file.definitions().map(|each| &**each.symbol.name).for_each(add),
            LinkInput::Object(_) | LinkInput::Group(_) => {}
        }
    }
    definers
}

/// Loads the libraries that DT_NEEDED entries name, recursively, as GNU ld does.
pub(super) fn load_dependencies<'a>(table: &mut SymbolTable<'_, 'a>, inputs: &[LinkInput<'a>], link: &mut HostLink) {
    let mut on_command_line = HashMap::new();
    for library in shared_inputs(inputs) {
        for name in [&library.name[..], path_bytes(library.file.path())] {
            on_command_line.entry(name.as_bstr()).or_insert(&library.file);
        }
    }
    let mut seen: HashSet<BString> = table.libraries.iter().map(|library| library.input.name.clone()).collect();
    let search = DependencySearch::new(table.job);
    let mut next = 0;
    while let Some(dependent) = table.libraries.get(next).map(|library| Rc::clone(library.file())) {
        next += 1;
        for &name in &dependent.needed {
            if !seen.insert(name.into()) {
                if let Some(users) = link.missing_dependencies.get_mut(name) {
                    users.push(dependent.path().to_owned());
                }
                continue;
            }
            if let Some(file) = on_command_line.get(name).copied().cloned().or_else(|| search.find(name, &dependent)) {
                add_dependency(table, &SharedInput { file, name: name.into(), as_needed: false });
            } else {
                link.missing_dependencies.insert(name.into(), vec![dependent.path().to_owned()]);
                let has_it = |directory: &&PathBuf| search.job.system.identity(&directory.join(as_path(name))).is_ok();
                link.dependency_directories.extend(search.job.request.directories.iter().find(has_it).cloned());
            }
        }
    }
}

/// A dependency resolves the references of other libraries. If it would resolve an object's, the link fails with
/// "DSO missing from command line".
fn add_dependency<'a>(table: &mut SymbolTable<'_, 'a>, library: &SharedInput<'a>) {
    for name in library.file.definitions().flat_map(SymbolName::of_export) {
        if let Some(global) = table.symbols.get_mut(&name) {
            global.is_only_indirect |= !global.is_defined()
                && global.by_object == Referenced::Strongly
                && global.visibility == Visibility::Default;
        }
    }
    table.add_library(library, true);
}

/// GNU ld's search for a DT_NEEDED entry, which never uses the `-L` directories.
struct DependencySearch<'j, 'a> {
    job: &'j Job<'j, 'a>,
    /// The colon-separated lists that are searched before the dependent library's RUNPATH.
    lists: Vec<BString>,
    /// The directories of `ld.so.conf`, which are searched after it.
    configured: Vec<PathBuf>,
}

impl<'j, 'a> DependencySearch<'j, 'a> {
    fn new(job: &'j Job<'j, 'a>) -> Self {
        let request = job.request;
        let mut lists = request.rpath_link.clone();
        lists.extend(request.rpath.iter().map(|list| list_in_sysroot(job, list)));
        if lists.is_empty() {
            lists.extend(job.variable("LD_RUN_PATH"));
        }
        lists.extend(job.variable("LD_LIBRARY_PATH"));
        Self { job, lists, configured: configured_directories(job.store.files, request.sysroot.as_deref()) }
    }

    fn find(&self, name: &BStr, dependent: &SharedFile) -> Option<Rc<SharedFile<'a>>> {
        let job = self.job;
        let runpath = dependent.search_path.map(|list| list_in_sysroot(job, list));
        let lists = self.lists.iter().chain(&runpath).filter(|list| !list.is_empty());
        let listed = lists
            .flat_map(|list| list.split_str(":"))
            .flat_map(|directory| expand_directory(directory, directory_of(dependent.path()), job.machine));
        let system = self.configured.iter().cloned().chain(job.default_directories().map(PathBuf::from));
        listed.chain(system).find_map(|directory| {
            let path = directory.join(as_path(name));
            match job.store.get(path.strip_prefix(".").unwrap_or(&path)) {
                ParsedFile::Library(library) if library.unit.machine == Some(job.machine) => Some(library),
                _ => None,
            }
        })
    }
}

/// Prefixes each absolute directory of a colon-separated list with the sysroot.
fn list_in_sysroot(job: &Job, list: &[u8]) -> BString {
    let prefixed = |directory: &[u8]| match directory {
        [b'/', ..] => path_bytes(&job.request.in_sysroot(directory)).to_vec(),
        _ => directory.to_vec(),
    };
    bstr::join(":", list.split_str(":").map(prefixed)).into()
}
