//! The report for people, laid out like a compiler's: the cause first, the fix last.

use std::collections::BTreeMap;

use nvar_check::{
    Code, Finding, Fix, HostInput, Origin, Report, Severity, SkipReason, Subject, Verdict, module_name, shell_line,
};
use nvar_formats::GpuTarget;
use nvar_gpu::{Affected, Coverage, VersionSource};
use nvar_input::{Reference, demangle};
use nvar_link::{Share, Toolchain};

use super::location::from_here;
use super::words::counted;
use crate::terminal::{ERROR, FIX, STRONG, WARNING, printable};

/// Further symbols of one cause get a line each, and further places a count. The JSON has all.
const MAX_DETAILED: usize = 5;
const MAX_LOCATIONS: usize = 4;
const MAX_SHARES: usize = 10;

pub(super) fn render(report: &Report, all_clear: &str) -> String {
    let mut blocks: Vec<_> = report.findings.iter().map(|finding| block(finding).join("\n")).collect();
    blocks.extend(fixed(report));
    blocks.extend((!report.follow_ons.is_empty()).then(|| follow_ons(&report.follow_ons)));
    blocks.extend((!report.host_inputs.is_empty()).then(|| host_inputs(&report.host_inputs)));
    blocks.extend(report.coverage.iter().filter(|_| report.verdict() != Verdict::Fail).map(coverage));
    let tools = Vec::from_iter(
        report.toolchain.iter().map(toolchain).chain(report.linker.map(|linker| linker.name().to_owned())),
    );
    let tools = if tools.is_empty() { String::new() } else { format!(" ({})", tools.join("; ")) };
    blocks.push(scope(report));
    let all_clear = if report.has_accepted() { "there is no error that was not accepted" } else { all_clear };
    match report.verdict() {
        Verdict::Unknown if report.checked().next().is_none() => {
            blocks.push(format!("the verdict is unknown: nothing could be checked{tools}"))
        }
        Verdict::Pass => blocks.push(format!("{all_clear}{tools}")),
        Verdict::Unknown => blocks.push(format!("the verdict is unknown: what was skipped may fail{tools}")),
        Verdict::Fail if !tools.is_empty() => blocks.push(format!("the link will fail{tools}")),
        Verdict::Fail => {}
    }
    // To GitHub Actions, a line that starts with two colons is a command, however it is indented.
    let as_text =
        |line: &str| if line.trim_start().starts_with("::") { line.replacen("::", "\\::", 1) } else { line.to_owned() };
    blocks.join("\n\n").lines().map(|line| as_text(line) + "\n").collect()
}

/// Says in one line what was checked and what was skipped.
fn scope(report: &Report) -> String {
    let or_nothing = |parts: Vec<String>| if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") };
    let checked = report.checked().map(|(kind, count)| counted(count, kind.noun())).collect();
    let mut by_reason: BTreeMap<_, usize> = BTreeMap::new();
    report.skipped.iter().for_each(|skipped| *by_reason.entry(skipped.reason).or_default() += 1);
    let harmless = by_reason.into_iter().map(|(reason, count)| match reason {
        SkipReason::Directory if count == 1 => "1 directory without products".to_owned(),
        SkipReason::Directory => format!("{count} directories without products"),
        SkipReason::OtherProcessor => format!("{} for other processors", counted(count, "file")),
        SkipReason::NotLoaded => format!("{} that no loader takes", counted(count, "file")),
        SkipReason::DanglingLink => counted(count, "dangling link"),
        SkipReason::Text => counted(count, "text file"),
    });
    let warnings = report.unchecked().filter(|finding| finding.code != Code::NothingChecked).count();
    let warned = (warnings > 0).then(|| {
        format!(
            "what {} about",
            if warnings == 1 { "1 warning is".to_owned() } else { format!("{warnings} warnings are") }
        )
    });
    let is_new = |&(kind, count): &(_, usize)| count > 0 && report.checked().all(|(checked, _)| checked != kind);
    let others = Vec::from_iter(report.all_counts().filter(is_new).map(|(kind, count)| counted(count, kind.noun())));
    let others = if others.is_empty() { String::new() } else { format!("; {}", others.join(", ")) };
    format!(
        "checked {}; skipped {}{others}",
        or_nothing(checked),
        or_nothing(warned.into_iter().chain(harmless).collect())
    )
}

