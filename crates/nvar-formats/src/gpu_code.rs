//! Tells what kind of GPU code a host object holds.

use crate::cuda::{self, ModuleSymbol};
use crate::elf::Elf;
use crate::hip::{self, Bundle};
use crate::{Error, FileKind, Platform, Result, linker_symbols};

/// The kind of GPU code that a host object contains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GpuCode {
    None,
    /// This many fatbins for nvlink, from `nvcc -dc`. There are several after `ld -r`.
    CudaModules(usize),
    /// Relocatable code in one of clang's offload containers.
    Offloaded(Platform),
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
        if !crate::host_object::is_lto(object)? {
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
            Self::None => None,
            Self::CudaModules(_) | Self::DeviceLink => Some(Platform::Cuda),
            Self::Offloaded(platform) | Self::WholeProgram(platform) | Self::HiddenByHostLto(platform) => {
                Some(platform)
            }
        }
    }

    fn in_sections(elf: &Elf) -> Result<Self> {
        let modules = cuda::modules(elf)?.len();
        let offloaded = hip::offloaded_platform(elf)?;
        Ok(match offloaded {
            Some(Platform::Hip) if modules > 0 => {
                return Err(Error::unsupported("holds both CUDA and HIP code"));
            }
            _ if modules > 0 => Self::CudaModules(modules),
            Some(platform) => Self::Offloaded(platform),
            None if cuda::is_device_link(elf) => Self::DeviceLink,
            None if cuda::has_finished_code(elf) => Self::WholeProgram(Platform::Cuda),
            None if hip::has_finished_code(elf)? => Self::WholeProgram(Platform::Hip),
            None => Self::None,
        })
    }
}
