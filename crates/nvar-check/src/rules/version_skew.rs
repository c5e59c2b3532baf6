//! Explains a library that is linked or loaded, and lacks symbols or symbol versions that another release of it has.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::IndexMap;
use nvar_input::known_libraries::{Family, KnownLibrary, is_stub_library, library_stem};
use nvar_input::{Location, NameParts, Reference, UndefinedHostSymbol};
use nvar_link::{LoadReason, LoadedLibrary, MissingVersion, SearchSource};

use super::context::Context;
use super::library_search::{rpath_that_found, why_linked, why_loaded};
use crate::fix::{LoadFix, replacement};
use crate::library_advice::{UPDATE_DRIVER, abi_option, age, history_notes, is_of_glibc};
use crate::markup::{BECAUSE, list, symbol_name};
use crate::near_miss::Difference;
use crate::outcome::Stage;
use crate::search::Source;
use crate::unresolved::Host;
use crate::wording::{directory, discard, file_names, referring_files, shell_arg};
use crate::{Code, Finding, FixAction, Subject, file_name};

/// The number of symbols of one finding whose near misses are shown.
const MAX_NEAR_MISSES: usize = 3;

/// Returns the input or loaded library that is another copy or version of `source`, and is used instead of it.
pub(crate) fn used_instead_of<'a>(context: &Context<'a>, source: &Source) -> Option<&'a PathBuf> {
    let file = &source.location.file;
    let other_version = || {
        let is_same = |other: &&PathBuf| library_stem(other) == library_stem(file);
        // glibc and GCC split some of their libraries between an archive and a shared library.
        KnownLibrary::of_file(file)
            .filter(|known| known.family != Family::Compiler && !source.is_part_of(context.outcome))?;
        context.outcome.files.values().find(is_same)
    };
    context.namesake(source).or_else(other_version)
}

/// Explains symbols that `better` defines, and that the copy `taken` lacks.
pub(super) fn hidden_copy<'a>(
    context: &Context<'a>,
    taken: &Path,
    better: &Source,
    undefs: Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let file = &better.location.file;
    let cause =
        format!("{} lacks symbols that another copy defines{BECAUSE}that copy is {}", taken.display(), file.display());
    let known = KnownLibrary::of_file(taken);
    let history = known.map(|known| history_notes(known, undefs.iter().map(|undef| &undef.symbol))).unwrap_or_default();
    let users = referring_files(undefs.iter().copied());
    let finding = context.finding(Code::UndefinedHostSymbol, cause, undefs).notes(history);
    with_better_copy(context, finding, taken, better, &users)
        .changing(FixAction::UseHiddenCopy { used: taken.to_owned(), hidden: file.clone() })
}

fn with_better_copy(context: &Context, finding: Finding, taken: &Path, better: &Source, users: &[&PathBuf]) -> Finding {
    let file = &better.location.file;
    let finding = finding.notes(why_taken(context, taken, users, Some(file)));
    if let Some(link) = context.host_link {
        let fix = replacement(taken, file, link)
            .map_or_else(|| format!("add -Wl,-rpath-link,{}", directory(file)), |(step, _)| step);
        return finding.fix(fix).fix(discard(taken));
    }
    let Some(load) = &context.outcome.load else {
        return finding.fix(format!("{}, or put {} first in the library path", discard(taken), directory(file)));
    };
    let simulated = context.found.load_fixes.get(&(load.binary.clone(), better.real_path.clone()));
    let describe = |fix: &LoadFix| match fix {
        LoadFix::RemoveFromLibraryPath(own) => format!("remove {} from LD_LIBRARY_PATH", shell_arg(own.display())),
        LoadFix::PutFirstInLibraryPath(own) => format!("put {} first in LD_LIBRARY_PATH", shell_arg(own.display())),
        LoadFix::Preload(own) => format!("run with LD_PRELOAD={}", shell_arg(own.display())),
    };
    // Preloading affects every child process, so it is left out where two other fixes work.
    finding.fixes(simulated.into_iter().flatten().take(2).map(describe)).fix(discard(taken))
}

