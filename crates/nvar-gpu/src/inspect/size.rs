//! Attributes every byte of a file to a row, so that each breakdown adds up to the file's size.
//!
//! A symbol in a compressed image gets the same share of the compressed bytes as it has of the uncompressed ones.

use std::cmp::Reverse;
use std::hash::Hash;

use bstr::{BStr, BString, ByteSlice};
use nvar_formats::IndexMap;
use nvar_formats::cuda::DeviceSymbolKind;
use nvar_formats::inventory::{CodeKind, CodeStage, SizeCategory, StoredImage, shares};
use nvar_input::{InputError, Symbol, map_in_order, try_map_in_order, try_map_sized};

use super::{Contents, Filter, ListedModule};

/// What a breakdown groups the bytes by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Target,
    Kind,
    Content,
    Module,
    Kernel,
    Template,
}

impl Axis {
    pub const ALL: [Self; 6] = [Self::Target, Self::Kind, Self::Content, Self::Module, Self::Kernel, Self::Template];

    /// Returns the name that `--by` and the JSON report use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::Kind => "kind",
            Self::Content => "content",
            Self::Module => "module",
            Self::Kernel => "kernel",
            Self::Template => "template",
        }
    }
}

/// What the bytes of a row belong to.
pub enum RowLabel {
    Text(String),
    Symbol(Symbol),
    Rest(Rest),
}

/// A category of bytes that belong to no named row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rest {
    /// The parts of images that belong to no symbol: tables, names and debug information.
    InImages,
    /// The images or symbols that the filter excludes.
    Filtered,
    /// The headers and padding of containers and their entries.
    Headers,
    /// Everything outside the containers.
    Host,
}

/// One row of a breakdown.
pub struct Row {
    pub label: RowLabel,
    pub amount: Amount,
}

/// The effect of pruning one target.
pub struct Saving {
    pub target: String,
    pub bytes: u64,
    /// The number of modules that have no other target.
    pub emptied: usize,
}

/// A kernel that several modules contain, for the same target and with the same size.
pub struct Duplicate {
    pub kernel: Symbol,
    /// The number of copies, for the target that has the most.
    pub copies: u64,
    /// The stored size of all copies but one, summed over the targets.
    pub wasted: u64,
}

/// The measurements of a file, from which each breakdown is computed.
pub struct Sizes {
    pub file: u64,
    modules: Vec<ModuleSize>,
}

impl Sizes {
    /// Measures a file. Images are decompressed only if `decompresses` is set. Without it, the content, kernel and
    /// template breakdowns count all their bytes as `Rest::InImages`.
    pub fn of(contents: &Contents, filter: &Filter, decompresses: bool) -> Result<Self, InputError> {
        let modules = try_map_in_order(&contents.modules(), |module| ModuleSize::of(module, filter, decompresses))?;
        Ok(Self { file: contents.binary.size(), modules })
    }

    /// Adds up the measurements of several files, each with its name. `total` also counts the files without GPU code.
    pub fn of_several(files: Vec<(String, Self)>, total: u64) -> Self {
        let named = |(file, sizes): (String, Self)| {
            sizes
                .modules
                .into_iter()
                .map(move |module| ModuleSize { name: format!("{file}: {}", module.name), ..module })
        };
        Self { file: total, modules: files.into_iter().flat_map(named).collect() }
    }

    pub fn device(&self) -> u64 {
        self.modules.iter().map(|module| module.size).sum()
    }

    /// Returns the named rows, largest first, followed by the `Rest` rows.
    pub fn rows(&self, axis: Axis) -> Vec<Row> {
        let of_images = || self.images().map(|(module, image)| (module, image, image.amount));
        let symbols = || self.images().flat_map(|(_, image)| &image.symbols);
        let by_symbol = || tally(symbols().map(|symbol| (symbol.name.as_bstr(), symbol.amount)));
        let mut rows = match axis {
            Axis::Target => text_rows(of_images().map(|(_, image, amount)| (&image.label, amount))),
            Axis::Kind => text_rows(of_images().map(|(module, image, amount)| (kind_name(module, image), amount))),
            Axis::Content => {
                let contents = self.images().flat_map(|(_, image)| &image.contents);
                text_rows(contents.map(|(content, &amount)| (content.name(), amount)))
            }
            Axis::Module => text_rows(of_images().map(|(module, _, amount)| (&module.name, amount))),
            Axis::Kernel => {
                let row = |(name, amount): (&BStr, _)| Row { label: RowLabel::Symbol(Symbol::new(name)), amount };
                by_symbol().into_iter().map(row).collect()
            }
            Axis::Template => {
                let named = |&(name, amount): &(&BStr, _)| (template_name(name), amount);
                text_rows(map_in_order(&Vec::from_iter(by_symbol()), named).into_iter())
            }
        };
        rows.sort_by_key(|row| Reverse(row.amount.stored));
        let sum = |amounts: &mut dyn Iterator<Item = Amount>| amounts.fold(Amount::default(), Amount::plus);
        let (shown, selected) = (sum(&mut rows.iter().map(|row| row.amount)), sum(&mut of_images().map(|each| each.2)));
        let hidden = sum(&mut self.modules.iter().map(|module| module.filtered));
        let unlisted = match axis {
            Axis::Kernel | Axis::Template => sum(&mut self.images().map(|(_, image)| image.filtered)),
            _ => Amount::default(),
        };
        let uncompressed = |bytes| Amount { stored: bytes, uncompressed: bytes, count: 0 };
        let rest = [
            (Rest::InImages, selected.minus(shown).minus(unlisted)),
            (Rest::Filtered, hidden.plus(unlisted)),
            (Rest::Headers, uncompressed(self.device().saturating_sub(selected.stored + hidden.stored))),
            (Rest::Host, uncompressed(self.file.saturating_sub(self.device()))),
        ];
        let row = |(rest, amount)| Row { label: RowLabel::Rest(rest), amount: Amount { count: 0, ..amount } };
        rows.extend(rest.into_iter().filter(|(_, amount)| amount.stored > 0).map(row));
        rows
    }

