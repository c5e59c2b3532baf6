//! Decides whether the fatbins and bundles of one file run on a GPU with a given driver.
//!
//! 1. An image is selected from each fatbin or bundle (`module`).
//! 2. A module without an image is an error, unless the rest of the file shows that the module's kernels are launched
//!    only on other GPUs (`spread`).
//! 3. The selected images are decoded, and must have every kernel that the host code registers (`registered`).

mod hip_runtime;
mod module;
mod registered;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use index_vec::{IndexVec, define_index_type, index_vec};
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::elf::Elf;
use nvar_formats::inventory::{CodeKind, CodeStage, Container, Form};
use nvar_formats::{GpuTarget, IndexMap, IndexSet, Platform};
use nvar_formats::{OffloadKind, hip};
use nvar_input::{AtLocation, Bytes, InputError, Location, Symbol, Unknown, map_in_order, try_map_in_order};

pub use self::hip_runtime::HipRuntime;
use self::module::{CheckedModule, ImageChoice, ModuleError};
use self::registered::KernelsWithoutCode;
use super::coverage::GpuSupport;
use super::launch::{Certainty, HipError, ImageError, Launch, LaunchError, LaunchProblem};
use super::spread::{ArchSpread, ModuleCounts};
use crate::images::{self, Chooser};

/// A container, with the location and the bytes of the file or archive member that holds it.
pub type LocatedContainer<'a> = (&'a Location, &'a Bytes, &'a Container<'a>);

define_index_type! {
    /// The position of a fatbin or bundle in its file.
    pub(super) struct ModuleIndex = usize;
}

/// The image that a GPU gets from one module.
#[derive(Clone, Copy)]
struct Selection {
    module: ModuleIndex,
    /// The position of the image in the module.
    image: usize,
}

/// The fatbins and bundles of one file.
pub struct FileCode<'a> {
    location: &'a Location,
    /// The file, if it is a program or a shared library.
    linked: Option<&'a Elf<'a>>,
    modules: IndexVec<ModuleIndex, CheckedModule<'a>>,
    /// The modules that need code for the GPU, except those that the caller checks.
    checked: Vec<ModuleIndex>,
    /// The modules among plain data that `nvar prune` has changed, if the others of that kind are not checked.
    pruned_data: Vec<CheckedModule<'a>>,
    /// The targets of the cubins in the fatbins among plain data, if those are not checked and the file dispatches by GPU.
    cubins_in_data: Vec<Target>,
    /// Whether the file has kernels. If not, its modules have only variables and device functions.
    has_kernels: bool,
    /// Whether the file has separate modules for each kind of GPU, and chooses among them at run time.
    dispatches_by_gpu: bool,
    has_null_launch: OnceLock<bool>,
    hip_runtime: Option<HipRuntime>,
}

/// Whether the caller checks the file's relocatable code and CUDA's device links itself.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkedCode {
    CheckedByCaller,
    CheckedHere,
}

/// The result of selecting an image from each checked module for one GPU.
#[derive(Default)]
struct GpuResult {
    selected: Vec<Selection>,
    is_just_in_time: bool,
    needed_driver: Option<CudaVersion>,
    failures: Vec<(ModuleIndex, ModuleError, Certainty)>,
    /// The modules without an image, in a library that dispatches by GPU and is built for this one.
    not_dispatched: Vec<ModuleIndex>,
    /// Whether a module that every launch may need runs with only one of the settings that the GPU may have.
    needs_setting: bool,
    /// Whether `nvar prune` has removed the GPU's code from a module of `pruned_data`.
    has_lost_data: bool,
    unknowns: Vec<Unknown>,
}

