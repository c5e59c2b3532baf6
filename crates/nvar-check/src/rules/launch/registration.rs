//! Writes the findings for a device link that registers its kernels wrongly or never.
//!
//! Each module's constructor calls the device link that covers it, and a device link of N modules registers its kernels
//! on the Nth call. It may get too few calls or too many, or hold a different build of a module than the one that
//! calls.

use std::path::{Path, PathBuf};

use nvar_formats::IndexMap;
use nvar_formats::cuda::ModuleId;
use nvar_gpu::{CallDiversion, DuplicateCalls, LaunchFix, LaunchFixes, LinkName, MissingCall, StaleLink};
use nvar_input::{Role, Symbol, UndefinedHostSymbol};

use super::runtime::SHARED_RUNTIME;
use crate::markup::{BECAUSE, list, symbol_name};
use crate::providers::choose;
use crate::rules::context::Context;
use crate::wording::{device_link_in, device_link_of, file_names, kept_library, link_flags, module_names, source_file};
use crate::{Code, Finding, FixAction, file_name};

pub(super) const COUNTING: &str = "a device link registers its kernels only after all its modules have called it; until then a \
                        launch gives \"invalid device function\" or \"invalid resource handle\"";

pub(super) fn explain<'a>(
    context: &Context<'a>,
    link: &LinkName,
    missing_calls: &'a [MissingCall],
    fixes: &LaunchFixes,
) -> Vec<Finding> {
    let mut by_copy: IndexMap<_, Vec<_>> = IndexMap::default();
    let mut by_winner: IndexMap<_, Vec<_>> = IndexMap::default();
    for call in missing_calls {
        match call {
            MissingCall::NoHostCode { module, wrapper: undef, copy } => {
                let copy = copy.as_ref().map_or(&link.location.file, |copy| &copy.file);
                by_copy.entry((copy, context.outcome.launch.dropped_libraries.get(module))).or_default().push(undef);
            }
            MissingCall::Diverted { module, to, why } => by_winner.entry((to, *why)).or_default().push(module),
        }
    }
    let missing_host_code =
        by_copy.into_iter().map(|((copy, dropped), undefs)| without_host_code(context, link, copy, dropped, undefs));
    let diverted = by_winner
        .into_iter()
        .map(|((winning_link, why), modules)| with_fixes(diverted(link, winning_link, why, modules), fixes));
    missing_host_code.chain(diverted).collect()
}

fn without_host_code<'a>(
    context: &Context<'a>,
    link: &LinkName,
    copy: &Path,
    dropped: Option<&PathBuf>,
    undefs: Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let modules = list(undefs.iter().filter_map(|undef| source_file(undef)));
    let finding = |cause| {
        let mut finding = context.finding(Code::DeviceOnlyCopy, cause, undefs.iter().copied());
        finding.subjects.iter_mut().for_each(|subject| subject.message.clear());
        finding.note(COUNTING)
    };
    if let Some(library) = dropped {
        let cause = format!(
            "--as-needed drops {}{BECAUSE}{} already defines the symbols of {modules}",
            file_name(library),
            file_name(copy)
        );
        return finding(cause)
            .fix(format!("remove {} from the host link", file_name(copy)))
            .fix(format!("keep the library: {}", kept_library(library)))
            .changing(FixAction::KeepLibrary(library.clone()));
    }
    let hosts = choose(undefs.clone(), |undef| {
        let sources = context.usable_definitions(undef).map(|definition| &definition.source);
        sources
            .filter(|source| source.role != Role::Program && context.is_valid_definer(undef, &source.location.file))
            .collect()
    });
    let flags = match Vec::from_iter(hosts.supplied.values().map(|(source, _)| link_flags(&source.location.file))) {
        flags if hosts.rest.is_empty() => flags.join(" "),
        _ => context.existing_host_library(copy).unwrap_or_else(|| format!("the library built from {modules}")),
    };
    let fix = match context.host_link {
        Some(_) if copy != link.binary => format!("link {flags} instead"),
        _ => format!("link {} with {flags}, and without the device-only archive", file_name(copy)),
    };
    let cause =
        format!("the host code of {modules} is not linked{BECAUSE}{} has only the device code", file_name(copy));
    let libraries = hosts.supplied.values().map(|(source, _)| FixAction::KeepLibrary(source.location.file.clone()));
    libraries.fold(finding(cause).fix(fix), Finding::changing)
}

fn diverted(link: &LinkName, winning_link: &LinkName, why: CallDiversion, modules: Vec<&ModuleId>) -> Finding {
    let modules = module_names(modules);
    let reason = match why {
        CallDiversion::ComesFirst => {
            format!("the loader binds {modules} to {}, which comes first", file_name(&winning_link.binary))
        }
        CallDiversion::BoundLocally => {
            format!(
                "-Bsymbolic or a version script binds {modules} to the device link in {}",
                file_name(&winning_link.binary)
            )
        }
        CallDiversion::TooEarly => {
            format!("the constructor of {modules} runs only once, before {} is opened", file_name(&link.binary))
        }
        CallDiversion::NotVisible => {
            format!("{} does not export its device link to the binary of {modules}", file_name(&link.binary))
        }
    };
    let cause = format!(
        "{} never registers its kernels{BECAUSE}{} also covers {modules}",
        device_link_in(&link.location),
        device_link_in(&winning_link.location)
    );
    Finding::of_launch(Code::RegisteredTwice, cause).note(reason).note(COUNTING)
}

