//! The device-only archive of some objects.

use std::path::Path;

use bstr::ByteSlice;
use nvar_edit::archive::{self, MemberNames, NewMember, Style};
use nvar_edit::{Output, extract};
use nvar_formats::archive::{Archive, base_name};
use nvar_formats::{FileKind, GpuCode, Platform};

use crate::{AtPlace, Bytes, FileSystem, InputError, Place, archive_members, as_word, try_map_in_order};

pub struct HostObject {
    pub place: Place,
    pub bytes: Bytes,
    pub code: GpuCode,
}

impl HostObject {
    /// The file itself, or an archive's members.
    pub fn all_in(files: &dyn FileSystem, path: &Path, bytes: Bytes) -> Result<Vec<Self>, InputError> {
        let object = |place: Place, bytes: Bytes| Ok(Self { code: GpuCode::of(&bytes).at(&place)?, place, bytes });
        let place = Place::file(path);
        if FileKind::of(&bytes) != FileKind::Archive {
            return Ok(vec![object(place, bytes)?]);
        }
        let members = archive_members(files, path, &bytes, &Archive::parse(&bytes).at(&place)?)?;
        members.into_iter().map(|member| object(Place::member(path, &member.name), member.bytes)).collect()
    }

    /// Its own name, without `.o`.
    pub fn stem(&self) -> &[u8] {
        let name = base_name(self.place.member.as_ref().map_or(as_word(&self.place.file), |member| member.as_bytes()));
        name.strip_suffix(b".o").unwrap_or(name)
    }
}

/// `patterns` replace the sections that each object's code implies.
pub fn device_archive<'a>(
    path: &Path,
    objects: &'a [HostObject],
    patterns: &[String],
) -> Result<Output<'a>, InputError> {
    let first_of = |platform| objects.iter().find(|object| object.code.platform() == Some(platform));
    let suffix = match (first_of(Platform::Cuda), first_of(Platform::Hip)) {
        (Some(cuda), Some(hip)) => {
            let (cuda, hip) = (&cuda.place, &hip.place);
            return Err(format!("one archive cannot hold both CUDA and HIP code: {cuda} is CUDA, {hip} is HIP"))
                .at(&Place::file(path));
        }
        (_, Some(_)) => "_rocm.o",
        _ => "_nv.o",
    };
    let mut names = MemberNames::default();
    let named: Vec<_> = objects.iter().map(|object| (object, names.next(object.stem(), suffix))).collect();
    let members = try_map_in_order(&named, |&(object, ref name)| {
        extract(&object.bytes, object.code, patterns)
            .and_then(|new| NewMember::from_object(name.clone(), new))
            .at(&object.place)
    })?;
    archive::write(members, Style::INDEXED).at(&Place::file(path))
}
