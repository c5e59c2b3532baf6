//! Chooses the allocator, and fits it and the threads to a limit on the address space.

use rustix::process::{Resource, getrlimit};
use rusty_alloc::options;
use rusty_alloc_api::RustyAlloc;

/// musl's own allocator has one lock for all threads, and returns pages to the kernel so eagerly that a large job takes
/// three times as long.
#[global_allocator]
static ALLOCATOR: RustyAlloc = RustyAlloc;

/// Applies the limit of `ulimit -v`. This must precede the first allocation, at which the allocator would reserve 1 GiB of
/// addresses that the mapped files may need.
pub(crate) fn fit_to_address_limit() {
    let Some(limit) = getrlimit(Resource::As).current else { return };
    if let Some(option) = options::OPTION_NAMES.iter().position(|&name| name == "disallow_arena_alloc") {
        options::set(option, 1);
    }
    nvar_input::fit_threads_to(limit);
}