/// Gives the lines of one finding without its label or any colour, for a format that has its own: the headline, the
/// details, and the fixes.
pub(super) fn alone(finding: &Finding, report: &Report) -> [Vec<String>; 3] {
    let fixes = fixes(finding).into_iter().chain(fixed(report).filter(|_| finding.is_error())).collect();
    let plain = |lines: Vec<String>| lines.iter().map(|line| anstream::adapter::strip_str(line).to_string()).collect();
    [vec![printable(&finding.cause)], body(finding), fixes].map(plain)
}

fn fixed(report: &Report) -> Option<String> {
    let fix = report.fix.as_ref().filter(|_| report.verdict() == Verdict::Fail)?;
    let (description, command) = (printable(&fix.description), printable(shell_line(&fix.command.args())));
    Some(format!("{FIX}this command links{FIX:#}: {description}\n  {command}"))
}

fn follow_ons(lines: &[(u64, String)]) -> String {
    let shown =
        lines.iter().take(MAX_LOCATIONS).map(|(number, line)| format!("\n  line {number}: {}", printable(line)));
    format!("set aside, since they follow from errors before them:{}", String::from_iter(shown))
}

fn host_inputs(inputs: &[HostInput]) -> String {
    let name = |input: &HostInput| {
        input.link_with.clone().unwrap_or_else(|| format!("(the host code of {})", input.device_input.display()))
    };
    format!("the host link will need {}", printable(Vec::from_iter(inputs.iter().map(name)).join(" ")))
}

fn coverage(Coverage { compiled, just_in_time, driver, .. }: &Coverage) -> String {
    let names = |gpus: &[GpuTarget]| Vec::from_iter(gpus.iter().map(GpuTarget::to_string)).join(", ");
    let ready = (!compiled.is_empty()).then(|| format!("the kernels have code for {}", names(compiled)));
    let made = driver
        .map(|driver| format!("a driver for CUDA {driver} or later can make their code for {}", names(just_in_time)));
    match Vec::from_iter(ready.into_iter().chain(made)).join("\n") {
        text if text.is_empty() => "no one GPU has code for all the kernels; --gpu tells what it lacks".to_owned(),
        text => text,
    }
}

fn affected(all: &[Affected]) -> Vec<String> {
    let mut lines = Vec::new();
    for Affected { module, location, kernels } in all.iter().take(MAX_DETAILED) {
        let module = module.iter().map(|id| format!("{}, in ", module_name(id))).collect::<String>();
        lines.push(format!("  {}", printable(format_args!("{module}{location}"))));
        let names = kernels.iter().take(MAX_LOCATIONS).map(|kernel| printable(demangle(kernel)));
        lines.extend(labelled("kernels", names.chain(count_beyond_shown(kernels.len())).collect()));
    }
    lines.extend((all.len() > MAX_DETAILED).then(|| format!("  and {} more modules", all.len() - MAX_DETAILED)));
    lines
}

fn toolchain(toolchain: &Toolchain) -> String {
    let release = match toolchain {
        Toolchain::Cuda(release) => release,
        Toolchain::Hip(clang) => {
            let driver = if clang.has_new_driver { ", new offload driver" } else { "" };
            return format!("{toolchain}{driver}{}", if clang.is_assumed { ", going by the inputs" } else { "" });
        }
    };
    let source = match release.source {
        VersionSource::User | VersionSource::Compiler => "",
        VersionSource::Inputs => ", going by the inputs",
        VersionSource::Nothing => ", assumed",
    };
    let rules = release.stub().map(|tried| format!(", by the rules of {tried}")).unwrap_or_default();
    format!("{toolchain}{source}{rules}")
}

fn block(finding: &Finding) -> Vec<String> {
    let severity = finding.severity;
    let style = if severity == Severity::Error { ERROR } else { WARNING };
    let (label, code, cause) = (severity.name(), finding.code.name(), printable(&finding.cause));
    [vec![format!("{style}{label}[{code}]{style:#}{STRONG}: {cause}{STRONG:#}")], body(finding), fixes(finding)]
        .concat()
}