impl<'a> FileCode<'a> {
    /// `gpu` is one that the caller is going to check, if it knows of one.
    pub fn read(
        location: &'a Location,
        linked: Option<&'a Elf<'a>>,
        containers: &[LocatedContainer<'a>],
        links: LinkedCode,
        hip_runtime: Option<HipRuntime>,
        gpu: Option<Target>,
    ) -> Result<Self, InputError> {
        let read = |is_chosen: fn(&Container) -> bool| {
            let chosen = Vec::from_iter(containers.iter().filter(|(.., container)| is_chosen(container)));
            try_map_in_order(&chosen, |&&located| CheckedModule::read(located, gpu).at(located.0))
        };
        let (mut modules, mut pruned_data) = (IndexVec::from_vec(read(|container| !container.is_data())?), Vec::new());
        let has_own_kernels = modules.iter().any(|module| module.has_kernels);
        if has_own_kernels {
            pruned_data = read(|container| container.is_data() && container.record.is_some())?;
        } else {
            modules.extend(read(|container| container.is_data())?);
        }
        let is_left_to_caller = |module: &CheckedModule| match module.stage {
            _ if links == LinkedCode::CheckedHere || module.is_data() => false,
            CodeStage::Relocatable => true,
            CodeStage::Linked => module.is_cuda_link(),
            CodeStage::WholeProgram | CodeStage::Finished => false,
        };
        let has_kernels = modules.iter().any(|module| module.has_kernels);
        let mut checked = Vec::new();
        for (index, module) in modules.iter_enumerated().filter(|(_, module)| !is_left_to_caller(module)) {
            if module.has_kernels || !has_kernels && module.has_definitions().at(module.location)? {
                checked.push(index);
            }
        }
        let finished = checked.iter().map(|&index| &modules[index]).filter(|module| may_be_optional(module));
        let dispatches_by_gpu = ArchSpread::dispatches_by_gpu(&location.file, finished.map(|module| &module.spread));
        let unchecked = containers.iter().map(|(.., container)| container).filter(|container| {
            dispatches_by_gpu && has_own_kernels && container.is_data() && container.form == Form::Fatbin
        });
        let images = unchecked.flat_map(|container| container.images().unwrap_or_default());
        let cubins = images.filter(|image| image.kind == CodeKind::Cubin);
        Ok(Self {
            cubins_in_data: cubins.filter_map(|image| image.target?.cuda()).collect(),
            location,
            linked,
            modules,
            checked,
            pruned_data,
            has_kernels,
            dispatches_by_gpu,
            has_null_launch: OnceLock::new(),
            hip_runtime,
        })
    }

    /// Returns the code that a device link by clang will produce for these targets.
    pub fn planned(location: &'a Location, kind: OffloadKind, targets: &[GpuTarget]) -> Self {
        let modules = index_vec![CheckedModule::planned(location, kind, targets)];
        Self {
            location,
            linked: None,
            modules,
            checked: vec![ModuleIndex::new(0)],
            pruned_data: Vec::new(),
            cubins_in_data: Vec::new(),
            has_kernels: true,
            dispatches_by_gpu: false,
            has_null_launch: OnceLock::new(),
            hip_runtime: None,
        }
    }

    /// Returns the targets of the checked modules.
    pub fn targets(&self) -> impl Iterator<Item = GpuTarget> {
        self.checked.iter().flat_map(|&index| self.modules[index].targets())
    }

    /// Returns the platforms of the checked modules, including those that `nvar prune` has emptied.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        let modules = self.checked.iter().map(|&index| &self.modules[index]);
        modules.flat_map(|module| module.platforms.iter().copied())
    }

    pub fn has_kernels(&self) -> bool {
        self.has_kernels
    }

    /// Returns the major version of the CUDA toolkit that built the file, judging by a few of its modules. A library may
    /// contain code from older toolkits. One that registers nothing with a runtime may have code for a choice of drivers.
    pub fn cuda_major(&self) -> Option<u32> {
        const SAMPLES: usize = 16;
        let all = Vec::from_iter(self.modules.iter().filter(|module| !module.code.images.is_empty()));
        let majors = |is_data: bool| {
            let own = Vec::from_iter(all.iter().filter(|module| module.is_data() == is_data));
            let step = own.len().div_ceil(SAMPLES).max(1);
            own.into_iter().step_by(step).filter_map(|module| Some(module.toolkit()?.major))
        };
        let has_runtime = self.modules.iter().any(|module| !module.is_data());
        majors(false).max().or_else(|| if has_runtime { majors(true).max() } else { majors(true).min() })
    }

    /// Returns the decompressed size of all the images.
    pub fn size(&self) -> u64 {
        self.modules.iter().flat_map(|module| &module.code.images).fold(0, |sum, image| sum.saturating_add(image.size))
    }

    /// Returns `None` if the file has no code for that vendor's GPUs. Without `decodes`, only the headers are read.
    pub fn support(&self, gpu: GpuTarget, driver: Option<CudaVersion>, decodes: bool) -> Option<GpuSupport> {
        let mut result = self.select(gpu, driver);
        let without_code = if decodes { self.verify(gpu, &mut result) } else { KernelsWithoutCode::default() };
        let has_null_launch =
            decodes && gpu.cuda().is_some() && *self.has_null_launch.get_or_init(|| self.null_launches().is_some());
        let lacks_image =
            result.failures.iter().any(|&(.., certainty)| certainty == Certainty::Certain || !self.has_kernels);
        let fails = lacks_image
            || result.has_lost_data
            || result.needs_setting
            || !without_code.everywhere.is_empty()
            || has_null_launch;
        if result.selected.is_empty() && result.unknowns.is_empty() && !fails {
            return None;
        }
        Some(GpuSupport {
            fails,
            is_unknown: !result.unknowns.is_empty(),
            has_some_code: !result.selected.is_empty(),
            needs_setting: result.needs_setting,
            is_just_in_time: result.is_just_in_time,
            is_relinked: false,
            driver: result.needed_driver,
            specific_modules: result.failures.iter().map(|&(module, ..)| module).chain(result.not_dispatched).collect(),
        })
    }

