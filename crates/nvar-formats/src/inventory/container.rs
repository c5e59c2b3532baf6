//! Models a container, which holds the code of one compilation or one device link for all its targets.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bstr::{BStr, ByteSlice};

use super::image::ImageBytes;
use super::{CodeKind, CodeStage, ContainerEntry, PruneRecord, StandaloneImage, StoredImage};
use crate::compression::zstd_frame_size;
use crate::cuda::ModuleId;
use crate::cuda::fatbin::{self, EntryHeader};
use crate::hip::{Bundle, OffloadImage, StoredBundle, TargetId, bundle, offloading};
use crate::{Compression, Error, GpuTarget, ListedSymbol, Result};

/// The format of a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Fatbin,
    Bundle,
    /// A bundle that is stored as one ELF section for each target.
    BundleSections,
    OffloadBinaries,
    /// A single image that is a file of its own.
    Bare,
    /// A zstd frame among plain data, which holds one cubin.
    Frame,
    /// The sections of an object with GCC's offload code, which have this size. The container is the entire object.
    Gimple {
        size: u64,
    },
    /// An image that GCC's device link has left among the data of a program or a shared library.
    GccImage,
}

impl Form {
    /// Whether nvar can take the container's images out and put others in.
    pub fn is_editable(self) -> bool {
        !matches!(self, Self::Frame | Self::Gimple { .. } | Self::GccImage)
    }
}

/// Where in its file a container is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContainerLocation<'data> {
    /// The file consists of nothing but containers, or has a section for each image.
    File,
    /// The container is in a section for GPU code, with this index and name.
    Section(usize, &'data BStr),
    /// The container is embedded in other data, in the named section. Only the host code knows what it is for.
    Data(Option<&'data BStr>),
}

/// A section's index, the entry id in its name, and its contents.
type BundleSection<'data> = (usize, &'data BStr, &'data [u8]);

/// A fatbin, a bundle, the offload binaries of one module, or a bare image. Its images are read on request.
pub struct Container<'data> {
    pub form: Form,
    pub location: ContainerLocation<'data>,
    /// The offset of `bytes` in the host file.
    pub offset: usize,
    /// The container's stored bytes, which are empty for `Form::BundleSections`.
    pub bytes: &'data [u8],
    pub id: Option<ModuleId>,
    /// The stage of the code, if the container's section or wrapper shows it.
    pub known_stage: Option<CodeStage>,
    /// The record that `nvar prune` wrote after the container, if there is one.
    pub record: Option<PruneRecord>,
    pub(super) has_tile_kernels: bool,
    pub(super) sections: Vec<BundleSection<'data>>,
    /// The target of a frame's cubin, which is kept because only the whole cubin shows it.
    frame_target: OnceLock<Option<GpuTarget>>,
}

impl<'data> Container<'data> {
    pub(super) fn new(form: Form, location: ContainerLocation<'data>, offset: usize, bytes: &'data [u8]) -> Self {
        Self {
            form,
            location,
            offset,
            bytes,
            id: None,
            known_stage: None,
            record: None,
            has_tile_kernels: false,
            sections: Vec::new(),
            frame_target: OnceLock::new(),
        }
    }

    pub(super) fn of_sections(mut sections: Vec<BundleSection<'data>>) -> Option<Self> {
        if sections.is_empty() {
            return None;
        }
        let known_stage = Some(CodeStage::Relocatable);
        sections.retain(|(_, id, _)| !id.starts_with(b"host-"));
        Some(Self { sections, known_stage, ..Self::new(Form::BundleSections, ContainerLocation::File, 0, &[]) })
    }

    /// Returns a container for one fatbin that `cuda::Contents` has found.
    pub fn of_fatbin(bytes: &'data [u8], id: Option<ModuleId>) -> Self {
        Self { id, ..Self::new(Form::Fatbin, ContainerLocation::File, 0, bytes) }
    }

