//! Scans one file for the symbols and modules that a search wants.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::cuda::{self, DeviceSymbol, DeviceSymbolKind, Linkage};
use nvar_formats::gcc_offload::Gimple;
use nvar_formats::{FileKind, GpuCode, GpuTarget, IndexMap, IndexSet, Machine, SymbolState, bitcode};
use nvar_gpu::{InputModule, ModuleIds, Rules, SkippedModule};
use nvar_input::{AtLocation, FileSystem, InputError, Location, Symbol, Unit, is_foreign_elf};
use nvar_link::satisfies;

use super::exports::exported;
use super::{DeviceDefinition, Exporter, FileWithModules, HostDefinition, InFile, Source, source_key};
use crate::outcome::{Outcome, Stage};

/// What a search looks for.
#[derive(Default)]
pub(super) struct Wanted {
    /// The host symbols, each with the versions that its references name. The device symbols are here too, because one
    /// may turn out to be defined for the host only.
    host: IndexMap<Symbol, IndexSet<Option<BString>>>,
    device: HashSet<Symbol>,
    /// The `name_hash` of each of those, which saves reading the names of all other symbols.
    device_hashes: HashSet<u64>,
    targets: BTreeSet<GpuTarget>,
    /// The rules by which the link's CUDA release selects an image.
    rules: Option<&'static Rules>,
    /// Whether some of the code that lacks a symbol is for clang to link, or for GCC.
    has_clang_code: bool,
    has_gcc_code: bool,
    /// Whether clang performs the link, which then skips the modules for nvlink.
    is_clang_link: bool,
    /// The `source_key` of each wanted module.
    sources: HashSet<String>,
}

impl Wanted {
    pub(super) fn of(outcomes: &[&Outcome]) -> Self {
        let rules = outcomes.iter().find_map(|outcome| Some(outcome.release?.rules));
        let kinds = || outcomes.iter().flat_map(|outcome| outcome.offload_kinds.values());
        let (has_clang_code, has_gcc_code) = (kinds().any(|kind| !kind.is_gcc()), kinds().any(|kind| kind.is_gcc()));
        let is_clang_link = has_clang_code && outcomes.iter().all(|outcome| outcome.stage == Stage::DeviceLink);
        let mut wanted = Self { rules, has_clang_code, has_gcc_code, is_clang_link, ..Self::default() };
        for undefined in outcomes.iter().flat_map(|outcome| outcome.symbols_to_search()) {
            wanted.host.entry(undefined.symbol.clone()).or_default().insert(undefined.version.clone());
            wanted.sources.extend(undefined.symbol.as_module_symbol().map(|symbol| source_key(symbol.id())));
        }
        wanted.sources.extend(outcomes.iter().flat_map(|outcome| &outcome.called_modules).map(source_key));
        wanted.targets.extend(outcomes.iter().flat_map(|outcome| &outcome.link_targets));
        for undefined in outcomes.iter().flat_map(|outcome| &outcome.device) {
            wanted.host.entry(undefined.symbol.clone()).or_default();
            wanted.device.insert(undefined.symbol.clone());
            wanted.device_hashes.insert(DeviceSymbol::hash_of(undefined.symbol.as_bytes()));
            wanted.targets.extend(&undefined.targets);
        }
        wanted
    }

    pub(super) fn is_empty(&self) -> bool {
        self.host.is_empty()
    }

