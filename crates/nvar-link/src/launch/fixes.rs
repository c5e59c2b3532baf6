//! Changes that give a device link the right calls. Each is tried by counting again.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_gpu::compat::ModuleCopy;
use nvar_gpu::{LaunchFix, LaunchFixes};

use super::counting::{Change, Counts};
use super::process::ProcessState;
use super::runtimes::RuntimeCopy;
use crate::loader::Order;

/// Of the other links that share its modules. Each trial is a run of all constructors.
const MAX_RIVALS_TRIED: usize = 4;

impl ProcessState<'_, '_> {
    pub(super) fn fixes(&self, link: usize) -> LaunchFixes {
        let (binaries, own) = (self.binaries, &self.binaries.links[link]);
        let path = |binary: usize| binaries.paths[binary].to_owned();
        let hosts = Vec::from_iter(own.ids.iter().flat_map(|id| binaries.hosts_of(id)));
        let takers: IndexSet<_> = hosts.iter().filter_map(|&host| Some(self.counts.called[host]?.0)).collect();
        let mut fixes = Vec::new();

        let is_fixed_by = |order: Option<Order>, changes: &[Change]| {
            order.is_some_and(|order| changes.iter().all(|change| self.is_fixed(link, &order, change)))
        };
        if is_fixed_by(self.order.with_first_opened(own.binary), &[Change::None]) {
            fixes.push(LaunchFix::OpenFirst(path(own.binary)));
        } else if is_fixed_by(self.order.with_first_needed(own.binary), &[Change::None, Change::RootExportsAll]) {
            fixes.extend(
                self.order.root().map(|root| LaunchFix::LinkFirst { library: path(own.binary), user: path(root) }),
            );
        }

        let holders: IndexSet<_> = hosts.iter().map(|&host| binaries.modules[host].binary).collect();
        let mut known = HashMap::new();
        // mold lets no version script hide a program's symbols from its libraries.
        let is_closable =
            |&binary: &usize| Some(binary) != self.order.root() && self.is_self_contained(binary, &mut known);
        let closable = BTreeSet::from_iter(holders.into_iter().filter(is_closable));
        let singly = closable.iter().take(MAX_RIVALS_TRIED).map(|&binary| BTreeSet::from([binary]));
        let hidden = singly.chain([closable.clone()]).find(|each| {
            [false, true].iter().all(|&root_follows| {
                self.is_fixed(link, self.order, &Change::Hidden { binaries: each.clone(), root_follows })
            })
        });
        fixes.extend(hidden.map(|hidden| LaunchFix::Hide(hidden.into_iter().map(path).collect())));

        let mut droppable = takers.iter().copied().filter(|&taker| taker != link).take(MAX_RIVALS_TRIED).chain([link]);
        let dropped = droppable.find(|&each| {
            !self.keeps_root_exporting(each) && self.is_fixed(link, self.order, &Change::WithoutLink(each))
        });
        fixes.extend(dropped.map(|dropped| LaunchFix::DropLink(binaries.links[dropped].unit.location.clone())));
        let (links, modules) = self.entangled_with(link);
        fixes.push(self.final_link(&links, &modules));

        let hosts = modules.iter().flat_map(|id| binaries.hosts_of(id)).map(|host| binaries.modules[host].binary);
        let involved: BTreeSet<_> = hosts.chain(links.iter().map(|&link| binaries.links[link].binary)).collect();
        let is_static =
            |&&binary: &&usize| involved.len() > 1 && self.runtimes[binary] == Some(RuntimeCopy::Static(binary));
        LaunchFixes {
            choices: fixes,
            with_static_runtime: involved.iter().filter(is_static).map(|&binary| path(binary)).collect(),
        }
    }

    /// Nothing that worked may break.
    fn is_fixed(&self, link: usize, order: &Order, change: &Change) -> bool {
        let after = Counts::new(self.binaries, self.symbols, order, change);
        let is_no_worse = |other| {
            after.is_sound(other) || !self.counts.is_sound(other) && after.calls[other] == self.counts.calls[other]
        };
        after.is_sound(link)
            && after.strays.len() <= self.counts.strays.len()
            && (0..after.calls.len()).all(is_no_worse)
    }

    /// A program exports a symbol only if a library on its line mentions it, and this link may be the only mention.
    fn keeps_root_exporting(&self, link: usize) -> bool {
        let (binaries, own) = (self.binaries, &self.binaries.links[link]);
        let Some(root) = self.order.root().filter(|&root| root != own.binary) else { return false };
        let of_root = own.ids.iter().filter(|&id| binaries.link_for[id].contains_key(&root));
        let mut hosts = of_root.flat_map(|id| binaries.hosts_of(id)).map(|host| binaries.modules[host].binary);
        hosts.any(|host| host != root && !self.order.needs(root, host))
    }

    /// Whether its links cover its own modules and no others, and no other link depends on it for them. `is_everywhere`
    /// keeps, for each module, whether each binary that links it has a copy.
    fn is_self_contained(&self, binary: usize, is_everywhere: &mut HashMap<ModuleId, bool>) -> bool {
        let binaries = self.binaries;
        let has = |binary, id: &ModuleId| binaries.copy_in(binary, id).is_some();
        let mut own_links = binaries.links.iter().filter(|link| link.binary == binary);
        own_links.all(|link| link.ids.iter().all(|id| has(binary, id)))
            && binaries.modules[binaries.modules_of[binary].clone()].iter().all(|ModuleCopy { id, .. }| {
                binaries.link_for.get(id).filter(|linkers| linkers.contains_key(&binary)).is_some_and(|linkers| {
                    *is_everywhere.entry(id.clone()).or_insert_with(|| linkers.keys().all(|&linker| has(linker, id)))
                })
            })
    }

    /// Every link that has a module in common with this one or with one of those, and all their modules.
    fn entangled_with(&self, link: usize) -> (IndexSet<usize>, IndexSet<&ModuleId>) {
        let binaries = self.binaries;
        let (mut links, mut modules) = (IndexSet::from([link]), IndexSet::new());
        let mut next = 0;
        while let Some(&link) = links.get_index(next) {
            for id in binaries.links[link].ids.iter().filter(|&id| modules.insert(id)) {
                links.extend(binaries.link_for[id].values());
            }
            next += 1;
        }
        links.sort();
        (links, modules)
    }

    fn final_link(&self, links: &IndexSet<usize>, modules: &IndexSet<&ModuleId>) -> LaunchFix {
        let binaries = self.binaries;
        let hosts = modules.iter().flat_map(|id| binaries.hosts_of(id)).map(|host| binaries.modules[host].binary);
        let is_hidden = |host: usize| {
            let module = &binaries.modules[host];
            !self.symbols.is_offered_by(module.binary, &ModuleSymbol::Wrapper(module.id.clone()).name())
                && Some(module.binary) != self.order.root()
        };
        LaunchFix::FinalLink {
            has_hidden: modules.iter().flat_map(|id| binaries.hosts_of(id)).any(is_hidden),
            links: links.iter().map(|&link| binaries.links[link].unit.location.clone()).collect(),
            hosts: IndexSet::<usize>::from_iter(hosts).iter().map(|&host| binaries.paths[host].to_owned()).collect(),
            repeated: modules
                .iter()
                .filter(|id| binaries.hosts_of(id).nth(1).is_some())
                .map(|&id| id.clone())
                .collect(),
            modules: modules.iter().map(|&id| id.clone()).collect(),
        }
    }
}
