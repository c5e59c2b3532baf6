//! The GPUs that exist, and which of them are the same or apart.

use std::collections::BTreeSet;
use std::path::Path;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};

use crate::releases::TRIED;

/// Toolkits before CUDA 12 had these.
const RETIRED: [u32; 6] = [20, 21, 30, 32, 35, 37];
/// The GPUs of Tegra boards. NVIDIA's binary compatibility within a major version does not cover them.
const TEGRA: [u32; 5] = [32, 53, 62, 72, 87];
/// With this driver a Tegra GPU runs the cubins of discrete GPUs too. The reverse never holds.
pub const FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA: CudaVersion = CudaVersion::new(13, 2);
/// The first driver that decompresses zstd.
pub const FIRST_TO_READ_ZSTD: CudaVersion = CudaVersion::new(12, 4);

/// Every GPU that a toolkit that was tried can compile for.
pub fn known_gpus() -> Vec<Target> {
    let numbers: BTreeSet<_> = TRIED.iter().flat_map(|rules| rules.targets).collect();
    numbers.into_iter().map(|&number| Target::plain(number)).collect()
}

pub fn is_known(gpu: GpuTarget) -> bool {
    match gpu {
        GpuTarget::Cuda(Target { number, .. }) => {
            RETIRED.contains(&number) || TRIED.iter().any(|rules| rules.targets.contains(&number))
        }
        GpuTarget::Hip(gpu) => gpu.is_known(),
    }
}

/// Whether a GPU may be of one of NVIDIA's next generations. A number such as 860 is a typing error.
pub fn may_be_future(gpu: Target) -> bool {
    let newest = known_gpus().last().map_or(0, |newest| newest.major());
    (newest + 1..20).contains(&gpu.major())
}

pub fn is_tegra(gpu: Target) -> bool {
    TEGRA.contains(&gpu.number)
}

/// Whether it is not documented that this cubin runs on the later GPUs of its major version, though nvlink takes it.
pub fn has_uncertain_successors(cubin: Target) -> bool {
    cubin.number == 88
}

/// CUDA 13 renamed sm_101 to sm_110, which took it out of the family of sm_100.
pub fn current_name(target: Target) -> Target {
    if target.number == 101 { Target { number: 110, ..target } } else { target }
}

/// The driver's own libraries hold code for its internal use, which no program launches.
pub fn is_part_of_driver(library: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().as_encoded_bytes();
    ["libcuda.", "libcudadebugger", "libnvidia-", "libnvcuvid", "libnvoptix"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}
