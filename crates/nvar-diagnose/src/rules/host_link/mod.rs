//! The causes that only a host link's command can show.

mod doubt;
mod fault;
pub(super) mod passed_over;

use nvar_link::{HostLink, Stage};

use super::Context;
use crate::{Code, Finding};

pub(super) fn explain<'a>(context: &Context<'a>, link: &'a HostLink) -> Vec<Finding> {
    let mut findings = fault::explain(context, link);

    findings.extend(link.doubts.iter().map(doubt::describe));
    findings
}

/// For a cause that concerns no symbol.
fn plain(code: Code, cause: String) -> Finding {
    Finding::new(code, Stage::HostLink, cause, Vec::new())
}
