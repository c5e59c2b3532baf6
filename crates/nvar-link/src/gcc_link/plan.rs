//! The planner for GCC's offload link: finds the targets, their libraries and their options, from a probe of the driver.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_input::{System, as_path};

use crate::command::host::ProbeOutput;

/// The libraries that every device link gets.
const DEFAULT_LIBRARIES: [&str; 3] = ["gomp", "gcc", "c"];

/// What the driver passes on to its LTO plugin.
pub(super) struct DriverPlan {
    /// The major version of GCC.
    pub(super) version: u32,
    /// The offload targets, each with the directory of its compiler if that is installed.
    pub(super) targets: Vec<(BString, Option<PathBuf>)>,
    /// Whether the command names no target, so that GCC skips those that are not installed.
    pub(super) are_defaults: bool,
    pub(super) options: Vec<BString>,
}

impl DriverPlan {
    /// Returns `None` if the driver is not GCC.
    pub(super) fn read(output: &ProbeOutput, system: &dyn System) -> Option<Self> {
        let value = |prefix: &str| output.text.lines().find_map(|line| line.strip_prefix(prefix.as_bytes()));
        let list = |prefix| value(prefix).unwrap_or_default().split_str(":").filter(|item| !item.is_empty());
        let directory = |target: &[u8]| {
            let mut all = list("COMPILER_PATH=").map(|path| as_path(path).join("accel").join(as_path(target)));
            all.find(|directory| system.identity(&directory.join("mkoffload")).is_ok())
        };
        Some(Self {
            version: value("gcc version ")?.split_str(".").next()?.to_str().ok()?.parse().ok()?,
            targets: list("OFFLOAD_TARGET_NAMES=").map(|target| (target.into(), directory(target))).collect(),
            are_defaults: value("OFFLOAD_TARGET_DEFAULT=").is_some(),
            options: shlex::bytes::split(value("COLLECT_GCC_OPTIONS=")?)?.into_iter().map(BString::from).collect(),
        })
    }
}

/// The link for one target.
pub(super) struct TargetPlan {
    pub(super) is_nvptx: bool,
    /// The options from `-foffload-options`.
    pub(super) options: Vec<BString>,
    directories: Vec<PathBuf>,
}

impl TargetPlan {
    /// `all_options` are those of the objects and then those of the command, since GCC records the option in objects too.
    pub(super) fn new<'o>(
        target: &[u8],
        compiler: &Path,
        is_openmp: bool,
        all_options: impl Iterator<Item = &'o [u8]>,
    ) -> Self {
        let values = all_options
            .filter_map(|option| option.strip_prefix(b"-foffload-options=").or(option.strip_prefix(b"-foffload=")));
        let own = values.filter_map(|value| match value.split_once_str("=") {
            _ if value.starts_with(b"-") => Some(value),
            Some((names, options)) => names.split_str(",").any(|name| target.starts_with(name)).then_some(options),
            None => None,
        });
        let options = Vec::from_iter(own.flat_map(|options| options.split_str(" ")).map(BString::from));
        let is_nvptx = target.starts_with(b"nvptx");
        // GCC's own directory has the libraries in Debian. Its usual installation has them below the target's name.
        let of_target = ["../../../../../..", "../../../../.."]
            .map(|prefix| compiler.join(prefix).join(as_path(target)).join("lib"));
        let with_variant = |directory: PathBuf| {
            (is_nvptx && is_openmp).then(|| directory.join("mgomp")).into_iter().chain([directory])
        };
        let named = options.iter().filter_map(|option| option.strip_prefix(b"-L")).map(|path| as_path(path).to_owned());
        let directories =
            named.chain([compiler.to_owned()].into_iter().chain(of_target).flat_map(with_variant)).collect();
        Self { is_nvptx, options, directories }
    }

    pub(super) fn library_names(&self) -> impl Iterator<Item = &[u8]> {
        self.options.iter().filter_map(|option| option.strip_prefix(b"-l")).chain(DEFAULT_LIBRARIES.map(str::as_bytes))
    }

    pub(super) fn find_library(&self, name: &[u8], system: &dyn System) -> Option<PathBuf> {
        let file = [b"lib", name, b".a"].concat();
        self.directories
            .iter()
            .map(|directory| directory.join(as_path(&file)))
            .find(|path| system.identity(path).is_ok())
    }

    pub(super) fn has_option(&self, start: &str) -> bool {
        self.options.iter().any(|option| option.starts_with_str(start))
    }
}
