//! Facts about GPU models: which exist, which are Tegra boards, which were renamed, and what they are sold as. It also
//! has the releases of NVIDIA's driver.

use std::collections::BTreeSet;
use std::path::Path;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::hip::TargetId;

use crate::releases::TESTED;

/// Only toolkits before CUDA 12 had these targets.
const RETIRED: [u32; 6] = [20, 21, 30, 32, 35, 37];
/// The GPUs of Tegra boards. NVIDIA's binary compatibility within a major version does not cover them.
const TEGRA: [u32; 5] = [32, 53, 62, 72, 87];
/// From this driver on, a Tegra GPU also runs the cubins of discrete GPUs. The reverse never holds.
pub const FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA: CudaVersion = CudaVersion::new(13, 2);
/// The first driver that decompresses zstd.
pub const FIRST_TO_READ_ZSTD: CudaVersion = CudaVersion::new(12, 4);

/// The first driver branch that supports each release of CUDA.
const DRIVER_BRANCHES: &str = "\
    384=9.0 390=9.1 396=9.2 410=10.0 418=10.1 440=10.2 450=11.0 455=11.1 460=11.2 465=11.3 470=11.4 495=11.5 510=11.6 \
    515=11.7 520=11.8 525=12.0 530=12.1 535=12.2 545=12.3 550=12.4 555=12.5 560=12.6 565=12.7 570=12.8 575=12.9 \
    580=13.0 590=13.1 595=13.2 610=13.3 615=13.4 620=13.5";

/// The products of each GPU, in capitals and without spaces. A name that is in several rows stands for all their GPUs.
const PRODUCTS: [(&str, &str); 34] = [
    ("sm_37", "K80"),
    ("sm_50", "M10 GTX750"),
    ("sm_52", "M4 M40 M60 GTX950 GTX960 GTX970 GTX980"),
    ("sm_53", "TX1 NANO"),
    ("sm_60", "PASCAL P100 GP100"),
    ("sm_61", "PASCAL P4 P40 GTX1050 GTX1060 GTX1070 GTX1080 TITANXP QUADROP4000 QUADROP5000 QUADROP6000"),
    ("sm_62", "TX2"),
    ("sm_70", "VOLTA V100 V100S GV100 QUADROGV100 TITANV"),
    ("sm_72", "XAVIER"),
    ("sm_75", "TURING T4 T4G T400 T600 T1000 GTX1650 GTX1660 RTX2060 RTX2070 RTX2080 TITANRTX"),
    ("sm_75", "QUADRORTX4000 QUADRORTX5000 QUADRORTX6000 QUADRORTX8000"),
    ("sm_80", "AMPERE A30 A100 A800"),
    ("sm_86", "AMPERE A2 A10 A10G A16 A40 RTX2050 RTX3050 RTX3060 RTX3070 RTX3080 RTX3090"),
    ("sm_86", "RTXA1000 RTXA2000 RTXA4000 RTXA4500 RTXA5000 RTXA5500 RTXA6000"),
    ("sm_87", "ORIN ORINNANO"),
    ("sm_89", "ADA L2 L4 L20 L40 L40S RTX4050 RTX4060 RTX4070 RTX4080 RTX4090"),
    ("sm_89", "RTX2000ADA RTX4000ADA RTX4500ADA RTX5000ADA RTX5880ADA RTX6000ADA"),
    ("sm_90", "HOPPER H20 H100 H200 H800 GH200"),
    ("sm_100", "B100 B200 GB200"),
    ("sm_103", "B300 GB300"),
    ("sm_110", "THOR"),
    ("sm_120", "RTX5050 RTX5060 RTX5070 RTX5080 RTX5090 RTXPRO2000 RTXPRO4000 RTXPRO4500 RTXPRO5000 RTXPRO6000"),
    ("sm_121", "GB10 DGXSPARK"),
    ("gfx906", "MI50 MI60 VII"),
    ("gfx908", "MI100"),
    ("gfx90a", "MI200 MI210 MI250 MI250X"),
    ("gfx942", "MI300 MI300A MI300X MI308X MI325X"),
    ("gfx950", "MI350 MI350X MI355X"),
    ("gfx1030", "RX6800 RX6900 RX6950 PROW6800 PROV620"),
    ("gfx1100", "RX7900 PROW7800 PROW7900"),
    ("gfx1101", "RX7700 RX7800 PROW7700 PROV710"),
    ("gfx1102", "RX7600"),
    ("gfx1200", "RX9060"),
    ("gfx1201", "RX9070 AIPROR9700"),
];

