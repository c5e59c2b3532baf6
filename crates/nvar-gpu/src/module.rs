//! The one model of a module and its images, which the simulators, the symbol search and the GPU checks share.
//!
//! A `Module` owns a summary of each image's header, and decodes an image at most once, on first use. It keeps no
//! decompressed code, so a link of thousands of modules holds only the symbols that it has asked for.

use std::sync::{Arc, OnceLock};

use bstr::BString;
use nvar_formats::bitcode::Bitcode;
use nvar_formats::cuda::{CudaVersion, DeviceCode, DeviceSymbol, DeviceSymbolKind, ModuleId, Target};
use nvar_formats::hip::OffloadFormat;
use nvar_formats::inventory::{self, CodeKind, Container, ContainerEntry, Form, StoredImage};
use nvar_formats::{Compression, Error, GpuTarget, ListedSymbol, OffloadKind};
use nvar_input::{Bytes, CacheKey, InputCause};

use crate::Rules;
use crate::images::{self, Label};

/// The symbols of one image, shared with the cache of its file.
pub type Symbols = Arc<[DeviceSymbol]>;

/// The GPU code of one compilation or one device link, with an image for each target.
pub struct Module {
    /// The id that nvcc gives to relocatable code.
    pub id: Option<ModuleId>,
    pub images: Vec<Image>,
}

/// The code of one module for one target.
pub struct Image {
    pub kind: CodeKind,
    /// The target, or `None` for code that is not for one GPU, such as SPIR-V.
    pub target: Option<GpuTarget>,
    /// The decompressed size.
    pub size: u64,
    pub is_zstd: bool,
    /// Whether `nvcc --concat` compressed the image together with others.
    pub is_grouped: bool,
    /// The oldest driver that can compile the image, if it is PTX or Tile IR and its version is known.
    pub first_driver: Option<CudaVersion>,
    /// The id of the image's entry and the format of its container, if clang stored it.
    pub offload: Option<(BString, OffloadFormat)>,
    /// An image of a device link that has yet to run has no source.
    source: Option<Source>,
    code: OnceLock<Result<Option<DeviceCode>, InputCause>>,
    definitions: OnceLock<Result<Option<Definitions>, InputCause>>,
    /// The first holds the bitcode without function bodies, and the second with them.
    bitcode: [OnceLock<Box<Result<Bitcode, Error>>>; 2],
}

/// The arguments for `Container::image_in` that read an image again.
struct Source {
    form: Form,
    bytes: Bytes,
    position: usize,
}

/// The names that an image defines.
#[derive(Default)]
pub(crate) struct Definitions {
    pub(crate) kernels: Vec<BString>,
    pub(crate) others: Vec<BString>,
}

impl Module {
    /// Reads the headers of a container, which must borrow from `file`.
    pub fn read(file: &Bytes, container: &Container) -> Result<Self, Error> {
        Ok(Self::of_images(file, container, &container.images()?))
    }

    pub fn read_all(file: &Bytes, containers: &[Container]) -> Result<Vec<Self>, Error> {
        containers.iter().map(|container| Self::read(file, container)).collect()
    }

    /// Builds a module from the images that `container.images()` returned.
    pub(crate) fn of_images(file: &Bytes, container: &Container, stored: &[StoredImage]) -> Self {
        let image = |(position, stored): (usize, &StoredImage)| Image {
            size: stored.size,
            is_zstd: stored.compression == Compression::Zstd,
            is_grouped: matches!(stored.entry, ContainerEntry::Fatbin { group_size: Some(_), .. }),
            first_driver: stored.first_driver,
            offload: stored.offload_id(),
            source: Some(Source { form: container.form, bytes: file.share(container.source_of(position)), position }),
            ..Image::without_code(stored.kind, stored.target)
        };
        Self { id: container.id.clone(), images: stored.iter().enumerate().map(image).collect() }
    }

    /// Returns a stub for the machine code that a device link by clang will write.
    pub(crate) fn stub(targets: &[GpuTarget]) -> Self {
        let kind = |target: GpuTarget| if target.cuda().is_some() { CodeKind::Cubin } else { CodeKind::CodeObject };
        let images = targets.iter().map(|&target| Image::without_code(kind(target), Some(target)));
        Self { id: None, images: images.collect() }
    }

    pub fn labels(&self) -> impl Iterator<Item = Label> + Clone {
        self.images.iter().map(Image::label)
    }

