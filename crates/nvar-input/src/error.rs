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
    #[error("it is not for {0}")]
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
    #[error("its name does not fit its content")]
    Misnamed,
    #[error("it is a program")]
    Program,

    // The command line is over one of nvar's limits.
    #[error("too many options files; does one name itself?")]
    TooManyResponseFiles,
    #[error("the command's options files hold over 64 MiB or 500,000 words")]
    ResponseFilesTooLarge,
    #[error("its libraries times its directories come to over 5,000,000")]
    TooManyLookups,
    #[error("the link names it over {0} times")]
    NamedTooOften(usize),

    // These arise in a device link by nvlink.
    #[error("`ld -r` joined a module and a device link in it")]
    ModuleAndDeviceLink,
    #[error("it has device code without a module id")]
    NoModuleId,

    // These arise in a HIP device link.
    #[error("hipcc takes this archive apart, and may not cope with this member or its name")]
    HipccUnpacks,
    #[error("{0} has an instruction that nvar does not know")]
    UnknownInstruction(Symbol),
    #[error("it joins the link for {0} beside code of the opposite setting, which lld may refuse")]
    OppositeSetting(TargetId),
    #[error("it has a function that nothing calls, on which this release of lld can crash with -O0")]
    UncalledFunction,
    #[error("a later clang than {0} compiled it, whose bitcode this one may refuse")]
    NewerBitcode(u32),
    #[error("-l may find this library of bare bitcode, which nvar does not read")]
    BitcodeLibrary,
    #[error("its device code lies within the host's LTO code")]
    DeviceCodeInHostLto,
    #[error("its code fits two targets, and the driver gives it to only one")]
    FitsTwoTargets,
    #[error("some releases overlook so long a target id")]
    LongTargetId,
    #[error("this release's new driver links by rules of its own")]
    UntestedOffloadDriver,

    // These arise in a host link.
    #[error("too many linker scripts, or inputs in them; does one name itself?")]
    TooManyScripts,
    #[error("a pattern has over {0} wildcards")]
    TooManyWildcards(usize),
    #[error("it holds only GCC's LTO code, and this link does not run GCC's plugin")]
    SlimLto,
    #[error("only a shared library needs its hidden {0}, which --gc-sections or LTO may drop")]
    HiddenDefinitionMayBeDropped(Symbol),
    #[error("its {0} refers to code that --gc-sections drops")]
    RefersToDiscardedCode(BString),
    #[error("its code may not be position-independent enough")]
    MaybeNotPic,
    #[error("{0} is declared hidden, and only a shared library has it")]
    HiddenInSharedLibrary(Symbol),
    #[error("it and the definition disagree on whether {0} is thread-local")]
    TlsMismatch(Symbol),
    #[error("it was compiled without -fPIC, and its code is yet to be made")]
    LtoWithoutPic,
    #[error("the link fails unless LTO removes some of its code")]
    DependsOnLto,
    #[error("its intermediate code may or may not have a section {0}")]
    LtoSection(BString),
    #[error("it is needed only after LTO has run")]
    ExtractedAfterLto,

    // These arise in a load.
    #[error("the search for its libraries goes through over 2,000,000 paths")]
    TooManySearchPaths,
    #[error("dlopen may not open it")]
    DlopenOfProgram,
    #[error("it is a program, and no library")]
    ProgramAsLibrary,
    #[error("dlopen may not open it, since it was linked with -z nodlopen")]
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
