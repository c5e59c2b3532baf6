//! Symbol resolution in lld.
//!
//! lld reads the inputs from left to right, but remembers the definitions of unextracted members as lazy symbols. A
//! later reference extracts such a member, so an archive may come before its users, and groups have no effect.

use std::ptr;

use hashbrown::{HashMap, HashSet};
use nvar_formats::Binding;

use crate::host_link::inputs::{LinkInput, flatten};
use crate::host_link::store::{Member, ParsedFile};
use crate::host_link::table::{SymbolName, SymbolTable};

pub(super) fn resolve<'a>(table: &mut SymbolTable<'_, 'a>, inputs: &[LinkInput<'a>]) {
    let mut resolver = Resolver { table, lazy: HashMap::new(), extracted: HashSet::new() };
    let mut loaded = HashSet::new();
    for input in flatten(inputs) {
        match input {
            LinkInput::Object(object) => {
                resolver.table.add_object(object);
                resolver.extract_for(resolver.references_of_last_object());
            }
            LinkInput::Library(library) if loaded.insert(&library.name) => {
                resolver.table.add_library(library, false);
                let imports =
                    library.file.symbols.iter().filter(|each| !each.symbol.is_defined() && !each.symbol.is_weak());
                resolver.extract_for(imports.map(|each| resolver.table.key_of_import(each)).collect());
            }
            LinkInput::Archive { archive, whole_archive } => {
                for member in &archive.members {
                    resolver.visit_member(LazyMember { input: ptr::from_ref(input), member }, *whole_archive);
                }
            }
            LinkInput::Library(_) | LinkInput::Group(_) => {}
        }
    }
}

/// A member of one occurrence of an archive. An archive that is named twice is two archives.
#[derive(Clone, Copy)]
struct LazyMember<'i, 'a> {
    input: *const LinkInput<'a>,
    member: &'i Member<'a>,
}

/// The state of the walk over the inputs.
struct Resolver<'t, 'i, 'j, 'a> {
    table: &'t mut SymbolTable<'j, 'a>,
    /// The first member so far that defines each name.
    lazy: HashMap<SymbolName<'a>, LazyMember<'i, 'a>>,
    extracted: HashSet<(*const LinkInput<'a>, *const Member<'a>)>,
}

impl<'i, 'a> Resolver<'_, 'i, '_, 'a> {
    /// Records a member's definitions as lazy, and extracts it at the first one that is already referenced.
    ///
    /// lld reads each member's own symbol table and not the index, so it also sees every damaged member.
    fn visit_member(&mut self, lazy: LazyMember<'i, 'a>, whole_archive: bool) {
        let is_wanted = whole_archive
            || match lazy.member.parsed() {
                ParsedFile::Object(object) => object.definitions().any(|symbol| {
                    let name = self.table.key_in_object(symbol);
                    self.lazy.entry(name).or_insert(lazy);
                    self.table.would_extract(name)
                }),
                parsed => matches!(parsed, ParsedFile::Bad(_) | ParsedFile::Foreign),
            };
        if is_wanted {
            let references = self.extract(lazy);
            self.extract_for(references);
        }
    }

    /// Extracts the lazy members that these references need, depth first and in the order of the references.
    fn extract_for(&mut self, references: Vec<SymbolName<'a>>) {
        let mut pending = Vec::from_iter(references.into_iter().rev());
        while let Some(name) = pending.pop() {
            if let Some(&lazy) = self.lazy.get(&name)
                && !self.table.symbols[&name].is_defined()
            {
                pending.extend(self.extract(lazy).into_iter().rev());
            }
        }
    }

    /// Adds a member to the link unless it is there already, and returns the references that this adds.
    fn extract(&mut self, lazy: LazyMember<'i, 'a>) -> Vec<SymbolName<'a>> {
        let before = self.table.objects.len();
        if self.extracted.insert((lazy.input, ptr::from_ref(lazy.member))) {
            self.table.add_member(lazy.member);
        }
        if self.table.objects.len() > before { self.references_of_last_object() } else { Vec::new() }
    }

    /// Returns the undefined symbols of the last object. Weak ones extract nothing, and are left out.
    fn references_of_last_object(&self) -> Vec<SymbolName<'a>> {
        let symbols = self.table.objects.last().into_iter().flat_map(|object| &object.code().symbols);
        let references = symbols.filter(|symbol| !symbol.is_defined() && symbol.binding == Binding::Global);
        references.map(|symbol| self.table.key_in_object(symbol)).collect()
    }
}
