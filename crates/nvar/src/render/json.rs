//! The JSON report. It has types of its own, because its fields are stable and those of the findings are not.
//! docs/report.schema.json describes it.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_check::markup::plain;
use nvar_check::{
    Finding, Fix, HostInput, Language, Origin, PackageSupport, Rebuild, Report, Stage, Subject, Verdict, module_name,
};
use nvar_gpu::models::first_driver_branch;
use nvar_gpu::{AffectedKernels, Coverage, Release, VersionSource};
use nvar_input::{Flavour, Location, Package, Reference, demangle};
use nvar_link::{Clang, Share, Toolchain};
use serde::Serialize;

use super::words::texts;
use crate::stdout::SCHEMA;

/// The number of entries that get the corrected command. A long command in each of thousands of entries would be most
/// of the report.
const MAX_COMMANDS: usize = 100;

#[derive(Serialize)]
struct JsonReport<'a> {
    schema: u32,
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cuda: Option<JsonToolkit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hip: Option<JsonClang>,
    #[serde(skip_serializing_if = "Option::is_none")]
    linker: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    host_link_needs: Vec<JsonHostInput<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpus: Option<JsonCoverage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    loaded_first: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    packages: Option<Vec<JsonPackage<'a>>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    counts: BTreeMap<&'static str, usize>,
    #[serde(flatten)]
    scope: Scope,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    follow_ons: Vec<JsonLine<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rebuild: Option<Vec<String>>,
    findings: Vec<JsonFinding<'a>>,
}

/// What was checked and what was skipped. SARIF has it too.
#[derive(Serialize)]
pub(super) struct Scope {
    checked: BTreeMap<&'static str, usize>,
    skipped: Vec<JsonSkipped>,
}

#[derive(Serialize)]
struct JsonSkipped {
    reason: &'static str,
    files: Vec<String>,
    could_change_verdict: bool,
}

impl Scope {
    pub(super) fn of(report: &Report) -> Self {
        let of_findings = report.unchecked().map(|finding| JsonSkipped {
            reason: finding.code.name(),
            files: finding.facts.files.iter().map(|file| file.display().to_string()).collect(),
            could_change_verdict: finding.hides_verdict,
        });
        let mut harmless: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for skipped in &report.skipped {
            harmless.entry(skipped.reason).or_default().push(skipped.path.display().to_string());
        }
        let harmless = harmless.into_iter().map(|(reason, files)| JsonSkipped {
            reason: reason.key(),
            files,
            could_change_verdict: false,
        });
        Self {
            checked: report.checked().map(|(kind, count)| (kind.key(), count)).collect(),
            skipped: of_findings.chain(harmless).collect(),
        }
    }
}

#[derive(Serialize)]
struct JsonLine<'a> {
    line: u64,
    text: &'a str,
}

#[derive(Serialize)]
struct JsonOrigin<'a> {
    description: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
}

#[derive(Serialize)]
struct JsonHostInput<'a> {
    device_input: String,
    source_files: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    link_with: Option<&'a str>,
}

#[derive(Serialize)]
struct JsonCoverage {
    compiled: Vec<String>,
    just_in_time: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    driver: Option<String>,
}

#[derive(Serialize)]
struct JsonPackage<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    label: &'a str,
    files: usize,
    gpus: Vec<JsonSupport>,
}

#[derive(Serialize)]
struct JsonSupport {
    gpu: String,
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    driver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    driver_branch: Option<u32>,
}

impl<'a> JsonPackage<'a> {
    fn of(PackageSupport { package: Package { label, name, version }, files, gpus }: &'a PackageSupport) -> Self {
        let gpus = gpus.iter().map(|(gpu, summary)| JsonSupport {
            gpu: gpu.to_string(),
            code: super::packages::names(summary.code).0,
            driver: summary.driver.map(|version| version.to_string()),
            driver_branch: summary.driver.and_then(first_driver_branch),
        });
        Self { name, version: version.as_deref(), label, files: *files, gpus: gpus.collect() }
    }
}

#[derive(Serialize)]
struct JsonModule {
    #[serde(flatten)]
    location: JsonLocation,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_file: Option<String>,
    kernels: Vec<String>,
}

#[derive(Serialize)]
struct JsonToolkit {
    version: String,
    source: &'static str,
    rules: String,
}

#[derive(Serialize)]
struct JsonClang {
    clang: u32,
    source: &'static str,
    driver: &'static str,
}

