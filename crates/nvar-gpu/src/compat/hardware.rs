//! Where the kernels are to run, as far as that is known.

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::hip::TargetId;

#[derive(Clone, Default)]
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

    pub fn with_gpus(gpus: &[GpuTarget]) -> Self {
        let amd_gpus = gpus.iter().filter_map(|gpu| gpu.hip()).collect();
        Self { gpus: gpus.iter().filter_map(|gpu| gpu.cuda()).collect(), amd_gpus, ..Self::UNKNOWN.clone() }
    }

    pub fn all_gpus(&self) -> Vec<GpuTarget> {
        self.gpus.iter().map(|&gpu| gpu.into()).chain(self.amd_gpus.iter().map(|&gpu| gpu.into())).collect()
    }
}
