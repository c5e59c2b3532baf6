//! Builds an archive that holds only the device code of some objects, as `nvar extract --archive` does.

use std::path::Path;

use bstr::ByteSlice;
use nvar_edit::archive::{self, MemberNames, NewMember, Style};
use nvar_edit::{Output, extract};
use nvar_formats::archive::base_name;
use nvar_formats::{GpuCode, Platform};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputError, InputFile, Location, conventions, path_bytes, try_map_in_order,
};

/// A host object from which device code is extracted.
pub struct HostObject {
    pub location: Location,
    pub bytes: Bytes,
    pub code: GpuCode,
}

impl HostObject {
    /// Returns the file itself, or the members of an archive.
    pub fn all_in(files: &dyn FileSystem, path: &Path, bytes: Bytes) -> Result<Vec<Self>, InputError> {
        let object = |(location, bytes): (Location, &Bytes)| {
            Ok(Self { code: GpuCode::of(bytes).at(&location)?, location, bytes: bytes.clone() })
        };
        InputFile::new(files, path, bytes)?.objects().into_iter().map(object).collect()
    }

    /// Returns the object's file name without `.o`.
    pub fn stem(&self) -> &[u8] {
        let name = base_name(
            self.location.member.as_ref().map_or(path_bytes(&self.location.file), |member| member.as_bytes()),
        );
        name.strip_suffix(b".o").unwrap_or(name)
    }
}

/// Builds the archive. If `patterns` is not empty, it selects the sections to keep in place of the defaults for each
/// object's kind of code.
pub fn device_archive<'a>(
    path: &Path,
    objects: &'a [HostObject],
    patterns: &[String],
) -> Result<Output<'a>, InputError> {
    let first_of = |platform| objects.iter().find(|object| object.code.platform() == Some(platform));
    let platform = match (first_of(Platform::Cuda), first_of(Platform::Hip)) {
        (Some(cuda), Some(hip)) => {
            let (cuda, hip) = (&cuda.location, &hip.location);
            return Err(format!("one archive cannot hold both CUDA and HIP code: {cuda} is CUDA, {hip} is HIP"))
                .at(&Location::file(path));
        }
        (_, Some(_)) => Platform::Hip,
        _ => Platform::Cuda,
    };
    let suffix = &format!("{}.o", conventions::device_suffix(platform));
    let mut names = MemberNames::default();
    let named: Vec<_> = objects.iter().map(|object| (object, names.next(object.stem(), suffix))).collect();
    let members = try_map_in_order(&named, |&(object, ref name)| {
        extract(&object.bytes, object.code, patterns)
            .and_then(|new| NewMember::from_object(name.clone(), new))
            .at(&object.location)
    })?;
    archive::write(members, Style::INDEXED).at(&Location::file(path))
}
