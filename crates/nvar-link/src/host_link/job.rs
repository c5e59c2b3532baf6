//! Runs the phases of one host link under the rules of one release.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::elf::STACK_NOTE;
use nvar_formats::{LinkSection, Machine, hip};
use nvar_gpu::has_hidden_module;
use nvar_input::{Flavour, InputCause, Location, System, Unknown, path_bytes};

use super::errors::{self, Verdict};
use super::exports::{Exports, VersionScripts};
use super::linker::{Linker, Rules};
use super::outcome::HostLink;
use super::store::Store;
use super::table::SymbolTable;
use super::{inputs, linker_defined, post_link, resolve, stub, undefined};
use crate::command::Environment;
use crate::command::host::HostRequest;
use crate::problem::HostLinkError;
use crate::{LaunchSimulator, OutputKind};

/// One simulation of a host link, with everything that its phases read.
pub(super) struct Job<'j, 'a> {
    pub(super) request: &'j HostRequest,
    pub(super) linker: &'j Linker,
    pub(super) flavour: Flavour,
    pub(super) rules: &'static Rules,
    pub(super) machine: Machine,
    /// The linker's own search directories. They are found on first use, because that runs GNU ld.
    pub(super) default_directories: &'j OnceCell<Vec<PathBuf>>,
    /// One input is a stub of the object that nvcc's device link would write, and so lacks its device code.
    pub(super) has_nvlink_stub: bool,
    /// The job writes a stub of the output, and does not simulate its load.
    pub(super) writes_stub: bool,
    pub(super) launcher: Option<&'j LaunchSimulator>,
    /// The job assumes that LTO keeps every reference of an LTO object. Otherwise it keeps as few as it may.
    pub(super) lto_keeps_all: bool,
    pub(super) store: &'j Store<'a>,
    pub(super) system: &'a dyn System,
    pub(super) environment: &'j Environment,
}

impl Job<'_, '_> {
    /// Simulates the link. A failure is certain only if it does not depend on which references LTO removes.
    pub(super) fn run(&self) -> HostLink {
        let link = self.run_once();
        let Some(lto_object) = &link.first_lto_object else { return link };
        let unknown = Unknown::Input(lto_object.error(InputCause::DependsOnLto));
        let mut with_minimal_references = Self { lto_keeps_all: false, ..*self }.run_once();
        with_minimal_references.unknowns.clear();
        link.intersect(&with_minimal_references, unknown)
    }

    fn run_once(&self) -> HostLink {
        let mut link = HostLink::default();
        let inputs = inputs::list(self, &mut link);
        let scripts = match VersionScripts::read(self) {
            Ok(scripts) => scripts,
            Err(problem) => {
                link.add(problem);
                return link;
            }
        };
        if !link.unknowns.is_empty() || !link.errors.iter().all(|error| self.continues_after(error)) {
            return link;
        }
        let stops_before_undefined =
            self.flavour == Flavour::Gnu && link.errors.iter().any(|error| matches!(error, HostLinkError::NoIndex(_)));

        let mut table = resolve::resolve(self, &inputs, &mut link);
        link.add_all(std::mem::take(&mut table.problems));
        link.unknowns.extend(table.unmodelled_wrap());
        if !link.unknowns.is_empty() {
            return link;
        }
        let exports = Exports { job: self, scripts: &scripts, hides_mangled: false };
        link.unknowns.extend(linker_defined::mark(&mut table, &exports));
        link.add_all(scripts.check(&table, &inputs));

        let mut verdict = errors::check(&table, &exports, &inputs);
        if let Some(script) = &scripts.first_with_cxx
            && verdict.intersect(&errors::check(&table, &Exports { hides_mangled: true, ..exports }, &inputs))
        {
            link.unknowns.insert(Unknown::DemangledPatterns(script.clone()));
        }
        let Verdict { problems, undefined, imports } = verdict;
        link.add_all(problems);
        if stops_before_undefined {
            return link;
        }
        link.undefined = undefined::describe(&table, &undefined);

        let is_final_link = self.request.kind != OutputKind::Object;
        let offloading = table.objects.iter().filter(|object| is_final_link && object.code().has_gcc_offload_code);
        link.gcc_offload_objects = offloading.map(|object| object.file.unit.clone()).collect();
        let is_libgomp =
            |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libgomp.so"));
        link.drops_libgomp = !link.gcc_offload_objects.is_empty()
            && self.flavour == Flavour::Gnu
            && self.checks_objects()
            && link.inputs.iter().any(|input| is_libgomp(&input.path))
            && !table.libraries.iter().any(|library| !library.is_indirect && is_libgomp(library.file().path()));
        (link.has_gc_sections, link.allows_undefined) = (self.request.gc_sections, !self.checks_objects());
        link.without_stack_note = self.without_stack_note(&table);
        if link.fails() {
            record_possible_causes(&table, &mut link);
        } else if is_final_link && self.writes_stub {
            link.stub = stub::write(&table, &exports, &inputs, &imports);
        } else if self.writes_stub {
            link.stub = stub::write_object(&table);
        } else if is_final_link {
            // A library that only the loader would read cannot fail this link, so an error in one is ignored.
            let _ = post_link::check_load_and_launch(&table, &exports, &inputs, &imports, &mut link);
        }
        link.passed_over = undefined::unused_definitions(&table, &inputs, link.undefined.iter().chain(&link.deferred));
        link
    }

