//! Finds launches of kernel template instances that nvcc's device pass never saw.
//!
//! For each kernel template, nvcc gives the host a stub that calls `cudaLaunchKernel(0, 0, 0, 0, 0, 0)`, and replaces
//! it for the instances that the device pass has made. An instance of the host pass alone keeps that call, and is
//! registered nowhere. Only x86-64 code is read.

use bstr::{BStr, ByteSlice};
use hashbrown::HashSet;
use object::{LittleEndian as LE, elf};

use super::{Elf, Section, Symbol};
use crate::Result;

const LAUNCH: [&str; 2] = ["cudaLaunchKernel", "cudaLaunchKernel_ptsz"];
const STUB_PREFIX: &[u8] = b"__wrapper__device_stub_";
/// The arguments of the call are set up within this many bytes before it.
const ARGUMENTS_SPAN: usize = 96;

/// A call of `cudaLaunchKernel` with a null kernel, identified as well as the file's symbols allow.
pub enum NullLaunch<'data> {
    OfKernel(&'data BStr),
    /// The compiler inlined the stub into this function. The name is `None` if no symbol covers the call.
    InFunction(Option<&'data BStr>),
}

impl<'data> Elf<'data> {
    pub fn null_launches(&self) -> Result<Vec<NullLaunch<'data>>> {
        if self.header.e_machine.get(LE) != elf::EM_X86_64 {
            return Ok(Vec::new());
        }
        let symbols = self.symbols()?;
        let targets = self.launch_addresses(&symbols)?;
        let mut launches = Vec::new();
        for code in self.sections().iter().filter(|section| is_code(section) && !targets.is_empty()) {
            // Each such call pushes a zero for the stream and one for the shared memory just before it.
            let mut calls = HashSet::new();
            for push in code.data.find_iter(b"\x6a\x00") {
                let next =
                    (push..code.data.len().min(push + ARGUMENTS_SPAN)).find(|&at| calls_one_of(code, at, &targets));
                calls.extend(next.filter(|&call| passes_zeros(&code.data[call.saturating_sub(ARGUMENTS_SPAN)..call])));
            }
            let mut calls = Vec::from_iter(calls);
            calls.sort_unstable();
            launches.extend(calls.into_iter().map(|call| describe(code.address().wrapping_add(call as u64), &symbols)));
        }
        Ok(launches)
    }

    /// Returns the address of `cudaLaunchKernel` in a static runtime, or the addresses of its GOT entry and its PLT
    /// entry.
    fn launch_addresses(&self, symbols: &[Symbol]) -> Result<HashSet<u64>> {
        let is_launch = |symbol: &Symbol| LAUNCH.iter().any(|&name| symbol.name == name);
        let own = symbols.iter().filter(|symbol| is_launch(symbol) && symbol.is_defined());
        let mut addresses: HashSet<_> = own.map(|symbol| symbol.entry.st_value.get(LE)).collect();
        let imports = self.symbols_in(elf::SHT_DYNSYM)?;
        for table in self.sections().iter().filter(|table| table.header.sh_type.get(LE) == elf::SHT_RELA) {
            let names_it = |relocation: &&elf::Rela64<LE>| {
                imports.get(relocation.r_sym(LE, false) as usize).is_some_and(is_launch)
            };
            addresses.extend(table.records()?.iter().filter(names_it).map(|relocation| relocation.r_offset.get(LE)));
        }
        for table in self.sections().iter().filter(|section| section.name.starts_with(b".plt")) {
            let jumps = table
                .data
                .find_iter(b"\xff\x25")
                .filter(|&at| target(table, at + 2).is_some_and(|got_entry| addresses.contains(&got_entry)));
            // A PLT entry has 8 or 16 bytes, and `endbr64` or `mov` may come before its jump.
            let starts = Vec::from_iter(jumps.flat_map(|at| [at & !7, at & !15]));
            let is_other_entry = |start: usize| {
                table.data[start..].starts_with(b"\xff\x25")
                    && !target(table, start + 2).is_some_and(|got_entry| addresses.contains(&got_entry))
            };
            let starts = Vec::from_iter(starts.into_iter().filter(|&start| !is_other_entry(start)));
            addresses.extend(starts.into_iter().map(|start| table.address().wrapping_add(start as u64)));
        }
        Ok(addresses)
    }
}

