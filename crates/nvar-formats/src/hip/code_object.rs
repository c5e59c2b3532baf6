//! Reads AMDGPU code objects: linked ELF files in which each kernel has a descriptor named `<kernel>.kd`. A note holds
//! the resource usage of each kernel, as MessagePack.
//!
//! `e_flags` has the processor in bits 0-7, and from version 4 of the format xnack in 8-9 and sramecc in 10-11.

use bstr::{BStr, ByteSlice};
use object::{LittleEndian as LE, elf};

use super::TargetId;
use crate::elf::Elf;
use crate::{Error, Result};

const FIRST_PROCESSOR: u32 = 0x20;
/// The processor names in order of their `EF_AMDGPU_MACH` numbers, with `-` for an unused number.
pub(super) const PROCESSORS: &str = "\
    600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906 \
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a \
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950 \
    1310 9-generic 10-1-generic 10-3-generic 11-generic 1152 - 1154 1153 12-generic 1251 12-5-generic 1172 1170 1171 \
    9-4-generic - - 11-7-generic 13-generic";

/// The target and the kernel names of a linked code object.
pub struct CodeObject<'data> {
    /// The target, or `None` for a processor that is newer than nvar.
    pub target: Option<TargetId>,
    pub kernels: Vec<&'data BStr>,
}

impl<'data> CodeObject<'data> {
    pub fn is_one(data: &[u8]) -> bool {
        Elf::is_linked(data) && Elf::machine_of(data).is_ok_and(|machine| machine.0 == elf::EM_AMDGPU)
    }

    pub fn parse(data: &'data [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        if !Self::is_one(data) || elf.sections().is_empty() {
            return Err(Error::unsupported("not a linked AMDGPU code object with section headers"));
        }
        let symbols = elf.symbols_in(elf::SHT_DYNSYM)?.into_iter().filter(|symbol| symbol.is_defined());
        let kernels = symbols.filter_map(|symbol| symbol.name.strip_suffix(b".kd")).map(<[u8]>::as_bstr).collect();
        Ok(Self { target: target(&elf), kernels })
    }
}

pub(crate) fn target(elf: &Elf) -> Option<TargetId> {
    const VERSION_4: u8 = 2;
    let flags = elf.header.e_flags.get(LE).0;
    let name = PROCESSORS.split(' ').nth((flags & 0xff).checked_sub(FIRST_PROCESSOR)? as usize)?;
    let mut id = TargetId::parse(format!("gfx{name}").as_bytes())?;
    if elf.header.e_ident.abi_version >= VERSION_4 {
        let setting = |bits: u32| (bits & 2 != 0).then_some(bits & 1 != 0);
        (id.xnack, id.sramecc) = (setting(flags >> 8), setting(flags >> 10));
    }
    Some(id)
}
