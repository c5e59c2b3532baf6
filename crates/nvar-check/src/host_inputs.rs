//! Lists what the host link will need after a device link: the host code of each module that the device link registers.

use std::path::PathBuf;

use nvar_formats::IndexMap;
use nvar_link::{DEVICE_RUNTIME, DeviceLink};

use crate::module_name;
use crate::wording::{host_library_flag, shell_arg};

/// The host code that belongs to one input of a device link.
pub struct HostInput {
    pub device_input: PathBuf,
    pub source_files: Vec<String>,
    /// The flag or path that links the host code, if it follows from the input's name.
    pub link_with: Option<String>,
}

/// Leaves out ordinary objects that the command names directly, since it is obvious that the host link needs them.
pub(crate) fn host_inputs(link: &DeviceLink) -> Vec<HostInput> {
    let mut inputs = IndexMap::default();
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
