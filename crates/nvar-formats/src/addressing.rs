use object::elf;

use crate::Machine;

/// How a relocation reaches its symbol, which decides where that symbol may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Addressing {
    /// An address in fewer than 64 bits.
    ShortAbsolute,
    Absolute,
    /// A distance of at most 32 bits.
    Relative,
    /// An offset among the program's own thread-local variables.
    ProgramThreadLocal,
    /// Through a table or a stub that the linker makes, or in some way that fits any symbol.
    Indirect,
}

impl Addressing {
    pub(crate) fn of(machine: Machine, kind: elf::RelocationType) -> Self {
        match (machine.0, kind) {
            (elf::EM_X86_64, elf::R_X86_64_8 | elf::R_X86_64_16 | elf::R_X86_64_32 | elf::R_X86_64_32S)
            | (elf::EM_AARCH64, elf::R_AARCH64_ABS32 | elf::R_AARCH64_MOVW_UABS_G0_NC)
            | (elf::EM_PPC64, elf::R_PPC64_ADDR32 | elf::R_PPC64_ADDR16_HA) => Self::ShortAbsolute,
            (elf::EM_X86_64, elf::R_X86_64_64)
            | (elf::EM_AARCH64, elf::R_AARCH64_ABS64)
            | (elf::EM_PPC64, elf::R_PPC64_ADDR64) => Self::Absolute,
            (elf::EM_X86_64, elf::R_X86_64_PC8 | elf::R_X86_64_PC16 | elf::R_X86_64_PC32)
            | (elf::EM_AARCH64, elf::R_AARCH64_ADR_PREL_PG_HI21 | elf::R_AARCH64_ADR_PREL_LO21)
            | (elf::EM_PPC64, elf::R_PPC64_TOC16_HA) => Self::Relative,
            (elf::EM_X86_64, elf::R_X86_64_TPOFF32)
            | (elf::EM_AARCH64, elf::R_AARCH64_TLSLE_ADD_TPREL_HI12)
            | (elf::EM_PPC64, elf::R_PPC64_TPREL16_HA) => Self::ProgramThreadLocal,
            _ => Self::Indirect,
        }
    }
}
