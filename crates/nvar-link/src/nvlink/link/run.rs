//! Simulates one run of nvlink: merges the modules in link order, and then checks the live code.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::sync::Arc;

use nvar_formats::cuda::{DeviceCode, Target};
use nvar_gpu::{Image, LtoChecks, Rules, images};
use nvar_input::{Location, Unknown, supplied};

use super::images::{Selection, Selector, opaque_image};
use super::liveness::{Liveness, LivenessOptions};
use super::symbols::SymbolTable;
use super::{Entry, LinkInput, Linker, Options, Output, limits};
use crate::device_link::Diagnostics;
use crate::{DeviceLinkError, SkippedInput, Warning};

/// Links for one target. With a `checkpoint`, the entries before it are not merged again.
pub(super) fn run(linker: &Linker, target: Target, checkpoint: Option<Checkpoint>) -> (Output, Option<Checkpoint>) {
    let job = linker.job;
    let (options, rules) = (&job.options, job.release.rules);
    let start = || Merged {
        table: Arc::new(SymbolTable::new(rules, target, linker.inputs().map(max_decoded_symbols).sum())),
        output: Output::default(),
        has_failed: job.has_fatal_input,
        has_unread_code: job.has_unread_input,
        warnings_are_fatal: options.warnings_are_fatal(rules),
        runtime: Runtime::NotSeen,
        has_seen_module: false,
        has_lto_module: false,
        has_ordinary_module: false,
    };
    let Checkpoint { entries: done, merged } = checkpoint.unwrap_or_else(|| Checkpoint { entries: 0, merged: start() });
    let mut run =
        Run { linker, options, rules, selector: Selector { release: &job.release, target, lto: options.lto }, merged };
    let (own, of_toolkit) = job.entries.split_at(job.own_inputs().count());
    let mut checkpoint = None;
    if own[done..].iter().try_for_each(|entry| run.add_entry(entry)).is_continue() {
        checkpoint = Some(Checkpoint { entries: own.len(), merged: run.merged.clone() });
        if of_toolkit.iter().try_for_each(|entry| run.add_entry(entry)).is_continue() {
            run.check_lto();
        }
    }
    run.merged.output.links_runtime = matches!(run.merged.runtime, Runtime::Linked { .. });
    if !run.merged.has_failed {
        run.check_live_code();
    }
    (run.merged.output, checkpoint)
}

/// A run that has merged the job's own inputs. A job that extends those can continue from here.
pub(crate) struct Checkpoint {
    entries: usize,
    merged: Merged,
}

/// Estimates an input's number of symbols from the images that are already decoded.
fn max_decoded_symbols(input: &LinkInput) -> usize {
    input.images().iter().filter_map(Image::decoded_code).map(|code| code.symbols.len()).max().unwrap_or(0)
}

/// What nvlink has done with the device runtime, `libcudadevrt.a`, so far.
#[derive(Clone)]
enum Runtime {
    NotSeen,
    Dropped(Location),
    Linked { location: Location, next_module: Option<Location> },
}

/// The state of one run.
struct Run<'a> {
    linker: &'a Linker<'a>,
    options: &'a Options,
    rules: &'a Rules,
    selector: Selector<'a>,
    merged: Merged,
}

/// What the entries so far have left.
#[derive(Clone)]
struct Merged {
    /// A checkpoint shares the table, which is copied only if the run then changes it.
    table: Arc<SymbolTable>,
    output: Output,
    /// Whether nvlink exits before it looks for undefined symbols.
    has_failed: bool,
    /// Whether the symbols of some module are unknown.
    has_unread_code: bool,
    /// Whether `-Werror` still applies. nvlink forgets the option once it has compiled PTX.
    warnings_are_fatal: bool,
    runtime: Runtime,
    has_seen_module: bool,
    /// The device runtime counts for neither this flag nor the next.
    has_lto_module: bool,
    has_ordinary_module: bool,
}

impl<'a> Run<'a> {
    /// Returns `Break` if nvlink reads no further input.
    fn add_entry(&mut self, entry: &'a Entry) -> ControlFlow<()> {
        match entry {
            Entry::Input(input) if input.module.is_some() => return self.add_module(input),
            Entry::Cubin(input, code) => {
                let release = self.selector.release;
                self.merged.has_seen_module = true;
                match code.toolkit.filter(|&required| release.is_known() && required > release.version) {
                    None => return self.merge(input, Some(code), false),
                    required => self.fail(DeviceLinkError::TooNew(input.location.clone(), required)),
                }
            }
            Entry::AssumedRuntime => {
                // The real library has a cubin for every target but the isolated ones.
                let has_image = !self.rules.isolated_targets.contains(&self.selector.target.number);
                self.add_runtime(&Location::member(Path::new("libcudadevrt.a"), b"cuda_device_runtime.o"), has_image);
            }
            Entry::Input(_) | Entry::AssumedLibrary(_) | Entry::Truncated(_) => {}
        }
        Continue(())
    }

