//! Device code calls the CUDA runtime, and `libcudadevrt.a` does not serve it.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use nvar_input::{UndefinedDeviceSymbol, path_bytes};
use nvar_link::DEVICE_RUNTIME;

use super::needs::finding;
use crate::rules::context::Context;
use crate::{Finding, list};

pub(super) fn explain(context: &Context, needs: &mut Vec<&UndefinedDeviceSymbol>) -> Option<Finding> {
    let link = context.link.filter(|link| link.toolchain.cuda().is_some())?;
    // Any other name like `cudaThing` may be the user's own, or a call that only the host can make.
    let own: Vec<_> = needs
        .extract_if(.., |need| need.symbol.is_of_device_runtime() && need.symbol.as_bytes().starts_with(b"__"))
        .collect();
    let targets: BTreeSet<_> = own.iter().flat_map(|need| &need.targets).collect();
    let is_input = link.inputs.iter().any(|input| path_bytes(&input.path).contains_str(DEVICE_RUNTIME));
    let is_named = link.libraries.iter().any(|search| search.name == DEVICE_RUNTIME);
    let (cause, fix) = match link.runtime_lacks.iter().filter(|target| targets.contains(target)).collect::<Vec<_>>() {
        _ if own.is_empty() => return None,
        lacking if !lacking.is_empty() => (
            format!("has no code for {} in this toolkit", list(&lacking)),
            format!("leave {} out of the targets, or use a newer toolkit", list(&lacking)),
        ),
        _ if is_input => {
            ("does not supply it where it stands".to_owned(), "put -lcudadevrt after all other inputs".to_owned())
        }
        _ if is_named => (
            "is in no directory that nvlink searches".to_owned(),
            "add the toolkit's library directory with -L".to_owned(),
        ),
        _ => ("is not linked".to_owned(), "put -lcudadevrt after all other inputs".to_owned()),
    };
    Some(finding(context, format!("device code calls the CUDA runtime, and libcudadevrt.a {cause}"), &own).fix(fix))
}
