//! Reads the binaries of a release that no earlier area hides, and works out which of them need which.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bstr::BString;
use hashbrown::HashMap;
use index_vec::{IndexVec, define_index_type, index_vec};
use nvar_formats::cuda::{self, ModuleId};
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::hip;
use nvar_formats::{IndexMap, IndexSet, gcc_offload};
use nvar_gpu::ModuleIds;
use nvar_input::conventions::{CUDA_ARCHIVE_ENDING, HIP_ARCHIVE_ENDING};
use nvar_input::{AtLocation, InputError, Location, System, Unit, as_path, directory_of, path_bytes, reached};
use nvar_link::LoaderEnv;

use super::listing::{File, Kind};
use super::overlay::{Visibility, visibilities};
use super::{Progress, other_files, par_map_with_progress};
use crate::report::{SkipReason, Skipped};

define_index_type! {
    /// The position of a binary in a release.
    pub(crate) struct BinaryIndex = usize;
}

/// The files, binaries and device archives of all the areas of a release.
pub(crate) struct Release<'a> {
    pub(crate) system: &'a dyn System,
    /// All files, including those that an earlier area hides.
    pub(crate) files: Vec<File>,
    pub(crate) binaries: IndexVec<BinaryIndex, ReleaseBinary>,
    /// The files that are checked only for GPUs.
    pub(crate) unloaded: Vec<File>,
    /// The CUDA device archives of each variant and name. The first of each list hides the others.
    pub(crate) archives: IndexMap<(PathBuf, String), Vec<File>>,
    /// The same for the device archives of HIP.
    pub(crate) hip_archives: IndexMap<(PathBuf, String), Vec<File>>,
    /// The directories that contain a file, in the order of the areas.
    pub(crate) directories: Vec<PathBuf>,
    /// The loader's environment for each variant.
    loader_envs: HashMap<PathBuf, LoaderEnv>,
    /// For each binary, the binaries in its `DT_NEEDED` entries.
    dependencies: IndexVec<BinaryIndex, Vec<BinaryIndex>>,
    /// The files and directories that could not be read, and may hide an error.
    pub(crate) unread: Vec<InputError>,
    pub(crate) skipped: Vec<Skipped>,
}

/// A program or shared library of a release.
pub(crate) struct ReleaseBinary {
    pub(crate) file: File,
    pub(crate) is_program: bool,
    pub(crate) soname: Option<BString>,
    needed: Vec<BString>,
    pub(crate) has_gpu_code: bool,
    pub(crate) has_hip_code: bool,
    pub(crate) needs_executable_stack: bool,
    pub(crate) modules: Vec<ModuleId>,
    hosted: OnceLock<IndexSet<ModuleId>>,
    /// The modules that the binary's device links cover.
    pub(crate) linked: Vec<ModuleId>,
}

