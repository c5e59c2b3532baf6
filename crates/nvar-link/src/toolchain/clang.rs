//! Where the releases of clang differ in a HIP link. docs/hip.md has the table.

use nvar_formats::hip::{OffloadFormat, TargetId};

/// The compiler that links.
#[derive(Debug, Clone, Copy)]
pub struct Clang {
    /// Its major version.
    pub version: u32,
    pub has_new_driver: bool,
    /// It is not at hand, and the inputs stand in for it.
    pub is_assumed: bool,
    /// AMD's builds run ahead of the release whose number they bear.
    pub(crate) is_amds: bool,
    /// It is behind an early hipcc, which takes apart the archives that are named by path.
    pub(crate) unpacks_archives: bool,
}

pub(crate) const NEWEST_TRIED: u32 = 22;

impl Clang {
    pub(crate) fn format(self) -> OffloadFormat {
        match self.version {
            _ if self.has_new_driver => OffloadFormat::Offloading,
            ..=16 => OffloadFormat::EarlyBundle,
            _ => OffloadFormat::Bundle,
        }
    }

    /// By path or by `-l:`, and not only by `-l`.
    pub(crate) fn takes_any_archive(self) -> bool {
        self.version >= 16
    }

    /// Otherwise only the very same target id will do.
    pub(crate) fn takes_code_that_fits(self) -> bool {
        self.version >= 16
    }

    pub(crate) fn needs_bitcode(self) -> bool {
        self.version < 16
    }

    /// The old driver never looks for device code in these.
    pub(crate) fn skips_library(self, name: &[u8]) -> bool {
        let names = if self.version < 19 { "omp om mp o m p" } else { "omp cudart m gcc gcc_s pthread hip_hcc" };
        names.split(' ').any(|skipped| skipped.as_bytes() == name)
    }

    /// Later ones define a symbol for each object that asks for one.
    pub(crate) fn defines_one_fatbin(self) -> bool {
        self.version < 19
    }

    /// For the objects that ask, as well as the inputs that are named by path.
    pub(crate) fn scans_libraries(self) -> bool {
        self.version >= 20
    }

    /// Whether an optimised link keeps a function or a vtable that is not hidden and that nothing uses.
    /// `None` if that is not known.
    pub(crate) fn keeps_exports(self) -> Option<bool> {
        match self.version {
            _ if self.has_new_driver => Some(true),
            18..=21 if self.is_amds => None,
            version => Some(version < 20),
        }
    }

    pub(crate) fn crashes_unoptimised(self) -> bool {
        (17..=19).contains(&self.version)
    }

    /// Whether the new driver forgets that the command names a target. `None` if that is not known.
    pub(crate) fn overlooks(self, target: TargetId) -> Option<bool> {
        match target.to_string().len() {
            ..=15 => Some(false),
            _ => (self.version <= NEWEST_TRIED).then_some(true),
        }
    }

    /// The new driver took its present rules for objects of one target in 20, and for archives and settings in 21.
    pub(crate) fn has_known_wrapper(self, is_plain_object: bool) -> bool {
        self.version >= if is_plain_object { 20 } else { 21 }
    }
}
