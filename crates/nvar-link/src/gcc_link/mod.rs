//! Simulates GCC's device link of OpenMP and OpenACC code. docs/reference/offload.md states the rules.
//!
//! That link runs inside the host link, whose LTO plugin passes it exactly the objects that the host linker has taken.
//!
//! 1. The simulator of the host link tells those objects.
//! 2. The planner (`plan`) probes the driver for the offload targets, and finds each one's options and libraries.
//! 3. The back end (`link`) resolves the symbols for each target.

mod link;
mod plan;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::HashSet;
use nvar_formats::cuda::CudaVersion;
use nvar_formats::gcc_offload::{Gimple, has_collectable_regions, has_regions, library_symbols};
use nvar_formats::{GpuCode, GpuTarget, IndexMap, OffloadKind, SymbolState};
use nvar_input::{AtLocation, Flavour, InputError, InputFile, Location, Memo, Symbol, System, Unit, Unknown};

use self::link::{Library, Object};
use self::plan::{DriverPlan, TargetPlan};
use crate::command::Toolkit;
use crate::command::host::DriverArgs;
use crate::{
    Command, DeviceLink, DeviceLinkError, DeviceLinker, HostLink, HostSimulator, NoOffloading, SkippedInput, Toolchain,
};

/// The libraries that GCC has for the device, and that it links only on request.
const OPTIONAL_LIBRARIES: [&str; 4] = ["m", "gfortran", "atomic", "stdc++"];
/// `crtoffloadbegin.o` and `crtoffloadend.o` define these bounds.
const TABLE_BOUNDS: [&str; 4] =
    ["__offload_func_table", "__offload_funcs_end", "__offload_var_table", "__offload_vars_end"];
const REGISTRATION_CALLS: [&str; 2] = ["GOMP_offload_register_ver", "GOMP_offload_unregister_ver"];
/// From this release on, ptxas rejects sm_30 and sm_35.
const FIRST_WITHOUT_KEPLER: CudaVersion = CudaVersion::new(12, 0);
/// From this release on, GCC's default target is sm_52.
const FIRST_GCC_FOR_MAXWELL: u32 = 15;

/// Simulates the device links of one command and of its edited copies, and caches the device's libraries.
pub struct GccSimulator<'h, 'a> {
    host: &'h HostSimulator<'a>,
    libraries: Memo<PathBuf, Result<Arc<Library>, InputError>>,
}

impl<'h, 'a> GccSimulator<'h, 'a> {
    pub fn new(host: &'h HostSimulator<'a>) -> Self {
        Self { host, libraries: Memo::default() }
    }

    /// Returns `None` if the command's driver is not GCC.
    fn driver_plan(&self, command: &Command) -> Option<DriverPlan> {
        let (system, args) = (self.host.system, DriverArgs::of(&command.line().ok()?.args, self.host.system).ok()?);
        DriverPlan::read(
            &self.host.probes.probe(command.program(), &args.probe_args, &command.environment, system)?,
            system,
        )
    }

    fn library(&self, path: &Path) -> Result<Arc<Library>, InputError> {
        self.libraries.get(path, || {
            let mut library = Library::default();
            for (location, bytes) in InputFile::open(self.host.system, path)?.objects() {
                let symbols = library_symbols(bytes).at(&location)?;
                let names = |state| symbols.iter().filter(move |own| own.state == state).map(|own| own.name.to_owned());
                library.definitions.extend(names(SymbolState::Defined).map(|name| (name, library.members.len())));
                library.members.push((location, names(SymbolState::Undefined).collect()));
            }
            Ok(Arc::new(library))
        })
    }

