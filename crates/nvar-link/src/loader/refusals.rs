//! The cases in which Linux refuses to start a program, or glibc refuses a binary that it has found.
//!
//! Several of these rules, and one rule of the search, depend on the build of glibc. nvar tells builds apart by the
//! messages that `ld.so` contains, and all such tests are in this file. It cannot ask the loader, because the loader of
//! a sysroot may be for another machine and cannot be run. Nor would a version number do, since distributions backport
//! the checks.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nvar_formats::Machine;
use nvar_gpu::compat::BinaryId;
use nvar_input::{Bytes, InputError, Role, path_bytes};

use super::{Binary, LoadFailure, Loader, Process};

/// glibc has this tunable from 2.41, the release in which `dlopen` stopped making the stack executable.
const STACK_TUNABLE: &str = "glibc.rtld.execstack";
const RELR_VERSION: &str = "GLIBC_ABI_DT_RELR";

impl Process {
    fn requiring_executable_stack(&self) -> Result<Vec<BinaryId>, InputError> {
        let mut requiring = Vec::new();
        for (id, binary) in self.binaries.iter_enumerated() {
            if !binary.unit.bytes.is_stub() && binary.unit.dynamic()?.needs_executable_stack() {
                requiring.push(id);
            }
        }
        Ok(requiring)
    }

    /// Returns the libraries that glibc 2.41 would refuse for their stack, whichever glibc is here. A process that starts
    /// with a shared library stands for one that opens it.
    pub fn opened_with_executable_stack(&self) -> Result<Vec<PathBuf>, InputError> {
        let requiring = self.requiring_executable_stack()?;
        let is_opened = |&first: &BinaryId| {
            self.binaries[BinaryId::ROOT].unit.role != Role::Program
                || self.first_plugin.is_some_and(|plugin| first >= plugin)
        };
        let opened = requiring.iter().filter(|_| requiring.first().is_some_and(is_opened));
        Ok(opened.map(|&id| self.binaries[id].unit.location.file.clone()).collect())
    }
}

impl Loader<'_> {
    /// Records the files that are refused as missing. Call it after the last plugin is opened.
    pub fn add_refusals(&self, process: &mut Process) -> Result<(), InputError> {
        if process.binaries.first().is_some_and(|first| !first.unit.bytes.is_stub())
            && let Some(interpreter) = process.interpreter.clone()
            && self.files.identity(&self.env.resolve(self.files, &interpreter)).is_err()
        {
            let name = path_bytes(&interpreter).into();
            process.add_missing(name, BinaryId::ROOT, Vec::new(), LoadFailure::NoInterpreter);
        }
        for id in process.binaries.indices() {
            let unit = &process.binaries[id].unit;
            let dynamic = unit.dynamic()?;
            let versions = dynamic.needed_versions();
            let is_unversioned = dynamic.has_packed_relocations()
                && versions.iter().any(|required| required.library.starts_with(b"libc.so."))
                && versions.iter().all(|required| required.version != RELR_VERSION);
            if is_unversioned && self.refuses_unversioned_relr(process) {
                let file = unit.location.file.clone();
                let failure = LoadFailure::UnversionedRelr(file.clone());
                process.add_missing(path_bytes(&file).into(), id, Vec::new(), failure);
            }
        }
        for id in self.refused_for_stack(process)? {
            let binary = &process.binaries[id];
            let (file, user) = (binary.unit.location.file.clone(), binary.loaded_by.unwrap_or(id));
            process.add_missing(path_bytes(&file).into(), user, Vec::new(), LoadFailure::ExecutableStack(file.clone()));
        }
        Ok(())
    }

    /// A loader that checks for the version contains the message. A loader from before DT_RELR does not apply those
    /// relocations, and the program crashes.
    fn refuses_unversioned_relr(&self, process: &Process) -> bool {
        let defines_version = |binary: &Binary| {
            binary.unit.dynamic().is_ok_and(|dynamic| dynamic.defined_versions().contains(&RELR_VERSION.into()))
        };
        self.read_interpreter(process).is_some_and(|loader| {
            loader.contains_str("DT_RELR without GLIBC_ABI_DT_RELR") || !process.binaries.iter().any(defines_version)
        })
    }

    /// Returns the binaries that require an executable stack and will not get one.
    fn refused_for_stack(&self, process: &Process) -> Result<Vec<BinaryId>, InputError> {
        let requiring = process.requiring_executable_stack()?;
        let Some(&first) = requiring.first() else { return Ok(requiring) };
        let Some(loader) = self.read_interpreter(process).filter(|loader| loader.contains_str(STACK_TUNABLE)) else {
            return Ok(Vec::new());
        };
        let is_executable = match self.env.tunable(STACK_TUNABLE) {
            Some(0) => false,
            Some(2) if loader.contains_str("executable stack as tunable requires") => true,
            _ => process.first_plugin.is_none_or(|first_plugin| first < first_plugin),
        };
        Ok(if is_executable { Vec::new() } else { requiring })
    }

    /// Whether the loader aborts when it binds a versioned reference to a library without `.gnu.version`. Only the
    /// builds that contain the text of that assertion do.
    pub fn asserts_versions(&self, machine: Machine) -> bool {
        let has_text = |binary: &Binary| binary.unit.bytes.contains_str("_dl_name_match_p (version->filename, map)");
        self.load(machine, &[], &["libc.so.6"]).is_ok_and(|process| process.binaries.iter().any(has_text))
    }

    /// Whether the loader searches subdirectories such as `tls`. It does if its `--help` lists them, or if it is older
    /// than `glibc-hwcaps`.
    pub(super) fn tries_legacy_subdirectories(&self, process: &Process) -> bool {
        self.read_interpreter(process).is_some_and(|loader| {
            loader.contains_str("Legacy HWCAP subdirectories") || !loader.contains_str("glibc-hwcaps")
        })
    }

    /// Reads the process's `ld.so`. Without a PT_INTERP, it is at the path that the machine's ABI prescribes.
    fn read_interpreter(&self, process: &Process) -> Option<Bytes> {
        let usual = match process.machine.to_string().as_str() {
            "x86_64" => "/lib64/ld-linux-x86-64.so.2",
            "aarch64" => "/lib/ld-linux-aarch64.so.1",
            _ => "/lib64/ld64.so.2",
        };
        let path = process.interpreter.as_deref().unwrap_or(Path::new(usual));
        self.files.read(&self.env.resolve(self.files, path)).ok()
    }
}
