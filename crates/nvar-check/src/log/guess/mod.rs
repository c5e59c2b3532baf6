//! Makes findings from the text of a log alone: the likely cause of each error, its usual fix, and the command to run
//! next.

mod device_symbols;
mod duplicates;
mod host_symbols;
mod known_symbols;
mod libraries;
mod unknown_symbols;

use nvar_formats::IndexMap;
use nvar_formats::cuda::{ModuleSymbol, Target};
use nvar_input::{Reference, Symbol};

use self::host_symbols::{Libraries, SymbolCause};
use self::known_symbols::KnownSymbol;
use super::{Advice, Clue, Form, Log, LoggedError, Stack};
use crate::markup::{distinct, list, symbol_name};
use crate::outcome::Stage;
use crate::wording::{DISABLE_HOST_LTO, shell_arg};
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
    HostSymbol(SymbolCause),
    KnownSymbol(&'static KnownSymbol),
    /// lld has suggested the second name for the first.
    SimilarName(Symbol, Symbol),
    /// The message has its own advice. A failed launch is often reported several times and in several ways, so only its
    /// code counts; other errors are told apart by their headlines.
    Known(Code, String),
    /// The message means just what it says. The string separates unrelated errors that have the same code.
    AsLogged(Code, String),
}

/// Groups errors of `log` by their likely cause. Returns a finding for each group, with the line of its first error.
///
/// If the files are `elsewhere`, each finding names the command that diagnoses it from them.
pub fn guess(log: &Log, errors: &[&LoggedError], elsewhere: bool) -> Vec<(u64, Finding)> {
    let undefined = || errors.iter().copied().filter(|error| error.code == Code::UndefinedHostSymbol);
    let modules = Vec::from_iter(undefined().filter_map(|error| error.symbol.as_ref()?.as_module_symbol()));
    let absent = host_symbols::wholly_undefined(undefined());
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::default();
    for &error in errors {
        groups.entry((cause(error, &modules, &absent), error.stage)).or_default().push(error);
    }
    let finding = |cause, errors: &[&LoggedError]| {
        describe(&cause, errors, &log.stack).notes(elsewhere.then(|| next_step(errors[0], &log.stack)).flatten())
    };
    groups.into_iter().map(|((cause, _), errors)| (errors[0].line, finding(cause, &errors))).collect()
}

/// Classifies one error. `undefined` holds the module symbols of all the undefined references in the log, and `absent`
/// the libraries that those show to be missing altogether.
fn cause(error: &LoggedError, undefined: &[ModuleSymbol], absent: &Libraries) -> LikelyCause {
    let is_stale = |own: &ModuleSymbol| {
        let is_counterpart = |other: &&ModuleSymbol| std::mem::discriminant(own) != std::mem::discriminant(*other);
        undefined.iter().filter(is_counterpart).any(|other| other.id().is_other_build_of(own.id()))
    };
    if let Some(advice) = &error.advice {
        return LikelyCause::Known(
            error.code,
            if error.stage == Stage::Launch { String::new() } else { advice.cause.clone() },
        );
    }
    let symbol = error.symbol.as_ref();
    match (error.code, symbol, symbol.and_then(|symbol| symbol.as_module_symbol())) {
        (Code::UndefinedHostSymbol, _, Some(own)) if is_stale(&own) => LikelyCause::StaleDeviceLink,
        (Code::UndefinedHostSymbol, _, Some(ModuleSymbol::Register(_))) => LikelyCause::NoDeviceLink,
        (Code::UndefinedHostSymbol, _, Some(own)) if own.id().is_device_runtime() => LikelyCause::NoDeviceRuntimeOnHost,
        (Code::UndefinedHostSymbol, _, Some(_)) => LikelyCause::NoHostCode,
        (Code::UndefinedHostSymbol, Some(symbol), _) if let Some(Clue::DidYouMean(other)) = &error.clue => {
            LikelyCause::SimilarName(symbol.clone(), other.clone())
        }
        (_, Some(symbol), _) if let Some(known) = KnownSymbol::of(error, symbol) => LikelyCause::KnownSymbol(known),
        (Code::UndefinedHostSymbol, Some(symbol), _) if symbol.is_of_hip_device_link() => LikelyCause::NoHipDeviceLink,
        // Some logs show the symbol without its module's id.
        (Code::UndefinedHostSymbol, Some(symbol), _) if symbol.as_bytes() == b"__cudaRegisterLinkedBinary" => {
            LikelyCause::NoDeviceLink
        }
        (Code::UndefinedHostSymbol, Some(symbol), _) => LikelyCause::HostSymbol(SymbolCause::of(error, symbol, absent)),
        (Code::DuplicateHostSymbol, _, Some(ModuleSymbol::Register(_))) => LikelyCause::TwoDeviceLinks,
        (Code::LoggedError, ..) => LikelyCause::AsLogged(error.code, error.text.clone()),
        (Code::UndefinedDeviceSymbol, ..) => LikelyCause::AsLogged(error.code, link_of(error)),
        (code, ..) => LikelyCause::AsLogged(code, error.library.as_ref().map(ToString::to_string).unwrap_or_default()),
    }
}

