//! Finds the packages, products and tools of SCRAM's release areas. Nothing is read until a finding needs it, since a
//! release has over a thousand packages and lies on a network file system.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_formats::IndexSet;
use nvar_input::conventions::{self, PRODUCT_DIRECTORIES, RECORDS_DIRECTORY};
use nvar_input::{FileSystem, directory_of, map_in_order, reached};
use serde::Deserialize;

use super::leftovers::Leftover;
use super::product::{ScramProduct, is_valid_name, name_of_product, without_backend};
use super::{BuildFile, WorkDirectory};
use crate::file_name;
use crate::search::SearchPath;

/// `git cms-addpkg` lists here the packages that it has checked out, including those that were then deleted.
const CHECKED_OUT: &str = "src/.git/info/sparse-checkout";

/// Some release areas, of which an earlier one hides the later ones. Packages are built in the first.
pub(crate) struct Areas<'a> {
    pub(super) files: &'a dyn FileSystem,
    pub(super) roots: Vec<PathBuf>,
    /// The products other than the packages' own libraries, by name.
    products: OnceCell<HashMap<String, ScramProduct>>,
    pub(super) leftovers: OnceCell<Vec<Leftover>>,
}

/// The part of SCRAM's record of an external tool that says which libraries it links.
#[derive(Deserialize)]
struct Tool {
    #[serde(rename = "LIB", default)]
    libraries: Vec<String>,
}

impl<'a> Areas<'a> {
    pub(crate) fn new(files: &'a dyn FileSystem, roots: Vec<PathBuf>) -> Self {
        Self { files, roots, products: OnceCell::new(), leftovers: OnceCell::new() }
    }

    /// Returns the areas that SCRAM's variables name. Without the variables, a link that SCRAM has written still shows
    /// the areas in its `output` and its `-L` directories.
    pub(crate) fn on(files: &'a dyn FileSystem, path: &SearchPath, output: Option<&Path>) -> Self {
        let mut roots = IndexSet::from_iter(path.areas.iter().map(|area| area.root.clone()));
        if roots.is_empty()
            && let Some(work) = output.and_then(WorkDirectory::of)
        {
            let searched = path.directories().filter_map(|directory| {
                let kind = directory.parent().filter(|kind| kind.ends_with("lib") || kind.ends_with("static"))?;
                kind.parent().filter(|_| conventions::is_architecture(Path::new(&file_name(directory))))
            });
            let all = [work.area.as_path()].into_iter().chain(searched);
            roots.extend(all.filter_map(|root| files.real_path(&Path::new(".").join(root)).ok()));
        }
        Self::new(files, Vec::from_iter(roots))
    }

    /// Returns the position of the area that a file is in.
    pub(crate) fn position_of(&self, file: &Path) -> Option<usize> {
        self.roots.iter().position(|root| file.starts_with(root)).or_else(|| {
            let real = self.files.real_path(directory_of(file)).ok()?;
            self.roots.iter().position(|root| self.files.real_path(root).is_ok_and(|root| real.starts_with(root)))
        })
    }

    /// Returns the file of an earlier area that is used instead of this one.
    pub(super) fn hiding(&self, file: &Path) -> Option<PathBuf> {
        let position = self.position_of(file)?;
        let relative = file.strip_prefix(&self.roots[position]).ok()?;
        let identity = self.files.identity(file).ok();
        let mut copies = self.roots[..position].iter().map(|root| root.join(relative));
        copies.find(|copy| self.files.identity(copy).is_ok_and(|own| Some(own) != identity))
    }

    /// Returns the directory of a package in the first area that has it, starting at the area `first`.
    pub(super) fn sources_of(&self, package: &str, first: usize) -> Option<PathBuf> {
        self.roots.iter().skip(first).map(|root| root.join("src").join(package)).find(|path| self.exists(path))
    }

    pub(super) fn is_checked_out(&self, package: &str) -> bool {
        self.roots.first().is_some_and(|root| self.exists(&root.join("src").join(package)))
    }

    pub(super) fn build_file_of(&self, product: &ScramProduct) -> Option<BuildFile> {
        let path = self.sources_of(&product.package, 0)?.join(product.build_file());
        Some(BuildFile::parse(&self.files.read(&path).ok()?))
    }

