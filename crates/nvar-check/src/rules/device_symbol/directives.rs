//! Explains the undefined device symbols of OpenMP and OpenACC code.
//!
//! A function or a variable has one name on the host and on the device, and reaches the device only if the file that
//! defines it has a directive for it. So the host's definition tells where the device's should have come from.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use nvar_formats::{GpuCode, IndexMap, OffloadKind};
use nvar_input::{Role, UndefinedDeviceSymbol};

use super::unusable_code::{explain_host_definitions, only_in_shared_library};
use super::{compiler, definitions, finding, not_linked, offload_kind};
use crate::markup::{BECAUSE, list, symbol_name};
use crate::providers::choose;
use crate::rules::context::Context;
use crate::search::{DeviceDefinition, HostDefinition};
use crate::wording::{
    Compiler, for_offload_compiler, is_prebuilt, named, shell_arg, sources_of, target_flags_for, users,
};
use crate::{Finding, FixAction, file_name};

/// The prefixes of symbols that a compiler calls on its own, each with what makes it do so and how to avoid that.
const GENERATED_CALLS: [(&str, &str, &str); 6] = [
    ("__stack_chk_", "the stack protector", "compile with -fno-stack-protector"),
    (
        "_FortranA",
        "a Fortran statement such as stop, print or allocate",
        "move the statement out of the region, or install flang's runtime for the device",
    ),
    ("_gfortran_", "a Fortran statement or intrinsic", "move the statement out of the region"),
    (
        "__cxa_",
        "C++ exceptions or the initialisation of a static variable",
        "move that code out of the region, or compile with -fno-exceptions",
    ),
    ("_ZSt", "the C++ library", "move that code out of the region"),
    ("__assert_fail", "assert", "compile with -DNDEBUG"),
];

pub(super) fn has_directives(context: &Context, undef: &UndefinedDeviceSymbol) -> bool {
    offload_kind(context, undef).is_some_and(|kind| kind == OffloadKind::OpenMp || kind.is_gcc())
}

