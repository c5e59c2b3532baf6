//! Names the processor architectures of ELF files, and says which of them are supported hosts.

use std::fmt;

use object::elf;

/// The processor architecture of an ELF file (`e_machine`).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Machine(pub elf::Machine);

const HOSTS: [(Machine, &str); 3] = [
    (Machine(elf::EM_X86_64), "x86_64"),
    (Machine(elf::EM_AARCH64), "aarch64"),
    (Machine(elf::EM_PPC64), "powerpc64le"),
];

impl Machine {
    /// Reads the first part of a target triple, as in `x86_64-pc-linux-gnu`.
    pub fn from_triple(triple: &[u8]) -> Option<Self> {
        let processor = triple.split(|&byte| byte == b'-').next()?;
        HOSTS.iter().find(|(_, name)| name.as_bytes() == processor).map(|&(machine, _)| machine)
    }

    /// Returns the machine that nvar is running on.
    pub fn native() -> Option<Self> {
        Self::from_triple(std::env::consts::ARCH.replace("powerpc64", "powerpc64le").as_bytes())
    }

    pub fn is_host(self) -> bool {
        self.host_name().is_some()
    }

    pub fn is_cuda(self) -> bool {
        self.0 == elf::EM_CUDA
    }

    fn host_name(self) -> Option<&'static str> {
        HOSTS.iter().find(|(machine, _)| *machine == self).map(|&(_, name)| name)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.host_name(), self.0) {
            (Some(name), _) => f.write_str(name),
            (None, elf::EM_CUDA) => f.write_str("an NVIDIA GPU"),
            (None, elf::EM_AMDGPU) => f.write_str("an AMD GPU"),
            (None, number) => write!(f, "machine {number}"),
        }
    }
}
