//! Which copy of the CUDA runtime a binary uses.

use std::path::PathBuf;

use nvar_formats::cuda::DeviceCode;
use nvar_gpu::Runtime;
use nvar_gpu::compat::{Binaries, is_state, kernels};
use nvar_input::as_path;

use super::symbols::Symbols;
use crate::loader::Order;

/// A binary with CUDA code calls at least one of these, unless it has device functions only.
const REGISTRATION_CALLS: [&str; 4] =
    ["__cudaRegisterFunction", "__cudaRegisterVar", "__cudaRegisterManagedVar", "__cudaRegisterFatBinary"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum RuntimeCopy {
    /// In this binary.
    Static(usize),
    Shared(PathBuf),
}

impl RuntimeCopy {
    pub(super) fn describe(&self) -> Runtime {
        match self {
            Self::Static(_) => Runtime::Static,
            Self::Shared(path) => Runtime::Shared(path.clone()),
        }
    }
}

/// `None` for a binary that needs none, or if it is left to whatever loads the binary.
pub(super) fn used_by(binary: usize, binaries: &Binaries, symbols: &Symbols, order: &Order) -> Option<RuntimeCopy> {
    if !binaries.with_code.contains(&binary) {
        return None;
    }
    let mut calls = REGISTRATION_CALLS.iter().map(|name| name.as_bytes());
    let Some(name) = calls.find(|name| symbols.looks_up(binary, name)) else {
        return needs_runtime(binary, binaries).then_some(RuntimeCopy::Static(binary));
    };
    Some(match symbols.bind(order, binary, name) {
        Some(provider) if binaries.with_code.contains(&provider) => RuntimeCopy::Static(provider),
        Some(provider) => RuntimeCopy::Shared(binaries.paths[provider].to_owned()),
        // The shared runtime's symbols have its name as their version.
        None => RuntimeCopy::Shared(as_path(symbols.version(binary, name)?).to_owned()),
    })
}

/// A module of device functions alone registers nothing.
fn needs_runtime(binary: usize, binaries: &Binaries) -> bool {
    let registers = |code: &DeviceCode| kernels(code).next().is_some() || code.symbols.iter().any(is_state);
    binaries
        .links
        .iter()
        .map(|link| link.binary)
        .chain(binaries.non_rdc.iter().map(|non_rdc| non_rdc.binary))
        .any(|each| each == binary)
        || binaries.modules[binaries.modules_of[binary].clone()]
            .iter()
            .any(|module| module.has_constructor && module.sample().is_none_or(registers))
}
