//! Tells code that must serve every GPU from code that is launched only after a look at the GPU.

use std::collections::BTreeSet;
use std::path::Path;

use hashbrown::HashMap;
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{Suffix, Target};
use nvar_input::supplied;

/// Fewer modules than this of one kind may be leftovers, and say nothing of what a library is built for.
const MIN_OF_A_KIND: usize = 4;
const GENERATIONS_OF_GENERAL_CODE: usize = 3;
/// In cuBLAS, cuDNN and cuSPARSELt, a fifth or more of the general modules serve each supported GPU. Leftovers for
/// other GPUs come to a few percent.
const LEAST_PERCENT_SERVED: usize = 10;

/// The kinds of GPU that one module's code is for: NVIDIA's generations, or AMD's processors.
pub(super) struct ArchSpread {
    generations: BTreeSet<GpuTarget>,
    has_only_suffixes: bool,
}

impl ArchSpread {
    pub(super) fn of(targets: &[GpuTarget]) -> Self {
        let generation =
            |target: &GpuTarget| target.cuda().map_or(target.processor(), |own| Target::plain(own.major()).into());
        let has_only_suffixes =
            targets.iter().all(|target| target.cuda().is_some_and(|own| own.suffix != Suffix::None));
        Self { generations: targets.iter().map(generation).collect(), has_only_suffixes }
    }

    fn is_general(&self) -> bool {
        self.generations.len() >= GENERATIONS_OF_GENERAL_CODE
    }

    /// Whether a binary has its own code for each kind of GPU, so that no one module of it need serve all.
    pub(super) fn picks_by_gpu<'b>(binary: &Path, modules: impl Iterator<Item = &'b Self>) -> bool {
        let mut counts: HashMap<_, usize> = HashMap::new();
        for own in modules.filter(|own| own.generations.len() == 1) {
            *counts.entry(own.generations.first()).or_default() += 1;
        }
        supplied::is_nvidia_library(binary) || counts.values().filter(|&&count| count >= MIN_OF_A_KIND).count() >= 2
    }
}

/// How many of a binary's modules with kernels serve one GPU.
#[derive(Default)]
pub(super) struct Tally {
    compiled: usize,
    just_in_time: usize,
    unserved: usize,
    general_served: usize,
    general_unserved: usize,
}

impl Tally {
    pub(super) fn add_served(&mut self, module: &ArchSpread, is_compiled: bool) {
        *(if is_compiled { &mut self.compiled } else { &mut self.just_in_time }) += 1;
        self.general_served += usize::from(module.is_general());
    }

    pub(super) fn add_unserved(&mut self, module: &ArchSpread) {
        self.unserved += 1;
        self.general_unserved += usize::from(module.is_general());
    }

    /// Whether there is real code for the GPU: machine code, or more PTX than a leftover module or two.
    pub(super) fn has_real_code(&self) -> bool {
        self.compiled > 0 || self.just_in_time >= self.unserved.clamp(1, MIN_OF_A_KIND)
    }

    /// Whether a library that picks its kernels by the GPU is built for this one. If it has a body of general code, a
    /// fair share of that must serve the GPU, whatever special kernels it has.
    pub(super) fn supports_picking(&self) -> bool {
        match self.general_served + self.general_unserved {
            general @ MIN_OF_A_KIND.. => {
                self.has_real_code() && self.general_served * 100 >= general * LEAST_PERCENT_SERVED
            }
            _ => self.has_real_code(),
        }
    }

    /// Whether a module that does not serve the GPU is likely to be launched only on its own: code for `sm_90a` alone,
    /// or code for one or two kinds of GPU beside general code.
    pub(super) fn is_special(&self, module: &ArchSpread) -> bool {
        self.has_real_code() && (module.has_only_suffixes || self.general_served > 0 && !module.is_general())
    }
}
