//! Whether the GPU code of one file runs on a GPU with a driver. `list`, `check`, `audit` and `prune` all ask here.
//!
//! Each fatbin or bundle gets an image for the GPU, or none. One without an image is an error, unless the file as a
//! whole shows that its kernels are launched on other GPUs alone. The images that were taken are then decoded, and
//! must hold every kernel that the host code registers. CUDA's device links are judged in `device_links`.

mod hip_runtime;
mod module;
mod registered;

use nvar_input::Bytes;
use nvar_input::Unknown;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::CudaVersion;
use nvar_formats::elf::Elf;
use nvar_formats::inventory::{CodeStage, Container};
use nvar_formats::{GpuTarget, Platform};

pub use self::hip_runtime::HipRuntime;
use self::module::{CheckedModule, Fate, ModuleError};
use self::registered::Unbacked;
use super::coverage::Support;
use super::launch::{Certainty, HipError, ImageError, Launch, LaunchError, LaunchProblem};
use super::spread::{ArchSpread, Tally};
use crate::images::Chooser;
use nvar_input::Symbol;
use nvar_input::{AtLocation, InputError, Location};
use nvar_input::{map_in_order, try_map_in_order};

/// A container, with the location and the bytes of the file or archive member that holds it.
pub type LocatedContainer<'a> = (&'a Location, &'a Bytes, &'a Container<'a>);

pub struct FileCode<'a> {
    location: &'a Location,
    /// The file, if it is a program or a shared library.
    linked: Option<&'a Elf<'a>>,
    modules: Vec<CheckedModule<'a>>,
    /// The positions of the modules that are judged here.
    judged: Vec<usize>,
    /// Otherwise the judged modules have only variables and device functions, which no launch of its own needs.
    has_kernels: bool,
    picks_by_gpu: bool,
    has_null_launch: OnceLock<bool>,
    pub hip_runtime: Option<HipRuntime>,
}

/// Whether the caller judges the file's relocatable code and CUDA's device links itself.
#[derive(Clone, Copy, PartialEq)]
pub enum DeviceLinks {
    JudgedByCaller,
    JudgedHere,
}

/// What becomes of the judged modules on one GPU. Modules and images are given by their positions.
#[derive(Default)]
struct Answer {
    taken: Vec<(usize, usize)>,
    is_just_in_time: bool,
    needed_driver: Option<CudaVersion>,
    failures: Vec<(usize, ModuleError, Certainty)>,
    /// The modules without an image, in a library that picks its kernels by the GPU and is built for this one.
    not_picked: Vec<usize>,
    /// Whether a module that every launch may need runs with only one of the settings that the GPU may have.
    needs_setting: bool,
    unknowns: Vec<Unknown>,
}

