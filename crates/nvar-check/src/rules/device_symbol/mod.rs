//! Explains the symbols that device code uses and that no input defines for its target.
//!
//! The likeliest causes are tried first: a problem with an input that has the definition, then a file that is not
//! linked, then a definition for the host only, and last a definition with a similar name.

mod directives;
mod near_miss;
mod not_linked;
mod unusable_code;

use std::collections::BTreeSet;

use bstr::ByteSlice;
use nvar_formats::{GpuCode, IndexSet, OffloadKind, Platform};
use nvar_input::{Kept, UndefinedDeviceSymbol, path_bytes};
use nvar_link::{DEVICE_RUNTIME, DeviceLink, SkippedInput};

use self::unusable_code::{
    already_linked, explain_host_definitions, for_other_platform, for_other_targets, linked_before, skipped_by_driver,
    skipped_by_nvlink, why_skipped,
};
use crate::markup::{list, symbol_name};
use crate::outcome::Stage;
use crate::providers::{choose, prefer};
use crate::rules::context::Context;
use crate::search::{DeviceDefinition, HostDefinition};
use crate::wording::{Compiler, is_prebuilt, users};
use crate::{Code, Finding, Subject};

/// A test of whether a definition explains an undefined symbol, and the function that writes the finding.
type Rule = (
    fn(&Context, &UndefinedDeviceSymbol, &DeviceDefinition) -> bool,
    fn(&Context, &DeviceDefinition, &[&UndefinedDeviceSymbol]) -> Finding,
);

/// A problem with an input comes before any other file, since linking that file would only add a second definition.
const RULES: [Rule; 8] = [
    (|context, _, found| why_skipped(context, found).is_some(), skipped_by_driver),
    (|context, _, found| linked_before(context, found).is_some(), already_linked),
    (|context, undef, found| is_input(context, undef, found) && found.skipped.is_none(), for_other_targets),
    (|context, undef, found| is_input(context, undef, found) && !found.source.role.is_linked(), skipped_by_nvlink),
    (|_, undef, found| found.skipped.is_none() && covers_targets(undef, found), not_linked::explain),
    (|_, undef, found| found.skipped.is_none() && shares_platform(undef, found), for_other_targets),
    (|_, undef, found| shares_platform(undef, found), skipped_by_nvlink),
    (|_, _, _| true, for_other_platform),
];

pub(super) fn explain<'a>(context: &Context<'a>, mut undefs: Vec<&'a UndefinedDeviceSymbol>) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(device_runtime(context, &mut undefs));
    findings.extend(directives::explain(context, &mut undefs));
    let hides_its_code = |found: &&HostDefinition| {
        let is_unusable = matches!(found.gpu_code, GpuCode::WholeProgram(_) | GpuCode::HiddenByHostLto(_));
        (is_unusable || found.is_in_empty_module)
            && found.source.is_part_of(context.outcome)
            && !found.source.role.is_linked()
    };
    findings.extend(explain_host_definitions(context, &mut undefs, hides_its_code));
    for (applies, describe) in RULES {
        let choice = choose(undefs, |undef| {
            let mut candidates: Vec<_> =
                definitions(context, undef).filter(|found| applies(context, undef, found)).collect();
            // Prefer the file that the corrected command links, and then the one that a `-l` was meant to find.
            prefer(&mut candidates, |file| context.fix.is_some_and(|fix| fix.added.contains(file)));
            prefer(&mut candidates, |file| context.link.is_some_and(|link| link.fruitless_search_for(file).is_some()));
            candidates
        });
        for (found, undefs) in choice.supplied.into_values() {
            findings.push(describe(context, found, &undefs).leading_with(&found.source));
        }
        undefs = choice.rest;
    }

    findings.extend(explain_host_definitions(context, &mut undefs, |found| {
        found.is_exported || found.gpu_code != GpuCode::None
    }));
    findings.extend(near_miss::explain(context, &mut undefs));
    if !undefs.is_empty() {
        let users = users(undefs.iter().flat_map(|undef| &undef.referenced_by));
        let cause = format!("no definition found for device code used by {users}");
        let add = format!(
            "add the archive or {} object that defines it to the device link; nvar can look for one with --search DIR",
            compiler(context, undefs[0]).compile
        );
        let finding = with_non_rdc_inputs(context, finding(context, cause, &undefs));
        findings.push(not_linked::with_ignored_libraries(context, finding).fix(add));
    }
    findings
}

