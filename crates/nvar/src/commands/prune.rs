//! `nvar prune` keeps only the GPU code that the given GPUs would use.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nvar_check::plain_list;
use nvar_formats::GpuTarget;
use nvar_gpu::inspect::Contents;
use nvar_gpu::models;
use nvar_gpu::repack::{Pruning, Request, Rewritten, Survivors, Wanted};

use crate::options::TargetList;
use crate::render::{bytes, counted, texts};
use crate::repackaging::{Edit, Outcome, Repackaging};
use crate::terminal;

/// Keep only the code that the given GPUs would use, in files, wheels or whole directories
///
/// If no code at all would be left, nothing is written and the exit status is 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  nvar prune .venv --arch H100 --in-place\n  \
                        nvar prune libTrack.so --arch sm_80,sm_90,compute_90 -o small/libTrack.so")]
pub(crate) struct Arguments {
    /// The GPUs, such as sm_90, '8.0;9.0+PTX', H100, gfx90a or native. compute_90 keeps PTX for later GPUs, and lto_90
    /// keeps LTO code
    #[arg(long = "arch", visible_alias = "gpu", value_name = "LIST", value_parser = TargetList::parse)]
    #[arg(required_unless_present_any = ["drop_relocatable", "strip_debug"])]
    wanted: Vec<TargetList>,
    /// Also remove the relocatable device code that remains in a linked file
    #[arg(long)]
    drop_relocatable: bool,
    /// Also remove the debug information of device code
    #[arg(long)]
    strip_debug: bool,
    /// Write the output even if no code is left for these GPUs
    #[arg(long, visible_alias = "force")]
    allow_empty: bool,
    #[command(flatten)]
    repackaging: Repackaging,
}

/// The edit that `prune` makes.
struct Prune {
    request: Request,
    allows_empty: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let wanted = TargetList::join(&arguments.wanted).into_iter().map(|named| match named {
        (GpuTarget::Cuda(target), Some(kind)) => Wanted::Source(kind, target),
        (gpu, _) => Wanted::Gpu(gpu),
    });
    let request = Request {
        wanted: wanted.collect(),
        drops_relocatable: arguments.drop_relocatable,
        strips_debug: arguments.strip_debug,
    };
    arguments.repackaging.run(&Prune { request, allows_empty: arguments.allow_empty })
}

impl Edit for Prune {
    type Effect = Pruning;

    fn apply<'b>(&self, contents: &Contents<'b>, is_alone: bool) -> Result<(Rewritten<'b>, Pruning)> {
        ensure!(
            !(is_alone && self.request.drops_relocatable) || contents.is_linked(),
            "{}: --drop-relocatable is for programs and shared libraries; a device link still needs this file's code",
            contents.binary.path.display()
        );
        Ok(Pruning::of(contents, &self.request)?)
    }

    fn conclude(&self, files: &[(PathBuf, Pruning)], is_alone: bool) -> Result<Option<Outcome>> {
        // A mistyped name would otherwise remove every cubin.
        for gpu in self.request.wanted.iter().map(|wanted| wanted.gpu().processor()) {
            let exists = models::is_known(gpu) || files.iter().any(|(_, pruning)| pruning.processors.contains(&gpu));
            ensure!(exists, "--arch: unknown GPU {gpu}, for which no input has code");
        }
        let survivors = files.iter().map(|(_, pruning)| pruning.survivors).fold(Survivors::default(), Survivors::and);
        if !self.allows_empty && !may_write(files, survivors) {
            terminal::note("nothing was written; add one of their targets to --arch, or pass --allow-empty");
            return Ok(None);
        }
        let sum = |count: fn(&Pruning) -> usize| files.iter().map(|(_, pruning)| count(pruning)).sum::<usize>();
        let (images, kept, stripped) = (sum(|own| own.images), sum(|own| own.kept), sum(|own| own.stripped));
        let mut outcome = Outcome {
            counts: vec![("old_images", images), ("images", kept)],
            summary: format!("kept {kept} of {}", counted(images, "image")),
            warnings: match files {
                [(_, pruning)] if is_alone => of_modules(pruning),
                _ => of_files(files),
            },
        };
        if survivors.are_any().is_none() && images > 0 && !self.request.wanted.is_empty() {
            outcome.warnings.push(
                "all of the code is kept: it is for another vendor than --arch names, or is a linked OpenMP image"
                    .to_owned(),
            );
        }
        if self.request.strips_debug {
            outcome.counts.push(("stripped_images", stripped));
            outcome.summary += &format!(", and stripped {stripped}");
        }
        if let count @ 1.. = sum(|own| own.not_stripped) {
            outcome.warnings.push(format!(
                "kept the debug information of {}, as nvar does in relocatable code, in plain data and from sm_100 on",
                counted(count, "image")
            ));
        }
        outcome.warnings.extend(dropped(files));
        Ok(Some(outcome))
    }
}

/// Prints an error if no code at all would be left, or if a module would lose the code that it has for a requested GPU.
fn may_write(files: &[(PathBuf, Pruning)], survivors: Survivors) -> bool {
    if survivors.are_any() == Some(false) && !matches!(files, [(_, only)] if !only.emptied.is_empty()) {
        let had = BTreeSet::from_iter(files.iter().flat_map(|(_, pruning)| &pruning.processors));
        let emptied = plain_list(emptied_files(files));
        terminal::error(format_args!("no image would be left in {emptied}; the targets are {}", texts(had).join(" ")));
        return false;
    }
    let mut may_write = true;
    for (path, pruning) in files {
        let modules = if survivors.are_any() == Some(false) { &pruning.emptied } else { &pruning.lost };
        if !modules.is_empty() {
            let (path, count) = (path.display(), counted(modules.len(), "module"));
            let described = modules.iter().map(|(name, targets)| format!("{name} (has {})", targets.join(" ")));
            terminal::error(format_args!("{path}: {count} would be left with no image: {}", plain_list(described)));
            may_write = false;
        }
    }
    may_write
}

/// Returns the warnings for one file, which name its modules.
fn of_modules(pruning: &Pruning) -> Vec<String> {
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
    warnings
}

/// Returns the warnings for many files. Most libraries have modules for other GPUs, so only whole files are named.
fn of_files(files: &[(PathBuf, Pruning)]) -> Vec<String> {
    let names = emptied_files(files);
    Vec::from_iter(
        (!names.is_empty())
            .then(|| format!("no image is left in {}, for lack of code for these GPUs", plain_list(names))),
    )
}

/// Returns the files that had code of a requested vendor, and keep none.
fn emptied_files(files: &[(PathBuf, Pruning)]) -> Vec<String> {
    texts(
        files.iter().filter(|(_, pruning)| pruning.survivors.are_any() == Some(false)).map(|(path, _)| path.display()),
    )
}

fn dropped(files: &[(PathBuf, Pruning)]) -> Option<String> {
    let size = Some(files.iter().map(|(_, pruning)| pruning.dropped).sum()).filter(|&size| size > 0).map(bytes)?;
    let gpus = BTreeSet::from_iter(files.iter().flat_map(|(_, pruning)| &pruning.relinked_gpus));
    let loss = if gpus.is_empty() {
        "a device link of these modules now runs only on the GPUs that it has cubins for".to_owned()
    } else {
        format!("its kernels no longer run on {}", texts(gpus).join(" "))
    };
    Some(format!(
        "dropped {size} of relocatable code, which the driver links just in time (JIT) for other GPUs; {loss}"
    ))
}
