//! Stages the new files of wheels and directories, with the RECORD files that list them, and then commits them together.
//!
//! A file is replaced and never written to, so a package manager's cache keeps its hard link to the old contents. The
//! RECORD files come last, and get the hash of every file with GPU code, so a second run completes an interrupted one.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use nvar_check::plain_list;
use nvar_edit::Output;
use nvar_formats::IndexMap;
use nvar_gpu::inspect::Contents;
use nvar_gpu::repack::rewrite;
use nvar_input::known_libraries::is_driver_library;
use nvar_input::{
    AtLocation, Bytes, FileSystem, Location, Package, Packages, RecordedHash, Replacement, TreeFile, TreeRole, Wheel,
};

use super::copy::commit_copy;
use super::summary::{PackageSizes, Sizes};
use super::{Edit, caveats};
use crate::disk::Disk;
use crate::inputs::map_gpu_files;
use crate::output::{StagedDirectory, StagedFile};
use crate::render::counted;
use crate::sparse::Original;

/// Where the new files of some inputs go.
pub(super) enum Destination {
    Nowhere,
    InPlace,
    /// The input is one file or one wheel, which is written here even if it does not change.
    File(PathBuf),
    Directory {
        root: PathBuf,
        staged: StagedDirectory,
    },
}

impl Destination {
    pub(super) fn directory(root: &Path, output: &Path) -> Result<Self> {
        let root = Disk.real_path(root).at(&Location::file(root))?;
        let existing = std::path::absolute(output)?.ancestors().find_map(|path| Disk.real_path(path).ok());
        ensure!(!existing.is_some_and(|path| path.starts_with(&root)), "{} is inside its own input", output.display());
        Ok(Self::Directory { root, staged: StagedDirectory::new(output)? })
    }

    /// Stages new contents for the file that has these real paths, which are hard links to each other.
    fn stage(&self, names: &[PathBuf], contents: &Output, old: Option<&Bytes>) -> Result<Option<Pending>> {
        let (first, others) = (&names[0], &names[1..]);
        let original = Original { path: first, bytes: old };
        Ok(match self {
            Self::Nowhere => None,
            Self::InPlace => Some(Pending::File(StagedFile::like(first, contents, original)?, others.to_vec())),
            Self::File(path) => Some(Pending::File(StagedFile::like(path, contents, original)?, Vec::new())),
            Self::Directory { root, staged } => {
                let relative = first.strip_prefix(root)?;
                staged.write_in_place_of(relative, contents, original)?;
                Some(Pending::InDirectory(relative.to_owned()))
            }
        })
    }

    /// Whether the output has a file at this real path, apart from the input itself.
    fn includes(&self, path: &Path) -> bool {
        match self {
            Self::InPlace => true,
            Self::Directory { root, .. } => path.starts_with(root),
            Self::Nowhere | Self::File(_) => false,
        }
    }
}

/// A new file that does not have its name yet.
enum Pending {
    /// The paths are those of the further hard links.
    File(StagedFile, Vec<PathBuf>),
    /// The `StagedDirectory` has the file, at this relative path.
    InDirectory(PathBuf),
}

