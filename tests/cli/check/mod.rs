//! Tests of `check` and `libs` on device links, host links, loads and kernel launches, with no toolchain installed.

mod device_links;
mod fixes;
mod gpu_support;
mod hip_launches;
mod hip_links;
mod host_links;
pub(crate) mod launches;
mod loads;
mod offload_links;
mod python;
mod recorded_links;
mod toolkits;
mod wrappers;
