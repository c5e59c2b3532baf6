//! Explains the undefined host symbols that no more specific rule has taken.

use indexmap::IndexMap;
use nvar_input::{Role, UndefinedHostSymbol};

use super::context::Context;
use crate::markup::{BECAUSE, list};
use crate::outcome::Stage;
use crate::providers::choose;
use crate::search::Source;
use crate::wording::{directory, discard, file_names, host_link_of, link_flags, referring_files};
use crate::{Code, Finding, FixAction, file_name};

pub(super) fn explain<'a>(context: &Context<'a>, undefs: Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let definitions = |undef: &UndefinedHostSymbol, is_exported: bool| {
        let matching =
            context.host_definitions(&undef.symbol).filter(move |definition| definition.is_exported == is_exported);
        matching.map(|definition| &definition.source)
    };
    let is_here = |source: &&Source| source.is_part_of(context.outcome);
    let hidden_here = choose(undefs, |undef| context.hiding_inputs(undef));
    let usable = choose(hidden_here.rest, |undef| {
        context
            .usable_definitions(undef)
            .map(|definition| &definition.source)
            .filter(|source| source.role != Role::Program)
            .collect()
    });
    let other_version = choose(usable.rest, |undef| definitions(undef, true).filter(is_here).collect());
    // Every binary with a static GPU runtime has hidden copies of its functions, which were never meant for others.
    let hidden = choose(other_version.rest, |undef| {
        definitions(undef, false).filter(|_| undef.symbol.runtime_library().is_none()).collect()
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
    let mut by_runtime: IndexMap<_, Vec<_>> = IndexMap::new();
    for undef in hidden.rest {
        by_runtime.entry(undef.symbol.runtime_library()).or_default().push(undef);
    }
    findings.extend(by_runtime.into_iter().map(|(runtime, undefs)| not_found(context, runtime, undefs)));
    findings
}

fn not_linked<'a>(context: &Context<'a>, source: &Source, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let file = &source.location.file;
    if let Some(namesake) = context.namesake(source) {
        let cause = format!("{} lacks symbols that {} defines", namesake.display(), file.display());
        let fix = format!("{}, or put {} first in the library path", discard(namesake), directory(file));
        let change = FixAction::UseHiddenCopy { used: namesake.clone(), hidden: file.clone() };
        return context.finding(Code::UndefinedHostSymbol, cause, undefs).fix(fix).changing(change);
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

fn not_found<'a>(
    context: &Context<'a>,
    runtime: Option<&'static str>,
    undefs: Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    if let Some(library) = runtime {
        let finding = context.finding(Code::UndefinedHostSymbol, format!("lib{library} is not linked"), undefs.clone());
        return link_with(context, finding, &format!("-l{library}"), &undefs).changing(FixAction::LinkRuntime(library));
    }
    let users = referring_files(undefs.iter().copied());
    let cause = format!("no definition found for symbols that {} uses", file_names(users.clone()));
    let mut finding = context.finding(Code::UndefinedHostSymbol, cause, undefs);
    let is_load = context.outcome.stage == Stage::Load && context.host_link.is_none();
    let missing = list(context.outcome.libraries.iter().map(|library| &library.name));
    if !missing.is_empty() {
        finding = finding.note(format!("{missing} was not found, and may define them"));
    } else if is_load {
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