    /// Adds the problems that keep kernels from launching on these GPUs.
    pub fn check(&self, gpus: &[GpuTarget], driver: Option<CudaVersion>, launch: &mut Launch) {
        let mut failing: IndexMap<_, IndexSet<GpuTarget>> = IndexMap::default();
        let (mut without_code, mut without_code_on) = (IndexSet::default(), IndexMap::<_, Vec<_>>::default());
        for &gpu in gpus {
            let mut result = self.select(gpu, driver);
            let KernelsWithoutCode { everywhere, on_this_gpu } = self.verify(gpu, &mut result);
            without_code.extend(everywhere);
            without_code_on.entry(on_this_gpu).or_default().push(gpu);
            launch.unknowns.extend(result.unknowns);
            // A library has modules for many different sets of targets, and they fail for one cause.
            let mut causes: IndexMap<_, (ModuleError, Vec<ModuleIndex>)> = IndexMap::default();
            for (module, error, certainty) in result.failures {
                let (known, modules) =
                    causes.entry((error.without_targets(), certainty)).or_insert_with(|| (error.clone(), Vec::new()));
                known.add_targets(error);
                modules.push(module);
            }
            if result.has_lost_data && causes.keys().all(|(_, certainty)| *certainty != Certainty::Certain) {
                let error = ModuleError::Cuda(ImageError::NoCode { cubins: Vec::new() });
                causes.insert((error.clone(), Certainty::Certain), (error, Vec::new()));
            }
            for ((_, certainty), (error, modules)) in causes {
                failing.entry((error, certainty, modules)).or_default().insert(gpu);
            }
        }
        for ((error, certainty, modules), gpus) in failing {
            let has_lost =
                |&module: &ModuleIndex| gpus.iter().all(|&gpu| self.modules[module].has_lost_code_for(gpu, driver));
            // Only the loss of code among plain data gives a problem without modules.
            let is_pruned = modules.is_empty() || modules.iter().any(has_lost);
            let problem =
                self.problem(error.at(self.location, &Vec::from_iter(gpus)), certainty, self.kernels_of(&modules));
            let offload_kind = modules.first().and_then(|&module| self.offload_kind(&self.modules[module]));
            launch.problems.push(LaunchProblem { is_pruned, offload_kind, ..problem });
        }
        launch.problems.extend(self.problem_without_code(Vec::from_iter(without_code), Vec::new()));
        launch
            .problems
            .extend(without_code_on.into_iter().filter_map(|(kernels, gpus)| self.problem_without_code(kernels, gpus)));
        if gpus.iter().any(|gpu| gpu.cuda().is_some()) {
            launch.problems.extend(self.null_launches());
        }
    }

    /// Adds the problems that keep kernels from launching on any GPU. This may decode every image.
    pub fn check_for_any_gpu(&self, launch: &mut Launch) {
        launch.problems.extend(self.problem_without_code(self.kernels_without_code(&[]).everywhere, Vec::new()));
        launch.problems.extend(self.null_launches());
    }

    /// Returns every kernel of the checked modules.
    pub fn kernels(&self) -> Vec<Symbol> {
        self.kernels_of(&self.checked)
    }

    /// Whether the result for a GPU depends on images other than those that the GPU gets.
    pub fn has_optional_modules(&self, gpu: GpuTarget) -> bool {
        let result = self.select(gpu, None);
        !result.not_dispatched.is_empty()
            || result.failures.iter().any(|&(.., certainty)| certainty != Certainty::Certain)
            || !self.kernels_without_code(&result.selected).on_this_gpu.is_empty()
    }

    /// Only the offload entries of a file show that clang has linked one of its fatbins.
    fn offload_kind(&self, module: &CheckedModule) -> Option<OffloadKind> {
        let has_entries = || self.linked.is_some_and(|elf| hip::offload_entry_kinds(elf).contains(&OffloadKind::Cuda));
        let is_fatbin = module.container.is_some_and(|container| container.form == Form::Fatbin);
        module.offload_kind.or_else(|| (is_fatbin && has_entries()).then_some(OffloadKind::Cuda))
    }

