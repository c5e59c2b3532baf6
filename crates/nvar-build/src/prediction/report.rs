//! The findings of all steps, and of the loads of what they make.

use indexmap::IndexSet;
use nvar_check::{Checker, Code, Count, Facts, Finding, Origin, Report, Stage, file_name, list};
use nvar_input::as_path;

use super::waves::{Fate, Prediction, undecided};
use crate::cmake::Project;
use crate::loads::Loads;
use crate::step::{Action, Step};

impl Prediction<'_> {
    pub(super) fn report(mut self) -> Report {
        let tree = self.tree;
        let [for_host, for_device] = [false, true].map(|takes_any_object| tree.directories_for(takes_any_object));
        // What would fix a link may come later in the order, and so is there only now.
        for step in self.order.clone() {
            if matches!(&self.fates[step], Fate::Checked { findings, .. } if findings.iter().any(Finding::is_error)) {
                let directories =
                    if matches!(tree.steps[step].action, Action::DeviceLink(_)) { &for_device } else { &for_host };
                self.fates[step] = self.take(&tree.steps[step], directories).0;
            }
        }
        let mut placed = Vec::new();
        for &step in &self.order {
            if let Fate::Checked { findings, .. } = &mut self.fates[step] {
                placed.extend(findings.drain(..).map(|finding| (step, finding)));
            }
        }
        let has_output = |&step: &usize| matches!(self.fates[step], Fate::Checked { has_output: true, .. });
        let made = self.order.iter().copied().filter(has_output);
        let system = &self.overlay.in_directory(&tree.top);
        let loads = Loads::of(&tree.steps, &self.needs, made, system);
        placed.extend(loads.check(Checker { system, directories: &for_host, ..self.checker }));

        let project = Project::of(tree, &self.overlay);
        let launchers: IndexSet<_> = tree.steps.iter().filter_map(|step| step.unknown_launcher.as_ref()).collect();
        let describe = |(step, finding): (usize, Finding)| {
            let step = &tree.steps[step];
            let origin = origin(step, finding.stage);
            let finding = if launchers.is_empty() { finding } else { finding.into_warning() };
            project.advise(finding.at(origin), step)
        };
        let mut findings = Vec::from_iter(placed.into_iter().map(describe).chain(self.waiting()));
        findings.extend((!launchers.is_empty()).then(|| {
            let cause = format!("the links run behind {}, which may change them", list(&launchers));
            Finding::new(Code::UnmodelledCommand, Stage::HostLink, cause, Vec::new())
                .about(Facts::new("launcher").names(launchers.iter().map(|launcher| file_name(as_path(launcher)))))
                .note("they were checked as they are written, and any error is given as a warning")
        }));
        let tells_why = findings.iter().any(|finding| finding.is_error() || finding.hides_verdict);
        findings.extend(self.skipped_by_driver().filter(|_| !tells_why));
        findings.extend(tree.has_other_configurations.then(|| {
            let cause = "of this Ninja Multi-Config tree, only the default configuration was checked".to_owned();
            undecided(cause, Facts::new("other-configurations"))
        }));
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

    fn waiting(&self) -> Option<Finding> {
        let missing =
            self.fates.iter().filter_map(|fate| if let Fate::Waiting(path) = fate { Some(path) } else { None });
        let facts = missing.clone().fold(Facts::new("waiting"), Facts::file);
        let missing = Vec::from_iter(missing.map(|path| path.strip_prefix(&self.tree.top).unwrap_or(path).display()));
        let cause = format!("some links were not checked, for want of {}", list(&missing));
        (!missing.is_empty())
            .then(|| undecided(cause, facts).fix("compile the objects, and build what custom commands make"))
    }

    fn skipped_by_driver(&self) -> Option<Finding> {
        let skipped_by_driver =
            self.tree.steps.iter().zip(&self.fates).filter(|(_, fate)| matches!(fate, Fate::SkippedByDriver));
        let facts =
            skipped_by_driver.clone().fold(Facts::new("unreached"), |facts, (step, _)| facts.file(&step.output));
        let names = list(skipped_by_driver.map(|(step, _)| file_name(&step.output)));
        let cause = format!("the links of {names} wait for each other, or for an output that nvar cannot foresee");
        (!names.is_empty()).then(|| undecided(cause, facts))
    }
}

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
