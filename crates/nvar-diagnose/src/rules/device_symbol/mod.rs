//! Device code uses a symbol that no input defines for its target.

mod device_runtime;
mod left_off;
mod near_miss;

use std::collections::BTreeSet;

use indexmap::IndexSet;
use nvar_formats::{GpuCode, Platform};
use nvar_link::{
    DeviceDefinition, DeviceLink, DeviceNeed, HostDefinition, Kept, Lost, Place, Stage, Unreached, Unseen,
};

use super::{Context, hip_link, silent_loss};
use crate::providers::{choose, prefer};
use crate::wording::{file_name, list, rdc_flag, target_flags, users};
use crate::{Change, Code, Finding, Subject, demangle};

/// Whether a definition accounts for a need, and the finding that results.
type Cause =
    (fn(&Context, &DeviceNeed, &DeviceDefinition) -> bool, fn(&Context, &DeviceDefinition, &[&DeviceNeed]) -> Finding);

/// A fault in an input goes before any other file, which would only bring a second definition.
const CAUSES: [Cause; 8] = [
    (|context, _, found| why_unreached(context, found).is_some(), unreached),
    (|context, _, found| linked_before(context, found).is_some(), already_linked),
    (|context, need, found| is_input(context, need, found) && found.unseen.is_none(), for_other_targets),
    (|context, need, found| is_input(context, need, found) && !found.source.role.is_linked(), unseen_by_nvlink),
    (|_, need, found| found.unseen.is_none() && serves(need, found), left_off::explain),
    (|_, need, found| found.unseen.is_none() && shares_platform(need, found), for_other_targets),
    (|_, need, found| shares_platform(need, found), unseen_by_nvlink),
    (|_, _, _| true, for_other_platform),
];

pub(super) fn explain<'a>(context: &Context<'a>, mut needs: Vec<&'a DeviceNeed>) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(device_runtime::explain(context, &mut needs));
    let hides_its_code = |found: &&HostDefinition| {
        let is_uncooperative = matches!(found.gpu_code, GpuCode::WholeProgram(_) | GpuCode::HiddenByHostLto(_));
        is_uncooperative && found.source.is_part_of(context.outcome) && !found.source.role.is_linked()
    };
    findings.extend(explain_host_definitions(context, &mut needs, hides_its_code));
    for (applies, describe) in CAUSES {
        let choice = choose(needs, |need| {
            let mut offers: Vec<_> = definitions(context, need).filter(|found| applies(context, need, found)).collect();
            // The file that the corrected command takes, and else the one that this command meant to.
            prefer(&mut offers, |file| context.mend.is_some_and(|mend| mend.added.contains(file)));
            prefer(&mut offers, |file| context.link.is_some_and(|link| link.fruitless_search_for(file).is_some()));
            offers
        });
        for (found, needs) in choice.supplied.into_values() {
            findings.push(describe(context, found, &needs).leading_with(&found.source));
        }
        needs = choice.rest;
    }

    findings.extend(explain_host_definitions(context, &mut needs, |found| {
        found.is_exported || found.gpu_code != GpuCode::None
    }));
    findings.extend(near_miss::explain(context, &mut needs));
    if !needs.is_empty() {
        let users = users(needs.iter().flat_map(|need| &need.referenced_by));
        let cause = format!("nothing that nvar looked at defines the device code that {users} needs");
        let add = format!(
            "add the archive or {} object that defines it to the device link; --search DIR looks for one",
            rdc_flag(platform(needs[0]))
        );
        let finding = with_whole_programs(context, finding(context, cause, &needs));
        findings.push(left_off::with_fruitless_libraries(context, finding).fix(add));
    }
    findings
}

fn is_input(context: &Context, need: &DeviceNeed, found: &DeviceDefinition) -> bool {
    found.source.is_part_of(context.outcome) && shares_platform(need, found)
}

fn serves(need: &DeviceNeed, found: &DeviceDefinition) -> bool {
    need.targets.iter().all(|target| found.serves.contains(target))
}

