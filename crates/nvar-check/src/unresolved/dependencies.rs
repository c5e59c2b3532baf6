//! Which libraries' relocatable code uses which others', and which of those are not among the inputs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::Linkage;
use nvar_gpu::InputModule;
use nvar_input::{
    AtLocation, FileSystem, InputError, Location, Symbol, UndefinedDeviceSymbol, Unit, Unknown, try_map_in_order,
};

use super::chain::{PLAIN_LAYERS, further_libraries};
use super::device::add_undefined;
use super::graph::{Graph, code_for};
use crate::outcome::{Outcome, Stage};
use crate::search::{Exporter, Found, SearchPath, Source, search};

pub struct Dependencies {
    pub libraries: Vec<Library>,
    pub edges: Vec<Dependency>,
    /// The modules whose symbols cannot be read.
    pub unread: Vec<Location>,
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
        known.entry(files.real_path(input).at(&Location::file(input))?).or_insert(input.clone());
    }
    let (given, units, skipped, damaged) = (known.len(), Vec::new(), IndexSet::new(), HashSet::new());
    let mut survey = Survey { files, targets, path, known, given, units, layers: 0, skipped, damaged };
    loop {
        match survey.add_layer() {
            Ok(Some(dependencies)) => return Ok(dependencies),
            Ok(None) => {}
            Err(error) => survey.do_without(error)?,
        }
    }
}

struct Survey<'a> {
    files: &'a dyn FileSystem,
    targets: &'a [GpuTarget],
    path: &'a SearchPath,
    /// The libraries so far: each real path, with the path it was reached by. So many of them were `given`.
    known: IndexMap<PathBuf, PathBuf>,
    given: usize,
    /// By library, as far as those have been read.
    units: Vec<Vec<Unit>>,
    layers: usize,
    skipped: IndexSet<InputError>,
    /// The real paths of those that were found, and then could not be read in full.
    damaged: HashSet<PathBuf>,
}

impl Survey<'_> {
    /// Adds the libraries that the known ones need. Gives the answer once there are none.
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
        outcome.device.retain(|need| need.targets.iter().any(is_wanted));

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
        let opaque =
            |cache_key| if let Unknown::OpaqueImage { location, .. } = cache_key { Some(location) } else { None };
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
        let will_do = |source: &Source| source.fits(outcome) && !self.damaged.contains(&source.real_path);
        let best = |need: &UndefinedDeviceSymbol| {
            let fitting =
                found.device.get(&need.symbol)?.iter().filter(|each| will_do(&each.source) && !each.serves.is_empty());
            fitting.min_by_key(|each| (each.skipped.is_some(), each.source.role)).map(|best| &best.source)
        };
        let mut providers = Vec::from_iter(outcome.device.iter().filter_map(best));
        let target = outcome.device.iter().flat_map(|need| &need.targets).find(|own| is_wanted(own));
        if let Some(&target) = target.filter(|_| self.layers > PLAIN_LAYERS) {
            let symbols = outcome.device.iter().map(|need| need.symbol.clone()).collect();
            let is_new = |Exporter { source, .. }: &Exporter| will_do(source) && !source.is_part_of(outcome);
            let further = further_libraries(self.files, found, symbols, target, true, is_new);
            providers.extend(further.into_iter().map(|exporter| &exporter.source));
        }
        providers
    }

    /// The search reads only some of a file's images. Damage to the others is an error only in a file that was given.
    fn do_without(&mut self, error: InputError) -> Result<(), InputError> {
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

/// Each with the position of its library.
fn modules_of(libraries: &[Vec<Unit>]) -> Result<(Vec<InputModule<'_>>, Vec<usize>), InputError> {
    let (mut modules, mut owners) = (Vec::new(), Vec::new());
    for (position, units) in libraries.iter().enumerate() {
        for unit in units {
            modules.extend(InputModule::all_of(unit)?.0);
        }
        owners.resize(modules.len(), position);
    }
    Ok((modules, owners))
}

fn edges(
    modules: &[InputModule],
    owners: &[usize],
    outcome: &Outcome,
    libraries: &IndexMap<PathBuf, PathBuf>,
    is_wanted: impl Fn(&GpuTarget) -> bool,
) -> Result<Vec<Dependency>, InputError> {
    let mut edges: IndexMap<(usize, Option<usize>), IndexSet<Symbol>> = IndexMap::new();
    let own_targets = Vec::from_iter(modules.iter().map(|module| module.own_targets()));
    for &target in own_targets.iter().flatten().filter(|own| is_wanted(own)).collect::<BTreeSet<_>>() {
        let code = code_for(modules, target)?.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>();
        let graph = Graph::new(modules, &code);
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
        for &from in need.referenced_by.iter().filter_map(|reference| positions.get(&reference.location.file)) {
            edges.entry((from, None)).or_default().insert(need.symbol.clone());
        }
    }
    edges.sort_by_key(|&(from, to), _| (from, to.is_none(), to));
    Ok(edges.into_iter().map(|((from, to), symbols)| Dependency { from, to, symbols }).collect())
}