fn is_code(section: &Section) -> bool {
    section.header.sh_flags.get(LE).contains(elf::SHF_EXECINSTR)
}

/// Returns the address that the PC-relative operand at this offset refers to.
fn target(code: &Section, operand: usize) -> Option<u64> {
    let distance = i32::from_le_bytes(*code.data.get(operand..)?.first_chunk()?);
    Some(code.address().wrapping_add(operand as u64 + 4).wrapping_add_signed(distance.into()))
}

fn calls_one_of(code: &Section, at: usize, targets: &HashSet<u64>) -> bool {
    let operand = match code.data[at..] {
        [0xe8, ..] => at + 1,
        [0xff, 0x15, ..] => at + 2,
        _ => return false,
    };
    target(code, operand).is_some_and(|address| targets.contains(&address))
}

/// Whether the instructions before a call push two zeros, clear %r9, and leave %rdi cleared.
fn passes_zeros(code: &[u8]) -> bool {
    let last = |patterns: &[&[u8]]| patterns.iter().filter_map(|pattern| code.rfind(pattern)).max();
    let cleared = last(&[b"\x31\xff", b"\xbf\0\0\0\0"]);
    let loaded = (0..code.len()).rfind(|&at| match code[at..] {
        [0x48 | 0x49, 0x8b | 0x8d, operands, ..] => operands & 0x38 == 0x38,
        [0x48 | 0x4c, 0x89, operands, ..] => operands & 0xc7 == 0xc7,
        [0xbf, low, high, _, 0, ..] => [low, high] != [0, 0],
        _ => false,
    });
    cleared > loaded
        && last(&[b"\x45\x31\xc9", b"\x41\xb9\0\0\0\0"]).is_some()
        && code.find_iter(b"\x6a\x00").count() >= 2
}

fn describe<'data>(call: u64, symbols: &[Symbol<'data>]) -> NullLaunch<'data> {
    let holds_call = |symbol: &&Symbol| {
        symbol.entry.st_type() == elf::STT_FUNC
            && call.wrapping_sub(symbol.entry.st_value.get(LE)) < symbol.entry.st_size.get(LE)
    };
    let function = symbols.iter().find(holds_call).map(|symbol| symbol.name);
    match function.and_then(|stub| kernel_of(stub, symbols)) {
        Some(kernel) => NullLaunch::OfKernel(kernel),
        None => NullLaunch::InFunction(function),
    }
}

/// Finds a stub's kernel. Their mangled names differ only in the stub's prefix and in that it takes its arguments by
/// reference.
fn kernel_of<'data>(stub: &[u8], symbols: &[Symbol<'data>]) -> Option<&'data BStr> {
    let (before, rest) = stub.split_once_str(STUB_PREFIX)?;
    // The length of the stub's own name has two digits or three, and a namespace before it may end in a digit too.
    let starts = [2, 3].into_iter().filter_map(|digits| {
        let (scope, length) = before.split_at_checked(before.len().checked_sub(digits)?)?;
        let length = length.to_str().ok()?.parse::<usize>().ok()?.checked_sub(STUB_PREFIX.len())?;
        let start = [scope, length.to_string().as_bytes(), rest.get(..length)?].concat();
        Some((start, &rest[length..]))
    });
    let shared = |one: &[u8], other: &[u8]| one.iter().zip(other).take_while(|(a, b)| a == b).count();
    let candidates = starts.flat_map(|(start, arguments)| {
        symbols
            .iter()
            .filter_map(move |symbol| Some((shared(symbol.name.strip_prefix(&start[..])?, arguments), symbol.name)))
    });
    candidates.max().map(|(_, name)| name)
}
