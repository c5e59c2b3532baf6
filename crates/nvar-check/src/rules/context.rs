//! The inputs of the rules, and the lookups that several rules share.

use std::path::{Path, PathBuf};

use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_input::{Symbol, UndefinedHostSymbol, conventions};
use nvar_link::{DeviceLink, HostLink};

use crate::outcome::Outcome;
use crate::search::{FileWithModules, Found, HostDefinition, ReleaseArea, Source};
use crate::wording::{host_library_flag, is_prebuilt, library_name, source_file};
use crate::{Code, Finding, FixedCommand, Subject, file_name};

/// An undefined `__cudaRegisterLinkedBinary` or `__fatbinwrap` symbol, with the id of its module.
pub(super) type UndefinedModule<'a> = (&'a UndefinedHostSymbol, ModuleId);

/// What a rule reads: the undefined symbols, what the search found, and the simulated link if there is one.
pub(crate) struct Context<'a> {
    pub(crate) outcome: &'a Outcome,
    pub(super) found: &'a Found,
    pub(super) areas: &'a [ReleaseArea],
    /// The device link, if a command was checked.
    pub(super) link: Option<&'a DeviceLink>,
    pub(super) host_link: Option<&'a HostLink>,
    pub(super) fix: Option<&'a FixedCommand>,
}

impl<'a> Context<'a> {
    pub(crate) fn bare(outcome: &'a Outcome, found: &'a Found) -> Self {
        Self { outcome, found, areas: &[], link: None, host_link: None, fix: None }
    }

    /// Returns whether linking a file that defines the symbol would also make the module's kernels launch. A
    /// device-only copy would not, since it has no constructor. Nor would a library with its own copy of the module,
    /// since its device link registers that copy.
    pub(crate) fn is_valid_definer(&self, undef: &UndefinedHostSymbol, file: &Path) -> bool {
        let Some(symbol) = undef.symbol.as_module_symbol() else {
            // Another binary's `__hip_fatbin` holds that binary's device code, not this module's.
            return !undef.symbol.is_of_hip_device_link() && !self.needs_openmp_link(undef);
        };
        let mut hosts = self
            .files_with_module(symbol.id())
            .filter(|module_file| module_file.source.location.file == file && module_file.hosted.contains(symbol.id()));
        match symbol {
            ModuleSymbol::Register(_) => !hosts.any(|module_file| module_file.source.role.is_linked()),
            ModuleSymbol::Wrapper(_) => hosts.next().is_some(),
        }
    }

    /// Whether the symbol is undefined for lack of OpenMP's device link. The output of that link calls
    /// `__tgt_register_lib`, so if that is undefined too, only the library is missing.
    pub(super) fn needs_openmp_link(&self, undef: &UndefinedHostSymbol) -> bool {
        undef.symbol.is_of_openmp_offloading()
            && !self.outcome.host.iter().any(|other| other.symbol.as_bytes() == b"__tgt_register_lib")
            && !self.outcome.files.values().any(|file| file_name(file).starts_with("libomptarget"))
    }

    pub(super) fn host_definitions(&self, symbol: &Symbol) -> impl Iterator<Item = &'a HostDefinition> + use<'a> {
        let outcome = self.outcome;
        self.found.host.get(symbol).into_iter().flatten().filter(move |definition| definition.source.fits(outcome))
    }

    /// Returns the definitions that would resolve the symbol if they were linked.
    pub(crate) fn usable_definitions(
        &self,
        undef: &'a UndefinedHostSymbol,
    ) -> impl Iterator<Item = &'a HostDefinition> + use<'a> {
        // Several system libraries have a `main` by accident or as a default. One that is meant to supply it says so in
        // its name, as libgtest_main.a does.
        let is_stray_main = |file: &Path| {
            undef.symbol.as_bytes() == b"main" && is_prebuilt(file) && !file_name(file).to_lowercase().contains("main")
        };
        self.host_definitions(&undef.symbol).filter(move |definition| {
            definition.satisfies.contains(&undef.version) && !is_stray_main(&definition.source.location.file)
        })
    }

    /// Returns the files that contain or device-link a module.
    pub(super) fn files_with_module(&self, id: &ModuleId) -> impl Iterator<Item = &'a FileWithModules> + use<'a> {
        let outcome = self.outcome;
        self.found.files_with_module(id).filter(move |module_file| module_file.source.fits(outcome))
    }

