//! Tells what kind of GPU code a host object holds.

use crate::cuda::{self, ModuleSymbol};
use crate::elf::Elf;
use crate::hip::{self, Bundle};
use crate::{Error, FileKind, Platform, Result, linker_symbols};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GpuCode {
    None,
    /// Fatbins for nvlink, from `nvcc -dc`. There are several after `ld -r`.
    CudaModules(usize),
    /// Relocatable code in one of clang's containers.
    Offloaded(Platform),
    /// Finished code, which no device link takes.
    WholeProgram(Platform),
    /// The output of `nvcc -dlink`.
    DeviceLink,
    /// Compiled with the host's `-flto`: the GPU sections do not exist yet.
    HiddenByHostLto(Platform),
}

impl GpuCode {
    /// Also walks the headers of the GPU containers, so that damage to them is an error here.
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
