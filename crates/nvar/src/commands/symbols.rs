//! `nvar symbols`: nm for device code.

use std::path::PathBuf;

use anyhow::Result;
use hashbrown::HashMap;
use nvar_formats::ListedSymbol;
use nvar_formats::cuda::DeviceSymbolKind;
use nvar_gpu::inspect::{Filter, ListedModule};
use nvar_input::{InputError, Symbol, demangle, try_map_in_order, try_map_sized};
use serde::Serialize;

use crate::disk::Disk;
use crate::filtering::{Filtering, warn_of_hidden_code};
use crate::render::Format;
use crate::render::symbol::ShownSymbol;
use crate::render::table::Table;
use crate::stdout;
use crate::terminal::{self, STRONG, printable};

/// List device symbols, with each kernel's registers and memory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar symbols libTrack.so --target sm_90 --type kernel --name 'fit::*'")]
pub(crate) struct Arguments {
    /// An object, an archive, a library, a program, or GPU code on its own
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
    /// Only the symbols that an image defines
    #[arg(long, conflicts_with = "undefined_only")]
    defined_only: bool,
    /// Only those that it needs
    #[arg(long, short)]
    undefined_only: bool,
    /// Show the compiler's own symbols too, which the JSON always has
    #[arg(long, short)]
    all: bool,
    /// Show names as the file spells them
    #[arg(long)]
    mangled: bool,
    /// How to print the result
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
    match arguments.format {
        Format::Json => stdout::json(&Listing { images: list_all(arguments, |image| image)? }),
        Format::Human => {
            let texts = list_all(arguments, |image| human(&image, arguments.mangled))?;
            stdout::texts(texts.iter().flatten().flat_map(|text| ["\n", text]).skip(1))
        }
    }
}

/// Only what `finish` makes of each image is kept.
fn list_all<T: Send>(arguments: &Arguments, finish: impl Fn(ListedImage) -> T + Sync) -> Result<Vec<T>> {
    let filter = arguments.filtering.filter(&arguments.names);
    let mut images = Vec::new();
    for path in &arguments.inputs {
        let binary = Disk::binary(path)?;
        let contents = binary.contents()?;
        warn_of_hidden_code(&contents);
        let modules = contents.modules();
        if modules.is_empty() {
            terminal::note(format_args!("{} has no GPU code", path.display()));
        }
        let finished =
            |module: &ListedModule| Ok(Vec::from_iter(list(module, &filter, arguments)?.into_iter().map(&finish)));
        images.extend(try_map_in_order::<_, _, InputError>(&modules, finished)?.into_iter().flatten());
    }
    Ok(images)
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

fn list(module: &ListedModule, filter: &Filter, arguments: &Arguments) -> Result<Vec<ListedImage>, InputError> {
    let images = module.images()?;
    let (location, name, is_admitted) =
        (&module.unit.location, module.name(&images), filter.admits_module(module, &images));
    let admitted = images.iter().zip(1..).filter(|(image, _)| is_admitted && filter.admits_image(image));
    let admitted = Vec::from_iter(admitted);
    let lists = try_map_sized(&admitted, |(image, _)| image.size, |(image, _)| module.symbols(image))?;
    // All images of a module have much the same names.
    let mut demangled = HashMap::new();
    let mut listed = Vec::new();
    for (&(image, number), symbols) in admitted.iter().zip(&lists) {
        let symbols = symbols.as_ref().map(|symbols| {
            let wanted = symbols.iter().filter(|symbol| arguments.admits(symbol) && filter.admits_symbol(symbol));
            Vec::from_iter(wanted.map(|symbol| {
                if arguments.mangled && matches!(arguments.format, Format::Human) {
                    return ShownSymbol::named(symbol, String::new());
                }
                let readable = demangled.entry(&symbol.name).or_insert_with(|| demangle(&Symbol::new(&symbol.name)));
                ShownSymbol::named(symbol, readable.clone())
            }))
        });
        listed.push(ListedImage {
            file: location.file.display().to_string(),
            member: location.member.as_ref().map(ToString::to_string),
            module: module.number,
            name: name.clone(),
            number,
            kind: image.kind.name(),
            target: image.label(),
            symbols,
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
        let figures = symbol.figures().map(|(_, figure)| figure);
        let figures = figures.iter().map(|figure| figure.as_deref().unwrap_or("-"));
        let start = [symbol.described_kind(), symbol.described_binding()];
        table.add(start.into_iter().chain(figures).chain([symbol.name(is_mangled)]));
    }
    (!symbols.is_empty()).then(|| format!("{heading}\n{}", table.render()))
}
