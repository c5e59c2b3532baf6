//! Within each function: what each value is made from, which blocks must stay, and which instructions.

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use nvar_formats::bitcode::{Body, GlobalKind, Instruction, Operand, Operation};
use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};

use super::sources::Sources;
use crate::hip_link::table::{Node, Table};

/// A pass carries values round one more level of loops. To stop early only makes more uses doubtful.
const MAX_PASSES: usize = 6;

pub(super) struct Flow<'a> {
    pub(super) body: &'a Body,
    pub(super) is_unoptimised: bool,
    /// By instruction. Those of local memory are of all that is put there.
    pub(super) sources: Vec<Sources>,
    /// By instruction, the local memory that its result points into.
    memory: Vec<Option<usize>>,
    /// By instruction, whether any other uses its result.
    is_used: Vec<bool>,
    /// By block, the nearest that all ways from it to a return pass.
    rejoins_at: Vec<Option<usize>>,
    /// By block.
    conditions: Vec<Sources>,
    result: Sources,
    has_effects: bool,
    used_parameters: Sources,
}

/// Both by instruction.
pub(super) struct Needed {
    pub(super) survives: Vec<bool>,
    pub(super) results: Vec<bool>,
}

pub(super) struct Flows<'t, 'a> {
    table: &'t Table<'a>,
    known: HashMap<Node, Flow<'a>>,
}

impl<'t, 'a> Flows<'t, 'a> {
    /// Callees go first. Within a recursion, one that is not yet known is taken to vary and to use everything.
    pub(super) fn new(table: &'t Table<'a>, roots: &[Node]) -> Self {
        let mut flows = Self { table, known: HashMap::new() };
        let mut pending = Vec::from_iter(roots.iter().map(|&root| (root, false)));
        let mut seen = HashSet::new();
        while let Some((node, is_ready)) = pending.pop() {
            if is_ready {
                let flow = flows.analyse(node);
                flows.known.extend(flow.map(|flow| (node, flow)));
            } else if seen.insert(node) {
                pending.push((node, true));
                let callees = table.global(node).uses.iter().filter_map(|&used| table.definition((node.0, used)));
                pending.extend(callees.map(|callee| (callee, false)));
            }
        }
        flows
    }

