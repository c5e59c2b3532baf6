//! Works out which libraries' relocatable device code uses which others, and which of those are not among the inputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::Linkage;
use nvar_formats::{GpuTarget, IndexMap, IndexSet};
use nvar_gpu::InputModule;
use nvar_input::{
    AtLocation, FileSystem, InputError, Location, Symbol, UndefinedDeviceSymbol, Unit, Unknown, reached,
    try_map_in_order,
};

use super::device::{Graph, ModuleIndex, add_undefined, code_for, is_supplied};
use crate::outcome::{Outcome, Stage};
use crate::search::{Exporter, Found, SearchPath, Source, search};

/// The graph that `nvar graph` prints.
pub struct Dependencies {
    pub libraries: Vec<Library>,
    pub edges: Vec<Dependency>,
    /// The modules whose symbols cannot be read.
    pub unread: Vec<Location>,
    /// The files that the search could not read.
    pub skipped: Vec<InputError>,
}

/// A node of the graph: an input, or a library that an input depends on.
pub struct Library {
    pub path: PathBuf,
    /// Whether the library is not among the inputs, and was found by the search.
    pub is_missing: bool,
}

/// The position of a library among those known so far, which becomes its position in `Dependencies::libraries`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct LibraryIndex(usize);

/// An edge of the graph. Its ends are positions in `Dependencies::libraries`.
pub struct Dependency {
    pub from: usize,
    /// `None` for the symbols that nothing defines.
    pub to: Option<usize>,
    pub symbols: IndexSet<Symbol>,
}

/// Builds the graph of `inputs` for `targets`, or for all the targets of their modules if none is given.
pub fn dependencies(
    files: &dyn FileSystem,
    inputs: &[PathBuf],
    targets: &[GpuTarget],
    path: &SearchPath,
) -> Result<Dependencies, InputError> {
    let mut known = IndexMap::default();
    for input in inputs {
        known.entry(files.real_path(input).at(&Location::file(input))?).or_insert(input.clone());
    }
    let mut builder = GraphBuilder {
        files,
        targets,
        path,
        given: known.len(),
        known,
        units: Vec::new(),
        layers: 0,
        skipped: IndexSet::default(),
        damaged: HashSet::new(),
    };
    loop {
        match builder.add_layer() {
            Ok(Some(dependencies)) => return Ok(dependencies),
            Ok(None) => {}
            Err(error) => builder.drop_damaged(error)?,
        }
    }
}

/// The graph while it is being built, one layer of libraries at a time.
struct GraphBuilder<'a> {
    files: &'a dyn FileSystem,
    targets: &'a [GpuTarget],
    path: &'a SearchPath,
    /// The libraries so far. Each real path maps to the path by which the file was found.
    known: IndexMap<PathBuf, PathBuf>,
    /// How many of the first libraries are the user's inputs.
    given: usize,
    /// The contents of each library that has been read.
    units: Vec<Vec<Unit>>,
    layers: usize,
    skipped: IndexSet<InputError>,
    /// The real paths of the libraries that the search found, but that could not be read in full.
    damaged: HashSet<PathBuf>,
}

