//! The back end that models nvlink itself: links an ordered list of modules for one target.
//!
//! A planner describes the link as a [`Job`]. Nothing here reads a command or a file.

mod call_graph;
mod images;
mod limits;
mod liveness;
mod run;
mod symbols;

use std::sync::Arc;

use bstr::BString;
use hashbrown::HashMap;
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{DeviceCode, ModuleId, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::images::Label;
use nvar_gpu::{Image, Module, Release, Rules};
use nvar_input::{Kept, Location, UndefinedDeviceSymbol};

pub(crate) use self::images::Selector;
pub(crate) use self::liveness::HostUse;
pub(crate) use self::run::Checkpoint;
use crate::device_link::Diagnostics;
use crate::{DeviceLinkError, SkippedInput, Warning};

/// Everything that nvlink is given, apart from the target.
pub(crate) struct Job {
    pub(crate) release: Release,
    pub(crate) options: Options,
    /// The inputs, in link order.
    pub(crate) entries: Vec<Entry>,
    /// Whether nvlink fails on an input that is not among the entries, and so reports no undefined symbols.
    pub(crate) has_fatal_input: bool,
    /// Whether nvlink may read an input that nvar cannot, which could define any symbol.
    pub(crate) has_unread_input: bool,
}

impl Job {
    /// Returns the inputs before the device runtime, and before anything that nvar has not read. A fix adds its libraries
    /// after these.
    fn own_inputs(&self) -> impl Iterator<Item = &Arc<LinkInput>> {
        self.entries.iter().map_while(|entry| match entry {
            Entry::Input(input) if !input.is_device_runtime => Some(input),
            _ => None,
        })
    }

    /// Whether nvlink does with the own inputs of `earlier` just what it did there, so that its checkpoints apply. Both jobs
    /// must be from one planner.
    pub(crate) fn extends(&self, earlier: &Self) -> bool {
        // A device-link object makes nvlink skip modules before it too.
        let has_device_link =
            |job: &Self| job.entries.iter().filter_map(Entry::input).any(|input| !input.host.linked_ids.is_empty());
        let mut inputs = self.own_inputs();
        self.options == earlier.options
            && (self.has_fatal_input, self.has_unread_input) == (earlier.has_fatal_input, earlier.has_unread_input)
            && !has_device_link(self)
            && !has_device_link(earlier)
            && earlier.own_inputs().all(|input| inputs.next().is_some_and(|own| Arc::ptr_eq(own, input)))
    }
}

/// The options of nvlink that can change its verdict.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Options {
    /// `-g` keeps all code.
    pub(crate) debug: bool,
    /// `-r` allows undefined symbols, in the releases that implement it.
    pub(crate) relocatable: bool,
    pub(crate) lto: bool,
    pub(crate) ignore_host_info: bool,
    pub(crate) keep_system_libraries: bool,
    pub(crate) warnings_are_errors: bool,
    pub(crate) no_warnings: bool,
    pub(crate) no_target_warning: bool,
    pub(crate) no_stack_warning: bool,
    /// Either `--kernels-used` or `--variables-used` replaces both kinds of the objects' `HostReferences`.
    pub(crate) kernels_used: Option<Vec<BString>>,
    pub(crate) variables_used: Option<Vec<BString>>,
    /// Whether nvlink lists the modules to register. It then skips those that a device-link object already covers.
    pub(crate) lists_modules: bool,
    /// Whether the device runtime is known to come from outside the toolkit that links, and so may be too new for it.
    pub(crate) checks_runtime_version: bool,
}

impl Options {
    /// Whether `-Werror` applies. Some releases let `-w` override it.
    pub(crate) fn warnings_are_fatal(&self, rules: &Rules) -> bool {
        self.warnings_are_errors && !(self.no_warnings && rules.silence_beats_errors)
    }
}

/// One item in the list of nvlink's inputs.
pub(crate) enum Entry {
    Input(Arc<LinkInput>),
    /// A cubin that clang has taken from an object, or has compiled from its bitcode. The input has no module.
    Cubin(Arc<LinkInput>, DeviceCode),
    /// `-lcudadevrt`, when there is no toolkit to read it from.
    AssumedRuntime,
    /// The `-l` name of another static library of the toolkit, when there is no toolkit to read it from.
    AssumedLibrary(BString),
    /// An archive that ends in the middle of a member. nvlink counts that as an object without `HostReferences`.
    Truncated(Location),
}

impl Entry {
    fn input(&self) -> Option<&LinkInput> {
        if let Self::Input(input) | Self::Cubin(input, _) = self { Some(input) } else { None }
    }
}

/// An object, an archive member or a bare image.
pub(crate) struct LinkInput {
    pub(crate) location: Location,
    /// The device code. An object without any still matters, because of its `HostInfo`.
    pub(crate) module: Option<Module>,
    /// Whether this is a cubin or PTX file outside a fatbin. nvlink fails if such a file is for the wrong target.
    pub(crate) is_bare_image: bool,
    pub(crate) is_device_runtime: bool,
    pub(crate) host: HostInfo,
}

