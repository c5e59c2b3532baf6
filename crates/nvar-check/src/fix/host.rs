//! Searches for a host link command that passes, by adding and repeating inputs and by overriding `--as-needed`.
//!
//! Each round makes the edits for all that the last simulation failed on, and then simulates again. If the rounds lead
//! nowhere, the next attempt starts from the original command without the provider that was added last.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::{Role, UndefinedHostSymbol, directory_of, path_bytes};
use nvar_link::{
    ArgumentId, Command, DEVICE_RUNTIME, DeviceLinker, Edit, HostLink, HostLinkError, HostSimulator, Reason, Tool,
};

use crate::outcome::Outcome;
use crate::providers::{choose, files_for_flag, versioned_file_for_flag};
use crate::rules::{Context, used_instead_of};
use crate::search::{Found, SearchPath, Source, search};
use crate::wording::{library_name, shell_arg, users};
use crate::{FixedCommand, file_name, shell_line};

/// The search for a corrected command for a failing host link.
pub(crate) struct HostFixSearch<'m, 'a> {
    pub(crate) host: &'m HostSimulator<'a>,
    /// The device linker of an nvcc or HIP command, whose device link must pass too.
    pub(crate) device: Option<&'m dyn DeviceLinker>,
    pub(crate) path: &'m SearchPath,
    /// Whether a command that was tried has GCC's offload code, whose device link `device` may not cover.
    pub(crate) has_met_offload_code: Cell<bool>,
}

impl<'m, 'a> HostFixSearch<'m, 'a> {
    pub(crate) fn new(host: &'m HostSimulator<'a>, device: Option<&'m dyn DeviceLinker>, path: &'m SearchPath) -> Self {
        Self { host, device, path, has_met_offload_code: Cell::new(false) }
    }

    /// Searches for what `outcome` leaves undefined.
    pub(crate) fn search(&self, outcome: &Outcome) -> Found {
        search(self.host.system, self.path, std::slice::from_ref(outcome))
    }

    /// Simulates the host link. Returns `None` if the command has a device link that is not certain to pass.
    fn simulate(&self, command: &Command) -> Option<HostLink> {
        let device = self.device.map(|simulator| simulator.simulate(command));
        let passes = device.as_ref().is_none_or(|link| !link.fails() && link.unknowns.is_empty());
        let link = passes.then(|| self.host.simulate(command, device.as_ref(), None))?;
        self.has_met_offload_code.update(|earlier| earlier || !link.gcc_offload_objects.is_empty());
        Some(link)
    }
}

/// Whether `link` fixes `original`. A link that passes only to fail at load or launch time does not.
fn is_fixed(link: &HostLink, original: &HostLink) -> bool {
    let was_undefined: HashSet<_> = original.undefined.iter().map(|undefined| &undefined.symbol).collect();
    let is_only_deferred = |undefined: &UndefinedHostSymbol| {
        was_undefined.contains(&undefined.symbol)
            || link.kind.is_program() && undefined.symbol.as_module_symbol().is_some()
    };
    !link.fails()
        && link.unknowns.is_empty()
        && link.launch.missing_calls().next().is_none()
        && !link.deferred.iter().any(is_only_deferred)
}

/// Each round adds one layer of libraries.
const MAX_ROUNDS: usize = 32;
/// Each attempt starts again from the original command, with one more provider excluded.
const MAX_ATTEMPTS: usize = 6;
/// After this many rounds that repeat an archive, `--start-group` is the simpler fix.
const MAX_REPEATS: usize = 2;

