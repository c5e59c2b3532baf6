//! Input files as a HIP driver sees them. Each is read once, and each piece of code parsed once, however many targets
//! and trial commands use it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bstr::BString;
use nvar_formats::archive::base_name;
use nvar_formats::bitcode::Bitcode;
use nvar_formats::elf::Elf;
use nvar_formats::hip::{self, Container, Piece, TargetId};
use nvar_formats::{Error, FileKind, GpuCode, GpuTarget, Platform};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputError, InputFile, Location, is_foreign_elf, map_in_order, path_bytes,
};

pub(super) enum Content {
    Absent(InputError),
    /// Also whatever else is no archive, with no pieces.
    Object(Arc<Object>),
    Archive {
        members: Vec<Arc<Object>>,
        is_thin: bool,
    },
    /// The driver may read it, and nvar does not: a damaged archive, or a file that is named too often.
    Unread(InputError),
}

pub(super) struct Object {
    pub(super) location: Location,
    pub(super) bytes: Bytes,
    pub(super) code: GpuCode,
    pub(super) pieces: Vec<StoredPiece>,
    pub(super) hides_offloading: bool,
    pub(super) damage: Option<InputError>,
}

pub(super) struct StoredPiece {
    pub(super) container: Container,
    pub(super) label: BString,
    /// `None` for anything but HIP's bitcode.
    pub(super) target: Option<TargetId>,
    /// Without bodies, and with them.
    parsed: [OnceLock<Result<Bitcode, Unread>>; 2],
}

pub(super) enum Unread {
    /// By `ld -r`.
    Joined,
    Other(InputError),
}

/// For a `-l`, the old driver first tries names such as `libbc-X-amdgcn-gfx90a.a` and `libX.bc`, and `libdevice/`.
pub(super) fn bitcode_libraries(files: &dyn FileSystem, directory: &Path) -> Vec<PathBuf> {
    let list = |directory: &Path| files.list(directory).into_iter().flatten().map(|entry| entry.path);
    let is_bitcode = |path: &PathBuf| {
        let name = base_name(path_bytes(path));
        name.starts_with(b"libbc-") || name.ends_with(b".bc")
    };
    list(&directory.join("libdevice")).chain(list(directory).filter(is_bitcode)).collect()
}

impl Content {
    pub(super) fn read(files: &dyn FileSystem, path: &Path) -> Self {
        let bytes = match files.read(path).at(&Location::file(path)) {
            Ok(bytes) => bytes,
            Err(error) => return Self::Absent(error),
        };
        match InputFile::new(files, path, bytes) {
            Ok(file) if file.is_archive() => Self::Archive {
                members: map_in_order(&file.objects(), |&(ref location, bytes)| {
                    Object::read(location.clone(), bytes.clone())
                }),
                is_thin: file.is_thin && !file.bytes.is_stub(),
            },
            Ok(file) => Self::Object(Object::read(Location::file(path), file.bytes)),
            Err(error) => Self::Unread(error),
        }
    }

    pub(super) fn objects(&self) -> &[Arc<Object>] {
        match self {
            Self::Object(object) => std::slice::from_ref(object),
            Self::Archive { members, .. } => members,
            Self::Absent(_) | Self::Unread(_) => &[],
        }
    }
}

impl Object {
    fn read(location: Location, bytes: Bytes) -> Arc<Self> {
        let store = |piece: Piece| StoredPiece {
            container: piece.container,
            target: piece.target.and_then(GpuTarget::hip).filter(|_| FileKind::of(&piece.code) == FileKind::Bitcode),
            label: piece.label,
            parsed: Default::default(),
        };
        let read = || -> nvar_formats::Result<_> {
            match Elf::is_linked(&bytes) || is_foreign_elf(&bytes) {
                true => Ok((GpuCode::None, Vec::new())),
                false => Ok((GpuCode::of(&bytes)?, Piece::all_of(&bytes)?.into_iter().map(store).collect())),
            }
        };
        let ((code, pieces), damage) = match read().at(&location) {
            Ok(contents) => (contents, None),
            Err(error) => ((GpuCode::None, Vec::new()), Some(error)),
        };
        Arc::new(Self { hides_offloading: hip::hides_offloading(&bytes), location, bytes, code, pieces, damage })
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = TargetId> {
        self.pieces.iter().filter_map(|piece| piece.target)
    }

    pub(super) fn is_whole_program(&self) -> bool {
        self.code == GpuCode::WholeProgram(Platform::Hip)
    }

    /// The code for any one target.
    pub(super) fn sample(&self) -> Option<&Bitcode> {
        self.bitcode(self.pieces.iter().position(|piece| piece.target.is_some())?, false).ok()
    }

    pub(super) fn bitcode(&self, piece: usize, with_bodies: bool) -> Result<&Bitcode, &Unread> {
        let parse = || {
            let pieces = Piece::all_of(&self.bytes).at(&self.location).map_err(Unread::Other)?;
            let code = pieces.get(piece).map_or(&[][..], |piece| &piece.code);
            let parsed = if with_bodies { Bitcode::with_bodies(code) } else { Bitcode::parse(code) };
            match parsed {
                Err(Error::JoinedBitcode) => Err(Unread::Joined),
                other => other.at(&self.location).map_err(Unread::Other),
            }
        };
        self.pieces[piece].parsed[usize::from(with_bodies)].get_or_init(parse).as_ref()
    }
}
