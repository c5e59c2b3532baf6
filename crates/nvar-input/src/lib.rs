//! What all of nvar's commands share: file systems, wheels, input files and archive members, symbols, response files, threads,
//! and the reasons why an input is unusable or a verdict is unknown.
//!
//! This crate is internal to nvar: no item in it is a stable interface.
#![doc(hidden)]

mod bytes;
pub mod conventions;
mod demangle;
mod error;
mod file;
mod file_system;
mod graph;
pub mod known_libraries;
mod library_path;
mod linker;
mod location;
mod memo;
mod memory_fs;
mod packages;
mod parallel;
mod paths;
mod patterns;
mod response_files;
pub mod supplied;
mod symbol;
mod tree;
mod unit;
mod unknown;
mod wheel;
mod wheel_fs;

pub use bytes::{Backing, Bytes, CacheKey, FileCache, Imports, Stub, StubMember};
pub use demangle::{NameParts, StringAbi, SymbolFilter, demangle, qualified_name};
pub use error::{AtLocation, InputCause, InputError};
pub use file::{ArchiveMember, InputFile, Origin, archive_stub};
pub use file_system::{CachedFs, DirectoryEntry, FileId, FileSystem, SAMPLE_OBJECT, System, Variables};
pub use graph::{CallChains, longest_of, reached};
pub use library_path::{Directories, LibraryPath, library_file_names};
pub use linker::Flavour;
pub use location::{HIP_DEVICE_LINK, Location, NVCC_DEVICE_LINK, OFFLOAD_LINK, OWN_OBJECTS, OWN_SOURCES};
pub use memo::Memo;
pub use memory_fs::MemoryFs;
pub use packages::{Package, Packages, RecordedHash};
pub use parallel::{
    consume_if_large, consume_in_order, fit_threads_to, map_if_large, map_in_order, try_map_in_order, try_map_sized,
};
pub use paths::{as_path, directory_of, has_ending, join_lexically, path_bytes};
pub use patterns::{Patterns, occurs_in};
pub use response_files::{Dialect, ResponseFileError, ResponseFiles, max_args_in, shell_items, split_list};
pub use symbol::{Kept, Reference, Symbol, UndefinedDeviceSymbol, UndefinedHostSymbol};
pub use tree::{
    TEMPORARY_PREFIX, Tree, TreeFile, TreeKind, TreeRole, is_history_directory, is_named_like_data,
    is_named_like_library,
};
pub use unit::{Role, Unit, is_foreign_elf, linked_role};
pub use unknown::Unknown;
pub use wheel::{Replacement, Wheel};
pub use wheel_fs::WheelFs;
