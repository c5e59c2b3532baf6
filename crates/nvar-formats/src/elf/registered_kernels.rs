//! Finds the kernels that a linked file's host code registers, without using any symbol table.
//!
//! A constructor passes each kernel's name to `__cudaRegisterFunction` or `__hipRegisterFunction`. The fifth argument
//! of both is always -1, which tells such a call from other uses of a mangled name, such as a call of `dlsym`.

use bstr::ByteSlice;
use hashbrown::HashMap;
use object::{LittleEndian as LE, elf};

use super::Elf;

/// The arguments of one call are set within this many bytes of each other.
const ARGUMENTS_SPAN: u64 = 48;

/// Returns the instructions that set the fifth argument to -1.
fn fifth_arguments(machine: elf::Machine) -> &'static [&'static [u8]] {
    match machine {
        // These are `mov $-1, %r8d` and, with -Os, `or $-1, %r8d`.
        elf::EM_X86_64 => &[b"\x41\xb8\xff\xff\xff\xff", b"\x41\x83\xc8\xff"],
        // This is `mov w4, #-1`.
        elf::EM_AARCH64 => &[b"\x04\x00\x80\x12"],
        _ => &[],
    }
}

impl<'data> Elf<'data> {
    /// Returns the sorted names of the registered C++ kernels that `is_wanted` accepts. The code is scanned only if it
    /// accepts some string.
    pub fn registered_kernels(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<&'data [u8]> {
        let mut names = HashMap::new();
        for section in self.sections().iter().filter(|section| section.name.starts_with(b".rodata")) {
            let starts = section.data.find_iter("_Z").filter(|&start| start == 0 || section.data[start - 1] == 0);
            for start in starts {
                let name = section.data[start..].split_str("\0").next().unwrap_or_default();
                if is_wanted(name) {
                    names.insert(section.address().wrapping_add(start as u64), name);
                }
            }
        }
        if names.is_empty() {
            return Vec::new();
        }
        let uses = self.uses_of(&names.keys().copied().collect()).unwrap_or_default();
        let registered = uses.iter().filter(|(_, references)| references.iter().any(|&at| self.registers_at(at)));
        let mut kernels = Vec::from_iter(registered.map(|(address, _)| names[address]));
        kernels.sort_unstable();
        kernels.dedup();
        kernels
    }

    fn registers_at(&self, address: u64) -> bool {
        let nearby = self.sections().iter().find_map(|section| {
            let offset = address.checked_sub(section.address()).filter(|&offset| offset < section.data.len() as u64)?;
            let start = usize::try_from(offset.saturating_sub(ARGUMENTS_SPAN)).ok()?;
            let end = usize::try_from(offset + ARGUMENTS_SPAN).ok()?.min(section.data.len());
            section.header.sh_flags.get(LE).contains(elf::SHF_EXECINSTR).then(|| &section.data[start..end])
        });
        let instructions = fifth_arguments(self.header.e_machine.get(LE));
        nearby.is_some_and(|code| instructions.iter().any(|instruction| code.contains_str(instruction)))
    }
}
