//! Comparisons of nvar with the real compilers, linkers and loader. All are ignored by default, because they install
//! their toolchains.

mod binutils;
mod builds;
mod causes;
mod device_archives;
mod hip_links;
mod host_links;
mod launches;
mod loader;
mod logs;
mod nvlink;
mod offload_links;
mod repackaging;
mod rewritten_files;
mod verdicts;