impl<'a> Release<'a> {
    /// `files` are in the order of the library path.
    pub(crate) fn read(
        system: &'a dyn System,
        files: Vec<File>,
        sysroot: Option<&Path>,
        progress: &dyn Progress,
    ) -> Self {
        let (mut unread, mut skipped, mut unloaded) = (Vec::new(), Vec::new(), Vec::new());
        let mut by_real_path: IndexMap<_, Vec<&File>> = IndexMap::default();
        let (mut archives, mut hip_archives): (IndexMap<_, Vec<_>>, IndexMap<_, Vec<_>>) = Default::default();
        for (file, visibility) in files.iter().zip(visibilities(system, &files)).filter(|(file, _)| !file.is_external) {
            let (is_visible, key) = (visibility == Visibility::Visible, || (file.variant.clone(), file.name.clone()));
            if file.is_named && file.kind == Kind::Archive {
                unloaded.push(file.clone());
            } else if file.name.ends_with(CUDA_ARCHIVE_ENDING) {
                archives.entry(key()).or_default().push(file.clone());
            } else if file.name.ends_with(HIP_ARCHIVE_ENDING) {
                hip_archives.entry(key()).or_default().push(file.clone());
            } else if visibility == Visibility::Poisoned {
                skipped.push(Skipped { reason: SkipReason::Deleted, path: file.path.clone() });
            } else if is_visible && file.kind == Kind::Archive {
                skipped.push(Skipped { reason: SkipReason::NotLoaded, path: file.path.clone() });
            } else if is_visible {
                match system.real_path(&file.path) {
                    Ok(real) => by_real_path.entry(real).or_default().push(file),
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        unread.push(Location::file(&file.path).error(error.to_string()));
                    }
                    Err(_) => skipped.push(Skipped { reason: SkipReason::DanglingLink, path: file.path.clone() }),
                }
            }
        }
        let all_names = Vec::from_iter(by_real_path.into_values());
        let (mut binaries, mut by_name) = (IndexVec::new(), IndexMap::<&[u8], Vec<BinaryIndex>>::default());
        for (names, read) in all_names
            .iter()
            .zip(par_map_with_progress(progress, "reading", &all_names, |names| ReleaseBinary::read(system, names[0])))
        {
            match read {
                Ok(FileContent::ReleaseBinary(binary)) => {
                    let index = binaries.push(*binary);
                    names.iter().for_each(|file| by_name.entry(file.name.as_bytes()).or_default().push(index));
                }
                Ok(FileContent::Unloaded) => unloaded.push(names[0].clone()),
                Ok(FileContent::Other(reason)) => {
                    skipped.extend(reason.map(|reason| Skipped { reason, path: names[0].path.clone() }))
                }
                Err(error) => unread.push(error),
            }
        }
        let find = |user: &ReleaseBinary, name: &BString| {
            let namesakes = by_name.get(nvar_formats::archive::base_name(name))?;
            namesakes
                .iter()
                .find(|&&each| binaries[each].file.variant == user.file.variant)
                .or(namesakes.first())
                .copied()
        };
        let dependencies =
            binaries.iter().map(|user| user.needed.iter().filter_map(|name| find(user, name)).collect()).collect();
        let directories: IndexSet<_> = files.iter().map(|file| directory_of(&file.path).to_owned()).collect();
        let loader_envs = loader_envs(system, &files, binaries.iter().map(|binary| &binary.file.variant), sysroot);
        Self {
            system,
            files,
            binaries,
            unloaded,
            archives,
            hip_archives,
            directories: directories.into_iter().collect(),
            loader_envs,
            dependencies,
            unread,
            skipped,
        }
    }

    pub(crate) fn loader_env_of(&self, binary: &ReleaseBinary) -> &LoaderEnv {
        &self.loader_envs[&binary.file.variant]
    }

    /// Returns the binaries that no other binary needs, and that bring GPU code into a process. A library that others
    /// need is not checked alone, since it may rely on them for its device link.
    pub(crate) fn roots(&self) -> Vec<BinaryIndex> {
        let mut users: IndexVec<BinaryIndex, _> = index_vec![Vec::new(); self.binaries.len()];
        for (user, dependencies) in self.dependencies.iter_enumerated() {
            dependencies.iter().filter(|&&each| each != user).for_each(|&each| users[each].push(user));
        }
        let with_code = reached(users.indices().filter(|&each| self.binaries[each].has_gpu_code), |each| {
            users[each].iter().copied()
        });
        users.indices().filter(|each| users[*each].is_empty() && with_code.contains(each)).collect()
    }

    /// Returns the modules whose host code a binary has. The rest of its `modules` are device-only copies.
    pub(crate) fn hosted_by(&self, binary: BinaryIndex) -> &IndexSet<ModuleId> {
        let ReleaseBinary { file, modules, hosted, .. } = &self.binaries[binary];
        let read = || ModuleIds::of(&Unit::of_file(&file.path, self.system.read(&file.path).ok()?).ok()?).ok();
        hosted.get_or_init(|| (!modules.is_empty()).then(read).flatten().unwrap_or_default().hosted)
    }

    /// Returns the modules that a binary's device links cover, without the device runtime, which any of them may have.
    pub(crate) fn covered_by(&self, binary: BinaryIndex) -> IndexSet<&ModuleId> {
        self.binaries[binary].linked.iter().filter(|id| !id.is_device_runtime()).collect()
    }

    /// Returns a binary and all its direct and indirect dependencies.
    pub(crate) fn loaded_by(&self, binary: BinaryIndex) -> IndexSet<BinaryIndex> {
        reached([binary], |each| self.dependencies[each].iter().copied())
    }
}

