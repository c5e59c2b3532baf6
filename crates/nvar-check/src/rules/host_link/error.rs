//! Whatever stops a host link, apart from undefined symbols.

use std::path::Path;

use bstr::BStr;
use indexmap::IndexMap;
use nvar_formats::Addressing;
use nvar_gpu::LaunchFix;
use nvar_input::{Location, Reference, Symbol, demangle};
use nvar_link::{HostLink, HostLinkError, OutputKind, Share};

use crate::outcome::Stage;
use crate::providers::files_for_flag;
use crate::rules::context::Context;
use crate::rules::rejected_command::describe_refusal;
use crate::wording::{SEE_THROUGH_HOST_LTO, directory, gibibytes, shell_arg};
use crate::{Code, Facts, Finding, FixAction, Subject, file_name, list};

pub(crate) fn explain(context: &Context, link: &HostLink) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut duplicates: IndexMap<_, Vec<_>> = IndexMap::new();
    let mut hidden: IndexMap<_, Vec<_>> = IndexMap::new();
    let (mut fixed_in_place, mut shared) = (Vec::new(), Vec::new());
    for error in &link.errors {
        let known = findings.len();
        match error {
            HostLinkError::Duplicate { symbol, locations } => duplicates.entry(locations).or_default().push(symbol),
            HostLinkError::HiddenFromLibrary { symbol, location, library } => {
                hidden.entry((location, library)).or_default().push(symbol)
            }
            HostLinkError::NotPositionIndependent { location, symbol, addressing } => {
                fixed_in_place.push((location, symbol, *addressing))
            }
            HostLinkError::Rejected(refusal) => {
                findings.push(Finding::of_host_link(Code::RejectedCommand, describe_refusal(refusal)))
            }
            HostLinkError::NoLibrary { name, only_archives } => {
                findings.push(no_library(context, link, name.as_ref(), *only_archives))
            }
            HostLinkError::Unusable(error) => {
                findings.push(Finding::of_host_link(Code::UnusableInput, format!("the linker cannot use {error}")))
            }
            HostLinkError::NoIndex(archive) => findings.push(
                Finding::of_host_link(
                    Code::UnusableInput,
                    format!("{} has no index of its symbols", archive.display()),
                )
                .fix(format!("write one: nvar ranlib {}", shell_arg(archive.display()))),
            ),
            HostLinkError::SharedInStaticLink(library) => shared.push(library),
            HostLinkError::TooLarge(sizes) => findings.push(too_large(sizes)),
            HostLinkError::LtoModules(locations) => findings.push(
                Finding::of_host_link(
                    Code::HostLto,
                    format!("host LTO joins the device code of {}, and fails", list(locations)),
                )
                .note("the assembler will say that symbol `fatbinData' is already defined")
                .fix(SEE_THROUGH_HOST_LTO),
            ),
            HostLinkError::UndefinedExport { symbol, script } => findings.push(
                Finding::of_host_link(
                    Code::VersionScript,
                    format!("{} names {}, which no object defines", script.display(), demangle(symbol)),
                )
                .fix("take it out of the script, or link the object that defines it"),
            ),
            HostLinkError::UndefinedVersion { symbol, location } => findings.push(
                Finding::of_host_link(
                    Code::VersionScript,
                    format!("{location} defines {symbol}, and no version script has that version"),
                )
                .fix("add -Wl,--version-script=FILE, with a node of that name"),
            ),
        }
        findings[known..].iter_mut().for_each(|finding: &mut Finding| finding.facts = error.into());
    }
    findings.extend((!shared.is_empty()).then(|| {
        Finding::of_host_link(
            Code::UnusableInput,
            format!("a static link cannot take {}", list(shared.iter().map(|library| file_name(library)))),
        )
        .about(shared.iter().fold(Facts::new("shared-in-static-link"), Facts::file))
        .fix("link archives in their place; after -static, leave out -Bdynamic")
    }));
    findings.extend(duplicates.into_iter().map(|(locations, symbols)| duplicate(locations, &symbols)));
    findings.extend(
        hidden.into_iter().map(|((location, library), symbols)| hidden_from_library(location, library, &symbols)),
    );
    findings.extend((!fixed_in_place.is_empty()).then(|| not_position_independent(link, &fixed_in_place)));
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
    let searched = link.directories.iter().map(|directory| directory.display().to_string());
    let finding = Finding::new(Code::MissingLibrary, Stage::HostLink, cause, vec![subject])
        .note(format!("it looks in {}", list(searched.chain(["the system's directories".to_owned()]))))
        .notes(only_archives.then(|| "-static or -Bstatic holds at that place, so only an archive will do".to_owned()));
    let versioned = context.found.files.iter().find(|file| file_name(file).starts_with(&format!("lib{name}.so.")));
    match (copies.first(), versioned.filter(|_| !only_archives)) {
        (Some(copy), _) => finding.notes(context.provider_notes(copy)).fix(format!("add -L{}", directory(copy))),
        (_, Some(file)) => finding.fix(format!("name it with its version: -l:{}", shell_arg(file_name(file)))),
        _ => finding.fix("add its directory with -L; --search DIR looks for it"),
    }
}

