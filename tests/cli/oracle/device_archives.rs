//! Gives the archives that nvar writes to the real device linkers, and compares `why-undefined` with their errors.

use crate::support::{Scratch, sections};

/// Packages `$objects` three times, with objcopy's options in `$@`: with GNU objcopy and ar into gnu/, with nvar's
/// objcopy and ar into steps/, and with `extract` into own/.
const PACKAGE: &str = r#"
    mkdir gnu own steps
    for object in $objects; do
        objcopy "$@" $object gnu/$object; nvar objcopy "$@" $object steps/$object
    done
    (cd gnu; ar crs libDevice.a $objects); (cd steps; nvar ar crs libDevice.a $objects); cmp gnu/libDevice.a steps/libDevice.a
    nvar extract --archive own/libDevice.a $objects
"#;

fn cuda_archives_link_alike(version: &str) {
    let scratch = Scratch::with(&["sources"]).using(version);
    let nvcc = "nvcc -gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80 -Xcompiler -fPIC";
    scratch.ok(&format!(
        r#"{nvcc} -dc track.cu field.cu refine.cu; g++ -c corners.cc
        objects='field.o refine.o corners.o'; set -- -j '.nv*' -j '__nv*'
        {PACKAGE}
        # One path for both, since nvlink records its command line.
        for maker in gnu own; do
            cp $maker/libDevice.a .; {nvcc} -dlink track.o -L. -lDevice -o dlink.o; cp dlink.o $maker
            mkdir $maker/cubins; (cd $maker/cubins; cuobjdump -xelf all ../dlink.o)
        done"#
    ));
    let stack = |maker| {
        let link =
            format!(r#"g++ -shared track.o dlink.o -L{maker} -lDevice -L"$CUDA_LIB" -lcudadevrt -o libTrack.so"#);
        scratch.ok(&format!("{link}; readelf -lW libTrack.so | awk '/GNU_STACK/ {{ print $7 }}'")).stdout
    };
    assert_eq!([stack("gnu"), stack("own")], ["RWE\n", "RW\n"]);
    let [gnu, own] = ["gnu", "own"].map(|maker| scratch.ok(&format!("cat {maker}/cubins/*")).bytes);
    assert!(own.windows(14).any(|name| name == b"_ZN5field2atEf"));
    assert!(gnu == own, "the linked cubins differ");

    // With -g nvlink keeps dead code, so it reports every symbol that `why-undefined` does.
    for inputs in ["track.o", "refine.o", "track.o own/libDevice.a"] {
        let real = scratch.sh(&format!("nvcc -arch=sm_75 -dlink -Xnvlink -g {inputs} -o out.o"));
        let mut symbols: Vec<_> = real
            .stderr
            .lines()
            .filter_map(|line| line.split_once("Undefined reference to '")?.1.split('\'').next())
            .collect();
        symbols.sort_unstable();
        assert_eq!(real.status == Some(0), symbols.is_empty(), "{}", real.stderr);
        assert_eq!(scratch.report(&format!("nvar why-undefined --only device {inputs}")).all("/symbol"), symbols);
    }

    for flags in ["-arch=sm_75", "-arch=sm_90 -G", "-arch=compute_80"] {
        scratch.ok(&format!("nvcc -w {flags} -dc features.cu; nvcc {flags} -dlink features.o -o dlink.o"));
        scratch
            .ok("nvar why-undefined --strict --only device features.o; nvar why-undefined --strict features.o dlink.o");
    }

    let no_devrt = r#"nvcc -arch=sm_75 -Xcompiler -fPIC -dlink refine.o -o dlink.o; g++ -shared refine.o dlink.o -o lib.so -L"$CUDA_LIB" -lcudart
        LD_LIBRARY_PATH=$CUDA_LIB nvar why-undefined lib.so"#;
    assert!(scratch.report(no_devrt).first_fixes()[0].starts_with("add -lcudadevrt"));
}

fn missing_links_and_archives_are_explained(version: &str) {
    let built = |case: &str| {
        let scratch = Scratch::with(&[&format!("cases/{case}")]).using(version);
        scratch.ok("sh -e build.sh");
        scratch
    };
    let unlinked = built("shared-unlinked");
    let archives = "libFill_static.a libGrid_static.a";
    let existing = "-Wl,--push-state,--no-as-needed libFill_final.so -Wl,--pop-state";
    unlinked.sh("nvar why-undefined libFill.so").exits(1).says(&[
        "no device link covers fill.cu and grid.cu",
        existing,
        archives,
    ]);
    unlinked.ok(&format!(
        r#"link() {{ g++ main.o "$@" libFill.so libGrid.so -L"$CUDA_LIB" -lcudart -Wl,-rpath,".:$CUDA_LIB" -o app; nvar why-undefined app; }}
        link {existing}; nvcc -arch=sm_75 -dlink {archives} -o all.o; link all.o"#
    ));

    let report = built("chain").report("nvar why-undefined lib/pluginNoHostLib.so");
    assert_eq!(report.all("/defined_in/0/file"), ["lib/libField.so", "lib/libStep.so"]);

    let release = built("patch-release");
    let flags = "-Lfull/static/el9_amd64_gcc12 -lCalib_nv";
    release.sh("nvar why-undefined dev/static/*/libDigi_nv.a --search full").exits(1).says(&["libCalib_nv.a", flags]);
    let link = "nvcc -arch=sm_75 -dlink dev/tmp/cluster.cu.o dev/static/*/libDigi_nv.a -o out.o";
    release.sh(link).says(&["Undefined reference to '_Z4gaini'"]);
    release.ok(&format!("{link} {flags}"));
}

fn hip_archives_link_alike(driver: &str, pattern: &str, flags: &str) {
    let scratch = Scratch::with(&["cases/hip-recipe"]).using(driver);
    let hipcc = "hipcc --offload-arch=gfx906 --offload-arch=gfx90a -fgpu-rdc -fPIC";
    scratch
        .ok(&format!("{hipcc} -c step.hip; {hipcc} -c field.hip; objects=field.o; set -- -j '{pattern}'\n{PACKAGE}"));
    assert_ne!(scratch.sh(&format!("{hipcc} --hip-link -shared step.o -o out.so")).status, Some(0));
    let device_code = |archive: &str| {
        scratch.ok(&format!("{hipcc} --hip-link -shared step.o {archive} -o out.so"));
        sections(&scratch.read("out.so")).remove(".hip_fatbin").unwrap()
    };
    let expected = device_code("-Lgnu -lDevice");
    assert!(device_code("-Lown -lDevice") == expected, "the device code differs");
    assert!(device_code("own/libDevice.a") == device_code("gnu/libDevice.a"), "the device code differs");
    if !flags.is_empty() {
        scratch.ok(&format!("{hipcc} {flags} -c field.hip; nvar extract --archive own/libDevice.a field.o"));
        assert!(device_code("-Lown -lDevice").windows(7).any(|name| name == b"_Z4step"));
    }
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn archives_link_with_cuda_12() {
    cuda_archives_link_alike("12.4");
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn archives_link_with_cuda_13() {
    cuda_archives_link_alike("13.2");
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn missing_links_and_archives_with_cuda_12() {
    missing_links_and_archives_are_explained("12.4");
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn missing_links_and_archives_with_cuda_13() {
    missing_links_and_archives_are_explained("13.2");
}

#[test]
#[ignore = "needs hipcc"]
fn archives_link_with_hipcc() {
    hip_archives_link_alike("hip", "__CLANG_OFFLOAD_BUNDLE*", "");
}

#[test]
#[ignore = "needs clang 22"]
fn archives_link_with_clangs_old_driver() {
    hip_archives_link_alike("hip-clang", "__CLANG_OFFLOAD_BUNDLE*", "-flto");
}

#[test]
#[ignore = "needs clang 22"]
fn archives_link_with_clangs_new_driver() {
    hip_archives_link_alike("hip-new", ".llvm.offloading", "");
}
