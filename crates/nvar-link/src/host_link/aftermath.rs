//! What a link that passes stores up: symbols that the loader will lack, and device links that never complete.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use bstr::ByteSlice;
use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::hip;

use super::exports::Exports;
use super::inputs::{Entry, flat};
use super::table::{Loaded, Name, Need, Slot, Table};
use super::verdict::{User, Users};
use super::{Flavour, HostLink, Unregistered, needs};
use crate::loader::{Loader, Scope, Site, expand_folder};
use crate::modules::HeldModules;
use crate::unit::Unit;
use crate::{HostNeed, InputError, Place, folder_of, host, supplied};

pub(super) fn foresee(
    table: &Table,
    exports: &Exports,
    entries: &[Entry],
    imports: &Users,
    link: &mut HostLink,
) -> Result<(), InputError> {
    let job = table.job;
    let site = likely_site(table, link);
    let cache = site.cache(job.store.files);
    let process = Loader::new(job.store.files, &site, cache.as_deref()).load(
        job.machine,
        &needed(table, entries, imports),
        &[],
    )?;
    link.indirect = process.binaries.iter().map(|binary| binary.unit.place.file.clone()).collect();
    // A library that is not at hand may have anything, but NVIDIA's have none of the user's modules.
    if !process.missing.keys().all(|name| name.starts_with(b"libcu") || name.starts_with(b"libnv")) {
        return Ok(());
    }
    let scope = Scope::new(&process)?;
    let is_whole = process.missing.is_empty();
    let expects_all =
        job.request.kind.is_program() && job.checks_objects() && job.request.checks_libraries != Some(false);
    let matters = |name: &[u8]| {
        let is_of_runtime = supplied::runtime_library(name).is_some();
        ModuleSymbol::parse(name).is_some()
            || hip::is_device_link_symbol(name)
            || is_whole && (expects_all || is_of_runtime)
    };

    let mut open = Users::new();
    for (position, users) in imports {
        if let Some((name, _)) = table.slots.get_index(*position).filter(|(name, _)| matters(name.text))
            && !scope.defines(name.text, name.version)?
        {
            open.insert(*position, users.clone());
        }
    }
    link.deferred = needs::describe(table, &open);
    let slots: &IndexMap<Name, _> = &table.slots;
    let is_exported =
        |text: &[u8]| slots.get(&Name::plain(text)).is_some_and(|slot| exports.is_exported(Name::plain(text), slot));
    link.deferred.extend(host::unbound(&scope, |name| is_exported(name) || !matters(name))?);

    let held = process.binaries.iter().map(|binary| Ok((&binary.unit.place, HeldModules::of(&binary.unit)?)));
    let held = held.collect::<Result<Vec<_>, InputError>>()?;
    let own_links = own_links(table);
    link.unregistered = without_host_code(table, entries, &own_links, &held)?;
    link.unregistered.extend(displaced(table, &own_links, &held, is_exported));
    Ok(())
}

/// Where the output will run is not known. Its libraries are taken to be those that the link can see.
fn likely_site(table: &Table, link: &HostLink) -> Site {
    let job = table.job;
    let origin = job.request.output.as_deref().map_or(".".as_ref(), folder_of);
    let lists = job.request.rpath.iter().chain(&job.request.rpath_link).cloned().chain(job.variable("LD_LIBRARY_PATH"));
    let listed = lists
        .flat_map(|list| Vec::from_iter(list.split_str(":").flat_map(|each| expand_folder(each, origin, job.machine))));
    let beside = link.inputs.iter().map(|input| folder_of(&input.path).to_owned());
    let fallback: indexmap::IndexSet<PathBuf> =
        listed.chain(job.request.folders.iter().cloned()).chain(beside).collect();
    Site { fallback: fallback.into_iter().collect(), sysroot: job.request.sysroot.clone(), ..Site::default() }
}

/// The output's DT_NEEDED entries.
fn needed<'t>(table: &'t Table, entries: &[Entry], imports: &Users) -> Vec<&'t Unit> {
    // To lld, code that it has dropped needs nothing.
    let counts_all = table.job.flavour != Flavour::Lld || !table.job.request.collects_garbage;
    let is_used = |(position, slot): &(usize, &Slot)| {
        !slot.is_own()
            && (slot.is_wanted || imports.contains_key(position) || counts_all && slot.by_object == Need::Strong)
    };
    let used = table.slots.values().enumerate().filter(is_used);
    let used: HashSet<_> = used.filter_map(|(_, slot)| Some(slot.in_library?.file)).collect();
    let asked_for = flat(entries).into_iter().filter_map(|entry| match entry {
        Entry::Library(offered) if !offered.as_needed => Some(&offered.name),
        _ => None,
    });
    let asked_for: HashSet<_> = asked_for.collect();
    let is_kept = |(number, loaded): &(usize, &Loaded)| match table.job.flavour {
        Flavour::Gnu => !loaded.is_indirect,
        Flavour::Mold => !loaded.offered.as_needed || used.contains(number),
        Flavour::Gold | Flavour::Lld => asked_for.contains(&loaded.offered.name) || used.contains(number),
    };
    table.libraries.iter().enumerate().filter(is_kept).map(|(_, loaded)| &loaded.offered.library.unit).collect()
}

