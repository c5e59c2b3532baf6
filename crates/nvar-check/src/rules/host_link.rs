//! Writes the finding for each error of a host link, apart from undefined symbols.

use std::path::Path;

use bstr::BStr;
use nvar_formats::{Addressing, IndexMap};
use nvar_gpu::LaunchFix;
use nvar_input::known_libraries::{Family, KnownLibrary};
use nvar_input::{Location, Reference, Symbol};
use nvar_link::{HostLink, HostLinkError, OutputKind, Share};

use crate::fix::by_file_name;
use crate::library_advice::{link_stub, packages_note};
use crate::library_options::UnfindableName;
use crate::markup::{BECAUSE, file_and_reason, list, symbol_name};
use crate::outcome::Stage;
use crate::providers::{files_for_flag, versioned_file_for_flag};
use crate::rules::context::Context;
use crate::rules::library_search::searched_directories;
use crate::rules::{missing_dependency, rejected_command};
use crate::wording::{DISABLE_HOST_LTO, directory, file_names, gibibytes, is_prebuilt, shell_arg};
use crate::{Code, Facts, Finding, FixAction, Subject, file_name, shell_line};

/// The match has no catch-all, so that a new error cannot go without a finding.
pub(super) fn explain(context: &Context, link: &HostLink) -> Vec<Finding> {
    let mut findings = Vec::new();
    // Errors of these kinds are collected, and share findings.
    let mut duplicates: IndexMap<_, Vec<_>> = IndexMap::default();
    let mut hidden: IndexMap<_, Vec<_>> = IndexMap::default();
    let (mut non_pic, mut shared) = (Vec::new(), Vec::new());
    for error in link.errors.iter().filter(|error| !missing_dependency::accounts_for(link, error)) {
        let mut add = |finding: Finding| findings.push(finding.about(error));
        match error {
            HostLinkError::Duplicate { symbol, locations } => duplicates.entry(locations).or_default().push(symbol),
            HostLinkError::HiddenFromLibrary { symbol, location, library } => {
                hidden.entry((location, library)).or_default().push(symbol)
            }
            HostLinkError::NotPositionIndependent { location, symbol, addressing } => {
                non_pic.push((location, symbol, *addressing))
            }
            HostLinkError::SharedInStaticLink(library) => shared.push(library),
            HostLinkError::Rejected(refusal) => add(rejected_command::of_host_link(refusal)),
            HostLinkError::ExecutableStack(location) => {
                let cause = format!("{location} asks for an executable stack, which --error-execstack forbids");
                let fix = "link with -Wl,-z,noexecstack, unless the code takes the address of a nested function";
                add(Finding::of_host_link(Code::WarningAsError, cause).fix(fix).fix("add -Wl,--no-error-execstack"))
            }
            HostLinkError::WritableCode { location, section } => {
                let cause = format!("{location} has writable code in {section}, which --error-rwx-segments forbids");
                let fix = "make the section either writable or executable";
                add(Finding::of_host_link(Code::WarningAsError, cause).fix(fix).fix("add -Wl,--no-error-rwx-segments"))
            }
            HostLinkError::NoLibrary { name, only_archives } => {
                add(no_library(context, link, name.as_ref(), *only_archives))
            }
            HostLinkError::Unusable(error) => {
                let cause = format!("the linker cannot use {}", file_and_reason(error));
                add(Finding::of_host_link(Code::UnusableInput, cause))
            }
            HostLinkError::NoIndex(archive) => {
                let cause = format!("{} has no symbol index", archive.display());
                let fix = format!("add one: nvar ranlib {}", shell_arg(archive.display()));
                add(Finding::of_host_link(Code::UnusableInput, cause).fix(fix))
            }
            HostLinkError::TooLarge(sizes) => add(too_large(sizes)),
            HostLinkError::LtoModules(locations) => {
                let cause = format!("host LTO (-flto) cannot merge the device code of {}", list(locations));
                let note = "the assembler will say that symbol `fatbinData' is already defined";
                add(Finding::of_host_link(Code::HostLto, cause).note(note).fix(DISABLE_HOST_LTO))
            }
            HostLinkError::UndefinedExport { symbol, script } => {
                let name = symbol_name(symbol);
                let cause = format!("{} exports {name}, which no object defines", script.display());
                let fix = format!("remove {name} from the version script, or link the object that defines it");
                add(Finding::of_host_link(Code::VersionScript, cause).fix(fix))
            }
            HostLinkError::UndefinedVersion { symbol, location } => {
                let cause = format!("{location} defines {symbol}, but no version script has that version");
                let fix = "add -Wl,--version-script=FILE, with a version node of that name";
                add(Finding::of_host_link(Code::VersionScript, cause).fix(fix))
            }
        }
    }
    if !shared.is_empty() {
        let cause = format!("a static link cannot use the shared library {}", file_names(shared.iter().copied()));
        findings.push(
            Finding::of_host_link(Code::UnusableInput, cause)
                .about(shared.iter().fold(Facts::new("shared-in-static-link"), Facts::file))
                .fix("link the static archive instead, and do not pass -Bdynamic after -static"),
        );
    }
    findings.extend(duplicates.into_iter().map(|(locations, symbols)| duplicate(locations, &symbols)));
    findings.extend(
        hidden.into_iter().map(|((location, library), symbols)| hidden_from_library(location, library, &symbols)),
    );
    if !non_pic.is_empty() {
        findings.push(not_position_independent(link, &non_pic));
    }
    findings
}

