//! What inputs define and need, and how the linkers and the loader resolve them.
//!
//! Knows no byte layout and no wording. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

mod closure;
mod command;
mod device_archive;
mod device_link;
mod files;
mod gpu;
mod hip_link;
mod host_link;
mod launch;
mod loader;
mod nvlink;
mod obstacles;
mod outcome;
mod parallel;
mod resolve;
mod search;
mod symbols;
mod toolchain;

pub use closure::reached;
pub use command::host::OutputKind;
pub use command::{
    ArgumentId, Command, DEVICE_RUNTIME, Edit, Input, Purpose, Rejection, TargetFault, Tool, most_words_in, split_words,
};
pub use device_archive::{HostObject, device_archive};
pub use device_link::{
    Clash, ClashKind, DeviceLink, DeviceLinker, Fault, LibrarySearch, Lost, RegisteredModule, Share, Unreached, Warning,
};
pub use files::{
    ArchiveMember, AtPlace, Backing, Bytes, Entry, FileId, FileSystem, InputError, Opened, Origin, Place, Role,
    SAMPLE_OBJECT, System, Variables, archive_members, archive_stand_in, as_path, as_word, directory_of,
    library_file_names,
};
pub use gpu::{Unseen, models, serving};
pub use hip_link::HipSimulator;
pub use host_link::{HostLink, HostSimulator, PassedOver, Reason, Shelf};
pub use launch::{
    Absence, Affected, Coverage, Diversion, Hardware, Harm, HipFault, HipRuntime, ImageFault, Launch, LaunchDoubt,
    LaunchFault, LinkName, Mix, PlacedContainer, Remedies, Remedy, Repeats, Runtime, Stale, Trouble, coverage,
    has_optional_modules, launch_of_file,
};
pub use loader::{LoadFailure, MissingLibrary, MissingVersion, Plugin, Site};
pub use nvlink::Simulator;
pub use obstacles::{Doubt, HostDoubt, HostFault, Refusal};
pub use outcome::{BlindSpot, Outcome, Stage};
pub use parallel::{consume_in_order, fit_threads_to, map_in_order, try_map_in_order, try_map_sized};
pub use resolve::{
    Dependencies, Dependency, Library, PLAIN_LAYERS, Sides, dependencies, further_libraries, load, load_plugins,
    resolve,
};
pub use search::{Area, DeviceDefinition, Exporter, Found, HostDefinition, ModuleHolder, SearchPath, Source, search};
pub use symbols::supplied::is_nvidia_library;
pub use symbols::{DeviceNeed, HostNeed, Kept, Reference, Symbol, occurs_in};
pub use toolchain::{Clang, Flavour, Release, Toolchain, VersionSource};
