//! The steps of a build, which are the commands that write what a link reads, and the links themselves.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;
use nvar_link::Tool;

use crate::overlay::Position;

/// The position of a step in `Tree::steps`. It also indexes every list that has one item for each step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StepId(usize);

impl StepId {
    pub(crate) fn all<T>(steps: &[T]) -> impl DoubleEndedIterator<Item = Self> + use<T> {
        (0..steps.len()).map(Self)
    }

    /// Returns the id of a step that is about to be added to `steps`.
    pub(crate) fn next<T>(steps: &[T]) -> Self {
        Self(steps.len())
    }

    pub(crate) fn get<T>(self, items: &[T]) -> Option<&T> {
        items.get(self.0)
    }
}

impl<T> std::ops::Index<StepId> for [T] {
    type Output = T;

    fn index(&self, step: StepId) -> &T {
        &self[step.0]
    }
}

impl<T> std::ops::Index<StepId> for Vec<T> {
    type Output = T;

    fn index(&self, step: StepId) -> &T {
        &self[step.0]
    }
}

impl<T> std::ops::IndexMut<StepId> for Vec<T> {
    fn index_mut(&mut self, step: StepId) -> &mut T {
        &mut self[step.0]
    }
}

/// A command that writes one file. Its paths are absolute, and only their last parts may be symbolic links.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) position: Position,
    /// The line of a list of commands that has the step.
    pub(crate) line: Option<u64>,
    pub(crate) directory: PathBuf,
    pub(crate) output: PathBuf,
    /// The files that the step reads, as far as its rule declares them or its action names them.
    pub(crate) inputs: Vec<PathBuf>,
    /// CMake's `CMakeFiles/<target>.dir`.
    pub(crate) target_directory: Option<PathBuf>,
    pub(crate) action: Action,
    /// The time at which the real output was last known to be right, if this command may have written it.
    pub(crate) made: Option<SystemTime>,
}

/// What a step does with its inputs.
#[derive(Clone)]
pub(crate) enum Action {
    Link(Link),
    /// One or more commands of `ar` in a row, whose members are the step's inputs.
    Archive(Vec<Addition>),
    /// A run of `nvar extract --archive`.
    DeviceArchive,
    /// A run of `fatbinary -link` on the cubins of nvlink, or the compilation of `link.stub` with its result. Together
    /// they make the object that `nvcc -dlink` would.
    WrapDeviceLinks,
    /// A run of `objcopy -j`, with its patterns.
    KeepSections(Vec<String>),
    Copy {
        is_move: bool,
    },
    /// A link by this program, which nvar does not know or whose arguments only a shell could tell.
    UnknownLink(BString),
    /// Any other command. Only its real output can be used, and only while that is up to date.
    Unmodelled,
}

/// A device link or a host link.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) command: Vec<BString>,
    /// The command without its launchers, and with its response files expanded.
    pub(crate) args: Vec<BString>,
    /// An unknown program that runs the link, and that may change its arguments.
    pub(crate) unknown_launcher: Option<BString>,
}

/// One command that adds members to an archive.
#[derive(Clone, Copy)]
pub(crate) struct Addition {
    /// How many of the step's inputs it adds.
    pub(crate) count: usize,
    /// Whether it is `ar r`, which replaces the members of the same names, and not `ar q`.
    pub(crate) replaces: bool,
    pub(crate) is_thin: bool,
}

impl Link {
    pub(crate) fn is_device_link(&self) -> bool {
        let is_nvlink = self.args.first().and_then(|program| Tool::named_by(program)) == Some(Tool::Nvlink);
        is_nvlink || self.args.iter().any(|arg| arg == "-dlink" || arg == "--device-link")
    }
}

impl Step {
    pub(crate) fn target_name(&self) -> Option<String> {
        self.target_directory.as_deref().and_then(target_name)
    }

    pub(crate) fn link(&self) -> Option<&Link> {
        if let Action::Link(link) = &self.action { Some(link) } else { None }
    }

    /// Returns the arguments of a link. Any other step has none.
    pub(crate) fn args(&self) -> &[BString] {
        self.link().map_or(&[], |link| &link.args)
    }

    pub(crate) fn is_device_link(&self) -> bool {
        self.link().is_some_and(Link::is_device_link)
    }

    pub(crate) fn is_host_link(&self) -> bool {
        self.link().is_some_and(|link| !link.is_device_link())
    }

    pub(crate) fn is_archive(&self) -> bool {
        matches!(self.action, Action::Archive(_) | Action::DeviceArchive)
    }

    /// Whether the user wants a verdict on the step. The others matter only for the files that they give to these.
    pub(crate) fn needs_verdict(&self) -> bool {
        self.is_archive() || matches!(self.action, Action::Link(_) | Action::UnknownLink(_))
    }

    pub(crate) fn makes_library(&self) -> bool {
        self.is_host_link() && self.args().iter().any(|arg| arg == "-shared" || arg == "--shared")
    }
}

/// Returns the target's name for a `CMakeFiles/<target>.dir`, or for a path inside one.
pub(crate) fn target_name(path: &Path) -> Option<String> {
    let own =
        path.ancestors().find(|directory| directory.parent().is_some_and(|parent| parent.ends_with("CMakeFiles")))?;
    own.file_name()?.to_str()?.strip_suffix(".dir").map(str::to_owned)
}
