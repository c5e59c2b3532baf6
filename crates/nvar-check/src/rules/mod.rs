//! The rules that turn a simulator's errors and undefined symbols into findings.
//!
//! Each kind of error has one exhaustive `match`, so that a new variant does not compile until it has a finding:
//! `device_link` for `DeviceLinkError`, `skipped_code` for `SkippedInput`, `host_link` for `HostLinkError`,
//! `missing_shared_library` for `LoadFailure`, `launch` for `LaunchError`, and `unknown` for `Unknown`. The rules for
//! undefined symbols run in order. Each removes the symbols that it can explain, and the last one takes the rest.

mod context;
mod device_conflict;
mod device_link;
mod device_symbol;
mod host_link;
mod host_near_miss;
mod host_symbol;
mod launch;
mod library_search;
mod missing_dependency;
mod missing_device_link;
mod missing_host_library;
mod missing_shared_library;
mod rejected_command;
mod skipped_code;
mod stale_device_link;
mod unknown;
mod unused_definition;
mod version_skew;

use nvar_formats::{GpuTarget, IndexSet};
use nvar_input::{SymbolFilter, UndefinedHostSymbol, Unknown};
use nvar_link::{DeviceLink, HostLink, Input, Toolchain};

pub(crate) use self::context::Context;
pub(crate) use self::missing_shared_library::{NOT_FOUND, UNVERSIONED_RELR};
pub use self::unknown::unreadable;
pub(crate) use self::unused_definition::passed_over;
pub(crate) use self::version_skew::used_instead_of;
use crate::host_inputs::host_inputs;
use crate::markup::list;
use crate::outcome::Outcome;
use crate::search::{Found, ReleaseArea};
use crate::{Count, Finding, FixAction, FixedCommand, Report, Severity, Stage, executable_stack};

/// Returns the report for loads, or for files without a command. `outcomes` hold only the symbols that `filter` admits.
pub fn diagnose(outcomes: &[Outcome], found: &Found, areas: &[ReleaseArea], filter: &SymbolFilter) -> Report {
    // Binaries that load the same library share its errors, which are reported once.
    let mut findings = IndexSet::default();
    for outcome in outcomes {
        let context = Context { areas, ..Context::bare(outcome, found) };
        let mut undefs = outcome.host.iter().collect();
        findings.extend(missing_shared_library::explain(&context, &mut undefs));
        findings.extend(version_skew::missing_versions(&context, &mut undefs));
        findings.extend(host_symbols(&context, undefs));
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
    // The outcome of a bare GPU code file lists no files.
    let files: IndexSet<_> = outcomes.iter().flat_map(|outcome| outcome.files.keys()).collect();
    let mut report = Report::new(findings, vec![(Count::Files, files.len().max(outcomes.len()))]);
    let loaded_first = outcomes.iter().flat_map(|outcome| &outcome.load).flat_map(|load| &load.loaded_first);
    report.loaded_first = Vec::from_iter(IndexSet::from_iter(loaded_first.cloned()));
    report.coverage = outcomes.first().and_then(|outcome| outcome.launch.coverage.clone());
    report
}

fn host_symbols<'a>(context: &Context<'a>, mut undefs: Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(missing_device_link::explain_host_lto(context, &mut undefs));
    findings.extend(stale_device_link::explain(context, &mut undefs));
    findings.extend(missing_device_link::explain(context, &mut undefs));
    findings.extend(missing_host_library::explain(context, &mut undefs));
    findings.extend(host_symbol::explain(context, undefs));
    findings
}

/// Returns the report for a host link. `outcome` must have been made from `link`.
pub(crate) fn diagnose_host_link(
    link: &HostLink,
    outcome: &Outcome,
    found: &Found,
    areas: &[ReleaseArea],
    fix: Option<FixedCommand>,
) -> Report {
    let context = Context { areas, host_link: Some(link), ..Context::bare(outcome, found) };
    let mut undefs = link.undefined.iter().chain(&link.deferred).collect();
    let mut of_symbols = missing_dependency::explain(&context, link, &mut undefs);
    of_symbols.extend(passed_over(&context, &link.passed_over, &mut undefs));
    of_symbols.extend(host_symbols(&context, undefs));
    if !link.fails() {
        let consequence = if link.kind.is_program() {
            "the program will fail at run time"
        } else {
            "whatever loads the library must define these symbols"
        };
        let defer = |finding: Finding| finding.note(format!("this link passes, but {consequence}")).into_warning();
        of_symbols = of_symbols.into_iter().map(defer).collect();
    }
    // Unknowns of the launch are left out, because the verdict is about the link command.
    let of_launch = launch::explain(&context).into_iter().map(Finding::into_warning);
    let findings = host_link::explain(&context, link)
        .into_iter()
        .chain(unknown::explain(&link.unknowns, Stage::HostLink, None))
        .chain(of_symbols)
        .chain(of_launch)
        .chain(executable_stack_of(link));
    let findings = findings.chain(skipped(found, &link.inputs, outcome));
    let mut report = Report::new(findings, checked_link(Count::HostLinks, &link.inputs, link.unknowns.is_empty()));
    (report.linker, report.fix, report.has_offload_code) = (link.flavour, fix, link.has_offload_entries);
    report
}

