//! Finds what a Python process has loaded when it imports an extension: the interpreter, and libraries of other packages.
//!
//! Nothing is run. The environment is the one that the extension is installed in, or else the active one.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use nvar_formats::IndexSet;
use nvar_formats::elf::Dynamic;
use nvar_input::known_libraries::{Family, KnownLibrary, is_stub_library, library_stem};
use nvar_input::{Bytes, FileSystem, Role, Symbol, System, Unit, as_path, directory_of};
use nvar_link::LoaderEnv;

use crate::file_name;
use crate::wording::is_package_directory;

/// Libraries lie near the top of a package, as in `nvidia/cublas/lib`.
const MAX_DEPTH: usize = 4;
const WITHOUT_LIBRARIES: [&str; 2] = ["__pycache__", "include"];

/// The packages that an extension's interpreter can import.
pub(super) struct Environment<'a> {
    files: &'a dyn FileSystem,
    /// The directories of `sys.path`, in order.
    roots: IndexSet<PathBuf>,
    /// The interpreter, if it is certain to be the one that imports the extension.
    pub(super) interpreter: Option<PathBuf>,
    libraries: OnceCell<Vec<PathBuf>>,
}

/// Whether a shared library is meant for a Python process: it uses Python or a framework, or a package has installed it.
pub(super) fn is_for_python(unit: &Unit, files: &dyn FileSystem) -> bool {
    let Some(dynamic) = unit.dynamic().ok().filter(|_| unit.role == Role::SharedLibrary) else { return false };
    let is_framework =
        |name: &&BStr| KnownLibrary::of_file(as_path(name)).is_some_and(|own| own.family == Family::Framework);
    dynamic.needed_imports().unwrap_or_default().iter().any(|import| is_of_python(import.name))
        || dynamic.needed().unwrap_or_default().iter().any(is_framework)
        || files.real_path(directory_of(&unit.location.file)).is_ok_and(|own| own.ancestors().any(is_package_directory))
}

pub(super) fn is_of_python(name: &[u8]) -> bool {
    KnownLibrary::by_prefix(name).is_some_and(|library| library.family == Family::Python)
}

impl<'a> Environment<'a> {
    pub(super) fn of(extension: &Path, system: &'a dyn System, env: &LoaderEnv) -> Self {
        let directory = system.real_path(directory_of(extension)).unwrap_or_default();
        let installed_in = directory.ancestors().find(|each| is_package_directory(each));
        let is_outside_packages = |each: &&Path| system.identity(&each.join("__init__.py")).is_err();
        let own_root = installed_in.or_else(|| directory.ancestors().find(is_outside_packages));
        // This machine's variables say nothing of the system under a sysroot.
        let variable = |name| system.variable(name).filter(|_| env.sysroot.is_none());
        let paths_in = |name| Vec::from_iter(variable(name).iter().flat_map(std::env::split_paths));
        let real = |path: &PathBuf| system.real_path(path).ok();
        let mut roots = IndexSet::from_iter(own_root.map(Path::to_owned));
        roots.extend(paths_in("PYTHONPATH").iter().filter_map(real));

        // A module's name may say which Python it is for, as in `_core.cpython-311-x86_64-linux-gnu.so`.
        let name = file_name(extension);
        let tag = name.split_once(".cpython-").and_then(|(_, rest)| rest.split('-').next());
        let fits = |site: &PathBuf| {
            let version = file_name(directory_of(site)).replace("python", "").replace('.', "");
            tag.is_none_or(|tag| version == "3" || tag.trim_end_matches('m') == version)
        };
        let mut interpreter =
            installed_in.filter(|site| fits(&site.to_path_buf())).and_then(|site| interpreter_of(site, system));
        let prefix = match installed_in.filter(|_| interpreter.is_some()) {
            Some(site) => site.ancestors().nth(3).map(Path::to_owned),
            None => {
                let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(paths_in).next();
                let sites = active.iter().flat_map(|prefix| sites_of(prefix, system));
                interpreter = sites.filter(fits).find_map(|site| interpreter_of(&site, system));
                let on_path = paths_in("PATH").into_iter().find(|bin| system.identity(&bin.join("python3")).is_ok());
                active.or_else(|| Some(on_path?.parent()?.to_owned()))
            }
        };
        let prefixes = prefix.iter().flat_map(|prefix| [Some(prefix.clone()), inherited_prefix(prefix, system)]);
        let sites = prefixes.flatten().flat_map(|prefix| sites_of(&prefix, system));
        roots.extend(sites.filter(fits).filter_map(|site| real(&site)));
        Self { files: system, roots, interpreter, libraries: OnceCell::new() }
    }

    /// Returns the directory of the top-level package that a file is in.
    pub(super) fn package_of(&self, file: &Path) -> Option<PathBuf> {
        let directory = self.files.real_path(directory_of(file)).ok()?;
        let is_at_top = |each: &&Path| each.parent().is_some_and(|parent| self.roots.contains(parent));
        directory.ancestors().find(is_at_top).filter(|top| self.is_package(top)).map(Path::to_owned)
    }

    /// A namespace package has no `__init__.py`, but outside `site-packages` such a directory may be anything.
    fn is_package(&self, directory: &Path) -> bool {
        directory.parent().is_some_and(is_package_directory)
            || self.files.identity(&directory.join("__init__.py")).is_ok()
    }

    /// Returns the shared libraries of all packages.
    pub(super) fn libraries(&self) -> &[PathBuf] {
        self.libraries.get_or_init(|| {
            let entries = self.roots.iter().flat_map(|root| self.files.list(root).unwrap_or_default());
            let packages = entries.filter(|entry| entry.is_directory && self.is_package(&entry.path));
            packages.flat_map(|package| self.libraries_below(&package.path, MAX_DEPTH)).collect()
        })
    }