impl GraphBuilder<'_> {
    /// Adds the libraries that the known ones depend on. Returns the graph once there are no more.
    fn add_layer(&mut self) -> Result<Option<Dependencies>, InputError> {
        let (files, targets) = (self.files, self.targets);
        let is_wanted =
            |own: &GpuTarget| targets.is_empty() || targets.iter().any(|&wanted| own.is_selected_by(wanted));
        let unread = Vec::from_iter(self.known.values().skip(self.units.len()));
        self.units.extend(try_map_in_order(&unread, |path| {
            Unit::all_in(files, path, files.read(path).at(&Location::file(path))?)
        })?);
        let (modules, owners) = modules_of(&self.units)?;
        let machine = self.units.iter().flatten().find_map(|unit| unit.machine);
        let mut outcome = Outcome::new(Stage::DeviceLink, machine, self.known.clone());
        add_undefined(&modules, |_| true, &HashSet::new(), &mut outcome)?;
        outcome.device.retain(|undefined| undefined.targets.iter().any(is_wanted));

        let found = search(files, self.path, std::slice::from_ref(&outcome));
        self.layers += 1;
        let providers = self.providers(&outcome, &found, is_wanted);
        for source in providers {
            self.known.entry(source.real_path.clone()).or_insert(source.location.file.clone());
        }
        self.skipped.extend(found.skipped);
        if self.known.len() > self.units.len() {
            return Ok(None);
        }
        let library = |(position, path)| Library { path, is_missing: position >= self.given };
        let opaque = |unknown| if let Unknown::OpaqueImage { location, .. } = unknown { Some(location) } else { None };
        Ok(Some(Dependencies {
            edges: edges(&modules, &owners, &outcome, &self.known, is_wanted)?,
            libraries: self.known.values().cloned().enumerate().map(library).collect(),
            unread: outcome.unknowns.into_iter().filter_map(opaque).collect(),
            skipped: self.skipped.drain(..).collect(),
        }))
    }

    fn providers<'f>(
        &self,
        outcome: &Outcome,
        found: &'f Found,
        is_wanted: impl Fn(&GpuTarget) -> bool,
    ) -> Vec<&'f Source> {
        let is_usable = |source: &Source| source.fits(outcome) && !self.damaged.contains(&source.real_path);
        let best = |undefined: &UndefinedDeviceSymbol| {
            let fitting = found
                .device
                .get(&undefined.symbol)?
                .iter()
                .filter(|each| is_usable(&each.source) && !each.satisfies.is_empty());
            fitting.min_by_key(|each| (each.skipped.is_some(), each.source.role)).map(|best| &best.source)
        };
        let mut providers = Vec::from_iter(outcome.device.iter().filter_map(best));
        let target = outcome.device.iter().flat_map(|undefined| &undefined.targets).find(|own| is_wanted(own));
        if self.layers > PLAIN_LAYERS
            && let Some(&target) = target
        {
            let symbols = outcome.device.iter().map(|undefined| undefined.symbol.clone()).collect();
            let is_new = |Exporter { source, .. }: &Exporter| is_usable(source) && !source.is_part_of(outcome);
            let further = further_libraries(self.files, found, symbols, target, true, is_new);
            providers.extend(further.into_iter().map(|exporter| &exporter.source));
        }
        providers
    }

    /// Drops a library that the search found and that turns out to be damaged, since the search reads only some images.
    /// Damage to one of the user's inputs is an error.
    fn drop_damaged(&mut self, error: InputError) -> Result<(), InputError> {
        let position = self
            .known
            .values()
            .position(|path| *path == error.location.file)
            .filter(|&position| position >= self.given);
        let Some(position) = position else { return Err(error) };
        self.damaged.extend(self.known.shift_remove_index(position).map(|(real_path, _)| real_path));
        self.units.truncate(position);
        self.skipped.insert(error);
        Ok(())
    }
}

/// Returns the modules of all libraries, and the library of each module.
fn modules_of(libraries: &[Vec<Unit>]) -> Result<(Vec<InputModule<'_>>, Vec<LibraryIndex>), InputError> {
    let (mut modules, mut owners) = (Vec::new(), Vec::new());
    for (position, units) in libraries.iter().enumerate() {
        for unit in units {
            modules.extend(InputModule::all_of(unit)?.0);
        }
        owners.resize(modules.len(), LibraryIndex(position));
    }
    Ok((modules, owners))
}

