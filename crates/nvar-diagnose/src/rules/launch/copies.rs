//! Several binaries have a copy of one module, most often from a static library.

use nvar_link::{LinkName, Remedies, Repeats, Symbol};

use super::remedy;
use crate::wording::module_names;
use crate::{Code, Finding, demangle, file_name, list};

pub(super) fn surplus(repeats: &Repeats, remedies: &Remedies) -> Finding {
    let finding = Finding::of_launch(
        Code::ModuleCopies,
        format!("{}, which counts the first calls and ignores the rest", all_call(repeats)),
    );
    remedy::add(finding, remedies)
}

pub(super) fn overflow(repeats: &Repeats, remedies: &Remedies) -> Finding {
    let finding = Finding::of_launch(
        Code::RegistrationOverflow,
        format!("{}, which then writes past its tables", all_call(repeats)),
    )
    .note("three calls too many crash the process as it loads, unless the device link was compiled with -O");
    remedy::add(finding, remedies)
}

fn all_call(Repeats { link, modules, callers }: &Repeats) -> String {
    let callers = list(callers.iter().map(|caller| file_name(caller)));
    format!("the copies of {} in {callers} all call the device link in {}", module_names(modules), link.place)
}

pub(super) fn variables(links: &[LinkName], variables: &[Symbol]) -> Finding {
    let links = list(links.iter().map(|link| &link.place));
    Finding::of_launch(Code::DeviceVariableCopies, format!("the device links in {links} each have their own {}", list(variables.iter().map(demangle))))
        .note("what the kernels of one link write there, those of another do not see")
        .fix(format!("if they are meant to share, keep each module in one binary, and make one final device link in place of those in {links}"))
}
