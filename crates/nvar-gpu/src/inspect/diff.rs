//! Compares the device code of two files, ignoring compression, order and host code.
//!
//! Byte-identical modules are removed first. The others are paired by the keys in `PAIRING_KEYS`. Each pair is then
//! compared image by image, and images that differ are compared symbol by symbol.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use bstr::BString;
use hashbrown::HashMap;
use nvar_formats::cuda::{DeviceSymbolKind, ModuleId};
use nvar_formats::inventory::{CodeKind, CodeStage, Form, StoredImage};
use nvar_formats::{IndexMap, ListedSymbol};
use nvar_input::{AtLocation, InputError, try_map_in_order};

use super::{Contents, Filter, ListedModule};

/// A value from each of the two files, of which at most one is absent.
pub type Sides<T> = [Option<T>; 2];

/// Whether two files have the same device code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Same,
    Different,
    /// Some code cannot be read, or one file has HIP bitcode and the other is a linked file that has all its kernels.
    Unknown,
}

/// The result of a comparison.
pub struct Difference {
    pub verdict: Verdict,
    /// The number of modules that are the same in both files.
    pub same: usize,
    /// The number of modules that only the link added. They are ignored when a linked file is compared with an object
    /// or an archive.
    pub link_only: usize,
    /// The bytes of device code in each file.
    pub sizes: [u64; 2],
    pub modules: Vec<ModuleChange>,
}

/// A module that differs, or that only one file has.
pub struct ModuleChange {
    pub names: Sides<String>,
    /// The two module ids, if they differ. A device link of one of the modules would then not register the other.
    pub ids: Option<[ModuleId; 2]>,
    pub images: Vec<ImageChange>,
}

/// An image that differs, or that only one file has.
pub struct ImageChange {
    pub target: String,
    pub kind: CodeKind,
    /// The uncompressed sizes.
    pub sizes: Sides<u64>,
    pub symbols: Vec<Sides<ListedSymbol>>,
}

pub fn compare(files: [&Contents; 2], filter: &Filter) -> Result<Difference, InputError> {
    let mut modules = files.map(Contents::modules);
    let identical = if filter.is_empty() { remove_identical(&mut modules)? } else { Vec::new() };
    let may_pair = modules.iter().all(|side| !side.is_empty());
    let digests = |side: usize| try_map_in_order(&modules[side], |module| Digest::of(module, filter, may_pair));
    let all = [digests(0)?, digests(1)?];
    let sides = [0, 1].map(|side| {
        Vec::from_iter(
            modules[side].iter().zip(&all[side]).filter_map(|(module, digest)| Some((module, digest.as_ref()?))),
        )
    });
    let sizes = sides.each_ref().map(|side| side.iter().map(|(_, digest)| &digest.stored_size).chain(&identical).sum());
    let mut difference = Difference { verdict: Verdict::Same, same: 0, link_only: 0, sizes, modules: Vec::new() };
    if files.iter().any(|file| file.with_unreadable_code().next().is_some()) {
        return Ok(Difference { verdict: Verdict::Unknown, ..difference });
    }
    let linked = (0..2).find(|&side| files[side].is_linked() && !files[1 - side].is_linked());
    if let Some(linked) = linked
        && sides[1 - linked].iter().any(|(_, digest)| digest.is_hip_bitcode)
    {
        return compare_kernels(&sides, linked, filter, difference);
    }
    let mut pairs = pair_modules(sides.each_ref().map(|side| Vec::from_iter(side.iter().map(|&(_, digest)| digest))));
    if let Some(linked) = linked {
        let object = &files[linked].objects[0];
        let is_unpaired = |pair: &Sides<usize>| pair[1 - linked].is_none();
        let has_unpaired = pairs.iter().any(is_unpaired);
        let copies = if has_unpaired {
            object.host_file.device_only_modules().at(&object.location)?
        } else {
            Default::default()
        };
        let is_own =
            |digest: &Digest| !digest.is_added_by_link && digest.id.as_ref().is_none_or(|id| !copies.contains(id));
        let is_added =
            |pair: &mut Sides<usize>| is_unpaired(pair) && pair[linked].is_some_and(|at| !is_own(sides[linked][at].1));
        difference.link_only = pairs.extract_if(.., is_added).count();
    }
    // If each file has just one module, the user means to compare those, even if nothing pairs them.
    if let [[first @ Some(_), None], [None, second @ Some(_)]] = pairs[..]
        && identical.is_empty()
    {
        pairs = vec![[first, second]];
    }
    let changes = try_map_in_order(&pairs, |pair| {
        module_change([0, 1].map(|side| pair[side].map(|at| sides[side][at])), filter)
    })?;
    difference.modules.extend(changes.into_iter().flatten());
    difference.same = identical.len() + pairs.len() - difference.modules.len();
    if !difference.modules.is_empty() {
        difference.verdict = Verdict::Different;
    }
    Ok(difference)
}

