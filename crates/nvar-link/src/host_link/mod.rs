//! Simulates a host link by GNU ld, gold, lld or mold.

mod exports;
mod inputs;
mod job;
mod linker;
mod liveness;
mod needs;
mod outcome;
mod own_symbols;
mod position;
mod post_link;
mod rules;
mod run;
mod selection;
mod size;
mod store;
mod stub;
mod table;
mod verdict;

use crate::LaunchSimulator;
use nvar_input::Unknown;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use nvar_formats::Machine;

use self::job::Job;
use self::linker::Linker;
pub use self::outcome::{HostLink, PassedOver, Reason};
pub use self::store::BytesArena;
use self::store::{Content, LtoSupport, Store};
use crate::command::host::{self, HostRequest, Item, Plans, Source};
use crate::command::nvcc_host_line;
use crate::device_link::HostHalf;
use crate::problem::HostLinkError;
use crate::problem::Problem;
use crate::problem::Refusal;
use crate::{Command, DeviceLink, Tool, Toolchain};
use nvar_input::NVCC_DEVICE_LINK;
use nvar_input::{Flavour, System, directory_of, path_bytes};

/// Serves one command, and then the changes to it that a fix tries. None of those changes the linker.
pub struct HostSimulator<'a> {
    pub system: &'a dyn System,
    arena: &'a BytesArena,
    plans: Plans,
    linker: OnceCell<Option<Linker>>,
    store: OnceCell<Store<'a>>,
    stands_in: bool,
}

impl<'a> HostSimulator<'a> {
    pub fn new(system: &'a dyn System, arena: &'a BytesArena) -> Self {
        Self {
            system,
            arena,
            plans: Plans::default(),
            linker: OnceCell::new(),
            store: OnceCell::new(),
            stands_in: false,
        }
    }

    /// For a step of a build: gives a stand-in for the output, and leaves its load to be judged when all is linked.
    pub fn writing_stubs(self) -> Self {
        Self { stands_in: true, ..self }
    }

    /// `device` is the first half of the command, and passes. Without `launcher`, the look ahead goes only as far
    /// as which device links register.
    pub fn simulate(
        &self,
        command: &Command,
        device: Option<&DeviceLink>,
        launcher: Option<&LaunchSimulator>,
    ) -> HostLink {
        self.try_simulate(command, device, launcher).unwrap_or_else(|problem| {
            let mut link = HostLink::default();
            link.add(problem);
            link
        })
    }

    fn try_simulate(
        &self,
        command: &Command,
        device: Option<&DeviceLink>,
        launcher: Option<&LaunchSimulator>,
    ) -> Result<HostLink, Problem> {
        let HostHalf { line, unwritten } = self.linker_line(command, device)?;
        let linker = self.linker.get_or_init(|| Linker::of(line.program.as_ref(), &command.environment, self.system));
        let linker = linker.as_ref().ok_or(Unknown::Linker(line.program))?;
        let request = host::read_linker_line(&line.args, linker.flavour, self.system);

        let store =
            self.store.get_or_init(|| Store::new(self.system, self.arena, lto_support(&request, linker.flavour)));
        let has_stub = unwritten.iter().any(|(path, _)| path == Path::new(NVCC_DEVICE_LINK));
        unwritten.into_iter().for_each(|(path, bytes)| drop(store.put(&path, bytes)));

        let mut link = HostLink::default();
        let machine = request.machine.or_else(|| first_machine(&request, store)).or(Machine::native());
        match machine.filter(|_| request.unknowns.is_empty()) {
            None => link.unknowns.extend(request.unknowns.iter().cloned()),
            Some(_) if let Some(error) = request.errors.first().cloned().or(self.refusal(&request)) => {
                link.add(error.into())
            }
            Some(machine) => {
                let directories = &search_directories(&request, linker, machine);
                let job = |rules| Job {
                    request: &request,
                    flavour: linker.flavour,
                    rules,
                    machine,
                    directories,
                    has_stub,
                    stands_in: self.stands_in,
                    launcher,
                    lto_keeps_all: true,
                    store,
                    system: self.system,
                    environment: &command.environment,
                };
                let by_release = linker.rules.iter().map(|&rules| job(rules).run());
                link = by_release
                    .reduce(|a, b| a.shared_with(&b, Unknown::LinkerRelease(linker.flavour)))
                    .unwrap_or_default();
            }
        }
        link.unknowns.extend(request.risky_option.clone().filter(|_| !link.fails()).map(Unknown::Option));
        Ok(HostLink {
            flavour: Some(linker.flavour),
            machine,
            kind: request.kind,
            follows_device_link: device.is_some_and(|device| !device.targets.is_empty()),
            output: request.output,
            directories: request.typed_directories,
            ..link
        })
    }

    fn linker_line(&self, command: &Command, device: Option<&DeviceLink>) -> Result<HostHalf, Problem> {
        let mut unwritten = Vec::new();
        let line = match device.map(|device| (device, device.toolchain, &device.host_half)) {
            Some((_, _, Some(half))) => return Ok(half.clone()?),
            Some((device, Toolchain::Cuda(release), _)) => {
                unwritten.extend(
                    device.stub().map_err(Unknown::Input)?.map(|bytes| (PathBuf::from(NVCC_DEVICE_LINK), bytes)),
                );
                let directories = device.toolkit_directories.as_deref().ok_or(Unknown::NoToolkit)?;
                let object = unwritten.first().map(|(path, _)| path.as_path());
                nvcc_host_line(command, release.version, object, directories, self.system)
            }
            _ => command.line()?,
        };
        let is_linker = command.tool == Tool::Linker;
        let line =
            if is_linker { line } else { host::linker_line(&line, &command.environment, self.system, &self.plans)? };
        Ok(HostHalf { line, unwritten })
    }

    fn refusal(&self, request: &HostRequest) -> Option<HostLinkError> {
        let lacks_directory = |directory: &&Path| self.system.identity(directory).is_err();
        let cause = match request.output.as_deref().map(directory_of).filter(lacks_directory) {
            _ if request.items.is_empty() => Refusal::NoInputs,
            Some(directory) => Refusal::NoOutputDirectory(directory.to_owned()),
            None => return None,
        };
        Some(HostLinkError::Rejected(cause))
    }
}

fn lto_support(request: &HostRequest, flavour: Flavour) -> LtoSupport {
    let is_lld = flavour == Flavour::Lld;
    LtoSupport { gcc: request.has_gcc_plugin && !is_lld, llvm: request.has_llvm_plugin || is_lld }
}

fn first_machine(request: &HostRequest, store: &Store) -> Option<Machine> {
    request.items.iter().find_map(|item| match item {
        Item::Input { source: Source::File(path), .. } if let Content::Object(object) = store.get(path) => {
            Some(object.code.machine)
        }
        _ => None,
    })
}

fn search_directories(request: &HostRequest, linker: &Linker, machine: Machine) -> Vec<PathBuf> {
    let own = if request.no_default_directories { Vec::new() } else { linker.default_directories(machine) };
    let own = own.into_iter().map(|directory| request.below_sysroot(path_bytes(&directory)));
    request.directories.iter().cloned().chain(own).collect()
}