    /// Returns what pruning each target would save.
    pub fn savings(&self) -> Vec<Saving> {
        let mut savings: IndexMap<&String, (u64, usize)> = IndexMap::default();
        for module in &self.modules {
            for image in &module.images {
                savings.entry(&image.label).or_default().0 += image.amount.stored + image.header;
            }
            if module.has_one_target
                && let Some(first) = module.images.first()
            {
                savings.entry(&first.label).or_default().1 += 1;
            }
        }
        savings
            .into_iter()
            .map(|(target, (bytes, emptied))| Saving { target: target.clone(), bytes, emptied })
            .collect()
    }

    /// Returns the duplicate kernels, most wasteful first. A device link's copy of a relocatable module's kernel is not
    /// a duplicate.
    pub fn duplicates(&self) -> Vec<Duplicate> {
        type Key<'s> = (&'s BStr, &'s String, CodeKind, bool, u64);
        let mut copies: IndexMap<Key, Vec<u64>> = IndexMap::default();
        for (module, image) in self.images() {
            for SymbolSize { name, amount, .. } in image.symbols.iter().filter(|symbol| symbol.is_kernel) {
                let key = (
                    name.as_bstr(),
                    &image.label,
                    image.kind,
                    module.stage == CodeStage::Relocatable,
                    amount.uncompressed,
                );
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

/// The size of something, or the sum of several sizes.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// The bytes in the file, which may be compressed.
    pub stored: u64,
    /// The bytes after decompression.
    pub uncompressed: u64,
    /// The number of images, or of copies in the kernel and template breakdowns.
    pub count: u64,
}

impl Amount {
    /// Adds two amounts. The uncompressed size saturates, because a header can declare any size.
    pub fn plus(self, other: Self) -> Self {
        Self {
            stored: self.stored + other.stored,
            uncompressed: self.uncompressed.saturating_add(other.uncompressed),
            count: self.count + other.count,
        }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            stored: self.stored - other.stored,
            uncompressed: self.uncompressed.saturating_sub(other.uncompressed),
            count: 0,
        }
    }
}

/// Sums the amounts for each key, in order of first appearance.
fn tally<Key: Hash + Eq>(amounts: impl Iterator<Item = (Key, Amount)>) -> IndexMap<Key, Amount> {
    let mut sums: IndexMap<Key, Amount> = IndexMap::default();
    for (key, amount) in amounts {
        let sum = sums.entry(key).or_default();
        *sum = sum.plus(amount);
    }
    sums
}

/// The measurements of one module.
struct ModuleSize {
    name: String,
    stage: CodeStage,
    is_data: bool,
    has_one_target: bool,
    size: u64,
    images: Vec<ImageSize>,
    /// The sum of the images that the filter excludes.
    filtered: Amount,
}

/// The measurements of one image.
struct ImageSize {
    label: String,
    kind: CodeKind,
    amount: Amount,
    /// The size of the image's header and padding, which pruning the image also removes.
    header: u64,
    contents: IndexMap<SizeCategory, Amount>,
    symbols: Vec<SymbolSize>,
    /// The sum of the symbols that the filter excludes.
    filtered: Amount,
}

/// One symbol's share of an image.
struct SymbolSize {
    name: BString,
    is_kernel: bool,
    amount: Amount,
}

impl ModuleSize {
    fn of(module: &ListedModule, filter: &Filter, decompresses: bool) -> Result<Self, InputError> {
        let images = module.images()?;
        let is_selected = filter.selects_module(module, &images);
        let (shown, hidden): (Vec<_>, Vec<_>) =
            images.iter().partition(|image| is_selected && filter.selects_image(image));
        let measure = |image: &&StoredImage| ImageSize::of(module, image, decompresses.then_some(filter));
        let name = module.name(&images);
        Ok(Self {
            // The member or the module number is added because source names such as kernels.cu are seldom unique.
            name: match &module.object.location.member {
                Some(member) if *member != name => format!("{name} in {member}"),
                None if module.container.id.is_some() => format!("{name} (module {})", module.number),
                _ => name,
            },
            stage: module.stage(&images)?,
            is_data: module.container.is_data(),
            has_one_target: images.windows(2).all(|pair| pair[0].label() == pair[1].label()),
            size: module.container.size(),
            images: try_map_sized(&shown, |image| if decompresses { image.size } else { 0 }, measure)?,
            filtered: hidden.into_iter().map(amount).fold(Amount::default(), Amount::plus),
        })
    }
}

impl ImageSize {
    /// Measures an image. If `filter` is given, also decompresses it and measures its contents and symbols.
    fn of(module: &ListedModule, image: &StoredImage, filter: Option<&Filter>) -> Result<Self, InputError> {
        let (label, header) = (image.label(), image.overhead());
        let mut size = Self {
            label,
            kind: image.kind,
            amount: amount(image),
            header,
            contents: IndexMap::default(),
            symbols: Vec::new(),
            filtered: Amount::default(),
        };
        let Some(filter) = filter else { return Ok(size) };
        let code = module.with_image_context(image, image.code())?;
        let (contents, weights): (Vec<_>, Vec<_>) =
            module.with_image_context(image, SizeCategory::all_in(image.kind, &code))?.into_iter().unzip();
        size.contents = tally(contents.into_iter().zip(split(image, &weights, 0)));

        let mut symbols = module.with_image_context(image, image.symbols_in(&code))?.unwrap_or_default();
        symbols.retain(|symbol| symbol.footprint > 0 && !symbol.is_internal());
        let mut weights = Vec::from_iter(symbols.iter().map(|symbol| symbol.footprint.min(image.size)));
        weights.push(image.size.saturating_sub(weights.iter().fold(0, |sum, &weight| weight.saturating_add(sum))));
        for (symbol, amount) in symbols.into_iter().zip(split(image, &weights, 1)) {
            if filter.selects_symbol(&symbol) {
                size.symbols.push(SymbolSize {
                    is_kernel: symbol.kind == DeviceSymbolKind::Kernel,
                    name: symbol.name,
                    amount,
                });
            } else {
                size.filtered = size.filtered.plus(amount);
            }
        }
        Ok(size)
    }
}

fn amount(image: &StoredImage) -> Amount {
    Amount { stored: image.stored_size, uncompressed: image.size, count: 1 }
}

/// Divides an image's sizes in proportion to `weights`.
fn split(image: &StoredImage, weights: &[u64], count: u64) -> impl Iterator<Item = Amount> {
    shares(image.stored_size, weights).zip(shares(image.size, weights)).map(move |(stored, uncompressed)| Amount {
        stored,
        uncompressed,
        count,
    })
}

/// Returns the name that all instances of a template share, such as `ns::sum<...>` for `void ns::sum<float,
/// 4>(float*)`.
fn template_name(mangled: &[u8]) -> String {
    let name = nvar_input::qualified_name(&Symbol::new(mangled));
    let (mut template, mut depth) = (String::new(), 0usize);
    // An expression in a template argument is in parentheses, and may contain `<` or `>`.
    let mut parentheses = 0usize;
    for character in name.chars() {
        let is_operator = depth == 0 && template.trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match character {
            '(' if depth > 0 => parentheses += 1,
            ')' if depth > 0 => parentheses = parentheses.saturating_sub(1),
            '<' if parentheses == 0 && !is_operator => {
                template.push_str(if depth == 0 { "<...>" } else { "" });
                depth += 1;
            }
            '>' if parentheses == 0 && depth > 0 => depth -= 1,
            _ if depth == 0 => template.push(character),
            _ => {}
        }
    }
    template
}

#[cfg(test)]
mod tests {
    #[test]
    fn instances_share_a_name_and_other_functions_keep_theirs() {
        for (mangled, shared) in [
            ("_ZN2ns3sumIfLi4EEEvPT_", "ns::sum<...>"),
            ("_ZN3BoxIS_IiEE3getIfEEvv", "Box<...>::get<...>"),
            ("_ZN3BoxIiElsEi", "Box<...>::operator<<"),
            ("_Z1kIXgtLi2ELi1EEEvv", "k<...>"),
            ("_ZN12_GLOBAL__N_11kEv", "(anonymous namespace)::k"),
            ("plain", "plain"),
        ] {
            assert_eq!(super::template_name(mangled.as_bytes()), shared);
        }
    }
}
