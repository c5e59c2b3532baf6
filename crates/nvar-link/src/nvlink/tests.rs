//! Tests nvlink's rules. The links of fixtures, and their expected results, are among those that were recorded from
//! the real tool in `testdata/fixtures/links/*/verdicts.tsv`. The others follow docs/reference/device-link.md.

use std::path::Path;
use std::sync::Arc;

use bstr::BString;
use nvar_edit::archive::{self, NewMember, Style};
use nvar_formats::cuda::Target;
use nvar_gpu::{Release, VersionSource};
use nvar_input::{FileSystem, Kept, MemoryFs, Unknown};

use super::NvlinkSimulator;
use super::link::{Entry, Job, Linker, Options, Output};
use super::plan::NvlinkFile;
use crate::{ClashKind, Command, DeviceLink, DeviceLinkError, DeviceLinker, SkippedInput, Warning};

macro_rules! fixtures {
    ($directory:literal: $($name:literal)*) => {
        MemoryFs::default()
            $(.with($name, include_bytes!(concat!("../../../../testdata/fixtures/", $directory, "/", $name))))*
    };
}

/// Runs the back end alone. `line` has the CUDA version, the target, and then the files and a few options.
fn link(files: &MemoryFs, line: &str) -> Output {
    let mut args = line.split(' ');
    let release = Release::new(Some((args.next().unwrap().parse().unwrap(), VersionSource::User)));
    let target = Target::parse(args.next().unwrap()).unwrap();
    let (mut options, mut entries) = (Options::default(), Vec::new());
    for arg in args {
        match arg {
            "-g" => options.debug = true,
            "-r" => options.relocatable = true,
            "-Werror" => options.warnings_are_errors = true,
            "-lcudadevrt" => entries.push(Entry::AssumedRuntime),
            _ if let Some(name) = arg.strip_prefix("--kernels-used=") => options.kernels_used = Some(vec![name.into()]),
            _ => {
                let file = NvlinkFile::read(files, Path::new(arg));
                assert!(!file.objects().is_empty(), "{arg}");
                entries.extend(file.objects().iter().map(|object| Entry::Input(Arc::clone(&object.input))));
            }
        }
    }
    Linker::new(&Job { release, options, entries, has_fatal_input: false, has_unread_input: false }).link(target)
}

/// Checks each link against a sorted list of its undefined symbols and errors, which is empty if the link passes.
fn check(files: &MemoryFs, cases: &[(&str, &str)]) {
    let describe = |error: &DeviceLinkError| match error {
        DeviceLinkError::Clash(clash) => match clash.kind {
            ClashKind::Duplicate(_) => format!("duplicate:{}", clash.symbol),
            ClashKind::Kind(_) => format!("kind:{}", clash.symbol),
            ClashKind::Prototype(_) => format!("prototype:{}", clash.symbol),
        },
        DeviceLinkError::Registers { .. } => "registers".into(),
        DeviceLinkError::SharedMemory { .. } => "shared".into(),
        DeviceLinkError::ConstantMemory { crashes_on: None, .. } => "constant".into(),
        DeviceLinkError::ConstantMemory { .. } => "crash".into(),
        DeviceLinkError::Warning(Warning::Recursion(_)) => "recursion".into(),
        DeviceLinkError::Warning(Warning::NoImage(location)) => format!("no-image:{location}"),
        DeviceLinkError::WrongTarget(..) => "wrong-target".into(),
        DeviceLinkError::AfterRuntime { module, .. } => format!("after-runtime:{module}"),
        _ => "other".into(),
    };
    for (line, expected) in cases {
        let output = link(files, line);
        let mut found = Vec::from_iter(output.undefined.iter().map(|(undefined, _)| undefined.symbol.to_string()));
        found.extend(output.diagnostics.errors.iter().map(describe));
        found.extend(output.diagnostics.unknowns.iter().map(|_| "unknown".to_owned()));
        found.sort();
        assert_eq!(found.join(" "), *expected, "{line}");
    }
}

