//! How the functions and variables of a linked cubin differ from those of the modules that it stands for.

use std::sync::Arc;

use bstr::{BStr, BString};
use hashbrown::{DefaultHashBuilder, HashMap, HashSet};
use indexmap::IndexMap;
use nvar_formats::cuda::{Bodies, Body, DeviceSymbolKind, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::Module;
use nvar_gpu::compat::ModuleCopy;
use nvar_input::{CacheKey, Location, Memo, map_in_order};

/// A cubin that a GPU would run, and the loaded modules that it stands for.
pub(super) struct Comparison<'s> {
    pub(super) link: usize,
    /// The device-only copy that it is of, if the driver does the linking.
    pub(super) copy: Option<&'s Location>,
    pub(super) code: &'s Module,
    pub(super) image: usize,
    pub(super) target: Target,
    pub(super) modules: Vec<usize>,
}

/// Names, each with a module that defines it.
#[derive(Clone, Default)]
pub(super) struct Differences {
    pub(super) changed: IndexMap<BString, usize>,
    /// The same instructions, but a literal is missing.
    pub(super) with_other_literals: IndexMap<BString, usize>,
    pub(super) absent_kernels: IndexMap<BString, usize>,
    pub(super) linked_kernels: Arc<HashSet<BString>>,
}

/// It holds in any process that has the same code, and so gives modules by their positions in the comparison.
#[derive(Clone, Default)]
struct Answer {
    differences: Differences,
    damage: Vec<(usize, Damage)>,
}

#[derive(Clone)]
struct Damage {
    image: usize,
    error: String,
}

/// How a definition fares in the link. Of several with one name, the best counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Absent,
    Changed,
    WithOtherLiterals,
    Same,
}

struct Definition {
    name: BString,
    is_kernel: bool,
    is_strong: bool,
    likeness: Likeness,
}

struct Linked<'b> {
    bodies: &'b Bodies<'b>,
    by_name: HashMap<&'b BStr, Vec<&'b Body<'b>>>,
    target: Target,
}

/// The results of earlier comparisons, by the device link's image and by each module's code.
#[derive(Default)]
pub(super) struct ComparisonCache(Memo<(Option<(CacheKey, usize)>, Vec<ModuleKey>), Result<Answer, String>>);

/// Identifies a module's code, and tells whether the module is the device runtime.
type ModuleKey = (Option<(CacheKey, usize)>, bool);

/// nvlink makes new code from PTX and from LTO images.
pub(super) fn is_comparable(module: &ModuleCopy, target: Target) -> bool {
    module.code.as_ref().is_some_and(|code| !code.has(CodeKind::Lto) && code.cubins().any(|(_, own)| own == target))
}

impl Comparison<'_> {
    pub(super) fn run(&self, all: &[ModuleCopy], cache: &ComparisonCache) -> Option<Differences> {
        let modules = Vec::from_iter(self.modules.iter().map(|&module| &all[module]));
        let cache_key = |module: &&ModuleCopy| {
            (module.code.as_ref().and_then(|code| code.images.first()?.cache_key()), module.id.is_device_runtime())
        };
        let key = (self.code.images[self.image].cache_key(), Vec::from_iter(modules.iter().map(cache_key)));
        let answer = cache.0.get(&key, || self.compare(&modules).map_err(|error| error.to_string()));
        let Answer { mut differences, damage } =
            answer.map_err(|error| self.code.images[self.image].note_error(&error)).ok()?;
        for (position, Damage { image, error }) in damage {
            modules[position].code.iter().for_each(|code| code.images[image].note_error(&error));
        }
        let Differences { changed, with_other_literals, absent_kernels, .. } = &mut differences;
        for module in [changed, with_other_literals, absent_kernels].into_iter().flat_map(IndexMap::values_mut) {
            *module = self.modules[*module];
        }
        Some(differences)
    }

    fn compare(&self, modules: &[&ModuleCopy]) -> nvar_formats::Result<Answer> {
        let stored = self.code.images[self.image].stored()?;
        let cubin = stored.code()?;
        let bodies = &Bodies::read(&cubin)?;
        let mut linked = Linked { bodies, by_name: HashMap::new(), target: self.target };
        bodies.list.iter().for_each(|body| linked.by_name.entry(body.name).or_default().push(body));
        let kernels = bodies.list.iter().filter(|body| body.kind == DeviceSymbolKind::Kernel);
        let mut answer = Answer::default();
        answer.differences.linked_kernels = Arc::new(kernels.map(|body| body.name.to_owned()).collect());

        let mut sees_all = true;
        let mut best: IndexMap<_, _, DefaultHashBuilder> = IndexMap::default();
        for (position, judged) in map_in_order(modules, |module| linked.judge(module)).into_iter().enumerate() {
            let definitions = judged.map_err(|damage| answer.damage.push((position, damage))).ok().flatten();
            if modules[position].id.is_device_runtime() {
                continue;
            }
            sees_all &= definitions.is_some();
            for Definition { name, is_kernel, is_strong, likeness } in definitions.into_iter().flatten() {
                let (.., has_strong, closest) = best.entry(name).or_insert((position, is_kernel, is_strong, likeness));
                (*has_strong, *closest) = (*has_strong || is_strong, likeness.max(*closest));
            }
        }
        for (name, (position, is_kernel, is_strong, likeness)) in best {
            // A template's instance may come from any module, also from one that cannot be compared.
            let list = match likeness {
                Likeness::Absent if is_kernel => &mut answer.differences.absent_kernels,
                Likeness::Changed if sees_all || is_strong => &mut answer.differences.changed,
                Likeness::WithOtherLiterals if sees_all || is_strong => &mut answer.differences.with_other_literals,
                _ => continue,
            };
            list.insert(name, position);
        }
        Ok(answer)
    }
}

impl Linked<'_> {
    /// `None` if it cannot be compared.
    fn judge(&self, module: &ModuleCopy) -> Result<Option<Vec<Definition>>, Damage> {
        let Some(code) = module.code.as_ref().filter(|_| is_comparable(module, self.target)) else { return Ok(None) };
        let mut definitions = Vec::new();
        // Which of a module's cubins for one number nvlink takes differs between releases.
        for (image, _) in code.cubins().filter(|(_, own)| own.number == self.target.number) {
            let damage = |error: nvar_formats::Error| Damage { image, error: error.to_string() };
            let stored = code.images[image].stored().map_err(damage)?;
            let cubin = stored.code().map_err(damage)?;
            let own = Bodies::read(&cubin).map_err(damage)?;
            if !own.can_be_compared_with(self.bodies) {
                return Ok(None);
            }
            definitions.extend(own.list.iter().map(|body| Definition {
                name: body.name.to_owned(),
                is_kernel: body.kind == DeviceSymbolKind::Kernel,
                is_strong: body.is_strong,
                likeness: self.likeness(body),
            }));
        }
        Ok(Some(definitions))
    }

    fn likeness(&self, own: &Body) -> Likeness {
        match self.by_name.get(own.name) {
            None => Likeness::Absent,
            Some(taken) if !taken.iter().any(|taken| self.bodies.could_link_to(own, taken)) => Likeness::Changed,
            Some(_) if !self.bodies.has_literals_of(own) => Likeness::WithOtherLiterals,
            Some(_) => Likeness::Same,
        }
    }
}
