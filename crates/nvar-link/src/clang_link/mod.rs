//! Simulates the device link of hipcc, clang and flang, with either offload driver, for HIP, CUDA and OpenMP code.
//! docs/reference/hip.md and docs/reference/offload.md state the rules.
//!
//! The planner (`plan/`) turns a command into a list of images for each target:
//!
//! 1. It probes the driver with `-###`, to learn its release, its targets and its host link.
//! 2. It lists the inputs in which that driver looks for device code. The driver silently skips the others.
//! 3. It sorts the images of those inputs by target, and adds the device's own libraries.
//!
//! A back end then links each target, and knows nothing of commands or files. For AMD that is `lto/`, which models lld:
//!
//! 4. It resolves the symbols, extracts archive members, and reports duplicate definitions.
//! 5. It marks the live definitions, and collects the undefined symbols that they refer to.
//! 6. It estimates which of those references survive link-time optimisation.
//!
//! For NVIDIA, `nvidia.rs` has `lto/` compile the bitcode, and gives the result and the cubins to nvlink's back end.
//!
//! Finally, `plan/host_link.rs` prepares the host link that the driver runs next, with a stub for the device code.

mod lto;
mod nvidia;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::archive::base_name;
use nvar_formats::cuda::{DeviceSymbol, Linkage};
use nvar_formats::inventory::CodeKind;
use nvar_formats::{GpuTarget, IndexMap, IndexSet, Machine, OffloadKind, hip, host_machine};
use nvar_gpu::Image;
use nvar_input::{InputCause, LibraryPath, Location, Symbol, System, Unknown, directory_of, has_ending, path_bytes};

use self::lto::{Certainty, Undefined};
use self::nvidia::Nvlink;
use self::plan::{DriverFile, DriverPlan, InputsByTarget, Object, Planner, host_link, inputs, targets};
use crate::{Command, DeviceLink, DeviceLinkError, DeviceLinker, Toolchain};

/// The file names of OpenMP's device runtime, up to clang 20 and after it.
const OPENMP_RUNTIMES: [&str; 2] = ["libomptarget.devicertl.a", "libompdevice.a"];

/// One image that the device's linker is given.
#[derive(Clone, Copy)]
pub(crate) struct LinkInput<'a> {
    location: &'a Location,
    image: &'a Image,
    is_member: bool,
    /// Whether the linker takes the image only if it defines a symbol that live or dead code refers to.
    is_lazy: bool,
}

impl LinkInput<'_> {
    fn target(&self) -> Option<GpuTarget> {
        link_target(self.image)
    }

    fn is_openmp_runtime(&self) -> bool {
        is_openmp_runtime(self.location)
    }
}

fn is_openmp_runtime(location: &Location) -> bool {
    OPENMP_RUNTIMES.iter().any(|name| location.file.ends_with(name))
}

/// Returns the target of an image that the back ends read: bitcode, or a cubin.
fn link_target(image: &Image) -> Option<GpuTarget> {
    image.target.filter(|_| matches!(image.kind, CodeKind::Bitcode | CodeKind::Cubin))
}

/// Simulates clang's link commands, and caches the files that they read and the output of the driver's probes.
pub struct ClangSimulator<'a> {
    planner: Planner<'a>,
}

impl<'a> ClangSimulator<'a> {
    pub fn new(system: &'a dyn System) -> Self {
        Self { planner: Planner::new(system, true) }
    }

    /// Never probes a driver, for a command that nvar made up and that names no particular compiler.
    pub fn from_inputs(system: &'a dyn System) -> Self {
        Self { planner: Planner::new(system, false) }
    }

    /// Returns the kind of the device code in these files, unless it is for nvlink.
    pub fn kind_of(&self, files: &[PathBuf]) -> Option<OffloadKind> {
        self.planner.kind_of(files)
    }

