//! Rebuilds a container with different images or a different compression. Entries that do not change are copied
//! verbatim.

mod bundle;
mod fatbin;
mod offloading;

use std::collections::BTreeSet;

use bstr::BString;
use nvar_formats::Compression;
use nvar_formats::inventory::{CodeKind, Container, ContainerEntry, Form, PruneRecord, StandaloneImage, StoredImage};

use crate::{Error, Output};

/// The new contents of a container, to be passed to `replace_containers`.
pub struct Rebuilt<'data> {
    pub(crate) contents: RebuiltContents<'data>,
    pub(crate) record: Option<PruneRecord>,
}

impl Rebuilt<'_> {
    /// Records the targets of `images`, which `container` had before pruning. An existing record is kept, since it
    /// lists more.
    pub fn record_targets(&mut self, container: &Container, images: &[StoredImage]) {
        if container.record.is_none() && matches!(container.form, Form::Fatbin | Form::Bundle | Form::Frame) {
            let targets = BTreeSet::from_iter(images.iter().filter_map(|image| image.target));
            self.record = Some(PruneRecord { targets: Vec::from_iter(targets) });
        }
    }
}

/// A rebuilt container: either its bytes, or the changes to a bundle that is stored as sections.
pub(crate) enum RebuiltContents<'data> {
    Bytes(Output<'data>),
    Sections(SectionChanges<'data>),
}

/// The bundle sections to remove from an object, by index, and those to add.
#[derive(Default)]
pub(crate) struct SectionChanges<'data> {
    pub(crate) removed: Vec<usize>,
    /// The name and the contents of each new section.
    pub(crate) added: Vec<(BString, Output<'data>)>,
}

/// Builds a container from `parts`. `images` must be the container's current images. If `compression` is `None`, each
/// image keeps its codec.
pub fn rebuild<'data>(
    container: &Container<'data>,
    images: &[StoredImage<'data>],
    parts: Vec<Part>,
    compression: Option<Compression>,
) -> Result<Rebuilt<'data>, Error> {
    let contents = match container.form {
        Form::Fatbin => RebuiltContents::Bytes(fatbin::write(container, images, parts, compression)?),
        Form::Bundle => RebuiltContents::Bytes(bundle::write(container, images, parts, compression)?),
        Form::OffloadBinaries => RebuiltContents::Bytes(offloading::write(images, parts)?),
        Form::BundleSections => RebuiltContents::Sections(sections(images, parts)?),
        Form::Bare => RebuiltContents::Bytes(match <[Part; 1]>::try_from(parts) {
            Ok([Part::Kept(_)]) => container.bytes.into(),
            Ok([Part::New { image: StandaloneImage { code, .. }, .. } | Part::Stripped(_, code)]) => code.into(),
            Err(_) => {
                return Err(nvar_formats::Error::unsupported("a bare image file must hold exactly one image").into());
            }
        }),
        // Host code knows the size of a frame, which therefore cannot change. An empty fatbin marks where it was.
        Form::Frame if parts.is_empty() => RebuiltContents::Bytes(fatbin::write(container, images, parts, None)?),
        Form::Gimple { .. } | Form::GccImage => {
            return Err(nvar_formats::Error::unsupported("nvar cannot rewrite GCC's offload code").into());
        }
        Form::Frame => return Err(nvar_formats::Error::unsupported("a zstd frame can only be emptied").into()),
    };
    Ok(Rebuilt { contents, record: None })
}

fn sections<'data>(images: &[StoredImage<'data>], parts: Vec<Part>) -> Result<SectionChanges<'data>, Error> {
    let mut is_kept = vec![false; images.len()];
    let mut changes = SectionChanges::default();
    for part in parts {
        match part {
            Part::Kept(position) | Part::Stripped(position, _) => is_kept[position] = true,
            Part::New { image, replaces } => {
                let id = bundle::entry_id(&image, replaces.map(|old| &images[old]), images)?;
                let name = [nvar_formats::hip::BUNDLE_SECTION_PREFIX.as_bytes(), &id].concat();
                changes.added.push((name.into(), image.code.into()));
            }
        }
    }
    for (image, _) in images.iter().zip(is_kept).filter(|&(_, is_kept)| !is_kept) {
        if let ContainerEntry::Section { number, .. } = image.entry {
            changes.removed.push(number);
        }
    }
    Ok(changes)
}

/// One image of a rebuilt container. Existing images are identified by their index in the old container.
pub enum Part {
    Kept(usize),
    /// An existing image with this new code, which lacks the debug information. Relocatable code is never stripped.
    Stripped(usize, Vec<u8>),
    New {
        image: StandaloneImage,
        replaces: Option<usize>,
    },
}

/// Returns the error for an image of a kind that `container` cannot hold.
fn unsupported_image(kind: CodeKind, container: &'static str) -> Error {
    let image = match kind {
        CodeKind::Cubin => "a cubin",
        CodeKind::Ptx => "PTX",
        CodeKind::CodeObject => "a code object",
        CodeKind::Bitcode => "bitcode",
        CodeKind::SpirV => "SPIR-V",
        CodeKind::Gimple => "GCC's intermediate code",
        CodeKind::Lto | CodeKind::TileIr | CodeKind::Unknown => "a part of an obfuscated group",
    };
    Error::UnsupportedInContainer(image, container)
}

fn size_field(size: usize) -> Result<u32, Error> {
    u32::try_from(size).map_err(|_| Error::TooLarge(format!("GPU code of {size} bytes")))
}