    /// Returns the bytes from which `image_in` can read the image at this position again.
    pub fn source_of(&self, position: usize) -> &'data [u8] {
        self.sections.get(position).map_or(self.bytes, |&(.., code)| code)
    }

    /// Reads one image without the file around its container. `source` is what `source_of` returned for it.
    pub fn image_in(form: Form, source: &'data [u8], position: usize) -> Result<StoredImage<'data>> {
        if form == Form::BundleSections {
            return Ok(StoredImage::plain(source, None, ContainerEntry::Bare));
        }
        let images = Self::new(form, ContainerLocation::File, 0, source).images()?;
        images.into_iter().nth(position).ok_or_else(|| Error::damaged("it changed while nvar read it"))
    }

    pub fn is_data(&self) -> bool {
        matches!(self.location, ContainerLocation::Data(_))
    }

    /// Sets the stage that the container's section shows.
    pub(super) fn at_stage(self, stage: CodeStage) -> Self {
        Self { known_stage: Some(stage), ..self }
    }

    /// Returns how many bytes of the host file the container occupies.
    pub fn size(&self) -> u64 {
        if let Form::Gimple { size } = self.form {
            return size;
        }
        (self.bytes.len() + self.sections.iter().map(|(.., code)| code.len()).sum::<usize>()) as u64
    }

    /// Returns the decompressed size that the headers declare. Damage is ignored here, and is reported by `images`.
    pub fn declared_size(&self) -> u64 {
        match self.form {
            Form::Fatbin => fatbin::parse(self.bytes).map_or(0, |images| fatbin::declared_size(&images)),
            Form::Bundle => StoredBundle(self.bytes).cost(),
            Form::Frame => zstd_frame_size(self.bytes).unwrap_or(0) as u64,
            Form::BundleSections | Form::OffloadBinaries | Form::Bare | Form::Gimple { .. } | Form::GccImage => 0,
        }
    }

    /// Returns the stage of the code, and reads an image if it has to. `images` must be this container's.
    pub fn stage(&self, images: &[StoredImage]) -> Result<CodeStage> {
        let best_image = images.iter().min_by_key(|image| image.kind);
        Ok(match (self.known_stage, best_image) {
            (Some(stage), _) => stage,
            (None, Some(image)) if image.origin()?.is_relocatable => CodeStage::Relocatable,
            (None, _) => CodeStage::Finished,
        })
    }

    /// Whether any of this container's `images` defines a symbol that `counts` accepts and that is not internal to the
    /// compiler. A function always counts, and so does an image that nvar cannot read.
    pub fn defines(&self, images: &[StoredImage], counts: impl Fn(&ListedSymbol) -> bool) -> Result<bool> {
        let mut images = Vec::from_iter(images);
        images.sort_by_key(|image| (image.kind, image.size));
        // The first bytes of a cubin name its functions. That shortcut is wrong after a device link, since nvlink keeps
        // the names of the code that it drops.
        let is_compiled = matches!(self.known_stage, Some(CodeStage::Relocatable | CodeStage::WholeProgram));
        if is_compiled && images.first().is_some_and(|image| image.names_function()) {
            return Ok(true);
        }
        let is_own = |symbol: &ListedSymbol| symbol.is_defined() && !symbol.is_internal() && counts(symbol);
        for image in images {
            let in_image = |error| Error::damaged(format!("in the code for {}: {error}", image.label()));
            if image.symbols().map_err(in_image)?.is_none_or(|symbols| symbols.iter().any(is_own)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lists the images. Only data that several images share is decompressed.
    pub fn images(&self) -> Result<Vec<StoredImage<'data>>> {
        match self.form {
            Form::Fatbin => {
                let mut images = of_fatbin(&fatbin::parse(self.bytes)?)?;
                // A tile kernel's cubin may be for sm_100a although its fatbin entry says sm_100.
                for image in images.iter_mut().filter(|image| self.has_tile_kernels && image.kind == CodeKind::Cubin) {
                    let target = StandaloneImage::target_of(&image.code()?)?;
                    image.target = target.or(image.target);
                }
                Ok(images)
            }
            Form::Bundle => of_bundle(self.bytes),
            Form::BundleSections => {
                let image = |&(number, id, code): &BundleSection<'data>| {
                    let target = TargetId::of_entry(id).map(Into::into);
                    StoredImage::plain(code, target, ContainerEntry::Section { number, id })
                };
                Ok(self.sections.iter().map(image).collect())
            }
            Form::OffloadBinaries => {
                let entries = offloading::binaries(self.bytes)?.into_iter().flat_map(|binary| binary.entries);
                let image = |entry: offloading::Entry<'data>| {
                    StoredImage::plain(
                        entry.code,
                        OffloadImage::offloaded(&entry).target,
                        ContainerEntry::Offload(entry),
                    )
                };
                Ok(entries.map(image).collect())
            }
            Form::Gimple { size } => {
                let image = StoredImage::plain(self.bytes, None, ContainerEntry::Bare);
                Ok(vec![StoredImage { kind: CodeKind::Gimple, stored_size: size, size, ..image }])
            }
            Form::Bare | Form::GccImage => {
                Ok(vec![StoredImage::plain(self.bytes, StandaloneImage::target_of(self.bytes)?, ContainerEntry::Bare)])
            }
            Form::Frame => {
                let mut image = StoredImage {
                    compression: Compression::Zstd,
                    size: self.declared_size(),
                    source: ImageBytes::Own(self.bytes, Compression::Zstd),
                    ..StoredImage::plain(self.bytes, None, ContainerEntry::Bare)
                };
                // Only its first bytes made the frame look like a cubin, so it is no error if the rest is something else.
                image.target =
                    *self.frame_target.get_or_init(|| StandaloneImage::target_of(&image.code().ok()?).ok()?);
                image.kind = if image.target.is_some() { CodeKind::Cubin } else { CodeKind::Unknown };
                Ok(vec![image])
            }
        }
    }
}

