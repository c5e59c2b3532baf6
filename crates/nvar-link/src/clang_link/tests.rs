//! Tests the rules of a HIP link, as docs/reference/hip.md states them. The fixtures' sources are in
//! `testdata/sources`: `probe.hip` calls `field_at`, which `field.hip` defines, and has a dead call of `retired`.

use std::path::Path;

use bstr::BString;
use nvar_edit::archive::{self, NewMember, Style};
use nvar_formats::hip::TargetId;
use nvar_input::{FileSystem, MemoryFs};

use super::ClangSimulator;
use super::LinkInput;
use super::lto::{self, Certainty, Options, Output};
use super::plan::DriverFile;
use crate::{Clang, Command, DeviceLink, DeviceLinkError, DeviceLinker, SkippedByDriver, SkippedInput};

const FIELD_AT: &str = "_Z8field_atf";

/// Holds the objects of one compiler, and `libfield.a`.
macro_rules! fixtures {
    ($directory:literal) => {
        with_archive(fixtures!($directory: "field.o" "probe.o" "switch.o" "gate_firm.o" "gate_folded.o"))
    };
    ($directory:literal: $($name:literal)*) => {
        MemoryFs::default()
            $(.with($name, include_bytes!(concat!("../../../../testdata/fixtures/", $directory, "/", $name))))*
    };
}

fn with_archive(files: MemoryFs) -> MemoryFs {
    let field = files.read(Path::new("field.o")).unwrap();
    let member = NewMember::unindexed("field.o".into(), field[..].into());
    files.with("libfield.a", &archive::write(vec![member], Style::INDEXED).unwrap().into_bytes())
}

fn clang_15() -> MemoryFs {
    fixtures!("hip")
}

fn clang_22() -> MemoryFs {
    fixtures!("hip-clang")
}

fn clang_22_new_driver() -> MemoryFs {
    fixtures!("hip-new")
}

/// Runs the back end alone for gfx906, on the objects of clang 15 or 22.
fn lld(version: u32, names: &str) -> Output {
    let fixtures = if version == 15 { clang_15() } else { clang_22() };
    let files = Vec::from_iter(names.split_whitespace().map(|name| DriverFile::read(&fixtures, Path::new(name))));
    let inputs = Vec::from_iter(files.iter().flat_map(DriverFile::objects).map(|object| LinkInput {
        location: &object.location,
        image: &object.images[0],
        is_member: object.location.member.is_some(),
        is_lazy: object.location.member.is_some() && version < 17,
    }));
    let clang = Clang { version, has_new_driver: false, is_assumed: false, is_amd_build: false, has_perl_hipcc: false };
    let options = Options { clang, optimises: true };
    lto::link(options, TargetId::parse(b"gfx906").unwrap(), &inputs)
}

fn undefined(output: &Output) -> Vec<(String, Certainty)> {
    let mut found =
        Vec::from_iter(output.undefined.iter().map(|each| (each.symbol.symbol.to_string(), each.certainty)));
    found.sort_by(|one, other| one.0.cmp(&other.0));
    found
}

fn passes(output: &Output) -> bool {
    output.undefined.is_empty() && output.diagnostics.errors.is_empty() && output.diagnostics.unknowns.is_empty()
}

fn has_duplicate(output: &Output, name: &str) -> bool {
    let is_duplicate = |error: &_| matches!(error, DeviceLinkError::Clash(clash) if clash.symbol.to_string() == name);
    output.diagnostics.errors.iter().any(is_duplicate)
}

#[test]
fn only_a_strong_reference_from_live_code_is_undefined() {
    let output = lld(22, "probe.o");
    assert_eq!(undefined(&output), [(FIELD_AT.into(), Certainty::Certain)]);
    let chain = output.undefined[0].symbol.call_chain.iter().map(|step| step.from.as_ref().unwrap().to_string());
    assert_eq!(Vec::from_iter(chain), ["_Z5probePf", "_Z4bendf"]);
    assert!(passes(&lld(22, "probe.o field.o")));
}

