//! Checks a tree's steps in dependency order, each against the stubs of the earlier ones, and reports on them all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_check::markup::list;
use nvar_check::{Checker, Code, Count, Facts, Finding, Origin, Report, Stage, diagnose_other_program, file_name};
use nvar_gpu::{HostObject, device_archive};
use nvar_input::{AtLocation, Bytes, FileSystem, InputError, Location, archive_stub, as_path, map_in_order};
use nvar_link::{Command, Tool};

use crate::Tree;
use crate::cmake::Project;
use crate::loads::Loads;
use crate::overlay::{OverlayEntry, OverlayFs, absolute};
use crate::step::{Action, Step, StepId};

impl Tree<'_> {
    /// Checks all the steps and then the loads. The outputs of an earlier build are ignored, unless one is up to date
    /// and no stub can be predicted for it.
    pub fn check(&self, checker: Checker) -> Report {
        let trees = &absolute(self.system, checker.trees);
        let checker = Checker { trees, ..checker };
        let overlay = self.start();
        let dependencies = dependencies(&self.steps, &overlay);
        let states = self.steps.iter().map(|_| StepState::Blocked).collect();
        let mut prediction = Prediction { tree: self, checker, overlay, dependencies, states, order: Vec::new() };
        prediction.check_steps();
        prediction.report()
    }
}

/// How far the check of a step got.
enum StepState {
    /// A step that this one depends on has no output.
    Blocked,
    /// The step reads this file, which is not built yet and for which no stub can be predicted.
    Waiting(PathBuf),
    Checked {
        findings: Vec<Finding>,
        has_output: bool,
    },
}

/// The check of a build tree while it is under way.
struct Prediction<'p> {
    tree: &'p Tree<'p>,
    /// The settings of the checks. Each check replaces `system` with a view of the overlay.
    checker: Checker<'p>,
    overlay: OverlayFs<'p>,
    /// For each step, the steps whose outputs it reads.
    dependencies: Vec<BTreeSet<StepId>>,
    states: Vec<StepState>,
    /// The steps that have been checked, in that order.
    order: Vec<StepId>,
}

impl Prediction<'_> {
    /// Checks the steps in waves. Those of one wave depend only on earlier waves, so they are checked in parallel.
    fn check_steps(&mut self) {
        let steps = &self.tree.steps;
        let mut users = vec![Vec::new(); steps.len()];
        for user in StepId::all(steps) {
            for &dependency in &self.dependencies[user] {
                users[dependency].push(user);
            }
        }
        let mut pending_inputs = Vec::from_iter(self.dependencies.iter().map(BTreeSet::len));
        let mut wave = Vec::from_iter(StepId::all(steps).filter(|&step| pending_inputs[step] == 0));
        let mut is_current = vec![false; steps.len()];
        while !wave.is_empty() {
            let results = map_in_order(&wave, |&step| self.check_step(&steps[step], &[]));
            for (step, (mut state, output)) in std::mem::take(&mut wave).into_iter().zip(results) {
                let path = &steps[step].output;
                is_current[step] =
                    self.dependencies[step].iter().all(|&each| is_current[each]) && self.tree.is_current(&steps[step]);
                if let StepState::Checked { findings, has_output } = &mut state {
                    match output {
                        _ if findings.iter().any(Finding::is_error) => {}
                        Some(bytes) => self.overlay.put(path, OverlayEntry::File(bytes)),
                        None if is_current[step] => self.overlay.uncover(path),
                        None => {}
                    }
                    *has_output = self.overlay.in_directory(&self.tree.top).identity(path).is_ok();
                    self.order.push(step);
                    if *has_output {
                        for &user in &users[step] {
                            pending_inputs[user] -= 1;
                            if pending_inputs[user] == 0 {
                                wave.push(user);
                            }
                        }
                    }
                }
                self.states[step] = state;
            }
            wave.sort_unstable();
        }
    }

    /// Checks one step, searching `directories` for what it lacks. Also returns a stub of its output, if there is one.
    fn check_step(&self, step: &Step, directories: &[PathBuf]) -> (StepState, Option<Bytes>) {
        let system = &self.overlay.in_directory(&step.directory);
        if let Some(missing) = step.inputs.iter().find(|input| system.identity(input).is_err()) {
            return (StepState::Waiting(missing.clone()), None);
        }
        let of_archive = |result: Result<Bytes, InputError>| match result {
            Ok(bytes) => (Vec::new(), Some(bytes)),
            Err(error) => {
                let cause = format!("nvar cannot predict the contents of this archive: {error}");
                (vec![undecided(cause, Facts::new("archive-member").location(&error.location))], None)
            }
        };
        let (mut findings, output) = match &step.action {
            Action::Archive(members) => of_archive(archive_stub(system, &step.output, members)),
            Action::DeviceArchive(inputs) => of_archive(extracted(system, &step.output, inputs)),
            Action::Unknown(program) if Tool::named_by(program).is_some() => {
                let cause =
                    format!("nvar cannot tell the arguments or the output of this {program} link without a shell");
                let finding = Finding::new(Code::UnmodelledCommand, Stage::HostLink, cause, Vec::new());
                (vec![finding.about(Facts::new("shell-command").file(&step.output))], None)
            }
            Action::Unknown(program) => (diagnose_other_program(program.clone()).findings, None),
            Action::DeviceLink(args) | Action::HostLink(args) => match Command::read(args, system) {
                Ok(command) => {
                    let (report, output) = Checker { system, directories, ..self.checker }.step(&command);
                    (report.findings, output)
                }
                Err(program) => (diagnose_other_program(program).findings, None),
            },
        };
        if step.has_further_link && !matches!(step.action, Action::Unknown(_)) {
            let cause = "this build rule runs several links, and not all of them were checked".to_owned();
            findings.push(undecided(cause, Facts::new("further-link").file(&step.output)));
        }
        // A library that is not found may be one that a custom command or an ExternalProject has yet to build.
        let lacks_file = |finding: &Finding| {
            matches!(finding.code, Code::MissingLibrary | Code::UnusableInput | Code::UndefinedDeviceSymbol)
        };
        if findings.iter().any(lacks_file)
            && let Some(path) =
                self.tree.other_libraries.iter().find(|path| system.identity(path).is_err() && self.may_use(step, path))
        {
            return (StepState::Waiting(path.clone()), None);
        }
        (StepState::Checked { findings, has_output: false }, output)
    }

    /// Whether a step may use a library that is not built yet. An ExternalProject's `-complete` stamp may stand for
    /// any.
    fn may_use(&self, step: &Step, unbuilt: &Path) -> bool {
        let name = file_name(unbuilt);
        let flag = name.strip_prefix("lib").and_then(|rest| rest.rsplit_once('.')).map(|(stem, _)| format!("-l{stem}"));
        let names_it =
            |arg: &BString| arg.ends_with_str(&name) || flag.as_ref().is_some_and(|flag| arg == flag.as_str());
        let is_in_overlay = self.overlay.find(unbuilt).is_some();
        !is_in_overlay && (name.ends_with("-complete") || step.args.iter().any(names_it))
    }
}

