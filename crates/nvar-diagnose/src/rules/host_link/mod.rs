//! The causes that only a host link's command can show.

mod doubt;
mod fault;
pub(super) mod passed_over;

use nvar_link::HostLink;

use super::context::Context;
use crate::Finding;

pub(super) fn explain<'a>(context: &Context<'a>, link: &'a HostLink) -> Vec<Finding> {
    let mut findings = fault::explain(context, link);

    findings.extend(link.doubts.iter().map(|doubt| doubt::describe(doubt).about(doubt)));
    findings
}
