//! Reads LLVM bitcode without LLVM: the symbol table of a host LTO object, and the globals that device code defines and
//! uses. This file walks the blocks of a module; `stream` decodes the bitstream under them.

mod body;
mod constants;
mod global;
mod module;
mod stream;
mod symbol_table;
mod types;

pub use body::{Body, Instruction, Operand, Operation};
pub use global::{Global, GlobalKind, Strength};
pub use module::Bitcode;
pub(crate) use module::producer;
pub(crate) use symbol_table::SymbolTable;

/// Returns the target triple of a bitcode file. The file must have a symbol table.
pub fn triple(data: &[u8]) -> crate::Result<&bstr::BStr> {
    SymbolTable::parse(data)?.triple()
}