    fn link_objects(
        &self,
        command: &Command,
        plan: &DriverPlan,
        host: &HostLink,
        link: &mut DeviceLink,
    ) -> Result<(), InputError> {
        let objects =
            host.gcc_offload_objects.iter().filter_map(|unit| read(unit).transpose()).collect::<Result<Vec<_>, _>>()?;
        let with_option = |option: &str| {
            let object = objects.iter().find(|object| object.code.options().any(|own| own == option.as_bytes()));
            object
                .map(|object| object.location.clone())
                .or_else(|| plan.options.iter().any(|own| own == option).then(Location::command_line))
        };
        let kind = match (with_option("-fopenmp"), with_option("-fopenacc")) {
            (Some(openmp), Some(openacc)) => {
                link.add_error(DeviceLinkError::OpenMpAndOpenAcc([openmp, openacc]), None);
                return Ok(());
            }
            (_, Some(_)) => OffloadKind::GccOpenAcc,
            _ => OffloadKind::GccOpenMp,
        };
        let (mut undefined, mut uncertain) = (IndexMap::default(), IndexMap::default());
        for (name, compiler) in &plan.targets {
            let Some(compiler) = compiler else {
                if !plan.are_defaults {
                    link.add_error(DeviceLinkError::NoOffloadCompiler(name.clone()), None);
                }
                continue;
            };
            let options =
                objects.iter().flat_map(|object| object.code.options()).chain(plan.options.iter().map(|own| &own[..]));
            let target = TargetPlan::new(name, compiler, kind == OffloadKind::GccOpenMp, options);
            let Some(output) = self.link_target(command, plan, &target, &objects, link)? else { continue };
            output.undefined.into_iter().for_each(|symbol| symbol.add_to(&mut undefined));
            output.uncertain.into_iter().for_each(|symbol| symbol.add_to(&mut uncertain));
        }
        // The host link reports a symbol that it lacks too, and its fix is that of both.
        let on_host = HashSet::<_>::from_iter(host.undefined.iter().map(|each| &each.symbol));
        uncertain.retain(|symbol, _| !undefined.contains_key(symbol) && !on_host.contains(symbol));
        link.undefined = undefined.into_values().filter(|each| !on_host.contains(&each.symbol)).collect();
        link.likely_folded = uncertain.into_values().collect();
        link.unknowns.extend((!link.likely_folded.is_empty()).then_some(Unknown::Folding));
        let links = |start: &str| {
            host.inputs
                .iter()
                .any(|input| input.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with_str(start)))
        };
        let is_discarded = |unit: &&Unit| {
            host.has_gc_sections && unit.elf().is_ok_and(|elf| elf.is_some_and(|elf| has_collectable_regions(&elf)))
        };
        let discarded =
            Vec::from_iter(host.gcc_offload_objects.iter().filter(is_discarded).map(|unit| unit.location.clone()));
        if !discarded.is_empty() {
            link.add_skipped(SkippedInput::DiscardedRegions(discarded), None);
        }
        if !links("crtoffloadbegin") && host.allows_undefined {
            link.add_skipped(SkippedInput::UnboundedRegions(kind), None);
        } else if !links("crtoffloadbegin") {
            let calls = REGISTRATION_CALLS.iter().filter(|_| !links("libgomp"));
            let symbols = TABLE_BOUNDS.iter().chain(calls).map(|name| Symbol::new(name.as_bytes()));
            link.add_error(DeviceLinkError::NoOffloadOption(kind, symbols.collect()), None);
        } else if host.drops_libgomp && host.undefined.is_empty() {
            link.add_error(
                DeviceLinkError::DroppedLibgomp(REGISTRATION_CALLS.map(|name| Symbol::new(name.as_bytes())).into()),
                None,
            );
        }
        Ok(())
    }

    /// Returns `None` if the link fails before it resolves symbols.
    fn link_target(
        &self,
        command: &Command,
        plan: &DriverPlan,
        target: &TargetPlan,
        objects: &[Object],
        link: &mut DeviceLink,
    ) -> Result<Option<link::Output>, InputError> {
        let system = self.host.system;
        let settings = objects.iter().take(1).flat_map(|object| object.code.options());
        let settings = settings.chain(plan.options.iter().chain(&target.options).map(|own| &own[..]));
        if settings
            .filter_map(|option| option.strip_prefix(b"-fcf-protection"))
            .next_back()
            .is_some_and(|value| value != b"=none")
        {
            let is_own = plan.options.iter().any(|option| option.starts_with(b"-fcf-protection"));
            let location =
                objects.first().filter(|_| !is_own).map_or_else(Location::command_line, |first| first.location.clone());
            link.add_error(DeviceLinkError::ControlFlowProtection(location), None);
            return Ok(None);
        }
        if target.is_nvptx
            && plan.version < FIRST_GCC_FOR_MAXWELL
            && !["-misa=", "-march=", "-march-map=", "-Wa,--no-verify"].iter().any(|option| target.has_option(option))
            && let Some(ptxas) = command.environment.programs(system, b"ptxas").into_iter().next()
            && Toolkit::version_of(&ptxas, system) >= Some(FIRST_WITHOUT_KEPLER)
        {
            link.unknowns.insert(Unknown::NewPtxas(ptxas));
        }
        let mut libraries = Vec::new();
        for name in target.library_names() {
            let Some(path) = target.find_library(name, system) else {
                link.add_error(DeviceLinkError::NoDeviceLibrary(name.into()), None);
                return Ok(None);
            };
            libraries.push(self.library(&path)?);
        }
        let output = link::link(objects, &Vec::from_iter(libraries.iter().map(Arc::as_ref)), target.is_nvptx);
        for name in
            OPTIONAL_LIBRARIES.into_iter().filter(|_| !output.undefined.is_empty() || !output.uncertain.is_empty())
        {
            let Some(library) =
                target.find_library(name.as_bytes(), system).map(|path| self.library(&path)).transpose()?
            else {
                continue;
            };
            let symbols = output.undefined.iter().chain(&output.uncertain).map(|each| &each.symbol);
            for symbol in symbols.filter(|symbol| library.definitions.contains_key(symbol.as_bytes().as_bstr())) {
                link.device_libraries.entry(symbol.clone()).or_insert(name);
            }
        }
        Ok(Some(output))
    }
}

