//! The start of a run: each module's image is taken and merged, in the order of the inputs.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;

use nvar_formats::cuda::DeviceCode;
use nvar_gpu::images;
use nvar_input::{Location, Unknown};

use super::job::Job;
use crate::nvlink::inputs::Entry;
use crate::nvlink::limits::constant_memory;
use crate::nvlink::merge::Table;
use crate::nvlink::selection::{Selection, Selector};
use crate::nvlink::store::Object;
use crate::{DeviceLink, DeviceLinkError, SkippedInput, Warning};

pub(super) enum Runtime {
    NotMet,
    Dropped(Location),
    /// With the first module that came after it.
    Linked(Location, Option<Location>),
}

pub(super) struct Run<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) selector: Selector<'a>,
    pub(super) table: Table<'a>,
    pub(super) link: &'a mut DeviceLink,
    /// nvlink will not get as far as undefined references.
    pub(super) has_stopped: bool,
    /// Some module's symbols are not known.
    pub(super) is_blind: bool,
    /// nvlink forgets `-Werror` once it has compiled PTX.
    pub(super) warnings_are_errors: bool,
    pub(super) runtime: Runtime,
    pub(super) has_met_module: bool,
    pub(super) lto_modules: usize,
    pub(super) ordinary_modules: usize,
}

impl<'a> Run<'a> {
    pub(super) fn take(&mut self, entry: &'a Entry) -> ControlFlow<()> {
        match entry {
            Entry::Object(object) if object.module.is_some() => return self.take_module(object),
            Entry::AssumedRuntime => self.assume_runtime(),
            Entry::Object(_) | Entry::AssumedLibrary(_) => {}
        }
        Continue(())
    }

    fn take_module(&mut self, object: &'a Object) -> ControlFlow<()> {
        let has_image = self.selector.has_image(object);
        if object.is_device_runtime {
            let is_kept = self.keeps_runtime(&object.location, has_image);
            // nvlink reads the runtime before it drops it, unless the runtime leads.
            let is_read = self.job.has_foreign_runtime && !matches!(self.runtime, Runtime::NotMet);
            let too_new = is_read.then(|| self.selector.too_new(object)).flatten();
            if too_new.map(|error| self.fail(error)).is_some() || !is_kept {
                return Continue(());
            }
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
            Selection::Fatal(error) => {
                self.fail(error);
                return Continue(());
            }
            Selection::Doubtful(unknown) => {
                self.link.unknowns.insert(unknown);
                (None, false)
            }
            Selection::Cubin(code) => (Some(code), false),
            Selection::Ptx(code) => {
                self.warnings_are_errors = false;
                constant_memory::check_ptx(&object.location, code).into_iter().for_each(|error| self.fail(error));
                (Some(code), false)
            }
            Selection::Lto(sibling) => {
                self.link.unknowns.extend(
                    sibling
                        .is_none()
                        .then(|| Unknown::OpaqueImage { location: object.location.clone(), might_define: Vec::new() }),
                );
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
                Runtime::Linked(_, follower) => drop(follower.get_or_insert_with(|| object.location.clone())),
                Runtime::Dropped(runtime) => {
                    let error =
                        DeviceLinkError::AfterRuntime { runtime: runtime.clone(), module: object.location.clone() };
                    self.fail(error);
                    return Break(());
                }
            }
        }
        let clashes = code.map(|code| self.table.merge(object, code, is_lto)).unwrap_or_default();
        let goes_on = clashes.is_empty();
        clashes.into_iter().for_each(|clash| self.fail(DeviceLinkError::Clash(Box::new(clash))));
        if goes_on { Continue(()) } else { Break(()) }
    }

    fn skip(&mut self, object: &Object) {
        let own_targets = images::own_targets(object.labels()).into_iter().map(Into::into).collect();
        let lost = SkippedInput::NoImage { location: object.location.clone(), own_targets, may_have_kernels: true };
        self.link.add_skipped(lost, Some(self.selector.target.into()));
        if let Some(error) = self.job.missing_image_error(object).filter(|_| self.warnings_are_errors) {
            self.link.add_error(error, Some(self.selector.target.into()));
            // With `-w` too, it is an error after which nvlink goes on.
            self.has_stopped |= !self.job.request.switches.no_warnings;
        }
    }

    /// Any function that is undefined so far keeps it, be that one of its own or not.
    pub(super) fn keeps_runtime(&mut self, location: &Location, has_image: bool) -> bool {
        if !has_image {
            self.link.runtime_lacks.push(self.selector.target.into());
            return false;
        }
        let is_kept =
            self.job.request.switches.keep_system_libraries || self.is_blind || self.table.has_undefined_function();
        if is_kept {
            self.runtime = Runtime::Linked(location.clone(), None);
        } else if self.has_met_module || location.member.is_none() || !self.job.release.rules.runtime_may_lead {
            self.runtime = Runtime::Dropped(location.clone());
        }
        is_kept
    }

    /// The real one has a cubin for every target but the isolated ones.
    pub(super) fn assume_runtime(&mut self) {
        let has_image = !self.job.release.rules.isolated_targets.contains(&self.selector.target.number);
        self.keeps_runtime(&Location::member(Path::new("libcudadevrt.a"), b"cuda_device_runtime.o"), has_image);
    }

    pub(super) fn check_lto(&mut self) {
        let switches = &self.job.request.switches;
        if switches.lto && self.lto_modules == 0 && !self.is_blind && self.warnings_are_errors {
            self.fail(DeviceLinkError::Warning(Warning::NoLtoInput));
        }
        if self.lto_modules == 0 || self.ordinary_modules > 0 || switches.keep_system_libraries {
            return;
        }
        match &self.runtime {
            Runtime::NotMet => self.fail(DeviceLinkError::LtoWithoutRuntime),
            Runtime::Linked(runtime, Some(module)) => {
                self.fail(DeviceLinkError::AfterRuntime { runtime: runtime.clone(), module: module.clone() })
            }
            Runtime::Linked(_, None) | Runtime::Dropped(_) => {}
        }
    }

    fn fail(&mut self, error: DeviceLinkError) {
        self.has_stopped = true;
        self.link.add_error(error, Some(self.selector.target.into()));
    }
}
