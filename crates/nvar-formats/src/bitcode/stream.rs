//! Decodes LLVM's bitstream: nested blocks of records, each of which is a code and a list of numbers.
//!
//! Each item starts with an id: 0 ends a block, 1 starts one, 2 defines an abbreviation and 3 is an unabbreviated
//! record. Higher ids select an abbreviation, starting with those that BLOCKINFO (block 0) defines for this kind of
//! block.

use std::rc::Rc;

use hashbrown::HashMap;

use crate::bytes::View;
use crate::{Error, Result, magic};

const ABBREVIATIONS_BLOCK: u64 = 0;
/// LLVM's longest abbreviation has about twenty operands. A literal operand takes no bits, so without a limit a small
/// file could be slow to read.
const MAX_ENCODINGS: u64 = 64;

#[derive(Clone, Copy)]
enum Encoding {
    Literal(u64),
    Fixed(u32),
    Variable(u32),
    /// An array, whose elements have the next encoding.
    Array,
    Char6,
    Blob,
}

type Abbreviations = Vec<Rc<[Encoding]>>;

/// A cursor over the items of one block. The top level of the file is treated as a block too.
pub(super) struct Block<'data> {
    pub(super) kind: u64,
    bits: Bits<'data>,
    id_width: u32,
    inherited: Rc<Abbreviations>,
    own: Abbreviations,
    shared: Rc<HashMap<u64, Rc<Abbreviations>>>,
    /// The fields of the record that was read last.
    pub(super) fields: Vec<u64>,
    pub(super) blob: View<'data>,
}

/// A nested block, or the code of a record whose fields are in `Block::fields`.
pub(super) enum Item<'data> {
    /// A nested block, which the caller may skip by dropping it.
    Block(Block<'data>),
    Record(u64),
}

impl<'data> Block<'data> {
    pub(super) fn top_level(data: &'data [u8]) -> Result<Self> {
        let body = View::new(data, "a block of LLVM bitcode").skip(magic::BITCODE.len() as u64)?;
        Ok(Self::new(u64::MAX, body, 2, Rc::default()))
    }

    fn new(kind: u64, body: View<'data>, id_width: u32, shared: Rc<HashMap<u64, Rc<Abbreviations>>>) -> Self {
        let (bits, inherited) = (Bits { body, position: 0 }, shared.get(&kind).cloned().unwrap_or_default());
        let blob = View::new(&[], "a table of LLVM bitcode");
        Self { kind, bits, id_width, inherited, own: Vec::new(), shared, fields: Vec::new(), blob }
    }

    pub(super) fn next(&mut self) -> Result<Option<Item<'data>>> {
        while self.bits.left() > 0 {
            match self.bits.fixed(self.id_width)? {
                0 => break,
                1 => match self.inner()? {
                    block if block.kind == ABBREVIATIONS_BLOCK => self.shared = Rc::new(block.shared_abbreviations()?),
                    block => return Ok(Some(Item::Block(block))),
                },
                2 => self.own.push(self.bits.abbreviation()?),
                id => return self.record(id).map(|code| Some(Item::Record(code))),
            }
        }
        Ok(None)
    }

    /// Reads the next record and returns its code. Nested blocks are skipped.
    pub(super) fn next_record(&mut self) -> Result<Option<u64>> {
        while let Some(item) = self.next()? {
            if let Item::Record(code) = item {
                return Ok(Some(code));
            }
        }
        Ok(None)
    }

    /// Returns a field of the last record, or 0 if an older LLVM did not write that field.
    pub(super) fn field(&self, position: usize) -> u64 {
        self.fields.get(position).copied().unwrap_or(0)
    }

    /// Returns the encoded contents of the whole block.
    pub(super) fn bytes(&self) -> &'data [u8] {
        self.bits.body.bytes()
    }

    pub(super) fn text(&self) -> Vec<u8> {
        self.fields.iter().map(|field| field.to_le_bytes()[0]).collect()
    }

    fn inner(&mut self) -> Result<Self> {
        let (kind, id_width) = (self.bits.variable(8)?, self.bits.width(4)?);
        self.bits.align();
        let words = self.bits.fixed(32)?;
        Ok(Self::new(kind, self.bits.bytes(words * 4)?, id_width, Rc::clone(&self.shared)))
    }

    /// Reads a BLOCKINFO block, in which a record selects the kind of block that the next abbreviations apply to.
    fn shared_abbreviations(mut self) -> Result<HashMap<u64, Rc<Abbreviations>>> {
        let mut shared: HashMap<u64, Abbreviations> = HashMap::new();
        let mut kind = 0;
        loop {
            match self.bits.fixed(self.id_width)? {
                0 => return Ok(shared.into_iter().map(|(kind, list)| (kind, Rc::new(list))).collect()),
                1 => {
                    self.inner()?;
                }
                2 => shared.entry(kind).or_default().push(self.bits.abbreviation()?),
                id if self.record(id)? == 1 => kind = self.field(0),
                _ => {}
            }
        }
    }

    fn record(&mut self, id: u64) -> Result<u64> {
        let Self { bits, fields, .. } = self;
        fields.clear();
        let Some(position) = id.checked_sub(4).map(index) else {
            let code = bits.variable(6)?;
            for _ in 0..bits.variable(6)? {
                fields.push(bits.variable(6)?);
            }
            return Ok(code);
        };
        let abbreviation = self.inherited.get(position).or_else(|| self.own.get(position - self.inherited.len()));
        let mut encodings = abbreviation.ok_or_else(|| damaged("uses an abbreviation that it never defines"))?.iter();
        let code = bits.scalar(encodings.next())?;
        while let Some(encoding) = encodings.next() {
            match encoding {
                Encoding::Array => {
                    let element = encodings.next().filter(|element| !matches!(element, Encoding::Literal(_)));
                    for _ in 0..bits.variable(6)? {
                        fields.push(bits.scalar(element)?);
                    }
                }
                Encoding::Blob => {
                    let size = bits.variable(6)?;
                    bits.align();
                    self.blob = bits.bytes(size)?;
                    bits.align();
                }
                _ => fields.push(bits.scalar(Some(encoding))?),
            }
        }
        Ok(code)
    }
}

