//! Reads the instructions of an LLVM function, in just enough detail to show what depends on what.
//!
//! LLVM numbers values in order: the module's values, the parameters, the function's constants, then the result of each
//! instruction. An operand is stored as its distance back from the next number. Most forward references are followed by
//! their type.

use super::constants::Constants;
use super::stream::{Block, Item, index};
use super::types::Types;
use crate::Result;

pub(super) const CONSTANTS_BLOCK: u64 = 11;

/// The instructions and the control-flow graph of a function.
pub struct Body {
    pub instructions: Vec<Instruction>,
    /// The successors of each basic block. Block 0 is the entry block.
    pub successors: Vec<Vec<usize>>,
}

/// One instruction, with the index of its basic block.
pub struct Instruction {
    pub operation: Operation,
    pub block: usize,
    pub operands: Vec<Operand>,
}

/// The classes of instruction that matter for constant folding and dead-code elimination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Compute,
    /// An `and`, `or` or `mul`, whose result one constant operand can decide.
    Mask,
    /// A `select`. The condition is the last operand.
    Select,
    /// A cast or a `getelementptr` of the first operand.
    Address,
    /// An `alloca`.
    Allocate,
    Load,
    /// A `store`. The operands are the address and then the value.
    Store,
    /// An instruction with a side effect, such as a volatile or atomic access.
    Effect,
    /// A `call`. The operands are the callee and then the arguments.
    Call,
    Return,
    /// A `br`, `switch` or `unreachable`. The operand, if there is one, selects the successor.
    Branch,
}

/// What an instruction's operand refers to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Constant,
    /// The global with this index, or a constant expression whose first global it is.
    Global(usize),
    Parameter(usize),
    /// The result of the instruction with this index.
    Result(usize),
}

/// What was read from one function block. `uses` lists the globals that the function refers to.
pub(super) struct FunctionBlock {
    pub(super) uses: Vec<usize>,
    /// The globals that the function uses other than as a callee.
    pub(super) addresses: Vec<usize>,
    pub(super) body: Option<Body>,
}

/// Reads a function block. Returns `None` at an unknown instruction, since later values can then not be numbered.
pub(super) fn read(
    mut block: Block,
    parameter_count: usize,
    (types, constants): (&Types, &mut Constants),
    keeps_body: bool,
) -> Result<Option<FunctionBlock>> {
    let parameters = constants.count()..constants.count() + parameter_count;
    constants.add_opaque(parameter_count)?;
    let mut body = Body { instructions: Vec::new(), successors: Vec::new() };
    let [mut values, mut addresses, mut ends, mut results]: [Vec<usize>; 4] = Default::default();
    while let Some(item) = block.next()? {
        let code = match item {
            Item::Block(inner) if inner.kind == CONSTANTS_BLOCK => constants.read(inner).map(|()| None)?,
            // Skip the count of basic blocks, operand bundles and debug information.
            Item::Block(_) | Item::Record(1 | 33 | 35 | 55 | 60..=66) => None,
            Item::Record(code) => Some(code),
        };
        let Some(code) = code else { continue };
        let (next, first) = (constants.count() + results.len(), values.len());
        let mut record = InstructionReader { fields: &block.fields, next, values: &mut values, successors: None };
        let Some((operation, has_result)) = record.decode(code, types) else { return Ok(None) };
        let basic_block = body.successors.len();
        body.successors.extend(record.successors);
        let passed = &values[first + usize::from(operation == Operation::Call)..];
        addresses.extend(passed.iter().filter(|&&value| value < constants.count()));
        if has_result {
            results.push(ends.len());
        }
        ends.push(values.len());
        if keeps_body {
            body.instructions.push(Instruction { operation, block: basic_block, operands: Vec::new() });
        }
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
    let is_valid = body
        .successors
        .iter()
        .flatten()
        .chain(body.instructions.last().map(|last| &last.block))
        .all(|&block| block < count);
    values.retain(|&value| value < constants.count());
    let (uses, addresses) = (constants.globals_in(&values)?, constants.globals_in(&addresses)?);
    Ok(Some(FunctionBlock { uses, addresses, body: (keeps_body && is_valid).then_some(body) }))
}

/// A cursor over the fields of one instruction. It appends the operands that it reads to `values`.
struct InstructionReader<'a> {
    fields: &'a [u64],
    next: usize,
    values: &'a mut Vec<usize>,
    /// The successor blocks, if the instruction is a terminator.
    successors: Option<Vec<usize>>,
}

impl InstructionReader<'_> {
    /// Reads the operands of the instruction `code`. Returns its class and whether it has a result.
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

    /// Consumes fields as `layout` describes them, and returns the remaining fields. `v` is a value, `T` is a value
    /// that is followed by a type if it is a forward reference, `*` is any number of `T`, and `-` is a field to skip.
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

    /// Reads a `phi`: a type, then pairs of a relative value (with its sign in the lowest bit) and a block.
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

    /// Reads a `call`: attributes, calling convention, optional flags, function type, callee and arguments. Returns
    /// whether the call has a result.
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
            // A `switch` has a type, a condition, a default block, then pairs of a constant and a block.
            (12, _) => (Operation::Branch, "-v", fields.iter().skip(2).step_by(2).copied().collect()),
            (15, _) => (Operation::Branch, "", Vec::new()),
            _ => return None,
        };
        self.successors = Some(successors.into_iter().map(index).collect());
        self.take(layout).map(|_| operation)
    }
}
