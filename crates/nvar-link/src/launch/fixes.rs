//! Searches for changes that give a device link the right number of calls. Each candidate is verified by replaying
//! the constructors.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use nvar_formats::IndexSet;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_gpu::compat::{BinaryId, DeviceLinkId, ModuleCopy, ModuleCopyId};
use nvar_gpu::{LaunchFix, LaunchFixes};

use super::ProcessState;
use super::registration::{Change, Registrations};
use super::runtimes::RuntimeCopy;
use crate::loader::LoadOrder;

/// How many binaries are tried for hiding, and other device links for removal. Each trial replays all constructors.
const MAX_CANDIDATES: usize = 4;

/// Device links that are connected by the modules that they have in common, and all the modules that they cover.
struct OverlappingLinks<'a> {
    links: IndexSet<DeviceLinkId>,
    modules: IndexSet<&'a ModuleId>,
}

impl<'a> ProcessState<'a> {
    /// Returns the alternative fixes for a device link with the wrong number of calls. The last is always one final
    /// device link.
    pub(super) fn fixes(&self, link: DeviceLinkId) -> LaunchFixes {
        let binaries = self.binaries;
        let copies = Vec::from_iter(binaries.links[link].ids.iter().flat_map(|id| binaries.host_copies(id)));
        let overlapping = self.overlapping_links(link);
        let choices = [
            self.fix_by_reordering(link),
            self.fix_by_hiding(link, &copies),
            self.fix_by_removing_link(link, &copies),
            Some(self.final_link(&overlapping)),
        ];

        let mut involved: BTreeSet<_> = self.host_copies_of(&overlapping).map(|module| module.binary).collect();
        involved.extend(overlapping.links.iter().map(|&link| binaries.links[link].binary));
        let must_switch =
            |&&binary: &&BinaryId| involved.len() > 1 && self.runtimes[binary] == Some(RuntimeCopy::Static(binary));
        LaunchFixes {
            choices: choices.into_iter().flatten().collect(),
            with_static_runtime: involved.iter().filter(must_switch).map(|&binary| binaries.path(binary)).collect(),
        }
    }

    /// Tries to load the device link's binary first, by `dlopen` or by DT_NEEDED.
    fn fix_by_reordering(&self, link: DeviceLinkId) -> Option<LaunchFix> {
        let library = self.binaries.links[link].binary;
        if self.order.with_first_opened(library).is_some_and(|order| self.is_fixed(link, &order, &Change::None)) {
            return Some(LaunchFix::OpenFirst(self.binaries.path(library)));
        }
        let (order, root) = (self.order.with_first_needed(library)?, self.order.root()?);
        let works = self.is_fixed(link, &order, &Change::None) && self.is_fixed(link, &order, &Change::RootExportsAll);
        works.then(|| LaunchFix::LinkFirst { library: self.binaries.path(library), user: self.binaries.path(root) })
    }

    /// Tries to hide the registration symbols in the binaries that have `copies`: in one at a time, and then in all.
    fn fix_by_hiding(&self, link: DeviceLinkId, copies: &[ModuleCopyId]) -> Option<LaunchFix> {
        let mut candidates = BTreeSet::from_iter(copies.iter().map(|&copy| self.binaries.modules[copy].binary));
        let mut cache = HashMap::new();
        // With mold, a version script cannot hide a program's symbols from its libraries.
        candidates.retain(|&binary| Some(binary) != self.order.root() && self.is_self_contained(binary, &mut cache));
        let singly = candidates.iter().take(MAX_CANDIDATES).map(|&binary| BTreeSet::from([binary]));
        let hidden = singly.chain([candidates.clone()]).find(|hidden| {
            [false, true].into_iter().all(|root_stops_exporting| {
                self.is_fixed(link, self.order, &Change::Hidden { binaries: hidden.clone(), root_stops_exporting })
            })
        })?;
        Some(LaunchFix::Hide(hidden.into_iter().map(|binary| self.binaries.path(binary)).collect()))
    }

    /// Tries to remove one of the other device links that `copies` call, and then the device link itself.
    fn fix_by_removing_link(&self, link: DeviceLinkId, copies: &[ModuleCopyId]) -> Option<LaunchFix> {
        let called: IndexSet<_> = copies.iter().filter_map(|&copy| self.registrations.link_called_by(copy)).collect();
        let mut candidates = called.into_iter().filter(|&other| other != link).take(MAX_CANDIDATES).chain([link]);
        let removed = candidates.find(|&candidate| {
            !self.keeps_root_exporting(candidate) && self.is_fixed(link, self.order, &Change::WithoutLink(candidate))
        })?;
        Some(LaunchFix::DropLink(self.binaries.links[removed].unit.location.clone()))
    }

