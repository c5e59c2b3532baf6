//! Tests commands, linker scripts, build trees and dependency chains that are huge or cyclic. nvar must finish, and say
//! which limit it reached.

use object::SectionKind;

use crate::support::synthetic::{SharedLibrary, empty_object, host_object};
use crate::support::{NVAR, Scratch, items};

const PTX_START: &str = ".version 8.0\n.target sm_75\n.address_size 64\n";

#[track_caller]
fn assert_unknown(scratch: &Scratch, command: &str, cause: &str) {
    let report = scratch.check_without_tools(command);
    let messages = report.all("/message");
    assert!(report.verdict() == "unknown" && messages.iter().any(|each| each.contains(cause)), "{messages:?}");
}

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

/// Returns an object like those of `nvcc -dc`, with the given PTX for each target.
fn device_object(code: &[(u32, &str)]) -> Vec<u8> {
    let mut entries = Vec::new();
    for (target, code) in code {
        let mut text = format!("{PTX_START}{code}\0").into_bytes();
        text.resize(text.len().next_multiple_of(8), 0);
        let mut header = [0; 64];
        header[..8].copy_from_slice(&[1, 0, 1, 1, 64, 0, 0, 0]);
        header[8..16].copy_from_slice(&(text.len() as u64).to_le_bytes());
        header[28..32].copy_from_slice(&target.to_le_bytes());
        (header[26], header[40]) = (8, 0x11);
        entries.extend(header.into_iter().chain(text));
    }
    let fatbin = [b"\x50\xed\x55\xba\x01\x00\x10\x00", &(entries.len() as u64).to_le_bytes(), &entries[..]].concat();
    let mut object = empty_object();
    for (name, data) in [("__nv_relfatbin", &fatbin[..]), (".nvFatBinSegment", &[0; 24])] {
        let section = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
        object.append_section_data(section, data, 8);
    }
    object.write().unwrap()
}

/// Returns the PTX of a function that calls `callees`. `head` is `.func NAME()` or `.entry NAME()`.
fn calling(head: &str, callees: &[String]) -> String {
    let declarations = String::from_iter(callees.iter().map(|name| format!(".extern .func {name}();\n")));
    let calls = String::from_iter(callees.iter().map(|name| format!("call.uni {name}, ();\n")));
    format!("{declarations}.visible {head}\n{{\n{calls}ret;\n}}\n")
}