fn of_fatbin<'data>(images: &[EntryHeader<'data>]) -> Result<Vec<StoredImage<'data>>> {
    let mut stored = Vec::with_capacity(images.len());
    for same_payload in images.chunk_by(EntryHeader::shares_payload_with) {
        let (payload, is_grouped) = (same_payload[0].payload, same_payload[0].part.is_some());
        let is_plain = payload.compression == Compression::None;
        let plain_size = if is_plain { payload.stored.len() as u64 } else { payload.decoded_size };
        let group = if is_grouped && !payload.is_obfuscated {
            Some(Arc::new(payload.compression.decode(payload.stored, plain_size)?.into_cow()))
        } else {
            None
        };
        let first = stored.len();
        for image in same_payload {
            let (source, size) = match (&group, image.part) {
                (Some(group), Some((offset, size))) => (ImageBytes::Shared(Arc::clone(group), offset), size),
                _ if payload.is_obfuscated => (ImageBytes::Own(payload.stored, Compression::None), plain_size),
                _ => (ImageBytes::Own(payload.stored, payload.compression), plain_size),
            };
            let tile_ir_version = fatbin::tile_ir_version(image.header);
            stored.push(StoredImage {
                kind: match tile_ir_version {
                    _ if is_grouped && group.is_none() => CodeKind::Unknown,
                    Some(_) => CodeKind::TileIr,
                    None => image.kind,
                },
                first_driver: tile_ir_version.or(image.min_toolkit_for_ptx),
                target: Some(image.target.into()),
                compression: payload.compression,
                stored_size: payload.stored.len() as u64,
                size,
                entry: ContainerEntry::Fatbin {
                    header: image.header,
                    options: image.options,
                    full_entry: payload.entry,
                    group_size: is_grouped.then_some(same_payload.len()),
                },
                source,
            });
        }
        divide_stored_size(&mut stored[first..], payload.stored.len());
    }
    Ok(stored)
}

fn of_bundle(bytes: &[u8]) -> Result<Vec<StoredImage<'_>>> {
    let compression = bundle::packing(bytes)?.map_or(Compression::None, |(compression, _)| compression);
    let bundle = Bundle::parse(bytes)?;
    let entries = bundle.entries()?.into_iter().filter(|entry| entry.host_triple().is_none());
    let entries = Vec::from_iter(
        entries.map(|entry| (entry.id.to_owned(), CodeKind::of(entry.code), entry.offset, entry.code.len())),
    );
    let plain: Arc<Cow<[u8]>> = Arc::new(bundle.0);
    let mut images = Vec::from_iter(entries.into_iter().map(|(id, kind, offset, size)| StoredImage {
        kind,
        target: TargetId::of_entry(id.as_bytes()).map(Into::into),
        compression,
        stored_size: size as u64,
        size: size as u64,
        entry: ContainerEntry::Bundled { id },
        first_driver: None,
        source: ImageBytes::Shared(Arc::clone(&plain), offset),
    }));
    if compression != Compression::None {
        divide_stored_size(&mut images, bytes.len());
    }
    Ok(images)
}

/// Divides the stored size of images that were compressed together, in proportion to their plain sizes.
fn divide_stored_size(images: &mut [StoredImage], stored_size: usize) {
    let sizes = Vec::from_iter(images.iter().map(|image| image.size.max(1)));
    for (image, share) in images.iter_mut().zip(super::shares(stored_size as u64, &sizes)) {
        image.stored_size = share;
    }
}
