//! The names by which SCRAM, and builds that follow it, tell device archives and release directories apart.

use nvar_formats::Platform;

/// `libX_nv.a` holds the CUDA device code of `libX.so`, and each of its members is named `Y_nv.o`.
pub const CUDA_SUFFIX: &str = "_nv";
/// `libX_rocm.a` holds the HIP device code of `libX.so`.
pub const HIP_SUFFIX: &str = "_rocm";
/// The end of the file name of a CUDA device archive.
pub const CUDA_ARCHIVE_ENDING: &str = "_nv.a";
/// The directory of a release area that holds the device archives. It lies beside `lib`.
pub const ARCHIVE_DIRECTORY: &str = "static";

/// The variable that names the full release below a patch release.
pub const FULL_RELEASE_VARIABLE: &str = "CMSSW_FULL_RELEASE_BASE";
/// The variables that name the release areas. The files of an earlier area hide those of a later one.
pub const AREA_VARIABLES: [&str; 3] = ["CMSSW_BASE", "CMSSW_RELEASE_BASE", FULL_RELEASE_VARIABLE];
/// The variable that names the subdirectory for this operating system, processor and compiler.
pub const ARCHITECTURE_VARIABLE: &str = "SCRAM_ARCH";

pub fn device_suffix(platform: Platform) -> &'static str {
    match platform {
        Platform::Cuda => CUDA_SUFFIX,
        Platform::Hip => HIP_SUFFIX,
    }
}

/// Returns the name of the host library that belongs to a device archive: `Track` for `Track_nv`.
pub fn host_library_name(device_library: &str) -> Option<&str> {
    device_library.strip_suffix(CUDA_SUFFIX).or(device_library.strip_suffix(HIP_SUFFIX))
}