    /// Scans a file. All images of an input (`is_input`) are read. In any other file, an image for another target is
    /// read only if the first images read from its module define a wanted symbol.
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
            let source = Source::of(&unit, real_path);
            let mut on_host = self.host_definitions(&unit, &source)?;
            if !self.sources.is_empty() {
                found.module_units.extend(self.module_unit(&unit, &source, is_input)?);
            }
            if !self.device.is_empty() {
                for mut module in InputModule::all_of(&unit)?.0 {
                    module.skipped.take_if(|skipped| *skipped == SkippedModule::Offloaded && self.has_clang_code);
                    if self.is_clang_link && module.offload_kind().is_none() {
                        module.skipped.get_or_insert(SkippedModule::ForNvlink);
                    }
                    let is_empty = module.targets().next().is_none() && !unit.role.is_linked();
                    for (_, own) in &mut on_host {
                        own.is_in_empty_module = is_empty && own.gpu_code == GpuCode::CudaModules(1);
                    }
                    self.scan_module(&module, &source, is_input, &mut found)?;
                    found.device.extend(self.opaque_definitions(&module, &on_host)?);
                }
            }
            if self.has_gcc_code {
                self.scan_gimple(&unit, &source, &mut found)?;
            }
            found.host.extend(on_host);
        }
        bytes.release_pages();
        Ok(found)
    }

    fn host_definitions(&self, unit: &Unit, source: &Source) -> Result<Vec<(Symbol, HostDefinition)>, InputError> {
        // Each defined symbol maps to the wanted versions that it satisfies, or to `None` if it is not exported.
        let mut defined: IndexMap<&Symbol, Option<Vec<Option<BString>>>> = IndexMap::default();
        if unit.role.is_linked() {
            let binary = unit.dynamic()?;
            for (symbol, versions) in &self.host {
                let exports = binary.exports(symbol.as_bytes()).at(&unit.location)?;
                let is_satisfied = |version: &&Option<BString>| {
                    exports.iter().any(|export| satisfies(export, version.as_ref().map(BStr::new)))
                };
                if !exports.is_empty() {
                    defined.insert(symbol, Some(versions.iter().filter(is_satisfied).cloned().collect()));
                }
            }
        }
        for global in unit.linker_symbols()?.iter().filter(|symbol| symbol.state == SymbolState::Defined) {
            if let Some((symbol, versions)) = self.host.get_key_value(global.name.as_bytes()) {
                defined.insert(symbol, Some(versions.iter().cloned().collect()));
            }
        }
        let elf = unit.elf()?;
        for local in elf.as_ref().map_or(Ok(Vec::new()), |elf| elf.symbols()).at(&unit.location)? {
            if local.is_local()
                && local.is_defined()
                && let Some((symbol, _)) = self.host.get_key_value(local.name.as_bytes())
            {
                defined.entry(symbol).or_default();
            }
        }
        if defined.is_empty() {
            return Ok(Vec::new());
        }
        // A stub of a binary has no GPU code itself. That is in the objects that the binary will be linked from.
        let of_parts = unit
            .parts()
            .iter()
            .map(|part| GpuCode::of(&part.bytes).at(&part.location))
            .collect::<Result<Vec<_>, _>>()?;
        let gpu_code =
            of_parts.into_iter().max_by_key(|code| matches!(code, GpuCode::WholeProgram(_))).unwrap_or(GpuCode::None);
        let parts = Vec::from_iter(unit.parts().iter().filter_map(|part| part.elf().ok()?));
        let describe = |(symbol, versions): (&Symbol, Option<_>)| {
            (
                symbol.clone(),
                HostDefinition {
                    source: source.clone(),
                    is_exported: versions.is_some(),
                    satisfies: versions.unwrap_or_default(),
                    gpu_code,
                    is_device_shadow: parts.iter().any(|elf| cuda::registers(elf, symbol.as_bytes())),
                    is_in_empty_module: false,
                },
            )
        };
        Ok(defined.into_iter().map(describe).collect())
    }

    fn module_unit(&self, unit: &Unit, source: &Source, is_input: bool) -> Result<Option<FileWithModules>, InputError> {
        let ModuleIds { modules, hosted, linked } = ModuleIds::of(unit)?;
        let is_wanted = modules.iter().chain(&linked).any(|id| is_input || self.sources.contains(&source_key(id)));
        Ok(is_wanted.then(|| FileWithModules { source: source.clone(), modules, hosted, linked }))
    }

    /// Finds the definitions of a module that has only NVIDIA's LTO code, which shows no symbols. Its host code has a
    /// stub or a shadow variable under the name of each device function and variable.
    fn opaque_definitions(
        &self,
        module: &InputModule,
        on_host: &[(Symbol, HostDefinition)],
    ) -> Result<Vec<(Symbol, DeviceDefinition)>, InputError> {
        let wanted =
            Vec::from_iter(on_host.iter().filter(|(symbol, own)| own.is_exported && self.device.contains(symbol)));
        let targets = Vec::from_iter(module.targets());
        for image in 0..targets.len() {
            if wanted.is_empty() || module.symbols(image)?.is_some() {
                return Ok(Vec::new());
            }
        }
        let satisfies = self.targets.iter().copied().filter(|&target| module.for_link(target, self.rules).is_some());
        let definition = |(symbol, own): &(Symbol, HostDefinition)| {
            let (source, skipped) = (own.source.clone(), module.skipped.clone());
            let satisfies = satisfies.clone().collect();
            (symbol.clone(), DeviceDefinition { source, targets: targets.clone(), satisfies, skipped })
        };
        Ok(wanted.into_iter().filter(|_| !targets.is_empty()).map(definition).collect())
    }

    /// GCC's code is for no GPU in particular, and so its definitions have no targets.
    fn scan_gimple(&self, unit: &Unit, source: &Source, found: &mut InFile) -> Result<(), InputError> {
        let Some(code) = unit.elf()?.and_then(|elf| Gimple::of(&elf).transpose()).transpose().at(&unit.location)?
        else {
            return Ok(());
        };
        let defined = Vec::from_iter(code.definitions().map(|name| Symbol::new(name)));
        for symbol in defined.iter().filter(|&symbol| self.device.contains(symbol)) {
            let definition =
                DeviceDefinition { source: source.clone(), targets: Vec::new(), satisfies: Vec::new(), skipped: None };
            found.device.push((symbol.clone(), definition));
        }
        let export =
            |name: &Symbol| DeviceSymbol::new(name.as_bytes(), DeviceSymbolKind::Function, Linkage::Exported, false);
        found.exporters.push(Exporter {
            source: source.clone(),
            targets: Vec::new(),
            symbols: defined.iter().map(export).collect(),
        });
        Ok(())
    }

    fn scan_module(
        &self,
        module: &InputModule,
        source: &Source,
        is_input: bool,
        found: &mut InFile,
    ) -> Result<(), InputError> {
        let for_link = |&target| Some((target, module.for_link(target, self.rules)?));
        let selected: Vec<_> = self.targets.iter().filter_map(for_link).collect();
        let targets_of = |image| selected.iter().filter(move |&&(_, own)| own == image).map(|&(target, _)| target);
        let targets = Vec::from_iter(module.targets());
        let (usable, others): (Vec<_>, Vec<_>) =
            (0..targets.len()).partition(|&image| targets_of(image).next().is_some());
        let mut definitions = IndexMap::default();

        let mut exporters: Vec<Exporter> = Vec::new();
        for (position, &image) in usable.iter().chain(&others).enumerate() {
            if position >= usable.len().max(1) && definitions.is_empty() && !is_input {
                break;
            }
            let is_usable = position < usable.len();
            let read = if is_usable { image } else { module.cubin_compiled_from(image).unwrap_or(image) };
            let all = module.symbols(read)?.unwrap_or_default();
            let hashes = |symbols| exported(symbols).map(|symbol| symbol.name_hash);
            match exporters.last_mut() {
                _ if !is_usable || module.skipped.is_some() => {}
                Some(last) if hashes(&all).eq(hashes(&last.symbols)) => last.targets.extend(targets_of(image)),
                _ => exporters.push(Exporter {
                    source: source.clone(),
                    targets: targets_of(image).collect(),
                    symbols: Arc::clone(&all),
                }),
            }
            for symbol in exported(&all).filter(|symbol| self.device_hashes.contains(&symbol.name_hash)) {
                let Some(symbol) = self.device.get(&symbol.name[..]) else { continue };
                let new = || DeviceDefinition {
                    source: source.clone(),
                    targets: Vec::new(),
                    satisfies: Vec::new(),
                    skipped: module.skipped.clone(),
                };
                let definition = definitions.entry(symbol.clone()).or_insert_with(new);
                definition.targets.push(targets[image]);
                definition.satisfies.extend(targets_of(image));
            }
        }
        found.device.extend(definitions);
        found.exporters.append(&mut exporters);
        Ok(())
    }
}

/// Whether to ignore a file without a warning. Library directories also hold linker scripts and files for other
/// architectures.
fn is_foreign(data: &[u8]) -> bool {
    match FileKind::of(data) {
        FileKind::Elf => is_foreign_elf(data),
        FileKind::Bitcode => bitcode::triple(data).is_ok_and(|triple| Machine::from_triple(triple).is_none()),
        FileKind::Archive | FileKind::OffloadBundle => false,
        _ => true,
    }
}