fn is_input(context: &Context, undef: &UndefinedDeviceSymbol, found: &DeviceDefinition) -> bool {
    found.source.is_part_of(context.outcome) && shares_platform(undef, found)
}

fn covers_targets(undef: &UndefinedDeviceSymbol, found: &DeviceDefinition) -> bool {
    undef.targets.iter().all(|target| found.satisfies.contains(target))
}

fn platform(undef: &UndefinedDeviceSymbol) -> Platform {
    undef.targets.first().map_or(Platform::Cuda, |target| target.platform())
}

/// Returns the kind of the code that refers to a symbol, unless it is for nvlink.
fn offload_kind(context: &Context, undef: &UndefinedDeviceSymbol) -> Option<OffloadKind> {
    context.outcome.offload_kind(undef).or((platform(undef) == Platform::Hip).then_some(OffloadKind::Hip))
}

fn compiler(context: &Context, undef: &UndefinedDeviceSymbol) -> Compiler {
    Compiler::of(offload_kind(context, undef))
}

fn shares_platform(undef: &UndefinedDeviceSymbol, found: &DeviceDefinition) -> bool {
    found.targets.iter().any(|target| target.platform() == platform(undef))
}

/// Names the HIP inputs that were compiled without `-fgpu-rdc`. Such an input does not show its device functions, on
/// the host or on the device, so it may hold the definition.
fn with_non_rdc_inputs(context: &Context, finding: Finding) -> Finding {
    let skipped = context.link.into_iter().flat_map(|link| link.skipped.keys());
    let locations = Vec::from_iter(skipped.filter_map(|skipped| match skipped {
        SkippedInput::NotRelocatable(location) => Some(location),
        _ => None,
    }));
    if locations.is_empty() {
        return finding;
    }
    let names = list(&locations);
    let finding = finding.note(format!("the device link cannot use {names}, compiled without -fgpu-rdc"));
    if locations.iter().all(|location| is_prebuilt(&location.file)) {
        return finding;
    }
    finding.fix(format!("if {names} has the definition, compile it with -fgpu-rdc"))
}

fn definitions<'a>(
    context: &Context<'a>,
    undef: &UndefinedDeviceSymbol,
) -> impl Iterator<Item = &'a DeviceDefinition> + use<'a> {
    let outcome = context.outcome;
    // Only GCC's definitions have no targets, and only its references can use them.
    let is_gcc = outcome.offload_kind(undef).is_some_and(OffloadKind::is_gcc);
    let all = context.found.device.get(&undef.symbol).into_iter().flatten();
    all.filter(move |found| found.source.fits(outcome) && found.targets.is_empty() == is_gcc)
}

/// Creates the part of the finding that does not depend on the cause.
fn finding(context: &Context, cause: String, undefs: &[&UndefinedDeviceSymbol]) -> Finding {
    let subject = |undef: &&UndefinedDeviceSymbol| {
        // A shared library still contains its inputs' device code, but is only listed if nothing else has it.
        let (linked, linkable): (Vec<_>, Vec<_>) =
            definitions(context, undef).partition(|found| found.source.role.is_linked());
        let sources = if linkable.is_empty() { linked } else { linkable };
        Subject {
            defined_in: sources.iter().map(|found| found.source.location.clone()).collect(),
            ..Subject::of_device(undef)
        }
    };
    let subjects = undefs.iter().map(subject).collect();
    let finding = Finding::new(Code::UndefinedDeviceSymbol, Stage::DeviceLink, cause, subjects);
    match context.link {
        Some(link) => finding.notes(why_code_is_kept(link, undefs)),
        None => finding.note_if(
            !context.outcome.is_from_log
                && !undefs[0].targets.is_empty()
                && undefs.iter().all(|undef| undef.call_chain.is_empty() && !undef.is_variable),
            "no kernel in the inputs calls this code; a device link fails once one does, or once its address is taken",
        ),
    }
}