    /// Returns the packages and tools that a product is certain to use, directly or through other packages.
    pub(super) fn used_by(&self, product: &ScramProduct) -> IndexSet<String> {
        let direct = |product: &ScramProduct| {
            let file = self.build_file_of(product).unwrap_or_default();
            Vec::from_iter(file.uses_of(&product.name).filter(|each| !each.is_restricted).map(|each| each.name.clone()))
        };
        let is_package = |name: &str| name.split_once('/').is_some_and(|(a, b)| is_valid_name(a) && is_valid_name(b));
        reached(
            direct(product),
            |name| if is_package(&name) { direct(&ScramProduct::library_of(&name)) } else { Vec::new() },
        )
    }

    /// Returns the product that a binary, a device archive or an object belongs to.
    pub(crate) fn product_of(&self, file: &Path) -> Option<ScramProduct> {
        if let Some(work) = WorkDirectory::of(file) {
            return Some(work.product);
        }
        self.position_of(file)?;
        let is_external = directory_of(file).ancestors().take(4).any(|directory| directory.ends_with("external"));
        if is_external || conventions::is_big_plugin(file) {
            return None;
        }
        let full_name = name_of_product(file);
        let name = without_backend(&full_name);
        let packages = Vec::from_iter(self.roots.iter().flat_map(|root| self.packages_that_start(name, root)));
        if let Some(package) = packages.iter().find(|package| package.replace('/', "") == name) {
            return Some(ScramProduct::library_of(package));
        }
        let declared =
            self.products.get_or_init(|| self.roots.iter().rev().flat_map(|root| self.products_in(root)).collect());
        // Most products are named after their package, and a plugin that no BuildFile.xml names always is.
        declared.get(name).or(declared.get(&full_name)).cloned().or_else(|| {
            let package = packages.into_iter().max_by_key(String::len)?;
            Some(ScramProduct { package, directory: "plugins", name: name.to_owned() })
        })
    }

    /// Returns the packages of one area whose subsystem and name, with nothing between them, are the start of `name`.
    fn packages_that_start(&self, name: &str, root: &Path) -> Vec<String> {
        let mut packages = self.packages_in(root, |subsystem| name.starts_with(subsystem));
        packages.retain(|package| name.starts_with(&package.replace('/', "")));
        packages
    }

    fn packages_in(&self, root: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let names = |directory: &Path| {
            subdirectories(self.files, directory)
                .into_iter()
                .map(|path| file_name(&path))
                .filter(|name| is_valid_name(name))
        };
        let of_subsystem = |subsystem: String| {
            names(&root.join("src").join(&subsystem)).map(move |package| format!("{subsystem}/{package}"))
        };
        names(&root.join("src")).filter(|subsystem| is_wanted(subsystem)).flat_map(of_subsystem).collect()
    }

    /// Returns the plugins, tests and programs that the BuildFiles of one area declare, or that it has built.
    fn products_in(&self, root: &Path) -> Vec<(String, ScramProduct)> {
        let (files, work_trees) = (self.files, subdirectories(self.files, &root.join("tmp")));
        let of_package = |package: &String| {
            let mut all = Vec::new();
            for &directory in &PRODUCT_DIRECTORIES[1..] {
                let relative = Path::new("src").join(package).join(directory);
                let text = files.read(&root.join(&relative).join("BuildFile.xml"));
                let declared = text.map(|text| BuildFile::parse(&text).products).unwrap_or_default();
                let built = work_trees.iter().flat_map(|tree| subdirectories(files, &tree.join(&relative)));
                let built = built.map(|path| without_backend(&file_name(&path)).to_owned());
                for name in declared.into_iter().map(|each| each.name).chain(built) {
                    all.push((name.clone(), ScramProduct { package: package.clone(), directory, name }));
                }
            }
            all
        };
        map_in_order(&self.packages_in(root, |_| true), of_package).concat()
    }

