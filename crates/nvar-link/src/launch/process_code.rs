//! The code in a process that registers itself: CUDA's without `-dc`, and all of HIP's.

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::inventory::HostFile;
use nvar_formats::{GpuCode, GpuTarget, Platform, cuda, hip};
use nvar_gpu::compat::{DeviceLinks, FileCode, Support};
use nvar_gpu::{Certainty, Coverage, Hardware, HipError, HipRuntime, Launch, LaunchError, LaunchProblem, models};
use nvar_input::{AtLocation, InputError, Location, Unit, Unknown};

use super::LaunchSimulator;
use super::output::{Output, all_units};
use super::process::ProcessState;
use crate::loader::Scope;

/// Where no GPU was named, nvar decompresses no more of a file than this.
const MAX_BYTES_UNASKED: u64 = 64 << 20;

/// A file of the process, with its containers.
struct File<'a> {
    unit: &'a Unit,
    elf: Elf<'a>,
    host_file: HostFile<'a>,
}

/// `started` has the CUDA modules and device links of the same process, if there are any.
pub(super) fn judge(
    scope: &Scope,
    output: Option<&Output>,
    started: Option<&ProcessState>,
    simulator: &LaunchSimulator,
    launch: &mut Launch,
) {
    let hardware = &simulator.hardware;
    let units = all_units(scope, output);
    let planned = planned_hip_links(scope, output, &units);
    let gpus = hardware.all_gpus();
    let wants_coverage = hardware.wants_coverage && gpus.is_empty() && output.is_none();
    let mut files = Vec::new();
    for &(binary, unit) in &units {
        let Ok(Some(elf)) = unit.elf() else { continue };
        let table = scope.tables.get(binary).map(|(_, table)| table);
        launch.problems.extend(never_linked(unit, &elf, table, planned.contains_key(&binary)));
        launch.platforms.extend((cuda::has_modules(&elf) || cuda::has_finished_code(&elf)).then_some(Platform::Cuda));
        launch.platforms.extend((hip::has_host_code(&elf) && hip::has_device_sections(&elf)).then_some(Platform::Hip));
        if (wants_coverage || !gpus.is_empty() || hardware.driver.is_some()) && !elf.sections().is_empty() {
            files.push((unit, elf));
        }
    }

    let mut is_complete = true;
    let files = files.into_iter().filter_map(|(unit, elf)| match File::read(unit, elf, hardware) {
        Ok(Some(file)) => Some(file),
        unread => {
            is_complete = false;
            launch.unknowns.extend(unread.err());
            None
        }
    });
    let files = Vec::from_iter(files);
    let hip_runtime = scope.hip_runtime();
    let mut codes = Vec::from_iter(planned.values().map(|(location, targets)| FileCode::planned(location, targets)));
    launch.platforms.extend((!planned.is_empty()).then_some(Platform::Hip));
    codes.iter().for_each(|code| code.judge(&gpus, hardware.driver, launch));
    for file in &files {
        let old_driver = hardware.driver.and_then(|driver| started?.refuses(file.unit, driver));
        let judged = match old_driver {
            None if !gpus.is_empty() => file.judge(&gpus, simulator, hip_runtime, launch),
            _ => file.code(hip_runtime).map(|code| {
                match old_driver {
                    Some(error) => {
                        launch.problems.push(LaunchProblem::of_kernels(
                            error,
                            Certainty::Certain,
                            &file.unit.location,
                            code.kernels(),
                        ));
                    }
                    None => judge_without_gpu(&code, hardware, launch),
                }
                codes.push(code);
            }),
        };
        if let Err(error) = judged {
            is_complete = false;
            launch.unknowns.insert(Unknown::UnreadableGpuCode(error));
        }
    }
    launch.warn_of_other_vendor(hardware);
    if wants_coverage && is_complete {
        launch.coverage = coverage(&codes, started, hardware);
    }
}

impl<'a> File<'a> {
    /// Gives `None` for a file that is too large to read unasked.
    fn read(unit: &'a Unit, elf: Elf<'a>, hardware: &Hardware) -> Result<Option<Self>, Unknown> {
        let unreadable = Unknown::UnreadableGpuCode;
        let mut host_file = HostFile::parse_without_data(&unit.bytes).at(&unit.location).map_err(unreadable)?;
        if host_file.is_kpacked {
            return if hardware.amd_gpus.is_empty() { Ok(None) } else { Err(Unknown::Kpacked(unit.location.clone())) };
        }
        if hip::has_device_sections(&elf) && hardware.amd_gpus.is_empty() {
            let cost = host_file.containers.iter().fold(0u64, |sum, each| sum.saturating_add(each.declared_size()));
            if cost > MAX_BYTES_UNASKED && !cuda::has_finished_code(&elf) {
                return Ok(None);
            }
        }
        // The fatbins among a file's data count only if it has no other kernels, and finding them takes time.
        let is_small = host_file.containers.iter().map(|container| container.size()).sum::<u64>() < MAX_BYTES_UNASKED;
        if unit.role.is_linked() && is_small && !models::is_part_of_driver(&unit.location.file) {
            host_file = HostFile::parse(&unit.bytes).at(&unit.location).map_err(unreadable)?;
        }
        Ok(Some(Self { unit, elf, host_file }))
    }