/// The modules of each device-link object in the output.
type OwnLinks = IndexMap<usize, Vec<ModuleId>>;

fn own_links(table: &Table) -> OwnLinks {
    let mut links: IndexMap<_, Vec<_>> = IndexMap::new();
    for (name, slot) in &table.slots {
        if let Some(definition) = slot.in_object
            && let Some(id) = ModuleSymbol::parse(name.text).and_then(ModuleSymbol::registered)
        {
            links.entry(definition.file).or_default().push(id);
        }
    }
    links
}

fn without_host_code(
    table: &Table,
    entries: &[Entry],
    own_links: &OwnLinks,
    held: &[(&Place, HeldModules)],
) -> Result<Vec<Unregistered>, InputError> {
    let slots: &IndexMap<Name, _> = &table.slots;
    let hosted: HashSet<_> = held.iter().flat_map(|(_, held)| &held.hosted).collect();
    let mut unregistered = Vec::new();
    let mut dropped = None;
    for (file, id) in own_links.iter().flat_map(|(&file, ids)| ids.iter().map(move |id| (file, id))) {
        let [register, wrapper] =
            [ModuleSymbol::Register, ModuleSymbol::Wrapper].map(|symbol| symbol(id.clone()).name());
        let is_called = slots.get(&Name::plain(&register)).is_some_and(|slot| slot.by_object != Need::None);
        let Some((position, _, slot)) = slots.get_full(&Name::plain(&wrapper)) else { continue };
        let copy = match (slot.in_object, slot.in_library) {
            _ if is_called || hosted.contains(id) => continue,
            // `ld -r` has joined the module and its device link.
            (Some(own), _) if own.file == file => continue,
            (Some(own), _) => &table.objects[own.file].object.unit,
            (_, Some(other)) => &table.libraries[other.file].offered.library.unit,
            _ => continue,
        };
        let dropped = match &mut dropped {
            Some(known) => known,
            None => dropped.insert(hosts_on_line(entries)?),
        };
        let users = Users::from([(position, [User::Object(file)].into())]);
        unregistered.extend(needs::describe(table, &users).into_iter().map(|need: HostNeed| {
            Unregistered::NoHostCode { need, copy: copy.place.clone(), dropped_library: dropped.get(id).cloned() }
        }));
    }
    Ok(unregistered)
}

fn hosts_on_line(entries: &[Entry]) -> Result<HashMap<ModuleId, PathBuf>, InputError> {
    let mut hosts = HashMap::new();
    for entry in flat(entries).into_iter().rev() {
        if let Entry::Library(offered) = entry {
            hosts.extend(
                HeldModules::of(&offered.library.unit)?
                    .hosted
                    .into_iter()
                    .map(|id| (id, offered.library.path().to_owned())),
            );
        }
    }
    Ok(hosts)
}

/// A module calls the first device link that covers it. One that loses all its modules so is merely idle.
fn displaced(
    table: &Table,
    own_links: &OwnLinks,
    held: &[(&Place, HeldModules)],
    is_exported: impl Fn(&[u8]) -> bool,
) -> Vec<Unregistered> {
    let mut first: HashMap<ModuleId, &Place> = HashMap::new();
    for (&file, ids) in own_links {
        let exported = ids.iter().filter(|&id| is_exported(&ModuleSymbol::Register(id.clone()).name())).cloned();
        first.extend(exported.map(|id| (id, &table.objects[file].object.unit.place)));
    }
    let called: HashSet<_> = held.iter().flat_map(|(_, held)| &held.called).collect();
    let mut unregistered = Vec::new();
    for (place, held) in held {
        // Each binary has its own copy of the device runtime.
        let modules = || held.linked.iter().filter(|id| !id.is_device_runtime());
        let lost = Vec::from_iter(modules().filter(|&id| called.contains(id) && first.contains_key(id)).cloned());
        if let Some(&by) = lost.first().and_then(|id| first.get(id)).filter(|_| lost.len() < modules().count()) {
            unregistered.push(Unregistered::Displaced { link: (*place).clone(), by: by.clone(), modules: lost });
        }
        for id in &held.offered {
            first.entry(id.clone()).or_insert(place);
        }
    }
    unregistered
}