#[test]
fn an_undefined_function_is_an_error_only_in_live_code() {
    let files = fixtures!("links/nvlink-liveness": "main.o" "uncalled.o" "reader.o" "pointer.o" "idle.o");
    check(
        &files,
        &[
            ("12.4 sm_75 main.o uncalled.o", ""),
            ("12.4 sm_75 -g main.o uncalled.o", "_Z13absent_calleei"),
            ("12.4 sm_75 main.o reader.o", "absent_variable"),
            ("12.4 sm_75 main.o pointer.o", "_Z14absent_handleri"),
            ("12.4 sm_75 -r idle.o reader.o", "_Z11absent_stepi absent_variable"),
            ("13.2 sm_75 -r idle.o reader.o", ""),
        ],
    );
}

#[test]
fn a_kernel_is_live_if_host_code_may_refer_to_it() {
    let files = fixtures!("links/nvlink-liveness": "main.o" "uncalled.o" "idle.o" "starter.o" "overload.o" "plain.o");
    check(
        &files,
        &[
            ("12.4 sm_75 main.o idle.o", ""),
            ("12.4 sm_75 main.o idle.o starter.o", "_Z11absent_stepi"),
            ("12.4 sm_75 main.o overload.o", "_Z12absent_valuev"),
            ("12.4 sm_75 main.o idle.o starter.o plain.o --kernels-used=fill", ""),
        ],
    );
    let kept = |line| link(&files, line).undefined.remove(0).1;
    assert!(kept("12.4 sm_75 idle.o uncalled.o") == Some(Kept::NoKernelListed));
    assert!(
        matches!(kept("12.4 sm_75 main.o idle.o plain.o"), Some(Kept::NoHostList(at)) if at.file == Path::new("plain.o"))
    );
}

#[test]
fn an_indirect_call_reaches_the_functions_with_its_prototype() {
    let files = fixtures!("links/nvlink-pointers": "main.o" "table.o" "outer.o" "inner.o" "other.o" "matching.o"
        "hungry.o" "child.o" "wide_address.o");
    check(
        &files,
        &[
            ("12.4 sm_80 main.o table.o outer.o", "_Z5innerPi"),
            ("12.4 sm_80 other.o table.o outer.o inner.o", ""),
            ("12.4 sm_80 matching.o table.o outer.o inner.o", "_Z6absentPi"),
            ("12.4 sm_80 matching.o table.o outer.o hungry.o", "registers"),
            ("12.4 sm_80 main.o child.o inner.o", ""),
            ("12.4 sm_80 main.o other.o child.o inner.o", "_Z6absentPi"),
            ("12.4 sm_80 hungry.o wide_address.o", ""),
            ("12.4 sm_80 wide_address.o hungry.o", "prototype:_Z5innerPi"),
        ],
    );
}

#[test]
fn the_first_module_with_a_conflict_ends_the_link() {
    let files =
        fixtures!("links/nvlink-definitions": "user.o" "same_size.o" "constant.o" "quiet.o" "traced.o" "wider.o");
    check(
        &files,
        &[
            ("12.4 sm_75 user.o same_size.o", ""),
            ("12.4 sm_75 user.o constant.o", "kind:limit"),
            ("12.4 sm_75 quiet.o quiet.o", "duplicate:_Z5quietPi"),
            ("12.4 sm_75 traced.o same_size.o constant.o wider.o", "duplicate:_Z6weighti duplicate:limit"),
        ],
    );
}

#[test]
fn the_weak_copy_with_fewer_registers_wins_and_the_calls_of_a_replaced_copy_count() {
    let files = fixtures!("links/nvlink-weak-copies": "user.o" "hungry.o" "lean.o" "older.o");
    check(
        &files,
        &[
            ("12.4 sm_80 user.o lean.o hungry.o", "_Z11absent_leanPi"),
            ("12.4 sm_80 user.o hungry.o lean.o", "_Z11absent_leanPi _Z13absent_hungryPi"),
            ("12.4 sm_80 user.o older.o lean.o", "_Z11absent_leanPi _Z12absent_olderPi"),
            ("12.4 sm_90 user.o hungry.o lean.o", "_Z13absent_hungryPi"),
        ],
    );
}

