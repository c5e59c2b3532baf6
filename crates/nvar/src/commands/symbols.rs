//! `nvar symbols`: nm for device code.

use std::path::PathBuf;

use anyhow::Result;
use nvar_formats::ListedSymbol;
use nvar_formats::cuda::DeviceSymbolKind;
use nvar_inspect::{Binary, Filter, Module};
use nvar_link::{InputError, try_map_in_order};
use serde::Serialize;

use crate::disk::Disk;
use crate::filtering::{Filtering, warn_of_hidden_code};
use crate::render::symbol::ShownSymbol;
use crate::render::table::{Table, or_dash};
use crate::render::{self, Format};
use crate::terminal::{self, STRONG, printable};

/// List device symbols, with each kernel's registers and memory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar symbols libTrack.so --target sm_90 --type kernel --name 'fit::*'")]
pub(crate) struct Arguments {
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    filtering: Filtering,
    /// Only the symbols with this in their names, mangled or not; * stands for any text
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// Only the symbols of this type; several with commas
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    types: Vec<Type>,
    #[arg(long, conflicts_with = "undefined_only")]
    defined_only: bool,
    #[arg(long, short)]
    undefined_only: bool,
    /// Show the compiler's own symbols too, which the JSON always has
    #[arg(long, short)]
    all: bool,
    /// Show names as the file spells them
    #[arg(long)]
    mangled: bool,
    #[arg(long, default_value = "human")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Type {
    Kernel,
    Function,
    Variable,
}

#[derive(Serialize)]
struct Listing {
    images: Vec<ListedImage>,
}

#[derive(Serialize)]
struct ListedImage {
    file: String,
    member: Option<String>,
    module: usize,
    name: String,
    number: usize,
    kind: &'static str,
    target: String,
    /// `None` if they cannot be read.
    symbols: Option<Vec<ShownSymbol>>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let filter = arguments.filtering.filter(&arguments.names);
    let mut images = Vec::new();
    for path in &arguments.inputs {
        let binary = Binary::open(&Disk, path)?;
        let contents = binary.contents()?;
        warn_of_hidden_code(&contents);
        let modules = contents.modules();
        if modules.is_empty() {
            terminal::note(format_args!("{} has no GPU code", path.display()));
        }
        images.extend(try_map_in_order(&modules, |module| list(module, &filter, arguments))?.into_iter().flatten());
    }
    match arguments.format {
        Format::Json => render::print_json(&Listing { images }),
        Format::Human => {
            let texts = try_map_in_order(&images, |image| anyhow::Ok(human(image, arguments.mangled)))?;
            render::write(&Vec::from_iter(texts.into_iter().flatten()).join("\n"))
        }
    }
}

impl Arguments {
    fn admits(&self, symbol: &ListedSymbol) -> bool {
        let own = match symbol.kind {
            DeviceSymbolKind::Kernel => Type::Kernel,
            DeviceSymbolKind::Function => Type::Function,
            DeviceSymbolKind::Variable(_) => Type::Variable,
        };
        (self.types.is_empty() || self.types.contains(&own))
            && !(if symbol.is_defined() { self.undefined_only } else { self.defined_only })
            && (self.all || matches!(self.format, Format::Json) || !symbol.is_internal())
    }
}

fn list(module: &Module, filter: &Filter, arguments: &Arguments) -> Result<Vec<ListedImage>, InputError> {
    let images = module.images()?;
    let (place, name, is_admitted) = (&module.unit.place, module.name(&images), filter.admits_module(module, &images));
    let shown = |symbols: Vec<ListedSymbol>| {
        symbols
            .iter()
            .filter(|symbol| arguments.admits(symbol) && filter.admits_symbol(symbol))
            .map(ShownSymbol::new)
            .collect()
    };
    let mut listed = Vec::new();
    for (image, number) in images.iter().zip(1..).filter(|(image, _)| is_admitted && filter.admits_image(image)) {
        listed.push(ListedImage {
            file: place.file.display().to_string(),
            member: place.member.as_ref().map(ToString::to_string),
            module: module.number,
            name: name.clone(),
            number,
            kind: image.kind.name(),
            target: image.label(),
            symbols: module.symbols(image)?.map(shown),
        });
    }
    Ok(listed)
}

/// `None` if it has nothing to show.
fn human(image: &ListedImage, is_mangled: bool) -> Option<String> {
    let ListedImage { file, name, kind, target, .. } = image;
    let member = image.member.as_ref().map(|member| format!("({member})")).unwrap_or_default();
    let heading =
        format!("{STRONG}{}{STRONG:#}", printable(format_args!("{file}{member}: {name}, {kind} for {target}")));
    let Some(symbols) = &image.symbols else {
        return Some(format!("{heading}\n  nvar does not read the symbols of this kind\n"));
    };
    let mut table = Table::new(&["type", "binding", ">size", ">registers", ">stack", ">shared", ">constant", "name"]);
    for symbol in symbols {
        let start = [symbol.described_kind(), symbol.described_binding()].map(str::to_owned);
        let figures = symbol.figures().map(|(_, figure)| or_dash(figure));
        table.add(start.into_iter().chain(figures).chain([symbol.name(is_mangled).to_owned()]));
    }
    (!symbols.is_empty()).then(|| format!("{heading}\n{}", table.render()))
}
