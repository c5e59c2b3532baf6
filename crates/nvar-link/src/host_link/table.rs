//! The global symbol table, with the objects and shared libraries that are in the link so far.
//!
//! All four linkers merge symbols alike. They differ in which files they add, which `resolve` decides.

use std::ops::Index;
use std::rc::Rc;

use bstr::{BStr, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::archive::base_name;
use nvar_formats::elf::LibrarySymbol;
use nvar_formats::{Binding, IndexMap, Linkable, ObjectSymbol, SymbolSection, Visibility};
use nvar_input::{AtLocation, Bytes, Flavour, InputCause, Location, Unknown, path_bytes};

use super::inputs::SharedInput;
use super::job::Job;
use super::store::{Member, ObjectFile, ParsedFile, SharedFile};
use crate::problem::{HostLinkError, Problem};

/// The position of an object in the order of linking. An extracted archive member counts as an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ObjectId(pub(super) usize);

/// The position of a shared library in the order of loading.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LibraryId(usize);

/// The position of a symbol in the global table. It is unrelated to the symbol's index in any object's `.symtab`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SymbolId(pub(super) usize);

/// An input section: an object, and an index into that object's section header table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SectionId {
    pub(super) object: ObjectId,
    pub(super) index: usize,
}

/// The key of the global table: a symbol's name, and the version if it has one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SymbolName<'a> {
    pub(super) text: &'a [u8],
    pub(super) version: Option<&'a BStr>,
}

impl<'a> SymbolName<'a> {
    pub(super) fn unversioned(text: &'a [u8]) -> Self {
        Self { text, version: None }
    }

    /// Returns the keys of a name in an object or an archive index. A default version, `name@@V`, is also known as
    /// plain `name`, which comes first.
    pub(super) fn parse(spelling: &'a [u8]) -> impl Iterator<Item = Self> {
        match spelling.find_byte(b'@').map(|at| (&spelling[..at], &spelling[at + 1..])) {
            Some((text, version)) => {
                let default = version.strip_prefix(b"@");
                Self::keys(text, Some(default.unwrap_or(version).as_bstr()), default.is_some())
            }
            None => Self::keys(spelling, None, true),
        }
    }

    /// Returns the keys of a shared library's definition.
    pub(super) fn of_export(export: &LibrarySymbol<'a>) -> impl Iterator<Item = Self> + use<'a> {
        Self::keys(export.symbol.name, export.version, !export.is_hidden_version)
    }

    fn keys(text: &'a [u8], version: Option<&'a BStr>, is_default: bool) -> impl Iterator<Item = Self> {
        is_default.then_some(Self::unversioned(text)).into_iter().chain(version.map(|_| Self { text, version }))
    }
}

/// How strongly some files reference a symbol.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Referenced {
    #[default]
    No,
    Weakly,
    Strongly,
}

/// The precedence of definitions in objects, lowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Weak,
    Common,
    Strong,
}

impl Precedence {
    fn of(symbol: &ObjectSymbol) -> Self {
        match symbol.section {
            SymbolSection::Common => Self::Common,
            _ if symbol.is_weak() => Self::Weak,
            _ => Self::Strong,
        }
    }
}

/// A definition, and the object or library that has it.
#[derive(Clone, Copy)]
pub(super) struct Definition<'a, File> {
    pub(super) file: File,
    pub(super) symbol: ObjectSymbol<'a>,
}

impl Definition<'_, ObjectId> {
    /// Returns the section of the definition. An absolute, common or LTO symbol has none.
    pub(super) fn section(&self) -> Option<SectionId> {
        let SymbolSection::Section(index) = self.symbol.section else { return None };
        Some(SectionId { object: self.file, index })
    }
}