impl HostFixSearch<'_, '_> {
    /// Searches for a command that links. `link` is the simulation of `command`, and `found` the search for its
    /// undefined symbols.
    pub(crate) fn fix(&self, command: &Command, link: &HostLink, found: &Found) -> Option<FixedCommand> {
        let mut excluded = HashSet::from_iter(self.path.hidden_libraries(self.host.system));
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(command, link, found, &excluded) {
                Ok(fix) => return Some(fix),
                Err(last_added) => excluded.insert(last_added?),
            };
        }
        None
    }

    /// Extends the fix of a device link so that the host link of the same command passes too.
    pub(crate) fn complete(&self, device: FixedCommand) -> Option<FixedCommand> {
        let link = self.simulate(&device.command)?;
        if !link.fails() {
            return is_fixed(&link, &link).then_some(device);
        }
        let found = self.search(&Outcome::of_host_link(&link, self.host.system));
        let host = self.fix(&device.command, &link, &found)?;
        Some(FixedCommand {
            description: format!("{}; {}", device.description, host.description),
            command: host.command,
            ..device
        })
    }

    /// Applies rounds of edits until the link passes. On failure, returns the provider to exclude from the next
    /// attempt.
    fn attempt(
        &self,
        original: &Command,
        link: &HostLink,
        found: &Found,
        excluded: &HashSet<PathBuf>,
    ) -> Result<FixedCommand, Option<PathBuf>> {
        let mut round = self.next_round(original, link, found, excluded);
        let mut command = original.clone();
        let mut steps = IndexSet::default();
        let mut last_added = None;
        let mut repeats = 0;
        for _ in 0..MAX_ROUNDS {
            repeats += usize::from(round.repeats_archive);
            if repeats == MAX_REPEATS + 1 {
                repeats += 1;
                (command, round) = (original.clone(), grouping(original, link));
                steps.clear();
            }
            let count = steps.len();
            steps.extend(round.steps);
            if steps.len() == count {
                break;
            }
            last_added = round.last_added.or(last_added);
            command = command.edited(&round.edits, self.host.system);
            let Some(next) = self.simulate(&command) else { break };
            if is_fixed(&next, link) {
                let description = Vec::from_iter(steps).join("; ");
                return Ok(FixedCommand { description, command, flags: Vec::new(), added: IndexSet::default() });
            }
            let found = self.search(&Outcome::of_host_link(&next, self.host.system));
            round = self.next_round(&command, &next, &found, excluded);
        }
        Err(last_added)
    }
}

impl HostFixSearch<'_, '_> {
    /// Collects the edits for all that `link` fails on. Undefined symbols wait until no other error is left.
    fn next_round(&self, command: &Command, link: &HostLink, found: &Found, excluded: &HashSet<PathBuf>) -> Round {
        let mut round = Round::default();
        for error in &link.errors {
            self.fix_error(error, command, link, found, &mut round);
        }
        if !link.errors.is_empty() {
            return round;
        }
        let outcome = Outcome::of_host_link(link, self.host.system);
        let context = Context::bare(&outcome, found);
        let symbols = if link.fails() { &link.undefined } else { &link.deferred };

        let mut in_skipped_inputs: IndexMap<_, Vec<_>> = IndexMap::default();
        let mut rest = Vec::new();
        for undefined in symbols {
            match link
                .passed_over
                .get(&undefined.symbol)
                .filter(|input| context.is_valid_definer(undefined, &input.location.file))
            {
                Some(input) => {
                    in_skipped_inputs.entry((&input.location.file, input.reason)).or_default().push(undefined)
                }
                None => rest.push(undefined),
            }
        }
        for ((file, reason), unresolved) in in_skipped_inputs {
            self.use_input(file, reason, &unresolved, command, link, &mut round);
        }
        self.add_providers(rest, &context, excluded, command, link, &mut round);
        round
    }

