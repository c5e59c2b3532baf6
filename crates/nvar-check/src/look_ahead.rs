//! What the host link will need on account of a device link: the host code of each module that it registers.

use std::path::PathBuf;

use indexmap::IndexMap;
use nvar_link::{DEVICE_RUNTIME, DeviceLink};

use crate::module_name;
use crate::wording::{host_library_flag, shell_arg};

/// For one input of the device link.
pub struct HostInput {
    pub device_input: PathBuf,
    pub source_files: Vec<String>,
    /// A flag or a path, if the input's name tells it.
    pub link_with: Option<String>,
}

/// The objects that were given one by one, host code and all, go without saying.
pub(crate) fn host_inputs(link: &DeviceLink) -> Vec<HostInput> {
    let mut inputs = IndexMap::new();
    for module in
        link.registered.iter().flatten().filter(|module| module.location.member.is_some() || !module.has_host_code)
    {
        let file = &module.location.file;
        let link_with = match &module.id {
            Some(id) if id.is_device_runtime() => Some(format!("-l{DEVICE_RUNTIME}")),
            Some(_) if module.has_host_code => Some(shell_arg(file.display())),
            Some(_) => host_library_flag(file),
            None => continue,
        };
        let new = || HostInput { device_input: file.clone(), source_files: Vec::new(), link_with };
        inputs.entry(file).or_insert_with(new).source_files.extend(module.id.iter().map(module_name));
    }
    inputs.into_values().collect()
}
