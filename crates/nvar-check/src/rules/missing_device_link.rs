//! Explains an undefined `__cudaRegisterLinkedBinary<id>` or `__hip_fatbin`. A module's constructor refers to such a
//! symbol, and only a device link defines it. An undefined `__tgt_*` of OpenMP has the same cause.

use hashbrown::HashSet;
use nvar_formats::{OffloadKind, hip};
use nvar_input::{Location, Role, UndefinedHostSymbol};

use super::context::{Context, UndefinedModule, remove_module_symbols};
use crate::markup::{BECAUSE, list, with_reason};
use crate::providers::choose;
use crate::search::Source;
use crate::wording::{
    self, DISABLE_HOST_LTO, DISCARDED_ENTRIES, KEEP_ENTRIES, host_link_of, kept_library, referring_files, shell_arg,
    users,
};
use crate::{Code, Finding, FixAction, file_name, module_name};

pub(super) fn explain<'a>(context: &Context<'a>, undefs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let cuda = remove_module_symbols(undefs, |undef, symbol| {
        let id = symbol.registered()?;
        context.hiding_inputs(undef).is_empty().then_some(id)
    });
    let hip: Vec<_> = undefs.extract_if(.., |undef| undef.symbol.is_of_hip_device_link()).collect();
    let mut findings = Vec::new();
    if !cuda.is_empty() {
        findings.push(of_cuda(context, &cuda));
    }
    if !hip.is_empty() {
        findings.push(of_hip(context, hip));
    }
    let openmp = Vec::from_iter(undefs.extract_if(.., |undef| context.needs_openmp_link(undef)));
    if !openmp.is_empty() {
        findings.push(of_openmp(context, openmp));
    }
    let is_bound = |undef: &mut &UndefinedHostSymbol| {
        let name = undef.symbol.as_bytes();
        name.strip_prefix(b"__start_").or(name.strip_prefix(b"__stop_")).is_some_and(hip::is_offload_entries)
    };
    let bounds = Vec::from_iter(undefs.extract_if(.., is_bound));
    if !bounds.is_empty() {
        let finding = context.finding(Code::UndefinedHostSymbol, with_reason(DISCARDED_ENTRIES), bounds);
        findings.push(finding.fix(format!("add {KEEP_ENTRIES}")).changing(FixAction::AddOption(KEEP_ENTRIES)));
    }
    findings
}

fn of_openmp<'a>(context: &Context<'a>, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let change = FixAction::AddOffloadLink(OffloadKind::OpenMp, referring_inputs(&undefs));
    let cause = format!("no OpenMP device link covers {}", users(undefs.iter().flat_map(|undef| &undef.referenced_by)));
    context
        .finding(Code::MissingDeviceLink, cause, undefs)
        .note("with -lomptarget alone the link would pass, but the program would have no device code, and may crash")
        .fix("link with clang or flang, with the -fopenmp and --offload-arch options of the compilation")
        .changing(change)
}

fn referring_inputs(undefs: &[&UndefinedHostSymbol]) -> Vec<Location> {
    undefs.iter().flat_map(|undef| &undef.referenced_by).map(|user| user.location.clone()).collect()
}

fn of_cuda<'a>(context: &Context<'a>, undefs: &[UndefinedModule<'a>]) -> Finding {
    let cause = format!("no device link covers {}", wording::modules(undefs));
    let finding = context
        .finding(Code::MissingDeviceLink, cause, undefs.iter().map(|&(undef, _)| undef))
        .note("code compiled with -dc registers itself through a function that only nvcc -dlink defines");
    with_new_link(context, undefs, with_existing_link(context, undefs, finding))
}

/// Adds the fix of linking existing device links, if the search found one for every module.
fn with_existing_link<'a>(context: &Context<'a>, undefs: &[UndefinedModule<'a>], finding: Finding) -> Finding {
    let existing = choose(undefs.iter().collect(), |(undef, _)| {
        let sources = context.usable_definitions(undef).map(|definition| &definition.source);
        sources
            .filter(|source| source.role != Role::Program && context.is_valid_definer(undef, &source.location.file))
            .collect()
    });
    if !existing.rest.is_empty() {
        return finding;
    }
    let chosen: Vec<_> = existing.supplied.values().map(|&(source, _)| source).collect();
    let flags: Vec<_> = chosen.iter().map(|source| kept_in_link(source)).collect();

    // If two device links share a module, the first gets its registration call and the second never registers.
    let links = || context.found.device_links.iter();
    let is_chosen = |source: &Source| existing.supplied.contains_key(source.real_path.as_path());
    let covered: HashSet<_> = links().filter(|link| is_chosen(&link.source)).flat_map(|link| &link.linked).collect();
    let present = links().filter(|link| link.source.is_part_of(context.outcome));
    let overlapping = present.filter(|link| link.linked.iter().any(|id| covered.contains(id)));
    let replaced = list(overlapping.map(|link| file_name(&link.source.location.file)));
    let instead = if replaced.is_empty() { replaced } else { format!(", instead of the device link in {replaced}") };
    let names = list(chosen.iter().map(|source| file_name(&source.location.file)));
    let finding = chosen.iter().rev().fold(finding, |finding, source| finding.leading_with(source));
    finding.fix(format!("link {names}, which already has this device link{instead}: {}", flags.join(" ")))
}

