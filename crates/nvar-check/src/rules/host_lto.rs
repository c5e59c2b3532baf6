//! A module was compiled with the host's `-flto`, so the device link saw no code in it.

use nvar_input::UndefinedHostSymbol;

use super::context::{Context, take_module_needs};
use crate::wording::{self, SEE_THROUGH_HOST_LTO};
use crate::{Code, Finding};

pub(super) fn explain<'a>(context: &Context<'a>, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Option<Finding> {
    let is_hidden = |need: &UndefinedHostSymbol| {
        need.referenced_by.iter().any(|user| context.outcome.hidden_by_lto.contains(&user.location))
    };
    let hidden = take_module_needs(needs, |need, symbol| symbol.registered().filter(|_| is_hidden(need)));
    (!hidden.is_empty()).then(|| {
        let cause = format!(
            "host LTO (-flto) hides the device code of {}, so no device link covers it",
            wording::modules(&hidden)
        );
        context.finding(Code::MissingDeviceLink, cause, hidden.iter().map(|&(need, _)| need)).fix(SEE_THROUGH_HOST_LTO)
    })
}
