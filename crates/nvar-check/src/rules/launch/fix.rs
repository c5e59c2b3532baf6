//! The changes that give a device link the right calls, in words.

use std::path::PathBuf;

use nvar_gpu::{LaunchFix, LaunchFixes};

use super::runtime::SHARED;
use crate::wording::{kept_library, module_names};
use crate::{Finding, FixAction, file_name, list};

pub(super) fn add(finding: Finding, LaunchFixes { choices, with_static_runtime }: &LaunchFixes) -> Finding {
    if choices.is_empty() {
        return finding.fix("make one final device link in place of those that have modules in common");
    }
    let also = match with_static_runtime.is_empty() {
        true => String::new(),
        false => format!("; and link {} with {SHARED}", names(with_static_runtime)),
    };
    choices.iter().fold(finding, |finding, fix| {
        finding.fix(describe(fix) + &also).changing(FixAction::Rearrange(fix.clone(), with_static_runtime.clone()))
    })
}

fn names(paths: &[PathBuf]) -> String {
    list(paths.iter().map(|path| file_name(path)))
}

fn describe(fix: &LaunchFix) -> String {
    match fix {
        LaunchFix::LinkFirst { library, user } => {
            format!(
                "put {} first among the libraries of {}: {}",
                file_name(library),
                file_name(user),
                kept_library(library)
            )
        }
        LaunchFix::OpenFirst(library) => format!("open {} before the other plugins", file_name(library)),
        LaunchFix::Hide(binaries) => format!(
            "hide the registration symbols of {}, with a version script that has `local: __cudaRegisterLinkedBinary*; \
             __fatbinwrap*;`",
            names(binaries)
        ),
        LaunchFix::DropLink(link) => format!("do without the device link in {link}: others cover its modules"),
        LaunchFix::FinalLink { modules, links, hosts, repeated, has_hidden } => {
            let once =
                (!repeated.is_empty()).then(|| format!("keep {} in one binary only, and ", module_names(repeated)));
            format!(
                "{}make one final device link of {} in place of {} in {}, and load it together with {}{}",
                once.unwrap_or_default(),
                module_names(modules),
                if links.len() == 1 { "that" } else { "those" },
                list(links),
                names(hosts),
                if *has_hidden { ", which must not hide their __fatbinwrap symbols" } else { "" }
            )
        }
    }
}
