//! What every finding on an undefined device symbol says, whatever its cause.

use indexmap::IndexSet;
use nvar_formats::Platform;
use nvar_input::{Kept, UndefinedDeviceSymbol, demangle};
use nvar_link::{DeviceLink, SkippedInput};

use crate::outcome::Stage;
use crate::rules::context::Context;
use crate::search::DeviceDefinition;
use crate::{Code, Finding, Subject, list};

pub(super) fn platform(need: &UndefinedDeviceSymbol) -> Platform {
    need.targets.first().map_or(Platform::Cuda, |target| target.platform())
}

pub(super) fn shares_platform(need: &UndefinedDeviceSymbol, found: &DeviceDefinition) -> bool {
    found.targets.iter().any(|target| target.platform() == platform(need))
}

/// HIP code that is finished shows none of its device functions, on the host or on the device.
pub(super) fn with_whole_programs(context: &Context, finding: Finding) -> Finding {
    let lost = context.link.into_iter().flat_map(|link| link.lost.keys());
    match list(
        lost.filter_map(|lost| if let SkippedInput::NotRelocatable(location) = lost { Some(location) } else { None }),
    ) {
        locations if locations.is_empty() => finding,
        locations => finding
            .note(format!("the device link can use nothing of {locations}, compiled without -fgpu-rdc"))
            .fix(format!("if {locations} defines it, compile that with -fgpu-rdc")),
    }
}

pub(super) fn definitions<'a>(
    context: &Context<'a>,
    need: &UndefinedDeviceSymbol,
) -> impl Iterator<Item = &'a DeviceDefinition> + use<'a> {
    let outcome = context.outcome;
    context.found.device.get(&need.symbol).into_iter().flatten().filter(move |found| found.source.fits(outcome))
}

pub(super) fn finding(context: &Context, cause: String, needs: &[&UndefinedDeviceSymbol]) -> Finding {
    let subject = |need: &&UndefinedDeviceSymbol| {
        // A shared library keeps the code of its inputs, which matters only if nothing else has it.
        let (linked, linkable): (Vec<_>, Vec<_>) =
            definitions(context, need).partition(|found| found.source.role.is_linked());
        let sources = if linkable.is_empty() { linked } else { linkable };
        Subject {
            defined_in: sources.iter().map(|found| found.source.location.clone()).collect(),
            ..Subject::of_device(need)
        }
    };
    let notes = match context.link {
        Some(link) => why_they_count(link, needs),
        None => {
            let is_dormant = needs.iter().all(|need| need.call_chain.is_empty() && !need.is_variable);
            let note = "no kernel among the inputs reaches this code; a device link fails once one does, or its address is taken";
            is_dormant.then(|| note.to_owned()).into_iter().collect()
        }
    };
    Finding::new(Code::UndefinedDeviceSymbol, Stage::DeviceLink, cause, needs.iter().map(subject).collect())
        .notes(notes)
}

/// Where it is not simply that host code launches a kernel which gets there.
fn why_they_count(link: &DeviceLink, needs: &[&UndefinedDeviceSymbol]) -> IndexSet<String> {
    let unlaunched = "no host code among the inputs launches the kernel, and nvlink would drop it";
    let why = |need: &&UndefinedDeviceSymbol| {
        Some(match link.kept_because.get(&need.symbol) {
            Some(Kept::AddressTaken) => {
                "no kernel calls this code, but nvlink keeps every function whose address is taken".to_owned()
            }
            Some(Kept::Debug) => {
                "nothing that is launched uses this code, but a debug link (nvcc -G, nvlink -g) drops nothing"
                    .to_owned()
            }
            Some(Kept::HostListsIgnored) => format!("{unlaunched} but for --ignore-host-info"),
            Some(Kept::NoHostList(location)) => {
                format!("{unlaunched} but for {location}, which does not list the kernels that it uses")
            }
            Some(Kept::NoKernelListed) => {
                "no host code among the inputs names a kernel, so nvlink keeps them all".to_owned()
            }
            Some(Kept::Used) => {
                "no kernel calls this code, but the link keeps whatever host code names, and all that is marked as used"
                    .to_owned()
            }
            Some(Kept::Exported) => {
                "no kernel calls this code, but the link keeps it, since it is not hidden".to_owned()
            }
            Some(Kept::Unoptimised) => "no kernel calls this code, but a link with -O0 keeps every vtable, \
                 and every function whose address is taken"
                .to_owned(),
            None if need.call_chain.is_empty() => {
                "nvlink reports an undefined variable even if no kernel uses it".to_owned()
            }
            None => return None,
        })
    };
    let lto = "this was read from the PTX beside the LTO code; the link passes if the optimiser removes the use";
    let foldable =
        list(needs.iter().filter(|need| link.foldable.contains(&need.symbol)).map(|need| demangle(&need.symbol)));
    let folding = (!foldable.is_empty()).then(|| {
        format!(
            "the way to {foldable} has a condition that other modules bear on; \
             the link passes if the optimiser folds that use away"
        )
    });
    needs.iter().filter_map(why).chain(link.has_lto.then(|| lto.to_owned())).chain(folding).collect()
}
