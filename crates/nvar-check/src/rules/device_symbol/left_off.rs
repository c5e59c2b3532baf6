//! A file would supply the symbols, and the link does not take it.

use std::path::Path;

use nvar_formats::Platform;
use nvar_input::UndefinedDeviceSymbol;
use nvar_link::{DEVICE_RUNTIME, LibrarySearch};

use super::needs::{definitions, finding, platform, with_whole_programs};
use crate::rules::context::Context;
use crate::search::DeviceDefinition;
use crate::wording::{device_linker, directory, host_library_flag, library_name, link_flags, shell_arg};
use crate::{Finding, FixAction, file_name, list};

/// Builds hand these to every link, and none has device code.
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

pub(super) fn explain(context: &Context, found: &DeviceDefinition, needs: &[&UndefinedDeviceSymbol]) -> Finding {
    let file = &found.source.location.file;
    let (name, path) = (file_name(file), shell_arg(file.display()));
    let linker = device_linker(platform(needs[0]));
    let host_part = host_library_flag(file).unwrap_or_else(|| "its host code".to_owned());
    let add = format!("add {} to the device link, and {host_part} to the host link", flags(context, file));
    let offered = needs.iter().flat_map(|need| definitions(context, need));
    let shared =
        offered.map(|found| &found.source).find(|source| source.role.is_linked() && source.is_part_of(context.outcome));
    let (cause, fix) =
        match (context.namesake(&found.source), context.link.and_then(|link| link.fruitless_search_for(file))) {
            (Some(namesake), _) => {
                let namesake = namesake.display();
                let cause = format!("{namesake} is stale: it lacks device code that {} has", file.display());
                return finding(context, cause, needs)
                    .fix(format!("rebuild or remove {namesake}, or link {path} in its place"));
            }
            (_, Some(LibrarySearch { name: library, shared: Some(shared), .. })) => (
                format!(
                    "-l{library} finds {}, from which {linker} takes nothing, and then no {name} counts",
                    shared.display()
                ),
                format!("give the archive by its path: {path}"),
            ),
            (_, Some(search)) if search.name.starts_with(b":") && platform(needs[0]) == Platform::Cuda => {
                (format!("nvlink does not understand -l{}, and skips it in silence", search.name), add)
            }
            (_, Some(search)) => (
                format!("{name} is in no directory that {linker} searches, so it skips -l{} in silence", search.name),
                format!("add -L{}", directory(file)),
            ),
            (_, None) => match shared.filter(|_| context.link.is_some()) {
                Some(shared) => (
                    format!("the device link needs {name}: it cannot read the shared library {}", shared.location),
                    add,
                ),
                None => (format!("the device link needs {name}, which is not among the inputs"), add),
            },
        };
    with_whole_programs(context, finding(context, cause, needs).notes(context.provider_notes(file)).fix(fix))
        .changing(FixAction::LinkDeviceCode(file.clone()))
}

/// To nvlink and to clang's new driver, `-lX` gives nothing when it meets a `libX.so`, even beside `libX.a`.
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

/// Tells of the `-l` flags that gave nothing, one of which may have been meant to supply the symbols.
pub(super) fn with_fruitless_libraries(context: &Context, mut finding: Finding) -> Finding {
    let is_fruitless =
        |search: &&LibrarySearch| search.taken().is_none() && !HOST_LIBRARIES.iter().any(|name| search.name == *name);
    let fruitless = context.link.into_iter().flat_map(|link| &link.libraries).filter(is_fruitless);
    let (shared, missing): (Vec<_>, Vec<_>) = fruitless.partition(|search| search.shared.is_some());
    let flags = |searches: &[&LibrarySearch]| list(searches.iter().map(|search| format!("-l{}", search.name)));
    let linker = device_linker(context.link.map_or(Platform::Cuda, |link| link.toolchain.platform()));
    if !missing.is_empty() {
        let archives = list(missing.iter().map(|search| format!("lib{}.a", search.name)));
        finding = finding
            .note(format!(
                "{linker} skips {} in silence: no directory that it searches has {archives}",
                flags(&missing)
            ))
            .fix("if that is where it is defined, add its directory with -L");
    }
    finding.notes(
        (!shared.is_empty())
            .then(|| format!("for {} {linker} finds a shared library, and takes nothing", flags(&shared))),
    )
}
