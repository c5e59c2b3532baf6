//! Finds plugins whose kernels launch when each is opened alone, but not when it is opened after another.

use hashbrown::{HashMap, HashSet};
use nvar_formats::IndexSet;
use nvar_gpu::Certainty;
use nvar_input::{SymbolFilter, conventions};
use nvar_link::Plugin;

use super::release::{BinaryIndex, Release, ReleaseBinary};
use super::{Progress, par_map_with_progress};
use crate::Code;
use crate::checker::Checker;
use crate::finding::{Finding, Origin};
use crate::markup::BECAUSE;
use crate::outcome::Outcome;
use crate::unresolved::load_plugins;

/// The number of other plugins that each plugin is paired with. Trying all pairs would take quadratic time.
const MAX_PARTNERS: usize = 8;

/// A library that may be a plugin, and that loads at least one device link.
struct Candidate<'a> {
    index: BinaryIndex,
    binary: &'a ReleaseBinary,
    /// The binaries with device links that it brings into a process.
    links: IndexSet<BinaryIndex>,
}

pub(crate) fn check(
    release: &Release,
    roots: &[BinaryIndex],
    checker: Checker,
    progress: &dyn Progress,
) -> Vec<Finding> {
    let candidate = |&root: &BinaryIndex| {
        let links = release.loaded_by(root).into_iter().filter(|&each| !release.binaries[each].linked.is_empty());
        Some(Candidate { index: root, binary: &release.binaries[root], links: links.collect() })
            .filter(|own| !own.links.is_empty())
    };
    let mut all =
        Vec::from_iter(roots.iter().filter(|&&root| may_be_plugin(&release.binaries[root])).filter_map(candidate));
    // The pairs must not change when a plugin is rebuilt in an earlier area, or a baseline would not recognise them.
    all.sort_by_key(|own| &own.binary.file.name);
    if all.len() < 2 {
        return Vec::new();
    }
    let work_alone = par_map_with_progress(progress, "opening plugins", &all, |own| {
        open(release, &[own.binary], false).is_some_and(|outcome| {
            outcome.host.iter().all(|undef| undef.symbol.as_module_symbol().is_none()) && !fails(&outcome)
        })
    });
    let all = Vec::from_iter(all.iter().zip(work_alone).filter(|&(_, works_alone)| works_alone).map(|(own, _)| own));
    let partners = Vec::from_iter(partners(release, &all).into_iter().enumerate());
    let conflicts = par_map_with_progress(progress, "pairing plugins", &partners, |(own, partners)| {
        let conflict = |&partner: &usize, is_global| {
            Some((partner, conflict(release, checker, [all[partner].binary, all[*own].binary], is_global)?))
        };
        [false, true].into_iter().find_map(|is_global| partners.iter().find_map(|partner| conflict(partner, is_global)))
    });
    let mut conflicts =
        Vec::from_iter(conflicts.into_iter().enumerate().filter_map(|(own, found)| Some((own, found?))));
    conflicts.sort_by_key(|(_, (_, finding))| finding.severity);
    let mut reported = HashSet::new();
    conflicts.retain(|&(own, (partner, _))| reported.insert((own.min(partner), own.max(partner))));
    conflicts.into_iter().map(|(_, (_, finding))| finding).collect()
}

fn is_named_as_plugin(binary: &ReleaseBinary) -> bool {
    let mut names = binary.file.path.iter().rev().take(2).chain(&binary.file.variant);
    !binary.file.name.starts_with("lib") || names.any(|name| name.to_string_lossy().to_lowercase().contains("plugin"))
}

/// CMake's MODULE libraries are named like ordinary libraries, but have no SONAME.
fn may_be_plugin(binary: &ReleaseBinary) -> bool {
    !binary.is_program && (is_named_as_plugin(binary) || binary.soname.is_none() && !binary.modules.is_empty())
}

