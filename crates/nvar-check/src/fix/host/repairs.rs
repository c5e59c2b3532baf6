//! One round of edits for all that a link fails on.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::cuda::ModuleSymbol;
use nvar_input::{Role, UndefinedHostSymbol, directory_of, path_bytes};
use nvar_link::{ArgumentId, Command, DEVICE_RUNTIME, Edit, HostLink, HostLinkError, Reason, Tool};

use super::fix_search::{HostFixSearch, is_cured};
use super::round::Round;
use crate::outcome::Outcome;
use crate::providers::{choose, files_for_flag};
use crate::rules::Context;
use crate::search::{Found, Source};
use crate::wording::{library_name, users};
use crate::{file_name, shell_line};

impl HostFixSearch<'_, '_> {
    pub(super) fn repair(&self, command: &Command, link: &HostLink, found: &Found, barred: &HashSet<PathBuf>) -> Round {
        let mut round = Round::default();
        link.errors.iter().for_each(|error| self.repair_error(error, command, link, found, &mut round));
        let outcome = Outcome::of_host_link(link, self.host.system);
        let context = Context::bare(&outcome, found);
        let open = if link.fails() { &link.undefined } else { &link.deferred };

        let mut passed_over: IndexMap<_, Vec<_>> = IndexMap::new();
        let mut rest = Vec::new();
        for need in open.iter().filter(|_| link.errors.is_empty()) {
            match link.passed_over.get(&need.symbol).filter(|over| context.is_cure(need, &over.location.file)) {
                Some(over) => passed_over.entry((&over.location.file, over.reason)).or_default().push(need),
                None => rest.push(need),
            }
        }
        for ((file, reason), needs) in passed_over {
            self.use_input(file, reason, &needs, command, link, &mut round);
        }
        self.supply(rest, &context, barred, command, link, &mut round);
        round
    }

    fn repair_error(
        &self,
        error: &HostLinkError,
        command: &Command,
        link: &HostLink,
        found: &Found,
        round: &mut Round,
    ) {
        match error {
            HostLinkError::NoLibrary { name, only_archives } => {
                let Some(copy) = files_for_flag(&found.files, name.as_ref(), *only_archives).next() else { return };
                round.add(None, vec![[b"-L", path_bytes(directory_of(copy))].concat().into()]);
            }
            // The narrower of two device links can go, if the wider does all its work.
            HostLinkError::Duplicate { symbol, locations }
                if matches!(symbol.as_module_symbol(), Some(ModuleSymbol::Register(_))) =>
            {
                let objects =
                    locations.iter().rev().filter(|location| location.member.is_none() && round.edits.is_empty());
                let passes = |&(_, argument): &(_, ArgumentId)| {
                    self.simulate(&command.edited(&[Edit::Remove(argument)], self.host.system))
                        .is_some_and(|next| is_cured(&next, link))
                };
                let named = objects.filter_map(|location| Some((location, link.argument_of(&location.file)?)));
                if let Some((location, argument)) =
                    named.filter(|&(_, argument)| round.tried_without.insert(argument)).find(passes)
                {
                    round.push(format!("leave out {location}"), [Edit::Remove(argument)]);
                }
            }
            HostLinkError::HiddenFromLibrary { location, .. }
                if file_name(&location.file) == "libcudart_static.a" && round.edits.is_empty() =>
            {
                let edit = match link.argument_of(&location.file) {
                    Some(argument) => Edit::Replace(argument, vec!["-lcudart".into()]),
                    None if command.tool == Tool::Nvcc => Edit::Insert(None, vec!["-cudart".into(), "shared".into()]),
                    None => return,
                };
                round.push("link the shared CUDA runtime".to_owned(), [edit]);
            }
            _ => {}
        }
    }

    fn use_input(
        &self,
        file: &Path,
        reason: Reason,
        needs: &[&UndefinedHostSymbol],
        command: &Command,
        link: &HostLink,
        round: &mut Round,
    ) {
        let argument = link.argument_of(file);
        match reason {
            Reason::Dropped if let Some(argument) = argument => {
                let args = command.keeping(self.spell(file, link));
                round.push(format!("keep {} from --as-needed", file_name(file)), [Edit::Replace(argument, args)]);
            }
            Reason::Dropped => round.add(last_user(needs, link), command.keeping(self.spell(file, link))),
            // At its first place it may serve others.
            Reason::TooEarly | Reason::Indirect => {
                round.repeats_archive |= reason == Reason::TooEarly;
                let (after, arg) = (last_user(needs, link), self.spell(file, link));
                let users = users(needs.iter().flat_map(|need| &need.referenced_by));
                round.push(
                    format!("add {} after {users}", shell_line(std::slice::from_ref(&arg))),
                    [Edit::Insert(after, vec![arg])],
                );
            }
            Reason::NotInIndex | Reason::HiddenReference | Reason::NotExported => {}
        }
    }

