//! Looks through one file for the wanted symbols and modules.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashSet;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{self, Linkage};
use nvar_formats::{FileKind, GpuCode, GpuTarget, Machine, SymbolState, bitcode};
use nvar_gpu::{InputModule, ModuleIds, Rules, SkippedModule};
use nvar_input::{AtLocation, FileSystem, InputError, Location, Symbol, Unit, is_foreign_elf};
use nvar_link::satisfies;

use super::found::{DeviceDefinition, Exporter, HostDefinition, InFile, ModuleHolder, Source, source_key};
use crate::outcome::Outcome;

#[derive(Default)]
pub(super) struct Wanted {
    /// With the versions asked for. Has the device symbols too, which may be defined for the host only.
    pub(super) host: IndexMap<Symbol, IndexSet<Option<BString>>, hashbrown::DefaultHashBuilder>,
    pub(super) device: HashSet<Symbol>,
    pub(super) targets: BTreeSet<GpuTarget>,
    rules: Option<&'static Rules>,
    takes_offloaded_cuda: bool,
    sources: HashSet<String>,
}

impl Wanted {
    pub(super) fn of(outcomes: &[&Outcome]) -> Self {
        let rules = outcomes.iter().find_map(|outcome| Some(outcome.release?.rules));
        let takes_offloaded_cuda = outcomes.iter().any(|outcome| outcome.has_offloaded_cuda);
        let mut wanted = Self { rules, takes_offloaded_cuda, ..Self::default() };
        for need in outcomes.iter().flat_map(|outcome| outcome.sought()) {
            wanted.host.entry(need.symbol.clone()).or_default().insert(need.version.clone());
            wanted.sources.extend(need.symbol.as_module_symbol().map(|symbol| source_key(symbol.id())));
        }
        wanted.sources.extend(outcomes.iter().flat_map(|outcome| &outcome.called_modules).map(source_key));
        wanted.targets.extend(outcomes.iter().flat_map(|outcome| &outcome.link_targets));
        for need in outcomes.iter().flat_map(|outcome| &outcome.device) {
            wanted.host.entry(need.symbol.clone()).or_default();
            wanted.device.insert(need.symbol.clone());
            wanted.targets.extend(&need.targets);
        }
        wanted
    }

    pub(super) fn is_empty(&self) -> bool {
        self.host.is_empty()
    }

    /// `is_input` asks for a look at every image, where other files get a quick look first.
    pub(super) fn scan(
        &self,
        files: &dyn FileSystem,
        path: &Path,
        real_path: &Path,
        is_input: bool,
    ) -> Result<InFile, InputError> {
        let mut found = InFile::default();
        let bytes = files.read(path).at(&Location::file(path))?;
        if is_foreign(&bytes) {
            return Ok(found);
        }
        for unit in Unit::all_in(files, path, bytes.clone())? {
            let source = Source {
                location: unit.location.clone(),
                real_path: real_path.to_owned(),
                role: unit.role,
                machine: unit.machine,
            };
            found.host.extend(self.host_definitions(&unit, &source)?);
            if !self.sources.is_empty() {
                found.holders.extend(self.holder(&unit, &source, is_input)?);
            }
            if !self.device.is_empty() {
                for mut module in InputModule::all_of(&unit)?.0 {
                    module.skipped.take_if(|skipped| *skipped == SkippedModule::Offloaded && self.takes_offloaded_cuda);
                    self.scan_module(&module, &source, is_input, &mut found)?;
                }
            }
        }
        bytes.release_pages();
        Ok(found)
    }

