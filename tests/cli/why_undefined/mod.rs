//! Tests of `why-undefined`.

mod device_symbols;
mod host_symbols;
