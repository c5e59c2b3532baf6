//! `nvar list` lists a file's modules and images, and the GPUs that it runs on.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvar_formats::inventory::{CodeKind, ContainerLocation, Form, StoredImage};
use nvar_gpu::Coverage;
use nvar_gpu::inspect::{Contents, Filter, ListedModule};
use nvar_input::{InputError, try_map_in_order};
use serde::Serialize;

use crate::inputs::{self, Inputs};
use crate::options::FilterOptions;
use crate::render::table::Table;
use crate::render::{self, Format, counted, texts};
use crate::terminal::{STRONG, printable, stdout};

/// List the modules and GPU images of a file, and the GPUs that it runs on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar list libTrack.so --kind cubin")]
pub(crate) struct Arguments {
    #[arg(value_name = "PATH", required = true, help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    filtering: FilterOptions,
    /// The same as --module
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

/// The JSON report.
#[derive(Serialize)]
struct Listing {
    files: Vec<ListedFile>,
}

/// The listing of one input.
#[derive(Serialize)]
struct ListedFile {
    file: String,
    size: u64,
    runs_on: Gpus,
    modules: Vec<ModuleRow>,
    #[serde(skip)]
    has_code: bool,
    #[serde(skip)]
    has_unreadable_code: bool,
}

/// The GPUs that a file runs on, from `Coverage`.
#[derive(Serialize)]
struct Gpus {
    compiled: Vec<String>,
    from_ptx: Vec<String>,
    partial: Vec<String>,
    #[serde(rename = "special_modules")]
    arch_specific_modules: usize,
}

/// One module and those of its images that pass the filters.
#[derive(Serialize)]
struct ModuleRow {
    number: usize,
    name: String,
    member: Option<String>,
    id: Option<String>,
    container: &'static str,
    section: Option<String>,
    kept_as_data: bool,
    code: &'static str,
    images: Vec<ImageRow>,
}

/// One image of a module.
#[derive(Serialize)]
struct ImageRow {
    number: usize,
    kind: &'static str,
    target: String,
    compression: &'static str,
    stored_size: u64,
    size: u64,
    toolkit: Option<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut filter = arguments.filtering.filter(&[]);
    filter.modules.0.extend_from_slice(&arguments.names);
    let mut inputs = Inputs::find(&arguments.inputs)?.each_once();
    let files = Vec::from_iter(inputs.visit(|contents| list(contents, &filter))?.into_iter().map(|(_, file)| file));
    match arguments.format {
        Format::Json => stdout::json(&Listing { files })?,
        Format::Human if files.is_empty() && !inputs.has_failed() => {
            stdout::text(&format!("found no GPU code in {STRONG}{}{STRONG:#}\n", printable(inputs.name())))?;
        }
        Format::Human => stdout::text(&Vec::from_iter(files.iter().map(human)).join("\n"))?,
    }
    Ok(inputs.status())
}

fn list(contents: &Contents, filter: &Filter) -> Result<ListedFile, InputError> {
    let (binary, modules) = (contents.binary, contents.modules());
    let listed = try_map_in_order(&modules, |module| list_module(module, filter))?;
    let Coverage { compiled, just_in_time, partial, specific_modules, .. } = contents.coverage()?;
    Ok(ListedFile {
        file: binary.path.display().to_string(),
        size: binary.size(),
        runs_on: Gpus {
            compiled: texts(&compiled),
            from_ptx: texts(&just_in_time),
            partial: texts(&partial),
            arch_specific_modules: specific_modules,
        },
        modules: listed.into_iter().flatten().collect(),
        has_code: !modules.is_empty(),
        has_unreadable_code: contents.with_unreadable_code().next().is_some(),
    })
}

fn list_module(module: &ListedModule, filter: &Filter) -> Result<Option<ModuleRow>, InputError> {
    let (images, container) = (module.images()?, module.container);
    let list_image = |(image, number): (&StoredImage, _)| {
        Ok(ImageRow {
            number,
            kind: image.kind.name(),
            target: image.label(),
            compression: image.compression.name(),
            stored_size: image.stored_size,
            size: image.size,
            toolkit: module.with_image_context(image, image.origin())?.toolkit.map(|toolkit| toolkit.to_string()),
        })
    };
    let selected = Vec::from_iter(images.iter().zip(1..).filter(|(image, _)| filter.selects_image(image)));
    if !filter.selects_module(module, &images) || selected.is_empty() && !filter.is_empty() {
        return Ok(None);
    }
    Ok(Some(ModuleRow {
        number: module.number,
        name: module.name(&images),
        member: module.object.location.member.as_ref().map(ToString::to_string),
        id: container.id.as_ref().map(ToString::to_string),
        container: match container.form {
            Form::Fatbin => "fatbin",
            Form::Bundle => "bundle",
            Form::BundleSections => "bundle-sections",
            Form::OffloadBinaries => "offload-binaries",
            Form::Bare | Form::Frame | Form::Gimple { .. } | Form::GccImage => "none",
        },
        section: match container.location {
            ContainerLocation::Section(_, name) | ContainerLocation::Data(Some(name)) => Some(name.to_string()),
            ContainerLocation::File | ContainerLocation::Data(None) => None,
        },
        kept_as_data: container.is_data(),
        code: module.stage(&images)?.name(),
        images: selected.into_iter().map(list_image).collect::<Result<_, InputError>>()?,
    }))
}

fn human(file: &ListedFile) -> String {
    let name = printable(&file.file);
    if !file.has_code {
        return format!(
            "{STRONG}{name}{STRONG:#} has no {}GPU code\n",
            if file.has_unreadable_code { "readable " } else { "" }
        );
    }
    let mut table =
        Table::new(&[">#", "code", "kind", "target", "compression", ">stored", ">size", "toolkit", "module"]);
    for module in &file.modules {
        let (number, mut name) = (module.number.to_string(), module.name.clone());
        if let Some(member) = &module.member
            && *member != module.name
        {
            name += &format!(" in {member}");
        }
        if module.kept_as_data {
            name += &format!(" (data in {})", module.section.as_deref().unwrap_or("no section"));
        }
        if module.images.is_empty() {
            table.add(&[&number, module.code, "empty", "-", "-", "-", "-", "-", &name]);
        }
        for ImageRow { kind, target, compression, stored_size, size, toolkit, .. } in &module.images {
            let (stored, size, toolkit) =
                (stored_size.to_string(), size.to_string(), toolkit.as_deref().unwrap_or("-"));
            table.add(&[&number, module.code, kind, target, compression, &stored, &size, toolkit, &name]);
        }
    }
    let images = || file.modules.iter().flat_map(|module| &module.images);
    let is_gimple = images().next().is_some() && images().all(|image| image.kind == CodeKind::Gimple.name());
    format!(
        "{STRONG}{name}{STRONG:#}: {} and {}, in {} of its {}\n{}{}\n",
        counted(file.modules.len(), "module"),
        counted(images().count(), "image"),
        render::bytes(images().map(|image| image.stored_size).sum()),
        render::bytes(file.size),
        if file.modules.is_empty() { String::new() } else { table.render() },
        if is_gimple { "is compiled for its GPUs when it is linked".to_owned() } else { runs_on(&file.runs_on) },
    )
}

fn runs_on(gpus: &Gpus) -> String {
    let parts = [("on", &gpus.compiled), ("from PTX on", &gpus.from_ptx), ("only in part on", &gpus.partial)];
    let parts =
        parts.into_iter().filter(|(_, gpus)| !gpus.is_empty()).map(|(how, gpus)| format!("{how} {}", gpus.join(" ")));
    match Vec::from_iter(parts).join("; ") {
        answer if answer.is_empty() => "has no code for any GPU that nvar knows".to_owned(),
        answer if gpus.arch_specific_modules == 0 => format!("runs {answer}"),
        answer => {
            format!("runs {answer} (apart from {} for particular GPUs)", counted(gpus.arch_specific_modules, "module"))
        }
    }
}
