//! The GPU code of one file, judged without the process that will load it.

use indexmap::{IndexMap, IndexSet};
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::inventory::HostFile;
use nvar_formats::{FileKind, GpuCode, GpuTarget, Platform, cuda, hip};
use nvar_input::{AtLocation, Bytes, InputError, Location, Symbol, Unit, Unknown, as_path};

use super::binaries::Binaries;
use super::coverage::{Coverage, Support};
use super::device_links::{Caller, Fit};
use super::file_code::{DeviceLinks, FileCode, LocatedContainer};
use super::hardware::Hardware;
use super::launch::{Certainty, Launch, LaunchError, LaunchProblem};
use super::reachability::kernels;
use crate::Module;
use crate::compat::file_code::HipRuntime;

/// A listing decodes the images of a file only up to this size, and above it goes by their headers.
const MAX_BYTES_DECODED: u64 = 4 << 20;

struct SingleFile<'a> {
    code: FileCode<'a>,
    binaries: Binaries<'a>,
}

/// Gives the GPUs that a file runs on, or whose links it can serve. `containers` are its own, or some of them.
pub fn coverage(location: &Location, bytes: &Bytes, containers: &[LocatedContainer]) -> Result<Coverage, InputError> {
    SingleFile::with(location, bytes, containers, |file| file.coverage())
}

/// Whether a file passes on one of these GPUs only because some of its modules are taken to be for other GPUs.
pub fn has_optional_modules(
    location: &Location,
    bytes: &Bytes,
    containers: &[LocatedContainer],
    gpus: &[GpuTarget],
) -> Result<bool, InputError> {
    let elf = binary(location, bytes)?;
    let code = FileCode::read(location, elf.as_ref(), containers, DeviceLinks::JudgedByCaller)?;
    Ok(gpus.iter().any(|&gpu| code.has_optional_modules(gpu)))
}

/// Tells which kernels of a file will not launch on the named hardware.
pub fn launch_of_file(location: &Location, bytes: &Bytes, hardware: &Hardware) -> Result<Launch, InputError> {
    let host_file = HostFile::parse(bytes).at(location)?;
    let mut launch = Launch::default();
    if host_file.is_kpacked {
        launch.unknowns.insert(Unknown::Kpacked(location.clone()));
    }
    let containers = Vec::from_iter(host_file.containers.iter().map(|container| (location, bytes, container)));
    SingleFile::with(location, bytes, &containers, |file| {
        let gpus = hardware.all_gpus();
        file.code.judge(&gpus, hardware.driver, &mut launch);
        file.judge_links(hardware, &mut launch);
        launch.platforms.extend(file.code.targets().map(GpuTarget::platform));
        launch.platforms.extend((!file.binaries.links.is_empty()).then_some(Platform::Cuda));
        launch.coverage = (hardware.wants_coverage && gpus.is_empty()).then(|| file.coverage());
    })?;
    Ok(launch)
}

/// Judges a code object, a bundle of them, or a HIP object that was compiled without `-fgpu-rdc`. Gives `None` for any
/// other file.
pub fn of_device_code(location: &Location, data: &Bytes, hardware: &Hardware) -> Result<Option<Launch>, InputError> {
    let is_device_code = match FileKind::of(data) {
        _ if hip::CodeObject::is_one(data) => {
            let target = hip::CodeObject::parse(data).at(location)?.target;
            target.ok_or("it is for a processor that nvar does not know").at(location).map(|_| true)?
        }
        FileKind::OffloadBundle => true,
        FileKind::Elf => !Elf::is_linked(data) && matches!(GpuCode::of(data), Ok(GpuCode::WholeProgram(Platform::Hip))),
        _ => false,
    };
    let mut launch = is_device_code.then(|| launch_of_file(location, data, hardware)).transpose()?;
    launch.iter_mut().for_each(|launch| launch.warn_of_other_vendor(hardware));
    Ok(launch)
}

/// Gives `None` for a file that is no program or shared library. A linked cubin or code object is none.
fn binary<'a>(location: &Location, bytes: &'a Bytes) -> Result<Option<Elf<'a>>, InputError> {
    let is_binary = Elf::is_linked(bytes) && Elf::machine_of(bytes).is_ok_and(|machine| machine.is_host());
    is_binary.then(|| Elf::parse(bytes)).transpose().at(location)
}

