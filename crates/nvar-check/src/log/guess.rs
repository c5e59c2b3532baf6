//! Makes findings from the text of a log alone: the likely cause of each error, its usual fix, and the command to run
//! next.

use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleSymbol, Target};
use nvar_input::Reference;

use super::{Log, LoggedError};
use crate::markup::{list, symbol_name};
use crate::outcome::Stage;
use crate::wording::{host_library_flag, shell_arg};
use crate::{Code, Facts, Finding, Subject, file_name, module_name};

/// What a group of logged errors probably has in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum LikelyCause {
    /// `__cudaRegisterLinkedBinary_*` is undefined. All files share this cause, since one device link fixes them all.
    NoDeviceLink,
    NoHipDeviceLink,
    /// `__fatbinwrap_*` is undefined.
    NoHostCode,
    NoDeviceRuntimeOnHost,
    /// Both of those symbols are undefined, for different builds of one source file.
    StaleDeviceLink,
    TwoDeviceLinks,
    NoDeviceRuntime,
    /// A symbol of the CUDA or HIP runtime library with this name is undefined.
    NoRuntime(&'static str),
    /// The message means just what it says. The string separates unrelated errors that have the same code.
    AsLogged(Code, String),
}

/// Groups errors by their likely cause. Returns a finding for each group, with the line of its first error.
///
/// If the files are `elsewhere`, each finding names the command that diagnoses it from them.
pub fn guess(errors: &[&LoggedError], elsewhere: bool) -> Vec<(u64, Finding)> {
    let undefined = errors.iter().filter(|error| error.code == Code::UndefinedHostSymbol);
    let modules = Vec::from_iter(undefined.filter_map(|error| error.symbol.as_ref()?.as_module_symbol()));
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for &error in errors {
        groups.entry((cause(error, &modules), error.stage)).or_default().push(error);
    }
    let finding = |cause, errors: &[&LoggedError]| describe(&cause, errors).note_if(elsewhere, next_step(errors[0]));
    groups.into_iter().map(|((cause, _), errors)| (errors[0].line, finding(cause, &errors))).collect()
}

/// Classifies one error. `undefined` holds the module symbols of all the undefined references in the log.
fn cause(error: &LoggedError, undefined: &[ModuleSymbol]) -> LikelyCause {
    let is_stale = |own: &ModuleSymbol| {
        let is_counterpart = |other: &&ModuleSymbol| std::mem::discriminant(own) != std::mem::discriminant(*other);
        undefined.iter().filter(is_counterpart).any(|other| other.id().is_other_build_of(own.id()))
    };
    let symbol = error.symbol.as_ref();
    match (error.code, symbol, symbol.and_then(|symbol| symbol.as_module_symbol())) {
        (Code::UndefinedHostSymbol, _, Some(own)) if is_stale(&own) => LikelyCause::StaleDeviceLink,
        (Code::UndefinedHostSymbol, _, Some(ModuleSymbol::Register(_))) => LikelyCause::NoDeviceLink,
        (Code::UndefinedHostSymbol, _, Some(own)) if own.id().is_device_runtime() => LikelyCause::NoDeviceRuntimeOnHost,
        (Code::UndefinedHostSymbol, _, Some(_)) => LikelyCause::NoHostCode,
        (Code::UndefinedHostSymbol, Some(symbol), _) if symbol.is_of_hip_device_link() => LikelyCause::NoHipDeviceLink,
        (Code::UndefinedHostSymbol, Some(symbol), _) if let Some(library) = symbol.runtime_library() => {
            LikelyCause::NoRuntime(library)
        }
        (Code::DuplicateHostSymbol, _, Some(ModuleSymbol::Register(_))) => LikelyCause::TwoDeviceLinks,
        (Code::UndefinedDeviceSymbol, Some(symbol), _)
            if symbol.is_of_device_runtime() && symbol.as_bytes().starts_with(b"__") =>
        {
            LikelyCause::NoDeviceRuntime
        }
        (Code::LoggedError, ..) => LikelyCause::AsLogged(error.code, error.text.clone()),
        (Code::UndefinedHostSymbol | Code::UndefinedDeviceSymbol, ..) => {
            // The objects of one link are usually in one directory, and usually lack the same library.
            let file = error.location.as_ref().map(|location| location.file.as_path());
            let link = file.map(|file| {
                if file.extension().is_some_and(|ending| ending == "o") {
                    file.with_file_name("")
                } else {
                    file.to_owned()
                }
            });
            LikelyCause::AsLogged(error.code, link.unwrap_or_default().display().to_string())
        }
        (code, ..) => LikelyCause::AsLogged(code, error.library.as_ref().map(ToString::to_string).unwrap_or_default()),
    }
}