fn loaded<'a>(context: &Context<'a>, file: &Path) -> Option<&'a LoadedLibrary> {
    context.outcome.loaded.iter().find(|library| library.file == file)
}

fn why_taken(context: &Context, taken: &Path, users: &[&PathBuf], better: Option<&Path>) -> Vec<String> {
    if let Some(link) = context.host_link {
        return vec![why_linked(link, taken, better)];
    }
    let Some(library) = loaded(context, taken) else { return Vec::new() };
    let rpath = rpath_that_found(library).map(|_| "LD_LIBRARY_PATH cannot override an RPATH".to_owned());
    why_loaded(context, library, users, better).into_iter().chain(rpath).collect()
}

/// Returns the linked or loaded file that should define a symbol, by the symbol's version or by its name.
pub(super) fn expected_definer<'a>(context: &Context<'a>, undef: &UndefinedHostSymbol) -> Option<&'a PathBuf> {
    let mut files = context.outcome.files.values();
    if let Some(name) = &undef.versioned_by {
        let by_soname =
            context.outcome.loaded.iter().find(|library| library.name == *name).map(|library| &library.file);
        return by_soname.or_else(|| files.find(|file| file_name(file) == *name));
    }
    let known = KnownLibrary::of_symbol(&undef.symbol)?;
    match (known.family, context.outcome.load.as_ref().map(|load| load.host)) {
        (Family::Python, Some(Host::Interpreter)) => files.next(),
        // A program may specialise the templates of `std`, and forget to define them.
        (Family::Compiler, _) if undef.version.is_none() && NameParts::of(&undef.symbol).is_template() => None,
        _ => files.find(|file| known.has_file(file)),
    }
}

/// Explains symbols that `taken` should define, where the search found no copy of it that does.
pub(super) fn lacking<'a>(context: &Context<'a>, taken: &Path, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let (users, symbols) = (referring_files(undefs.iter().copied()), || undefs.iter().map(|undef| &undef.symbol));
    let (user_names, name) = (file_names(users.clone()), file_name(taken));
    let known = KnownLibrary::of_symbol(&undefs[0].symbol);
    let near_misses =
        symbols().filter_map(|symbol| context.found.near_misses.get(symbol)).filter(|miss| miss.is_convincing);
    let near_misses = near_misses.map(|miss| format!("{} has {}", miss.source.location, symbol_name(&miss.symbol)));
    let finding = |cause| {
        let history = known.map(|known| history_notes(known, symbols())).unwrap_or_default();
        let mut finding = context.finding(Code::UndefinedHostSymbol, cause, undefs.iter().copied());
        // The search has found at most local symbols of these names.
        finding.subjects.iter_mut().for_each(|subject| subject.defined_in.clear());
        finding.facts.files.push(taken.to_owned());
        finding.notes(history).notes(near_misses.take(MAX_NEAR_MISSES))
    };
    let rebuild = |finding: Finding, what: &str| {
        let fix = format!("rebuild {user_names} against {what}");
        finding.fix_by_building(users.clone(), fix, &format!("that was made for {what}"))
    };
    if let Some(host) = known.filter(|known| matches!(known.family, Family::Framework | Family::Python)) {
        let title = host.title;
        let cause = format!(
            "{user_names} was built for another {title}{BECAUSE}the one at {} lacks its symbols",
            directory(taken)
        );
        let mut all = symbols().filter_map(|symbol| Some((symbol, context.found.near_misses.get(symbol)?)));
        let abi = all.find(|(_, miss)| miss.difference == Difference::StringAbi).map(|(symbol, miss)| {
            let [own, theirs] = [symbol, &miss.symbol].map(|name| abi_option(NameParts::of(name).string_abi()));
            format!("{user_names} was compiled with {own}, and this {title} with {theirs}")
        });
        let finding = finding(cause)
            .notes(abi)
            .notes(why_taken(context, taken, &users, None).into_iter().filter(|_| is_from_variable(context, taken)));
        return rebuild(finding, &format!("this {title}"))
            .fix(format!("use the {title} that {user_names} was built for"));
    }
    let age = known.map_or("not", |known| age(known, symbols()));
    let cause = format!(
        "{} lacks symbols that {user_names} uses{BECAUSE}it is {age} the one that {user_names} was built for",
        taken.display()
    );
    let finding = finding(cause).notes(why_taken(context, taken, &users, None));
    let finding = match known.filter(|known| known.family == Family::Driver) {
        Some(_) if is_stub_library(taken) => {
            finding.fix("link the stub of the toolkit whose headers the code was compiled with")
        }
        Some(_) => finding.fix(UPDATE_DRIVER),
        None => finding
            .fix(format!("{}; nvar can look for it with --search DIR", use_right_copy(context, taken, &user_names))),
    };
    rebuild(finding, &format!("this {name}"))
}