/// Explains why the link keeps the referring code, unless the reason is simply that a launched kernel calls it.
fn why_code_is_kept(link: &DeviceLink, undefs: &[&UndefinedDeviceSymbol]) -> IndexSet<String> {
    let unlaunched = "no host code in the inputs launches the kernel, but nvlink keeps it";
    let why = |undef: &&UndefinedDeviceSymbol| {
        Some(match link.kept_because.get(&undef.symbol) {
            Some(Kept::AddressTaken) => {
                "no kernel calls this code, but nvlink keeps every function whose address is taken".to_owned()
            }
            Some(Kept::Debug) => {
                "no launched kernel uses this code, but a debug link (nvcc -G, nvlink -g, clang -g without -O) keeps all code".to_owned()
            }
            Some(Kept::HostListsIgnored) => format!("{unlaunched} because of --ignore-host-info"),
            Some(Kept::NoHostList(location)) => {
                format!("{unlaunched} because {location} does not list the kernels that it uses")
            }
            Some(Kept::NoKernelListed) => {
                "no host code in the inputs names a kernel, so nvlink keeps them all".to_owned()
            }
            Some(Kept::Used) => {
                "no kernel calls this code, but the link keeps whatever host code refers to or is marked as used"
                    .to_owned()
            }
            Some(Kept::Exported) => {
                "no kernel calls this code, but the link keeps it, since it is not hidden".to_owned()
            }
            Some(Kept::Unoptimised) => "no kernel calls this code, but a link with -O0 keeps every vtable, \
                 and every function whose address is taken"
                .to_owned(),
            None if undef.call_chain.is_empty() && undef.is_variable && platform(undef) == Platform::Cuda => {
                "nvlink reports an undefined variable even if no kernel uses it".to_owned()
            }
            None => return None,
        })
    };
    let lto = "nvar read this from the PTX beside the LTO code; the link passes if the optimiser removes the use";
    let foldable = list(
        undefs.iter().filter(|undef| link.foldable.contains(&undef.symbol)).map(|undef| symbol_name(&undef.symbol)),
    );
    let folding = (!foldable.is_empty()).then(|| {
        format!(
            "the use of {foldable} is behind a condition that depends on other modules; \
             the link passes if the optimiser removes it"
        )
    });
    undefs.iter().filter_map(why).chain(link.has_lto.then(|| lto.to_owned())).chain(folding).collect()
}

/// Explains the calls from device code to the CUDA runtime, which `libcudadevrt.a` should define.
fn device_runtime(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Option<Finding> {
    let link = context.link.filter(|link| link.toolchain.cuda().is_some())?;
    // A name like `cudaThing` may be the user's own function, or a call that only host code can make.
    let calls: Vec<_> = undefs
        .extract_if(.., |undef| undef.symbol.is_of_device_runtime() && undef.symbol.as_bytes().starts_with(b"__"))
        .collect();
    if calls.is_empty() {
        return None;
    }
    let targets: BTreeSet<_> = calls.iter().flat_map(|undef| &undef.targets).collect();
    let lacking = list(link.runtime_lacks.iter().filter(|target| targets.contains(target)));
    let link_last = "put -lcudadevrt after all other inputs".to_owned();
    let (problem, fix) = if !lacking.is_empty() {
        (
            format!("has no code for {lacking} in this toolkit"),
            format!("remove {lacking} from the targets, or use a newer toolkit"),
        )
    } else if link.inputs.iter().any(|input| path_bytes(&input.path).contains_str(DEVICE_RUNTIME)) {
        ("is in the wrong place in the link order".to_owned(), link_last)
    } else if link.libraries.iter().any(|search| search.name == DEVICE_RUNTIME) {
        ("is not on nvlink's library search path".to_owned(), "add the toolkit's library directory with -L".to_owned())
    } else {
        ("is not linked".to_owned(), link_last)
    };
    let finding = finding(context, format!("libcudadevrt.a {problem}"), &calls);
    Some(finding.note("device code calls the CUDA runtime, which that library defines").fix(fix))
}