fn body(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::from_iter(finding.origin.as_ref().map(origin));
    for (position, subject) in finding.subjects.iter().enumerate() {
        lines.push(format!("  {}", printable(title(subject))));
        if position < MAX_DETAILED {
            lines.extend(details(subject));
        }
    }
    lines.extend(affected(&finding.affected));
    lines.extend(finding.notes.iter().map(|note| format!("  {STRONG}note{STRONG:#}: {}", printable(note))));
    lines
}

fn fixes(finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    for (position, fix) in finding.all_fixes().enumerate() {
        let label = if position == 0 { "fix" } else { " or" };
        let (text, code) = match fix {
            Fix::Plain(text) => (printable(text), &[][..]),
            Fix::BuildSnippet(snippet) => (printable(snippet.heading()), &snippet.lines[..]),
        };
        lines.push(format!("  {FIX}{label}{FIX:#}: {text}"));
        lines.extend(code.iter().map(|line| format!("         {}", printable(line))));
    }
    lines
}

fn origin(origin: &Origin) -> String {
    let directory = origin.directory.as_deref().map(from_here).filter(|directory| !directory.as_os_str().is_empty());
    let directory = directory.map(|directory| format!(", with paths from {}", directory.display())).unwrap_or_default();
    printable(format_args!("  in {}{directory}", origin.description))
}

fn title(subject: &Subject) -> String {
    let name = subject
        .symbol
        .as_ref()
        .or(subject.kernel.as_ref())
        .map(demangle)
        .or(subject.library.as_ref().map(ToString::to_string));
    let targets: Vec<_> = subject.targets.iter().map(ToString::to_string).collect();
    let parts = [
        name,
        subject.version.as_ref().map(|version| format!("version {version}")),
        subject.source_file.as_ref().map(|file| format!("of {file}")),
        (!targets.is_empty()).then(|| format!("for {}", targets.join(", "))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn details(subject: &Subject) -> Vec<String> {
    let step = |(position, link)| (if position == 0 { "kernel " } else { "→ " }.to_owned(), link);
    let others: Vec<_> = subject.referenced_by.iter().filter(|&user| Some(user) != subject.call_chain.last()).collect();
    let chain = subject.call_chain.iter().enumerate().map(step);
    let mut users = aligned(chain.chain(others.iter().take(MAX_LOCATIONS).map(|&user| (String::new(), user))));
    users.extend(count_beyond_shown(others.len()));
    let mut locations: Vec<_> = subject.defined_in.iter().take(MAX_LOCATIONS).map(printable).collect();
    locations.extend(count_beyond_shown(subject.defined_in.len()));
    labelled(if subject.kernel.is_some() { "calls" } else { "needed by" }, users)
        .chain(labelled(if subject.symbol.is_some() { "defined in" } else { "found at" }, locations))
        .chain(labelled("taken by", shares(&subject.shares)))
        .collect()
}

fn shares(shares: &[Share]) -> Vec<String> {
    let (shown, rest) = shares.split_at(shares.len().min(MAX_SHARES));
    let mut lines = aligned(shown.iter().map(|share| (format!("{} bytes: ", share.bytes), &share.variable)));
    lines.extend((!rest.is_empty()).then(|| format!("{} bytes: {} more", Share::total(rest), rest.len())));
    lines
}

/// Functions in one column, their files in the next.
fn aligned<'a>(references: impl Iterator<Item = (String, &'a Reference)>) -> Vec<String> {
    let (mut rows, mut bare) = (Vec::new(), Vec::new());
    for (prefix, Reference { location, from }) in references {
        match from {
            Some(from) => rows.push((printable(format_args!("{prefix}{}", demangle(from))), printable(location))),
            None => bare.push(printable(format_args!("{prefix}{location}"))),
        }
    }
    // A format takes no width beyond that.
    let width = rows.iter().map(|(function, _)| function.chars().count()).max().unwrap_or(0).min(u16::MAX.into());
    rows.iter().map(|(function, location)| format!("{function:width$}  in {location}")).chain(bare).collect()
}

fn count_beyond_shown(count: usize) -> Option<String> {
    (count > MAX_LOCATIONS).then(|| format!("and {} more", count - MAX_LOCATIONS))
}

fn labelled(label: &'static str, lines: Vec<String>) -> impl Iterator<Item = String> {
    lines
        .into_iter()
        .enumerate()
        .map(move |(position, line)| format!("    {:12}{line}", if position == 0 { label } else { "" }))
}
