//! What a link that passes stores up: symbols that the loader will lack, and kernels that will not launch.

use std::path::PathBuf;

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::hip;
use nvar_gpu::ModuleIds;
use nvar_input::{Flavour, InputError, UndefinedHostSymbol, directory_of, supplied};

use super::exports::Exports;
use super::inputs::{Entry, Offered, flat};
use super::needs;
use super::outcome::HostLink;
use super::table::{Loaded, Name, Need, Slot, Table};
use super::verdict::Users;
use crate::LoaderEnv;
use crate::launch::{self, Output};
use crate::loader::{Loader, Scope, expand_directory, unbound_symbols};

pub(super) fn check_load_and_launch(
    table: &Table,
    exports: &Exports,
    entries: &[Entry],
    imports: &Users,
    link: &mut HostLink,
) -> Result<(), InputError> {
    let job = table.job;
    let loader_env = likely_loader_env(table, link);
    let cache = loader_env.cache(job.store.files);
    let process = Loader::new(job.store.files, &loader_env, cache.as_deref()).load(
        job.machine,
        &Vec::from_iter(needed(table, entries, imports).iter().map(|offered| &offered.library.unit)),
        &[],
    )?;
    link.indirect = process.binaries.iter().map(|binary| binary.unit.location.file.clone()).collect();
    if !process.has_all_modules() {
        return Ok(());
    }
    let scope = Scope::new(&process)?;
    let is_whole = process.missing.is_empty();
    let slots: &IndexMap<Name, _> = &table.slots;
    let is_exported =
        |text: &[u8]| slots.get(&Name::plain(text)).is_some_and(|slot| exports.is_exported(Name::plain(text), slot));
    link.deferred = deferred(table, imports, &scope, is_whole, is_exported)?;

    let looks_up = |text: &[u8]| {
        slots.get(&Name::plain(text)).is_some_and(|slot| match slot.is_own() {
            true => exports.is_preemptible(Name::plain(text), slot),
            false => slot.by_object != Need::None,
        })
    };
    let output = Output {
        path: job.request.output.as_deref().unwrap_or("a.out".as_ref()),
        objects: table.objects.iter().map(|taken| &taken.object.unit).collect(),
        exports: &is_exported,
        looks_up: &looks_up,
    };
    // Whatever supplies a module's symbols may bring its constructor too.
    if !link.deferred.iter().any(|need| need.symbol.is_of_registration()) {
        link.launch = launch::simulate(&scope, Some(&output), job.launcher)?;
    }
    if link.launch.unhosted().next().is_some() {
        link.launch.dropped_hosts = hosts_on_line(entries)?;
    }
    Ok(())
}

/// What the loader will lack, as far as the link is to blame. `is_whole` says that all its libraries were found.
fn deferred(
    table: &Table,
    imports: &Users,
    scope: &Scope,
    is_whole: bool,
    is_exported: impl Fn(&[u8]) -> bool,
) -> Result<Vec<UndefinedHostSymbol>, InputError> {
    let job = table.job;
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
    let mut needs = needs::describe(table, &open);

    needs.extend(unbound_symbols(scope, |name| is_exported(name) || !matters(name))?);
    Ok(needs)
}

/// Where the output will run is not known. Its libraries are taken to be those that the link can see.
fn likely_loader_env(table: &Table, link: &HostLink) -> LoaderEnv {
    let job = table.job;
    let origin = job.request.output.as_deref().map_or(".".as_ref(), directory_of);
    let lists = job.request.rpath.iter().chain(&job.request.rpath_link).cloned().chain(job.variable("LD_LIBRARY_PATH"));
    let listed = lists.flat_map(|list| {
        Vec::from_iter(list.split_str(":").flat_map(|each| expand_directory(each, origin, job.machine)))
    });
    let beside = link.inputs.iter().map(|input| directory_of(&input.path).to_owned());
    let fallback: indexmap::IndexSet<PathBuf> =
        listed.chain(job.request.directories.iter().cloned()).chain(beside).collect();
    LoaderEnv { fallback: fallback.into_iter().collect(), sysroot: job.request.sysroot.clone(), ..LoaderEnv::default() }
}

/// The output's DT_NEEDED entries.
pub(super) fn needed<'t, 'a>(table: &'t Table<'_, 'a>, entries: &[Entry], imports: &Users) -> Vec<&'t Offered<'a>> {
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
    table.libraries.iter().enumerate().filter(is_kept).map(|(_, loaded)| &loaded.offered).collect()
}

fn hosts_on_line(entries: &[Entry]) -> Result<HashMap<ModuleId, PathBuf>, InputError> {
    let mut hosts = HashMap::new();
    for entry in flat(entries).into_iter().rev() {
        if let Entry::Library(offered) = entry {
            hosts.extend(
                ModuleIds::of(&offered.library.unit)?
                    .hosted
                    .into_iter()
                    .map(|id| (id, offered.library.path().to_owned())),
            );
        }
    }
    Ok(hosts)
}