fn no_library(context: &Context, link: &HostLink, name: &BStr, only_archives: bool) -> Finding {
    let cause = format!("the linker cannot find -l{name}");
    let copies = Vec::from_iter(files_for_flag(&context.found.files, name, only_archives));
    let subject = Subject {
        message: cause.clone(),
        library: Some(format!("-l{name}").into()),
        defined_in: copies.iter().map(Location::file).collect(),
        ..Subject::default()
    };
    let finding = Finding::new(Code::MissingLibrary, Stage::HostLink, cause, vec![subject])
        .note(searched_directories(context, link.directories.iter()))
        .note_if(only_archives, "-static or -Bstatic is in effect there, so the linker only looks for an archive");
    let versioned = versioned_file_for_flag(&context.found.files, name).filter(|_| !only_archives);
    let finding = match (copies.first(), versioned) {
        (Some(copy), _) => return finding.notes(context.notes_on_file(copy)).fix(format!("add -L{}", directory(copy))),
        (_, Some(file)) => finding
            .note(format!("{} has no link named lib{name}.so, which a development package adds", file.display()))
            .fix(format!("link it by its versioned name: {}", shell_line(&by_file_name(file, link)))),
        _ => finding,
    };
    let unfindable = UnfindableName::of(&name.to_string()).filter(|_| versioned.is_none());
    let finding = finding.notes(unfindable.map(|own| own.reason.to_owned())).fixes(unfindable.map(|own| own.fix));
    let finding = match KnownLibrary::of_file(Path::new(&format!("lib{name}"))) {
        _ if unfindable.is_some() => finding,
        Some(driver) if driver.family == Family::Driver => return finding.fix(link_stub(driver)),
        known => finding.notes(known.and_then(|known| packages_note(known, b""))),
    };
    if versioned.is_some() || unfindable.is_some_and(|own| !own.may_exist) {
        return finding;
    }
    finding.fix(format!("add the directory of -l{name} with -L; nvar can look for it with --search DIR"))
}

fn duplicate(locations: &[Location; 2], symbols: &[&Symbol]) -> Finding {
    let [first, second] = locations;
    let modules = || symbols.iter().filter_map(|symbol| symbol.as_module_symbol());
    let source_file = |symbol: &Symbol| symbol.as_module_symbol()?.id().source_file([]);
    let subject = |&symbol: &&Symbol| Subject {
        message: format!("{} is defined in both {first} and {second}", symbol_name(symbol)),
        symbol: Some(symbol.clone()),
        source_file: source_file(symbol),
        defined_in: locations.to_vec(),
        ..Subject::default()
    };
    let finding = |code, cause| Finding::new(code, Stage::HostLink, cause, symbols.iter().map(subject).collect());
    let sources = list(symbols.iter().filter_map(|symbol| source_file(symbol)));
    if first == second {
        finding(Code::DuplicateHostSymbol, format!("{first} is linked twice"))
            .fix(format!("pass {} only once", file_name(&first.file)))
    } else if modules().any(|symbol| symbol.registered().is_some()) {
        finding(Code::RegisteredTwice, format!("two device links cover {sources}: {first} and {second}"))
            .note("-z muldefs would let the link pass, but then one of the two would never register its kernels")
            .fix("keep only the device link that covers all modules, or make one that does")
            .changing(
                locations
                    .iter()
                    .find(|location| location.member.is_some())
                    .map(|location| FixAction::Rearrange(LaunchFix::DropLink(location.clone()), Vec::new())),
            )
    } else if modules().next().is_some() {
        finding(Code::DuplicateHostSymbol, format!("{first} and {second} both contain the module of {sources}"))
            .fix("link only the one that has the host code; a device-only copy is for the device link alone")
    } else {
        finding(Code::DuplicateHostSymbol, format!("{first} and {second} define the same symbols")).fix(
            if locations.iter().all(|location| is_prebuilt(&location.file)) {
                "link only one of them"
            } else {
                "link only one of them, or make the definition inline or static"
            },
        )
    }
}

