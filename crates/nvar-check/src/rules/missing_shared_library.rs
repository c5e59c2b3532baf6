//! The loader cannot find a library, or finds one without a version that is needed.

use std::path::PathBuf;

use bstr::BString;
use indexmap::IndexMap;
use nvar_input::{Location, Reference, UndefinedHostSymbol};
use nvar_link::{LoadFailure, MissingLibrary, MissingVersion};

use super::context::Context;
use crate::outcome::Stage;
use crate::wording::directory;
use crate::{Code, Facts, Finding, Subject, file_name, list};

pub(crate) const UNVERSIONED_RELR: &str = "unversioned-relr";

pub(super) fn explain<'a>(context: &Context<'a>, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let mut findings: Vec<_> =
        context.outcome.libraries.iter().map(|library| not_found(context, library, needs)).collect();
    let mut by_library: IndexMap<_, Vec<_>> = IndexMap::new();
    for missing in &context.outcome.versions {
        by_library.entry(&missing.library).or_default().push(missing);
    }
    findings.extend(by_library.values().map(|versions| too_old(context, versions, needs)));
    findings
}

fn not_found<'a>(context: &Context<'a>, library: &MissingLibrary, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Finding {
    let name = &library.name;
    let is_to_blame =
        |path: &&PathBuf| matches!(&library.failure, LoadFailure::Unusable(error) if error.location.file == **path);
    let copies: Vec<_> =
        context.found.files.iter().filter(|path| file_name(path) == *name && !is_to_blame(path)).collect();
    let follows = |need: &mut &'a UndefinedHostSymbol| {
        need.versioned_by.as_ref() == Some(name)
            || context.usable_definitions(need).any(|definition| copies.contains(&&definition.source.location.file))
    };
    let cause = match &library.failure {
        LoadFailure::NotFound => format!("the loader cannot find {name}"),
        LoadFailure::Unusable(error) => format!("the loader cannot use {error}"),
        LoadFailure::NoInterpreter => format!("the program's interpreter {name} does not exist"),
        LoadFailure::UnversionedRelr(_) => {
            format!("glibc cannot load {name}, which has DT_RELR and does not need GLIBC_ABI_DT_RELR")
        }
        LoadFailure::ExecutableStack(_) => format!("glibc will not load {name}, which needs an executable stack"),
    };
    let mut finding = context.finding(Code::MissingSharedLibrary, cause.clone(), needs.extract_if(.., follows));
    finding.stage = Stage::Load;
    let own = Subject {
        message: cause,
        library: Some(name.clone()),
        referenced_by: library.needed_by.iter().map(reference).collect(),
        defined_in: copies.iter().map(Location::file).collect(),
        ..Subject::default()
    };
    finding.subjects.insert(0, own);
    match &library.failure {
        LoadFailure::NotFound => {}
        LoadFailure::Unusable(error) => return finding.fix(format!("rebuild or remove {}", error.location)),
        LoadFailure::NoInterpreter => {
            return finding
                .note("the kernel will not start the program, and a shell says that it is not found")
                .fix("link it again with this system's --dynamic-linker, or install that loader");
        }
        LoadFailure::UnversionedRelr(file) => {
            return finding
                .about(Facts::new(UNVERSIONED_RELR).file(file))
                .fix("link it with -z pack-relative-relocs in place of --pack-dyn-relocs=relr, or with neither");
        }
        LoadFailure::ExecutableStack(file) => {
            return finding
                .about(Facts::new("executable-stack").file(file))
                .note("from glibc 2.41, dlopen does not make the stack executable")
                .note("one object without a .note.GNU-stack section is enough to mark a library so")
                .fix("link it with -Wl,-z,noexecstack")
                .fix("if it does run code on the stack, start the program with GLIBC_TUNABLES=glibc.rtld.execstack=2");
        }
    }
    let searched = library.searched.iter().map(|directory| directory.display().to_string());
    let finding =
        finding.note(format!("it looks in {}", list(searched.chain(["the system's directories".to_owned()]))));
    match copies.first() {
        Some(copy) => finding.notes(context.provider_notes(copy)).fix(format!(
            "add {} to LD_LIBRARY_PATH, or to the RUNPATH of {}",
            directory(copy),
            list(library.needed_by.iter().map(|user| file_name(user)))
        )),
        None if name.starts_with(b"libcuda.so") => finding.fix("install the NVIDIA driver, which brings this library"),
        None => finding.fix("install it, or add its directory to LD_LIBRARY_PATH; --search DIR looks for it"),
    }
}

fn too_old<'a>(
    context: &Context<'a>,
    missing: &[&MissingVersion],
    needs: &mut Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let library = &missing[0].library;
    let is_missing = |version: &BString| missing.iter().any(|missing| missing.version == *version);
    let cause = format!("{} lacks version {}", library.display(), list(missing.iter().map(|missing| &missing.version)));
    let mut finding = context.finding(
        Code::MissingSymbolVersion,
        cause,
        needs.extract_if(.., |need| need.version.as_ref().is_some_and(is_missing)),
    );
    finding.stage = Stage::Load;
    let subject = |missing: &&MissingVersion| Subject {
        message: format!("{} lacks version {}", library.display(), missing.version),
        library: Some(file_name(library).into()),
        version: Some(missing.version.clone()),
        referenced_by: vec![reference(&missing.needed_by)],
        ..Subject::default()
    };
    finding.subjects.splice(0..0, missing.iter().map(subject));
    let users = list(missing.iter().map(|missing| file_name(&missing.needed_by)));
    finding
        .fix(format!("put the {} that {users} was linked with first in LD_LIBRARY_PATH", file_name(library)))
        .fix(format!("link {users} again, with this one"))
}

fn reference(file: &PathBuf) -> Reference {
    Reference { location: Location::file(file), from: None }
}
