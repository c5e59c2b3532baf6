//! The modules of a unit, and whether a device link would see them.

use std::sync::Arc;

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::cuda::{self, DeviceSymbol, Image, ImageKind, ModuleId};
use nvar_formats::hip::Piece;
use nvar_formats::{FileKind, GpuTarget};
use nvar_input::{AtLocation, InputError, Unit};

use crate::images;
use crate::releases::Rules;

/// Why any device link would pass over a module, which it does in silence. What one link did pass over is `SkippedInput`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SkippedModule {
    /// It reads no device code from a shared library or a program.
    InLinkedFile,
    /// nvlink takes only the first module of an `ld -r` object.
    Merged,
    /// nvlink tells a CUDA object by its `.nvFatBinSegment`.
    NoWrapper,
    /// nvlink stops reading an archive at this member, which is not ELF.
    AfterForeignMember(BString),
    /// CUDA code of clang's new offload driver, which only clang links.
    Offloaded,
}

pub type Symbols = Arc<[DeviceSymbol]>;

pub struct Module<'a> {
    pub unit: &'a Unit,
    pub id: Option<ModuleId>,
    code: Code<'a>,
    pub unseen: Option<SkippedModule>,
}

/// Its parts are known by their positions.
enum Code<'a> {
    Fatbin(Vec<Image<'a>>),
    Offloaded(Vec<(GpuTarget, Piece<'a>)>),
}

impl<'a> Module<'a> {
    /// Also gives the labels of the code that nvar does not read.
    pub fn all_of(unit: &'a Unit) -> Result<(Vec<Self>, Vec<BString>), InputError> {
        let describe = |(position, cuda::Module { id, images, lacks_wrapper })| {
            let unseen = match &unit.foreign_member {
                _ if unit.role.is_linked() => Some(SkippedModule::InLinkedFile),
                Some(name) => Some(SkippedModule::AfterForeignMember(name.clone())),
                None if lacks_wrapper => Some(SkippedModule::NoWrapper),
                None => (position > 0).then_some(SkippedModule::Merged),
            };
            Self { unit, id, code: Code::Fatbin(images), unseen }
        };
        let of_nvcc = cuda::modules_of_file(&unit.bytes).at(&unit.location)?;
        let mut modules = Vec::from_iter(of_nvcc.into_iter().enumerate().map(describe));

        let pieces = if unit.role.is_linked() { Vec::new() } else { Piece::all_of(&unit.bytes).at(&unit.location)? };
        let (mut unread, mut targets) = (Vec::new(), HashSet::new());
        for piece in pieces {
            let is_read =
                |target: &GpuTarget| target.cuda().is_some() || FileKind::of(&piece.code) == FileKind::Bitcode;
            let Some(target) = piece.target.filter(is_read) else {
                unread.push(piece.label);
                continue;
            };
            // After `ld -r` the targets start over for each module.
            match modules.last_mut().map(|last| &mut last.code) {
                Some(Code::Offloaded(pieces)) if targets.insert(target) => pieces.push((target, piece)),
                _ => {
                    targets = HashSet::from([target]);
                    let unseen = target.cuda().map(|_| SkippedModule::Offloaded);
                    modules.push(Self { unit, id: None, code: Code::Offloaded(vec![(target, piece)]), unseen });
                }
            }
        }
        Ok((modules, unread))
    }

    /// Of each part.
    pub fn targets(&self) -> Vec<GpuTarget> {
        match &self.code {
            Code::Fatbin(images) => images.iter().map(|image| image.target.into()).collect(),
            Code::Offloaded(pieces) => pieces.iter().map(|&(target, _)| target).collect(),
        }
    }

    /// The targets that it was compiled for.
    pub fn own_targets(&self) -> Vec<GpuTarget> {
        let Code::Fatbin(images) = &self.code else { return self.targets() };
        images::own_targets(images.iter().map(|image| (image.kind, image.target))).into_iter().map(Into::into).collect()
    }

    /// The part that serves a target. Without `rules`, it is enough that some release takes it.
    pub fn part_for(&self, target: GpuTarget, rules: Option<&Rules>) -> Option<usize> {
        match &self.code {
            Code::Fatbin(images) => images::best(images, target.cuda()?, rules),
            Code::Offloaded(pieces) => pieces.iter().position(|&(own, _)| {
                own.hip().zip(target.hip()).map_or(own == target, |(own, target)| own.fits(target))
            }),
        }
    }

    /// For PTX, a cubin that was compiled from it. That has the same definitions, and is far quicker to read.
    pub fn product_of(&self, part: usize) -> Option<usize> {
        let Code::Fatbin(images) = &self.code else { return None };
        let source = Some(&images[part]).filter(|image| image.kind == ImageKind::Ptx)?.target;
        images.iter().position(|image| {
            let code = || images::decode(&self.unit.bytes, image).ok().flatten();
            (image.kind, image.target) == (ImageKind::Cubin, source)
                && code().is_some_and(|code| code.virtual_number == source.number)
        })
    }

    /// `None` for an opaque image.
    pub fn symbols(&self, part: usize) -> Result<Option<Symbols>, InputError> {
        let symbols = match &self.code {
            Code::Fatbin(images) => {
                images::decode(&self.unit.bytes, &images[part]).map(|code| code.map(|code| code.symbols))
            }
            Code::Offloaded(pieces) => {
                let (target, piece) = &pieces[part];
                piece.symbols().map_err(|error| format!("in the code for {target}: {error}"))
            }
        };
        symbols.at(&self.unit.location)
    }
}
