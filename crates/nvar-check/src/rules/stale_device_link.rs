//! Explains undefined module symbols where the device link and the module come from different builds of one source
//! file, so that their module ids differ.

use indexmap::IndexMap;
use nvar_formats::cuda::ModuleSymbol;
use nvar_input::{Role, UndefinedHostSymbol};

use super::context::{Context, UndefinedModule};
use crate::markup::BECAUSE;
use crate::search::FileWithModules;
use crate::wording::{self, directory};
use crate::{Code, Finding, file_name};

pub(super) fn explain<'a>(context: &Context<'a>, undefs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    // A mismatch leaves one symbol undefined in the device link and one in the module. Both go in one finding.
    let mut by_files: IndexMap<_, Vec<UndefinedModule>> = IndexMap::new();
    undefs.retain(|&undef| {
        let (Some(symbol), Some(user)) = (undef.symbol.as_module_symbol(), undef.referenced_by.first()) else {
            return true;
        };
        let Some(module_file) = counterpart(context, &symbol) else { return true };
        let (files, id) = match symbol {
            ModuleSymbol::Register(id) => ((&module_file.source.location, &user.location), id),
            ModuleSymbol::Wrapper(id) => ((&user.location, &module_file.source.location), id),
        };
        by_files.entry(files).or_default().push((undef, id));
        false
    });

    let mut findings = Vec::new();
    for ((device_link, module), undefs) in by_files {
        let cause = format!(
            "the device link in {} is stale{BECAUSE}it was made from a different build of {} than the one in {module}",
            file_name(&device_link.file),
            wording::modules(&undefs)
        );
        let mut finding = context
            .finding(Code::StaleDeviceLink, cause, undefs.iter().map(|&(undef, _)| undef))
            .note(
                "a module id changes with the source's path and first definition, or with each compilation if it \
                 defines nothing",
            )
            .fix_by_building(
                [&device_link.file],
                format!(
                    "rerun the device link of {} with the current objects and archives",
                    file_name(&device_link.file)
                ),
                &format!("that matches {}", file_name(&module.file)),
            );
        let matching = |module_file: &&FileWithModules| {
            module_file.source.role == Role::SharedLibrary
                && module_file.hosted.contains(&undefs[0].1)
                && !module_file.source.is_part_of(context.outcome)
        };
        if let Some(module_file) = context.files_with_module(&undefs[0].1).find(matching) {
            let file = &module_file.source.location.file;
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

/// Returns the input that has the other side of this symbol, under a different module id.
fn counterpart<'a>(context: &Context<'a>, symbol: &ModuleSymbol) -> Option<&'a FileWithModules> {
    context.files_with_module(symbol.id()).filter(|module_file| module_file.source.is_part_of(context.outcome)).find(
        |module_file| {
            let ids = match symbol {
                ModuleSymbol::Register(_) => &module_file.linked,
                ModuleSymbol::Wrapper(_) => &module_file.hosted,
            };
            !ids.contains(symbol.id()) && ids.iter().any(|id| id.is_other_build_of(symbol.id()))
        },
    )
}
