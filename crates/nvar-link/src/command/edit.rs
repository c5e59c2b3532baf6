//! Applies the edits of a fix to a command.

use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use nvar_formats::{GpuTarget, OffloadKind};
use nvar_input::{System, path_bytes};

use super::arguments::{ArgumentId, Changes};
use super::invocation::{Command, Tool};
use super::nvcc::{self, DEVICE_RUNTIME};
use super::syntax::Meaning;

/// One change to a command.
#[derive(Clone)]
pub enum Edit {
    Remove(ArgumentId),
    Replace(ArgumentId, Vec<BString>),
    /// Inserts after this argument, or at the end of the command if there is none.
    Insert(Option<ArgumentId>, Vec<BString>),
    InsertBefore(ArgumentId, Vec<BString>),
    RemoveLto,
    /// Adds `-L` directories, which are searched after the command's own.
    AddDirectories(Vec<PathBuf>),
    /// Adds a `-L` directory that is searched before all others.
    SearchFirst(PathBuf),
    /// Adds paths and `-l` options, before `-lcudadevrt` if the command has that.
    AddInputs(Vec<BString>),
    /// Moves the device runtime to the end of the link order.
    PutRuntimeLast,
    /// Keeps these `-gencode` arguments, drops every other choice of targets, and adds these targets.
    SetTargets {
        kept: Vec<ArgumentId>,
        added: Vec<GpuTarget>,
    },
}

impl Command {
    /// Applies the edits and parses the result again, so that it means what it would mean to the tool.
    pub fn edited(&self, edits: &[Edit], system: &dyn System) -> Self {
        let mut changes = Changes::default();
        edits.iter().for_each(|edit| self.plan(edit, &mut changes));
        let mut edited = self.clone();
        if let Some(wrapper) = &mut edited.wrapper {
            (wrapper.args, wrapper.is_edited) = (self.arguments.rewritten_in(&wrapper.args, &changes), true);
        }
        edited.read_arguments(&self.arguments.rewritten(&changes), system);
        edited
    }

    /// Returns the arguments that are `-l<name>`.
    pub fn arguments_for_library(&self, name: &BStr) -> impl Iterator<Item = ArgumentId> {
        let is_wanted = move |meaning: &Meaning| match meaning {
            Meaning::Option("l", own) => own == name,
            Meaning::File(arg) => arg.strip_prefix(b"-l") == Some(name),
            _ => false,
        };
        self.arguments.meanings().filter(move |(_, meaning)| is_wanted(meaning)).map(|(id, _)| id)
    }

    pub fn is_gencode(&self, argument: ArgumentId) -> bool {
        self.arguments
            .meanings()
            .any(|(id, meaning)| id == argument && matches!(meaning, Meaning::Option("gencode", _)))
    }

