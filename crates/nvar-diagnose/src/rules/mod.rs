//! The rules, a file each. A host rule takes the symbols that it can explain and leaves the rest.

mod blind_spots;
mod context;
mod device_symbol;
mod host_symbol;
mod missing_device_link;
mod missing_host_library;
mod missing_shared_library;
mod stale_device_link;

use indexmap::IndexSet;
use nvar_link::{Area, Found, Outcome};

use self::context::Context;
use crate::{Report, Severity, SymbolFilter};

/// `outcomes` hold only the symbols that `filter` admits.
pub fn diagnose(outcomes: &[Outcome], found: &Found, areas: &[Area], filter: &SymbolFilter) -> Report {
    // Binaries that load the same library have its faults in common.
    let mut findings = IndexSet::new();
    for outcome in outcomes {
        let context = Context { outcome, found, areas };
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
    findings.sort_by_key(|finding| finding.code.severity());
    Report { findings }
}
