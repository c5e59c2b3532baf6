//! The result of a simulated host link.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::{IndexMap, IndexSet, Machine};
use nvar_gpu::Launch;
use nvar_input::{Bytes, Flavour, Location, Symbol, UndefinedHostSymbol, Unit, Unknown};

use crate::problem::{HostLinkError, Problem};
use crate::{ArgumentId, Input, OutputKind};

/// What a host link reads, why it fails, and what happens to its output if it passes.
#[derive(Default)]
pub struct HostLink {
    pub flavour: Option<Flavour>,
    pub machine: Option<Machine>,
    pub kind: OutputKind,
    /// The same command runs a device link first.
    pub follows_device_link: bool,
    /// The command runs clang's new offload driver, even if that finds nothing to link.
    pub has_offload_driver: bool,
    pub output: Option<PathBuf>,
    /// The `-L` directories of the user's command, without those that the driver adds.
    pub directories: Vec<PathBuf>,
    /// All the `-L` directories in search order, with those that the driver adds.
    pub search_path: Vec<PathBuf>,
    /// The inputs that the linker found by searching for a `-l` name.
    pub found_by_name: HashSet<PathBuf>,
    /// The input files in link order, including those that the driver and linker scripts add.
    pub inputs: Vec<Input>,
    /// The shared libraries that were found by following DT_NEEDED entries.
    pub indirect: Vec<PathBuf>,
    pub errors: IndexSet<HostLinkError>,
    /// The undefined symbols that the linker reports.
    pub undefined: Vec<UndefinedHostSymbol>,
    /// The undefined symbols that the linker accepts, and that the loader will report.
    pub deferred: Vec<UndefinedHostSymbol>,
    /// For each symbol in `undefined` or `deferred` that an input defines, why that definition was not used.
    pub passed_over: HashMap<Symbol, PassedOver>,
    /// The DT_NEEDED entries that GNU ld could not find, each with the libraries that have the entry.
    pub missing_dependencies: IndexMap<BString, Vec<PathBuf>>,
    /// The `-L` directories, including the driver's, that have one of those. GNU ld does not search them for it.
    pub dependency_directories: Vec<PathBuf>,
    /// The first LTO object, if the link fails.
    pub(super) first_lto_object: Option<Location>,
    /// The LTO objects of a failed link that have a GPU module which their symbol table does not show.
    pub hidden_by_lto: HashSet<Location>,
    /// The device-only objects that give a shared library an executable stack, because they have no `.note.GNU-stack`.
    pub without_stack_note: Vec<Location>,
    /// What happens to the output's kernels, if it is loaded with the libraries that the link can see.
    pub launch: Launch,
    /// The stub of the output, if one was requested and can be predicted.
    pub stub: Option<Bytes>,
    /// The linked objects with GCC's offload code, in link order.
    pub gcc_offload_objects: Vec<Unit>,
    pub has_gcc_plugin: bool,
    /// Whether `--as-needed` has dropped libgomp before that plugin adds the calls that register the device code.
    pub(crate) drops_libgomp: bool,
    pub(crate) has_gc_sections: bool,
    /// Whether the objects may leave symbols for the loader to find.
    pub(crate) allows_undefined: bool,
    /// Whether a failed link has an object with the offload entries of clang.
    pub has_offload_entries: bool,
    pub unknowns: IndexSet<Unknown>,
}

impl HostLink {
    pub fn fails(&self) -> bool {
        !self.errors.is_empty() || !self.undefined.is_empty()
    }

    pub fn argument_of(&self, file: &Path) -> Option<ArgumentId> {
        Input::argument_of(&self.inputs, file)
    }

    /// Keeps only the errors that `other` has too, which is the same link under other assumptions. Adds `disagreement`
    /// if an error is dropped, or if only `other` fails.
    pub(super) fn intersect(mut self, other: &Self, disagreement: Unknown) -> Self {
        let count = |link: &Self| link.undefined.len() + link.errors.len();
        let count_before = count(&self);
        let undefined: HashSet<_> = other.undefined.iter().map(|undefined| &undefined.symbol).collect();
        self.undefined.retain(|own| undefined.contains(&own.symbol));
        self.errors.retain(|error| other.errors.contains(error));
        self.unknowns.extend(other.unknowns.iter().cloned());
        if count(&self) < count_before || other.fails() && !self.fails() {
            self.unknowns.insert(disagreement);
        }
        self
    }

    pub(super) fn add(&mut self, problem: Problem) {
        match problem {
            Problem::Error(error) => self.errors.insert(error),
            Problem::Unknown(unknown) => self.unknowns.insert(unknown),
        };
    }

    pub(super) fn add_all(&mut self, problems: Vec<Problem>) {
        problems.into_iter().for_each(|problem| self.add(problem));
    }
}

/// A definition among the inputs that did not resolve an undefined reference.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PassedOver {
    pub location: Location,
    pub reason: Reason,
}

/// Why a definition did not resolve a reference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The link order is wrong: the archive was searched before anything referenced the symbol.
    TooEarly,
    /// The archive's symbol index does not list the definition.
    NotInIndex,
    /// `--as-needed` dropped the shared library.
    Dropped,
    /// The shared library is only a DT_NEEDED entry of another one ("DSO missing from command line").
    Indirect,
    /// The reference has hidden visibility, so no shared library can resolve it.
    HiddenReference,
    /// The output defines the symbol, but does not export it to the shared library that references it.
    NotExported,
}
