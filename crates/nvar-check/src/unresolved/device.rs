//! Finds the device symbols that a set of modules leaves undefined, target by target.
//!
//! A reference counts even if no kernel reaches it, since a library's kernels may be its users'.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::ModuleId;
use nvar_gpu::InputModule;
use nvar_gpu::images::MAX_TARGETS;
use nvar_input::{AtLocation, InputError, Location, Reference, Symbol, UndefinedDeviceSymbol, Unknown};

use super::graph::{Graph, Node, code_for, is_supplied};
use crate::outcome::Outcome;

/// Adds the device side to `outcome`. All modules define; only those that `awaits_link` count as
/// users, each for its own targets. `unlinked` are the modules whose host code asks for a device link.
pub(super) fn add_undefined(
    modules: &[InputModule],
    awaits_link: impl Fn(&InputModule) -> bool,
    unlinked: &HashSet<ModuleId>,
    outcome: &mut Outcome,
) -> Result<(), InputError> {
    let own_targets = |module: &InputModule| if awaits_link(module) { module.own_targets() } else { Vec::new() };
    let own_targets: Vec<_> = modules.iter().map(own_targets).collect();
    let is_unlinked = |position: &usize| modules[*position].id.as_ref().is_some_and(|id| unlinked.contains(id));
    let mut needs: IndexMap<Symbol, UndefinedDeviceSymbol> = IndexMap::new();
    let mut opaque: IndexMap<&Location, IndexSet<Symbol>> = IndexMap::new();
    for target in distinct_targets(modules, &own_targets)? {
        let code = code_for(modules, target)?;
        let unread: Vec<_> = (0..modules.len()).filter(|&position| code[position].is_none()).collect();
        let code: Vec<_> = code.into_iter().map(Option::unwrap_or_default).collect();
        let graph = Graph::new(modules, &code);
        let called = graph.modules_called_from((0..modules.len()).filter(is_unlinked));
        outcome.called_modules.extend(called.filter_map(|position| modules[position].id.clone()));

        let is_user = |position: &usize| own_targets[*position].contains(&target);
        let mut found = for_target(modules, &graph, (0..modules.len()).filter(is_user), target);
        // An unread module hides what it needs, and may define whatever the others need.
        let is_undecided = !found.is_empty();
        for &position in unread.iter().filter(|&position| is_user(position) || is_undecided) {
            opaque.entry(&modules[position].unit.location).or_default().extend(found.drain(..).map(|need| need.symbol));
        }
        found.into_iter().for_each(|need| need.add_to(&mut needs));
    }
    outcome.device.extend(needs.into_values());
    for (location, symbols) in opaque {
        outcome
            .unknowns
            .push(Unknown::OpaqueImage { location: location.clone(), might_define: Vec::from_iter(symbols) });
    }
    Ok(())
}

/// `own_targets` are by module.
fn distinct_targets(
    modules: &[InputModule],
    own_targets: &[Vec<GpuTarget>],
) -> Result<BTreeSet<GpuTarget>, InputError> {
    let mut targets = BTreeSet::new();
    for (module, own) in modules.iter().zip(own_targets) {
        targets.extend(own);
        if targets.len() > MAX_TARGETS {
            return Err(format!("with it the inputs have code for over {MAX_TARGETS} targets"))
                .at(&module.unit.location);
        }
    }
    Ok(targets)
}

fn for_target(
    modules: &[InputModule],
    graph: &Graph,
    users: impl Iterator<Item = usize>,
    target: GpuTarget,
) -> Vec<UndefinedDeviceSymbol> {
    let location = |module: usize| modules[module].unit.location.clone();
    let reference =
        |node: Node| Reference { location: location(node.0), from: Some(Symbol::new(&graph.symbol(node).name)) };
    let mut needs: IndexMap<&[u8], UndefinedDeviceSymbol> = IndexMap::new();

    for module in users {
        let is_open = |node| graph.definition(node).is_none() && !is_supplied(&graph.symbol(node).name, target);
        let mut open: IndexMap<Node, Vec<Reference>> =
            graph.nodes_of(module).filter(|&node| is_open(node)).map(|node| (node, Vec::new())).collect();
        for user in graph.nodes_of(module) {
            for &used in &graph.symbol(user).uses {
                open.get_mut(&(module, used)).into_iter().for_each(|references| references.push(reference(user)));
            }
        }
        for (node, mut references) in open {
            let symbol = graph.symbol(node);
            let is_variable = symbol.storage().is_some();
            // nvlink forgives a function that is only declared, but never a variable.
            if references.is_empty() {
                if !is_variable || target.cuda().is_none() {
                    continue;
                }
                references.push(Reference { location: location(module), from: None });
            }
            let new = || UndefinedDeviceSymbol {
                symbol: Symbol::new(&symbol.name),
                is_variable,
                targets: vec![target],
                referenced_by: Vec::new(),
                call_chain: Vec::new(),
            };
            needs.entry(&symbol.name).or_insert_with(new).referenced_by.extend(references);
        }
    }
    if !needs.is_empty() {
        let chains = graph.reach().chains_to(needs.keys().copied());
        for (need, chain) in needs.values_mut().zip(chains) {
            need.call_chain = chain.into_iter().map(reference).collect();
        }
    }
    needs.into_values().collect()
}