impl LinkInput {
    pub(crate) fn without_module(location: Location) -> Self {
        Self { location, module: None, is_bare_image: false, is_device_runtime: false, host: HostInfo::default() }
    }

    pub(crate) fn images(&self) -> &[Image] {
        self.module.as_ref().map_or(&[], |module| &module.images)
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = Label> + Clone {
        self.images().iter().map(Image::label)
    }
}

/// What nvcc records in a host object about its device code. For a bare image, all of this is empty.
#[derive(Default)]
pub(crate) struct HostInfo {
    /// The ids of the object's modules. Only `ld -r` produces more than one.
    pub(crate) ids: Vec<ModuleId>,
    /// The ids of the modules that the object registers, if it is the output of a device link.
    pub(crate) linked_ids: Vec<ModuleId>,
    pub(crate) references: Option<HostReferences>,
    /// For a module that has only LTO code, the definitions that the host symbols show.
    pub(crate) definitions: Option<DeviceCode>,
}

/// The contents of an object's `.nvHR*` sections: patterns for the device symbols that its host code refers to.
pub(crate) struct HostReferences {
    pub(crate) kernels: Vec<BString>,
    pub(crate) variables: Vec<BString>,
}

/// The result of one run of nvlink.
#[derive(Clone, Default)]
pub(crate) struct Output {
    pub(crate) diagnostics: Diagnostics,
    /// The undefined symbols. Each has the reason why its users are live, unless a launched kernel calls them.
    pub(crate) undefined: Vec<(UndefinedDeviceSymbol, Option<Kept>)>,
    /// This lists the target once for each module of the device runtime that has no image for it.
    pub(crate) runtime_lacks: Vec<GpuTarget>,
    pub(crate) links_runtime: bool,
    /// Whether some symbols were read from the code that accompanies an LTO image.
    pub(crate) has_lto: bool,
}

/// Runs a job, and holds what its targets have in common.
pub(crate) struct Linker<'a> {
    job: &'a Job,
    host: HostUse,
    /// The device-link object, if any is among the inputs, that registers each module.
    earlier_links: HashMap<&'a ModuleId, &'a Location>,
}

impl<'a> Linker<'a> {
    pub(crate) fn new(job: &'a Job) -> Self {
        let mut earlier_links = HashMap::new();
        if job.options.lists_modules {
            for input in job.entries.iter().filter_map(Entry::input) {
                earlier_links.extend(input.host.linked_ids.iter().map(|id| (id, &input.location)));
            }
        }
        Self { job, host: HostUse::new(&job.options, &job.entries), earlier_links }
    }

    /// Simulates one run of nvlink for a real target.
    pub(crate) fn link(&self, target: Target) -> Output {
        self.link_from(None, target).0
    }

    /// Works as `link` does, and continues from the checkpoint of a job that this one extends.
    pub(crate) fn link_from(&self, checkpoint: Option<Checkpoint>, target: Target) -> (Output, Option<Checkpoint>) {
        run::run(self, target, checkpoint)
    }

    /// Simulates a command that has only virtual targets. Nothing is linked, and only PTX counts as an image.
    pub(crate) fn check_virtual(&self, target: Target) -> Diagnostics {
        let is_compatible_ptx = |(kind, own): Label| {
            kind == CodeKind::Ptx && own.and_then(GpuTarget::cuda).is_some_and(|own| own.number <= target.number)
        };
        // The first module with PTX turns `-Werror` off.
        let before_ptx = self.inputs().take_while(|input| !input.labels().any(is_compatible_ptx));
        let modules = before_ptx.filter(|input| input.module.is_some());
        Diagnostics { errors: modules.filter_map(|input| self.no_image_error(input)).collect(), ..Default::default() }
    }

    /// Returns the device-link object that makes nvlink skip this input.
    pub(crate) fn linked_by(&self, input: &LinkInput) -> Option<&'a Location> {
        self.earlier_links.get(input.host.ids.first()?).copied()
    }

    /// Returns the inputs that nvlink skips for every target, because a device-link object covers them.
    pub(crate) fn already_linked(&self) -> impl Iterator<Item = SkippedInput> {
        self.inputs().filter_map(|input| {
            let by = self.linked_by(input)?.clone();
            Some(SkippedInput::AlreadyLinked { location: input.location.clone(), by })
        })
    }

    fn inputs(&self) -> impl Iterator<Item = &'a LinkInput> + use<'a> {
        self.job.entries.iter().filter_map(Entry::input)
    }

    /// Returns the error that `-Werror` makes of a missing image. nvlink never warns about an archive member.
    fn no_image_error(&self, input: &LinkInput) -> Option<DeviceLinkError> {
        let Job { options, release, .. } = self.job;
        let warns = input.location.member.is_none() && !options.no_target_warning;
        (warns && options.warnings_are_fatal(release.rules))
            .then(|| DeviceLinkError::Warning(Warning::NoImage(input.location.clone())))
    }
}
