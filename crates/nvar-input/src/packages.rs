//! Finds the Python package that a file belongs to, and keeps the packages' RECORD files right when files change.
//!
//! A wheel or an installed package has a file `NAME-VERSION.dist-info/RECORD`. It is CSV with a line `path,hash,size` for
//! each file, and the paths start from the directory that holds the `.dist-info` directory.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_edit::Output;
use nvar_formats::IndexSet;
use sha2::{Digest, Sha256};

use crate::{AtLocation, FileSystem, InputError, Location, Wheel, as_path, directory_of, join_lexically};

const RECORD: &str = "RECORD";
const DIST_INFO: &str = "dist-info";
/// The root directory and those in it may be mount points that take minutes to list, such as `/afs`.
const MIN_SEARCHED_COMPONENTS: usize = 3;

/// A wheel or a package that was installed from one, or else a directory or a file that stands in for a package.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Package {
    /// The name and the version. It also has the package's location, if another has the same.
    pub label: String,
    pub name: String,
    pub version: Option<String>,
}

impl Package {
    pub fn at(place: &Path) -> Self {
        let name = place.display().to_string();
        Self { label: name.clone(), name, version: None }
    }
}

/// The packages of some wheels and directories.
pub struct Packages<'f> {
    files: &'f dyn FileSystem,
    /// The packages with the real paths of their RECORD files. Each comes before any that it has vendored.
    all: Vec<(Package, PathBuf)>,
    /// Maps the real path of each recorded file to its position in `all`.
    owners: HashMap<PathBuf, usize>,
}

/// The hash and the size of a file, as a RECORD file has them.
#[derive(Clone)]
pub struct RecordedHash(String);

impl RecordedHash {
    pub fn of(contents: &Output) -> Self {
        let hash = contents.pieces().fold(Sha256::new(), Sha256::chain_update).finalize();
        Self(format!("sha256={},{}", BASE64_URL_SAFE_NO_PAD.encode(hash), contents.size()))
    }
}

impl<'f> Packages<'f> {
    /// Reads the RECORD files among `paths`, and those of the directories above `roots`, each of which may be a part of an
    /// installed package. A RECORD file that cannot be read owns no file.
    pub fn read<'p>(files: &'f dyn FileSystem, paths: impl Iterator<Item = &'p Path>, roots: &[PathBuf]) -> Self {
        let real_roots = Vec::from_iter(roots.iter().filter_map(|root| files.real_path(root).ok()));
        let above = real_roots.iter().flat_map(|root| root.ancestors().skip(1));
        let above: IndexSet<_> = above.filter(|each| each.components().count() >= MIN_SEARCHED_COMPONENTS).collect();
        let of_above = above.into_iter().flat_map(|each| files.list(each).unwrap_or_default());
        let candidates = of_above.map(|entry| entry.path.join(RECORD)).chain(paths.map(Path::to_owned));
        let real = |path: PathBuf| Some(files.real_path(dist_info_of(&path)?).ok()?.join(RECORD));
        let mut records = Vec::from_iter(IndexSet::from_iter(candidates.filter_map(real)));
        records.sort_by_key(|record| record.components().count());