/// The definitions of one name that prevail so far, and a summary of the references to it.
#[derive(Default)]
pub(super) struct GlobalSymbol<'a> {
    pub(super) in_object: Option<Definition<'a, ObjectId>>,
    pub(super) in_library: Option<Definition<'a, LibraryId>>,
    /// The version of the definition in `in_library`.
    pub(super) library_version: Option<&'a BStr>,
    /// `--defsym` or the linker itself defines the symbol.
    pub(super) is_linker_defined: bool,
    /// The symbol is named by `-u`, or is the entry point.
    pub(super) is_root: bool,
    pub(super) by_object: Referenced,
    pub(super) by_library: Referenced,
    /// The references of those objects that are not LTO objects.
    pub(super) by_machine_code: Referenced,
    first_reference: Referenced,
    pub(super) first_referencing_library: Option<LibraryId>,
    /// The most restrictive visibility that any object gives the symbol.
    pub(super) visibility: Visibility,
    /// An object references the symbol, and GNU ld found it only in a library that is not on the command line.
    pub(super) is_only_indirect: bool,
}

impl GlobalSymbol<'_> {
    pub(super) fn is_defined_in_output(&self) -> bool {
        self.in_object.is_some() || self.is_linker_defined
    }

    /// Whether the symbol is resolved. A shared library resolves only a reference with default visibility.
    pub(super) fn is_defined(&self) -> bool {
        self.is_defined_in_output() || self.in_library.is_some() && self.visibility == Visibility::Default
    }

    pub(super) fn is_common(&self) -> bool {
        self.in_object.is_some_and(|definition| definition.symbol.section == SymbolSection::Common)
    }

    /// Whether the references so far merge into one that is not weak. The linkers differ on those of shared libraries.
    pub(super) fn is_required(&self, flavour: Flavour) -> bool {
        self.by_object == Referenced::Strongly
            || match flavour {
                Flavour::Gnu => self.by_library == Referenced::Strongly || self.is_root,
                Flavour::Mold => self.by_library == Referenced::Strongly,
                Flavour::Gold => self.first_reference == Referenced::Strongly,
                Flavour::Lld => self.first_reference == Referenced::Strongly && self.by_object == Referenced::No,
            }
    }

    fn add_object_reference(&mut self, reference: &ObjectSymbol, is_lto: bool) {
        let strength = self.add_reference(reference);
        self.by_object = self.by_object.max(strength);
        if !is_lto {
            self.by_machine_code = self.by_machine_code.max(strength);
        }
    }

    fn add_library_reference(&mut self, reference: &ObjectSymbol, library: LibraryId) {
        let strength = self.add_reference(reference);
        self.by_library = self.by_library.max(strength);
        self.first_referencing_library.get_or_insert(library);
    }

    fn add_reference(&mut self, reference: &ObjectSymbol) -> Referenced {
        let strength = if reference.is_weak() { Referenced::Weakly } else { Referenced::Strongly };
        if self.first_reference == Referenced::No {
            self.first_reference = strength;
        }
        strength
    }
}

/// An object, or an extracted archive member, that is part of the link.
pub(super) struct LinkedObject<'a> {
    pub(super) file: Rc<ObjectFile<'a>>,
    /// The global symbol of each entry in the object's symbol table, or `None` for a local one.
    pub(super) symbol_ids: Vec<Option<SymbolId>>,
    /// For each section, whether it is discarded because an earlier object has the same COMDAT group.
    pub(super) is_discarded: Vec<bool>,
}

impl<'a> LinkedObject<'a> {
    pub(super) fn code(&self) -> &Linkable<'a> {
        &self.file.code
    }

    pub(super) fn location(&self) -> &Location {
        &self.file.unit.location
    }

    pub(super) fn is_lto(&self) -> bool {
        self.file.is_lto()
    }

    /// Returns the object's symbols that are not local, each with its global symbol.
    pub(super) fn globals(&self) -> impl Iterator<Item = (&ObjectSymbol<'a>, SymbolId)> {
        self.code().symbols.iter().zip(&self.symbol_ids).filter_map(|(symbol, id)| Some((symbol, (*id)?)))
    }
}

