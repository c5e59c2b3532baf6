//! Edits the steps of a tree as CMake would regenerate them after one line of a fix.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use nvar_formats::IndexSet;
use nvar_input::{Bytes, FileSystem, as_path, path_bytes};

use super::settings::CudaCompiler;
use super::{DEVICE_LINK_OBJECT, Project, Target, TargetKind};
use crate::overlay::{OverlayEntry, Position, resolve};
use crate::step::{Action, Addition, Link, Step, StepId};
use crate::tree::Tree;

/// The version script that keeps a binary's registration symbols to itself.
pub(super) const HIDING_SCRIPT: &str = "{ local: __cudaRegisterLinkedBinary*; __fatbinwrap*; };";
pub(super) const HIDING_SCRIPT_NAME: &str = "own-modules.map";

/// What one line of CMake does to the links of a target.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Change {
    /// `target_link_libraries`.
    Link(Target, Library),
    /// `target_link_options` with `$<DEVICE_LINK:...>`.
    AddToDeviceLink(Target, Vec<PathBuf>),
    /// `CUDA_RESOLVE_DEVICE_SYMBOLS ON`, with the arguments that name the GPUs of the new device link.
    AddDeviceLink(Target, Vec<BString>),
    /// `CUDA_RESOLVE_DEVICE_SYMBOLS OFF`.
    DropDeviceLink(Target),
    /// `CUDA_RUNTIME_LIBRARY Shared`.
    ShareRuntime(Target),
    /// A version script that hides the registration symbols.
    HideRegistration(Target),
}

/// What a target is linked with.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Library {
    Target(Target),
    File(PathBuf),
    /// `CUDA::cudart`.
    SharedRuntime,
}

/// A copy of a tree that changes are made in.
pub(super) struct Editor<'e, 't> {
    /// The targets as they were before these changes.
    project: &'e Project<'e>,
    cuda: Option<CudaCompiler>,
    pub(super) tree: Tree<'t>,
}

impl<'e, 't> Editor<'e, 't> {
    pub(super) fn new(project: &'e Project<'e>, tree: Tree<'t>) -> Self {
        Self { project, cuda: project.settings.cuda_compiler(tree.system), tree }
    }

    /// Returns `None` if nvar cannot tell what CMake would do.
    pub(super) fn apply(&mut self, change: &Change) -> Option<()> {
        match change {
            Change::Link(user, library) => self.link(user, library)?,
            Change::AddToDeviceLink(target, files) => {
                if let Some(link) = self.device_link_of(self.project.step_of(target)?) {
                    files.iter().for_each(|file| self.add_input(link, file));
                }
            }
            Change::AddDeviceLink(target, gpus) => self.add_device_link(self.project.step_of(target)?, gpus)?,
            Change::DropDeviceLink(target) => self.drop_device_link(self.project.step_of(target)?),
            Change::ShareRuntime(target) => self.edit_args(self.project.step_of(target)?, |args| {
                args.iter_mut().filter(|arg| *arg == "-lcudart_static").for_each(|arg| *arg = "-lcudart".into());
            }),
            Change::HideRegistration(target) => {
                let script = self.tree.top.join(HIDING_SCRIPT_NAME);
                self.tree.start.put(
                    &script,
                    Position::default(),
                    OverlayEntry::Text(Bytes::new(Vec::from(HIDING_SCRIPT))),
                );
                let option = [b"-Wl,--version-script=", path_bytes(&script)].concat();
                self.edit_args(self.project.step_of(target)?, |args| args.push(option.into()));
            }
        }
        Some(())
    }

