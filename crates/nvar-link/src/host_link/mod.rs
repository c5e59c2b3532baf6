//! Simulates a host link by GNU ld, gold, lld or mold, as far as is needed to tell whether it fails. Nothing is laid
//! out and nothing is written.
//!
//! [`HostSimulator`] gets the linker's arguments from the command (see `command::host`), and identifies the linker and
//! its release (`linker`). A `Job` then runs these phases under the rules of one release:
//!
//! 1. `inputs` searches for each `-l` library and expands linker scripts, which gives the files in link order. `store`
//!    parses each file once for all the simulations of a command.
//! 2. `resolve` decides which archive members are extracted and which shared libraries are loaded. Each linker has its
//!    own algorithm, and all of them merge symbols into the same `SymbolTable` (`table`).
//! 3. `linker_defined` marks the symbols that the linker defines itself, such as `_end` and `__start_SECTION`.
//! 4. `exports` applies version scripts, and decides which symbols are exported and which are preemptible.
//! 5. `gc_sections` marks the live sections, since only a relocation in one of those can be an error.
//! 6. `errors` finds duplicate definitions, undefined references, relocations that need `-fPIC` (`pic`) and relocation
//!    overflow. `undefined` then finds who references each undefined symbol, and why a definition was not used.
//! 7. If the link passes, `post_link` simulates the load and the launch of its output. For a step of `check --build`,
//!    `stub` writes a stub of the output instead, which later links read.
//!
//! Some results depend on what nvar cannot see: an untested release of the linker, what LTO removes, or how an
//! `extern "C++"` pattern matches. The link is then simulated under both extremes. Only the errors that both runs find
//! are reported, and a disagreement gives an `Unknown`.
//!
//! The rules were recorded from the real linkers, and `docs/reference/host-link.md` lists them.

mod errors;
mod exports;
mod gc_sections;
mod inputs;
mod job;
mod linker;
mod linker_defined;
mod outcome;
mod pic;
mod post_link;
mod resolve;
mod store;
mod stub;
mod table;
#[cfg(test)]
mod tests;
mod undefined;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::Machine;
use nvar_input::{Flavour, NVCC_DEVICE_LINK, System, Unknown, directory_of};

use self::job::Job;
use self::linker::Linker;
pub use self::outcome::{HostLink, PassedOver, Reason};
pub use self::store::BytesArena;
use self::store::{LtoSupport, ParsedFile, Store};
use crate::command::host::{self, DriverProbes, HostRequest, Item, Source};
use crate::command::nvcc_host_line;
use crate::device_link::HostLinkLine;
use crate::problem::{HostLinkError, Problem, Refusal};
use crate::{Command, DeviceLink, LaunchSimulator, Tool, Toolchain};

/// Simulates the host link of one command, and of the edited commands that the fix search tries.
///
/// No edit changes the linker, so the linker is identified once, and each input is parsed once.
pub struct HostSimulator<'a> {
    pub system: &'a dyn System,
    arena: &'a BytesArena,
    pub(crate) probes: DriverProbes,
    linker: OnceCell<Option<Linker>>,
    store: OnceCell<Store<'a>>,
    writes_stub: bool,
}

impl<'a> HostSimulator<'a> {
    pub fn new(system: &'a dyn System, arena: &'a BytesArena) -> Self {
        Self {
            system,
            arena,
            probes: DriverProbes::default(),
            linker: OnceCell::new(),
            store: OnceCell::new(),
            writes_stub: false,
        }
    }

    /// Makes the simulator return a stub of the output, for a step of a build. The load of that output is not
    /// simulated, because it can be checked only when the whole build is linked.
    pub fn writing_stubs(self) -> Self {
        Self { writes_stub: true, ..self }
    }

    /// Simulates the host link of `command`.
    ///
    /// `device` is the device link that the same command runs first, which must have passed. Without `launcher`, the
    /// check of the launch goes only as far as which device links register.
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
        let HostLinkLine { line, stubs } = self.linker_line(command, device)?;
        let linker = self.linker.get_or_init(|| Linker::identify(&line.program, &command.environment, self.system));
        let linker = linker.as_ref().ok_or(Unknown::Linker(line.program))?;
        let accepts = |option: &[BString]| linker.accepts(option, self.system);
        let request = host::read_linker_line(&line.args, linker.flavour, &accepts, self.system);

        let store =
            self.store.get_or_init(|| Store::new(self.system, self.arena, lto_support(&request, linker.flavour)));
        let has_nvlink_stub = stubs.iter().any(|(path, _)| path == Path::new(NVCC_DEVICE_LINK));
        for (path, bytes) in stubs {
            store.put(&path, bytes);
        }

