//! The report for people. It is laid out like a compiler's, with the cause first and the fix last.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use nvar_check::markup::{self, BECAUSE, NEXT_LINE};
use nvar_check::{
    Code, Finding, Fix, HostInput, Origin, Rebuild, Report, Severity, SkipReason, Subject, Verdict, file_name,
    module_name, shell_line,
};
use nvar_formats::{GpuTarget, IndexSet};
use nvar_gpu::{AffectedKernels, Coverage, VersionSource};
use nvar_input::{Reference, Symbol, demangle};
use nvar_link::{Share, Toolchain};

use super::location::from_here;
use super::words::{counted, texts};
use super::{names, packages};
use crate::terminal::{ERROR, FIX, STRONG, WARNING, printable};

/// The width that a headline should fit, including its severity and code.
const MAX_HEADLINE_WIDTH: usize = 100;
/// The number of subjects or modules of one finding that are shown with their details.
const MAX_DETAILED: usize = 5;
/// The number of subjects of one finding that are named.
const MAX_SUBJECTS: usize = 10;
/// The number of references, definitions, kernels or log lines in one list.
const MAX_LINES: usize = 4;
const MAX_PACKAGES: usize = 40;
const MAX_SHARES: usize = 10;
/// A longer call chain loses its middle.
const MAX_CALLS: usize = 10;

/// How much of a finding is shown.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    /// The default, which shortens names and lists to fit a terminal.
    Short,
    /// For SARIF and annotations, which name every subject and shorten no name.
    Annotation,
    /// `--verbose`, which shows everything.
    Full,
}

/// `success_message` is the last line of a report that passes.
pub(super) fn render(report: &Report, success_message: &str, is_verbose: bool) -> String {
    let mut layout = Layout::new(if is_verbose { Detail::Full } else { Detail::Short });
    let (mut blocks, mut previous_fixes) = (Vec::new(), Vec::new());
    blocks.extend(layout.packages(report));
    for finding in &report.findings {
        if finding.is_one_line && !is_verbose {
            blocks.push(layout.one_line(finding));
            continue;
        }
        let FindingText { headline, details, fixes } = layout.finding(finding);
        let style = if finding.severity == Severity::Error { ERROR } else { WARNING };
        let mut lines = vec![format!("{style}{}{style:#}{STRONG}: {headline}{STRONG:#}", label(finding))];
        lines.extend(details);
        if !is_verbose && !fixes.is_empty() && fixes == previous_fixes {
            lines.push(format!("  {FIX}fix{FIX:#}: the same as above"));
        } else {
            lines.extend(fixes.iter().cloned());
        }
        previous_fixes = fixes;
        blocks.push(lines.join("\n"));
    }
    blocks.extend(layout.fixed_command(report, &report.findings));
    if !report.follow_ons.is_empty() {
        blocks.push(layout.follow_ons(&report.follow_ons));
    }
    if !report.host_inputs.is_empty() && layout.shows_commands(&report.findings) {
        blocks.push(host_inputs(&report.host_inputs));
    }
    if report.verdict() != Verdict::Fail {
        blocks.extend(report.coverage.as_ref().map(coverage));
    }
    if !report.loaded_first.is_empty() {
        blocks.push(layout.loaded_first(&report.loaded_first));
    }
    if report.has_no_code_for_gpus {
        blocks.push("none of the loaded files has GPU code, so there was nothing to check for --gpu".to_owned());
    }
    blocks.push(scope(report));
    blocks.extend(verdict(report, success_message));
    if layout.is_cut {
        blocks.push("some names or lists were shortened; --verbose shows them in full".to_owned());
    }
    blocks.extend(rebuild(report));
    // GitHub Actions runs a line that starts with two colons as a command, however it is indented.
    let as_text =
        |line: &str| if line.trim_start().starts_with("::") { line.replacen("::", "\\::", 1) } else { line.to_owned() };
    blocks.join("\n\n").lines().map(|line| as_text(line) + "\n").collect()
}

