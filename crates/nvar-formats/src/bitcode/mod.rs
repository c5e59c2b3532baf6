//! Reads LLVM bitcode without LLVM: the symbol table of a host LTO object, and the globals that device code defines and
//! uses. This file walks the blocks of a module; `stream` decodes the bitstream under them.

mod body;
mod constants;
mod global;
mod stream;
mod symbol_table;
mod types;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};

use bstr::{BStr, BString, ByteSlice};

use self::body::CONSTANTS_BLOCK;
pub use self::body::{Body, Instruction, Operand, Operation};
use self::constants::Constants;
use self::global::{ALIAS, FUNCTION, VARIABLE};
pub use self::global::{Global, GlobalKind, Strength};
use self::stream::{Block, Item, damaged, index};
pub(crate) use self::symbol_table::SymbolTable;
use self::symbol_table::{STRINGS_BLOCK, blob};
use self::types::{Attributes, Types};
use crate::bytes::View;
use crate::{Error, FileKind, Result};

/// Returns the target triple of a bitcode file. The file must have a symbol table.
pub fn triple(data: &[u8]) -> Result<&BStr> {
    SymbolTable::parse(data)?.triple()
}

const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_LISTS_BLOCK: u64 = 9;
const ATTRIBUTE_GROUPS_BLOCK: u64 = 10;
const FUNCTION_BLOCK: u64 = 12;
const IDENTIFICATION_BLOCK: u64 = 13;
const METADATA_BLOCK: u64 = 15;
const TYPES_BLOCK: u64 = 17;

/// An LLVM module, reduced to its globals and the references between them.
#[derive(Default)]
pub struct Bitcode {
    /// The major version of the LLVM that wrote the module.
    pub producer: Option<u32>,
    pub source_file: BString,
    /// Whether the module has module-level assembly, which may define further symbols.
    pub has_assembly: bool,
    /// Whether the module is for NVIDIA, and has debug information that ptxas accepts only if it does not optimise.
    pub has_ptx_debug_info: bool,
    pub globals: Vec<Global>,
    /// A hash of all that the bodies of the functions refer to by number: the types, attributes, constants and globals. It
    /// leaves out the names and the paths, which differ between two compilations of one source.
    pub digest: u64,
}

impl Bitcode {
    pub fn parse(data: &[u8]) -> Result<Self> {
        Self::read(data, false).map_err(|error| explain_error(data, error))
    }

    pub fn with_bodies(data: &[u8]) -> Result<Self> {
        Self::read(data, true).map_err(|error| explain_error(data, error))
    }

    fn read(data: &[u8], keeps_bodies: bool) -> Result<Self> {
        if FileKind::of(data) != FileKind::Bitcode {
            return Err(Error::unsupported(format!("not LLVM bitcode, but {}", FileKind::of(data))));
        }
        let mut this = Self::default();
        let (mut module, mut names) = (None, None);
        let mut file = Block::top_level(data)?;
        while let Some(item) = file.next()? {
            let Item::Block(mut block) = item else { return Err(damaged("has trailing data after its last block")) };
            match block.kind {
                IDENTIFICATION_BLOCK => this.producer = major_version(&mut block)?,
                MODULE_BLOCK if module.is_some() => return Err(Error::unsupported("LLVM bitcode of several modules")),
                MODULE_BLOCK => module = Some(block),
                STRINGS_BLOCK => names = Some(blob(block)?),
                _ => {}
            }
        }
        let (module, names) = module.zip(names).ok_or_else(|| damaged("has no module block or no string table"))?;
        this.read_module(module, names, Constants::new(data), keeps_bodies)?;
        this.name_the_unnamed();
        Ok(this)
    }

