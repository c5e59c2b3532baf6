//! Selects the image that nvlink links from a module, for one target.

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::images::{choose, compiles};
use nvar_gpu::{Groups, Image, LtoChecks, Release};
use nvar_input::Unknown;

use super::LinkInput;
use crate::DeviceLinkError;

/// What a module contributes to the link for one target.
pub(crate) enum Selection<'a> {
    /// No image is compatible, so nvlink skips the module.
    Nothing,
    Cubin(&'a DeviceCode),
    Ptx(&'a DeviceCode),
    /// nvlink links LTO code, which nvar cannot read. The code here is the PTX or cubin that accompanies it.
    Lto(Option<&'a DeviceCode>),
    Fatal(DeviceLinkError),
    Unknown(Unknown),
}

impl<'a> Selection<'a> {
    pub(crate) fn symbols(&self) -> &'a [DeviceSymbol] {
        match self {
            Self::Cubin(code) | Self::Ptx(code) | Self::Lto(Some(code)) => &code.symbols,
            _ => &[],
        }
    }
}

/// The settings that decide which image nvlink selects.
pub(crate) struct Selector<'a> {
    pub(crate) release: &'a Release,
    pub(crate) target: Target,
    pub(crate) lto: bool,
}

impl Selector<'_> {
    /// Whether the module has a compatible image. This reads only the images' headers.
    pub(crate) fn has_image(&self, input: &LinkInput) -> bool {
        self.cubin_or_ptx(input).is_some() || self.has_kind(input, CodeKind::Lto) || self.has_opaque_kind(input)
    }

    /// Selects an image and decodes it. The image caches its decoded code.
    pub(crate) fn select<'a>(&self, input: &'a LinkInput) -> Selection<'a> {
        let (location, rules) = (|| input.location.clone(), self.release.rules);
        let has_lto = self.has_kind(input, CodeKind::Lto);
        if rules.groups == Groups::Fatal && input.images().iter().any(|image| image.is_grouped) {
            return Selection::Fatal(DeviceLinkError::TooNew(location(), None));
        }
        let Some(image) = self.cubin_or_ptx(input) else {
            return match input.images() {
                _ if has_lto && self.lto => Selection::Lto(None),
                _ if has_lto && rules.lto >= LtoChecks::Inputs => {
                    Selection::Fatal(DeviceLinkError::NeedsLto(location()))
                }
                _ if self.has_opaque_kind(input) => Selection::Unknown(opaque_image(input)),
                [Image { target: Some(GpuTarget::Cuda(own)), .. }] if input.is_bare_image => {
                    Selection::Fatal(DeviceLinkError::WrongTarget(location(), *own))
                }
                _ => Selection::Nothing,
            };
        };
        let code = match image.code() {
            Ok(Some(code)) => code,
            Ok(None) => return Selection::Unknown(opaque_image(input)),
            Err(cause) => return Selection::Unknown(Unknown::Input(input.location.error(cause.clone()))),
        };
        // With `--cuda-version`, the device runtime that nvar finds may belong to another release than the real one.
        let too_new = if input.is_device_runtime { None } else { self.too_new(input) };
        match image.kind {
            _ if has_lto && self.lto => Selection::Lto(too_new.is_none().then_some(code)),
            _ if let Some(error) = too_new => Selection::Fatal(error),
            CodeKind::Ptx
                if let Some(GpuTarget::Cuda(own)) = image.target
                    && !compiles(rules.name_of(own), self.target) =>
            {
                Selection::Fatal(DeviceLinkError::WrongTarget(location(), own))
            }
            CodeKind::Ptx => Selection::Ptx(code),
            _ if code.is_finished => Selection::Nothing,
            _ => Selection::Cubin(code),
        }
    }

    /// Returns an error if a later release wrote the image that this release selects.
    pub(super) fn too_new(&self, input: &LinkInput) -> Option<DeviceLinkError> {
        if !self.release.is_known() {
            return None;
        }
        let image = self.cubin_or_ptx(input)?;
        let required = image.code().ok()??.toolkit.filter(|&required| required > self.release.version);
        let is_unreadable = image.is_zstd && !self.release.rules.reads_zstd;
        (required.is_some() || is_unreadable).then(|| DeviceLinkError::TooNew(input.location.clone(), required))
    }

    fn cubin_or_ptx<'a>(&self, input: &'a LinkInput) -> Option<&'a Image> {
        let rules = self.release.rules;
        let labels = input.images().iter().map(|image| {
            let is_skipped = image.is_grouped && rules.groups == Groups::Skipped;
            (if is_skipped { CodeKind::Unknown } else { image.kind }, image.target)
        });
        Some(&input.images()[choose(labels, self.target, rules)?])
    }

    fn has_kind(&self, input: &LinkInput, kind: CodeKind) -> bool {
        let targets = input.images().iter().filter(|image| image.kind == kind).filter_map(|image| image.target?.cuda());
        targets.map(|own| self.release.rules.name_of(own)).any(|own| compiles(own, self.target))
    }

    /// nvar reads only the header of Tile IR, so for a link it is as opaque as an image of an unknown kind.
    fn has_opaque_kind(&self, input: &LinkInput) -> bool {
        self.has_kind(input, CodeKind::Unknown) || self.has_kind(input, CodeKind::TileIr)
    }
}

pub(super) fn opaque_image(input: &LinkInput) -> Unknown {
    Unknown::OpaqueImage { location: input.location.clone(), might_define: Vec::new() }
}
