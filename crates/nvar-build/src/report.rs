//! Turns the prediction of a tree into findings: those of its steps and loads, and the reasons why steps were not checked.

use std::path::Path;

use hashbrown::HashSet;
use nvar_check::markup::{BECAUSE, list};
use nvar_check::{Checker, Code, Count, Facts, Finding, Origin, Stage, file_name};
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::{as_path, conventions, reached};

use crate::cmake::Adviser;
use crate::freshness::Outdated;
use crate::loads::Loads;
use crate::prediction::{Prediction, StepState, undecided};
use crate::step::{Action, Step, StepId};
use crate::tree::Tree;

const COMPILE_FIRST: &str = "compile the objects first; in a CMake, Meson or Ninja tree, compile-objects does that";

/// The result of checking one tree.
pub(crate) struct TreeReport {
    pub(crate) findings: Vec<Finding>,
    pub(crate) counts: [(Count, usize); 5],
}

impl<'p> Tree<'p> {
    /// Checks all the steps and then the loads. The outputs of an earlier build are ignored, unless one is up to date
    /// and cannot be predicted.
    pub(crate) fn check(&'p self, checker: Checker<'p>) -> TreeReport {
        let mut prediction = Prediction::of(self, checker, StepId::all(&self.steps));
        let (mut of_steps, loads) = prediction.finish();
        let mut adviser = Adviser::new(&prediction, &of_steps);
        let links = self.steps.iter().filter_map(|step| step.link());
        let launchers: IndexSet<_> = links.filter_map(|link| link.unknown_launcher.as_ref()).collect();
        let mut findings = Vec::new();
        // SCRAM repeats each host link for every micro-architecture, and the repeats fail alike.
        let is_repeat = |id: StepId| self.steps[id].output.iter().any(conventions::is_microarchitecture);
        let key = |(id, finding): &(StepId, Finding)| {
            (file_name(&self.steps[*id].output), finding.key_for_any_microarchitecture())
        };
        if of_steps.iter().any(|&(id, _)| is_repeat(id)) {
            let plain = HashSet::<_>::from_iter(of_steps.iter().filter(|&&(id, _)| !is_repeat(id)).map(key));
            of_steps.retain(|each| !is_repeat(each.0) || !plain.contains(&key(each)));
        }
        for (id, finding) in of_steps {
            let origin = self.origin(&self.steps[id], finding.stage);
            let finding = adviser.advise(finding.at(origin), id);
            findings.push(if launchers.is_empty() { finding } else { finding.into_warning() });
        }
        findings.extend(prediction.waiting());
        if !launchers.is_empty() {
            let cause = format!("the links run through {}, which may change their arguments", list(&launchers));
            let finding = Finding::new(Code::UnmodelledCommand, Stage::HostLink, cause, Vec::new())
                .about(Facts::new("launcher").names(launchers.iter().map(|launcher| file_name(as_path(launcher)))))
                .note("nvar checked the commands as written, and reports their errors as warnings");
            findings.push(finding);
        }
        // Blocked steps are worth a finding only if no other finding explains them.
        if !findings.iter().any(|finding| finding.is_error() || finding.hides_verdict) {
            findings.extend(prediction.blocked());
        }
        let count =
            |is_kind: fn(&Step) -> bool| prediction.order.iter().filter(|&&id| is_kind(&self.steps[id])).count();
        let [device, host, archives] = [Step::is_device_link, Step::is_host_link, Step::is_archive].map(count);
        let unchecked = self.steps.iter().filter(|step| step.needs_verdict()).count() - device - host - archives;
        let counts = [
            (Count::DeviceLinks, device),
            (Count::HostLinks, host),
            (Count::Archives, archives),
            (Count::Loads, loads),
            (Count::UncheckedSteps, unchecked),
        ];
        TreeReport { findings, counts }
    }

    /// Describes the step at which a finding shows.
    fn origin(&self, step: &Step, stage: Stage) -> Origin {
        let work = match (stage, &step.action) {
            (Stage::Load, _) => "load",
            (Stage::Launch, _) => "launches",
            _ if step.is_device_link() => "device link",
            (_, Action::Archive(_) | Action::DeviceArchive) => "archiving",
            (_, Action::KeepSections(_)) => "copying",
            _ => "link",
        };
        let target = step.target_name();
        let made = target.as_ref().map_or_else(|| file_name(&step.output), |target| format!("target {target}"));
        Origin {
            description: format!("the {work} of {made}"),
            target,
            directory: Some(step.directory.clone()),
            file: self.main_file.clone().filter(|_| step.line.is_some()),
            line: step.line.filter(|_| self.main_file.is_some()),
        }
    }
}

