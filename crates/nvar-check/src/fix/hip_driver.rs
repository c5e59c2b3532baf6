//! Fixes a host link that lacks a HIP device link, by handing it to a driver that does one.

use indexmap::IndexSet;
use nvar_input::{Symbol, System};
use nvar_link::{Command, DeviceLinker, Edit, HipSimulator};

use crate::{FixedCommand, Report, Severity, Verdict, target_flags};

/// `report` is on `command`, and `check` gives one on any other.
pub(crate) fn relink_with_hip(
    command: &Command,
    report: &Report,
    system: &dyn System,
    check: impl FnOnce(&Command) -> Report,
) -> Option<FixedCommand> {
    let errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error);
    errors
        .flat_map(|error| &error.subjects)
        .find(|subject| subject.symbol.as_ref().is_some_and(Symbol::is_of_hip_device_link))?;
    let mut relink = command.with_hip_device_link(system).filter(|relink| relink.args() != command.args())?;
    let mut description = format!("link by {} -fgpu-rdc --hip-link", relink.program());
    if !relink.names_targets() {
        let targets =
            Some(HipSimulator::from_inputs(system).common_targets(&relink)).filter(|targets| !targets.is_empty())?;
        description = format!("{description} {}", target_flags(&targets));
        relink = relink.edited(&[Edit::SetTargets { kept: Vec::new(), added: targets }], system);
    }
    match check(&relink) {
        next if next.verdict() == Verdict::Pass => {
            Some(FixedCommand { description, command: relink, flags: Vec::new(), added: IndexSet::new() })
        }
        next => next.fix.map(|fix| FixedCommand { description: format!("{description}; {}", fix.description), ..fix }),
    }
}
