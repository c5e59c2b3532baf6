//! Finds a module's device definitions from the symbols of its host object, for code that only NVIDIA's tools can read.
//!
//! nvcc gives each kernel and device variable a host symbol of the same name, which it registers, and each `__device__`
//! function a host function that only calls `exit`. A `__host__ __device__` function looks like a host function, and
//! what device code refers to leaves no trace.

use object::{LittleEndian as LE, elf};

use super::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Storage};
use crate::Result;
use crate::elf::Elf;

/// The function that registers a module's kernels and variables.
const REGISTER: &[u8] = b"_ZL31__nv_cudaEntityRegisterCallbackPPv";
/// The host function of a `__device__` function spills its arguments and calls `exit`, which takes no more than this.
const MAX_PLACEHOLDER_BYTES: u64 = 96;

/// Returns strong definitions that the object's device code has. It may have more, and has references besides.
pub fn definitions_on_host(elf: &Elf) -> Result<DeviceCode> {
    let symbols = elf.symbols()?;
    let mut found = Vec::new();
    for references in elf.references(&symbols)?.chunk_by(|a, b| a.from == b.from) {
        let Some(from) = references[0].from.map(|index| &symbols[index]) else { continue };
        if from.name == REGISTER {
            found.extend(references.iter().map(|reference| &symbols[reference.to]).map(|symbol| {
                // The host symbols show neither the memory space nor, for a managed variable, the size.
                let variable =
                    DeviceSymbolKind::Variable(Storage { space: MemorySpace::Global, size: 0, alignment: 1 });
                (symbol, if symbol.entry.st_type() == elf::STT_FUNC { DeviceSymbolKind::Kernel } else { variable })
            }));
        } else if let [only] = references
            && symbols[only.to].name == "exit"
            && from.entry.st_type() == elf::STT_FUNC
            && from.entry.st_size.get(LE) <= MAX_PLACEHOLDER_BYTES
        {
            found.push((from, DeviceSymbolKind::Function));
        }
    }
    let strong = found.into_iter().filter(|(symbol, _)| symbol.is_defined() && symbol.is_strong());
    let symbols = strong.map(|(symbol, kind)| DeviceSymbol::new(symbol.name, kind, Linkage::Exported, false)).collect();
    Ok(DeviceCode { symbols, toolkit: None, virtual_number: 0, is_finished: false })
}
