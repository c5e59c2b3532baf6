//! Why the verdict on a command is not certain.

use indexmap::IndexSet;
use nvar_formats::Platform;
use nvar_link::{DeviceLink, Doubt};

use super::blind_spots;
use crate::wording::{compiles_first, device_linker, named, unknown_option};
use crate::{Code, Finding, Subject};

pub(super) fn explain(doubts: &IndexSet<Doubt>, link: Option<&DeviceLink>) -> Vec<Finding> {
    let opaque: Vec<_> =
        doubts.iter().filter_map(|doubt| if let Doubt::Opaque(place) = doubt { Some(place) } else { None }).collect();
    let opaque = (!opaque.is_empty()).then(|| blind_spots::opaque(&opaque));
    opaque.into_iter().chain(doubts.iter().filter_map(|doubt| Some(describe(doubt, link)?.about(doubt)))).collect()
}

fn describe(doubt: &Doubt, link: Option<&DeviceLink>) -> Option<Finding> {
    let linker = device_linker(link.map_or(Platform::Cuda, |link| link.toolchain.platform()));
    let unmodelled = |cause| Finding::for_targets(Code::UnmodelledCommand, cause, &[]);
    let undecided = |cause| Finding::for_targets(Code::UndecidedLink, cause, &[]);
    let as_cubins = "compile for the link's target, so that nvlink takes cubins";
    Some(match doubt {
        Doubt::Opaque(_) => return None,
        Doubt::Program(program) => unmodelled(format!(
            "nvar checks commands of nvcc, nvlink, hipcc, GCC, clang and the host linkers, and this one runs {program}"
        )),
        Doubt::Option(option) => unmodelled(unknown_option(option)),
        Doubt::Source(path) => unmodelled(compiles_first(path)),
        Doubt::NativeTarget => {
            unmodelled("-arch=native stands for this machine's GPU, which nvar does not ask".to_owned())
                .fix("name the target, as in -arch=sm_80")
        }
        Doubt::Input(error) => undecided(format!("nvar cannot tell what {linker} makes of {error}")),
        Doubt::ToolkitLibrary(name) => undecided(format!(
            "-l{name} may define what the inputs lack, and the toolkit's directories are not at hand"
        ))
        .fix("add that library's directory with -L"),
        Doubt::Optimiser => {
            undecided("the PTX beside the LTO code has a fault, which the optimiser may or may not remove".to_owned())
                .fix("check the command without -dlto to see it")
        }
        Doubt::Registers { kernel, function } => undecided(format!(
            "kernel {} has a limit on registers, and whether {} keeps to it shows only when nvlink compiles their PTX",
            named(kernel),
            named(function)
        ))
        .fix(as_cubins),
        Doubt::WeakCopies => undecided(
            "copies of an inline function differ, and which one counts shows only when nvlink compiles their PTX"
                .to_owned(),
        )
        .fix(as_cubins),
        Doubt::ReplacedCopy(copy) => undecided(format!(
            "another copy of {} replaces the one in {}, at which this nvlink may fail with \"unexpected reloc\"",
            named(copy),
            copy.place
        ))
        .fix("compile both with the same flags, or link the other one first"),
        Doubt::NearSharedLimit(kernel) => undecided(format!(
            "whether the shared memory of kernel {} fits depends on how nvlink lays it out",
            named(kernel)
        )),
        Doubt::NoPlan(driver) => unmodelled(format!(
            "{driver} is not installed, does not answer, or with -### does not plan a link that nvar knows"
        )),
        Doubt::OffloadedCuda(place) => {
            unmodelled(format!("{place} is CUDA code, whose link by clang nvar does not simulate"))
                .fix("check its device symbols with `nvar why-undefined`")
        }
        Doubt::PassedThrough(Some(place), label) => blind_spots::passed_through(place, label),
        Doubt::PassedThrough(None, label) => {
            unmodelled(format!("the command links for {label}, whose code nvar does not read"))
        }
        Doubt::Folding => {
            let subjects = link.into_iter().flat_map(|link| &link.unsettled).map(Subject::of_device).collect();
            Finding {
                subjects,
                ..undecided(
                    "no input defines these, and the link fails unless the optimiser folds their uses away".to_owned(),
                )
            }
            .note("each use hangs on something that only the link shows, such as a function's constant result")
            .fix("add the archive or object that defines them; `nvar libs` looks for one")
        }
        Doubt::NearConstantLimit => {
            undecided("whether the __constant__ data fits depends on how nvlink lays it out".to_owned())
        }
    })
}
