//! Applies version scripts and dynamic lists, and decides which symbols go into `.dynsym` and which are preemptible.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use glob::Pattern;
use hashbrown::{HashMap, HashSet};
use nvar_formats::script::{VersionNode, parse_versions};
use nvar_formats::{Binding, SymbolKind, Visibility};
use nvar_input::{AtLocation, Flavour, InputCause, Location, Symbol, Unknown};

use super::inputs::{LinkInput, flatten};
use super::job::Job;
use super::store::read_problem;
use super::table::{GlobalSymbol, Referenced, SymbolName, SymbolTable};
use crate::OutputKind;
use crate::command::host::Symbolic;
use crate::problem::{HostLinkError, Problem};

/// The glob matcher uses a stack frame for each `*` in a pattern.
const MAX_STARS: usize = 256;

/// The version scripts and dynamic lists of a link.
pub(super) struct VersionScripts<'a> {
    /// The nodes of the version scripts, each with its file.
    nodes: Vec<(PathBuf, VersionNode<'a>)>,
    versions: SymbolPatterns<'a>,
    /// The patterns of `--dynamic-list` and `--export-dynamic-symbol`.
    dynamic_list: SymbolPatterns<'a>,
    /// The first file that has an `extern "C++"` block.
    pub(super) first_with_cxx: Option<PathBuf>,
}

impl<'a> VersionScripts<'a> {
    pub(super) fn read(job: &Job<'_, 'a>) -> Result<Self, Problem> {
        let nodes = read_nodes(job, &job.request.version_scripts)?;
        let lists = read_nodes(job, &job.request.dynamic_lists)?;
        let mut dynamic_list = SymbolPatterns::of(&lists);
        for name in &job.request.export_dynamic_symbols {
            if has_too_many_stars(name) {
                return Err(Unknown::Option(format!("--export-dynamic-symbol={name}").into()).into());
            }
            dynamic_list.add_glob(name, false);
        }
        let has_cxx = |node: &VersionNode| node.patterns.iter().any(|pattern| pattern.is_demangled);
        let first_with_cxx = nodes.iter().chain(&lists).find(|(_, node)| has_cxx(node)).map(|(path, _)| path.clone());
        Ok(Self { versions: SymbolPatterns::of(&nodes), nodes, dynamic_list, first_with_cxx })
    }

    /// Finds the symbols that a script names and nothing defines, and the versions that no script defines.
    pub(super) fn check(&self, table: &SymbolTable<'_, 'a>, inputs: &[LinkInput<'a>]) -> Vec<Problem> {
        let job = table.job;
        let allows_undefined = job.request.allows_undefined_versions.unwrap_or(job.rules.allows_undefined_versions);
        let mut problems = Vec::new();
        if !allows_undefined && job.flavour != Flavour::Mold {
            self.check_named_symbols(table, inputs, &mut problems);
        }
        if job.request.kind == OutputKind::Library {
            let versions: HashSet<_> = self.nodes.iter().filter_map(|(_, node)| node.name).collect();
            for (name, global) in &table.symbols {
                if let Some((version, definition)) = name.version.zip(global.in_object)
                    && !versions.contains(version)
                {
                    let (symbol, location) = (Symbol::new(definition.symbol.name), table[definition.file].location());
                    problems.push(HostLinkError::UndefinedVersion { symbol, location: location.clone() }.into());
                }
            }
        }
        problems
    }

    /// Models `--no-undefined-version`. lld also checks the names under `local:`, and accepts a lazy definition.
    fn check_named_symbols(&self, table: &SymbolTable<'_, 'a>, inputs: &[LinkInput<'a>], problems: &mut Vec<Problem>) {
        let is_lld = table.job.flavour == Flavour::Lld;
        let lazy = LazyCell::new(|| {
            let mut names = HashSet::<&BStr>::new();
            for input in flatten(inputs) {
                if let LinkInput::Archive { archive, .. } = input {
                    names.extend(archive.definitions().map(|(name, _)| name));
                }
            }
            names
        });
        for (script, node) in &self.nodes {
            for pattern in node.patterns.iter().filter(|each| !each.has_wildcards && (!each.is_local || is_lld)) {
                let is_defined = |version| {
                    let global = table.symbols.get(&SymbolName { text: pattern.text, version });
                    global.is_some_and(GlobalSymbol::is_defined_in_output)
                };
                if pattern.is_demangled {
                    problems.push(Unknown::DemangledPatterns(script.clone()).into());
                } else if !(is_defined(None) || is_defined(node.name) || is_lld && lazy.contains(pattern.text)) {
                    let symbol = Symbol::new(pattern.text);
                    problems.push(HostLinkError::UndefinedExport { symbol, script: script.clone() }.into());
                }
            }
        }
    }
}

/// Parses version scripts or dynamic lists. A file that is not at its path is searched for as a library is.
fn read_nodes<'a>(job: &Job<'_, 'a>, paths: &[PathBuf]) -> Result<Vec<(PathBuf, VersionNode<'a>)>, Problem> {
    let files = job.store.files;
    let search = |path: &Path| job.search_directories().find_map(|directory| files.read(&directory.join(path)).ok());
    let mut nodes = Vec::new();
    for path in paths {
        let location = Location::file(path);
        let text = files.read(path).or_else(|error| search(path).ok_or_else(|| read_problem(&error, path)))?;
        for node in parse_versions(job.store.keep(text)).at(&location).map_err(Unknown::Input)? {
            if node.patterns.iter().any(|pattern| has_too_many_stars(pattern.text)) {
                return Err(Unknown::Input(location.error(InputCause::TooManyWildcards(MAX_STARS))).into());
            }
            nodes.push((path.clone(), node));
        }
    }
    Ok(nodes)
}

fn has_too_many_stars(pattern: &[u8]) -> bool {
    pattern.find_iter("*").nth(MAX_STARS).is_some()
}

/// The patterns of some version nodes, each with whether it is under `local:`.
#[derive(Default)]
struct SymbolPatterns<'a> {
    exact: HashMap<&'a [u8], bool>,
    /// The patterns with wildcards, in order of precedence.
    globs: Vec<(Pattern, bool)>,
    has_cxx: bool,
}

