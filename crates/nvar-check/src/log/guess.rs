//! What can be said of logged errors from their text alone: the symbol in words, the likely cause, and what to run next.

use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleSymbol, Target};
use nvar_input::{Reference, demangle};

use super::logged::LoggedError;
use crate::outcome::Stage;
use crate::wording::{host_library_flag, shell_arg};
use crate::{Code, Facts, Finding, Subject, file_name, list, module_name};

const CHECK_THE_LINK: &str =
    "where the files are, run `nvar check -- COMMAND` with the link's command, or `nvar check --build DIR`";

#[derive(Clone, PartialEq, Eq, Hash)]
enum Cause {
    /// Of the modules in all files, since one device link fixes them.
    Unlinked,
    UnlinkedHip,
    Unhosted,
    UnhostedDeviceRuntime,
    Stale,
    TwoDeviceLinks,
    DeviceRuntime,
    Runtime(&'static str),
    /// With what tells it from others of its code.
    AsLogged(Code, String),
}

/// Each with the line of its first error.
pub fn guess(errors: &[&LoggedError]) -> Vec<(u64, Finding)> {
    let undefined = errors.iter().filter(|error| error.code == Code::UndefinedHostSymbol);
    let modules = Vec::from_iter(undefined.filter_map(|error| error.symbol.as_ref()?.as_module_symbol()));
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for &error in errors {
        groups.entry((cause(error, &modules), error.stage)).or_default().push(error);
    }
    groups.into_iter().map(|((cause, _), errors)| (errors[0].line, describe(&cause, &errors))).collect()
}

fn cause(error: &LoggedError, undefined: &[ModuleSymbol]) -> Cause {
    let is_stale = |own: &ModuleSymbol| {
        let is_counterpart = |other: &&ModuleSymbol| std::mem::discriminant(own) != std::mem::discriminant(*other);
        undefined.iter().filter(is_counterpart).any(|other| other.id().is_other_build_of(own.id()))
    };
    let symbol = error.symbol.as_ref();
    match (error.code, symbol, symbol.and_then(|symbol| symbol.as_module_symbol())) {
        (Code::UndefinedHostSymbol, _, Some(own)) if is_stale(&own) => Cause::Stale,
        (Code::UndefinedHostSymbol, _, Some(ModuleSymbol::Register(_))) => Cause::Unlinked,
        (Code::UndefinedHostSymbol, _, Some(own)) if own.id().is_device_runtime() => Cause::UnhostedDeviceRuntime,
        (Code::UndefinedHostSymbol, _, Some(_)) => Cause::Unhosted,
        (Code::UndefinedHostSymbol, Some(symbol), _) if symbol.is_of_hip_device_link() => Cause::UnlinkedHip,
        (Code::UndefinedHostSymbol, Some(symbol), _) if let Some(library) = symbol.runtime_library() => {
            Cause::Runtime(library)
        }
        (Code::DuplicateHostSymbol, _, Some(ModuleSymbol::Register(_))) => Cause::TwoDeviceLinks,
        (Code::UndefinedDeviceSymbol, Some(symbol), _)
            if symbol.is_of_device_runtime() && symbol.as_bytes().starts_with(b"__") =>
        {
            Cause::DeviceRuntime
        }
        (Code::LoggedError, ..) => Cause::AsLogged(error.code, error.text.clone()),
        (Code::UndefinedHostSymbol | Code::UndefinedDeviceSymbol, ..) => {
            // The objects of one link lie in one directory, and mostly lack one library.
            let file = error.location.as_ref().map(|location| location.file.as_path());
            let link = file.map(|file| {
                if file.extension().is_some_and(|ending| ending == "o") {
                    file.with_file_name("")
                } else {
                    file.to_owned()
                }
            });
            Cause::AsLogged(error.code, link.unwrap_or_default().display().to_string())
        }
        (code, ..) => Cause::AsLogged(code, error.library.as_ref().map(ToString::to_string).unwrap_or_default()),
    }
}

fn describe(cause: &Cause, errors: &[&LoggedError]) -> Finding {
    let modules =
        list(errors.iter().filter_map(|error| Some(module_name(error.symbol.as_ref()?.as_module_symbol()?.id()))));
    let (code, headline, fix) = match cause {
        Cause::Unlinked => (
            Code::MissingDeviceLink,
            format!("no device link covers {modules}"),
            "give its object or static archive to nvcc -dlink, and the result to the host link; \
             in CMake, set CUDA_SEPARABLE_COMPILATION and CUDA_RESOLVE_DEVICE_SYMBOLS on the target that holds it"
                .to_owned(),
        ),
        Cause::UnlinkedHip => (
            Code::MissingDeviceLink,
            "no HIP device link covers code that was compiled with -fgpu-rdc".to_owned(),
            "link with hipcc -fgpu-rdc --hip-link".to_owned(),
        ),
        Cause::Unhosted => (
            Code::MissingHostLibrary,
            format!("a device link took the code of {modules}, whose host code is not linked or is of another build"),
            "for each -lX_nv of the device link, add -lX to the host link; if it is there, run the device link again"
                .to_owned(),
        ),
        Cause::UnhostedDeviceRuntime => (
            Code::MissingHostLibrary,
            "libcudadevrt.a is not linked, though the device link took its code".to_owned(),
            "add -lcudadevrt to the host link, after the device-link object".to_owned(),
        ),
        Cause::Stale => (
            Code::StaleDeviceLink,
            format!("the device link is of another build of {modules}"),
            "run the device link again".to_owned(),
        ),
        Cause::TwoDeviceLinks => (
            Code::RegisteredTwice,
            format!("two device links cover {modules}"),
            "link only the one that covers all modules, or make one that does".to_owned(),
        ),
        Cause::DeviceRuntime => (
            Code::UndefinedDeviceSymbol,
            "device code calls the CUDA runtime, and libcudadevrt.a does not serve it".to_owned(),
            "put -lcudadevrt after all other inputs".to_owned(),
        ),
        Cause::Runtime(library) => (
            Code::UndefinedHostSymbol,
            format!("lib{library} is not linked"),
            format!("add -l{library} after the objects and archives"),
        ),
        Cause::AsLogged(code, _) => {
            let (headline, fix) = as_logged(*code, errors);
            (*code, headline, fix)
        }
    };
    let facts = match Vec::from_iter(errors.iter().filter_map(|error| error.location.as_ref())) {
        _ if code == Code::LoggedError => Facts::new("message").name(&errors[0].message),
        locations if locations.is_empty() => Facts::new("logged").names(errors.iter().map(|error| &error.message)),
        locations => Facts::new("logged").locations(locations),
    };
    let finding = Finding::new(code, errors[0].stage, headline, subjects(errors)).about(facts);
    let quotes = errors[0].symbol.is_none() && errors[0].library.is_none() && code != Code::LoggedError;
    finding
        .notes(quotes.then(|| format!("the log says: {}", errors[0].text)))
        .note("this is the likely cause, from the log alone")
        .note(next_step(errors[0]))
        .fix(fix)
}

fn as_logged(code: Code, errors: &[&LoggedError]) -> (String, String) {
    let first = errors[0];
    let files =
        match list(errors.iter().filter_map(|error| error.location.as_ref()).map(|location| file_name(&location.file)))
        {
            names if names.is_empty() => "an input".to_owned(),
            names => names,
        };
    let library = first.library.clone().unwrap_or_default();
    let is_packaged = first.location.as_ref().is_some_and(|location| host_library_flag(&location.file).is_some());
    let (headline, fix) = match code {
        Code::UndefinedDeviceSymbol if first.text.contains("ptxas") => (
            "device code calls a function of another file, and is compiled without -dc or linked with LTO".to_owned(),
            "compile with -dc, or CMake's CUDA_SEPARABLE_COMPILATION; in a link, add what defines the function",
        ),
        Code::UndefinedDeviceSymbol if is_packaged => (
            format!("the device link lacks the archive of a library that {files} calls"),
            "add that library's device archive; `nvar libs` lists the indirect ones too, of every area",
        ),
        Code::UndefinedDeviceSymbol => (
            format!("the device link lacks device code that {files} needs"),
            "add the object or static archive that defines it, compiled with -dc or -fgpu-rdc; a shared library cannot serve",
        ),
        Code::UndefinedHostSymbol if first.stage == Stage::Load => (
            format!("no loaded library defines what {files} needs"),
            "link it with the library that defines it, or put the build that it was linked with first in LD_LIBRARY_PATH",
        ),
        Code::UndefinedHostSymbol => {
            (format!("the host link lacks what {files} needs"), "add the library that defines it, after its users")
        }
        Code::MissingLibrary => (format!("the linker cannot find {library}"), "add its directory with -L"),
        Code::MissingSharedLibrary if first.stage == Stage::Load => (
            format!("the loader cannot find or use {library}"),
            "add its directory to LD_LIBRARY_PATH, or to the RUNPATH of what needs it",
        ),
        Code::MissingSharedLibrary => {
            (format!("GNU ld cannot find {library}, which {files} needs"), "add its directory with -Wl,-rpath-link")
        }
        Code::MissingSymbolVersion => (
            format!("{library} is older than the one that {files} was linked with"),
            "put the newer one first in LD_LIBRARY_PATH",
        ),
        Code::DuplicateDeviceSymbol => (
            "two modules define one device symbol".to_owned(),
            "link a library or its device archive, and not both; make a header's definition inline",
        ),
        Code::DuplicateHostSymbol => (
            "two objects define one symbol".to_owned(),
            "link only one of them, or make the definition inline or static",
        ),
        Code::MismatchedDeviceSymbol => (
            "two modules disagree about a device symbol".to_owned(),
            "declare it in one header, and compile both again",
        ),
        Code::HiddenSymbol => (
            "a symbol is hidden from the binary that needs it".to_owned(),
            "give it default visibility; for the CUDA runtime, link all with the shared one",
        ),
        Code::NotPositionIndependent => (
            format!("the code of {files} is not position-independent"),
            "compile with -fPIC; for nvcc and its device link, -Xcompiler -fPIC",
        ),
        Code::DeviceRuntimeOrder => (
            "libcudadevrt.a is not the last input of the device link".to_owned(),
            "put -lcudadevrt last, or leave it to nvcc",
        ),
        Code::UnusableInput => (format!("the link cannot open or use {files}"), "build it again, or fix its path"),
        Code::LoggedError => {
            return (first.text.clone(), "nvar has no rule for this message; look in the tool's manual".to_owned());
        }
        _ => {
            return (
                format!("the link fails with {}", code.name().replace('-', " ")),
                format!("`nvar explain {}` lists the fixes", code.name()),
            );
        }
    };
    (headline, fix.to_owned())
}

fn next_step(error: &LoggedError) -> String {
    let file = error.program.as_ref().or(error.location.as_ref().map(|location| &location.file));
    let file = file.map_or_else(|| "FILE".to_owned(), |file| shell_arg(file.display()));
    match (&error.symbol, error.code) {
        (Some(symbol), Code::UndefinedHostSymbol | Code::UndefinedDeviceSymbol)
            if error.stage == Stage::Load || error.location.is_some() =>
        {
            format!("where the files are, run `nvar why-undefined {file} --symbol {} --search DIR`", shell_arg(symbol))
        }
        _ if error.stage == Stage::Load => format!("where the files are, run `nvar check {file} --search DIR`"),
        _ => CHECK_THE_LINK.to_owned(),
    }
}

/// One for each symbol or library.
fn subjects(errors: &[&LoggedError]) -> Vec<Subject> {
    let mut subjects = IndexMap::new();
    for error in errors.iter().filter(|error| error.symbol.is_some() || error.library.is_some()) {
        let subject = subjects.entry((&error.symbol, &error.library)).or_insert_with(|| Subject {
            message: error
                .symbol
                .as_ref()
                .map(|symbol| format!("the log has an error about {}", demangle(symbol)))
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
        let (holder, user) = if defines { (error.location.clone(), None) } else { (None, error.location.clone()) };
        subject.defined_in.extend(holder.into_iter().chain(error.other_location.clone()));
        subject.referenced_by.extend(user.map(|location| Reference { location, from: error.function.clone() }));
        for target in error.targets.iter().filter_map(|target| Target::parse(&target.to_string())).map(Into::into) {
            subject.targets.extend((!subject.targets.contains(&target)).then_some(target));
        }
    }
    subjects.into_values().collect()
}
