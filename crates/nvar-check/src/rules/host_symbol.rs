//! Any other unresolved host symbol.

use indexmap::IndexMap;
use nvar_input::{Role, UndefinedHostSymbol};

use super::context::Context;
use crate::outcome::Stage;
use crate::providers::choose;
use crate::search::Source;
use crate::wording::{link_flags, users};
use crate::{Code, Finding, FixAction, file_name, list};

pub(super) fn explain<'a>(context: &Context<'a>, needs: Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let definitions = |need: &UndefinedHostSymbol, is_exported: bool| {
        let matching =
            context.host_definitions(&need.symbol).filter(move |definition| definition.is_exported == is_exported);
        matching.map(|definition| &definition.source)
    };
    let is_here = |source: &&Source| source.is_part_of(context.outcome);
    let hidden_here = choose(needs, |need| context.hiding_inputs(need));
    let usable = choose(hidden_here.rest, |need| {
        context
            .usable_definitions(need)
            .map(|definition| &definition.source)
            .filter(|source| source.role != Role::Program)
            .collect()
    });
    let other_version = choose(usable.rest, |need| definitions(need, true).filter(is_here).collect());
    let hidden = choose(other_version.rest, |need| definitions(need, false).collect());

    let mut findings = Vec::new();
    findings.extend(
        usable.supplied.into_values().map(|(source, needs)| not_linked(context, source, needs).leading_with(source)),
    );
    findings.extend(
        other_version.supplied.into_values().map(|(source, needs)| under_other_version(context, source, needs)),
    );
    let all_hidden = hidden_here.supplied.into_values().chain(hidden.supplied.into_values());
    findings.extend(all_hidden.map(|(source, needs)| not_exported(context, source, needs)));
    let mut by_runtime: IndexMap<_, Vec<_>> = IndexMap::new();
    for need in hidden.rest {
        by_runtime.entry(need.symbol.runtime_library()).or_default().push(need);
    }
    findings.extend(by_runtime.into_iter().map(|(runtime, needs)| not_found(context, runtime, needs)));
    findings
}

fn not_linked<'a>(context: &Context<'a>, source: &Source, needs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let file = &source.location.file;
    if let Some(namesake) = context.namesake(source) {
        let cause = format!("{} lacks what {} defines", namesake.display(), file.display());
        let fix =
            format!("rebuild or remove {}, or put the other's directory first in the library path", namesake.display());
        return context.finding(Code::UndefinedHostSymbol, cause, needs).fix(fix);
    }
    let fix = format!("add {} to the host link of {}", link_flags(file), users_of(&needs));
    context
        .finding(Code::UndefinedHostSymbol, format!("{} is not linked", file_name(file)), needs)
        .notes(context.provider_notes(file))
        .fix(fix)
        .changing(FixAction::LinkHostCode(file.clone()))
}

fn under_other_version<'a>(context: &Context<'a>, source: &Source, needs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let fix = format!(
        "link {} again with this {}, or load the one that it was linked with",
        users_of(&needs),
        file_name(&source.location.file)
    );
    context
        .finding(Code::MissingSymbolVersion, format!("{} has the symbol under another version", source.location), needs)
        .fix(fix)
}

fn not_exported<'a>(context: &Context<'a>, source: &Source, needs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let is_of_device = |need: &&UndefinedHostSymbol| {
        context
            .host_definitions(&need.symbol)
            .any(|definition| definition.source.location == source.location && definition.stands_for_device)
    };
    let (are_of_device, location) = (needs.iter().all(is_of_device), &source.location);
    let finding = |cause| context.finding(Code::HiddenSymbol, cause, needs.iter().copied());
    if are_of_device && source.role.is_linked() {
        return finding(format!("{location} hides the kernel or device variable, as CUDA 13 does by default"))
            .fix("compile it and its users with -device-entity-has-hidden-visibility=false");
    }
    if are_of_device {
        return finding(format!(
            "{location} keeps the kernel to itself, as CUDA 13 does with the instances of a template"
        ))
        .fix("compile it and its users with -static-global-template-stub=false, or with -rdc=true");
    }
    finding(format!("{location} defines the symbol, but does not export it"))
        .note("static, -fvisibility=hidden, a version script and --exclude-libs all do that")
        .fix(match source.role {
            Role::Program => "link the program with -Wl,--export-dynamic, and give the symbol default visibility",
            _ => "give the symbol external linkage and default visibility",
        })
}

fn not_found<'a>(context: &Context<'a>, runtime: Option<&str>, needs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let users = users_of(&needs);
    if let Some(library) = runtime {
        return context
            .finding(Code::UndefinedHostSymbol, format!("lib{library} is not linked"), needs)
            .fix(format!("add -l{library} to the host link of {users}"))
            .changing((library == "cudart").then_some(FixAction::LinkCudaRuntime));
    }
    let missing = &context.outcome.libraries;
    let note = match context.outcome.stage {
        _ if !missing.is_empty() => {
            Some(format!("{} may define it, and was not found", list(missing.iter().map(|library| &library.name))))
        }
        Stage::Load if context.host_link.is_none() => {
            Some("a plugin may count on the program that loads it; any other binary must link what it needs".to_owned())
        }
        _ => None,
    };
    context
        .finding(
            Code::UndefinedHostSymbol,
            format!("nothing that nvar looked at defines what is needed by {users}"),
            needs,
        )
        .notes(note)
        .fix("add the library or object that defines it to the host link; --search DIR looks for one")
}

fn users_of(needs: &[&UndefinedHostSymbol]) -> String {
    users(needs.iter().flat_map(|need| &need.referenced_by))
}
