//! The images of a module or a device link, each decoded at most once.

use std::sync::OnceLock;

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::cuda::{
    CudaVersion, DeviceCode, DeviceSymbol, DeviceSymbolKind, Image, ImageKind, Linkage, MemorySpace, Target,
};
use nvar_input::{Bytes, CacheKey};

use crate::images::{self, decode};

pub struct Code<'a> {
    pub file: &'a Bytes,
    pub images: Vec<Image<'a>>,
    decoded: Vec<OnceLock<Result<Option<DeviceCode>, String>>>,
}

impl<'a> Code<'a> {
    pub fn new(file: &'a Bytes, images: Vec<Image<'a>>) -> Self {
        Self { file, decoded: images.iter().map(|_| OnceLock::new()).collect(), images }
    }

    /// `None` if it is opaque or damaged.
    pub fn read(&self, image: usize) -> Option<&DeviceCode> {
        self.decoded[image].get_or_init(|| decode(self.file, &self.images[image])).as_ref().ok()?.as_ref()
    }

    /// Any one image, since all have the same kernels. A cubin is the quickest to read.
    pub fn sample(&self) -> Option<&DeviceCode> {
        let first = |kind| self.images.iter().position(|image| image.kind == kind);
        self.read(first(ImageKind::Cubin).or_else(|| first(ImageKind::Ptx))?)
    }

    pub fn toolkit(&self) -> Option<CudaVersion> {
        self.sample()?.toolkit
    }

    pub fn cache_key(&self, image: usize) -> Option<CacheKey> {
        Some(self.file.share(self.images.get(image)?.own_bytes()).cache_key())
    }

    /// For damage that another reader has met.
    pub fn note_error(&self, image: usize, error: &str) {
        self.decoded[image].get_or_init(|| Err(error.to_owned()));
    }

    /// The oldest driver that can compile or link an image.
    pub fn needed_driver(&self, image: usize) -> Option<CudaVersion> {
        self.images[image].first_to_read_ptx.or_else(|| self.read(image)?.toolkit)
    }

    /// What went wrong in those that were read.
    pub fn error(&self) -> Option<&String> {
        self.decoded.iter().find_map(|decoded| decoded.get()?.as_ref().err())
    }

    pub fn cubins(&self) -> impl Iterator<Item = (usize, Target)> {
        let images = self.images.iter().enumerate();
        images.filter(|(_, image)| image.kind == ImageKind::Cubin).map(|(position, image)| (position, image.target))
    }

    pub fn for_gpu(&self, gpu: Target, driver: Option<CudaVersion>) -> Option<usize> {
        images::for_gpu(self.images.iter().map(|image| (image.kind, image.target)), gpu, driver)
    }

    pub fn has(&self, kind: ImageKind) -> bool {
        self.images.iter().any(|image| image.kind == kind)
    }
}

pub fn kernels(code: &DeviceCode) -> impl Iterator<Item = &DeviceSymbol> {
    code.symbols.iter().filter(|symbol| symbol.kind == DeviceSymbolKind::Kernel && symbol.is_defined())
}

pub fn defined_names(code: &DeviceCode) -> HashSet<&BString> {
    code.symbols.iter().filter(|symbol| symbol.is_defined()).map(|symbol| &symbol.name).collect()
}

/// Whether a symbol is a variable of the program's that can hold a value. Headers define many empty objects, which
/// take one byte.
pub fn is_state(symbol: &DeviceSymbol) -> bool {
    let is_own = symbol.linkage == Linkage::Exported && !symbol.is_weak;
    let is_shared_or_static = symbol.linkage == Linkage::Exported || symbol.name.starts_with(b"__nv_static_");
    symbol.storage().is_some_and(|storage| {
        storage.space != MemorySpace::Shared
            && (is_own || is_shared_or_static && storage.size > 1 && !symbol.name.starts_with(b"_ZT"))
    })
}
