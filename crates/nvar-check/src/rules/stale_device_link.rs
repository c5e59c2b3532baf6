//! Explains a device link that comes from another build of a library than the one in use, so that their module ids differ.
//!
//! That usually leaves module symbols undefined. If a device-only copy defines them, the binary loads instead, and its
//! device link waits for ever for the old modules to call.

use std::path::Path;

use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::{Location, Role, UndefinedHostSymbol};

use super::context::{Context, UndefinedModule};
use crate::markup::{BECAUSE, list};
use crate::search::{FileWithModules, Source};
use crate::wording::{self, directory, file_names};
use crate::{Code, Finding, FixAction, file_name};

/// The modules for which one device link is stale.
#[derive(Default)]
pub(super) struct StaleModules<'a> {
    undefs: Vec<UndefinedModule<'a>>,
    /// The inputs that have the current build of those modules, or that no longer have them.
    rebuilt: IndexSet<Location>,
    /// Whether one of those inputs has nothing like the module, as after its source was renamed.
    is_gone: bool,
}

impl<'a> StaleModules<'a> {
    /// Adds the module of an undefined `__fatbinwrap` symbol and returns true, if an input has replaced that module.
    /// `covers` tells whether the device link has a module.
    pub(super) fn add(
        &mut self,
        context: &Context<'a>,
        undef: &'a UndefinedHostSymbol,
        covers: impl Fn(&ModuleId) -> bool,
    ) -> bool {
        let Some(id) = undef.symbol.as_module_symbol().and_then(ModuleSymbol::wrapped) else { return false };
        let other_build =
            input_with_other_build(context, &id, |file| &file.hosted, covers).map(|source| source.location.clone());
        let hiding = || libraries_with(context, &id).find_map(|source| context.namesake(source)).map(Location::file);
        let Some(rebuilt) = other_build.clone().or_else(hiding) else { return false };
        self.is_gone |= other_build.is_none();
        self.undefs.push((undef, id));
        self.rebuilt.insert(rebuilt);
        true
    }

    /// Returns the finding for the device link in `file`, unless it has no stale module.
    pub(super) fn finding(self, context: &Context<'a>, file: &Path) -> Option<Finding> {
        let (name, (_, first)) = (file_name(file), self.undefs.first()?);
        let (modules, rebuilt) = (wording::modules(&self.undefs), list(&self.rebuilt));
        let reason = match self.is_gone {
            true => format!("it was made with {modules}, from a different build of {rebuilt}"),
            false => format!("it was made from a different build of {modules} than the one in {rebuilt}"),
        };
        let cause = format!("the device link in {name} is stale{BECAUSE}{reason}");
        let finding = context
            .finding(Code::StaleDeviceLink, cause, self.undefs.iter().map(|&(undef, _)| undef))
            .note(
                "a module id changes with the source's path and first definition, or with each compilation if it \
                 defines nothing",
            )
            .fix_by_building(
                [&file.to_owned()],
                format!("rerun the device link of {name} with the current objects and archives"),
                &format!("that matches {}", file_names(self.rebuilt.iter().map(|location| &location.file))),
            )
            .changing(FixAction::Relink(file.to_owned()));
        let Some(Source { location: Location { file: old, .. }, .. }) = libraries_with(context, first).next() else {
            return Some(finding);
        };
        Some(finding.fix(format!("load {} instead: put {} first in the library path", old.display(), directory(old))))
    }
}

pub(super) fn explain<'a>(context: &Context<'a>, undefs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    // A mismatch leaves one symbol undefined in the device link and one in the module. Both go in one finding.
    let mut by_link: IndexMap<_, StaleModules> = IndexMap::default();
    undefs.retain(|&undef| {
        let (Some(symbol), Some(user)) = (undef.symbol.as_module_symbol(), undef.referenced_by.first()) else {
            return true;
        };
        let ModuleSymbol::Register(id) = symbol else {
            let is_link = |file: &FileWithModules| file.source.location == user.location;
            let covers =
                |id: &ModuleId| context.files_with_module(id).any(|file| is_link(file) && file.linked.contains(id));
            return !by_link.entry(&user.location.file).or_default().add(context, undef, covers);
        };
        let is_input = |id: &ModuleId| {
            context
                .files_with_module(id)
                .any(|file| file.hosted.contains(id) && file.source.is_part_of(context.outcome))
        };
        let Some(link) = input_with_other_build(context, &id, |file| &file.linked, is_input) else { return true };
        let stale = by_link.entry(&link.location.file).or_default();
        stale.undefs.push((undef, id));
        stale.rebuilt.insert(user.location.clone());
        false
    });
    by_link.into_iter().filter_map(|(file, stale)| stale.finding(context, file)).collect()
}

/// Returns the input among whose `ids` the module is under a different id. One source can also be compiled twice on
/// purpose, with different macros, so an id that `is_matched` between the host code and the device link does not count.
fn input_with_other_build<'a>(
    context: &Context<'a>,
    id: &ModuleId,
    ids: fn(&FileWithModules) -> &IndexSet<ModuleId>,
    is_matched: impl Fn(&ModuleId) -> bool,
) -> Option<&'a Source> {
    let mut inputs = context.files_with_module(id).filter(|file| file.source.is_part_of(context.outcome));
    let has_other_build = |file: &&FileWithModules| {
        !ids(file).contains(id) && ids(file).iter().any(|other| other.is_other_build_of(id) && !is_matched(other))
    };
    inputs.find(has_other_build).map(|file| &file.source)
}

/// Returns the shared libraries that have this very build of a module, and are not inputs.
fn libraries_with<'a>(context: &Context<'a>, id: &ModuleId) -> impl Iterator<Item = &'a Source> {
    let hosts = context.files_with_module(id).filter(|file| file.hosted.contains(id)).map(|file| &file.source);
    hosts.filter(|source| source.role == Role::SharedLibrary && !source.is_part_of(context.outcome))
}