fn describe(cause: &LikelyCause, errors: &[&LoggedError]) -> Finding {
    let modules =
        list(errors.iter().filter_map(|error| Some(module_name(error.symbol.as_ref()?.as_module_symbol()?.id()))));
    let (code, headline, fix) = match cause {
        LikelyCause::NoDeviceLink => (
            Code::MissingDeviceLink,
            format!("no device link covers {modules}"),
            "run nvcc -dlink on the objects or static archives with that code, and add its output to the host link \
             (in CMake, set CUDA_SEPARABLE_COMPILATION and CUDA_RESOLVE_DEVICE_SYMBOLS on their target)"
                .to_owned(),
        ),
        LikelyCause::NoHipDeviceLink => (
            Code::MissingDeviceLink,
            "no HIP device link covers code that was compiled with -fgpu-rdc".to_owned(),
            "link with hipcc -fgpu-rdc --hip-link".to_owned(),
        ),
        LikelyCause::NoHostCode => (
            Code::MissingHostLibrary,
            format!("the host code of {modules} is not linked, or is from another build"),
            "add the object or library with that code to the host link (-lX, if the device link has -lX_nv); \
             if it is there already, run the device link again"
                .to_owned(),
        ),
        LikelyCause::NoDeviceRuntimeOnHost => (
            Code::MissingHostLibrary,
            "libcudadevrt.a is not linked, though the device link used it".to_owned(),
            "add -lcudadevrt to the host link, after the device-link object".to_owned(),
        ),
        LikelyCause::StaleDeviceLink => (
            Code::StaleDeviceLink,
            format!("the device link is stale: it used another build of {modules}"),
            "run the device link again".to_owned(),
        ),
        LikelyCause::TwoDeviceLinks => (
            Code::RegisteredTwice,
            format!("two device links cover {modules}"),
            "link only one device-link object, made from all the objects".to_owned(),
        ),
        LikelyCause::NoDeviceRuntime => (
            Code::UndefinedDeviceSymbol,
            "device code calls the CUDA runtime, but libcudadevrt.a is missing or too early in the link order"
                .to_owned(),
            "put -lcudadevrt after all other inputs".to_owned(),
        ),
        LikelyCause::NoRuntime(library) => (
            Code::UndefinedHostSymbol,
            format!("lib{library} is not linked"),
            format!("add -l{library} after the objects and archives"),
        ),
        LikelyCause::AsLogged(code, _) => {
            let (headline, fix) = as_logged(*code, errors);
            (*code, headline, fix)
        }
    };
    let facts = match Vec::from_iter(errors.iter().filter_map(|error| error.location.as_ref())) {
        _ if code == Code::LoggedError => Facts::new("message").name(&errors[0].message),
        locations if locations.is_empty() => Facts::new("logged").names(errors.iter().map(|error| &error.message)),
        locations => Facts::new("logged").locations(locations),
    };
    let first = errors[0];
    let mut finding = Finding::new(code, first.stage, headline, subjects(errors)).about(facts);
    if code == Code::LoggedError {
        finding = finding.note("nvar has no rule for this message, and quotes it from the log");
    } else {
        if first.symbol.is_none() && first.library.is_none() {
            finding = finding.note(format!("the log says: {}", first.text));
        }
        finding = finding.note("this is the likely cause, from the log alone");
    }
    finding.fix(fix)
}

