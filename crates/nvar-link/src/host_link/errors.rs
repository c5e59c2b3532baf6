//! Finds the errors that a linker reports after symbol resolution: duplicate definitions, undefined references in
//! objects and shared libraries, relocations that need `-fPIC`, relocation overflow, and writable code.

use hashbrown::HashSet;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::elf::STACK_NOTE;
use nvar_formats::{
    IndexMap, IndexSet, LinkSection, LtoKind, Machine, ObjectSymbol, SymbolKind, SymbolSection, Visibility, hip,
};
use nvar_input::{Flavour, InputCause, Location, Symbol, Unknown, supplied};

use super::exports::Exports;
use super::gc_sections::{SectionSet, live_sections, start_stop_section};
use super::inputs::{LinkInput, shared_inputs};
use super::job::Job;
use super::pic::{self, SymbolLocality};
use super::table::{GlobalSymbol, LibraryId, LoadedLibrary, ObjectId, Referenced, SectionId, SymbolId, SymbolTable};
use crate::OutputKind;
use crate::problem::{HostLinkError, Problem};

/// A 32-bit PC-relative relocation spans this many bytes in each direction.
const RELOCATION_RANGE: u64 = 1 << 31;
const DEVICE_CODE_SECTIONS: [&str; 3] = [".nv_fatbin", "__nv_relfatbin", ".hip_fatbin"];

/// What references a symbol.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Referrer {
    Object(ObjectId),
    Library(LibraryId),
    /// `--require-defined` names the symbol.
    CommandLine,
}

/// Some symbols, each with what references it.
pub(super) type References = IndexMap<SymbolId, IndexSet<Referrer>>;

/// The result of the checks.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) problems: Vec<Problem>,
    /// The undefined references that are errors.
    pub(super) undefined: References,
    /// The strong references of the output's code that are left for the loader to resolve.
    pub(super) imports: References,
}

impl Verdict {
    /// Keeps only the errors that `other` has too. Returns whether either had an error and none is left, in which case
    /// the result of the link is unknown.
    pub(super) fn intersect(&mut self, other: &Self) -> bool {
        let is_clean = |verdict: &Self| verdict.problems.is_empty() && verdict.undefined.is_empty();
        let were_both_clean = is_clean(self) && is_clean(other);
        let others = HashSet::<_>::from_iter(&other.problems);
        self.problems.retain(|problem| others.contains(problem));
        self.undefined.retain(|id, _| other.undefined.contains_key(id));
        !were_both_clean && is_clean(self)
    }
}

pub(super) fn check<'a>(table: &SymbolTable<'_, 'a>, exports: &Exports<'_, 'a>, inputs: &[LinkInput<'a>]) -> Verdict {
    let (job, live) = (table.job, live_sections(table, exports));
    let mut checker = ErrorFinder { job, table, exports, live: &live, verdict: Verdict::default() };
    // A relocatable link (`-r`) can fail only on duplicates, and mold does not report even those.
    let is_relocatable = job.request.kind == OutputKind::Object;
    if !is_relocatable || job.flavour != Flavour::Mold {
        checker.check_duplicates();
    }
    if !is_relocatable {
        let localities = table.symbols.iter().map(|(&name, global)| SymbolLocality::of_global(name, global, exports));
        let localities = Vec::from_iter(localities);
        for (object, _) in table.objects_with_ids() {
            checker.check_relocations(object, &localities);
        }
        checker.check_lto_objects();
        checker.check_without_relocations();
        checker.check_libraries(inputs);
        checker.check_overflow();
        checker.check_writable_code();
    }
    checker.check_stack();
    checker.verdict
}

/// What the checks read, and what they have found so far.
struct ErrorFinder<'j, 'a> {
    job: &'j Job<'j, 'a>,
    table: &'j SymbolTable<'j, 'a>,
    exports: &'j Exports<'j, 'a>,
    live: &'j SectionSet,
    verdict: Verdict,
}

impl ErrorFinder<'_, '_> {
    fn report(&mut self, problem: impl Into<Problem>) {
        self.verdict.problems.push(problem.into());
    }

