//! Several binaries have a copy of one module, most often from a static library.

use nvar_gpu::{LaunchFixes, LinkName, Repeats};
use nvar_input::{Symbol, demangle};

use super::fix;
use crate::wording::module_names;
use crate::{Code, Finding, file_name, list};

pub(super) fn surplus(repeats: &Repeats, fixes: &LaunchFixes) -> Finding {
    let finding = Finding::of_launch(
        Code::ModuleCopies,
        format!("{}, which counts the first calls and ignores the rest", all_call(repeats)),
    );
    fix::add(finding, fixes)
}

pub(super) fn overflow(repeats: &Repeats, fixes: &LaunchFixes) -> Finding {
    let finding = Finding::of_launch(
        Code::RegistrationOverflow,
        format!("{}, which then writes past its tables", all_call(repeats)),
    )
    .note("three calls too many crash the process as it loads, unless the device link was compiled with -O");
    fix::add(finding, fixes)
}

fn all_call(Repeats { link, modules, callers }: &Repeats) -> String {
    let callers = list(callers.iter().map(|caller| file_name(caller)));
    format!("the copies of {} in {callers} all call the device link in {}", module_names(modules), link.location)
}

pub(super) fn variables(links: &[LinkName], variables: &[Symbol]) -> Finding {
    let links = list(links.iter().map(|link| &link.location));
    Finding::of_launch(Code::DeviceVariableCopies, format!("the device links in {links} each have their own {}", list(variables.iter().map(demangle))))
        .note("what the kernels of one link write there, those of another do not see")
        .fix(format!("if they are meant to share, keep each module in one binary, and make one final device link in place of those in {links}"))
}
