//! Facts about GPU models: which exist, which are Tegra boards, and which were renamed.

use std::collections::BTreeSet;
use std::path::Path;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};

use crate::releases::TESTED;

/// Only toolkits before CUDA 12 had these targets.
const RETIRED: [u32; 6] = [20, 21, 30, 32, 35, 37];
/// The GPUs of Tegra boards. NVIDIA's binary compatibility within a major version does not cover them.
const TEGRA: [u32; 5] = [32, 53, 62, 72, 87];
/// From this driver on, a Tegra GPU also runs the cubins of discrete GPUs. The reverse never holds.
pub const FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA: CudaVersion = CudaVersion::new(13, 2);
/// The first driver that decompresses zstd.
pub const FIRST_TO_READ_ZSTD: CudaVersion = CudaVersion::new(12, 4);

/// Returns every GPU that some tested toolkit can compile for.
pub fn known_gpus() -> Vec<Target> {
    let numbers: BTreeSet<_> = TESTED.iter().flat_map(|rules| rules.targets).collect();
    numbers.into_iter().map(|&number| Target::plain(number)).collect()
}

pub fn is_known(gpu: GpuTarget) -> bool {
    match gpu {
        GpuTarget::Cuda(Target { number, .. }) => {
            RETIRED.contains(&number) || TESTED.iter().any(|rules| rules.targets.contains(&number))
        }
        GpuTarget::Hip(gpu) => gpu.is_known(),
    }
}

/// Whether a GPU may belong to one of NVIDIA's next generations. A number such as 860 is a typing error.
pub fn may_be_future(gpu: Target) -> bool {
    let newest = known_gpus().last().map_or(0, |newest| newest.major());
    (newest + 1..20).contains(&gpu.major())
}

pub fn is_tegra(gpu: Target) -> bool {
    TEGRA.contains(&gpu.number)
}

/// Whether nvlink accepts this cubin for later GPUs of its major version, though NVIDIA does not document that it runs
/// on them.
pub fn has_uncertain_successors(cubin: Target) -> bool {
    cubin.number == 88
}

/// CUDA 13 renamed sm_101 to sm_110, which took it out of the family of sm_100.
pub fn current_name(target: Target) -> Target {
    if target.number == 101 { Target { number: 110, ..target } } else { target }
}

/// Whether a library belongs to the driver. Such libraries hold GPU code for internal use, which no program launches.
pub fn is_part_of_driver(library: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().as_encoded_bytes();
    ["libcuda.", "libcudadebugger", "libnvidia-", "libnvcuvid", "libnvoptix"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}
