//! Tells code that must serve every GPU from code that is launched only after a look at the GPU.

use std::collections::BTreeSet;
use std::path::Path;

use hashbrown::HashMap;
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{Suffix, Target};

use crate::symbols::supplied;

/// A binary picks its kernels by the GPU if it has this many files for one generation alone, and so for another.
const FEWEST_OF_A_GENERATION: usize = 4;
const GENERATIONS_OF_GENERAL_CODE: usize = 3;

/// The kinds of GPU that one file's code is for: NVIDIA's generations, or AMD's processors.
pub struct Breadth {
    generations: BTreeSet<GpuTarget>,
    has_only_suffixes: bool,
}

impl Breadth {
    pub fn of(targets: impl Iterator<Item = GpuTarget> + Clone) -> Self {
        let generation =
            |target: GpuTarget| target.cuda().map_or(target.processor(), |own| Target::plain(own.major()).into());
        let has_only_suffixes =
            targets.clone().all(|target| target.cuda().is_some_and(|own| own.suffix != Suffix::None));
        Self { generations: targets.map(generation).collect(), has_only_suffixes }
    }

    pub fn is_general(&self) -> bool {
        self.generations.len() >= GENERATIONS_OF_GENERAL_CODE
    }

    /// Code for one kind of GPU, beside general code, is mostly launched only after a look at the GPU.
    /// `serving` is `None` if no other code serves the GPU, and otherwise tells whether any that does is general.
    pub fn is_special(&self, serving: Option<bool>) -> bool {
        serving.is_some_and(|has_general| self.has_only_suffixes || has_general && !self.is_general())
    }

    /// Whether a binary has its own code for each kind of GPU, so that no one file of it need serve all.
    pub fn picks_by_gpu<'b>(binary: &Path, files: impl Iterator<Item = &'b Self>) -> bool {
        let mut counts: HashMap<_, usize> = HashMap::new();
        for own in files.filter(|own| own.generations.len() == 1) {
            *counts.entry(own.generations.first()).or_default() += 1;
        }
        supplied::is_nvidia_library(binary)
            || counts.values().filter(|&&count| count >= FEWEST_OF_A_GENERATION).count() >= 2
    }
}