/// Takes the symbols whose causes are particular to these languages.
pub(super) fn explain(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Vec<Finding> {
    let mut own = Vec::from_iter(undefs.extract_if(.., |undef| has_directives(context, undef)));
    let mut findings = Vec::from_iter(without_runtime(context, &mut own));
    findings.extend(not_in_runtime(context, &mut own));
    findings.extend(without_library(context, &mut own));
    // Another file with the device's definition cannot help, since it would define the symbol for the host again.
    let has_definition = |undef: &&UndefinedDeviceSymbol| {
        definitions(context, undef).any(|found| found.source.is_part_of(context.outcome))
    };
    let (mut rest, mut lacking): (Vec<_>, Vec<_>) = own.into_iter().partition(has_definition);
    let is_own_input = |found: &&HostDefinition| {
        found.is_exported
            && found.source.is_part_of(context.outcome)
            && !found.source.role.is_linked()
            && !is_prebuilt(&found.source.location.file)
    };
    findings.extend(explain_host_definitions(context, &mut lacking, is_own_input));
    findings.extend(library_functions(context, &mut lacking));
    rest.append(&mut lacking);
    let (of_gcc, of_clang) = rest.into_iter().partition(|undef| undef.targets.is_empty());
    let choice = choose(of_gcc, |undef: &&UndefinedDeviceSymbol| definitions(context, undef).collect());
    findings.extend(
        choice
            .supplied
            .into_values()
            .map(|(found, undefs)| not_taken(context, found, &undefs).leading_with(&found.source)),
    );
    undefs.extend([of_clang, choice.rest].concat());
    findings
}

/// Explains the calls of clang's device runtime, in a link that lacks it for some target.
fn without_runtime(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Option<Finding> {
    let link = context.link?;
    let lacks = |undef: &mut &UndefinedDeviceSymbol| {
        undef.symbol.is_of_openmp_device_runtime()
            && undef.targets.iter().any(|target| link.runtime_lacks.contains(target))
    };
    let calls = Vec::from_iter(undefs.extract_if(.., lacks));
    let targets = Vec::from_iter(BTreeSet::from_iter(calls.iter().flat_map(|undef| &undef.targets).copied()));
    let cause = format!("the link lacks OpenMP's device runtime for {}", list(&targets));
    let finding = (!calls.is_empty()).then(|| finding(context, cause, &calls))?;
    if link.libraries.iter().any(|library| library.name == "omptarget.devicertl") {
        return Some(finding.fix(format!("use a clang whose runtime was built for {}", list(&targets))));
    }
    let flags = target_flags_for(Some(OffloadKind::OpenMp), &targets);
    Some(finding.note("the objects decide which targets are linked, but the runtime is added only for those that the command names").fix(format!("link with -fopenmp {flags}")))
}

/// Explains the calls that clang generates, and that the runtime in the link does not resolve.
fn not_in_runtime(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Option<Finding> {
    let calls = Vec::from_iter(undefs.extract_if(.., |undef| undef.symbol.as_bytes().starts_with(b"__kmpc_")));
    let cause = "OpenMP's device runtime does not resolve these calls".to_owned();
    let finding = (!calls.is_empty()).then(|| finding(context, cause, &calls))?;
    Some(
        finding
            .fix("compile, link and take the runtime from one release of clang")
            .fix("compile all files with -foffload-lto, or none of them"),
    )
}

/// Explains the symbols of the libraries that GCC has for the device, and links only on request.
fn without_library(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Vec<Finding> {
    let Some(link) = context.link else { return Vec::new() };
    let mut by_library = IndexMap::<_, Vec<_>>::default();
    for undef in undefs.extract_if(.., |undef| link.device_libraries.contains_key(&undef.symbol)) {
        by_library.entry(link.device_libraries[&undef.symbol]).or_default().push(undef);
    }
    let describe = |(name, undefs): (&str, Vec<_>)| {
        finding(
            context,
            format!("the device link lacks the device's own lib{name}{BECAUSE}-l{name} is only for the host"),
            &undefs,
        )
        .fix(format!("add {}", for_offload_compiler(link, &format!("-l{name}"))))
    };
    by_library.into_iter().map(describe).collect()
}

/// Explains the calls that the compiler generates, and those of the host's libraries, which the device has only in part.
fn library_functions(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Vec<Finding> {
    let mut groups = IndexMap::<_, Vec<_>>::default();
    undefs.retain(|&undef| {
        let name = undef.symbol.as_bytes();
        let generated = GENERATED_CALLS.iter().find(|(prefix, ..)| name.starts_with_str(prefix));
        // A chain of calls that leaves the inputs leads through one of the device's libraries.
        let is_in_library =
            undef.referenced_by.iter().all(|user| !context.outcome.offload_kinds.contains_key(&user.location));
        let entry = undef
            .call_chain
            .iter()
            .find(|step| is_in_library && !context.outcome.offload_kinds.contains_key(&step.location));
        let host_library =
            context.host_definitions(&undef.symbol).find(|found| is_prebuilt(&found.source.location.file));
        let cause_and_fix = match (generated, entry, host_library) {
            (_, Some(entry), _) => (
                format!("the device's {} is incomplete{BECAUSE}it needs symbols that its library lacks", named(entry)),
                format!("move the call of {} out of the region", named(entry)),
            ),
            (Some((_, what, fix)), ..) => {
                (format!("offloaded code uses {what}, which the device does not support"), (*fix).to_owned())
            }
            (_, _, Some(_)) if name.ends_with(b"_chk") => (
                "offloaded code uses the checks of _FORTIFY_SOURCE, which the device does not support".to_owned(),
                "compile with -U_FORTIFY_SOURCE".to_owned(),
            ),
            (_, _, Some(found)) => (
                format!(
                    "offloaded code calls functions of {}, which the device lacks",
                    file_name(&found.source.location.file)
                ),
                "move those calls out of the region, or write your own function for the device".to_owned(),
            ),
            (None, None, None) => return true,
        };
        groups.entry(cause_and_fix).or_default().push(undef);
        false
    });
    groups.into_iter().map(|((cause, fix), undefs)| finding(context, cause, &undefs).fix(fix)).collect()
}

/// Explains the symbols that a file with GCC's offload code defines, and that the host link does not take from it.
fn not_taken(context: &Context, found: &DeviceDefinition, undefs: &[&UndefinedDeviceSymbol]) -> Finding {
    let file = &found.source.location.file;
    let mut on_host =
        undefs.iter().flat_map(|undef| context.host_definitions(&undef.symbol)).map(|found| &found.source);
    let shared = on_host.find(|source| source.role == Role::SharedLibrary && source.is_part_of(context.outcome));
    let (name, path) = (file_name(file), shell_arg(file.display()));
    let (cause, fix) = match shared {
        Some(shared) => (
            format!("the device link needs {name}{BECAUSE}it cannot read the shared library {}", shared.location),
            format!("add {path} before {}", file_name(&shared.location.file)),
        ),
        None if found.source.is_part_of(context.outcome) => {
            let users = users(undefs.iter().flat_map(|undef| &undef.referenced_by));
            (format!("wrong link order: {name} comes before {users}"), format!("add {path} after {users}"))
        }
        None => return not_linked::explain(context, found, undefs),
    };
    finding(context, cause, undefs)
        .note("GCC's device link gets only the objects and the members that the host link takes")
        .fix(fix)
        .changing(FixAction::LinkDeviceCode(file.clone()))
}

/// Explains the symbols that a file defines for the host, and not for the device.
pub(super) fn only_on_host(context: &Context, found: &HostDefinition, undefs: &[&UndefinedDeviceSymbol]) -> Finding {
    let (location, kind) = (&found.source.location, offload_kind(context, undefs[0]));
    let Compiler { language, compile, mark, .. } = compiler(context, undefs[0]);
    if found.source.role.is_linked() && kind == Some(OffloadKind::OpenMp) {
        return only_in_shared_library(context, location, undefs);
    }
    let targets = Vec::from_iter(BTreeSet::from_iter(undefs.iter().flat_map(|undef| &undef.targets).copied()));
    let flags =
        if targets.is_empty() { compile.to_owned() } else { format!("-fopenmp {}", target_flags_for(kind, &targets)) };
    let (sources, names) = (sources_of(location), list(undefs.iter().map(|undef| symbol_name(&undef.symbol))));
    let (add_directive, wanted) =
        (format!("mark {names} {mark} where {sources} has the definition"), format!("for {language} offloading"));
    let finding = match found.gpu_code {
        _ if found.source.role.is_linked() => {
            let cause =
                format!("only the shared library {location} has the definition{BECAUSE}a device link cannot read it");
            let fix = format!("link its objects instead, or an archive of them, compiled with {flags} and with {mark}");
            finding(context, cause, undefs).fix_by_building(
                [&location.file],
                fix,
                "that comes as a static library with offload code",
            )
        }
        code if code.offload_kind() == kind => finding(
            context,
            format!("{location} defines the symbol for the host only{BECAUSE}the definition lacks {mark}"),
            undefs,
        )
        .note("a directive at the declaration or the call is not enough, unless the file with the definition sees it")
        .note_if(
            kind == Some(OffloadKind::OpenMp) && undefs.iter().any(|undef| undef.is_variable),
            "`declare target link` does not count, unless every file declares the variable that way",
        )
        .fix_by_building([&location.file], add_directive, &wanted),
        // GCC writes no offload code for a file without directives, whatever its options.
        GpuCode::None if kind != Some(OffloadKind::OpenMp) => {
            let cause =
                format!("{location} has no device code{BECAUSE}it lacks {mark}, or was compiled without {flags}");
            finding(context, cause, undefs).fix_by_building(
                [&location.file],
                format!("{add_directive}, and compile it with {flags}"),
                &wanted,
            )
        }
        code => {
            let how = if code.offload_kind().is_some() {
                "by another compiler, or for another language".to_owned()
            } else {
                format!("without {flags}")
            };
            finding(
                context,
                format!("{location} has no {language} code for this link{BECAUSE}it was compiled {how}"),
                undefs,
            )
            .fix_by_building(
                [&location.file],
                format!("compile {sources} with {flags}, and mark the definition {mark}"),
                &wanted,
            )
        }
    };
    finding.note_if(
        !found.source.is_part_of(context.outcome),
        format!("{} is not an input of the link either", location.file.display()),
    )
}
