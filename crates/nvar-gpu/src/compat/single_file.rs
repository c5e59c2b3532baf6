//! Checks the GPU code of one file, without the process that will load it.

use index_vec::index_vec;
use nvar_formats::cuda::CudaVersion;
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::HostFile;
use nvar_formats::{FileKind, GpuCode, GpuTarget, IndexMap, IndexSet, Platform, cuda, hip};
use nvar_input::{AtLocation, Bytes, InputError, Location, Symbol, Unit, Unknown, as_path};

use super::binaries::{BinaryId, CudaBinaries, DeviceLinkId, UnitInBinary};
use super::coverage::{Coverage, GpuSupport};
use super::device_links::{Caller, LinkSupport};
use super::file_code::{FileCode, LinkedCode, LocatedContainer};
use super::launch::{Certainty, Hardware, Launch, LaunchError, LaunchProblem};
use super::reachability::kernels;
use super::summary::{Summaries, Summary};
use crate::compat::file_code::HipRuntime;
use crate::inspect::Contents;
use crate::models::runtime_major_of;
use crate::{Module, models};

/// A listing decodes the images of a file only up to this size. Above it, only their headers are read.
const MAX_BYTES_DECODED: u64 = 4 << 20;

struct SingleFile<'a> {
    code: FileCode<'a>,
    binaries: CudaBinaries<'a>,
    /// The major version in the name of the shared CUDA runtime that the file needs.
    runtime_major: Option<u32>,
}

/// Returns the GPUs that a file runs on, or can be linked for. `containers` are its own, or some of them.
pub fn coverage(location: &Location, bytes: &Bytes, containers: &[LocatedContainer]) -> Result<Coverage, InputError> {
    SingleFile::with(location, bytes, containers, None, |file| file.coverage())
}

/// Whether a file passes on one of these GPUs only because some of its modules are assumed to be for other GPUs.
pub fn has_optional_modules(
    location: &Location,
    bytes: &Bytes,
    containers: &[LocatedContainer],
    gpus: &[GpuTarget],
) -> Result<bool, InputError> {
    let elf = binary(location, bytes)?;
    let code = FileCode::read(location, elf.as_ref(), containers, LinkedCode::CheckedByCaller, None, None)?;
    Ok(gpus.iter().any(|&gpu| code.has_optional_modules(gpu)))
}

/// Tells which kernels of a file will not launch on the named hardware. Also sums up what each named GPU gets, or if there
/// is none, each known GPU. A file without kernels has no summaries, and any other has them for its own vendor.
pub fn launch_and_summaries(
    contents: &Contents,
    hardware: &Hardware,
) -> Result<(Launch, Option<Summaries>), InputError> {
    let location = Location::file(&contents.binary.path);
    SingleFile::with(
        &location,
        &contents.binary.bytes,
        &contents.containers(),
        hardware.gpus.first().copied(),
        |file| {
            let cuda_major = file.cuda_major();
            let too_old = hardware.driver.zip(cuda_major).filter(|(driver, major)| driver.major < *major);
            // Such a driver loads nothing, so the GPUs are checked as they would be with a newer one.
            let mut launch =
                file.launch(&Hardware { driver: hardware.driver.filter(|_| too_old.is_none()), ..hardware.clone() });
            if contents.objects.iter().any(|object| object.host_file.is_kpacked) {
                launch.unknowns.insert(Unknown::Kpacked(location.clone()));
            }
            let mut gpus = hardware.all_gpus();
            if gpus.is_empty() {
                gpus.extend(models::known_gpus().into_iter().map(GpuTarget::from));
                gpus.extend(TargetId::known_gpus().map(GpuTarget::from));
            }
            let has_kernels =
                file.code.has_kernels() && !launch.platforms.is_empty() || !file.binaries.links.is_empty();
            gpus.retain(|gpu| has_kernels && launch.platforms.contains(&gpu.platform()));
            let is_for_nvidia = gpus.iter().any(|gpu| gpu.cuda().is_some());
            launch.problems.extend(too_old.filter(|_| is_for_nvidia).map(|(driver, runtime_major)| {
                let error = LaunchError::OldDriver { location: location.clone(), runtime_major, driver };
                LaunchProblem::new(error, Certainty::Certain, Vec::new())
            }));
            let summary = |gpu: GpuTarget| {
                // xnack is off unless a process asks for it, and ROCm's own libraries are often built only for that setting.
                let as_usual = |mut own: TargetId| {
                    own.xnack.get_or_insert(false);
                    own.into()
                };
                let support = |driver| file.pieces(gpu.hip().map_or(gpu, as_usual), driver, false);
                (gpu, Summary::of(support, hardware.driver, cuda_major.filter(|_| gpu.cuda().is_some())))
            };
            (launch, has_kernels.then(|| gpus.into_iter().map(summary).collect()))
        },
    )
}

