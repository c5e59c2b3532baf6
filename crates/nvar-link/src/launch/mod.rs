//! Runs a process's constructors on paper, and tells which kernels will not launch.
//!
//! docs/launch.md has the rules, and testdata/launches the experiments behind them.

mod comparison;
mod counting;
mod fixes;
mod kernels;
mod miscounts;
mod mixes;
mod output;
mod problems;
mod process;
mod process_code;
mod runtimes;
mod stale;
mod symbols;
mod variables;

use indexmap::IndexSet;
use nvar_input::Unknown;

use self::comparison::ComparisonCache;
use self::counting::{Change, Counts};
pub use self::output::Output;
use self::process::ProcessState;
use self::symbols::Symbols;
use crate::loader::Scope;
use nvar_gpu::compat::Binaries;
use nvar_gpu::{Hardware, HipRuntime, Launch};
use nvar_input::InputError;
use nvar_input::{CacheKey, Location, Memo};

/// The hardware that launches are checked for, and the results that the processes of one run can share.
#[derive(Default)]
pub struct LaunchSimulator {
    pub hardware: Hardware,
    comparisons: ComparisonCache,
    /// The result for each file's non-RDC code. Many processes load the same large library.
    files: Memo<(CacheKey, Location, Option<HipRuntime>), Result<Launch, InputError>>,
}

impl LaunchSimulator {
    pub fn new(hardware: Hardware) -> Self {
        Self { hardware, ..Self::default() }
    }
}

/// Judges the code that needs no device link, in a process that lacks a library or a module.
pub fn without_device_links(scope: &Scope, simulator: &LaunchSimulator) -> Launch {
    let mut launch = Launch::default();
    process_code::judge(scope, None, None, simulator, &mut launch);
    launch
}

/// `output` is a binary yet to be linked, which will need the roots of the process. Without `simulator`, the answer is
/// only which device links register.
pub fn simulate<'a>(
    scope: &'a Scope<'a>,
    output: Option<&'a Output<'a>>,
    simulator: Option<&LaunchSimulator>,
) -> Result<Launch, InputError> {
    let hardware = simulator.map(|simulator| &simulator.hardware);
    let mut unknowns = IndexSet::new();
    // Even the headers of the large libraries take time to read.
    let wants_non_rdc =
        hardware.is_some_and(|named| output.is_none() || !named.gpus.is_empty() || named.driver.is_some());
    let paths = scope.tables.iter().map(|(unit, _)| &*unit.location.file).chain(output.map(|output| output.path));
    let binaries =
        Binaries::of_units(paths.collect(), &output::all_units(scope, output), wants_non_rdc, &mut unknowns)?;
    if binaries.with_code.is_empty() {
        let mut launch = Launch { unknowns, ..Launch::default() };
        if let Some(simulator) = simulator {
            process_code::judge(scope, output, None, simulator, &mut launch);
        }
        return Ok(launch);
    }
    let symbols = Symbols::new(scope, output, &binaries)?;
    let with_output = output.map(|_| scope.order.with_new_root());
    let order = with_output.as_ref().unwrap_or(&scope.order);
    let counts = Counts::new(&binaries, &symbols, order, &Change::None);
    let runtimes =
        (0..binaries.paths.len()).map(|binary| runtimes::used_by(binary, &binaries, &symbols, order)).collect();
    let process = ProcessState { binaries: &binaries, symbols: &symbols, order, counts, runtimes };

    unknowns.extend(process.counting_unknowns());
    let mut launch = Launch { unknowns, ..Launch::default() };
    process.judge_kernels(hardware, &mut launch);
    if let Some(simulator) = simulator {
        process_code::judge(scope, output, Some(&process), simulator, &mut launch);
        launch.problems.extend(process.stale_links(&simulator.hardware, &simulator.comparisons));
        launch.problems.extend(process.variable_copies());
    }
    launch.unknowns.extend(binaries.unreadable().map(Unknown::UnreadableGpuCode));
    Ok(launch)
}