        let mut link = HostLink::default();
        let machine = request.machine.or_else(|| first_machine(&request, store)).or(Machine::native());
        let is_rejected =
            |refusal: &&Refusal| matches!(refusal, Refusal::UnknownOption(_) | Refusal::CompilerOption(_));
        if let Some(refusal) = request.refusals.iter().find(is_rejected) {
            // The linker itself has said so, which no other option can change.
            link.errors.insert(HostLinkError::Rejected(refusal.clone()));
        } else if !request.unknowns.is_empty() {
            link.unknowns.extend(request.unknowns.iter().cloned());
        } else if let Some(machine) = machine {
            let default_directories = &OnceCell::new();
            let job = |rules| Job {
                request: &request,
                linker,
                flavour: linker.flavour,
                rules,
                machine,
                default_directories,
                has_nvlink_stub,
                writes_stub: self.writes_stub,
                launcher,
                lto_keeps_all: true,
                store,
                system: self.system,
                environment: &command.environment,
            };
            if let Some(refusal) = self.refusal(&request, command) {
                link.errors.insert(HostLinkError::Rejected(refusal));
            } else {
                let by_release = linker.rules.iter().map(|&rules| job(rules).run());
                let disagreement = || Unknown::LinkerRelease(linker.flavour);
                link = by_release.reduce(|one, other| one.intersect(&other, disagreement())).unwrap_or_default();
            }
        }
        if request.fatal_warnings && !link.fails() {
            link.unknowns.insert(Unknown::Option("--fatal-warnings".into()));
        }
        Ok(HostLink {
            flavour: Some(linker.flavour),
            machine,
            kind: request.kind,
            has_gcc_plugin: request.has_gcc_plugin,
            follows_device_link: device.is_some_and(|device| !device.targets.is_empty()),
            has_offload_driver: matches!(device.map(|device| device.toolchain), Some(Toolchain::Clang(clang)) if clang.has_new_driver),
            output: request.output,
            directories: request.user_directories,
            search_path: request.directories,
            ..link
        })
    }

    /// Returns the linker's command line, and stubs of the files that the driver would write before it runs the linker.
    fn linker_line(&self, command: &Command, device: Option<&DeviceLink>) -> Result<HostLinkLine, Problem> {
        let mut stubs = Vec::new();
        let mut line = match device.map(|device| (device, device.toolchain, &device.host_line)) {
            Some((_, _, Some(half))) => return Ok(half.clone()?),
            Some((device, Toolchain::Cuda(release), _)) => {
                if let Some(bytes) = device.stub().map_err(Unknown::Input)? {
                    stubs.push((PathBuf::from(NVCC_DEVICE_LINK), bytes));
                }
                let directories = device.toolkit_directories.as_deref().ok_or(Unknown::NoToolkit)?;
                let object = stubs.first().map(|(path, _)| path.as_path());
                nvcc_host_line(command, release.version, object, directories, self.system)
            }
            _ => command.line()?,
        };
        if command.tool != Tool::Linker {
            line = host::linker_line(&line, &command.environment, self.system, &self.probes)?;
        }
        Ok(HostLinkLine { line, stubs })
    }

    /// Returns why the linker rejects its arguments before it reads any input.
    fn refusal(&self, request: &HostRequest, command: &Command) -> Option<Refusal> {
        if let Some(refusal) = request.refusals.first() {
            return Some(refusal.clone());
        }
        if request.items.is_empty() {
            return Some(Refusal::NoInputs);
        }
        let directory = directory_of(request.output.as_deref().filter(|_| !command.creates_output_directory)?);
        self.system.identity(directory).is_err().then(|| Refusal::NoOutputDirectory(directory.to_owned()))
    }
}

/// lld has LLVM's LTO built in and loads no plugin. The other linkers support what their `-plugin` does.
fn lto_support(request: &HostRequest, flavour: Flavour) -> LtoSupport {
    let is_lld = flavour == Flavour::Lld;
    LtoSupport { gcc: request.has_gcc_plugin && !is_lld, llvm: request.has_llvm_plugin || is_lld }
}

/// Returns the machine of the first object, which is the machine of a link without `-m`.
fn first_machine(request: &HostRequest, store: &Store) -> Option<Machine> {
    request.items.iter().find_map(|item| match item {
        Item::Input { source: Source::File(path), .. } if let ParsedFile::Object(object) = store.get(path) => {
            Some(object.code.machine)
        }
        _ => None,
    })
}
