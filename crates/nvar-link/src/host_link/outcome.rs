//! What a simulated host link did.

use std::path::PathBuf;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::Machine;

use crate::obstacles::Obstacle;
use crate::{ArgumentId, Bytes, Flavour, HostDoubt, HostFault, HostNeed, Input, Launch, OutputKind, Place, Symbol};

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
    pub(crate) indirect: Vec<PathBuf>,
    pub faults: IndexSet<HostFault>,
    pub undefined: Vec<HostNeed>,
    /// What the link accepts and the loader will not.
    pub deferred: Vec<HostNeed>,
    /// Why a symbol of those two lists is open though an input has it.
    pub passed_over: HashMap<Symbol, PassedOver>,
    /// The libraries that GNU ld looked for in vain, each with the one that needs it.
    pub unfound: IndexMap<BString, PathBuf>,
    pub(super) first_intermediate: Option<Place>,
    pub(crate) hidden_by_lto: HashSet<Place>,
    /// Of the output, if it is loaded with the libraries that the link can see.
    pub launch: Launch,
    /// If one was asked for, and the link gets as far as writing a program or a shared library.
    pub stand_in: Option<Bytes>,
    pub doubts: IndexSet<HostDoubt>,
}

impl HostLink {
    pub fn fails(&self) -> bool {
        !self.faults.is_empty() || !self.undefined.is_empty()
    }

    pub fn argument_of(&self, file: &std::path::Path) -> Option<ArgumentId> {
        Input::argument_of(&self.inputs, file)
    }

    /// Of two simulations under other assumptions, only what both object to is certain.
    pub(super) fn shared_with(mut self, other: &Self, doubt: HostDoubt) -> Self {
        let either_fails = self.fails() || other.fails();
        let undefined: HashSet<_> = other.undefined.iter().map(|need| &need.symbol).collect();
        let count = |link: &Self| link.undefined.len() + link.faults.len();
        let before = count(&self);
        self.undefined.retain(|need| undefined.contains(&need.symbol));
        self.faults.retain(|fault| other.faults.contains(fault));
        self.doubts.extend(other.doubts.iter().cloned());
        self.doubts.extend((either_fails && !self.fails() || count(&self) < before).then_some(doubt));
        self
    }

    pub(super) fn add(&mut self, obstacle: Obstacle) {
        match obstacle {
            Obstacle::Fault(fault) => self.faults.insert(fault),
            Obstacle::Doubt(doubt) => self.doubts.insert(doubt),
        };
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PassedOver {
    pub place: Place,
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
