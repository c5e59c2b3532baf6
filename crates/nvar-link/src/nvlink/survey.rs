//! Questions about a command's inputs, apart from linking them.

use std::collections::{BTreeSet, HashSet};

use nvar_formats::cuda::{CudaVersion, ImageKind, Target};

use super::Simulator;
use super::host_lists::HostUse;
use super::inputs::{self, Inputs};
use super::selection::{Selection, Selector};
use super::store::Object;
use crate::command::Request;
use crate::parallel::map_in_order;
use crate::{Command, Symbol, images};

impl Simulator<'_> {
    /// The targets that some module was compiled for, and that every module serves.
    pub fn common_targets(&self, command: &Command) -> Vec<Target> {
        let inputs = self.inputs_of(command);
        let own: BTreeSet<_> = modules(&inputs).flat_map(|object| images::own_targets(object.labels())).collect();
        let serves_all =
            |&target: &Target| modules(&inputs).all(|object| self.selector(command, target).has_image(object));
        own.into_iter().filter(|&target| self.release.may_know(target)).filter(serves_all).collect()
    }

    /// What the inputs define on the device, for any of the command's targets, or else for their own.
    pub fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        let inputs = self.inputs_of(command);
        let targets = command.request.targets.resolve(command.tool, &self.release).real;
        let mut defined = HashSet::new();
        for object in modules(&inputs) {
            let own = || images::own_targets(object.labels());
            let served: Vec<_> = targets
                .iter()
                .map(|&(target, _)| target)
                .filter(|&target| self.selector(command, target).has_image(object))
                .collect();
            for target in if served.is_empty() { own() } else { served } {
                if let Selection::Code(code) | Selection::Lto(Some(code)) =
                    self.selector(command, target).select(object)
                {
                    defined.extend(
                        code.symbols
                            .iter()
                            .filter(|symbol| symbol.is_defined())
                            .map(|symbol| Symbol::new(&symbol.name)),
                    );
                }
            }
        }
        defined
    }

    /// Those of them that the inputs' host code names.
    pub fn host_named_definitions(&self, command: &Command) -> HashSet<Symbol> {
        let host = HostUse::of(&Request::default(), &self.inputs_of(command));
        let mut defined = self.definitions(command);
        defined.retain(|symbol| host.kernels.matches(symbol.as_bytes()) || host.variables.matches(symbol.as_bytes()));
        defined
    }

    pub fn has_modules(&self, command: &Command) -> bool {
        modules(&self.inputs_of(command)).next().is_some()
    }

    pub(super) fn newest_toolkit(&self, command: &Command) -> Option<CudaVersion> {
        let inputs = self.inputs_of(command);
        let toolkit = |object: &&Object| object.code(readable_image(object)?).ok()??.toolkit;
        map_in_order(&Vec::from_iter(modules(&inputs)), toolkit).into_iter().flatten().max()
    }

    fn inputs_of(&self, command: &Command) -> Inputs {
        inputs::list(self, command, &mut self.blank(command))
    }

    fn selector(&self, command: &Command, target: Target) -> Selector<'_> {
        Selector { release: &self.release, target, lto: command.request.switches.lto }
    }
}

fn modules(inputs: &Inputs) -> impl Iterator<Item = &Object> {
    inputs.objects().filter(|object| object.module.is_some() && !object.is_device_runtime())
}

fn readable_image(object: &Object) -> Option<usize> {
    [ImageKind::Cubin, ImageKind::Ptx]
        .into_iter()
        .find_map(|wanted| object.labels().position(|(kind, _)| kind == wanted))
}
