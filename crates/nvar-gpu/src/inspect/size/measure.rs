//! The sizes in one module.

use bstr::BString;
use nvar_formats::cuda::DeviceSymbolKind;
use nvar_formats::inventory::{CodeKind, CodeStage, SizeCategory, StoredImage, shares};
use nvar_input::{InputError, try_map_sized};

use super::amount::{Amount, IndexMap, tally};
use crate::inspect::filter::Filter;
use crate::inspect::module::ListedModule;

pub(super) struct ModuleSize {
    pub(super) name: String,
    pub(super) stage: CodeStage,
    pub(super) is_data: bool,
    pub(super) has_one_target: bool,
    pub(super) size: u64,
    pub(super) images: Vec<ImageSize>,
    /// Its other images.
    pub(super) filtered: Amount,
}

pub(super) struct ImageSize {
    pub(super) label: String,
    pub(super) kind: CodeKind,
    pub(super) amount: Amount,
    /// With padding: what goes when it goes, beside itself.
    pub(super) header: u64,
    pub(super) contents: IndexMap<SizeCategory, Amount>,
    pub(super) symbols: Vec<SymbolSize>,
    /// Its other symbols.
    pub(super) filtered: Amount,
}

pub(super) struct SymbolSize {
    pub(super) name: BString,
    pub(super) is_kernel: bool,
    pub(super) amount: Amount,
}

impl ModuleSize {
    pub(super) fn of(module: &ListedModule, filter: &Filter, looks_inside: bool) -> Result<Self, InputError> {
        let images = module.images()?;
        let is_admitted = filter.admits_module(module, &images);
        let (shown, hidden): (Vec<_>, Vec<_>) =
            images.iter().partition(|image| is_admitted && filter.admits_image(image));
        let measure = |image: &&StoredImage| ImageSize::of(module, image, looks_inside.then_some(filter));
        let name = module.name(&images);
        Ok(Self {
            // Many directories have a kernels.cu.
            name: match &module.unit.location.member {
                Some(member) if *member != name => format!("{name} in {member}"),
                None if module.container.id.is_some() => format!("{name} (module {})", module.number),
                _ => name,
            },
            stage: module.stage(&images)?,
            is_data: module.container.is_data(),
            has_one_target: images.windows(2).all(|pair| pair[0].label() == pair[1].label()),
            size: module.container.size(),
            images: try_map_sized(&shown, |image| if looks_inside { image.size } else { 0 }, measure)?,
            filtered: hidden.into_iter().map(amount).fold(Amount::default(), Amount::plus),
        })
    }
}

impl ImageSize {
    /// It is decompressed only if there is a filter for its symbols.
    fn of(module: &ListedModule, image: &StoredImage, filter: Option<&Filter>) -> Result<Self, InputError> {
        let (label, header) = (image.label(), image.overhead());
        let mut this = Self {
            label,
            kind: image.kind,
            amount: amount(image),
            header,
            contents: IndexMap::default(),
            symbols: Vec::new(),
            filtered: Amount::default(),
        };
        let Some(filter) = filter else { return Ok(this) };
        let code = module.of_image(image, image.code())?;
        let (contents, weights): (Vec<_>, Vec<_>) =
            module.of_image(image, SizeCategory::all_in(image.kind, &code))?.into_iter().unzip();
        this.contents = tally(contents.into_iter().zip(split(image, &weights, 0)));

        let mut symbols = module.of_image(image, image.symbols_in(&code))?.unwrap_or_default();
        symbols.retain(|symbol| symbol.footprint > 0 && !symbol.is_internal());
        let mut weights = Vec::from_iter(symbols.iter().map(|symbol| symbol.footprint.min(image.size)));
        weights.push(image.size.saturating_sub(weights.iter().fold(0, |sum, &weight| weight.saturating_add(sum))));
        for (symbol, amount) in symbols.into_iter().zip(split(image, &weights, 1)) {
            if filter.admits_symbol(&symbol) {
                this.symbols.push(SymbolSize {
                    is_kernel: symbol.kind == DeviceSymbolKind::Kernel,
                    name: symbol.name,
                    amount,
                });
            } else {
                this.filtered = this.filtered.plus(amount);
            }
        }
        Ok(this)
    }
}

fn amount(image: &StoredImage) -> Amount {
    Amount { stored: image.stored_size, plain: image.size, count: 1 }
}

fn split(image: &StoredImage, weights: &[u64], count: u64) -> impl Iterator<Item = Amount> {
    shares(image.stored_size, weights).zip(shares(image.size, weights)).map(move |(stored, plain)| Amount {
        stored,
        plain,
        count,
    })
}
