//! A device link has another build of a module than the one that is loaded, under the same id.

use nvar_gpu::Stale;
use nvar_input::demangle;

use crate::wording::module_names;
use crate::{Code, Finding, list};

pub(super) fn explain(Stale { link, copy, target, modules, holders, changed, added }: &Stale) -> Finding {
    let (modules, link) = (module_names(modules), &link.location);
    let (holder, fix) = match copy {
        Some(copy) => (
            format!("the device-only copy in {copy}"),
            format!("make that copy anew from the current {modules}, and link again"),
        ),
        None => (
            format!("the device link in {link}"),
            format!("run the device link of {link} again, with the current objects and archives"),
        ),
    };
    let differs = (!changed.is_empty()).then(|| {
        format!(
            "it differs for {target} in {}; kernels run that code, and give no error",
            list(changed.iter().map(demangle))
        )
    });
    let lacks =
        (!added.is_empty()).then(|| format!("it lacks {}, whose launch fails", list(added.iter().map(demangle))));
    Finding::of_launch(
        Code::StaleDeviceLink,
        format!("{holder} was made from another build of {modules} than the one in {}", list(holders)),
    )
    .notes(differs)
    .notes(lacks)
    .fix(fix)
}