impl Prediction<'_> {
    /// Searches for what the failing steps lack, and checks the loads. Returns all findings, each with its step, and the
    /// number of loads.
    pub(crate) fn finish(&mut self) -> (Vec<(StepId, Finding)>, usize) {
        self.search_for_fixes();
        let mut findings = Vec::new();
        for &step in &self.order {
            if let StepState::Checked(own) = &mut self.states[step] {
                findings.extend(own.drain(..).map(|finding| (step, finding)));
            }
        }
        let loads = Loads::of(self);
        findings.extend(loads.check(self));
        (findings, loads.count())
    }

    /// Returns the findings for the links and archives that read a file which has to be built first.
    fn waiting(&self) -> Vec<Finding> {
        let steps = &self.tree.steps;
        let needed = reached(StepId::all(steps).filter(|&id| steps[id].needs_verdict()), |id| {
            self.dependencies[id].iter().copied()
        });
        let (mut files, mut commands) = (IndexMap::default(), IndexSet::default());
        for id in needed {
            match (&self.states[id], &steps[id].action) {
                (StepState::Checked(_) | StepState::Waiting(_), Action::Unmodelled) if self.output_of(id).is_none() => {
                    files.insert(&steps[id].output, None);
                }
                (StepState::Waiting(inputs), _) => files.extend(inputs.iter().map(|(path, why)| (path, Some(why)))),
                (StepState::WaitingFor(command), _) => drop(commands.insert(command)),
                _ => {}
            }
        }
        let shown = |path: &Path| path.strip_prefix(&self.tree.top).unwrap_or(path).display().to_string();
        let is_missing = |&(path, why): &(&Path, Option<&Outdated>)| match why {
            Some(why) => *why == Outdated::Missing,
            None => self.tree.system.identity(path).is_err(),
        };
        let (missing, old): (Vec<_>, Vec<_>) =
            files.into_iter().map(|(path, why)| (path.as_path(), why)).partition(is_missing);
        let about = |name, files: &[(&Path, Option<&Outdated>)]| {
            files.iter().fold(Facts::new(name), |facts, (path, _)| facts.file(path))
        };
        let mut findings = Vec::new();
        if !missing.is_empty() {
            let names = list(missing.iter().map(|(path, _)| shown(path)));
            let cause = format!("some links were not checked, because these inputs are not built yet: {names}");
            findings.push(
                undecided(cause, about("waiting", &missing))
                    .fix("build the objects and the outputs of custom commands first"),
            );
        }
        let (objects, outputs): (Vec<_>, Vec<_>) = old.into_iter().partition(|(_, why)| why.is_some());
        if !objects.is_empty() {
            let reason = |&(path, why): &(&Path, Option<&Outdated>)| match why {
                Some(Outdated::OlderThan(source)) => format!("{} is older than {}", file_name(path), file_name(source)),
                Some(Outdated::CompiledTwice) => {
                    format!("{} is compiled twice, with different commands", file_name(path))
                }
                _ => format!("the command that compiles {} has changed", file_name(path)),
            };
            let names = list(objects.iter().map(|(path, _)| shown(path)));
            let cause = format!("some links were not checked, because these objects are out of date: {names}");
            findings.push(
                undecided(cause, about("out-of-date", &objects))
                    .note(list(objects.iter().map(reason)))
                    .fix(COMPILE_FIRST),
            );
        }
        if !outputs.is_empty() {
            let names = list(outputs.iter().map(|(path, _)| shown(path)));
            let cause = format!(
                "the links that read {names} were not checked{BECAUSE}the build may write that again, with a command that nvar does not simulate"
            );
            findings.push(undecided(cause, about("old-output", &outputs)).fix("bring it up to date, and check again"));
        }
        if !commands.is_empty() {
            let cause = format!(
                "some links were not checked{BECAUSE}they lack a file, which {} may yet write",
                list(&commands)
            );
            let facts = Facts::new("unknown-command").names(commands.iter().map(|name| file_name(as_path(name))));
            findings.push(undecided(cause, facts).fix("run that part of the build first"));
        }
        findings
    }

    /// Returns the finding for the steps that were never checked, because a step before them has no output.
    fn blocked(&self) -> Option<Finding> {
        let steps = self.tree.steps.iter().zip(&self.states);
        let blocked = steps.filter(|(step, state)| step.needs_verdict() && matches!(state, StepState::Blocked));
        let facts = blocked.clone().fold(Facts::new("blocked"), |facts, (step, _)| facts.file(&step.output));
        let names = list(blocked.map(|(step, _)| file_name(&step.output)));
        let cause = format!("the links of {names} depend on each other, or on an output that nvar cannot predict");
        if names.is_empty() { None } else { Some(undecided(cause, facts)) }
    }
}
