//! The symbols of device code, in one form for cubins and PTX.

use bstr::BString;

#[derive(Debug, Clone)]
pub struct DeviceSymbol {
    pub name: BString,
    pub kind: DeviceSymbolKind,
    pub linkage: Linkage,
    /// What its body or initialiser names, as positions in the same list.
    pub uses: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceSymbolKind {
    Kernel,
    Function,
    Variable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    /// Defined for other modules too, strongly or weakly.
    Exported,
    /// Private to the module, or in need of no definition, as `extern __shared__ T a[]` is.
    Local,
    Undefined,
}
