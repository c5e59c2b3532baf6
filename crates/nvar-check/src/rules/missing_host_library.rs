//! Explains an undefined `__fatbinwrap<id>`. A device link refers to that symbol for each module, and the module's host
//! code defines it.

use nvar_input::{Role, UndefinedHostSymbol};

use super::context::{Context, UndefinedModule, remove_module_symbols};
use crate::markup::{BECAUSE, list};
use crate::providers::choose;
use crate::wording::{self, host_link_of, link_flags, referring_files};
use crate::{Code, Finding, FixAction, file_name};

pub(super) fn explain<'a>(context: &Context<'a>, undefs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let hosts = |undef: &'a UndefinedHostSymbol, id: &_, is_exported: bool| -> Vec<_> {
        let definitions =
            context.host_definitions(&undef.symbol).filter(|definition| definition.is_exported == is_exported);
        definitions
            .map(|definition| &definition.source)
            .filter(|source| source.role != Role::Program && context.hosts(&source.real_path, id))
            .collect()
    };
    let is_only_hidden = |undef, id: &_| hosts(undef, id, true).is_empty() && !hosts(undef, id, false).is_empty();
    let wrappers = remove_module_symbols(undefs, |undef, symbol| {
        symbol.wrapped().filter(|id| !is_only_hidden(undef, id) && context.hiding_inputs(undef).is_empty())
    });
    let (runtime, wrappers): (Vec<_>, Vec<_>) = wrappers.into_iter().partition(|(_, id)| id.is_device_runtime());
    let choice = choose(wrappers, |(undef, id)| hosts(undef, id, true));

    let mut findings = Vec::new();
    for (source, undefs) in choice.supplied.values() {
        let file = &source.location.file;
        let cause = format!(
            "{} is not linked{BECAUSE}the device link uses {}, whose host code is in it",
            file_name(file),
            wording::modules(undefs)
        );
        let fix = format!("add {} to {}", link_flags(file), host_link(undefs));
        let finding = finding(context, cause, undefs).leading_with(source).notes(context.notes_on_file(file));
        findings.push(finding.fix(fix).changing(FixAction::LinkHostCode(file.clone())));
    }
    if !choice.rest.is_empty() {
        findings.push(without_provider(context, &choice.rest));
    }
    if !runtime.is_empty() {
        let cause = "libcudadevrt.a is not linked, but the device link uses it".to_owned();
        let fix = format!("add -lcudadevrt to {}, after the device-link object", host_link(&runtime));
        let archive = context.usable_definitions(runtime[0].0).find(|found| found.source.role == Role::Member);
        let change = archive.map(|found| FixAction::LinkHostCode(found.source.location.file.clone()));
        findings.push(finding(context, cause, &runtime).fix(fix).changing(change));
    }
    findings
}

fn without_provider<'a>(context: &Context<'a>, undefs: &[UndefinedModule<'a>]) -> Finding {
    let modules = wording::modules(undefs);
    let copies: Vec<_> = undefs
        .iter()
        .flat_map(|(undef, _)| context.usable_definitions(undef))
        .map(|definition| definition.source.location.file.display())
        .collect();
    let note = format!(
        "a device-only copy in {} also defines the symbol; with that the link passes, but the kernels never register",
        list(&copies)
    );
    let cause = format!("the host code of {modules} is not linked{BECAUSE}the device link uses its device code");
    finding(context, cause, undefs).note_if(!copies.is_empty(), note).fix(format!(
        "add the library built from {modules} to {}; nvar can look for it with --search DIR",
        host_link(undefs)
    ))
}

fn finding<'a>(context: &Context<'a>, cause: String, undefs: &[UndefinedModule<'a>]) -> Finding {
    context.finding(Code::MissingHostLibrary, cause, undefs.iter().map(|&(undef, _)| undef))
}

fn host_link(undefs: &[UndefinedModule]) -> String {
    host_link_of(referring_files(undefs.iter().map(|&(undef, _)| undef)))
}
