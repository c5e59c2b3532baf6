//! What a module can be recognised by in another file.

use std::hash::{DefaultHasher, Hash, Hasher};

use nvar_formats::cuda::ModuleId;
use nvar_formats::inventory::{CodeKind, CodeStage, Form};
use nvar_input::InputError;

use crate::inspect::filter::Filter;
use crate::inspect::module::ListedModule;

pub(super) struct Digest {
    pub(super) name: String,
    pub(super) own_name: Option<String>,
    pub(super) id: Option<ModuleId>,
    pub(super) stage: CodeStage,
    /// Of its images' code, in any order. Only pairing rests on it.
    pub(super) code: u64,
    /// Of the names that it defines.
    pub(super) definitions: u64,
    pub(super) stored_size: u64,
    /// A device link or the device runtime.
    pub(super) is_added_by_link: bool,
    pub(super) is_hip_bitcode: bool,
}

impl Digest {
    /// `None` if the filter leaves nothing of it. Its hashes are 0 unless it `may_pair` with a module of the other file.
    pub(super) fn of(module: &ListedModule, filter: &Filter, may_pair: bool) -> Result<Option<Self>, InputError> {
        let mut images = module.images()?;
        let (name, own_name, stage) = (module.name(&images), module.own_name(&images), module.stage(&images)?);
        let is_admitted = filter.admits_module(module, &images);
        images.retain(|image| is_admitted && filter.admits_image(image));
        let Some(sample) = images.iter().min_by_key(|image| image.kind) else { return Ok(None) };
        let symbols = if may_pair { module.symbols(sample)?.unwrap_or_default() } else { Vec::new() };
        let defined = symbols.iter().filter(|symbol| symbol.is_defined() && !symbol.is_internal());
        let codes = images.iter().filter(|_| may_pair).map(|image| Ok(hash(&*module.of_image(image, image.code())?)));
        let id = module.container.id.clone();
        // A host compiler may remove the wrapper of an empty one.
        let is_stray_link =
            stage == CodeStage::Finished && module.container.form == Form::Fatbin && module.is_empty(&images)?;
        Ok(Some(Self {
            code: codes.collect::<Result<Vec<_>, InputError>>()?.into_iter().fold(0, u64::wrapping_add),
            definitions: defined.map(|symbol| hash(&symbol.name)).fold(0, u64::wrapping_add),
            stored_size: images.iter().map(|image| image.stored_size).sum(),
            is_added_by_link: stage == CodeStage::Linked
                || is_stray_link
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

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