/// What became of a file with GPU code.
enum Visited<T> {
    LeftAlone(&'static str),
    Edited(Box<Edited<T>>),
}

struct Edited<T> {
    effect: Option<T>,
    sizes: Sizes,
    is_changed: bool,
    /// The new file is in one of these two fields, if it is to be written.
    in_wheel: Option<Replacement>,
    pending: Option<Pending>,
    hash: Option<RecordedHash>,
    caveats: Vec<String>,
}

/// The staged outputs of a command.
pub(super) struct Staged<T> {
    pub(super) effects: Vec<(PathBuf, T)>,
    outputs: Vec<(Destination, Vec<Pending>)>,
    packages: IndexMap<Package, (usize, Sizes)>,
    caveats: Vec<String>,
    /// The files that are left unchanged, under the reason.
    left_alone: IndexMap<&'static str, Vec<String>>,
    /// The number of replaced files that have hard links outside the inputs.
    still_linked: usize,
}

impl<T> Default for Staged<T> {
    fn default() -> Self {
        let (effects, outputs, packages, caveats, left_alone) = Default::default();
        Self { effects, outputs, packages, caveats, left_alone, still_linked: 0 }
    }
}

/// The real paths of each file, under the path by which it is visited.
type Names = HashMap<PathBuf, Vec<PathBuf>>;

/// The inputs that share a destination.
struct Batch {
    destination: Destination,
    packages: Packages<'static>,
    names: Names,
    /// The wheels by their real paths, each with the path by which it is visited.
    wheels: IndexMap<PathBuf, (PathBuf, Wheel)>,
}

/// The new files of a batch.
#[derive(Default)]
struct Changes {
    pending: Vec<Pending>,
    /// The hash of each recorded file with GPU code, by its real path.
    hashes: HashMap<PathBuf, RecordedHash>,
    /// For the real path of each wheel with GPU code, its package and its new files.
    in_wheels: HashMap<PathBuf, (Package, Vec<Replacement>)>,
}

impl<T: Send> Staged<T> {
    pub(super) fn add(
        &mut self,
        edit: &impl Edit<Effect = T>,
        roots: &[PathBuf],
        files: Vec<TreeFile>,
        destination: Destination,
    ) -> Result<()> {
        let packages = Packages::read(Disk::with_wheels(), files.iter().map(|file| &*file.path), roots);
        let (files, names) = distinct(files)?;
        let mut batch = Batch { destination, packages, names, wheels: IndexMap::default() };
        for TreeFile { path, .. } in files.iter().filter(|file| file.role == TreeRole::Wheel && !file.is_link) {
            let wheel = Wheel::open(Disk::input(path)?).at(&Location::file(path))?;
            batch.wheels.insert(batch.names[path][0].clone(), (path.clone(), wheel));
        }
        let mut changes = Changes::default();
        for (position, visited) in
            map_gpu_files(&files, "rewriting", |file, contents| batch.visit(edit, file, contents))
        {
            let file = &files[position];
            match visited? {
                Visited::LeftAlone(why) => {
                    self.left_alone.entry(why).or_default().push(file.path.display().to_string())
                }
                Visited::Edited(edited) => self.add_file(&batch, file, *edited, &mut changes),
            }
        }
        self.add_wheels(&batch, &mut changes)?;
        for (record, text) in batch.packages.updated_records(changes.hashes)? {
            if batch.wheel_around(&record).is_none() && batch.destination.includes(&record) && !record.is_symlink() {
                changes.pending.extend(batch.destination.stage(&[record], &text.into(), None)?);
            }
        }
        self.outputs.push((batch.destination, changes.pending));
        Ok(())
    }

    fn add_file(
        &mut self,
        batch: &Batch,
        TreeFile { path, role, .. }: &TreeFile,
        edited: Edited<T>,
        changes: &mut Changes,
    ) {
        let (Edited { effect, sizes, is_changed, in_wheel, pending, hash, caveats }, names) =
            (edited, &batch.names[path]);
        self.effects.extend(effect.map(|effect| (path.clone(), effect)));
        self.caveats.extend(caveats);
        changes.hashes.extend(hash.iter().flat_map(|hash| names.iter().map(|name| (name.clone(), hash.clone()))));
        changes.pending.extend(pending);
        if let Some((wheel, ..)) = batch.wheel_around(&names[0]) {
            let package = || batch.packages.owner(path).cloned().unwrap_or_else(|| Package::at(&batch.wheels[wheel].0));
            changes.in_wheels.entry(wheel.to_owned()).or_insert_with(|| (package(), Vec::new())).1.extend(in_wheel);
        } else {
            let has_other_links = path.metadata().is_ok_and(|old| old.nlink() > names.len() as u64);
            let is_replaced = is_changed && matches!(batch.destination, Destination::InPlace);
            self.still_linked += usize::from(is_replaced && has_other_links);
            self.count(batch.packages.reported_under(path, *role == TreeRole::Named), is_changed.into(), sizes);
        }
    }

    /// Stages the wheels. One whose GPU code does not change keeps every byte, even if its RECORD is wrong.
    fn add_wheels(&mut self, batch: &Batch, changes: &mut Changes) -> Result<()> {
        let has_wheels = !changes.in_wheels.is_empty();
        let records = if has_wheels { batch.packages.updated_records(changes.hashes.clone())? } else { Vec::new() };
        for (real_path, (path, wheel)) in &batch.wheels {
            let (names, old, location) = (&batch.names[path], Disk::input(path)?, Location::file(path));
            let mut new = None;
            if let Some((package, mut replacements)) = changes.in_wheels.remove(real_path) {
                let changed_files = replacements.len();
                if changed_files > 0 {
                    for (record, text) in records.iter().filter(|(record, _)| record.starts_with(real_path)) {
                        replacements
                            .push(wheel.replacement(record.strip_prefix(real_path)?, &text[..].into()).at(&location)?);
                    }
                    new = Some(Output::from(wheel.rewritten(replacements).at(&location)?));
                }
                self.count(package, changed_files, Sizes::of(path, old.len() as u64, new.as_ref()));
                // An installed package may have a wheel among its files.
                if batch.packages.owner(path).is_some() {
                    let hash = RecordedHash::of(new.as_ref().unwrap_or(&old[..].into()));
                    changes.hashes.extend(names.iter().map(|name| (name.clone(), hash.clone())));
                }
            }
            if new.is_some() || matches!(batch.destination, Destination::File(_)) {
                changes.pending.extend(batch.destination.stage(
                    names,
                    &new.unwrap_or_else(|| old[..].into()),
                    Some(&old),
                )?);
            }
        }
        Ok(())
    }

