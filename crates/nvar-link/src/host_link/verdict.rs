//! What a linker objects to, once it has taken its inputs.

use std::collections::HashSet;

use bstr::BStr;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::{Intermediate, LinkSymbol, Machine, SymbolKind, Visibility};

use super::exports::Exports;
use super::liveness::{bounded_section, live_sections, note_on_dead_code};
use super::position::{self, Reach};
use super::table::{Loaded, Name, Need, Slot, Table, Taken};
use super::{Flavour, HostDoubt, HostFault, Obstacle, size};
use crate::{InputError, OutputKind, Symbol, supplied};

/// An object or a library, by its position in the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum User {
    Object(usize),
    Library(usize),
    Command,
}

/// By slot.
pub(super) type Users = IndexMap<usize, IndexSet<User>>;

#[derive(Default)]
pub(super) struct Verdict {
    pub(super) obstacles: Vec<Obstacle>,
    pub(super) undefined: Users,
    /// What the output's code leaves to the loader.
    pub(super) imports: Users,
}

impl Verdict {
    /// Drops the objections that `other` does not share. Tells whether that leaves the outcome open.
    pub(super) fn keep_shared_with(&mut self, other: &Self) -> bool {
        let objects = |verdict: &Self| !verdict.obstacles.is_empty() || !verdict.undefined.is_empty();
        let either_objects = objects(self) || objects(other);
        self.obstacles.retain(|obstacle| other.obstacles.contains(obstacle));
        self.undefined.retain(|position, _| other.undefined.contains_key(position));
        either_objects && !objects(self)
    }
}

/// Marks the symbols that the linker makes itself. Gives a doubt if intermediate code may hold a section that one needs.
pub(super) fn assign_own_symbols<'a>(table: &mut Table<'_, 'a>, exports: &Exports<'_, 'a>) -> Option<HostDoubt> {
    let flavour = table.job.flavour;
    let is_bound = |(name, slot): (&Name, &Slot)| !slot.is_defined() && bounded_section(name.text).is_some();
    let mut sections = HashSet::new();
    if table.slots.iter().any(is_bound) {
        // Only GNU ld keeps a section whenever its ends are named.
        let is_live = (flavour != Flavour::Gnu).then(|| live_sections(table, exports));
        for (file, taken) in table.objects.iter().enumerate() {
            let numbered = taken.object.code.sections.iter().enumerate();
            let present = numbered.filter(|&(number, _)| is_live.as_ref().is_none_or(|is_live| is_live[file][number]));
            sections.extend(present.map(|(_, section)| &**section.name));
        }
    }
    let intermediate = table.objects.iter().find(|taken| taken.object.code.intermediate.is_some());
    let is_dynamic =
        table.job.request.kind != OutputKind::FixedProgram || !table.libraries.is_empty() || flavour == Flavour::Mold;
    let mut doubt = None;
    for (name, slot) in table.slots.iter_mut().filter(|(_, slot)| !slot.is_defined()) {
        let section = bounded_section(name.text);
        slot.is_assigned = supplied::by_linker(name.text, flavour) && (is_dynamic || name.text != b"_DYNAMIC")
            || section.is_some_and(|section| sections.contains(section))
            || intermediate.is_some() && name.text == supplied::FATBIN_LABEL;
        if let Some((section, taken)) =
            section.zip(intermediate).filter(|_| !slot.is_assigned && slot.is_required(flavour))
        {
            slot.is_assigned = true;
            let cause = format!("its intermediate code may or may not have a section {}", BStr::new(section));
            doubt = Some(HostDoubt::Input(InputError { place: taken.object.unit.place.clone(), cause }));
        }
    }
    doubt
}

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
    judge.verdict.obstacles.extend(size::check(table, &is_live));
    judge.verdict
}

struct Judge<'j, 'a> {
    table: &'j Table<'j, 'a>,
    exports: &'j Exports<'j, 'a>,
    verdict: Verdict,
}

