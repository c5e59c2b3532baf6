//! Reports the shared libraries that need an executable stack, with the device archives that gave them one.
//!
//! `objcopy -j` drops `.note.GNU-stack`, and GNU ld takes an object without it to need an executable stack. glibc refuses to
//! `dlopen` such a library from 2.41 on, so it is a warning even where it loads today.

use std::path::PathBuf;

use hashbrown::HashMap;
use nvar_formats::IndexSet;
use nvar_formats::cuda::ModuleId;
use nvar_formats::elf::STACK_NOTE;
use nvar_gpu::ModuleIds;
use nvar_input::{FileSystem, Location, Reference, Unit, map_in_order};

use crate::markup::{BECAUSE, list};
use crate::wording::file_names;
use crate::{Code, Finding, FixAction, Stage, Subject, file_name};

/// The cause in `Facts` of a library that this machine's glibc refuses.
pub(crate) const REFUSED: &str = "executable-stack";
pub(crate) const USUAL_CAUSE: &str =
    "one object without a .note.GNU-stack section gives the whole library an executable stack";
const CONSEQUENCE: &str =
    "glibc 2.41 and later refuse to dlopen a library that needs one, or a plugin that uses such a library";

/// Adds the findings for `libraries`. One that `findings` already shows to be refused only gets its cause there. `archives`
/// lists the device archives to search, which is needed only if a library has a device-only copy of a module.
pub(crate) fn add_findings(
    files: &dyn FileSystem,
    libraries: &[PathBuf],
    archives: impl FnOnce() -> Vec<PathBuf>,
    findings: &mut Vec<Finding>,
) {
    let units = |path: &PathBuf| {
        files.read(path).ok().and_then(|bytes| Unit::all_in(files, path, bytes).ok()).unwrap_or_default()
    };
    let device_only = |library: &PathBuf| {
        let ModuleIds { modules, hosted, .. } =
            units(library).first().and_then(|unit| ModuleIds::of(unit).ok()).unwrap_or_default();
        Vec::from_iter(modules.into_iter().filter(|id| !hosted.contains(id)))
    };
    let copies = map_in_order(libraries, device_only);
    let archives = if copies.iter().all(Vec::is_empty) { Vec::new() } else { archives() };
    let mut without_note: HashMap<ModuleId, Location> = HashMap::new();
    for unit in archives.iter().flat_map(units) {
        if unit
            .elf()
            .is_ok_and(|elf| elf.is_some_and(|elf| elf.sections().iter().all(|section| section.name != STACK_NOTE)))
        {
            for id in ModuleIds::of(&unit).unwrap_or_default().modules {
                without_note.entry(id).or_insert_with(|| unit.location.clone());
            }
        }
    }
    let mut from_archives = Vec::new();
    for (library, ids) in libraries.iter().zip(copies) {
        let members = Vec::from_iter(ids.iter().filter_map(|id| without_note.get(id)).cloned());
        let is_refusal =
            |finding: &&mut Finding| finding.facts.cause == REFUSED && finding.facts.files.contains(library);
        match findings.iter_mut().find(is_refusal) {
            Some(refusal) => {
                refusal.notes.extend((!members.is_empty()).then(|| format!("here that is {}", list(&members))))
            }
            None if members.is_empty() => findings.push(of_unknown_cause(library)),
            None => from_archives.push((library, members)),
        }
    }
    if !from_archives.is_empty() {
        findings.push(of_device_only_objects(&from_archives));
    }
}

/// Returns the one finding for libraries that link device-only objects without the note, each with those objects.
pub(crate) fn of_device_only_objects(libraries: &[(&PathBuf, Vec<Location>)]) -> Finding {
    let archives = IndexSet::from_iter(libraries.iter().flat_map(|(_, members)| members).map(|member| &member.file));
    let cause = format!(
        "{} {} an executable stack{BECAUSE}the device-only code in {} has no {STACK_NOTE} section",
        file_names(libraries.iter().map(|&(library, _)| library)),
        if libraries.len() == 1 { "gets" } else { "get" },
        file_names(archives)
    );
    let subjects = libraries.iter().map(|(library, members)| subject(library, members));
    Finding::new(Code::ExecutableStack, Stage::Load, cause, subjects.collect())
        .note(CONSEQUENCE)
        .fix(format!("make the archives with nvar extract, or add -j {STACK_NOTE} to objcopy, and link again"))
        .fix("link with -Wl,-z,noexecstack")
        .changing(FixAction::KeepStackNote)
}

fn of_unknown_cause(library: &PathBuf) -> Finding {
    let name = file_name(library);
    Finding::new(
        Code::ExecutableStack,
        Stage::Load,
        format!("{name} needs an executable stack"),
        vec![subject(library, &[])],
    )
    .note(CONSEQUENCE)
    .note(USUAL_CAUSE)
    .fix_by_building([library], format!("link {name} with -Wl,-z,noexecstack"), "that needs no executable stack")
}

fn subject(library: &PathBuf, members: &[Location]) -> Subject {
    Subject {
        message: format!("{} needs an executable stack", file_name(library)),
        library: Some(file_name(library).into()),
        referenced_by: members.iter().map(|member| Reference { location: member.clone(), from: None }).collect(),
        defined_in: vec![Location::file(library)],
        ..Subject::default()
    }
}