/// A shared library whose symbols are in the table.
pub(super) struct LoadedLibrary<'a> {
    pub(super) input: SharedInput<'a>,
    /// The library is not on the command line: GNU ld found it through a DT_NEEDED entry.
    pub(super) is_indirect: bool,
    /// The library's undefined symbols that are not weak.
    pub(super) references: Vec<SymbolId>,
}

impl<'a> LoadedLibrary<'a> {
    pub(super) fn file(&self) -> &Rc<SharedFile<'a>> {
        &self.input.file
    }
}

/// The state of symbol resolution. It is indexed by `ObjectId`, `LibraryId` and `SymbolId`.
pub(super) struct SymbolTable<'j, 'a> {
    pub(super) job: &'j Job<'j, 'a>,
    pub(super) symbols: IndexMap<SymbolName<'a>, GlobalSymbol<'a>>,
    pub(super) objects: Vec<LinkedObject<'a>>,
    pub(super) libraries: Vec<LoadedLibrary<'a>>,
    /// The problems with the files that were to be added.
    pub(super) problems: Vec<Problem>,
    /// Each name that has two strong definitions, with the first and the later one.
    pub(super) duplicates: Vec<(SymbolName<'a>, [Definition<'a, ObjectId>; 2])>,
    /// The signatures of the COMDAT groups so far, and the names of the `.gnu.linkonce` sections.
    signatures: HashSet<&'a BStr>,
    /// The name that `--wrap` substitutes for each undefined name.
    wrapped: IndexMap<&'a [u8], &'a [u8]>,
}

impl<'j, 'a> SymbolTable<'j, 'a> {
    /// Creates a table with the symbols that the options define or reference.
    pub(super) fn new(job: &'j Job<'j, 'a>) -> Self {
        let keep = |prefix: &str, name: &[u8]| &job.store.keep(Bytes::new([prefix.as_bytes(), name].concat()))[..];
        let mut wrapped = IndexMap::default();
        for name in &job.request.wrapped {
            wrapped.insert(keep("", name), keep("__wrap_", name));
            wrapped.insert(keep("__real_", name), keep("", name));
        }
        let mut symbols = IndexMap::<_, GlobalSymbol>::default();
        for name in &job.request.defsyms {
            symbols.entry(SymbolName::unversioned(keep("", name))).or_default().is_linker_defined = true;
        }
        for name in job.root_symbols() {
            symbols.entry(SymbolName::unversioned(keep("", name))).or_default().is_root = true;
        }
        Self {
            job,
            symbols,
            objects: Vec::new(),
            libraries: Vec::new(),
            problems: Vec::new(),
            duplicates: Vec::new(),
            signatures: HashSet::new(),
            wrapped,
        }
    }

    pub(super) fn objects_with_ids(&self) -> impl Iterator<Item = (ObjectId, &LinkedObject<'a>)> {
        self.objects.iter().enumerate().map(|(position, object)| (ObjectId(position), object))
    }

    pub(super) fn libraries_with_ids(&self) -> impl Iterator<Item = (LibraryId, &LoadedLibrary<'a>)> {
        self.libraries.iter().enumerate().map(|(position, library)| (LibraryId(position), library))
    }

    pub(super) fn symbols_with_ids(&self) -> impl Iterator<Item = (SymbolId, SymbolName<'a>, &GlobalSymbol<'a>)> {
        self.symbols.iter().enumerate().map(|(position, (&name, symbol))| (SymbolId(position), name, symbol))
    }

    /// Looks up a name without a version.
    pub(super) fn find(&self, text: &[u8]) -> Option<SymbolId> {
        let symbols: &IndexMap<SymbolName, _> = &self.symbols;
        symbols.get_index_of(&SymbolName::unversioned(text)).map(SymbolId)
    }

