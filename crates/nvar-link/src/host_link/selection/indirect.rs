//! GNU ld alone opens the libraries that those on the line need, to check their symbols.

use std::path::PathBuf;
use std::rc::Rc;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::Visibility;
use nvar_input::{as_path, directory_of, path_bytes};

use crate::host_link::inputs::{Entry, Offered, flat};
use crate::host_link::job::Job;
use crate::host_link::outcome::HostLink;
use crate::host_link::store::{Content, Library};
use crate::host_link::table::{Name, Need, Table};
use crate::loader::{configured_directories, expand_directory};

pub(super) fn load<'a>(table: &mut Table<'_, 'a>, entries: &[Entry<'a>], link: &mut HostLink) {
    let mut on_line = HashMap::new();
    for entry in flat(entries) {
        if let Entry::Library(offered) = entry {
            for name in [&offered.name[..], path_bytes(offered.library.path())] {
                on_line.entry(name.as_bstr()).or_insert(&offered.library);
            }
        }
    }
    let mut seen: HashSet<BString> = table.libraries.iter().map(|loaded| loaded.offered.name.clone()).collect();
    let search = Search::new(table.job);
    let mut next = 0;
    while let Some(user) = table.libraries.get(next).map(|loaded| Rc::clone(&loaded.offered.library)) {
        next += 1;
        for &name in &user.needed {
            if !seen.insert(name.into()) {
                continue;
            }
            match on_line.get(name).copied().cloned().or_else(|| search.find(name, &user)) {
                Some(library) => add(table, Offered { library, name: name.into(), as_needed: false }),
                None => drop(link.unfound.insert(name.into(), user.path().to_owned())),
            }
        }
    }
}

/// It serves other libraries. That it would serve an object is an error.
fn add<'a>(table: &mut Table<'_, 'a>, offered: Offered<'a>) {
    for name in offered.library.definitions().flat_map(Name::all_of) {
        if let Some(slot) = table.slots.get_mut(&name) {
            slot.is_only_indirect |=
                !slot.is_defined() && slot.by_object == Need::Strong && slot.visibility == Visibility::Default;
        }
    }
    table.add_library(&offered, true);
}

/// It never looks in the `-L` directories.
struct Search<'j, 'a> {
    job: &'j Job<'j, 'a>,
    /// Lists with colons, to be tried before the library's own.
    lists: Vec<BString>,
    system: Vec<PathBuf>,
}

impl<'j, 'a> Search<'j, 'a> {
    fn new(job: &'j Job<'j, 'a>) -> Self {
        let request = job.request;
        let mut lists = request.rpath_link.clone();
        lists.extend(request.rpath.iter().map(|list| below_sysroot(job, list)));
        lists.extend(job.variable("LD_RUN_PATH").filter(|_| lists.is_empty()));
        lists.extend(job.variable("LD_LIBRARY_PATH"));
        let mut system = configured_directories(job.store.files, request.sysroot.as_deref());
        system.extend_from_slice(job.default_directories());
        Self { job, lists, system }
    }

    fn find(&self, name: &BStr, user: &Library) -> Option<Rc<Library<'a>>> {
        let own = user.search_path.map(|list| below_sysroot(self.job, list));
        let listed = self.lists.iter().chain(&own).filter(|list| !list.is_empty()).flat_map(|list| list.split_str(":"));
        let directories =
            listed.flat_map(|directory| expand_directory(directory, directory_of(user.path()), self.job.machine));
        directories.chain(self.system.iter().cloned()).find_map(|directory| {
            let path = directory.join(as_path(name));
            match self.job.store.get(path.strip_prefix(".").unwrap_or(&path)) {
                Content::Library(library) if library.unit.machine == Some(self.job.machine) => Some(library),
                _ => None,
            }
        })
    }
}

fn below_sysroot(job: &Job, list: &[u8]) -> BString {
    let below = |directory: &[u8]| match directory {
        [b'/', ..] => path_bytes(&job.request.below_sysroot(directory)).to_vec(),
        _ => directory.to_vec(),
    };
    bstr::join(":", list.split_str(":").map(below)).into()
}