/// Returns the headline, the details and the fixes of one finding, without its label or any colour, for a format that
/// has its own.
pub(super) fn alone(finding: &Finding, report: &Report) -> [Vec<String>; 3] {
    let mut layout = Layout::new(Detail::Annotation);
    let FindingText { headline, details, mut fixes } = layout.finding(finding);
    if finding.is_error() {
        fixes.extend(layout.fixed_command(report, std::slice::from_ref(finding)));
    }
    let plain = |lines: Vec<String>| lines.iter().map(|line| anstream::adapter::strip_str(line).to_string()).collect();
    [vec![headline], details, fixes].map(plain)
}

/// Says what has to be built again. Packages come last and in one command, which a user or a script can copy.
pub(super) fn rebuild(report: &Report) -> Option<String> {
    let (mut packages, mut lines) = (Vec::new(), Vec::new());
    for each in report.rebuild()? {
        match each {
            Rebuild::Package(name) => packages.push(name),
            Rebuild::Binary(path) => lines.push(format!("  {}", printable(path.display()))),
        }
    }
    if !lines.is_empty() {
        lines.insert(0, format!("link {} again:", if lines.len() == 1 { "this binary" } else { "these binaries" }));
    }
    if !packages.is_empty() {
        lines.push(format!(
            "{} must be built in your own area; run this, and then scram b:",
            counted(packages.len(), "package")
        ));
        lines.push(format!("git cms-addpkg {}", packages.join(" ")));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn label(finding: &Finding) -> String {
    format!("{}[{}]", finding.severity.name(), finding.code.name())
}

fn verdict(report: &Report, success_message: &str) -> Option<String> {
    let tools = Vec::from_iter(
        report.toolchain.iter().map(toolchain).chain(report.linker.map(|linker| linker.name().to_owned())),
    );
    let tools = if tools.is_empty() { String::new() } else { format!(" ({})", tools.join("; ")) };
    let verdict = match report.verdict() {
        Verdict::Pass if report.has_accepted() => "no errors, apart from accepted findings",
        Verdict::Pass => success_message,
        Verdict::Unknown if report.checked().next().is_none() => "the verdict is unknown: nothing could be checked",
        Verdict::Unknown => "the verdict is unknown: what was skipped may fail",
        Verdict::Fail if tools.is_empty() => return None,
        Verdict::Fail => "the link will fail",
    };
    Some(format!("{verdict}{tools}"))
}

/// Says in one line what was checked and what was skipped.
fn scope(report: &Report) -> String {
    let or_nothing = |parts: Vec<String>| if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") };
    let checked = report.checked().map(|(kind, count)| counted(count, kind.noun())).collect();
    let mut skipped = Vec::new();
    let warnings = report.unchecked().filter(|finding| finding.code != Code::NothingChecked).count();
    if warnings > 0 {
        skipped.push(format!(
            "{} (see the {})",
            counted(warnings, "item"),
            if warnings == 1 { "warning" } else { "warnings" }
        ));
    }
    let mut by_reason: BTreeMap<_, usize> = BTreeMap::new();
    report.skipped.iter().for_each(|skipped| *by_reason.entry(skipped.reason).or_default() += 1);
    skipped.extend(by_reason.into_iter().map(|(reason, count)| match reason {
        SkipReason::Directory if count == 1 => "1 directory without products".to_owned(),
        SkipReason::Directory => format!("{count} directories without products"),
        SkipReason::OtherProcessor => format!("{} for other processors", counted(count, "file")),
        SkipReason::NotLoaded => counted(count, "non-loadable file"),
        SkipReason::DanglingLink => counted(count, "dangling link"),
        SkipReason::Configuration => format!("{} without objects", counted(count, "configuration")),
        SkipReason::Deleted => format!("{} that an earlier area has deleted", counted(count, "file")),
        SkipReason::Text => counted(count, "text file"),
    }));
    let is_new = |&(kind, count): &(_, usize)| count > 0 && report.checked().all(|(checked, _)| checked != kind);
    let others = Vec::from_iter(report.all_counts().filter(is_new).map(|(kind, count)| counted(count, kind.noun())));
    let others = if others.is_empty() { String::new() } else { format!("; {}", others.join(", ")) };
    format!("checked {}; skipped {}{others}", or_nothing(checked), or_nothing(skipped))
}

fn host_inputs(inputs: &[HostInput]) -> String {
    let name = |input: &HostInput| {
        input.link_with.clone().unwrap_or_else(|| format!("(the host code of {})", input.device_input.display()))
    };
    format!("the host link will need {}", printable(Vec::from_iter(inputs.iter().map(name)).join(" ")))
}

fn coverage(Coverage { compiled, just_in_time, driver, .. }: &Coverage) -> String {
    let names = |gpus: &[GpuTarget]| texts(gpus).join(", ");
    let mut lines = Vec::new();
    if !compiled.is_empty() {
        lines.push(format!("the kernels have code for {}", names(compiled)));
    }
    if let Some(driver) = driver {
        lines.push(format!("a driver for CUDA {driver} or later can JIT-compile them for {}", names(just_in_time)));
    }
    if lines.is_empty() {
        return "no single GPU has code for all the kernels; --gpu shows what is missing for one".to_owned();
    }
    lines.join("\n")
}

fn toolchain(toolchain: &Toolchain) -> String {
    let release = match toolchain {
        Toolchain::Cuda(release) => release,
        Toolchain::Gcc(_) => return toolchain.to_string(),
        Toolchain::Clang(clang) => {
            let driver = if clang.has_new_driver { ", new offload driver" } else { "" };
            return format!("{toolchain}{driver}{}", if clang.is_assumed { ", inferred from the inputs" } else { "" });
        }
    };
    let source = match release.source {
        VersionSource::User | VersionSource::Compiler => "",
        VersionSource::Inputs => ", inferred from the inputs",
        VersionSource::Nothing => ", assumed",
    };
    let rules = release.fallback().map(|tested| format!(", by the rules of {tested}")).unwrap_or_default();
    format!("{toolchain}{source}{rules}")
}

/// The lines of one finding.
struct FindingText {
    headline: String,
    details: Vec<String>,
    fixes: Vec<String>,
}

/// Lays out findings at one level of detail, and records whether it left anything out.
struct Layout {
    detail: Detail,
    /// Each symbol name in the current finding, with the form in which it is shown.
    names: HashMap<String, String>,
    is_cut: bool,
}

impl Layout {
    fn new(detail: Detail) -> Self {
        Self { detail, names: HashMap::new(), is_cut: false }
    }

    /// Lays out the table of an audit. If it is too long, the packages that do not run come first.
    fn packages(&mut self, report: &Report) -> Option<String> {
        let mut all = Vec::from_iter(report.packages.iter().flatten().filter(|package| !package.gpus.is_empty()));
        if all.len() > MAX_PACKAGES {
            all.sort_by_key(|package| package.gpus.iter().all(|(_, summary)| summary.works_with(report.driver)));
        }
        let (shown, rest) = self.split(&all, MAX_PACKAGES);
        let more = if rest.is_empty() { String::new() } else { format!("\n  and {} more", rest.len()) };
        (!shown.is_empty()).then(|| packages::table(shown, report.driver) + &more)
    }

    fn one_line(&mut self, finding: &Finding) -> String {
        let libraries = markup::list(finding.subjects.iter().filter_map(|subject| subject.library.as_ref()));
        let headline = self.text(&format!("{}: {libraries}", finding.cause));
        format!("{WARNING}{}{WARNING:#}{STRONG}: {headline}{STRONG:#}", label(finding))
    }

    /// The first layout collects the names. If any is long, they are shortened together, so that they stay distinct,
    /// and the finding is laid out again.
    fn finding(&mut self, finding: &Finding) -> FindingText {
        self.names.clear();
        let was_cut = self.is_cut;
        let text = self.lay_out(finding);
        if self.detail != Detail::Short || !self.names.keys().any(|name| names::is_long(name)) {
            return text;
        }
        self.names = names::shorten(std::mem::take(&mut self.names).into_keys());
        self.is_cut = was_cut;
        self.lay_out(finding)
    }

    fn lay_out(&mut self, finding: &Finding) -> FindingText {
        let mut details = Vec::from_iter(finding.origin.as_ref().map(origin));
        details.extend(self.subjects(&finding.subjects));
        details.extend(self.affected(&finding.affected));
        let mut notes = Vec::from_iter(finding.notes.iter().map(|note| self.note(note)));
        let fixes = self.fixes(finding);
        let headline = if self.detail == Detail::Annotation {
            self.text(&finding.cause)
        } else {
            self.headline(finding, &details, &mut notes)
        };
        for note in notes {
            details.extend(format!("  {STRONG}note{STRONG:#}: {note}").lines().map(str::to_owned));
        }
        FindingText { headline, details, fixes }
    }

    /// Makes the headline fit, as far as it can: it moves the reason to a note, then drops the directories of paths,
    /// and then shortens lists further. `--verbose` only moves the reason.
    fn headline(&mut self, finding: &Finding, details: &[String], notes: &mut Vec<String>) -> String {
        let room = MAX_HEADLINE_WIDTH.saturating_sub(label(finding).len() + ": ".len());
        let fits = |text: &str| text.chars().nth(room).is_none();
        let (mut cause, mut headline) = (finding.cause.as_str(), self.text(&finding.cause));
        if !fits(&headline)
            && let Some((start, reason)) = cause.split_once(BECAUSE)
        {
            notes.insert(0, self.text(reason));
            (cause, headline) = (start, self.text(start));
        }
        if fits(&headline) || self.detail == Detail::Full {
            return headline;
        }
        let mut paths = Vec::new();
        for max_items in [markup::MAX_ITEMS, markup::MIN_ITEMS] {
            (headline, paths) = without_directories(self.text_with(cause, max_items), finding);
            if fits(&headline) {
                break;
            }
        }
        paths.retain(|path| !details.iter().chain(&*notes).any(|line| line.contains(path)));
        if !paths.is_empty() {
            notes.push(format!(
                "the full {} {}",
                if paths.len() == 1 { "path is" } else { "paths are" },
                paths.join(", ")
            ));
        }
        headline
    }

    fn note(&mut self, note: &str) -> String {
        Vec::from_iter(note.split(NEXT_LINE).map(|line| self.text(line))).join("\n        ")
    }

    /// Resolves the markup of a message.
    fn text(&mut self, text: &str) -> String {
        self.text_with(text, if self.detail == Detail::Full { usize::MAX } else { markup::MAX_ITEMS })
    }

    fn text_with(&mut self, text: &str, max_items: usize) -> String {
        let (text, is_cut) = markup::join_lists(text, max_items);
        self.is_cut |= is_cut;
        printable(markup::replace_names(&text, |name| self.name(name)))
    }

    fn name(&mut self, name: &str) -> String {
        let shown = self.names.entry(name.to_owned()).or_insert_with(|| name.to_owned());
        self.is_cut |= shown != name;
        shown.clone()
    }

    fn symbol(&mut self, symbol: &Symbol) -> String {
        printable(self.name(&demangle(symbol)))
    }

    /// Splits a list into the items that are shown and the rest.
    fn split<'i, T>(&mut self, items: &'i [T], max: usize) -> (&'i [T], &'i [T]) {
        if self.detail == Detail::Full || items.len() <= max {
            return (items, &[]);
        }
        self.is_cut = true;
        items.split_at(max)
    }

    fn subjects(&mut self, subjects: &[Subject]) -> Vec<String> {
        let max = if self.detail == Detail::Short { MAX_SUBJECTS } else { usize::MAX };
        let (named, rest) = self.split(subjects, max);
        let (detailed, _) = self.split(named, MAX_DETAILED);
        let mut lines = Vec::new();
        for (index, subject) in named.iter().enumerate() {
            lines.push(format!("  {}", self.title(subject)));
            if index < detailed.len() {
                lines.extend(self.details(subject));
            }
        }
        lines.extend(and_more(rest).map(|line| format!("  {line}")));
        lines
    }

    fn title(&mut self, subject: &Subject) -> String {
        let mut parts = match subject.symbol.as_ref().or(subject.kernel.as_ref()) {
            Some(symbol) => vec![self.name(&demangle(symbol))],
            None => texts(&subject.library),
        };
        parts.extend(subject.version.as_ref().map(|version| format!("version {version}")));
        parts.extend(subject.source_file.as_ref().map(|file| format!("of {file}")));
        if !subject.targets.is_empty() {
            parts.push(format!("for {}", texts(&subject.targets).join(", ")));
        }
        printable(parts.join(", "))
    }

    fn details(&mut self, subject: &Subject) -> Vec<String> {
        // The name of a region says what it is.
        let is_region =
            subject.call_chain.first().and_then(|first| first.from.as_ref()).is_some_and(Symbol::is_target_region);
        let start = if is_region { "" } else { "kernel " };
        let arrow = |(index, call)| (if index == 0 { start } else { "→ " }.to_owned(), call);
        let mut references = Vec::from_iter(subject.call_chain.iter().enumerate().map(arrow));
        let omitted_calls = if self.detail == Detail::Short { references.len().saturating_sub(MAX_CALLS) } else { 0 };
        if omitted_calls > 0 {
            references.drain(MAX_CALLS / 2..MAX_CALLS / 2 + omitted_calls);
            self.is_cut = true;
        }
        let others =
            Vec::from_iter(subject.referenced_by.iter().filter(|&user| Some(user) != subject.call_chain.last()));
        let (shown, rest) = self.split(&others, MAX_LINES);
        references.extend(shown.iter().map(|&user| (String::new(), user)));
        let mut users = self.aligned(references);
        if omitted_calls > 0 {
            users.insert(MAX_CALLS / 2, format!("→ … {}", counted(omitted_calls, "more call")));
        }
        users.extend(and_more(rest));

        let (shown, rest) = self.split(&subject.defined_in, MAX_LINES);
        let locations = shown.iter().map(printable).chain(and_more(rest)).collect();
        labelled(if subject.kernel.is_some() { "calls" } else { "needed by" }, users)
            .chain(labelled(if subject.symbol.is_some() { "defined in" } else { "found at" }, locations))
            .chain(labelled("used by", self.shares(&subject.shares)))
            .collect()
    }

    fn shares(&mut self, shares: &[Share]) -> Vec<String> {
        let (shown, rest) = self.split(shares, MAX_SHARES);
        let mut lines = self.aligned(shown.iter().map(|share| (format!("{} bytes: ", share.bytes), &share.variable)));
        if !rest.is_empty() {
            lines.push(format!("{} bytes: {} more", Share::total(rest), rest.len()));
        }
        lines
    }

    /// Puts the functions in one column and their files in the next. Each reference comes with a prefix.
    fn aligned<'a>(&mut self, references: impl IntoIterator<Item = (String, &'a Reference)>) -> Vec<String> {
        let (mut rows, mut bare) = (Vec::new(), Vec::new());
        for (prefix, Reference { location, from }) in references {
            match from {
                Some(from) => rows.push((prefix + &self.symbol(from), printable(location))),
                None => bare.push(prefix + &printable(location)),
            }
        }
        // `format!` panics on a width above `u16::MAX`.
        let width = rows.iter().map(|(function, _)| function.chars().count()).max().unwrap_or(0).min(u16::MAX.into());
        rows.iter().map(|(function, location)| format!("{function:width$}  in {location}")).chain(bare).collect()
    }

    fn affected(&mut self, modules: &[AffectedKernels]) -> Vec<String> {
        let (shown, rest) = self.split(modules, MAX_DETAILED);
        let mut lines = Vec::new();
        for AffectedKernels { module, location, kernels } in shown {
            let module = module.as_ref().map(|id| format!("{}, in ", module_name(id))).unwrap_or_default();
            lines.push(format!("  {}", printable(format_args!("{module}{location}"))));
            let (shown, rest) = self.split(kernels, MAX_LINES);
            lines.extend(labelled(
                "kernels",
                shown.iter().map(|kernel| self.symbol(kernel)).chain(and_more(rest)).collect(),
            ));
        }
        if !rest.is_empty() {
            lines.push(format!("  and {}", counted(rest.len(), "more module")));
        }
        lines
    }

    fn fixes(&mut self, finding: &Finding) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, fix) in finding.all_fixes().enumerate() {
            let label = if index == 0 { "fix" } else { " or" };
            let (text, code) = match fix {
                Fix::Plain(text) => (self.text(text), &[][..]),
                Fix::BuildSnippet(snippet) => (self.text(&snippet.heading()), &snippet.lines[..]),
            };
            lines.push(format!("  {FIX}{label}{FIX:#}: {text}"));
            lines.extend(code.iter().map(|line| format!("         {}", printable(line))));
        }
        lines
    }

    /// Whether the reader can apply a command or its flags. A user of SCRAM cannot, but may ask for them with `--verbose`.
    fn shows_commands(&self, findings: &[Finding]) -> bool {
        self.detail == Detail::Full || !findings.iter().any(|finding| finding.is_for_scram)
    }

    /// Shows the corrected command in full. Its description is left out if a fix among `shown` says the same.
    fn fixed_command(&mut self, report: &Report, shown: &[Finding]) -> Option<String> {
        let fixed = report.fix.as_ref()?;
        if !shown.iter().any(|finding| report.has_command_for(finding)) || !self.shows_commands(shown) {
            return None;
        }
        let is_repeat = shown.iter().flat_map(|finding| &finding.fixes).any(|fix| fixed.is_described_by(fix));
        let description = if is_repeat { String::new() } else { format!(" {}", self.text(&fixed.description)) };
        Some(format!(
            "{FIX}this command {}{FIX:#}:{description}\n  {}",
            if report.verdict() == Verdict::Fail { "links" } else { "keeps the device code" },
            printable(shell_line(&fixed.command.args()))
        ))
    }

    fn loaded_first(&mut self, libraries: &[PathBuf]) -> String {
        let (shown, rest) = self.split(libraries, MAX_LINES);
        let lines = Vec::from_iter(shown.iter().map(|path| printable(from_here(path).display())).chain(and_more(rest)));
        format!("this assumes that an earlier import has loaded:\n  {}", lines.join("\n  "))
    }

    fn follow_ons(&mut self, log_lines: &[(u64, String)]) -> String {
        let (shown, rest) = self.split(log_lines, MAX_LINES);
        let shown = shown.iter().map(|(number, line)| format!("line {number}: {}", printable(line)));
        let lines = Vec::from_iter(shown.chain(and_more(rest)));
        format!("these lines only follow from earlier errors:\n  {}", lines.join("\n  "))
    }
}

