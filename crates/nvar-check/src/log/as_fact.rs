//! Diagnoses the undefined symbols that a linker has reported, for a link that nvar cannot simulate.
//!
//! The linker's word is taken as fact. The files that the command names, and those around them, then show who defines
//! each symbol.

use std::path::PathBuf;

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::Target;
use nvar_formats::{GpuTarget, IndexMap, IndexSet};
use nvar_input::{
    FileSystem, Location, OWN_OBJECTS, OWN_SOURCES, Reference, Role, Symbol, SymbolFilter, UndefinedDeviceSymbol,
    UndefinedHostSymbol, Unit, demangle, map_in_order,
};
use nvar_link::{LoaderEnv, PassedOver, Reason};

use super::{Index, LoggedError, comparable};
use crate::near_miss::identifiers_in;
use crate::outcome::{Outcome, Stage};
use crate::rules::{Context, passed_over};
use crate::{Checker, Code, Report, Sides, diagnose, resolve, search};

/// What the arguments of a link show, even if its program is unknown.
#[derive(Default)]
pub struct LinkFiles {
    /// The objects, libraries and sources, in the order of the command.
    pub inputs: Vec<PathBuf>,
    /// The `-L` directories.
    pub directories: Vec<PathBuf>,
    pub targets: Vec<GpuTarget>,
    /// The inputs that the command compiles.
    pub sources: Vec<PathBuf>,
    pub output: Option<PathBuf>,
}

impl Checker<'_> {
    /// Explains the undefined symbols among `errors`, which a link of `link` has printed.
    pub fn explain_logged(&self, errors: &[&LoggedError], link: &LinkFiles) -> Report {
        let path = self.path_around(&link.inputs).with_library_directories(&link.directories);
        let path = path.with_directories([PathBuf::from(".")]);
        let is_compiled =
            |path: &&PathBuf| self.system.read(path).is_ok_and(|bytes| Unit::all_in(self.system, path, bytes).is_ok());
        let compiled = Vec::from_iter(link.inputs.iter().filter(is_compiled).cloned());
        let of_code = |code| {
            Vec::from_iter(errors.iter().copied().filter(|error| error.code == code && error.stage != Stage::Load))
        };
        let (of_device, of_host) = (of_code(Code::UndefinedDeviceSymbol), of_code(Code::UndefinedHostSymbol));

        // The inputs show who refers to a symbol, unless the command has compiled that code itself.
        let sides = Sides { host: !of_host.is_empty(), device: !of_device.is_empty() };
        let resolved = resolve(self.system, &compiled, &[], &LoaderEnv::default(), sides).unwrap_or_default();
        let files = compiled.iter().filter_map(|path| Some((self.system.real_path(path).ok()?, path.clone())));
        let mut outcome = Outcome { is_from_log: true, ..Outcome::new(Stage::HostLink, None, files.collect()) };
        let (device_index, host_index) = (Index::of(&of_device), Index::of(&of_host));
        for own in resolved {
            outcome.machine = own.machine;
            outcome.hidden_by_lto.extend(own.hidden_by_lto);
            outcome.device.extend(own.device.into_iter().filter(|undef| device_index.has(&undef.symbol)));
            outcome.host.extend(own.host.into_iter().filter(|undef| host_index.has(&undef.symbol)));
        }
        let known = HashSet::from_iter(outcome.device.iter().map(|undef| comparable(&undef.symbol)));
        for (symbol, errors) in by_symbol(&of_device, &known) {
            let named =
                errors.iter().flat_map(|error| &error.targets).filter_map(|name| Target::parse(name.to_str().ok()?));
            let named = IndexSet::<GpuTarget>::from_iter(named.map(Into::into));
            let targets = if named.is_empty() { link.targets.clone() } else { Vec::from_iter(named) };
            let (referenced_by, call_chain) = (references(&errors, link), Vec::new());
            outcome.device.push(UndefinedDeviceSymbol {
                symbol,
                is_variable: false,
                targets,
                referenced_by,
                call_chain,
            });
        }
        let known = HashSet::from_iter(outcome.host.iter().map(|undef| comparable(&undef.symbol)));
        let rest = by_symbol(&of_host, &known);
        let candidates = || Vec::from_iter(compiled.iter().cloned().chain(path.files(self.system, &mut Vec::new())));
        let mut mangled = mangled_names(rest.keys(), candidates, self.system);
        for (symbol, errors) in rest {
            let symbol = mangled.remove(&without_spaces(&symbol.to_string())).unwrap_or(symbol);
            outcome.host.push(UndefinedHostSymbol {
                symbol,
                version: None,
                versioned_by: None,
                referenced_by: references(&errors, link),
            });
        }

        let mut found = search(self.system, &path, std::slice::from_ref(&outcome));
        found.add_near_misses(self.system, &outcome);
        // The simulator would know why a linker passes over a definition among its inputs. Here only the order can tell.
        let undefs = std::mem::take(&mut outcome.host);
        let context = Context::bare(&outcome, &found);
        let (mut unused, mut findings, mut rest) = (HashMap::new(), Vec::new(), Vec::new());
        for undef in &undefs {
            let sources = context.usable_definitions(undef).map(|definition| &definition.source);
            match sources
                .filter(|source| source.is_part_of(&outcome))
                .find(|source| context.is_valid_definer(undef, &source.location.file))
            {
                Some(source) if source.role != Role::Object && link.inputs.last() != Some(&source.location.file) => {
                    let reason = if source.role == Role::Member { Reason::TooEarly } else { Reason::Dropped };
                    unused.insert(undef.symbol.clone(), PassedOver { location: source.location.clone(), reason });
                }
                Some(_) => {}
                None => rest.push(undef.clone()),
            }
        }
        findings.extend(passed_over(&context, &unused, &mut undefs.iter().collect()));
        outcome.host = rest;
        let mut report = diagnose(&[outcome], &found, &path.areas, &SymbolFilter::new(&[]));
        report.findings.splice(..0, findings);
        self.with_scram_fixes(report, &path, link.output.as_deref())
    }
}

