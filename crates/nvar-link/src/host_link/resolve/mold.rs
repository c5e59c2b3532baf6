//! Symbol resolution in mold.
//!
//! mold first resolves each symbol to its best-ranked definition in any file, archive members included. It then keeps
//! the members and `--as-needed` libraries that are reachable from the other files. Link order only breaks ties.

use std::borrow::Cow;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use nvar_formats::{Binding, ObjectSymbol, SymbolSection};

use crate::host_link::inputs::{LinkInput, SharedInput, flatten};
use crate::host_link::store::{Member, ObjectFile, ParsedFile};
use crate::host_link::table::{SymbolName, SymbolTable};

/// A file that may define symbols.
enum Candidate<'i, 'a> {
    Object(&'i Rc<ObjectFile<'a>>),
    Member(&'i Member<'a>),
    Library(&'i SharedInput<'a>),
}

/// The position of a candidate in link order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CandidateId(usize);

/// The rank of a definition, best first. A definition in a shared library ranks as a lazy one does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Strong,
    Weak,
    LazyStrong,
    LazyWeak,
    Common,
    LazyCommon,
}

pub(super) fn resolve<'a>(table: &mut SymbolTable<'_, 'a>, inputs: &[LinkInput<'a>]) {
    let job = table.job;
    let (files, mut is_live): (Vec<_>, Vec<_>) = candidates(inputs, job.rules.rereads_archives).into_iter().unzip();
    let best = best_definitions(&files, &is_live);
    let mut pending = Vec::from_iter((0..files.len()).filter(|&position| is_live[position]).map(CandidateId));
    let mut mark = |id: CandidateId, pending: &mut Vec<CandidateId>| {
        if !std::mem::replace(&mut is_live[id.0], true) {
            pending.push(id);
        }
    };
    // So far the table has only the symbols that options name.
    for (name, global) in &table.symbols {
        if !global.is_linker_defined
            && let Some(&(_, definer)) = best.get(name)
        {
            mark(definer, &mut pending);
        }
    }
    let is_library = |id: CandidateId| matches!(files[id.0], Candidate::Library(_));
    while let Some(id) = pending.pop() {
        for symbol in files[id.0].symbols().iter().filter(|symbol| symbol.binding != Binding::Local) {
            let name = if is_library(id) { SymbolName::unversioned(symbol.name) } else { table.key_in_object(symbol) };
            let Some(&(rank, definer)) = best.get(&name) else { continue };
            let keeps_definer = match symbol.section {
                SymbolSection::Undefined if is_library(id) && job.rules.checks_libraries => {
                    !symbol.is_weak() && (job.examines_libraries() || !is_library(definer))
                }
                SymbolSection::Undefined if is_library(id) => !is_library(definer),
                // mold chooses the members again after LTO, which may have removed the reference.
                SymbolSection::Undefined if !job.lto_keeps_all && files[id.0].is_lto() => is_library(definer),
                SymbolSection::Undefined => !symbol.is_weak() || job.rules.checks_libraries && is_library(definer),
                SymbolSection::Common => rank < Rank::Common,
                _ => false,
            };
            if keeps_definer {
                mark(definer, &mut pending);
            }
        }
    }
    for (file, _) in files.iter().zip(is_live).filter(|&(_, is_live)| is_live) {
        match file {
            Candidate::Object(object) => table.add_object(object),
            Candidate::Member(member) => table.add_member(member),
            Candidate::Library(library) => table.add_library(library, false),
        }
    }
    // A shared library's definition outranks a common symbol.
    for global in table.symbols.values_mut().filter(|global| global.is_common() && global.in_library.is_some()) {
        global.in_object = None;
    }
}

/// Lists the files, each with whether it is live from the start. So is a damaged member, which mold always reads.
fn candidates<'i, 'a>(inputs: &'i [LinkInput<'a>], rereads_archives: bool) -> Vec<(Candidate<'i, 'a>, bool)> {
    let mut files = Vec::new();
    let (mut archives, mut libraries) = (HashSet::new(), HashSet::new());
    for input in flatten(inputs) {
        match input {
            LinkInput::Object(object) => files.push((Candidate::Object(object), true)),
            LinkInput::Library(library) if libraries.insert(&library.name) => {
                files.push((Candidate::Library(library), !library.as_needed));
            }
            LinkInput::Archive { archive, whole_archive }
                if archive.path.as_ref().is_none_or(|path| archives.insert(path)) || rereads_archives =>
            {
                for member in archive.members.iter().filter(|member| !matches!(member.parsed(), ParsedFile::Empty)) {
                    files.push((Candidate::Member(member), *whole_archive || member.object().is_none()));
                }
            }
            _ => {}
        }
    }
    files
}

/// Maps each name to the definition with the best rank. Among equals, the first in link order wins.
fn best_definitions<'a>(files: &[Candidate<'_, 'a>], is_live: &[bool]) -> HashMap<SymbolName<'a>, (Rank, CandidateId)> {
    let mut best = HashMap::new();
    for (position, file) in files.iter().enumerate() {
        let mut consider = |name, symbol: &ObjectSymbol, is_lazy| {
            let rank = match (symbol.section == SymbolSection::Common, is_lazy, symbol.is_weak()) {
                (true, true, _) => Rank::LazyCommon,
                (true, false, _) => Rank::Common,
                (_, true, true) => Rank::LazyWeak,
                (_, true, false) => Rank::LazyStrong,
                (_, false, true) => Rank::Weak,
                (_, false, false) => Rank::Strong,
            };
            let new = (rank, CandidateId(position));
            let old = best.entry(name).or_insert(new);
            *old = new.min(*old);
        };
        if let Candidate::Library(library) = file {
            for export in library.file.definitions() {
                SymbolName::of_export(export).for_each(|name| consider(name, &export.symbol, true));
            }
        } else if let Some(object) = file.object() {
            for symbol in object.definitions() {
                SymbolName::parse(symbol.name).for_each(|name| consider(name, symbol, !is_live[position]));
            }
        }
    }
    best
}

impl<'i, 'a> Candidate<'i, 'a> {
    fn object(&self) -> Option<&'i Rc<ObjectFile<'a>>> {
        match *self {
            Self::Object(object) => Some(object),
            Self::Member(member) => member.object(),
            Self::Library(_) => None,
        }
    }

    fn is_lto(&self) -> bool {
        self.object().is_some_and(|object| object.is_lto())
    }

    fn symbols(&self) -> Cow<'i, [ObjectSymbol<'a>]> {
        match self {
            Self::Library(library) => library.file.symbols.iter().map(|each| each.symbol).collect(),
            _ => self.object().map_or(&[][..], |object| &object.code.symbols).into(),
        }
    }
}
