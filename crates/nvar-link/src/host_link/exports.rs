//! Which of the output's own symbols other binaries see, and may displace.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use glob::Pattern;
use hashbrown::{HashMap, HashSet};
use nvar_formats::script::{SymbolPattern, VersionNode, parse_versions};
use nvar_formats::{Binding, SymbolKind, Visibility};
use nvar_input::{AtLocation, Flavour, InputCause, InputError, Location, Symbol, Unknown};

use super::inputs::{Entry, flat};
use super::job::Job;
use super::store::BadInput;
use super::table::{Name, Need, Slot, Table};
use crate::OutputKind;
use crate::command::host::Symbolic;
use crate::problem::{HostLinkError, Problem};

/// The matcher takes a frame of the stack for each `*`.
const MAX_STARS: usize = 256;

/// The version scripts and dynamic lists of a command.
pub(super) struct Scripts<'a> {
    nodes: Vec<(PathBuf, VersionNode<'a>)>,
    versions: Patterns<'a>,
    listed: Patterns<'a>,
    /// The first with an `extern "C++"` block.
    pub(super) demangling: Option<PathBuf>,
}

#[derive(Default)]
struct Patterns<'a> {
    /// Each tells whether it makes a symbol local.
    exact: HashMap<&'a [u8], bool>,
    wild: Vec<(Pattern, bool)>,
    has_demangled: bool,
}

impl<'a> Scripts<'a> {
    pub(super) fn read(job: &Job<'_, 'a>) -> Result<Self, Problem> {
        let nodes_of = |paths: &[PathBuf]| {
            paths
                .iter()
                .map(|path| read_nodes(job, path))
                .collect::<Result<Vec<_>, _>>()
                .map(|all| Vec::from_iter(all.into_iter().flatten()))
        };
        let (nodes, lists) = (nodes_of(&job.request.version_scripts)?, nodes_of(&job.request.dynamic_lists)?);
        let mut listed = Patterns::of(&lists);
        if let Some(name) = job.request.exported.iter().find(|name| has_too_many_stars(name)) {
            return Err(Unknown::Option(format!("--export-dynamic-symbol={name}").into()).into());
        }
        let named = job.request.exported.iter().filter_map(|name| Pattern::new(&name.to_str_lossy()).ok());
        listed.wild.extend(named.map(|pattern| (pattern, false)));
        let demangles = |node: &VersionNode| node.patterns.iter().any(|pattern| pattern.is_demangled);
        let demangling = nodes.iter().chain(&lists).find(|(_, node)| demangles(node)).map(|(path, _)| path.clone());
        Ok(Self { versions: Patterns::of(&nodes), nodes, listed, demangling })
    }

    pub(super) fn errors(&self, table: &Table<'_, 'a>, entries: &[Entry<'a>]) -> Vec<Problem> {
        let job = table.job;
        let mut errors = Vec::new();
        let allows_undefined = job.request.allows_undefined_versions.unwrap_or(job.rules.allows_undefined_versions);
        // For lld it is enough that an archive offers it.
        let on_offer = LazyCell::new(|| {
            let archives = flat(entries).into_iter().filter_map(|entry| match entry {
                Entry::Archive { members, .. } if job.flavour == Flavour::Lld => Some(members),
                _ => None,
            });
            HashSet::<&BStr>::from_iter(archives.flat_map(|members| members.definitions()).map(|(name, _)| name))
        });
        for (script, node) in self.nodes.iter().filter(|_| !allows_undefined && job.flavour != Flavour::Mold) {
            // lld asks it of local names too.
            let is_checked =
                |pattern: &&SymbolPattern| !pattern.has_wildcards && (!pattern.is_local || job.flavour == Flavour::Lld);
            for pattern in node.patterns.iter().filter(is_checked) {
                let is_own = |version| table.slots.get(&Name { text: pattern.text, version }).is_some_and(Slot::is_own);
                if pattern.is_demangled {
                    errors.push(Unknown::DemangledPatterns(script.clone()).into());
                } else if !is_own(None) && !is_own(node.name) && !on_offer.contains(pattern.text) {
                    errors.push(
                        HostLinkError::UndefinedExport { symbol: Symbol::new(pattern.text), script: script.clone() }
                            .into(),
                    );
                }
            }
        }
        let versions: HashSet<_> = self.nodes.iter().filter_map(|(_, node)| node.name).collect();
        for (name, slot) in table.slots.iter().filter(|_| job.request.kind == OutputKind::Library) {
            if let Some(definition) =
                slot.in_object.filter(|_| name.version.is_some_and(|version| !versions.contains(version)))
            {
                let location = table.objects[definition.file].object.unit.location.clone();
                errors.push(
                    HostLinkError::UndefinedVersion { symbol: Symbol::new(definition.symbol.name), location }.into(),
                );
            }
        }
        errors
    }
}

fn read_nodes<'a>(job: &Job<'_, 'a>, path: &Path) -> Result<Vec<(PathBuf, VersionNode<'a>)>, Problem> {
    let (files, location) = (job.store.files, Location::file(path));
    let in_directories = || job.directories.iter().find_map(|directory| files.read(&directory.join(path)).ok());
    let text = files
        .read(path)
        .or_else(|error| in_directories().ok_or(error))
        .map_err(|error| BadInput::of_reading(&error, path))?;
    let nodes = parse_versions(job.store.keep(text)).at(&location).map_err(Unknown::Input)?;
    if nodes.iter().flat_map(|node| &node.patterns).any(|pattern| has_too_many_stars(pattern.text)) {
        let cause = InputCause::TooManyWildcards(MAX_STARS);
        return Err(Unknown::Input(InputError { location, cause }).into());
    }
    Ok(nodes.into_iter().map(|node| (path.to_owned(), node)).collect())
}