#[test]
fn the_limits_apply_to_live_code() {
    let files = fixtures!("links/nvlink-limits": "main.o" "recursive.o" "hungry.o" "tiled.o" "uploaded_table.o");
    check(
        &files,
        &[
            ("12.4 sm_75 main.o hungry.o", "registers"),
            ("12.4 sm_75 main.o hungry.o --kernels-used=none", ""),
            ("12.1 sm_75 main.o tiled.o", "shared"),
            ("12.4 sm_75 main.o tiled.o", ""),
            ("12.4 sm_75 main.o uploaded_table.o", "_Z4workPi constant"),
            ("12.4 sm_75 main.o recursive.o", ""),
            ("12.4 sm_75 main.o recursive.o -Werror", "recursion"),
        ],
    );
}

#[test]
fn unused_constants_are_dropped_from_cuda_12_4() {
    let files = fixtures!("links/nvlink-constants": "main.o" "unused.o" "exact.o" "pointed.o" "private.o");
    check(
        &files,
        &[
            ("12.1 sm_80 main.o exact.o", ""),
            ("12.1 sm_80 main.o unused.o", "constant"),
            ("12.4 sm_80 main.o unused.o", ""),
            ("12.4 sm_80 main.o pointed.o", "constant"),
            ("12.4 sm_80 main.o unused.o private.o", "crash"),
        ],
    );
}

#[test]
fn the_compatible_image_with_the_highest_target_is_selected() {
    let files = fixtures!("links/nvlink-images": "sass80_ptx86.o" "sass80_sass87.o" "ptx80_ptx90a.o" "marked.cubin");
    check(
        &files,
        &[
            ("12.4 sm_80 sass80_ptx86.o", "taken_800"),
            ("12.4 sm_89 sass80_ptx86.o", "taken_860"),
            ("12.4 sm_89 sass80_sass87.o", "taken_800"),
            ("12.4 sm_90 ptx80_ptx90a.o", "wrong-target"),
            ("12.4 sm_80 marked.cubin", "wrong-target"),
        ],
    );
}

#[test]
fn compiling_ptx_turns_werror_off() {
    let files = fixtures!("links/nvlink-constants": "turing.o" "portable.o");
    check(
        &files,
        &[
            ("12.4 sm_80 -Werror turing.o portable.o", "no-image:turing.o"),
            ("12.4 sm_80 -Werror portable.o turing.o", ""),
        ],
    );
}

#[test]
fn no_module_may_follow_a_dropped_device_runtime() {
    let files = fixtures!("links/nvlink-cudadevrt": "builtin.o" "caller.o" "nested.o" "libtwice.a");
    check(
        &files,
        &[
            ("12.4 sm_75 nested.o", "__cudaCDP2GetParameterBufferV2 __cudaCDP2LaunchDeviceV2"),
            ("12.4 sm_75 nested.o -lcudadevrt", ""),
            ("12.4 sm_75 caller.o -lcudadevrt libtwice.a", ""),
            ("12.4 sm_75 builtin.o -lcudadevrt libtwice.a", "after-runtime:libtwice.a(twice.o)"),
        ],
    );
}

/// Bare images have no host information, so every kernel is live.
#[test]
fn bare_ptx_links_without_a_host_object() {
    let ptx = |text: &str| format!(".version 7.0\n.target sm_80\n.address_size 64\n{text}\n").into_bytes();
    let files = MemoryFs::default()
        .with("kernel.ptx", &ptx(".extern .func helper();\n.visible .entry run() { call.uni helper, (); ret; }"))
        .with(
            "limited.ptx",
            &ptx(".extern .func helper();\n.visible .entry run() .maxnreg 32 { call.uni helper, (); ret; }"),
        )
        .with("helper.ptx", &ptx(".visible .func helper() { ret; }"));
    check(
        &files,
        &[
            ("12.4 sm_80 kernel.ptx", "helper"),
            ("12.4 sm_80 kernel.ptx helper.ptx", ""),
            ("12.4 sm_80 kernel.ptx helper.ptx helper.ptx", "duplicate:helper"),
            ("12.4 sm_75 helper.ptx", "wrong-target"),
        ],
    );
    let unknowns = link(&files, "12.4 sm_80 limited.ptx helper.ptx").diagnostics.unknowns;
    assert!(matches!(unknowns[..], [Unknown::Registers { .. }]));
}