/// One subject of a finding.
#[derive(Serialize)]
struct JsonFinding<'a> {
    code: &'static str,
    severity: &'static str,
    stage: &'static str,
    message: String,
    cause: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<JsonOrigin<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    demangled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    library: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_file: Option<&'a str>,
    targets: Vec<String>,
    referenced_by: Vec<JsonLocation>,
    call_chain: Vec<JsonLocation>,
    defined_in: Vec<JsonLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    modules: Vec<JsonModule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shares: Vec<JsonShare>,
    notes: &'a [String],
    fixes: Vec<JsonFix<'a>>,
}

#[derive(Serialize)]
struct JsonLocation {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct JsonFix<'a> {
    description: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cmake: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buildfile: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a [&'a str]>,
}

#[derive(Serialize)]
struct JsonShare {
    #[serde(flatten)]
    location: JsonLocation,
    variable: Option<String>,
    bytes: u64,
}

/// The texts of one finding without their markup. All its entries share them.
struct PlainText {
    cause: String,
    notes: Vec<String>,
    /// The description of each of `Finding::all_fixes`.
    fixes: Vec<String>,
}

impl PlainText {
    fn of(finding: &Finding) -> Self {
        let description = |fix| match fix {
            Fix::Plain(text) => plain(text),
            Fix::BuildSnippet(snippet) => {
                snippet.lines.iter().fold(plain(&snippet.heading()), |text, line| text + "\n" + line)
            }
        };
        Self {
            cause: plain(&finding.cause),
            notes: finding.notes.iter().map(|note| plain(note)).collect(),
            fixes: finding.all_fixes().map(description).collect(),
        }
    }
}

/// Writes an entry for each subject of a finding, so that each entry names one symbol. The first lists the kernels.
pub(super) fn render(report: &Report, flags: Option<&[BString]>) -> serde_json::Result<String> {
    let args = report.fix.as_ref().map(|fix| fix.command.args()).unwrap_or_default();
    // A command that is not UTF-8 is left out, since replacing a byte would make it a different command.
    let command: Option<Vec<_>> = args.iter().map(|arg| arg.to_str().ok()).collect();
    let command_description = report.fix.as_ref().map(|fix| plain(&fix.description)).unwrap_or_default();
    let all_texts = Vec::from_iter(report.findings.iter().map(PlainText::of));
    let no_subject = [Subject::default()];
    let (mut findings, mut commands) = (Vec::new(), 0);
    for (finding, text) in report.findings.iter().zip(&all_texts) {
        let subjects = if finding.subjects.is_empty() { &no_subject[..] } else { &finding.subjects };
        for (index, subject) in subjects.iter().enumerate() {
            let mut entry = entry(finding, text, subject, if index == 0 { &finding.affected } else { &[] });
            if let Some(fixed) = &report.fix
                && report.has_command_for(finding)
                && commands < MAX_COMMANDS
            {
                // If one of the finding's fixes describes the command, the two become one fix. SCRAM's fix always does.
                let of_scram = (finding.is_for_scram && !finding.snippets.is_empty()).then_some(0);
                let first = match of_scram
                    .or_else(|| entry.fixes.iter().position(|fix| fixed.is_described_by(fix.description)))
                {
                    Some(index) => entry.fixes.remove(index),
                    None => JsonFix { description: &command_description, ..JsonFix::default() },
                };
                entry.fixes.insert(0, JsonFix { command: command.as_deref(), ..first });
                commands += 1;
            }
            findings.push(entry);
        }
    }
    let verdict = match report.verdict() {
        Verdict::Pass => "pass",
        Verdict::Fail => "fail",
        Verdict::Unknown => "unknown",
    };
    let (cuda, hip) = match &report.toolchain {
        Some(Toolchain::Cuda(release)) => (Some(toolkit(release)), None),
        Some(Toolchain::Clang(own)) => (None, Some(clang(own))),
        Some(Toolchain::Gcc(_)) | None => (None, None),
    };
    let linker = report.linker.map(|linker| match linker {
        Flavour::Gnu => "bfd",
        Flavour::Gold => "gold",
        Flavour::Lld => "lld",
        Flavour::Mold => "mold",
    });
    let host_link_needs = report.host_inputs.iter().map(host_input).collect();
    Ok(serde_json::to_string_pretty(&JsonReport {
        schema: SCHEMA,
        verdict,
        cuda,
        hip,
        linker,
        host_link_needs,
        flags: flags.map(texts),
        loaded_first: report.loaded_first.iter().map(|path| path.display().to_string()).collect(),
        gpus: report.coverage.as_ref().map(coverage),
        packages: report.packages.as_ref().map(|all| all.iter().map(JsonPackage::of).collect()),
        counts: report.all_counts().map(|(kind, count)| (kind.key(), count)).collect(),
        scope: Scope::of(report),
        follow_ons: report.follow_ons.iter().map(|(line, text)| JsonLine { line: *line, text }).collect(),
        rebuild: report.rebuild().map(|all| all.into_iter().map(rebuild).collect()),
        findings,
    })? + "\n")
}

fn rebuild(each: Rebuild) -> String {
    match each {
        Rebuild::Package(name) => name,
        Rebuild::Binary(path) => path.display().to_string(),
    }
}

fn host_input(input: &HostInput) -> JsonHostInput<'_> {
    JsonHostInput {
        device_input: input.device_input.display().to_string(),
        source_files: &input.source_files,
        link_with: input.link_with.as_deref(),
    }
}

