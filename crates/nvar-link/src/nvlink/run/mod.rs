//! One run of nvlink, for one real target: take images, merge, drop dead code, report.

mod report;

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;

use nvar_formats::cuda::{DeviceCode, Target};

use crate::nvlink::host_lists::HostUse;
use crate::nvlink::inputs::{Entry, Inputs};
use crate::nvlink::limits::constant_memory;

use crate::command::Request;
use crate::nvlink::merge::Table;
use crate::nvlink::registration::Covered;
use crate::nvlink::selection::{Selection, Selector};
use crate::nvlink::store::Object;
use crate::nvlink::{DeviceLink, Doubt, Fault, Kept, Lost, Release, Warning};

use crate::{DeviceNeed, Place, images, parallel};

const FEWEST_MODULES_FOR_THREADS: usize = 64;

/// What the runs of one command have in common.
pub(super) struct Job<'a> {
    pub(super) release: &'a Release,
    pub(super) request: &'a Request,
    pub(super) inputs: &'a Inputs,
    pub(super) covered: Covered<'a>,
    pub(super) host: HostUse,
}

impl Job<'_> {
    pub(super) fn warnings_are_errors(&self) -> bool {
        let switches = &self.request.switches;
        switches.warnings_are_errors && !(switches.no_warnings && self.release.rules.silence_beats_errors)
    }

    /// nvlink warns of an object, and says nothing of a member.
    pub(super) fn missing_image_error(&self, object: &Object) -> Option<Fault> {
        let is_warned_of = object.place.member.is_none() && !self.request.switches.no_target_warning;
        (is_warned_of && self.warnings_are_errors()).then(|| Fault::Warning(Warning::NoImage(object.place.clone())))
    }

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

enum Runtime {
    NotMet,
    Dropped(Place),
    /// With the first module that came after it.
    Linked(Place, Option<Place>),
}

struct Run<'a> {
    job: &'a Job<'a>,
    selector: Selector<'a>,
    table: Table<'a>,
    link: &'a mut DeviceLink,
    /// nvlink will not get as far as undefined references.
    has_stopped: bool,
    /// Some module's symbols are not known.
    is_blind: bool,
    /// nvlink forgets `-Werror` once it has compiled PTX.
    warnings_are_errors: bool,
    runtime: Runtime,
    has_met_module: bool,
    lto_modules: usize,
    ordinary_modules: usize,
}

impl<'a> Run<'a> {
    fn take(&mut self, entry: &'a Entry) -> ControlFlow<()> {
        match entry {
            Entry::Object(object) if object.module.is_some() => return self.take_module(object),
            Entry::AssumedRuntime => self.assume_runtime(),
            Entry::Object(_) | Entry::AssumedLibrary(_) => {}
        }
        Continue(())
    }

    fn take_module(&mut self, object: &'a Object) -> ControlFlow<()> {
        let has_image = self.selector.has_image(object);
        if object.is_device_runtime && !self.keeps_runtime(&object.place, has_image) {
            return Continue(());
        }
        self.has_met_module = true;
        if self.job.covered.has(object) {
            return Continue(());
        }
        let (code, is_lto) = match self.selector.select(object) {
            Selection::Nothing => {
                self.skip(object);
                return Continue(());
            }
            Selection::Fatal(fault) => {
                self.fail(fault);
                return Continue(());
            }
            Selection::Doubtful(doubt) => {
                self.link.doubts.insert(doubt);
                (None, false)
            }
            Selection::Cubin(code) => (Some(code), false),
            Selection::Ptx(code) => {
                self.warnings_are_errors = false;
                constant_memory::check_ptx(&object.place, code).into_iter().for_each(|fault| self.fail(fault));
                (Some(code), false)
            }
            Selection::Lto(sibling) => {
                self.link.doubts.extend(sibling.is_none().then(|| Doubt::Opaque(object.place.clone())));
                (sibling, true)
            }
        };
        self.is_blind |= code.is_none();
        self.merge(object, code, is_lto)
    }

    fn merge(&mut self, object: &'a Object, code: Option<&'a DeviceCode>, is_lto: bool) -> ControlFlow<()> {
        if !object.is_device_runtime {
            *(if is_lto { &mut self.lto_modules } else { &mut self.ordinary_modules }) += 1;
            match &mut self.runtime {
                Runtime::NotMet => {}
                Runtime::Linked(_, follower) => drop(follower.get_or_insert_with(|| object.place.clone())),
                Runtime::Dropped(runtime) => {
                    let fault = Fault::AfterRuntime { runtime: runtime.clone(), module: object.place.clone() };
                    self.fail(fault);
                    return Break(());
                }
            }
        }
        let clashes = code.map(|code| self.table.merge(object, code, is_lto)).unwrap_or_default();
        let goes_on = clashes.is_empty();
        clashes.into_iter().for_each(|clash| self.fail(Fault::Clash(Box::new(clash))));
        if goes_on { Continue(()) } else { Break(()) }
    }

    fn skip(&mut self, object: &Object) {
        let own_targets = images::own_targets(object.labels()).into_iter().map(Into::into).collect();
        let lost = Lost::NoImage { place: object.place.clone(), own_targets, may_have_kernels: true };
        self.link.add_loss(lost, Some(self.selector.target.into()));
        if let Some(fault) = self.job.missing_image_error(object).filter(|_| self.warnings_are_errors) {
            self.link.add_fault(fault, Some(self.selector.target.into()));
            // With `-w` too, it is an error after which nvlink goes on.
            self.has_stopped |= !self.job.request.switches.no_warnings;
        }
    }

    /// Any function that is undefined so far keeps it, be that one of its own or not.
    fn keeps_runtime(&mut self, place: &Place, has_image: bool) -> bool {
        if !has_image {
            self.link.runtime_lacks.push(self.selector.target.into());
            return false;
        }
        let is_kept =
            self.job.request.switches.keep_system_libraries || self.is_blind || self.table.has_undefined_function();
        if is_kept {
            self.runtime = Runtime::Linked(place.clone(), None);
        } else if self.has_met_module || place.member.is_none() || !self.job.release.rules.runtime_may_lead {
            self.runtime = Runtime::Dropped(place.clone());
        }
        is_kept
    }

    /// The real one has a cubin for every target but the isolated ones.
    fn assume_runtime(&mut self) {
        let has_image = !self.job.release.rules.isolated_targets.contains(&self.selector.target.number);
        self.keeps_runtime(&Place::member(Path::new("libcudadevrt.a"), b"cuda_device_runtime.o"), has_image);
    }

    fn check_lto(&mut self) {
        let switches = &self.job.request.switches;
        if switches.lto && self.lto_modules == 0 && !self.is_blind && self.warnings_are_errors {
            self.fail(Fault::Warning(Warning::NoLtoInput));
        }
        if self.lto_modules == 0 || self.ordinary_modules > 0 || switches.keep_system_libraries {
            return;
        }
        match &self.runtime {
            Runtime::NotMet => self.fail(Fault::LtoWithoutRuntime),
            Runtime::Linked(runtime, Some(module)) => {
                self.fail(Fault::AfterRuntime { runtime: runtime.clone(), module: module.clone() })
            }
            Runtime::Linked(_, None) | Runtime::Dropped(_) => {}
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.has_stopped = true;
        self.link.add_fault(fault, Some(self.selector.target.into()));
    }
}
