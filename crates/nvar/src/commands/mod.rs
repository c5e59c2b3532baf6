pub(crate) mod ar;
pub(crate) mod check;
pub(crate) mod extract;
pub(crate) mod libs;
pub(crate) mod objcopy;
pub(crate) mod ranlib;
pub(crate) mod why_undefined;
