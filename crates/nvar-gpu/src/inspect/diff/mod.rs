//! How the device code of two files differs. Compression, order and host code do not count.

mod digest;
mod pairing;
mod twins;

use std::collections::BTreeSet;

use bstr::BString;
use indexmap::IndexMap;
use nvar_formats::ListedSymbol;
use nvar_formats::cuda::{DeviceSymbolKind, ModuleId};
use nvar_formats::inventory::{CodeKind, CodeStage, StoredImage};
use nvar_input::{AtLocation, InputError, try_map_in_order};

use self::digest::Digest;
pub use self::pairing::Sides;
use super::binary::Contents;
use super::filter::Filter;
use super::module::ListedModule;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Same,
    Different,
    /// Some code is out of sight; or one has HIP's bitcode, and the other a link with all its kernels.
    Unknown,
}

pub struct Difference {
    pub verdict: Verdict,
    /// How many modules are the same in both.
    pub same: usize,
    /// How many only the host link added to a linked file, and so were not compared with an object or an archive.
    pub release_pages: usize,
    /// The bytes of device code in each file.
    pub sizes: [u64; 2],
    pub modules: Vec<ModuleChange>,
}

pub struct ModuleChange {
    pub names: Sides<String>,
    /// If both have one, and they differ: a device link of one would not register the other.
    pub ids: Option<[ModuleId; 2]>,
    pub images: Vec<ImageChange>,
}

pub struct ImageChange {
    pub target: String,
    pub kind: CodeKind,
    /// Decompressed.
    pub sizes: Sides<u64>,
    pub symbols: Vec<Sides<ListedSymbol>>,
}

pub fn compare(files: [&Contents; 2], filter: &Filter) -> Result<Difference, InputError> {
    let mut modules = files.map(Contents::modules);
    let twins = if filter.is_empty() { twins::take(&mut modules)? } else { Vec::new() };
    let may_pair = modules.iter().all(|side| !side.is_empty());
    let digests = |side: usize| try_map_in_order(&modules[side], |module| Digest::of(module, filter, may_pair));
    let all = [digests(0)?, digests(1)?];
    let sides = [0, 1].map(|side| {
        Vec::from_iter(
            modules[side].iter().zip(&all[side]).filter_map(|(module, digest)| Some((module, digest.as_ref()?))),
        )
    });
    let sizes = sides.each_ref().map(|side| side.iter().map(|(_, digest)| &digest.stored_size).chain(&twins).sum());
    let mut difference = Difference { verdict: Verdict::Same, same: 0, release_pages: 0, sizes, modules: Vec::new() };
    if files.iter().any(|file| file.hiding().next().is_some()) {
        return Ok(Difference { verdict: Verdict::Unknown, ..difference });
    }
    let linked = (0..2).find(|&side| files[side].is_linked() && !files[1 - side].is_linked());
    if let Some(linked) = linked
        && sides[1 - linked].iter().any(|(_, digest)| digest.is_hip_bitcode)
    {
        return by_kernels(&sides, linked, filter, difference);
    }
    let mut pairs = pairing::pairs(sides.each_ref().map(|side| Vec::from_iter(side.iter().map(|&(_, digest)| digest))));
    if let Some(linked) = linked {
        let unit = &files[linked].units[0];
        let is_alone = |pair: &Sides<usize>| pair[1 - linked].is_none();
        let copies = pairs.iter().any(is_alone).then(|| unit.host_file.device_only_modules());
        let copies = copies.transpose().at(&unit.location)?.unwrap_or_default();
        let is_own =
            |digest: &Digest| !digest.is_added_by_link && digest.id.as_ref().is_none_or(|id| !copies.contains(id));
        let is_added =
            |pair: &mut Sides<usize>| is_alone(pair) && pair[linked].is_some_and(|at| !is_own(sides[linked][at].1));
        difference.release_pages = pairs.extract_if(.., is_added).count();
    }
    // Two files of one module each were named to be compared.
    if let [[first @ Some(_), None], [None, second @ Some(_)]] = pairs[..]
        && twins.is_empty()
    {
        pairs = vec![[first, second]];
    }
    let changes = try_map_in_order(&pairs, |pair| {
        module_change([0, 1].map(|side| pair[side].map(|at| sides[side][at])), filter)
    })?;
    difference.modules.extend(changes.into_iter().flatten());
    difference.same = twins.len() + pairs.len() - difference.modules.len();
    if !difference.modules.is_empty() {
        difference.verdict = Verdict::Different;
    }
    Ok(difference)
}

