//! Runs a process's constructors on paper, and tells which kernels will not launch.
//!
//! docs/launch.md has the rules, and testdata/launches the experiments behind them.

mod binaries;
mod code;
mod comparison;
mod counting;
mod coverage;
mod device_links;
mod file_code;
mod fit;
mod hardware;
mod kernels;
mod miscounts;
mod mixes;
mod outcome;
mod output;
mod process_code;
mod reach;
mod remedies;
mod runtimes;
mod single_file;
mod stale;
mod started;
mod symbols;
mod troubles;
mod variables;

use indexmap::IndexSet;

use self::binaries::Binaries;
use self::counting::{Change, Counts};
pub use self::coverage::Coverage;
pub use self::file_code::{HipRuntime, PlacedContainer};
pub use self::hardware::Hardware;
pub use self::outcome::{
    Absence, Affected, Diversion, Harm, HipFault, ImageFault, Launch, LaunchDoubt, LaunchFault, LinkName, Mix,
    Remedies, Remedy, Repeats, Runtime, Stale, Trouble,
};
pub(crate) use self::output::Output;
pub(crate) use self::single_file::of_device_code;
pub use self::single_file::{coverage, has_optional_modules, launch_of_file};
use self::started::Started;
use self::symbols::Symbols;
use crate::InputError;
use crate::loader::Scope;

/// Judges the code that needs no device link, in a process that lacks a library or a module.
pub(crate) fn without_device_links(scope: &Scope, hardware: &Hardware) -> Launch {
    let mut launch = Launch::default();
    process_code::judge(scope, None, None, hardware, &mut launch);
    launch
}

/// `output` is a binary yet to be linked, which will need the roots of the process. Without `hardware`, the answer is
/// only which device links register.
pub(crate) fn simulate<'a>(
    scope: &'a Scope<'a>,
    output: Option<&'a Output<'a>>,
    hardware: Option<&Hardware>,
) -> Result<Launch, InputError> {
    let mut doubts = IndexSet::new();
    // Even the headers of the large libraries take time to read.
    let wants_whole =
        hardware.is_some_and(|named| output.is_none() || !named.gpus.is_empty() || named.driver.is_some());
    let binaries = Binaries::read(scope, output, wants_whole, &mut doubts)?;
    if binaries.with_code.is_empty() {
        let mut launch = Launch { doubts, ..Launch::default() };
        hardware.inspect(|hardware| process_code::judge(scope, output, None, hardware, &mut launch));
        return Ok(launch);
    }
    let symbols = Symbols::new(scope, output, &binaries)?;
    let with_output = output.map(|_| scope.order.with_new_root());
    let order = with_output.as_ref().unwrap_or(&scope.order);
    let counts = Counts::new(&binaries, &symbols, order, &Change::None);
    let runtimes =
        (0..binaries.paths.len()).map(|binary| runtimes::used_by(binary, &binaries, &symbols, order)).collect();
    let process = Started { binaries: &binaries, symbols: &symbols, order, counts, runtimes };

    doubts.extend(process.counting_doubts());
    let mut launch = Launch { doubts, ..Launch::default() };
    process.judge_kernels(hardware, &mut launch);
    if let Some(hardware) = hardware {
        process_code::judge(scope, output, Some(&process), hardware, &mut launch);
        launch.troubles.extend(process.stale_links(hardware));
        launch.troubles.extend(process.variable_copies());
    }
    launch.doubts.extend(binaries.unreadable().map(LaunchDoubt::Unreadable));
    Ok(launch)
}
