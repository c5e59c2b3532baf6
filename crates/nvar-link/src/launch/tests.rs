//! Tests the rules of registration. `testdata/launches/scenarios` has the sources of these programs, and records what
//! a GPU did with each.

use std::path::Path;

use nvar_formats::cuda::Target;
use nvar_gpu::{Certainty, Hardware, ImageError, LaunchError, LaunchFix, LaunchProblem, MixOutcome};
use nvar_input::{FileSystem, MemoryFs, Unit};

use super::{LaunchSimulator, simulate};
use crate::test_inputs::x86_64;
use crate::{Loader, LoaderEnv, Plugin, Scope};

macro_rules! scenario {
    ($directory:literal: $($name:literal)*) => {
        MemoryFs::default()
            .with("libcudart.so.12", include_bytes!("../../../../testdata/fixtures/scenarios/libcudart.so.12"))
            $(.with($name, include_bytes!(concat!("../../../../testdata/fixtures/scenarios/", $directory, "/", $name))))*
    };
}

/// Returns the certain failures on an H100, after `prog` has opened the plugins.
fn failures(files: &MemoryFs, plugins: &[&str]) -> Vec<LaunchProblem> {
    let env = LoaderEnv { library_path: "/".into(), ..LoaderEnv::default() };
    let (loader, program) = (Loader::new(files, &env, None), Path::new("/prog"));
    let program = Unit::of_file(program, files.read(program).unwrap()).unwrap();
    let mut process = loader.load(x86_64(), &[&program], &[]).unwrap();
    for name in plugins {
        loader.open_plugin(&mut process, &Plugin { name: name.into(), is_global: false }).unwrap();
    }
    let simulator = LaunchSimulator::new(Hardware::with_gpus(&[Target::plain(90).into()]));
    let mut launch = simulate(&Scope::new(&process).unwrap(), None, Some(&simulator)).unwrap();
    assert!(launch.unknowns.is_empty());
    launch.problems.retain(|problem| problem.certainty == Certainty::Certain);
    launch.problems
}

/// Returns the binary whose device link never registers, and the first fix.
fn unregistered(failures: &[LaunchProblem]) -> (&str, &LaunchFix) {
    let [LaunchProblem { error: LaunchError::Unregistered { link, .. }, fixes, .. }] = failures else {
        panic!("expected one unregistered device link");
    };
    (link.binary.file_name().unwrap().to_str().unwrap(), &fixes.choices[0])
}

#[test]
fn a_module_calls_the_first_device_link_that_covers_it() {
    assert!(failures(&scenario!("two-links-left-base": "prog" "libleft.so" "libbase.so"), &[]).is_empty());
    let failures = failures(&scenario!("two-links-base-left": "prog" "libleft.so" "libbase.so"), &[]);
    assert!(matches!(unregistered(&failures), ("libleft.so", LaunchFix::LinkFirst { .. })));
}

#[test]
fn siblings_that_share_a_module_need_one_final_device_link() {
    let with_final = scenario!("siblings-with-final": "prog" "libleft.so" "libright.so" "libbase.so" "libfinal.so");
    assert!(failures(&with_final, &[]).is_empty());
    let failures = failures(&scenario!("siblings": "prog" "libleft.so" "libright.so" "libbase.so"), &[]);
    assert!(matches!(unregistered(&failures), ("libright.so", LaunchFix::FinalLink { .. })));
}

#[test]
fn a_constructor_runs_only_when_its_library_is_first_opened() {
    let files = scenario!("plugins": "prog" "libleft.so" "libbase.so");
    assert!(failures(&files, &["/libleft.so", "/libbase.so"]).is_empty());
    let failures = failures(&files, &["/libbase.so", "/libleft.so"]);
    assert!(matches!(unregistered(&failures), ("libleft.so", LaunchFix::OpenFirst(_))));
}

#[test]
fn copies_of_a_module_work_if_their_symbols_are_hidden() {
    assert!(failures(&scenario!("copies-hidden": "prog" "libleft.so" "libright.so"), &[]).is_empty());
    let failures = failures(&scenario!("copies-exported": "prog" "libleft.so" "libright.so"), &[]);
    assert!(matches!(unregistered(&failures), ("libright.so", LaunchFix::Hide(_))));
}

#[test]
fn a_device_link_cannot_span_two_runtimes_before_cuda_13() {
    assert!(failures(&scenario!("runtime-lib-shared-app-shared": "prog" "libbase.so"), &[]).is_empty());
    let failures = failures(&scenario!("runtime-lib-static-app-shared": "prog" "libbase.so"), &[]);
    assert!(matches!(failures[0].error, LaunchError::RuntimeMix { mix: MixOutcome::Fails, .. }));
}

#[test]
fn the_driver_relinks_only_the_modules_that_have_ptx() {
    assert!(failures(&scenario!("arch-ptx-in-all": "prog"), &[]).is_empty());
    let image_error = |files| match failures(&files, &[]).remove(0).error {
        LaunchError::Image { error, .. } => Some(error),
        _ => None,
    };
    assert!(matches!(image_error(scenario!("arch-no-image": "prog")), Some(ImageError::NoCode { .. })));
    assert!(matches!(image_error(scenario!("arch-ptx-in-one": "prog")), Some(ImageError::Undefined { .. })));
}

#[test]
fn a_device_link_from_an_older_build_is_stale() {
    let failures = failures(&scenario!("stale-device-copy": "prog" "libbase.so"), &[]);
    assert!(matches!(&failures[0].error, LaunchError::Stale(stale) if !stale.changed.is_empty()));
}
