//! A device link refers to a module's `__fatbinwrap<id>`, and the module's host code is not linked.

use nvar_input::{Role, UndefinedHostSymbol};

use super::context::{Context, ModuleNeed, take_module_needs};
use crate::providers::choose;
use crate::wording::{self, link_flags, users};
use crate::{Code, Finding, FixAction, file_name, list};

pub(super) fn explain<'a>(context: &Context<'a>, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let hosts = |need: &'a UndefinedHostSymbol, id: &_, is_exported: bool| -> Vec<_> {
        let definitions =
            context.host_definitions(&need.symbol).filter(|definition| definition.is_exported == is_exported);
        definitions
            .map(|definition| &definition.source)
            .filter(|source| source.role != Role::Program && context.hosts(&source.real_path, id))
            .collect()
    };
    let is_only_hidden = |need, id: &_| hosts(need, id, true).is_empty() && !hosts(need, id, false).is_empty();
    let wrappers = take_module_needs(needs, |need, symbol| {
        symbol.wrapped().filter(|id| !is_only_hidden(need, id) && context.hiding_inputs(need).is_empty())
    });
    let (runtime, wrappers): (Vec<_>, Vec<_>) = wrappers.into_iter().partition(|(_, id)| id.is_device_runtime());
    let choice = choose(wrappers, |(need, id)| hosts(need, id, true));

    let mut findings = Vec::new();
    for (source, needs) in choice.supplied.values() {
        let file = &source.location.file;
        let cause = format!(
            "{} is not linked, though the device link took the code of {}",
            file_name(file),
            wording::modules(needs)
        );
        let fix = format!("add {} to the host link of {}", link_flags(file), users_of(needs));
        let finding = finding(context, cause, needs).leading_with(source).notes(context.provider_notes(file));
        findings.push(finding.fix(fix).changing(FixAction::LinkHostCode(file.clone())));
    }
    if !choice.rest.is_empty() {
        findings.push(without_provider(context, &choice.rest));
    }
    if !runtime.is_empty() {
        let cause = "libcudadevrt.a is not linked, though the device link took its code".to_owned();
        findings.push(
            finding(context, cause, &runtime).fix(format!(
                "add -lcudadevrt to the host link of {}, after the device-link object",
                users_of(&runtime)
            )),
        );
    }
    findings
}

fn without_provider<'a>(context: &Context<'a>, needs: &[ModuleNeed<'a>]) -> Finding {
    let modules = wording::modules(needs);
    let copies: Vec<_> = needs
        .iter()
        .flat_map(|(need, _)| context.usable_definitions(need))
        .map(|definition| definition.source.location.file.display())
        .collect();
    let warning = format!(
        "a device-only copy in {} has the symbol too; with that the link passes, and the kernels never register",
        list(&copies)
    );
    finding(
        context,
        format!("the host code of {modules} is not linked, though the device link took its device code"),
        needs,
    )
    .notes((!copies.is_empty()).then_some(warning))
    .fix(format!(
        "add the library built from {modules} to the host link of {}; --search DIR looks for it",
        users_of(needs)
    ))
}

fn finding<'a>(context: &Context<'a>, cause: String, needs: &[ModuleNeed<'a>]) -> Finding {
    context.finding(Code::MissingHostLibrary, cause, needs.iter().map(|&(need, _)| need))
}

fn users_of(needs: &[ModuleNeed]) -> String {
    users(needs.iter().flat_map(|(need, _)| &need.referenced_by))
}