fn has_too_many_stars(pattern: &[u8]) -> bool {
    pattern.find_iter("*").nth(MAX_STARS).is_some()
}

impl<'a> Patterns<'a> {
    fn of(nodes: &[(PathBuf, VersionNode<'a>)]) -> Self {
        let mut this = Self::default();
        for pattern in nodes.iter().flat_map(|(_, node)| &node.patterns) {
            this.has_demangled |= pattern.is_demangled;
            match pattern.has_wildcards {
                true => {
                    this.wild.extend(Pattern::new(&pattern.text.to_str_lossy()).map(|wild| (wild, pattern.is_local)))
                }
                false => drop(this.exact.entry(pattern.text).or_insert(pattern.is_local)),
            }
        }
        // A lone `*` counts last, and otherwise a global pattern goes before a local one.
        this.wild.sort_by_key(|(pattern, is_local)| (pattern.as_str() == "*", *is_local));
        this
    }

    /// `None` if no pattern fits.
    fn is_local(&self, name: &[u8], hides_mangled: bool) -> Option<bool> {
        let assumed = (self.has_demangled && name.starts_with(b"_Z")).then_some(hides_mangled);
        let wild = || {
            self.wild.iter().find(|(pattern, _)| pattern.matches(&name.to_str_lossy())).map(|&(_, is_local)| is_local)
        };
        self.exact.get(name).copied().or(assumed).or_else(wild)
    }
}

pub(super) struct Exports<'e, 'a> {
    pub(super) job: &'e Job<'e, 'a>,
    pub(super) scripts: &'e Scripts<'a>,
    /// Patterns for demangled names are not matched. A link is judged once as if they hid all C++ symbols, and
    /// once as if they hid none.
    pub(super) hides_mangled: bool,
}

impl Exports<'_, '_> {
    /// For a symbol that the output defines.
    pub(super) fn is_local(&self, name: Name, slot: &Slot) -> bool {
        slot.visibility == Visibility::Hidden
            || name.version.is_none() && self.scripts.versions.is_local(name.text, self.hides_mangled) == Some(true)
    }

    /// A program exports only what it is asked to, and what a library of its link mentions.
    pub(super) fn is_exported(&self, name: Name, slot: &Slot) -> bool {
        let request = self.job.request;
        let is_mentioned = slot.by_library != Need::None || slot.in_library.is_some();
        // mold also heeds a version script in a program.
        let is_named = || {
            self.job.flavour == Flavour::Mold && self.scripts.versions.is_local(name.text, self.hides_mangled).is_some()
        };
        let is_offered = request.kind == OutputKind::Library
            || request.exports_all
            || is_mentioned
            || self.is_listed(name)
            || is_named();
        slot.is_own() && is_offered && !self.is_local(name, slot)
    }

    pub(super) fn is_preemptible(&self, name: Name, slot: &Slot) -> bool {
        let request = self.job.request;
        let is_function = slot.in_object.is_some_and(|definition| definition.symbol.kind == SymbolKind::Function);
        let is_unique = slot.in_object.is_some_and(|definition| definition.symbol.binding == Binding::Unique);
        let is_bound = match request.symbolic {
            _ if is_unique && self.job.flavour == Flavour::Gnu => false,
            Symbolic::Nothing => !request.dynamic_lists.is_empty() && self.job.flavour != Flavour::Gold,
            Symbolic::Functions => is_function,
            Symbolic::All => true,
        };
        let is_open = request.kind == OutputKind::Library && slot.visibility == Visibility::Default;
        is_open && !self.is_local(name, slot) && (!is_bound || self.is_listed(name))
    }

    fn is_listed(&self, name: Name) -> bool {
        self.scripts.listed.is_local(name.text, self.hides_mangled) == Some(false)
    }
}
