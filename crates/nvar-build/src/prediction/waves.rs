//! Checks each step once all that it needs has an output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_check::{Checker, Code, Facts, Finding, Stage, diagnose_other_program, file_name};
use nvar_gpu::{HostObject, device_archive};
use nvar_input::{AtLocation, Bytes, FileSystem, InputError, Location, archive_stub, map_in_order};
use nvar_link::{Command, Tool};

use crate::Tree;
use crate::overlay::{OverlayFs, Planned};
use crate::step::{Action, Step};

pub(super) enum Fate {
    /// A step that it needs has no output.
    SkippedByDriver,
    /// It needs this file, which is not built and which nvar cannot stand in for.
    Waiting(PathBuf),
    Checked {
        findings: Vec<Finding>,
        has_output: bool,
    },
}

pub(super) struct Prediction<'p> {
    pub(super) tree: &'p Tree<'p>,
    /// Its own system is not used.
    pub(super) checker: Checker<'p>,
    pub(super) overlay: OverlayFs<'p>,
    /// By step, the steps whose outputs it takes.
    pub(super) needs: Vec<BTreeSet<usize>>,
    pub(super) fates: Vec<Fate>,
    /// The steps that were checked, in that order.
    pub(super) order: Vec<usize>,
}

impl Prediction<'_> {
    /// In waves, of which each needs only those before it.
    pub(super) fn take_steps(&mut self) {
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
                        Some(bytes) => self.overlay.put(path, Planned::File(bytes)),
                        None if is_current[step] => self.overlay.uncover(path),
                        None => {}
                    }
                    *has_output = self.overlay.in_directory(&self.tree.top).identity(path).is_ok();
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

    pub(super) fn take(&self, step: &Step, directories: &[PathBuf]) -> (Fate, Option<Bytes>) {
        let system = &self.overlay.in_directory(&step.directory);
        if let Some(missing) = step.inputs.iter().find(|input| system.identity(input).is_err()) {
            return (Fate::Waiting(missing.clone()), None);
        }
        let of_archive = |result: Result<Bytes, InputError>| match result {
            Ok(bytes) => (Vec::new(), Some(bytes)),
            Err(error) => {
                let cause = format!("nvar cannot tell what the archive makes of {error}");
                (vec![undecided(cause, Facts::new("archive-member").location(&error.location))], None)
            }
        };
        let (mut findings, output) = match &step.action {
            Action::Archive(members) => of_archive(archive_stub(system, &step.output, members)),
            Action::DeviceArchive(inputs) => of_archive(extracted(system, &step.output, inputs)),
            Action::Unknown(program) if Tool::named_by(program).is_some() => {
                let cause = format!(
                    "nvar cannot tell the words or the output of this link by {program}, which a shell works out"
                );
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
            let cause = "the rule runs more links than the one that was checked".to_owned();
            findings.push(undecided(cause, Facts::new("further-link").file(&step.output)));
        }
        // A library that is not found may be one that the build makes in a way of its own.
        let lacks_file = |finding: &Finding| {
            matches!(finding.code, Code::MissingLibrary | Code::UnusableInput | Code::UndefinedDeviceSymbol)
        };
        let unbuilt = || {
            self.tree.other_libraries.iter().find(|path| system.identity(path).is_err() && self.may_serve(path, step))
        };
        match findings.iter().any(lacks_file).then(unbuilt).flatten() {
            Some(path) => (Fate::Waiting(path.clone()), None),
            None => (Fate::Checked { findings, has_output: false }, output),
        }
    }

    fn may_serve(&self, unbuilt: &Path, step: &Step) -> bool {
        let name = file_name(unbuilt);
        let flag = name.strip_prefix("lib").and_then(|rest| rest.rsplit_once('.')).map(|(stem, _)| format!("-l{stem}"));
        let names_it =
            |arg: &BString| arg.ends_with_str(&name) || flag.as_ref().is_some_and(|flag| arg == flag.as_str());
        let is_planned = self.overlay.find(unbuilt).is_some();
        !is_planned && (name.ends_with("-complete") || step.args.iter().any(names_it))
    }
}

pub(super) fn undecided(cause: String, facts: Facts) -> Finding {
    Finding::new(Code::UndecidedLink, Stage::HostLink, cause, Vec::new()).about(facts)
}

fn extracted(files: &dyn FileSystem, archive: &Path, inputs: &[PathBuf]) -> Result<Bytes, InputError> {
    let mut objects = Vec::new();
    for path in inputs {
        objects.extend(HostObject::all_in(files, path, files.read(path).at(&Location::file(path))?)?);
    }
    Ok(Bytes::new(device_archive(archive, &objects, &[])?.into_bytes()))
}