    fn host_definitions(&self, unit: &Unit, source: &Source) -> Result<Vec<(Symbol, HostDefinition)>, InputError> {
        // `None` for a symbol that is not exported.
        let mut served: IndexMap<&Symbol, Option<Vec<Option<BString>>>> = IndexMap::new();
        if unit.role.is_linked() {
            let binary = unit.dynamic()?;
            for (symbol, versions) in &self.host {
                let exports = binary.exports(symbol.as_bytes()).at(&unit.location)?;
                let is_served = |version: &&Option<BString>| {
                    exports.iter().any(|export| satisfies(export, version.as_ref().map(BStr::new)))
                };
                if !exports.is_empty() {
                    served.insert(symbol, Some(versions.iter().filter(is_served).cloned().collect()));
                }
            }
        }
        for defined in unit.linker_symbols()?.iter().filter(|symbol| symbol.state == SymbolState::Defined) {
            if let Some((symbol, versions)) = self.host.get_key_value(defined.name.as_bytes()) {
                served.insert(symbol, Some(versions.iter().cloned().collect()));
            }
        }
        let elf = unit.elf()?;
        for local in elf.as_ref().map_or(Ok(Vec::new()), |elf| elf.symbols()).at(&unit.location)? {
            if local.is_local()
                && local.is_defined()
                && let Some((symbol, _)) = self.host.get_key_value(local.name.as_bytes())
            {
                served.entry(symbol).or_default();
            }
        }
        if served.is_empty() {
            return Ok(Vec::new());
        }
        // A binary that is not yet linked has its code in its objects.
        let of_parts = unit
            .parts()
            .iter()
            .map(|part| GpuCode::of(&part.bytes).at(&part.location))
            .collect::<Result<Vec<_>, _>>()?;
        let gpu_code =
            of_parts.into_iter().max_by_key(|code| matches!(code, GpuCode::WholeProgram(_))).unwrap_or(GpuCode::None);
        let parts = Vec::from_iter(unit.parts().iter().filter_map(|part| part.elf().ok()?));
        let describe = |(symbol, serves): (&Symbol, Option<_>)| {
            (
                symbol.clone(),
                HostDefinition {
                    source: source.clone(),
                    is_exported: serves.is_some(),
                    serves: serves.unwrap_or_default(),
                    gpu_code,
                    stands_for_device: parts.iter().any(|elf| cuda::registers(elf, symbol.as_bytes())),
                },
            )
        };
        Ok(served.into_iter().map(describe).collect())
    }

    fn holder(&self, unit: &Unit, source: &Source, is_input: bool) -> Result<Option<ModuleHolder>, InputError> {
        let ModuleIds { modules, hosted, linked } = ModuleIds::of(unit)?;
        let is_wanted = modules.iter().chain(&linked).any(|id| is_input || self.sources.contains(&source_key(id)));
        Ok(is_wanted.then(|| ModuleHolder { source: source.clone(), modules, hosted, linked }))
    }

    fn scan_module(
        &self,
        module: &InputModule,
        source: &Source,
        is_input: bool,
        found: &mut InFile,
    ) -> Result<(), InputError> {
        let for_link = |&target| Some((target, module.for_link(target, self.rules)?));
        let taken: Vec<_> = self.targets.iter().filter_map(for_link).collect();
        let served_by = |image| taken.iter().filter(move |&&(_, taken)| taken == image).map(|&(target, _)| target);
        let targets = Vec::from_iter(module.targets());
        let (serving, others): (Vec<_>, Vec<_>) =
            (0..targets.len()).partition(|&image| served_by(image).next().is_some());
        let mut definitions = IndexMap::new();

        let mut exported: Vec<(Exporter, Vec<Symbol>)> = Vec::new();
        for (position, &image) in serving.iter().chain(&others).enumerate() {
            if position >= serving.len().max(1) && definitions.is_empty() && !is_input {
                break;
            }
            let is_serving = position < serving.len();
            let read = if is_serving { image } else { module.cubin_compiled_from(image).unwrap_or(image) };
            let all = module.symbols(read)?.unwrap_or_default();
            let symbols = all.iter().filter(|symbol| symbol.linkage == Linkage::Exported);
            let names = || symbols.clone().map(|symbol| &symbol.name[..]);
            match exported.last_mut() {
                _ if !is_serving || module.skipped.is_some() => {}
                Some((last, own)) if names().eq(own.iter().map(Symbol::as_bytes)) => {
                    last.serves.extend(served_by(image))
                }
                _ => {
                    let exporter = Exporter { source: source.clone(), serves: served_by(image).collect() };
                    exported.push((exporter, names().map(Symbol::new).collect()));
                }
            }
            for symbol in symbols {
                let Some(symbol) = self.device.get(&symbol.name[..]) else { continue };
                let new = || DeviceDefinition {
                    source: source.clone(),
                    targets: Vec::new(),
                    serves: Vec::new(),
                    skipped: module.skipped.clone(),
                };
                let definition = definitions.entry(symbol.clone()).or_insert_with(new);
                definition.targets.push(targets[image]);
                definition.serves.extend(served_by(image));
            }
        }
        found.device.extend(definitions);
        found.exports.append(&mut exported);

        Ok(())
    }
}

/// Directories of libraries also hold linker scripts and files for other processors. Those are no damage.
fn is_foreign(data: &[u8]) -> bool {
    match FileKind::of(data) {
        FileKind::Elf => is_foreign_elf(data),
        FileKind::Bitcode => bitcode::triple(data).is_ok_and(|triple| Machine::from_triple(triple).is_none()),
        FileKind::Archive | FileKind::OffloadBundle => false,
        _ => true,
    }
}
