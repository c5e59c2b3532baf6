//! Changes the compression of every image that can be compressed.

use nvar_edit::{Part, Rebuilt, rebuild};
use nvar_formats::Compression;
use nvar_formats::inventory::{CodeKind, Form};
use nvar_input::{InputError, try_map_in_order};

use super::Rewritten;
use crate::inspect::{Contents, ListedModule};

/// The result of recompressing a file.
#[derive(Default)]
pub struct Recompression {
    /// The number of images whose compression changed.
    pub changed: usize,
    /// The number of images that were copied unchanged because they are LTO code or of an unknown kind.
    pub opaque: usize,
    /// The number of images that were skipped because they are among plain data.
    pub in_data: usize,
    /// The number of images that were skipped because their container format has no compression.
    pub never_compressed: usize,
    /// The number of images that were skipped because they are in bundles, which do not support LZ4.
    pub without_lz4: usize,
    pub has_fatbins: bool,
    pub has_bundles: bool,
    pub has_ptx: bool,
}

impl Recompression {
    pub fn plus(self, other: &Self) -> Self {
        Self {
            changed: self.changed + other.changed,
            opaque: self.opaque + other.opaque,
            in_data: self.in_data + other.in_data,
            never_compressed: self.never_compressed + other.never_compressed,
            without_lz4: self.without_lz4 + other.without_lz4,
            has_fatbins: self.has_fatbins || other.has_fatbins,
            has_bundles: self.has_bundles || other.has_bundles,
            has_ptx: self.has_ptx || other.has_ptx,
        }
    }
}

pub fn recompress<'b>(
    contents: &Contents<'b>,
    wanted: Compression,
) -> Result<(Rewritten<'b>, Recompression), InputError> {
    let (modules, results): (_, Vec<_>) =
        try_map_in_order(&contents.modules(), |module| of_module(module, wanted))?.into_iter().unzip();
    Ok((modules, results.iter().fold(Recompression::default(), Recompression::plus)))
}

fn of_module<'b>(
    module: &ListedModule<'_, 'b>,
    wanted: Compression,
) -> Result<(Option<Rebuilt<'b>>, Recompression), InputError> {
    let (images, form) = (module.images()?, module.container.form);
    let mut result = Recompression::default();
    for image in &images {
        let is_other = usize::from(image.compression != wanted);
        match (form, image.kind) {
            _ if module.container.is_data() => result.in_data += is_other,
            (
                Form::BundleSections
                | Form::OffloadBinaries
                | Form::Bare
                | Form::Frame
                | Form::Gimple { .. }
                | Form::GccImage,
                _,
            ) => result.never_compressed += is_other,
            (Form::Fatbin, kind) if kind.is_opaque() => result.opaque += is_other,
            (Form::Bundle, _) if wanted == Compression::Lz4Block => result.without_lz4 += 1,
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
    Ok((rebuilt.transpose().map_err(|cause| module.error(cause))?, result))
}