impl<'a> FileCode<'a> {
    pub fn read(
        location: &'a Location,
        linked: Option<&'a Elf<'a>>,
        containers: &[LocatedContainer<'a>],
        links: DeviceLinks,
    ) -> Result<Self, InputError> {
        let read = |is_data: bool| {
            let chosen = Vec::from_iter(containers.iter().filter(|(.., container)| container.is_data() == is_data));
            try_map_in_order(&chosen, |&&located| CheckedModule::read(located).at(located.0))
        };
        let mut modules = read(false)?;
        if !modules.iter().any(|module| module.has_kernels) {
            modules.extend(read(true)?);
        }
        let is_callers = |module: &CheckedModule| match module.stage {
            _ if links == DeviceLinks::JudgedHere || module.is_data() => false,
            CodeStage::Relocatable => true,
            CodeStage::Linked => module.platform == Some(Platform::Cuda),
            CodeStage::WholeProgram | CodeStage::Finished => false,
        };
        let has_kernels = modules.iter().any(|module| module.has_kernels);
        let mut judged = Vec::new();
        for (at, module) in modules.iter().enumerate().filter(|(_, module)| !is_callers(module)) {
            if module.has_kernels || !has_kernels && module.has_definitions().at(module.location)? {
                judged.push(at);
            }
        }
        let finished = judged.iter().map(|&at| &modules[at]).filter(|module| may_be_optional(module));
        let picks_by_gpu = ArchSpread::picks_by_gpu(&location.file, finished.map(|module| &module.spread));
        Ok(Self {
            location,
            linked,
            modules,
            judged,
            has_kernels,
            picks_by_gpu,
            has_null_launch: OnceLock::new(),
            hip_runtime: None,
        })
    }

    /// Gives the code of a HIP device link that has yet to run.
    pub fn planned(location: &'a Location, targets: &[GpuTarget]) -> Self {
        let modules = vec![CheckedModule::planned(location, targets)];
        Self {
            location,
            linked: None,
            modules,
            judged: vec![0],
            has_kernels: true,
            picks_by_gpu: false,
            has_null_launch: OnceLock::new(),
            hip_runtime: None,
        }
    }

    /// The targets of the judged images.
    pub fn targets(&self) -> impl Iterator<Item = GpuTarget> {
        self.judged.iter().flat_map(|&at| self.modules[at].targets())
    }

    /// The size of all the images, decompressed.
    pub fn size(&self) -> u64 {
        self.modules.iter().flat_map(|module| &module.code.images).fold(0, |sum, image| sum.saturating_add(image.size))
    }

    /// Gives `None` if the file has no code for that vendor's GPUs. Without `decodes`, it goes by the headers alone.
    pub fn support(&self, gpu: GpuTarget, driver: Option<CudaVersion>, decodes: bool) -> Option<Support> {
        let mut answer = self.answer(gpu, driver);
        let unbacked = if decodes { self.verify(gpu, &mut answer) } else { Unbacked::default() };
        let has_null_launch =
            decodes && gpu.cuda().is_some() && *self.has_null_launch.get_or_init(|| self.null_launches().is_some());
        let lacks_image =
            answer.failures.iter().any(|&(.., certainty)| certainty == Certainty::Certain || !self.has_kernels);
        let fails = lacks_image || answer.needs_setting || !unbacked.everywhere.is_empty() || has_null_launch;
        if answer.taken.is_empty() && answer.unknowns.is_empty() && !fails {
            return None;
        }
        Some(Support {
            fails,
            is_unknown: !answer.unknowns.is_empty(),
            has_some_code: !answer.taken.is_empty(),
            is_just_in_time: answer.is_just_in_time,
            is_relinked: false,
            driver: answer.needed_driver,
            special_modules: answer.failures.iter().map(|&(module, ..)| module).chain(answer.not_picked).collect(),
        })
    }

    /// Adds what keeps kernels from launching on these GPUs.
    pub fn judge(&self, gpus: &[GpuTarget], driver: Option<CudaVersion>, launch: &mut Launch) {
        let mut failing: IndexMap<_, IndexSet<GpuTarget>> = IndexMap::new();
        let (mut unbacked, mut unbacked_on) = (IndexSet::new(), IndexMap::<_, Vec<_>>::new());
        for &gpu in gpus {
            let mut answer = self.answer(gpu, driver);
            let Unbacked { everywhere, on_this_gpu } = self.verify(gpu, &mut answer);
            unbacked.extend(everywhere);
            unbacked_on.entry(on_this_gpu).or_default().push(gpu);
            launch.unknowns.extend(answer.unknowns);
            // A library has modules for many different sets of targets, and they fail for one cause.
            let mut causes: IndexMap<_, (ModuleError, Vec<usize>)> = IndexMap::new();
            for (module, error, certainty) in answer.failures {
                let (known, modules) =
                    causes.entry((error.without_targets(), certainty)).or_insert_with(|| (error.clone(), Vec::new()));
                known.add_targets(error);
                modules.push(module);
            }
            for ((_, certainty), (error, modules)) in causes {
                failing.entry((error, certainty, modules)).or_default().insert(gpu);
            }
        }
        for ((error, certainty, modules), gpus) in failing {
            launch.problems.push(self.problem(
                error.at(self.location, &Vec::from_iter(gpus)),
                certainty,
                self.kernels_of(&modules),
            ));
        }
        launch.problems.extend(self.of_unbacked(Vec::from_iter(unbacked), Vec::new()));
        launch.problems.extend(unbacked_on.into_iter().filter_map(|(kernels, gpus)| self.of_unbacked(kernels, gpus)));
        launch.problems.extend(gpus.iter().any(|gpu| gpu.cuda().is_some()).then(|| self.null_launches()).flatten());
    }

    /// Adds what keeps kernels from launching on any GPU. It may decode every image.
    pub fn judge_for_any_gpu(&self, launch: &mut Launch) {
        launch.problems.extend(self.of_unbacked(self.unbacked_kernels(&[]).everywhere, Vec::new()));
        launch.problems.extend(self.null_launches());
    }

    /// Gives every kernel of the judged modules.
    pub fn kernels(&self) -> Vec<Symbol> {
        self.kernels_of(&self.judged)
    }

    /// Whether the answer for a GPU rests on images other than those that the GPU gets.
    pub fn has_optional_modules(&self, gpu: GpuTarget) -> bool {
        let answer = self.answer(gpu, None);
        !answer.not_picked.is_empty()
            || answer.failures.iter().any(|&(.., certainty)| certainty != Certainty::Certain)
            || !self.unbacked_kernels(&answer.taken).on_this_gpu.is_empty()
    }

    fn kernels_of(&self, modules: &[usize]) -> Vec<Symbol> {
        let names = map_in_order(modules, |&module| self.modules[module].kernels());
        IndexSet::<_>::from_iter(names.into_iter().flatten()).into_iter().map(|name| Symbol::new(name)).collect()
    }

    fn problem(&self, error: LaunchError, certainty: Certainty, kernels: Vec<Symbol>) -> LaunchProblem {
        LaunchProblem::of_kernels(error, certainty, self.location, kernels)
    }

    fn answer(&self, gpu: GpuTarget, driver: Option<CudaVersion>) -> Answer {
        let (mut answer, mut tally, mut unserved) = (Answer::default(), Tally::default(), Vec::new());
        for &at in &self.judged {
            let module = &self.modules[at];
            let awaits_link = module.stage == CodeStage::Relocatable && self.linked.is_none() && !module.is_data();
            let fate = match gpu {
                _ if module.platform != Some(gpu.platform()) => continue,
                GpuTarget::Cuda(gpu) if awaits_link => module.on_nvidia_gpu(gpu, driver, Chooser::DeviceLink),
                GpuTarget::Cuda(gpu) => module.on_nvidia_gpu(gpu, driver, Chooser::Runtime),
                GpuTarget::Hip(gpu) => module.on_amd_gpu(gpu, self.hip_runtime),
            };
            match fate {
                Fate::Compiled(image) => {
                    tally.add_served(&module.spread, true);
                    answer.taken.push((at, image));
                }
                Fate::JustInTime(image, needed) => {
                    tally.add_served(&module.spread, false);
                    answer.taken.push((at, image));
                    (answer.is_just_in_time, answer.needed_driver) = (true, answer.needed_driver.max(needed));
                }
                // These modules have code for the GPU, so it is the runtime or a setting that decides.
                Fate::Unknown(Unknown::HipCompression { .. })
                | Fate::Fails(ModuleError::Hip(HipError::NeedsSetting(_))) => {
                    tally.add_served(&module.spread, true);
                    unserved.push((at, fate));
                }
                Fate::Fails(_) | Fate::Unknown(_) => {
                    tally.add_unserved(&module.spread);
                    unserved.push((at, fate));
                }
            }
        }
        for (at, fate) in unserved {
            let module = &self.modules[at];
            // Only the host code knows which of the fatbins among its data it loads.
            let is_not_picked = match module.is_data() {
                true => tally.has_real_code(),
                false => may_be_optional(module) && self.picks_by_gpu && tally.supports_picking(),
            };
            let is_special = may_be_optional(module) && !self.picks_by_gpu && tally.is_special(&module.spread);
            match fate {
                Fate::Unknown(unknown @ Unknown::HipCompression { .. }) => answer.unknowns.push(unknown),
                Fate::Fails(error) if error.is_of_compression() => {
                    answer.failures.push((at, error, Certainty::Certain))
                }
                Fate::Fails(error @ ModuleError::Hip(HipError::NeedsSetting(_))) => {
                    answer.needs_setting |= answer.taken.is_empty() || !(is_special || is_not_picked);
                    answer.failures.push((at, error, Certainty::Possible));
                }
                _ if is_not_picked => answer.not_picked.push(at),
                Fate::Fails(error) => {
                    // A compilation has a code object without kernels only if its source leaves them out for that GPU.
                    let is_left_out =
                        matches!(error, ModuleError::Hip(HipError::NoKernels(_))) && module.stage != CodeStage::Linked;
                    let is_sound = !self.has_kernels
                        || is_left_out && tally.has_real_code()
                        || is_special && !matches!(error, ModuleError::Cuda(ImageError::TooNew { .. }));
                    answer.failures.push((at, error, if is_sound { Certainty::Possible } else { Certainty::Certain }));
                }
                Fate::Unknown(unknown) => answer.unknowns.push(unknown),
                Fate::Compiled(_) | Fate::JustInTime(..) => {}
            }
        }
        answer
    }

    /// Decodes the images that were taken, notes any damage, and gives the registered kernels that have no code.
    fn verify(&self, gpu: GpuTarget, answer: &mut Answer) -> Unbacked {
        let errors = map_in_order(&answer.taken, |&(module, image)| {
            let module = &self.modules[module];
            module.code.images[image].definitions().at(module.location).err()
        });
        answer.unknowns.extend(errors.into_iter().flatten().map(Unknown::UnreadableGpuCode));
        let is_for_vendor = self.modules.iter().any(|module| module.platform == Some(gpu.platform()));
        if is_for_vendor { self.unbacked_kernels(&answer.taken) } else { Unbacked::default() }
    }
}

/// A device link joins all its modules, so only the others can be for some GPUs alone.
fn may_be_optional(module: &CheckedModule) -> bool {
    match module.stage {
        CodeStage::WholeProgram | CodeStage::Finished => true,
        CodeStage::Linked => module.platform == Some(Platform::Hip),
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
