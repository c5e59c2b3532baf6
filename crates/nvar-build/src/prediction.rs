//! Takes a tree's steps in the order of their dependencies, and then loads what they make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use nvar_diagnose::{Checker, Code, Finding, Origin, Report, diagnose_other_program, file_name, list};

use nvar_link::{
    AtPlace, Bytes, Command, FileSystem, HostObject, InputError, Place, Stage, archive_stand_in, as_path,
    device_archive, folder_of, map_in_order,
};

use crate::cmake::Project;
use crate::forecast::{Forecast, Planned, absolute};
use crate::loads::Loads;
use crate::step::{Action, Step};
use crate::tree::Tree;

enum Fate {
    /// A step that it needs has no output.
    Unreached,
    /// It needs this file, which is not built and which nvar cannot stand in for.
    Waiting(PathBuf),
    Checked {
        findings: Vec<Finding>,
        has_output: bool,
    },
}

struct Prediction<'p> {
    tree: &'p Tree<'p>,
    /// Its own system is not used.
    checker: Checker<'p>,
    forecast: Forecast<'p>,
    /// By step, the steps whose outputs it takes.
    needs: Vec<BTreeSet<usize>>,
    fates: Vec<Fate>,
    /// The steps that were checked, in that order.
    order: Vec<usize>,
}

impl Tree<'_> {
    /// What an earlier build has linked plays no part, unless it is up to date and nvar cannot stand in for it.
    pub fn check(&self, checker: Checker) -> Report {
        let trees = &absolute(self.system, checker.trees);
        let checker = Checker { trees, ..checker };
        let forecast = self.start();
        let needs = needs(&self.steps, &forecast);
        let fates = self.steps.iter().map(|_| Fate::Unreached).collect();
        let mut prediction = Prediction { tree: self, checker, forecast, needs, fates, order: Vec::new() };
        prediction.take_steps();
        prediction.report()
    }

    /// Where a link that lacks something may find it: among the products, and for a device link the objects too.
    pub(crate) fn folders_for(&self, takes_any_object: bool) -> Vec<PathBuf> {
        let of_libraries = self.steps.iter().filter(|step| step.makes_library() && !takes_any_object);
        let of_libraries: HashSet<_> = of_libraries.filter_map(|step| step.target_folder.as_deref()).collect();
        let is_free = |folder: &&PathBuf| !folder.ancestors().any(|folder| of_libraries.contains(folder));
        let products = self.steps.iter().filter(|step| !matches!(step.action, Action::DeviceLink(_)));
        let products: IndexSet<_> = products.map(|step| folder_of(&step.output).to_owned()).collect();
        products.into_iter().chain(BTreeSet::from_iter(self.object_folders.iter().filter(is_free).cloned())).collect()
    }
}

/// Declared inputs, and the libraries that a command only names, as CMake's device link of a static library does.
fn needs(steps: &[Step], forecast: &Forecast) -> Vec<BTreeSet<usize>> {
    let makers: HashMap<_, _> = steps.iter().map(|step| &step.output).zip(0..).collect();
    let of_step = |(own, step): (usize, &Step)| {
        let words = || step.words.iter();
        let folders = IndexSet::<_>::from_iter(words().filter_map(|word| word.strip_prefix(b"-L")).map(as_path));
        let names = words().filter_map(|word| word.strip_prefix(b"-l"));
        let names = names.flat_map(|name| [".so", ".a"].map(|ending| [b"lib", name, ending.as_bytes()].concat()));
        let names = names.filter(|name| forecast.has_name(as_path(name)));
        let by_flag = IndexSet::<_>::from_iter(names)
            .into_iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(as_path(&name))));
        let by_path = words().filter(|word| !word.starts_with(b"-")).map(|word| as_path(word).to_owned());
        let all = by_flag.chain(by_path).map(|path| step.folder.join(path)).chain(step.inputs.iter().cloned());
        all.filter_map(|path| makers.get(forecast.find(&path)?.0).copied()).filter(|&maker| maker != own).collect()
    };
    steps.iter().enumerate().map(of_step).collect()
}

