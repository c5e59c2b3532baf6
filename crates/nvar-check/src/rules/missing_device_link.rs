//! A module's constructor calls `__cudaRegisterLinkedBinary<id>` or names `__hip_fatbin`, and no device link defines it.

use hashbrown::HashSet;
use nvar_input::{Role, UndefinedHostSymbol};

use super::context::{Context, ModuleNeed, take_module_needs};
use crate::providers::choose;
use crate::search::Source;
use crate::wording::{self, kept_library, shell_arg, users};
use crate::{Code, Finding, FixAction, file_name, list, module_name};

pub(super) fn explain<'a>(context: &Context<'a>, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let cuda =
        take_module_needs(needs, |need, symbol| symbol.registered().filter(|_| context.hiding_inputs(need).is_empty()));
    let hip: Vec<_> = needs.extract_if(.., |need| need.symbol.is_of_hip_device_link()).collect();
    let cuda = (!cuda.is_empty()).then(|| of_cuda(context, &cuda));
    cuda.into_iter().chain((!hip.is_empty()).then(|| of_hip(context, hip))).collect()
}

fn of_cuda<'a>(context: &Context<'a>, needs: &[ModuleNeed<'a>]) -> Finding {
    let cause = format!("no device link covers {}", wording::modules(needs));
    let finding = context
        .finding(Code::MissingDeviceLink, cause, needs.iter().map(|&(need, _)| need))
        .note("code compiled with -dc registers itself through a function that only nvcc -dlink defines");
    with_new_link(context, needs, with_existing_link(context, needs, finding))
}

fn with_existing_link<'a>(context: &Context<'a>, needs: &[ModuleNeed<'a>], finding: Finding) -> Finding {
    let existing = choose(needs.iter().collect(), |(need, _)| {
        let sources = context.usable_definitions(need).map(|definition| &definition.source);
        sources.filter(|source| source.role != Role::Program && context.is_cure(need, &source.location.file)).collect()
    });
    if !existing.rest.is_empty() {
        return finding;
    }
    let chosen: Vec<_> = existing.supplied.values().map(|&(source, _)| source).collect();
    let flags: Vec<_> = chosen.iter().map(|source| kept_in_link(source)).collect();

    // Where two device links share a module, the first takes its registration and the second never completes.
    let links = || context.found.device_links.iter();
    let is_chosen = |source: &Source| existing.supplied.contains_key(source.real_path.as_path());
    let covered: HashSet<_> = links().filter(|link| is_chosen(&link.source)).flat_map(|link| &link.linked).collect();
    let present = links().filter(|link| link.source.is_part_of(context.outcome));
    let overlapping = present.filter(|link| link.linked.iter().any(|id| covered.contains(id)));
    let displaced = match list(overlapping.map(|link| file_name(&link.source.location.file))) {
        names if names.is_empty() => names,
        names => format!(", in place of the device link in {names}"),
    };
    let names = list(chosen.iter().map(|source| file_name(&source.location.file)));
    let finding = chosen.iter().rev().fold(finding, |finding, source| finding.leading_with(source));
    finding.fix(format!("link {names}, where this device link already is{displaced}: {}", flags.join(" ")))
}

fn with_new_link<'a>(context: &Context<'a>, needs: &[ModuleNeed<'a>], finding: Finding) -> Finding {
    let modules = needs.iter().map(|(_, id)| id).chain(&context.outcome.called_modules);
    let copies = choose(modules.collect(), |id| {
        let holders =
            context.holders(id).filter(|holder| !holder.source.role.is_linked() && holder.modules.contains(*id));
        let (given, others): (Vec<_>, Vec<_>) =
            holders.map(|holder| &holder.source).partition(|source| source.is_part_of(context.outcome));
        if given.is_empty() { others } else { given }
    });
    let sources = || copies.supplied.values().map(|&(source, _)| source);
    let files: String = sources().map(|source| format!(" {}", shell_arg(source.location.file.display()))).collect();
    let has_twins = copies.rest.is_empty()
        && sources().all(|source| source.role == Role::Member && !source.is_part_of(context.outcome));
    let fix = if !copies.rest.is_empty() {
        let absent = list(copies.rest.iter().map(|id| module_name(id)));
        let users = users(needs.iter().flat_map(|(need, _)| &need.referenced_by));
        format!(
            "device-link the objects or archives of {absent}, and add the result to the host link of {users}: \
             nvcc -dlink ...{files}"
        )
    } else if has_twins {
        format!("add the static twins to the program's device link, which cannot read a .so: nvcc -dlink ...{files}")
    } else {
        format!("add these to a device link, and its output to the host link: nvcc -dlink ...{files}")
    };
    finding.fix(fix).changing(FixAction::AddDeviceLink { has_twins })
}

fn kept_in_link(source: &Source) -> String {
    let file = &source.location.file;
    if source.role == Role::SharedLibrary { kept_library(file) } else { shell_arg(file.display()) }
}

fn of_hip<'a>(context: &Context<'a>, needs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let cause = format!("no HIP device link covers {}", users(needs.iter().flat_map(|need| &need.referenced_by)));
    let has_members = needs.iter().flat_map(|need| &need.referenced_by).any(|user| user.location.member.is_some());
    let finding = context.finding(Code::MissingDeviceLink, cause, needs);
    let (note, fix) = match (context.host_link.is_some_and(|link| link.follows_device_link), has_members) {
        (true, true) => (
            "the driver defines these symbols only for the inputs that it looks into: \
             not for a -l behind -Wl, and before clang 20 for no -l at all",
            "give the archive to the driver by its path",
        ),
        (true, false) => (
            "the driver defines these symbols only for the objects that it looks into: \
             not for those of the other offload driver, or compiled with -flto",
            "compile without -flto, by the driver that links, and name the object on its command",
        ),
        (false, _) => (
            "code compiled with -fgpu-rdc finds its kernels through a symbol that only the device link defines",
            "link objects compiled with -fgpu-rdc by hipcc -fgpu-rdc --hip-link",
        ),
    };
    finding.note(note).fix(fix)
}
