//! `nvar size`: where a file's bytes go.

use std::path::PathBuf;

use anyhow::Result;
use nvar_gpu::inspect::size::{Amount, Axis, Rest, Row, RowLabel, Sizes};
use nvar_input::{Symbol, demangle};
use serde::Serialize;

use crate::disk::Disk;
use crate::filtering::{Filtering, warn_of_hidden_code};
use crate::options::one_of;
use crate::render::table::Table;
use crate::render::{Format, bytes, counted};
use crate::stdout;
use crate::terminal::{STRONG, printable};

const USUAL_ROWS: usize = 10;
/// In letters.
const BAR_WIDTH: u64 = 20;
const NAME_WIDTH: usize = 120;

/// Show where a file's bytes go, its duplicate kernels, and what each target's removal would save
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar size libTrack.so --by target,template --top 20")]
pub(crate) struct Arguments {
    /// An object, an archive, a library, a program, or GPU code on its own
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// The breakdowns to show, with commas [default: all]
    #[arg(long, value_name = "AXIS", value_delimiter = ',', value_parser = one_of(&Axis::ALL, Axis::name))]
    by: Vec<Axis>,
    /// Show this many rows and add up the others; 0 shows all [default: 10, but all targets and all of the JSON]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    filtering: Filtering,
    /// Only the kernels, functions and variables with this in their names; * stands for any text
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// Show names as the file spells them
    #[arg(long)]
    mangled: bool,
    /// Do not cut long names short
    #[arg(long)]
    full_names: bool,
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    file: String,
    size: u64,
    device_size: u64,
    breakdowns: Vec<Breakdown>,
    savings: Vec<Saving>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicates: Option<Vec<Duplicate>>,
}

#[derive(Serialize)]
struct Breakdown {
    by: &'static str,
    #[serde(skip)]
    axis: Axis,
    rows: Vec<ShownRow>,
}

#[derive(Serialize)]
struct ShownRow {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    /// Which bytes these are, in a row that is no target's, module's or symbol's.
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<&'static str>,
    stored_size: u64,
    size: u64,
    count: u64,
}

#[derive(Serialize)]
struct Saving {
    target: String,
    stored_size: u64,
    emptied_modules: usize,
}

#[derive(Serialize)]
struct Duplicate {
    symbol: String,
    demangled: String,
    copies: u64,
    wasted: u64,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let axes = if arguments.by.is_empty() { &Axis::ALL } else { &arguments.by[..] };
    let shows_kernels = axes.iter().any(|by| matches!(by, Axis::Kernel | Axis::Template));
    let looks_inside = shows_kernels || axes.contains(&Axis::SizeCategory);
    let binary = Disk::binary(&arguments.input)?;
    let contents = binary.contents()?;
    warn_of_hidden_code(&contents);
    let sizes = Sizes::of(&contents, &arguments.filtering.filter(&arguments.names), looks_inside)?;
    let saving = |own: nvar_gpu::inspect::size::Saving| Saving {
        target: own.target,
        stored_size: own.bytes,
        emptied_modules: own.emptied,
    };
    let duplicate = |own: nvar_gpu::inspect::size::Duplicate| Duplicate {
        symbol: own.kernel.to_string(),
        demangled: demangle(&own.kernel),
        copies: own.copies,
        wasted: own.wasted,
    };
    let report = Report {
        file: arguments.input.display().to_string(),
        size: sizes.file,
        device_size: sizes.device(),
        breakdowns: axes
            .iter()
            .map(|&axis| Breakdown { by: axis.name(), axis, rows: shown(sizes.rows(axis), arguments.most_rows(axis)) })
            .collect(),
        savings: sizes.savings().into_iter().map(saving).collect(),
        duplicates: shows_kernels.then(|| sizes.duplicates().into_iter().map(duplicate).collect()),
    };
    match arguments.format {
        Format::Json => stdout::json(&report),
        Format::Human => stdout::text(&human(&report, arguments)),
    }
}

fn headings(axis: Axis) -> [&'static str; 2] {
    match axis {
        Axis::Target | Axis::Kind | Axis::ListedModule => [">images", axis.name()],
        Axis::SizeCategory => ["", axis.name()],
        Axis::Kernel => [">copies", "kernel, function or variable"],
        Axis::Template => [">copies", axis.name()],
    }
}

impl Arguments {
    fn most_rows(&self, by: Axis) -> usize {
        let is_short =
            matches!(self.format, Format::Human) && !matches!(by, Axis::Target | Axis::Kind | Axis::SizeCategory);
        self.top.or(is_short.then_some(USUAL_ROWS)).filter(|&top| top > 0).unwrap_or(usize::MAX)
    }

    fn name(&self, mangled: Option<&String>, readable: &str) -> String {
        let name = mangled.filter(|_| self.mangled).map_or(readable, String::as_str);
        match name.char_indices().nth(NAME_WIDTH).filter(|_| !self.full_names && !self.mangled) {
            Some((end, _)) => format!("{}…", &name[..end]),
            None => name.to_owned(),
        }
    }
}

fn shown(mut rows: Vec<Row>, most: usize) -> Vec<ShownRow> {
    let own = rows.iter().filter(|row| !matches!(row.label, RowLabel::Rest(_))).count();
    let others = Vec::from_iter(rows.drain(most.min(own)..own).map(|row| row.amount));
    let row = |name, symbol, rest, Amount { stored, plain, count }| ShownRow {
        name,
        symbol,
        rest,
        stored_size: stored,
        size: plain,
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
        shown.insert(most, row(name, None, Some("others"), others.into_iter().fold(Amount::default(), Amount::plus)));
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
    if device == 0 {
        return text;
    }
    for Breakdown { axis, rows, .. } in &report.breakdowns {
        let mut table = Table::new(&[&[">in file", ">share", "", ">unpacked"][..], &headings(*axis)].concat());
        for row in rows {
            let count = if row.count == 0 { String::new() } else { row.count.to_string() };
            let name = arguments.name(row.symbol.as_ref(), &row.name);
            table.add([
                bytes(row.stored_size),
                share(row.stored_size),
                bar(row.stored_size, report.size),
                bytes(row.size),
                count,
                name,
            ]);
        }
        text += &format!("\n{}", table.render());
        if *axis == Axis::Target && !report.savings.is_empty() {
            let mut table = Table::new(&[">saves", ">share", "removing"]);
            for Saving { target, stored_size, emptied_modules } in &report.savings {
                let loss = (*emptied_modules > 0)
                    .then(|| format!(", the only target of {}", counted(*emptied_modules, "module")));
                table.add([bytes(*stored_size), share(*stored_size), format!("{target}{}", loss.unwrap_or_default())]);
            }
            text += &format!("\n{}", table.render());
        }
    }
    if let Some(duplicates) = report.duplicates.as_ref().filter(|duplicates| !duplicates.is_empty()) {
        let wasted = duplicates.iter().map(|duplicate| duplicate.wasted).sum();
        let mut table = Table::new(&[">wasted", ">copies", "duplicate kernel"]);
        for duplicate in duplicates.iter().take(arguments.most_rows(Axis::Kernel)) {
            table.add([
                bytes(duplicate.wasted),
                duplicate.copies.to_string(),
                arguments.name(Some(&duplicate.symbol), &duplicate.demangled),
            ]);
        }
        table.add([bytes(wasted), String::new(), format!("[in all, of {}]", counted(duplicates.len(), "kernel"))]);
        text += &format!("\n{}", table.render());
    }
    text
}

fn bar(part: u64, whole: u64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = usize::try_from(part.saturating_mul(8 * BAR_WIDTH) / whole.max(1)).unwrap_or(0);
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
