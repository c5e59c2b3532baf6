//! Which kernels and variables nvlink keeps because host code may name them.

use bstr::BString;
use nvar_input::{Kept, Location, Patterns, as_path};

use super::inputs::{Entry, Inputs};
use crate::command::Request;

pub(super) struct HostUse {
    pub(super) kernels: Patterns,
    pub(super) variables: Patterns,
    /// Why nvlink keeps all, named or not.
    pub(super) keeps_all: Option<Kept>,
    /// The patterns are the command's, not the objects'.
    pub(super) is_overridden: bool,
}

impl HostUse {
    pub(super) fn of(request: &Request, inputs: &Inputs) -> Self {
        let debug = request.switches.debug.then_some(Kept::Debug);
        if request.kernels_used.is_some() || request.variables_used.is_some() {
            let anywhere = |parts: &Option<Vec<BString>>| {
                parts.iter().flatten().map(|part| [b"*", &part[..], b"*"].concat()).collect()
            };
            return Self {
                kernels: anywhere(&request.kernels_used),
                variables: anywhere(&request.variables_used),
                keeps_all: debug,
                is_overridden: true,
            };
        }
        let lists = || inputs.objects().filter_map(|object| object.host_lists.as_ref());
        let unlisted = inputs.entries.iter().find_map(|entry| match entry {
            Entry::Object(object) if object.host_lists.is_none() && !object.is_device_runtime => {
                Some(object.location.clone())
            }
            Entry::AssumedLibrary(name) => Some(Location::file(as_path(&[b"lib", &name[..], b".a"].concat()))),
            _ => None,
        });
        let mut own_lists =
            inputs.objects().filter(|object| !object.is_device_runtime).filter_map(|object| object.host_lists.as_ref());
        Self {
            kernels: lists().flat_map(|lists| &lists.kernels).collect(),
            variables: lists().flat_map(|lists| &lists.variables).collect(),
            keeps_all: debug
                .or(request.switches.ignore_host_info.then_some(Kept::HostListsIgnored))
                .or(unlisted.or(inputs.truncated.clone()).map(Kept::NoHostList))
                .or(own_lists.all(|lists| lists.kernels.is_empty()).then_some(Kept::NoKernelListed)),
            is_overridden: false,
        }
    }
}
