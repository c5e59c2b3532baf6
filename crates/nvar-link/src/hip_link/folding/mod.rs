//! Tells which uses of undefined symbols survive LTO.
//!
//! Each module was optimised alone, so all that the link adds is what other modules show: a function's constant result,
//! an argument that is constant or unused, a constant's value. A use is firm if neither the way to it nor the need of
//! its result hangs on such knowledge alone. Nothing is evaluated, so the rest may well fail the link too.

mod flow;
mod sources;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use nvar_formats::bitcode::{GlobalKind, Operand, Operation};

use self::flow::Flows;
use self::sources::Sources;
use super::table::{Node, Table};

/// From the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    Doubtful,
    /// Some condition on the way mixes what the link shows with what only a run does.
    Likely,
    Certain,
}

/// A name that is absent is doubtful.
pub(super) fn judge<'a>(table: &Table<'a>, roots: &[Node]) -> HashMap<&'a [u8], Certainty> {
    let flows = Flows::new(table, roots);
    let firm = |certainty| {
        let mut walk = Walk {
            table,
            flows: &flows,
            certainty,
            entered: IndexMap::new(),
            pending: Vec::new(),
            firm: HashSet::new(),
        };
        roots.iter().for_each(|&root| walk.name(root, Entry::FROM_ANYWHERE));
        while let Some(node) = walk.pending.pop() {
            walk.visit(node);
        }
        walk.firm.into_iter().map(move |name| (name, certainty))
    };
    firm(Certainty::Likely).chain(firm(Certainty::Certain)).collect()
}

/// All that its firm calls ask of a function.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    /// The parameters that only a run tells.
    varying: Sources,
    needs_result: bool,
}

impl Entry {
    const FROM_ANYWHERE: Self = Self { varying: Sources::PARAMETERS, needs_result: true };
}

struct Walk<'w, 'a> {
    table: &'w Table<'a>,
    flows: &'w Flows<'w, 'a>,
    certainty: Certainty,
    entered: IndexMap<Node, Entry>,
    pending: Vec<Node>,
    firm: HashSet<&'a [u8]>,
}

impl Walk<'_, '_> {
    fn name(&mut self, node: Node, entry: Entry) {
        let Some(definition) = self.table.definition(node) else {
            let global = self.table.global(node);
            return self.firm.extend((!global.has_inline_copy).then_some(&global.name[..]));
        };
        let before = self.entered.get(&definition).copied();
        let joined = before.map_or(entry, |before| Entry {
            varying: before.varying | entry.varying,
            needs_result: before.needs_result || entry.needs_result,
        });
        if self.entered.insert(definition, joined) != Some(joined) {
            self.pending.push(definition);
        }
    }

    fn visit(&mut self, node: Node) {
        let (table, flows, entry) = (self.table, self.flows, self.entered[&node]);
        let Some(flow) = flows.of(node) else {
            let global = table.global(node);
            let is_data = matches!(global.kind, GlobalKind::Variable { .. } | GlobalKind::Alias);
            return global
                .uses
                .iter()
                .filter(|_| is_data)
                .for_each(|&used| self.name((node.0, used), Entry::FROM_ANYWHERE));
        };
        let is_strict = self.certainty == Certainty::Certain;
        let blocks = flow.firm_blocks(|condition| condition.is_open(entry.varying, is_strict));
        let needed = flows.needed(node, flow, entry.needs_result, &blocks);
        for (position, instruction) in
            flow.body.instructions.iter().enumerate().filter(|&(position, _)| needed.survives[position])
        {
            for (index, &operand) in instruction.operands.iter().enumerate() {
                let Operand::Global(global) = operand else { continue };
                let named = (node.0, global);
                if instruction.operation == Operation::Call && index == 0 {
                    let arguments =
                        instruction.operands[1..].iter().map(|&argument| flows.sources(node, flow, argument));
                    let varying = arguments.enumerate().filter(|(_, sources)| sources.varies(entry.varying));
                    let varying = varying.fold(Sources::NONE, |all, (index, _)| all | Sources::parameter(index));
                    self.name(named, Entry { varying, needs_result: needed.results[position] });
                    continue;
                }
                // A table that is only read at known places, or a vtable that only a local object has, may dissolve.
                let is_fixed = |definition| {
                    matches!(
                        table.global(definition).kind,
                        GlobalKind::Variable { is_fixed: true, .. } | GlobalKind::Function
                    )
                };
                let may_dissolve = match instruction.operation {
                    Operation::Load | Operation::Address => !flow.sources[position].varies(entry.varying),
                    Operation::Store => {
                        !flows.sources(node, flow, instruction.operands[0]).varies(entry.varying)
                            || flow.is_local_store(instruction)
                    }
                    Operation::Call => flows.callee(node, instruction).is_some(),
                    _ => false,
                };
                let stays = flow.is_unoptimised || !may_dissolve || !table.definition(named).is_some_and(is_fixed);
                if stays && flows.passes_on(node, flow, instruction, index) {
                    self.name(named, Entry::FROM_ANYWHERE);
                }
            }
        }
    }
}
