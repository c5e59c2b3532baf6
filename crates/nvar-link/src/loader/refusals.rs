//! What keeps the kernel from starting a process, or glibc from taking a binary that it has found.
//!
//! Distributions backport these checks, so the loader's own messages tell which of them it has, and its version does not.

use bstr::ByteSlice;
use nvar_input::{InputError, path_bytes};

use super::{Binary, LoadFailure, Loader, Process};

/// glibc has this tunable from 2.41, in which `dlopen` stopped making the stack executable.
const STACK_TUNABLE: &str = "glibc.rtld.execstack";

impl Loader<'_> {
    pub fn add_refusals(&self, process: &mut Process) -> Result<(), InputError> {
        let is_real = process.binaries.first().is_some_and(|first| !first.unit.bytes.is_stub());
        if let Some(interpreter) = process.interpreter.clone().filter(|_| is_real)
            && self.files.identity(&self.loader_env.follow(self.files, &self.loader_env.rooted(&interpreter))).is_err()
        {
            process.miss(path_bytes(&interpreter).into(), 0, Vec::new(), LoadFailure::NoInterpreter);
        }
        for position in 0..process.binaries.len() {
            let unit = &process.binaries[position].unit;
            let binary = unit.dynamic()?;
            let versions = binary.needed_versions();
            let is_unversioned = binary.has_packed_relocations()
                && versions.iter().any(|need| need.library.starts_with(b"libc.so."))
                && versions.iter().all(|need| need.version != "GLIBC_ABI_DT_RELR");
            if is_unversioned && self.refuses_unversioned_relr(process) {
                let file = unit.location.file.clone();
                process.miss(
                    path_bytes(&file).into(),
                    position,
                    Vec::new(),
                    LoadFailure::UnversionedRelr(file.clone()),
                );
            }
        }
        for position in self.refused_for_stack(process)? {
            let binary = &process.binaries[position];
            let (file, user) = (binary.unit.location.file.clone(), binary.loaded_by.unwrap_or(position));
            process.miss(path_bytes(&file).into(), user, Vec::new(), LoadFailure::ExecutableStack(file.clone()));
        }
        Ok(())
    }

    /// A loader with the check has its message. One from before DT_RELR leaves those relocations undone, and crashes.
    fn refuses_unversioned_relr(&self, process: &Process) -> bool {
        let defines_it = |binary: &Binary| {
            binary.unit.dynamic().is_ok_and(|table| table.defined_versions().contains(&"GLIBC_ABI_DT_RELR".into()))
        };
        self.interpreter_of(process).is_some_and(|loader| {
            loader.contains_str("DT_RELR without GLIBC_ABI_DT_RELR") || !process.binaries.iter().any(defines_it)
        })
    }

    /// Returns the positions of the binaries that need an executable stack and will not get one.
    fn refused_for_stack(&self, process: &Process) -> Result<Vec<usize>, InputError> {
        let mut needing = Vec::new();
        for (position, binary) in process.binaries.iter().enumerate() {
            if !binary.unit.bytes.is_stub() && binary.unit.dynamic()?.needs_executable_stack() {
                needing.push(position);
            }
        }
        let Some(&first) = needing.first() else { return Ok(needing) };
        let Some(loader) = self.interpreter_of(process).filter(|loader| loader.contains_str(STACK_TUNABLE)) else {
            return Ok(Vec::new());
        };
        let is_executable = match self.loader_env.tunable(STACK_TUNABLE) {
            Some(0) => false,
            Some(2) if loader.contains_str("executable stack as tunable requires") => true,
            _ => process.loaded_at_start.is_none_or(|count| first < count),
        };
        Ok(if is_executable { Vec::new() } else { needing })
    }
}