    /// Returns the file whose load makes the loader know a library by this name, with those of `own_package` first. That is
    /// the library if the name is its soname, and otherwise a binary of its package that needs it.
    pub(super) fn provider_of(&self, name: &BStr, own_package: Option<&Path>) -> Option<&PathBuf> {
        let has = |path: &Path, test: &dyn Fn(&Dynamic) -> bool| {
            self.files.read(path).is_ok_and(|bytes| Dynamic::parse(&bytes).is_ok_and(|dynamic| test(&dynamic)))
        };
        let copies = self.libraries().iter().filter(|path| file_name(path) == *name);
        let copy = copies.min_by_key(|path| self.package_of(path).as_deref() != own_package)?;
        if has(copy, &|dynamic| dynamic.soname().is_ok_and(|own| own == Some(name))) {
            return Some(copy);
        }
        let package = self.package_of(copy)?;
        let mut siblings = self.libraries().iter().filter(|path| path.starts_with(&package));
        siblings.find(|path| has(path, &|dynamic| dynamic.needed().is_ok_and(|all| all.contains(&name))))
    }

    /// Returns the libraries of an installed plugin's package that define its undefined `symbols`, and that are loaded with it:
    /// another binary of the package has both file names, as ONNX Runtime has those of its providers.
    pub(super) fn opened_before(&self, plugin: &Path, symbols: &[&Symbol]) -> Vec<PathBuf> {
        let package = self
            .package_of(plugin)
            .filter(|package| !symbols.is_empty() && is_package_directory(directory_of(package)));
        let siblings = package.map(|package| self.libraries_below(&package, MAX_DEPTH)).unwrap_or_default();
        let siblings =
            Vec::from_iter(siblings.into_iter().filter_map(|path| Some((self.files.read(&path).ok()?, path))));
        let is_host = |(bytes, path): &&(Bytes, PathBuf)| {
            let defines = |dynamic: Dynamic| {
                symbols.iter().any(|own| dynamic.exports(own.as_bytes()).is_ok_and(|all| !all.is_empty()))
            };
            let names = [file_name(plugin), file_name(path)];
            let mut others = siblings.iter().filter(|(_, other)| !names.contains(&file_name(other)));
            Dynamic::parse(bytes).is_ok_and(defines)
                && others.any(|(other, _)| names.iter().all(|name| other.contains_str(name)))
        };
        siblings.iter().filter(is_host).map(|(_, path)| path.clone()).collect()
    }

    fn libraries_below(&self, directory: &Path, depth: usize) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for entry in self.files.list(directory).unwrap_or_default() {
            let name = file_name(&entry.path);
            if !entry.is_directory {
                found.extend((name.contains(".so") && !is_stub_library(&entry.path)).then_some(entry.path));
            } else if depth > 0 && !WITHOUT_LIBRARIES.contains(&name.as_str()) {
                found.extend(self.libraries_below(&entry.path, depth - 1));
            }
        }
        found
    }

    /// Returns the libraries that a package opens with `RTLD_GLOBAL` as it is imported, as far as its `__init__.py` shows:
    /// the code must name both that flag and the library.
    pub(super) fn opened_globally_by(&self, package: &Path) -> Vec<PathBuf> {
        let Ok(source) = self.files.read(&package.join("__init__.py")) else { return Vec::new() };
        let code = source.lines().filter_map(|line| line.split_str("#").next());
        let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"_-+".contains(byte);
        let words: hashbrown::HashSet<_> = code.flat_map(|line| line.split(is_separator)).collect();
        if !words.contains(&b"RTLD_GLOBAL"[..]) {
            return Vec::new();
        }
        let is_named =
            |path: &PathBuf| file_name(path).starts_with("lib") && words.contains(library_stem(path).as_bytes());
        self.libraries_below(package, MAX_DEPTH).into_iter().filter(is_named).collect()
    }
}

/// Returns `PREFIX/bin/python3.N` for `PREFIX/lib/python3.N/site-packages`, if it exists.
fn interpreter_of(site: &Path, files: &dyn FileSystem) -> Option<PathBuf> {
    let path = site.ancestors().nth(3)?.join("bin").join(site.parent()?.file_name()?);
    files.identity(&path).is_ok().then_some(path)
}

/// Returns the directories in which an installation of Python keeps its packages.
fn sites_of(prefix: &Path, files: &dyn FileSystem) -> Vec<PathBuf> {
    let entries =
        ["lib", "lib64", "local/lib"].into_iter().flat_map(|lib| files.list(&prefix.join(lib)).unwrap_or_default());
    let versions = entries.filter(|entry| entry.is_directory && file_name(&entry.path).starts_with("python3"));
    let below = versions.flat_map(|version| files.list(&version.path).unwrap_or_default());
    below.map(|entry| entry.path).filter(|path| is_package_directory(path)).collect()
}

/// Returns the installation whose packages a virtual environment sees besides its own.
fn inherited_prefix(prefix: &Path, files: &dyn FileSystem) -> Option<PathBuf> {
    let settings = files.read(&prefix.join("pyvenv.cfg")).ok()?;
    let value = |key: &str| {
        let mut pairs = settings.lines().filter_map(|line| line.split_once_str("="));
        pairs.find(|(own, _)| own.trim_ascii() == key.as_bytes()).map(|(_, value)| value.trim_ascii())
    };
    value("include-system-site-packages").filter(|value| value.eq_ignore_ascii_case(b"true"))?;
    as_path(value("home")?).parent().map(Path::to_owned)
}