    /// Whether a binary of a later area is one that the first area has deleted: SCRAM has read its package there and found
    /// no such product, or the whole package is gone. No rebuild can replace such a binary.
    pub(crate) fn is_deleted(&self, file: &Path) -> bool {
        let product = self.position_of(file).filter(|&area| area > 0).and_then(|_| self.product_of(file));
        let (Some(product), Some(root)) = (product, self.roots.first()) else { return false };
        if !self.is_checked_out(&product.package) {
            let is_package =
                |line: &[u8]| line.trim_ascii().trim_with(|letter| letter == '/') == product.package.as_bytes();
            return self.files.read(&root.join(CHECKED_OUT)).is_ok_and(|text| text.lines().any(is_package));
        }
        let relative = Path::new("src").join(&product.package);
        let mut records = subdirectories(self.files, &root.join(RECORDS_DIRECTORY)).into_iter();
        let is_declared = |file: BuildFile| file.products.is_empty() || file.declaration_of(&product.name).is_some();
        records.any(|records| self.exists(&records.join("BuildFiles").join(&relative)))
            && !(self.exists(&root.join(relative).join(product.directory))
                && self.build_file_of(&product).is_none_or(is_declared))
    }

    /// Returns the name by which a BuildFile.xml uses the external library `lib<name>`.
    pub(super) fn tool_of(&self, name: &str) -> Option<String> {
        let records = self.roots.iter().flat_map(|root| subdirectories(self.files, &root.join(RECORDS_DIRECTORY)));
        let in_area = |records: PathBuf| {
            let entries = self.files.list(&records.join("tools")).ok()?;
            let tools = entries.iter().filter_map(|entry| {
                let Tool { libraries } = serde_json::from_slice(&self.files.read(&entry.path).ok()?).ok()?;
                let tool = file_name(&entry.path);
                let is_usable = libraries.iter().any(|library| library == name) && is_valid_name(&tool);
                // Of several tools, the best has the library's own name, or else brings in the fewest others.
                is_usable.then(|| (!tool.eq_ignore_ascii_case(name), libraries.len(), tool))
            });
            tools.min().map(|(.., tool)| tool)
        };
        let known =
            || conventions::RUNTIME_TOOLS.iter().find(|(library, _)| *library == name).map(|&(_, tool)| tool.into());
        records.filter_map(in_area).next().or_else(known)
    }

    /// Tells whether the package of a library, and all that it uses, have the same sources now as in the area `old`.
    /// Returns `None` if the areas do not have the sources.
    pub(crate) fn has_same_sources(&self, library: &Path, old: usize) -> Option<bool> {
        let product = self.product_of(library)?;
        let directories = |package: &str| Some([self.sources_of(package, 0)?, self.sources_of(package, old)?]);
        let [now, before] = directories(&product.package)?;
        if now == before || [now, before].iter().any(|own| self.files_below(&own.join("src")).is_empty()) {
            return None;
        }
        let contents = |directory: &PathBuf| {
            let all = ["src", "interface"].into_iter().flat_map(|name| self.files_below(&directory.join(name)));
            let read = |path: PathBuf| {
                Some((path.strip_prefix(directory).ok()?.to_owned(), self.files.read(&path).ok()?.to_vec()))
            };
            Vec::from_iter(all.chain([directory.join("BuildFile.xml")]).filter_map(read))
        };
        let packages = self.used_by(&product).into_iter().chain([product.package]);
        let mut pairs = packages.filter_map(|package| directories(&package));
        Some(pairs.all(|[now, before]| now == before || contents(&now) == contents(&before)))
    }

    /// Returns the files of a directory and its subdirectories. A symbolic link cannot make it visit one twice.
    pub(super) fn files_below(&self, top: &Path) -> Vec<PathBuf> {
        let (mut pending, mut visited, mut found) = (vec![top.to_owned()], IndexSet::default(), Vec::new());
        while let Some(directory) = pending.pop() {
            if self.files.identity(&directory).is_ok_and(|identity| visited.insert(identity)) {
                for entry in self.files.list(&directory).unwrap_or_default() {
                    if entry.is_directory { &mut pending } else { &mut found }.push(entry.path);
                }
            }
        }
        found
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        self.files.identity(path).is_ok()
    }
}

pub(super) fn subdirectories(files: &dyn FileSystem, directory: &Path) -> Vec<PathBuf> {
    files.list(directory).into_iter().flatten().filter(|entry| entry.is_directory).map(|entry| entry.path).collect()
}
