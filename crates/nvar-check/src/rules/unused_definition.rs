//! Explains undefined host symbols that an input does define, but that the linker does not use: because of the link
//! order, `--as-needed`, a stale archive index or visibility.

use hashbrown::HashMap;
use nvar_formats::IndexMap;
use nvar_input::{Symbol, UndefinedHostSymbol};
use nvar_link::{PassedOver, Reason};

use crate::markup::BECAUSE;
use crate::rules::context::Context;
use crate::wording::{kept_library, link_flags, shell_arg, users};
use crate::{Code, Finding, FixAction, file_name};

pub(crate) fn passed_over<'a>(
    context: &Context<'a>,
    unused: &HashMap<Symbol, PassedOver>,
    undefs: &mut Vec<&'a UndefinedHostSymbol>,
) -> Vec<Finding> {
    let mut by_cause: IndexMap<_, (&PassedOver, Vec<_>)> = IndexMap::default();
    undefs.retain(|&undef| {
        let Some(unused) =
            unused.get(&undef.symbol).filter(|unused| context.is_valid_definer(undef, &unused.location.file))
        else {
            return true;
        };
        by_cause.entry((&unused.location.file, unused.reason)).or_insert((unused, Vec::new())).1.push(undef);
        false
    });
    by_cause.into_values().map(|(unused, undefs)| describe(context, unused, undefs)).collect()
}

fn describe<'a>(context: &Context<'a>, unused: &PassedOver, undefs: Vec<&'a UndefinedHostSymbol>) -> Finding {
    let (name, path) = (file_name(&unused.location.file), shell_arg(unused.location.file.display()));
    let users = users(undefs.iter().flat_map(|undef| &undef.referenced_by));
    let has_device_link =
        undefs.iter().any(|undef| undef.symbol.as_module_symbol().is_some_and(|symbol| symbol.registered().is_some()));
    let finding = |code, cause| context.finding(code, cause, undefs.iter().copied());
    match unused.reason {
        Reason::TooEarly => finding(Code::LinkOrder, format!("wrong link order: {name} must come after {users}"))
            .note(
                "GNU ld and gold extract an archive member only for symbols that are already undefined when they \
                 reach the archive",
            )
            .fix(format!("add {path} after {users}")),
        Reason::NotInIndex => finding(
            Code::UndefinedHostSymbol,
            format!(
                "the symbol index of {name} is incomplete{BECAUSE}it lacks symbols that {} defines",
                unused.location
            ),
        )
        .note("an ar without the compiler's plugin leaves out the symbols of LTO objects")
        .fix(format!("rebuild the index: nvar ranlib {path}")),
        Reason::Dropped => finding(Code::LinkOrder, format!("--as-needed drops {name}, which is needed by {users}"))
            .note_if(has_device_link, format!("{name} holds the device link"))
            .note(
                "a library is kept only if an object needs it; for GNU ld, an object or library earlier in the link \
                 order",
            )
            .note("many compilers pass --as-needed by default")
            .fix(format!("keep it: {}", kept_library(&unused.location.file)))
            .changing(FixAction::KeepLibrary(unused.location.file.clone())),
        Reason::Indirect => finding(
            Code::UndefinedHostSymbol,
            format!("{name} is needed by {users}, but is only an indirect dependency"),
        )
        .note("the linker will say \"DSO missing from command line\"")
        .fix(format!("add {} after {users}", link_flags(&unused.location.file))),
        Reason::HiddenReference => {
            finding(Code::HiddenSymbol, format!("a hidden reference in {users} cannot bind to {name}"))
                .note(
                    "CUDA 13 declares kernels and device variables hidden, unless given \
             -device-entity-has-hidden-visibility=false",
                )
                .fix("declare it with default visibility, or link its definition into the same binary")
        }
        Reason::NotExported => finding(
            Code::HiddenSymbol,
            format!("the output does not export a symbol of {} that is needed by {users}", unused.location),
        )
        .note(
            "a program exports a symbol only with -E or if a linked library refers to it, and never exports a hidden \
             one",
        )
        .fix("link with -Wl,-E, and give the symbol default visibility"),
    }
}
