use object::elf;

use crate::Machine;

/// How a relocation refers to its symbol. This decides whether the symbol may be preemptible or in another binary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Addressing {
    /// An absolute address of fewer than 64 bits, such as `R_X86_64_32`.
    ShortAbsolute,
    Absolute,
    /// A PC-relative (on ppc64, TOC-relative) offset of at most 32 bits, such as `R_X86_64_PC32`.
    Relative,
    /// A local-exec TLS offset, such as `R_X86_64_TPOFF32`, which only an executable can use.
    ProgramThreadLocal,
    /// A reference through the GOT or the PLT, or any other relocation that works for every symbol.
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