    /// A static library passes its libraries on to every link that it is in.
    fn link(&mut self, user: &Target, library: &Library) -> Option<()> {
        let own = self.project.step_of(user)?;
        let links = if user.kind == TargetKind::Static { self.users_of(own) } else { vec![own] };
        let (files, has_cuda_code) = match library {
            Library::Target(target) => {
                (self.project.files_of(target), target.kind != TargetKind::Shared && self.project.has_gpu_code(target))
            }
            Library::File(file) => (vec![file.clone()], false),
            Library::SharedRuntime => (vec![self.shared_runtime()?], false),
        };
        // An earlier line of the same fix may have turned the library's own device link off.
        let step = if let Library::Target(target) = library { self.project.step_of(target) } else { None };
        let is_resolved = step.is_some_and(|step| self.device_link_of(step).is_some());
        for file in &files {
            let is_shared = path_bytes(file).contains_str(".so");
            for &link in &links {
                self.add_input(link, file);
                if let Some(directory) = file.parent().filter(|_| is_shared) {
                    self.edit_args(link, |args| args.push([b"-Wl,-rpath,", path_bytes(directory)].concat().into()));
                }
            }
            let device_links = Vec::from_iter(links.iter().chain([&own]).filter_map(|&link| self.device_link_of(link)));
            device_links.into_iter().filter(|_| !is_shared && !is_resolved).for_each(|link| self.add_input(link, file));
        }
        links.into_iter().filter(|_| has_cuda_code).try_for_each(|link| self.add_runtime(link))
    }

    /// CMake's device link takes the target's objects, and the static libraries that have no device link of their own.
    fn add_device_link(&mut self, own: StepId, gpus: &[BString]) -> Option<()> {
        if self.device_link_of(own).is_some() {
            return Some(());
        }
        let step = Arc::clone(&self.tree.steps[own]);
        let output = step.target_directory.as_ref()?.join(DEVICE_LINK_OBJECT);
        let is_taken = |input: &&PathBuf| match input.extension().map(|ending| ending.as_encoded_bytes()) {
            Some(b"o") => true,
            Some(b"a") => self.maker(input).is_none_or(|archive| self.device_link_of(archive).is_none()),
            _ => false,
        };
        let inputs = Vec::from_iter(IndexSet::from_iter(step.inputs.iter().filter(is_taken).cloned()));
        let mut args = vec![self.cuda.as_ref()?.path.clone(), "-dlink".into(), "-Xcompiler=-fPIC".into()];
        args.extend(gpus.iter().cloned().chain(inputs.iter().map(|input| path_bytes(input).into())));
        args.extend(step.args().iter().filter(|arg| arg.starts_with(b"-l") || arg.starts_with(b"-L")).cloned());
        args.extend(["-o".into(), path_bytes(&output).into()]);
        let action = Action::Link(Link { command: args.clone(), args, unknown_launcher: None });
        let position = Position { rule: Position::FIRST_ADDED + self.tree.steps.len(), command: 0 };
        self.tree.add(Step { position, output: output.clone(), inputs, action, made: None, ..Step::clone(&step) });
        self.add_input(own, &output);
        let links = if step.is_archive() { self.users_of(own) } else { vec![own] };
        for link in links {
            if let Some(device_link) = self.device_link_of(link).filter(|_| step.is_archive()) {
                self.remove_input(device_link, &step.output);
            }
            self.add_runtime(link)?;
        }
        Some(())
    }

    fn drop_device_link(&mut self, own: StepId) {
        let Some(device_link) = self.device_link_of(own) else { return };
        let [object, output] = [device_link, own].map(|step| self.tree.steps[step].output.clone());
        self.remove_input(own, &object);
        Arc::make_mut(&mut self.tree.steps[device_link]).action = Action::Unmodelled;
        if self.tree.steps[own].is_archive() {
            let device_links =
                Vec::from_iter(self.users_of(own).into_iter().filter_map(|link| self.device_link_of(link)));
            device_links.into_iter().for_each(|link| self.add_input(link, &output));
        }
    }

    /// Adds the libraries that CMake links once a target has CUDA code. The kind of runtime is a property of the target
    /// that its commands do not show yet, so it is taken to be that of the other links.
    fn add_runtime(&mut self, link: StepId) -> Option<()> {
        let has = |step: &Step, option: &str| step.args().iter().any(|arg| arg == option);
        if self.cuda.is_none() || has(&self.tree.steps[link], "-lcudadevrt") {
            return Some(());
        }
        let is_shared = self.project.tree.steps.iter().any(|step| has(step, "-lcudart"))
            && !self.project.tree.steps.iter().any(|step| has(step, "-lcudart_static"));
        let libraries: &[&str] = if is_shared {
            &["-lcudadevrt", "-lcudart"]
        } else {
            &["-lcudadevrt", "-lcudart_static", "-lrt", "-lpthread", "-ldl"]
        };
        let directories = Vec::from_iter(
            self.cuda.as_ref()?.directories.iter().map(|directory| BString::from([b"-L", &directory[..]].concat())),
        );
        self.edit_args(link, |args| {
            args.extend(directories.into_iter().chain(libraries.iter().map(|&name| name.into())))
        });
        Some(())
    }

