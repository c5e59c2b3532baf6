//! Failing kernels, grouped by cause, in the terms that others read.

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, Target};

use super::outcome::{Affected, Harm, ImageFault, LaunchFault, Mix, Remedies, Runtime, Trouble};
use super::runtimes::RuntimeCopy;
use super::started::Started;
use crate::Symbol;

/// Remedies are sought for no more causes than this, since each trial runs all constructors.
const MOST_REMEDIED: usize = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    Unregistered(usize),
    Surplus(usize),
    Overflow(usize),
    Mix { link: usize, user: usize, mix: Mix },
    ForeignStub { user: usize, owner: usize },
    Image { link: usize, fault: ImageFault },
    OldDriver { link: usize, runtime_major: u32, driver: CudaVersion },
}

#[derive(Default)]
pub(super) struct Victims<'s> {
    by_module: IndexMap<usize, IndexSet<&'s BString>>,
    pub(super) gpus: IndexSet<Target>,
}

pub(super) type Groups<'s> = IndexMap<(Cause, Harm), Victims<'s>>;

impl<'s> Victims<'s> {
    pub(super) fn add(&mut self, module: usize, kernel: Option<&'s BString>) {
        self.by_module.entry(module).or_default().extend(kernel);
    }
}

impl Started<'_, '_> {
    pub(super) fn troubles(&self, groups: Groups) -> Vec<Trouble> {
        let numbered = groups.into_iter().enumerate();
        numbered
            .map(|(count, ((cause, harm), victims))| self.trouble(cause, harm, victims, count < MOST_REMEDIED))
            .collect()
    }

    fn trouble(&self, cause: Cause, harm: Harm, victims: Victims, seeks_remedies: bool) -> Trouble {
        let binaries = self.binaries;
        let path = |binary: usize| binaries.paths[binary].to_owned();
        let place = |link: usize| binaries.links[link].unit.place.clone();
        let runtime = |binary: usize| self.runtimes[binary].as_ref().map_or(Runtime::Static, RuntimeCopy::describe);
        let mut remedies = Remedies::default();
        if let Cause::Unregistered(link) | Cause::Surplus(link) | Cause::Overflow(link) = cause
            && seeks_remedies
        {
            remedies = self.remedies(link);
        }
        let fault = match cause {
            Cause::Unregistered(link) => {
                LaunchFault::Unregistered { link: binaries.link_name(link), absent: self.absences(link) }
            }
            Cause::Surplus(link) => LaunchFault::Surplus(self.repeats(link)),
            Cause::Overflow(link) => LaunchFault::Overflow(self.repeats(link)),
            Cause::Mix { link, user, mix } => LaunchFault::RuntimeMix {
                link: binaries.link_name(link),
                of_link: runtime(binaries.links[link].binary),
                user: path(user),
                of_user: runtime(user),
                mix,
            },
            Cause::ForeignStub { user, owner } => LaunchFault::ForeignStub { user: path(user), owner: path(owner) },
            Cause::Image { link, fault } => LaunchFault::Image {
                place: place(link),
                is_link: true,
                gpus: victims.gpus.into_iter().collect(),
                fault,
            },
            Cause::OldDriver { link, runtime_major, driver } => {
                LaunchFault::OldDriver { place: place(link), runtime_major, driver }
            }
        };
        let affected = victims.by_module.into_iter().map(|(module, kernels)| self.affected(module, kernels));
        Trouble { fault, harm, affected: affected.collect(), remedies }
    }

    pub(super) fn affected<'n>(&self, module: usize, kernels: impl IntoIterator<Item = &'n BString>) -> Affected {
        let module = &self.binaries.modules[module];
        let kernels = Vec::from_iter(kernels.into_iter().map(|name| Symbol::new(name)));
        let is_their_module = kernels.is_empty() || module.sample().is_some();
        Affected { module: is_their_module.then(|| module.id.clone()), place: module.unit.place.clone(), kernels }
    }
}

impl Cause {
    pub(super) fn is_harmless(&self) -> bool {
        matches!(self, Self::Mix { mix: Mix::Works, .. })
    }
}