fn duplicate(locations: &[Location; 2], symbols: &[&Symbol]) -> Finding {
    let [first, second] = locations;
    let modules = || symbols.iter().filter_map(|symbol| symbol.as_module_symbol());
    let source_file = |symbol: &Symbol| symbol.as_module_symbol()?.id().source_file([]);
    let subject = |&symbol: &&Symbol| Subject {
        message: format!("{} is defined in both {first} and {second}", demangle(symbol)),
        symbol: Some(symbol.clone()),
        source_file: source_file(symbol),
        defined_in: locations.to_vec(),
        ..Subject::default()
    };
    let finding = |code, cause| Finding::new(code, Stage::HostLink, cause, symbols.iter().map(subject).collect());
    let sources = list(symbols.iter().filter_map(|symbol| source_file(symbol)));
    if first == second {
        finding(Code::DuplicateHostSymbol, format!("{first} is linked twice")).fix("name it once")
    } else if modules().any(|symbol| symbol.registered().is_some()) {
        finding(Code::RegisteredTwice, format!("two device links cover {sources}: {first} and {second}"))
            .note("-z muldefs would let this link, and then one of the two would never register its kernels")
            .fix("link only the one that covers all modules, or make one that does")
            .changing(
                locations
                    .iter()
                    .find(|location| location.member.is_some())
                    .map(|location| FixAction::Rearrange(LaunchFix::DropLink(location.clone()), Vec::new())),
            )
    } else if modules().next().is_some() {
        finding(Code::DuplicateHostSymbol, format!("{first} and {second} both hold the module of {sources}"))
            .fix("link it once; a device-only copy, such as a _nv archive, belongs on the device link alone")
    } else {
        finding(Code::DuplicateHostSymbol, format!("{first} and {second} define the same symbols"))
            .fix("link only one of them, or make the definition inline or static")
    }
}

fn hidden_from_library(location: &Location, library: &Path, symbols: &[&Symbol]) -> Finding {
    let user = file_name(library);
    let subject = |&symbol: &&Symbol| Subject {
        message: format!("{user} needs {}, which {location} defines and the output hides", demangle(symbol)),
        symbol: Some(symbol.clone()),
        referenced_by: vec![Reference { location: Location::file(library), from: None }],
        defined_in: vec![location.clone()],
        ..Subject::default()
    };
    let finding =
        |cause| Finding::new(Code::HiddenSymbol, Stage::HostLink, cause, symbols.iter().map(subject).collect());
    if symbols.iter().all(|symbol| symbol.runtime_library().is_some()) {
        return finding(format!("{user} has no CUDA runtime of its own, and the static one serves no shared library"))
            .fix("link both with the shared runtime: -lcudart, or nvcc -cudart shared");
    }
    finding(format!("the output hides what {user} needs of {location}"))
        .note("-fvisibility=hidden, a version script and --exclude-libs all do that")
        .fix("give the symbol default visibility, and leave it global in the link")
}

fn not_position_independent(link: &HostLink, objects: &[(&Location, &Option<Symbol>, Addressing)]) -> Finding {
    let output = if link.kind == OutputKind::Library { "a shared library" } else { "this program" };
    let subject = |&(location, symbol, addressing): &(&Location, &Option<Symbol>, Addressing)| {
        let way = match addressing {
            Addressing::PcRelative => "by its distance",
            Addressing::LocalExecTls => "as a program's own thread-local variable",
            _ => "by its address",
        };
        let target = symbol.as_ref().map_or_else(|| "its own data".to_owned(), demangle);
        format!("{location} refers to {target} {way}")
    };
    let is_device_link =
        |symbol: &Option<Symbol>| symbol.as_ref().is_some_and(|symbol| symbol.as_module_symbol().is_some());
    let cause = format!("the code of {} cannot go into {output}", list(objects.iter().map(|(location, ..)| location)));
    let finding = Finding::of_host_link(Code::NotPositionIndependent, cause)
        .about(Facts::new("not-position-independent").locations(objects.iter().map(|&(location, ..)| location)))
        .notes(objects.iter().take(4).map(subject))
        .changing(FixAction::CompilePositionIndependent(
            objects.iter().map(|(location, ..)| location.file.clone()).collect(),
        ));
    if objects.iter().any(|(_, symbol, _)| is_device_link(symbol)) {
        finding.fix("give -Xcompiler -fPIC to nvcc, for the device link as for each compilation")
    } else {
        finding.fix("compile with -fPIC; for nvcc, -Xcompiler -fPIC")
    }
}

fn too_large(sizes: &[(Location, u64)]) -> Finding {
    let share = |(location, bytes): &(Location, u64)| Share {
        variable: Reference { location: location.clone(), from: None },
        bytes: *bytes,
    };
    let mut shares = Vec::from_iter(sizes.iter().map(share));
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    let cause = format!("{} of device code takes the output past 2 GiB", gibibytes(Share::total(&shares)));
    let subject = Subject { library: Some("device code".into()), shares, ..Subject::default() };
    Finding::new(Code::BinaryTooLarge, Stage::HostLink, cause, vec![subject])
        .note("it lies between the host's code and data, whose references reach 2 GiB: \"relocation truncated to fit\"")
        .fix("compile for fewer targets, or with -Xfatbin -compress-all")
        .fix("split the output into several shared libraries")
}