    fn report_unknown(&mut self, object: ObjectId, cause: InputCause) {
        self.report(Unknown::Input(self.table[object].location().error(cause)));
    }

    fn report_undefined(&mut self, id: SymbolId, referrer: Referrer) {
        self.verdict.undefined.entry(id).or_default().insert(referrer);
    }

    fn check_duplicates(&mut self) {
        let table = self.table;
        for &(name, both @ [_, later]) in &table.duplicates {
            // mold looks for duplicates only after LTO, which drops the definition that does not prevail.
            let is_dropped_by_lto =
                self.job.flavour == Flavour::Mold && later.symbol.section == SymbolSection::NoInputSection;
            let is_live = later.section().is_none_or(|section| self.live.contains(section));
            if !is_dropped_by_lto && (is_live || self.job.rules.checks_dead_duplicates) {
                let locations = both.map(|definition| table[definition.file].location().clone());
                self.report(HostLinkError::Duplicate { symbol: Symbol::new(name.text), locations });
            }
        }
    }

    /// Checks the relocations in an object's live sections. `localities` has an element for each global symbol.
    fn check_relocations(&mut self, object: ObjectId, localities: &[SymbolLocality]) {
        let (table, job) = (self.table, self.job);
        let (linked, code) = (&table[object], table[object].code());
        let mut is_referenced = vec![false; code.symbols.len()];
        let mut first_non_pic = None;
        for (index, section) in self.live.of_object(table, object) {
            for relocation in code.relocations(index) {
                is_referenced[relocation.symbol] = true;
                let (symbol, id) = (&code.symbols[relocation.symbol], linked.symbol_ids[relocation.symbol]);
                let target = id.map_or_else(|| SymbolLocality::of_local(symbol), |id| localities[id.0]);
                if first_non_pic.is_none()
                    && pic::is_rejected(relocation.addressing, target, section, job)
                    && !id.is_some_and(|id| self.is_undefined_error(symbol, &table[id]))
                {
                    first_non_pic = Some((symbol.name, relocation.addressing));
                }
            }
        }
        if job.flavour == Flavour::Gold && job.request.gc_sections {
            self.check_notes(object);
        }
        if let Some((name, addressing)) = first_non_pic {
            if Some(job.machine) == Machine::from_triple(b"x86_64") {
                let (location, symbol) = (linked.location().clone(), (!name.is_empty()).then(|| Symbol::new(name)));
                self.report(HostLinkError::NotPositionIndependent { location, symbol, addressing });
            } else {
                self.report_unknown(object, InputCause::MaybeNotPic);
            }
        }
        for ((symbol, id), is_referenced) in code.symbols.iter().zip(&linked.symbol_ids).zip(is_referenced) {
            if is_referenced && let Some(id) = *id {
                self.record_reference(symbol, id, object);
                if self.may_get_copy_relocation(&table[id]) {
                    self.report_unknown(object, InputCause::HiddenInSharedLibrary(Symbol::new(symbol.name)));
                }
                if is_tls_mismatch(symbol, &table[id]) {
                    self.report_unknown(object, InputCause::TlsMismatch(Symbol::new(symbol.name)));
                }
            }
        }
    }

    /// gold can fail on a note that refers to discarded code, as the SystemTap probes in libstdc++.a do.
    fn check_notes(&mut self, object: ObjectId) {
        let code = self.table[object].code();
        let is_discarded_code = |symbol: &ObjectSymbol| {
            let SymbolSection::Section(index) = symbol.section else { return false };
            code.sections[index].is_code() && !self.live.contains(SectionId { object, index })
        };
        let note = code.sections.iter().enumerate().find(|&(index, section)| {
            section.name.starts_with(b".note")
                && code.relocations(index).any(|relocation| is_discarded_code(&code.symbols[relocation.symbol]))
        });
        if let Some((_, note)) = note {
            self.report_unknown(object, InputCause::RefersToDiscardedCode(note.name.into()));
        }
    }