/// Returns an archive without a symbol index.
fn archive(members: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut archive = ar::Builder::new(Vec::new());
    for (number, member) in members.into_iter().enumerate() {
        let header = ar::Header::new(format!("m{number}.o/").into(), member.len() as u64);
        archive.append(&header, &member[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

/// The kernel of main.o calls `f0` of libL0.a, which calls `f1` of libL1.a, and so on.
fn chain_of_libraries(length: usize) -> Scratch {
    let scratch = Scratch::with(&[]);
    scratch.ok("mkdir lib");
    scratch.write("main.o", device_object(&[(75, &calling(".entry k()", &["f0".to_owned()]))]));
    for number in 0..length {
        let next = Vec::from_iter((number + 1 < length).then(|| format!("f{}", number + 1)));
        let object = device_object(&[(75, &calling(&format!(".func f{number}()"), &next))]);
        scratch.write(format!("lib/libL{number}.a"), archive([object]));
    }
    scratch
}

#[test]
fn response_files_that_multiply_give_unknown() {
    let scratch = Scratch::with(&[]);
    scratch.write("many", "a.o ".repeat(200_000));
    scratch.write("list", format!("-l {}", "a,".repeat(200_000)));
    for command in [
        format!("ld.bfd{}", " @many".repeat(1_000)),
        "g++ -Wl,@many -Wl,@many -Wl,@many".to_owned(),
        "hipcc -fgpu-rdc @many @many @many".to_owned(),
        "nvcc -dlink -optf list,list,list".to_owned(),
    ] {
        assert_unknown(&scratch, &command, "response files hold over 64 MiB or 500,000 arguments");
    }
}

#[test]
fn too_many_libraries_in_too_many_directories_give_unknown() {
    let scratch = chain_of_libraries(1);
    scratch.write("flags", each(10_000, |number| format!("-L{number} -l{number} ")));
    for command in ["ld.bfd main.o @flags", "hipcc -fgpu-rdc main.o @flags", "nvcc -dlink main.o -optf flags"] {
        assert_unknown(&scratch, command, "its -l options times its -L directories come to over 5,000,000");
    }
}

#[test]
fn linker_scripts_that_multiply_give_unknown() {
    let scratch = Scratch::with(&[]);
    scratch.write("empty.o", "");
    scratch.write("0.ld", format!("INPUT({})", "empty.o ".repeat(20_000)));
    (0..12).for_each(|level| scratch.write(format!("{}.ld", level + 1), format!("INPUT({level}.ld {level}.ld)")));
    assert_unknown(&scratch, "ld.bfd -shared 12.ld", "too many linker scripts, or inputs in them");
}

#[test]
fn a_file_that_is_named_too_often_gives_unknown() {
    let scratch = Scratch::with(&[]);
    scratch.write("a.o", device_object(&[(75, "")]));
    scratch.write("libA.a", "!<arch>\n");
    scratch.write("libraries", "-lA ".repeat(10_001));
    scratch.ok("cp $F/hip/field.o hip.o");
    let objects = "a.o ".repeat(17);
    assert_unknown(&scratch, &format!("ld.lld -shared {objects}"), "a.o: the link names it over 16 times");
    assert_unknown(&scratch, "ld.lld -shared -L. @libraries", "libA.a: the link names it over 10000 times");
    assert_unknown(&scratch, &format!("nvlink -arch=sm_75 -o out {objects}"), "a.o: the link names it over 16 times");
    let command = format!("hipcc -fgpu-rdc --offload-arch=gfx90a {}", "hip.o ".repeat(17));
    assert_unknown(&scratch, &command, "hip.o: the link names it over 16 times");
}

#[test]
fn a_pattern_with_too_many_wildcards_gives_unknown() {
    let scratch = Scratch::with(&[]);
    scratch.write("a.o", host_object(&"a".repeat(100_000), &[]));
    scratch.write("map", format!("{{ local: {}; }};", "*a".repeat(100_000)));
    assert_unknown(&scratch, "ld.bfd -shared a.o --version-script map", "map: a pattern has over 256 wildcards");
}

#[test]
fn a_long_chain_of_backward_references_extracts_every_member() {
    let (scratch, count) = (Scratch::with(&[]), 20_000);
    let member = |number: usize| match number {
        0 => host_object("f0", &[]),
        _ => host_object(&format!("f{number}"), &[&format!("f{}", number - 1)]),
    };
    scratch.write("libA.a", archive((0..count).map(member)));
    scratch.write("last.o", member(count));
    scratch.write("first.o", host_object("other", &[]));
    scratch.ok("nvar ranlib libA.a");
    scratch.write("again.o", member(0));
    assert_eq!(scratch.check_without_tools("ld.bfd -r first.o libA.a again.o").verdict(), "pass");
    assert_eq!(scratch.check_without_tools("ld.bfd -r last.o libA.a again.o").all("/symbol"), ["f0"]);
}

#[test]
fn long_call_chains_keep_their_kernel_and_their_end() {
    let (scratch, depth) = (Scratch::with(&[]), 3_000);
    let function = |number| {
        let call = if number == 0 { String::new() } else { format!("call.uni f{}, ();", number - 1) };
        format!(".extern .func u{number}();\n.func f{number}()\n{{\n{call}\ncall.uni u{number}, ();\nret;\n}}\n")
    };
    let kernel = format!(".visible .entry k()\n{{\ncall.uni f{}, ();\nret;\n}}\n", depth - 1);
    scratch.write("a.o", device_object(&[(75, &(each(depth, function) + &kernel))]));
    for report in [scratch.check_without_tools("nvcc -dlink -arch=sm_75 a.o"), scratch.report("nvar why-undefined a.o")]
    {
        let deepest = report.findings().iter().find(|finding| finding["symbol"] == "u0").unwrap();
        let chain = Vec::from_iter(items(&deepest["call_chain"]).map(|step| step["function"].as_str().unwrap()));
        assert_eq!((chain.len(), chain[0], &chain[31..]), (33, "k", &["f1", "f0"][..]));
    }
}

fn assert_chain_is_followed(length: usize) {
    let scratch = chain_of_libraries(length);
    let flags = scratch.ok("nvar libs main.o --search lib").stdout;
    assert_eq!(flags, format!("-Llib{}\n", each(length, |number| format!(" -lL{number}"))));
    // A tree goes 24 libraries deep, and the last of those starts the next tree.
    let ran = scratch.ok("nvar graph main.o --search lib").says(&["libL0.a", &format!("libL{}.a", length - 1)]);
    let graph = ran.says(&["libL23.a (see below): f23\nlib/libL23.a\n"]).stdout;
    let edges = Vec::from_iter(graph.lines().filter_map(|line| line.split_once(": ")).map(|(_, symbol)| symbol));
    assert_eq!(edges.concat(), each(length, |number| format!("f{number}")));
    assert!(graph.lines().all(|line| line.chars().count() < 150), "{graph}");
}

#[test]
fn each_of_many_failing_links_gets_the_finding_that_it_gets_alone() {
    let (scratch, count) = (Scratch::with(&[]), 40);
    scratch.ok("mkdir lib");
    let mut libraries = "rule ar\n  command = ar crs $out $in\n".to_owned();
    libraries += "rule device\n  command = nvcc -dlink -arch=sm_75 $in -o $out\n";
    libraries += "rule host\n  command = ld.bfd -shared --no-undefined $in -o $out\n";
    for number in 0..count {
        // Of each five links, one wants an overload that no library has, and one a function that two libraries have.
        let wanted = format!("_Z3f{number:02}{}", if number % 5 == 0 { "f" } else { "i" });
        let defined = format!("_Z3f{:02}i", if number % 5 == 2 { number - 1 } else { number });
        let (user, base) = match number / 5 % 2 {
            0 => (host_object("main", &[&wanted]), host_object(&defined, &[])),
            _ => (
                device_object(&[(75, &calling(".entry k()", &[wanted]))]),
                device_object(&[(75, &calling(&format!(".func {defined}()"), &[]))]),
            ),
        };
        scratch.write(format!("user{number}.o"), user);
        scratch.write(format!("base{number}.o"), base);
        libraries += &format!("build lib/libB{number}.a: ar base{number}.o\n");
    }
    let link = |number| format!("build out{number}: {} user{number}.o\n", ["host", "device"][number / 5 % 2]);
    let findings = |links: String| {
        scratch.write("build.ninja", libraries.clone() + &links);
        scratch.report(&format!("PATH= '{NVAR}' check --build . FORMAT")).findings().to_vec()
    };
    let together = findings(each(count, link));
    assert_eq!(together.len(), count);
    for number in 0..10 {
        let alone = findings(link(number));
        assert!(alone.len() == 1 && together.contains(&alone[0]), "{alone:#?}");
    }
}

#[test]
fn a_chain_of_200_libraries_is_followed_to_its_end() {
    assert_chain_is_followed(200);
}

#[test]
#[ignore = "slow without optimisation"]
fn a_chain_of_2000_libraries_is_followed_to_its_end() {
    assert_chain_is_followed(2_000);
}

#[test]
fn a_library_that_proves_damaged_does_not_end_a_graph() {
    let scratch = chain_of_libraries(2);
    let valid = calling(".func f1()", &[]);
    let damaged = device_object(&[(75, ""), (80, ".visible .func cut() {")]);
    scratch.write("lib/libL1.a", archive([device_object(&[(75, &valid)]), damaged]));
    let ran = scratch.ok("nvar graph main.o --search lib").says_on_stderr(&["warning", "libL1.a(m1.o)"]);
    assert!(ran.stdout.contains("libL0.a: f0"), "{}", ran.stdout);
}

#[test]
fn too_many_targets_are_refused() {
    let scratch = Scratch::with(&[]);
    scratch.write("a.o", device_object(&Vec::from_iter((75..400).map(|target| (target, "")))));
    scratch
        .sh("nvar why-undefined a.o")
        .exits(2)
        .says_on_stderr(&["a.o: with this file, the inputs have code for over 256 targets"]);
    let targets = each(300, |number| format!(" -gencode arch=compute_75,code=sm_{}", number + 75));
    assert_unknown(&scratch, &format!("nvcc -dlink a.o{targets}"), "a list of over 256 targets");
}

#[test]
#[ignore = "slow without optimisation"]
fn the_search_for_a_fix_ends_where_each_change_makes_the_command_longer() {
    let scratch = Scratch::with(&[]).capped();
    scratch.write("self", format!("-fPIC {}--options-file self", "-lm ".repeat(50)));
    let report = scratch.check_without_tools("nvcc -dlink --options-file self");
    assert_eq!((report.all("/code"), report.command()), (vec!["rejected-command"], None));
}

#[test]
fn the_search_for_a_fix_ends_where_a_change_fixes_nothing() {
    let scratch = chain_of_libraries(1);
    // nvlink treats a file of this name as the device runtime, and no -L makes -lcudadevrt find it.
    scratch.write("my_cudadevrt.o", device_object(&[(75, "")]));
    let report = scratch.check_without_tools("nvcc -dlink -arch=sm_75 my_cudadevrt.o main.o lib/libL0.a");
    assert_eq!(report.all("/code"), ["device-runtime-order"]);

    let member = |offset| format!("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", format!("/{offset}"), 0, 0, 0, 644, 8);
    scratch.write("t.a", format!("!<thin>\n{:<48}{:<10}`\n./t.a/\n\n{}{}", "//", 8, member(0), member(0)));
    assert_eq!(scratch.check_without_tools("nvcc -dlink -arch=sm_75 t.a").command(), None);
}

#[test]
fn a_profile_that_multiplies_is_cut_short() {
    let scratch = chain_of_libraries(1);
    scratch.write("nvcc", "");
    scratch.write(
        "nvcc.profile",
        format!("A = text\n{}{}", "A += $(A)\n".repeat(20), each(100_000, |n| format!("B{n} = $(A)\n"))),
    );
    assert_eq!(scratch.check_without_tools("./nvcc -dlink -arch=sm_75 main.o lib/libL0.a").verdict(), "pass");
}

#[test]
fn build_files_that_multiply_are_refused() {
    let doubled = |start: &str, times| format!("a = {start}\n{}", "a = $a$a\n".repeat(times));
    let scratch = Scratch::with(&[]);
    scratch.write("comment.ninja", "#".repeat(1 << 20));
    scratch.write("many", "a.o ".repeat(200_000));
    for (text, cause) in [
        (doubled("text", 22) + &each(100, |number| format!("b{number} = $a\n")), "expand to over 256 MiB"),
        ("include comment.ninja\n".repeat(10_000), "comment.ninja: the build files expand"),
        (format!("rule r\n  command = ld{} -o a\nbuild a: r\n", " @many".repeat(1_000)), "expand to over 256 MiB"),
        (doubled("x$ ", 22) + "rule r\n  command = ld $a\nbuild a: r\n", "a command has over 500,000 arguments"),
        (doubled("x/", 18) + "rule r\n  command = ld a.o\nbuild $a: r\n", "a path is longer than 4,096 bytes"),
    ] {
        scratch.write("build.ninja", text);
        scratch.sh("nvar check --build .").exits(2).says_on_stderr(&[".ninja: ", cause]);
    }
    scratch.ok("rm build.ninja; mkdir CMakeFiles t; echo t >CMakeFiles/TargetDirectories.txt");
    scratch.write("t/build.make", format!("A = {}\nall:\n\t{}\n", "x".repeat(100_000), "$(A)".repeat(100_000)));
    scratch.sh("nvar check --build .").exits(2).says_on_stderr(&["t/build.make: the build files expand"]);
}

#[test]
fn endless_lines_of_a_build_file_are_read_to_their_end() {
    let scratch = Scratch::with(&[]);
    let continued = format!("a = {}\n", "$$$\n".repeat(300_000));
    let directories = format!("rule r\n  command = {}\nbuild a: r\n", "cd x;y;".repeat(200_000));
    scratch.write("build.ninja", continued + &directories);
    scratch.ok("nvar check --build .");
}

#[test]
fn a_wrapped_symbol_in_a_log_is_joined_only_so_far() {
    let scratch = Scratch::with(&[]).capped();
    let wrapped = format!("a.o: undefined reference to 'x\n{}", "x'eference to 'x\n".repeat(250_000));
    scratch.write("log", wrapped + "x'\n\nmold: fatal: library not found: X\n");
    assert_eq!(scratch.report("nvar explain log").all("/library"), ["-lX"]);
}

#[test]
fn a_damaged_archive_hides_no_other_finding_of_an_audit() {
    let scratch = chain_of_libraries(2);
    scratch.ok("mkdir new old; mv lib/libL0.a old/libL0_nv.a; mv lib/libL1.a old/libL1_nv.a; echo text >old/libX_nv.a");
    scratch.write("new/libL1_nv.a", archive([device_object(&[(75, "")])]));
    assert!(scratch.report("nvar audit new old").all("/code").contains(&"shadowed-device-archive"));
}

#[test]
fn a_name_that_the_demangler_cannot_finish_is_shown_as_it_is() {
    let scratch = Scratch::with(&[]);
    let (deep, endless) = ("_Z1f1aI1aI1aI1aI1aI1aIiEEEEEE", format!("_Z1fIX{}", "nw".repeat(60)));
    scratch.write("a.o", device_object(&[(75, &calling(".entry k()", &[deep.to_owned()]))]));
    scratch.sh("nvar why-undefined a.o").exits(1).says(&["f(a<a<a<a<a<a<int> > > > > >)"]);
    scratch.write("a.o", device_object(&[(75, &calling(".entry k()", std::slice::from_ref(&endless)))]));
    scratch.sh("nvar why-undefined a.o").exits(1).says(&[&endless]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn the_loaders_search_stops_at_its_limit_on_paths() {
    let scratch = Scratch::with(&[]);
    scratch.write("a.o", host_object("f", &[]));
    let directories = each(4_000, |number| format!("/{number}:"));
    let libraries = each(100, |number| format!("build lib{number}.so: link\n  flags = -soname absent{number}\n"));
    let inputs = each(100, |number| format!(" lib{number}.so"));
    let rule = "rule link\n  command = ld.lld -shared a.o $in $flags -o $out\n";
    scratch
        .write("build.ninja", format!("{rule}{libraries}build top.so: link{inputs}\n  flags = -rpath {directories}\n"));
    let script = format!("PATH= '{NVAR}' check --build .");
    scratch.ok(&script).says(&["top.so\n", "the search for its libraries goes through over 2,000,000 paths"]);
}

#[test]
fn symlink_loops_are_followed_once() {
    let scratch = Scratch::with(&[]).capped();
    scratch.ok("cp $F/cuda12.4/track.o .; mkdir -p tree/a tree/b; ln -s ../b tree/a/over; ln -s ../a tree/b/over
        ln -s .. tree/a/up; ln -s one.a tree/two.a; ln -s two.a tree/one.a; cp $F/cuda12.4/field.o tree/b");
    let report = scratch.report("nvar why-undefined --only device track.o --search tree");
    assert!(report.all("/defined_in/0/file").iter().all(|file| file.ends_with("/field.o")), "{report:?}");
    assert_eq!((report.all("/defined_in/0/file").len(), report.all("/defined_in/1/file").len()), (1, 0));
    for command in ["list tree/one.a", "extract track.o -o tree/one.a", "ar crs tree/one.a track.o", "check tree/one.a"]
    {
        scratch
            .sh(&format!("nvar {command}"))
            .exits(2)
            .says_on_stderr(&["tree/one.a: Too many levels of symbolic links"]);
    }
    let audit = scratch.report("nvar audit tree");
    assert_eq!((audit.verdict(), audit.all("/code")), ("unknown", vec!["nothing-checked"]));
}

#[test]
fn libraries_that_need_each_other_and_themselves() {
    let scratch = Scratch::with(&[]).capped();
    for (name, needed) in [("libA.so", &["libB.so", "libA.so"]), ("libB.so", &["$ORIGIN/here/libB.so", "libA.so"])] {
        scratch
            .write(name, SharedLibrary { needed, rpath: Some("$ORIGIN:$ORIGIN/here"), ..Default::default() }.write());
    }
    scratch.ok("ln -s . here");
    for command in
        ["check libA.so FORMAT", "why-undefined libB.so", "audit .", "check FORMAT -- ld.bfd -shared libA.so"]
    {
        assert_eq!(scratch.report(&format!("nvar {command}")).verdict(), "pass", "{command}");
    }
}
