//! The names by which SCRAM, and builds that follow it, tell device archives and release directories apart.

use std::ffi::OsStr;
use std::path::Path;

use nvar_formats::Platform;

/// `libX_nv.a` holds the CUDA device code of `libX.so`, and each of its members is named `Y_nv.o`.
pub const CUDA_SUFFIX: &str = "_nv";
/// `libX_rocm.a` holds the HIP device code of `libX.so`.
pub const HIP_SUFFIX: &str = "_rocm";
/// The end of the file name of a CUDA device archive.
pub const CUDA_ARCHIVE_ENDING: &str = "_nv.a";
/// The directory of a release area that holds the device archives. It lies beside `lib`.
pub const ARCHIVE_DIRECTORY: &str = "static";
/// The end of the file name of a HIP device archive.
pub const HIP_ARCHIVE_ENDING: &str = "_rocm.a";
/// A member of a device archive has the name of its source file, and one of these endings.
pub const MEMBER_ENDINGS: [&str; 2] = ["_nv.o", ".o.rocm_o"];
/// The directory of a release area that holds the plugins which are each made of many packages. It comes before `lib`.
pub const BIG_PLUGIN_DIRECTORY: &str = "biglib";
/// The directory in which SCRAM keeps what it has read about an area, with a subdirectory for each architecture.
pub const RECORDS_DIRECTORY: &str = ".SCRAM";
/// A directory whose name starts like this has second copies of the binaries beside it, for one micro-architecture.
pub const MICROARCHITECTURE_PREFIX: &str = "scram_";
/// This file of a directory lists the plugins of later areas that must not be opened, each with the prefix below.
pub const POISONED_PLUGINS: &str = ".poisonededmplugincache";
pub const POISONED_PREFIX: &str = "plugin-poisoned-";
/// alpaka code is built once for each backend, and each product has one of these suffixes.
pub const BACKEND_SUFFIXES: [&str; 4] = ["CudaAsync", "ROCmAsync", "SerialSync", "TbbAsync"];
/// The directories of a package that have products. The package's own library is in the first.
pub const PRODUCT_DIRECTORIES: [&str; 4] = ["src", "plugins", "test", "bin"];
/// The tools that supply the GPU runtimes, for an area whose own records are not at hand.
pub const RUNTIME_TOOLS: [(&str, &str); 4] =
    [("cudart", "cuda"), ("cudadevrt", "cuda"), ("cuda", "cuda"), ("amdhip64", "rocm")];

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

/// Whether a directory is named like a `$SCRAM_ARCH`, which is `<system>_<processor>_<compiler>`.
pub fn is_architecture(name: &Path) -> bool {
    name.to_str().is_some_and(|name| name.matches('_').count() == 2 && !name.contains('/'))
}

/// Whether this is the name of a directory for a micro-architecture.
pub fn is_microarchitecture(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(MICROARCHITECTURE_PREFIX.as_bytes())
}

pub fn is_plugin(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"plugin") && name.ends_with(b".so")
}

/// Whether a file is a plugin that is made of many packages: it is in `biglib/ARCH`, or in a directory below that.
pub fn is_big_plugin(file: &Path) -> bool {
    file.ancestors().skip(2).take(2).any(|directory| directory.ends_with(BIG_PLUGIN_DIRECTORY))
}

/// Returns the name of the host library that belongs to a device archive: `Track` for `Track_nv`.
pub fn host_library_name(device_library: &str) -> Option<&str> {
    device_library.strip_suffix(CUDA_SUFFIX).or(device_library.strip_suffix(HIP_SUFFIX))
}
