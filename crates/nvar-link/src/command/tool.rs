//! The programs whose commands nvar reads.

use bstr::ByteSlice;
use nvar_formats::archive::base_name;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Nvcc,
    Nvlink,
    /// hipcc, or clang with an option that brings in its offload driver.
    Hip,
    /// GCC or clang.
    Compiler,
    Linker,
}

impl Tool {
    /// A name may have a target in front and a version behind, as `x86_64-linux-gnu-g++-12` has.
    pub fn named_by(program: &[u8]) -> Option<Self> {
        let is_version = |part: &&[u8]| part.first().is_some_and(u8::is_ascii_digit);
        match base_name(program).rsplit_str("-").find(|part| !is_version(part))? {
            b"nvcc" => Some(Self::Nvcc),
            b"nvlink" => Some(Self::Nvlink),
            b"hipcc" | b"hipcc.pl" | b"hipcc.bin" => Some(Self::Hip),
            b"gcc" | b"g++" | b"cc" | b"c++" | b"gfortran" | b"clang" | b"clang++" | b"amdclang" | b"amdclang++" => {
                Some(Self::Compiler)
            }
            b"ld" | b"ld.bfd" | b"ld.gold" | b"gold" | b"ld.lld" | b"ld.mold" | b"mold" => Some(Self::Linker),
            _ => None,
        }
    }
}