        let mut this = Self { files, all: Vec::new(), owners: HashMap::new() };
        for record in records {
            let Ok(text) = files.read(&record) else { continue };
            for line in text.lines().filter_map(RecordLine::parse) {
                this.owners.entry(line.path(&record)).or_insert(this.all.len());
            }
            let stem = record.parent().and_then(Path::file_stem).unwrap_or_default().to_string_lossy();
            let (name, version) = stem.split_once('-').unwrap_or((&stem, ""));
            let name = name.replace('_', "-");
            this.all.push((
                Package { label: format!("{name} {version}"), name, version: Some(version.to_owned()) },
                record,
            ));
        }
        let mut namesakes: HashMap<String, usize> = HashMap::new();
        this.all.iter().for_each(|(package, _)| *namesakes.entry_ref(&package.label).or_default() += 1);
        for (package, record) in this.all.iter_mut().filter(|(package, _)| namesakes[&package.label] > 1) {
            let place = top_of(record);
            package.label = match place.file_name().filter(|_| Wheel::has_its_extension(place)) {
                Some(wheel) => wheel.display().to_string(),
                None => format!("{} in {}", package.label, place.display()),
            };
        }
        this
    }

    pub fn owner(&self, path: &Path) -> Option<&Package> {
        if self.all.is_empty() {
            return None;
        }
        // The file itself is not resolved, since an installer may have made it a symbolic link into its cache.
        let real = self.files.real_path(directory_of(path)).ok()?.join(path.file_name()?);
        Some(&self.all[*self.owners.get(&real)?].0)
    }

    /// Returns the files of the package that owns the file at a real path, in no order.
    pub fn files_installed_with(&self, real_path: &Path) -> impl Iterator<Item = &Path> {
        let owner = self.owners.get(real_path);
        self.owners.iter().filter(move |(_, own)| Some(*own) == owner).map(|(path, _)| path.as_path())
    }

    /// Returns the package under which a file is reported: its owner, or else the file itself if the user named it, or
    /// else its directory.
    pub fn reported_under(&self, path: &Path, is_named: bool) -> Package {
        self.owner(path).cloned().unwrap_or_else(|| Package::at(if is_named { path } else { directory_of(path) }))
    }

    /// Returns the real path and the new text of each RECORD file that has another hash for one of these real paths.
    pub fn updated_records(
        &self,
        mut hashes: HashMap<PathBuf, RecordedHash>,
    ) -> Result<Vec<(PathBuf, Vec<u8>)>, InputError> {
        let mut updated = Vec::new();
        // A package records the RECORD files of those that it has vendored, so they are updated first.
        for (_, record) in self.all.iter().rev() {
            let (old, mut new) = (self.files.read(record).at(&Location::file(record))?, Vec::new());
            for text in old.lines_with_terminator() {
                let line = RecordLine::parse(text).filter(|line| line.has_hash);
                match line.and_then(|line| Some((line.quoted_path, hashes.get(&line.path(record))?))) {
                    Some((path, RecordedHash(hash))) => {
                        new.extend([path, b",", hash.as_bytes(), &text[text.trim_ascii_end().len()..]].concat());
                    }
                    None => new.extend(text),
                }
            }
            if new != *old {
                hashes.insert(record.clone(), RecordedHash::of(&new[..].into()));
                updated.push((record.clone(), new));
            }
        }
        Ok(updated)
    }
}

/// Returns the `.dist-info` directory, if this is the path of a RECORD file.
fn dist_info_of(path: &Path) -> Option<&Path> {
    path.parent()
        .filter(|directory| path.ends_with(RECORD) && directory.extension().is_some_and(|own| own == DIST_INFO))
}

/// Returns the wheel or the `site-packages` directory that a RECORD file describes.
fn top_of(record: &Path) -> &Path {
    record.ancestors().nth(2).unwrap_or(record)
}

/// One line of a RECORD file. Only its path can have a comma, and is then in quotes.
struct RecordLine<'t> {
    quoted_path: &'t [u8],
    has_hash: bool,
}

impl<'t> RecordLine<'t> {
    fn parse(line: &'t [u8]) -> Option<Self> {
        let mut fields = line.rsplitn_str(3, ",").skip(1);
        Some(Self { has_hash: !matches!(fields.next()?, b"" | b"\"\""), quoted_path: fields.next()? })
    }

    fn path(&self, record: &Path) -> PathBuf {
        let unquoted = match self.quoted_path {
            [b'"', inner @ .., b'"'] => inner.replace("\"\"", "\""),
            plain => plain.to_vec(),
        };
        join_lexically(top_of(record).to_owned(), as_path(&unquoted).components())
    }
}