/// Returns a key for the link that an error is of. The objects of one link are usually in one directory, and usually lack
/// the same library.
fn link_of(error: &LoggedError) -> String {
    let Some(file) = error.location.as_ref().map(|location| &location.file) else { return String::new() };
    let is_object = file.extension().is_some_and(|ending| ending == "o" || ending == "obj");
    if is_object { file.with_file_name("") } else { file.clone() }.display().to_string()
}

/// Lists the files that refer to the symbols or need the libraries, or else returns `otherwise`.
fn users(errors: &[&LoggedError], otherwise: &str) -> String {
    let names = list(errors.iter().filter_map(|error| error.user().path().map(file_name)));
    if names.is_empty() { otherwise.to_owned() } else { names }
}

/// Like `users`, for the singular subject of a sentence. The finding's subjects show which the files are.
fn each_user(errors: &[&LoggedError], otherwise: &str) -> String {
    match distinct(errors.iter().filter_map(|error| error.user().path().map(file_name))).len() {
        0 | 1 => users(errors, otherwise),
        count => format!("each of {count} files"),
    }
}

fn describe(cause: &LikelyCause, errors: &[&LoggedError], stack: &Stack) -> Finding {
    let modules =
        list(errors.iter().filter_map(|error| Some(module_name(error.symbol.as_ref()?.as_module_symbol()?.id()))));
    let modules =
        if modules.is_empty() { format!("the device code of {}", users(errors, "an input")) } else { modules };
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
        LikelyCause::HostSymbol(cause) => return with_evidence(cause.describe(errors, stack), errors),
        LikelyCause::KnownSymbol(known) => return with_evidence(known.describe(errors[0]), errors),
        LikelyCause::SimilarName(wanted, other) => {
            return with_evidence(host_symbols::similar_name(wanted, other), errors);
        }
        LikelyCause::AsLogged(Code::DuplicateDeviceSymbol | Code::DuplicateHostSymbol, _) => {
            return with_evidence(duplicates::describe(errors), errors);
        }
        LikelyCause::AsLogged(Code::UndefinedDeviceSymbol, _) => {
            return with_evidence(device_symbols::describe(errors), errors);
        }
        LikelyCause::Known(..) => return with_evidence(as_known(errors), errors),
        LikelyCause::AsLogged(code, _) => {
            let finding = libraries::describe(errors).unwrap_or_else(|| {
                let (headline, fix) = as_logged(*code, errors);
                Finding::new(*code, errors[0].stage, headline, Vec::new()).fix(fix)
            });
            return with_evidence(finding, errors);
        }
    };
    with_evidence(Finding::new(code, errors[0].stage, headline, Vec::new()).fix(fix), errors)
}

/// Describes the errors by the first of them that names a GPU or a kernel, or else by the very first.
fn as_known(errors: &[&LoggedError]) -> Finding {
    let error = errors.iter().find(|error| !error.targets.is_empty() || error.symbol.is_some()).unwrap_or(&errors[0]);
    let Advice { cause, notes, fixes } = error.advice.clone().unwrap_or_default();
    Finding { notes, fixes, ..Finding::new(error.code, error.stage, cause, Vec::new()) }
}

