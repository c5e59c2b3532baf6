//! A function's instructions, as far as they show what depends on what.
//!
//! Values are numbered in order: the module's, the parameters, the function's constants, then each result. An operand
//! is the distance back from the next number, and most that point forward are followed by their type.

use super::constants::Constants;
use super::stream::{Block, Item, index};
use super::types::Types;
use crate::Result;

pub(super) const CONSTANTS_BLOCK: u64 = 11;

pub struct Body {
    pub instructions: Vec<Instruction>,
    /// Of each basic block. The first is the entry.
    pub successors: Vec<Vec<usize>>,
}

pub struct Instruction {
    pub operation: Operation,
    pub block: usize,
    pub operands: Vec<Operand>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Compute,
    /// A constant operand can settle the result: and, or, a product.
    Mask,
    /// The condition is the last operand.
    Select,
    /// A cast or an offset of its first operand.
    Address,
    /// Memory of the function's own.
    Allocate,
    Load,
    /// The place, then the value.
    Store,
    /// Volatile or atomic.
    Effect,
    /// The callee, then the arguments.
    Call,
    Return,
    /// Its operand, if it has one, chooses the successor.
    Branch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Constant,
    /// Or a constant in which this global comes first.
    Global(usize),
    Parameter(usize),
    /// By the position of its instruction.
    Result(usize),
}

pub(super) struct Function {
    pub(super) uses: Vec<usize>,
    /// Those of them that it does not only call.
    pub(super) addresses: Vec<usize>,
    pub(super) body: Option<Body>,
}

/// `None` if an instruction is not known, which leaves the numbers of all later values in doubt.
pub(super) fn read(
    mut block: Block,
    parameter_count: usize,
    (types, constants): (&Types, &mut Constants),
    keeps_body: bool,
) -> Result<Option<Function>> {
    let parameters = constants.count()..constants.count() + parameter_count;
    constants.add_opaque(parameter_count)?;
    let mut body = Body { instructions: Vec::new(), successors: Vec::new() };
    let [mut values, mut addresses, mut ends, mut results]: [Vec<usize>; 4] = Default::default();
    while let Some(item) = block.next()? {
        let code = match item {
            Item::Block(inner) if inner.kind == CONSTANTS_BLOCK => constants.read(inner).map(|()| None)?,
            // The count of blocks, operand bundles and debug information.
            Item::Block(_) | Item::Record(1 | 33 | 35 | 55 | 60..=66) => None,
            Item::Record(code) => Some(code),
        };
        let Some(code) = code else { continue };
        let (next, first) = (constants.count() + results.len(), values.len());
        let mut record = Record { fields: &block.fields, next, values: &mut values, successors: None };
        let Some((operation, has_result)) = record.decode(code, types) else { return Ok(None) };
        let basic_block = body.successors.len();
        body.successors.extend(record.successors);
        let passed = &values[first + usize::from(operation == Operation::Call)..];
        addresses.extend(passed.iter().filter(|&&value| value < constants.count()));
        results.extend(has_result.then_some(ends.len()));
        ends.push(values.len());
        body.instructions.extend(keeps_body.then(|| Instruction {
            operation,
            block: basic_block,
            operands: Vec::new(),
        }));
    }

    let operand = |&value: &usize| -> Result<Operand> {
        Ok(match value.checked_sub(constants.count()) {
            Some(result) => results.get(result).map_or(Operand::Constant, |&position| Operand::Result(position)),
            None if parameters.contains(&value) => Operand::Parameter(value - parameters.start),
            None => constants.globals_in(&[value])?.first().map_or(Operand::Constant, |&first| Operand::Global(first)),
        })
    };
    let mut start = 0;
    for (instruction, &end) in body.instructions.iter_mut().zip(&ends) {
        instruction.operands =
            values[std::mem::replace(&mut start, end)..end].iter().map(operand).collect::<Result<_>>()?;
    }
    let count = body.successors.len();
    let is_sound = body
        .successors
        .iter()
        .flatten()
        .chain(body.instructions.last().map(|last| &last.block))
        .all(|&block| block < count);
    values.retain(|&value| value < constants.count());
    let (uses, addresses) = (constants.globals_in(&values)?, constants.globals_in(&addresses)?);
    Ok(Some(Function { uses, addresses, body: (keeps_body && is_sound).then_some(body) }))
}

struct Record<'a> {
    fields: &'a [u64],
    next: usize,
    values: &'a mut Vec<usize>,
    /// If it ends its block.
    successors: Option<Vec<usize>>,
}

