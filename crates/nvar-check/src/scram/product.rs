//! SCRAM's products, and the paths that show which product a file belongs to.

use std::path::{Path, PathBuf};

use nvar_input::FileSystem;
use nvar_input::conventions::{self, BACKEND_SUFFIXES, PRODUCT_DIRECTORIES};

use crate::file_name;

/// A library, a plugin or a program that a BuildFile.xml declares.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ScramProduct {
    /// The package, as `Subsystem/Package`.
    pub(crate) package: String,
    /// One of `PRODUCT_DIRECTORIES`.
    pub(crate) directory: &'static str,
    /// The name, without the suffix of an alpaka backend.
    pub(crate) name: String,
}

impl ScramProduct {
    /// Returns the package's own library, which is the only product that others can use.
    pub(super) fn library_of(package: &str) -> Self {
        Self { package: package.to_owned(), directory: PRODUCT_DIRECTORIES[0], name: package.replace('/', "") }
    }

    pub(super) fn is_library_of_package(&self) -> bool {
        self.directory == PRODUCT_DIRECTORIES[0]
    }

    /// Returns the path of the product's BuildFile.xml within its package.
    pub(super) fn build_file(&self) -> PathBuf {
        Path::new(if self.is_library_of_package() { "" } else { self.directory }).join("BuildFile.xml")
    }
}

/// Returns the name of the product that a binary or a device archive is of, with the suffix of its alpaka backend.
pub(crate) fn name_of_product(file: &Path) -> String {
    let name = file_name(file);
    let endings = [conventions::CUDA_ARCHIVE_ENDING, conventions::HIP_ARCHIVE_ENDING, ".so", ".a"];
    let stem = endings.iter().find_map(|ending| name.strip_suffix(ending));
    let of_library = stem.and_then(|stem| stem.strip_prefix("lib").or(stem.strip_prefix("plugin")));
    // A big plugin is linked from one `PRODUCT.obj` for each of its parts.
    of_library.or(name.strip_suffix(".obj")).unwrap_or(&name).to_owned()
}

pub(super) fn without_backend(name: &str) -> &str {
    BACKEND_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

/// Whether SCRAM accepts this as the name of a subsystem or a package. Such a name is also safe in a command.
pub(super) fn is_valid_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
}

/// The directory in which SCRAM compiles and links one product: `tmp/ARCH/src/Subsystem/Package/DIR[/alpaka]/PRODUCT`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WorkDirectory {
    pub path: PathBuf,
    /// The area that the path starts from. It is empty for a relative path.
    pub(super) area: PathBuf,
    pub(super) product: ScramProduct,
}

impl WorkDirectory {
    /// Returns the work directory that `file` is in, going by its path alone.
    pub fn of(file: &Path) -> Option<Self> {
        let parts = Vec::from_iter(file.iter());
        let start = parts.windows(3).rposition(|window| window[0] == "tmp" && window[2] == "src")?;
        let [subsystem, package, directory, rest @ .., _] = &parts[start + 3..] else { return None };
        let directory = *PRODUCT_DIRECTORIES.iter().find(|&name| directory == name)?;
        let depth = usize::from(rest.len() > 1 && rest[0] == "alpaka");
        let [subsystem, package, name] = [subsystem, package, rest.get(depth)?].map(|name| name.to_str());
        let [subsystem, package] = [subsystem, package].map(|name| name.filter(|name| is_valid_name(name)));
        let (package, name) = (format!("{}/{}", subsystem?, package?), without_backend(name?).to_owned());
        Some(Self {
            path: parts[..start + 7 + depth].iter().collect(),
            area: parts[..start].iter().collect(),
            product: ScramProduct { package, directory, name },
        })
    }

    /// Returns the objects that the product's link reads, if `path` starts from `base`. They are all that a log without
    /// commands tells about that link.
    pub fn objects(&self, base: &Path, files: &dyn FileSystem) -> Vec<PathBuf> {
        let list = |directory: &Path| files.list(directory).unwrap_or_default();
        let (below, here): (Vec<_>, Vec<_>) =
            list(&base.join(&self.path)).into_iter().partition(|each| each.is_directory);
        // The other directories have the same objects again, for a micro-architecture or a big plugin.
        let is_own =
            |path: &Path| !path.ends_with("bigobj") && !path.file_name().is_some_and(conventions::is_microarchitecture);
        let nested = below.iter().filter(|entry| is_own(&entry.path)).flat_map(|entry| list(&entry.path));
        let is_object = |name: String| {
            name.ends_with(".o") && !conventions::MEMBER_ENDINGS.iter().any(|ending| name.ends_with(ending))
        };
        here.into_iter().chain(nested).map(|entry| entry.path).filter(|path| is_object(file_name(path))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_the_build_file_and_the_product() {
        for (path, expected) in [
            ("tmp/A/src/Gpu/Step/src/GpuStep/libGpuStep.so", "Gpu/Step BuildFile.xml GpuStep"),
            ("/tmp/x/src/dev/tmp/A/src/Gpu/Step/src/alpaka/GpuStepCudaAsync/a.o", "Gpu/Step BuildFile.xml GpuStep"),
            ("tmp/A/src/Gpu/Step/plugins/FitROCmAsync/alpaka/a.o", "Gpu/Step plugins/BuildFile.xml Fit"),
            ("tmp/A/src/Gpu/Step/test/fit/scram_x86-64-v3/fit", "Gpu/Step test/BuildFile.xml fit"),
            ("tmp/A/src/BigProducts/Simulation/pluginSimulation.so", ""),
            ("tmp/A/src/Gpu/Step/src/libGpuStep.so", ""),
            ("tmp/A/src/Gpu/$(x)/src/GpuStep/a.o", ""),
        ] {
            let shown = |WorkDirectory { product, path: directory, .. }| {
                assert!(Path::new(path).starts_with(&directory) && file_name(&directory).starts_with(&product.name));
                format!("{} {} {}", product.package, product.build_file().display(), product.name)
            };
            assert_eq!(WorkDirectory::of(Path::new(path)).map(shown).unwrap_or_default(), expected);
        }
    }
}
