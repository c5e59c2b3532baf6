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
    /// What the driver must support, if it has to compile or link.
    pub(super) just_in_time: Option<CudaVersion>,
    pub(super) doubt: Option<LaunchDoubt>,
}

impl Fit<'_> {
    pub(super) fn failing(fault: ImageFault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    pub(super) fn by_driver(needed: Option<CudaVersion>, driver: Option<CudaVersion>) -> Self {
        let too_new = needed.zip(driver).filter(|(needed, driver)| needed > driver);
        let fault = too_new.map(|(needed, driver)| ImageFault::TooNew { needed, driver });
        Self { fault, just_in_time: needed, ..Self::default() }
    }

    pub(super) fn fault_for(&self, kernel: &BString) -> Option<ImageFault> {
        self.fault.clone().filter(|_| self.lost.as_ref().is_none_or(|lost| lost.contains(kernel)))
    }
}