impl Prediction<'_> {
    /// In waves, of which each needs only those before it.
    fn take_steps(&mut self) {
        let mut users = vec![Vec::new(); self.needs.len()];
        for (user, needs) in self.needs.iter().enumerate() {
            needs.iter().for_each(|&need| users[need].push(user));
        }
        let mut lacking = Vec::from_iter(self.needs.iter().map(BTreeSet::len));
        let mut wave = Vec::from_iter((0..lacking.len()).filter(|&step| lacking[step] == 0));
        let mut is_current = vec![false; lacking.len()];
        while !wave.is_empty() {
            let results = map_in_order(&wave, |&step| self.take(&self.tree.steps[step], &[]));
            for (step, (mut fate, output)) in std::mem::take(&mut wave).into_iter().zip(results) {
                let path = &self.tree.steps[step].output;
                is_current[step] = self.needs[step].iter().all(|&need| is_current[need])
                    && self.tree.is_current(&self.tree.steps[step]);
                if let Fate::Checked { findings, has_output } = &mut fate {
                    match output {
                        _ if findings.iter().any(Finding::is_error) => {}
                        Some(bytes) => self.forecast.put(path, Planned::File(bytes)),
                        None if is_current[step] => self.forecast.uncover(path),
                        None => {}
                    }
                    *has_output = self.forecast.in_folder(&self.tree.top).identity(path).is_ok();
                    self.order.push(step);
                    for &user in users[step].iter().filter(|_| *has_output) {
                        lacking[user] -= 1;
                        wave.extend((lacking[user] == 0).then_some(user));
                    }
                }
                self.fates[step] = fate;
            }
            wave.sort_unstable();
        }
    }

    fn take(&self, step: &Step, folders: &[PathBuf]) -> (Fate, Option<Bytes>) {
        let system = &self.forecast.in_folder(&step.folder);
        if let Some(missing) = step.inputs.iter().find(|input| system.identity(input).is_err()) {
            return (Fate::Waiting(missing.clone()), None);
        }
        let of_archive = |result: Result<Bytes, InputError>| match result {
            Ok(bytes) => (Report::default(), Some(bytes)),
            Err(error) => {
                (Report::new([undecided(format!("nvar cannot tell what the archive makes of {error}"))]), None)
            }
        };
        let (report, output) = match &step.action {
            Action::Archive(members) => of_archive(archive_stand_in(system, &step.output, members)),
            Action::DeviceArchive(inputs) => of_archive(extracted(system, &step.output, inputs)),
            Action::Unknown(program) => (diagnose_other_program(program.clone()), None),
            Action::DeviceLink(words) | Action::HostLink(words) => match Command::read(words, system) {
                Ok(command) => Checker { system, folders, ..self.checker }.step(&command),
                Err(program) => (diagnose_other_program(program), None),
            },
        };
        // A library that is not found may be one that the build makes in a way of its own.
        let lacks_file = |finding: &Finding| {
            matches!(finding.code, Code::MissingLibrary | Code::UnusableInput | Code::UndefinedDeviceSymbol)
        };
        let unbuilt = || {
            self.tree.other_libraries.iter().find(|path| system.identity(path).is_err() && self.may_serve(path, step))
        };
        match report.findings.iter().any(lacks_file).then(unbuilt).flatten() {
            Some(path) => (Fate::Waiting(path.clone()), None),
            None => (Fate::Checked { findings: report.findings, has_output: false }, output),
        }
    }

    fn may_serve(&self, unbuilt: &Path, step: &Step) -> bool {
        let name = file_name(unbuilt);
        let flag = name.strip_prefix("lib").and_then(|rest| rest.rsplit_once('.')).map(|(stem, _)| format!("-l{stem}"));
        let names_it =
            |word: &BString| word.ends_with_str(&name) || flag.as_ref().is_some_and(|flag| word == flag.as_str());
        let is_planned = self.forecast.find(unbuilt).is_some();
        !is_planned && (name.ends_with("-complete") || step.words.iter().any(names_it))
    }

    fn report(mut self) -> Report {
        let tree = self.tree;
        let [for_host, for_device] = [false, true].map(|takes_any_object| tree.folders_for(takes_any_object));
        // What would mend a link may come later in the order, and so is there only now.
        for step in self.order.clone() {
            if matches!(&self.fates[step], Fate::Checked { findings, .. } if findings.iter().any(Finding::is_error)) {
                let folders =
                    if matches!(tree.steps[step].action, Action::DeviceLink(_)) { &for_device } else { &for_host };
                self.fates[step] = self.take(&tree.steps[step], folders).0;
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
        let system = &self.forecast.in_folder(&tree.top);
        let loads = Loads::of(&tree.steps, &self.needs, made, system);
        placed.extend(loads.check(Checker { system, folders: &for_host, ..self.checker }));

        let project = Project::of(tree, &self.forecast);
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
                .note("they were checked as they are written, and any error is given as a warning")
        }));
        let tells_why = findings.iter().any(|finding| finding.is_error() || finding.code.is_blind_spot());
        findings.extend(self.unreached().filter(|_| !tells_why));
        let count =
            |is_kind: fn(&Action) -> bool| self.order.iter().filter(|&&step| is_kind(&tree.steps[step].action)).count();
        let mut report = Report::new(findings);
        report.counts = vec![
            ("device link", count(|action| matches!(action, Action::DeviceLink(_)))),
            ("host link", count(|action| matches!(action, Action::HostLink(_)))),
            ("archive", count(|action| matches!(action, Action::Archive(_) | Action::DeviceArchive(_)))),
            ("load", loads.count()),
            ("unchecked step", tree.steps.len() - self.order.len()),
        ];
        report
    }

    fn waiting(&self) -> Option<Finding> {
        let missing =
            self.fates.iter().filter_map(|fate| if let Fate::Waiting(path) = fate { Some(path) } else { None });
        let missing = Vec::from_iter(missing.map(|path| path.strip_prefix(&self.tree.top).unwrap_or(path).display()));
        let cause = format!("some links were not checked, for want of {}", list(&missing));
        (!missing.is_empty()).then(|| undecided(cause).fix("compile the objects, and build what custom commands make"))
    }

    fn unreached(&self) -> Option<Finding> {
        let unreached = self.tree.steps.iter().zip(&self.fates).filter(|(_, fate)| matches!(fate, Fate::Unreached));
        let names = list(unreached.map(|(step, _)| file_name(&step.output)));
        let cause = format!("the links of {names} wait for each other, or for an output that nvar cannot foresee");
        (!names.is_empty()).then(|| undecided(cause))
    }
}

fn undecided(cause: String) -> Finding {
    Finding::new(Code::UndecidedLink, Stage::HostLink, cause, Vec::new())
}

fn extracted(files: &dyn FileSystem, archive: &Path, inputs: &[PathBuf]) -> Result<Bytes, InputError> {
    let mut objects = Vec::new();
    for path in inputs {
        objects.extend(HostObject::all_in(files, path, files.read(path).at(&Place::file(path))?)?);
    }
    Ok(Bytes::new(device_archive(archive, &objects, &[])?.into_bytes()))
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
        folder: Some(step.folder.clone()),
        ..Origin::default()
    }
}
