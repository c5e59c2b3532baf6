//! lld's symbol table for one target: which modules it takes, and which definition wins.

use hashbrown::HashMap;
use nvar_formats::Visibility;
use nvar_formats::bitcode::{Bitcode, Global, Strength};
use nvar_input::{Reference, Symbol};

use super::targets::Share;

/// A module's position, and a global's position in it.
pub(super) type Node = (usize, usize);

#[derive(Clone, Copy)]
pub(super) struct Module<'a> {
    pub(super) share: Share<'a>,
    pub(super) code: &'a Bitcode,
}

#[derive(Default)]
pub(super) struct Table<'a> {
    pub(super) modules: Vec<Module<'a>>,
    slots: HashMap<&'a [u8], Slot>,
    /// The definition that stands, and a later one that is as strong.
    pub(super) duplicates: Vec<[Node; 2]>,
}

#[derive(Default)]
struct Slot {
    definition: Option<Node>,
    /// The narrowest that any module gives it.
    visibility: Visibility,
    is_kept: bool,
    is_wanted: bool,
    must_be_exported: bool,
    /// The first member that has it and was not taken, by its position among all offered.
    offered_by: Option<usize>,
}

impl<'a> Table<'a> {
    pub(super) fn new(offered: &[Module<'a>], takes_whole_archives: bool) -> Self {
        let mut table = Self::default();
        for (position, module) in offered.iter().enumerate() {
            let mut is_needed = takes_whole_archives || !module.share.is_member;
            for global in module.code.globals.iter().filter(|global| global.is_defined && global.is_shared()) {
                let slot = table.slots.entry(&global.name).or_default();
                is_needed |= slot.is_wanted && slot.definition.is_none();
                slot.offered_by.get_or_insert(position);
            }
            let mut wanted = if is_needed { table.take(*module) } else { Vec::new() };
            while let Some(name) = wanted.pop() {
                if let Slot { definition: None, offered_by: Some(member), .. } = table.slots[name] {
                    wanted.extend(table.take(offered[member]));
                }
            }
        }
        table
    }

    /// Gives the names that it wants, the first one last.
    fn take(&mut self, module: Module<'a>) -> Vec<&'a [u8]> {
        let (position, mut wanted) = (self.modules.len(), Vec::new());
        self.modules.push(module);
        for (index, global) in module.code.globals.iter().enumerate().filter(|(_, global)| global.is_shared()) {
            let slot = self.slots.entry(&global.name).or_default();
            slot.visibility = slot.visibility.max(global.visibility);
            slot.is_kept |= global.is_kept;
            let is_strong = global.strength == Strength::Strong;
            if !global.is_defined {
                slot.is_wanted |= is_strong;
                wanted.extend(is_strong.then_some(&global.name[..]));
                continue;
            }
            slot.must_be_exported |= !global.may_be_omitted;
            match slot.definition {
                Some(_) if !is_strong => {}
                Some((earlier, its)) if self.modules[earlier].code.globals[its].strength == Strength::Strong => {
                    self.duplicates.push([(earlier, its), (position, index)]);
                }
                _ => slot.definition = Some((position, index)),
            }
        }
        wanted.reverse();
        wanted
    }

    pub(super) fn global(&self, (module, index): Node) -> &'a Global {
        &self.modules[module].code.globals[index]
    }

    /// What a module gets where it names this global.
    pub(super) fn definition(&self, node: Node) -> Option<Node> {
        match self.slot(node) {
            Some(slot) => slot.definition,
            None => self.global(node).is_defined.then_some(node),
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node> {
        let of_module = |module: usize| (0..self.modules[module].code.globals.len()).map(move |index| (module, index));
        (0..self.modules.len()).flat_map(of_module)
    }

    /// Those that win.
    pub(super) fn definitions(&self) -> impl Iterator<Item = Node> {
        self.nodes().filter(|&node| self.definition(node) == Some(node))
    }

    pub(super) fn is_kept(&self, node: Node) -> bool {
        self.slot(node).map_or(self.global(node).is_kept, |slot| slot.is_kept)
    }

    pub(super) fn is_exported(&self, node: Node) -> bool {
        self.slot(node).is_some_and(|slot| slot.must_be_exported && slot.visibility != Visibility::Hidden)
    }

    pub(super) fn reference(&self, node: Node) -> Reference {
        let location = self.modules[node.0].share.object.location.clone();
        Reference { location, from: Some(Symbol::new(&self.global(node).name)) }
    }

    fn slot(&self, node: Node) -> Option<&Slot> {
        let global = self.global(node);
        self.slots.get(&global.name[..]).filter(|_| global.is_shared())
    }
}
