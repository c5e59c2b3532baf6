//! Runs the target that `NVAR_FUZZ_TARGET` names under libFuzzer.
#![no_main]

use std::sync::LazyLock;

use nvar_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("NVAR_FUZZ_TARGET").unwrap_or_default();
    Target::named(&name).expect("NVAR_FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| (TARGET.run)(data));
