//! Checks the GPU code that registers itself, with no help from another binary: non-RDC CUDA code, and all the
//! code that clang or GCC links.
//! It also works out the GPUs that the entire process runs on.

use std::cell::Cell;

use nvar_formats::elf::Elf;
use nvar_formats::inventory::HostFile;
use nvar_formats::{GpuTarget, OffloadKind, Platform, cuda, hip};
use nvar_gpu::compat::{FileCode, GpuSupport, LinkedCode, UnitInBinary};
use nvar_gpu::{Certainty, Coverage, Hardware, HipRuntime, Launch};
use nvar_input::known_libraries::is_driver_library;
use nvar_input::{AtLocation, InputError, Location, Unit, Unknown};

use super::never_linked::NeverLinked;
use super::{LaunchSimulator, Output, ProcessState, all_paths, all_units};
use crate::loader::Scope;

/// If no GPU was named, nvar decompresses at most this much of a file.
const MAX_BYTES_WITHOUT_GPU: u64 = 64 << 20;

/// A file of the process, with its fatbins and bundles located.
struct ParsedFile<'a> {
    unit: &'a Unit,
    elf: Elf<'a>,
    host_file: HostFile<'a>,
}

/// `process` has the CUDA modules and device links of the same process, if it has any CUDA code.
pub(super) fn check(
    scope: &Scope,
    output: Option<&Output>,
    process: Option<&ProcessState>,
    simulator: &LaunchSimulator,
    launch: &mut Launch,
) {
    let hardware = &simulator.hardware;
    let (paths, units) = (all_paths(scope, output), all_units(scope, output));
    // A device link by clang that has not run yet is a stub, of which only the targets are known.
    let planned = units.iter().filter_map(|each| Some((each.binary, each.unit.bytes.stub_offload_link()?)));
    let mut never_linked = NeverLinked::new(planned.clone().map(|(binary, _)| binary).collect());
    let planned = Vec::from_iter(planned.map(|(binary, link)| (Location::file(paths[binary]), link)));
    let gpus = hardware.all_gpus();
    let wants_coverage = hardware.wants_coverage && gpus.is_empty() && output.is_none();
    let reads_images = wants_coverage || !gpus.is_empty() || hardware.driver.is_some();

    let (mut files, mut is_complete) = (Vec::new(), true);
    for each @ &UnitInBinary { unit, .. } in &units {
        let Ok(Some(elf)) = unit.elf() else { continue };
        never_linked.add(scope, each, &elf, hardware);
        if cuda::has_modules(&elf) || cuda::has_finished_code(&elf) {
            launch.platforms.insert(Platform::Cuda);
        }
        let is_openmp = hip::offload_entry_kinds(&elf).contains(&OffloadKind::OpenMp);
        if hip::has_host_code(&elf) && hip::has_device_sections(&elf) && !is_openmp {
            launch.platforms.insert(Platform::Hip);
        }
        if reads_images && !elf.sections().is_empty() {
            match ParsedFile::read(unit, elf, hardware) {
                Ok(Some(file)) => files.push(file),
                unread => {
                    is_complete = false;
                    launch.unknowns.extend(unread.err());
                }
            }
        }
    }
    launch.problems.extend(never_linked.into_problems());

    let hip_runtime = scope.hip_runtime();
    let mut codes =
        Vec::from_iter(planned.iter().map(|(location, (kind, targets))| FileCode::planned(location, *kind, targets)));
    for code in &codes {
        launch.platforms.extend(code.platforms());
        code.check(&gpus, hardware.driver, launch);
    }
    for file in &files {
        let old_driver = hardware.driver.and_then(|driver| process?.old_driver_error(file.unit, driver));
        let checked = if old_driver.is_none() && !gpus.is_empty() {
            file.check(&gpus, simulator, hip_runtime, launch)
        } else {
            file.code(hip_runtime).map(|code| {
                match old_driver {
                    Some(error) => launch.problems.push(code.problem(error, Certainty::Certain, code.kernels())),
                    None => check_without_gpu(&code, hardware, launch),
                }
                codes.push(code);
            })
        };
        if let Err(error) = checked {
            is_complete = false;
            launch.unknowns.insert(Unknown::UnreadableGpuCode(error));
        }
    }
    launch.warn_of_other_vendor(hardware);
    if wants_coverage && is_complete {
        launch.coverage = coverage(&codes, process, hardware);
    }
}