#[test]
fn a_duplicate_definition_hides_undefined_symbols() {
    let output = lld(22, "probe.o switch.o switch.o");
    assert!(has_duplicate(&output, "_Z5twicei") && output.undefined.is_empty());
    assert!(!has_duplicate(&lld(22, "probe.o probe.o"), "_Z4dampf"), "a weak definition may be repeated");
}

#[test]
fn members_are_extracted_on_demand_only_without_whole_archive() {
    assert!(passes(&lld(15, "probe.o libfield.a")));
    assert!(passes(&lld(15, "libfield.a probe.o")));
    assert!(passes(&lld(15, "probe.o field.o libfield.a")));
    assert!(has_duplicate(&lld(22, "probe.o field.o libfield.a"), FIELD_AT));
}

#[test]
fn only_clang_15_fails_without_bitcode() {
    assert!(lld(15, "").diagnostics.errors == [DeviceLinkError::NoBitcode]);
    assert!(passes(&lld(22, "")));
}

#[test]
fn a_reference_that_depends_on_other_modules_may_be_optimised_away() {
    assert_eq!(
        undefined(&lld(22, "gate_folded.o switch.o")),
        [("_Z5gatedi".into(), Certainty::Unlikely), ("_Z7ignoredi".into(), Certainty::Unlikely)]
    );
    assert_eq!(
        undefined(&lld(22, "gate_firm.o switch.o")),
        [("_Z5mixedi".into(), Certainty::Likely), ("_Z6alwaysi".into(), Certainty::Certain)]
    );
}

/// Runs the planner and the back end, with the compiler inferred from the inputs.
fn simulate(files: &MemoryFs, args: &str) -> DeviceLink {
    let args = Vec::from_iter(format!("clang++ --hip-link -fgpu-rdc {args}").split(' ').map(BString::from));
    ClangSimulator::from_inputs(files).simulate(&Command::read(&args, files).ok().unwrap())
}

fn targets(link: &DeviceLink) -> Vec<String> {
    link.real_targets().iter().map(ToString::to_string).collect()
}

#[test]
fn the_old_driver_links_the_requested_targets_and_the_new_one_those_of_the_objects() {
    let args = "--offload-arch=gfx906 probe.o field.o";
    assert_eq!(targets(&simulate(&clang_22(), args)), ["gfx906"]);
    assert_eq!(targets(&simulate(&clang_22_new_driver(), args)), ["gfx906", "gfx90a:xnack+"]);
}

#[test]
fn code_with_a_setting_is_skipped_in_a_link_without_one() {
    let link = simulate(&clang_22(), "--offload-arch=gfx90a probe.o");
    assert!(!link.fails() && matches!(link.skipped.keys().next(), Some(SkippedInput::NoImage { .. })));
    assert!(simulate(&clang_22(), "--offload-arch=gfx90a:xnack+ probe.o").fails());
}

#[test]
fn which_inputs_are_read_depends_on_the_driver() {
    let skipped = |files: MemoryFs, input: &str| {
        let field = files.read(Path::new("field.o")).unwrap();
        let link = simulate(&files.with("field.rocm_o", &field), &format!("--offload-arch=gfx906 probe.o {input}"));
        let reason = link.skipped_by_driver.values().next().copied();
        assert_eq!(link.fails(), reason.is_some(), "{input}");
        reason
    };
    assert_eq!(skipped(clang_15(), "-L. -lfield"), None);
    assert_eq!(skipped(clang_15(), "libfield.a"), Some(SkippedByDriver::ArchiveSpelling));
    assert_eq!(skipped(clang_22(), "libfield.a"), None);
    assert_eq!(skipped(clang_22(), "field.rocm_o"), Some(SkippedByDriver::Suffix));
    assert_eq!(skipped(clang_22(), "-Wl,libfield.a"), Some(SkippedByDriver::ForLinkerOnly));
    assert_eq!(skipped(clang_22_new_driver(), "field.rocm_o"), None);
    assert_eq!(skipped(clang_22_new_driver(), "-Wl,libfield.a"), None);
}