    fn kernels_of(&self, modules: &[ModuleIndex]) -> Vec<Symbol> {
        let names = map_in_order(modules, |&module| self.modules[module].kernels());
        IndexSet::from_iter(names.into_iter().flatten()).into_iter().map(|name| Symbol::new(name)).collect()
    }

    pub fn problem(&self, error: LaunchError, certainty: Certainty, kernels: Vec<Symbol>) -> LaunchProblem {
        LaunchProblem::of_kernels(error, certainty, self.location, kernels)
    }

    fn select(&self, gpu: GpuTarget, driver: Option<CudaVersion>) -> GpuResult {
        let (mut result, mut counts, mut unsupporting) = (GpuResult::default(), ModuleCounts::default(), Vec::new());
        let (unused_stage, mut just_in_time) = (self.unused_stage_of_pe_file(gpu), Vec::new());
        for &index in &self.checked {
            let module = &self.modules[index];
            let awaits_link = module.stage == CodeStage::Relocatable
                && self.linked.is_none()
                && !module.is_in_pe_file
                && !module.is_data();
            let choice = match gpu {
                _ if !module.platforms.contains(&gpu.platform()) || Some(module.stage) == unused_stage => continue,
                GpuTarget::Cuda(gpu) if awaits_link => module.on_nvidia_gpu(gpu, driver, Chooser::DeviceLink),
                GpuTarget::Cuda(gpu) => module.on_nvidia_gpu(gpu, driver, Chooser::Runtime),
                GpuTarget::Hip(gpu) => module.on_amd_gpu(gpu, self.hip_runtime, self.has_kernels),
            };
            match choice {
                ImageChoice::Compiled(image) => {
                    counts.add_supporting(&module.spread, true);
                    result.selected.push(Selection { module: index, image });
                }
                ImageChoice::JustInTime(image, needed) => {
                    counts.add_supporting(&module.spread, false);
                    result.selected.push(Selection { module: index, image });
                    just_in_time.push((module, needed));
                }
                // These modules have code for the GPU, so it is the runtime or a setting that decides.
                ImageChoice::Unknown(Unknown::HipCompression { .. })
                | ImageChoice::Fails(ModuleError::Hip(HipError::NeedsSetting(_))) => {
                    counts.add_supporting(&module.spread, true);
                    unsupporting.push((index, choice));
                }
                ImageChoice::Fails(_) | ImageChoice::Unknown(_) => {
                    counts.add_unsupporting(&module.spread);
                    unsupporting.push((index, choice));
                }
            }
        }
        if self.dispatches_by_gpu {
            let runs = |&&own: &&Target| gpu.cuda().is_some_and(|gpu| images::runs_on(own, gpu, driver));
            let in_data = self.cubins_in_data.iter().filter(runs).count();
            just_in_time.retain(|(module, _)| counts.may_launch_from_ptx(module.code.has(CodeKind::Cubin), in_data));
        }
        result.is_just_in_time = !just_in_time.is_empty() || unused_stage == Some(CodeStage::Linked);
        result.needed_driver = just_in_time.iter().filter_map(|&(_, needed)| needed).max();
        let is_lost = |module: &CheckedModule, choice: &ImageChoice| {
            let has_no_image = matches!(
                choice,
                ImageChoice::Fails(
                    ModuleError::Cuda(ImageError::NoCode { .. }) | ModuleError::Hip(HipError::NoCode(_))
                )
            );
            has_no_image && module.has_lost_code_for(gpu, driver)
        };
        result.has_lost_data = gpu.cuda().is_some_and(|gpu| {
            self.pruned_data.iter().any(|module| is_lost(module, &module.on_nvidia_gpu(gpu, driver, Chooser::Runtime)))
        });
        for (index, choice) in unsupporting {
            let module = &self.modules[index];
            let is_lost = is_lost(module, &choice);
            // Only the host code knows which of the fatbins among its data it loads.
            let is_not_dispatched = if module.is_data() {
                counts.has_real_code()
            } else {
                may_be_optional(module) && self.dispatches_by_gpu && counts.supports_dispatch()
            };
            let is_arch_specific =
                may_be_optional(module) && !self.dispatches_by_gpu && counts.is_arch_specific(&module.spread);
            match choice {
                ImageChoice::Unknown(unknown @ Unknown::HipCompression { .. }) => result.unknowns.push(unknown),
                ImageChoice::Fails(error) if error.is_of_compression() || is_lost => {
                    result.failures.push((index, error, Certainty::Certain))
                }
                ImageChoice::Fails(error @ ModuleError::Hip(HipError::NeedsSetting(_))) => {
                    result.needs_setting |= result.selected.is_empty() || !(is_arch_specific || is_not_dispatched);
                    result.failures.push((index, error, Certainty::Possible));
                }
                _ if is_not_dispatched => result.not_dispatched.push(index),
                ImageChoice::Fails(error) => {
                    // A compilation has a code object without kernels only if its source leaves them out for that GPU.
                    let is_left_out =
                        matches!(error, ModuleError::Hip(HipError::NoKernels(_))) && module.stage != CodeStage::Linked;
                    let is_harmless = !self.has_kernels
                        || is_left_out && counts.has_real_code()
                        || is_arch_specific && !matches!(error, ModuleError::Cuda(ImageError::TooNew { .. }));
                    result.failures.push((
                        index,
                        error,
                        if is_harmless { Certainty::Possible } else { Certainty::Certain },
                    ));
                }
                ImageChoice::Unknown(unknown) => result.unknowns.push(unknown),
                ImageChoice::Compiled(_) | ImageChoice::JustInTime(..) => {}
            }
        }
        result
    }

