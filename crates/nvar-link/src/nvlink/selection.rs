//! The code that one run of nvlink takes from a module.

use nvar_formats::cuda::{DeviceCode, DeviceSymbol, Target};
use nvar_formats::inventory::CodeKind;
use nvar_formats::{FileKind, GpuTarget};
use nvar_gpu::images::{choose, compiles};
use nvar_gpu::{Groups, Image, Release};
use nvar_input::Unknown;

use super::store::Object;
use crate::DeviceLinkError;

pub(super) enum Selection<'a> {
    Nothing,
    Cubin(&'a DeviceCode),
    Ptx(&'a DeviceCode),
    /// With the PTX or cubin that was compiled beside it.
    Lto(Option<&'a DeviceCode>),
    Fatal(DeviceLinkError),
    Doubtful(Unknown),
}

impl<'a> Selection<'a> {
    pub(super) fn symbols(&self) -> &'a [DeviceSymbol] {
        match self {
            Self::Cubin(code) | Self::Ptx(code) | Self::Lto(Some(code)) => &code.symbols,
            _ => &[],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Selector<'a> {
    pub(super) release: &'a Release,
    pub(super) target: Target,
    pub(super) lto: bool,
}

impl Selector<'_> {
    /// From the headers alone.
    pub(super) fn has_image(&self, object: &Object) -> bool {
        self.readable(object).is_some() || self.has_kind(object, CodeKind::Lto) || self.has_unknown_kind(object)
    }

    pub(super) fn select<'a>(&self, object: &'a Object) -> Selection<'a> {
        let (location, rules) = (|| object.location.clone(), self.release.rules);
        let has_lto = self.has_kind(object, CodeKind::Lto);
        if rules.groups == Groups::Fatal && object.images().iter().any(|image| image.is_grouped) {
            return Selection::Fatal(DeviceLinkError::TooNew(location(), None));
        }
        let Some(position) = self.readable(object) else {
            return match object.images() {
                _ if has_lto && self.lto => Selection::Lto(None),
                _ if has_lto => Selection::Fatal(DeviceLinkError::NeedsLto(location())),
                _ if self.has_unknown_kind(object) => {
                    Selection::Doubtful(Unknown::OpaqueImage { location: location(), might_define: Vec::new() })
                }
                [Image { target: Some(GpuTarget::Cuda(own)), .. }]
                    if object.machine.is_none() && FileKind::of(&object.bytes) != FileKind::Fatbin =>
                {
                    Selection::Fatal(DeviceLinkError::WrongTarget(location(), *own))
                }
                _ => Selection::Nothing,
            };
        };
        let image = &object.images()[position];
        let code = match object.code(position) {
            Ok(Some(code)) => code,
            Ok(None) => {
                return Selection::Doubtful(Unknown::OpaqueImage { location: location(), might_define: Vec::new() });
            }
            Err(error) => return Selection::Doubtful(Unknown::Input(error)),
        };
        // Under `--cuda-version`, the runtime that is found may be another release's.
        let too_new = (!object.is_device_runtime).then(|| self.too_new(object)).flatten();
        match image.kind {
            _ if has_lto && self.lto => Selection::Lto(Some(code).filter(|_| too_new.is_none())),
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

    /// Gives the fault if the image that this release takes was written by a later one.
    pub(super) fn too_new(&self, object: &Object) -> Option<DeviceLinkError> {
        let position = self.readable(object).filter(|_| self.release.is_known())?;
        let needed = object.code(position).ok()??.toolkit.filter(|&needed| needed > self.release.version);
        let is_unreadable = object.images()[position].is_zstd && !self.release.rules.reads_zstd;
        (needed.is_some() || is_unreadable).then(|| DeviceLinkError::TooNew(object.location.clone(), needed))
    }

    fn readable(&self, object: &Object) -> Option<usize> {
        let rules = self.release.rules;
        let labels = object.images().iter().map(|image| match image.is_grouped && rules.groups == Groups::Skipped {
            true => (CodeKind::Unknown, image.target),
            false => (image.kind, image.target),
        });
        choose(labels, self.target, rules)
    }

    fn has_kind(&self, object: &Object, kind: CodeKind) -> bool {
        let targets =
            object.images().iter().filter(|image| image.kind == kind).filter_map(|image| image.target?.cuda());
        targets.map(|own| self.release.rules.name_of(own)).any(|own| compiles(own, self.target))
    }

    /// nvar knows Tile IR only by its header, so for a link it is as opaque as an image of an unknown kind.
    fn has_unknown_kind(&self, object: &Object) -> bool {
        self.has_kind(object, CodeKind::Unknown) || self.has_kind(object, CodeKind::TileIr)
    }
}