fn platform(need: &DeviceNeed) -> Platform {
    need.targets.first().map_or(Platform::Cuda, |target| target.platform())
}

fn shares_platform(need: &DeviceNeed, found: &DeviceDefinition) -> bool {
    found.targets.iter().any(|target| target.platform() == platform(need))
}

/// HIP code that is finished shows none of its device functions, on the host or on the device.
fn with_whole_programs(context: &Context, finding: Finding) -> Finding {
    let lost = context.link.into_iter().flat_map(|link| link.lost.keys());
    match list(lost.filter_map(|lost| if let Lost::NotRelocatable(place) = lost { Some(place) } else { None })) {
        places if places.is_empty() => finding,
        places => finding
            .note(format!("the device link can use nothing of {places}, compiled without -fgpu-rdc"))
            .fix(format!("if {places} defines it, compile that with -fgpu-rdc")),
    }
}

fn why_unreached<'a>(context: &Context<'a>, found: &DeviceDefinition) -> Option<(Unreached, &'a DeviceLink)> {
    let link = context.link?;
    Some((*link.unreached.get(&found.source.place)?, link))
}

fn unreached(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let words = why_unreached(context, found).map(|(why, link)| hip_link::unreached(&[&found.source.place], why, link));
    let (cause, fix) = words.unwrap_or_default();
    finding(context, cause, needs).fix(fix)
}

fn for_other_platform(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let wanted = platform(needs[0]);
    let (other, compiler) = if wanted == Platform::Cuda { (Platform::Hip, "nvcc") } else { (Platform::Cuda, "hipcc") };
    let cause =
        format!("{} has the definition as {other} code, which a {wanted} device link cannot use", found.source.place);
    finding(context, cause, needs)
        .fix(format!("compile its source with {compiler} {}, and link that", rdc_flag(wanted)))
}

/// The host keeps a stub or a shadow under the name of each device function and variable.
fn explain_host_definitions(
    context: &Context,
    needs: &mut Vec<&DeviceNeed>,
    applies: impl Fn(&&HostDefinition) -> bool,
) -> Vec<Finding> {
    let choice =
        choose(std::mem::take(needs), |need| context.host_definitions(&need.symbol).filter(&applies).collect());
    *needs = choice.rest;
    choice.supplied.into_values().map(|(found, needs)| only_on_host(context, found, &needs)).collect()
}

fn definitions<'a>(context: &Context<'a>, need: &DeviceNeed) -> impl Iterator<Item = &'a DeviceDefinition> + use<'a> {
    let outcome = context.outcome;
    context.found.device.get(&need.symbol).into_iter().flatten().filter(move |found| found.source.fits(outcome))
}

fn linked_before<'a>(context: &Context<'a>, found: &DeviceDefinition) -> Option<&'a Place> {
    context.link?.earlier_link_of(&found.source.place)
}

fn already_linked(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let by = list(linked_before(context, found));
    let cause = silent_loss::already_linked(&found.source.place, &by);
    finding(context, cause, needs)
        .fix(format!("keep {by} out of this link and the host link: one device link must cover both modules"))
}

fn for_other_targets(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let wanted: BTreeSet<_> =
        needs.iter().flat_map(|need| &need.targets).filter(|target| !found.serves.contains(target)).collect();
    let place = &found.source.place;
    let cause = format!(
        "{place} has the definition for {}, but not for {}",
        list(BTreeSet::from_iter(&found.targets)),
        list(&wanted)
    );
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let change = Change::CompileFor(vec![place.file.clone()], wanted.iter().map(|&&target| target).collect());
    finding(context, cause, needs)
        .fix(format!("compile it with {} too{linking}", target_flags(wanted)))
        .changing(change)
}