    fn add_module(&mut self, input: &'a Arc<LinkInput>) -> ControlFlow<()> {
        if input.is_device_runtime {
            let is_linked = self.add_runtime(&input.location, self.selector.has_image(input));
            // nvlink reads the runtime's image before it drops the runtime, unless that precedes every module.
            if self.options.checks_runtime_version
                && !matches!(self.merged.runtime, Runtime::NotSeen)
                && let Some(error) = self.selector.too_new(input)
            {
                self.fail(error);
                return Continue(());
            }
            if !is_linked {
                return Continue(());
            }
        }
        self.merged.has_seen_module = true;
        if self.linker.linked_by(input).is_some() {
            return Continue(());
        }
        match self.selector.select(input) {
            Selection::Nothing => self.skip(input),
            Selection::Fatal(error) => self.fail(error),
            Selection::Unknown(unknown) => {
                self.merged.output.diagnostics.unknowns.push(unknown);
                self.merge(input, None, false)?;
            }
            Selection::Cubin(code) => self.merge(input, Some(code), false)?,
            Selection::Ptx(code) => {
                self.merged.warnings_are_fatal = false;
                if let Some(error) = limits::check_ptx_constants(&input.location, code) {
                    self.fail(error);
                }
                self.merge(input, Some(code), false)?;
            }
            Selection::Lto(code) => {
                if code.is_none() {
                    self.merged.output.diagnostics.unknowns.push(opaque_image(input));
                }
                self.merge(input, code, true)?;
            }
        }
        Continue(())
    }

    /// Adds a module's symbols to the table. `code` is `None` if nvar cannot read the image that nvlink selects.
    fn merge(&mut self, input: &'a Arc<LinkInput>, code: Option<&'a DeviceCode>, is_lto: bool) -> ControlFlow<()> {
        self.merged.has_unread_code |= code.is_none();
        if !input.is_device_runtime {
            self.merged.has_lto_module |= is_lto;
            self.merged.has_ordinary_module |= !is_lto;
            match &mut self.merged.runtime {
                Runtime::NotSeen => {}
                Runtime::Linked { next_module, .. } => {
                    next_module.get_or_insert_with(|| input.location.clone());
                }
                Runtime::Dropped(runtime) => {
                    let (runtime, module) = (runtime.clone(), input.location.clone());
                    self.fail(DeviceLinkError::AfterRuntime { runtime, module });
                    return Break(());
                }
            }
        }
        // The host symbols of unread LTO code are enough to find a duplicate definition.
        let code = code.or(input.host.definitions.as_ref().filter(|_| is_lto));
        let clashes =
            code.map(|code| Arc::make_mut(&mut self.merged.table).merge(input, code, is_lto)).unwrap_or_default();
        if clashes.is_empty() {
            return Continue(());
        }
        for clash in clashes {
            self.fail(DeviceLinkError::Clash(Box::new(clash)));
        }
        Break(())
    }

    /// Records that a module has no image for the target.
    fn skip(&mut self, input: &LinkInput) {
        let (diagnostics, location) = (&mut self.merged.output.diagnostics, input.location.clone());
        let own_targets = images::own_targets(input.labels()).into_iter().map(Into::into).collect();
        diagnostics.skipped.push(SkippedInput::NoImage { location, own_targets, may_have_kernels: true });
        if self.merged.warnings_are_fatal
            && let Some(error) = self.linker.no_image_error(input)
        {
            diagnostics.errors.push(error);
            // With both `-Werror` and `-w`, nvlink reports the error and continues.
            self.merged.has_failed |= !self.options.no_warnings;
        }
    }

    /// Returns whether nvlink links the device runtime. It does if any function is undefined at this point, even one
    /// that the runtime does not define.
    fn add_runtime(&mut self, location: &Location, has_image: bool) -> bool {
        if !has_image {
            self.merged.output.runtime_lacks.push(self.selector.target.into());
            return false;
        }
        let is_linked = self.options.keep_system_libraries
            || self.merged.has_unread_code
            || self.merged.table.has_undefined_function();
        if is_linked {
            self.merged.runtime = Runtime::Linked { location: location.clone(), next_module: None };
        } else if self.merged.has_seen_module || location.member.is_none() || !self.rules.runtime_may_lead {
            self.merged.runtime = Runtime::Dropped(location.clone());
        }
        is_linked
    }

