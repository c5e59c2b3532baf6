//! Checks a tree's steps in dependency order, each against the predicted outputs of the earlier ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_check::{Checker, Code, Facts, Finding, Outcome, SharedSearch, Stage, diagnose_other_program};
use nvar_formats::IndexSet;
use nvar_input::{Bytes, FileSystem, InputError, Unknown, as_path, map_in_order, path_bytes};
use nvar_link::{Command, Tool};

use crate::freshness::Outdated;
use crate::overlay::{OverlayFs, Position, View, resolve};
use crate::step::{Action, Step, StepId};
use crate::tree::{Tree, UnknownCommand};
use crate::{link_files, outputs};

/// How far the check of a step got.
pub(crate) enum StepState {
    /// The step was not asked for, or a step that it depends on has no output.
    Blocked,
    /// The step reads these files, which have to be built first, and which nvar cannot predict.
    Waiting(Vec<(PathBuf, Outdated)>),
    /// The step lacks a library, which this command may yet write.
    WaitingFor(BString),
    Checked(Vec<Finding>),
    /// The step is as it was in the prediction that this one is a variant of, and has its findings there.
    Unchanged,
}

/// The check of a tree while it is under way.
pub(crate) struct Prediction<'p> {
    pub(crate) tree: &'p Tree<'p>,
    /// The settings of the checks. Each check replaces `system` with a view of the overlay.
    pub(crate) checker: Checker<'p>,
    pub(crate) overlay: OverlayFs<'p>,
    /// For each step, the steps whose outputs it reads.
    pub(crate) dependencies: Vec<Dependencies>,
    pub(crate) states: Vec<StepState>,
    /// The steps that have been checked, in that order.
    pub(crate) order: Vec<StepId>,
    /// For each step, whether a goal needs it.
    pub(crate) is_wanted: Vec<bool>,
    /// For each step, whether the build would leave its real output alone.
    is_current: Vec<bool>,
    /// The searches of the whole build, for host links and for device links.
    searches: [SharedSearch; 2],
    failures: HashMap<StepId, Outcome>,
    is_variant: bool,
}

/// The steps whose outputs one step reads. The variants of a prediction share them.
type Dependencies = Arc<BTreeSet<StepId>>;

/// Where a failing link searches for what it lacks.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    /// Nowhere yet, since it will be checked again.
    Later,
    /// In the directories that its command names.
    Nearby,
    Everywhere,
}

/// The steps that are wanted and not yet checked.
struct Schedule {
    is_wanted: Vec<bool>,
    /// For each step, how many of its dependencies have no output yet, and the steps that wait for its own.
    pending: Vec<usize>,
    users: HashMap<StepId, Vec<StepId>>,
    ready: Vec<StepId>,
}

/// The result of checking one step.
struct Attempt {
    state: StepState,
    output: Option<Bytes>,
    /// What a failing link lacks, if it has not searched for that.
    failure: Option<Outcome>,
    /// The steps whose outputs it looked for, each with whether the output was there.
    lookups: Vec<(StepId, bool)>,
}

impl<'p> Prediction<'p> {
    /// Checks `goals` and what they depend on.
    pub(crate) fn of(tree: &'p Tree<'p>, checker: Checker<'p>, goals: impl Iterator<Item = StepId>) -> Self {
        let dependencies = map_in_order(&tree.steps, |step| dependencies_of(step, &tree.start));
        let searches = [false, true].map(|takes_any_object| SharedSearch::new(tree.directories_for(takes_any_object)));
        let mut this = Self::unchecked(tree, checker, dependencies, searches);
        this.check_all(goals, None);
        this
    }

