//! The directories in which glibc's loader looks.

use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use nvar_formats::Machine;
use nvar_input::{FileSystem, as_path};

/// Expands one element of a search path. An empty one is the working directory.
/// `$LIB` and `$PLATFORM` are built into the loader, so each likely value is given.
pub(crate) fn expand_directory(element: &[u8], origin: &Path, machine: Machine) -> Vec<PathBuf> {
    let multiarch = format!("lib/{machine}-linux-gnu");
    let platform = machine.to_string();
    let variables: [(&str, &[&[u8]]); 3] = [
        ("LIB", &[multiarch.as_bytes(), b"lib64", b"lib"]),
        ("PLATFORM", &[platform.as_bytes(), b"haswell"]),
        ("ORIGIN", &[origin.as_os_str().as_encoded_bytes()]),
    ];
    let mut expanded = vec![if element.is_empty() { b".".to_vec() } else { element.to_vec() }];
    for (name, values) in variables {
        let substitute = |text: &Vec<u8>| {
            let plain = text.replace(format!("${{{name}}}"), format!("${name}"));
            values.iter().map(move |value| plain.replace(format!("${name}"), value))
        };
        expanded = expanded.iter().flat_map(substitute).collect();
        expanded.dedup();
    }
    expanded.iter().map(|directory| as_path(directory).to_owned()).collect()
}

/// The directories built into the loaders of Debian and of Red Hat.
pub(super) fn system(machine: Machine) -> Vec<PathBuf> {
    let multiarch = format!("lib/{machine}-linux-gnu");
    let below_both = |lib: &str| [Path::new("/").join(lib), Path::new("/usr").join(lib)];
    [&multiarch, "lib64", "lib"].into_iter().flat_map(below_both).collect()
}

/// The path of glibc's loader, which the processor's ABI fixes.
pub(super) fn usual_interpreter(machine: Machine) -> &'static Path {
    Path::new(match machine.to_string().as_str() {
        "x86_64" => "/lib64/ld-linux-x86-64.so.2",
        "aarch64" => "/lib/ld-linux-aarch64.so.1",
        _ => "/lib64/ld64.so.2",
    })
}

/// Folds `a/b/../c` into `a/c` for people to read, unless a link makes that another directory.
pub(super) fn tidy(files: &dyn FileSystem, directory: PathBuf) -> PathBuf {
    if !directory.components().any(|part| part == Component::ParentDir) {
        return directory;
    }
    let mut short = PathBuf::new();
    for part in directory.components() {
        if part == Component::ParentDir && short.file_name().is_some() {
            short.pop();
        } else {
            short.push(part);
        }
    }
    match (files.real_path(&directory), files.real_path(&short)) {
        (Ok(real), Ok(same)) if real == same => short,
        _ => directory,
    }
}
