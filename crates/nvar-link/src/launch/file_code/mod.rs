//! Whether the GPU code of one file runs on a GPU with a driver. `list`, `check`, `audit` and `prune` all ask here.
//!
//! Each fatbin or bundle gets an image for the GPU, or none. One without an image is an error, unless the file as a
//! whole shows that its kernels are launched on other GPUs alone. The images that were taken are then decoded, and
//! must hold every kernel that the host code registers. CUDA's device links are judged in `device_links`.

mod hip_runtime;
mod module;
mod registered;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::CudaVersion;
use nvar_formats::elf::Elf;
use nvar_formats::inventory::{CodeStage, Container};
use nvar_formats::{GpuTarget, Platform};

pub use self::hip_runtime::HipRuntime;
use self::module::{Fate, Fault, Module};
use self::registered::Unbacked;
use super::coverage::Support;
use super::{Harm, HipFault, ImageFault, Launch, LaunchDoubt, LaunchFault, Trouble};
use crate::files::{AtPlace, InputError, Place};
use crate::gpu::serving::Chooser;
use crate::gpu::{Breadth, Tally};
use crate::parallel::{map_in_order, try_map_in_order};
use crate::symbols::Symbol;

/// A container, and the file or the member of an archive that has it.
pub type PlacedContainer<'a> = (&'a Place, &'a Container<'a>);

pub(super) struct FileCode<'a> {
    place: &'a Place,
    /// The file, if it is a program or a shared library.
    linked: Option<&'a Elf<'a>>,
    modules: Vec<Module<'a>>,
    /// The positions of the modules that are judged here.
    judged: Vec<usize>,
    /// Otherwise the judged modules have only variables and device functions, which no launch of its own needs.
    has_kernels: bool,
    picks_by_gpu: bool,
    has_null_launch: OnceLock<bool>,
    pub(super) hip_runtime: Option<HipRuntime>,
}

/// Whether the caller judges the file's relocatable code and CUDA's device links itself.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DeviceLinks {
    JudgedByCaller,
    JudgedHere,
}

/// What becomes of the judged modules on one GPU. Modules and images are given by their positions.
#[derive(Default)]
struct Answer {
    taken: Vec<(usize, usize)>,
    is_just_in_time: bool,
    needed_driver: Option<CudaVersion>,
    failures: Vec<(usize, Fault, Harm)>,
    /// The modules without an image, in a library that picks its kernels by the GPU and is built for this one.
    not_picked: Vec<usize>,
    /// Whether a module that every launch may need runs with only one of the settings that the GPU may have.
    needs_setting: bool,
    doubts: Vec<LaunchDoubt>,
}