/// Several binaries have a copy of one module, usually from a static library, and all copies call one device link.
pub(super) fn extra_calls(repeats: &DuplicateCalls, fixes: &LaunchFixes) -> Finding {
    let cause = format!("{} is in several binaries{BECAUSE}{}", module_names(&repeats.modules), all_call(repeats));
    let finding = Finding::of_launch(Code::ModuleCopies, cause)
        .note("the device link counts the first calls, and ignores the rest");
    with_fixes(finding, fixes)
}

pub(super) fn overflow(repeats: &DuplicateCalls, fixes: &LaunchFixes) -> Finding {
    let modules = module_names(&repeats.modules);
    let cause = format!("too many copies of {modules} register themselves{BECAUSE}{}", all_call(repeats));
    let finding = Finding::of_launch(Code::RegistrationOverflow, cause)
        .note("the device link then writes past the end of its tables")
        .note("three extra calls crash the process as it loads, unless the device link was compiled with -O");
    with_fixes(finding, fixes)
}

fn all_call(DuplicateCalls { link, callers, .. }: &DuplicateCalls) -> String {
    format!("the copies in {} all call {}", file_names(callers), device_link_in(&link.location))
}

pub(super) fn variables(links: &[LinkName], variables: &[Symbol]) -> Finding {
    let links = list(links.iter().map(|link| &link.location));
    Finding::of_launch(
        Code::DeviceVariableCopies,
        format!(
            "device variables are duplicated{BECAUSE}the device links in {links} each have their own {}",
            list(variables.iter().map(symbol_name))
        ),
    )
    .note("the kernels of one device link do not see what the kernels of another write")
    .fix(format!(
        "if they should be shared, keep each module in one binary, and make one final device link instead of those in {links}"
    ))
}

/// The device link has a different build of a module than the one that is loaded, under the same module id.
pub(super) fn stale(
    StaleLink { link, copy, target, modules, rebuilt: host_files, changed, added }: &StaleLink,
) -> Finding {
    let relinked = copy.as_ref().map_or(&link.binary, |copy| &copy.file).clone();
    let (modules, link) = (module_names(modules), &link.location);
    let (stale_code, fix) = match copy {
        Some(copy) => (
            format!("the device-only copy in {copy}"),
            format!("extract that copy again from the current {modules}, and relink"),
        ),
        None => (device_link_in(link), format!("rerun {} with the current objects and archives", device_link_of(link))),
    };
    let differs = (!changed.is_empty()).then(|| {
        format!(
            "its {target} code for {} differs; kernels run the old code without any error",
            list(changed.iter().map(symbol_name))
        )
    });
    let lacks =
        (!added.is_empty()).then(|| format!("it lacks {}, whose launch fails", list(added.iter().map(symbol_name))));
    Finding::of_launch(
        Code::StaleDeviceLink,
        format!(
            "{stale_code} is stale{BECAUSE}it was made from a different build of {modules} than the one in {}",
            list(host_files)
        ),
    )
    .notes(differs)
    .notes(lacks)
    .fix(fix)
    .changing(FixAction::Relink(relinked))
}

/// Adds the changes that give each device link the right number of registration calls.
fn with_fixes(finding: Finding, LaunchFixes { choices, with_static_runtime }: &LaunchFixes) -> Finding {
    if choices.is_empty() {
        return finding.fix("make one final device link instead of those that have modules in common");
    }
    let also = if with_static_runtime.is_empty() {
        String::new()
    } else {
        format!("; and link {} with {SHARED_RUNTIME}", file_names(with_static_runtime))
    };
    choices.iter().fold(finding, |finding, fix| {
        finding.fix(describe_fix(fix) + &also).changing(FixAction::Rearrange(fix.clone(), with_static_runtime.clone()))
    })
}

/// `FIX_KINDS` in tools/nvar_tools/launch_oracle.py recognises these fixes by their wording, and then tries them.
fn describe_fix(fix: &LaunchFix) -> String {
    match fix {
        LaunchFix::LinkFirst { library, user } => {
            format!(
                "put {} first among the libraries of {}: {}",
                file_name(library),
                file_name(user),
                kept_library(library)
            )
        }
        LaunchFix::OpenFirst(library) => format!("open {} before the other plugins", file_name(library)),
        LaunchFix::Hide(binaries) => format!(
            "hide the registration symbols of {}, with a version script that has `local: __cudaRegisterLinkedBinary*; \
             __fatbinwrap*;`",
            file_names(binaries)
        ),
        LaunchFix::DropLink(link) => format!("remove {}: other device links cover its modules", device_link_in(link)),
        LaunchFix::FinalLink { modules, links, hosts, repeated, has_hidden } => {
            let once =
                (!repeated.is_empty()).then(|| format!("keep {} in one binary only, and ", module_names(repeated)));
            format!(
                "{}make one final device link of {} instead of {} in {}, and load it together with {}{}",
                once.unwrap_or_default(),
                module_names(modules),
                if links.len() == 1 { "the one" } else { "those" },
                list(links),
                file_names(hosts),
                if *has_hidden { ", which must not hide their __fatbinwrap symbols" } else { "" }
            )
        }
    }
}