    fn count(&mut self, package: Package, changed_files: usize, sizes: Sizes) {
        let (count, sum) = self.packages.entry(package).or_default();
        (*count, *sum) = (*count + changed_files, sum.plus(sizes));
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let left = self.left_alone.iter().map(|(why, files)| format!("left unchanged, {why}: {}", plain_list(files)));
        let linked = (self.still_linked > 0).then(|| {
            format!(
                "the old contents of {} take room as long as other hard links to them remain, as in the cache of uv or conda",
                counted(self.still_linked, "file")
            )
        });
        self.caveats.iter().cloned().chain(left).chain(linked).collect()
    }

    pub(super) fn commit(self) -> Result<Vec<PackageSizes>> {
        for (destination, pending) in self.outputs {
            let mut written = Vec::new();
            for each in pending {
                match each {
                    Pending::File(file, links) => file.commit_with_links(&links)?,
                    Pending::InDirectory(relative) => written.push(relative),
                }
            }
            if let Destination::Directory { root, staged } = destination {
                commit_copy(&root, staged, &written)?;
            }
        }
        Ok(self
            .packages
            .into_iter()
            .map(|(package, (changed_files, sizes))| PackageSizes { package, changed_files, sizes })
            .collect())
    }
}

impl Batch {
    fn visit<E: Edit>(&self, edit: &E, file: &TreeFile, contents: &Contents) -> Result<Visited<E::Effect>> {
        let is_named = file.role == TreeRole::Named;
        if file.is_link {
            return Ok(Visited::LeftAlone("as symbolic links that lead outside the inputs"));
        } else if contents.is_for_windows() && !is_named {
            return Ok(Visited::LeftAlone("since nvar does not rewrite files for Windows"));
        } else if is_driver_library(&file.path) && !is_named {
            return Ok(Visited::LeftAlone("as parts of the driver"));
        }
        // A file that is one image would have to be deleted, and its package may expect to find it.
        let (new, effect) = if contents.is_bare_image() && !is_named {
            (contents.binary.bytes[..].into(), None)
        } else {
            let (modules, effect) = edit.apply(contents, false)?;
            (rewrite(contents, modules)?, Some(effect))
        };
        let (names, is_changed) = (&self.names[&file.path], !new.equals(&contents.binary.bytes));
        let (mut in_wheel, mut pending) = (None, None);
        match self.wheel_around(&names[0]) {
            Some((_, wheel, relative)) if is_changed => {
                in_wheel = Some(wheel.replacement(relative, &new).at(&Location::file(&file.path))?);
            }
            None if is_changed || matches!(self.destination, Destination::File(_)) => {
                pending = self.destination.stage(names, &new, Some(&contents.binary.bytes))?;
            }
            _ => {}
        }
        let is_recorded = names.iter().any(|name| self.packages.owner(name).is_some());
        Ok(Visited::Edited(Box::new(Edited {
            effect,
            sizes: Sizes::of(&file.path, contents.binary.size(), is_changed.then_some(&new)),
            is_changed,
            in_wheel,
            pending,
            hash: is_recorded.then(|| RecordedHash::of(&new)),
            caveats: caveats(contents),
        })))
    }

    /// Returns the wheel that a real path is in, with the real path of that wheel and the path within it.
    fn wheel_around<'p>(&self, path: &'p Path) -> Option<(&Path, &Wheel, &'p Path)> {
        let (wheel_path, (_, wheel)) = path.ancestors().skip(1).find_map(|above| self.wheels.get_key_value(above))?;
        Some((wheel_path, wheel, path.strip_prefix(wheel_path).ok()?))
    }
}

/// Returns each file that may have GPU code once, and the real paths of its hard links. A symbolic link is returned only if
/// its target is not.
fn distinct(mut files: Vec<TreeFile>) -> Result<(Vec<TreeFile>, Names)> {
    let system = Disk::with_wheels();
    files.retain(TreeFile::may_be_binary);
    files.sort_by_key(|file| file.is_link);
    let mut by_identity: IndexMap<_, (TreeFile, Vec<PathBuf>)> = IndexMap::default();
    for file in files {
        let found = system.identity(&file.path).and_then(|identity| Ok((identity, system.real_path(&file.path)?)));
        let (identity, real) = match found {
            Err(_) if file.is_link => continue,
            found => found.at(&Location::file(&file.path))?,
        };
        let is_link = file.is_link;
        let (_, names) = by_identity.entry(identity).or_insert((file, Vec::new()));
        if !is_link && !names.contains(&real) {
            names.push(real);
        }
    }
    Ok(by_identity.into_values().map(|(file, names)| (file.clone(), (file.path, names))).unzip())
}
