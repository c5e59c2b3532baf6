//! What a new file takes over from the one that it replaces. Nobody may gain access by the replacement.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
use rustix::io::Errno;

const SET_ID_BITS: u32 = 0o6000;
const GROUP_BITS: u32 = 0o070;
const ACL: &str = "system.posix_acl_access";
/// These are digests of the old contents.
const OF_CONTENTS: [&str; 2] = ["security.ima", "security.evm"];
/// The policy may forbid a label, and then gives the file its own.
const SELINUX_LABEL: &str = "security.selinux";
/// Linux allows no longer value, and no longer list of names.
const MAX_BYTES: usize = 64 << 10;

/// Only root may give a file away. The set-id bits must not pass to another owner, nor the group's rights to another
/// group.
pub(super) fn inherit(file: &File, old_path: &Path, old: &Metadata) -> io::Result<()> {
    let has_group = fchown(file, None, Some(old.gid())).is_ok();
    let has_owner = fchown(file, Some(old.uid()), None).is_ok();
    let mut mode = if has_owner && has_group { old.mode() } else { old.mode() & !SET_ID_BITS };
    if !has_group {
        mode &= !GROUP_BITS | mode << 3;
    }
    // A change of the owner clears the capabilities, so the attributes come after it.
    copy_extended_attributes(file, old_path)?;
    file.set_permissions(Permissions::from_mode(mode))
}

fn copy_extended_attributes(file: &File, old: &Path) -> io::Result<()> {
    let (mut list, mut value) = (vec![0; MAX_BYTES], vec![0; MAX_BYTES]);
    let size = match listxattr(old, &mut list[..]) {
        Err(Errno::NOTSUP) => return Ok(()),
        size => size?,
    };
    let mut names = Vec::from_iter(list[..size].split_str("\0").filter(|name| !name.is_empty()));
    names.retain(|&name| !OF_CONTENTS.iter().any(|digest| name == digest.as_bytes()));
    // The ACL may take away the right to write the others.
    names.sort_by_key(|&name| name == ACL.as_bytes());
    // The directory's default ACL has given the new file one, which the old file may not have had.
    let _ = fremovexattr(file, ACL);
    for name in names {
        let copied = getxattr(old, name, &mut value[..])
            .and_then(|size| fsetxattr(file, name, &value[..size], XattrFlags::empty()));
        if let Some(error) = copied.err().filter(|_| name != SELINUX_LABEL.as_bytes()) {
            return Err(io::Error::other(format!("its attribute {} cannot be kept: {error}", name.as_bstr())));
        }
    }
    Ok(())
}
