//! Where a file's bytes go. Each breakdown adds up to the file's size.
//!
//! A symbol in a compressed image is given the same share of the stored bytes as it has of the plain ones.

mod amount;
mod measure;
mod names;

use std::cmp::Reverse;
use std::hash::Hash;

use bstr::{BStr, ByteSlice};
use nvar_formats::inventory::{CodeKind, CodeStage};
use nvar_input::{InputError, Symbol, map_in_order, try_map_in_order};

pub use self::amount::Amount;
use self::amount::{IndexMap, tally};
use self::measure::{ImageSize, ModuleSize, SymbolSize};
use super::binary::Contents;
use super::filter::Filter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Target,
    Kind,
    SizeCategory,
    ListedModule,
    Kernel,
    Template,
}

impl Axis {
    pub const ALL: [Self; 6] =
        [Self::Target, Self::Kind, Self::SizeCategory, Self::ListedModule, Self::Kernel, Self::Template];

    /// As options and JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Kind => "kind",
            Self::SizeCategory => "content",
            Self::ListedModule => "module",
            Self::Kernel => "kernel",
            Self::Template => "template",
        }
    }
}

pub enum RowLabel {
    Text(String),
    Symbol(Symbol),
    Rest(Rest),
}

/// Bytes that belong to no row of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rest {
    /// The parts of images that are no symbol's: tables, names and debug information.
    InImages,
    /// The images that the filter left out, or the symbols.
    Filtered,
    /// Of containers and their entries, with padding.
    Headers,
    Host,
}

pub struct Row {
    pub label: RowLabel,
    pub amount: Amount,
}

/// What pruning one target would do.
pub struct Saving {
    pub target: String,
    pub bytes: u64,
    /// How many modules have no other.
    pub emptied: usize,
}

/// A kernel that several modules have, for one target and with one size.
pub struct Duplicate {
    pub kernel: Symbol,
    /// For the target that has the most.
    pub copies: u64,
    /// What all but one copy take, over all targets.
    pub wasted: u64,
}

pub struct Sizes {
    pub file: u64,
    modules: Vec<ModuleSize>,
}

impl Sizes {
    /// Without `looks_inside`, all that is in images is `Rest::InImages` along the axes that need them decompressed.
    pub fn of(contents: &Contents, filter: &Filter, looks_inside: bool) -> Result<Self, InputError> {
        let modules = try_map_in_order(&contents.modules(), |module| ModuleSize::of(module, filter, looks_inside))?;
        Ok(Self { file: contents.binary.size(), modules })
    }

    pub fn device(&self) -> u64 {
        self.modules.iter().map(|module| module.size).sum()
    }

    /// The largest first, and then the rest.
    pub fn rows(&self, axis: Axis) -> Vec<Row> {
        let of_images = || self.images().map(|(module, image)| (module, image, image.amount));
        let symbols = || self.images().flat_map(|(_, image)| &image.symbols);
        let by_symbol = || tally(symbols().map(|symbol| (symbol.name.as_bstr(), symbol.amount)));
        let mut rows = match axis {
            Axis::Target => text_rows(of_images().map(|(_, image, amount)| (&image.label, amount))),
            Axis::Kind => text_rows(of_images().map(|(module, image, amount)| (kind_name(module, image), amount))),
            Axis::SizeCategory => {
                let contents = self.images().flat_map(|(_, image)| &image.contents);
                text_rows(contents.map(|(content, &amount)| (content.name(), amount)))
            }
            Axis::ListedModule => text_rows(of_images().map(|(module, _, amount)| (&module.name, amount))),
            Axis::Kernel => {
                let row = |(name, amount): (&BStr, _)| Row { label: RowLabel::Symbol(Symbol::new(name)), amount };
                by_symbol().into_iter().map(row).collect()
            }
            Axis::Template => {
                let named = |&(name, amount): &(&BStr, _)| (names::template(name), amount);
                text_rows(map_in_order(&Vec::from_iter(by_symbol()), named).into_iter())
            }
        };
        rows.sort_by_key(|row| Reverse(row.amount.stored));
        let sum = |amounts: &mut dyn Iterator<Item = Amount>| amounts.fold(Amount::default(), Amount::plus);
        let (shown, admitted) = (sum(&mut rows.iter().map(|row| row.amount)), sum(&mut of_images().map(|each| each.2)));
        let hidden = sum(&mut self.modules.iter().map(|module| module.filtered));
        let unlisted = match axis {
            Axis::Kernel | Axis::Template => sum(&mut self.images().map(|(_, image)| image.filtered)),
            _ => Amount::default(),
        };
        let plain = |bytes| Amount { stored: bytes, plain: bytes, count: 0 };
        let rest = [
            (Rest::InImages, admitted.minus(shown).minus(unlisted)),
            (Rest::Filtered, hidden.plus(unlisted)),
            (Rest::Headers, plain(self.device().saturating_sub(admitted.stored + hidden.stored))),
            (Rest::Host, plain(self.file.saturating_sub(self.device()))),
        ];
        let row = |(rest, amount)| Row { label: RowLabel::Rest(rest), amount: Amount { count: 0, ..amount } };
        rows.extend(rest.into_iter().filter(|(_, amount)| amount.stored > 0).map(row));
        rows
    }

