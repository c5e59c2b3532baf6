//! Finds the host code whose device code never went through the device link of clang or GCC.
//!
//! Such objects link without an error, since only the device link adds the code that registers their kernels.

use hashbrown::HashSet;
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::inventory::HostFile;
use nvar_formats::{GpuCode, IndexMap, OffloadKind, cuda, gcc_offload, hip};
use nvar_gpu::compat::{BinaryId, UnitInBinary};
use nvar_gpu::{Certainty, Hardware, LaunchError, LaunchProblem};
use nvar_input::{Location, Symbol, Unit};

use crate::loader::Scope;

/// Collects the problems of a process, one unit at a time.
pub(super) struct NeverLinked {
    /// The binaries for which a device link by clang or GCC is yet to run.
    planned: HashSet<BinaryId>,
    of_binaries: Vec<LaunchProblem>,
    objects: IndexMap<(BinaryId, OffloadKind), Vec<Location>>,
}

impl NeverLinked {
    pub(super) fn new(planned: HashSet<BinaryId>) -> Self {
        Self { planned, of_binaries: Vec::new(), objects: IndexMap::default() }
    }

    pub(super) fn add(
        &mut self,
        scope: &Scope,
        &UnitInBinary { binary, unit }: &UnitInBinary,
        elf: &Elf,
        hardware: &Hardware,
    ) {
        if unit.role.is_linked() {
            self.of_binaries.extend(in_binary(
                unit,
                elf,
                scope.tables.get(binary).map(|(_, dynamic)| dynamic),
                hardware,
            ));
        } else if !self.planned.contains(&binary)
            && !hip::offload_entry_kinds(elf).is_empty()
            && let Some(kind) = GpuCode::of(&unit.bytes).ok().and_then(GpuCode::offload_kind)
        {
            self.objects.entry((binary, kind)).or_default().push(unit.location.clone());
        }
    }

    pub(super) fn into_problems(self) -> impl Iterator<Item = LaunchProblem> {
        let of_objects = |((_, kind), locations)| {
            LaunchProblem::new(LaunchError::NeverLinked { locations, kind }, Certainty::Certain, Vec::new())
        };
        self.of_binaries.into_iter().chain(self.objects.into_iter().map(of_objects))
    }
}

fn in_binary(unit: &Unit, elf: &Elf, dynamic: Option<&Dynamic>, hardware: &Hardware) -> Vec<LaunchProblem> {
    let problem = |kind, certainty, kernels| {
        let error = LaunchError::NeverLinked { locations: vec![unit.location.clone()], kind };
        LaunchProblem::of_kernels(error, certainty, &unit.location, kernels)
    };
    let imports = |name: &str| dynamic.into_iter().flat_map(Dynamic::imports).flatten().any(|each| each.name == name);
    let mut kinds = hip::offload_entry_kinds(elf);
    kinds.extend((hip::has_host_code(elf) && kinds.is_empty()).then_some(OffloadKind::Hip));
    let mut problems = Vec::new();
    for kind in kinds {
        let mut kernels = hip::offload_entry_kernels(elf, kind).unwrap_or_default();
        let count = kernels.len();
        match kind {
            // An older clang links OpenMP's device code into the constants, and not into a section of its own.
            OffloadKind::OpenMp if imports("__tgt_register_lib") => continue,
            // The file may have other CUDA code, such as the empty device link that CMake makes with nvlink.
            OffloadKind::Cuda if cuda::has_finished_code(elf) => match kernels_with_code(unit) {
                Some(defined) if kernels.iter().any(|&kernel| !defined.contains(kernel)) => {
                    kernels.retain(|&kernel| !defined.contains(kernel));
                }
                _ => continue,
            },
            _ if hip::has_device_sections(elf) => continue,
            _ => {}
        }
        // A device link leaves out the members of an archive that have code only for other targets.
        let certainty = if kernels.len() == count { Certainty::Certain } else { Certainty::Possible };
        problems.push(problem(kind, certainty, kernels.into_iter().map(|name| Symbol::new(name)).collect()));
    }
    let (has_table, has_images) = (gcc_offload::has_regions(elf), !gcc_offload::linked_images(elf).is_empty());
    if has_images && !has_table {
        let error = LaunchError::NoRegionTable(unit.location.clone());
        problems.push(LaunchProblem::new(error, Certainty::Certain, Vec::new()));
    } else if has_table && !has_images && !gcc_offload::is_registered(elf) {
        // GCC's regions then run on the host, which is an error only for someone who has asked about a GPU.
        let certainty = if hardware.all_gpus().is_empty() { Certainty::Possible } else { Certainty::Certain };
        problems.push(problem(OffloadKind::GccOpenMp, certainty, Vec::new()));
    }
    problems
}

/// Returns the names that a file's images define, or `None` if some of its code is unreadable or was pruned.
fn kernels_with_code(unit: &Unit) -> Option<HashSet<Vec<u8>>> {
    let mut names = HashSet::new();
    for container in HostFile::parse_without_data(&unit.bytes).ok()?.containers {
        if container.record.is_some() {
            return None;
        }
        for image in container.images().ok()? {
            let defined = image.symbols().ok()??.into_iter().filter(|symbol| symbol.is_defined());
            names.extend(defined.map(|symbol| symbol.name.into()));
        }
    }
    Some(names)
}