    /// Checks a changed copy of the tree. `affected` must have the steps that differ, and all that read their outputs. The
    /// other steps keep their outputs, so a trial costs little more than its own links.
    pub(crate) fn variant<'v>(&self, tree: &'v Tree<'v>, affected: &IndexSet<StepId>) -> Prediction<'v>
    where
        'p: 'v,
    {
        let dependencies = |id: StepId| match self.has_same_step(id, tree) {
            true => Arc::clone(&self.dependencies[id]),
            false => dependencies_of(&tree.steps[id], &tree.start),
        };
        let changed = Vec::from_iter(affected.iter().map(|&id| tree.steps[id].output.clone()));
        let searches = self.searches.each_ref().map(|search| search.with_changed(changed.clone()));
        let mut variant =
            Prediction::unchecked(tree, self.checker, StepId::all(&tree.steps).map(dependencies).collect(), searches);
        for id in StepId::all(&self.tree.steps).filter(|id| !affected.contains(id)) {
            if let Some(output) = self.output_of(id) {
                variant.overlay.set_output(id, output.clone());
                (variant.states[id], variant.is_wanted[id], variant.is_current[id]) =
                    (StepState::Unchanged, true, self.is_current[id]);
            }
        }
        variant.check_all(affected.iter().copied(), Some(self));
        variant
    }

    fn unchecked(
        tree: &'p Tree<'p>,
        checker: Checker<'p>,
        dependencies: Vec<Dependencies>,
        searches: [SharedSearch; 2],
    ) -> Self {
        Self {
            tree,
            checker,
            overlay: tree.start.clone(),
            dependencies,
            states: tree.steps.iter().map(|_| StepState::Blocked).collect(),
            order: Vec::new(),
            is_wanted: vec![false; tree.steps.len()],
            is_current: vec![false; tree.steps.len()],
            searches,
            failures: HashMap::new(),
            is_variant: false,
        }
    }

    /// Checks `goals` and what they depend on. The steps that are as they were in `original` keep their results.
    fn check_all(&mut self, goals: impl Iterator<Item = StepId>, original: Option<&Prediction>) {
        self.is_variant = original.is_some();
        let mut schedule = Schedule {
            is_wanted: std::mem::take(&mut self.is_wanted),
            pending: vec![0; self.states.len()],
            users: HashMap::new(),
            ready: Vec::new(),
        };
        for goal in goals {
            if !std::mem::replace(&mut schedule.is_wanted[goal], true) {
                self.schedule(goal, &mut schedule);
            }
        }
        // The steps of one wave depend only on earlier waves, so they are checked in parallel.
        while !schedule.ready.is_empty() {
            let mut wave = std::mem::take(&mut schedule.ready);
            wave.sort_unstable();
            let attempts = map_in_order(&wave, |&step| {
                self.reuse(step, original).unwrap_or_else(|| self.attempt(step, self.first_search()))
            });
            for (step, attempt) in wave.into_iter().zip(attempts) {
                self.record(step, attempt, &mut schedule);
            }
        }
        self.is_wanted = schedule.is_wanted;
    }

    /// Whether an unknown command may yet supply what a link lacks depends on what the link finds nearby.
    fn first_search(&self) -> Search {
        if self.tree.unknown_commands.is_empty() { Search::Later } else { Search::Nearby }
    }

    fn has_same_step(&self, id: StepId, other: &Tree) -> bool {
        id.get(&self.tree.steps).is_some_and(|step| Arc::ptr_eq(step, &other.steps[id]))
    }

    /// Has a step wait for those of its dependencies that have no output yet, and schedules them in turn.
    fn schedule(&self, step: StepId, schedule: &mut Schedule) {
        let mut steps = vec![step];
        while let Some(step) = steps.pop() {
            for &dependency in self.dependencies[step].iter().filter(|&&each| self.output_of(each).is_none()) {
                schedule.pending[step] += 1;
                schedule.users.entry(dependency).or_default().push(step);
                steps.extend((!std::mem::replace(&mut schedule.is_wanted[dependency], true)).then_some(dependency));
            }
            schedule.ready.extend((schedule.pending[step] == 0).then_some(step));
        }
    }

    fn record(&mut self, id: StepId, Attempt { state, output, failure, lookups }: Attempt, schedule: &mut Schedule) {
        Arc::make_mut(&mut self.dependencies[id]).extend(lookups.iter().map(|&(step, _)| step));
        // The step has looked for a file that its arguments did not show, and must be checked again once that is there.
        if lookups.iter().any(|&(_, was_there)| !was_there) {
            return self.schedule(id, schedule);
        }
        let step = &self.tree.steps[id];
        self.is_current[id] =
            self.dependencies[id].iter().all(|&each| self.is_current[each]) && self.tree.is_current(step);
        let output = match &state {
            StepState::Checked(findings) if !findings.iter().any(Finding::is_error) => {
                output.or_else(|| self.is_current[id].then(|| self.tree.system.read(&step.output).ok())?)
            }
            StepState::Unchanged => output,
            _ => None,
        };
        self.order.extend(matches!(state, StepState::Checked(_)).then_some(id));
        self.states[id] = state;
        self.failures.extend(failure.map(|outcome| (id, outcome)));
        let Some(output) = output else { return };
        self.overlay.set_output(id, output);
        for user in schedule.users.remove(&id).unwrap_or_default() {
            schedule.pending[user] -= 1;
            schedule.ready.extend((schedule.pending[user] == 0).then_some(user));
        }
    }

