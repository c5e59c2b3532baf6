//! What comes of a device link that spans two copies of the CUDA runtime.

use std::path::PathBuf;

use nvar_formats::cuda::CudaVersion;
use nvar_gpu::{LaunchError, Mix, Module};
use nvar_input::Unit;

use super::process::ProcessState;
use super::runtimes::RuntimeCopy;

/// From this version on, a runtime can launch from an image that another has registered. A static one
/// can only if that is a static one of the same release.
const FIRST_TO_SHARE: u32 = 13;

impl ProcessState<'_, '_> {
    /// A static runtime is taken to be of the toolkit that compiled `code`, which is beside it.
    pub(super) fn runtime_major(&self, binary: usize, code: Option<&Module>) -> Option<u32> {
        let by_name = |path: &PathBuf| path.file_name()?.to_str()?.split_once(".so.")?.1.parse::<CudaVersion>().ok();
        let named = if let RuntimeCopy::Shared(path) = self.runtimes[binary].as_ref()? { by_name(path) } else { None };
        named.or_else(|| code?.toolkit()).map(|version| version.major)
    }

    /// Gives the fault if the runtime of a file that was compiled without `-dc` refuses the driver.
    pub(super) fn refuses(&self, unit: &Unit, driver: CudaVersion) -> Option<LaunchError> {
        let non_rdc = self.binaries.non_rdc.iter().find(|non_rdc| std::ptr::eq(non_rdc.unit, unit))?;
        let runtime_major = self.runtime_major(non_rdc.binary, non_rdc.sample.as_ref())?;
        (runtime_major > driver.major).then(|| LaunchError::OldDriver {
            location: unit.location.clone(),
            runtime_major,
            driver,
        })
    }

    /// An older runtime enters a module's kernels with the image, whichever runtime has that.
    pub(super) fn keeps_own_kernels(&self, module: usize) -> bool {
        let module = &self.binaries.modules[module];
        self.runtime_major(module.binary, module.code.as_ref()) >= Some(FIRST_TO_SHARE)
    }

    /// An image belongs to its device link's runtime. `None` if `user`, which launches a module's kernel, has the same.
    pub(super) fn mix(&self, user: usize, module: usize, link: usize) -> Option<Mix> {
        let (module, link) = (&self.binaries.modules[module], &self.binaries.links[link]);
        let (own, of_link) = (self.runtimes[user].as_ref()?, self.runtimes[link.binary].as_ref()?);
        if own == of_link {
            return None;
        }
        let toolkits = [&module.code, &link.code].map(|code| code.as_ref()?.toolkit());
        let major = self.runtime_major(user, module.code.as_ref()).or(toolkits[1].map(|version| version.major));
        Some(match (own, of_link) {
            _ if major.is_some_and(|major| major < FIRST_TO_SHARE) => Mix::Fails,
            (RuntimeCopy::Static(_), RuntimeCopy::Shared(_)) => Mix::Hangs,
            (RuntimeCopy::Static(_), _) if matches!(toolkits, [Some(own), Some(of_link)] if own != of_link) => {
                Mix::Hangs
            }
            _ => Mix::Works,
        })
    }
}
