//! Finds what the new offload driver uses for the device besides the command's inputs: nvlink, and the libraries that
//! only the device's linker is given, such as OpenMP's runtime.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvar_formats::Platform;
use nvar_gpu::{Release, VersionSource};
use nvar_input::{LibraryPath, as_path, directory_of};

use super::files::{DeviceLibrary, read_device_library};
use super::{DriverPlan, Planner};
use crate::command::Toolkit;
use crate::{Command, DEVICE_RUNTIME, DeviceLink, DeviceLinkError};

/// clang looks for a toolkit in these directories, if there is none on the PATH.
const DEFAULT_TOOLKITS: [&str; 2] = ["/usr/local/cuda", "/usr/lib/cuda"];

impl Planner<'_> {
    /// Returns the release of the nvlink that the driver would run, or `None` if it would find none.
    pub(in crate::clang_link) fn nvlink_release(&self, command: &Command, plan: &DriverPlan) -> Option<Release> {
        if plan.driver_directory.is_none() {
            return Some(Release::new(None));
        }
        let in_toolkit = |toolkit: &Path| toolkit.join("bin/nvlink");
        let named = command.values_of("--cuda-path=").last().map(|(_, toolkit)| in_toolkit(as_path(toolkit)));
        let on_path = command.environment.programs(self.system, b"nvlink");
        let defaults = DEFAULT_TOOLKITS.map(|toolkit| in_toolkit(Path::new(toolkit)));
        let nvlink =
            named.into_iter().chain(on_path).chain(defaults).find_map(|path| self.system.real_path(&path).ok())?;
        Some(self.releases.get(&nvlink, || {
            let version = Toolkit::version_of(&directory_of(&nvlink).join("ptxas"), self.system);
            Release::new(version.map(|version| (version, VersionSource::Compiler)))
        }))
    }

    /// Reads the libraries of one platform's linker, and adds to `link` those that it would not find.
    pub(in crate::clang_link) fn device_libraries(
        &self,
        command: &Command,
        plan: &DriverPlan,
        platform: Platform,
        link: &mut DeviceLink,
    ) -> Vec<Arc<DeviceLibrary>> {
        let mut directories =
            Vec::from_iter(plan.device_values(platform, "-L").map(|path| PathBuf::from(as_path(path))));
        let own = plan.driver_directory.as_ref().map(|directory| directory.join("../lib"));
        match platform {
            Platform::Cuda => {
                directories.extend(command.environment.directories(self.system, "LIBRARY_PATH"));
                directories.extend(own.into_iter().flat_map(|own| [own.join("nvptx64-nvidia-cuda"), own]));
            }
            Platform::Hip => directories.extend(own.map(|own| own.join("amdgcn-amd-amdhsa"))),
        }
        let (path, mut libraries) = (LibraryPath::new(self.system, &directories), Vec::new());
        for name in plan.device_values(platform, "-l").filter(|&name| name != DEVICE_RUNTIME.as_bytes()) {
            match path.find(name, &["a"]) {
                Some(path) => libraries
                    .push(self.device_libraries.get(&path, || Arc::new(read_device_library(self.system, &path)))),
                None => link.add_error(DeviceLinkError::NoDeviceLibrary(name.into()), None),
            }
        }
        libraries
    }
}

impl DriverPlan {
    /// Whether nvlink gets `-lcudadevrt`.
    pub(in crate::clang_link) fn links_cuda_runtime(&self) -> bool {
        self.device_values(Platform::Cuda, "-l").any(|name| name == DEVICE_RUNTIME.as_bytes())
    }

    fn device_values(&self, platform: Platform, option: &str) -> impl Iterator<Item = &[u8]> {
        let own = self.device_options.iter().filter(move |(own, _)| own.is_none_or(|own| own == platform));
        own.filter_map(move |(_, arg)| arg.strip_prefix(option.as_bytes()))
    }
}
