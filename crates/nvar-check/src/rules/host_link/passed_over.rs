//! An input has the symbol, and the link does not use it.

use indexmap::IndexMap;
use nvar_input::UndefinedHostSymbol;
use nvar_link::{HostLink, PassedOver, Reason};

use crate::rules::context::Context;
use crate::wording::{directory, kept_library, link_flags, shell_arg, users};
use crate::{Code, Finding, file_name};

pub(in crate::rules) fn explain<'a>(
    context: &Context<'a>,
    link: &HostLink,
    needs: &mut Vec<&'a UndefinedHostSymbol>,
) -> Vec<Finding> {
    let mut by_cause: IndexMap<_, (&PassedOver, Vec<_>)> = IndexMap::new();
    needs.retain(|&need| {
        let Some(over) = link.passed_over.get(&need.symbol).filter(|over| context.is_cure(need, &over.location.file))
        else {
            return true;
        };
        by_cause.entry((&over.location.file, over.reason)).or_insert((over, Vec::new())).1.push(need);
        false
    });
    let mut findings = Vec::from_iter(by_cause.into_values().map(|(over, needs)| describe(context, over, needs)));
    findings.extend(unfound(context, link, needs));
    findings
}

fn describe<'a>(context: &Context<'a>, over: &PassedOver, needs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let (name, path) = (file_name(&over.location.file), shell_arg(over.location.file.display()));
    let users = users(needs.iter().flat_map(|need| &need.referenced_by));
    let has_device_link =
        needs.iter().any(|need| need.symbol.as_module_symbol().is_some_and(|symbol| symbol.registered().is_some()));
    let finding = |code, cause| context.finding(code, cause, needs.iter().copied());
    match over.reason {
        Reason::TooEarly => finding(Code::LinkOrder, format!("{name} stands too early in the line to serve {users}"))
            .note("GNU ld and gold take from an archive only what is undefined at its place in the line")
            .fix(format!("put {path} after {users}")),
        Reason::NotInIndex => {
            finding(Code::UndefinedHostSymbol, format!("the index of {name} lacks what {} defines", over.location))
                .note("an ar without the compiler's plugin leaves out the symbols of LTO objects")
                .fix(format!("write the index again: nvar ranlib {path}"))
        }
        Reason::Dropped => {
            let what = if has_device_link { ", which holds the device link" } else { "" };
            finding(Code::LinkOrder, format!("--as-needed drops {name}{what}, though it is needed by {users}"))
                .note("a library stays only if an object needs it; under GNU ld, an object or library that stands before it")
                .note("many compilers pass --as-needed unasked")
                .fix(format!("keep it: {}", kept_library(&over.location.file)))
        }
        Reason::Indirect => finding(
            Code::UndefinedHostSymbol,
            format!("only another library brings in {name}, and so it cannot serve {users}"),
        )
        .note("the linker will say \"DSO missing from command line\"")
        .fix(format!("add {} after {users}", link_flags(&over.location.file))),
        Reason::HiddenReference => finding(
            Code::HiddenSymbol,
            format!("the symbol is declared hidden in {users}, so {name} cannot serve it"),
        )
        .note(
            "CUDA 13 declares kernels and device variables so, unless given -device-entity-has-hidden-visibility=false",
        )
        .fix("declare it with default visibility, or link its definition into the same binary"),
        Reason::NotExported => finding(
            Code::HiddenSymbol,
            format!("the output does not export what {} has for {users}", over.location),
        )
        .note("a program exports a symbol only with -E, or if a library on its line names it; and never a hidden one")
        .fix("link with -Wl,-E, and give the symbol default visibility"),
    }
}

/// What a library lacks may well be in one of its own that GNU ld did not find.
fn unfound<'a>(context: &Context<'a>, link: &HostLink, needs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, user) in link.unfound.iter().filter(|_| link.fails()) {
        let copies = Vec::from_iter(context.found.files.iter().filter(|path| file_name(path) == *name));
        let follows = |need: &mut &'a UndefinedHostSymbol| {
            let mut definitions = context.usable_definitions(need).peekable();
            let is_unknown =
                definitions.peek().is_none() && copies.is_empty() && need.symbol.as_module_symbol().is_none();
            need.referenced_by.iter().all(|reference| reference.location.file == *user)
                && (is_unknown || definitions.any(|definition| copies.contains(&&definition.source.location.file)))
        };
        let following = Vec::from_iter(needs.extract_if(.., follows));
        if following.is_empty() {
            continue;
        }
        let cause = format!("GNU ld cannot find {name}, which {} needs", file_name(user));
        let finding = context.finding(Code::MissingSharedLibrary, cause, following);
        findings.push(
            finding
                .note("it looks for a library's own libraries as the loader would, and never in -L directories")
                .fix(match copies.first() {
                    Some(copy) => format!("add -Wl,-rpath-link,{}", directory(copy)),
                    None => "add its directory with -Wl,-rpath-link; --search DIR looks for it".to_owned(),
                }),
        );
    }
    findings
}