/// Adds the fix of making a new device link.
fn with_new_link<'a>(context: &Context<'a>, undefs: &[UndefinedModule<'a>], finding: Finding) -> Finding {
    let modules = undefs.iter().map(|(_, id)| id).chain(&context.outcome.called_modules);
    let copies = choose(modules.collect(), |id| {
        let module_files = context
            .files_with_module(id)
            .filter(|module_file| !module_file.source.role.is_linked() && module_file.modules.contains(*id));
        let (given, others): (Vec<_>, Vec<_>) =
            module_files.map(|module_file| &module_file.source).partition(|source| source.is_part_of(context.outcome));
        if given.is_empty() { others } else { given }
    });
    let sources = || copies.supplied.values().map(|&(source, _)| source);
    let files: String = sources().map(|source| format!(" {}", shell_arg(source.location.file.display()))).collect();
    let has_static_copies = copies.rest.is_empty()
        && sources().all(|source| source.role == Role::Member && !source.is_part_of(context.outcome));
    let fix = if !copies.rest.is_empty() {
        let absent = list(copies.rest.iter().map(|id| module_name(id)));
        let host_link = host_link_of(referring_files(undefs.iter().map(|&(undef, _)| undef)));
        let others = if files.is_empty() { files } else { format!(", together with{files}") };
        format!("run nvcc -dlink on the objects or archives of {absent}{others}, and add its output to {host_link}")
    } else if has_static_copies {
        format!(
            "add the static libraries to the program's device link, which cannot read a .so: nvcc -dlink ...{files}"
        )
    } else {
        format!("add these to a device link, and its output to the host link: nvcc -dlink ...{files}")
    };
    finding.fix(fix).changing(FixAction::AddDeviceLink { has_static_copies })
}

fn kept_in_link(source: &Source) -> String {
    let file = &source.location.file;
    if source.role == Role::SharedLibrary { kept_library(file) } else { shell_arg(file.display()) }
}

fn of_hip<'a>(context: &Context<'a>, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let cause = format!("no HIP device link covers {}", users(undefs.iter().flat_map(|undef| &undef.referenced_by)));
    let has_members = undefs.iter().flat_map(|undef| &undef.referenced_by).any(|user| user.location.member.is_some());
    let change = FixAction::AddOffloadLink(OffloadKind::Hip, referring_inputs(&undefs));
    let finding = context.finding(Code::MissingDeviceLink, cause, undefs).changing(change);
    let (note, fix) = match (context.host_link.is_some_and(|link| link.follows_device_link), has_members) {
        (true, true) => (
            "the driver defines these symbols only for the inputs that it reads: \
             not for a -l passed with -Wl, and before clang 20 for no -l at all",
            "pass the archive to the driver by its path",
        ),
        (true, false) => (
            "the driver defines these symbols only for the objects that it reads: \
             not for those of the other offload driver, or compiled with -flto",
            "compile without -flto and with the driver that links, and put the object on its command line",
        ),
        (false, _) => (
            "code compiled with -fgpu-rdc finds its kernels through a symbol that only the device link defines",
            "link the -fgpu-rdc objects with hipcc -fgpu-rdc --hip-link",
        ),
    };
    finding.note(note).fix(fix)
}

/// Explains the modules that were compiled with the host's `-flto`, in which the device link saw no code.
pub(super) fn explain_host_lto<'a>(
    context: &Context<'a>,
    undefs: &mut Vec<&'a UndefinedHostSymbol>,
) -> Option<Finding> {
    let is_hidden = |undef: &UndefinedHostSymbol| {
        undef.referenced_by.iter().any(|user| context.outcome.hidden_by_lto.contains(&user.location))
    };
    let hidden =
        remove_module_symbols(undefs, |undef, symbol| if is_hidden(undef) { symbol.registered() } else { None });
    if hidden.is_empty() {
        return None;
    }
    let modules = wording::modules(&hidden);
    let cause = format!("host LTO (-flto) hides the device code of {modules}{BECAUSE}no device link covers it");
    Some(context.finding(Code::MissingDeviceLink, cause, hidden.iter().map(|&(undef, _)| undef)).fix(DISABLE_HOST_LTO))
}