/// Converts a number to an index. A number that is too large becomes an index past the end of any list.
pub(super) fn index(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}

pub(super) fn damaged(how: &str) -> Error {
    Error::damaged(format!("LLVM bitcode {how}"))
}

struct Bits<'data> {
    body: View<'data>,
    position: u64,
}

impl<'data> Bits<'data> {
    fn left(&self) -> u64 {
        (self.body.len() * 8).saturating_sub(self.position)
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn bytes(&mut self, size: u64) -> Result<View<'data>> {
        let bytes = self.body.slice(self.position / 8, size)?;
        self.position += size * 8;
        Ok(bytes)
    }

    /// Reads a fixed-width field of at most 32 bits.
    fn fixed(&mut self, width: u32) -> Result<u64> {
        let (start, shift) = (self.position / 8, self.position % 8);
        let word = match self.left() {
            64.. => self.body.u64(start)?,
            _ => {
                let bytes = self.body.slice(start, (shift + u64::from(width)).div_ceil(8))?.bytes();
                bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
            }
        };
        self.position += u64::from(width);
        Ok(word >> shift & ((1 << width) - 1))
    }

    /// Reads a variable-width (VBR) field: chunks of `width` bits, whose top bit says that another chunk follows.
    fn variable(&mut self, width: u32) -> Result<u64> {
        let (more, mut value) = (1 << (width - 1), 0);
        for shift in (0..u64::BITS).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
        }
        Err(damaged("has a number of over 64 bits"))
    }

    fn width(&mut self, own_width: u32) -> Result<u32> {
        let width = u32::try_from(self.variable(own_width)?).ok();
        width.filter(|&width| width <= 32).ok_or_else(|| damaged("has a field of over 32 bits"))
    }

    fn scalar(&mut self, encoding: Option<&Encoding>) -> Result<u64> {
        const LETTERS: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
        match encoding {
            Some(&Encoding::Literal(value)) => Ok(value),
            Some(&Encoding::Fixed(width)) => self.fixed(width),
            Some(&Encoding::Variable(width)) => self.variable(width),
            Some(Encoding::Char6) => Ok(LETTERS[index(self.fixed(6)?)].into()),
            Some(Encoding::Array | Encoding::Blob) | None => Err(damaged("has a malformed abbreviation")),
        }
    }

    fn abbreviation(&mut self) -> Result<Rc<[Encoding]>> {
        match self.variable(5)? {
            count @ ..=MAX_ENCODINGS => (0..count).map(|_| self.encoding()).collect(),
            _ => Err(damaged("has a malformed abbreviation")),
        }
    }

    fn encoding(&mut self) -> Result<Encoding> {
        if self.fixed(1)? == 1 {
            return self.variable(8).map(Encoding::Literal);
        }
        let kind = self.fixed(3)?;
        Ok(match (kind, if matches!(kind, 1 | 2) { self.width(5)? } else { 0 }) {
            (1 | 2, 0) => Encoding::Literal(0),
            (1, width) => Encoding::Fixed(width),
            (2, width @ 2..) => Encoding::Variable(width),
            (3, _) => Encoding::Array,
            (4, _) => Encoding::Char6,
            (5, _) => Encoding::Blob,
            _ => return Err(damaged("has a malformed abbreviation")),
        })
    }
}
