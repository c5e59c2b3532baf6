//! Estimates which references to undefined symbols survive link-time optimisation.
//!
//! Each module was already optimised alone, so LTO can only add what other modules reveal: a function's constant result,
//! a constant or unused argument, or the value of a constant. A reference survives unless the path to it, or the use of
//! its result, depends on such facts alone. Nothing is evaluated, so the other references may fail the link too.

use hashbrown::{HashMap, HashSet};
use nvar_formats::bitcode::{GlobalKind, Instruction, Operand, Operation};

use super::data_flow::{DataFlow, FunctionFlow, InstructionId, Sources};
use super::symbols::{GlobalId, SymbolTable};

/// How sure it is that some reference to an undefined symbol survives LTO.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Certainty {
    /// Every reference depends on something that LTO may decide.
    Unlikely,
    /// A condition on the path to the reference mixes facts from other modules with run-time values.
    Likely,
    Certain,
}

/// What is likely to be left after LTO.
pub(super) struct Surviving<'a> {
    /// The certainty for each undefined name. A name that is absent is `Unlikely`.
    pub(super) undefined: HashMap<&'a [u8], Certainty>,
    pub(super) definitions: HashSet<GlobalId>,
}

pub(super) fn surviving<'a>(table: &SymbolTable<'a>, roots: &[GlobalId]) -> Surviving<'a> {
    let flows = DataFlow::new(table, roots);
    let mut surviving = Surviving { undefined: HashMap::new(), definitions: HashSet::new() };
    for certainty in [Certainty::Likely, Certainty::Certain] {
        let mut walk = Walk {
            table,
            flows: &flows,
            is_strict: certainty == Certainty::Certain,
            contexts: HashMap::new(),
            pending: Vec::new(),
            undefined: HashSet::new(),
        };
        for &root in roots {
            walk.refer_to(root, CallContext::UNKNOWN);
        }
        while let Some(id) = walk.pending.pop() {
            walk.visit(id);
        }
        surviving.undefined.extend(walk.undefined.into_iter().map(|name| (name, certainty)));
        surviving.definitions.extend(walk.contexts.into_keys());
    }
    surviving
}

/// What the surviving calls of a function require of it, taken together.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CallContext {
    /// The parameters whose values are known only at run time.
    varying: Sources,
    uses_result: bool,
}

impl CallContext {
    /// The context of a root, or of a function whose address escapes.
    const UNKNOWN: Self = Self { varying: Sources::PARAMETERS, uses_result: true };
}

/// Follows the references that survive, from the roots.
struct Walk<'w, 'a> {
    table: &'w SymbolTable<'a>,
    flows: &'w DataFlow<'w, 'a>,
    /// See `Sources::is_undecided`.
    is_strict: bool,
    contexts: HashMap<GlobalId, CallContext>,
    pending: Vec<GlobalId>,
    undefined: HashSet<&'a [u8]>,
}

impl Walk<'_, '_> {
    /// Records a surviving reference. A definition is visited again whenever its context widens.
    fn refer_to(&mut self, id: GlobalId, context: CallContext) {
        let Some(definition) = self.table.definition(id) else {
            let global = self.table.global(id);
            // The optimiser can inline an `available_externally` body, which removes the reference.
            if !global.has_inline_copy || global.kind != GlobalKind::Function {
                self.undefined.insert(&global.name);
            }
            return;
        };
        let joined = self.contexts.get(&definition).map_or(context, |earlier| CallContext {
            varying: earlier.varying | context.varying,
            uses_result: earlier.uses_result || context.uses_result,
        });
        if self.contexts.insert(definition, joined) != Some(joined) {
            self.pending.push(definition);
        }
    }

    fn visit(&mut self, id: GlobalId) {
        let (table, flows, context) = (self.table, self.flows, self.contexts[&id]);
        let Some(flow) = flows.of(id) else {
            if matches!(table[id].kind, GlobalKind::Variable { .. } | GlobalKind::Alias) {
                for used in table.uses(id) {
                    self.refer_to(used, CallContext::UNKNOWN);
                }
            }
            return;
        };
        let blocks = flow.surviving_blocks(|condition| condition.is_undecided(context.varying, self.is_strict));
        let live = flows.live_instructions(flow, context.uses_result, &blocks);
        for (at, instruction) in flow.instructions().filter(|&(at, _)| live.survives[at]) {
            for (index, &operand) in instruction.operands.iter().enumerate() {
                let Operand::Global(position) = operand else { continue };
                let used = id.sibling(position);
                if instruction.operation == Operation::Call && index == 0 {
                    let mut varying = Sources::NONE;
                    for (parameter, &argument) in instruction.operands[1..].iter().enumerate() {
                        if flows.sources(flow, argument).varies(context.varying) {
                            varying |= Sources::parameter(parameter);
                        }
                    }
                    self.refer_to(used, CallContext { varying, uses_result: live.is_result_used[at] });
                } else if !self.may_fold(flow, at, instruction, used, context)
                    && flows.keeps_operand(flow, instruction, index)
                {
                    self.refer_to(used, CallContext::UNKNOWN);
                }
            }
        }
    }

    /// Whether LTO may remove an instruction's reference to a function or a constant. That happens to a table that is
    /// read only at known offsets, and to a vtable that only a local object has.
    fn may_fold(
        &self,
        flow: &FunctionFlow,
        at: InstructionId,
        instruction: &Instruction,
        used: GlobalId,
        context: CallContext,
    ) -> bool {
        let is_constant = |definition: GlobalId| {
            matches!(self.table[definition].kind, GlobalKind::Variable { is_fixed: true, .. } | GlobalKind::Function)
        };
        let is_foldable_use = match instruction.operation {
            Operation::Load | Operation::Address => !flow.sources[at].varies(context.varying),
            Operation::Store => {
                !self.flows.sources(flow, instruction.operands[0]).varies(context.varying)
                    || flow.is_local_store(instruction)
            }
            Operation::Call => self.flows.callee(flow, instruction).is_some(),
            _ => false,
        };
        !flow.is_unoptimised
            && is_foldable_use
            && self.table.definition(used).map_or(self.table[used].has_inline_copy, is_constant)
    }
}