    /// Runs a back end for one target. Returns `None` if the linker cannot start.
    fn link_target(
        &self,
        command: &Command,
        plan: &DriverPlan,
        (target, inputs): (GpuTarget, &[LinkInput]),
        link: &mut DeviceLink,
    ) -> Option<lto::Output> {
        let libraries = self.planner.device_libraries(command, plan, target.platform(), link);
        let mut inputs = inputs.to_vec();
        for library in &libraries {
            let images = library.as_ref().as_ref().map_err(|error| link.add_unknown(error.clone())).ok()?;
            inputs.extend(images.iter().map(|(location, image)| LinkInput {
                location,
                image,
                is_member: true,
                is_lazy: true,
            }));
        }
        if link.errors.keys().any(|error| matches!(error, DeviceLinkError::NoDeviceLibrary(_))) {
            return None;
        }
        let lacks_runtime = !inputs.iter().any(LinkInput::is_openmp_runtime);
        let mut output = match target {
            GpuTarget::Hip(target) => lto::link(plan.options, target, &inputs),
            GpuTarget::Cuda(target) if let Some(release) = self.planner.nvlink_release(command, plan) => {
                let options =
                    lto::Options { optimises: plan.options.optimises || !plan.has_nvptx_level, ..plan.options };
                nvidia::link(
                    options,
                    Nvlink { release, links_runtime: plan.links_cuda_runtime(), is_debug: plan.has_nvlink_debug },
                    target,
                    &inputs,
                )
            }
            GpuTarget::Cuda(_) => {
                link.unknowns.insert(Unknown::NoNvlink);
                return None;
            }
        };
        if lacks_runtime && plan.options.clang.is_assumed {
            // Only a probe tells where the runtime is.
            output.undefined.retain(|each| !each.symbol.symbol.is_of_openmp_device_runtime());
        } else if lacks_runtime && inputs.iter().any(|input| input.image.offload_kind() == Some(OffloadKind::OpenMp)) {
            link.runtime_lacks.push(target);
        }
        Some(output)
    }

    /// Runs a back end for each target, and merges the results into `link`.
    fn link_targets(&self, command: &Command, plan: &DriverPlan, targets: &InputsByTarget, link: &mut DeviceLink) {
        let is_old_driver = !plan.options.clang.has_new_driver;
        let (mut undefined, mut unlikely, mut certain) = (IndexMap::default(), IndexMap::default(), HashSet::new());
        for (&target, inputs) in targets {
            let Some(output) = self.link_target(command, plan, (target, inputs), link) else { continue };
            link.add_diagnostics(output.diagnostics, target);
            for Undefined { symbol, kept, certainty } in output.undefined {
                if let Some(kept) = kept {
                    link.kept_because.insert(symbol.symbol.clone(), kept);
                }
                if certainty == Certainty::Certain {
                    certain.insert(symbol.symbol.clone());
                }
                symbol.add_to(if certainty == Certainty::Unlikely { &mut unlikely } else { &mut undefined });
            }
            if is_old_driver && (link.fails() || !undefined.is_empty()) {
                link.stops_at.get_or_insert(target);
            }
        }
        if is_old_driver
            && !undefined.is_empty()
            && let Some(library) = self.planner.bitcode_library(link)
        {
            return link.add_unknown(library.error(InputCause::BitcodeLibrary));
        }
        unlikely.retain(|symbol, _| !undefined.contains_key(symbol));
        if !unlikely.is_empty() {
            link.unknowns.insert(Unknown::Folding);
        }
        link.foldable = undefined.keys().filter(|&symbol| !certain.contains(symbol)).cloned().collect();
        link.undefined = undefined.into_values().collect();
        link.likely_folded = unlikely.into_values().collect();
    }
}

