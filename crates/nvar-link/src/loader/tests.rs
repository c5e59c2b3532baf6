//! Tests the loader's rules, as docs/reference/load.md states them.

use std::path::Path;

use nvar_gpu::compat::BinaryId;
use nvar_input::{FileSystem, MemoryFs, Unit};

use super::{Loader, LoaderEnv, Plugin, Process, Scope, unbound_symbols};
use crate::test_inputs::{library, x86_64};

/// Loads the first of the libraries, each of which is a path and a description for [`library`]. Then opens the plugins,
/// with `RTLD_GLOBAL` if the name starts with `+`.
fn load(libraries: &[(&str, &str)], library_path: &str, plugins: &[&str]) -> Process {
    let files =
        libraries.iter().fold(MemoryFs::default(), |files, (path, contents)| files.with(path, &library(contents)));
    let env = LoaderEnv { library_path: library_path.into(), ..LoaderEnv::default() };
    let (loader, root) = (Loader::new(&files, &env, None), Path::new(libraries[0].0));
    let root = Unit::of_file(root, files.read(root).unwrap()).unwrap();
    let mut process = loader.load(x86_64(), &[&root], &[]).unwrap();
    for name in plugins {
        let plugin = Plugin { name: name.trim_start_matches('+').into(), is_global: name.starts_with('+') };
        loader.open_plugin(&mut process, &plugin).unwrap();
    }
    process
}

fn paths(process: &Process, binaries: impl IntoIterator<Item = BinaryId>) -> String {
    Vec::from_iter(binaries.into_iter().map(|binary| process.binaries[binary].real_path.display().to_string()))
        .join(" ")
}

fn loaded(process: &Process) -> String {
    paths(process, process.binaries.indices().skip(1))
}

#[test]
fn the_library_path_comes_after_an_rpath_and_before_a_runpath() {
    for (root, library_path, expected) in [
        ("rpath=/own a.so", "/env", "/own/a.so"),
        ("runpath=/own a.so", "/env", "/env/a.so"),
        ("runpath=$ORIGIN/../own a.so", "", "/own/a.so"),
        ("a.so", "", "/usr/lib/a.so"),
    ] {
        let libraries = [("/bin/root", root), ("/own/a.so", ""), ("/env/a.so", ""), ("/usr/lib/a.so", "")];
        assert_eq!(loaded(&load(&libraries, library_path, &[])), expected, "{root}");
    }
}

#[test]
fn an_rpath_is_inherited_and_a_runpath_is_not() {
    let with = |root| load(&[("/root", root), ("/own/a.so", "b.so"), ("/own/b.so", "")], "", &[]);
    assert_eq!(loaded(&with("rpath=/own a.so")), "/own/a.so /own/b.so");
    assert_eq!(with("runpath=/own a.so").missing[&b"b.so"[..]].needed_by, [Path::new("/own/a.so")]);
}

#[test]
fn libraries_load_breadth_first_and_are_constructed_before_their_users() {
    let process = load(&[("/root", "a.so b.so"), ("/a.so", "c.so"), ("/b.so", "a.so"), ("/c.so", "")], "/", &[]);
    assert_eq!(loaded(&process), "/a.so /b.so /c.so");
    assert_eq!(paths(&process, process.order().constructors), "/c.so /a.so /b.so /root");
}

#[test]
fn a_plugin_sees_another_only_if_that_was_opened_earlier_and_is_global() {
    let unbound = |plugins: &[&str]| {
        let process = load(&[("/root", "host"), ("/a.so", "f"), ("/b.so", "-f -host")], "", plugins);
        let undefined = unbound_symbols(&Scope::new(&process).unwrap(), |_| false).unwrap();
        Vec::from_iter(undefined.iter().map(|each| each.symbol.to_string()))
    };
    assert_eq!(unbound(&["+/a.so", "/b.so"]), [""; 0]);
    assert_eq!(unbound(&["/a.so", "/b.so"]), ["f"]);
    assert_eq!(unbound(&["/b.so", "+/a.so"]), ["f"]);
}

/// With this many binaries, the lookup goes through one index of all exports.
#[test]
fn the_first_definition_in_the_lookup_scope_preempts_the_others() {
    let names = Vec::from_iter((0..40).map(|number| format!("/lib{number}.so")));
    let root = names.join(" ");
    let mut libraries = vec![("/root", &*root)];
    libraries.extend(names.iter().enumerate().map(|(number, name)| (&**name, if number < 7 { "g" } else { "f" })));
    let process = load(&libraries, "", &[]);
    let scope = Scope::new(&process).unwrap();
    for (name, expected) in [("f", "/lib7.so"), ("g", "/lib0.so"), ("h", "")] {
        let definers = scope.definers(name.as_bytes(), None).unwrap();
        assert_eq!(paths(&process, scope.order.first_definer(BinaryId::ROOT, &definers, |_| true)), expected);
    }
}