fn module_change(pair: Sides<(&ListedModule, &Digest)>, filter: &Filter) -> Result<Option<ModuleChange>, InputError> {
    let mut by_target: IndexMap<_, Sides<(&ListedModule, StoredImage)>> = IndexMap::default();
    for (side, (module, _)) in pair.iter().enumerate().filter_map(|(side, entry)| Some((side, (*entry)?))) {
        let mut repeats: IndexMap<_, usize> = IndexMap::default();
        for image in module.images()?.into_iter().filter(|image| filter.selects_image(image)) {
            let repeat = repeats.entry((image.label(), image.kind)).and_modify(|count| *count += 1).or_default();
            let key = (image.label(), image.kind, *repeat);
            by_target.entry(key).or_default()[side] = Some((module, image));
        }
    }
    let mut images = Vec::new();
    for ((target, kind, _), sides) in by_target {
        let code = |side: usize| {
            sides[side].as_ref().map(|(module, image)| module.with_image_context(image, image.code())).transpose()
        };
        let codes = [code(0)?, code(1)?];
        if codes[0] == codes[1] {
            continue;
        }
        let symbols = match (&sides, &codes) {
            ([Some((one, old)), Some((other, new))], [Some(old_code), Some(new_code)]) => {
                let lists = [
                    one.with_image_context(old, old.symbols_in(old_code))?,
                    other.with_image_context(new, new.symbols_in(new_code))?,
                ];
                symbol_changes(lists, filter)
            }
            _ => Vec::new(),
        };
        images.push(ImageChange { target, kind, sizes: codes.map(|code| code.map(|code| code.len() as u64)), symbols });
    }
    let ids = match pair.map(|entry| entry.and_then(|(_, digest)| digest.id.clone())) {
        [Some(old), Some(new)] if old != new => Some([old, new]),
        _ => None,
    };
    let is_same = images.is_empty() && ids.is_none() && pair.iter().all(Option::is_some);
    Ok((!is_same).then(|| ModuleChange {
        names: pair.map(|entry| entry.map(|(_, digest)| digest.name.clone())),
        ids,
        images,
    }))
}

fn symbol_changes(lists: Sides<Vec<ListedSymbol>>, filter: &Filter) -> Vec<Sides<ListedSymbol>> {
    let mut by_name: IndexMap<BString, Sides<ListedSymbol>> = IndexMap::default();
    for (side, symbols) in lists.into_iter().enumerate() {
        for symbol in
            symbols.into_iter().flatten().filter(|symbol| !symbol.is_internal() && filter.selects_symbol(symbol))
        {
            let name = symbol.name.clone();
            by_name.entry(name).or_default()[side] = Some(ListedSymbol { footprint: 0, ..symbol });
        }
    }
    by_name.into_values().filter(|[old, new]| old != new).collect()
}

