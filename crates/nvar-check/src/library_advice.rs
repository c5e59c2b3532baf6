//! Notes and fixes about the well-known libraries, which are the same whether the evidence is files or a log.

use std::path::Path;

use nvar_formats::IndexSet;
use nvar_input::known_libraries::{Family, History, KnownLibrary, library_stem};
use nvar_input::{StringAbi, Symbol, path_bytes};
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::markup::{list, symbol_name};
use crate::{Finding, file_name};

pub(crate) const INSTALL_DRIVER: &str = "install the driver; in a container, pass the GPU in, as docker's --gpus does";
pub(crate) const UPDATE_DRIVER: &str = "update the NVIDIA driver";
/// The number of symbols of one finding that get a note on their releases.
const MAX_HISTORIES: usize = 3;

/// Returns what a link needs for the library, such as `-lcublas`.
pub(crate) fn link_option(library: &KnownLibrary) -> String {
    match (library.option, library.link) {
        (Some(option), _) => option.to_owned(),
        (_, Some(name)) => format!("-l{name}"),
        _ => format!("the libraries of {}", library.title),
    }
}

/// Returns the fix for a link that needs a library of the driver.
pub(crate) fn link_stub(library: &KnownLibrary) -> String {
    format!("link the driver's stub: add {}, and -L for the toolkit's lib64/stubs", link_option(library))
}

/// Names the packages that supply a library. The name of NVIDIA's wheel depends on the soname.
pub(crate) fn packages_note(library: &KnownLibrary, soname: &[u8]) -> Option<String> {
    let pip = library.soname(soname).and_then(|known| known.pip).or(library.pip);
    let all = [(pip, "pip"), (library.conda, "conda"), (library.debian, "Debian")];
    let packages = list(all.into_iter().filter_map(|(name, manager)| Some(format!("{} ({manager})", name?))));
    (!packages.is_empty()).then(|| format!("{} is in the package {packages}", library.title))
}

/// Returns the release that a file name belongs to, such as "CUDA 11", unless the name is the same in nearly all.
pub(crate) fn release_of(file: &Path) -> Option<String> {
    let (library, name) = (KnownLibrary::of_file(file)?, file_name(file));
    let major = |release: &str| release.split('.').next()?.parse::<u32>().ok();
    let known = library.soname(name.as_bytes()).or_else(|| library.soname(format!("{name}.0").as_bytes()));
    let number = match (known, name.split_once(".so.").map(|(_, version)| version)) {
        (Some(known), _) if known.first == known.last && name.contains(known.first) => known.first.to_owned(),
        // Such a soname outlasts the releases that were measured.
        (Some(_), _)
            if !matches!(library.family, Family::Toolkit | Family::Rocm) && library.product != library.title =>
        {
            return None;
        }
        (Some(known), _) => match (major(known.first)?, major(known.last)?) {
            (first, last) if first == last => first.to_string(),
            (first, last) if first + 1 == last => format!("{first} or {last}"),
            _ => return None,
        },
        // Up to CUDA 10.0, every library of the toolkit had the release in its soname.
        (None, Some(version @ ("5.5" | "6.0" | "6.5" | "7.0" | "7.5" | "8.0" | "9.0" | "9.1" | "9.2" | "10.0")))
            if library.family == Family::Toolkit =>
        {
            version.to_owned()
        }
        (None, Some(version)) if library_stem(file) == "libnvinfer" => {
            return Some(format!("TensorRT {}", major(version)?));
        }
        (None, Some(version))
            if ["libcudart", "libamdhip64"].contains(&library_stem(file)) || library.product == "cuDNN" =>
        {
            major(version)?.to_string()
        }
        _ => return None,
    };
    Some(format!("{} {number}", library.product))
}

/// Says which releases have a name and which lack it, as far as they were measured.
pub(crate) fn history_note(library: &KnownLibrary, name: &str, history: History) -> Option<String> {
    let product = library.product;
    match (history.added, history.removed) {
        (None, None) => None,
        (Some(added), None) => Some(format!("{product} {} has {name}, and {} does not", added.with, added.without)),
        (None, Some(gone)) => Some(format!("{product} {} has {name}, and {} no longer does", gone.with, gone.without)),
        (Some(added), Some(gone)) => Some(format!(
            "{product} {} to {} has {name}, and neither {} nor {} does",
            added.with, gone.with, added.without, gone.without
        )),
    }
}

/// Returns the notes on the releases that have these symbols.
pub(crate) fn history_notes<'s>(library: &KnownLibrary, symbols: impl Iterator<Item = &'s Symbol>) -> Vec<String> {
    let note = |symbol| history_note(library, &symbol_name(symbol), library.history_of_symbol(symbol));
    symbols.filter_map(note).take(MAX_HISTORIES).collect()
}

/// Says how a library that lacks these symbols differs from the one that was meant, as in "it is older than the one".
pub(crate) fn age<'s>(library: &KnownLibrary, symbols: impl Iterator<Item = &'s Symbol>) -> &'static str {
    let histories = Vec::from_iter(symbols.map(|symbol| library.history_of_symbol(symbol)));
    match (histories.iter().any(|own| own.added.is_some()), histories.iter().any(|own| own.removed.is_some())) {
        // The compilers' libraries never drop a symbol.
        _ if library.family == Family::Compiler => "older than",
        (false, false) => "not",
        (true, false) => "older than",
        (false, true) => "newer than",
        (true, true) => "older or newer than",
    }
}

/// Returns the compiler's option for an ABI. Under the old one, a name does not show a string that is only returned.
pub(crate) fn abi_option(abi: Option<StringAbi>) -> &'static str {
    match abi {
        Some(StringAbi::New) => "-D_GLIBCXX_USE_CXX11_ABI=1",
        Some(StringAbi::Old) | None => "-D_GLIBCXX_USE_CXX11_ABI=0",
        Some(StringAbi::Libcxx) => "-stdlib=libc++",
    }
}

/// Whether a symbol version is glibc's, which cannot be replaced for one program.
pub(crate) fn is_of_glibc(version: &[u8]) -> bool {
    version.starts_with(b"GLIBC_")
}

/// Compiles the patterns of a table, each of which must match a whole name.
pub(crate) fn whole_name_patterns(patterns: impl Iterator<Item = &'static str>) -> RegexSet {
    let whole = patterns.map(|pattern| format!("^(?:{pattern})$"));
    RegexSetBuilder::new(whole).unicode(false).build().expect("the tests compile every table")
}

impl Finding {
    /// Adds the notes on a well-known library that was not found: its release, and its packages.
    pub(crate) fn with_source_of(self, missing: &Path) -> Self {
        let name = file_name(missing);
        let release =
            release_of(missing).map(|release| format!("{name} belongs to {release}, and no other can stand in for it"));
        let packages = KnownLibrary::of_file(missing).and_then(|library| packages_note(library, path_bytes(missing)));
        self.notes(release.into_iter().chain(packages))
    }

    /// Adds the notes on the compiler releases that brought symbol versions such as `GLIBCXX_3.4.30`.
    pub(crate) fn with_history_of_versions<'v>(self, versions: impl Iterator<Item = &'v bstr::BString>) -> Self {
        let note = |version: &bstr::BString| {
            let library = KnownLibrary::of_version(version)?;
            history_note(library, &version.to_string(), library.history_of_version(version))
        };
        self.notes(IndexSet::from_iter(versions.filter_map(note)).into_iter().take(MAX_HISTORIES))
    }
}