    fn plan(&self, edit: &Edit, changes: &mut Changes) {
        let find = |is_wanted: fn(&Meaning) -> bool| {
            self.arguments.meanings().filter(move |(id, meaning)| is_wanted(meaning) && self.arguments.is_written(*id))
        };
        let last_input = || {
            self.arguments.last_outermost(|meaning| matches!(meaning, Meaning::File(_) | Meaning::Option("l" | "L", _)))
        };
        let last_library = || self.arguments.last_outermost(|meaning| matches!(meaning, Meaning::Option("l", _)));
        match edit {
            Edit::Remove(id) => {
                changes.removed.insert(*id);
            }
            Edit::Replace(id, args) => {
                changes.removed.insert(*id);
                add_after(Some(*id), args.iter().cloned(), changes);
            }
            Edit::Insert(id, args) => add_after(*id, args.iter().cloned(), changes),
            Edit::InsertBefore(id, args) => changes.before.entry(*id).or_default().extend(args.iter().cloned()),
            Edit::RemoveLto => changes
                .removed
                .extend(find(|meaning| matches!(meaning, Meaning::Option("dlto" | "lto", _))).map(|(id, _)| id)),
            Edit::AddDirectories(directories) => {
                let last_directory =
                    self.arguments.last_outermost(|meaning| matches!(meaning, Meaning::Option("L", _)));
                let args = directories.iter().map(|directory| [b"-L", path_bytes(directory)].concat().into());
                add_after(last_directory.or_else(last_library).or_else(last_input), args, changes);
            }
            Edit::SearchFirst(directory) => {
                let arg = [b"-L", path_bytes(directory)].concat().into();
                // The order of `-L` options matters only among themselves, so one before all arguments will do.
                match self.arguments.meanings().map(|(id, _)| id).find(|&id| self.arguments.is_written(id)) {
                    Some(first) => changes.before.entry(first).or_default().push(arg),
                    None => changes.at_end.push(arg),
                }
            }
            Edit::AddInputs(args) => match find(is_runtime).next() {
                Some((runtime, _)) => changes.before.entry(runtime).or_default().extend(args.iter().cloned()),
                None => add_after(last_library().or_else(last_input), args.iter().cloned(), changes),
            },
            Edit::PutRuntimeLast => {
                changes.removed.extend(find(is_runtime).map(|(id, _)| id));
                changes.removed.extend(nvcc::device_runtime_left_out(&self.arguments));
                // nvcc appends the device runtime itself.
                if self.tool == Tool::Nvlink {
                    changes.at_end.push(format!("-l{DEVICE_RUNTIME}").into());
                }
            }
            Edit::SetTargets { kept, added } => {
                let of_nvcc = find(|meaning| matches!(meaning, Meaning::Option("arch" | "code" | "gencode", _)));
                let all = Vec::from_iter(of_nvcc.map(|(id, _)| id).chain(self.offload_targets().map(|(id, _)| id)));
                changes.removed.extend(all.iter().filter(|id| !kept.contains(id)));
                let args = added.iter().flat_map(|target| match (target, self.tool, &added[..], &kept[..]) {
                    (GpuTarget::Hip(_), ..) | (_, Tool::OffloadDriver | Tool::Compiler, ..) => {
                        vec![format!("--offload-arch={target}")]
                    }
                    (_, Tool::Nvlink, ..) | (_, _, [_], []) => vec![format!("-arch={target}")],
                    (GpuTarget::Cuda(own), ..) => {
                        vec!["-gencode".to_owned(), format!("arch={},code={target}", own.virtual_name())]
                    }
                });
                add_after(all.last().copied(), args.map(BString::from), changes);
            }
        }
    }
}

fn add_after(argument: Option<ArgumentId>, args: impl Iterator<Item = BString>, changes: &mut Changes) {
    match argument {
        Some(argument) => changes.after.entry(argument).or_default().extend(args),
        None => changes.at_end.extend(args),
    }
}

fn is_runtime(meaning: &Meaning) -> bool {
    match meaning {
        Meaning::Option("l", name) => name == DEVICE_RUNTIME,
        Meaning::File(path) => path.ends_with_str(format!("lib{DEVICE_RUNTIME}.a")),
        _ => false,
    }
}

impl Command {
    /// Returns the same link by a driver that links device code of this kind, apart from the choice of targets. Returns
    /// `None` if no driver takes the tool's options.
    pub fn with_device_link(&self, kind: OffloadKind, system: &dyn System) -> Option<Self> {
        let options: &[&str] = match kind {
            OffloadKind::Hip => &["-fgpu-rdc", "--hip-link"],
            OffloadKind::Cuda if self.has_arg("--offload-new-driver") => &[],
            OffloadKind::Cuda => &["--offload-link"],
            OffloadKind::OpenMp if self.values_of("-fopenmp=").next().is_some() => &[],
            OffloadKind::OpenMp => &["-fopenmp"],
            OffloadKind::GccOpenMp | OffloadKind::GccOpenAcc => return None,
        };
        let mut command = self.clone();
        match (self.tool, Tool::stem(&self.program)?) {
            (Tool::Nvcc | Tool::Nvlink | Tool::Linker, _) => return None,
            (Tool::OffloadDriver, _) => {}
            (_, name) if name.contains_str("lang") => {}
            _ if kind == OffloadKind::Hip => command.program = "hipcc".into(),
            (_, b"gcc" | b"cc") => command.program = "clang".into(),
            (_, b"gfortran") => command.program = "flang".into(),
            _ => command.program = "clang++".into(),
        }
        (command.tool, command.wrapper) = (Tool::Compiler, None);
        if Tool::named_by(&command.program) == Some(Tool::OffloadDriver) {
            command.tool = Tool::OffloadDriver;
        }
        let options = options.iter().filter(|option| !self.has_arg(option));
        let mut edits = vec![Edit::Insert(None, options.map(|&option| option.into()).collect())];
        edits.extend(self.arguments.plain().filter(|(_, arg)| *arg == "-fno-gpu-rdc").map(|(id, _)| Edit::Remove(id)));
        Some(command.edited(&edits, system))
    }
}
