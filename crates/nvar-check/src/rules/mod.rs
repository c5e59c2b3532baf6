//! The rules, a file each. A host rule takes the symbols that it can explain and leaves the rest.

mod clash;
mod context;
mod device_symbol;
mod hip_link;
mod host_link;
mod host_lto;
mod host_symbol;
mod launch;
mod limit;
mod link_error;
mod missing_device_link;
mod missing_host_library;
mod missing_shared_library;
mod rejected_command;
mod skipped_code;
mod stale_device_link;
mod unknown;

use crate::Stage;
use crate::outcome::Outcome;
use crate::search::Found;
use crate::search::ReleaseArea;
use bstr::BString;
use indexmap::IndexSet;
use nvar_formats::GpuTarget;
use nvar_input::UndefinedHostSymbol;
use nvar_input::Unknown;
use nvar_link::{DeviceLink, HostLink, Input};

pub(crate) use self::context::Context;
pub(crate) use self::missing_shared_library::UNVERSIONED_RELR;
pub use self::unknown::unreadable;
use crate::Count;
use crate::{Finding, FixedCommand, Report, Severity, list, look_ahead};
use nvar_input::SymbolFilter;

/// `outcomes` hold only the symbols that `filter` admits.
pub fn diagnose(outcomes: &[Outcome], found: &Found, areas: &[ReleaseArea], filter: &SymbolFilter) -> Report {
    // Binaries that load the same library have its faults in common.
    let mut findings = IndexSet::new();
    for outcome in outcomes {
        let context = Context { areas, ..Context::bare(outcome, found) };
        let mut needs = outcome.host.iter().collect();
        findings.extend(missing_shared_library::explain(&context, &mut needs));
        findings.extend(host_symbols(&context, needs));
        findings.extend(device_symbol::explain(&context, outcome.device.iter().collect()));
        findings.extend(unknown::explain(&outcome.unknowns, outcome.stage, None));
        findings.extend(launch::explain(&context));
        findings.extend(unknown::explain(&outcome.launch.unknowns, Stage::Launch, None));
    }
    if let Some(outcome) = outcomes.first() {
        findings.extend(found.skipped.iter().map(|error| unknown::unreadable(error, outcome.stage)));
    }
    let mut findings = Vec::from_iter(findings);
    findings.retain(|finding| {
        filter.is_empty()
            || finding.severity == Severity::Warning
            || finding.subjects.iter().any(|subject| subject.symbol.is_some())
    });
    // An outcome for GPU code on its own lists no files.
    let files: IndexSet<_> = outcomes.iter().flat_map(|outcome| outcome.files.keys()).collect();
    let mut report = Report::new(findings, vec![(Count::Files, files.len().max(outcomes.len()))]);
    report.coverage = outcomes.first().and_then(|outcome| outcome.launch.coverage.clone());
    report
}

fn host_symbols<'a>(context: &Context<'a>, mut needs: Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(host_lto::explain(context, &mut needs));
    findings.extend(stale_device_link::explain(context, &mut needs));
    findings.extend(missing_device_link::explain(context, &mut needs));
    findings.extend(missing_host_library::explain(context, &mut needs));
    findings.extend(host_symbol::explain(context, needs));
    findings
}

/// `outcome` is that of `link`.
pub(crate) fn diagnose_host_link(
    link: &HostLink,
    outcome: &Outcome,
    found: &Found,
    areas: &[ReleaseArea],
    fix: Option<FixedCommand>,
) -> Report {
    let context = Context { areas, host_link: Some(link), ..Context::bare(outcome, found) };
    let mut needs = link.undefined.iter().chain(&link.deferred).collect();
    let mut of_symbols = host_link::passed_over::explain(&context, link, &mut needs);
    of_symbols.extend(host_symbols(&context, needs));
    if !link.fails() {
        let consequence = if link.kind.is_program() {
            "the program will fail as it runs"
        } else {
            "whatever loads the library must supply this"
        };
        let put_off = |finding: Finding| finding.note(format!("this link passes, and {consequence}")).into_warning();
        of_symbols = of_symbols.into_iter().map(put_off).collect();
    }
    // Doubts about the launch are left out: the verdict is about this command.
    let of_launch = launch::explain(&context).into_iter().map(Finding::into_warning);
    let findings = host_link::error::explain(&context, link)
        .into_iter()
        .chain(unknown::explain(&link.unknowns, Stage::HostLink, None))
        .chain(of_symbols)
        .chain(of_launch);
    let findings = findings.chain(skipped(found, &link.inputs, outcome));
    let mut report = Report::new(findings, checked_link(Count::HostLinks, &link.inputs, link.unknowns.is_empty()));
    (report.linker, report.fix) = (link.flavour, fix);
    report
}

fn checked_link(kind: Count, inputs: &[Input], is_decided: bool) -> Vec<(Count, usize)> {
    let files: IndexSet<_> = inputs.iter().map(|input| &input.path).collect();
    vec![(kind, is_decided.into()), (Count::Files, files.len())]
}

/// What is wrong with an input has been reported as the tool meets it.
fn skipped(found: &Found, inputs: &[Input], outcome: &Outcome) -> Vec<Finding> {
    let others = found.skipped.iter().filter(|error| !inputs.iter().any(|input| input.path == error.location.file));
    others.map(|error| unknown::unreadable(error, outcome.stage)).collect()
}

/// `outcome` is that of `link`.
pub fn diagnose_device_link(
    link: &DeviceLink,
    outcome: &Outcome,
    found: &Found,
    areas: &[ReleaseArea],
    fix: Option<FixedCommand>,
) -> Report {
    let context = Context { areas, link: Some(link), fix: fix.as_ref(), ..Context::bare(outcome, found) };
    let mut findings =
        Vec::from_iter(link.errors.iter().filter_map(|(error, targets)| link_error::explain(error, targets, link)));
    findings.extend(clash::explain(link));
    let is_later =
        |targets: &[GpuTarget]| link.stops_at.is_some_and(|first| !targets.is_empty() && !targets.contains(&first));
    let (later, first) = outcome.device.iter().partition(|need| is_later(&need.targets));
    findings.extend([first, later].into_iter().flat_map(|needs| device_symbol::explain(&context, needs)));
    // The old HIP driver never gets that far, so these are not why it fails.
    let defer = |finding: Finding| match !finding.subjects.is_empty()
        && finding.subjects.iter().all(|subject| is_later(&subject.targets))
    {
        true => finding
            .note(format!("the link stops at {}, and will meet this once that is fixed", list(link.stops_at)))
            .into_warning(),
        false => finding,
    };
    let mut findings = Vec::from_iter(findings.into_iter().map(defer));
    findings.extend(skipped_code::explain(link, &findings));
    findings.extend(unknown::explain(&link.unknowns, Stage::DeviceLink, Some(link)));
    findings.extend(skipped(found, &link.inputs, outcome));
    let mut report = Report::new(findings, checked_link(Count::DeviceLinks, &link.inputs, link.unknowns.is_empty()));
    report.toolchain = Some(link.toolchain);
    report.has_caveat = link.has_lto || !link.foldable.is_empty() || !link.toolchain.is_trusted();
    report.host_inputs = look_ahead::host_inputs(link);
    report.fix = fix;
    report
}

/// For a program whose commands nvar does not read.
pub fn diagnose_other_program(program: BString) -> Report {
    Report::new(unknown::explain(&[Unknown::Program(program)], Stage::DeviceLink, None), Vec::new())
}