    /// Records a reference from live code as an undefined symbol or as an import, if it is either.
    fn record_reference(&mut self, symbol: &ObjectSymbol, id: SymbolId, object: ObjectId) {
        // In an executable, TLS relaxation removes the calls to this function.
        if self.job.request.kind.is_program() && symbol.name == "__tls_get_addr" {
            return;
        }
        let global = &self.table[id];
        if self.is_undefined_error(symbol, global) {
            self.report_undefined(id, Referrer::Object(object));
        } else if !global.is_defined_in_output() && !symbol.is_weak() {
            self.verdict.imports.entry(id).or_default().insert(Referrer::Object(object));
        }
    }

    /// Whether a reference from live code is an "undefined reference" error. The loader cannot resolve a hidden
    /// symbol, so that is an error even where undefined symbols are allowed.
    fn is_undefined_error(&self, symbol: &ObjectSymbol, global: &GlobalSymbol) -> bool {
        let job = self.job;
        let is_mold = job.flavour == Flavour::Mold;
        let is_required = if is_mold { !symbol.is_weak() } else { global.is_required(job.flavour) };
        // mold treats a hidden symbol like any other in an executable, and with `--warn-unresolved-symbols`.
        let ignores_visibility = is_mold && (job.request.kind.is_program() || job.request.warns_unresolved)
            || job.rules.forgets_visibility && global.in_library.is_some();
        let is_checked = job.checks_objects() || global.visibility != Visibility::Default && !ignores_visibility;
        !global.is_defined() && is_required && is_checked && !self.may_get_copy_relocation(global)
    }

    /// Whether a hidden reference is to a shared library's variable, in a link of an executable by gold. If gold makes
    /// a copy relocation for the variable, the copy resolves the hidden reference too.
    fn may_get_copy_relocation(&self, global: &GlobalSymbol) -> bool {
        let is_variable = global.in_library.is_some_and(|definition| definition.symbol.kind == SymbolKind::Data);
        self.job.flavour == Flavour::Gold && self.job.request.kind.is_program() && is_variable && !global.is_defined()
    }

    /// Checks the LTO objects, of which only the symbol tables can be read.
    ///
    /// The optimiser removes unused code together with its references. An undefined reference is therefore a certain
    /// error only if it comes from a module's constructor, or from an object that is not optimised.
    fn check_lto_objects(&mut self) {
        let table = self.table;
        let mut uncertain = IndexSet::default();
        let mut with_fatbin = Vec::new();
        for (object, linked) in table.objects_with_ids().filter(|(_, linked)| linked.is_lto()) {
            if self.job.request.kind == OutputKind::Library
                && let Some(LtoKind::Gcc { is_pic: false, .. }) = linked.code().intermediate
            {
                self.report_unknown(object, InputCause::LtoWithoutPic);
            }
            let keeps_all_code = self.lto_keeps_all_code(object);
            for (symbol, id) in linked.globals() {
                if symbol.name == supplied::FATBIN_LABEL {
                    with_fatbin.push(linked.location().clone());
                }
                let is_for_constructor = matches!(ModuleSymbol::parse(symbol.name), Some(ModuleSymbol::Register(_)))
                    || hip::is_device_link_symbol(symbol.name);
                if is_for_constructor || keeps_all_code || !self.is_undefined_error(symbol, &table[id]) {
                    self.record_reference(symbol, id, object);
                } else {
                    uncertain.insert(id);
                }
            }
        }
        uncertain.retain(|id| !self.verdict.undefined.contains_key(id));
        if !uncertain.is_empty() {
            self.report(Unknown::HostLto(uncertain.iter().map(|&id| Symbol::new(table.name(id).text)).collect()));
        }
        if with_fatbin.len() > 1 {
            self.report(HostLinkError::LtoModules(with_fatbin));
        }
    }

