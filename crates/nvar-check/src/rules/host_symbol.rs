//! Explains the undefined host symbols that no more specific rule has taken.

use std::path::PathBuf;

use nvar_formats::IndexMap;
use nvar_input::known_libraries::{Family, KnownLibrary, is_stub_library};
use nvar_input::{Role, UndefinedHostSymbol, directory_of};
use nvar_link::HostLink;

use super::context::Context;
use super::{host_near_miss, version_skew};
use crate::library_advice::link_option;
use crate::markup::{BECAUSE, list, symbol_name};
use crate::outcome::Stage;
use crate::providers::choose;
use crate::search::Source;
use crate::unresolved::Host;
use crate::wording::{file_names, host_link_of, library_name, link_flags, referring_files};
use crate::{Code, Finding, FixAction, file_name};

pub(super) fn explain<'a>(context: &Context<'a>, undefs: Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let definitions = |undef: &UndefinedHostSymbol, is_exported: bool| {
        let matching =
            context.host_definitions(&undef.symbol).filter(move |definition| definition.is_exported == is_exported);
        matching.map(|definition| &definition.source)
    };
    let is_here = |source: &&Source| source.is_part_of(context.outcome);
    // A stub can be linked, but it cannot replace a library that is loaded.
    let is_useless_stub = |source: &Source| {
        is_stub_library(&source.location.file)
            && context.host_link.is_none()
            && version_skew::used_instead_of(context, source).is_some()
    };
    let hidden_here = choose(undefs, |undef| context.hiding_inputs(undef));
    let usable = choose(hidden_here.rest, |undef| {
        let sources = context
            .usable_definitions(undef)
            .map(|definition| &definition.source)
            .filter(|source| source.role != Role::Program && !is_useless_stub(source));
        let mut sources = Vec::from_iter(sources);
        // Another copy of an input is likelier to be the one that was meant than any other library.
        sources.sort_by_key(|source| context.namesake(source).is_none());
        sources
    });
    let other_version = choose(usable.rest, |undef| definitions(undef, true).filter(is_here).collect());
    // Every binary with a static runtime has hidden copies of its functions, which were never meant for others.
    let hidden = choose(other_version.rest, |undef| {
        definitions(undef, false).filter(|_| KnownLibrary::of_symbol(&undef.symbol).is_none()).collect()
    });

    let mut findings = Vec::new();
    findings.extend(
        usable.supplied.into_values().map(|(source, undefs)| not_linked(context, source, undefs).leading_with(source)),
    );
    findings.extend(
        other_version.supplied.into_values().map(|(source, undefs)| under_other_version(context, source, undefs)),
    );
    let all_hidden = hidden_here.supplied.into_values().chain(hidden.supplied.into_values());
    findings.extend(all_hidden.map(|(source, undefs)| not_exported(context, source, undefs)));
    let mut rest = hidden.rest;
    findings.extend(host_near_miss::explain(context, &mut rest));
    let mut by_library: IndexMap<_, Vec<_>> = IndexMap::default();
    for undef in rest {
        let definer = version_skew::expected_definer(context, undef);
        // A library that is there and should not define the symbol is not the one that is missing.
        let is_absent = |known: &&KnownLibrary| !context.outcome.files.values().any(|file| known.has_file(file));
        let absent = KnownLibrary::of_symbol(&undef.symbol).filter(|known| definer.is_none() && is_absent(known));
        by_library.entry((definer, absent)).or_default().push(undef);
    }
    findings.extend(by_library.into_iter().map(|(key, undefs)| match key {
        (Some(definer), _) => version_skew::lacking(context, definer, undefs),
        (None, Some(known)) => well_known_not_linked(context, known, undefs),
        (None, None) => not_found(context, undefs),
    }));
    findings
}

fn not_linked<'a>(context: &Context<'a>, source: &Source, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let file = &source.location.file;
    if let Some(taken) = version_skew::used_instead_of(context, source) {
        return version_skew::hidden_copy(context, taken, source, undefs);
    }
    // Where the driver already searches, a well-known library needs only its usual option.
    let is_added = |link: &HostLink| {
        let has_it = |directories: &[PathBuf]| directories.iter().any(|own| own == directory_of(file));
        has_it(&link.search_path) && !has_it(&link.directories)
    };
    let known = KnownLibrary::of_file(file)
        .filter(|known| known.link == library_name(file) && known.family != Family::Framework);
    if let Some(known) = known.filter(|_| context.host_link.is_some_and(is_added)) {
        return well_known_not_linked(context, known, undefs);
    }
    let finding =
        context.finding(Code::UndefinedHostSymbol, format!("{} is not linked", file_name(file)), undefs.clone());
    link_with(context, finding, &link_flags(file), &undefs)
        .notes(context.notes_on_file(file))
        .changing(FixAction::LinkHostCode(file.clone()))
}

fn under_other_version<'a>(context: &Context<'a>, source: &Source, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let (users, name) = (referring_files(undefs.iter().copied()), file_name(&source.location.file));
    let user_names = file_names(users.clone());
    context
        .finding(
            Code::MissingSymbolVersion,
            format!("{} has the symbol with a different version", source.location),
            undefs,
        )
        .fix_by_building(
            users,
            format!("relink {user_names} against this {name}"),
            &format!("that works with this {name}"),
        )
        .fix(format!("load the {name} that {user_names} was linked with"))
}

