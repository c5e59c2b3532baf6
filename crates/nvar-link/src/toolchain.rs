//! Identifies the toolchain whose device link is predicted, and records how the releases of clang differ.
//!
//! docs/reference/hip.md has the differences as tables. Those between CUDA releases are in `nvar_gpu::Rules`.

use std::fmt;

use nvar_formats::OffloadKind;
use nvar_formats::hip::{EntryLayout, OffloadFormat, TargetId};
use nvar_gpu::Release;

/// The newest major version of clang that the rules were compared with.
pub(crate) const NEWEST_TESTED_CLANG: u32 = 22;

/// The major version of GCC that the rules of its offload link were compared with.
const TESTED_GCC: u32 = 12;

/// The toolchain that performs a device link.
#[derive(Clone, Copy)]
pub enum Toolchain {
    Cuda(Release),
    Clang(Clang),
    /// GCC of this major version.
    Gcc(u32),
}

impl Toolchain {
    /// Whether the version is known rather than guessed from the inputs, and is no newer than the tested releases.
    pub fn is_trusted(self) -> bool {
        match self {
            Self::Cuda(release) => release.is_trusted(),
            Self::Clang(clang) => !clang.is_assumed && clang.version <= NEWEST_TESTED_CLANG,
            Self::Gcc(version) => version == TESTED_GCC,
        }
    }

    pub fn cuda(self) -> Option<Release> {
        if let Self::Cuda(release) = self { Some(release) } else { None }
    }
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(release) => write!(f, "CUDA {}", release.version),
            Self::Clang(clang) => write!(f, "clang {}", clang.version),
            Self::Gcc(version) => write!(f, "GCC {version}"),
        }
    }
}

/// The clang that performs a device link.
#[derive(Debug, Clone, Copy)]
pub struct Clang {
    /// The major version.
    pub version: u32,
    /// Whether it links with the new offload driver, `clang-linker-wrapper`.
    pub has_new_driver: bool,
    /// Whether the version was inferred from the inputs, because the compiler could not be probed.
    pub is_assumed: bool,
    /// Whether this is one of AMD's builds, which are ahead of the LLVM release whose number they have.
    pub(crate) is_amd_build: bool,
    /// Whether it runs under ROCm 5's Perl hipcc, which unpacks the archives that are named by path.
    pub(crate) has_perl_hipcc: bool,
}

impl Clang {
    /// Returns the container format in which the driver looks for device code.
    pub(crate) fn format(self) -> OffloadFormat {
        match self.version {
            _ if self.has_new_driver => OffloadFormat::Offloading,
            ..=16 => OffloadFormat::EarlyBundle,
            _ => OffloadFormat::Bundle,
        }
    }

    /// Whether the driver reads an archive that is named by path or by `-l:`. clang 15 requires a plain `-l`.
    pub(crate) fn reads_archives_by_path(self) -> bool {
        self.version >= 16
    }

    /// Whether the driver links code for a compatible target id. clang 15 requires an identical id.
    pub(crate) fn links_compatible_targets(self) -> bool {
        self.version >= 16
    }

    /// Whether lld fails if it gets no bitcode for a target.
    pub(crate) fn requires_bitcode(self) -> bool {
        self.version < 16
    }

    /// Whether `-l<name>` is one of the libraries in which the old driver never looks for device code.
    pub(crate) fn skips_library(self, name: &[u8]) -> bool {
        let names = if self.version < 19 { "omp om mp o m p" } else { "omp cudart m gcc gcc_s pthread hip_hcc" };
        names.split(' ').any(|skipped| skipped.as_bytes() == name)
    }

    /// Whether the link defines a single `__hip_fatbin`. Later releases define a symbol for each object.
    pub(crate) fn defines_one_fatbin(self) -> bool {
        self.version < 19
    }

    /// Whether the old driver looks for references to those symbols in `-l` libraries, as well as in named files.
    pub(crate) fn scans_libraries(self) -> bool {
        self.version >= 20
    }

    /// Whether an optimised link keeps an unused function or vtable that is not hidden, or `None` if that is unknown.
    pub(crate) fn keeps_exports(self) -> Option<bool> {
        match self.version {
            _ if self.has_new_driver => Some(true),
            18..=21 if self.is_amd_build => None,
            version => Some(version < 20),
        }
    }

    /// Returns how the new driver's registration code expects to find the kernels, or `None` if that is unknown.
    pub(crate) fn entry_layout(self) -> Option<EntryLayout> {
        match self.version {
            21.. => Some(EntryLayout::Unified),
            _ if self.is_amd_build => None,
            20 => Some(EntryLayout::Versioned),
            _ => Some(EntryLayout::Plain),
        }
    }

    /// Whether lld can crash at `-O0` on a function that nothing calls.
    pub(crate) fn crashes_unoptimised(self) -> bool {
        (17..=19).contains(&self.version)
    }

    /// Whether the new driver ignores an `--offload-arch` because its id is too long, or `None` if that is unknown.
    pub(crate) fn ignores_target(self, target: TargetId) -> Option<bool> {
        if target.to_string().len() <= 15 { Some(false) } else { (self.version <= NEWEST_TESTED_CLANG).then_some(true) }
    }

    /// Whether the new driver follows the rules that nvar models. For HIP it has done so since clang 20 for an object with
    /// exactly the link's target, and since clang 21 for archives and for other settings.
    pub(crate) fn has_known_wrapper(self, kind: OffloadKind, is_plain_object: bool) -> bool {
        match kind {
            OffloadKind::Hip => self.version >= if is_plain_object { 20 } else { 21 },
            _ => self.version >= 19,
        }
    }

    /// Whether the new driver runs LTO itself, and gives the device's linker only the result. It then takes the first of
    /// two definitions in bitcode, and reads no library of the device's own.
    pub(crate) fn runs_lto_in_wrapper(self) -> bool {
        self.has_new_driver && self.version < 20
    }

    /// Whether `-g` on a link without any `-O` reaches nvlink, which then keeps all code.
    pub(crate) fn debugs_without_level(self) -> bool {
        self.version >= 21
    }

    /// Whether the new driver's registration code calls `__cudaRegisterManagedVar`.
    pub(crate) fn registers_managed_variables(self) -> bool {
        self.version >= 20
    }

    /// Whether the new driver has `--should-extract`, which links a target that only archives have code for.
    pub fn has_should_extract(self) -> bool {
        self.has_new_driver && self.version >= 21
    }
}
