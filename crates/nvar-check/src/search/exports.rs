//! Holds every device symbol that a search has come across, for the fixes that need a further layer of libraries, and for
//! the rule about similar names.

use std::sync::OnceLock;

use hashbrown::{HashMap, HashTable};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{DeviceSymbol, Linkage};
use nvar_gpu::Symbols;
use smallvec::SmallVec;

use super::Source;
use crate::near_miss::identifiers_in;

/// The number of definitions that are returned for one identifier. Names such as `get` have very many.
const MAX_NAMESAKES: usize = 200;

/// One or more images of a module that export the same symbols.
pub struct Exporter {
    pub source: Source,
    /// The wanted targets for which a device link would select one of these images.
    pub targets: Vec<GpuTarget>,
    /// All the symbols of one of the images. They are shared with the link, since a large one has millions.
    pub(super) symbols: Symbols,
}

pub(super) fn exported(symbols: &[DeviceSymbol]) -> impl Iterator<Item = &DeviceSymbol> {
    symbols.iter().filter(|symbol| symbol.linkage == Linkage::Exported)
}

/// Each is the position of an exporter, and a position in its symbols. Most names have one.
type Places = SmallVec<[(usize, usize); 1]>;

/// The exporters in search order.
#[derive(Default)]
pub(crate) struct Exports {
    pub(super) exporters: Vec<Exporter>,
    /// The places of each name, by its hash. The table is built on first use.
    by_name: OnceLock<HashTable<(u64, Places)>>,
}

impl Exports {
    pub(crate) fn of(&self, name: &[u8]) -> impl Iterator<Item = &Exporter> {
        let hash = DeviceSymbol::hash_of(name);
        let all = self.by_name.get_or_init(|| self.index()).find(hash, |(own, _)| *own == hash);
        let all = all.into_iter().flat_map(|(_, all)| all).map(|&(exporter, at)| (&self.exporters[exporter], at));
        all.filter(move |&(exporter, at)| exporter.symbols[at].name == name).map(|(exporter, _)| exporter)
    }

    fn index(&self) -> HashTable<(u64, Places)> {
        let mut table = HashTable::new();
        for (number, exporter) in self.exporters.iter().enumerate() {
            for (at, symbol) in
                exporter.symbols.iter().enumerate().filter(|(_, symbol)| symbol.linkage == Linkage::Exported)
            {
                let entry = table.entry(symbol.name_hash, |&(hash, _)| hash == symbol.name_hash, |&(hash, _)| hash);
                entry.or_insert_with(|| (symbol.name_hash, Places::new())).into_mut().1.push((number, at));
            }
        }
        table
    }

    /// Returns, for each of these identifiers, the names that have it, each with its first exporter.
    pub(crate) fn with_identifiers<'i>(
        &self,
        identifiers: impl Iterator<Item = &'i [u8]>,
    ) -> HashMap<&'i [u8], Vec<(&[u8], &Exporter)>> {
        let mut all: HashMap<&[u8], Vec<(&[u8], _)>> = identifiers.map(|identifier| (identifier, Vec::new())).collect();
        if all.is_empty() {
            return all;
        }
        for exporter in &self.exporters {
            for name in exported(&exporter.symbols).map(|symbol| &symbol.name[..]) {
                for identifier in std::iter::once(name).chain(identifiers_in(name)) {
                    if let Some(own) = all.get_mut(identifier)
                        && own.len() < MAX_NAMESAKES
                        && own.iter().all(|&(earlier, _)| earlier != name)
                    {
                        own.push((name, exporter));
                    }
                }
            }
        }
        all
    }
}
