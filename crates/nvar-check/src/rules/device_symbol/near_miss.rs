//! Explains an undefined device symbol by a definition with a similar name, which its author may have meant.

use hashbrown::HashMap;
use nvar_input::{NameParts, Symbol, UndefinedDeviceSymbol, qualified_name};

use super::finding;
use crate::Finding;
use crate::markup::{marked_name, symbol_name};
use crate::near_miss::{Difference, instantiate};
use crate::rules::context::Context;
use crate::search::Exporter;

pub(super) fn explain(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Vec<Finding> {
    if undefs.is_empty() {
        return Vec::new();
    }
    let names: Vec<_> = undefs.iter().map(|undef| NameParts::of(&undef.symbol)).collect();
    let similar = context.found.exports.with_identifiers(names.iter().map(|name| name.identifier().as_bytes()));
    let parse = |(name, exporter)| (Symbol::new(name), NameParts::of(&Symbol::new(name)), exporter);
    let candidates: HashMap<_, Vec<_>> =
        similar.into_iter().map(|(identifier, all)| (identifier, all.into_iter().map(parse).collect())).collect();
    let mut findings = Vec::new();
    let mut names = names.iter();
    undefs.retain(|&undef| {
        let Some(name) = names.next() else { return true };
        let compared = candidates[name.identifier().as_bytes()]
            .iter()
            .filter_map(|(symbol, other, exporter)| Some((Difference::between(name, other)?, symbol, *exporter)));
        let explained = match compared
            .min_by_key(|&(difference, _, exporter)| (difference, !exporter.source.is_part_of(context.outcome)))
        {
            Some((difference, symbol, exporter)) => Some(describe(context, undef, difference, symbol, exporter)),
            None => name.is_template().then(|| never_instantiated(context, undef)),
        };
        let is_unexplained = explained.is_none();
        findings.extend(explained);
        is_unexplained
    });
    findings
}

fn describe(
    context: &Context,
    undef: &UndefinedDeviceSymbol,
    difference: Difference,
    other: &Symbol,
    exporter: &Exporter,
) -> Finding {
    let location = &exporter.source.location;
    if difference == Difference::TemplateArguments {
        return never_instantiated(context, undef).note(format!("{location} has {}", symbol_name(other)));
    }
    let (cause, fix) = difference.describe(&undef.symbol, other, location);
    let is_input = exporter.source.is_part_of(context.outcome);
    finding(context, cause, &[undef])
        .note_if(!is_input, format!("{} is not an input of the link either", location.file.display()))
        .fix(fix)
}

fn never_instantiated(context: &Context, undef: &UndefinedDeviceSymbol) -> Finding {
    let name = marked_name(&qualified_name(&undef.symbol));
    finding(context, format!("no instantiation found for the template {name}"), &[undef]).fix(instantiate(&name)).fix(
        format!("add the archive that instantiates {name} to the device link; nvar can look for one with --search DIR"),
    )
}