impl SingleFile<'_> {
    fn with<T>(
        location: &Location,
        bytes: &Bytes,
        containers: &[LocatedContainer],
        work: impl FnOnce(&SingleFile) -> T,
    ) -> Result<T, InputError> {
        let elf = binary(location, bytes)?;
        let has_links = elf.as_ref().is_some_and(|elf| !cuda::linked_module_ids(elf).is_empty());
        let unit = has_links.then(|| Unit::of_file(&location.file, bytes.clone())).transpose()?;
        let units = Vec::from_iter(unit.iter().map(|unit| (0, unit)));
        let mut unknowns = IndexSet::new();
        let binaries = Binaries::of_units(vec![&location.file], &units, false, &mut unknowns)?;
        if let Some(Unknown::UnreadableGpuCode(error)) = unknowns.into_iter().next() {
            return Err(error);
        }
        let links = if binaries.links.is_empty() { DeviceLinks::JudgedHere } else { DeviceLinks::JudgedByCaller };
        let mut code = FileCode::read(location, elf.as_ref(), containers, links)?;
        let needed = Dynamic::parse(bytes).and_then(|dynamic| dynamic.needed()).unwrap_or_default();
        code.hip_runtime = needed.into_iter().find_map(|name| HipRuntime::named(as_path(name)));
        Ok(work(&SingleFile { code, binaries }))
    }

    fn coverage(&self) -> Coverage {
        let decodes = self.code.size() <= MAX_BYTES_DECODED;
        let codes = self.binaries.links.iter().filter_map(|link| link.code.as_ref());
        let of_links = codes.flat_map(Module::targets);
        Coverage::of(self.code.targets().chain(of_links), |gpu| {
            let fits =
                (0..self.binaries.links.len()).filter_map(|link| Some(self.fit(link, gpu.cuda()?, Hardware::UNKNOWN)));
            fits.map(Support::from).chain(self.code.support(gpu, None, decodes)).collect()
        })
    }

    /// The modules of a link that other binaries hold have no code here.
    fn callers(&self, link: usize) -> Vec<Caller<'_>> {
        let caller = |id| {
            let code = self.binaries.copy_in(0, id).and_then(|copy| self.binaries.modules[copy].code.as_ref());
            Caller { id, unit: self.binaries.links[link].unit, own: code, wrapped: code }
        };
        self.binaries.links[link].ids.iter().map(caller).collect()
    }

    fn fit(&self, link: usize, gpu: cuda::Target, hardware: &Hardware) -> Fit<'_> {
        self.binaries.links[link].fit(&self.callers(link), gpu, hardware.driver)
    }

    /// The kernels of the link's own image, and those of its modules, which nvlink may have left out.
    fn kernels(&self, link: usize) -> impl Iterator<Item = Option<&cuda::DeviceCode>> {
        let modules = self.callers(link).into_iter().filter(|caller| !caller.id.is_device_runtime());
        let codes = modules.filter_map(|caller| caller.own).chain(&self.binaries.links[link].code);
        codes.filter(|code| !code.images.is_empty()).map(|code| code.sample())
    }

    fn may_have_kernels(&self, link: usize) -> bool {
        let mut samples = self.kernels(link).peekable();
        samples.peek().is_none() || samples.any(|code| code.is_none_or(|code| kernels(code).next().is_some()))
    }

    fn judge_links(&self, hardware: &Hardware, launch: &mut Launch) {
        hardware.gpus.iter().for_each(|&gpu| self.binaries.decode_links_for(gpu, hardware.driver));
        for link in 0..self.binaries.links.len() {
            let mut groups: IndexMap<_, (Vec<_>, IndexSet<_>)> = IndexMap::new();
            for &gpu in &hardware.gpus {
                let fit = self.fit(link, gpu, hardware);
                launch.unknowns.extend(fit.unknown.clone());
                let Some(error) = fit.error.clone() else { continue };
                let (gpus, names) = groups.entry(error).or_default();
                let all = self.kernels(link).flatten().flat_map(kernels).map(|kernel| &kernel.name);
                gpus.push(gpu);
                names.extend(all.filter(|name| fit.error_for(name).is_some()).map(|name| Symbol::new(name)));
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