    /// In a binary with a device link, a GPU gets either that link's code or else the relocatable modules, which the driver
    /// then links. Returns the stage of the other, for a Windows binary. `device_links` decides this for ELF.
    fn unused_stage_of_pe_file(&self, gpu: GpuTarget) -> Option<CodeStage> {
        let of_stage = |stage| {
            let checked = self.checked.iter().map(|&index| &self.modules[index]);
            checked.take_while(|module| module.is_in_pe_file).filter(move |module| module.stage == stage)
        };
        of_stage(CodeStage::Linked).next().and(of_stage(CodeStage::Relocatable).next())?;
        let has_code = |link: &CheckedModule| gpu.cuda().and_then(|gpu| link.code.for_gpu(gpu, None)).is_some();
        Some(if of_stage(CodeStage::Linked).all(has_code) { CodeStage::Relocatable } else { CodeStage::Linked })
    }

    /// Decodes the selected images, records any damage, and returns the registered kernels that have no code.
    fn verify(&self, gpu: GpuTarget, result: &mut GpuResult) -> KernelsWithoutCode {
        let errors = map_in_order(&result.selected, |&Selection { module, image }| {
            let module = &self.modules[module];
            module.code.images[image].definitions().at(module.location).err()
        });
        result.unknowns.extend(errors.into_iter().flatten().map(Unknown::UnreadableGpuCode));
        let is_for_vendor = self.modules.iter().any(|module| module.platforms.contains(&gpu.platform()));
        if is_for_vendor { self.kernels_without_code(&result.selected) } else { KernelsWithoutCode::default() }
    }
}

/// Whether a module may be meant for some GPUs only. One in a CUDA device link cannot, since the link joins them all.
fn may_be_optional(module: &CheckedModule) -> bool {
    match module.stage {
        CodeStage::WholeProgram | CodeStage::Finished => true,
        CodeStage::Linked => !module.is_cuda_link(),
        CodeStage::Relocatable => false,
    }
}

impl ModuleError {
    fn is_of_compression(&self) -> bool {
        matches!(self, Self::Cuda(ImageError::Zstd { .. }) | Self::Hip(HipError::Compressed { .. }))
    }

    fn without_targets(&self) -> Self {
        match self {
            Self::Cuda(ImageError::NoCode { .. }) => Self::Cuda(ImageError::NoCode { cubins: Vec::new() }),
            Self::Hip(HipError::NoCode(_)) => Self::Hip(HipError::NoCode(Vec::new())),
            other => other.clone(),
        }
    }

    fn add_targets(&mut self, other: Self) {
        fn join<T: Ord>(all: &mut Vec<T>, more: Vec<T>) {
            *all = BTreeSet::from_iter(std::mem::take(all).into_iter().chain(more)).into_iter().collect();
        }
        match (self, other) {
            (Self::Cuda(ImageError::NoCode { cubins }), Self::Cuda(ImageError::NoCode { cubins: more })) => {
                join(cubins, more)
            }
            (Self::Hip(HipError::NoCode(targets)), Self::Hip(HipError::NoCode(more))) => join(targets, more),
            _ => {}
        }
    }

    fn at(self, location: &Location, gpus: &[GpuTarget]) -> LaunchError {
        let location = location.clone();
        match self {
            Self::Cuda(error) => LaunchError::Image {
                location,
                is_link: false,
                gpus: gpus.iter().filter_map(|gpu| gpu.cuda()).collect(),
                error,
            },
            Self::Hip(error) => {
                LaunchError::Hip { location, gpus: gpus.iter().filter_map(|gpu| gpu.hip()).collect(), error }
            }
        }
    }
}