impl<'a> ParsedFile<'a> {
    /// Returns `None` for HIP code that is too large, or is kept in another file, unless an AMD GPU was named.
    fn read(unit: &'a Unit, elf: Elf<'a>, hardware: &Hardware) -> Result<Option<Self>, Unknown> {
        let unreadable = Unknown::UnreadableGpuCode;
        let mut host_file = HostFile::parse_without_data(&unit.bytes).at(&unit.location).map_err(unreadable)?;
        if host_file.is_kpacked {
            return if hardware.amd_gpus.is_empty() { Ok(None) } else { Err(Unknown::Kpacked(unit.location.clone())) };
        }
        if hip::has_device_sections(&elf) && hardware.amd_gpus.is_empty() {
            let size = host_file.containers.iter().fold(0u64, |sum, each| sum.saturating_add(each.declared_size()));
            if size > MAX_BYTES_WITHOUT_GPU && !cuda::has_finished_code(&elf) {
                return Ok(None);
            }
        }
        // Fatbins in a file's plain data count only if it has no other kernels, and finding them takes time.
        let is_small = host_file.containers.iter().map(|each| each.size()).sum::<u64>() < MAX_BYTES_WITHOUT_GPU;
        if unit.role.is_linked() && is_small && !is_driver_library(&unit.location.file) {
            host_file = HostFile::parse(&unit.bytes).at(&unit.location).map_err(unreadable)?;
        }
        Ok(Some(Self { unit, elf, host_file }))
    }

    fn code(&self, hip_runtime: Option<HipRuntime>) -> Result<FileCode<'_>, InputError> {
        let location = &self.unit.location;
        let containers =
            Vec::from_iter(self.host_file.containers.iter().map(|container| (location, &self.unit.bytes, container)));
        let linked = self.unit.role.is_linked().then_some(&self.elf);
        FileCode::read(location, linked, &containers, LinkedCode::CheckedByCaller, hip_runtime, None)
    }

    /// Checks the file on the named GPUs. Many processes load one library, so the simulator caches the result.
    fn check(
        &self,
        gpus: &[GpuTarget],
        simulator: &LaunchSimulator,
        hip_runtime: Option<HipRuntime>,
        launch: &mut Launch,
    ) -> Result<(), InputError> {
        let key = (self.unit.bytes.cache_key(), self.unit.location.clone(), hip_runtime);
        let own = simulator.files.get(&key, || {
            let (code, mut own) = (self.code(hip_runtime)?, Launch::default());
            code.check(gpus, simulator.hardware.driver, &mut own);
            own.platforms.extend(code.targets().map(GpuTarget::platform));
            Ok::<_, InputError>(own)
        })?;
        launch.problems.extend(own.problems);
        launch.unknowns.extend(own.unknowns);
        launch.platforms.extend(own.platforms);
        Ok(())
    }
}

fn check_without_gpu(code: &FileCode, hardware: &Hardware, launch: &mut Launch) {
    if code.size() <= MAX_BYTES_WITHOUT_GPU {
        code.check_for_any_gpu(launch);
    }
    // If the file runs on no GPU with this driver, the driver is too old whichever GPU there is.
    let supported_gpus = |driver| {
        let coverage = Coverage::of(code.targets(), |gpu| Vec::from_iter(code.support(gpu, driver, false)));
        [coverage.compiled, coverage.just_in_time].concat()
    };
    if hardware.driver.is_some() && supported_gpus(hardware.driver).is_empty() {
        code.check(&supported_gpus(None), hardware.driver, launch);
    }
}

/// Returns the GPUs that the process runs on, or `None` if it has no GPU code or some of the code cannot be read.
fn coverage(codes: &[FileCode], process: Option<&ProcessState>, hardware: &Hardware) -> Option<Coverage> {
    let links = process.map_or(&[][..], |process| &process.registrations.registered);
    let has_unknown = Cell::new(false);
    let coverage = Coverage::of(codes.iter().flat_map(FileCode::targets), |gpu| {
        let link_support = |&link| Some(GpuSupport::from(process?.link_support(link, gpu.cuda()?, hardware.driver)));
        let mut all = Vec::from_iter(links.iter().filter_map(link_support));
        if all.iter().any(|support| support.is_unknown) {
            has_unknown.set(true);
        }
        all.extend(codes.iter().filter_map(|code| code.support(gpu, hardware.driver, false)));
        all
    });
    let has_code = !links.is_empty() || codes.iter().any(|code| code.targets().next().is_some());
    (has_code && !has_unknown.get()).then_some(coverage)
}
