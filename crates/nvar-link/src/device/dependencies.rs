//! Which libraries' relocatable code uses which others', and which of those are not among the inputs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::Linkage;

use super::Module;
use crate::parallel::try_map_in_order;
use crate::unit::Unit;
use crate::{AtPlace, BlindSpot, FileSystem, InputError, Outcome, Place, SearchPath, Stage, Symbol, search};

pub struct Dependencies {
    pub libraries: Vec<Library>,
    pub edges: Vec<Dependency>,
    /// The modules whose symbols cannot be read.
    pub unread: Vec<Place>,
    /// What the search could not read.
    pub skipped: Vec<InputError>,
}

pub struct Library {
    pub path: PathBuf,
    /// It was found by the search.
    pub is_missing: bool,
}

/// Libraries are known by their positions.
pub struct Dependency {
    pub from: usize,
    /// `None` for the symbols that nothing defines.
    pub to: Option<usize>,
    pub symbols: IndexSet<Symbol>,
}

/// With no `targets`, for all that the modules have.
pub fn dependencies(
    files: &dyn FileSystem,
    inputs: &[PathBuf],
    targets: &[GpuTarget],
    path: &SearchPath,
) -> Result<Dependencies, InputError> {
    let mut known = IndexMap::new();
    for input in inputs {
        known.entry(files.real_path(input).at(&Place::file(input))?).or_insert(input.clone());
    }
    let given = known.len();
    let is_wanted = |own: &GpuTarget| targets.is_empty() || targets.iter().any(|&wanted| own.is_meant_by(wanted));
    let (mut units, mut skipped) = (Vec::new(), IndexSet::new());
    loop {
        let unread = Vec::from_iter(known.values().skip(units.len()));
        units.extend(try_map_in_order(&unread, |path| {
            Unit::all_in(files, path, files.read(path).at(&Place::file(path))?)
        })?);
        let (modules, owners) = modules_of(&units)?;
        let mut outcome =
            Outcome::new(Stage::DeviceLink, units.iter().flatten().find_map(|unit| unit.machine), known.clone());
        super::resolve(&modules, |_| true, &HashSet::new(), &mut outcome)?;
        outcome.device.retain(|need| need.targets.iter().any(is_wanted));
        let found = search(files, path, std::slice::from_ref(&outcome));
        for need in &outcome.device {
            let definitions = found.device.get(&need.symbol).into_iter().flatten();
            let fitting = definitions.filter(|each| each.source.fits(&outcome) && !each.serves.is_empty());
            let best = fitting.min_by_key(|each| (each.loss.is_some(), each.source.role));
            if let Some(source) = best.map(|best| &best.source) {
                known.entry(source.real_path.clone()).or_insert(source.place.file.clone());
            }
        }
        skipped.extend(found.skipped);
        if known.len() == units.len() {
            let library = |(position, path)| Library { path, is_missing: position >= given };
            let opaque = |spot| if let BlindSpot::OpaqueImage { place, .. } = spot { Some(place) } else { None };
            return Ok(Dependencies {
                edges: edges(&modules, &owners, &outcome, &known, is_wanted)?,
                libraries: known.into_values().enumerate().map(library).collect(),
                unread: outcome.blind_spots.into_iter().filter_map(opaque).collect(),
                skipped: skipped.into_iter().collect(),
            });
        }
    }
}

/// Each with the position of its library.
fn modules_of(libraries: &[Vec<Unit>]) -> Result<(Vec<Module<'_>>, Vec<usize>), InputError> {
    let (mut modules, mut owners) = (Vec::new(), Vec::new());
    for (position, units) in libraries.iter().enumerate() {
        for unit in units {
            modules.extend(Module::all_of(unit)?.0);
        }
        owners.resize(modules.len(), position);
    }
    Ok((modules, owners))
}

fn edges(
    modules: &[Module],
    owners: &[usize],
    outcome: &Outcome,
    libraries: &IndexMap<PathBuf, PathBuf>,
    is_wanted: impl Fn(&GpuTarget) -> bool,
) -> Result<Vec<Dependency>, InputError> {
    let mut edges: IndexMap<(usize, Option<usize>), IndexSet<Symbol>> = IndexMap::new();
    let own_targets = Vec::from_iter(modules.iter().map(Module::own_targets));
    for &target in own_targets.iter().flatten().filter(|own| is_wanted(own)).collect::<BTreeSet<_>>() {
        let code = super::code_for(modules, target)?.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>();
        let graph = super::Graph::new(modules, &code);
        let exported = |module: usize| {
            let symbols = code[module].iter().filter(|symbol| symbol.linkage == Linkage::Exported);
            symbols.map(move |symbol| (owners[module], &symbol.name))
        };
        let own: HashSet<_> = (0..modules.len()).flat_map(exported).collect();
        for module in (0..modules.len()).filter(|&module| own_targets[module].contains(&target)) {
            for node in graph.nodes_of(module) {
                let (name, from) = (&graph.symbol(node).name, owners[module]);
                let to = graph.definition(node).map(|(module, _)| owners[module]);
                if to.is_some_and(|to| to != from) && !own.contains(&(from, name)) {
                    edges.entry((from, to)).or_default().insert(Symbol::new(name));
                }
            }
        }
    }
    let positions: HashMap<_, _> = libraries.values().zip(0..).collect();
    for need in &outcome.device {
        for &from in need.referenced_by.iter().filter_map(|reference| positions.get(&reference.place.file)) {
            edges.entry((from, None)).or_default().insert(need.symbol.clone());
        }
    }
    edges.sort_by_key(|&(from, to), _| (from, to.is_none(), to));
    Ok(edges.into_iter().map(|((from, to), symbols)| Dependency { from, to, symbols }).collect())
}
