//! Writers of one archive take turns, so that none undoes another's change.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{FlockOperation, fcntl_lock};

/// Lasts until it is dropped. A file that does not exist, cannot be written or has no locks is anyone's at any time.
#[must_use]
pub(crate) struct FileLock {
    _locked: Option<File>,
}

/// Waits for the file, and gives what `read` makes of it as it is then.
///
/// The lock is fcntl's, which works over NFS and does not wait for a `flock` around nvar. Closing the file anywhere
/// in the process ends it, and so reading comes first, and again if the file has been replaced since.
pub(crate) fn in_turn<T>(path: &Path, read: impl Fn() -> Result<T>) -> Result<(T, FileLock)> {
    let identity = |file: Metadata| file.is_file().then(|| (file.dev(), file.ino()));
    let current = || fs::metadata(path).ok().and_then(identity);
    loop {
        let named = current();
        let file = named.and_then(|_| File::options().write(true).open(path).ok());
        // While it is open, no other file can have its number.
        let seen = file.as_ref().and_then(|file| file.metadata().ok()).and_then(identity).or(named);
        let contents = read()?;
        file.iter().for_each(|file| _ = fcntl_lock(file, FlockOperation::LockExclusive));
        if current() == seen {
            return Ok((contents, FileLock { _locked: file }));
        }
    }
}