/// Whether `LD_LIBRARY_PATH` or `LD_PRELOAD` chose a library.
fn is_from_variable(context: &Context, file: &Path) -> bool {
    loaded(context, file).is_some_and(|library| {
        let source = library.found_in.as_ref().map(|&(step, _)| &library.searched[step].source);
        matches!(library.reason, LoadReason::Preloaded) || source == Some(&SearchSource::LibraryPath)
    })
}

fn use_right_copy(context: &Context, taken: &Path, users: &str) -> String {
    let right = format!("the {} that {users} was built for", file_name(taken));
    match loaded(context, taken) {
        _ if context.outcome.stage == Stage::HostLink => format!("link {right}"),
        Some(library) if rpath_that_found(library).is_some() => {
            format!("replace it with {right}, or name that in LD_PRELOAD")
        }
        _ => format!("install {right}, and make the loader find it first"),
    }
}

/// Returns a finding for each library that lacks symbol versions, and removes the symbols with those versions.
pub(super) fn missing_versions<'a>(context: &Context<'a>, undefs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let mut by_library: IndexMap<_, Vec<_>> = IndexMap::default();
    for missing in &context.outcome.versions {
        by_library.entry(&missing.library).or_default().push(missing);
    }
    by_library.values().map(|versions| too_old(context, versions, undefs)).collect()
}

fn too_old<'a>(
    context: &Context<'a>,
    missing: &[&MissingVersion],
    undefs: &mut Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let (library, versions) = (&missing[0].library, || missing.iter().map(|missing| &missing.version));
    let is_missing = |version: &BString| versions().any(|own| own == version);
    let own = Vec::from_iter(undefs.extract_if(.., |undef| undef.version.as_ref().is_some_and(is_missing)));
    let cause = format!("{} lacks version {}", library.display(), list(versions()));
    let mut finding =
        context.finding(Code::MissingSymbolVersion, cause, own.clone()).with_history_of_versions(versions());
    finding.stage = Stage::Load;
    let subject = |missing: &&MissingVersion| Subject {
        message: format!("{} lacks version {}", library.display(), missing.version),
        library: Some(file_name(library).into()),
        version: Some(missing.version.clone()),
        referenced_by: vec![Reference { location: Location::file(&missing.needed_by), from: None }],
        ..Subject::default()
    };
    finding.subjects.splice(0..0, missing.iter().map(subject));
    let (users, name) = (Vec::from_iter(missing.iter().map(|missing| &missing.needed_by)), file_name(library));
    let user_names = file_names(users.clone());
    let has_all = |source: &&Source| {
        own.iter().all(|undef| context.usable_definitions(undef).any(|each| each.source.real_path == source.real_path))
    };
    let definers = own.first().into_iter().flat_map(|undef| context.usable_definitions(undef)).map(|each| &each.source);
    let finding = match definers.filter(|source| context.namesake(source) == Some(library)).find(has_all) {
        _ if versions().any(|version| is_of_glibc(version)) => finding
            .note("another glibc cannot be put on the library path")
            .fix("run it on a newer system, or in a container of one"),
        Some(better) => with_better_copy(context, finding, library, better, &users),
        None => {
            finding.notes(why_taken(context, library, &users, None)).fix(use_right_copy(context, library, &user_names))
        }
    };
    finding.fix_by_building(
        users,
        format!("relink {user_names} against this {name}"),
        &format!("that works with this {name}"),
    )
}
