//! Failing kernels, grouped by cause, in the terms that others read.

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_gpu::{Affected, Certainty, ImageError, LaunchError, LaunchFixes, LaunchProblem, Mix, Runtime};
use nvar_input::Symbol;

use super::process::ProcessState;
use super::runtimes::RuntimeCopy;

/// Remedies are sought for no more causes than this, since each trial runs all constructors.
const MAX_WITH_FIXES: usize = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    Unregistered(usize),
    Surplus(usize),
    Overflow(usize),
    Mix { link: usize, user: usize, mix: Mix },
    ForeignStub { user: usize, owner: usize },
    Image { link: usize, error: ImageError },
    OldDriver { link: usize, runtime_major: u32, driver: CudaVersion },
}

#[derive(Default)]
pub(super) struct Victims<'s> {
    by_module: IndexMap<usize, IndexSet<&'s BString>>,
    pub(super) gpus: IndexSet<Target>,
}

pub(super) type Groups<'s> = IndexMap<(Cause, Certainty), Victims<'s>>;

impl<'s> Victims<'s> {
    pub(super) fn add(&mut self, module: usize, kernel: Option<&'s BString>) {
        self.by_module.entry(module).or_default().extend(kernel);
    }
}

impl ProcessState<'_, '_> {
    pub(super) fn problems(&self, groups: Groups) -> Vec<LaunchProblem> {
        let numbered = groups.into_iter().enumerate();
        numbered
            .map(|(count, ((cause, certainty), victims))| {
                self.problem(cause, certainty, victims, count < MAX_WITH_FIXES)
            })
            .collect()
    }

    fn problem(&self, cause: Cause, certainty: Certainty, victims: Victims, seeks_fixes: bool) -> LaunchProblem {
        let binaries = self.binaries;
        let path = |binary: usize| binaries.paths[binary].to_owned();
        let location = |link: usize| binaries.links[link].unit.location.clone();
        let runtime = |binary: usize| self.runtimes[binary].as_ref().map_or(Runtime::Static, RuntimeCopy::describe);
        let mut fixes = LaunchFixes::default();
        if let Cause::Unregistered(link) | Cause::Surplus(link) | Cause::Overflow(link) = cause
            && seeks_fixes
        {
            fixes = self.fixes(link);
        }
        let error = match cause {
            Cause::Unregistered(link) => {
                LaunchError::Unregistered { link: binaries.link_name(link), absent: self.absences(link) }
            }
            Cause::Surplus(link) => LaunchError::Surplus(self.repeats(link)),
            Cause::Overflow(link) => LaunchError::Overflow(self.repeats(link)),
            Cause::Mix { link, user, mix } => LaunchError::RuntimeMix {
                link: binaries.link_name(link),
                of_link: runtime(binaries.links[link].binary),
                user: path(user),
                of_user: runtime(user),
                mix,
            },
            Cause::ForeignStub { user, owner } => LaunchError::ForeignStub { user: path(user), owner: path(owner) },
            Cause::Image { link, error } => LaunchError::Image {
                location: location(link),
                is_link: true,
                gpus: victims.gpus.into_iter().collect(),
                error,
            },
            Cause::OldDriver { link, runtime_major, driver } => {
                LaunchError::OldDriver { location: location(link), runtime_major, driver }
            }
        };
        let affected = victims.by_module.into_iter().map(|(module, kernels)| self.affected(module, kernels));
        LaunchProblem { error, certainty, affected: affected.collect(), fixes }
    }

    pub(super) fn affected<'n>(&self, module: usize, kernels: impl IntoIterator<Item = &'n BString>) -> Affected {
        let module = &self.binaries.modules[module];
        let kernels = Vec::from_iter(kernels.into_iter().map(|name| Symbol::new(name)));
        let is_their_module = kernels.is_empty() || module.sample().is_some();
        Affected { module: is_their_module.then(|| module.id.clone()), location: module.unit.location.clone(), kernels }
    }
}

impl Cause {
    pub(super) fn is_harmless(&self) -> bool {
        matches!(self, Self::Mix { mix: Mix::Works, .. })
    }
}
