//! The link passes and the binary loads, yet one of its device links never registers its kernels.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use nvar_formats::cuda::ModuleId;
use nvar_link::{HostLink, HostNeed, Place, Role, Stage, Unregistered};

use super::Context;
use crate::providers::choose;
use crate::wording::{file_name, host_library_flag, kept_library, link_flags, list, module_name, source_file};
use crate::{Code, Finding};

const COUNTING: &str =
    "a device link registers its kernels only once the host code of each of its modules has called it";

pub(super) fn explain<'a>(context: &Context<'a>, link: &'a HostLink) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut by_copy: IndexMap<_, Vec<_>> = IndexMap::new();
    for unregistered in &link.unregistered {
        match unregistered {
            Unregistered::NoHostCode { need, copy, dropped_library } => {
                by_copy.entry((&copy.file, dropped_library)).or_default().push(need);
            }
            Unregistered::Displaced { link, by, modules } => findings.push(displaced(link, by, modules)),
        }
    }
    findings.extend(
        by_copy.into_iter().map(|((copy, dropped), needs)| without_host_code(context, copy, dropped.as_ref(), needs)),
    );
    findings.into_iter().map(|finding| Finding { stage: Stage::Launch, ..finding }.into_warning()).collect()
}

fn without_host_code<'a>(
    context: &Context<'a>,
    copy: &Path,
    dropped: Option<&PathBuf>,
    needs: Vec<&'a HostNeed>,
) -> Finding {
    let modules = list(needs.iter().filter_map(|need| source_file(need)));
    let finding = |cause| {
        let mut finding = context.finding(Code::DeviceOnlyCopy, cause, needs.iter().copied());
        finding.subjects.iter_mut().for_each(|subject| subject.message.clear());
        finding.note(format!("{COUNTING}; until then a launch gives \"invalid device function\""))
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
        sources.filter(|source| source.role != Role::Program && context.is_cure(need, &source.place.file)).collect()
    });
    let flags = match Vec::from_iter(hosts.supplied.values().map(|(source, _)| link_flags(&source.place.file))) {
        flags if hosts.rest.is_empty() => flags.join(" "),
        _ => host_library_flag(copy).unwrap_or_else(|| format!("the library built from {modules}")),
    };
    finding(format!("{} has only the device code of {modules}, and nothing brings the host code", file_name(copy)))
        .fix(format!("link {flags} in its place"))
}

fn displaced(link: &Place, by: &Place, modules: &[ModuleId]) -> Finding {
    let modules = list(modules.iter().map(module_name));
    let cause = format!("the device links in {by} and {link} both cover {modules}, so that of {link} never registers");
    Finding::new(Code::RegisteredTwice, Stage::Launch, cause, Vec::new())
        .note(format!("{COUNTING}, and the loader sends each call to the first link that covers the module"))
        .fix(format!("have {by} cover all the modules of {link} too, or none of them"))
}
