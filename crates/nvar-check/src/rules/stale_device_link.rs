//! A device link and a module stem from different builds of one source file, so their ids differ.

use indexmap::IndexMap;
use nvar_formats::cuda::ModuleSymbol;
use nvar_input::{Role, UndefinedHostSymbol};

use super::context::{Context, ModuleNeed};
use crate::search::ModuleHolder;
use crate::wording::{self, directory};
use crate::{Code, Finding, file_name};

pub(super) fn explain<'a>(context: &Context<'a>, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    // The two halves of one mismatch share their pair of files: the device link's, and the module's.
    let mut by_files: IndexMap<_, Vec<ModuleNeed>> = IndexMap::new();
    needs.retain(|&need| {
        let (Some(symbol), Some(user)) = (need.symbol.as_module_symbol(), need.referenced_by.first()) else {
            return true;
        };
        let Some(holder) = counterpart(context, &symbol) else { return true };
        let (files, id) = match symbol {
            ModuleSymbol::Register(id) => ((&holder.source.location, &user.location), id),
            ModuleSymbol::Wrapper(id) => ((&user.location, &holder.source.location), id),
        };
        by_files.entry(files).or_default().push((need, id));
        false
    });

    let mut findings = Vec::new();
    for ((device_link, module), needs) in by_files {
        let cause = format!(
            "the device link in {} was made from another build of {} than the one in {module}",
            file_name(&device_link.file),
            wording::modules(&needs)
        );
        let mut finding = context
            .finding(Code::StaleDeviceLink, cause, needs.iter().map(|&(need, _)| need))
            .note("a module's id changes with its path and first definition; without one, at each compilation")
            .fix(format!(
                "run the device link of {} again, with the current objects and archives",
                file_name(&device_link.file)
            ));
        let matching = |holder: &&ModuleHolder| {
            holder.source.role == Role::SharedLibrary
                && holder.hosted.contains(&needs[0].1)
                && !holder.source.is_part_of(context.outcome)
        };
        if let Some(holder) = context.holders(&needs[0].1).find(matching) {
            let file = &holder.source.location.file;
            finding = finding.fix(format!(
                "load {} instead: put {} first in the library path",
                file.display(),
                directory(file)
            ));
        }
        findings.push(finding);
    }
    findings
}

/// The input that has the other side of this symbol, under another id.
fn counterpart<'a>(context: &Context<'a>, symbol: &ModuleSymbol) -> Option<&'a ModuleHolder> {
    context.holders(symbol.id()).filter(|holder| holder.source.is_part_of(context.outcome)).find(|holder| {
        let ids = match symbol {
            ModuleSymbol::Register(_) => &holder.linked,
            ModuleSymbol::Wrapper(_) => &holder.hosted,
        };
        !ids.contains(symbol.id()) && ids.iter().any(|id| id.is_other_build_of(symbol.id()))
    })
}