/// Checks a code object, a bundle of them, or a HIP object that was compiled without `-fgpu-rdc`. Returns `None` for any
/// other file.
pub fn launch_of_device_code(
    location: &Location,
    data: &Bytes,
    hardware: &Hardware,
) -> Result<Option<Launch>, InputError> {
    let is_device_code = match FileKind::of(data) {
        _ if hip::CodeObject::is_one(data) => {
            let target = hip::CodeObject::parse(data).at(location)?.target;
            target.ok_or("it is for a processor that nvar does not know").at(location).map(|_| true)?
        }
        FileKind::OffloadBundle => true,
        FileKind::Elf => !Elf::is_linked(data) && matches!(GpuCode::of(data), Ok(GpuCode::WholeProgram(Platform::Hip))),
        _ => false,
    };
    if !is_device_code {
        return Ok(None);
    }
    let host_file = HostFile::parse(data).at(location)?;
    let containers = Vec::from_iter(host_file.containers.iter().map(|container| (location, data, container)));
    let mut launch = SingleFile::with(location, data, &containers, None, |file| file.launch(hardware))?;
    if host_file.is_kpacked {
        launch.unknowns.insert(Unknown::Kpacked(location.clone()));
    }
    launch.warn_of_other_vendor(hardware);
    Ok(Some(launch))
}

/// Returns `None` unless the file is a program or a shared library for the host.
fn binary<'a>(location: &Location, bytes: &'a Bytes) -> Result<Option<Elf<'a>>, InputError> {
    let is_binary = Elf::is_linked(bytes) && Elf::machine_of(bytes).is_ok_and(|machine| machine.is_host());
    is_binary.then(|| Elf::parse(bytes)).transpose().at(location)
}

