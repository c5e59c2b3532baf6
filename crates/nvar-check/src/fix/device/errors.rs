//! Trials for a device link that fails with an error other than an undefined symbol.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::{FileKind, GpuTarget};
use nvar_input::{InputFile, LibraryPath, Location, Origin, directory_of, path_bytes};
use nvar_link::{ArgumentId, DEVICE_RUNTIME, DeviceLink, DeviceLinkError, Edit, Refusal, Rejection, Tool, Warning};

use super::{FixSearch, MAX_BACKTRACKS, Trial};
use crate::markup::list;
use crate::providers::files_for_flag;
use crate::wording::{Compiler, KEEP_LIBGOMP, for_offload_compiler, shell_arg};
use crate::{file_name, shell_line};

impl FixSearch<'_> {
    /// Returns the trials that may fix `error`, the likeliest first. `targets` are those for which it occurs.
    pub(super) fn trials_for_error(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        error: &DeviceLinkError,
        targets: &[GpuTarget],
    ) -> Vec<Trial> {
        let without = |locations: Vec<&Location>| self.without_one_of(trial, link, &locations);
        let without_added =
            |locations: Vec<&Location>| self.backtrack(trial, locations.into_iter().map(|location| &location.file));
        // The user's own objects are never removed for these errors, but a library may be on the command by mistake.
        let without_library = |mut locations: Vec<&Location>| {
            locations.retain(|location| location.member.is_some() || trial.added.contains_key(&location.file));
            self.without_one_of(trial, link, &locations)
        };
        match error {
            DeviceLinkError::Rejected(rejection) => Vec::from_iter(self.fix_rejected_argument(trial, link, rejection)),
            DeviceLinkError::Unusable(error) => self.without_unusable(trial, link, &error.location.file),
            DeviceLinkError::ThinMember(location) => {
                without_added(vec![location]).into_iter().chain(self.unpack(trial, link, &location.file)).collect()
            }
            DeviceLinkError::TooNew(location, _) | DeviceLinkError::NeedsLto(location) => {
                without_library(vec![location])
            }
            DeviceLinkError::WrongTarget(location, _) | DeviceLinkError::Warning(Warning::NoImage(location)) => {
                without_library(vec![location]).into_iter().chain(self.retarget(trial, link, targets)).collect()
            }
            DeviceLinkError::AfterRuntime { .. } | DeviceLinkError::LtoWithoutRuntime => {
                Vec::from_iter(self.put_runtime_last(trial, link))
            }
            DeviceLinkError::Clash(clash)
                if let [first, second] = &clash.locations
                    && first.file == second.file
                    && first.member != second.member =>
            {
                self.without_any_copy(trial, link, first)
            }
            DeviceLinkError::Clash(clash) => without(clash.locations.iter().rev().collect()),
            DeviceLinkError::ModuleTwice { locations, .. } => without(locations.iter().rev().collect()),
            DeviceLinkError::Registers { chain, .. } | DeviceLinkError::Warning(Warning::Recursion(chain)) => {
                without_added(chain.iter().rev().map(|step| &step.location).collect())
            }
            DeviceLinkError::SharedMemory { shares, .. } => {
                without_added(shares.iter().map(|share| &share.variable.location).collect())
            }
            DeviceLinkError::ConstantMemory { shares, .. } => {
                without_library(shares.iter().map(|share| &share.variable.location).collect())
            }
            DeviceLinkError::Warning(Warning::SkippedLibrary { name, .. }) => {
                let library = link.libraries.iter().find(|library| library.name == *name && library.argument.is_some());
                let by_path = library.and_then(|library| {
                    let path = Vec::from_iter(library.linked().map(|path| path_bytes(path).into()));
                    self.replace(trial, library.argument?, format!("-l{name}"), path)
                });
                Vec::from_iter(by_path)
            }
            DeviceLinkError::Warning(Warning::NoLtoInput) => {
                Vec::from_iter(self.change(trial, "remove -dlto".to_owned(), &[Edit::RemoveLto]))
            }
            DeviceLinkError::NoBitcode => Vec::from_iter(self.retarget(trial, link, targets)),
            DeviceLinkError::ConflictingTargets(sides) => {
                without_added(sides.iter().map(|(_, location)| location).collect())
            }
            DeviceLinkError::NoLibrary(name) => Vec::from_iter(self.add_directory_for(trial, name)),
            DeviceLinkError::ControlFlowProtection(_) => {
                Vec::from_iter(self.with_options(trial, [for_offload_compiler(link, "-fcf-protection=none")]))
            }
            DeviceLinkError::NoOffloadOption(kind, _) => {
                Vec::from_iter(self.with_options(trial, [Compiler::of(Some(*kind)).link.to_owned()]))
            }
            DeviceLinkError::DroppedLibgomp(_) => Vec::from_iter(self.with_options(trial, [KEEP_LIBGOMP.to_owned()])),
            DeviceLinkError::OptimisedDebugging(_) => {
                let with = |args: &[&str]| {
                    let edit = Edit::Insert(None, args.iter().map(|&arg| arg.into()).collect());
                    let step = format!("add {}", args.join(" "));
                    if trial.steps.iter().any(|own| own.starts_with("add -")) {
                        None
                    } else {
                        self.change(trial, step, &[edit])
                    }
                };
                [&["-Xoffload-linker-nvptx64-nvidia-cuda", "-g"][..], &["-O0"]].into_iter().filter_map(with).collect()
            }
            DeviceLinkError::OpenMpAndOpenAcc(sides) => {
                let own =
                    ["-fopenmp", "-fopenacc"].into_iter().zip(sides).filter(|(_, location)| location.path().is_none());
                let remove = |(option, _): (&str, _)| {
                    let (argument, _) = trial.command.values_of(option).find(|(_, rest)| rest.is_empty())?;
                    self.replace(trial, argument, option.to_owned(), Vec::new())
                };
                own.filter_map(remove).collect()
            }
            DeviceLinkError::NoNvvm(_)
            | DeviceLinkError::JoinedBitcode(_)
            | DeviceLinkError::NoDeviceLibrary(_)
            | DeviceLinkError::NoOffloadCompiler(_) => Vec::new(),
        }
    }

    /// Returns trials that each drop one of these files: first those that the search added, then the user's libraries,
    /// and last the user's objects.
    fn without_one_of(&self, trial: &Trial, link: &DeviceLink, locations: &[&Location]) -> Vec<Trial> {
        let mut given: Vec<_> = locations
            .iter()
            .filter(|location| !trial.added.contains_key(&location.file))
            .take(MAX_BACKTRACKS)
            .collect();
        given.sort_by_key(|location| location.member.is_none());
        let removals = given.into_iter().filter_map(|location| self.remove(trial, link, &location.file));
        self.backtrack(trial, locations.iter().map(|location| &location.file)).into_iter().chain(removals).collect()
    }

    /// Returns trials that drop an archive whose own members clash. Another copy of it would link, but with other code than
    /// the user has just built.
    fn without_any_copy(&self, trial: &Trial, link: &DeviceLink, member: &Location) -> Vec<Trial> {
        let listed = self.path.files(self.simulator.system(), &mut Vec::new());
        let copies = listed.iter().filter(|other| other.file_name() == member.file.file_name());
        let copies = Vec::from_iter(copies.filter_map(|copy| self.real_path(copy)));
        let mut trials = self.without_one_of(trial, link, &[member]);
        trials.iter_mut().for_each(|next| next.excluded.extend(copies.iter().cloned()));
        trials
    }

    /// Replaces an unusable archive with another of the same name, or removes the unusable file. A missing or truncated
    /// object is never removed, because nobody can tell what it defined.
    fn without_unusable(&self, trial: &Trial, link: &DeviceLink, file: &PathBuf) -> Vec<Trial> {
        let system = self.simulator.system();
        let has_ending =
            |endings: &[&str]| endings.iter().any(|&ending| file.extension().is_some_and(|own| own == ending));
        if !has_ending(&["a", "lib", "so"])
            && !system.read(file).is_ok_and(|bytes| FileKind::of(&bytes) != FileKind::Elf)
        {
            return Vec::new();
        }
        let listed = if has_ending(&["a"]) { self.path.files(system, &mut Vec::new()) } else { Vec::new() };
        let has_same_name = |other: &&PathBuf| {
            let is_allowed = |real| !trial.excluded.contains(&real) && Some(real) != self.real_path(file);
            other.file_name() == file.file_name() && self.real_path(other).is_some_and(is_allowed)
        };
        let substitute = |other: &PathBuf| {
            self.replace(trial, link.argument_of(file)?, file.display().to_string(), vec![path_bytes(other).into()])
        };
        listed
            .iter()
            .find(has_same_name)
            .and_then(substitute)
            .into_iter()
            .chain(self.remove(trial, link, file))
            .collect()
    }

    /// Adds `-L` for the directory in which the search finds `-l<library>`.
    fn add_directory_for(&self, trial: &Trial, library: &BString) -> Option<Trial> {
        let files = self.path.files(self.simulator.system(), &mut Vec::new());
        let directory = directory_of(files_for_flag(&files, library.as_ref(), false).next()?);
        let step = format!("add -L{}", shell_arg(directory.display()));
        if trial.steps.contains(&step) {
            return None;
        }
        self.change(trial, step, &[Edit::AddDirectories(vec![directory.to_owned()])])
    }

    /// Replaces a thin archive with the files of its members.
    fn unpack(&self, trial: &Trial, link: &DeviceLink, archive: &Path) -> Option<Trial> {
        let members = InputFile::open(self.simulator.system(), archive).ok()?.members?;
        // A thin archive may name itself.
        if members.iter().any(|member| FileKind::of(&member.bytes) == FileKind::Archive) {
            return None;
        }
        let paths = members.iter().map(|member| match &member.origin {
            Origin::File(path) | Origin::Archive { path, .. } => BString::from(path_bytes(path)),
        });
        self.replace(trial, link.argument_of(archive)?, archive.display().to_string(), paths.collect())
    }

    /// Rewrites or removes an argument that the driver rejects.
    fn fix_rejected_argument(&self, trial: &Trial, link: &DeviceLink, rejection: &Rejection) -> Option<Trial> {
        let replace = |argument: &ArgumentId, old: &BString, new: &[&[u8]]| {
            self.replace(trial, *argument, old.to_string(), new.iter().copied().map(BString::from).collect())
        };
        match rejection {
            Rejection::UnknownFileType(name, argument) => match name.strip_prefix(b"@") {
                Some(file) => replace(argument, name, &[b"--options-file", file]),
                None if name.contains_str(".so.") => replace(argument, name, &[]),
                None => None,
            },
            Rejection::HostOption(option, argument) => match option.strip_prefix(b"-Wl,") {
                Some(options) => replace(argument, option, &[b"-Xlinker", options]),
                None => replace(argument, option, &[b"-Xcompiler", option]),
            },
            Rejection::ByDriver(Refusal::UnknownOption(option)) => {
                let (argument, _) = trial.command.values_of("-Wl,").find(|(_, own)| option == own)?;
                replace(&argument, option, &[])
            }
            Rejection::Conflict(_, option, argument) => replace(argument.as_ref()?, &BString::from(*option), &[]),
            Rejection::NoInputs => link.libraries.iter().find_map(|library| {
                replace(&library.argument?, &format!("-l{}", library.name).into(), &[path_bytes(library.linked()?)])
            }),
            Rejection::Target(..) | Rejection::OffloadTargets(_) | Rejection::MissingOption("-arch") => {
                self.retarget(trial, link, &[])
            }
            Rejection::MissingOption(_)
            | Rejection::LaterOption(..)
            | Rejection::ByDriver(_)
            | Rejection::MissingValue(_)
            | Rejection::UnreadableOptionsFile(_)
            | Rejection::NoOutputDirectory(_) => None,
        }
    }

    fn replace(&self, trial: &Trial, argument: ArgumentId, old: String, new: Vec<BString>) -> Option<Trial> {
        let step =
            if new.is_empty() { format!("remove {old}") } else { format!("replace {old} with {}", shell_line(&new)) };
        self.change(trial, step, &[Edit::Replace(argument, new)])
    }

    /// Moves libcudadevrt.a to the end of the link order, and adds its directory if the link would not find it.
    pub(super) fn put_runtime_last(&self, trial: &Trial, link: &DeviceLink) -> Option<Trial> {
        let mut edits = vec![Edit::PutRuntimeLast];
        let name = DEVICE_RUNTIME.as_bytes();
        let find_in =
            |directories| self.simulator.find_library(name, &LibraryPath::new(self.simulator.system(), directories));
        if find_in(&link.directories).is_none() {
            let given = link
                .inputs
                .iter()
                .map(|input| input.path.clone())
                .find(|path| file_name(path).contains(DEVICE_RUNTIME));
            let runtime = given.or_else(|| find_in(self.simulator.toolkit_directories()));
            edits.extend(runtime.map(|runtime| Edit::AddDirectories(vec![directory_of(&runtime).to_owned()])));
        }
        let step = match trial.command.tool {
            Tool::Nvcc => "let nvcc add -lcudadevrt, which it puts last in the link order",
            _ => "put -lcudadevrt last in the link order",
        };
        self.change(trial, step.to_owned(), &edits)
    }

    /// Drops the targets that fail or that the driver rejects. If none is left, uses those that all modules have.
    pub(super) fn retarget(&self, trial: &Trial, link: &DeviceLink, failing: &[GpuTarget]) -> Option<Trial> {
        let mut targets = link.real_targets();
        targets.retain(|target| !failing.contains(target));
        if targets.is_empty() {
            targets = self.simulator.common_targets(&trial.command);
            targets.retain(|target| !failing.contains(target));
            if trial.command.tool == Tool::Nvlink {
                targets.truncate(1);
            }
        }
        if targets.is_empty() {
            return None;
        }
        let is_refused = |argument| {
            link.errors
                .keys()
                .any(|error| matches!(error, DeviceLinkError::Rejected(Rejection::Target(.., own)) if *own == argument))
        };
        let stays = |argument: ArgumentId| {
            let mut own = link.targets.iter().filter(|(_, other)| *other == Some(argument));
            trial.command.is_gencode(argument)
                && !is_refused(argument)
                && own.all(|(target, _)| targets.contains(target))
        };
        let (covered, kept): (Vec<_>, Vec<_>) = link
            .targets
            .iter()
            .filter_map(|&(target, argument)| Some((target, argument.filter(|&argument| stays(argument))?)))
            .unzip();
        let added = targets.iter().copied().filter(|target| !covered.contains(target)).collect();
        let dropped = if failing.is_empty() { String::new() } else { format!(", and not for {}", list(failing)) };
        let step = format!("link for {}{dropped}", list(&targets));
        self.change(trial, step, &[Edit::SetTargets { kept, added }])
    }
}