fn unseen_by_nvlink(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let place = &found.source.place;
    let (cause, fix) = match &found.unseen {
        Some(Unseen::Merged) => (
            format!("nvlink takes only the first module of {place}, which `ld -r` made"),
            silent_loss::LINK_ORIGINALS.to_owned(),
        ),
        Some(Unseen::NoWrapper) => silent_loss::without_wrapper(place),
        Some(Unseen::AfterForeignMember(member)) => (
            format!("nvlink stops reading {} at member {member}, which is not ELF", place.file.display()),
            silent_loss::take_out(&place.file, member),
        ),
        Some(Unseen::Offloaded) => silent_loss::offloaded(place),
        Some(Unseen::InLinkedFile) | None => (
            format!(
                "only {} has the device code, and a device link cannot read a shared library",
                file_name(&place.file)
            ),
            "make an archive of that library's objects (nvar extract --archive), and add it to the device link"
                .to_owned(),
        ),
    };
    let change = found.source.role.is_linked().then(|| Change::LinkDeviceCode(place.file.clone()));
    finding(context, cause, needs).fix(fix).changing(change)
}

fn only_on_host(context: &Context, found: &HostDefinition, needs: &[&DeviceNeed]) -> Finding {
    let place = &found.source.place;
    let (cause, fix) = match (found.gpu_code, platform(needs[0])) {
        (GpuCode::WholeProgram(Platform::Cuda), Platform::Cuda) => (
            format!("{place} was compiled without -dc, so no device link can use its code"),
            "compile it with -dc (-rdc=true)",
        ),
        (GpuCode::HiddenByHostLto(Platform::Cuda), Platform::Cuda) => (
            format!("host LTO hides the device code of {place}"),
            "compile it with -Xcompiler -fno-lto, or add -ffat-lto-objects",
        ),
        (GpuCode::WholeProgram(Platform::Hip), Platform::Hip) if found.source.role.is_linked() => (
            format!("only {place} has it, and a device link cannot read a shared library"),
            "make an archive of that library's -fgpu-rdc objects (nvar extract --archive)",
        ),
        (GpuCode::WholeProgram(Platform::Hip), Platform::Hip) => (
            format!("{place} was compiled without -fgpu-rdc, so no device link can use its code"),
            "compile it with -fgpu-rdc",
        ),
        (_, Platform::Cuda) => (
            format!("{place} defines the symbol for the host only"),
            "mark the definition __host__ __device__, and compile it with nvcc -dc",
        ),
        (_, Platform::Hip) => (
            format!("{place} defines the symbol for the host only"),
            "mark the definition __host__ __device__, and compile it with hipcc -fgpu-rdc",
        ),
    };
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let mut finding = finding(context, cause, needs).fix(format!("{fix}{linking}"));
    if found.gpu_code == GpuCode::WholeProgram(Platform::Cuda) {
        finding = finding.changing(Change::CompileRelocatable(place.clone()));
    }
    finding
}

fn finding(context: &Context, cause: String, needs: &[&DeviceNeed]) -> Finding {
    let subject = |need: &&DeviceNeed| {
        // A shared library keeps the code of its inputs, which matters only if nothing else has it.
        let (linked, linkable): (Vec<_>, Vec<_>) =
            definitions(context, need).partition(|found| found.source.role.is_linked());
        let sources = if linkable.is_empty() { linked } else { linkable };
        Subject {
            defined_in: sources.iter().map(|found| found.source.place.clone()).collect(),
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
fn why_they_count(link: &DeviceLink, needs: &[&DeviceNeed]) -> IndexSet<String> {
    let unlaunched = "no host code among the inputs launches the kernel, and nvlink would drop it";
    let why = |need: &&DeviceNeed| {
        Some(match link.kept_because.get(&need.symbol) {
            Some(Kept::AddressTaken) => {
                "no kernel calls this code, but nvlink keeps every function whose address is taken".to_owned()
            }
            Some(Kept::Debug) => {
                "nothing that is launched uses this code, but a debug link (nvcc -G, nvlink -g) drops nothing"
                    .to_owned()
            }
            Some(Kept::HostListsIgnored) => format!("{unlaunched} but for --ignore-host-info"),
            Some(Kept::NoHostList(place)) => {
                format!("{unlaunched} but for {place}, which does not list the kernels that it uses")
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
