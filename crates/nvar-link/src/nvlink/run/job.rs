//! What the runs of one command have in common.

use nvar_gpu::Release;

use crate::command::Request;
use crate::nvlink::host_lists::HostUse;
use crate::nvlink::inputs::Inputs;
use crate::nvlink::registration::Covered;
use crate::nvlink::store::Object;
use crate::{DeviceLinkError, Warning};

pub(crate) struct Job<'a> {
    pub(crate) release: &'a Release,
    pub(crate) request: &'a Request,
    pub(crate) inputs: &'a Inputs,
    pub(crate) covered: Covered<'a>,
    pub(crate) host: HostUse,
    /// The command's own nvcc told its release, and the libcudadevrt.a that it finds is not in that toolkit.
    pub(crate) has_foreign_runtime: bool,
}

impl Job<'_> {
    pub(crate) fn warnings_are_errors(&self) -> bool {
        let switches = &self.request.switches;
        switches.warnings_are_errors && !(switches.no_warnings && self.release.rules.silence_beats_errors)
    }

    /// nvlink warns of an object, and says nothing of a member.
    pub(crate) fn missing_image_error(&self, object: &Object) -> Option<DeviceLinkError> {
        let is_warned_of = object.location.member.is_none() && !self.request.switches.no_target_warning;
        (is_warned_of && self.warnings_are_errors())
            .then(|| DeviceLinkError::Warning(Warning::NoImage(object.location.clone())))
    }
}
