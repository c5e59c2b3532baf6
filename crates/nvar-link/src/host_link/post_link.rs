//! Simulates the load and the launch of a link's output, to find the errors that a passing link leaves for run time.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::{IndexSet, hip};
use nvar_gpu::ModuleIds;
use nvar_input::known_libraries::KnownLibrary;
use nvar_input::{Flavour, InputError, UndefinedHostSymbol, directory_of, supplied};

use super::errors::References;
use super::exports::Exports;
use super::inputs::{LinkInput, SharedInput, shared_inputs};
use super::job::Job;
use super::outcome::HostLink;
use super::table::{Referenced, SymbolTable};
use super::undefined;
use crate::LoaderEnv;
use crate::launch::{self, Output};
use crate::loader::{Loader, Scope, expand_directory, unbound_symbols};

pub(super) fn check_load_and_launch(
    table: &SymbolTable,
    exports: &Exports,
    inputs: &[LinkInput],
    imports: &References,
    link: &mut HostLink,
) -> Result<(), InputError> {
    let job = table.job;
    let loader_env = likely_loader_env(job, link);
    let cache = loader_env.cache(job.store.files);
    let needed = Vec::from_iter(dt_needed(table, inputs, imports).iter().map(|library| &library.file.unit));
    let process = Loader::new(job.store.files, &loader_env, cache.as_deref()).load(job.machine, &needed, &[])?;
    link.indirect = process.binaries.iter().map(|binary| binary.unit.location.file.clone()).collect();
    if !process.has_all_modules() {
        return Ok(());
    }
    let scope = Scope::new(&process)?;
    let is_exported = |text: &[u8]| table.find(text).is_some_and(|id| exports.is_exported(table.name(id), &table[id]));
    link.deferred = undefined_at_load(table, imports, &scope, process.missing.is_empty(), is_exported)?;

    // The loader binds the output's references to what it imports, and to its own preemptible symbols.
    let looks_up = |text: &[u8]| {
        let Some(id) = table.find(text) else { return false };
        if table[id].is_defined_in_output() {
            exports.is_preemptible(table.name(id), &table[id])
        } else {
            table[id].by_object != Referenced::No
        }
    };
    let output = Output {
        path: job.request.output_path(),
        objects: table.objects.iter().map(|object| &object.file.unit).collect(),
        exports: &is_exported,
        looks_up: &looks_up,
    };
    // If a registration symbol is undefined, the library that defines it at run time may bring a constructor too.
    if !link.deferred.iter().any(|undefined| undefined.symbol.is_of_registration()) {
        link.launch = launch::simulate(&scope, Some(&output), job.launcher)?;
    }
    if link.launch.missing_host_code().next().is_some() {
        link.launch.dropped_libraries = libraries_by_module(inputs)?;
    }
    Ok(())
}

/// Returns the symbols that the loader will not resolve, as far as this link is responsible for them.
fn undefined_at_load(
    table: &SymbolTable,
    imports: &References,
    scope: &Scope,
    found_all_libraries: bool,
    is_exported: impl Fn(&[u8]) -> bool,
) -> Result<Vec<UndefinedHostSymbol>, InputError> {
    let job = table.job;
    let expects_all_defined =
        job.request.kind.is_program() && job.checks_objects() && job.request.checks_libraries != Some(false);
    let is_reported = |name: &[u8]| {
        let is_of_gpu = || supplied::runtime_library(name).is_some() || KnownLibrary::is_driver_symbol(name);
        ModuleSymbol::parse(name).is_some()
            || hip::is_device_link_symbol(name)
            || found_all_libraries && (expects_all_defined || is_of_gpu())
    };
    let mut unresolved = References::default();
    for (&id, referrers) in imports {
        let name = table.name(id);
        if is_reported(name.text) && !scope.defines(name.text, name.version)? {
            unresolved.insert(id, referrers.clone());
        }
    }
    let mut symbols = undefined::describe(table, &unresolved);
    symbols.extend(unbound_symbols(scope, |name| is_exported(name) || !is_reported(name))?);
    Ok(symbols)
}

/// Where the output will run is not known, so the loader is assumed to find the libraries that the link can see.
fn likely_loader_env(job: &Job, link: &HostLink) -> LoaderEnv {
    let request = job.request;
    let origin = request.output.as_deref().map_or(".".as_ref(), directory_of);
    let mut fallback = IndexSet::default();
    for list in request.rpath.iter().chain(&request.rpath_link).chain(&job.variable("LD_LIBRARY_PATH")) {
        fallback.extend(list.split_str(":").flat_map(|directory| expand_directory(directory, origin, job.machine)));
    }
    fallback.extend(request.directories.iter().cloned());
    fallback.extend(link.inputs.iter().map(|input| directory_of(&input.path).to_owned()));
    LoaderEnv {
        fallback: Arc::new(fallback.into_iter().collect()),
        sysroot: request.sysroot.clone(),
        ..LoaderEnv::default()
    }
}

/// Returns the libraries that get a DT_NEEDED entry in the output.
pub(super) fn dt_needed<'t, 'a>(
    table: &'t SymbolTable<'_, 'a>,
    inputs: &[LinkInput],
    imports: &References,
) -> Vec<&'t SharedInput<'a>> {
    let flavour = table.job.flavour;
    // In lld, a reference from a section that `--gc-sections` discards does not keep a library.
    let counts_dead_code = flavour != Flavour::Lld || !table.job.request.gc_sections;
    let mut used = HashSet::new();
    for (id, _, global) in table.symbols_with_ids() {
        if let Some(definition) = global.in_library
            && !global.is_defined_in_output()
            && (global.is_root
                || imports.contains_key(&id)
                || counts_dead_code && global.by_object == Referenced::Strongly)
        {
            used.insert(definition.file);
        }
    }
    let not_as_needed: HashSet<_> =
        shared_inputs(inputs).filter(|library| !library.as_needed).map(|library| &library.name).collect();
    let kept = table.libraries_with_ids().filter(|(id, library)| match flavour {
        // GNU ld has applied `--as-needed` during symbol resolution.
        Flavour::Gnu => !library.is_indirect,
        Flavour::Mold => !library.input.as_needed || used.contains(id),
        Flavour::Gold | Flavour::Lld => not_as_needed.contains(&library.input.name) || used.contains(id),
    });
    kept.map(|(_, library)| &library.input).collect()
}

/// Maps each CUDA module to the first shared library on the command line that has its host code.
fn libraries_by_module(inputs: &[LinkInput]) -> Result<HashMap<ModuleId, PathBuf>, InputError> {
    let mut libraries = HashMap::new();
    for library in shared_inputs(inputs).rev() {
        for module in ModuleIds::of(&library.file.unit)?.hosted {
            libraries.insert(module, library.file.path().to_owned());
        }
    }
    Ok(libraries)
}
