//! Runs down a long chain of libraries, each of which needs the next, and reads each just once.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;
use nvar_gpu::InputModule;
use nvar_input::{FileSystem, Symbol, Unit, reached};

use super::graph::{Graph, code_for, is_supplied};
use crate::search::{Exporter, Found};

/// To resolve all again for each layer of libraries takes time in the square of their number. Past so many, it pays
/// to ask `further_libraries` first.
pub const PLAIN_LAYERS: usize = 32;

/// The files that the definitions of `symbols` lead to for this target, layer by layer and after their own. It goes
/// only where a single file of the search has the symbol, and `will_do`. With `is_whole`, all of a file's code counts.
pub fn further_libraries<'f>(
    files: &dyn FileSystem,
    found: &'f Found,
    mut symbols: IndexSet<Symbol>,
    target: GpuTarget,
    is_whole: bool,
    will_do: impl Fn(&Exporter) -> bool,
) -> Vec<&'f Exporter> {
    let sole_exporter = |symbol: &Symbol| {
        let all = found.exports.get(symbol)?;
        let serving = all.iter().find(|each| each.serves.contains(&target))?;
        let is_sole = all.iter().all(|each| each.source.real_path == serving.source.real_path);
        (is_sole && will_do(serving)).then_some(&**serving)
    };
    let mut taken = IndexMap::new();
    while !symbols.is_empty() {
        let mut layer: IndexMap<_, (&Exporter, IndexSet<Symbol>)> = IndexMap::new();
        for symbol in std::mem::take(&mut symbols) {
            if let Some(exporter) = sole_exporter(&symbol).filter(|each| !taken.contains_key(&each.source.real_path)) {
                layer.entry(&exporter.source.real_path).or_insert((exporter, IndexSet::new())).1.insert(symbol);
            }
        }
        for (real_path, (exporter, wanted)) in layer {
            let is_root = |name: &[u8]| is_whole || wanted.contains(name);
            // What cannot be read here is met again in its own layer, and reported there.
            if let Some(needs) = needs_of(files, &exporter.source.location.file, target, is_root) {
                symbols.extend(needs);
                taken.insert(real_path, exporter);
            }
        }
    }
    taken.into_values().collect()
}

/// The names that some of a file's definitions lead to, and that it does not define.
fn needs_of(
    files: &dyn FileSystem,
    path: &Path,
    target: GpuTarget,
    is_root: impl Fn(&[u8]) -> bool,
) -> Option<Vec<Symbol>> {
    let units = Unit::all_in(files, path, files.read(path).ok()?).ok()?;
    let mut modules = Vec::new();
    for unit in &units {
        modules.extend(InputModule::all_of(unit).ok()?.0);
    }
    let code = Vec::from_iter(code_for(&modules, target).ok()?.into_iter().map(Option::unwrap_or_default));
    let graph = &Graph::new(&modules, &code);
    let roots = graph.nodes().filter(|&node| graph.symbol(node).is_defined() && is_root(&graph.symbol(node).name));
    let used = |user @ (module, _)| {
        graph.symbol(user).uses.iter().map(move |&used| graph.definition((module, used)).unwrap_or((module, used)))
    };
    let open = reached(roots, used).into_iter().map(|node| graph.symbol(node)).filter(|symbol| !symbol.is_defined());
    Some(open.filter(|symbol| !is_supplied(&symbol.name, target)).map(|symbol| Symbol::new(&symbol.name)).collect())
}