/// Groups errors by their symbols, leaving out those whose `comparable` names are `known`.
fn by_symbol<'e>(errors: &[&'e LoggedError], known: &HashSet<String>) -> IndexMap<Symbol, Vec<&'e LoggedError>> {
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::default();
    for &error in errors {
        if let Some(symbol) = error.symbol.as_ref().filter(|symbol| !known.contains(&comparable(symbol))) {
            groups.entry(symbol.clone()).or_default().push(error);
        }
    }
    groups
}

fn references(errors: &[&LoggedError], link: &LinkFiles) -> Vec<Reference> {
    // A linker names a temporary object for the code that the command has compiled or optimised.
    let compiled = match &link.sources[..] {
        [] => Location::file(OWN_OBJECTS),
        [source] => Location::file(source),
        _ => Location::file(OWN_SOURCES),
    };
    let reference = |error: &&LoggedError| Reference {
        location: Some(error.user()).filter(|user| user.path().is_some()).unwrap_or_else(|| compiled.clone()),
        from: error.function.clone(),
    };
    Vec::from_iter(IndexSet::from_iter(errors.iter().map(reference)))
}

fn without_spaces(name: &str) -> String {
    name.split_whitespace().collect()
}

/// Finds the symbols of `candidates` that a linker would print as `printed`, and returns them by that name without spaces.
fn mangled_names<'s>(
    printed: impl Iterator<Item = &'s Symbol>,
    candidates: impl FnOnce() -> Vec<PathBuf>,
    files: &dyn FileSystem,
) -> HashMap<String, Symbol> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let printed = Vec::from_iter(printed.map(ToString::to_string).filter(|name| !name.chars().all(is_in_name)));
    if printed.is_empty() {
        return HashMap::new();
    }
    // Demangling every symbol would be slow, so only those are tried that have one of the same identifiers.
    let names = printed.iter().filter_map(|name| name.split('(').find(|part| !part.is_empty()));
    let identifiers: HashSet<&[u8]> =
        names.flat_map(|name| name.split(|letter| !is_in_name(letter))).map(str::as_bytes).collect();
    let wanted = HashSet::<_>::from_iter(printed.iter().map(|name| without_spaces(name)));
    let in_file = |path: &PathBuf| {
        let mut found = Vec::new();
        for unit in Unit::all_in(files, path, files.read(path).ok()?).ok()? {
            let names = match unit.role.is_linked() {
                true => Vec::from_iter(unit.dynamic().ok()?.linker_symbols().ok()?.iter().map(|each| each.symbol.name)),
                false => Vec::from_iter(unit.linker_symbols().ok()?.iter().map(|symbol| symbol.name)),
            };
            let likely = names.into_iter().filter(|name| identifiers_in(name).any(|each| identifiers.contains(each)));
            let named = likely.map(|name| Symbol::new(name)).map(|symbol| (without_spaces(&demangle(&symbol)), symbol));
            found.extend(named.filter(|(name, _)| wanted.contains(name)));
        }
        Some(found)
    };
    map_in_order(&candidates(), in_file).into_iter().flatten().flatten().collect()
}