    pub fn targets(&self) -> impl Iterator<Item = GpuTarget> {
        self.images.iter().filter_map(|image| image.target)
    }

    pub fn has(&self, kind: CodeKind) -> bool {
        self.images.iter().any(|image| image.kind == kind)
    }

    /// Returns the position and the target of each cubin.
    pub fn cubins(&self) -> impl Iterator<Item = (usize, Target)> {
        let cubins = self.images.iter().enumerate().filter(|(_, image)| image.kind == CodeKind::Cubin);
        cubins.filter_map(|(position, image)| Some((position, image.target?.cuda()?)))
    }

    /// Returns the position of the cubin or PTX that the driver loads on a GPU.
    pub fn for_gpu(&self, gpu: Target, driver: Option<CudaVersion>) -> Option<usize> {
        images::for_gpu(self.labels(), gpu, driver)
    }

    /// Returns the position of the image that a device link for `target` takes. Without `rules`, it is enough that some
    /// release of nvlink takes it.
    pub fn for_link(&self, target: GpuTarget, rules: Option<&Rules>) -> Option<usize> {
        if !self.is_offloaded() {
            return images::best(self.labels(), target.cuda()?, rules);
        }
        self.images.iter().position(|image| match (image.target, target) {
            (Some(GpuTarget::Hip(own)), GpuTarget::Hip(target)) => own.fits(target),
            (own, _) => own == Some(target),
        })
    }

    /// Returns the targets that the module was compiled for.
    pub fn own_targets(&self) -> Vec<GpuTarget> {
        if self.is_offloaded() {
            return self.targets().collect();
        }
        images::own_targets(self.labels()).into_iter().map(Into::into).collect()
    }

    /// Returns the cubin that was compiled from the PTX at this position. It has the same definitions, and is far quicker
    /// to read.
    pub fn cubin_compiled_from(&self, ptx: usize) -> Option<usize> {
        let ptx = &self.images[ptx];
        if ptx.kind != CodeKind::Ptx || self.is_offloaded() {
            return None;
        }
        let source = ptx.target?.cuda()?;
        let is_compiled_from_it =
            |image: &Image| image.readable_code().is_some_and(|code| code.virtual_number == source.number);
        self.cubins().find(|&(at, target)| target == source && is_compiled_from_it(&self.images[at])).map(|(at, _)| at)
    }

    /// Decodes any one image, since all have the same kernels. A cubin is the quickest to read.
    pub fn sample(&self) -> Option<&DeviceCode> {
        let first = |kind| self.images.iter().find(|image| image.kind == kind);
        first(CodeKind::Cubin).or_else(|| first(CodeKind::Ptx))?.readable_code()
    }

    /// Returns the CUDA release that compiled the module.
    pub fn toolkit(&self) -> Option<CudaVersion> {
        self.sample()?.toolkit
    }

    /// Returns the first error among the images that `code` has decoded so far.
    pub fn error(&self) -> Option<&InputCause> {
        self.images.iter().find_map(|image| image.code.get()?.as_ref().err())
    }

    fn is_offloaded(&self) -> bool {
        self.images.first().is_some_and(|image| image.offload.is_some())
    }
}

impl Image {
    fn without_code(kind: CodeKind, target: Option<GpuTarget>) -> Self {
        Self {
            kind,
            target,
            size: 0,
            is_zstd: false,
            is_grouped: false,
            first_driver: None,
            offload: None,
            source: None,
            code: OnceLock::new(),
            definitions: OnceLock::new(),
            bitcode: Default::default(),
        }
    }

    pub fn label(&self) -> Label {
        (self.kind, self.target)
    }

    /// Returns the kind of an image that clang stored.
    pub fn offload_kind(&self) -> Option<OffloadKind> {
        self.offload.as_ref().map(|(id, _)| OffloadKind::of_entry(id))
    }

    /// Returns the target as compiler options spell it, or else the id of the image's entry.
    pub fn name(&self) -> String {
        match (self.target, &self.offload) {
            (Some(target), _) => self.kind.target_name(target),
            (None, Some((id, _))) => id.to_string(),
            (None, None) => "unknown".to_owned(),
        }
    }

    /// Identifies the image among those of all files. A stub has no key.
    pub fn cache_key(&self) -> Option<(CacheKey, usize)> {
        self.source.as_ref().map(|source| (source.bytes.cache_key(), source.position))
    }

