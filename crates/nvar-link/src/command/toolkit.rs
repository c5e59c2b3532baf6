//! Finds the toolkit that a command would run, its version, and the library directories that its `nvcc.profile` adds.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::Machine;
use nvar_formats::cuda::CudaVersion;
use nvar_input::{System, as_path, directory_of, path_bytes};

use super::invocation::{Command, Tool};

/// These limits bound a profile that doubles a value on each line. NVIDIA's are under 1 KiB.
const MAX_PROFILE_SIZE: usize = 16 << 10;
const MAX_VALUE_SIZE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Toolkit {
    pub(crate) version: Option<CudaVersion>,
    /// The directories that nvcc adds with `-L`, or `None` if its profile was not found.
    pub(crate) library_directories: Option<Vec<PathBuf>>,
    /// The directory in which nvlink looks for libnvvm to do LTO, if the library is missing there.
    pub(crate) missing_nvvm: Option<PathBuf>,
}

impl Toolkit {
    /// Finds the toolkit. nvlink is never run: the nvcc in the same directory is asked for the version instead.
    pub(crate) fn of(command: &Command, machine: Option<Machine>, system: &dyn System) -> Self {
        let programs = command.environment.programs(system, &command.program);
        // A compiler cache may come first on the PATH, under nvcc's name.
        let bin_directories =
            programs.iter().filter_map(|program| Some(directory_of(&system.real_path(program).ok()?).to_owned()));
        let driver = match command.tool {
            Tool::Nvcc => programs.first().cloned(),
            _ => bin_directories.clone().next().map(|bin| bin.join("nvcc")),
        };
        let mut toolkit = bin_directories
            .filter_map(|bin| Self::from_profile(&bin, machine, command, system))
            .next()
            .unwrap_or_default();
        toolkit.version = driver.and_then(|driver| Self::version_of(&driver, system));
        toolkit
    }

    /// Asks nvcc or ptxas for the toolkit's version.
    pub(crate) fn version_of(program: &Path, system: &dyn System) -> Option<CudaVersion> {
        // nvcc would read these variables too, and stop at an error in them.
        let unset = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| (name.into(), None));
        let text = system.probe(program, &["--version".into()], &unset)?.to_string();
        text.split_once("release ")?.1.split(',').next()?.trim().parse().ok()
    }

    fn from_profile(bin: &Path, machine: Option<Machine>, command: &Command, system: &dyn System) -> Option<Self> {
        let profile = system.read(&bin.join("nvcc.profile")).ok().filter(|text| text.len() <= MAX_PROFILE_SIZE)?;
        let exists = |path: &Path| system.identity(path).is_ok();
        let (target_directory, word_size) = if exists(&bin.join("../targets")) {
            let processor = machine?.to_string().replace("powerpc", "ppc");
            let server = (processor == "aarch64").then(|| "sbsa".to_owned());
            let mut directories = server.into_iter().chain([processor]).map(|name| format!("targets/{name}-linux"));
            (directories.find(|directory| exists(&bin.join("..").join(directory)))?, "")
        } else {
            (String::new(), "64")
        };
        let given: [(&str, &[u8]); 5] = [
            ("_HERE_", path_bytes(bin)),
            ("_TARGET_DIR_", target_directory.as_bytes()),
            ("_TARGET_SIZE_", word_size.as_bytes()),
            ("_SPACE_", b" "),
            ("LIBRARIES", &command.environment.get(system, "LIBRARIES").unwrap_or_default()),
        ];
        let variables =
            evaluate(&profile, given.into_iter().map(|(name, value)| (name.as_bytes(), value.into())).collect());
        let flags = shlex::bytes::split(variables.get(&b"LIBRARIES"[..])?)?;
        let directories =
            flags.iter().filter_map(|flag| flag.strip_prefix(b"-L")).map(|directory| as_path(directory).to_owned());
        let nvvm = variables.get(&b"TOP"[..]).map(|top| as_path(top).join("nvvm")).filter(|nvvm| exists(nvvm));
        let lacks_nvvm = |directory: &PathBuf| {
            let entries = system.list(directory).unwrap_or_default();
            !entries.iter().any(|entry| path_bytes(&entry.path).contains_str("/libnvvm.so"))
        };
        Some(Self {
            version: None,
            library_directories: Some(
                directories.map(|directory| system.real_path(&directory).unwrap_or(directory)).collect(),
            ),
            missing_nvvm: nvvm
                .and_then(|nvvm| system.real_path(&nvvm).ok())
                .map(|nvvm| nvvm.join("lib64"))
                .filter(lacks_nvvm),
        })
    }
}

/// A profile has lines `NAME = text`, with `$(OTHER)` in the text. `+=` prepends, and `=+` appends.
fn evaluate<'text>(
    profile: &'text [u8],
    mut variables: HashMap<&'text [u8], BString>,
) -> HashMap<&'text [u8], BString> {
    for (name, text) in profile.lines().filter_map(|line| line.split_once_str("=")) {
        let mut pieces = text.strip_prefix(b"+").unwrap_or(text).trim_ascii().split_str("$(");
        let mut value = BString::from(pieces.next().unwrap_or_default());
        for (other, rest) in pieces.filter_map(|piece| piece.split_once_str(")")) {
            value.extend(variables.get(other).into_iter().flat_map(|other| other.iter()).chain(rest));
            value.truncate(MAX_VALUE_SIZE);
        }
        let variable = variables.entry(name.strip_suffix(b"+").unwrap_or(name).trim_ascii()).or_default();
        *variable = match (name.ends_with(b"+"), text.starts_with(b"+")) {
            (true, _) => [&value[..], &variable[..]].concat().into(),
            (_, true) => [&variable[..], &value[..]].concat().into(),
            _ => value,
        };
        variable.truncate(MAX_VALUE_SIZE);
    }
    variables
}