    /// Whether a change corrects the device link's count without breaking anything else.
    fn is_fixed(&self, link: DeviceLinkId, order: &LoadOrder, change: &Change) -> bool {
        let (before, after) =
            (&self.registrations, Registrations::simulate(self.binaries, &self.bindings, order, change));
        let is_no_worse = |other| {
            after.has_valid_count(other)
                || !before.has_valid_count(other) && after.callers[other] == before.callers[other]
        };
        after.has_valid_count(link)
            && after.misbound.len() <= before.misbound.len()
            && self.binaries.links.indices().all(is_no_worse)
    }

    /// Whether the program may export a registration symbol only because of this device link. A program exports a
    /// symbol only if a library in its link mentions it, and a library that is not a direct dependency is not there.
    fn keeps_root_exporting(&self, link: DeviceLinkId) -> bool {
        let (binaries, own) = (self.binaries, &self.binaries.links[link]);
        let Some(root) = self.order.root().filter(|&root| root != own.binary) else { return false };
        let also_in_root = own.ids.iter().filter(|&id| binaries.link_in(root, id).is_some());
        let mut users = also_in_root.flat_map(|id| binaries.host_copies(id)).map(|copy| binaries.modules[copy].binary);
        users.any(|user| user != root && !self.order.is_direct_dependency(root, user))
    }

    /// Whether a binary's device links cover exactly its own modules, and no other device link relies on its copies.
    /// `cache` records for each module whether every binary that device-links it has a copy.
    fn is_self_contained(&self, binary: BinaryId, cache: &mut HashMap<ModuleId, bool>) -> bool {
        let binaries = self.binaries;
        let has_copy = |binary, id: &ModuleId| binaries.copy_in(binary, id).is_some();
        let mut own_links = binaries.links.iter().filter(|link| link.binary == binary);
        own_links.all(|link| link.ids.iter().all(|id| has_copy(binary, id)))
            && binaries.modules_in(binary).all(|ModuleCopy { id, .. }| {
                binaries.links_covering.get(id).filter(|links| links.contains_key(&binary)).is_some_and(|links| {
                    *cache.entry(id.clone()).or_insert_with(|| links.keys().all(|&other| has_copy(other, id)))
                })
            })
    }

    fn overlapping_links(&self, link: DeviceLinkId) -> OverlappingLinks<'a> {
        let binaries = self.binaries;
        let (mut links, mut modules) = (IndexSet::from_iter([link]), IndexSet::default());
        let mut next = 0;
        while let Some(&link) = links.get_index(next) {
            for id in binaries.links[link].ids.iter().filter(|&id| modules.insert(id)) {
                links.extend(binaries.links_covering[id].values());
            }
            next += 1;
        }
        links.sort();
        OverlappingLinks { links, modules }
    }

    fn host_copies_of(&self, overlapping: &OverlappingLinks) -> impl Iterator<Item = &'a ModuleCopy<'a>> {
        let binaries = self.binaries;
        overlapping.modules.iter().flat_map(move |id| binaries.host_copies(id)).map(move |copy| &binaries.modules[copy])
    }

    /// Returns the fix that replaces all the overlapping device links with one.
    fn final_link(&self, overlapping: &OverlappingLinks) -> LaunchFix {
        let (binaries, OverlappingLinks { links, modules }) = (self.binaries, overlapping);
        let hosts: IndexSet<_> = self.host_copies_of(overlapping).map(|module| module.binary).collect();
        let is_hidden = |module: &ModuleCopy| {
            !self.bindings.is_exported(module.binary, &ModuleSymbol::Wrapper(module.id.clone()).name())
                && Some(module.binary) != self.order.root()
        };
        LaunchFix::FinalLink {
            has_hidden: self.host_copies_of(overlapping).any(is_hidden),
            links: links.iter().map(|&link| binaries.links[link].unit.location.clone()).collect(),
            hosts: hosts.into_iter().map(|host| binaries.path(host)).collect(),
            repeated: modules.iter().copied().filter(|id| binaries.has_several_host_copies(id)).cloned().collect(),
            modules: modules.iter().copied().cloned().collect(),
        }
    }
}
