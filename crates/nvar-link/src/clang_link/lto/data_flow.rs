//! Analyses each function for `folding`: what its values depend on, and which blocks and instructions must survive.

use std::ops::{BitOr, BitOrAssign};

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use index_vec::{IndexVec, define_index_type, index_vec};
use nvar_formats::bitcode::{Body, GlobalKind, Instruction, Operand, Operation};
use nvar_input::supplied;
use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};

use super::symbols::{GlobalId, SymbolTable};

/// Each pass carries values around one more level of loops. Stopping early only makes more references `Unlikely`.
const MAX_PASSES: usize = 6;

define_index_type! {
    /// Identifies an instruction within its function, and the value that it produces.
    pub(super) struct InstructionId = usize;
}
define_index_type! {
    /// Identifies a basic block within its function.
    pub(super) struct BlockId = usize;
}

/// The set of things that a value depends on. A value with an empty set depends only on constants of its own module,
/// which the compiler has already folded as far as it can.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Sources(u64);

impl Sources {
    pub(super) const NONE: Self = Self(0);
    /// Something that is known only at run time.
    const RUN_TIME: Self = Self(1);
    /// Something that LTO can learn from another function or from a constant.
    const LINK_TIME: Self = Self(2);
    pub(super) const PARAMETERS: Self = Self(!3);

    /// The parameters from the 62nd on share one bit.
    pub(super) fn parameter(index: usize) -> Self {
        Self(4 << index.min(61))
    }

    fn union(all: &[Self]) -> Self {
        all.iter().fold(Self::NONE, |union, &each| union | each)
    }

    fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether the value depends on run-time values, given the parameters that do.
    pub(super) fn varies(self, varying: Self) -> bool {
        self.intersects(Self::RUN_TIME | varying)
    }

    /// Whether LTO leaves a condition undecided. In strict mode, LTO must learn nothing at all about the condition.
    /// Otherwise it is enough that the condition also depends on a run-time value.
    pub(super) fn is_undecided(self, varying: Self, is_strict: bool) -> bool {
        self.0 & !(Self::RUN_TIME | varying).0 == 0 || !is_strict && self.varies(varying)
    }
}

impl BitOr for Sources {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Sources {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// The analysis of one function.
pub(super) struct FunctionFlow<'a> {
    id: GlobalId,
    body: &'a Body,
    pub(super) is_unoptimised: bool,
    /// What each result depends on. For an `alloca`, this covers everything that is stored in it.
    pub(super) sources: IndexVec<InstructionId, Sources>,
    /// The `alloca` that each result points into.
    allocas: IndexVec<InstructionId, Option<InstructionId>>,
    /// Whether any instruction uses each result.
    has_user: IndexVec<InstructionId, bool>,
    /// The immediate post-dominator of each block: the nearest block on every path from it to a return.
    post_dominators: IndexVec<BlockId, Option<BlockId>>,
    /// What the branch at the end of each block depends on.
    conditions: IndexVec<BlockId, Sources>,
    result: Sources,
    has_effects: bool,
    used_parameters: Sources,
}

/// The result of dead code elimination within one function.
pub(super) struct LiveInstructions {
    pub(super) survives: IndexVec<InstructionId, bool>,
    pub(super) is_result_used: IndexVec<InstructionId, bool>,
}

/// The analyses of all the functions that the roots refer to.
pub(super) struct DataFlow<'t, 'a> {
    table: &'t SymbolTable<'a>,
    functions: HashMap<GlobalId, FunctionFlow<'a>>,
}

impl<'t, 'a> DataFlow<'t, 'a> {
    /// Analyses callees before their callers. Within a recursion, a callee that is not yet analysed is assumed to
    /// return a run-time value and to use all its arguments.
    pub(super) fn new(table: &'t SymbolTable<'a>, roots: &[GlobalId]) -> Self {
        let mut flows = Self { table, functions: HashMap::new() };
        let mut pending = Vec::from_iter(roots.iter().map(|&root| (root, false)));
        let mut seen = HashSet::new();
        while let Some((id, are_callees_done)) = pending.pop() {
            if are_callees_done {
                if let Some(flow) = flows.analyse(id) {
                    flows.functions.insert(id, flow);
                }
            } else if seen.insert(id) {
                pending.push((id, true));
                pending.extend(table.used_definitions(id).map(|callee| (callee, false)));
            }
        }
        flows
    }