    /// Returns the inputs that define the symbol and do not export it. Only module symbols and kernels count, since any
    /// other local symbol may have the same name by coincidence.
    pub(crate) fn hiding_inputs(&self, undef: &UndefinedHostSymbol) -> Vec<&'a Source> {
        let is_unique =
            |definition: &HostDefinition| definition.is_device_shadow || undef.symbol.as_module_symbol().is_some();
        let hidden =
            self.host_definitions(&undef.symbol).filter(|definition| !definition.is_exported && is_unique(definition));
        hidden.map(|definition| &definition.source).filter(|source| source.is_part_of(self.outcome)).collect()
    }

    /// Returns whether a file has the module's host code, and not just a copy of its device code.
    pub(super) fn hosts(&self, real_path: &Path, id: &ModuleId) -> bool {
        self.files_with_module(id)
            .any(|module_file| module_file.source.real_path == real_path && module_file.hosted.contains(id))
    }

    pub(super) fn subject(&self, undef: &'a UndefinedHostSymbol) -> Subject {
        let wrapped = undef.symbol.as_module_symbol().and_then(ModuleSymbol::wrapped);
        // A device-only copy defines `__fatbinwrap` too, but linking it does not fix the error.
        let has_host_code = |definition: &&HostDefinition| {
            wrapped.as_ref().is_none_or(|id| self.hosts(&definition.source.real_path, id))
        };
        let locations = self
            .host_definitions(&undef.symbol)
            .filter(has_host_code)
            .map(|definition| definition.source.location.clone());
        Subject::of_host(undef, source_file(undef), locations.collect())
    }

    pub(super) fn finding(
        &self,
        code: Code,
        cause: String,
        undefs: impl IntoIterator<Item = &'a UndefinedHostSymbol>,
    ) -> Finding {
        Finding::new(code, self.outcome.stage, cause, undefs.into_iter().map(|undef| self.subject(undef)).collect())
    }

    /// Returns the input or loaded library that has this file's name, and is used instead of it.
    pub(crate) fn namesake(&self, source: &Source) -> Option<&'a PathBuf> {
        first_library_named_like(self.outcome.files.values(), &source.location.file)
            .filter(|_| !source.is_part_of(self.outcome))
    }

    /// Returns `-lX` for `libX_nv.a` or `libX_rocm.a`, but only if the search found that host library.
    pub(super) fn existing_host_library(&self, archive: &Path) -> Option<String> {
        let name = conventions::host_library_name(library_name(archive)?)?;
        let exists = self.found.files.iter().any(|file| library_name(file) == Some(name));
        if exists { host_library_flag(archive) } else { None }
    }

    /// Returns notes on a file that a fix names: its SCRAM area, and any file of the same name that `-l` finds first.
    pub(super) fn notes_on_file(&self, file: &Path) -> Vec<String> {
        let name = file_name(file);
        let first = first_library_named_like(&self.found.files, file).filter(|&first| first != file);
        let shadow = first.map(|first| {
            // The copy in an earlier SCRAM area is somebody's newer work.
            let is_in_area = self.areas.iter().any(|area| first.starts_with(&area.root));
            let advice = if is_in_area { ", so it needs the definition too" } else { ": replace or remove it" };
            format!("{} comes earlier in the search order and would be used instead{advice}", first.display())
        });
        let area = self.areas.iter().find(|area| file.starts_with(&area.root)).map(|area| match area.variable {
            conventions::FULL_RELEASE_VARIABLE if first.is_none() => {
                format!("only the full release has {name}; the patch release did not rebuild it")
            }
            variable => format!("this {name} is in ${variable}"),
        });
        area.into_iter().chain(shadow).collect()
    }
}

/// Returns the first library with this file's name. Libraries are found by name, so one can shadow another. Objects are
/// given by path, and many directories have a `util.o`.
fn first_library_named_like<'a>(files: impl IntoIterator<Item = &'a PathBuf>, file: &Path) -> Option<&'a PathBuf> {
    let is_library =
        file.extension().is_some_and(|ending| ending == "a" || ending == "so") || file_name(file).contains(".so.");
    files.into_iter().find(|other| is_library && other.file_name() == file.file_name())
}

/// Removes and returns the symbols for which `select` returns a module.
pub(super) fn remove_module_symbols<'a>(
    undefs: &mut Vec<&'a UndefinedHostSymbol>,
    select: impl Fn(&'a UndefinedHostSymbol, ModuleSymbol) -> Option<ModuleId>,
) -> Vec<UndefinedModule<'a>> {
    let mut selected = Vec::new();
    undefs.retain(|&undef| {
        let Some(id) = undef.symbol.as_module_symbol().and_then(|symbol| select(undef, symbol)) else { return true };
        selected.push((undef, id));
        false
    });
    selected
}