    pub(crate) fn output_of(&self, id: StepId) -> Option<&Bytes> {
        self.overlay.output_of(id)
    }

    fn reuse(&self, id: StepId, original: Option<&Prediction>) -> Option<Attempt> {
        let is_unchanged = |&each: &StepId| matches!(self.states[each], StepState::Unchanged);
        let original = original.filter(|original| {
            original.has_same_step(id, self.tree) && self.dependencies[id].iter().all(is_unchanged)
        })?;
        let was_checked = matches!(original.states[id], StepState::Checked(_));
        was_checked.then(|| Attempt {
            state: StepState::Unchanged,
            output: original.output_of(id).cloned(),
            failure: None,
            lookups: Vec::new(),
        })
    }

    /// Checks the failing steps again, searching the whole build for what they lack. That has to wait until the end,
    /// since a library that would fix a link may be built after it.
    pub(crate) fn search_for_fixes(&mut self) {
        let fails =
            |state: &StepState| matches!(state, StepState::Checked(findings) if findings.iter().any(Finding::is_error));
        let failing = Vec::from_iter(self.order.iter().copied().filter(|&step| fails(&self.states[step])));
        for is_device_link in [false, true] {
            let steps = failing.iter().filter(|&&step| self.tree.steps[step].is_device_link() == is_device_link);
            let outcomes = Vec::from_iter(steps.filter_map(|step| self.failures.remove(step)));
            // A variant fails in few links, and mostly for what the original has searched for already.
            if outcomes.len() > 1 && !self.is_variant {
                let checker = Checker { system: &self.overlay.view(&self.tree.top, Position::END), ..self.checker };
                let search = &mut self.searches[usize::from(is_device_link)];
                *search = checker.search_for_all(search, outcomes);
            }
        }
        // A link may pass with a file that is written only after it. Its findings then come from the files as they are.
        let states = map_in_order(&failing, |&step| {
            [Search::Everywhere, Search::Nearby].into_iter().map(|search| self.attempt(step, search).state).find(fails)
        });
        for (step, state) in failing.into_iter().zip(states) {
            if let Some(state) = state {
                self.states[step] = state;
            }
        }
    }

    /// Returns the search of the whole build. That of a device link includes the objects of shared libraries.
    pub(crate) fn search_of_build(&self, is_device_link: bool) -> &SharedSearch {
        &self.searches[usize::from(is_device_link)]
    }

    fn attempt(&self, id: StepId, search: Search) -> Attempt {
        let step = &self.tree.steps[id];
        let files = self.overlay.view(&step.directory, step.position);
        let files = if search == Search::Everywhere { files.looking_ahead() } else { files };
        let mut failure = None;
        let missing = Vec::from_iter(step.inputs.iter().filter(|input| files.identity(input).is_err()));
        let (findings, output) =
            if missing.is_empty() { self.check(step, &files, search, &mut failure) } else { (Vec::new(), None) };
        let awaited = self.tree.unknown_commands.iter().find(|command| may_supply(command, step, &findings, &files));
        let mut lookups = files.into_lookups();
        for input in missing {
            lookups.outdated.entry(input.clone()).or_insert(Outdated::Missing);
        }
        let state = match awaited {
            _ if !lookups.outdated.is_empty() => StepState::Waiting(lookups.outdated.into_iter().collect()),
            Some(command) => StepState::WaitingFor(command.name.clone()),
            None => StepState::Checked(findings),
        };
        Attempt { state, output, failure, lookups: lookups.steps.into_iter().collect() }
    }