fn undecided(cause: String, facts: Facts) -> Finding {
    Finding::new(Code::UndecidedLink, Stage::HostLink, cause, Vec::new()).about(facts)
}

/// Builds the device-only archive that `nvar extract --archive` would write.
fn extracted(files: &dyn FileSystem, archive: &Path, inputs: &[PathBuf]) -> Result<Bytes, InputError> {
    let mut objects = Vec::new();
    for path in inputs {
        objects.extend(HostObject::all_in(files, path, files.read(path).at(&Location::file(path))?)?);
    }
    Ok(Bytes::new(device_archive(archive, &objects, &[])?.into_bytes()))
}

/// Returns, for each step, the steps whose outputs it reads. These are its declared inputs, and the libraries that its
/// command names without declaring them, as CMake's device link of a static library does.
fn dependencies(steps: &[Step], overlay: &OverlayFs) -> Vec<BTreeSet<StepId>> {
    let makers: HashMap<_, _> = steps.iter().map(|step| &step.output).zip(StepId::all(steps)).collect();
    let of_step = |(own, step): (StepId, &Step)| {
        let args = || step.args.iter();
        let directories = IndexSet::<_>::from_iter(args().filter_map(|arg| arg.strip_prefix(b"-L")).map(as_path));
        let names = args().filter_map(|arg| arg.strip_prefix(b"-l"));
        let names = names.flat_map(|name| [".so", ".a"].map(|ending| [b"lib", name, ending.as_bytes()].concat()));
        let names = names.filter(|name| overlay.has_name(as_path(name)));
        let by_flag = IndexSet::<_>::from_iter(names)
            .into_iter()
            .flat_map(|name| directories.iter().map(move |directory| directory.join(as_path(&name))));
        let by_path = args().filter(|arg| !arg.starts_with(b"-")).map(|arg| as_path(arg).to_owned());
        let all = by_flag.chain(by_path).map(|path| step.directory.join(path)).chain(step.inputs.iter().cloned());
        all.filter_map(|path| makers.get(overlay.find(&path)?.0).copied()).filter(|&maker| maker != own).collect()
    };
    StepId::all(steps).zip(steps).map(of_step).collect()
}

