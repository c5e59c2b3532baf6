//! Why a device link gets too few calls or too many.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_gpu::{Absence, Diversion, Repeats};
use nvar_input::{Location, Reference, Symbol, UndefinedHostSymbol, Unknown};

use super::process::ProcessState;

impl ProcessState<'_, '_> {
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
            let referenced_by = vec![Reference { location: own.unit.location.clone(), from: None }];
            let need = UndefinedHostSymbol { symbol, version: None, versioned_by: None, referenced_by };
            return Some(Absence::NoHostCode { module, need, copy: self.wrapper_location(link, id) });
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
    fn wrapper_location(&self, link: usize, id: &ModuleId) -> Option<Location> {
        let known = self.wrapped(link, id).map(|copy| self.binaries.modules[copy].unit.location.clone());
        known.or_else(|| Some(Location::file(self.binaries.paths[self.wrapper_holder(link, id)?])))
    }

    /// Whether a link's count, which is amiss, may be so only on paper.
    pub(super) fn is_in_unknown(&self, link: usize) -> bool {
        let own = &self.binaries.links[link];
        let is_own = |&(module, _): &(usize, _)| own.ids.contains(&self.binaries.modules[module].id);
        !self.counts.is_sound(link)
            && (own.may_be_several || self.binaries.has_unread || self.counts.strays.iter().any(is_own))
    }

    pub(super) fn counting_unknowns(&self) -> impl Iterator<Item = Unknown> {
        let links = self.binaries.links.iter().enumerate();
        let merged = links.filter(|(position, link)| link.may_be_several && self.is_in_unknown(*position));
        // A call that nothing serves is a fault of the load.
        let strays = self.counts.strays.iter().filter_map(|&(module, definer)| {
            let (module, definer) = (self.binaries.modules[module].id.clone(), self.binaries.paths[definer?]);
            Some(Unknown::NoLink { module, definer: Location::file(definer) })
        });
        merged.map(|(_, link)| Unknown::SeveralLinks(link.unit.location.clone())).chain(strays)
    }
}