/// Replaces the finding's paths in a headline by their file names, and returns those paths. Files that share a name
/// keep their paths.
fn without_directories(mut headline: String, finding: &Finding) -> (String, Vec<String>) {
    let subjects = finding.subjects.iter();
    let users = subjects.clone().flat_map(|subject| &subject.referenced_by).map(|user| &user.location);
    let locations = subjects.flat_map(|subject| &subject.defined_in).chain(users);
    let locations = locations.chain(finding.affected.iter().map(|each| &each.location));
    let files = locations.map(|location| &location.file).chain(&finding.facts.files);
    let files = IndexSet::<&Path>::from_iter(files.map(PathBuf::as_path));

    let mut by_name: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for file in files {
        let path = printable(file.display());
        if find_path(&headline, &path).is_some() {
            by_name.entry(printable(file_name(file))).or_default().push(path);
        }
    }
    let mut replaced = Vec::new();
    for (name, mut paths) in by_name {
        if paths.len() == 1
            && paths[0] != name
            && let Some(start) = find_path(&headline, &paths[0])
        {
            headline.replace_range(start..start + paths[0].len(), &name);
            replaced.append(&mut paths);
        }
    }
    (headline, replaced)
}

/// Finds a path in a sentence, where it is not merely part of a longer path.
fn find_path(text: &str, path: &str) -> Option<usize> {
    text.match_indices(path).map(|(start, _)| start).find(|&start| {
        let (before, after) = (text[..start].chars().next_back(), text[start + path.len()..].chars().next());
        matches!(before, None | Some(' ')) && matches!(after, None | Some(' ' | ',' | ':' | '('))
    })
}

fn origin(origin: &Origin) -> String {
    let directory = origin.directory.as_deref().map(from_here).filter(|directory| !directory.as_os_str().is_empty());
    let directory = directory.map(|directory| format!(", with paths relative to {}", directory.display()));
    printable(format_args!("  in {}{}", origin.description, directory.unwrap_or_default()))
}

fn and_more<T>(rest: &[T]) -> Option<String> {
    if rest.is_empty() { None } else { Some(format!("and {} more", rest.len())) }
}

fn labelled(label: &'static str, lines: Vec<String>) -> impl Iterator<Item = String> {
    lines
        .into_iter()
        .enumerate()
        .map(move |(index, line)| format!("    {:12}{line}", if index == 0 { label } else { "" }))
}