impl<'a> FileCode<'a> {
    pub(super) fn read(
        place: &'a Place,
        linked: Option<&'a Elf<'a>>,
        containers: &[PlacedContainer<'a>],
        links: DeviceLinks,
    ) -> Result<Self, InputError> {
        let read = |is_data: bool| {
            let chosen = Vec::from_iter(containers.iter().filter(|(_, container)| container.is_data() == is_data));
            try_map_in_order(&chosen, |&&(place, container)| Module::read(place, container).at(place))
        };
        let mut modules = read(false)?;
        if !modules.iter().any(|module| module.has_kernels) {
            modules.extend(read(true)?);
        }
        let is_callers = |module: &Module| match module.stage {
            _ if links == DeviceLinks::JudgedHere || module.is_data() => false,
            CodeStage::Relocatable => true,
            CodeStage::Linked => module.platform == Some(Platform::Cuda),
            CodeStage::WholeProgram | CodeStage::Finished => false,
        };
        let has_kernels = modules.iter().any(|module| module.has_kernels);
        let mut judged = Vec::new();
        for (at, module) in modules.iter().enumerate().filter(|(_, module)| !is_callers(module)) {
            if module.has_kernels || !has_kernels && module.has_definitions().at(module.place)? {
                judged.push(at);
            }
        }
        let finished = judged.iter().map(|&at| &modules[at]).filter(|module| may_be_optional(module));
        let picks_by_gpu = Breadth::picks_by_gpu(&place.file, finished.map(|module| &module.breadth));
        Ok(Self {
            place,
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
    pub(super) fn planned(place: &'a Place, targets: &[GpuTarget]) -> Self {
        let modules = vec![Module::planned(place, targets)];
        Self {
            place,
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
    pub(super) fn targets(&self) -> impl Iterator<Item = GpuTarget> {
        self.judged.iter().flat_map(|&at| self.modules[at].targets())
    }

    /// The size of all the images, decompressed.
    pub(super) fn size(&self) -> u64 {
        self.modules.iter().flat_map(|module| &module.images).fold(0, |sum, image| sum.saturating_add(image.size))
    }

    /// Gives `None` if the file has no code for that vendor's GPUs. Without `decodes`, it goes by the headers alone.
    pub(super) fn support(&self, gpu: GpuTarget, driver: Option<CudaVersion>, decodes: bool) -> Option<Support> {
        let mut answer = self.answer(gpu, driver);
        let unbacked = if decodes { self.verify(gpu, &mut answer) } else { Unbacked::default() };
        let has_null_launch =
            decodes && gpu.cuda().is_some() && *self.has_null_launch.get_or_init(|| self.null_launches().is_some());
        let lacks_image = answer.failures.iter().any(|&(.., harm)| harm == Harm::Certain || !self.has_kernels);
        let fails = lacks_image || answer.needs_setting || !unbacked.everywhere.is_empty() || has_null_launch;
        if answer.taken.is_empty() && answer.doubts.is_empty() && !fails {
            return None;
        }
        Some(Support {
            fails,
            is_unknown: !answer.doubts.is_empty(),
            has_some_code: !answer.taken.is_empty(),
            is_just_in_time: answer.is_just_in_time,
            is_relinked: false,
            driver: answer.needed_driver,
            special_modules: answer.failures.iter().map(|&(module, ..)| module).chain(answer.not_picked).collect(),
        })
    }

    /// Adds what keeps kernels from launching on these GPUs.
    pub(super) fn judge(&self, gpus: &[GpuTarget], driver: Option<CudaVersion>, launch: &mut Launch) {
        let mut failing: IndexMap<_, IndexSet<GpuTarget>> = IndexMap::new();
        let (mut unbacked, mut unbacked_on) = (IndexSet::new(), IndexMap::<_, Vec<_>>::new());
        for &gpu in gpus {
            let mut answer = self.answer(gpu, driver);
            let Unbacked { everywhere, on_this_gpu } = self.verify(gpu, &mut answer);
            unbacked.extend(everywhere);
            unbacked_on.entry(on_this_gpu).or_default().push(gpu);
            launch.doubts.extend(answer.doubts);
            // A library has modules for many different sets of targets, and they fail for one cause.
            let mut causes: IndexMap<_, (Fault, Vec<usize>)> = IndexMap::new();
            for (module, fault, harm) in answer.failures {
                let (known, modules) =
                    causes.entry((fault.without_targets(), harm)).or_insert_with(|| (fault.clone(), Vec::new()));
                known.add_targets(fault);
                modules.push(module);
            }
            for ((_, harm), (fault, modules)) in causes {
                failing.entry((fault, harm, modules)).or_default().insert(gpu);
            }
        }
        for ((fault, harm, modules), gpus) in failing {
            launch.troubles.push(self.trouble(
                fault.at(self.place, &Vec::from_iter(gpus)),
                harm,
                self.kernels_of(&modules),
            ));
        }
        launch.troubles.extend(self.of_unbacked(Vec::from_iter(unbacked), Vec::new()));
        launch.troubles.extend(unbacked_on.into_iter().filter_map(|(kernels, gpus)| self.of_unbacked(kernels, gpus)));
        launch.troubles.extend(gpus.iter().any(|gpu| gpu.cuda().is_some()).then(|| self.null_launches()).flatten());
    }

    /// Adds what keeps kernels from launching on any GPU. It may decode every image.
    pub(super) fn judge_for_any_gpu(&self, launch: &mut Launch) {
        launch.troubles.extend(self.of_unbacked(self.unbacked_kernels(&[]).everywhere, Vec::new()));
        launch.troubles.extend(self.null_launches());
    }

    /// Gives every kernel of the judged modules.
    pub(super) fn kernels(&self) -> Vec<Symbol> {
        self.kernels_of(&self.judged)
    }

    /// Whether the answer for a GPU rests on images other than those that the GPU gets.
    pub(super) fn has_optional_modules(&self, gpu: GpuTarget) -> bool {
        let answer = self.answer(gpu, None);
        !answer.not_picked.is_empty()
            || answer.failures.iter().any(|&(.., harm)| harm != Harm::Certain)
            || !self.unbacked_kernels(&answer.taken).on_this_gpu.is_empty()
    }

    fn kernels_of(&self, modules: &[usize]) -> Vec<Symbol> {
        let names = map_in_order(modules, |&module| self.modules[module].kernels());
        IndexSet::<_>::from_iter(names.into_iter().flatten()).into_iter().map(|name| Symbol::new(name)).collect()
    }

    fn trouble(&self, fault: LaunchFault, harm: Harm, kernels: Vec<Symbol>) -> Trouble {
        Trouble::of_kernels(fault, harm, self.place, kernels)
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
                    tally.add_served(&module.breadth, true);
                    answer.taken.push((at, image));
                }
                Fate::JustInTime(image, needed) => {
                    tally.add_served(&module.breadth, false);
                    answer.taken.push((at, image));
                    (answer.is_just_in_time, answer.needed_driver) = (true, answer.needed_driver.max(needed));
                }
                // These modules have code for the GPU, so it is the runtime or a setting that decides.
                Fate::Unknown(LaunchDoubt::HipCompression { .. })
                | Fate::Fails(Fault::Hip(HipFault::NeedsSetting(_))) => {
                    tally.add_served(&module.breadth, true);
                    unserved.push((at, fate));
                }
                Fate::Fails(_) | Fate::Unknown(_) => {
                    tally.add_unserved(&module.breadth);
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
            let is_special = may_be_optional(module) && !self.picks_by_gpu && tally.is_special(&module.breadth);
            match fate {
                Fate::Unknown(doubt @ LaunchDoubt::HipCompression { .. }) => answer.doubts.push(doubt),
                Fate::Fails(fault) if fault.is_of_compression() => answer.failures.push((at, fault, Harm::Certain)),
                Fate::Fails(fault @ Fault::Hip(HipFault::NeedsSetting(_))) => {
                    answer.needs_setting |= answer.taken.is_empty() || !(is_special || is_not_picked);
                    answer.failures.push((at, fault, Harm::Possible));
                }
                _ if is_not_picked => answer.not_picked.push(at),
                Fate::Fails(fault) => {
                    // A compilation has a code object without kernels only if its source leaves them out for that GPU.
                    let is_left_out =
                        matches!(fault, Fault::Hip(HipFault::NoKernels(_))) && module.stage != CodeStage::Linked;
                    let is_sound = !self.has_kernels
                        || is_left_out && tally.has_real_code()
                        || is_special && !matches!(fault, Fault::Cuda(ImageFault::TooNew { .. }));
                    answer.failures.push((at, fault, if is_sound { Harm::Possible } else { Harm::Certain }));
                }
                Fate::Unknown(doubt) => answer.doubts.push(doubt),
                Fate::Compiled(_) | Fate::JustInTime(..) => {}
            }
        }
        answer
    }

    /// Decodes the images that were taken, notes any damage, and gives the registered kernels that have no code.
    fn verify(&self, gpu: GpuTarget, answer: &mut Answer) -> Unbacked {
        let errors = map_in_order(&answer.taken, |&(module, image)| {
            let module = &self.modules[module];
            module.definitions(image).at(module.place).err()
        });
        answer.doubts.extend(errors.into_iter().flatten().map(LaunchDoubt::Unreadable));
        let is_for_vendor = self.modules.iter().any(|module| module.platform == Some(gpu.platform()));
        if is_for_vendor { self.unbacked_kernels(&answer.taken) } else { Unbacked::default() }
    }
}

/// A device link joins all its modules, so only the others can be for some GPUs alone.
fn may_be_optional(module: &Module) -> bool {
    match module.stage {
        CodeStage::WholeProgram | CodeStage::Finished => true,
        CodeStage::Linked => module.platform == Some(Platform::Hip),
        CodeStage::Relocatable => false,
    }
}

impl Fault {
    fn is_of_compression(&self) -> bool {
        matches!(self, Self::Cuda(ImageFault::Zstd { .. }) | Self::Hip(HipFault::Compressed { .. }))
    }

    fn without_targets(&self) -> Self {
        match self {
            Self::Cuda(ImageFault::NoCode { .. }) => Self::Cuda(ImageFault::NoCode { cubins: Vec::new() }),
            Self::Hip(HipFault::NoCode(_)) => Self::Hip(HipFault::NoCode(Vec::new())),
            other => other.clone(),
        }
    }

    fn add_targets(&mut self, other: Self) {
        fn join<T: Ord>(all: &mut Vec<T>, more: Vec<T>) {
            *all = BTreeSet::from_iter(std::mem::take(all).into_iter().chain(more)).into_iter().collect();
        }
        match (self, other) {
            (Self::Cuda(ImageFault::NoCode { cubins }), Self::Cuda(ImageFault::NoCode { cubins: more })) => {
                join(cubins, more)
            }
            (Self::Hip(HipFault::NoCode(targets)), Self::Hip(HipFault::NoCode(more))) => join(targets, more),
            _ => {}
        }
    }

    fn at(self, place: &Place, gpus: &[GpuTarget]) -> LaunchFault {
        let place = place.clone();
        match self {
            Self::Cuda(fault) => LaunchFault::Image {
                place,
                is_link: false,
                gpus: gpus.iter().filter_map(|gpu| gpu.cuda()).collect(),
                fault,
            },
            Self::Hip(fault) => {
                LaunchFault::Hip { place, gpus: gpus.iter().filter_map(|gpu| gpu.hip()).collect(), fault }
            }
        }
    }
}
