//! The error for an input that cannot be used, or whose effect on a link nvar cannot predict.

use std::fmt;

use bstr::BString;
use nvar_formats::Machine;
use nvar_formats::hip::TargetId;

use crate::{Location, Symbol};

/// An input, and what is wrong with it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct InputError {
    pub location: Location,
    pub cause: InputCause,
}

/// What is wrong with an input. The simulators name a variant, so that they hold no wording of their own.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
pub enum InputCause {
    /// The message of the operating system, or of the reader of a format.
    #[error("{0}")]
    Other(String),

    // The file is not of the kind that the tool takes.
    #[error("it is not built for {0}")]
    WrongMachine(Machine),
    #[error("an empty file")]
    Empty,
    #[error("not an archive")]
    NotAnArchive,
    #[error("not an object")]
    NotAnObject,
    #[error("not an object for {0}")]
    NotAnObjectFor(Machine),
    #[error("not an object or an archive, but {0}")]
    NotLinkable(String),
    #[error("its extension does not match its contents")]
    Misnamed,
    #[error("it is an executable, and cannot be linked")]
    Program,

    // The command line is over one of nvar's limits.
    #[error("too many response files; does one name itself?")]
    TooManyResponseFiles,
    #[error("the command's response files hold over 64 MiB or 500,000 arguments")]
    ResponseFilesTooLarge,
    #[error("its -l options times its -L directories come to over 5,000,000 lookups")]
    TooManyLookups,
    #[error("the link names it over {0} times")]
    NamedTooOften(usize),

    // These arise in a device link by nvlink.
    #[error("`ld -r` merged a module and a device link into it")]
    ModuleAndDeviceLink,
    #[error("it has device code without a module id")]
    NoModuleId,

    // These arise in a HIP device link.
    #[error("hipcc unpacks this archive, and may fail on this member or its name")]
    HipccUnpacks,
    #[error("{0} has an instruction that nvar does not know")]
    UnknownInstruction(Symbol),
    #[error("it is linked for {0} with code for the opposite xnack or sramecc setting, which lld may reject")]
    OppositeSetting(TargetId),
    #[error("it has a function that nothing calls, on which this release of lld can crash with -O0")]
    UncalledFunction,
    #[error("it was compiled by a newer clang than {0}, which may reject its bitcode")]
    NewerBitcode(u32),
    #[error("-l may find this library of bare bitcode, which nvar does not read")]
    BitcodeLibrary,
    #[error("its device code is hidden in the host's LTO code")]
    DeviceCodeInHostLto,
    #[error("its code matches two targets, and the driver links it for only one")]
    FitsTwoTargets,
    #[error("some releases of clang ignore a target id this long")]
    LongTargetId,
    #[error("the new offload driver of this clang release follows rules that nvar does not model")]
    UntestedOffloadDriver,

    // These arise in a host link.
    #[error("too many linker scripts, or inputs in them; does one name itself?")]
    TooManyScripts,
    #[error("a pattern has over {0} wildcards")]
    TooManyWildcards(usize),
    #[error("it holds only GCC's LTO code, and this link does not run GCC's plugin")]
    SlimLto,
    #[error("only a shared library refers to its hidden symbol {0}, which --gc-sections or LTO may remove")]
    HiddenDefinitionMayBeDropped(Symbol),
    #[error("its {0} refers to code that --gc-sections discards")]
    RefersToDiscardedCode(BString),
    #[error("it has no .note.GNU-stack section, which some builds of GNU ld reject under --error-execstack")]
    NoStackNote,
    #[error("it has relocations that may need -fPIC")]
    MaybeNotPic,
    #[error("{0} is declared hidden, and only a shared library defines it")]
    HiddenInSharedLibrary(Symbol),
    #[error("it and the definition disagree on whether {0} is thread-local")]
    TlsMismatch(Symbol),
    #[error("it was compiled without -fPIC, and LTO has yet to generate its code")]
    LtoWithoutPic,
    #[error("the link fails unless LTO removes some of its code")]
    DependsOnLto,
    #[error("its LTO code may or may not have a section {0}")]
    LtoSection(BString),
    #[error("it is extracted only after LTO has run")]
    ExtractedAfterLto,

    // These arise in a load.
    #[error("the search for its libraries goes through over 2,000,000 paths")]
    TooManySearchPaths,
    #[error("dlopen cannot load an executable")]
    DlopenOfProgram,
    #[error("it is an executable, not a shared library")]
    ProgramAsLibrary,
    #[error("dlopen cannot load it, since it was linked with -z nodlopen")]
    NoDlopen,
}

impl InputCause {
    pub fn other(cause: impl fmt::Display) -> Self {
        Self::Other(cause.to_string())
    }
}

impl From<String> for InputCause {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

/// Adds the location of an input to any error.
pub trait AtLocation<T> {
    fn at(self, location: &Location) -> Result<T, InputError>;
}

impl<T, E: fmt::Display> AtLocation<T> for Result<T, E> {
    fn at(self, location: &Location) -> Result<T, InputError> {
        self.map_err(|cause| location.error(cause.to_string()))
    }
}