    fn supply<'n>(
        &self,
        needs: Vec<&'n UndefinedHostSymbol>,
        context: &Context<'n>,
        barred: &HashSet<PathBuf>,
        command: &Command,
        link: &HostLink,
        round: &mut Round,
    ) {
        let (of_toolkit, needs): (Vec<_>, Vec<_>) = needs.into_iter().partition(|need| toolkit_library(need).is_some());
        let choice = choose(needs, |need| {
            let sources = context.usable_definitions(need).map(|definition| &definition.source);
            let is_new = |source: &&Source| source.role != Role::Program && !source.is_part_of(context.outcome);
            let will_do =
                |source: &&Source| !barred.contains(&source.real_path) && context.is_cure(need, &source.location.file);
            // A second copy of what an input hides would link, and be no cure.
            sources.filter(is_new).filter(will_do).filter(|_| context.hiding_inputs(need).is_empty()).collect()
        });
        if !choice.rest.is_empty() && link.fails() {
            return *round = Round::default();
        }
        for (source, needs) in choice.supplied.into_values() {
            let file = &source.location.file;
            let is_object = |path: &Path| !file_name(path).contains(".so");
            let serves_objects =
                needs.iter().flat_map(|need| &need.referenced_by).any(|user| is_object(&user.location.file));
            let args = match source.role {
                _ if !serves_objects && link.unfound.contains_key(file_name(file).as_bytes()) => {
                    command.for_linker(&[b"-rpath-link", path_bytes(directory_of(file))])
                }
                Role::SharedLibrary if !serves_objects => command.keeping(self.spell(file, link)),
                _ => vec![self.spell(file, link)],
            };
            round.add(last_user(&needs, link), args);
            round.last_added = Some(source.real_path.clone());
        }
        // The runtime goes after the device runtime, which needs it.
        for name in [DEVICE_RUNTIME, "cudart", "amdhip64"] {
            let needs = Vec::from_iter(of_toolkit.iter().copied().filter(|need| toolkit_library(need) == Some(name)));
            if !needs.is_empty() {
                let after =
                    link.inputs.iter().filter_map(|input| input.argument).max().filter(|_| name != DEVICE_RUNTIME);
                round.add(after.or(last_user(&needs, link)), vec![format!("-l{name}").into()]);
            }
        }
    }

    /// `-lX` where the command's own directories lead there, or else the path.
    fn spell(&self, file: &Path, link: &HostLink) -> BString {
        let identity = |path: &Path| self.host.system.identity(path).ok();
        let finds_it = |name: &&str| {
            let candidates = link
                .directories
                .iter()
                .flat_map(|directory| ["so", "a"].map(|ending| directory.join(format!("lib{name}.{ending}"))));
            candidates.filter_map(|path| identity(&path)).next() == identity(file)
        };
        library_name(file).filter(finds_it).map_or_else(|| path_bytes(file).into(), |name| format!("-l{name}").into())
    }
}

/// The argument of the last input with one of these needs, or else of the last input of all.
fn last_user(needs: &[&UndefinedHostSymbol], link: &HostLink) -> Option<ArgumentId> {
    let files: HashSet<_> = needs.iter().flat_map(|need| &need.referenced_by).map(|user| &user.location.file).collect();
    let named =
        Vec::from_iter(link.inputs.iter().filter(|input| files.contains(&input.path) && input.argument.is_some()));
    let are_all_named = HashSet::<_>::from_iter(named.iter().map(|input| &input.path)).len() == files.len();
    let inputs = if are_all_named { named } else { link.inputs.iter().collect() };
    inputs.into_iter().filter_map(|input| input.argument).max()
}

fn toolkit_library(need: &UndefinedHostSymbol) -> Option<&'static str> {
    match need.symbol.as_module_symbol() {
        Some(symbol) => symbol.wrapped().is_some_and(|id| id.is_device_runtime()).then_some(DEVICE_RUNTIME),
        None => need.symbol.runtime_library(),
    }
}