    /// Before clang 20, a kernel for NVIDIA is an ordinary function with a metadata node `{function, "kernel", 1}`. clang
    /// puts no other function first in a plain node. Metadata is numbered from 1: the strings, then the values.
    fn read_nvptx_metadata(&mut self, mut metadata: Block) -> Result<()> {
        const VALUE: u64 = 2;
        const NODE: u64 = 3;
        const COMPILE_UNIT: u64 = 20;
        const STRINGS: u64 = 35;
        let (mut strings, mut values) = (0, Vec::new());
        while let Some(code) = metadata.next_record()? {
            match code {
                STRINGS => strings = metadata.field(0),
                // The kinds of debug information are none, full, line tables and, for optimised code, directives only.
                COMPILE_UNIT => self.has_ptx_debug_info |= matches!(metadata.field(8), 1 | 2),
                VALUE => values.push(index(metadata.field(1))),
                NODE if metadata.fields.len() == 3 && (1..=strings).contains(&metadata.field(1)) => {
                    let value = metadata.field(0).checked_sub(strings.saturating_add(1));
                    let global = value.and_then(|value| self.globals.get_mut(*values.get(index(value))?));
                    if let Some(function) = global.filter(|global| global.kind == GlobalKind::Function) {
                        function.kind = GlobalKind::Kernel;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives unnamed globals the names that LLVM would, which numbers the functions first.
    fn name_the_unnamed(&mut self) {
        let mut unnamed = Vec::from_iter(self.globals.iter_mut().filter(|global| global.name.is_empty()));
        unnamed.sort_by_key(|global| !matches!(global.kind, GlobalKind::Kernel | GlobalKind::Function));
        for (number, global) in (1..).zip(unnamed) {
            global.name = format!("__unnamed_{number}").into();
        }
    }

    fn read_module(
        &mut self,
        mut module: Block,
        names: View,
        mut constants: Constants,
        keeps_bodies: bool,
    ) -> Result<()> {
        const TRIPLE: u64 = 2;
        const ASSEMBLY: u64 = 4;
        const IFUNC: u64 = 15;
        const SOURCE_FILE: u64 = 16;
        let (mut types, mut attributes) = (Types::default(), Attributes::default());
        // Function blocks come in the same order as the records of the functions that they define.
        let mut awaiting_body = std::collections::VecDeque::new();
        let (mut initialisers, mut hasher) = (Vec::new(), DefaultHasher::new());
        let mut is_nvptx = false;
        while let Some(item) = module.next()? {
            if let Item::Block(block) = &item {
                add_to_digest(block, &mut hasher);
            }
            match item {
                Item::Record(TRIPLE) => is_nvptx = module.text().starts_with(b"nvptx"),
                Item::Record(ASSEMBLY) => self.has_assembly = true,
                Item::Record(SOURCE_FILE) => self.source_file = module.text().into(),
                Item::Record(code @ (VARIABLE | FUNCTION | ALIAS | IFUNC)) => {
                    let (position, contents) = (self.globals.len(), module.field(4));
                    match code {
                        FUNCTION if contents == 0 => awaiting_body.push_back((position, module.field(2))),
                        FUNCTION => {}
                        VARIABLE => initialisers.extend(contents.checked_sub(1).map(|value| (position, value))),
                        _ => initialisers.push((position, contents)),
                    }
                    constants.budget.spend(index(module.field(1)))?;
                    constants.add_global()?;
                    // The first two fields and some late ones are offsets of names.
                    module.fields.iter().skip(2).take(10).for_each(|field| field.hash(&mut hasher));
                    self.globals.push(Global::read(code, &module, names, &attributes)?);
                }
                Item::Record(_) => {}
                Item::Block(block) => match block.kind {
                    ATTRIBUTE_LISTS_BLOCK => attributes.read_lists(block)?,
                    ATTRIBUTE_GROUPS_BLOCK => attributes.read_groups(block)?,
                    TYPES_BLOCK => types = Types::read(block)?,
                    CONSTANTS_BLOCK => constants.read(block)?,
                    METADATA_BLOCK if is_nvptx => self.read_nvptx_metadata(block)?,
                    FUNCTION_BLOCK => {
                        let (position, kind) = awaiting_body
                            .pop_front()
                            .ok_or_else(|| damaged("has more function bodies than function definitions"))?;
                        let (count, parameters) = (constants.count(), types.signature(kind)?.parameters.len());
                        let global = &mut self.globals[position];
                        global.digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(block.bytes());
                        match body::read(block, parameters, (&types, &mut constants), keeps_bodies)? {
                            Some(function) => {
                                (global.uses, global.body) = (function.uses, function.body);
                                for target in function.addresses {
                                    self.globals[target].is_address_taken = true;
                                }
                            }
                            None => global.is_unread = true,
                        }
                        constants.truncate(count);
                    }
                    _ => {}
                },
            }
        }
        self.digest = hasher.finish();
        for (position, value) in initialisers {
            let uses = constants.globals_in(&[index(value)])?;
            if self.globals[position].name.starts_with_str("llvm.") {
                for &used in &uses {
                    self.globals[used].is_kept = true;
                }
            }
            self.globals[position].uses = uses;
        }
        Ok(())
    }
}

fn add_to_digest(block: &Block, hasher: &mut DefaultHasher) {
    match block.kind {
        ATTRIBUTE_LISTS_BLOCK | ATTRIBUTE_GROUPS_BLOCK | TYPES_BLOCK | CONSTANTS_BLOCK => block.bytes().hash(hasher),
        // With debug information a body has line numbers too, which change without the code.
        METADATA_BLOCK if block.bytes().contains_str("Debug Info Version") => block.bytes().hash(hasher),
        _ => {}
    }
}

/// Replaces `error` with a clearer one if `ld -r` has concatenated several bitcode files.
fn explain_error(data: &[u8], error: Error) -> Error {
    // A bitcode file starts with the magic and the start of its identification block.
    let mut starts = data.find_iter(b"BC\xc0\xde\x35\x14\0\0");
    if starts.nth(1).is_some() { Error::JoinedBitcode } else { error }
}

/// Returns the major version of the LLVM that wrote `data`. Only the first block is read.
pub(crate) fn producer(data: &[u8]) -> Result<Option<u32>> {
    Ok(match Block::top_level(data)?.next()? {
        Some(Item::Block(mut block)) if block.kind == IDENTIFICATION_BLOCK => major_version(&mut block)?,
        _ => None,
    })
}

/// Parses an identification string such as `LLVM15.0.6`.
fn major_version(identification: &mut Block) -> Result<Option<u32>> {
    let major = |text: &[u8]| text.strip_prefix(b"LLVM")?.split_str(".").next()?.to_str().ok()?.parse().ok();
    Ok(identification.next_record()?.and_then(|_| major(&identification.text())))
}
