//! Replays the registration calls of a process, and explains why a device link receives too few or too many.
//!
//! Each module's constructor calls `__cudaRegisterLinkedBinary_<id>`, which every device link that covers the module
//! defines. A device link of N modules registers its fatbin on the Nth call, without checking which modules called.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use index_vec::{IndexVec, index_vec};
use nvar_formats::IndexMap;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_gpu::compat::{BinaryId, CudaBinaries, DeviceLinkId, ModuleCopy, ModuleCopyId};
use nvar_gpu::{CallDiversion, DuplicateCalls, Launch, MissingCall};
use nvar_input::{Location, Reference, Symbol, UndefinedHostSymbol, Unknown};

use super::ProcessState;
use super::symbols::Bindings;
use crate::loader::LoadOrder;

/// A change to the binaries that the search for fixes tries out.
pub(super) enum Change {
    None,
    /// These binaries make their registration symbols local. A program may then stop exporting the symbols that only
    /// they referred to, which `root_stops_exporting` simulates.
    Hidden {
        binaries: BTreeSet<BinaryId>,
        root_stops_exporting: bool,
    },
    /// This device link is removed from its binary.
    WithoutLink(DeviceLinkId),
    /// The program exports all its registration symbols, as it may once another library is added to its link.
    RootExportsAll,
}

impl Change {
    /// Returns the binary to which a module's registration call is bound after the change.
    fn definer(
        &self,
        module: &ModuleCopy,
        binaries: &CudaBinaries,
        bindings: &Bindings,
        order: &LoadOrder,
    ) -> Option<BinaryId> {
        let (name, user) = (module.register_symbol(), module.binary);
        let link_in = |binary| binaries.link_in(binary, &module.id);
        let first =
            |accepts: &dyn Fn(BinaryId) -> bool| order.first_definer(user, &bindings.definers(user, &name), accepts);
        match self {
            &Self::WithoutLink(link) if link_in(user) == Some(link) || bindings.is_imported(user, &name) => {
                first(&|binary| link_in(binary) != Some(link))
            }
            _ if !bindings.is_imported(user, &name) => Some(user),
            Self::Hidden { binaries: hidden, .. } if hidden.contains(&user) && link_in(user).is_some() => Some(user),
            Self::Hidden { binaries: hidden, root_stops_exporting } => {
                let skips_root = *root_stops_exporting && hidden.iter().any(|&each| link_in(each).is_some());
                first(&|binary| !(hidden.contains(&binary) || skips_root && Some(binary) == order.root()))
            }
            Self::RootExportsAll => order.root().filter(|&root| link_in(root).is_some()).or_else(|| first(&|_| true)),
            Self::None | Self::WithoutLink(_) => first(&|_| true),
        }
    }
}

/// A registration call that a device link received.
#[derive(Clone, Copy)]
struct Call {
    link: DeviceLinkId,
    /// How many calls the device link had received before this one.
    earlier_calls: usize,
}

/// A registration call that is not bound to any device link.
pub(super) struct MisboundCall {
    module: ModuleCopyId,
    /// The binary that defines the symbol in some other way, or `None` if the symbol is undefined.
    definer: Option<BinaryId>,
}

/// The registration calls that the constructors of a process made.
pub(super) struct Registrations {
    /// The modules that called each device link, in the order of their calls.
    pub(super) callers: IndexVec<DeviceLinkId, Vec<ModuleCopyId>>,
    calls: IndexVec<ModuleCopyId, Option<Call>>,
    pub(super) misbound: Vec<MisboundCall>,
    /// The device links that received enough calls, in the order in which they registered their fatbins.
    pub(super) registered: Vec<DeviceLinkId>,
    /// The number of calls that each device link waits for, which is the number of its modules.
    expected: IndexVec<DeviceLinkId, usize>,
}

impl Registrations {
    pub(super) fn simulate(binaries: &CudaBinaries, bindings: &Bindings, order: &LoadOrder, change: &Change) -> Self {
        let mut this = Self {
            callers: index_vec![Vec::new(); binaries.links.len()],
            calls: index_vec![None; binaries.modules.len()],
            misbound: Vec::new(),
            registered: Vec::new(),
            expected: binaries.links.iter().map(|link| link.ids.len()).collect(),
        };
        for &module in order.constructors.iter().flat_map(|&binary| &binaries.modules_of[binary]) {
            let copy = &binaries.modules[module];
            if !copy.has_constructor {
                continue;
            }
            let definer = change.definer(copy, binaries, bindings, order);
            let Some(link) = definer.and_then(|definer| binaries.link_in(definer, &copy.id)) else {
                this.misbound.push(MisboundCall { module, definer });
                continue;
            };
            this.calls[module] = Some(Call { link, earlier_calls: this.callers[link].len() });
            this.callers[link].push(module);
            if this.callers[link].len() == this.expected[link] {
                this.registered.push(link);
            }
        }
        this
    }

    pub(super) fn link_called_by(&self, module: ModuleCopyId) -> Option<DeviceLinkId> {
        Some(self.calls[module]?.link)
    }

    pub(super) fn is_registered(&self, link: DeviceLinkId) -> bool {
        self.callers[link].len() >= self.expected[link]
    }

    /// Whether a device link received exactly the calls that it waits for, or none. An unused device link is harmless.
    pub(super) fn has_valid_count(&self, link: DeviceLinkId) -> bool {
        self.callers[link].is_empty() || self.callers[link].len() == self.expected[link]
    }

    /// Returns the number of calls that a device link received after it had registered.
    pub(super) fn extra_calls(&self, link: DeviceLinkId) -> usize {
        self.callers[link].len().saturating_sub(self.expected[link])
    }

