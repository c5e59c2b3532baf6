//! Chooses among the files that could supply what is missing.

use std::path::{Path, PathBuf};

use bstr::BStr;
use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::archive::base_name;
use nvar_input::{Role, library_file_names, path_bytes};

use crate::search::{DeviceDefinition, Exporter, HostDefinition, Source};

/// Something found in a file.
pub(crate) trait Offer {
    fn source(&self) -> &Source;
}

impl Offer for Source {
    fn source(&self) -> &Source {
        self
    }
}

impl Offer for Exporter {
    fn source(&self) -> &Source {
        &self.source
    }
}

impl Offer for HostDefinition {
    fn source(&self) -> &Source {
        &self.source
    }
}

impl Offer for DeviceDefinition {
    fn source(&self) -> &Source {
        &self.source
    }
}

/// Keeps only the preferred offers, if there are any.
pub(crate) fn prefer<Offered: Offer>(offers: &mut Vec<&Offered>, is_preferred: impl Fn(&Path) -> bool) {
    let is_preferred = |offer: &&Offered| is_preferred(&offer.source().location.file);
    if offers.iter().any(is_preferred) {
        offers.retain(is_preferred);
    }
}

/// The files that `-l<name>` would take, if it looked in their directories.
pub(crate) fn files_for_flag<'a>(
    files: &'a [PathBuf],
    name: &BStr,
    only_archives: bool,
) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
    let names = library_file_names(name, if only_archives { &["a"] } else { &["so", "a"] });
    files.iter().filter(move |file| names.iter().any(|name| name == base_name(path_bytes(file))))
}

/// Needs, sorted by the file chosen for each, with what that file offered to the first of them.
pub(crate) struct Choice<'a, Need, Offered> {
    pub(crate) supplied: IndexMap<&'a Path, (&'a Offered, Vec<Need>)>,
    pub(crate) rest: Vec<Need>,
}

/// Gives each need the file that serves the most needs, so that an outdated copy loses to a
/// complete one. Among equals a library goes before a loose object, and then search order decides.
pub(crate) fn choose<'a, Need, Offered: Offer>(
    needs: Vec<Need>,
    offers: impl Fn(&Need) -> Vec<&'a Offered>,
) -> Choice<'a, Need, Offered> {
    let file_of = |offer: &'a Offered| offer.source().real_path.as_path();
    let offers: Vec<_> = needs.iter().map(offers).collect();
    let mut served: HashMap<&Path, usize> = HashMap::new();
    for offers in &offers {
        for file in offers.iter().copied().map(file_of).collect::<IndexSet<_>>() {
            *served.entry(file).or_default() += 1;
        }
    }
    let mut choice = Choice { supplied: IndexMap::new(), rest: Vec::new() };
    for (need, offers) in needs.into_iter().zip(offers) {
        let merit = |&offer: &&'a Offered| (served[file_of(offer)], offer.source().role != Role::Object);
        match offers.into_iter().rev().max_by_key(merit) {
            Some(offer) => choice.supplied.entry(file_of(offer)).or_insert((offer, Vec::new())).1.push(need),
            None => choice.rest.push(need),
        }
    }
    choice
}
