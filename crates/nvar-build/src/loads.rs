//! Checks the loads and launches of a build's programs, and of the shared libraries that none of its links uses.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::HashSet;
use nvar_check::{Checker, Code, Finding, FixAction, Product};
use nvar_formats::IndexSet;
use nvar_formats::elf::Dynamic;
use nvar_input::{FileSystem, System, as_path, directory_of, path_bytes, reached};
use nvar_link::LoaderEnv;

use crate::overlay::Position;
use crate::prediction::Prediction;
use crate::step::{Action, Step, StepId};

/// The binaries of a build whose loads are checked.
pub(crate) struct Loads(Vec<Load>);

/// One binary, and the environment in which it is loaded.
struct Load {
    step: StepId,
    path: PathBuf,
    is_program: bool,
    /// Whether the binary has a SONAME, and so is meant to be linked outside the tree.
    is_for_linking: bool,
    loader_env: LoaderEnv,
}

impl Loads {
    /// Selects the binaries among the outputs that a prediction has checked, and that are still there at the end.
    pub(crate) fn of(prediction: &Prediction) -> Self {
        let Prediction { tree, dependencies, overlay, order, .. } = prediction;
        let (steps, system) = (&tree.steps, overlay.view(&tree.top, Position::END));
        let is_copy = |step: StepId| matches!(steps[step].action, Action::Copy { .. });
        let inputs =
            StepId::all(steps).filter(|&step| steps[step].is_host_link()).flat_map(|step| dependencies[step].iter());
        let linked =
            LazyCell::new(|| reached(inputs, |&step| dependencies[step].iter().filter(move |_| is_copy(step))));
        let made = order.iter().copied().filter(|&step| {
            matches!(steps[step].action, Action::Link(_) | Action::UnknownLink(_) | Action::Copy { is_move: true })
                && !steps[step].is_device_link()
                && system.maker(&steps[step].output) == Some(step)
        });
        let directories = Vec::from_iter(steps.iter().map(|step| LazyCell::new(|| library_directories(step))));
        let library_path = system.variable("LD_LIBRARY_PATH").unwrap_or_default();
        let load = |step: StepId| {
            let bytes = system.read(&steps[step].output).ok()?;
            let binary = Dynamic::parse(&bytes).ok().filter(|binary| binary.is_program() || !linked.contains(&step))?;
            // Whoever runs the binary may set LD_LIBRARY_PATH. Assume that it leads to the libraries that the links
            // used.
            let seen = reached([step], |step| dependencies[step].iter().copied())
                .into_iter()
                .flat_map(|each| directories[each].iter().cloned());
            let fallback: IndexSet<_> =
                seen.chain(std::env::split_paths(&library_path).filter(|directory| directory.is_absolute())).collect();
            Some(Load {
                step,
                path: steps[step].output.clone(),
                is_program: binary.is_program(),
                is_for_linking: binary.soname().ok()?.is_some(),
                loader_env: LoaderEnv { fallback: Arc::new(fallback.into_iter().collect()), ..LoaderEnv::default() },
            })
        };
        Self(made.filter_map(load).collect())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns the findings of all loads, each with the step that links the binary.
    pub(crate) fn check(&self, prediction: &Prediction) -> Vec<(StepId, Finding)> {
        let system = &prediction.overlay.view(&prediction.tree.top, Position::END);
        let checker =
            Checker { system, directories: &[], shared: Some(prediction.search_of_build(false)), ..prediction.checker };
        let products = self.0.iter().map(|load| Product {
            path: load.path.clone(),
            is_program: load.is_program,
            loader_env: &load.loader_env,
        });
        let found = checker.products(&Vec::from_iter(products));
        let lacking = found.iter().filter(|(_, finding)| finding.code == Code::MissingSharedLibrary);
        let lacking: HashSet<_> = lacking.map(|&(position, _)| position).collect();
        let soften = |(position, mut finding): (usize, Finding)| {
            let load = &self.0[position];
            let is_left_to_users =
                load.is_for_linking && finding.changes.contains(&FixAction::AddDeviceLink { has_static_copies: true });
            if is_left_to_users {
                finding = finding
                    .note("this is harmless if every user of this library adds those archives to its device link");
            }
            if is_left_to_users || lacking.contains(&position) {
                finding = finding.into_warning();
            }
            (load.step, finding)
        };
        found.into_iter().map(soften).collect()
    }
}

/// Returns the directories of a step's shared libraries, and its `-L` directories.
fn library_directories(step: &Step) -> IndexSet<PathBuf> {
    let searched = step.args().iter().filter_map(|arg| arg.strip_prefix(b"-L")).map(as_path);
    let libraries = step.inputs.iter().chain([&step.output]).filter(|path| path_bytes(path).contains_str(".so"));
    libraries.map(|path| directory_of(path)).chain(searched).map(|directory| step.directory.join(directory)).collect()
}
