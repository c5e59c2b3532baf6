//! `nvar size` breaks a file's size down by target, kind, content, module, kernel and template.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hashbrown::HashMap;
use nvar_formats::IndexMap;
use nvar_gpu::inspect::size::{self, Amount, Axis, Rest, Row, RowLabel, Sizes};
use nvar_input::{Symbol, TreeRole, demangle};
use serde::Serialize;

use crate::disk::Disk;
use crate::inputs::{self, Inputs};
use crate::options::{FilterOptions, one_of};
use crate::render::table::Table;
use crate::render::{Format, bytes, counted};
use crate::terminal::{STRONG, printable, stdout};

const DEFAULT_ROWS: usize = 10;
/// The width of a full bar, in characters.
const BAR_WIDTH: u64 = 20;
/// Longer names are truncated, unless `--full-names` or `--mangled` is given.
const NAME_WIDTH: usize = 120;

/// Break down the size of files, wheels or directories, find duplicate kernels, and show what removing each target would save
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar size libTrack.so --by target,template --top 20")]
pub(crate) struct Arguments {
    #[arg(value_name = "PATH", required = true, help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    /// The comma-separated breakdowns to show [default: all for one file, and otherwise target and kind]
    #[arg(long, value_name = "AXIS", value_delimiter = ',', value_parser = one_of(&Axis::ALL, Axis::name))]
    by: Vec<Axis>,
    /// Show this many rows and sum the others; 0 shows all [default: 10, but all for targets and in JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    filtering: FilterOptions,
    /// Only kernels, functions and variables whose name contains this pattern; * matches any text
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// Do not demangle names
    #[arg(long)]
    mangled: bool,
    /// Do not truncate long names
    #[arg(long)]
    full_names: bool,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

/// The result, which is printed as JSON or as tables.
#[derive(Serialize)]
struct Report {
    file: String,
    size: u64,
    device_size: u64,
    #[serde(flatten)]
    parts: Option<Parts>,
    breakdowns: Vec<Breakdown>,
    savings: Vec<Saving>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicates: Option<Vec<Duplicate>>,
}

/// The packages of several files, and those of the files that have GPU code, largest first.
#[derive(Serialize)]
struct Parts {
    packages: Vec<Part>,
    files: Vec<Part>,
}

/// The size of a package or a file.
#[derive(Default, Serialize)]
struct Part {
    #[serde(skip)]
    label: String,
    /// This is `None` for the files that are in no package.
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    size: u64,
    device_size: u64,
}

/// The rows for one value of `--by`.
#[derive(Serialize)]
struct Breakdown {
    by: &'static str,
    #[serde(skip)]
    axis: Axis,
    rows: Vec<ShownRow>,
}

/// One row of a breakdown.
#[derive(Serialize)]
struct ShownRow {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    /// The category of a row that does not belong to one target, module or symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<&'static str>,
    stored_size: u64,
    size: u64,
    count: u64,
}

/// What pruning one target would save.
#[derive(Serialize)]
struct Saving {
    target: String,
    stored_size: u64,
    emptied_modules: usize,
}

/// A kernel that is compiled into several modules.
#[derive(Serialize)]
struct Duplicate {
    symbol: String,
    demangled: String,
    copies: u64,
    wasted: u64,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut inputs = Inputs::find(&arguments.inputs)?.each_once();
    let is_one_file = !inputs.has_tree && inputs.files.len() == 1;
    let axes = match &arguments.by[..] {
        [] if is_one_file => &Axis::ALL[..],
        // The other breakdowns would decompress all the code of an environment.
        [] => &[Axis::Target, Axis::Kind],
        named => named,
    };
    let shows_kernels = axes.iter().any(|by| matches!(by, Axis::Kernel | Axis::Template));
    let decompresses = shows_kernels || axes.contains(&Axis::Content);
    let filter = arguments.filtering.filter(&arguments.names);
    let mut measured = inputs.visit(|contents| Sizes::of(contents, &filter, decompresses))?;
    let (sizes, parts) = match measured.pop_if(|_| is_one_file) {
        Some((_, sizes)) => (sizes, None),
        None => {
            let parts = parts(&inputs, &measured);
            let named = measured.into_iter().map(|(at, sizes)| (inputs.files[at].path.display().to_string(), sizes));
            (Sizes::of_several(named.collect(), parts.packages.iter().map(|part| part.size).sum()), Some(parts))
        }
    };
    let saving =
        |own: size::Saving| Saving { target: own.target, stored_size: own.bytes, emptied_modules: own.emptied };
    let duplicate = |own: size::Duplicate| Duplicate {
        symbol: own.kernel.to_string(),
        demangled: demangle(&own.kernel),
        copies: own.copies,
        wasted: own.wasted,
    };
    let report = Report {
        file: inputs.name(),
        size: sizes.file,
        device_size: sizes.device(),
        parts,
        breakdowns: axes
            .iter()
            .map(|&axis| Breakdown { by: axis.name(), axis, rows: shown(sizes.rows(axis), arguments.max_rows(axis)) })
            .collect(),
        savings: sizes.savings().into_iter().map(saving).collect(),
        duplicates: shows_kernels.then(|| sizes.duplicates().into_iter().map(duplicate).collect()),
    };
    match arguments.format {
        Format::Json => stdout::json(&report)?,
        Format::Human => stdout::text(&human(&report, arguments))?,
    }
    Ok(inputs.status())
}

/// Sums up the files by package. A wheel counts as the files in it, and a symbolic link only if it leads to GPU code.
fn parts(inputs: &Inputs, measured: &[(usize, Sizes)]) -> Parts {
    let (packages, measured) =
        (inputs.packages(), HashMap::<_, _>::from_iter(measured.iter().map(|(at, sizes)| (*at, sizes))));
    let (mut by_package, mut files) = (IndexMap::<_, Part>::default(), Vec::new());
    for (position, file) in inputs.files.iter().enumerate().filter(|(_, file)| file.role != TreeRole::Wheel) {
        let (size, device_size) = match measured.get(&position) {
            Some(sizes) => (sizes.file, sizes.device()),
            None if file.is_link => continue,
            None => (Disk::with_wheels().size(&file.path).unwrap_or(0), 0),
        };
        let owner = packages.owner(&file.path);
        let package = by_package.entry(owner.map(|own| &own.label)).or_insert_with(|| Part {
            label: owner.map_or("[in no package]", |own| &own.label).to_owned(),
            name: owner.map(|own| own.name.clone()),
            version: owner.and_then(|own| own.version.clone()),
            ..Part::default()
        });
        (package.size, package.device_size) = (package.size + size, package.device_size + device_size);
        if device_size > 0 {
            let label = file.path.display().to_string();
            files.push(Part { name: Some(label.clone()), label, version: None, size, device_size });
        }
    }
    let mut packages = Vec::from_iter(by_package.into_values());
    for parts in [&mut packages, &mut files] {
        parts.sort_by_key(|part| Reverse(part.size));
    }
    Parts { packages, files }
}

fn headings(axis: Axis) -> [&'static str; 2] {
    match axis {
        Axis::Target | Axis::Kind | Axis::Module => [">images", axis.name()],
        Axis::Content => ["", axis.name()],
        Axis::Kernel => [">copies", "kernel, function or variable"],
        Axis::Template => [">copies", axis.name()],
    }
}

impl Arguments {
    fn max_rows(&self, by: Axis) -> usize {
        let is_short = matches!(self.format, Format::Human) && !matches!(by, Axis::Target | Axis::Kind | Axis::Content);
        match self.top {
            None if is_short => DEFAULT_ROWS,
            None | Some(0) => usize::MAX,
            Some(top) => top,
        }
    }