impl DeviceLinker for ClangSimulator<'_> {
    fn system(&self) -> &dyn System {
        self.planner.system
    }

    fn simulate(&self, command: &Command) -> DeviceLink {
        let driver = match self.planner.driver_plan(command) {
            Ok(driver) => driver,
            Err(error) => return self.planner.failed_link(command, error),
        };
        let clang = driver.options.clang;
        let mut link = DeviceLink::new(Toolchain::Clang(clang), None);
        let inputs = inputs::list(&self.planner, command, &driver, &mut link);
        link.machine = inputs.all().find_map(|object| host_machine(&object.bytes).ok()).or(Machine::native());
        if link.fails() {
            return link;
        }
        let mut targets = InputsByTarget::default();
        if driver.links_device() && (clang.has_new_driver || inputs.has_object) {
            let named =
                command.offload_targets().flat_map(|(_, list)| list.split_str(",")).filter_map(GpuTarget::parse);
            targets = targets::sort(&driver, &Vec::from_iter(IndexSet::from_iter(named)), &inputs, &mut link);
            let argument = command.offload_targets().next().map(|(argument, _)| argument);
            link.targets = targets.keys().map(|&target| (target, argument)).collect();
            if link.unknowns.is_empty() {
                self.link_targets(command, &driver, &targets, &mut link);
            }
        }
        link.host_line = Some(match driver.host.as_ref().zip(link.machine) {
            Some((line, machine)) => host_link::prepare(clang, line, &inputs, &targets, machine),
            None => Err(Unknown::NoPlan(command.program().clone())),
        });
        link
    }

    fn has_modules(&self, command: &Command) -> bool {
        self.planner.named_objects(command).iter().any(|object| object.targets().next().is_some())
    }

    fn common_targets(&self, command: &Command) -> Vec<GpuTarget> {
        let (named, inputs) = (self.planner.named_objects(command), self.planner.inputs_of(command));
        let objects = named.iter().map(|object| &**object).chain(inputs.all());
        let modules =
            objects.filter(|object| object.targets().next().is_some() && !is_openmp_runtime(&object.location));
        let compiled: BTreeSet<_> = modules.clone().flat_map(Object::targets).collect();
        let is_common =
            |&target: &GpuTarget| modules.clone().all(|object| object.targets().any(|own| targets::fits(own, target)));
        compiled.into_iter().filter(is_common).collect()
    }

    fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        definitions_where(self.planner.inputs_of(command).all(), |_| true)
    }

    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol> {
        let inputs = self.planner.inputs_of(command);
        definitions_where(inputs.all().filter(|object| object.location.member.is_none()), |symbol| {
            !symbol.is_weak && !hip::is_compilation_id(&symbol.name)
        })
    }

    fn args_for(&self, file: &Path, link: &DeviceLink) -> Option<Vec<BString>> {
        let Toolchain::Clang(clang) = link.toolchain else { return None };
        let by_path = vec![path_bytes(file).into()];
        match &*self.planner.read(file) {
            _ if clang.has_new_driver => Some(by_path),
            DriverFile::Archive { .. } if clang.reads_archives_by_path() && !clang.has_perl_hipcc => Some(by_path),
            DriverFile::Archive { .. } => {
                let name = base_name(path_bytes(file)).strip_prefix(b"lib")?.strip_suffix(b".a")?;
                let flag = |option: &str, value: &[u8]| BString::from([option.as_bytes(), value].concat());
                let identity = |path: &Path| self.planner.system.identity(path).ok();
                match LibraryPath::new(self.planner.system, &link.directories).find(name, &["a"]) {
                    None => Some(vec![flag("-L", path_bytes(directory_of(file))), flag("-l", name)]),
                    Some(found) if identity(&found) == identity(file) => Some(vec![flag("-l", name)]),
                    Some(_) => clang.has_perl_hipcc.then_some(by_path),
                }
            }
            _ => has_ending(path_bytes(file), &["o", "obj"]).then_some(by_path),
        }
    }
}

/// Returns the global symbols that these objects define for any target.
fn definitions_where<'a>(
    objects: impl Iterator<Item = &'a Object>,
    is_wanted: impl Fn(&DeviceSymbol) -> bool,
) -> HashSet<Symbol> {
    let images = objects.filter(|object| !is_openmp_runtime(&object.location)).flat_map(|object| &object.images);
    let mut defined = HashSet::new();
    for symbols in images.filter_map(|image| image.symbols().ok()?) {
        let wanted = symbols.iter().filter(|symbol| symbol.linkage == Linkage::Exported && is_wanted(symbol));
        defined.extend(wanted.map(|symbol| Symbol::new(&symbol.name)));
    }
    defined
}