    fn shared_runtime(&self) -> Option<PathBuf> {
        let directories = self.cuda.iter().flat_map(|cuda| &cuda.directories);
        let found = self.project.settings.get("CUDA_cudart_LIBRARY").map(|path| as_path(path).to_owned());
        let mut candidates =
            found.into_iter().chain(directories.map(|directory| as_path(directory).join("libcudart.so")));
        candidates.find(|path| self.tree.system.identity(path).is_ok())
    }

    fn maker(&self, path: &Path) -> Option<StepId> {
        self.tree.start.view(&self.tree.top, Position::END).maker(path)
    }

    fn device_link_of(&self, step: StepId) -> Option<StepId> {
        self.maker(self.tree.steps[step].inputs.iter().find(|input| input.ends_with(DEVICE_LINK_OBJECT))?)
    }

    /// Returns the host links that read the output of a step.
    fn users_of(&self, step: StepId) -> Vec<StepId> {
        let steps = &self.tree.steps;
        StepId::all(steps)
            .filter(|&user| steps[user].is_host_link() && steps[user].inputs.contains(&steps[step].output))
            .collect()
    }

    /// Objects go before all libraries, and libraries before the CUDA runtime.
    fn add_input(&mut self, step: StepId, file: &Path) {
        let is_object = file.extension().is_some_and(|ending| ending == "o");
        // A device link depends on all the libraries of its target, but its command may leave some out.
        let own = &self.tree.steps[step];
        let is_named = || own.args().iter().any(|arg| names(self.tree.system, &own.directory, arg, file));
        let has_file = own.inputs.iter().any(|input| input == file) && (own.is_archive() || is_named());
        // An input that a link has already is repeated only where the link order can matter.
        if has_file && (is_object || !own.is_host_link()) {
            return;
        }
        let edited = Arc::make_mut(&mut self.tree.steps[step]);
        edited.inputs.push(file.to_owned());
        if let Action::Archive(additions) = &mut edited.action {
            additions.push(Addition { count: 1, replaces: false, is_thin: false });
        }
        self.edit_args(step, |args| {
            let is_next = |arg: &BString| {
                if is_object { arg == "-o" } else { arg == "-lcudadevrt" || arg.starts_with(b"-lcudart") }
            };
            args.insert(args.iter().position(is_next).unwrap_or(args.len()), path_bytes(file).into());
        });
    }

    fn remove_input(&mut self, step: StepId, file: &Path) {
        let system = self.tree.system;
        let edited = Arc::make_mut(&mut self.tree.steps[step]);
        edited.inputs.retain(|input| input != file);
        if let Action::Archive(additions) = &mut edited.action {
            *additions = vec![Addition { count: edited.inputs.len(), replaces: false, is_thin: false }];
        }
        let directory = edited.directory.clone();
        self.edit_args(step, |args| args.retain(|arg| !names(system, &directory, arg, file)));
    }

    /// Edits the arguments of a link, whose response files are expanded for that. Any other step stays as it is.
    fn edit_args(&mut self, step: StepId, edit: impl FnOnce(&mut Vec<BString>)) {
        let edited = Arc::make_mut(&mut self.tree.steps[step]);
        edited.made = None;
        if let Action::Link(Link { command, args, .. }) = &mut edited.action {
            command.truncate(command.len() - nvar_link::Command::after_launchers(command).len());
            edit(args);
            command.extend_from_slice(args);
        }
    }
}

/// Whether an argument of a command that runs in `directory` is a path of `file`.
fn names(files: &dyn FileSystem, directory: &Path, arg: &[u8], file: &Path) -> bool {
    as_path(arg).file_name() == file.file_name() && resolve(files, &directory.join(as_path(arg))) == file
}