/// Makes the directories of each variant its library path, in the order of their areas. All other directories are a
/// fallback.
fn loader_envs<'f>(
    system: &dyn System,
    files: &'f [File],
    variants: impl Iterator<Item = &'f PathBuf>,
    sysroot: Option<&Path>,
) -> HashMap<PathBuf, LoaderEnv> {
    let mut by_variant: HashMap<_, IndexSet<_>> = variants.map(|variant| (variant, IndexSet::default())).collect();
    let mut all = IndexSet::default();
    for file in files.iter().filter(|file| file.kind == Kind::Library) {
        by_variant.entry(&file.variant).or_default().insert(directory_of(&file.path));
        all.insert(directory_of(&file.path));
    }
    let fallback = Arc::new(all.into_iter().map(Path::to_owned).collect());
    let inherited = system.variable("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let env = |own: IndexSet<&Path>| LoaderEnv {
        library_path: as_path(&bstr::join(":", own.into_iter().chain(inherited.iter().map(Path::new)).map(path_bytes)))
            .into(),
        fallback: Arc::clone(&fallback),
        sysroot: sysroot.map(Path::to_owned),
        ..LoaderEnv::default()
    };
    by_variant.into_iter().map(|(variant, own)| (variant.clone(), env(own))).collect()
}

/// What a file turns out to be once it is read.
enum FileContent {
    ReleaseBinary(Box<ReleaseBinary>),
    Unloaded,
    /// A file that is skipped. A script or data has no reason, since nobody expects it to be checked.
    Other(Option<SkipReason>),
}

impl ReleaseBinary {
    fn read(system: &dyn System, file: &File) -> Result<FileContent, InputError> {
        let location = Location::file(&file.path);
        let bytes = match system.read(&file.path) {
            Err(error) if error.kind() == ErrorKind::Unsupported && file.kind != Kind::Library => {
                return Ok(FileContent::Other(None));
            }
            bytes => bytes.at(&location)?,
        };
        if !Elf::is_linked(&bytes) || !Elf::machine_of(&bytes).is_ok_and(|machine| machine.is_host()) {
            if other_files::is_checked_for_gpus(file, &bytes) {
                return Ok(FileContent::Unloaded);
            }
            return other_files::classify(file, &bytes).map(FileContent::Other).at(&location);
        }
        let (elf, dynamic) = (Elf::parse(&bytes).at(&location)?, Dynamic::parse(&bytes).at(&location)?);
        let has_cuda =
            cuda::has_modules(&elf) || cuda::has_finished_code(&elf) || cuda::has_code_without_sections(&elf);
        let has_hip_code = hip::has_host_code(&elf) || hip::finished_bundles(&elf).is_ok_and(|all| !all.is_empty());
        Ok(FileContent::ReleaseBinary(Box::new(Self {
            file: file.clone(),
            is_program: dynamic.is_program(),
            soname: dynamic.soname().at(&location)?.map(Into::into),
            needed: dynamic.needed().at(&location)?.into_iter().map(Into::into).collect(),
            has_gpu_code: has_cuda || has_hip_code || gcc_offload::has_regions(&elf),
            has_hip_code,
            needs_executable_stack: dynamic.needs_executable_stack(),
            modules: cuda::module_ids(&elf),
            hosted: OnceLock::new(),
            linked: cuda::linked_module_ids(&elf),
        })))
    }
}
