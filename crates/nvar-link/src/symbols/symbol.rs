//! A symbol's name, and what that alone tells.

use std::borrow::Borrow;
use std::fmt;

use bstr::BStr;
use nvar_formats::cuda::ModuleSymbol;

use super::supplied;

/// A symbol's name as it is spelled in the file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Symbol(Box<[u8]>);

impl Symbol {
    pub fn new(name: &[u8]) -> Self {
        Self(name.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_module_symbol(&self) -> Option<ModuleSymbol> {
        ModuleSymbol::parse(&self.0)
    }

    /// Whether a HIP device link is what defines it.
    pub fn is_of_hip_device_link(&self) -> bool {
        nvar_formats::hip::is_device_link_symbol(&self.0)
    }

    /// Whether it ties device code to its device link, in CUDA or in HIP.
    pub fn is_of_registration(&self) -> bool {
        self.as_module_symbol().is_some() || self.is_of_hip_device_link()
    }

    /// Whether `libcudadevrt.a` has names like this.
    pub fn is_of_device_runtime(&self) -> bool {
        supplied::by_device_runtime(&self.0)
    }

    /// The GPU runtime that a name such as `cudaMalloc` belongs to, as `-l` takes it.
    pub fn runtime_library(&self) -> Option<&'static str> {
        supplied::runtime_library(&self.0)
    }
}

impl Borrow<[u8]> for Symbol {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BStr::new(&self.0).fmt(f)
    }
}