/// Compares HIP bitcode with a linked file. The linked file keeps no bitcode, so this can only check that it has the
/// other file's kernels.
fn compare_kernels(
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
        for image in module.images()?.iter().filter(|image| image.target.is_some() && filter.selects_image(image)) {
            let target = image.target.map(|target| target.processor());
            let missing = kernels(module, image)?.filter(|kernel| !present.contains(&(target, kernel.name.clone())));
            let symbols = Vec::from_iter(missing.map(|kernel| only_in(1 - linked, kernel)));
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

/// Removes from both lists the modules that have the same id and the same bytes, which therefore need not be
/// decompressed. Returns the stored size of each.
fn remove_identical(modules: &mut [Vec<ListedModule>; 2]) -> Result<Vec<u64>, InputError> {
    let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (position, module) in modules[1].iter().enumerate() {
        if let Some(id) = &module.container.id {
            waiting.entry(id).or_default().push_back(position);
        }
    }
    let same_id = |(position, module): (usize, &ListedModule)| {
        Some([position, waiting.get_mut(module.container.id.as_ref()?)?.pop_front()?])
    };
    let candidates = Vec::from_iter(modules[0].iter().enumerate().filter_map(same_id));
    let sizes = try_map_in_order(&candidates, |&[first, second]| {
        let (images, bytes) = (modules[0][first].images()?, modules[0][first].container.bytes);
        let is_identical = !images.is_empty() && bytes == modules[1][second].container.bytes;
        Ok(is_identical.then(|| images.iter().map(|image| image.stored_size).sum::<u64>()))
    })?;
    for (side, list) in modules.iter_mut().enumerate() {
        let mut is_identical = vec![false; list.len()];
        candidates.iter().zip(&sizes).for_each(|(pair, size)| is_identical[pair[side]] = size.is_some());
        let mut is_identical = is_identical.into_iter();
        list.retain(|_| is_identical.next() == Some(false));
    }
    Ok(sizes.into_iter().flatten().collect())
}

/// The properties by which a module is recognised in the other file.
struct Digest {
    name: String,
    own_name: Option<String>,
    id: Option<ModuleId>,
    stage: CodeStage,
    /// A hash of the images' code that does not depend on their order. It is used only for pairing, never to decide
    /// that code is the same.
    code: u64,
    /// A hash of the names that the module defines.
    definitions: u64,
    stored_size: u64,
    /// Whether the module is a device link or the device runtime.
    is_added_by_link: bool,
    is_hip_bitcode: bool,
}

impl Digest {
    /// Returns `None` if the filter excludes all of the module's images. The hashes are computed only if `may_pair`
    /// says that the other file has modules to pair it with.
    fn of(module: &ListedModule, filter: &Filter, may_pair: bool) -> Result<Option<Self>, InputError> {
        let mut images = module.images()?;
        let (name, own_name, stage) = (module.name(&images), module.own_name(&images), module.stage(&images)?);
        let is_selected = filter.selects_module(module, &images);
        images.retain(|image| is_selected && filter.selects_image(image));
        let Some(sample) = images.iter().min_by_key(|image| image.kind) else { return Ok(None) };
        let (mut code, mut definitions) = (0u64, 0u64);
        if may_pair {
            let symbols = module.symbols(sample)?.unwrap_or_default();
            let defined = symbols.iter().filter(|symbol| symbol.is_defined() && !symbol.is_internal());
            definitions = defined.map(|symbol| hash(&symbol.name)).fold(0, u64::wrapping_add);
            for image in &images {
                code = code.wrapping_add(hash(&*module.with_image_context(image, image.code())?));
            }
        }
        let id = module.container.id.clone();
        // An empty device link is recognised by its contents, because the host compiler may have removed the wrapper
        // that marks it.
        let is_empty_link =
            stage == CodeStage::Finished && module.container.form == Form::Fatbin && module.is_empty(&images)?;
        Ok(Some(Self {
            code,
            definitions,
            stored_size: images.iter().map(|image| image.stored_size).sum(),
            is_added_by_link: stage == CodeStage::Linked
                || is_empty_link
                || id.as_ref().is_some_and(ModuleId::is_device_runtime),
            is_hip_bitcode: sample.kind == CodeKind::Bitcode
                && sample.target.is_some_and(|target| target.hip().is_some()),
            name,
            own_name,
            id,
            stage,
        }))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The keys by which modules are paired, from the most reliable to the least.
const PAIRING_KEYS: [fn(&Digest) -> Option<u64>; 6] = [
    |module| Some(hash((&module.id, module.code))),
    |module| module.id.as_ref().map(hash),
    |module| Some(module.code),
    |module| Some(hash((module.own_name.as_ref()?, module.stage == CodeStage::Relocatable))),
    |module| (module.definitions != 0).then(|| hash((module.definitions, module.stage == CodeStage::Relocatable))),
    // The unnamed modules of a linked file are paired in order.
    |module| module.own_name.is_none().then(|| hash(module.stage)),
];

/// Pairs the modules by index. The result follows the order of the first file, and ends with the modules that only the
/// second has.
fn pair_modules([first, second]: [Vec<&Digest>; 2]) -> Vec<Sides<usize>> {
    let (mut partners, mut is_paired) = (vec![None; first.len()], vec![false; second.len()]);
    for key_of in PAIRING_KEYS {
        let mut waiting: HashMap<u64, VecDeque<usize>> = HashMap::new();
        for position in (0..second.len()).filter(|&position| !is_paired[position]) {
            if let Some(key) = key_of(second[position]) {
                waiting.entry(key).or_default().push_back(position);
            }
        }
        for (module, partner) in first.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
            *partner = key_of(module).and_then(|key| waiting.get_mut(&key)?.pop_front());
            if let Some(position) = *partner {
                is_paired[position] = true;
            }
        }
    }
    let alone = (0..second.len()).filter(|&position| !is_paired[position]).map(|position| [None, Some(position)]);
    partners.into_iter().enumerate().map(|(position, partner)| [Some(position), partner]).chain(alone).collect()
}
