//! Reads what the advice for a CMake tree depends on: its cache, its CUDA compiler, and how its files are written.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_input::{Bytes, FileSystem, as_path};

pub(crate) const CACHE: &str = "CMakeCache.txt";
/// The files that list every file which CMake has read, for Makefiles, Ninja and Ninja Multi-Config.
const LISTS_OF_FILES: [&str; 3] = ["CMakeFiles/Makefile.cmake", "build.ninja", "CMakeFiles/common.ninja"];

/// The settings of one CMake tree.
pub(crate) struct Settings {
    top: PathBuf,
    cache: Bytes,
    style: OnceLock<Style>,
}

/// How a project's own files are written, as far as that decides which lines it accepts.
#[derive(Default)]
pub(super) struct Style {
    /// The release of CMake whose policies the project has chosen.
    pub(super) policy_version: Option<(u32, u32)>,
    /// The first arguments of the calls of `target_link_libraries` without `PRIVATE` or another keyword.
    plainly_linked: HashSet<BString>,
}

/// The CUDA compiler of a project that has enabled that language.
pub(super) struct CudaCompiler {
    pub(super) path: BString,
    /// The directories that CMake adds to a link with the CUDA runtime.
    pub(super) directories: Vec<BString>,
}

impl Settings {
    /// Returns `None` if CMake did not write the tree at `top`.
    pub(crate) fn read(files: &dyn FileSystem, top: &Path) -> Result<Option<Self>, String> {
        let Ok(cache) = files.read(&top.join(CACHE)) else { return Ok(None) };
        let this = Self { top: top.to_owned(), cache, style: OnceLock::new() };
        match this.get("CMAKE_CACHEFILE_DIR").map(as_path) {
            Some(other) if files.real_path(other).ok().as_deref() != Some(top) => {
                Err(format!("CMake configured this tree in {}, and its commands work only there", other.display()))
            }
            _ => Ok(Some(this)),
        }
    }

    /// Returns an entry of the cache, which has lines of the form `NAME:TYPE=VALUE`.
    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        let entry = self.cache.lines().find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
        Some(entry.split_once_str("=")?.1).filter(|value| !value.is_empty())
    }

    pub(crate) fn uses_make(&self) -> bool {
        self.get("CMAKE_GENERATOR").is_some_and(|name| name.ends_with(b"Makefiles"))
    }

    /// Returns the configurations of Ninja Multi-Config. The other generators have none.
    pub(crate) fn configurations(&self) -> Vec<String> {
        let has_several = self.get("CMAKE_GENERATOR").is_some_and(|name| name.ends_with(b"Multi-Config"));
        let names = self.get("CMAKE_CONFIGURATION_TYPES").filter(|_| has_several).into_iter();
        let mut names =
            Vec::from_iter(names.flat_map(|list| list.split_str(";")).map(|name| name.as_bstr().to_string()));
        if has_several && names.is_empty() {
            names = ["Debug", "Release", "RelWithDebInfo"].map(str::to_owned).into();
        }
        names
    }

    pub(crate) fn build_type(&self) -> Option<String> {
        self.get("CMAKE_BUILD_TYPE").map(|name| name.as_bstr().to_string())
    }

    pub(super) fn sources(&self) -> Option<&Path> {
        self.get("CMAKE_HOME_DIRECTORY").map(as_path)
    }

    pub(crate) fn top_file(&self) -> Option<PathBuf> {
        Some(self.sources()?.join("CMakeLists.txt"))
    }

    pub(super) fn cuda_compiler(&self, files: &dyn FileSystem) -> Option<CudaCompiler> {
        let version = ["MAJOR", "MINOR", "PATCH"]
            .map(|part| self.get(&format!("CMAKE_CACHE_{part}_VERSION")).unwrap_or_default());
        let directories = files.list(&self.top.join("CMakeFiles")).ok()?.into_iter().map(|entry| entry.path);
        let is_own = |directory: &PathBuf| {
            directory.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(&bstr::join(".", version)))
        };
        let text = directories
            .filter(is_own)
            .find_map(|directory| files.read(&directory.join("CMakeCUDACompiler.cmake")).ok())?;
        let value = |name: &str| Some(text.split_once_str(&format!("set({name} \""))?.1.split_once_str("\"")?.0);
        let directories = value("CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES").unwrap_or_default().split_str(";");
        Some(CudaCompiler {
            path: value("CMAKE_CUDA_COMPILER")?.into(),
            directories: directories.filter(|directory| !directory.is_empty()).map(BString::from).collect(),
        })
    }

    pub(super) fn style(&self, files: &dyn FileSystem) -> &Style {
        self.style.get_or_init(|| {
            let top_file = self.top_file().and_then(|path| files.read(&path).ok());
            let mut style =
                Style { policy_version: top_file.and_then(|text| policy_version(&text)), ..Style::default() };
            for text in self.own_files(files).iter().filter_map(|path| files.read(path).ok()) {
                let is_keyword = |arg: &[u8]| {
                    matches!(arg, b"PRIVATE" | b"PUBLIC" | b"INTERFACE" | b"LINK_PRIVATE" | b"LINK_PUBLIC")
                };
                for mut args in calls(&text, "target_link_libraries") {
                    if let (Some(target), Some(second)) = (args.next(), args.next())
                        && !is_keyword(second)
                    {
                        style.plainly_linked.insert(target.into());
                    }
                }
            }
            style
        })
    }

    /// Returns the files that CMake has read to generate the tree, without its own modules.
    fn own_files(&self, files: &dyn FileSystem) -> HashSet<PathBuf> {
        let is_own = |path: &PathBuf| {
            let is_script =
                path.ends_with("CMakeLists.txt") || path.extension().is_some_and(|ending| ending == "cmake");
            is_script && !self.get("CMAKE_ROOT").is_some_and(|root| path.starts_with(as_path(root)))
        };
        let mut paths = HashSet::from_iter(self.top_file());
        for list in LISTS_OF_FILES.iter().filter_map(|name| files.read(&self.top.join(name)).ok()) {
            let of_make =
                list.lines().filter_map(|line| line.strip_prefix(b"  \"")?.strip_suffix(b"\"")).map(Vec::from);
            let of_ninja = list
                .lines()
                .filter_map(|line| line.split_once_str(": RERUN_CMAKE "))
                .map(|(_, inputs)| inputs.replace("$ ", "\0"));
            let of_ninja =
                of_ninja.flat_map(|inputs| Vec::from_iter(inputs.split_str(" ").map(|name| name.replace("\0", " "))));
            paths.extend(of_make.chain(of_ninja).map(|name| self.top.join(as_path(&name))).filter(is_own));
        }
        paths
    }
}

