//! Changes the compression of every image that can be compressed.

use nvar_edit::{Part, rebuild};
use nvar_formats::Compression;
use nvar_formats::inventory::{CodeKind, Form};
use nvar_input::{InputError, try_map_in_order};

use super::Rewritten;
use crate::inspect::{Contents, ListedModule};

/// The result of recompressing a file.
#[derive(Default)]
pub struct Recompression<'b> {
    pub modules: Rewritten<'b>,
    /// The number of images whose compression changed.
    pub changed: usize,
    /// The number of images that were copied unchanged because they are LTO code or of an unknown kind.
    pub opaque: usize,
    /// The number of images that were skipped because their fatbins are stored as data.
    pub in_data: usize,
    /// The number of images that were skipped because their container format has no compression.
    pub never_compressed: usize,
    pub has_fatbins: bool,
    pub has_bundles: bool,
    pub has_ptx: bool,
}

pub fn recompress<'b>(contents: &Contents<'b>, wanted: Compression) -> Result<Recompression<'b>, InputError> {
    let mut all = Recompression::default();
    for mut one in try_map_in_order(&contents.modules(), |module| of_module(module, wanted))? {
        all.modules.append(&mut one.modules);
        all.changed += one.changed;
        all.opaque += one.opaque;
        all.in_data += one.in_data;
        all.never_compressed += one.never_compressed;
        all.has_fatbins |= one.has_fatbins;
        all.has_bundles |= one.has_bundles;
        all.has_ptx |= one.has_ptx;
    }
    Ok(all)
}

fn of_module<'b>(module: &ListedModule<'_, 'b>, wanted: Compression) -> Result<Recompression<'b>, InputError> {
    let (images, form) = (module.images()?, module.container.form);
    let mut result = Recompression::default();
    for image in &images {
        let is_other = usize::from(image.compression != wanted);
        match (form, image.kind) {
            _ if module.container.is_data() => result.in_data += is_other,
            (Form::BundleSections | Form::OffloadBinaries | Form::Bare, _) => result.never_compressed += is_other,
            (Form::Fatbin, kind) if kind.is_opaque() => result.opaque += is_other,
            (Form::Bundle, _) if wanted == Compression::Lz4Block => {
                return Err(module.error("HIP bundles do not support LZ4; use zstd or none"));
            }
            (Form::Fatbin | Form::Bundle, kind) => {
                result.changed += is_other;
                result.has_fatbins |= form == Form::Fatbin;
                result.has_bundles |= form == Form::Bundle;
                result.has_ptx |= kind == CodeKind::Ptx;
            }
        }
    }
    let parts = (0..images.len()).map(Part::Kept).collect();
    let rebuilt = (result.changed > 0).then(|| rebuild(module.container, &images, parts, Some(wanted)));
    result.modules.push(rebuilt.transpose().map_err(|cause| module.error(cause))?);
    Ok(result)
}
