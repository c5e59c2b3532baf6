//! The symbol table of a link. All four linkers merge alike; they differ in which files they bring here.

mod slot;

use nvar_input::InputCause;
use nvar_input::Unknown;
use std::rc::Rc;

use bstr::{BStr, ByteSlice};
use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::archive::base_name;
use nvar_formats::elf::LibrarySymbol;
use nvar_formats::{Binding, ObjectSymbol, SymbolSection, Visibility};

use self::slot::{Definition, Referrer, Strength, strength};
pub(super) use self::slot::{Name, Need, Slot};
use super::inputs::Offered;
use super::job::Job;
use super::store::{BadInput, Content, Member, Object};
use crate::problem::Problem;
use nvar_input::{AtLocation, Bytes, Flavour, InputError, Symbol, path_bytes};

pub(super) struct Taken<'a> {
    pub(super) object: Rc<Object<'a>>,
    /// For each symbol that is not local, its place in the table.
    pub(super) slots: Vec<Option<usize>>,
    /// By section: an earlier object has the same group.
    pub(super) is_discarded: Vec<bool>,
}

pub(super) struct Loaded<'a> {
    pub(super) offered: Offered<'a>,
    pub(super) is_indirect: bool,
    /// The slots of its references that are not weak.
    pub(super) needs: Vec<usize>,
}

pub(super) struct Table<'j, 'a> {
    pub(super) job: &'j Job<'j, 'a>,
    pub(super) slots: IndexMap<Name<'a>, Slot<'a>>,
    pub(super) objects: Vec<Taken<'a>>,
    pub(super) libraries: Vec<Loaded<'a>>,
    pub(super) problems: Vec<Problem>,
    /// Each name with its first definition and a later one.
    pub(super) duplicates: Vec<(Name<'a>, [Definition<'a>; 2])>,
    signatures: HashSet<&'a BStr>,
    /// What `--wrap` makes of an undefined name.
    renamed: IndexMap<&'a [u8], &'a [u8]>,
}

impl<'j, 'a> Table<'j, 'a> {
    pub(super) fn new(job: &'j Job<'j, 'a>) -> Self {
        let (slots, objects, libraries, problems, duplicates, signatures, renamed) = Default::default();
        let mut table = Self { job, slots, objects, libraries, problems, duplicates, signatures, renamed };
        let kept = |prefix: &str, name: &[u8]| &job.store.keep(Bytes::new([prefix.as_bytes(), name].concat()))[..];
        for name in &job.request.wrapped {
            table.renamed.extend([(kept("", name), kept("__wrap_", name)), (kept("__real_", name), kept("", name))]);
        }
        for name in &job.request.assigned {
            table.slots.entry(Name::plain(kept("", name))).or_default().is_assigned = true;
        }
        for name in job.roots() {
            table.slots.entry(Name::plain(kept("", name))).or_default().is_wanted = true;
        }
        table
    }