    fn code(&self, hip_runtime: Option<HipRuntime>) -> Result<FileCode<'_>, InputError> {
        let location = &self.unit.location;
        let containers =
            Vec::from_iter(self.host_file.containers.iter().map(|container| (location, &self.unit.bytes, container)));
        let linked = self.unit.role.is_linked().then_some(&self.elf);
        let mut code = FileCode::read(location, linked, &containers, DeviceLinks::JudgedByCaller)?;
        code.hip_runtime = hip_runtime;
        Ok(code)
    }

    /// Many processes load one library, so the simulator caches the result.
    fn judge(
        &self,
        gpus: &[GpuTarget],
        simulator: &LaunchSimulator,
        hip_runtime: Option<HipRuntime>,
        launch: &mut Launch,
    ) -> Result<(), InputError> {
        let key = (self.unit.bytes.cache_key(), self.unit.location.clone(), hip_runtime);
        let own = simulator.files.get(&key, || {
            let (code, mut own) = (self.code(hip_runtime)?, Launch::default());
            code.judge(gpus, simulator.hardware.driver, &mut own);
            own.platforms.extend(code.targets().map(GpuTarget::platform));
            Ok::<_, InputError>(own)
        })?;
        launch.problems.extend(own.problems);
        launch.unknowns.extend(own.unknowns);
        launch.platforms.extend(own.platforms);
        Ok(())
    }
}

fn judge_without_gpu(code: &FileCode, hardware: &Hardware, launch: &mut Launch) {
    if code.size() <= MAX_BYTES_UNASKED {
        code.judge_for_any_gpu(launch);
    }
    // A driver that leaves the file no GPU at all is at fault whichever GPU there is.
    let served = |driver| {
        let coverage = Coverage::of(code.targets(), |gpu| Vec::from_iter(code.support(gpu, driver, false)));
        [coverage.compiled, coverage.just_in_time].concat()
    };
    if hardware.driver.is_some() && served(hardware.driver).is_empty() {
        code.judge(&served(None), hardware.driver, launch);
    }
}

/// Gives `None` if there is no code, or if some cannot be read.
fn coverage(codes: &[FileCode], started: Option<&ProcessState>, hardware: &Hardware) -> Option<Coverage> {
    let links = Vec::from_iter(
        started.into_iter().flat_map(|started| started.counts.registered().map(move |link| (started, link))),
    );
    let has_unknown = std::cell::Cell::new(false);
    let coverage = Coverage::of(codes.iter().flat_map(FileCode::targets), |gpu| {
        let fits = links.iter().filter_map(|&(started, link)| Some(started.fit(link, gpu.cuda()?, hardware.driver)));
        let of_links =
            fits.map(Support::from).inspect(|support| has_unknown.set(has_unknown.get() || support.is_unknown));
        of_links.chain(codes.iter().filter_map(|code| code.support(gpu, hardware.driver, false))).collect()
    });
    let has_code = !links.is_empty() || codes.iter().any(|code| code.targets().next().is_some());
    (has_code && !has_unknown.get()).then_some(coverage)
}

/// By binary, the targets of a HIP device link that has yet to run.
fn planned_hip_links(
    scope: &Scope,
    output: Option<&Output>,
    units: &[(usize, &Unit)],
) -> IndexMap<usize, (Location, Vec<GpuTarget>)> {
    let mut planned = IndexMap::new();
    for &(binary, unit) in units {
        let targets = Vec::from_iter(unit.bytes.stub_targets().iter().copied().filter(|target| target.hip().is_some()));
        let path = scope.tables.get(binary).map(|(unit, _)| &*unit.location.file).or(output.map(|output| output.path));
        if let Some(path) = path.filter(|_| !targets.is_empty()) {
            planned.insert(binary, (Location::file(path), targets));
        }
    }
    planned
}

/// Finds host code of clang's whose device code no offloading link has taken. `table` is that of its binary.
fn never_linked(unit: &Unit, elf: &Elf, table: Option<&Dynamic>, will_be_linked: bool) -> Option<LaunchProblem> {
    if !hip::has_host_code(elf) {
        return None;
    }
    let location = unit.location.clone();
    if !unit.role.is_linked() {
        let is_lost = !will_be_linked && matches!(GpuCode::of(&unit.bytes), Ok(GpuCode::Offloaded(Platform::Hip)));
        let error = LaunchError::Hip { location, gpus: Vec::new(), error: HipError::NeverLinked };
        return is_lost.then(|| LaunchProblem::new(error, Certainty::Possible, Vec::new()));
    }
    // The link of an older clang leaves OpenMP's device code among the constants, and registers it by this call.
    let imports: HashSet<_> =
        table.into_iter().flat_map(Dynamic::imports).flatten().map(|import| &**import.name).collect();
    let has_code =
        hip::has_device_sections(elf) || cuda::has_finished_code(elf) || imports.contains(&b"__tgt_register_lib"[..]);
    let error = match imports.contains(&b"hipLaunchKernel"[..]) {
        true => LaunchError::Hip { location, gpus: Vec::new(), error: HipError::NeverLinked },
        false => LaunchError::OffloadEntriesWithoutCode(location),
    };
    (!has_code).then(|| LaunchProblem::new(error, Certainty::Certain, Vec::new()))
}