fn coverage(Coverage { compiled, just_in_time, driver, .. }: &Coverage) -> JsonCoverage {
    JsonCoverage {
        compiled: texts(compiled),
        just_in_time: texts(just_in_time),
        driver: driver.map(|driver| driver.to_string()),
    }
}

fn module(affected: &AffectedKernels) -> JsonModule {
    JsonModule {
        location: location(&affected.location),
        source_file: affected.module.as_ref().map(module_name),
        kernels: texts(&affected.kernels),
    }
}

fn toolkit(release: &Release) -> JsonToolkit {
    let source = match release.source {
        VersionSource::User => "option",
        VersionSource::Compiler => "nvcc",
        VersionSource::Inputs => "inputs",
        VersionSource::Nothing => "assumed",
    };
    JsonToolkit {
        version: release.version.to_string(),
        source,
        rules: release.fallback().unwrap_or(release.version).to_string(),
    }
}

fn clang(clang: &Clang) -> JsonClang {
    JsonClang {
        clang: clang.version,
        source: if clang.is_assumed { "inputs" } else { "driver" },
        driver: if clang.has_new_driver { "new" } else { "old" },
    }
}

fn entry<'a>(
    finding: &'a Finding,
    text: &'a PlainText,
    subject: &'a Subject,
    affected: &[AffectedKernels],
) -> JsonFinding<'a> {
    let mut seen = HashSet::new();
    let kernels = subject.kernel.iter().chain(affected.iter().flat_map(|each| &each.kernels));
    let kernels = texts(kernels.filter(|&kernel| seen.insert(kernel)));
    JsonFinding {
        code: finding.code.name(),
        severity: finding.severity.name(),
        stage: match finding.stage {
            Stage::DeviceLink => "device-link",
            Stage::HostLink => "host-link",
            Stage::Load => "load",
            Stage::Launch => "launch",
        },
        message: if subject.message.is_empty() { text.cause.clone() } else { plain(&subject.message) },
        cause: &text.cause,
        origin: finding.origin.as_ref().map(origin),
        symbol: subject.symbol.as_ref().map(ToString::to_string),
        demangled: subject.symbol.as_ref().map(demangle),
        version: subject.version.as_ref().map(ToString::to_string),
        library: subject.library.as_ref().map(ToString::to_string),
        source_file: subject.source_file.as_deref(),
        targets: texts(&subject.targets),
        referenced_by: subject.referenced_by.iter().map(reference).collect(),
        call_chain: subject.call_chain.iter().map(reference).collect(),
        defined_in: subject.defined_in.iter().map(location).collect(),
        kernels: (finding.stage == Stage::Launch || !kernels.is_empty()).then_some(kernels),
        modules: affected.iter().map(module).collect(),
        shares: subject.shares.iter().map(share).collect(),
        notes: &text.notes,
        fixes: finding.all_fixes().zip(&text.fixes).map(|(own, description)| fix(own, description)).collect(),
    }
}

fn fix<'a>(fix: Fix<'a>, description: &'a str) -> JsonFix<'a> {
    let lines = |language| match fix {
        Fix::BuildSnippet(snippet) if snippet.language == language && !snippet.lines.is_empty() => {
            Some(&snippet.lines[..])
        }
        _ => None,
    };
    JsonFix { description, cmake: lines(Language::Cmake), buildfile: lines(Language::Scram), command: None }
}

fn origin(origin: &Origin) -> JsonOrigin<'_> {
    let [directory, file] = [&origin.directory, &origin.file].map(|path| Some(path.as_ref()?.display().to_string()));
    JsonOrigin {
        description: &origin.description,
        target: origin.target.as_deref(),
        directory,
        file,
        line: origin.line,
    }
}

fn location(location: &Location) -> JsonLocation {
    JsonLocation {
        file: location.file.display().to_string(),
        member: location.member.as_ref().map(ToString::to_string),
        function: None,
    }
}

fn share(Share { variable, bytes }: &Share) -> JsonShare {
    JsonShare { location: location(&variable.location), variable: variable.from.as_ref().map(demangle), bytes: *bytes }
}

fn reference(reference: &Reference) -> JsonLocation {
    JsonLocation { function: reference.from.as_ref().map(demangle), ..location(&reference.location) }
}
