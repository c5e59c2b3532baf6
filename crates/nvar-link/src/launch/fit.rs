//! How one piece of code fares on one GPU.

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::cuda::CudaVersion;

use super::outcome::{ImageFault, LaunchDoubt};

#[derive(Default)]
pub(super) struct Fit<'s> {
    pub(super) fault: Option<ImageFault>,
    /// The only kernels that the fault concerns.
    pub(super) lost: Option<HashSet<&'s BString>>,
    /// Whether it also concerns kernels that host code launches, and whose module was pruned to nothing.
    pub(super) has_pruned_kernels: bool,
    /// What the driver must support, if it has to compile or link.
    pub(super) just_in_time: Option<CudaVersion>,
    /// The driver links the modules anew.
    pub(super) is_relinked: bool,
    pub(super) doubt: Option<LaunchDoubt>,
}

impl Fit<'_> {
    pub(super) fn failing(fault: ImageFault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    /// `needed` is the oldest driver that can compile or link the code, if it has to.
    pub(super) fn by_driver(needed: Option<CudaVersion>, is_zstd: bool, driver: Option<CudaVersion>) -> Self {
        Self { fault: ImageFault::of_driver(driver, is_zstd, needed), just_in_time: needed, ..Self::default() }
    }

    pub(super) fn fault_for(&self, kernel: &BString) -> Option<ImageFault> {
        self.fault.clone().filter(|_| self.lost.as_ref().is_none_or(|lost| lost.contains(kernel)))
    }
}
