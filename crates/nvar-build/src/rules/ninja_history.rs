//! Reads what Ninja has recorded about earlier builds: a hash of each command in `.ninja_log`, and the headers of each
//! object in `.ninja_deps`. Like Ninja, nvar uses a damaged file as far as it can be read.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_input::{Bytes, FileSystem, as_path};

use crate::freshness::LastRun;

/// The seed of the hash in versions 5 and 6 of the log.
const MURMUR_SEED: u64 = 0xdeca_fbad_deca_fbad;
const DEPS_HEADER: &[u8] = b"# ninjadeps\n\x04\0\0\0";
/// This bit of a record's size marks a list of headers. The other records each give a path the next id.
const IS_LIST: u32 = 1 << 31;

/// The records of one tree.
pub(super) struct History<'a> {
    files: &'a dyn FileSystem,
    top: &'a Path,
    manifest_time: Option<SystemTime>,
    /// The hash function of the log's version.
    hash: Option<fn(&[u8]) -> u64>,
    /// For each output, the time and the hash of the command that wrote it last.
    runs: HashMap<BString, (SystemTime, u64)>,
    /// The path with each id, and its modification time once that has been read.
    paths: Vec<(Bytes, Option<Option<SystemTime>>)>,
    /// For each object, the ids of its headers.
    headers: HashMap<BString, Bytes>,
}

impl<'a> History<'a> {
    /// `directory` is Ninja's `builddir`, which is usually empty.
    pub(super) fn read(files: &'a dyn FileSystem, top: &'a Path, directory: &Path, manifest: &Path) -> Self {
        let mut this = Self {
            files,
            top,
            manifest_time: files.modified(&top.join(manifest)).ok(),
            hash: None,
            runs: HashMap::new(),
            paths: Vec::new(),
            headers: HashMap::new(),
        };
        if let Ok(log) = files.read(&top.join(directory).join(".ninja_log")) {
            this.read_log(&log);
        }
        if let Ok(deps) = files.read(&top.join(directory).join(".ninja_deps")) {
            this.read_deps(&deps);
        }
        this
    }

    /// Each line has a start, an end, a time in nanoseconds, an output and a hash.
    fn read_log(&mut self, log: &[u8]) {
        self.hash = match log.lines().next() {
            Some(b"# ninja log v5" | b"# ninja log v6") => Some(|text| murmur2::murmur64a(text, MURMUR_SEED)),
            Some(b"# ninja log v7") => Some(rapidhash::v1::rapidhash_v1),
            _ => return,
        };
        let number = |text: &[u8], radix| u64::from_str_radix(text.to_str().ok()?, radix).ok();
        for line in log.lines() {
            if let [_, _, time, output, hash] = Vec::from_iter(line.splitn_str(5, "\t"))[..]
                && let Some((time, hash)) = number(time, 10).zip(number(hash, 16))
            {
                self.runs.insert(output.into(), (SystemTime::UNIX_EPOCH + Duration::from_nanos(time), hash));
            }
        }
    }

    /// A list has the object's id, a time of 8 bytes, and the ids of the headers. A path is padded, and has a checksum.
    fn read_deps(&mut self, deps: &Bytes) -> Option<()> {
        let mut rest = deps.strip_prefix(DEPS_HEADER)?;
        loop {
            let (&size, after) = rest.split_first_chunk()?;
            let size = u32::from_le_bytes(size);
            let (record, after) = after.split_at_checked((size & !IS_LIST) as usize)?;
            rest = after;
            if size & IS_LIST == 0 {
                let (path, _checksum) = record.split_last_chunk::<4>()?;
                self.paths.push((deps.share(path.split_str("\0").next()?), None));
            } else {
                let (object, _) = self.paths.get(u32::from_le_bytes(*record.first_chunk()?) as usize)?;
                self.headers.insert(object[..].into(), deps.share(record.get(12..)?));
            }
        }
    }

    /// Compares a statement's command, and the contents of its response file, with those that wrote `output`.
    pub(super) fn last_run(&self, output: &[u8], command: &[u8], response: &[u8]) -> LastRun {
        let Some((hash, &(time, recorded))) = self.hash.zip(self.runs.get(output)) else {
            return LastRun::NotRecorded { rules_changed: self.manifest_time };
        };
        let separator: &[u8] = if response.is_empty() { b"" } else { b";rspfile=" };
        if hash(&[command, separator, response].concat()) == recorded {
            LastRun::Same(time)
        } else {
            LastRun::Different
        }
    }

    pub(super) fn newest_header(&mut self, object: &[u8]) -> Option<PathBuf> {
        let mut newest = None;
        for &id in self.headers.get(object)?.as_chunks().0 {
            let id = u32::from_le_bytes(id) as usize;
            let (path, time) = self.paths.get_mut(id)?;
            let time = *time.get_or_insert_with(|| self.files.modified(&self.top.join(as_path(path))).ok());
            newest = newest.max(time.zip(Some(id)));
        }
        Some(as_path(&self.paths[newest?.1].0).to_owned())
    }
}
