//! One run of nvlink, for one real target: take images, merge, drop dead code, report.

mod job;
mod merging;
mod report;

use nvar_formats::cuda::Target;
use nvar_input::Unknown;
use nvar_input::map_if_large;

pub(super) use self::job::Job;
use self::merging::{Run, Runtime};
use super::merge::Table;
use super::selection::Selector;
use super::store::Object;
use crate::{DeviceLink, DeviceLinkError, Warning};
use nvar_input::{Kept, UndefinedDeviceSymbol};

const MIN_MODULES_FOR_THREADS: usize = 64;

impl Job<'_> {
    /// Gives the undefined symbols of all targets, and adds all else to `link`.
    pub(super) fn run_all(
        &self,
        targets: &[Target],
        link: &mut DeviceLink,
    ) -> Vec<(UndefinedDeviceSymbol, Option<Kept>)> {
        let is_large = self.inputs.entries.len() >= MIN_MODULES_FOR_THREADS;
        let mut undefined = Vec::new();
        for (needs, own) in map_if_large(targets, is_large, |&target| self.run(target, link)) {
            undefined.extend(needs);
            for (error, targets) in own.errors {
                link.add_error(error, targets.first().copied());
            }
            for (lost, targets) in own.lost {
                link.add_skipped(lost, targets.first().copied());
            }
            link.unknowns.extend(own.unknowns);
            link.runtime_lacks.extend(own.runtime_lacks);
            link.has_lto |= own.has_lto;
            link.keeps_runtime = own.keeps_runtime;
        }
        undefined
    }

    /// `listed` has what is wrong with the inputs. The link that it gives has only what this run meets.
    fn run(&self, target: Target, listed: &DeviceLink) -> (Vec<(UndefinedDeviceSymbol, Option<Kept>)>, DeviceLink) {
        let mut link = DeviceLink::new(listed.toolchain, listed.machine);
        let mut run = Run {
            job: self,
            selector: Selector { release: self.release, target, lto: self.request.switches.lto },
            table: Table::new(self.release.rules, target, self.inputs.objects().map(Object::most_symbols).sum()),
            has_stopped: listed.errors.keys().any(is_fatal),
            is_blind: listed.unknowns.iter().any(|unknown| matches!(unknown, Unknown::Input(_))),
            warnings_are_errors: self.warnings_are_errors(),
            runtime: Runtime::NotMet,
            has_met_module: false,
            lto_modules: 0,
            ordinary_modules: 0,
            link: &mut link,
        };
        if self.inputs.entries.iter().try_for_each(|entry| run.take(entry)).is_continue() {
            run.check_lto();
        }
        run.link.keeps_runtime = matches!(run.runtime, Runtime::Linked(..));
        let needs = Some(run).filter(|run| !run.has_stopped).map(Run::report);
        (needs.unwrap_or_default(), link)
    }
}

/// Whether nvlink meets it as it lists its inputs, and ends there.
fn is_fatal(error: &DeviceLinkError) -> bool {
    matches!(
        error,
        DeviceLinkError::Unusable(_)
            | DeviceLinkError::ThinMember(_)
            | DeviceLinkError::NoNvvm(_)
            | DeviceLinkError::Warning(Warning::SkippedLibrary { .. })
    )
}
