//! LLVM bitcode, read without LLVM: a host object's symbol table, and what device code defines and uses.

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

/// The triple of a module that has a symbol table.
pub fn triple(data: &[u8]) -> crate::Result<&bstr::BStr> {
    SymbolTable::parse(data)?.triple()
}