    pub(super) fn of(&self, id: GlobalId) -> Option<&FunctionFlow<'a>> {
        self.functions.get(&id)
    }

    /// Returns the analysis of the function that an instruction calls directly.
    pub(super) fn callee(&self, flow: &FunctionFlow, call: &Instruction) -> Option<&FunctionFlow<'a>> {
        let Some(&Operand::Global(callee)) = call.operands.first() else { return None };
        // OpenMP's runtime runs each function that it is given, and its results are known only at run time.
        let definition = self.table.definition(flow.id.sibling(callee))?;
        self.of(definition).filter(|_| !supplied::by_openmp_device_runtime(&self.table[definition].name))
    }

    pub(super) fn sources(&self, flow: &FunctionFlow, operand: Operand) -> Sources {
        match operand {
            Operand::Constant => Sources::NONE,
            Operand::Parameter(index) => Sources::parameter(index),
            Operand::Result(producer) => flow.sources[InstructionId::new(producer)],
            Operand::Global(global) => {
                match self.table.definition(flow.id.sibling(global)).map(|id| self.table[id].kind) {
                    Some(GlobalKind::Variable { is_fixed: false, .. }) | None => Sources::RUN_TIME,
                    Some(_) => Sources::LINK_TIME,
                }
            }
        }
    }

    /// Whether a surviving instruction keeps the operand at `index`. LTO removes an argument that the callee ignores.
    pub(super) fn keeps_operand(&self, flow: &FunctionFlow, instruction: &Instruction, index: usize) -> bool {
        if instruction.operation != Operation::Call || flow.is_unoptimised || index == 0 {
            return true;
        }
        self.callee(flow, instruction)
            .is_none_or(|callee| callee.used_parameters.intersects(Sources::parameter(index - 1)))
    }

    /// Eliminates dead code, by working backwards from the side effects in the surviving blocks.
    pub(super) fn live_instructions(
        &self,
        flow: &FunctionFlow,
        uses_result: bool,
        blocks: &IndexVec<BlockId, bool>,
    ) -> LiveInstructions {
        let mut live = LiveInstructions {
            survives: index_vec![false; flow.sources.len()],
            is_result_used: index_vec![flow.is_unoptimised; flow.sources.len()],
        };
        // A store to an `alloca` survives only if the `alloca` does.
        let mut stores: HashMap<InstructionId, Vec<InstructionId>> = HashMap::new();
        let mut pending = Vec::new();
        for (at, instruction) in flow.instructions().filter(|(_, instruction)| blocks[block_of(instruction)]) {
            let is_root = match instruction.operation {
                Operation::Return => uses_result,
                Operation::Branch => true,
                _ => self.has_effect(flow, at),
            };
            if is_root || flow.is_unoptimised {
                pending.push(at);
            }
            if instruction.operation == Operation::Store
                && let Some(alloca) = flow.alloca_of(instruction.operands[0])
            {
                stores.entry(alloca).or_default().push(at);
            }
        }
        while let Some(at) = pending.pop() {
            let instruction = flow.instruction(at);
            if !blocks[block_of(instruction)] || std::mem::replace(&mut live.survives[at], true) {
                continue;
            }
            pending.extend(stores.remove(&at).into_iter().flatten());
            for (index, &operand) in instruction.operands.iter().enumerate() {
                if let Some(producer) = producer_of(operand)
                    && self.keeps_operand(flow, instruction, index)
                {
                    live.is_result_used[producer] = true;
                    pending.push(producer);
                }
            }
        }
        live
    }

    fn has_effect(&self, flow: &FunctionFlow, at: InstructionId) -> bool {
        let instruction = flow.instruction(at);
        match (instruction.operation, instruction.operands.first()) {
            (Operation::Call, _) if let Some(callee) = self.callee(flow, instruction) => callee.has_effects,
            (Operation::Call, Some(&Operand::Global(callee))) => {
                let callee = &self.table[flow.id.sibling(callee)];
                let is_hint = ["lifetime", "dbg", "assume", "experimental"]
                    .iter()
                    .any(|kind| callee.name.strip_prefix(b"llvm.").is_some_and(|name| name.starts_with_str(kind)));
                // An unused call must have an effect, or the compiler would have removed it.
                !(is_hint || callee.will_return && flow.has_user[at])
            }
            (Operation::Store, _) => !flow.is_local_store(instruction),
            (operation, _) => matches!(operation, Operation::Call | Operation::Effect),
        }
    }

    /// Returns `None` for a global that has no instructions.
    fn analyse(&self, id: GlobalId) -> Option<FunctionFlow<'a>> {
        let global = self.table.global_with_body(id)?;
        let body = global.body.as_ref().filter(|body| !body.successors.is_empty())?;
        let mut flow = FunctionFlow::new(id, body, global.is_unoptimised);
        for _ in 0..MAX_PASSES {
            let before = flow.sources.clone();
            for at in before.indices() {
                self.propagate(&mut flow, at);
            }
            if flow.sources == before {
                break;
            }
        }
        let live = self.live_instructions(&flow, true, &index_vec![true; body.successors.len()]);
        flow.has_effects = flow.is_unoptimised || flow.sources.indices().any(|at| self.has_effect(&flow, at));
        for (at, instruction) in flow.instructions() {
            match instruction.operation {
                Operation::Return => flow.result |= flow.sources[at],
                Operation::Branch => flow.conditions[block_of(instruction)] = flow.sources[at],
                _ => {}
            }
            for (index, &operand) in instruction.operands.iter().enumerate() {
                if let Operand::Parameter(parameter) = operand
                    && live.survives[at]
                    && self.keeps_operand(&flow, instruction, index)
                {
                    flow.used_parameters |= Sources::parameter(parameter);
                }
            }
        }
        // A result that branches select among constants depends on the branches' conditions.
        flow.result |= Sources::union(&flow.conditions.raw);
        Some(flow)
    }

    /// Updates what one instruction's result depends on, from its operands.
    fn propagate(&self, flow: &mut FunctionFlow, at: InstructionId) {
        let instruction = flow.instruction(at);
        let operands = Vec::from_iter(instruction.operands.iter().map(|&operand| self.sources(flow, operand)));
        let has_link_time_operand = operands.contains(&Sources::LINK_TIME);
        flow.sources[at] = match (instruction.operation, instruction.operands.first()) {
            (Operation::Allocate, _) => return,
            (Operation::Mask, _) if has_link_time_operand => Sources::LINK_TIME,
            // The condition is the last operand. `a && b` is a selection between `b` and a constant.
            (Operation::Select, _)
                if operands.last() == Some(&Sources::LINK_TIME)
                    || has_link_time_operand && operands.contains(&Sources::NONE) =>
            {
                Sources::LINK_TIME
            }
            (Operation::Call, _) if let Some(callee) = self.callee(flow, instruction) => {
                let mut result = Sources::LINK_TIME;
                if callee.result.intersects(Sources::RUN_TIME) {
                    result |= Sources::RUN_TIME;
                }
                for (parameter, &argument) in operands[1..].iter().enumerate() {
                    if callee.result.intersects(Sources::parameter(parameter)) {
                        result |= argument;
                    }
                }
                result
            }
            // An intrinsic with arguments computes from them. One without reads the thread's position in the grid.
            (Operation::Call, Some(&Operand::Global(callee)))
                if operands.len() > 1 && self.is_generic_intrinsic(flow.id.sibling(callee)) =>
            {
                Sources::union(&operands[1..])
            }
            (Operation::Call | Operation::Effect, _) => Sources::RUN_TIME,
            _ => Sources::union(&operands),
        };
        // Such an instruction may write any of its operands into any `alloca` whose address it is given.
        if matches!(instruction.operation, Operation::Store | Operation::Call | Operation::Effect) {
            let values = operands.iter().skip(usize::from(instruction.operation == Operation::Call));
            let written = values.fold(flow.sources[at], |all, &each| all | each);
            for &operand in &instruction.operands {
                if let Some(alloca) = flow.alloca_of(operand) {
                    flow.sources[alloca] |= written;
                }
            }
        }
    }

    fn is_generic_intrinsic(&self, callee: GlobalId) -> bool {
        self.table[callee].name.strip_prefix(b"llvm.").is_some_and(|name| !name.starts_with(b"amdgcn."))
    }
}