impl Style {
    /// Whether the project links this target without a keyword. CMake forbids mixing the two forms for one target.
    pub(super) fn links_plainly(&self, target: &str) -> bool {
        self.plainly_linked.contains(target.as_bytes().as_bstr())
    }

    /// Whether a function or a loop does so for targets whose names nvar cannot tell.
    pub(super) fn may_link_any_plainly(&self) -> bool {
        self.plainly_linked.iter().any(|name| name.contains(&b'$'))
    }

    /// Whether the project may have the old behaviour of a policy that came with this release.
    pub(super) fn predates(&self, release: (u32, u32)) -> bool {
        self.policy_version.is_some_and(|version| version < release)
    }
}

/// Returns the highest version in `cmake_minimum_required(VERSION MIN...MAX)`.
fn policy_version(text: &[u8]) -> Option<(u32, u32)> {
    let range = calls(text, "cmake_minimum_required").into_iter().next()?.nth(1)?.to_str().ok()?;
    let mut numbers = range.rsplit("...").next()?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Returns the arguments of each call of a command. Its name may be in any letter case.
fn calls<'t>(text: &'t [u8], command: &str) -> Vec<impl Iterator<Item = &'t [u8]> + use<'t>> {
    let is_in_comment = |start: usize| {
        text[..start].iter().rev().take(200).take_while(|&&byte| byte != b'\n').any(|&byte| byte == b'#')
    };
    let lower = text.to_ascii_lowercase();
    let starts = lower.find_iter(command).filter(|&start| !is_in_comment(start));
    let lists = starts.filter_map(|start| text[start + command.len()..].trim_ascii_start().strip_prefix(b"("));
    let args = |list: &'t [u8]| {
        let words = list.split_inclusive(|byte| byte.is_ascii_whitespace() || *byte == b')');
        let words =
            words.scan(false, |is_closed, word| (!std::mem::replace(is_closed, word.ends_with(b")"))).then_some(word));
        words
            .map(|word| word.trim_with(|letter| letter.is_whitespace() || "\")".contains(letter)))
            .filter(|word| !word.is_empty())
    };
    lists.map(args).collect()
}