    /// Fatbins that are kept as data do not count, since `prune` leaves them.
    pub fn savings(&self) -> Vec<Saving> {
        let mut savings: IndexMap<&String, (u64, usize)> = IndexMap::default();
        for module in self.modules.iter().filter(|module| !module.is_data) {
            for image in &module.images {
                savings.entry(&image.label).or_default().0 += image.amount.stored + image.header;
            }
            if let Some(first) = module.images.first().filter(|_| module.has_one_target) {
                savings.entry(&first.label).or_default().1 += 1;
            }
        }
        savings
            .into_iter()
            .map(|(target, (bytes, emptied))| Saving { target: target.clone(), bytes, emptied })
            .collect()
    }

    /// A device link's copy of a module's kernel is no duplicate.
    pub fn duplicates(&self) -> Vec<Duplicate> {
        type Key<'s> = (&'s BStr, &'s String, CodeKind, bool, u64);
        let mut copies: IndexMap<Key, Vec<u64>> = IndexMap::default();
        for (module, image) in self.images() {
            for SymbolSize { name, amount, .. } in image.symbols.iter().filter(|symbol| symbol.is_kernel) {
                let key =
                    (name.as_bstr(), &image.label, image.kind, module.stage == CodeStage::Relocatable, amount.plain);
                copies.entry(key).or_default().push(amount.stored);
            }
        }
        let mut by_kernel: IndexMap<&BStr, (u64, u64)> = IndexMap::default();
        for ((name, ..), sizes) in copies.into_iter().filter(|(_, sizes)| sizes.len() > 1) {
            let (copies, wasted) = by_kernel.entry(name).or_default();
            *copies = (sizes.len() as u64).max(*copies);
            *wasted += sizes.iter().sum::<u64>() - sizes.iter().max().unwrap_or(&0);
        }
        let duplicate = |(name, (copies, wasted)): (&BStr, _)| Duplicate { kernel: Symbol::new(name), copies, wasted };
        let mut duplicates = Vec::from_iter(by_kernel.into_iter().map(duplicate));
        duplicates.sort_by_key(|duplicate| Reverse(duplicate.wasted));
        duplicates
    }

    fn images(&self) -> impl Iterator<Item = (&ModuleSize, &ImageSize)> {
        self.modules.iter().flat_map(|module| module.images.iter().map(move |image| (module, image)))
    }
}

fn kind_name(module: &ModuleSize, image: &ImageSize) -> String {
    format!("{}, {}", image.kind.name(), if module.is_data { "kept as data" } else { module.stage.name() })
}

fn text_rows<Key: Hash + Eq + ToString>(amounts: impl Iterator<Item = (Key, Amount)>) -> Vec<Row> {
    tally(amounts).into_iter().map(|(key, amount)| Row { label: RowLabel::Text(key.to_string()), amount }).collect()
}
