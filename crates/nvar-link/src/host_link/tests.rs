//! Tests the rules of the four linkers, as docs/reference/host-link.md states them. The oracle compares the same rules
//! with the real linkers, on the cases in `testdata/cases`.

use bstr::BString;
use nvar_input::MemoryFs;

use super::{BytesArena, HostLink, HostSimulator, Reason};
use crate::test_inputs::{archive, library, object};
use crate::{Command, HostLinkError};

const LINKERS: [&str; 4] = ["ld.bfd", "ld.gold", "ld.lld", "ld.mold"];

fn link(files: &MemoryFs, linker: &str, args: &str) -> HostLink {
    let args = Vec::from_iter([linker].into_iter().chain(args.split(' ')).map(BString::from));
    HostSimulator::new(files, &BytesArena::default()).simulate(&Command::read(&args, files).ok().unwrap(), None, None)
}

/// Checks each command against the undefined symbols and errors of each of `LINKERS`. No linker is installed, so the
/// result is `unknown` where the tested releases of a linker disagree.
fn check(files: &MemoryFs, cases: &[(&str, [&str; 4])]) {
    let describe = |error: &HostLinkError| match error {
        HostLinkError::Duplicate { symbol, .. } => format!("duplicate:{symbol}"),
        HostLinkError::NoLibrary { name, .. } => format!("no-library:{name}"),
        HostLinkError::NotPositionIndependent { .. } => "not-pic".into(),
        HostLinkError::UndefinedExport { symbol, .. } => format!("export:{symbol}"),
        HostLinkError::Rejected(_) => "rejected".into(),
        _ => "other".into(),
    };
    for (args, expected) in cases {
        let found = LINKERS.map(|linker| {
            let link = link(files, linker, args);
            let mut found = Vec::from_iter(link.undefined.iter().map(|undefined| undefined.symbol.to_string()));
            found.extend(link.errors.iter().map(describe));
            found.extend(link.unknowns.iter().map(|_| "unknown".to_owned()));
            found.join(" ")
        });
        assert_eq!(found, *expected, "{args}");
    }
}

fn main_calling(callees: &str) -> MemoryFs {
    MemoryFs::default().with("main.o", &object(&format!("_start:{callees}")))
}

#[test]
fn link_order_matters_only_to_gnu_ld_and_gold() {
    let files = main_calling("f").with("libf.a", &archive(&["f:g"])).with("libg.a", &archive(&["g"]));
    check(
        &files,
        &[
            ("main.o libf.a libg.a", [""; 4]),
            ("main.o libg.a libf.a", ["g", "g", "", ""]),
            ("main.o --start-group libg.a libf.a --end-group", [""; 4]),
            ("main.o libf.a", ["g"; 4]),
        ],
    );
    let reasons = link(&files, "ld.bfd", "main.o libg.a libf.a").passed_over.into_values().map(|each| each.reason);
    assert_eq!(Vec::from_iter(reasons), [Reason::TooEarly]);
}

#[test]
fn only_a_strong_reference_or_an_option_extracts_a_member() {
    let files = main_calling("?f").with("libf.a", &archive(&["f:missing"]));
    check(
        &files,
        &[
            ("main.o libf.a", [""; 4]),
            ("-u f main.o libf.a", ["missing"; 4]),
            ("main.o --whole-archive libf.a", ["missing"; 4]),
        ],
    );
}

#[test]
fn two_strong_definitions_are_an_error() {
    let files = main_calling("f").with("strong.o", &object("f")).with("weak.o", &object("?f"));
    check(
        &files,
        &[
            ("main.o strong.o strong.o", ["duplicate:f"; 4]),
            ("main.o weak.o strong.o weak.o", [""; 4]),
            ("main.o strong.o strong.o -z muldefs", [""; 4]),
        ],
    );
}

#[test]
fn a_reference_from_a_discarded_section_is_not_an_error() {
    let files = main_calling("f").with("f.o", &object("f unused:missing"));
    check(
        &files,
        &[
            ("main.o f.o", ["missing"; 4]),
            ("main.o f.o --gc-sections", [""; 4]),
            ("main.o f.o --gc-sections --export-dynamic", ["missing"; 4]),
        ],
    );
}

#[test]
fn a_shared_library_may_have_undefined_symbols_but_no_absolute_addresses() {
    let files = MemoryFs::default().with("pic.o", &object("f:missing")).with("fixed.o", &object("_start:&g g"));
    check(
        &files,
        &[
            ("-shared pic.o", [""; 4]),
            ("-shared -z defs pic.o", ["missing"; 4]),
            ("fixed.o", [""; 4]),
            ("-pie fixed.o", ["not-pic"; 4]),
            ("-shared fixed.o", ["not-pic"; 4]),
        ],
    );
}

#[test]
fn only_gnu_ld_reads_the_dependencies_of_a_library() {
    let files = main_calling("f")
        .with("libalone.so", &library("f -missing"))
        .with("libf.so", &library("f -missing libg.so"))
        .with("own/libg.so", &library("g"));
    check(
        &files,
        &[
            ("main.o libalone.so", ["missing", "missing", "missing", "unknown"]),
            ("main.o libalone.so --allow-shlib-undefined", [""; 4]),
            ("main.o libf.so -rpath-link own", ["missing", "", "", ""]),
        ],
    );
}

#[test]
fn gnu_ld_drops_an_as_needed_library_that_precedes_its_user() {
    let files = main_calling("f").with("libf.so", &library("f"));
    check(&files, &[("--as-needed libf.so main.o", ["f", "", "", ""]), ("--as-needed main.o libf.so", [""; 4])]);
}

#[test]
fn a_library_search_prefers_a_shared_library_and_follows_linker_scripts() {
    let files = main_calling("f")
        .with("own/libf.so", &library("f"))
        .with("own/libf.a", &archive(&["f:missing"]))
        .with("own/libscript.so", b"INPUT(-lf)");
    check(
        &files,
        &[
            ("main.o -Lown -lf", [""; 4]),
            ("main.o -Lown -Bstatic -lf", ["missing"; 4]),
            ("main.o -Lown -lscript", [""; 4]),
            ("main.o -lf", ["no-library:f"; 4]),
        ],
    );
}

#[test]
fn options_are_modelled_harmless_or_unknown() {
    let files = MemoryFs::default().with("main.o", &object("_start")).with("versions", b"{ global: absent; };");
    check(
        &files,
        &[
            ("main.o --build-id -z relro", [""; 4]),
            ("main.o -T layout.ld", ["unknown"; 4]),
            ("main.o --end-group", ["rejected", "rejected", "rejected", ""]),
            ("main.o -shared --version-script versions", ["", "", "unknown", ""]),
        ],
    );
}
