//! One run of nvlink, for one real target: take images, merge, drop dead code, report.

mod job;
mod merging;
mod report;

use nvar_formats::cuda::Target;

pub(super) use self::job::Job;
use self::merging::{Run, Runtime};
use super::merge::Table;
use super::selection::Selector;
use super::store::Object;
use crate::{DeviceLink, DeviceNeed, Doubt, Fault, Kept, Warning, parallel};

const FEWEST_MODULES_FOR_THREADS: usize = 64;

impl Job<'_> {
    /// Gives the undefined symbols of all targets, and adds all else to `link`.
    pub(super) fn run_all(&self, targets: &[Target], link: &mut DeviceLink) -> Vec<(DeviceNeed, Option<Kept>)> {
        let is_large = self.inputs.entries.len() >= FEWEST_MODULES_FOR_THREADS;
        let mut undefined = Vec::new();
        for (needs, own) in parallel::map(targets.to_vec(), is_large, |target| self.run(target, link)) {
            undefined.extend(needs);
            for (fault, targets) in own.faults {
                link.add_fault(fault, targets.first().copied());
            }
            for (lost, targets) in own.lost {
                link.add_loss(lost, targets.first().copied());
            }
            link.doubts.extend(own.doubts);
            link.runtime_lacks.extend(own.runtime_lacks);
            link.has_lto |= own.has_lto;
            link.keeps_runtime = own.keeps_runtime;
        }
        undefined
    }

    /// `listed` has what is wrong with the inputs. The link that it gives has only what this run meets.
    fn run(&self, target: Target, listed: &DeviceLink) -> (Vec<(DeviceNeed, Option<Kept>)>, DeviceLink) {
        let mut link = DeviceLink::new(listed.toolchain, listed.machine);
        let mut run = Run {
            job: self,
            selector: Selector { release: self.release, target, lto: self.request.switches.lto },
            table: Table::new(self.release.rules, target, self.inputs.objects().map(Object::most_symbols).sum()),
            has_stopped: listed.faults.keys().any(is_fatal),
            is_blind: listed.doubts.iter().any(|doubt| matches!(doubt, Doubt::Input(_))),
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
fn is_fatal(fault: &Fault) -> bool {
    matches!(
        fault,
        Fault::Unusable(_) | Fault::ThinMember(_) | Fault::NoNvvm(_) | Fault::Warning(Warning::SkippedLibrary { .. })
    )
}
