//! The calls that each device link gets. It registers at the one that makes as many as it has modules, whoever calls.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};

use super::binaries::{Binaries, Module};
use super::symbols::Symbols;
use super::{Absence, Diversion, LaunchDoubt, Repeats, Started};
use crate::loader::Order;
use crate::{HostNeed, Place, Reference, Symbol};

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
    fn definer(&self, module: &Module, binaries: &Binaries, symbols: &Symbols, order: &Order) -> Option<usize> {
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
        self.called[module].is_some_and(|(link, place)| self.is_registered(link) && place < self.wanted[link])
    }
}

impl Started<'_, '_> {
    /// Why each module that does not call this link does not.
    pub(super) fn absences(&self, link: usize) -> Vec<Absence> {
        let present: HashSet<_> =
            self.counts.calls[link].iter().map(|&module| &self.binaries.modules[module].id).collect();
        let absent = self.binaries.links[link].ids.iter().filter(|id| !present.contains(id));
        absent.filter_map(|id| self.absence(link, id)).collect()
    }

    pub(super) fn repeats(&self, link: usize) -> Repeats {
        let mut by_id: IndexMap<_, Vec<_>> = IndexMap::new();
        for module in self.counts.calls[link].iter().map(|&module| &self.binaries.modules[module]) {
            by_id.entry(&module.id).or_default().push(module.binary);
        }
        by_id.retain(|_, callers| callers.len() > 1);
        let callers: BTreeSet<_> = by_id.values().flatten().collect();
        Repeats {
            link: self.binaries.link_name(link),
            modules: by_id.keys().map(|&id| id.clone()).collect(),
            callers: callers.into_iter().map(|&caller| self.binaries.paths[caller].to_owned()).collect(),
        }
    }

    fn absence(&self, link: usize, id: &ModuleId) -> Option<Absence> {
        let (binaries, module) = (self.binaries, id.clone());
        let own = &binaries.links[link];
        let wrapped = self.wrapped(link, id);
        let is_meant = |&host: &usize| (binaries.modules[host].binary == own.binary, Some(host) == wrapped);
        let Some(host) = binaries.hosts_of(id).max_by_key(is_meant) else {
            let symbol = Symbol::new(&ModuleSymbol::Wrapper(id.clone()).name());
            let referenced_by = vec![Reference { place: own.unit.place.clone(), from: None }];
            let need = HostNeed { symbol, version: None, versioned_by: None, referenced_by };
            return Some(Absence::NoHostCode { module, need, copy: self.wrapper_place(link, id) });
        };
        let (taker, _) = self.counts.called[host]?;
        let user = binaries.modules[host].binary;
        let name = binaries.modules[host].register_symbol();
        let is_in_sight = self.symbols.is_offered_by(own.binary, &name) && self.order.rank(user, own.binary).is_some();
        let why = match is_in_sight {
            _ if self.order.opening_of(user) < self.order.opening_of(own.binary) => Diversion::TooEarly,
            _ if Some(user) == self.order.root() => Diversion::ComesFirst,
            _ if !self.symbols.looks_up(user, &name) => Diversion::BoundLocally,
            true => Diversion::ComesFirst,
            false => Diversion::OutOfSight,
        };
        Some(Absence::Diverted { module, to: binaries.link_name(taker), why })
    }

    /// The copy of a module whose device code a link refers to.
    pub(super) fn wrapped(&self, link: usize, id: &ModuleId) -> Option<usize> {
        self.binaries.copy_in(self.wrapper_holder(link, id)?, id)
    }

    fn wrapper_holder(&self, link: usize, id: &ModuleId) -> Option<usize> {
        self.symbols.bind(self.order, self.binaries.links[link].binary, &ModuleSymbol::Wrapper(id.clone()).name())
    }

    /// A copy whose id the linker has dropped is known only by its binary.
    fn wrapper_place(&self, link: usize, id: &ModuleId) -> Option<Place> {
        let known = self.wrapped(link, id).map(|copy| self.binaries.modules[copy].unit.place.clone());
        known.or_else(|| Some(Place::file(self.binaries.paths[self.wrapper_holder(link, id)?])))
    }

    /// Whether a link's count, which is amiss, may be so only on paper.
    pub(super) fn is_in_doubt(&self, link: usize) -> bool {
        let own = &self.binaries.links[link];
        let is_own = |&(module, _): &(usize, _)| own.ids.contains(&self.binaries.modules[module].id);
        !self.counts.is_sound(link)
            && (own.may_be_several || self.binaries.has_unread || self.counts.strays.iter().any(is_own))
    }

    pub(super) fn counting_doubts(&self) -> impl Iterator<Item = LaunchDoubt> {
        let links = self.binaries.links.iter().enumerate();
        let merged = links.filter(|(position, link)| link.may_be_several && self.is_in_doubt(*position));
        // A call that nothing serves is a fault of the load.
        let strays = self.counts.strays.iter().filter_map(|&(module, definer)| {
            let (module, definer) = (self.binaries.modules[module].id.clone(), self.binaries.paths[definer?]);
            Some(LaunchDoubt::NoLink { module, definer: Place::file(definer) })
        });
        merged.map(|(_, link)| LaunchDoubt::Lists(link.unit.place.clone())).chain(strays)
    }
}
