//! Trials for the undefined symbols of OpenMP and OpenACC code that no added library of the user's would define.

use bstr::BString;
use nvar_formats::{IndexSet, OffloadKind};
use nvar_input::{Role, UndefinedDeviceSymbol, path_bytes};
use nvar_link::{DeviceLink, Edit, Toolchain};

use super::{FixSearch, Trial};
use crate::file_name;
use crate::outcome::Outcome;
use crate::search::Found;
use crate::wording::{for_offload_compiler, shell_arg, target_flags_for};

impl FixSearch<'_> {
    /// Adds the options that link the device's own libraries: clang's runtime, or the optional ones of GCC.
    pub(super) fn with_device_libraries(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        unresolved: &[UndefinedDeviceSymbol],
    ) -> Option<Trial> {
        let libraries = unresolved.iter().filter_map(|undefined| link.device_libraries.get(&undefined.symbol));
        let mut options = IndexSet::from_iter(libraries.map(|name| for_offload_compiler(link, &format!("-l{name}"))));
        if matches!(link.toolchain, Toolchain::Clang(_))
            && unresolved.iter().any(|each| each.symbol.is_of_openmp_device_runtime())
        {
            let flags = link.runtime_lacks.iter().map(|&target| target_flags_for(Some(OffloadKind::OpenMp), &[target]));
            options.extend(link.runtime_lacks.first().map(|_| "-fopenmp".to_owned()).into_iter().chain(flags));
        }
        self.with_options(trial, options)
    }

    /// Adds those of these options that the command lacks. They count as libraries, for `nvar libs`.
    pub(super) fn with_options(&self, trial: &Trial, options: impl IntoIterator<Item = String>) -> Option<Trial> {
        let options =
            Vec::from_iter(options.into_iter().filter(|option| !trial.command.has_arg(option)).map(BString::from));
        if options.is_empty() {
            return None;
        }
        let args = [&trial.args[..], &options].concat();
        Some(Trial {
            command: trial.command.edited(&[Edit::Insert(None, options)], self.simulator.system()),
            args,
            ..trial.clone()
        })
    }

    /// GCC's device link gets a member only if the host link extracts it. This puts the archive where that happens:
    /// before a shared library that has the symbol too, or else after all inputs.
    pub(super) fn with_member_taken(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        outcome: &Outcome,
        found: &Found,
    ) -> Option<Trial> {
        outcome.device.iter().filter(|_| matches!(link.toolchain, Toolchain::Gcc(_))).find_map(|undefined| {
            let definitions = found.device.get(&undefined.symbol)?.iter().filter(|each| each.targets.is_empty());
            let archives = definitions.map(|each| &each.source).filter(|source| source.role == Role::Member);
            let archive = archives.min_by_key(|source| !source.is_part_of(outcome))?;
            let mut on_host = found.host.get(&undefined.symbol).into_iter().flatten().map(|each| &each.source);
            let shared = on_host.find(|source| source.role == Role::SharedLibrary && source.is_part_of(outcome));
            let (file, args) = (&archive.location.file, vec![path_bytes(&archive.location.file).into()]);
            let (place, edit) = match shared.map(|shared| &shared.location.file) {
                Some(shared) => {
                    (format!("before {}", file_name(shared)), Edit::InsertBefore(link.argument_of(shared)?, args))
                }
                None if archive.is_part_of(outcome) => ("again".to_owned(), Edit::AddInputs(args)),
                None => return None,
            };
            let step = format!("add {} {place}", shell_arg(file.display()));
            if trial.steps.contains(&step) { None } else { self.change(trial, step, &[edit]) }
        })
    }
}