fn not_exported<'a>(context: &Context<'a>, source: &Source, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let is_of_device = |undef: &&UndefinedHostSymbol| {
        context
            .host_definitions(&undef.symbol)
            .any(|definition| definition.source.location == source.location && definition.is_device_shadow)
    };
    const EXPORTING: &str = "that exports the symbol";
    let (are_of_device, location) = (undefs.iter().all(is_of_device), &source.location);
    let finding = |cause| context.finding(Code::HiddenSymbol, cause, undefs.iter().copied());
    if are_of_device && source.role.is_linked() {
        let cause = format!("{location} hides the kernel or device variable{BECAUSE}CUDA 13 does so by default");
        let fix = "compile it and its users with -device-entity-has-hidden-visibility=false";
        return finding(cause).fix_by_building([&location.file], fix, EXPORTING);
    }
    if are_of_device {
        let cause = format!("{location} makes the kernel local{BECAUSE}CUDA 13 does so for template instances");
        let fix = "compile it and its users with -static-global-template-stub=false, or with -rdc=true";
        return finding(cause).fix_by_building([&location.file], fix, EXPORTING);
    }
    let fix = match source.role {
        Role::Program => "link the program with -Wl,--export-dynamic, and give the symbol default visibility",
        _ => "give the symbol external linkage and default visibility",
    };
    finding(format!("{location} defines the symbol, but does not export it"))
        .note("static, -fvisibility=hidden, a version script and --exclude-libs all hide symbols")
        .fix_by_building([&location.file], fix, EXPORTING)
}

fn well_known_not_linked<'a>(
    context: &Context<'a>,
    library: &'static KnownLibrary,
    undefs: Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let name = library.link.filter(|_| library.family != Family::Framework);
    let cause = match name {
        // Of a link that was not simulated, nvar does not see the libraries that its driver adds.
        _ if context.outcome.is_from_log => format!("{} is not linked, or is of another release", library.title),
        Some(name) => format!("lib{name} is not linked{BECAUSE}the symbols belong to {}", library.title),
        None => format!("{} is not linked", library.title),
    };
    let finding = context.finding(Code::UndefinedHostSymbol, cause, undefs.clone()).note_if(
        library.family == Family::Driver
            && !undefs.iter().any(|undef| context.usable_definitions(undef).next().is_some()),
        "a machine without the driver links the stub in the toolkit's lib64/stubs, which needs its own -L",
    );
    link_with(context, finding, &link_option(library), &undefs).changing(name.map(FixAction::LinkRuntime))
}

fn not_found<'a>(context: &Context<'a>, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let users = referring_files(undefs.iter().copied());
    let user_names = file_names(users.clone());
    let similar = undefs.iter().find_map(|undef| context.found.near_misses.get(&undef.symbol));
    let similar =
        similar.map(|miss| format!("{} defines the similar {}", miss.source.location, symbol_name(&miss.symbol)));
    let owners = undefs.iter().filter_map(|undef| context.found.namespace_owners.get(&undef.symbol));
    let owners = file_names(owners.filter(|owner| !users.contains(owner) && file_name(owner).contains(".so")));
    let cause = format!("no definition found for symbols that {user_names} uses");
    let mut finding = context.finding(Code::UndefinedHostSymbol, cause, undefs).notes(similar);
    let is_load = context.outcome.stage == Stage::Load && context.host_link.is_none();
    let missing = list(context.outcome.libraries.iter().map(|library| &library.name));
    if !missing.is_empty() {
        finding = finding.note(format!("{missing} was not found, and may define them"));
    } else if !owners.is_empty() {
        let note =
            format!("{owners} has the rest of that namespace, so {user_names} may be built for another release of it");
        let fix = format!("rebuild {user_names} against this {owners}");
        finding = finding.note(note).fix_by_building(users.clone(), fix, "that matches the libraries that it loads");
    } else if is_load && context.outcome.load.as_ref().is_none_or(|load| load.host == Host::Itself) {
        finding =
            finding.note("a plugin may rely on the program that loads it; any other binary must link what it needs");
    }
    let fix = "add the library or object that defines them to the host link; nvar can look for one with --search DIR";
    if is_load {
        finding.fix_by_building(users, fix, "that matches the libraries that it loads")
    } else {
        finding.fix(fix)
    }
}

/// Adds the fix of linking with `flags`. A prebuilt binary that fails to load cannot be relinked.
fn link_with(context: &Context, finding: Finding, flags: &str, undefs: &[&UndefinedHostSymbol]) -> Finding {
    let users = referring_files(undefs.iter().copied());
    let fix = format!("add {flags} to {}", host_link_of(users.clone()));
    if context.outcome.stage != Stage::Load || context.host_link.is_some() {
        return finding.fix(fix);
    }
    finding.fix_by_building(users, fix, &format!("that links its dependencies, or link your program with {flags}"))
}