    /// Whether a module's kernels are registered: its device link registered, and the module had called by then.
    pub(super) fn has_registered_kernels(&self, module: ModuleCopyId) -> bool {
        self.calls[module]
            .is_some_and(|call| self.is_registered(call.link) && call.earlier_calls < self.expected[call.link])
    }
}

impl<'a> ProcessState<'a> {
    pub(super) fn callers_of(&self, link: DeviceLinkId) -> impl Iterator<Item = &'a ModuleCopy<'a>> {
        let modules = &self.binaries.modules;
        self.registrations.callers[link].iter().map(move |&module| &modules[module])
    }

    /// Explains, for each module that a device link covers but is not called by, where the call went.
    pub(super) fn missing_calls(&self, link: DeviceLinkId) -> Vec<MissingCall> {
        let called: HashSet<_> = self.callers_of(link).map(|module| &module.id).collect();
        let missing = self.binaries.links[link].ids.iter().filter(|id| !called.contains(id));
        missing.filter_map(|id| self.missing_call(link, id)).collect()
    }

    fn missing_call(&self, link: DeviceLinkId, id: &ModuleId) -> Option<MissingCall> {
        let (binaries, module) = (self.binaries, id.clone());
        let own = &binaries.links[link];
        let wrapped = self.wrapped_copy(link, id);
        // Of several copies, the one in the device link's own binary is the likeliest to be meant, and then the one
        // that it refers to.
        let preference = |&copy: &ModuleCopyId| (binaries.modules[copy].binary == own.binary, Some(copy) == wrapped);
        let Some(copy) = binaries.host_copies(id).max_by_key(preference) else {
            let symbol = Symbol::new(&ModuleSymbol::Wrapper(id.clone()).name());
            let referenced_by = vec![Reference { location: own.unit.location.clone(), from: None }];
            let wrapper = UndefinedHostSymbol { symbol, version: None, versioned_by: None, referenced_by };
            return Some(MissingCall::NoHostCode { module, wrapper, copy: self.wrapper_location(link, id) });
        };
        let other_link = self.registrations.link_called_by(copy)?;
        let (user, name) = (binaries.modules[copy].binary, binaries.modules[copy].register_symbol());
        let why = if self.order.is_opened_after(own.binary, user) {
            CallDiversion::TooEarly
        } else if Some(user) == self.order.root() {
            CallDiversion::ComesFirst
        } else if !self.bindings.is_imported(user, &name) {
            CallDiversion::BoundLocally
        } else if self.bindings.is_exported(own.binary, &name) && self.order.rank(user, own.binary).is_some() {
            CallDiversion::ComesFirst
        } else {
            CallDiversion::NotVisible
        };
        Some(MissingCall::Diverted { module, to: binaries.link_name(other_link), why })
    }

    /// Returns the modules of which several copies call a device link.
    pub(super) fn duplicate_calls(&self, link: DeviceLinkId) -> DuplicateCalls {
        let mut by_id: IndexMap<_, Vec<_>> = IndexMap::default();
        for module in self.callers_of(link) {
            by_id.entry(&module.id).or_default().push(module.binary);
        }
        by_id.retain(|_, callers| callers.len() > 1);
        let callers: BTreeSet<_> = by_id.values().flatten().collect();
        DuplicateCalls {
            link: self.binaries.link_name(link),
            modules: by_id.keys().map(|&id| id.clone()).collect(),
            callers: callers.into_iter().map(|&caller| self.binaries.path(caller)).collect(),
        }
    }

    /// Returns the copy of a module to which a device link's reference to `__fatbinwrap_<id>` is bound.
    pub(super) fn wrapped_copy(&self, link: DeviceLinkId, id: &ModuleId) -> Option<ModuleCopyId> {
        self.binaries.copy_in(self.wrapper_definer(link, id)?, id)
    }

    fn wrapper_definer(&self, link: DeviceLinkId, id: &ModuleId) -> Option<BinaryId> {
        self.bindings.bind(self.order, self.binaries.links[link].binary, &ModuleSymbol::Wrapper(id.clone()).name())
    }

    /// Returns the file that defines `__fatbinwrap_<id>`. If the linker discarded the copy's module id, only its binary
    /// is known.
    fn wrapper_location(&self, link: DeviceLinkId, id: &ModuleId) -> Option<Location> {
        let definer = self.wrapper_definer(link, id)?;
        Some(match self.binaries.copy_in(definer, id) {
            Some(copy) => self.binaries.modules[copy].unit.location.clone(),
            None => Location::file(self.binaries.paths[definer]),
        })
    }

    /// Whether a device link's count of calls is wrong, but perhaps only because nvar cannot see all of the process.
    pub(super) fn has_uncertain_count(&self, link: DeviceLinkId) -> bool {
        let own = &self.binaries.links[link];
        let is_covered = |call: &MisboundCall| own.ids.contains(&self.binaries.modules[call.module].id);
        !self.registrations.has_valid_count(link)
            && (own.may_be_several || self.binaries.has_unread || self.registrations.misbound.iter().any(is_covered))
    }

    pub(super) fn add_registration_unknowns(&self, launch: &mut Launch) {
        for (link, own) in self.binaries.links.iter_enumerated() {
            if own.may_be_several && self.has_uncertain_count(link) {
                launch.unknowns.insert(Unknown::SeveralLinks(own.unit.location.clone()));
            }
        }
        // A call without any definition is an error of the load, and is reported there.
        for call in &self.registrations.misbound {
            if let Some(definer) = call.definer {
                let module = self.binaries.modules[call.module].id.clone();
                launch
                    .unknowns
                    .insert(Unknown::NoLink { module, definer: Location::file(self.binaries.paths[definer]) });
            }
        }
    }
}