    fn fix_error(&self, error: &HostLinkError, command: &Command, link: &HostLink, found: &Found, round: &mut Round) {
        match error {
            HostLinkError::NoLibrary { name, only_archives } => {
                if let Some(copy) = files_for_flag(&found.files, name.as_ref(), *only_archives).next() {
                    round.add(None, vec![search_option(copy)]);
                } else if let Some(file) =
                    versioned_file_for_flag(&found.files, name.as_ref()).filter(|_| !only_archives)
                {
                    let args = by_file_name(file, link);
                    let step = format!("link {} in place of -l{name}", shell_line(&args));
                    let edits = command.arguments_for_library(name.as_ref()).map(|id| Edit::Replace(id, args.clone()));
                    round.push(step, edits);
                }
            }
            // Two device links register one module. One of them can go if the other covers all its modules.
            HostLinkError::Duplicate { symbol, locations }
                if matches!(symbol.as_module_symbol(), Some(ModuleSymbol::Register(_))) && round.edits.is_empty() =>
            {
                let objects = locations.iter().rev().filter(|location| location.member.is_none());
                let passes = |&(_, argument): &(_, ArgumentId)| {
                    self.simulate(&command.edited(&[Edit::Remove(argument)], self.host.system))
                        .is_some_and(|next| is_fixed(&next, link))
                };
                let named = objects.filter_map(|location| Some((location, link.argument_of(&location.file)?)));
                if let Some((location, argument)) =
                    named.filter(|&(_, argument)| round.tried_without.insert(argument)).find(passes)
                {
                    round.push(format!("remove {location}"), [Edit::Remove(argument)]);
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

    /// Makes the linker use `file`, which it sees and which defines these symbols, but which it skips for `reason`.
    fn use_input(
        &self,
        file: &Path,
        reason: Reason,
        unresolved: &[&UndefinedHostSymbol],
        command: &Command,
        link: &HostLink,
        round: &mut Round,
    ) {
        let argument = link.argument_of(file);
        match reason {
            Reason::Dropped if let Some(argument) = argument => {
                let args = command.always_linking(self.input_argument(file, link));
                let step = format!("link {} with --no-as-needed", file_name(file));
                round.push(step, [Edit::Replace(argument, args)]);
            }
            Reason::Dropped => {
                round.add(last_user(unresolved, link), command.always_linking(self.input_argument(file, link)))
            }
            // The input is repeated and not moved, because other inputs may depend on its place in the link order.
            Reason::TooEarly | Reason::Indirect => {
                round.repeats_archive |= reason == Reason::TooEarly;
                let (after, arg) = (last_user(unresolved, link), self.input_argument(file, link));
                let users = users(unresolved.iter().flat_map(|undefined| &undefined.referenced_by));
                round.push(
                    format!("add {} after {users}", shell_line(std::slice::from_ref(&arg))),
                    [Edit::Insert(after, vec![arg])],
                );
            }
            Reason::NotInIndex | Reason::HiddenReference | Reason::NotExported => {}
        }
    }

    /// Adds a provider for each symbol. If the link fails on a symbol that has none, empties the round to give up.
    fn add_providers<'n>(
        &self,
        unresolved: Vec<&'n UndefinedHostSymbol>,
        context: &Context<'n>,
        excluded: &HashSet<PathBuf>,
        command: &Command,
        link: &HostLink,
        round: &mut Round,
    ) {
        let has_better_copy = |undefined| {
            context.usable_definitions(undefined).any(|each| used_instead_of(context, &each.source).is_some())
        };
        let (of_toolkit, unresolved): (Vec<_>, Vec<_>) = unresolved
            .into_iter()
            .partition(|&undefined| toolkit_library(undefined).is_some() && !has_better_copy(undefined));
        let choice = choose(unresolved, |undefined| {
            // If an input hides the symbol, a second copy would link and yet not fix anything.
            if !context.hiding_inputs(undefined).is_empty() {
                return Vec::new();
            }
            let sources = context.usable_definitions(undefined).map(|definition| &definition.source);
            let is_new = |source: &&Source| source.role != Role::Program && !source.is_part_of(context.outcome);
            let is_usable = |source: &&Source| {
                !excluded.contains(&source.real_path) && context.is_valid_definer(undefined, &source.location.file)
            };
            sources.filter(is_new).filter(is_usable).collect()
        });
        if !choice.rest.is_empty() && link.fails() {
            *round = Round::default();
            return;
        }
        for (source, unresolved) in choice.supplied.into_values() {
            let file = &source.location.file;
            round.last_added = Some(source.real_path.clone());
            if let Some(taken) = used_instead_of(context, source) {
                replace_copy(taken, file, command, link, round);
                continue;
            }
            let is_object = |path: &Path| !file_name(path).contains(".so");
            let is_used_by_objects = unresolved
                .iter()
                .flat_map(|undefined| &undefined.referenced_by)
                .any(|user| is_object(&user.location.file));
            let args = match source.role {
                _ if !is_used_by_objects && link.missing_dependencies.contains_key(file_name(file).as_bytes()) => {
                    command.for_linker(&[b"-rpath-link", path_bytes(directory_of(file))])
                }
                Role::SharedLibrary if !is_used_by_objects => command.always_linking(self.input_argument(file, link)),
                _ => vec![self.input_argument(file, link)],
            };
            round.add(last_user(&unresolved, link), args);
        }
        // libcudadevrt.a depends on libcudart, so it comes first, right after its users. The runtimes go last.
        for name in [DEVICE_RUNTIME, "cudart", "amdhip64"] {
            let unresolved =
                Vec::from_iter(of_toolkit.iter().copied().filter(|undefined| toolkit_library(undefined) == Some(name)));
            if !unresolved.is_empty() {
                let last_input = link.inputs.iter().filter_map(|input| input.argument).max();
                let after = if name == DEVICE_RUNTIME { last_user(&unresolved, link) } else { last_input };
                round.add(after, vec![format!("-l{name}").into()]);
            }
        }
    }

    /// Returns `-lX` if the link's directories lead to `file`, and otherwise its path.
    fn input_argument(&self, file: &Path, link: &HostLink) -> BString {
        let identity = |path: &Path| self.host.system.identity(path).ok();
        let finds_it = |name: &&str| {
            let candidates = link
                .search_path
                .iter()
                .flat_map(|directory| ["so", "a"].map(|ending| directory.join(format!("lib{name}.{ending}"))));
            candidates.filter_map(|path| identity(&path)).next() == identity(file)
        };
        library_name(file).filter(finds_it).map_or_else(|| path_bytes(file).into(), |name| format!("-l{name}").into())
    }
}

/// Makes the link take `better` in place of `taken`, which is another copy or version of it.
fn replace_copy(taken: &Path, better: &Path, command: &Command, link: &HostLink, round: &mut Round) {
    match replacement(taken, better, link) {
        Some((step, edit)) => round.push(step, [edit]),
        None => round.add(None, command.for_linker(&[b"-rpath-link", path_bytes(directory_of(better))])),
    }
}

/// Returns the step that makes a link take `better` in place of `taken`, unless that is only another library's dependency.
pub(crate) fn replacement(taken: &Path, better: &Path, link: &HostLink) -> Option<(String, Edit)> {
    let directory = directory_of(better);
    if link.found_by_name.contains(taken) && taken.file_name() == better.file_name() {
        let step = format!("put -L{} before the other -L options", shell_arg(directory.display()));
        return Some((step, Edit::SearchFirst(directory.to_owned())));
    }
    let step = format!("link {} in place of {}", shell_arg(better.display()), file_name(taken));
    Some((step, Edit::Replace(link.argument_of(taken)?, vec![path_bytes(better).into()])))
}

fn search_option(file: &Path) -> BString {
    [b"-L", path_bytes(directory_of(file))].concat().into()
}

/// Returns the arguments that link a library by the name of its file.
pub(crate) fn by_file_name(file: &Path, link: &HostLink) -> Vec<BString> {
    let is_searched = link.search_path.iter().any(|own| own == directory_of(file));
    let search = (!is_searched).then(|| search_option(file));
    search.into_iter().chain([format!("-l:{}", file_name(file)).into()]).collect()
}

/// Returns the argument of the last input that refers to any of these symbols. If one of those inputs has no argument
/// of its own, returns that of the last input of all.
fn last_user(unresolved: &[&UndefinedHostSymbol], link: &HostLink) -> Option<ArgumentId> {
    let files: HashSet<_> =
        unresolved.iter().flat_map(|undefined| &undefined.referenced_by).map(|user| &user.location.file).collect();
    let named =
        Vec::from_iter(link.inputs.iter().filter(|input| files.contains(&input.path) && input.argument.is_some()));
    let are_all_named = HashSet::<_>::from_iter(named.iter().map(|input| &input.path)).len() == files.len();
    let inputs = if are_all_named { named } else { link.inputs.iter().collect() };
    inputs.into_iter().filter_map(|input| input.argument).max()
}

/// Returns the name of the CUDA or HIP runtime library that defines the symbol, if one does.
fn toolkit_library(undefined: &UndefinedHostSymbol) -> Option<&'static str> {
    match undefined.symbol.as_module_symbol() {
        Some(symbol) => symbol.wrapped().is_some_and(|id| id.is_device_runtime()).then_some(DEVICE_RUNTIME),
        None => undefined.symbol.runtime_library(),
    }
}

/// The edits that are made between two simulations.
#[derive(Default)]
struct Round {
    edits: Vec<Edit>,
    steps: IndexSet<String>,
    /// The real path of the provider that was added last.
    last_added: Option<PathBuf>,
    repeats_archive: bool,
    /// The objects whose removal has been simulated. Two device links may clash over thousands of modules.
    tried_without: HashSet<ArgumentId>,
}

impl Round {
    /// Adds the edits, unless the round has a step with this description already.
    fn push(&mut self, step: String, edits: impl IntoIterator<Item = Edit>) {
        if self.steps.insert(step) {
            self.edits.extend(edits);
        }
    }

    fn add(&mut self, after: Option<ArgumentId>, args: Vec<BString>) {
        self.push(format!("add {}", shell_line(&args)), [Edit::Insert(after, args)]);
    }
}

/// Returns a round that puts all inputs between `--start-group` and `--end-group`.
fn grouping(command: &Command, link: &HostLink) -> Round {
    let mut round = Round::default();
    let arguments = || link.inputs.iter().filter_map(|input| input.argument);
    if let Some(first) = arguments().min() {
        let [start, end] = ["--start-group", "--end-group"].map(|option| command.for_linker(&[option.as_bytes()]));
        round.push(
            "put the inputs between --start-group and --end-group".to_owned(),
            [Edit::InsertBefore(first, start), Edit::Insert(arguments().max(), end)],
        );
    }
    round
}