fn hidden_from_library(location: &Location, library: &Path, symbols: &[&Symbol]) -> Finding {
    let user = file_name(library);
    let subject = |&symbol: &&Symbol| Subject {
        message: format!(
            "{user} needs {}, which {location} defines but the output does not export",
            symbol_name(symbol)
        ),
        symbol: Some(symbol.clone()),
        referenced_by: vec![Reference { location: Location::file(library), from: None }],
        defined_in: vec![location.clone()],
        ..Subject::default()
    };
    let finding =
        |cause| Finding::new(Code::HiddenSymbol, Stage::HostLink, cause, symbols.iter().map(subject).collect());
    if symbols.iter().all(|symbol| symbol.runtime_library().is_some()) {
        return finding(format!(
            "{user} has no CUDA runtime{BECAUSE}the static runtime's symbols are hidden from shared libraries"
        ))
        .fix("link with the shared runtime: -lcudart, or nvcc -cudart shared");
    }
    finding(format!("{user} needs a symbol of {location} that the output does not export"))
        .note("-fvisibility=hidden, a version script and --exclude-libs all hide symbols")
        .fix("give the symbol default visibility, and keep it global in the link")
}

fn not_position_independent(link: &HostLink, objects: &[(&Location, &Option<Symbol>, Addressing)]) -> Finding {
    let output = match link.kind {
        OutputKind::Library => "a shared library",
        OutputKind::Pie => "a PIE",
        OutputKind::Executable | OutputKind::Object => "this output",
    };
    let relocation = |&(location, symbol, addressing): &(&Location, &Option<Symbol>, Addressing)| {
        let kind = match addressing {
            Addressing::PcRelative => "a PC-relative relocation",
            Addressing::LocalExecTls => "a local-exec TLS relocation",
            Addressing::Absolute | Addressing::Absolute32 => "an absolute relocation",
            Addressing::Indirect => "a relocation",
        };
        let target = symbol.as_ref().map_or_else(|| "its own data".to_owned(), symbol_name);
        format!("{location} has {kind} against {target}")
    };
    let is_device_link =
        |symbol: &Option<Symbol>| symbol.as_ref().is_some_and(|symbol| symbol.as_module_symbol().is_some());
    let inputs = list(objects.iter().map(|(location, ..)| location));
    let cause = format!("{inputs} needs -fPIC to be linked into {output}");
    let finding = Finding::of_host_link(Code::NotPositionIndependent, cause)
        .about(Facts::new("not-position-independent").locations(objects.iter().map(|&(location, ..)| location)))
        .note(list(objects.iter().map(relocation)))
        .note_if(
            objects.iter().any(|(_, symbol, addressing)| symbol.is_some() && *addressing == Addressing::PcRelative),
            "a PC-relative relocation cannot refer to a symbol that is preemptible or in another binary",
        )
        .changing(FixAction::CompilePositionIndependent(
            objects.iter().map(|(location, ..)| location.file.clone()).collect(),
        ));
    if objects.iter().any(|(_, symbol, _)| is_device_link(symbol)) {
        finding.fix("pass -Xcompiler -fPIC to nvcc, for the device link as well as for each compilation")
    } else {
        let files = objects.iter().map(|(location, ..)| &location.file);
        finding.fix_by_building(
            files,
            "recompile with -fPIC; for nvcc, -Xcompiler -fPIC",
            "that is position-independent (-fPIC)",
        )
    }
}

fn too_large(sizes: &[(Location, u64)]) -> Finding {
    let share = |(location, bytes): &(Location, u64)| Share {
        variable: Reference { location: location.clone(), from: None },
        bytes: *bytes,
    };
    let mut shares = Vec::from_iter(sizes.iter().map(share));
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    let cause = format!("{} of device code makes the output larger than 2 GiB", gibibytes(Share::total(&shares)));
    let subject = Subject { library: Some("device code".into()), shares, ..Subject::default() };
    Finding::new(Code::BinaryTooLarge, Stage::HostLink, cause, vec![subject])
        .note("device code lies between .text and .data, and a PC-relative relocation spans at most 2 GiB")
        .note("the linker will say \"relocation truncated to fit\"")
        .fix("compile for fewer targets, or with -Xfatbin -compress-all")
        .fix("split the output into several shared libraries")
}