    /// The name under which an object's symbol is looked up.
    pub(super) fn name_of(&self, symbol: &ObjectSymbol<'a>) -> Name<'a> {
        let renamed = self.renamed.get(symbol.name.as_bytes()).filter(|_| !symbol.is_defined());
        Name::all_in(renamed.copied().unwrap_or(symbol.name)).next().unwrap_or(Name::plain(symbol.name))
    }

    /// mold pays no heed to the versions that libraries ask for, and only GNU ld and gold wrap their references.
    pub(super) fn name_needed_by(&self, imported: &LibrarySymbol<'a>) -> Name<'a> {
        let (text, version) = (imported.symbol.name.as_bytes(), imported.version);
        match (self.job.flavour, self.renamed.get(text).filter(|_| version.is_none())) {
            (Flavour::Gnu | Flavour::Gold, Some(renamed)) => Name::plain(renamed),
            (Flavour::Mold, _) => Name::plain(text),
            _ => Name { text, version },
        }
    }

    /// lld redirects references only after it has chosen its inputs, and also those within the defining object.
    pub(super) fn doubtful_wrap(&self) -> Option<Unknown> {
        let lacks_wrapper = |(name, wrapper): &(&&'a [u8], &&'a [u8])| {
            let [name, wrapper] = [**name, **wrapper].map(|text| self.slots.get(&Name::plain(text)));
            name.or(wrapper).is_some() && !wrapper.is_some_and(Slot::is_defined)
        };
        let wraps =
            self.renamed.iter().filter(|(_, to)| self.job.flavour == Flavour::Lld && to.starts_with(b"__wrap_"));
        wraps.into_iter().find(lacks_wrapper).map(|(name, _)| Unknown::Option([b"--wrap=", *name].concat().into()))
    }

    pub(super) fn symbol_at(&self, position: usize) -> Option<Symbol> {
        self.slots.get_index(position).map(|(name, _)| Symbol::new(name.text))
    }

    /// Whether an archive's definition of this name would be taken now.
    pub(super) fn lacks(&self, name: Name<'a>) -> bool {
        self.slots
            .get(&name)
            .is_some_and(|slot| !slot.is_defined() && (slot.is_wanted || slot.is_required(self.job.flavour)))
    }

    pub(super) fn add_member(&mut self, member: &Member<'a>) {
        let error = |cause: InputCause| InputError { location: member.location.clone(), cause };
        match member.content() {
            Content::Object(object) if object.code.machine == self.job.machine => self.add_object(object),
            Content::Bad(bad_input) => self.problems.push(bad_input.clone().into()),
            Content::Empty if matches!(self.job.flavour, Flavour::Gnu | Flavour::Gold) => {
                self.problems.push(BadInput::Fatal(error(InputCause::NotAnObject)).into());
            }
            _ => self.problems.push(BadInput::Unknown(error(InputCause::NotAnObjectFor(self.job.machine))).into()),
        }
    }

    pub(super) fn add_object(&mut self, object: &Rc<Object<'a>>) {
        let code = &object.code;
        if let Err(error) = code.check_relocations().at(&object.unit.location) {
            return self.problems.push(Unknown::Input(error).into());
        }
        let mut is_discarded = vec![false; code.sections.len()];
        for group in
            code.groups.iter().filter(|group| group.signature.is_some_and(|name| !self.signatures.insert(name)))
        {
            group.members.iter().for_each(|&member| is_discarded[member] = true);
        }
        for (number, section) in code.sections.iter().enumerate() {
            is_discarded[number] |=
                section.name.starts_with(b".gnu.linkonce.") && !self.signatures.insert(section.name);
        }
        let file = self.objects.len();
        self.objects.push(Taken { object: Rc::clone(object), slots: Vec::new(), is_discarded });
        let referrer = if code.intermediate.is_some() { Referrer::IntermediateCode } else { Referrer::MachineCode };
        let hides = self.hides_definitions_of(object);
        let mut slots = vec![None; code.symbols.len()];
        for (number, symbol) in code.symbols.iter().enumerate().filter(|(_, symbol)| symbol.binding != Binding::Local) {
            let entry = self.slots.entry(self.name_of(symbol));
            slots[number] = Some(entry.index());
            let slot = entry.or_default();
            slot.visibility = slot.visibility.max(symbol.visibility);
            match symbol.section {
                SymbolSection::Undefined => slot.note(symbol, referrer),
                SymbolSection::Section(section) if self.objects[file].is_discarded[section] => {
                    slot.note(symbol, referrer)
                }
                _ => Name::all_in(symbol.name)
                    .for_each(|name| self.define(name, Definition { file, symbol: *symbol }, hides)),
            }
        }
        self.objects[file].slots = slots;
    }

    pub(super) fn add_library(&mut self, offered: &Offered<'a>, is_indirect: bool) {
        let file = self.libraries.len();
        let mut needs = Vec::new();
        for each in &offered.library.symbols {
            if each.symbol.is_defined() {
                for name in Name::all_of(each) {
                    let slot = self.slots.entry(name).or_default();
                    if slot.in_library.is_none() {
                        (slot.in_library, slot.library_version) =
                            (Some(Definition { file, symbol: each.symbol }), each.version);
                    }
                }
            } else {
                let entry = self.slots.entry(self.name_needed_by(each));
                needs.extend((!each.symbol.is_weak()).then_some(entry.index()));
                let slot = entry.or_default();
                slot.first_library_user.get_or_insert(file);
                slot.note(&each.symbol, Referrer::Library);
            }
        }
        self.libraries.push(Loaded { offered: offered.clone(), is_indirect, needs });
    }

    fn define(&mut self, name: Name<'a>, new: Definition<'a>, hides: bool) {
        let slot = self.slots.entry(name).or_default();
        if hides {
            slot.visibility = Visibility::Hidden;
        }
        match slot.in_object {
            Some(old) if strength(&old.symbol).min(strength(&new.symbol)) == Strength::Strong => {
                let are_numbers =
                    old.symbol.section == SymbolSection::Absolute && new.symbol.section == SymbolSection::Absolute;
                if !self.job.request.allows_duplicates && !are_numbers {
                    self.duplicates.push((name, [old, new]));
                }
            }
            Some(old) if strength(&old.symbol) >= strength(&new.symbol) => {}
            _ => slot.in_object = Some(new),
        }
    }

    /// By `--exclude-libs`.
    fn hides_definitions_of(&self, object: &Object) -> bool {
        let location = &object.unit.location;
        let archive = base_name(path_bytes(&location.file));
        let takes_stem = matches!(self.job.flavour, Flavour::Gnu | Flavour::Gold);
        let names_it =
            |name: &[u8]| name == b"ALL" || name == archive || takes_stem && archive.strip_suffix(b".a") == Some(name);
        location.member.is_some() && self.job.request.hidden_archives.iter().any(|name| names_it(name))
    }
}