fn edges(
    modules: &[InputModule],
    owners: &[LibraryIndex],
    outcome: &Outcome,
    libraries: &IndexMap<PathBuf, PathBuf>,
    is_wanted: impl Fn(&GpuTarget) -> bool,
) -> Result<Vec<Dependency>, InputError> {
    let mut edges: IndexMap<(LibraryIndex, Option<LibraryIndex>), IndexSet<Symbol>> = IndexMap::default();
    let own_targets = Vec::from_iter(modules.iter().map(|module| module.own_targets()));
    for &target in own_targets.iter().flatten().filter(|own| is_wanted(own)).collect::<BTreeSet<_>>() {
        let code = code_for(modules, target)?.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>();
        let graph = Graph::new(modules, &code);
        let exported = |module: ModuleIndex| {
            let symbols = code[module].iter().filter(|symbol| symbol.linkage == Linkage::Exported);
            symbols.map(move |symbol| (owners[module], &symbol.name))
        };
        let own: HashSet<_> = graph.modules().flat_map(exported).collect();
        for module in graph.modules().filter(|&module| own_targets[module].contains(&target)) {
            for node in graph.nodes_of(module) {
                let (name, from) = (&graph.symbol(node).name, owners[module]);
                let to = graph.definition(node).map(|definition| owners[definition.module]);
                if to.is_some_and(|to| to != from) && !own.contains(&(from, name)) {
                    edges.entry((from, to)).or_default().insert(Symbol::new(name));
                }
            }
        }
    }
    let positions: HashMap<_, _> = libraries.values().zip((0..).map(LibraryIndex)).collect();
    for undefined in &outcome.device {
        for &from in undefined.referenced_by.iter().filter_map(|reference| positions.get(&reference.location.file)) {
            edges.entry((from, None)).or_default().insert(undefined.symbol.clone());
        }
    }
    edges.sort_by_key(|&(from, to), _| (from, to.is_none(), to));
    Ok(edges
        .into_iter()
        .map(|((from, to), symbols)| Dependency { from: from.0, to: to.map(|to| to.0), symbols })
        .collect())
}

/// Resolving everything again for each layer of libraries takes quadratic time. After this many layers, callers use
/// `further_libraries` to skip ahead.
pub const PLAIN_LAYERS: usize = 32;

/// Follows a dependency chain from `symbols`, reading each library once, and returns the libraries layer by layer. The
/// chain continues only through a symbol that exactly one file defines, and only if `is_usable` accepts that file. With
/// `follows_all`, every reference of a library counts, and not only those reachable from the wanted symbols.
pub fn further_libraries<'f>(
    files: &dyn FileSystem,
    found: &'f Found,
    mut symbols: IndexSet<Symbol>,
    target: GpuTarget,
    follows_all: bool,
    is_usable: impl Fn(&Exporter) -> bool,
) -> Vec<&'f Exporter> {
    let sole_exporter = |symbol: &Symbol| {
        let all = || found.exports.of(symbol.as_bytes());
        let exporter = all().find(|each| each.targets.contains(&target))?;
        let is_sole = all().all(|each| each.source.real_path == exporter.source.real_path);
        (is_sole && is_usable(exporter)).then_some(exporter)
    };
    let mut chain = IndexMap::default();
    while !symbols.is_empty() {
        let mut layer: IndexMap<_, (&Exporter, IndexSet<Symbol>)> = IndexMap::default();
        for symbol in std::mem::take(&mut symbols) {
            if let Some(exporter) = sole_exporter(&symbol).filter(|each| !chain.contains_key(&each.source.real_path)) {
                layer.entry(&exporter.source.real_path).or_insert((exporter, IndexSet::default())).1.insert(symbol);
            }
        }
        for (real_path, (exporter, wanted)) in layer {
            let is_root = |name: &[u8]| follows_all || wanted.contains(name);
            // A file that cannot be read here comes up again in its own layer, and is reported there.
            if let Some(unresolved) = undefined_in(files, &exporter.source.location.file, target, is_root) {
                symbols.extend(unresolved);
                chain.insert(real_path, exporter);
            }
        }
    }
    chain.into_values().collect()
}

/// Returns the undefined symbols that are reachable from the definitions in a file that `is_root` selects.
fn undefined_in(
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
    let used = |user| graph.uses(user).map(move |used| graph.definition(used).unwrap_or(used));
    let undefined =
        reached(roots, used).into_iter().map(|node| graph.symbol(node)).filter(|symbol| !symbol.is_defined());
    Some(
        undefined.filter(|symbol| !is_supplied(&symbol.name, target)).map(|symbol| Symbol::new(&symbol.name)).collect(),
    )
}