/// Gives the finding for symbols that LTO may or may not remove the fixes that they would have as undefined symbols.
pub(crate) fn name_likely_providers(report: &mut Report, outcome: &Outcome, found: &Found) {
    let mut certain = host_symbol::explain(&Context::bare(outcome, found), outcome.host.iter().collect());
    certain.retain(|finding| finding.changes.iter().any(|change| matches!(change, FixAction::LinkHostCode(_))));
    let undecided = report.findings.iter_mut().find(|finding| finding.facts.cause == unknown::LEFT_TO_OPTIMISER);
    if let Some(undecided) = undecided.filter(|_| !certain.is_empty()) {
        undecided.fixes =
            vec![Vec::from_iter(certain.iter().flat_map(|finding| finding.fixes.first()).cloned()).join("; and ")];
        undecided.changes = certain.into_iter().flat_map(|finding| finding.changes).collect();
    }
}

fn executable_stack_of(link: &HostLink) -> Option<Finding> {
    let output = link.output.as_ref().filter(|_| !link.fails() && !link.without_stack_note.is_empty())?;
    Some(executable_stack::of_device_only_objects(&[(output, link.without_stack_note.clone())]))
}

fn checked_link(kind: Count, inputs: &[Input], is_decided: bool) -> Vec<(Count, usize)> {
    let files: IndexSet<_> = inputs.iter().map(|input| &input.path).collect();
    vec![(kind, is_decided.into()), (Count::Files, files.len())]
}

/// Warns about the files that the search could not read. A bad input of the link has a finding of its own.
fn skipped(found: &Found, inputs: &[Input], outcome: &Outcome) -> Vec<Finding> {
    let others = found.skipped.iter().filter(|error| !inputs.iter().any(|input| input.path == error.location.file));
    others.map(|error| unknown::unreadable(error, outcome.stage)).collect()
}

/// Returns the report for a device link. `outcome` must have been made from `link`.
pub fn diagnose_device_link(
    link: &DeviceLink,
    outcome: &Outcome,
    found: &Found,
    areas: &[ReleaseArea],
    fix: Option<FixedCommand>,
) -> Report {
    let context = Context { areas, link: Some(link), fix: fix.as_ref(), ..Context::bare(outcome, found) };
    let mut findings = device_link::explain(link);
    let is_later =
        |targets: &[GpuTarget]| link.stops_at.is_some_and(|first| !targets.is_empty() && !targets.contains(&first));
    let (later, first) = outcome.device.iter().partition(|undef| is_later(&undef.targets));
    findings.extend([first, later].into_iter().flat_map(|undefs| device_symbol::explain(&context, undefs)));
    // The old HIP driver stops at the first target that fails, so the errors of later targets are only warnings.
    let defer = |finding: Finding| {
        if finding.subjects.is_empty() || !finding.subjects.iter().all(|subject| is_later(&subject.targets)) {
            return finding;
        }
        let note = format!("the link stops at {}, and will hit this error once that is fixed", list(link.stops_at));
        finding.note(note).into_warning()
    };
    let mut findings = Vec::from_iter(findings.into_iter().map(defer));
    findings.extend(skipped_code::explain(link, &findings));
    findings.extend(unknown::explain(&link.unknowns, Stage::DeviceLink, Some(link)));
    findings.extend(skipped(found, &link.inputs, outcome));
    let mut report = Report::new(findings, checked_link(Count::DeviceLinks, &link.inputs, link.unknowns.is_empty()));
    report.toolchain = Some(link.toolchain);
    report.has_caveat = link.has_lto || !link.foldable.is_empty() || !link.toolchain.is_trusted();
    report.has_offload_code = matches!(link.toolchain, Toolchain::Clang(clang) if clang.has_new_driver);
    report.host_inputs = host_inputs(link);
    report.fix = fix;
    report
}

/// Returns the report for a command that nvar cannot follow to a linker.
pub fn diagnose_other_program(unknown: Unknown) -> Report {
    Report::new(unknown::explain(&[unknown], Stage::DeviceLink, None), Vec::new())
}
