//! The fuzz targets. Each passes its input to a parser and to the code that uses the result, on a file system in memory.
//!
//! An error is an acceptable outcome. A panic is a bug, and so is a broken invariant, such as sizes that do not add up.

mod binaries;
mod jobs;
mod mutation;
mod names;
mod packages;
mod seeds;
mod texts;

pub use mutation::Mutator;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Returns the valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 23] = [
    Target { name: "fatbin", run: binaries::fatbin, seeds: seeds::fatbins },
    Target { name: "cubin", run: binaries::cubin, seeds: seeds::cubins },
    Target { name: "ptx", run: binaries::ptx, seeds: seeds::ptx },
    Target { name: "bundle", run: binaries::bundle, seeds: seeds::bundles },
    Target { name: "record", run: binaries::bundle, seeds: seeds::prune_records },
    Target { name: "bitcode", run: binaries::bitcode, seeds: seeds::bitcode },
    Target { name: "elf", run: binaries::elf, seeds: seeds::elf_files },
    Target { name: "gcc", run: binaries::gcc_offload, seeds: seeds::gcc_offload_code },
    Target { name: "archive", run: binaries::archive, seeds: seeds::archives },
    Target { name: "windows", run: binaries::windows, seeds: seeds::windows_files },
    Target { name: "data", run: binaries::plain_data, seeds: seeds::plain_data },
    Target { name: "wheel", run: packages::wheel, seeds: seeds::wheels },
    Target { name: "python", run: packages::python, seeds: seeds::python_files },
    Target { name: "gpus", run: packages::gpu_names, seeds: seeds::gpu_lists },
    Target { name: "script", run: texts::script, seeds: seeds::scripts },
    Target { name: "command", run: texts::command, seeds: seeds::commands },
    Target { name: "log", run: texts::log, seeds: seeds::logs },
    Target { name: "manifest", run: texts::manifest, seeds: seeds::manifests },
    Target { name: "build", run: texts::build, seeds: seeds::build_files },
    Target { name: "commands", run: texts::command_list, seeds: seeds::command_lists },
    Target { name: "history", run: texts::history, seeds: seeds::histories },
    Target { name: "scram", run: texts::scram_build_file, seeds: seeds::scram_build_files },
    Target { name: "demangle", run: names::demangle, seeds: seeds::mangled_names },
];

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}