impl SingleFile<'_> {
    fn with<T>(
        location: &Location,
        bytes: &Bytes,
        containers: &[LocatedContainer],
        gpu: Option<cuda::Target>,
        work: impl FnOnce(&SingleFile) -> T,
    ) -> Result<T, InputError> {
        let elf = binary(location, bytes)?;
        let has_links = elf.as_ref().is_some_and(|elf| !cuda::linked_module_ids(elf).is_empty());
        let unit = has_links.then(|| Unit::of_file(&location.file, bytes.clone())).transpose()?;
        let units = Vec::from_iter(unit.iter().map(|unit| UnitInBinary { binary: BinaryId::ROOT, unit }));
        let mut unknowns = IndexSet::default();
        let binaries = CudaBinaries::read(index_vec![&*location.file], &units, false, &mut unknowns)?;
        if let Some(Unknown::UnreadableGpuCode(error)) = unknowns.into_iter().next() {
            return Err(error);
        }
        let links = if binaries.links.is_empty() { LinkedCode::CheckedHere } else { LinkedCode::CheckedByCaller };
        let needed = Dynamic::parse(bytes).and_then(|dynamic| dynamic.needed()).unwrap_or_default();
        let hip_runtime = needed.iter().find_map(|name| HipRuntime::named(as_path(name)));
        let runtime = needed.iter().find(|name| name.starts_with(b"libcudart"));
        let runtime_major = runtime.and_then(|name| runtime_major_of(as_path(name)));
        let code = FileCode::read(location, elf.as_ref(), containers, links, hip_runtime, gpu)?;
        Ok(work(&SingleFile { code, binaries, runtime_major }))
    }

    fn coverage(&self) -> Coverage {
        let decodes = self.code.size() <= MAX_BYTES_DECODED;
        let codes = self.binaries.links.iter().filter_map(|link| link.code.as_ref());
        let of_links = codes.flat_map(Module::targets);
        Coverage::of(self.code.targets().chain(of_links), |gpu| self.pieces(gpu, None, decodes))
    }

    /// Returns an answer for each device link, and one for all the other code.
    fn pieces(&self, gpu: GpuTarget, driver: Option<CudaVersion>, decodes: bool) -> Vec<GpuSupport> {
        let supports = self.binaries.links.indices().filter_map(|link| Some(self.support(link, gpu.cuda()?, driver)));
        supports.map(GpuSupport::from).chain(self.code.support(gpu, driver, decodes)).collect()
    }

    fn launch(&self, hardware: &Hardware) -> Launch {
        let (mut launch, gpus) = (Launch::default(), hardware.all_gpus());
        self.code.check(&gpus, hardware.driver, &mut launch);
        self.check_links(hardware, &mut launch);
        launch.platforms.extend(self.code.platforms());
        if !self.binaries.links.is_empty() {
            launch.platforms.insert(Platform::Cuda);
        }
        launch.coverage = (hardware.wants_coverage && gpus.is_empty()).then(|| self.coverage());
        launch
    }

    /// Returns the major version of the file's CUDA runtime, or else of the toolkit that compiled it.
    fn cuda_major(&self) -> Option<u32> {
        self.runtime_major.or_else(|| self.code.cuda_major())
    }

    /// Returns the modules of a device link. Those that are in other binaries have no code here.
    fn callers(&self, link: DeviceLinkId) -> Vec<Caller<'_>> {
        let caller = |id| {
            let code =
                self.binaries.copy_in(BinaryId::ROOT, id).and_then(|copy| self.binaries.modules[copy].code.as_ref());
            Caller { id, unit: self.binaries.links[link].unit, code, wrapped_code: code }
        };
        self.binaries.links[link].ids.iter().map(caller).collect()
    }

    fn support(&self, link: DeviceLinkId, gpu: cuda::Target, driver: Option<CudaVersion>) -> LinkSupport<'_> {
        self.binaries.links[link].support(&self.callers(link), gpu, driver)
    }

    /// Returns the symbols of the link's own image, and those of its modules, which nvlink may have left out.
    fn kernels(&self, link: DeviceLinkId) -> impl Iterator<Item = Option<&cuda::DeviceCode>> {
        let modules = self.callers(link).into_iter().filter(|caller| !caller.id.is_device_runtime());
        let codes = modules.filter_map(|caller| caller.code).chain(&self.binaries.links[link].code);
        codes.filter(|code| !code.images.is_empty()).map(|code| code.sample())
    }

    fn may_have_kernels(&self, link: DeviceLinkId) -> bool {
        let mut samples = self.kernels(link).peekable();
        samples.peek().is_none() || samples.any(|code| code.is_none_or(|code| kernels(code).next().is_some()))
    }

    fn check_links(&self, hardware: &Hardware, launch: &mut Launch) {
        hardware.gpus.iter().for_each(|&gpu| self.binaries.decode_links_for(gpu, hardware.driver));
        for link in self.binaries.links.indices() {
            let mut groups: IndexMap<_, (Vec<_>, IndexSet<_>)> = IndexMap::default();
            for &gpu in &hardware.gpus {
                let support = self.support(link, gpu, hardware.driver);
                launch.unknowns.extend(support.unknown.clone());
                let Some(error) = support.error.clone() else { continue };
                let (gpus, names) = groups.entry(error).or_default();
                let all = self.kernels(link).flatten().flat_map(kernels).map(|kernel| &kernel.name);
                gpus.push(gpu);
                names.extend(all.filter(|name| support.error_for(name).is_some()).map(|name| Symbol::new(name)));
            }
            let location = &self.binaries.links[link].unit.location;
            for (error, (gpus, kernels)) in groups {
                let error = LaunchError::Image { location: location.clone(), is_link: true, gpus, error };
                let certainty = if self.may_have_kernels(link) { Certainty::Certain } else { Certainty::Possible };
                launch.problems.push(LaunchProblem::of_kernels(error, certainty, location, Vec::from_iter(kernels)));
            }
        }
        launch.unknowns.extend(self.binaries.unreadable().map(Unknown::UnreadableGpuCode));
    }
}