/// Returns the headline and the fix for errors that mean just what they say.
fn as_logged(code: Code, errors: &[&LoggedError]) -> (String, String) {
    let first = errors[0];
    let names = list(errors.iter().filter_map(|error| error.user().path().map(file_name)));
    let files = if names.is_empty() { "an input" } else { &names };
    let library = first.library.as_ref().map_or_else(|| "a library".to_owned(), ToString::to_string);
    let is_device_archive = first.location.as_ref().is_some_and(|location| host_library_flag(&location.file).is_some());
    let (headline, fix) = match code {
        Code::UndefinedDeviceSymbol if first.text.contains("ptxas") => (
            "ptxas cannot resolve a call to a device function in another file".to_owned(),
            "compile with -dc (in CMake, set CUDA_SEPARABLE_COMPILATION); \
             if this is a link with -dlto, add the input that defines the function",
        ),
        Code::UndefinedDeviceSymbol if is_device_archive => (
            format!("a device archive needed by {files} is not linked"),
            "add that library's device archive; `nvar libs` lists all that are needed, indirect ones included",
        ),
        Code::UndefinedDeviceSymbol => (
            format!("undefined device symbols in {files}"),
            "add the object or static archive that defines them, compiled with -dc or -fgpu-rdc; \
             a device link does not read shared libraries",
        ),
        Code::UndefinedHostSymbol if first.stage == Stage::Load => (
            format!("no loaded library defines the undefined symbols of {files}"),
            "link against the library that defines them; if it is linked already, \
             put the version used at link time first in LD_LIBRARY_PATH",
        ),
        Code::UndefinedHostSymbol => (
            format!("undefined symbols in {files}"),
            "add the library that defines them, after the files that use them in the link order",
        ),
        Code::MissingLibrary => (format!("the linker cannot find {library}"), "add its directory with -L"),
        Code::MissingSharedLibrary if first.stage == Stage::Load => (
            format!("the loader cannot find or use {library}"),
            "add its directory to LD_LIBRARY_PATH, or to the RUNPATH of the binary that needs it",
        ),
        Code::MissingSharedLibrary => {
            (format!("GNU ld cannot find {library}, needed by {files}"), "add its directory with -Wl,-rpath-link")
        }
        Code::MissingSymbolVersion => (
            format!("{library} is too old: it lacks a symbol version required by {files}"),
            "put a newer version first in LD_LIBRARY_PATH",
        ),
        Code::DuplicateDeviceSymbol => (
            "multiple definitions of a device symbol".to_owned(),
            "link either a library or its device archive, not both; if a header defines the symbol, make it inline",
        ),
        Code::DuplicateHostSymbol => (
            "multiple definitions of a symbol".to_owned(),
            "link only one of the files that define it, or make the definition inline or static",
        ),
        Code::MismatchedDeviceSymbol => (
            "two modules declare a device symbol differently".to_owned(),
            "declare it in one header, and recompile both",
        ),
        Code::HiddenSymbol => (
            "a hidden symbol is referenced from outside the binary that defines it".to_owned(),
            "give it default visibility; if it belongs to the CUDA runtime, link every binary with -cudart shared",
        ),
        Code::NotPositionIndependent => (
            format!("the code of {files} is not position-independent"),
            "recompile with -fPIC (-Xcompiler -fPIC for nvcc and its device link); \
             for a prebuilt archive, link its shared library instead",
        ),
        Code::DeviceRuntimeOrder => (
            "libcudadevrt.a is not last in the link order of the device link".to_owned(),
            "put -lcudadevrt last, or remove it and let nvcc add it",
        ),
        Code::UnusableInput => {
            (format!("the linker cannot open or read {files}"), "correct the path, or rebuild the file")
        }
        Code::RejectedCommand if first.stage == Stage::HostLink => (
            "the linker rejects an option".to_owned(),
            "if it is a compiler option, pass it without -Wl, or -Xlinker; otherwise remove it, or use a newer linker",
        ),
        Code::LoggedError => (first.text.clone(), "look up the message in the manual of the tool that printed it"),
        _ => return (summary(code), format!("run `nvar explain {}` for the usual fixes", code.name())),
    };
    (headline, fix.to_owned())
}

/// Returns the headline for a code whose fix depends on details that a log does not have.
fn summary(code: Code) -> String {
    let text = match code {
        Code::ToolkitTooOld => "an input is too new for this nvlink",
        Code::LtoMismatch => "the inputs and the device link disagree about LTO (-dlto)",
        Code::TargetMismatch => "the inputs and the device link disagree about the GPU architecture",
        Code::RegisterLimit => "a kernel calls a function that uses more registers than the kernel may",
        Code::SharedMemoryLimit => "a kernel uses too much shared memory",
        Code::ConstantMemoryLimit => "the device link uses too much constant memory",
        Code::WarningAsError => "the linker treats a warning as an error",
        Code::DuplicateModule => "the device link has the same module twice",
        Code::RejectedCommand => "the link command has an argument that the tool rejects",
        Code::BinaryTooLarge => "relocation overflow: the binary is too large",
        Code::VersionScript => "a symbol version does not match the version script",
        Code::HostLto => "host LTO (-flto) merges the device code of several CUDA objects",
        _ => return format!("the link failed with the error {}", code.name()),
    };
    text.to_owned()
}