fn module_change(pair: Sides<(&ListedModule, &Digest)>, filter: &Filter) -> Result<Option<ModuleChange>, InputError> {
    let mut by_target: IndexMap<_, Sides<(&ListedModule, StoredImage)>> = IndexMap::new();
    for (side, (module, _)) in pair.iter().enumerate().filter_map(|(side, own)| Some((side, (*own)?))) {
        let mut repeats: IndexMap<_, usize> = IndexMap::new();
        for image in module.images()?.into_iter().filter(|image| filter.admits_image(image)) {
            let repeat = repeats.entry((image.label(), image.kind)).and_modify(|count| *count += 1).or_default();
            let key = (image.label(), image.kind, *repeat);
            by_target.entry(key).or_default()[side] = Some((module, image));
        }
    }
    let mut images = Vec::new();
    for ((target, kind, _), sides) in by_target {
        let code =
            |side: usize| sides[side].as_ref().map(|(module, image)| module.of_image(image, image.code())).transpose();
        let codes = [code(0)?, code(1)?];
        if codes[0] == codes[1] {
            continue;
        }
        let symbols = match (&sides, &codes) {
            ([Some((one, old)), Some((other, new))], [Some(old_code), Some(new_code)]) => {
                let lists =
                    [one.of_image(old, old.symbols_in(old_code))?, other.of_image(new, new.symbols_in(new_code))?];
                symbol_changes(lists, filter)
            }
            _ => Vec::new(),
        };
        images.push(ImageChange { target, kind, sizes: codes.map(|code| code.map(|code| code.len() as u64)), symbols });
    }
    let ids = match pair.map(|own| own.and_then(|(_, digest)| digest.id.clone())) {
        [Some(old), Some(new)] if old != new => Some([old, new]),
        _ => None,
    };
    let is_same = images.is_empty() && ids.is_none() && pair.iter().all(Option::is_some);
    Ok((!is_same).then(|| ModuleChange {
        names: pair.map(|own| own.map(|(_, digest)| digest.name.clone())),
        ids,
        images,
    }))
}

fn symbol_changes(lists: Sides<Vec<ListedSymbol>>, filter: &Filter) -> Vec<Sides<ListedSymbol>> {
    let mut by_name: IndexMap<BString, Sides<ListedSymbol>> = IndexMap::new();
    for (side, symbols) in lists.into_iter().enumerate() {
        for symbol in
            symbols.into_iter().flatten().filter(|symbol| !symbol.is_internal() && filter.admits_symbol(symbol))
        {
            let name = symbol.name.clone();
            by_name.entry(name).or_default()[side] = Some(ListedSymbol { footprint: 0, ..symbol });
        }
    }
    by_name.into_values().filter(|[old, new]| old != new).collect()
}

/// A linked file keeps no HIP bitcode, so all that can be asked is whether it has the other file's kernels.
fn by_kernels(
    sides: &[Vec<(&ListedModule, &Digest)>; 2],
    linked: usize,
    filter: &Filter,
    mut difference: Difference,
) -> Result<Difference, InputError> {
    let kernels = |module: &ListedModule, image: &StoredImage| {
        let is_kernel = |symbol: &ListedSymbol| symbol.kind == DeviceSymbolKind::Kernel && symbol.is_defined();
        Ok::<_, InputError>(module.symbols(image)?.into_iter().flatten().filter(is_kernel))
    };
    let (mut targets, mut present) = (BTreeSet::new(), BTreeSet::new());
    for (module, _) in sides[linked].iter().filter(|(_, digest)| digest.stage != CodeStage::Relocatable) {
        for image in module.images()? {
            let target = image.target.map(|target| target.processor());
            targets.insert(target);
            present.extend(kernels(module, &image)?.map(|kernel| (target, kernel.name)));
        }
    }
    for (module, digest) in &sides[1 - linked] {
        let mut images = Vec::new();
        for image in module.images()?.iter().filter(|image| image.target.is_some() && filter.admits_image(image)) {
            let target = image.target.map(|target| target.processor());
            let lacking = kernels(module, image)?.filter(|kernel| !present.contains(&(target, kernel.name.clone())));
            let symbols = Vec::from_iter(lacking.map(|kernel| only_in(1 - linked, kernel)));
            if !symbols.is_empty() || !targets.contains(&target) {
                let sizes = only_in(1 - linked, image.size);
                images.push(ImageChange { target: image.label(), kind: image.kind, sizes, symbols });
            }
        }
        if !images.is_empty() {
            difference.modules.push(ModuleChange {
                names: only_in(1 - linked, digest.name.clone()),
                ids: None,
                images,
            });
        }
    }
    let verdict = if difference.modules.is_empty() { Verdict::Unknown } else { Verdict::Different };
    Ok(Difference { verdict, ..difference })
}

fn only_in<T>(side: usize, value: T) -> Sides<T> {
    if side == 0 { [Some(value), None] } else { [None, Some(value)] }
}
