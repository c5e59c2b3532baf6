//! Plugins whose kernels launch when each is opened alone, and not after another.

use crate::Code;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use nvar_gpu::Certainty;
use nvar_input::SymbolFilter;
use nvar_link::Plugin;

use super::progress::{Progress, in_turn};
use super::release::{Binary, Release};
use crate::checker::Checker;
use crate::finding::{Finding, Origin};
use crate::outcome::Outcome;
use crate::unresolved::load_plugins;

/// For each plugin. To try all pairs would take time in the square of their number.
const MAX_RIVALS_TRIED: usize = 8;

struct Candidate<'a> {
    binary: &'a Binary,
    /// The binaries with device links that it brings into a process.
    links: IndexSet<usize>,
}

pub(crate) fn check(release: &Release, tops: &[usize], checker: Checker, progress: &dyn Progress) -> Vec<Finding> {
    let candidate = |&top: &usize| {
        let links = release.loaded_by(top).into_iter().filter(|&each| !release.binaries[each].linked.is_empty());
        Some(Candidate { binary: &release.binaries[top], links: links.collect() }).filter(|own| !own.links.is_empty())
    };
    let all = Vec::from_iter(tops.iter().filter(|&&top| may_be_plugin(&release.binaries[top])).filter_map(candidate));
    if all.len() < 2 {
        return Vec::new();
    }
    let are_sound = in_turn(progress, "opening plugins", &all, |own| {
        open(release, &[own.binary], false).is_some_and(|outcome| {
            outcome.host.iter().all(|need| need.symbol.as_module_symbol().is_none()) && !fails(&outcome)
        })
    });
    let all = Vec::from_iter(all.iter().zip(are_sound).filter(|&(_, is_sound)| is_sound).map(|(own, _)| own));
    let rivals = Vec::from_iter(rivals(release, &all).into_iter().enumerate());
    let conflicts = in_turn(progress, "pairing plugins", &rivals, |(own, rivals)| {
        let conflict = |&rival: &usize, is_global| {
            Some((rival, conflict(release, checker, [all[rival].binary, all[*own].binary], is_global)?))
        };
        [false, true].into_iter().find_map(|is_global| rivals.iter().find_map(|rival| conflict(rival, is_global)))
    });
    let mut conflicts =
        Vec::from_iter(conflicts.into_iter().enumerate().filter_map(|(own, found)| Some((own, found?))));
    conflicts.sort_by_key(|(_, (_, finding))| finding.severity);
    let mut told = HashSet::new();
    conflicts.retain(|&(own, (rival, _))| told.insert((own.min(rival), own.max(rival))));
    conflicts.into_iter().map(|(_, (_, finding))| finding).collect()
}

fn is_named_as_plugin(binary: &Binary) -> bool {
    let mut names = binary.file.path.iter().rev().take(2).chain(&binary.file.variant);
    !binary.file.name.starts_with("lib") || names.any(|name| name.to_string_lossy().to_lowercase().contains("plugin"))
}

/// CMake's modules are named as libraries are, and have no SONAME.
fn may_be_plugin(binary: &Binary) -> bool {
    !binary.is_program && (is_named_as_plugin(binary) || binary.soname.is_none() && !binary.modules.is_empty())
}

/// For each plugin, others that bring another device link of one of its modules.
fn rivals(release: &Release, all: &[&Candidate]) -> Vec<Vec<usize>> {
    let mut bringers: HashMap<usize, Vec<usize>> = HashMap::new();
    for (plugin, own) in all.iter().enumerate() {
        own.links.iter().for_each(|&link| bringers.entry(link).or_default().push(plugin));
    }
    // SCRAM names each `<system>_<processor>_<compiler>`, and no process mixes two.
    let architecture =
        |link: usize| release.binaries[link].file.variant.to_str().filter(|name| name.matches('_').count() == 2);
    let mut by_module: HashMap<_, Vec<usize>> = HashMap::new();
    for link in (0..release.binaries.len()).filter(|link| bringers.contains_key(link)) {
        release.binaries[link]
            .linked
            .iter()
            .for_each(|id| by_module.entry((id, architecture(link))).or_default().push(link));
    }
    let of_plugin = |(plugin, own): (usize, &&Candidate)| {
        let mut found = IndexSet::new();
        for &link in &own.links {
            let others = release.binaries[link]
                .linked
                .iter()
                .flat_map(|id| &by_module[&(id, architecture(link))])
                .filter(|&&other| other != link);
            let lacks_link = |&&rival: &&usize| rival != plugin && !all[rival].links.contains(&link);
            for &rival in others.filter_map(|other| bringers[other].iter().find(lacks_link)) {
                if found.insert(rival) && found.len() == MAX_RIVALS_TRIED {
                    return Vec::from_iter(found);
                }
            }
        }
        Vec::from_iter(found)
    };
    all.iter().enumerate().map(of_plugin).collect()
}

fn open(release: &Release, binaries: &[&Binary], is_global: bool) -> Option<Outcome> {
    let plugins = Vec::from_iter(binaries.iter().map(|binary| Plugin { name: binary.file.path.clone(), is_global }));
    load_plugins(release.system, &plugins, release.loader_env_of(binaries[0])).ok()?
}

fn fails(outcome: &Outcome) -> bool {
    outcome.launch.problems.iter().any(|problem| problem.certainty == Certainty::Certain)
}

fn conflict(release: &Release, checker: Checker, pair: [&Binary; 2], is_global: bool) -> Option<Finding> {
    let mut outcome = open(release, &pair, is_global).filter(fails)?;
    // Each plugin's own load has told of these.
    (outcome.host, outcome.libraries, outcome.versions) = Default::default();
    let found =
        checker.explain(&[outcome], &[], &SymbolFilter::new(&[])).findings.into_iter().find(Finding::is_error)?;
    let [first, second] = pair.map(|binary| binary.file.path.display());
    let mode = if is_global { " with RTLD_GLOBAL" } else { "" };
    let cause = format!(
        "{first} and {second} cannot be loaded together: opened in that order{mode}, some kernels do not launch"
    );
    let notes = [found.cause.clone()].into_iter().chain(found.notes.clone()).collect();
    let finding = Finding { code: Code::PluginConflict, cause, notes, ..found }
        .at(Origin::of_file("the load of", &pair[1].file.path));
    Some(if is_global || !pair.into_iter().all(is_named_as_plugin) { finding.into_warning() } else { finding })
}