    pub(super) fn of(&self, node: Node) -> Option<&Flow<'a>> {
        self.known.get(&node)
    }

    pub(super) fn callee(&self, (module, _): Node, call: &Instruction) -> Option<&Flow<'a>> {
        let Some(&Operand::Global(callee)) = call.operands.first() else { return None };
        self.of(self.table.definition((module, callee))?)
    }

    pub(super) fn sources(&self, (module, _): Node, flow: &Flow, operand: Operand) -> Sources {
        match operand {
            Operand::Constant => Sources::NONE,
            Operand::Parameter(index) => Sources::parameter(index),
            Operand::Result(position) => flow.sources[position],
            Operand::Global(global) => {
                match self.table.definition((module, global)).map(|node| self.table.global(node).kind) {
                    Some(GlobalKind::Variable { is_fixed: false, .. }) | None => Sources::RUN,
                    Some(_) => Sources::LINK,
                }
            }
        }
    }

    /// Whether an instruction that survives keeps this operand: a callee may ignore an argument.
    pub(super) fn passes_on(&self, node: Node, flow: &Flow, instruction: &Instruction, index: usize) -> bool {
        let callee =
            self.callee(node, instruction).filter(|_| instruction.operation == Operation::Call && !flow.is_unoptimised);
        callee
            .zip(index.checked_sub(1))
            .is_none_or(|(callee, argument)| callee.used_parameters.meets(Sources::parameter(argument)))
    }

    /// Works back from the effects in these blocks.
    pub(super) fn needed(&self, node: Node, flow: &Flow, needs_result: bool, blocks: &[bool]) -> Needed {
        let instructions = &flow.body.instructions;
        let mut needed = Needed {
            survives: vec![false; instructions.len()],
            results: vec![flow.is_unoptimised; instructions.len()],
        };
        let mut stores: HashMap<usize, Vec<usize>> = HashMap::new();
        let mut pending = Vec::new();
        for (position, instruction) in instructions.iter().enumerate().filter(|(_, each)| blocks[each.block]) {
            let is_root = match instruction.operation {
                Operation::Return => needs_result,
                Operation::Branch => true,
                _ => self.has_effect(node, flow, position),
            };
            pending.extend((is_root || flow.is_unoptimised).then_some(position));
            if flow.is_local_store(instruction) {
                stores.entry(flow.memory_of(instruction.operands[0]).unwrap_or(position)).or_default().push(position);
            }
        }
        while let Some(position) = pending.pop() {
            let instruction = &instructions[position];
            if !blocks[instruction.block] || std::mem::replace(&mut needed.survives[position], true) {
                continue;
            }
            pending.extend(stores.remove(&position).into_iter().flatten());
            for (index, &operand) in instruction.operands.iter().enumerate() {
                if let Operand::Result(source) = operand
                    && self.passes_on(node, flow, instruction, index)
                {
                    needed.results[source] = true;
                    pending.push(source);
                }
            }
        }
        needed
    }

    fn has_effect(&self, node: Node, flow: &Flow, position: usize) -> bool {
        let instruction = &flow.body.instructions[position];
        match (instruction.operation, instruction.operands.first()) {
            (Operation::Call, _) if let Some(callee) = self.callee(node, instruction) => callee.has_effects,
            (Operation::Call, Some(&Operand::Global(callee))) => {
                let callee = self.table.global((node.0, callee));
                let is_hint = ["lifetime", "dbg", "assume", "experimental"]
                    .iter()
                    .any(|kind| callee.name.strip_prefix(b"llvm.").is_some_and(|name| name.starts_with_str(kind)));
                // The compiler would have dropped a call that has neither an effect nor a use.
                !(is_hint || callee.will_return && flow.is_used[position])
            }
            (Operation::Store, _) => !flow.is_local_store(instruction),
            (operation, _) => matches!(operation, Operation::Call | Operation::Effect),
        }
    }

    fn analyse(&self, node: Node) -> Option<Flow<'a>> {
        let share = self.table.modules[node.0].share;
        let global = share.object.bitcode(share.image, true).ok()?.globals.get(node.1)?;
        let mut flow =
            Flow::new(global.body.as_ref().filter(|body| !body.successors.is_empty())?, global.is_unoptimised);
        for _ in 0..MAX_PASSES {
            let before = flow.sources.clone();
            (0..before.len()).for_each(|position| self.propagate(node, &mut flow, position));
            if flow.sources == before {
                break;
            }
        }
        let needed = self.needed(node, &flow, true, &vec![true; flow.conditions.len()]);
        flow.has_effects =
            flow.is_unoptimised || (0..flow.sources.len()).any(|position| self.has_effect(node, &flow, position));
        for (position, instruction) in flow.body.instructions.iter().enumerate() {
            match instruction.operation {
                Operation::Return => flow.result = flow.result | flow.sources[position],
                Operation::Branch => flow.conditions[instruction.block] = flow.sources[position],
                _ => {}
            }
            for (index, &operand) in instruction.operands.iter().enumerate().filter(|_| needed.survives[position]) {
                if let Operand::Parameter(parameter) = operand
                    && self.passes_on(node, &flow, instruction, index)
                {
                    flow.used_parameters = flow.used_parameters | Sources::parameter(parameter);
                }
            }
        }
        // A result that is chosen among constants is made of the conditions.
        flow.result = flow.conditions.iter().fold(flow.result, |all, &condition| all | condition);
        Some(flow)
    }

    fn propagate(&self, node: Node, flow: &mut Flow, position: usize) {
        let instruction = &flow.body.instructions[position];
        let operands = Vec::from_iter(instruction.operands.iter().map(|&operand| self.sources(node, flow, operand)));
        let all = operands.iter().fold(Sources::NONE, |all, &each| all | each);
        flow.sources[position] = match (instruction.operation, instruction.operands.first()) {
            (Operation::Allocate, _) => return,
            (Operation::Mask, _) if operands.contains(&Sources::LINK) => Sources::LINK,
            // `a && b` is a selection between b and a constant.
            (Operation::Select, _)
                if operands.last() == Some(&Sources::LINK)
                    || operands.contains(&Sources::LINK) && operands.contains(&Sources::NONE) =>
            {
                Sources::LINK
            }
            (Operation::Call, _) if let Some(callee) = self.callee(node, instruction) => {
                let passed = operands[1..]
                    .iter()
                    .enumerate()
                    .filter(|&(index, _)| callee.result.meets(Sources::parameter(index)));
                let own = if callee.result.meets(Sources::RUN) { Sources::RUN } else { Sources::NONE };
                passed.fold(own | Sources::LINK, |all, (_, &each)| all | each)
            }
            // An intrinsic with arguments computes; one without reads a thread's place in the grid.
            (Operation::Call, Some(&Operand::Global(callee)))
                if operands.len() > 1 && self.is_arithmetic((node.0, callee)) =>
            {
                operands[1..].iter().fold(Sources::NONE, |all, &each| all | each)
            }
            (Operation::Call | Operation::Effect, _) => Sources::RUN,
            _ => all,
        };
        if matches!(instruction.operation, Operation::Store | Operation::Call | Operation::Effect) {
            let callee = usize::from(instruction.operation == Operation::Call);
            let written = operands.iter().skip(callee).fold(flow.sources[position], |all, &each| all | each);
            for &operand in &instruction.operands {
                if let Some(memory) = flow.memory_of(operand) {
                    flow.sources[memory] = flow.sources[memory] | written;
                }
            }
        }
    }

    fn is_arithmetic(&self, callee: Node) -> bool {
        self.table.global(callee).name.strip_prefix(b"llvm.").is_some_and(|name| !name.starts_with(b"amdgcn."))
    }
}