impl<'a> SymbolPatterns<'a> {
    fn of(nodes: &[(PathBuf, VersionNode<'a>)]) -> Self {
        let mut patterns = Self::default();
        for pattern in nodes.iter().flat_map(|(_, node)| &node.patterns) {
            patterns.has_cxx |= pattern.is_demangled;
            if pattern.has_wildcards {
                patterns.add_glob(pattern.text, pattern.is_local);
            } else {
                patterns.exact.entry(pattern.text).or_insert(pattern.is_local);
            }
        }
        // A lone `*` has the lowest precedence. Otherwise a global pattern takes precedence over a local one.
        patterns.globs.sort_by_key(|(glob, is_local)| (glob.as_str() == "*", *is_local));
        patterns
    }

    fn add_glob(&mut self, text: &[u8], is_local: bool) {
        if let Ok(glob) = Pattern::new(&text.to_str_lossy()) {
            self.globs.push((glob, is_local));
        }
    }

    /// Returns whether the matching pattern makes `name` local, or `None` if no pattern matches.
    fn is_local(&self, name: &[u8], hides_mangled: bool) -> Option<bool> {
        if let Some(&is_local) = self.exact.get(name) {
            return Some(is_local);
        }
        if self.has_cxx && name.starts_with(b"_Z") {
            return Some(hides_mangled);
        }
        self.globs.iter().find(|(glob, _)| glob.matches(&name.to_str_lossy())).map(|&(_, is_local)| is_local)
    }
}

/// Answers how other binaries see the symbols that the output defines.
pub(super) struct Exports<'e, 'a> {
    pub(super) job: &'e Job<'e, 'a>,
    pub(super) scripts: &'e VersionScripts<'a>,
    /// `extern "C++"` patterns are not matched, because each linker demangles differently. The link is instead checked
    /// once as if they hid every C++ symbol, and once as if they hid none.
    pub(super) hides_mangled: bool,
}

impl Exports<'_, '_> {
    /// Whether hidden visibility or a version script makes a symbol of the output local.
    pub(super) fn is_local(&self, name: SymbolName, global: &GlobalSymbol) -> bool {
        global.visibility == Visibility::Hidden
            || name.version.is_none() && self.scripts.versions.is_local(name.text, self.hides_mangled) == Some(true)
    }

    /// Whether the output defines the symbol in `.dynsym`. An executable exports only what an option asks for, and what
    /// a shared library in the link defines or references.
    pub(super) fn is_exported(&self, name: SymbolName, global: &GlobalSymbol) -> bool {
        let request = self.job.request;
        // mold also applies a version script's `global:` patterns to an executable.
        let is_in_version_script = || self.scripts.versions.is_local(name.text, self.hides_mangled).is_some();
        global.is_defined_in_output()
            && (request.kind == OutputKind::Library
                || request.export_dynamic
                || global.by_library != Referenced::No
                || global.in_library.is_some()
                || self.is_in_dynamic_list(name)
                || self.job.flavour == Flavour::Mold && is_in_version_script())
            && !self.is_local(name, global)
    }

    /// Whether a definition in another binary can override the output's own at load time.
    pub(super) fn is_preemptible(&self, name: SymbolName, global: &GlobalSymbol) -> bool {
        let request = self.job.request;
        let symbol = global.in_object.map(|definition| definition.symbol);
        let is_unique = symbol.is_some_and(|symbol| symbol.binding == Binding::Unique);
        let binds_locally = match request.symbolic {
            _ if is_unique && self.job.flavour == Flavour::Gnu => false,
            // Except in gold, `--dynamic-list` implies `-Bsymbolic` for the symbols that it does not list.
            Symbolic::None => !request.dynamic_lists.is_empty() && self.job.flavour != Flavour::Gold,
            Symbolic::Functions => symbol.is_some_and(|symbol| symbol.kind == SymbolKind::Function),
            Symbolic::All => true,
        };
        request.kind == OutputKind::Library
            && global.visibility == Visibility::Default
            && !self.is_local(name, global)
            && (!binds_locally || self.is_in_dynamic_list(name))
    }

    fn is_in_dynamic_list(&self, name: SymbolName) -> bool {
        self.scripts.dynamic_list.is_local(name.text, self.hides_mangled) == Some(false)
    }
}
