//! What inputs define and need, and how the linkers and the loader resolve them.
//!
//! Knows no byte layout and no wording. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

mod archive_members;
mod breadth;
mod by_path;
mod bytes;
mod call_chains;
mod closure;
mod command;
mod device;
mod device_archive;
mod device_link;
mod device_linker;
mod files;
mod hip_link;
mod host;
mod host_link;
mod images;
mod launch;
mod loader;
mod mentions;
mod modules;
mod nvlink;
mod opened;
mod outcome;
mod parallel;
mod patterns;
mod place;
mod resolve;
mod search;
pub mod serving;
mod supplied;
mod symbol;
mod unit;
mod unwritten;

pub use archive_members::{ArchiveMember, Origin, archive_members};
pub use breadth::Breadth;
pub use bytes::{Backing, Bytes};
pub use closure::reached;
pub use command::host::OutputKind;
pub use command::{
    ArgumentId, Command, DEVICE_RUNTIME, Edit, Rejection, TargetFault, Tool, most_words_in, split_words,
};
pub use device::{Dependencies, Dependency, Library, PLAIN_LAYERS, Unseen, dependencies, further_libraries};
pub use device_archive::{HostObject, device_archive};
pub use device_link::{
    Clash, ClashKind, DeviceLink, Doubt, Fault, Input, Kept, LibrarySearch, Lost, RegisteredModule, Share, Toolchain,
    Warning,
};
pub use device_linker::DeviceLinker;
pub use files::{
    Entry, FileId, FileSystem, SAMPLE_OBJECT, System, Variables, as_path, as_word, folder_of, library_file_names,
};
pub use hip_link::{Clang, HipSimulator, Unreached};
pub(crate) use host_link::Obstacle;
pub use host_link::{Flavour, HostDoubt, HostFault, HostLink, HostSimulator, PassedOver, Reason, Shelf};
pub use launch::{
    Absence, Affected, Coverage, Diversion, Hardware, Harm, HipFault, ImageFault, Launch, LaunchDoubt, LaunchFault,
    LinkName, Mix, Remedies, Remedy, Repeats, Runtime, Stale, Trouble,
};
pub use loader::{Plugin, Site};
pub use nvlink::{Release, Simulator, VersionSource};
pub use opened::Opened;
pub use outcome::{BlindSpot, DeviceNeed, HostNeed, MissingLibrary, MissingVersion, Outcome, Reference, Stage};
pub use parallel::{consume_in_order, map_in_order, try_map_in_order, try_map_sized};
pub use patterns::occurs_in;
pub use place::{AtPlace, InputError, Place};
pub use resolve::{Sides, load, load_plugins, resolve};
pub use search::{Area, DeviceDefinition, Exporter, Found, HostDefinition, ModuleHolder, SearchPath, Source, search};
pub use supplied::is_nvidia_library;
pub use symbol::Symbol;
pub use unit::Role;
pub use unwritten::archive_stand_in;