fn command(files: &MemoryFs, inputs: &str) -> Command {
    let args = Vec::from_iter(format!("nvlink -arch=sm_75 -o out.cubin {inputs}").split(' ').map(BString::from));
    Command::read(&args, files).ok().unwrap()
}

fn simulator<'a>(files: &'a MemoryFs, command: &Command) -> NvlinkSimulator<'a> {
    NvlinkSimulator::from_inputs(files, command, Some("12.4".parse().unwrap()))
}

/// Runs the planner and the back end.
fn simulate(files: &MemoryFs, inputs: &str) -> DeviceLink {
    let command = command(files, inputs);
    simulator(files, &command).simulate(&command)
}

#[test]
fn a_link_gives_the_same_result_whichever_link_was_simulated_before_it() {
    let files = fixtures!("links/nvlink-definitions": "user.o" "same_size.o" "constant.o" "quiet.o" "traced.o" "wider.o"
        "libtraced.a");
    let arguments = ["user.o", "same_size.o", "constant.o", "quiet.o", "traced.o", "wider.o", "libtraced.a", "-g"];
    let summary = |link: DeviceLink| {
        let undefined = link.undefined.into_iter().map(|each| (each.symbol, each.referenced_by, each.call_chain));
        (Vec::from_iter(undefined), Vec::from_iter(link.errors), Vec::from_iter(link.skipped))
    };
    let reused = simulator(&files, &command(&files, ""));
    for first in arguments {
        for (second, third) in arguments.iter().flat_map(|second| arguments.map(|third| (second, third))) {
            // The second and third links extend the one before, and the fourth does not.
            let (two, three) = (format!("{first} {second}"), format!("{first} {second} {third}"));
            for inputs in [first, &two, &three, &format!("{first} {third} {second}")] {
                let is_same = summary(reused.simulate(&command(&files, inputs))) == summary(simulate(&files, inputs));
                assert!(is_same, "{inputs}");
            }
        }
    }
}

#[test]
fn every_archive_member_is_linked_once_and_libraries_follow_all_files() {
    let files = fixtures!("links/nvlink-definitions": "quiet.o" "libtraced.a");
    // The kernel in quiet.o refers to nothing in the archive. Only the first copy of their weak function counts.
    assert_eq!(simulate(&files, "libtraced.a quiet.o").undefined[0].symbol.to_string(), "_Z5tracei");
    assert!(!simulate(&files, "-L. -ltraced quiet.o").fails());
    assert!(!simulate(&files, "quiet.o libtraced.a ./libtraced.a").fails());
}

#[test]
fn a_shared_library_or_a_foreign_member_hides_device_code() {
    let files = fixtures!("cuda12.4": "track.o" "field.o");
    let field = files.read(Path::new("field.o")).unwrap();
    let archive = |members: &[&[u8]]| {
        let members = members.iter().map(|&bytes| NewMember::unindexed("member.o".into(), bytes.into())).collect();
        archive::write(members, Style::INDEXED).unwrap().into_bytes()
    };
    let files = files.with("libfield.a", &archive(&[&field])).with("libmixed.a", &archive(&[b"text", &field]));
    assert!(!simulate(&files, "track.o -L. -lfield").fails());

    let link = simulate(&files, "track.o libmixed.a");
    assert!(link.fails() && matches!(link.skipped.keys().next(), Some(SkippedInput::AfterForeignMember(_, 1))));
    let link = simulate(&files.with("other/libfield.so", b""), "track.o -L. -Lother -lfield");
    assert!(link.fails() && matches!(link.skipped.keys().next(), Some(SkippedInput::HiddenArchive { .. })));
}