    /// Checks that `-dlto` has LTO code to work on, and that a link of LTO code alone ends with the device runtime.
    fn check_lto(&mut self) {
        if self.options.lto
            && !self.merged.has_lto_module
            && !self.merged.has_unread_code
            && self.merged.warnings_are_fatal
        {
            self.fail(DeviceLinkError::Warning(Warning::NoLtoInput));
        }
        if !self.merged.has_lto_module || self.merged.has_ordinary_module || self.options.keep_system_libraries {
            return;
        }
        match &self.merged.runtime {
            Runtime::NotSeen if self.rules.lto >= LtoChecks::Runtime => self.fail(DeviceLinkError::LtoWithoutRuntime),
            Runtime::Linked { location, next_module: Some(module) } if self.rules.lto >= LtoChecks::Inputs => {
                self.fail(DeviceLinkError::AfterRuntime { runtime: location.clone(), module: module.clone() })
            }
            Runtime::NotSeen | Runtime::Linked { .. } | Runtime::Dropped(_) => {}
        }
    }

    /// Finds the undefined symbols and the exceeded limits, once all modules are merged.
    fn check_live_code(&mut self) {
        let (options, rules, target, entries) =
            (self.options, self.rules, self.selector.target, &self.linker.job.entries);
        let diagnostics = &mut self.merged.output.diagnostics;
        if self.merged.has_unread_code {
            return;
        }
        if self.merged.table.has_possible_clash {
            diagnostics.unknowns.push(Unknown::DeviceLto);
        }
        // A relocatable link drops nothing, and checks only the constants.
        if options.relocatable && rules.links_relocatably {
            return limits::check_constants(&self.merged.table, rules, None, diagnostics);
        }
        let has_unread_runtime =
            self.merged.output.links_runtime && entries.iter().any(|entry| matches!(entry, Entry::AssumedRuntime));
        if has_unread_runtime {
            Arc::make_mut(&mut self.merged.table).assume_runtime();
        }

        let (table, host) = (&*self.merged.table, &self.linker.host);
        let recursion_is_error =
            self.merged.warnings_are_fatal && !self.merged.has_lto_module && !options.no_stack_warning;
        let analyse = |with_contenders| {
            let options = LivenessOptions {
                is_debug: options.debug,
                keeps_address_taken_kernels: rules.keeps_address_taken_kernels,
                has_unread_runtime,
                with_contenders,
            };
            let liveness = Liveness::new(table, host, options);
            (liveness.undefined(), limits::check(&liveness, target, rules, recursion_is_error), liveness)
        };
        let (mut undefined, mut exceeded, liveness) = analyse(false);
        if table.symbols.iter().any(|symbol| !symbol.contenders().is_empty()) {
            // The verdict is known only if it is the same whichever weak copies win.
            let (possibly_undefined, possibly_exceeded, _) = analyse(true);
            let count = |found: &Diagnostics| found.errors.len() + found.unknowns.len();
            if possibly_undefined != undefined || count(&possibly_exceeded) != count(&exceeded) {
                diagnostics.unknowns.push(Unknown::WeakCopies);
            }
        }
        if target.number >= rules.replacing_is_unsound_from {
            let copies = liveness.replaced_users_of_variables();
            diagnostics.unknowns.extend(copies.map(|copy| Unknown::ReplacedCopy(table.reference(copy))));
        }
        if self.merged.has_lto_module {
            // LTO changes how much of each resource the code uses. If all code is LTO code, ptxas also invents a
            // definition for an undefined variable.
            let count = undefined.len();
            undefined.retain(|&id| self.merged.has_ordinary_module || table.resolved(id).storage().is_none());
            if undefined.len() < count || !exceeded.errors.is_empty() {
                diagnostics.unknowns.push(Unknown::DeviceLto);
            }
            exceeded.errors.clear();
            self.merged.output.has_lto = true;
        }
        // A toolkit library that nvar could not read may define anything, unless it is known to have only host code.
        let unread_library = entries.iter().find_map(|entry| match entry {
            Entry::AssumedLibrary(name) if !supplied::is_host_only_library(name) => Some(name),
            _ => None,
        });
        if let Some(name) = unread_library
            && !undefined.is_empty()
        {
            undefined.clear();
            diagnostics.unknowns.push(Unknown::ToolkitLibrary(name.clone()));
        }
        diagnostics.errors.extend(exceeded.errors);
        diagnostics.unknowns.extend(exceeded.unknowns);
        self.merged.output.undefined = liveness.describe(&undefined, target);
    }

    fn fail(&mut self, error: DeviceLinkError) {
        self.merged.has_failed = true;
        self.merged.output.diagnostics.errors.push(error);
    }
}
