//! Tests of what nvar says in SCRAM's release areas. `areas` assembles them from the fixtures, and `builds` builds them with
//! the real toolchains.
#![cfg(target_arch = "x86_64")]

mod areas;
mod builds;
