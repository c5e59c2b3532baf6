//! What a simulated host link did.

use std::path::PathBuf;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::Machine;
use nvar_gpu::Launch;
use nvar_input::{Bytes, Flavour, Location, Symbol, UndefinedHostSymbol, Unknown};

use crate::problem::{HostLinkError, Problem};
use crate::{ArgumentId, Input, OutputKind};

#[derive(Default)]
pub struct HostLink {
    pub flavour: Option<Flavour>,
    pub machine: Option<Machine>,
    pub kind: OutputKind,
    /// The same command links some device code first.
    pub follows_device_link: bool,
    pub output: Option<PathBuf>,
    /// The command's own `-L` directories.
    pub directories: Vec<PathBuf>,
    /// In the linker's order, with those that the driver and scripts add.
    pub inputs: Vec<Input>,
    /// The shared libraries that those need in turn, as far as they were found.
    pub indirect: Vec<PathBuf>,
    pub errors: IndexSet<HostLinkError>,
    pub undefined: Vec<UndefinedHostSymbol>,
    /// What the link accepts and the loader will not.
    pub deferred: Vec<UndefinedHostSymbol>,
    /// Why a symbol of those two lists is open though an input has it.
    pub passed_over: HashMap<Symbol, PassedOver>,
    /// The libraries that GNU ld looked for in vain, each with the one that needs it.
    pub unfound: IndexMap<BString, PathBuf>,
    pub(super) first_intermediate: Option<Location>,
    pub hidden_by_lto: HashSet<Location>,
    /// Of the output, if it is loaded with the libraries that the link can see.
    pub launch: Launch,
    /// If one was asked for, and the link gets as far as writing a program or a shared library.
    pub stub: Option<Bytes>,
    pub unknowns: IndexSet<Unknown>,
}

impl HostLink {
    pub fn fails(&self) -> bool {
        !self.errors.is_empty() || !self.undefined.is_empty()
    }

    pub fn argument_of(&self, file: &std::path::Path) -> Option<ArgumentId> {
        Input::argument_of(&self.inputs, file)
    }

    /// Of two simulations under other assumptions, only what both object to is certain.
    pub(super) fn shared_with(mut self, other: &Self, unknown: Unknown) -> Self {
        let either_fails = self.fails() || other.fails();
        let undefined: HashSet<_> = other.undefined.iter().map(|need| &need.symbol).collect();
        let count = |link: &Self| link.undefined.len() + link.errors.len();
        let before = count(&self);
        self.undefined.retain(|need| undefined.contains(&need.symbol));
        self.errors.retain(|error| other.errors.contains(error));
        self.unknowns.extend(other.unknowns.iter().cloned());
        self.unknowns.extend((either_fails && !self.fails() || count(&self) < before).then_some(unknown));
        self
    }

    pub(super) fn add(&mut self, problem: Problem) {
        match problem {
            Problem::Error(error) => self.errors.insert(error),
            Problem::Unknown(unknown) => self.unknowns.insert(unknown),
        };
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PassedOver {
    pub location: Location,
    pub reason: Reason,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The archive was searched before anything needed the member.
    TooEarly,
    NotInIndex,
    /// By `--as-needed`.
    Dropped,
    /// Only another library brings it in.
    Indirect,
    /// No shared library can serve a reference that is declared hidden.
    HiddenReference,
    /// The program has it, and does not export it.
    NotExported,
}
