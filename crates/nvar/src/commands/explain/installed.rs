//! The real system, for commands that come from a log. Whoever wrote that must not choose what nvar runs.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;
use nvar_link::{Bytes, Entry, FileId, FileSystem, System, Variables};

use crate::disk::Disk;

pub(super) struct Installed;

impl System for Installed {
    fn variable(&self, name: &str) -> Option<OsString> {
        Disk.variable(name)
    }

    /// Only a program of the PATH is asked, and with no option that has it run or load another.
    fn ask_in(&self, folder: &Path, driver: &Path, question: &[BString], _: &Variables) -> Option<BString> {
        let (own, name) = (Disk.identity(&folder.join(driver)).ok()?, driver.file_name()?);
        let path = Disk.variable("PATH")?;
        let on_path = std::env::split_paths(&path).filter(|each| each.is_absolute()).map(|each| each.join(name));
        let installed = on_path.into_iter().find(|each| Disk.identity(each).is_ok_and(|found| found == own))?;
        question.iter().all(|word| is_plain(word)).then(|| Disk.ask_in(folder, &installed, question, &[]))?
    }
}

/// hipcc hands its arguments to a shell.
fn is_plain(word: &[u8]) -> bool {
    let steering = ["-B", "-specs", "--specs", "-wrapper", "-fplugin", "--config", "--ld-path", "@"];
    let names_tool =
        [&b"-path="[..], b"-tool=", b"toolchain"].iter().any(|mark| bstr::ByteSlice::contains_str(word, mark));
    word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+,./:#".contains(byte))
        && !names_tool
        && !steering.iter().any(|option| word.starts_with(option.as_bytes()))
}

impl FileSystem for Installed {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Disk.read(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        Disk.list(folder)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        Disk.real_path(path)
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        Disk.link_target(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        Disk.identity(path)
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        Disk.modified(path)
    }
}