/// Adds what the log shows to a finding.
fn with_evidence(finding: Finding, errors: &[&LoggedError]) -> Finding {
    let (code, first) = (finding.code, errors[0]);
    let facts = match Vec::from_iter(errors.iter().filter_map(|error| error.location.as_ref())) {
        _ if code == Code::LoggedError => Facts::new("message").name(&errors[0].message),
        locations if locations.is_empty() => Facts::new("logged").names(errors.iter().map(|error| &error.message)),
        locations => Facts::new("logged").locations(locations),
    };
    let finding = Finding { subjects: subjects(errors), ..finding }.about(facts);
    if code == Code::LoggedError && first.advice.is_none() {
        return finding.note("nvar has no rule for this message, and quotes it from the log");
    }
    finding
        .note_if(first.symbol.is_none() && first.library.is_none(), format!("the log says: {}", first.text))
        .note("this is the likely cause, from the log alone")
}

/// Returns the headline and the fix for errors that mean just what they say.
fn as_logged(code: Code, errors: &[&LoggedError]) -> (String, String) {
    let (first, files) = (errors[0], users(errors, "an input"));
    let (headline, fix) = match code {
        Code::NotPositionIndependent => (
            format!("the code of {files} is not position-independent"),
            "recompile with -fPIC (-Xcompiler -fPIC for nvcc and its device link); \
             for a prebuilt archive, link its shared library instead, or link a program with -no-pie",
        ),
        Code::UnusableInput => (format!("the linker cannot open {files}"), "correct the path, or build the file first"),
        Code::RejectedCommand if first.stage == Stage::HostLink => (
            format!(
                "the linker rejects {}",
                first.option.as_ref().map_or("an option".into(), |option| option.to_string())
            ),
            "if it is a compiler option, pass it without -Wl, or -Xlinker in front, and to nvcc with -Xcompiler; otherwise \
             remove it, or use a newer linker",
        ),
        Code::LoggedError => (first.text.clone(), "look up the message in the manual of the tool that printed it"),
        _ => match USUAL_CAUSES.iter().find(|(own, ..)| *own == code) {
            Some(&(_, headline, fix)) => (headline.to_owned(), fix),
            None => {
                let name = code.name();
                return (
                    format!("the link failed with the error {name}"),
                    format!("run `nvar explain {name}` for the usual fixes"),
                );
            }
        },
    };
    (headline, fix.to_owned())
}

/// The headline and the fix for each code whose message has no detail that changes them.
const USUAL_CAUSES: &[(Code, &str, &str)] = &[
    (
        Code::MismatchedDeviceSymbol,
        "two modules declare a device symbol differently",
        "declare it in one header, and recompile both",
    ),
    (
        Code::HiddenSymbol,
        "a hidden symbol is referenced from outside the binary that defines it",
        "give it default visibility; CUDA 13 hides kernels unless given -device-entity-has-hidden-visibility=false; if it \
         belongs to the CUDA runtime, link every binary with -cudart shared",
    ),
    (
        Code::DeviceRuntimeOrder,
        "libcudadevrt.a is not last in the link order of the device link",
        "put -lcudadevrt last, or remove it and let nvcc add it",
    ),
    (Code::ToolkitTooOld, "an input is too new for this nvlink", "link with the newer toolkit, or recompile the input"),
    (
        Code::LtoMismatch,
        "the inputs and the device link disagree about LTO (-dlto)",
        "pass -dlto to both or to neither, and check that the toolkit has libnvvm.so",
    ),
    (
        Code::TargetMismatch,
        "the inputs and the device link disagree about the GPU architecture",
        "pass the same targets to every compilation and to the device link",
    ),
    (
        Code::RegisterLimit,
        "a kernel calls a function that uses more registers than the kernel may",
        "compile the function with -maxrregcount, make it inline, or relax the kernel's __launch_bounds__ or -maxrregcount",
    ),
    (
        Code::SharedMemoryLimit,
        "a kernel uses too much static shared memory",
        "use less, or allocate it dynamically with extern __shared__",
    ),
    (
        Code::ConstantMemoryLimit,
        "the device link uses too much constant memory",
        "make a large table __device__ const, or split the link",
    ),
    (
        Code::WarningAsError,
        "the linker treats a warning as an error",
        "remove the cause of the warning, or link without that option",
    ),
    (Code::DuplicateModule, "the device link has the same module twice", "link only one copy"),
    (
        Code::RejectedCommand,
        "the link command has an argument that the tool rejects",
        "remove or correct that argument",
    ),
    (
        Code::BinaryTooLarge,
        "relocation overflow: the binary is too large",
        "compile for fewer targets, compress with -Xfatbin -compress-all, or split the binary; for large static arrays, \
         compile with -mcmodel=medium",
    ),
    (
        Code::VersionScript,
        "a symbol version does not match the version script",
        "remove the name from the script or define the symbol, or add the version to the script",
    ),
    (Code::HostLto, "host LTO (-flto) merges the device code of several CUDA objects", DISABLE_HOST_LTO),
    (
        Code::MissingTarget,
        "an input has no code for the target of the device link, so its kernels will not launch",
        "pass the same -arch or -gencode to every compilation and to the device link",
    ),
];