    /// At `-O0`, GCC's LTO keeps everything that an object defines, unless another object's definition prevails.
    fn lto_keeps_all_code(&self, object: ObjectId) -> bool {
        let linked = &self.table[object];
        let prevails = |id: SymbolId| self.table[id].in_object.is_some_and(|definition| definition.file == object);
        matches!(linked.code().intermediate, Some(LtoKind::Gcc { is_optimised: false, .. }))
            && !self.job.request.gc_sections
            && linked.globals().all(|(symbol, id)| !symbol.is_defined() || prevails(id))
    }

    /// Reports the undefined symbols that are errors even if no live code references them: GNU ld's "DSO missing from
    /// command line", and those of `--require-defined`.
    fn check_without_relocations(&mut self) {
        let table = self.table;
        for (object, linked) in table.objects_with_ids() {
            for (_, id) in linked.globals().filter(|&(_, id)| table[id].is_only_indirect) {
                self.report_undefined(id, Referrer::Object(object));
            }
        }
        for id in table.job.request.required.iter().filter_map(|name| table.find(name)) {
            if !table[id].is_defined() {
                self.report_undefined(id, Referrer::CommandLine);
            }
        }
    }

    /// Checks the undefined symbols of the shared libraries. This is where the four linkers differ most.
    ///
    /// Only GNU ld has read the libraries' own dependencies. The others skip the check if a dependency is not on the
    /// command line, since it might define anything.
    fn check_libraries(&mut self, inputs: &[LinkInput]) {
        let (table, job) = (self.table, self.job);
        let on_command_line: HashSet<&[u8]> = shared_inputs(inputs).map(|library| &library.name[..]).collect();
        let has_dependencies =
            |library: &LoadedLibrary| library.file().needed.iter().all(|name| on_command_line.contains(&***name));
        if job.flavour == Flavour::Mold && !table.libraries.iter().all(has_dependencies) {
            return;
        }
        for (library, loaded) in table.libraries_with_ids() {
            let is_system_library = || job.default_directories().any(|each| loaded.file().path().starts_with(each));
            let is_checked = match job.flavour {
                Flavour::Gnu | Flavour::Mold => true,
                Flavour::Gold => has_dependencies(loaded) && !is_system_library(),
                Flavour::Lld => has_dependencies(loaded),
            };
            if is_checked {
                loaded.references.iter().for_each(|&id| self.check_library_reference(library, id));
            }
        }
    }

    fn check_library_reference(&mut self, library: LibraryId, id: SymbolId) {
        let (table, job) = (self.table, self.job);
        let (name, global) = (table.name(id), &table[id]);
        if global.in_library.is_some() {
            return;
        }
        let reports_libraries = job.examines_libraries() && !job.request.warns_unresolved;
        if let Some(definition) = global.in_object {
            let is_gnu = job.flavour == Flavour::Gnu;
            let is_checked = if is_gnu { job.request.kind.is_program() } else { reports_libraries };
            if !(job.rules.checks_hidden && is_checked && self.exports.is_local(name, global)) {
                return;
            }
            // Whether GNU ld knows that the symbol is hidden when it collects garbage depends on the link order.
            let is_dead = definition.section().is_some_and(|section| !self.live.contains(section));
            let may_be_collected = is_gnu && global.visibility == Visibility::Hidden && is_dead;
            if may_be_collected || definition.symbol.section == SymbolSection::NoInputSection {
                let cause = InputCause::HiddenDefinitionMayBeDropped(Symbol::new(definition.symbol.name));
                return self.report_unknown(definition.file, cause);
            }
            return self.report(HostLinkError::HiddenFromLibrary {
                symbol: Symbol::new(name.text),
                location: table[definition.file].location().clone(),
                library: table[library].file().path().to_owned(),
            });
        }
        // If an object references the symbol too, GNU ld and gold report it only through that object's relocations.
        let is_reported = match job.flavour {
            Flavour::Gnu => global.by_object == Referenced::No && !global.is_root || job.request.gc_sections,
            // gold remembers only the first library that references each symbol.
            Flavour::Gold => {
                global.by_object != Referenced::Strongly
                    && global.is_required(job.flavour)
                    && global.first_referencing_library == Some(library)
            }
            Flavour::Lld => global.is_required(job.flavour),
            Flavour::Mold => true,
        };
        // mold makes this check before it defines the `__start_` and `__stop_` symbols.
        let is_defined_too_late = job.flavour == Flavour::Mold && start_stop_section(name.text).is_some();
        let is_undefined = !global.is_linker_defined || is_defined_too_late;
        if reports_libraries && is_undefined && (is_reported || self.verdict.undefined.contains_key(&id)) {
            self.report_undefined(id, Referrer::Library(library));
        }
    }