    /// Returns the findings of a step, and its output if that can be predicted.
    fn check(
        &self,
        step: &Step,
        system: &View,
        search: Search,
        failure: &mut Option<Outcome>,
    ) -> (Vec<Finding>, Option<Bytes>) {
        let predicted = |result: Result<Bytes, InputError>| match result {
            Ok(bytes) => (Vec::new(), Some(bytes)),
            Err(error) => {
                let cause = format!("nvar cannot predict the contents of this file: {error}");
                (vec![undecided(cause, Facts::new("archive-member").location(&error.location))], None)
            }
        };
        match &step.action {
            Action::Archive(additions) => predicted(outputs::archive(step, additions, &self.overlay, system)),
            Action::DeviceArchive => predicted(outputs::extracted(step, system)),
            Action::KeepSections(patterns) => predicted(outputs::with_sections(&step.inputs[0], patterns, system)),
            Action::Copy { .. } => (Vec::new(), system.read(&step.inputs[0]).ok()),
            Action::WrapDeviceLinks => (Vec::new(), outputs::wrapped_device_links(step, system)),
            Action::Unmodelled => (Vec::new(), None),
            Action::UnknownLink(program) if Tool::named_by(program).is_some() => {
                let cause =
                    format!("nvar cannot tell the arguments or the output of this {program} link without a shell");
                let finding = Finding::new(Code::UnmodelledCommand, Stage::HostLink, cause, Vec::new());
                (vec![finding.about(Facts::new("shell-command").file(&step.output))], None)
            }
            Action::UnknownLink(program) => (diagnose_other_program(Unknown::Program(program.clone())).findings, None),
            Action::Link(link) => match Command::read(&link.command, system) {
                Ok(command) => {
                    let shared = (search == Search::Everywhere).then(|| self.search_of_build(step.is_device_link()));
                    let (report, output);
                    let checker = Checker { system, directories: &[], shared, ..self.checker };
                    if search == Search::Later {
                        (report, output, *failure) = checker.step_without_search(&command);
                    } else {
                        (report, output) = checker.step(&command);
                    }
                    (report.findings, output)
                }
                Err(unknown) => (diagnose_other_program(unknown).findings, None),
            },
        }
    }
}

pub(crate) fn undecided(cause: String, facts: Facts) -> Finding {
    Finding::new(Code::UndecidedLink, Stage::HostLink, cause, Vec::new()).about(facts)
}

/// Whether a command that has yet to run may write a file for lack of which a step fails.
fn may_supply(command: &UnknownCommand, step: &Step, findings: &[Finding], files: &View) -> bool {
    let is_in_time = command.position < step.position || command.position.rule != step.position.rule;
    let is_unexplained = |finding: &Finding| finding.subjects.iter().all(|subject| subject.defined_in.is_empty());
    // nvlink ignores a library that it cannot find, so that shows only as undefined symbols.
    let names_its_directory = |paths: &[PathBuf]| {
        let searched = step.args().iter().filter_map(|arg| arg.strip_prefix(b"-L"));
        let mut searched = searched.map(|directory| resolve(files, &step.directory.join(as_path(directory))));
        searched
            .any(|directory| paths.iter().any(|path| directory.starts_with(path) && !step.directory.starts_with(path)))
    };
    is_in_time
        && findings.iter().any(|finding| match (finding.code, &command.paths) {
            (Code::MissingLibrary | Code::UnusableInput | Code::UndefinedDeviceSymbol, None) => true,
            (Code::MissingLibrary | Code::UnusableInput, Some(paths)) => {
                is_unexplained(finding) || names_its_directory(paths)
            }
            (Code::UndefinedDeviceSymbol, Some(paths)) => names_its_directory(paths),
            _ => false,
        })
}

/// Returns the steps whose outputs a step reads, as far as its inputs and its arguments show. CMake's device link of a
/// static library, for one, does not declare the libraries that it names.
fn dependencies_of(step: &Step, overlay: &OverlayFs) -> Dependencies {
    let files = overlay.view(&step.directory, step.position);
    let has_name = |name: &Path| overlay.has_name(name.as_os_str()) || path_bytes(name).contains_str(".so");
    let candidates = link_files::candidates(step.args(), &files, has_name);
    Arc::new(candidates.iter().chain(&step.inputs).filter_map(|path| files.maker(path)).collect())
}
