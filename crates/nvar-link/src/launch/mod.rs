//! Simulates the constructors of a loaded process, and predicts which kernels will fail to launch.
//!
//! [`simulate`] has these phases:
//!
//! 1. **Reading.** `CudaBinaries` lists the modules and device links in each binary, and `symbols` tells where the
//!    loader binds their references. The [`Output`] of a host link can take part before it is written.
//! 2. **Registration.** Each module's constructor calls `__cudaRegisterLinkedBinary_<id>`, and a device link of N
//!    modules registers its fatbin on the Nth call that it receives. `registration` replays these calls in the loader's
//!    order, and `runtimes` finds the copy of the CUDA runtime that each binary uses. The result is a `ProcessState`,
//!    which the later phases only read.
//! 3. **Kernels.** `kernels` decides whether each kernel of a device link launches: it must be registered, with the
//!    right runtime, and have code for the GPU. Where a device link receives the wrong number of calls, `fixes` tries
//!    changes to the binaries by repeating phase 2.
//! 4. **Self-registering code.** `self_registering` checks non-RDC CUDA code and the code that clang or GCC
//!    links, one file at a time. `never_linked` finds the files for which that link did not run.
//! 5. **Wrong results.** `stale` finds device links made from an older build of a module, and `variables` finds device
//!    variables that exist once for each of several device links.
//!
//! Whether given code runs on a GPU is decided in `nvar_gpu::compat`; this module adds what depends on the process.
//! docs/reference/launch.md lists the rules, and testdata/launches has the experiments that they come from.

mod fixes;
mod kernels;
mod never_linked;
mod registration;
mod runtimes;
mod self_registering;
mod stale;
mod symbols;
#[cfg(test)]
mod tests;
mod variables;

use std::path::Path;

use index_vec::IndexVec;
use nvar_formats::IndexSet;
use nvar_gpu::compat::{BinaryId, CudaBinaries, UnitInBinary};
use nvar_gpu::{Hardware, HipRuntime, Launch};
use nvar_input::{CacheKey, InputError, Location, Memo, Unit, Unknown};

use self::registration::{Change, Registrations};
use self::runtimes::RuntimeCopy;
use self::stale::ComparisonCache;
use self::symbols::Bindings;
use crate::loader::{LoadOrder, Scope};

/// The hardware that launches are checked for, and the results that the processes of one run can share.
#[derive(Default)]
pub struct LaunchSimulator {
    pub hardware: Hardware,
    comparisons: ComparisonCache,
    /// The result for each file's self-registering code. Many processes load the same large library.
    files: Memo<(CacheKey, Location, Option<HipRuntime>), Result<Launch, InputError>>,
}

impl LaunchSimulator {
    pub fn new(hardware: Hardware) -> Self {
        Self { hardware, ..Self::default() }
    }
}

/// The binary that a host link would write. It becomes the root of the process, and gets the last `BinaryId`.
pub struct Output<'a> {
    pub path: &'a Path,
    pub objects: Vec<&'a Unit>,
    /// Whether the output will define a name in `.dynsym`.
    pub exports: &'a dyn Fn(&[u8]) -> bool,
    /// Whether the linker will leave the output's references to a name for the loader to bind.
    pub looks_up: &'a dyn Fn(&[u8]) -> bool,
}

/// A process after its constructors have run.
struct ProcessState<'a> {
    binaries: &'a CudaBinaries<'a>,
    bindings: Bindings<'a>,
    order: &'a LoadOrder,
    registrations: Registrations,
    runtimes: IndexVec<BinaryId, Option<RuntimeCopy>>,
}

/// Checks only the self-registering code, for a process that lacks a library or a module.
pub fn without_device_links(scope: &Scope, simulator: &LaunchSimulator) -> Launch {
    let mut launch = Launch::default();
    self_registering::check(scope, None, None, simulator, &mut launch);
    launch
}

/// Predicts the launches of a process. If there is an `output`, the roots of `scope` are its DT_NEEDED libraries.
/// Without a `simulator`, only registration and the copies of the runtime are checked.
pub fn simulate<'a>(
    scope: &'a Scope<'a>,
    output: Option<&'a Output<'a>>,
    simulator: Option<&LaunchSimulator>,
) -> Result<Launch, InputError> {
    let hardware = simulator.map(|simulator| &simulator.hardware);
    let mut unknowns = IndexSet::default();
    // Even the fatbin headers of a large library take time to read, so a host link reads them only on request.
    let wants_non_rdc =
        hardware.is_some_and(|named| output.is_none() || !named.gpus.is_empty() || named.driver.is_some());
    let binaries =
        CudaBinaries::read(all_paths(scope, output), &all_units(scope, output), wants_non_rdc, &mut unknowns)?;
    let mut launch = Launch { unknowns, ..Launch::default() };
    if binaries.with_code.is_empty() {
        if let Some(simulator) = simulator {
            self_registering::check(scope, output, None, simulator, &mut launch);
        }
        return Ok(launch);
    }
    let bindings = Bindings::new(scope, output, &binaries)?;
    let with_output = output.map(|_| scope.order.with_new_root());
    let order = with_output.as_ref().unwrap_or(&scope.order);
    let registrations = Registrations::simulate(&binaries, &bindings, order, &Change::None);
    let runtimes =
        binaries.paths.indices().map(|binary| RuntimeCopy::used_by(binary, &binaries, &bindings, order)).collect();
    let process = ProcessState { binaries: &binaries, bindings, order, registrations, runtimes };

    process.add_registration_unknowns(&mut launch);
    process.check_kernels(hardware, &mut launch);
    if let Some(simulator) = simulator {
        self_registering::check(scope, output, Some(&process), simulator, &mut launch);
        launch.problems.extend(process.stale_links(&simulator.hardware, &simulator.comparisons));
        launch.problems.extend(process.variable_copies());
    }
    launch.unknowns.extend(binaries.unreadable().map(Unknown::UnreadableGpuCode));
    Ok(launch)
}

fn all_paths<'a>(scope: &Scope<'a>, output: Option<&Output<'a>>) -> IndexVec<BinaryId, &'a Path> {
    scope.tables.iter().map(|&(unit, _)| &*unit.location.file).chain(output.map(|output| output.path)).collect()
}

/// Returns the files that contain the GPU code of a process: each binary, or its objects if it is not linked yet.
fn all_units<'a>(scope: &Scope<'a>, output: Option<&Output<'a>>) -> Vec<UnitInBinary<'a>> {
    let mut units = Vec::new();
    for (binary, &(linked, _)) in scope.tables.iter_enumerated() {
        units.extend(linked.parts().iter().map(|unit| UnitInBinary { binary, unit }));
    }
    if let Some(output) = output {
        units.extend(output.objects.iter().map(|&unit| UnitInBinary { binary: scope.tables.next_idx(), unit }));
    }
    units
}
