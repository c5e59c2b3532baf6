//! A module's constructor calls `__cudaRegisterLinkedBinary<id>`, and no device link defines it.

use nvar_formats::hip;
use nvar_link::{HostDefinition, HostNeed, Role, Source};

use super::context::{Context, ModuleNeed, take_module_needs};
use crate::providers::choose;
use crate::wording::{self, file_name, list, shell_word, users};
use crate::{Code, Finding};

pub(super) fn explain<'a>(context: &Context<'a>, needs: &mut Vec<&'a HostNeed>) -> Vec<Finding> {
    let is_hidden_here = |definition: &HostDefinition| {
        !definition.is_exported && definition.source.is_part_of(context.outcome)
    };
    let cuda = take_module_needs(needs, |need, symbol| {
        symbol.registered().filter(|_| !context.host_definitions(&need.symbol).any(is_hidden_here))
    });
    let hip: Vec<_> =
        needs.extract_if(.., |need| hip::is_device_link_symbol(need.symbol.as_bytes())).collect();
    let cuda = (!cuda.is_empty()).then(|| of_cuda(context, &cuda));
    cuda.into_iter().chain((!hip.is_empty()).then(|| of_hip(context, hip))).collect()
}

fn of_cuda<'a>(context: &Context<'a>, needs: &[ModuleNeed<'a>]) -> Finding {
    let cause = format!("no device link covers {}", wording::modules(needs));
    let mut finding = context
        .finding(Code::MissingDeviceLink, cause, needs.iter().map(|&(need, _)| need))
        .note("code compiled with -dc registers itself through a function that only a device link (nvcc -dlink) defines");

    // A library with its own copy of a module is a rival to the one at hand, not its device link.
    let existing = choose(needs.iter().collect(), |(need, id)| {
        let sources = context.usable_definitions(need).map(|definition| &definition.source);
        sources
            .filter(|source| {
                source.role != Role::Program
                    && !(source.role.is_linked() && context.hosts(&source.real_path, id))
            })
            .collect()
    });
    if existing.rest.is_empty() {
        let links: Vec<_> = existing.supplied.values().map(|&(source, _)| source).collect();
        finding = finding.fix(format!(
            "link the device link that exists in {}: {}",
            list(links.iter().map(|source| file_name(&source.place.file))),
            links.iter().map(|source| kept_in_link(source)).collect::<Vec<_>>().join(" ")
        ));
    }

    let copies = choose(needs.iter().collect(), |(_, id)| {
        let holders = context
            .holders()
            .filter(|holder| !holder.source.role.is_linked() && holder.modules.contains(id));
        let (given, others): (Vec<_>, Vec<_>) = holders
            .map(|holder| &holder.source)
            .partition(|source| source.is_part_of(context.outcome));
        if given.is_empty() { others } else { given }
    });
    let copies_used: Vec<_> = copies.supplied.values().map(|&(source, _)| source).collect();
    let words: String = copies_used
        .iter()
        .map(|source| format!(" {}", shell_word(source.place.file.display())))
        .collect();
    let are_twins = copies_used
        .iter()
        .all(|source| source.role == Role::Member && !source.is_part_of(context.outcome));
    finding.fix(if !copies.rest.is_empty() {
        format!(
            "device-link the objects of {} with the archives whose device code they call (nvcc -dlink ...{words}), and add the result to the host link of {}",
            wording::modules(copies.rest.iter().copied()),
            users(copies.rest.iter().flat_map(|(need, _)| &need.referenced_by))
        )
    } else if are_twins {
        format!("give the static twins to the program's device link, which cannot read shared libraries: nvcc -dlink ...{words}")
    } else {
        format!("add these to a device link, and its output to the host link: nvcc -dlink ...{words}")
    })
}

/// `--as-needed` drops a library that only other libraries need, and many compilers pass it unasked.
fn kept_in_link(source: &Source) -> String {
    let path = shell_word(source.place.file.display());
    if source.role == Role::SharedLibrary {
        format!("-Wl,--push-state,--no-as-needed {path} -Wl,--pop-state")
    } else {
        path
    }
}

fn of_hip<'a>(context: &Context<'a>, needs: Vec<&'a HostNeed>) -> Finding {
    let cause = format!(
        "no HIP device link covers {}",
        users(needs.iter().flat_map(|need| &need.referenced_by))
    );
    context
        .finding(Code::MissingDeviceLink, cause, needs)
        .fix("link objects compiled with -fgpu-rdc by hipcc -fgpu-rdc --hip-link")
}