impl<'a> FunctionFlow<'a> {
    fn new(id: GlobalId, body: &'a Body, is_unoptimised: bool) -> Self {
        let count = body.instructions.len();
        let mut flow = Self {
            id,
            body,
            is_unoptimised,
            sources: index_vec![Sources::NONE; count],
            allocas: index_vec![None; count],
            has_user: index_vec![false; count],
            post_dominators: post_dominators(body),
            conditions: index_vec![Sources::NONE; body.successors.len()],
            result: Sources::NONE,
            has_effects: false,
            used_parameters: Sources::NONE,
        };
        for (at, instruction) in flow.instructions() {
            flow.allocas[at] = match instruction.operation {
                Operation::Allocate => Some(at),
                Operation::Address => instruction.operands.first().and_then(|&base| flow.alloca_of(base)),
                _ => None,
            };
            for producer in instruction.operands.iter().copied().filter_map(producer_of) {
                flow.has_user[producer] = true;
            }
        }
        flow
    }

    pub(super) fn instructions(&self) -> impl Iterator<Item = (InstructionId, &'a Instruction)> + use<'a> {
        self.sources.indices().zip(&self.body.instructions)
    }

    fn instruction(&self, at: InstructionId) -> &'a Instruction {
        &self.body.instructions[at.index()]
    }

