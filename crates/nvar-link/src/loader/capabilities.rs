//! The subdirectories that glibc's loader tries before a directory itself, by what the processor can do.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nvar_formats::Machine;
use nvar_input::FileSystem;

/// The best level comes first.
pub(super) const LEVELS: [&str; 5] = ["x86-64-v4", "x86-64-v3", "x86-64-v2", "power10", "power9"];

/// Gives the subdirectories of `glibc-hwcaps` that exist: those that this processor can run, and then the others. The
/// binary may be meant for another processor, so the others are a last resort.
pub(super) fn levels(files: &dyn FileSystem, directory: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let top = directory.join("glibc-hwcaps");
    if files.identity(&top).is_err() {
        return Default::default();
    }
    let (own, others): (Vec<_>, Vec<_>) = LEVELS.into_iter().partition(|level| runs_here(level));
    (own.iter().map(|level| top.join(level)).collect(), others.iter().rev().map(|level| top.join(level)).collect())
}

#[cfg(target_arch = "x86_64")]
fn runs_here(level: &str) -> bool {
    match level {
        "x86-64-v4" => is_x86_feature_detected!("avx512vl"),
        "x86-64-v3" => is_x86_feature_detected!("avx2"),
        "x86-64-v2" => is_x86_feature_detected!("sse4.2"),
        _ => false,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn runs_here(level: &str) -> bool {
    level == "power9" && cfg!(target_arch = "powerpc64")
}

/// Gives those of the subdirectories that exist which glibc up to 2.36 tries on every processor of a kind.
pub(super) fn legacy(files: &dyn FileSystem, directory: &Path, machine: Machine) -> Vec<PathBuf> {
    let names = [format!("tls/{machine}"), "tls".to_owned(), machine.to_string()];
    names.iter().map(|name| directory.join(name)).filter(|path| files.identity(path).is_ok()).collect()
}

/// The loaders that tell of these subdirectories in their help, and those from before `glibc-hwcaps`, try them.
pub(super) fn tries_legacy(loader: &[u8]) -> bool {
    loader.contains_str("Legacy HWCAP subdirectories") || !loader.contains_str("glibc-hwcaps")
}
