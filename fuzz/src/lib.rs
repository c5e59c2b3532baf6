//! The fuzz targets. Each hands its input to a parser and to all that uses the result, with files in memory alone.
//!
//! An error is a fine outcome. A panic is a fault, and so is a broken promise, such as sizes that do not add up.

mod binaries;
mod jobs;
mod mutation;
mod names;
mod seeds;
mod texts;

pub use mutation::Mutator;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 14] = [
    Target { name: "fatbin", run: binaries::fatbin, seeds: seeds::fatbins },
    Target { name: "cubin", run: binaries::cubin, seeds: seeds::cubins },
    Target { name: "ptx", run: binaries::ptx, seeds: seeds::ptx },
    Target { name: "bundle", run: binaries::bundle, seeds: seeds::bundles },
    Target { name: "record", run: binaries::bundle, seeds: seeds::prune_records },
    Target { name: "bitcode", run: binaries::bitcode, seeds: seeds::bitcode },
    Target { name: "elf", run: binaries::elf, seeds: seeds::elf_files },
    Target { name: "archive", run: binaries::archive, seeds: seeds::archives },
    Target { name: "script", run: texts::script, seeds: seeds::scripts },
    Target { name: "command", run: texts::command, seeds: seeds::commands },
    Target { name: "log", run: texts::log, seeds: seeds::logs },
    Target { name: "manifest", run: texts::manifest, seeds: seeds::manifests },
    Target { name: "build", run: texts::build, seeds: seeds::build_files },
    Target { name: "demangle", run: names::demangle, seeds: seeds::mangled_names },
];

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}
