//! A device link gets fewer calls than it has modules, and so never registers its kernels.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use nvar_formats::cuda::ModuleId;
use nvar_gpu::{Absence, Diversion, LaunchFixes, LinkName};
use nvar_input::{Role, UndefinedHostSymbol};

use super::fix;
use crate::providers::choose;
use crate::rules::context::Context;
use crate::wording::{host_library_flag, kept_library, link_flags, module_names, source_file};
use crate::{Code, Finding, file_name, list};

const COUNTING: &str = "a device link registers only once each of its modules has called it; until then a launch gives \
    \"invalid device function\" or \"invalid resource handle\"";

pub(super) fn explain<'a>(
    context: &Context<'a>,
    link: &LinkName,
    absent: &'a [Absence],
    fixes: &LaunchFixes,
) -> Vec<Finding> {
    let mut by_copy: IndexMap<_, Vec<_>> = IndexMap::new();
    let mut by_taker: IndexMap<_, Vec<_>> = IndexMap::new();
    for absence in absent {
        match absence {
            Absence::NoHostCode { module, need, copy } => {
                let copy = copy.as_ref().map_or(&link.location.file, |copy| &copy.file);
                by_copy.entry((copy, context.outcome.launch.dropped_hosts.get(module))).or_default().push(need);
            }
            Absence::Diverted { module, to, why } => by_taker.entry((to, *why)).or_default().push(module),
        }
    }
    let unhosted =
        by_copy.into_iter().map(|((copy, dropped), needs)| without_host_code(context, link, copy, dropped, needs));
    let diverted =
        by_taker.into_iter().map(|((taker, why), modules)| fix::add(diverted(link, taker, why, modules), fixes));
    unhosted.chain(diverted).collect()
}

fn without_host_code<'a>(
    context: &Context<'a>,
    link: &LinkName,
    copy: &Path,
    dropped: Option<&PathBuf>,
    needs: Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let modules = list(needs.iter().filter_map(|need| source_file(need)));
    let finding = |cause| {
        let mut finding = context.finding(Code::DeviceOnlyCopy, cause, needs.iter().copied());
        finding.subjects.iter_mut().for_each(|subject| subject.message.clear());
        finding.note(COUNTING)
    };
    if let Some(library) = dropped {
        let cause =
            format!("--as-needed drops {}, since {} stands in for {modules}", file_name(library), file_name(copy));
        return finding(cause)
            .fix(format!("take {} off the host link", file_name(copy)))
            .fix(format!("keep the library: {}", kept_library(library)));
    }
    let hosts = choose(needs.clone(), |need| {
        let sources = context.usable_definitions(need).map(|definition| &definition.source);
        sources.filter(|source| source.role != Role::Program && context.is_cure(need, &source.location.file)).collect()
    });
    let flags = match Vec::from_iter(hosts.supplied.values().map(|(source, _)| link_flags(&source.location.file))) {
        flags if hosts.rest.is_empty() => flags.join(" "),
        _ => host_library_flag(copy).unwrap_or_else(|| format!("the library built from {modules}")),
    };
    let fix = match context.host_link {
        Some(_) if copy != link.binary => format!("link {flags} in its place"),
        _ => format!("link {} with {flags}, and without the device-only archive", file_name(copy)),
    };
    finding(format!("{} has only the device code of {modules}, and nothing brings the host code", file_name(copy)))
        .fix(fix)
}

fn diverted(link: &LinkName, taker: &LinkName, why: Diversion, modules: Vec<&ModuleId>) -> Finding {
    let (modules, loser, winner) = (module_names(modules), &link.location, &taker.location);
    let reason = match why {
        Diversion::ComesFirst => {
            format!("the loader binds {modules} to {}, which comes first", file_name(&taker.binary))
        }
        Diversion::BoundLocally => {
            format!("-Bsymbolic or a version script ties {modules} to the link in {}", file_name(&taker.binary))
        }
        Diversion::TooEarly => {
            format!("the constructor of {modules} has run before {} is opened, and runs once", file_name(&link.binary))
        }
        Diversion::OutOfSight => {
            format!("{} does not export its link to the binary of {modules}", file_name(&link.binary))
        }
    };
    let cause =
        format!("the device links in {winner} and {loser} both cover {modules}, so that of {loser} never registers");
    Finding::of_launch(Code::RegisteredTwice, cause).note(reason).note(COUNTING)
}
