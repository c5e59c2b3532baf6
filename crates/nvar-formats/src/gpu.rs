//! Names GPU platforms and targets for both vendors, and classifies the GPU code in a host object.

use std::fmt;

use crate::cuda::{self, ModuleSymbol, Target};
use crate::elf::Elf;
use crate::hip::{self, Bundle, TargetId};
use crate::{Error, FileKind, Result, gcc_offload, linker_symbols};

/// The GPU programming platform that code belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Platform {
    Cuda,
    Hip,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "CUDA",
            Self::Hip => "HIP",
        })
    }
}

/// A GPU architecture that device code is compiled for, linked for or run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GpuTarget {
    Cuda(Target),
    Hip(TargetId),
}

impl GpuTarget {
    /// Parses a value of `--offload-arch`.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let cuda = str::from_utf8(name).ok().and_then(Target::parse);
        cuda.map(Self::from).or_else(|| TargetId::parse(name).map(Self::from))
    }

    pub fn platform(self) -> Platform {
        match self {
            Self::Cuda(_) => Platform::Cuda,
            Self::Hip(_) => Platform::Hip,
        }
    }

    /// Returns the target without its suffix (CUDA) or feature settings (HIP).
    pub fn processor(self) -> Self {
        match self {
            Self::Cuda(target) => Target::plain(target.number).into(),
            Self::Hip(target) => target.processor().into(),
        }
    }

    /// Whether the filter `named` selects this target. A filter without a suffix or settings selects all variants of
    /// its processor.
    pub fn is_selected_by(self, named: Self) -> bool {
        self == named || self.processor() == named
    }

    pub fn cuda(self) -> Option<Target> {
        if let Self::Cuda(target) = self { Some(target) } else { None }
    }

    pub fn hip(self) -> Option<TargetId> {
        if let Self::Hip(target) = self { Some(target) } else { None }
    }
}

impl From<Target> for GpuTarget {
    fn from(target: Target) -> Self {
        Self::Cuda(target)
    }
}

impl From<TargetId> for GpuTarget {
    fn from(target: TargetId) -> Self {
        Self::Hip(target)
    }
}

impl fmt::Display for GpuTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(target) => target.fmt(f),
            Self::Hip(target) => target.fmt(f),
        }
    }
}

/// The language and the compiler of device code that a compiler driver links itself, as opposed to nvcc's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OffloadKind {
    /// CUDA, compiled by clang's new offload driver.
    Cuda,
    Hip,
    /// OpenMP, compiled by clang or flang.
    OpenMp,
    GccOpenMp,
    GccOpenAcc,
}

impl OffloadKind {
    /// Returns the kind of an image in one of clang's containers, from the id of its entry.
    pub fn of_entry(id: &[u8]) -> Self {
        match id.split(|&byte| byte == b'-').next() {
            Some(b"openmp") => Self::OpenMp,
            Some(b"cuda") => Self::Cuda,
            _ => Self::Hip,
        }
    }

    pub fn is_gcc(self) -> bool {
        matches!(self, Self::GccOpenMp | Self::GccOpenAcc)
    }
}

/// The kind of GPU code that a host object contains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GpuCode {
    None,
    /// This many fatbins for nvlink, from `nvcc -dc`. There are several after `ld -r`.
    CudaModules(usize),
    /// Relocatable CUDA or HIP code in one of clang's offload containers.
    Offloaded(Platform),
    /// OpenMP code in such a container. The platform is that of its first image, and it may have code for the other too.
    OpenMp(Platform),
    /// GCC's OpenMP or OpenACC code, which is for no GPU in particular.
    Gimple(OffloadKind),
    /// Non-RDC code, which takes no part in a device link.
    WholeProgram(Platform),
    /// The output of `nvcc -dlink`.
    DeviceLink,
    /// The object was compiled with host `-flto`, so its GPU sections do not exist yet.
    HiddenByHostLto(Platform),
}

impl GpuCode {
    /// Classifies an object. This also walks the headers of its GPU containers, so damage to them is an error here.
    pub fn of(object: &[u8]) -> Result<Self> {
        let code = match FileKind::of(object) {
            FileKind::Elf => Self::in_sections(&Elf::parse(object)?)?,
            FileKind::OffloadBundle => Bundle::parse(object)?.entries().map(|_| Self::Offloaded(Platform::Hip))?,
            _ => Self::None,
        };
        if code != Self::None {
            return Ok(code);
        }
        if !crate::host::is_lto(object)? {
            return Ok(Self::None);
        }
        let platform = linker_symbols(object)?.unwrap_or_default().iter().find_map(|symbol| {
            if ModuleSymbol::parse(symbol.name).is_some() || symbol.name == "__cudaRegisterFatBinary" {
                Some(Platform::Cuda)
            } else {
                symbol.name.starts_with(b"__hip_").then_some(Platform::Hip)
            }
        });
        Ok(platform.map_or(Self::None, Self::HiddenByHostLto))
    }

    pub fn platform(self) -> Option<Platform> {
        match self {
            Self::None | Self::Gimple(_) => None,
            Self::CudaModules(_) | Self::DeviceLink => Some(Platform::Cuda),
            Self::Offloaded(platform)
            | Self::OpenMp(platform)
            | Self::WholeProgram(platform)
            | Self::HiddenByHostLto(platform) => Some(platform),
        }
    }

    /// Returns the kind of the code, if a compiler driver has yet to link it.
    pub fn offload_kind(self) -> Option<OffloadKind> {
        match self {
            Self::Offloaded(Platform::Cuda) => Some(OffloadKind::Cuda),
            Self::Offloaded(Platform::Hip) => Some(OffloadKind::Hip),
            Self::OpenMp(_) => Some(OffloadKind::OpenMp),
            Self::Gimple(kind) => Some(kind),
            _ => None,
        }
    }

    fn in_sections(elf: &Elf) -> Result<Self> {
        let modules = cuda::module::count_modules(elf)?;
        let offloaded = hip::offloaded_code(elf)?;
        Ok(match offloaded {
            Some(Self::Offloaded(Platform::Hip)) if modules > 0 => {
                return Err(Error::unsupported("holds both CUDA and HIP code"));
            }
            _ if modules > 0 => Self::CudaModules(modules),
            Some(code) => code,
            None if cuda::is_device_link(elf) => Self::DeviceLink,
            None if cuda::has_finished_code(elf) => Self::WholeProgram(Platform::Cuda),
            None if hip::has_finished_code(elf)? => Self::WholeProgram(Platform::Hip),
            None => gcc_offload::kind(elf).map_or(Self::None, Self::Gimple),
        })
    }
}