impl Judge<'_, '_> {
    fn check_duplicates(&mut self, is_live: &[Vec<bool>]) {
        let table = self.table;
        for &(name, both @ [_, later]) in &table.duplicates {
            if !later.is_dead(is_live) || table.job.rules.checks_dead_duplicates {
                let places = both.map(|definition| table.objects[definition.file].object.unit.place.clone());
                self.verdict.obstacles.push(HostFault::Duplicate { symbol: Symbol::new(name.text), places }.into());
            }
        }
    }

    fn check_code(&mut self, file: usize, is_live: &[bool], reaches: &[Reach]) {
        let Taken { object, slots, .. } = &self.table.objects[file];
        let mut is_used = vec![false; slots.len()];
        let mut refused = None;
        for (number, section) in object.code.sections.iter().enumerate().filter(|&(number, _)| is_live[number]) {
            for relocation in object.code.relocations(number) {
                is_used[relocation.symbol] = true;
                let symbol = &object.code.symbols[relocation.symbol];
                let slot = slots[relocation.symbol];
                let reach = slot.map_or_else(|| Reach::of_local(symbol), |slot| reaches[slot]);
                if refused.is_none()
                    && position::is_refused(relocation.addressing, reach, section, self.exports)
                    && !slot.is_some_and(|slot| self.is_undefined(symbol, &self.table.slots[slot]))
                {
                    refused = Some((symbol.name, relocation.addressing));
                }
            }
        }
        let place = || object.unit.place.clone();
        let doubt = |cause: String| Obstacle::from(HostDoubt::Input(InputError { place: place(), cause }));
        if self.table.job.flavour == Flavour::Gold && self.table.job.request.collects_garbage {
            let note = note_on_dead_code(&object.code, is_live);
            self.verdict
                .obstacles
                .extend(note.map(|name| doubt(format!("its {name} refers to code that --gc-sections drops"))));
        }
        self.verdict.obstacles.extend(refused.map(|(name, addressing)| {
            if Some(self.table.job.machine) != Machine::from_triple(b"x86_64") {
                return doubt("its code may not be position-independent enough".to_owned());
            }
            let symbol = (!name.is_empty()).then(|| Symbol::new(name));
            HostFault::NotPositionIndependent { place: place(), symbol, addressing }.into()
        }));
        for ((symbol, slot), _) in object.code.symbols.iter().zip(slots).zip(is_used).filter(|&(_, is_used)| is_used) {
            let Some(position) = *slot else { continue };
            self.note_use(symbol, position, User::Object(file));
            if differs_in_storage(symbol, &self.table.slots[position]) {
                let cause = format!("it and the definition disagree on whether {} is thread-local", symbol.name);
                self.verdict.obstacles.push(doubt(cause));
            }
        }
    }

    fn note_use(&mut self, symbol: &LinkSymbol, position: usize, user: User) {
        let slot = &self.table.slots[position];
        let list = match self.is_undefined(symbol, slot) {
            // A program's calls to this one are rewritten.
            _ if self.table.job.request.kind.is_program() && symbol.name == "__tls_get_addr" => return,
            true => &mut self.verdict.undefined,
            false if !slot.is_own() && !symbol.is_weak() => &mut self.verdict.imports,
            false => return,
        };
        list.entry(position).or_default().insert(user);
    }

    /// Whether a reference from live code is an error. The loader cannot serve a hidden one.
    fn is_undefined(&self, symbol: &LinkSymbol, slot: &Slot) -> bool {
        let job = self.table.job;
        let is_required = if job.flavour == Flavour::Mold { !symbol.is_weak() } else { slot.is_required(job.flavour) };
        // mold takes a hidden one like any other in a program, and where it only warns.
        let is_lenient =
            job.flavour == Flavour::Mold && (job.request.kind.is_program() || job.request.only_warns_of_undefined);
        let is_forgotten = job.rules.forgets_visibility && slot.in_library.is_some();
        let is_checked = job.checks_objects() || slot.visibility != Visibility::Default && !is_lenient && !is_forgotten;
        !slot.is_defined() && is_required && is_checked
    }

