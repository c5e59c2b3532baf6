//! Tells why the loader took each library, and finds the other copies that lie on its search paths.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::{IndexSet, Machine};
use nvar_gpu::compat::BinaryId;
use nvar_input::{as_path, path_bytes};

use super::search::system_directories;
use super::{Loader, Process, SearchStep};

/// A library of a process, and how it came to be loaded.
pub struct LoadedLibrary {
    /// The name by which other binaries need it.
    pub name: BString,
    pub file: PathBuf,
    pub reason: LoadReason,
    /// The search for it, apart from the system's directories.
    pub searched: Vec<SearchStep>,
    /// The position in `searched` and the directory at which the search ended, unless the system supplied the file.
    pub found_in: Option<(usize, PathBuf)>,
    /// The other files of this name on the search paths of its users.
    pub copies: Vec<PathBuf>,
}

/// What first asked for a library. Every later request for its name gets the same file, without a search.
pub enum LoadReason {
    Preloaded,
    Opened,
    NeededBy(PathBuf),
}

impl Loader<'_> {
    /// Describes every binary but the first. The search paths of `users`, which fail to load, are searched for copies too.
    pub fn loaded_libraries(&self, process: &Process, users: &IndexSet<&Path>) -> Vec<LoadedLibrary> {
        let is_user = |&id: &BinaryId| users.contains(process.binaries[id].unit.location.file.as_path());
        let of_users = process.binaries.indices().filter(is_user).flat_map(|id| process.search_path(Some(id)));
        let of_users: IndexSet<_> = of_users.flat_map(|step| step.directories).collect();
        process.binaries.indices().skip(1).map(|id| self.describe(process, id, &of_users)).collect()
    }

    fn describe(&self, process: &Process, id: BinaryId, also_searched: &IndexSet<PathBuf>) -> LoadedLibrary {
        let binary = &process.binaries[id];
        let file = binary.unit.location.file.clone();
        let soname = binary.unit.dynamic().ok().and_then(|dynamic| dynamic.soname().ok()?);
        let name = soname.map_or_else(|| nvar_formats::archive::base_name(path_bytes(&file)).into(), BString::from);
        let reason = match binary.loaded_by.map(|user| &process.binaries[user]) {
            None => LoadReason::Preloaded,
            Some(user) if user.dependencies.contains(&id) => LoadReason::NeededBy(user.unit.location.file.clone()),
            Some(_) => LoadReason::Opened,
        };
        let searched = process.search_path(binary.loaded_by);
        let real = |path: &Path| self.files.real_path(&self.env.follow(self.files, path)).ok();
        let directories =
            || searched.iter().enumerate().flat_map(|(step, own)| own.directories.iter().map(move |each| (step, each)));
        let in_directory = |directory: &PathBuf| directory.join(as_path(&name));
        let found_in = directories().find(|(_, each)| real(&in_directory(each)).as_ref() == Some(&binary.real_path));
        let mut seen = IndexSet::from_iter([binary.real_path.clone()]);
        let paths = directories().map(|(_, each)| each).chain(also_searched).map(in_directory);
        let paths = paths.chain(self.system_paths(process, name.as_bstr(), binary.loaded_by));
        let copies = paths.filter(|path| real(path).is_some_and(|real| seen.insert(real))).collect();
        let found_in = found_in.map(|(step, directory)| (step, directory.clone()));
        LoadedLibrary { name, file, reason, found_in, searched, copies }
    }

    /// Returns the directories that the loader searches last.
    pub fn system_directories(&self, machine: Machine) -> Vec<PathBuf> {
        system_directories(machine).iter().map(|directory| self.env.rooted(directory)).collect()
    }
}