/// Returns a note with the command that diagnoses the error from the files themselves.
fn next_step(error: &LoggedError, stack: &Stack) -> Option<String> {
    if error.stage == Stage::Launch {
        return launch_step(error, stack);
    }
    // nvar cannot simulate the links and loads of Windows.
    if error.form == Form::Msvc || error.text.to_lowercase().contains("dll") || error.text.contains("WinError") {
        return None;
    }
    let file = error.program.as_ref().or(error.location.as_ref().map(|location| &location.file));
    let file = file.map_or_else(|| "FILE".to_owned(), |file| shell_arg(file.display()));
    let command = match (&error.symbol, error.code) {
        (Some(symbol), _) if error.form == Form::Lookup => format!("`nm -D {file} | grep {}`", shell_arg(symbol)),
        (Some(symbol), Code::UndefinedHostSymbol | Code::UndefinedDeviceSymbol)
            if error.stage == Stage::Load || error.location.is_some() && !error.is_in_temporary_file() =>
        {
            format!("`nvar why-undefined {file} --symbol {} --search DIR`", shell_arg(symbol))
        }
        (Some(_), _) if error.is_in_temporary_file() => "the link with `nvar run --search DIR --` in front".to_owned(),
        _ if error.stage == Stage::Load => format!("`nvar check {file} --search DIR`"),
        _ => "`nvar check -- COMMAND` with the link command, or `nvar check --build DIR`".to_owned(),
    };
    Some(format!("on a machine with the files, run {command}"))
}

fn launch_step(error: &LoggedError, stack: &Stack) -> Option<String> {
    let options = match error.code {
        Code::NoKernelImage => "--gpu native",
        Code::DriverTooOld => "--gpu native --driver native",
        _ => return Some(
            "on that machine, `nvidia-smi` shows whether the driver works, and LD_DEBUG=libs which libcuda.so.1 is loaded"
                .to_owned(),
        ),
    };
    let directories = Vec::from_iter(stack.python_directories().iter().take(3).map(|each| shell_arg(each.display())));
    let command = match &directories[..] {
        [] => format!("`nvar check PROGRAM {options}`, or `nvar audit DIR {options}` for a Python environment"),
        _ => format!("`nvar audit {} {options}`", directories.join(" ")),
    };
    Some(format!("to find the file, run this on the machine with the GPU: {command}"))
}

/// Returns one subject for each symbol or library.
fn subjects(errors: &[&LoggedError]) -> Vec<Subject> {
    let mut subjects = IndexMap::default();
    for error in errors.iter().filter(|error| error.symbol.is_some() || error.library.is_some()) {
        let subject = subjects.entry((&error.symbol, &error.library, &error.version)).or_insert_with(|| Subject {
            message: error
                .symbol
                .as_ref()
                .map(|symbol| format!("the log has an error about {}", symbol_name(symbol)))
                .unwrap_or_default(),
            symbol: error.symbol.clone(),
            version: error.version.clone(),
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