    pub(super) fn name(&self, id: SymbolId) -> SymbolName<'a> {
        self.symbols.keys()[id.0]
    }

    /// Returns the key of an object's symbol, after `--wrap`.
    pub(super) fn key_in_object(&self, symbol: &ObjectSymbol<'a>) -> SymbolName<'a> {
        let spelling = match self.wrapped.get(symbol.name.as_bytes()) {
            Some(&substitute) if !symbol.is_defined() => substitute,
            _ => symbol.name.as_bytes(),
        };
        SymbolName::parse(spelling).next().unwrap_or(SymbolName::unversioned(symbol.name))
    }

    /// Returns the key of a shared library's undefined symbol. mold ignores the version that the library requires, and
    /// only GNU ld and gold apply `--wrap` to a library.
    pub(super) fn key_of_import(&self, import: &LibrarySymbol<'a>) -> SymbolName<'a> {
        let (text, version) = (import.symbol.name.as_bytes(), import.version);
        match (self.job.flavour, self.wrapped.get(text), version) {
            (Flavour::Gnu | Flavour::Gold, Some(substitute), None) => SymbolName::unversioned(substitute),
            (Flavour::Mold, ..) => SymbolName::unversioned(text),
            _ => SymbolName { text, version },
        }
    }

    /// Finds a `--wrap` whose wrapper is not defined, if the linker is lld. lld redirects references only after it has
    /// extracted members, and also redirects those in the defining object, neither of which is modelled.
    pub(super) fn unmodelled_wrap(&self) -> Option<Unknown> {
        if self.job.flavour != Flavour::Lld {
            return None;
        }
        let (name, _) = self.wrapped.iter().find(|&(name, substitute)| {
            let (symbol, wrapper) = (self.find(name), self.find(substitute));
            substitute.starts_with(b"__wrap_")
                && symbol.or(wrapper).is_some()
                && !wrapper.is_some_and(|wrapper| self[wrapper].is_defined())
        })?;
        Some(Unknown::Option([b"--wrap=", *name].concat().into()))
    }

    /// Whether an archive member that defines this name would be extracted now.
    pub(super) fn would_extract(&self, name: SymbolName<'a>) -> bool {
        let symbol = self.symbols.get(&name);
        symbol.is_some_and(|symbol| !symbol.is_defined() && (symbol.is_root || symbol.is_required(self.job.flavour)))
    }

    pub(super) fn add_member(&mut self, member: &Member<'a>) {
        let problem = match member.parsed() {
            ParsedFile::Object(object) if object.code.machine == self.job.machine => return self.add_object(object),
            ParsedFile::Bad(problem) => problem.clone(),
            ParsedFile::Empty if matches!(self.job.flavour, Flavour::Gnu | Flavour::Gold) => {
                HostLinkError::Unusable(member.location.error(InputCause::NotAnObject)).into()
            }
            _ => Unknown::Input(member.location.error(InputCause::NotAnObjectFor(self.job.machine))).into(),
        };
        self.problems.push(problem);
    }

    pub(super) fn add_object(&mut self, object: &Rc<ObjectFile<'a>>) {
        let code = &object.code;
        if let Err(error) = code.check_relocations().at(&object.unit.location) {
            return self.problems.push(Unknown::Input(error).into());
        }
        let file = ObjectId(self.objects.len());
        let is_discarded = self.discard_duplicate_groups(code);
        let is_excluded = self.is_in_excluded_archive(&object.unit.location);
        let mut symbol_ids = vec![None; code.symbols.len()];
        for (symbol, id) in code.symbols.iter().zip(&mut symbol_ids) {
            if symbol.binding == Binding::Local {
                continue;
            }
            let key = self.key_in_object(symbol);
            let entry = self.symbols.entry(key);
            let own = *id.insert(SymbolId(entry.index()));
            let global = entry.or_default();
            global.visibility = global.visibility.max(symbol.visibility);
            // A definition in a discarded group becomes a reference to the copy that was kept.
            let is_reference = match symbol.section {
                SymbolSection::Section(index) => is_discarded[index],
                section => section == SymbolSection::Undefined,
            };
            if is_reference {
                global.add_object_reference(symbol, object.is_lto());
            } else {
                let definition = Definition { file, symbol: *symbol };
                self.define(own, definition, is_excluded);
                // A default version defines a second name.
                if key.text.len() < symbol.name.len() {
                    for name in SymbolName::parse(symbol.name).skip(1) {
                        let entry = self.symbols.entry(name);
                        let other = SymbolId(entry.index());
                        entry.or_default();
                        self.define(other, definition, is_excluded);
                    }
                }
            }
        }
        self.objects.push(LinkedObject { file: Rc::clone(object), symbol_ids, is_discarded });
    }

    pub(super) fn add_library(&mut self, input: &SharedInput<'a>, is_indirect: bool) {
        let file = LibraryId(self.libraries.len());
        let mut references = Vec::new();
        for each in &input.file.symbols {
            if each.symbol.is_defined() {
                for name in SymbolName::of_export(each) {
                    let global = self.symbols.entry(name).or_default();
                    if global.in_library.is_none() {
                        global.in_library = Some(Definition { file, symbol: each.symbol });
                        global.library_version = each.version;
                    }
                }
            } else {
                let entry = self.symbols.entry(self.key_of_import(each));
                if !each.symbol.is_weak() {
                    references.push(SymbolId(entry.index()));
                }
                entry.or_default().add_library_reference(&each.symbol, file);
            }
        }
        self.libraries.push(LoadedLibrary { input: input.clone(), is_indirect, references });
    }

    /// Returns, for each section of a new object, whether the link already has its COMDAT group or `.gnu.linkonce` name.
    fn discard_duplicate_groups(&mut self, code: &Linkable<'a>) -> Vec<bool> {
        let mut is_discarded = vec![false; code.sections.len()];
        for group in &code.groups {
            if group.signature.is_some_and(|signature| !self.signatures.insert(signature)) {
                group.members.iter().for_each(|&member| is_discarded[member] = true);
            }
        }
        for (section, is_discarded) in code.sections.iter().zip(&mut is_discarded) {
            *is_discarded |= section.name.starts_with(b".gnu.linkonce.") && !self.signatures.insert(section.name);
        }
        is_discarded
    }

    fn define(&mut self, id: SymbolId, new: Definition<'a, ObjectId>, is_hidden: bool) {
        let (name, global) = (self.name(id), &mut self.symbols[id.0]);
        if is_hidden {
            global.visibility = Visibility::Hidden;
        }
        match global.in_object {
            Some(old) if Precedence::of(&old.symbol).min(Precedence::of(&new.symbol)) == Precedence::Strong => {
                let are_absolute = [old, new].iter().all(|each| each.symbol.section == SymbolSection::Absolute);
                if !self.job.request.allows_duplicates && !are_absolute {
                    self.duplicates.push((name, [old, new]));
                }
            }
            Some(old) if Precedence::of(&old.symbol) >= Precedence::of(&new.symbol) => {}
            _ => global.in_object = Some(new),
        }
    }

    /// Whether `--exclude-libs` hides this object's definitions. GNU ld and gold also accept a name without `.a`.
    fn is_in_excluded_archive(&self, location: &Location) -> bool {
        let archive = base_name(path_bytes(&location.file));
        let accepts_stem = matches!(self.job.flavour, Flavour::Gnu | Flavour::Gold);
        let matches = |name: &[u8]| {
            name == b"ALL" || name == archive || accepts_stem && archive.strip_suffix(b".a") == Some(name)
        };
        location.member.is_some() && self.job.request.exclude_libs.iter().any(|name| matches(name))
    }
}

impl<'a> Index<ObjectId> for SymbolTable<'_, 'a> {
    type Output = LinkedObject<'a>;

    fn index(&self, id: ObjectId) -> &Self::Output {
        &self.objects[id.0]
    }
}

impl<'a> Index<LibraryId> for SymbolTable<'_, 'a> {
    type Output = LoadedLibrary<'a>;

    fn index(&self, id: LibraryId) -> &Self::Output {
        &self.libraries[id.0]
    }
}

impl<'a> Index<SymbolId> for SymbolTable<'_, 'a> {
    type Output = GlobalSymbol<'a>;

    fn index(&self, id: SymbolId) -> &Self::Output {
        &self.symbols[id.0]
    }
}