    fn name(&self, mangled: Option<&str>, demangled: &str) -> String {
        if self.mangled {
            return mangled.unwrap_or(demangled).to_owned();
        }
        match demangled.char_indices().nth(NAME_WIDTH) {
            Some((end, _)) if !self.full_names => format!("{}…", &demangled[..end]),
            _ => demangled.to_owned(),
        }
    }
}

/// Keeps the `max_rows` largest rows, and sums the other named rows into one.
fn shown(mut rows: Vec<Row>, max_rows: usize) -> Vec<ShownRow> {
    let named = rows.iter().filter(|row| !matches!(row.label, RowLabel::Rest(_))).count();
    let others = Vec::from_iter(rows.drain(max_rows.min(named)..named).map(|row| row.amount));
    let row = |name, symbol, rest, Amount { stored, uncompressed, count }| ShownRow {
        name,
        symbol,
        rest,
        stored_size: stored,
        size: uncompressed,
        count,
    };
    let show = |Row { label, amount }| match label {
        RowLabel::Text(name) => row(name, None, None, amount),
        RowLabel::Symbol(symbol) => row(demangle(&symbol), Some(Symbol::to_string(&symbol)), None, amount),
        RowLabel::Rest(rest) => {
            let (key, name) = match rest {
                Rest::InImages => ("in-images", "[symbol tables, debug information and unread code]"),
                Rest::Filtered => ("filtered", "[filtered out]"),
                Rest::Headers => ("headers", "[containers' headers and padding]"),
                Rest::Host => ("host", "[host code and data]"),
            };
            row(name.to_owned(), None, Some(key), amount)
        }
    };
    let mut shown = Vec::from_iter(rows.into_iter().map(show));
    if !others.is_empty() {
        let name = format!("[{}]", counted(others.len(), "other"));
        shown.insert(
            max_rows,
            row(name, None, Some("others"), others.into_iter().fold(Amount::default(), Amount::plus)),
        );
    }
    shown
}

fn human(report: &Report, arguments: &Arguments) -> String {
    let share = |part: u64| format!("{:.1}%", 100.0 * part as f64 / report.size.max(1) as f64);
    let (name, device) = (printable(&report.file), report.device_size);
    let mut text = format!(
        "{STRONG}{name}{STRONG:#}: {}, of which GPU code is {} ({})\n",
        bytes(report.size),
        bytes(device),
        share(device)
    );
    for (heading, parts) in report.parts.iter().flat_map(|all| [("package", &all.packages), ("file", &all.files)]) {
        if parts.iter().all(|part| part.name.is_none()) {
            continue;
        }
        let mut table = Table::new(&[">size", ">share", "", ">GPU code", heading]);
        let mut add = |parts: &[Part], label: &str| {
            let (size, device) =
                (parts.iter().map(|own| own.size).sum(), parts.iter().map(|own| own.device_size).sum());
            table.add(&[&bytes(size), &share(size), &bar(size, report.size), &bytes(device), label]);
        };
        let (shown, others) = parts.split_at(parts.len().min(arguments.max_rows(Axis::Module)));
        shown.chunks(1).for_each(|part| add(part, &part[0].label));
        if !others.is_empty() {
            add(others, &format!("[{}]", counted(others.len(), "other")));
        }
        text += &format!("\n{}", table.render());
    }
    if device == 0 {
        return text;
    }
    for Breakdown { axis, rows, .. } in &report.breakdowns {
        let mut table = Table::new(&[&[">in file", ">share", "", ">unpacked"][..], &headings(*axis)].concat());
        for row in rows {
            let count = if row.count == 0 { String::new() } else { row.count.to_string() };
            let name = arguments.name(row.symbol.as_deref(), &row.name);
            let (stored, bar) = (row.stored_size, bar(row.stored_size, report.size));
            table.add(&[&bytes(stored), &share(stored), &bar, &bytes(row.size), &count, &name]);
        }
        text += &format!("\n{}", table.render());
        if *axis == Axis::Target && !report.savings.is_empty() {
            let mut table = Table::new(&[">saves", ">share", "removing"]);
            for Saving { target, stored_size, emptied_modules } in &report.savings {
                let mut removed = target.clone();
                if *emptied_modules > 0 {
                    removed += &format!(", the only target of {}", counted(*emptied_modules, "module"));
                }
                table.add(&[&bytes(*stored_size), &share(*stored_size), &removed]);
            }
            text += &format!("\n{}", table.render());
        }
    }
    if let Some(duplicates) = report.duplicates.as_ref().filter(|duplicates| !duplicates.is_empty()) {
        let wasted = duplicates.iter().map(|duplicate| duplicate.wasted).sum();
        let mut table = Table::new(&[">wasted", ">copies", "duplicate kernel"]);
        for duplicate in duplicates.iter().take(arguments.max_rows(Axis::Kernel)) {
            let name = arguments.name(Some(&duplicate.symbol), &duplicate.demangled);
            table.add(&[&bytes(duplicate.wasted), &duplicate.copies.to_string(), &name]);
        }
        table.add(&[&bytes(wasted), "", &format!("[in all, of {}]", counted(duplicates.len(), "kernel"))]);
        text += &format!("\n{}", table.render());
    }
    text
}

fn bar(part: u64, total: u64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = usize::try_from(part.saturating_mul(8 * BAR_WIDTH) / total.max(1)).unwrap_or(0);
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
