//! `nvar prune`: a file with code for fewer GPUs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nvar_check::list;
use nvar_formats::GpuTarget;
use nvar_gpu::inspect::Contents;
use nvar_gpu::models;
use nvar_gpu::repack::{Pruning, Request, Wanted};
use serde::Serialize;

use crate::disk::Disk;
use crate::render::{bytes, counted, texts};
use crate::repackaging::{Outcome, Repackaging};
use crate::{filtering, terminal};

/// Keep of each module only the best image for each of these GPUs
///
/// It takes objects, archives, shared libraries, programs, fatbins and bundles. If a module would be left
/// with no image, nothing is written and the status is 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar prune libTrack.so --arch sm_80,sm_90,compute_90 -o small/libTrack.so")]
pub(crate) struct Arguments {
    /// An object, an archive, a library, a program, or GPU code on its own
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// GPUs such as sm_90 or gfx90a, with commas. compute_90 keeps PTX for later GPUs, and lto_90 LTO code
    #[arg(long = "arch", visible_alias = "gpu", value_name = "LIST", value_delimiter = ',', value_parser = wanted)]
    #[arg(required_unless_present = "drop_relocatable")]
    wanted: Vec<Wanted>,
    /// Also empty the relocatable code that is left in a linked file
    #[arg(long)]
    drop_relocatable: bool,
    /// Go on even if a module is left with no image
    #[arg(long, visible_alias = "force")]
    allow_empty: bool,
    #[command(flatten)]
    repackaging: Repackaging,
}

#[derive(Serialize)]
struct Figures {
    old_images: usize,
    images: usize,
}

fn wanted(name: &str) -> Result<Wanted, &'static str> {
    Ok(match filtering::target(name)? {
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
    refuse_unknown_gpus(&arguments.wanted, &contents)?;
    let request = Request { wanted: arguments.wanted.clone(), drops_relocatable: arguments.drop_relocatable };
    let pruning = Pruning::of(&contents, &request)?;
    if !pruning.emptied.is_empty() && !arguments.allow_empty {
        let modules = counted(pruning.emptied.len(), "module");
        let described = pruning.emptied.iter().map(|(name, targets)| format!("{name} (has {})", targets.join(" ")));
        terminal::error(format_args!("{path}: {modules} would be left with no image: {}", list(described)));
        terminal::note("nothing was written; add a target that they have to --arch, or give --allow-empty");
        return Ok(ExitCode::from(1));
    }
    let outcome = Outcome {
        figures: Figures { old_images: pruning.images, images: pruning.kept },
        summary: format!("kept {} of {}", pruning.kept, counted(pruning.images, "image")),
        warnings: warnings(&pruning),
    };
    arguments.repackaging.finish(&contents, pruning.modules, outcome)?;
    Ok(ExitCode::SUCCESS)
}

/// A GPU that is newer than nvar is taken only if the file has code for it, since a mistyped name would drop every
/// cubin.
fn refuse_unknown_gpus(wanted: &[Wanted], contents: &Contents) -> Result<()> {
    for &wanted in wanted {
        let gpu = match wanted {
            Wanted::Gpu(gpu) => gpu.processor(),
            Wanted::Source(_, target) => GpuTarget::from(target).processor(),
        };
        let mut exists = models::is_known(gpu);
        for module in if exists { Vec::new() } else { contents.modules() } {
            exists |= module.images()?.iter().any(|image| image.target.is_some_and(|own| own.processor() == gpu));
        }
        ensure!(exists, "--arch: nvar knows no GPU {gpu}, and {} has no code for one", contents.binary.path.display());
    }
    Ok(())
}

fn warnings(pruning: &Pruning) -> Vec<String> {
    let mut warnings = Vec::new();
    if !pruning.emptied.is_empty() {
        warnings.push(format!("no image is left of {}", list(pruning.emptied.iter().map(|(name, _)| name))));
    }
    warnings
        .extend(pruning.unserved.iter().map(|(gpu, names)| format!("there was no image for {gpu} in {}", list(names))));
    for (gpu, names) in &pruning.from_ptx {
        warnings
            .push(format!("{gpu} falls back from a cubin to PTX, which must be compiled for it, in {}", list(names)));
    }
    if let (count @ 1.., size) = pruning.left_as_data {
        let fatbins = counted(count, "fatbin");
        warnings.push(format!("left as they are: {fatbins} ({}) that host code keeps as plain data", bytes(size)));
    }
    if pruning.dropped > 0 {
        let loss = match &pruning.lost_gpus[..] {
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