impl<'a> Flow<'a> {
    fn new(body: &'a Body, is_unoptimised: bool) -> Self {
        let count = body.instructions.len();
        let mut flow = Self {
            body,
            is_unoptimised,
            sources: vec![Sources::NONE; count],
            memory: vec![None; count],
            is_used: vec![false; count],
            rejoins_at: post_dominators(body),
            conditions: vec![Sources::NONE; body.successors.len()],
            result: Sources::NONE,
            has_effects: false,
            used_parameters: Sources::NONE,
        };
        for (position, instruction) in body.instructions.iter().enumerate() {
            flow.memory[position] = match instruction.operation {
                Operation::Allocate => Some(position),
                Operation::Address => instruction.operands.first().and_then(|&base| flow.memory_of(base)),
                _ => None,
            };
            for operand in &instruction.operands {
                if let Operand::Result(source) = *operand {
                    flow.is_used[source] = true;
                }
            }
        }
        flow
    }

    fn memory_of(&self, pointer: Operand) -> Option<usize> {
        if let Operand::Result(position) = pointer { self.memory[position] } else { None }
    }

    pub(super) fn is_local_store(&self, instruction: &Instruction) -> bool {
        instruction.operation == Operation::Store && self.memory_of(instruction.operands[0]).is_some()
    }

    /// Those that stay however the link decides the conditions that are not open.
    pub(super) fn firm_blocks(&self, is_open: impl Fn(Sources) -> bool) -> Vec<bool> {
        let mut firm = vec![false; self.conditions.len()];
        let mut pending = vec![0];
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut firm[block], true) {
                pending.extend(self.rejoins_at[block]);
                pending.extend(self.body.successors[block].iter().filter(|_| is_open(self.conditions[block])));
            }
        }
        firm
    }
}

/// A way that ends in a trap does not count, so that what follows an assertion is as firm as the assertion.
fn post_dominators(body: &Body) -> Vec<Option<usize>> {
    let exit = body.successors.len();
    let returns =
        body.instructions.iter().filter(|each| each.operation == Operation::Return).map(|each| (exit, each.block));
    let edges = body.successors.iter().enumerate().flat_map(|(from, all)| all.iter().map(move |&to| (to, from)));
    let backwards = DiGraph::<(), (), usize>::from_edges(edges.chain(returns).chain([(exit, exit)]));
    let found = dominators::simple_fast(&backwards, NodeIndex::new(exit));
    (0..exit)
        .map(|block| found.immediate_dominator(NodeIndex::new(block)).map(NodeIndex::index).filter(|&at| at != exit))
        .collect()
}
