//! Checks a tree's steps in dependency order, each against the predicted outputs of the earlier ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use nvar_check::{Checker, Code, Facts, Finding, Stage, diagnose_other_program};
use nvar_input::{Bytes, FileSystem, InputError, Unknown, as_path, map_in_order, path_bytes};
use nvar_link::{Command, Tool};

use crate::freshness::Outdated;
use crate::overlay::{OverlayEntry, OverlayFs, View, resolve};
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
    pub(crate) dependencies: Vec<BTreeSet<StepId>>,
    pub(crate) states: Vec<StepState>,
    /// The steps that have been checked, in that order.
    pub(crate) order: Vec<StepId>,
    /// For each step, whether a goal needs it.
    pub(crate) is_wanted: Vec<bool>,
    /// For each step, whether the build would leave its real output alone.
    is_current: Vec<bool>,
}

/// The steps that are wanted and not yet checked.
struct Schedule {
    is_wanted: Vec<bool>,
    /// For each step, how many of its dependencies have no output yet, and the steps that wait for its own.
    pending: Vec<usize>,
    users: Vec<Vec<StepId>>,
    ready: Vec<StepId>,
}

/// The result of checking one step.
struct Attempt {
    state: StepState,
    output: Option<Bytes>,
    /// The steps whose outputs it looked for, each with whether the output was there.
    lookups: Vec<(StepId, bool)>,
}

impl<'p> Prediction<'p> {
    /// Checks `goals` and what they depend on. If `tree` is a changed copy of the tree of `original`, the steps that the
    /// changes do not affect keep their results.
    pub(crate) fn of(
        tree: &'p Tree<'p>,
        checker: Checker<'p>,
        goals: impl IntoIterator<Item = StepId>,
        original: Option<&Prediction>,
    ) -> Self {
        let count = tree.steps.len();
        let dependencies = |id: StepId| match original.filter(|original| original.has_same_step(id, tree)) {
            Some(original) => original.dependencies[id].clone(),
            None => dependencies_of(&tree.steps[id], &tree.start),
        };
        let mut this = Self {
            tree,
            checker,
            overlay: tree.start.clone(),
            dependencies: StepId::all(&tree.steps).map(dependencies).collect(),
            states: tree.steps.iter().map(|_| StepState::Blocked).collect(),
            order: Vec::new(),
            is_wanted: Vec::new(),
            is_current: vec![false; count],
        };
        let mut schedule = Schedule {
            is_wanted: vec![false; count],
            pending: vec![0; count],
            users: vec![Vec::new(); count],
            ready: Vec::new(),
        };
        for goal in goals {
            if !std::mem::replace(&mut schedule.is_wanted[goal], true) {
                this.schedule(goal, &mut schedule);
            }
        }
        // The steps of one wave depend only on earlier waves, so they are checked in parallel.
        while !schedule.ready.is_empty() {
            let mut wave = std::mem::take(&mut schedule.ready);
            wave.sort_unstable();
            let attempts =
                map_in_order(&wave, |&step| this.reuse(step, original).unwrap_or_else(|| this.attempt(step, None)));
            for (step, attempt) in wave.into_iter().zip(attempts) {
                this.record(step, attempt, &mut schedule);
            }
        }
        Self { is_wanted: schedule.is_wanted, ..this }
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
                schedule.users[dependency].push(step);
                steps.extend((!std::mem::replace(&mut schedule.is_wanted[dependency], true)).then_some(dependency));
            }
            schedule.ready.extend((schedule.pending[step] == 0).then_some(step));
        }
    }

    fn record(&mut self, id: StepId, Attempt { state, output, lookups }: Attempt, schedule: &mut Schedule) {
        self.dependencies[id].extend(lookups.iter().map(|&(step, _)| step));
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
        if output.is_none() {
            return;
        }
        self.overlay.put(&step.output, step.position, OverlayEntry::Output(id, output));
        for user in std::mem::take(&mut schedule.users[id]) {
            schedule.pending[user] -= 1;
            schedule.ready.extend((schedule.pending[user] == 0).then_some(user));
        }
    }

    pub(crate) fn output_of(&self, id: StepId) -> Option<&Bytes> {
        let Step { position, output, .. } = &*self.tree.steps[id];
        if let OverlayEntry::Output(_, bytes) = self.overlay.left_by(*position, output)? {
            bytes.as_ref()
        } else {
            None
        }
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
            lookups: Vec::new(),
        })
    }

    /// Checks the failing steps again, searching the whole build for what they lack. That has to wait until the end,
    /// since a library that would fix a link may be built after it.
    pub(crate) fn search_for_fixes(&mut self) {
        let fails =
            |state: &StepState| matches!(state, StepState::Checked(findings) if findings.iter().any(Finding::is_error));
        let failing = Vec::from_iter(self.order.iter().copied().filter(|&step| fails(&self.states[step])));
        if failing.is_empty() {
            return;
        }
        let directories = [false, true].map(|takes_any_object| self.tree.directories_for(takes_any_object));
        let directories_for = |step: StepId| &directories[usize::from(self.tree.steps[step].is_device_link())][..];
        let states = map_in_order(&failing, |&step| self.attempt(step, Some(directories_for(step))).state);
        for (step, state) in failing.into_iter().zip(states).filter(|(_, state)| fails(state)) {
            self.states[step] = state;
        }
    }

    /// Checks one step. With `directories`, it searches those for what the step lacks.
    fn attempt(&self, id: StepId, directories: Option<&[PathBuf]>) -> Attempt {
        let step = &self.tree.steps[id];
        let files = self.overlay.view(&step.directory, step.position);
        let files = if directories.is_some() { files.looking_ahead() } else { files };
        let missing = Vec::from_iter(step.inputs.iter().filter(|input| files.identity(input).is_err()));
        let (findings, output) = if missing.is_empty() {
            self.check(step, &files, directories.unwrap_or_default())
        } else {
            (Vec::new(), None)
        };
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
        Attempt { state, output, lookups: lookups.steps.into_iter().collect() }
    }

    /// Returns the findings of a step, and its output if that can be predicted.
    fn check(&self, step: &Step, system: &View, directories: &[PathBuf]) -> (Vec<Finding>, Option<Bytes>) {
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
                    let (report, output) = Checker { system, directories, ..self.checker }.step(&command);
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
fn dependencies_of(step: &Step, overlay: &OverlayFs) -> BTreeSet<StepId> {
    let files = overlay.view(&step.directory, step.position);
    let has_name = |name: &Path| overlay.has_name(name.as_os_str()) || path_bytes(name).contains_str(".so");
    link_files::candidates(step.args(), has_name)
        .iter()
        .chain(&step.inputs)
        .filter_map(|path| files.maker(path))
        .collect()
}