fn read(unit: &Unit) -> Result<Option<Object<'_>>, InputError> {
    let Some(elf) = unit.elf()? else { return Ok(None) };
    let Some(code) = Gimple::of(&elf).at(&unit.location)? else { return Ok(None) };
    let has_host_code =
        elf.sections().iter().any(|section| section.name.starts_with(b".text") && !section.data.is_empty());
    let on_host = has_host_code.then(|| code.references_on_host(&elf)).transpose().at(&unit.location)?;
    Ok(Some(Object { location: &unit.location, code, on_host }))
}

/// Returns why the host link runs no device link, if it runs none.
fn why_not_offloaded(command: &Command, plan: Option<&DriverPlan>, host: &HostLink) -> Option<NoOffloading> {
    match (plan, host.flavour) {
        (_, Some(flavour @ (Flavour::Lld | Flavour::Mold))) => Some(NoOffloading::Linker(flavour)),
        (Some(plan), _)
            if host.has_gcc_plugin
                && plan.targets.iter().any(|(_, compiler)| compiler.is_some() || !plan.are_defaults) =>
        {
            None
        }
        (Some(_), _) if command.has_arg("-foffload=disable") => Some(NoOffloading::Disabled),
        (Some(_), _) if host.has_gcc_plugin => Some(NoOffloading::NoCompiler),
        _ => Some(NoOffloading::NoPlugin),
    }
}

impl DeviceLinker for GccSimulator<'_, '_> {
    fn system(&self) -> &dyn System {
        self.host.system
    }

    fn simulate(&self, command: &Command) -> DeviceLink {
        let (host, plan) = (self.host.simulate(command, None, None), self.driver_plan(command));
        let mut link = DeviceLink::new(Toolchain::Gcc(plan.as_ref().map_or(0, |plan| plan.version)), host.machine);
        (link.inputs, link.directories) = (host.inputs.clone(), host.search_path.clone());
        link.own_directories.clone_from(&host.directories);
        for unit in &host.gcc_offload_objects {
            let kind = GpuCode::of(&unit.bytes).ok().and_then(GpuCode::offload_kind).filter(|kind| kind.is_gcc());
            link.offload_kinds.insert(unit.location.clone(), kind.unwrap_or(OffloadKind::GccOpenMp));
        }
        match (why_not_offloaded(command, plan.as_ref(), &host), plan) {
            _ if host.gcc_offload_objects.is_empty() => link.unknowns.extend(host.unknowns),
            (None, Some(plan)) => {
                self.link_objects(command, &plan, &host, &mut link).unwrap_or_else(|error| link.add_unknown(error))
            }
            (reason, _) => {
                let with_regions = |unit: &&Unit| unit.elf().is_ok_and(|elf| elf.is_some_and(|elf| has_regions(&elf)));
                let locations = Vec::from_iter(
                    host.gcc_offload_objects.iter().filter(with_regions).map(|unit| unit.location.clone()),
                );
                if let Some(reason) = reason.filter(|_| !locations.is_empty()) {
                    link.add_skipped(SkippedInput::NotOffloaded(locations, reason), None);
                }
            }
        }
        link
    }

    fn has_modules(&self, _command: &Command) -> bool {
        false
    }

    /// GCC's code is for no GPU in particular.
    fn common_targets(&self, _command: &Command) -> Vec<GpuTarget> {
        Vec::new()
    }

    fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        let mut defined = HashSet::new();
        for unit in &self.host.simulate(command, None, None).gcc_offload_objects {
            if let Ok(Some(object)) = read(unit) {
                defined.extend(object.code.definitions().map(|name| Symbol::new(name)));
            }
        }
        defined
    }

    /// No fix removes an object.
    fn essential_definitions(&self, _command: &Command) -> HashSet<Symbol> {
        HashSet::new()
    }
}
