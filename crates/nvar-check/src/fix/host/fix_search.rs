//! What a host link is tried with, and when it counts as fixed.

use hashbrown::HashSet;
use nvar_input::UndefinedHostSymbol;
use nvar_link::{Command, DeviceLinker, HostLink, HostSimulator};

use crate::outcome::Outcome;
use crate::search::{Found, SearchPath, search};

pub(crate) struct HostFixSearch<'m, 'a> {
    pub(crate) host: &'m HostSimulator<'a>,
    /// For a command of nvcc or of a HIP driver, whose device link must pass too.
    pub(crate) device: Option<&'m dyn DeviceLinker>,
    pub(crate) path: &'m SearchPath,
}

impl HostFixSearch<'_, '_> {
    pub(crate) fn search(&self, outcome: &Outcome) -> Found {
        search(self.host.system, self.path, std::slice::from_ref(outcome))
    }

    pub(super) fn simulate(&self, command: &Command) -> Option<HostLink> {
        let device = self.device.map(|simulator| simulator.simulate(command));
        let passes = device.as_ref().is_none_or(|link| !link.fails() && link.unknowns.is_empty());
        passes.then(|| self.host.simulate(command, device.as_ref(), None))
    }
}

/// A link that passes only to fail at the load or the launch has not been fixed.
pub(super) fn is_cured(link: &HostLink, original: &HostLink) -> bool {
    let was_undefined: HashSet<_> = original.undefined.iter().map(|need| &need.symbol).collect();
    let is_put_off = |need: &UndefinedHostSymbol| {
        was_undefined.contains(&need.symbol) || link.kind.is_program() && need.symbol.as_module_symbol().is_some()
    };
    !link.fails()
        && link.unknowns.is_empty()
        && link.launch.absences().next().is_none()
        && !link.deferred.iter().any(is_put_off)
}
