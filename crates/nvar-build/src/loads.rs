//! The loads and launches of what a build makes: its programs, and the libraries that none of its links takes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use bstr::ByteSlice;
use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_check::{Checker, Code, Finding, FixAction, Product};
use nvar_formats::elf::Dynamic;
use nvar_input::{System, as_path, directory_of, path_bytes, reached};
use nvar_link::LoaderEnv;

use crate::step::{Action, Step};

pub(crate) struct Loads(Vec<Load>);

struct Load {
    step: usize,
    path: PathBuf,
    is_program: bool,
    /// It has a SONAME, and so is meant for links outside the tree.
    is_for_linking: bool,
    loader_env: LoaderEnv,
}

impl Loads {
    /// `needs` has, by step, those whose outputs it takes. `made` are the steps whose outputs `system` has.
    pub(crate) fn of(
        steps: &[Step],
        needs: &[BTreeSet<usize>],
        made: impl Iterator<Item = usize>,
        system: &dyn System,
    ) -> Self {
        let links = steps.iter().zip(needs).filter(|(step, _)| matches!(step.action, Action::HostLink(_)));
        let taken: HashSet<_> = links.flat_map(|(_, needs)| needs).collect();
        let directories = Vec::from_iter(steps.iter().map(library_directories));
        let library_path = system.variable("LD_LIBRARY_PATH").unwrap_or_default();
        let load = |step: usize| {
            let bytes = system.read(&steps[step].output).ok()?;
            let binary = Dynamic::parse(&bytes).ok().filter(|binary| binary.is_program() || !taken.contains(&step))?;
            // Whoever runs it may set a library path. That is taken to lead to the libraries that the links saw.
            let seen = reached([step], |step| needs[step].iter().copied())
                .into_iter()
                .flat_map(|each| directories[each].iter().cloned());
            let fallback: IndexSet<_> =
                seen.chain(std::env::split_paths(&library_path).filter(|directory| directory.is_absolute())).collect();
            Some(Load {
                step,
                path: steps[step].output.clone(),
                is_program: binary.is_program(),
                is_for_linking: binary.soname().ok()?.is_some(),
                loader_env: LoaderEnv { fallback: fallback.into_iter().collect(), ..LoaderEnv::default() },
            })
        };
        Self(made.filter_map(load).collect())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Each finding with its step.
    pub(crate) fn check(&self, checker: Checker) -> Vec<(usize, Finding)> {
        let products = self.0.iter().map(|load| Product {
            path: load.path.clone(),
            is_program: load.is_program,
            loader_env: &load.loader_env,
        });
        let found = checker.products(&Vec::from_iter(products), &|| {});
        let lacking = found.iter().filter(|(_, finding)| finding.code == Code::MissingSharedLibrary);
        let lacking: HashSet<_> = lacking.map(|&(position, _)| position).collect();
        let settle = |(position, finding): (usize, Finding)| {
            let load = &self.0[position];
            let is_left_to_users =
                load.is_for_linking && finding.changes.contains(&FixAction::AddDeviceLink { has_twins: true });
            let finding = match is_left_to_users {
                true => finding
                    .note("that is sound if whoever links this library gives those archives to a device link")
                    .into_warning(),
                false if lacking.contains(&position) => finding.into_warning(),
                false => finding,
            };
            (load.step, finding)
        };
        found.into_iter().map(settle).collect()
    }
}

fn library_directories(step: &Step) -> IndexSet<PathBuf> {
    let searched = step.args.iter().filter_map(|arg| arg.strip_prefix(b"-L")).map(as_path);
    let libraries = step.inputs.iter().chain([&step.output]).filter(|path| path_bytes(path).contains_str(".so"));
    libraries.map(|path| directory_of(path)).chain(searched).map(|directory| step.directory.join(directory)).collect()
}