    fn alloca_of(&self, pointer: Operand) -> Option<InstructionId> {
        self.allocas[producer_of(pointer)?]
    }

    pub(super) fn is_local_store(&self, instruction: &Instruction) -> bool {
        instruction.operation == Operation::Store && self.alloca_of(instruction.operands[0]).is_some()
    }

    /// Returns the blocks that survive whichever way LTO decides the conditions that it can decide.
    pub(super) fn surviving_blocks(&self, is_undecided: impl Fn(Sources) -> bool) -> IndexVec<BlockId, bool> {
        let mut survives = index_vec![false; self.conditions.len()];
        let mut pending = vec![BlockId::new(0)];
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut survives[block], true) {
                pending.extend(self.post_dominators[block]);
                if is_undecided(self.conditions[block]) {
                    pending.extend(self.body.successors[block.index()].iter().copied().map(BlockId::new));
                }
            }
        }
        survives
    }
}

fn block_of(instruction: &Instruction) -> BlockId {
    BlockId::new(instruction.block)
}

fn producer_of(operand: Operand) -> Option<InstructionId> {
    if let Operand::Result(position) = operand { Some(InstructionId::new(position)) } else { None }
}

/// Paths that end in a trap are ignored, so that the code after an assertion survives whenever the assertion does.
fn post_dominators(body: &Body) -> IndexVec<BlockId, Option<BlockId>> {
    let exit = body.successors.len();
    let returns =
        body.instructions.iter().filter(|each| each.operation == Operation::Return).map(|each| (exit, each.block));
    let edges = body.successors.iter().enumerate().flat_map(|(from, all)| all.iter().map(move |&to| (to, from)));
    let reversed = DiGraph::<(), (), usize>::from_edges(edges.chain(returns).chain([(exit, exit)]));
    let found = dominators::simple_fast(&reversed, NodeIndex::new(exit));
    let immediate = |block| found.immediate_dominator(NodeIndex::new(block)).map(NodeIndex::index);
    (0..exit).map(|block| immediate(block).filter(|&dominator| dominator != exit).map(BlockId::new)).collect()
}