    /// Applies GNU ld's `--error-execstack`.
    fn check_stack(&mut self) {
        let (table, request) = (self.table, self.job.request);
        if !request.execstack.is_fatal() {
            return;
        }
        if let Some(is_executable) = request.has_executable_stack {
            if is_executable && request.execstack.warns == Some(true) {
                self.report(HostLinkError::ExecutableStack(Location::command_line()));
            }
            return;
        }
        for (object, linked) in table.objects_with_ids().filter(|(_, linked)| !linked.file.unit.bytes.is_stub()) {
            let sections = &linked.code().sections;
            match sections.iter().find(|section| section.name == STACK_NOTE) {
                Some(note) if note.is_code() => self.report(HostLinkError::ExecutableStack(linked.location().clone())),
                // Whether a missing note asks for an executable stack depends on how ld was configured.
                None if sections.iter().any(LinkSection::is_loaded) => {
                    self.report_unknown(object, InputCause::NoStackNote)
                }
                _ => {}
            }
        }
    }

    /// Applies GNU ld's `--error-rwx-segments`.
    fn check_writable_code(&mut self) {
        let table = self.table;
        if !self.job.request.rwx_segments.is_fatal() {
            return;
        }
        for (object, linked) in table.objects_with_ids() {
            let mut sections = self.live.of_object(table, object).map(|(_, section)| section);
            if let Some(section) = sections.find(|each| each.is_code() && each.is_writable() && each.size > 0) {
                self.report(HostLinkError::WritableCode {
                    location: linked.location().clone(),
                    section: section.name.into(),
                });
            }
        }
    }

    /// Predicts relocation overflow. PC-relative relocations span ±2 GiB, and GNU ld and gold place the device code
    /// between `.text` and `.data`. Close to that size, the result depends on the layout and is unknown.
    fn check_overflow(&mut self) {
        let mut total = 0u64;
        let mut device_code = IndexMap::default();
        for (object, linked) in self.table.objects_with_ids() {
            for (_, section) in self.live.of_object(self.table, object).filter(|(_, section)| !section.is_far()) {
                total = total.saturating_add(section.size);
                if DEVICE_CODE_SECTIONS.iter().any(|name| section.name == name) {
                    let size: &mut u64 = device_code.entry(linked.location().clone()).or_default();
                    *size = size.saturating_add(section.size);
                }
            }
        }
        let device_total = device_code.values().copied().fold(0, u64::saturating_add);
        // nvlink adds an image about as large as its inputs, and the linker adds tables and padding.
        let estimate = if self.job.has_nvlink_stub { total.saturating_add(device_total) } else { total };
        if device_total >= RELOCATION_RANGE && matches!(self.job.flavour, Flavour::Gnu | Flavour::Gold) {
            self.report(HostLinkError::TooLarge(device_code.into_iter().collect()));
        } else if estimate >= RELOCATION_RANGE - RELOCATION_RANGE / 16 {
            self.report(Unknown::NearSizeLimit(total));
        }
    }
}

/// Whether exactly one of a reference and its definition is thread-local.
fn is_tls_mismatch(reference: &ObjectSymbol, global: &GlobalSymbol) -> bool {
    let kind = global.in_object.map(|own| own.symbol.kind).or(global.in_library.map(|shared| shared.symbol.kind));
    let is_tls = |kind| kind == SymbolKind::ThreadLocal;
    kind.is_some_and(|kind| kind != SymbolKind::Untyped && is_tls(kind) != is_tls(reference.kind))
}
