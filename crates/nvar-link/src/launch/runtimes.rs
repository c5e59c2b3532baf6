//! Which copy of the CUDA runtime a binary uses, and what comes of a device link that spans two.

use std::path::PathBuf;

use nvar_formats::cuda::{CudaVersion, DeviceCode};

use super::binaries::Binaries;
use super::code::{Code, kernels};
use super::symbols::Symbols;
use super::variables::is_state;
use super::{Runtime, Started};
use crate::as_path;
use crate::loader::Order;

/// A binary with CUDA code calls at least one of these, unless it has device functions only.
const REGISTRATION_CALLS: [&str; 4] =
    ["__cudaRegisterFunction", "__cudaRegisterVar", "__cudaRegisterManagedVar", "__cudaRegisterFatBinary"];
/// From this version on, a runtime can launch from an image that another has registered. A static one
/// can only if that is a static one of the same release.
const FIRST_TO_SHARE: u32 = 13;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum RuntimeCopy {
    /// In this binary.
    Static(usize),
    Shared(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mix {
    Works,
    Fails,
    Hangs,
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
        .chain(binaries.whole.iter().map(|whole| whole.binary))
        .any(|each| each == binary)
        || binaries.modules[binaries.modules_of[binary].clone()]
            .iter()
            .any(|module| module.has_constructor && module.sample().is_none_or(registers))
}

impl Started<'_, '_> {
    /// A static runtime is taken to be of the toolkit that compiled `code`, which is beside it.
    pub(super) fn runtime_major(&self, binary: usize, code: Option<&Code>) -> Option<u32> {
        let by_name = |path: &PathBuf| path.file_name()?.to_str()?.split_once(".so.")?.1.parse::<CudaVersion>().ok();
        let named = if let RuntimeCopy::Shared(path) = self.runtimes[binary].as_ref()? { by_name(path) } else { None };
        named.or_else(|| code?.toolkit()).map(|version| version.major)
    }

    /// An older runtime enters a module's kernels with the image, whichever runtime has that.
    pub(super) fn keeps_own_kernels(&self, module: usize) -> bool {
        let module = &self.binaries.modules[module];
        self.runtime_major(module.binary, module.code.as_ref()) >= Some(FIRST_TO_SHARE)
    }

    /// An image belongs to its device link's runtime. `None` if `user`, which launches a module's kernel, has the same.
    pub(super) fn mix(&self, user: usize, module: usize, link: usize) -> Option<Mix> {
        let (module, link) = (&self.binaries.modules[module], &self.binaries.links[link]);
        let (own, of_link) = (self.runtimes[user].as_ref()?, self.runtimes[link.binary].as_ref()?);
        if own == of_link {
            return None;
        }
        let toolkits = [&module.code, &link.code].map(|code| code.as_ref()?.toolkit());
        let major = self.runtime_major(user, module.code.as_ref()).or(toolkits[1].map(|version| version.major));
        Some(match (own, of_link) {
            _ if major.is_some_and(|major| major < FIRST_TO_SHARE) => Mix::Fails,
            (RuntimeCopy::Static(_), RuntimeCopy::Shared(_)) => Mix::Hangs,
            (RuntimeCopy::Static(_), _) if matches!(toolkits, [Some(own), Some(of_link)] if own != of_link) => {
                Mix::Hangs
            }
            _ => Mix::Works,
        })
    }
}
