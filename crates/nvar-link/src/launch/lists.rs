//! Which modules belong to which device link, where one file has several.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use nvar_formats::cuda::{DeviceSymbol, Linkage, ModuleId};

use super::binaries::Binaries;
use super::code::{Code, defined_names};

/// Each link with its modules, and those of them that are a guess. `lists` may have joined those of neighbours; a
/// module then belongs to the link whose image has one of its definitions.
pub(super) fn split<'a>(
    binaries: &Binaries,
    mut links: Vec<Code<'a>>,
    lists: Vec<Vec<ModuleId>>,
) -> Vec<(Option<Code<'a>>, IndexSet<ModuleId>, HashSet<ModuleId>)> {
    if links.len() <= lists.len() {
        let are_in_step = links.len() == lists.len();
        let mut links = links.drain(..).filter(|_| are_in_step);
        let link = |ids: Vec<_>| (links.next(), ids.into_iter().collect(), HashSet::new());
        return lists.into_iter().map(link).collect();
    }

    let mut owners = HashMap::new();
    for (link, code) in links.iter().enumerate().filter_map(|(link, code)| Some((link, code.sample()?))) {
        for name in defined_names(code) {
            owners.entry(name).and_modify(|owner| *owner = None).or_insert(Some(link));
        }
    }
    let owner = |id: &ModuleId| {
        let code = binaries.copies_of(id).find_map(|copy| binaries.modules[copy].sample())?;
        let is_its_own = |symbol: &&DeviceSymbol| match symbol.linkage {
            Linkage::Exported => !symbol.is_weak,
            linkage => linkage == Linkage::Local && symbol.name.starts_with(b"__nv_static_"),
        };
        code.symbols.iter().filter(is_its_own).find_map(|symbol| *owners.get(&symbol.name)?)
    };

    let mut members = vec![(IndexSet::new(), HashSet::new()); links.len()];
    let mut unused = 0;
    for list in lists {
        let known = Vec::from_iter(list.iter().map(owner));
        let (mut before, mut after) =
            (None, known.iter().enumerate().filter_map(|(at, link)| Some((at, (*link)?))).peekable());
        for (position, id) in list.into_iter().enumerate() {
            while after.next_if(|&(at, _)| at < position).is_some() {}
            let next = after.peek().map(|&(_, link)| link);
            before = known[position].or(before);
            let link = before.or(next).unwrap_or(unused.min(links.len() - 1));
            members[link].1.extend((before.is_none() || before != next).then(|| id.clone()));
            members[link].0.insert(id);
        }
        unused = before.unwrap_or(unused) + 1;
    }
    let all = links.into_iter().zip(members).map(|(code, (ids, guessed))| (Some(code), ids, guessed));
    all.filter(|(_, ids, _)| !ids.is_empty()).collect()
}
