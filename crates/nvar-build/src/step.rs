//! The rules that nvar can stand in for: links, archives and device-only archives.

use std::path::{Path, PathBuf};

use bstr::BString;

/// Paths are absolute, and free of links in all but their last part.
pub(crate) struct Step {
    pub(crate) directory: PathBuf,
    pub(crate) output: PathBuf,
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) target_directory: Option<PathBuf>,
    pub(crate) action: Action,
    /// Those of a link, with its response files spelled out.
    pub(crate) args: Vec<BString>,
    /// A program in front of the link, of which nvar does not know whether it leaves that as it is.
    pub(crate) unknown_launcher: Option<BString>,
    /// Its rule runs another link too, which is not checked.
    pub(crate) has_further_link: bool,
}

pub(crate) enum Action {
    DeviceLink(Vec<BString>),
    HostLink(Vec<BString>),
    Archive(Vec<PathBuf>),
    DeviceArchive(Vec<PathBuf>),
    /// A link by this program, which nvar does not know or whose words it cannot tell.
    Unknown(BString),
}

impl Step {
    pub(crate) fn target_name(&self) -> Option<String> {
        self.target_directory.as_deref().and_then(target_name)
    }

    pub(crate) fn makes_library(&self) -> bool {
        matches!(self.action, Action::HostLink(_)) && self.args.iter().any(|arg| arg == "-shared" || arg == "--shared")
    }
}

/// For a `CMakeFiles/<target>.dir`, or a path in one.
pub(crate) fn target_name(path: &Path) -> Option<String> {
    let own =
        path.ancestors().find(|directory| directory.parent().is_some_and(|parent| parent.ends_with("CMakeFiles")))?;
    own.file_name()?.to_str()?.strip_suffix(".dir").map(str::to_owned)
}

pub(crate) fn named_output(args: &[BString]) -> Option<&BString> {
    args.array_windows().rfind(|[option, _]| option == "-o").map(|[_, name]| name)
}