    /// The optimiser drops what nothing outside needs, and the references with it. So an undefined one is certain
    /// only from a constructor, or from unoptimised code of which every function is needed.
    fn check_intermediate_code(&mut self) {
        let table = self.table;
        let mut uncertain = IndexSet::new();
        let mut with_fatbin = Vec::new();
        let whole = self.wholly_kept();
        for (file, taken) in
            table.objects.iter().enumerate().filter(|(_, taken)| taken.object.code.intermediate.is_some())
        {
            if table.job.request.kind == OutputKind::Library
                && let Some(Intermediate::Gcc { is_for_libraries: false, .. }) = taken.object.code.intermediate
            {
                let cause = "it was compiled without -fPIC, and its code is yet to be made".to_owned();
                self.verdict
                    .obstacles
                    .push(HostDoubt::Input(InputError { place: taken.object.unit.place.clone(), cause }).into());
            }
            let named = taken.object.code.symbols.iter().zip(&taken.slots);
            for (symbol, position) in named.filter_map(|(symbol, slot)| Some((symbol, (*slot)?))) {
                if symbol.name == supplied::FATBIN_LABEL {
                    with_fatbin.push(taken.object.unit.place.clone());
                }
                let registers = matches!(ModuleSymbol::parse(symbol.name), Some(ModuleSymbol::Register(_)));
                if registers || whole.contains(&file) || !self.is_undefined(symbol, &table.slots[position]) {
                    self.note_use(symbol, position, User::Object(file));
                } else {
                    uncertain.insert(position);
                }
            }
        }
        uncertain.retain(|position| !self.verdict.undefined.contains_key(position));
        let symbols = Vec::from_iter(uncertain.iter().filter_map(|&position| table.symbol_at(position)));
        self.verdict.obstacles.extend((!symbols.is_empty()).then(|| HostDoubt::Optimiser(symbols).into()));
        self.verdict.obstacles.extend((with_fatbin.len() > 1).then(|| HostFault::LtoModules(with_fatbin).into()));
    }

    /// Inline functions are there because the others call them.
    fn wholly_kept(&self) -> HashSet<usize> {
        let table = self.table;
        let mut whole = HashSet::new();
        let is_unoptimised = |taken: &Taken| {
            matches!(taken.object.code.intermediate, Some(Intermediate::Gcc { is_optimised: false, .. }))
        };
        let mut pending = Vec::from_iter((0..table.objects.len()).filter(|&file| is_unoptimised(&table.objects[file])));
        if pending.is_empty() || table.job.request.collects_garbage {
            return whole;
        }
        let needs_of = |taken: &Taken| {
            let named = taken.object.code.symbols.iter().zip(&taken.slots);
            Vec::from_iter(named.filter(|(symbol, _)| !symbol.is_defined()).filter_map(|(_, slot)| *slot))
        };
        let compiled = table.objects.iter().filter(|taken| taken.object.code.intermediate.is_none());
        let mut needed: HashSet<usize> = compiled.flat_map(needs_of).collect();
        loop {
            let is_kept = |(symbol, slot): (&LinkSymbol, &Option<usize>)| {
                let entry = slot.and_then(|position| table.slots.get_index(position));
                !symbol.is_defined()
                    || symbol.is_weak()
                    || slot.is_some_and(|position| needed.contains(&position))
                    || entry.is_some_and(|(&name, slot)| self.exports.is_exported(name, slot))
            };
            let is_whole = |file: &mut usize| {
                let Taken { object, slots, .. } = &table.objects[*file];
                let has_anchor = object.code.symbols.iter().any(|symbol| symbol.is_defined() && !symbol.is_weak());
                has_anchor && object.code.symbols.iter().zip(slots).all(is_kept)
            };
            let found = Vec::from_iter(pending.extract_if(.., is_whole));
            if found.is_empty() {
                return whole;
            }
            needed.extend(found.iter().flat_map(|&file| needs_of(&table.objects[file])));
            whole.extend(found);
        }
    }

