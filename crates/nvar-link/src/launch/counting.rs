//! The calls that each device link gets. It registers at the one that makes as many as it has modules, whoever calls.

use std::collections::BTreeSet;

use nvar_gpu::compat::{Binaries, ModuleCopy};

use super::symbols::Symbols;
use crate::loader::Order;

/// What a remedy does to the binaries.
pub(super) enum Change {
    None,
    /// These binaries hide their module symbols. A program may then stop exporting those that only they mentioned.
    Hidden {
        binaries: BTreeSet<usize>,
        root_follows: bool,
    },
    WithoutLink(usize),
    /// As a program may, once another library is on its line.
    RootExportsAll,
}

impl Change {
    /// The binary that a module's constructor calls into.
    fn definer(&self, module: &ModuleCopy, binaries: &Binaries, symbols: &Symbols, order: &Order) -> Option<usize> {
        let (name, user) = (module.register_symbol(), module.binary);
        let link_in = |binary| binaries.link_in(binary, &module.id);
        let first = |counts: &dyn Fn(usize) -> bool| order.first(user, &symbols.definers(user, &name), counts);
        match self {
            &Self::WithoutLink(link) if link_in(user) == Some(link) || symbols.looks_up(user, &name) => {
                first(&|binary| link_in(binary) != Some(link))
            }
            _ if !symbols.looks_up(user, &name) => Some(user),
            Self::Hidden { binaries: hidden, .. } if hidden.contains(&user) && link_in(user).is_some() => Some(user),
            Self::Hidden { binaries: hidden, root_follows } => {
                let root = order.root().filter(|_| *root_follows && hidden.iter().any(|&each| link_in(each).is_some()));
                first(&|binary| !hidden.contains(&binary) && Some(binary) != root)
            }
            Self::RootExportsAll => order.root().filter(|&root| link_in(root).is_some()).or_else(|| first(&|_| true)),
            Self::None | Self::WithoutLink(_) => first(&|_| true),
        }
    }
}

pub(super) struct Counts {
    /// By link, the modules that call it, in order.
    pub(super) calls: Vec<Vec<usize>>,
    /// By module, its link and its place among that link's calls.
    pub(super) called: Vec<Option<(usize, usize)>>,
    /// The modules whose call reaches no link, each with the binary that it does reach.
    pub(super) strays: Vec<(usize, Option<usize>)>,
    /// The links that get enough calls, in the order in which they do.
    registered: Vec<usize>,
    wanted: Vec<usize>,
}

impl Counts {
    pub(super) fn new(binaries: &Binaries, symbols: &Symbols, order: &Order, change: &Change) -> Self {
        let mut this = Self {
            calls: vec![Vec::new(); binaries.links.len()],
            called: vec![None; binaries.modules.len()],
            strays: Vec::new(),
            registered: Vec::new(),
            wanted: binaries.links.iter().map(|link| link.ids.len()).collect(),
        };
        let constructors = order.constructed.iter().flat_map(|&binary| binaries.modules_of[binary].clone());
        for position in constructors.filter(|&module| binaries.modules[module].has_constructor) {
            let module = &binaries.modules[position];
            let definer = change.definer(module, binaries, symbols, order);
            match definer.and_then(|definer| binaries.link_in(definer, &module.id)) {
                Some(link) => {
                    this.called[position] = Some((link, this.calls[link].len()));
                    this.calls[link].push(position);
                    this.registered.extend((this.calls[link].len() == this.wanted[link]).then_some(link));
                }
                None => this.strays.push((position, definer)),
            }
        }
        this
    }

    pub(super) fn is_registered(&self, link: usize) -> bool {
        self.calls[link].len() >= self.wanted[link]
    }

    /// One that gets no call at all is merely idle.
    pub(super) fn is_sound(&self, link: usize) -> bool {
        self.calls[link].is_empty() || self.calls[link].len() == self.wanted[link]
    }

    pub(super) fn registered(&self) -> impl Iterator<Item = usize> {
        self.registered.iter().copied()
    }

    /// How many calls come after it has registered.
    pub(super) fn surplus(&self, link: usize) -> usize {
        self.calls[link].len().saturating_sub(self.wanted[link])
    }

    /// Whether a module gets to register its kernels.
    pub(super) fn is_counted(&self, module: usize) -> bool {
        self.called[module].is_some_and(|(link, location)| self.is_registered(link) && location < self.wanted[link])
    }
}
