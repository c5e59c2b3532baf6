//! The rules, a file each. A host rule takes the symbols that it can explain and leaves the rest.

mod blind_spots;
mod clash;
mod context;
mod device_symbol;
mod doubt;
mod host_symbol;
mod limit;
mod link_fault;
mod missing_device_link;
mod missing_host_library;
mod missing_shared_library;
mod rejected_command;
mod silent_loss;
mod stale_device_link;

use bstr::BString;
use indexmap::IndexSet;
use nvar_link::{Area, DeviceLink, Doubt, Fault, Found, Outcome};

use self::context::Context;
use crate::{Mend, Report, Severity, SymbolFilter};

/// `outcomes` hold only the symbols that `filter` admits.
pub fn diagnose(outcomes: &[Outcome], found: &Found, areas: &[Area], filter: &SymbolFilter) -> Report {
    // Binaries that load the same library have its faults in common.
    let mut findings = IndexSet::new();
    for outcome in outcomes {
        let context = Context { outcome, found, areas, link: None, mend: None };
        let mut needs = outcome.host.iter().collect();
        findings.extend(missing_shared_library::explain(&context, &mut needs));
        findings.extend(stale_device_link::explain(&context, &mut needs));
        findings.extend(missing_device_link::explain(&context, &mut needs));
        findings.extend(missing_host_library::explain(&context, &mut needs));
        findings.extend(host_symbol::explain(&context, needs));
        findings.extend(device_symbol::explain(&context));
        findings.extend(blind_spots::explain(&context));
    }
    if let Some(outcome) = outcomes.first() {
        findings.extend(found.skipped.iter().map(|error| blind_spots::unreadable(error, outcome.stage)));
    }
    let mut findings = Vec::from_iter(findings);
    findings.retain(|finding| {
        filter.is_empty()
            || finding.code.severity() == Severity::Warning
            || finding.subjects.iter().any(|subject| subject.symbol.is_some())
    });
    Report::new(findings)
}

/// `outcome` is that of `link`.
pub fn diagnose_device_link(
    link: &DeviceLink,
    outcome: &Outcome,
    found: &Found,
    areas: &[Area],
    mend: Option<Mend>,
) -> Report {
    let context = Context { outcome, found, areas, link: Some(link), mend: mend.as_ref() };
    let mut findings = Vec::new();
    for (fault, targets) in &link.faults {
        findings.extend(match fault {
            Fault::Rejected(rejection) => Some(rejected_command::explain(rejection, link)),
            _ => link_fault::explain(fault, targets, link).or_else(|| limit::explain(fault, targets)),
        });
    }
    findings.extend(clash::explain(link));
    findings.extend(device_symbol::explain(&context));
    findings.extend(silent_loss::explain(link, &findings));
    findings.extend(doubt::explain(&link.doubts));
    // Those of the inputs have been reported as nvlink meets them.
    let skipped = found.skipped.iter().filter(|error| !link.inputs.iter().any(|input| input.path == error.place.file));
    findings.extend(skipped.map(|error| blind_spots::unreadable(error, outcome.stage)));
    Report { release: Some(link.release), mend, ..Report::new(findings) }
}

/// For a program whose commands nvar does not read.
pub fn diagnose_other_program(program: BString) -> Report {
    Report::new(doubt::explain(&IndexSet::from([Doubt::Program(program)])))
}