/// Returns, for each plugin, the positions in `all` of other plugins that load a different device link of one of its modules.
fn partners(release: &Release, all: &[&Candidate]) -> Vec<Vec<usize>> {
    let mut loaded_by_plugins: HashMap<BinaryIndex, Vec<usize>> = HashMap::new();
    for (plugin, own) in all.iter().enumerate() {
        own.links.iter().for_each(|&link| loaded_by_plugins.entry(link).or_default().push(plugin));
    }
    // No process mixes two of SCRAM's architectures.
    let architecture = |link: BinaryIndex| {
        Some(&release.binaries[link].file.variant).filter(|name| conventions::is_architecture(name))
    };
    let mut by_module: HashMap<_, Vec<BinaryIndex>> = HashMap::new();
    let mut links = Vec::from_iter(loaded_by_plugins.keys().copied());
    links.sort_by_key(|&link| (&release.binaries[link].file.name, link));
    for link in links {
        release.binaries[link]
            .linked
            .iter()
            .for_each(|id| by_module.entry((id, architecture(link))).or_default().push(link));
    }
    let of_plugin = |(plugin, own): (usize, &&Candidate)| {
        let mut found = IndexSet::default();
        for &link in &own.links {
            let others = release.binaries[link]
                .linked
                .iter()
                .flat_map(|id| &by_module[&(id, architecture(link))])
                .filter(|&&other| other != link);
            let lacks_link = |&&partner: &&usize| {
                partner != plugin && !all[partner].links.contains(&link) && !replaces(release, own, all[partner])
            };
            for &partner in others.filter_map(|other| loaded_by_plugins[other].iter().find(lacks_link)) {
                if found.insert(partner) && found.len() == MAX_PARTNERS {
                    return Vec::from_iter(found);
                }
            }
        }
        Vec::from_iter(found)
    };
    all.iter().enumerate().map(of_plugin).collect()
}

/// Whether one of two plugins is a big plugin that has the other's own code. The framework then opens only one of them.
fn replaces(release: &Release, one: &Candidate, other: &Candidate) -> bool {
    let mut own = release.hosted_by(one.index).iter().filter(|id| !id.is_device_runtime());
    conventions::is_big_plugin(&one.binary.file.path) != conventions::is_big_plugin(&other.binary.file.path)
        && own.any(|id| release.hosted_by(other.index).contains(id))
}

fn open(release: &Release, binaries: &[&ReleaseBinary], is_global: bool) -> Option<Outcome> {
    let plugins = Vec::from_iter(binaries.iter().map(|binary| Plugin { name: binary.file.path.clone(), is_global }));
    load_plugins(release.system, &plugins, release.loader_env_of(binaries[0])).ok()?
}

fn fails(outcome: &Outcome) -> bool {
    outcome.launch.problems.iter().any(|problem| problem.certainty == Certainty::Certain)
}

fn conflict(release: &Release, checker: Checker, pair: [&ReleaseBinary; 2], is_global: bool) -> Option<Finding> {
    let mut outcome = open(release, &pair, is_global).filter(fails)?;
    // The check of each plugin's own load has reported these already.
    (outcome.host, outcome.libraries, outcome.versions) = Default::default();
    let found =
        checker.explain(&[outcome], &[], &SymbolFilter::new(&[])).findings.into_iter().find(Finding::is_error)?;
    let [first, second] = pair.map(|binary| binary.file.path.display());
    let mode = if is_global { " with RTLD_GLOBAL" } else { "" };
    let cause = format!(
        "{first} and {second} cannot be loaded together{BECAUSE}if they are opened in that order{mode}, some kernels \
         do not launch"
    );
    let notes = [found.cause.clone()].into_iter().chain(found.notes.clone()).collect();
    let finding = Finding { code: Code::PluginConflict, cause, notes, ..found }
        .at(Origin::of_file("the load of", &pair[1].file.path));
    Some(if is_global || !pair.into_iter().all(is_named_as_plugin) { finding.into_warning() } else { finding })
}
