//! `nvar diff` compares the device code of two files.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvar_gpu::inspect::diff::{self, Sides, Verdict};
use serde::Serialize;

use crate::disk::Disk;
use crate::options::{FilterOptions, warn_about_unreadable_code};
use crate::render::symbol::ShownSymbol;
use crate::render::table::or_dash;
use crate::render::{Format, bytes, counted};
use crate::terminal::{STRONG, printable, stdout};

/// The number of changed symbols shown for each image. The JSON report has all of them.
const MAX_SYMBOLS: usize = 20;

/// Compare the device code of two files; exits with status 1 if it differs
///
/// Compression, order and host code are ignored. When a linked file is compared with an object or an archive,
/// the modules that the link added are ignored too.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar diff static/libTrack_nv.a lib/libTrack.so")]
pub(crate) struct Arguments {
    /// An object, archive, shared library or executable, or a standalone GPU code file
    #[arg(value_name = "A")]
    first: PathBuf,
    /// The file to compare it with
    #[arg(value_name = "B")]
    second: PathBuf,
    #[command(flatten)]
    filtering: FilterOptions,
    /// Show only symbols whose name contains this pattern; * matches any text
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

/// A value for each of the two files.
#[derive(Serialize)]
struct Pair<T> {
    a: T,
    b: T,
}

/// The result, which is printed as JSON or as text.
#[derive(Serialize)]
struct Report {
    verdict: &'static str,
    files: Pair<String>,
    stored_size: Pair<u64>,
    same_modules: usize,
    #[serde(rename = "set_aside_modules")]
    link_only_modules: usize,
    modules: Vec<ModuleChange>,
}

/// A module that differs, or that only one file has.
#[derive(Serialize)]
struct ModuleChange {
    name: Pair<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Pair<String>>,
    images: Vec<ImageChange>,
}

/// An image that differs, or that only one file has.
#[derive(Serialize)]
struct ImageChange {
    kind: &'static str,
    target: String,
    size: Pair<Option<u64>>,
    symbols: Vec<Pair<Option<ShownSymbol>>>,
}

impl<T> From<[T; 2]> for Pair<T> {
    fn from([a, b]: [T; 2]) -> Self {
        Self { a, b }
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let binaries = [Disk::binary(&arguments.first)?, Disk::binary(&arguments.second)?];
    let contents = [binaries[0].contents()?, binaries[1].contents()?];
    contents.iter().for_each(warn_about_unreadable_code);
    let difference = diff::compare(contents.each_ref(), &arguments.filtering.filter(&arguments.names))?;
    let symbol = |sides: Sides<_>| sides.map(|symbol| symbol.as_ref().map(ShownSymbol::new)).into();
    let image = |change: diff::ImageChange| ImageChange {
        kind: change.kind.name(),
        target: change.target,
        size: change.sizes.into(),
        symbols: change.symbols.into_iter().map(symbol).collect(),
    };
    let module = |change: diff::ModuleChange| ModuleChange {
        name: change.names.into(),
        id: change.ids.map(|ids| ids.map(|id| id.to_string()).into()),
        images: change.images.into_iter().map(image).collect(),
    };
    let report = Report {
        verdict: match difference.verdict {
            Verdict::Same => "same",
            Verdict::Different => "different",
            Verdict::Unknown => "unknown",
        },
        files: binaries.each_ref().map(|binary| binary.path.display().to_string()).into(),
        stored_size: difference.sizes.into(),
        same_modules: difference.same,
        link_only_modules: difference.link_only,
        modules: difference.modules.into_iter().map(module).collect(),
    };
    match arguments.format {
        Format::Json => stdout::json(&report)?,
        Format::Human => stdout::text(&human(&report, difference.verdict))?,
    }
    Ok(ExitCode::from(u8::from(difference.verdict == Verdict::Different)))
}

fn human(report: &Report, verdict: Verdict) -> String {
    let Pair { a, b } = &report.files;
    let mut lines = Vec::new();
    for module in &report.modules {
        let targets = || Vec::from_iter(module.images.iter().map(|image| &image.target[..])).join(" ");
        lines.push(match (&module.name.a, &module.name.b) {
            (Some(old), Some(new)) if old != new => format!("~ {old} → {new}"),
            (Some(name), Some(_)) => format!("~ {name}"),
            (Some(name), None) => format!("- {name}, only in {a}, for {}", targets()),
            (None, name) => format!("+ {}, only in {b}, for {}", or_dash(name.as_ref()), targets()),
        });
        if let Some(id) = &module.id {
            lines.push(format!("  ~ module id: {} → {}", id.a, id.b));
        }
        let is_paired = module.name.a.is_some() && module.name.b.is_some();
        lines.extend(module.images.iter().filter(|image| is_paired || !image.symbols.is_empty()).flat_map(image_lines));
    }
    if report.link_only_modules > 0 {
        lines.push(format!(
            "not compared: {} that only the link brought in",
            counted(report.link_only_modules, "module")
        ));
    }
    let (same, sizes) = (counted(report.same_modules, "module"), &report.stored_size);
    let summary = match verdict {
        Verdict::Same if report.same_modules == 0 => format!("neither {a} nor {b} has device code to compare"),
        Verdict::Same => format!("{a} and {b} have the same device code ({same})"),
        Verdict::Unknown => {
            format!(
                "{a} and {b} may have the same device code: no difference was found, but nvar cannot compare all of it"
            )
        }
        Verdict::Different => format!(
            "the device code differs in {}, and is the same in {same}; it takes {} in {a} and {} in {b}",
            counted(report.modules.len(), "module"),
            bytes(sizes.a),
            bytes(sizes.b),
        ),
    };
    String::from_iter(lines.into_iter().map(|line| printable(line) + "\n"))
        + &format!("{STRONG}{}{STRONG:#}\n", printable(summary))
}

fn image_lines(ImageChange { kind, target, size, symbols }: &ImageChange) -> Vec<String> {
    let mut lines = vec![match (size.a, size.b) {
        (Some(old), Some(new)) if old == new => format!("  ~ {kind} for {target}: different code of the same size"),
        (Some(old), Some(new)) => format!("  ~ {kind} for {target}: {old} → {new} bytes"),
        (Some(old), None) => format!("  - {kind} for {target}: {old} bytes"),
        (None, new) => format!("  + {kind} for {target}: {} bytes", or_dash(new)),
    }];
    lines.extend(symbols.iter().take(MAX_SYMBOLS).filter_map(symbol_line));
    if symbols.len() > MAX_SYMBOLS {
        lines.push(format!("      and {} more", symbols.len() - MAX_SYMBOLS));
    }
    lines
}

fn symbol_line(Pair { a, b }: &Pair<Option<ShownSymbol>>) -> Option<String> {
    let described = |symbol: &ShownSymbol| {
        format!("{}{} {}", if symbol.defined { "" } else { "undefined " }, symbol.described_kind(), symbol.demangled)
    };
    let (Some(old), Some(new)) = (a, b) else {
        return Some(format!("    {} {}", if a.is_some() { '-' } else { '+' }, described(a.as_ref().or(b.as_ref())?)));
    };
    let facts = |symbol: &ShownSymbol| {
        [("type", symbol.described_kind()), ("binding", symbol.described_binding())]
            .map(|(name, text)| (name, Some(text.to_owned())))
            .into_iter()
            .chain(symbol.figures())
    };
    let changed = facts(old).zip(facts(new)).filter(|(old, new)| old != new);
    let changes =
        Vec::from_iter(changed.map(|((name, old), (_, new))| format!("{name} {} → {}", or_dash(old), or_dash(new))));
    (!changes.is_empty()).then(|| format!("    ~ {}: {}", described(new), changes.join(", ")))
}
