//! Why the verdict on a device link cannot be certain. Its faults need the command, and are in `device_link/`.

use std::path::PathBuf;

use bstr::BString;

use crate::{InputError, Place, Reference};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Doubt {
    Program(BString),
    Option(BString),
    /// nvcc would compile this first.
    Source(PathBuf),

    NativeTarget,
    /// The linker may read what nvar cannot, or do what was not tried.
    Input(InputError),
    /// A library of the toolkit, which is not at hand.
    ToolkitLibrary(BString),
    Opaque(Place),
    /// What the PTX beside LTO code shows may not survive the optimiser.
    Optimiser,
    /// A kernel with a limit, and a function whose registers ptxas has yet to count.
    Registers {
        kernel: Box<Reference>,
        function: Box<Reference>,
    },
    /// Which copy of a weak function wins depends on such counts too.
    WeakCopies,
    /// This release is known to fail inside on some such copies.
    ReplacedCopy(Reference),
    NearSharedLimit(Reference),
    NearConstantLimit,
    /// This driver is absent and the inputs do not stand in for it, or its plan is none that nvar knows.
    NoPlan(BString),
    /// Code that the link takes and nvar does not read, by its label.
    PassedThrough(Option<Place>, BString),
    /// In a link by clang's new offload driver.
    OffloadedCuda(Place),
    /// See `DeviceLink::unsettled`.
    Folding,
}