impl Prediction<'_> {
    /// Collects the findings of all steps, and checks the loads of their outputs.
    fn report(mut self) -> Report {
        let tree = self.tree;
        let [for_host, for_device] = [false, true].map(|takes_any_object| tree.directories_for(takes_any_object));
        // A library that would fix a link may be built later than that link, so failing steps are checked again now.
        for step in self.order.clone() {
            if matches!(&self.states[step], StepState::Checked { findings, .. } if findings.iter().any(Finding::is_error))
            {
                let directories =
                    if matches!(tree.steps[step].action, Action::DeviceLink(_)) { &for_device } else { &for_host };
                self.states[step] = self.check_step(&tree.steps[step], directories).0;
            }
        }
        let mut of_steps = Vec::new();
        for &step in &self.order {
            if let StepState::Checked { findings, .. } = &mut self.states[step] {
                of_steps.extend(findings.drain(..).map(|finding| (step, finding)));
            }
        }
        let has_output = |&step: &StepId| matches!(self.states[step], StepState::Checked { has_output: true, .. });
        let made = self.order.iter().copied().filter(has_output);
        let system = &self.overlay.in_directory(&tree.top);
        let loads = Loads::of(&tree.steps, &self.dependencies, made, system);
        of_steps.extend(loads.check(Checker { system, directories: &for_host, ..self.checker }));

        let project = Project::of(tree, &self.overlay);
        let launchers: IndexSet<_> = tree.steps.iter().filter_map(|step| step.unknown_launcher.as_ref()).collect();
        let describe = |(step, finding): (StepId, Finding)| {
            let step = &tree.steps[step];
            let origin = origin(step, finding.stage);
            let finding = if launchers.is_empty() { finding } else { finding.into_warning() };
            project.advise(finding.at(origin), step)
        };
        let mut findings = Vec::from_iter(of_steps.into_iter().map(describe).chain(self.waiting()));
        if !launchers.is_empty() {
            let cause = format!("the links run through {}, which may change their arguments", list(&launchers));
            let finding = Finding::new(Code::UnmodelledCommand, Stage::HostLink, cause, Vec::new())
                .about(Facts::new("launcher").names(launchers.iter().map(|launcher| file_name(as_path(launcher)))))
                .note("nvar checked the commands as written, and reports their errors as warnings");
            findings.push(finding);
        }
        // Blocked steps are worth a finding only if no other finding explains them.
        if !findings.iter().any(|finding| finding.is_error() || finding.hides_verdict) {
            findings.extend(self.blocked());
        }
        if tree.has_other_configurations {
            let cause = "only the default configuration of this Ninja Multi-Config tree was checked".to_owned();
            findings.push(undecided(cause, Facts::new("other-configurations")));
        }
        let count =
            |is_kind: fn(&Action) -> bool| self.order.iter().filter(|&&step| is_kind(&tree.steps[step].action)).count();
        let checked = vec![
            (Count::DeviceLinks, count(|action| matches!(action, Action::DeviceLink(_)))),
            (Count::HostLinks, count(|action| matches!(action, Action::HostLink(_)))),
            (Count::Archives, count(|action| matches!(action, Action::Archive(_) | Action::DeviceArchive(_)))),
            (Count::Loads, loads.count()),
        ];
        let unchecked = tree.steps.len() - count(|action| !matches!(action, Action::Unknown(_)));
        let mut report =
            Report::new(findings, checked.clone()).with_gpus(self.checker.launcher.hardware.all_gpus().len());
        report.counts = [checked, vec![(Count::UncheckedSteps, unchecked)]].concat();
        report.files = vec![tree.main_file(), tree.top.clone()];
        report
    }

    /// Returns the finding for the steps that read a file which is not built yet.
    fn waiting(&self) -> Option<Finding> {
        let missing =
            self.states.iter().filter_map(|state| if let StepState::Waiting(path) = state { Some(path) } else { None });
        let facts = missing.clone().fold(Facts::new("waiting"), Facts::file);
        let missing = Vec::from_iter(missing.map(|path| path.strip_prefix(&self.tree.top).unwrap_or(path).display()));
        let cause = format!("some links were not checked, because these inputs are not built yet: {}", list(&missing));
        if missing.is_empty() {
            None
        } else {
            Some(undecided(cause, facts).fix("build the objects and the outputs of custom commands first"))
        }
    }

    /// Returns the finding for the steps that were never checked, because a step before them has no output.
    fn blocked(&self) -> Option<Finding> {
        let blocked = self.tree.steps.iter().zip(&self.states).filter(|(_, state)| matches!(state, StepState::Blocked));
        let facts = blocked.clone().fold(Facts::new("unreached"), |facts, (step, _)| facts.file(&step.output));
        let names = list(blocked.map(|(step, _)| file_name(&step.output)));
        let cause = format!("the links of {names} depend on each other, or on an output that nvar cannot predict");
        if names.is_empty() { None } else { Some(undecided(cause, facts)) }
    }
}

/// Describes the step at which a finding shows.
fn origin(step: &Step, stage: Stage) -> Origin {
    let work = match (stage, &step.action) {
        (Stage::Load, _) => "load",
        (Stage::Launch, _) => "launches",
        (_, Action::DeviceLink(_)) => "device link",
        (_, Action::Archive(_) | Action::DeviceArchive(_)) => "archiving",
        _ => "link",
    };
    let target = step.target_name();
    let made = target.as_ref().map_or_else(|| file_name(&step.output), |target| format!("target {target}"));
    Origin {
        description: format!("the {work} of {made}"),
        target,
        directory: Some(step.directory.clone()),
        ..Origin::default()
    }
}