    /// Reads the image from its container again. A stub has nothing to read.
    pub fn stored(&self) -> Result<StoredImage<'_>, Error> {
        let source =
            self.source.as_ref().ok_or_else(|| Error::Unsupported("its code is yet to be linked".to_owned()))?;
        Container::image_in(source.form, &source.bytes, source.position)
    }

    /// Decodes a cubin or PTX, once for all the modules that are read from its file. Returns `None` for any other kind of
    /// code.
    pub fn code(&self) -> Result<Option<&DeviceCode>, &InputCause> {
        let decode = || {
            let (Some(source), Some(key), CodeKind::Cubin | CodeKind::Ptx) =
                (&self.source, self.cache_key(), self.kind)
            else {
                return Ok(None);
            };
            source.bytes.cache().device_code.get(&key, || {
                self.stored().and_then(|stored| stored.device_code()).map_err(|error| self.in_target(&error))
            })
        };
        self.code.get_or_init(decode).as_ref().map(Option::as_ref)
    }

    /// Returns `None` if the image is opaque or damaged. `Module::error` reports the damage.
    pub fn readable_code(&self) -> Option<&DeviceCode> {
        self.code().ok()?
    }

    /// Returns the code only if it has already been decoded.
    pub fn decoded_code(&self) -> Option<&DeviceCode> {
        self.code.get()?.as_ref().ok()?.as_ref()
    }

    /// Records damage that a caller found in the image's sections, so that `Module::error` reports it.
    pub fn note_error(&self, error: &str) {
        self.code.get_or_init(|| Err(InputCause::other(error)));
    }

    /// Returns the oldest driver that can compile or link the image.
    pub fn needed_driver(&self) -> Option<CudaVersion> {
        self.first_driver.or_else(|| self.readable_code()?.toolkit)
    }

    /// Parses LLVM bitcode. Function bodies are costly, so they are read only on request.
    pub fn bitcode(&self, with_bodies: bool) -> Result<&Bitcode, &Error> {
        let parse = || {
            let stored = self.stored()?;
            let code = stored.code()?;
            if with_bodies { Bitcode::with_bodies(&code) } else { Bitcode::parse(&code) }
        };
        Result::as_ref(self.bitcode[usize::from(with_bodies)].get_or_init(|| Box::new(parse())))
    }

    /// Returns the symbols that a device linker sees, or `None` for a kind of code that nvar does not read.
    pub fn symbols(&self) -> Result<Option<Symbols>, InputCause> {
        if self.offload.is_none() {
            return Ok(self.code().map_err(Clone::clone)?.map(|code| Arc::clone(&code.symbols)));
        }
        let read = || {
            let stored = self.stored()?;
            let code = stored.code()?;
            if self.kind == CodeKind::Bitcode {
                return Ok(Some(Bitcode::parse(&code)?.globals.into_iter().map(DeviceSymbol::from).collect()));
            }
            // clang stores a CUDA image as a bare cubin, as PTX, or as a fatbin of its own.
            let Some(inner) = inventory::cuda_modules(&code)?.into_iter().next() else { return Ok(None) };
            let Some(image) = inner.images()?.into_iter().next() else { return Ok(None) };
            Ok(image.device_code()?.map(|code| code.symbols))
        };
        read().map_err(|error| self.in_target(&error))
    }

    /// Returns the names that the image defines, or `None` for a kind of code that nvar does not read.
    pub(crate) fn definitions(&self) -> Result<Option<&Definitions>, &InputCause> {
        let read = || {
            if self.source.is_none() {
                return Ok(None);
            }
            let symbols = self.stored().and_then(|stored| stored.symbols());
            Ok(symbols.map_err(|error| format!("in the code for {}: {error}", self.name()))?.map(Definitions::among))
        };
        self.definitions.get_or_init(read).as_ref().map(Option::as_ref)
    }

    fn in_target(&self, error: &Error) -> InputCause {
        let name = self.target.map_or_else(|| self.name(), |target| target.to_string());
        format!("in the code for {name}: {error}").into()
    }
}

impl Definitions {
    fn among(symbols: Vec<ListedSymbol>) -> Self {
        let mut this = Self::default();
        for symbol in symbols.into_iter().filter(ListedSymbol::is_defined) {
            if symbol.kind == DeviceSymbolKind::Kernel {
                this.kernels.push(symbol.name);
            } else {
                this.others.push(symbol.name);
            }
        }
        this
    }
}