    /// The errors for which no live code has to refer to the symbol.
    fn check_mentions(&mut self) {
        let table = self.table;
        for (file, taken) in table.objects.iter().enumerate() {
            for &position in taken.slots.iter().flatten().filter(|&&position| table.slots[position].is_only_indirect) {
                self.verdict.undefined.entry(position).or_default().insert(User::Object(file));
            }
        }
        for name in &table.job.request.required {
            if let Some((position, _, _)) =
                table.slots.get_full(&Name::plain(name)).filter(|(.., slot)| !slot.is_defined())
            {
                self.verdict.undefined.entry(position).or_default().insert(User::Command);
            }
        }
    }

    /// `offered` has the names of the libraries on the line.
    fn check_libraries(&mut self, offered: &HashSet<&[u8]>, is_live: &[Vec<bool>]) {
        let (table, job) = (self.table, self.table.job);
        let is_complete = |loaded: &Loaded| loaded.offered.library.needed.iter().all(|name| offered.contains(&***name));
        if job.flavour == Flavour::Mold && !table.libraries.iter().all(is_complete) {
            return;
        }
        for (number, loaded) in table.libraries.iter().enumerate() {
            // Only GNU ld has seen what a library's own libraries define.
            let is_checked = match job.flavour {
                Flavour::Gnu | Flavour::Mold => true,
                Flavour::Gold => is_complete(loaded) && !job.is_in_default_folder(loaded.offered.library.path()),
                Flavour::Lld => is_complete(loaded),
            };
            for &position in loaded.needs.iter().filter(|_| is_checked) {
                self.check_need_of(number, position, is_live);
            }
        }
    }

    fn check_need_of(&mut self, library: usize, position: usize, is_live: &[Vec<bool>]) {
        let (table, job) = (self.table, self.table.job);
        let Some((&name, slot)) = table.slots.get_index(position) else { return };
        if slot.in_library.is_some() {
            return;
        }
        let is_examined = job.examines_libraries() && !job.request.only_warns_of_undefined;
        if let Some(definition) = slot.in_object {
            let is_checked = job.rules.checks_hidden
                && if job.flavour == Flavour::Gnu { job.request.kind.is_program() } else { is_examined };
            if is_checked && self.exports.is_local(name, slot) {
                let place = table.objects[definition.file].object.unit.place.clone();
                // Whether GNU ld has hidden it by the time that it collects garbage depends on the order of the inputs.
                if job.flavour == Flavour::Gnu && slot.visibility == Visibility::Hidden && definition.is_dead(is_live) {
                    let cause = format!(
                        "only a shared library needs its hidden {}, which --gc-sections may drop",
                        definition.symbol.name
                    );
                    return self.verdict.obstacles.push(HostDoubt::Input(InputError { place, cause }).into());
                }
                let library = table.libraries[library].offered.library.path().to_owned();
                self.verdict
                    .obstacles
                    .push(HostFault::HiddenFromLibrary { symbol: Symbol::new(name.text), place, library }.into());
            }
            return;
        }
        // Once an object mentions it, GNU ld and gold hold that object to account.
        let is_reported = match job.flavour {
            Flavour::Gnu => slot.by_object == Need::None && !slot.is_wanted || job.request.collects_garbage,
            Flavour::Gold => slot.by_object != Need::Strong && slot.is_required(job.flavour),
            Flavour::Lld => slot.is_required(job.flavour),
            Flavour::Mold => true,
        };
        // mold looks before it marks the ends of sections.
        let is_supplied = slot.is_assigned && !(job.flavour == Flavour::Mold && bounded_section(name.text).is_some());
        if is_examined && !is_supplied && (is_reported || self.verdict.undefined.contains_key(&position)) {
            self.verdict.undefined.entry(position).or_default().insert(User::Library(library));
        }
    }
}

fn differs_in_storage(symbol: &LinkSymbol, slot: &Slot) -> bool {
    let Some(definition) = slot.in_object.or(slot.in_library).filter(|own| own.symbol.kind != SymbolKind::Untyped)
    else {
        return false;
    };
    (symbol.kind == SymbolKind::ThreadLocal) != (definition.symbol.kind == SymbolKind::ThreadLocal)
}