/// People leave these out of a product's name, as in `4090`. GTX is needed, since 750 and 950 may mean sm_75 and gfx950.
const SERIES: [&str; 5] = ["", "RTX", "RX", "PRO", "AIPRO"];
/// These may be joined to a product's number, as in `3080Ti`.
const ENDINGS: [&str; 6] = ["", "TI", "SUPER", "D", "XT", "XTX"];
/// These words of a product's name do not change its GPU.
const VARIANT_WORDS: &str = "\
    NVIDIA GEFORCE TESLA JETSON AMD RADEON INSTINCT TI SUPER D XT XTX GRE LAPTOP MOBILE GPU MAX Q PCIE SXM SXM2 SXM3 SXM4 \
    SXM5 SXM6 NVL HBM2 HBM2E HBM3 HBM3E OAM VF SFF AGX NX GENERATION BLACKWELL SERVER WORKSTATION EDITION";

/// Returns the GPUs of a product or an architecture. `name` is in capitals and has no spaces.
pub(crate) fn gpus_of_product(name: &str) -> Option<Vec<GpuTarget>> {
    let is_named = |product: &str| {
        let mut short_names = SERIES.iter().filter_map(|series| product.strip_prefix(series));
        short_names.any(|short| name.strip_prefix(short).is_some_and(|ending| ENDINGS.contains(&ending)))
    };
    let rows = PRODUCTS.iter().filter(|(_, products)| products.split(' ').any(is_named));
    let parse = |gpu: &str| Target::parse(gpu).map(GpuTarget::from).or(TargetId::parse(gpu.as_bytes()).map(Into::into));
    Some(Vec::from_iter(rows.filter_map(|(gpu, _)| parse(gpu)))).filter(|gpus| !gpus.is_empty())
}

/// Whether a word in capitals is a maker, a form factor or a size of memory.
pub(crate) fn is_variant_word(word: &str) -> bool {
    VARIANT_WORDS.split(' ').any(|own| own == word)
        || word.strip_suffix("GB").is_some_and(|size| size.parse::<u32>().is_ok())
}

/// Returns the newest known release of CUDA that a driver branch such as 550 supports.
pub(crate) fn cuda_version_of_driver(branch: u32) -> Option<CudaVersion> {
    driver_branches().take_while(|&(first, _)| first <= branch).last().map(|(_, version)| version)
}

/// Returns the first driver branch that supports a release of CUDA.
pub fn first_driver_branch(version: CudaVersion) -> Option<u32> {
    driver_branches().find(|&(_, own)| own >= version).map(|(branch, _)| branch)
}

fn driver_branches() -> impl Iterator<Item = (u32, CudaVersion)> {
    let rows = DRIVER_BRANCHES.split(' ').filter_map(|row| row.split_once('='));
    rows.filter_map(|(branch, version)| branch.parse().ok().zip(version.parse().ok()))
}

/// Returns every GPU that some tested toolkit can compile for, apart from the retired ones.
pub fn known_gpus() -> Vec<Target> {
    let numbers: BTreeSet<_> = TESTED.iter().flat_map(|rules| rules.targets).collect();
    numbers.into_iter().filter(|number| !RETIRED.contains(number)).map(|&number| Target::plain(number)).collect()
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

/// Returns the major version in the name of a shared CUDA runtime, such as `libcudart.so.12`.
pub fn runtime_major_of(library: &Path) -> Option<u32> {
    Some(library.file_name()?.to_str()?.split_once(".so.")?.1.parse::<CudaVersion>().ok()?.major)
}