    /// Only GNU ld and gold take a missing note to ask for an executable stack, and only for x86-64.
    fn without_stack_note(&self, table: &SymbolTable) -> Vec<Location> {
        if self.request.kind != OutputKind::Library
            || self.request.has_executable_stack.is_some()
            || !matches!(self.flavour, Flavour::Gnu | Flavour::Gold)
            || self.machine.to_string() != "x86_64"
        {
            return Vec::new();
        }
        let has = |sections: &[LinkSection], name| sections.iter().rev().any(|section| section.name == name);
        let objects = table.objects.iter().filter(|object| {
            let sections = &object.code().sections;
            !object.file.unit.bytes.is_stub() && !has(sections, STACK_NOTE) && has(sections, "__nv_relfatbin")
        });
        objects.map(|object| object.location().clone()).collect()
    }

    /// Whether symbols are still resolved after this error in the inputs.
    ///
    /// Only gold continues without a file, but after a missing library its undefined symbols would be noise. GNU ld
    /// has already reported duplicates when it reaches an archive without an index.
    fn continues_after(&self, error: &HostLinkError) -> bool {
        match self.flavour {
            Flavour::Gold => !matches!(error, HostLinkError::NoLibrary { .. }),
            Flavour::Gnu => matches!(error, HostLinkError::NoIndex(_) | HostLinkError::SharedInStaticLink(_)),
            Flavour::Lld | Flavour::Mold => false,
        }
    }

    /// Whether `--gc-sections` discards a section although its `__start_` or `__stop_` symbol is referenced.
    pub(super) fn has_start_stop_gc(&self) -> bool {
        self.request.start_stop_gc.unwrap_or(self.flavour == Flavour::Lld)
    }

    /// Whether an undefined reference in an object is an error.
    pub(super) fn checks_objects(&self) -> bool {
        let request = self.request;
        request.checks_objects.unwrap_or(request.kind.is_program()) && !request.warns_unresolved
    }

    /// Whether the linker looks for undefined references in shared libraries, even if it only warns about them.
    pub(super) fn examines_libraries(&self) -> bool {
        self.request.checks_libraries.unwrap_or(self.request.kind.is_program()) && self.rules.checks_libraries
    }

    /// Returns the symbols of `-u` and the entry point, which are undefined before any input is read.
    pub(super) fn root_symbols(&self) -> impl Iterator<Item = &[u8]> {
        let default = self.request.kind.is_program().then_some(&b"_start"[..]);
        let entry = self.request.entry.as_ref().map(|name| &name[..]).or(default);
        self.request.undefined.iter().map(|name| &name[..]).chain(entry)
    }

    /// Returns the `-L` directories and then the linker's own, which are not looked up until the iterator reaches them.
    pub(super) fn search_directories(&self) -> impl Iterator<Item = &Path> {
        self.request.directories.iter().map(PathBuf::as_path).chain(self.default_directories())
    }

    /// Returns the linker's own search directories, which are not looked up until the iterator is first advanced.
    pub(super) fn default_directories(&self) -> impl Iterator<Item = &Path> {
        let find = || {
            if self.request.nostdlib {
                return Vec::new();
            }
            let directories = self.linker.default_directories(self.machine, self.system);
            directories.iter().map(|directory| self.request.in_sysroot(path_bytes(directory))).collect()
        };
        std::iter::once_with(move || self.default_directories.get_or_init(find)).flatten().map(PathBuf::as_path)
    }

    pub(super) fn variable(&self, name: &str) -> Option<BString> {
        self.environment.get(self.system, name)
    }
}

/// Records what may explain a failure: the LTO objects, the offload entries, and the libraries that only DT_NEEDED entries name.
fn record_possible_causes(table: &SymbolTable, link: &mut HostLink) {
    for object in table.objects.iter().filter(|object| object.is_lto()) {
        link.first_lto_object.get_or_insert_with(|| object.location().clone());
        if has_hidden_module(&object.file.unit.bytes) {
            link.hidden_by_lto.insert(object.location().clone());
        }
    }
    let mut sections = table.objects.iter().flat_map(|object| &object.code().sections);
    link.has_offload_entries = sections.any(|section| hip::is_offload_entries(section.name));
    let indirect = table.libraries.iter().filter(|library| library.is_indirect);
    link.indirect = indirect.map(|library| library.file().path().to_owned()).collect();
}