impl Record<'_> {
    /// Also tells whether it has a result.
    fn decode(&mut self, code: u64, types: &Types) -> Option<(Operation, bool)> {
        const MASKING_OPCODES: [u64; 3] = [2, 10, 11];
        let unless_volatile = |plain, rest: &[u64]| if rest.last() == Some(&0) { plain } else { Operation::Effect };
        Some(match code {
            2 => {
                let masks = MASKING_OPCODES.contains(self.take("Tv")?.first()?);
                (if masks { Operation::Mask } else { Operation::Compute }, true)
            }
            3 => self.take("T").map(|_| (Operation::Address, true))?,
            26 | 56 | 58 => self.take("T").map(|_| (Operation::Compute, true))?,
            28 => self.take("Tv").map(|_| (Operation::Compute, true))?,
            6 | 27 => self.take("TT").map(|_| (Operation::Compute, true))?,
            7 | 8 => self.take("TvT").map(|_| (Operation::Compute, true))?,
            29 => self.take("TvT").map(|_| (Operation::Select, true))?,
            43 => self.take("--*").map(|_| (Operation::Address, true))?,
            16 => self.phi().map(|()| (Operation::Compute, true))?,
            19 => (Operation::Allocate, true),
            20 => (unless_volatile(Operation::Load, self.take("T")?), true),
            44 => (unless_volatile(Operation::Store, self.take("TT")?), false),
            41 => self.take("T").map(|_| (Operation::Effect, true))?,
            45 => self.take("TT").map(|_| (Operation::Effect, false))?,
            38 => self.take("Tv").map(|_| (Operation::Effect, true))?,
            59 => self.take("TT").map(|_| (Operation::Effect, true))?,
            46 => self.take("TTv").map(|_| (Operation::Effect, true))?,
            23 => self.take("-v").map(|_| (Operation::Effect, true))?,
            36 => (Operation::Effect, false),
            34 => (Operation::Call, self.call(types)?),
            10 | 11 | 12 | 15 => (self.terminator(code)?, false),
            _ => return None,
        })
    }

    /// `v` is a value, `T` one with a type if it points forward, `*` as many of those as there are, and `-` no value.
    /// Gives the fields that are left.
    fn take(&mut self, layout: &str) -> Option<&[u64]> {
        for letter in layout.bytes() {
            match letter {
                b'-' => self.fields = self.fields.get(1..)?,
                b'*' => {
                    while !self.fields.is_empty() {
                        self.take("T")?;
                    }
                }
                _ => {
                    let value = index((self.next as u64).wrapping_sub(*self.fields.first()?) & u64::from(u32::MAX));
                    self.values.push(value);
                    self.fields = self.fields.get(1 + usize::from(letter == b'T' && value >= self.next)..)?;
                }
            }
        }
        Some(self.fields)
    }

    /// A type, then pairs of a distance with its sign in the lowest bit, and a block.
    fn phi(&mut self) -> Option<()> {
        for &[signed, _] in self.fields.get(1..)?.as_chunks().0 {
            let distance = index(signed >> 1);
            self.values.push(if signed & 1 == 0 {
                self.next.checked_sub(distance)
            } else {
                self.next.checked_add(distance)
            }?);
        }
        Some(())
    }

    /// Attributes, convention, perhaps flags, the function's type, the callee, the arguments.
    fn call(&mut self, types: &Types) -> Option<bool> {
        let has_flags = self.fields.get(1)? >> 17 & 1 == 1;
        let signature = types.signature(*self.take(if has_flags { "---" } else { "--" })?.first()?).ok()?;
        self.take("-T")?;
        for &parameter in signature.parameters {
            self.take(if types.is_of_values(parameter) { "v" } else { "-" })?;
        }
        self.take("*").map(|_| signature.has_result)
    }

    fn terminator(&mut self, code: u64) -> Option<Operation> {
        let fields = self.fields;
        let (operation, layout, successors) = match (code, fields) {
            (10, _) => (Operation::Return, "*", Vec::new()),
            (11, &[only]) => (Operation::Branch, "", vec![only]),
            (11, &[one, other, _]) => (Operation::Branch, "--v", vec![one, other]),
            // A switch: type, condition, default, then pairs of a constant and a block.
            (12, _) => (Operation::Branch, "-v", fields.iter().skip(2).step_by(2).copied().collect()),
            (15, _) => (Operation::Branch, "", Vec::new()),
            _ => return None,
        };
        self.successors = Some(successors.into_iter().map(index).collect());
        self.take(layout).map(|_| operation)
    }
}
