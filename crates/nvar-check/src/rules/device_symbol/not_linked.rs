//! Explains undefined device symbols that a file would define, if the link used that file.

use std::path::Path;

use nvar_formats::OffloadKind;
use nvar_input::UndefinedDeviceSymbol;
use nvar_link::{DEVICE_RUNTIME, LibrarySearch};

use super::{definitions, finding, offload_kind, with_non_rdc_inputs};
use crate::markup::{BECAUSE, list};
use crate::rules::context::Context;
use crate::search::DeviceDefinition;
use crate::wording::{device_linker, directory, discard, library_name, link_flags, shell_arg};
use crate::{Finding, FixAction, file_name};

/// Builds pass these libraries to every link, and none of them has the user's device code.
const HOST_LIBRARIES: [&str; 13] = [
    "amdhip64",
    "c",
    "m",
    "dl",
    "rt",
    "pthread",
    "stdc++",
    "gomp",
    "cuda",
    "cudart",
    "cudart_static",
    "culibos",
    DEVICE_RUNTIME,
];

pub(super) fn explain(context: &Context, found: &DeviceDefinition, undefs: &[&UndefinedDeviceSymbol]) -> Finding {
    let file = &found.source.location.file;
    let (name, path) = (file_name(file), shell_arg(file.display()));
    let linker = device_linker(context.link);
    let host_library = context.existing_host_library(file).unwrap_or_else(|| "its host code".to_owned());
    let add = match offload_kind(context, undefs[0]) {
        None | Some(OffloadKind::Hip) => {
            format!("add {} to the device link, and {host_library} to the host link", flags(context, file))
        }
        _ => format!("add {} to the link", flags(context, file)),
    };
    let candidates = undefs.iter().flat_map(|undef| definitions(context, undef));
    let shared = candidates
        .map(|found| &found.source)
        .find(|source| source.role.is_linked() && source.is_part_of(context.outcome));
    let mut for_host_linker = context.link.into_iter().flat_map(|link| &link.for_host_linker);
    let (cause, fix) = match (
        context.namesake(&found.source),
        context.link.and_then(|link| link.fruitless_search_for(file)),
    ) {
        (Some(namesake), _) => {
            let cause =
                format!("{} is stale{BECAUSE}it lacks device code that {} has", namesake.display(), file.display());
            return finding(context, cause, undefs)
                .fix(format!("{}, or link {path} instead", discard(namesake)))
                .changing(FixAction::UseHiddenCopy { used: namesake.clone(), hidden: file.clone() });
        }
        (_, Some(LibrarySearch { name: library, shared: Some(shared), .. })) => (
            format!(
                "-l{library} finds {} instead of {name}{BECAUSE}{linker} takes no device code from a shared library",
                shared.display()
            ),
            format!("pass the archive by its path: {path}"),
        ),
        (_, Some(search)) if search.name.starts_with(b":") && offload_kind(context, undefs[0]).is_none() => {
            (format!("nvlink does not support -l{}, and silently ignores it", search.name), add)
        }
        (_, Some(search)) => (
            format!("{name} is not on the library search path{BECAUSE}{linker} silently ignores -l{}", search.name),
            format!("add -L{}", directory(file)),
        ),
        (_, None) if for_host_linker.any(|other| other.file_name() == file.file_name()) => (
            format!("only the host linker gets {name}{BECAUSE}nvlink does not see what follows -Xlinker or -Wl,"),
            format!("pass {path} to nvcc directly too"),
        ),
        (_, None) => match shared {
            Some(shared) if context.link.is_some() => (
                format!("the device link needs {name}{BECAUSE}it cannot read the shared library {}", shared.location),
                add,
            ),
            _ => (format!("the device link needs {name}, which is not an input"), add),
        },
    };
    with_non_rdc_inputs(context, finding(context, cause, undefs).notes(context.notes_on_file(file)).fix(fix))
        .changing(FixAction::LinkDeviceCode(file.clone()))
}

/// Returns the flags that link an archive. That is its path if a `libX.so` exists, because nvlink and clang's new
/// driver take nothing for `-lX` once they find the shared library, even beside `libX.a`.
fn flags(context: &Context, file: &Path) -> String {
    let shared = file.with_extension("so");
    let is_searched = context
        .link
        .is_some_and(|link| link.directories.iter().any(|directory| Some(directory.as_path()) == file.parent()));
    match library_name(file) {
        _ if context.found.files.iter().any(|other| other.file_name() == shared.file_name()) => {
            shell_arg(file.display())
        }
        Some(name) if is_searched => format!("-l{}", shell_arg(name)),
        _ => link_flags(file),
    }
}

/// Adds notes on the `-l` flags that gave the link nothing, since one of them may have been meant to define the
/// symbols.
pub(super) fn with_ignored_libraries(context: &Context, mut finding: Finding) -> Finding {
    let is_ignored =
        |search: &&LibrarySearch| search.linked().is_none() && !HOST_LIBRARIES.iter().any(|name| search.name == *name);
    let ignored = context.link.into_iter().flat_map(|link| &link.libraries).filter(is_ignored);
    let (shared, missing): (Vec<_>, Vec<_>) = ignored.partition(|search| search.shared.is_some());
    let flags = |searches: &[&LibrarySearch]| list(searches.iter().map(|search| format!("-l{}", search.name)));
    let linker = device_linker(context.link);
    if !missing.is_empty() {
        let archives = list(missing.iter().map(|search| format!("lib{}.a", search.name)));
        finding = finding
            .note(format!(
                "{linker} silently ignores {}: {archives} is not on the library search path",
                flags(&missing)
            ))
            .fix(format!("if {archives} has the definition, add its directory with -L"));
    }
    if !shared.is_empty() {
        finding = finding.note(format!("{} finds a shared library, from which {linker} takes nothing", flags(&shared)));
    }
    finding
}
