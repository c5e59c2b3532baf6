//! `nvar prune` removes the images that the given GPUs do not need.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nvar_check::plain_list;
use nvar_formats::GpuTarget;
use nvar_gpu::inspect::Contents;
use nvar_gpu::models;
use nvar_gpu::repack::{Pruning, Request, Wanted};

use crate::disk::Disk;
use crate::render::{bytes, counted, texts};
use crate::repackaging::{Outcome, OutputOptions};
use crate::{options, terminal};

/// Keep only the best image of each module for each of the given GPUs
///
/// If a module would be left with no image, nothing is written and the exit status is 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar prune libTrack.so --arch sm_80,sm_90,compute_90 -o small/libTrack.so")]
pub(crate) struct Arguments {
    /// An object, archive, shared library or executable, or a standalone GPU code file
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// Comma-separated GPUs, such as sm_90 or gfx90a. compute_90 keeps PTX for later GPUs, and lto_90 keeps LTO code
    #[arg(long = "arch", visible_alias = "gpu", value_name = "LIST", value_delimiter = ',', value_parser = wanted)]
    #[arg(required_unless_present = "drop_relocatable")]
    wanted: Vec<Wanted>,
    /// Also remove the relocatable device code that remains in a linked file
    #[arg(long)]
    drop_relocatable: bool,
    /// Write the output even if a module is left with no image
    #[arg(long, visible_alias = "force")]
    allow_empty: bool,
    #[command(flatten)]
    repackaging: OutputOptions,
}

fn wanted(name: &str) -> Result<Wanted, &'static str> {
    Ok(match options::target(name)? {
        (GpuTarget::Cuda(target), Some(kind)) => Wanted::Source(kind, target),
        (gpu, _) => Wanted::Gpu(gpu),
    })
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (binary, path) = (Disk::binary(&arguments.input)?, arguments.input.display());
    let contents = binary.contents()?;
    ensure!(
        !arguments.drop_relocatable || contents.is_linked(),
        "{path}: --drop-relocatable is for programs and shared libraries; a device link still needs this file's code"
    );
    reject_unknown_gpus(&arguments.wanted, &contents)?;
    let request = Request { wanted: arguments.wanted.clone(), drops_relocatable: arguments.drop_relocatable };
    let pruning = Pruning::of(&contents, &request)?;
    if !pruning.emptied.is_empty() && !arguments.allow_empty {
        let modules = counted(pruning.emptied.len(), "module");
        let described = pruning.emptied.iter().map(|(name, targets)| format!("{name} (has {})", targets.join(" ")));
        terminal::error(format_args!("{path}: {modules} would be left with no image: {}", plain_list(described)));
        terminal::note("nothing was written; add one of their targets to --arch, or pass --allow-empty");
        return Ok(ExitCode::from(1));
    }
    let outcome = Outcome {
        counts: &[("old_images", pruning.images), ("images", pruning.kept)],
        summary: format!("kept {} of {}", pruning.kept, counted(pruning.images, "image")),
        warnings: warnings(&pruning),
    };
    arguments.repackaging.finish(&contents, pruning.modules, outcome)?;
    Ok(ExitCode::SUCCESS)
}

/// Rejects a GPU that nvar does not know, unless the file has code for it. A mistyped name would otherwise remove every
/// cubin.
fn reject_unknown_gpus(wanted: &[Wanted], contents: &Contents) -> Result<()> {
    for &wanted in wanted {
        let gpu = match wanted {
            Wanted::Gpu(gpu) => gpu.processor(),
            Wanted::Source(_, target) => GpuTarget::from(target).processor(),
        };
        if models::is_known(gpu) {
            continue;
        }
        let mut exists = false;
        for module in contents.modules() {
            exists |= module.images()?.iter().any(|image| image.target.is_some_and(|own| own.processor() == gpu));
        }
        ensure!(exists, "--arch: unknown GPU {gpu}, for which {} has no code", contents.binary.path.display());
    }
    Ok(())
}

fn warnings(pruning: &Pruning) -> Vec<String> {
    let mut warnings = Vec::new();
    if !pruning.emptied.is_empty() {
        warnings.push(format!("no image is left in {}", plain_list(pruning.emptied.iter().map(|(name, _)| name))));
    }
    warnings.extend(
        pruning.unsupported.iter().map(|(gpu, names)| format!("there was no image for {gpu} in {}", plain_list(names))),
    );
    for (gpu, names) in &pruning.from_ptx {
        warnings.push(format!(
            "{gpu} falls back from a cubin to PTX, which must be compiled for it, in {}",
            plain_list(names)
        ));
    }
    if let (count @ 1.., size) = pruning.left_as_data {
        let fatbins = counted(count, "fatbin");
        warnings.push(format!("left unchanged: {fatbins} ({}) that host code keeps as plain data", bytes(size)));
    }
    if pruning.dropped > 0 {
        let loss = match &pruning.relinked_gpus[..] {
            gpus @ [_, ..] => format!("its kernels no longer run on {}", texts(gpus).join(" ")),
            [] => "a device link of these modules now runs only on the GPUs that it has cubins for".to_owned(),
        };
        let size = bytes(pruning.dropped);
        warnings.push(format!(
            "dropped {size} of relocatable code, which the driver links just in time (JIT) for other GPUs; {loss}"
        ));
    }
    warnings
}