/// Returns a note with the command that diagnoses the error from the files themselves.
fn next_step(error: &LoggedError) -> String {
    let file = error.program.as_ref().or(error.location.as_ref().map(|location| &location.file));
    let file = file.map_or_else(|| "FILE".to_owned(), |file| shell_arg(file.display()));
    let command = match (&error.symbol, error.code) {
        (Some(symbol), Code::UndefinedHostSymbol | Code::UndefinedDeviceSymbol)
            if error.stage == Stage::Load || error.location.is_some() && !error.is_in_temporary_file() =>
        {
            format!("`nvar why-undefined {file} --symbol {} --search DIR`", shell_arg(symbol))
        }
        (Some(_), _) if error.is_in_temporary_file() => "the link with `nvar run --search DIR --` in front".to_owned(),
        _ if error.stage == Stage::Load => format!("`nvar check {file} --search DIR`"),
        _ => "`nvar check -- COMMAND` with the link command, or `nvar check --build DIR`".to_owned(),
    };
    format!("on a machine with the files, run {command}")
}

/// Returns one subject for each symbol or library.
fn subjects(errors: &[&LoggedError]) -> Vec<Subject> {
    let mut subjects = IndexMap::new();
    for error in errors.iter().filter(|error| error.symbol.is_some() || error.library.is_some()) {
        let subject = subjects.entry((&error.symbol, &error.library)).or_insert_with(|| Subject {
            message: error
                .symbol
                .as_ref()
                .map(|symbol| format!("the log has an error about {}", symbol_name(symbol)))
                .unwrap_or_default(),
            symbol: error.symbol.clone(),
            library: error.library.clone(),
            source_file: error.symbol.as_ref().and_then(|symbol| symbol.as_module_symbol()?.id().source_file([])),
            ..Subject::default()
        });
        let defines = matches!(
            error.code,
            Code::DuplicateDeviceSymbol | Code::DuplicateHostSymbol | Code::MismatchedDeviceSymbol
        );
        if defines {
            subject.defined_in.extend(error.location.clone());
        } else if error.location.is_some() {
            subject.referenced_by.push(Reference { location: error.user(), from: error.function.clone() });
        }
        subject.defined_in.extend(error.other_location.clone());
        for target in error.targets.iter().filter_map(|target| Target::parse(&target.to_string())).map(Into::into) {
            if !subject.targets.contains(&target) {
                subject.targets.push(target);
            }
        }
    }
    subjects.into_values().collect()
}

/// Targets of Make and Ninja that are named like programs, but that no linker writes.
const OTHER_TARGETS: [&str; 14] = [
    "all",
    "all-recursive",
    "all-am",
    "default",
    "default_target",
    "build",
    "rule",
    "test",
    "check",
    "install",
    "clean",
    "doc",
    "docs",
    "depend",
];

/// Whether the output of a failed step is named like a program, a shared library or a device-link object.
fn may_be_linked(name: &str) -> bool {
    let endings = [".so", ".exe", ".out", "dlink.o", "device_link.o"];
    endings.iter().any(|ending| name.ends_with(ending))
        || name.contains(".so.")
        || !name.contains('.') && !OTHER_TARGETS.contains(&name)
}

impl Log {
    /// Returns the findings that keep a log from passing apart from its errors, each with its line.
    pub fn unexplained(&self) -> Vec<(u64, Finding)> {
        let unknown =
            |cause, facts: Facts| Finding::new(Code::UndecidedLink, Stage::HostLink, cause, Vec::new()).about(facts);
        let mut findings = Vec::new();
        if let Some((line, digest)) = self.first_error_beyond {
            let cause = format!("the log has {} more errors, which nvar did not analyse", self.errors_beyond);
            let finding = Finding::new(Code::LoggedError, Stage::HostLink, cause, Vec::new())
                .about(Facts::new("further-errors").name(format_args!("{digest:016x}")))
                .fix("fix the errors above, and build again");
            findings.push((line, finding));
        }
        if !self.errors.is_empty() {
            return findings;
        }
        if let Some((line, output)) = self.first_failed_output.as_ref().filter(|(_, name)| may_be_linked(name)) {
            let cause = format!("building {output} failed, but the log has no error message that nvar recognises");
            let finding = unknown(cause, Facts::new("failed-step").file(output))
                .fix("build again with LC_ALL=C, and capture standard error in the log (2>&1)");
            findings.push((*line, finding));
        }
        // In compressed or other binary data, about half the lines have such a control byte.
        if self.binary_lines > 0 && self.binary_lines * 4 >= self.lines {
            let finding = unknown("much of the log is not text".to_owned(), Facts::new("not-text"))
                .fix("decompress it, or convert it to UTF-8, and pipe it to `nvar explain -`");
            findings.push((1, finding));
        }
        findings
    }
}
