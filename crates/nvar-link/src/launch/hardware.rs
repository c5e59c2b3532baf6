//! Where the kernels are to run, as far as that is known.

use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::hip::TargetId;

#[derive(Clone)]
pub struct Hardware {
    pub gpus: Vec<Target>,
    pub amd_gpus: Vec<TargetId>,
    /// The CUDA version that the driver supports.
    pub driver: Option<CudaVersion>,
    /// Whether to work out which GPUs would do, if none is named.
    pub wants_coverage: bool,
}

impl Hardware {
    pub const UNKNOWN: &Self = &Self { gpus: Vec::new(), amd_gpus: Vec::new(), driver: None, wants_coverage: false };

    pub(super) fn lists_amd_gpus(&self) -> bool {
        self.wants_coverage && self.gpus.is_empty() && self.amd_gpus.is_empty()
    }
}
