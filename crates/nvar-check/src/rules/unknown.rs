//! Findings for the reasons why a verdict is `unknown`.

use nvar_formats::Platform;
use nvar_input::{InputError, Location, Symbol, Unknown, demangle};
use nvar_link::DeviceLink;

use crate::wording::{compiles_first, device_linker, gibibytes, kind_of_code, named, unknown_option};
use crate::{Code, Facts, Finding, Stage, Subject, list, module_name};

/// Returns a finding for each reason, except that all opaque images share one. `link` is given for a device link.
pub(super) fn explain<'a>(
    unknowns: impl IntoIterator<Item = &'a Unknown>,
    stage: Stage,
    link: Option<&DeviceLink>,
) -> Vec<Finding> {
    let (mut findings, mut opaque, mut symbols) = (Vec::new(), Vec::new(), Vec::new());
    for unknown in unknowns {
        if let Unknown::OpaqueImage { location, might_define } = unknown {
            opaque.push(location);
            symbols.extend(might_define);
        } else {
            findings.push(describe(unknown, stage, link));
        }
    }
    if !opaque.is_empty() {
        findings.insert(0, opaque_images(&opaque, symbols));
    }
    findings
}

/// Returns the finding for a file that a search or an audit had to skip.
pub fn unreadable(error: &InputError, stage: Stage) -> Finding {
    Finding::new(Code::UnreadableFile, stage, format!("nvar passed over {error}"), Vec::new())
        .about(Facts::new("unreadable").location(&error.location))
}

fn opaque_images<'a>(locations: &[&Location], might_define: impl IntoIterator<Item = &'a Symbol>) -> Finding {
    let cause =
        format!("the device code of {} is in a form that only NVIDIA's tools read, such as LTO", list(locations));
    let finding = Finding::new(Code::OpaqueDeviceCode, Stage::DeviceLink, cause, Vec::new())
        .about(Facts::new("opaque").locations(locations.iter().copied()))
        .fix("compile with PTX or a cubin beside the LTO code, as -dlto -arch=sm_80 does");
    let names = Vec::from_iter(might_define.into_iter().map(demangle));
    if names.is_empty() {
        return finding;
    }
    finding.note(format!("it may define {}, which no other input does", list(names)))
}

/// Baselines store the name given to each `Facts::new`, so those names must not change with the messages.
fn describe(unknown: &Unknown, stage: Stage, link: Option<&DeviceLink>) -> Finding {
    let new = |code, stage, facts: Facts, cause: String| Finding::new(code, stage, cause, Vec::new()).about(facts);
    let unmodelled = |facts, cause| new(Code::UnmodelledCommand, stage, facts, cause);
    let undecided = |facts, cause| new(Code::UndecidedLink, stage, facts, cause);
    let of_load = |facts, cause| new(Code::UndecidedLink, Stage::Load, facts, cause);
    let of_launch = |facts, cause| new(Code::UndecidedLaunch, Stage::Launch, facts, cause);
    let as_cubins = "compile for the link's target, so that nvlink takes cubins";
    match unknown {
        Unknown::Program(program) => unmodelled(
            Facts::new("program").program(program),
            format!("nvar checks commands of nvcc, nvlink, hipcc, GCC, clang and the host linkers, and this one runs {program}"),
        ),
        Unknown::Option(option) => unmodelled(Facts::new("option").name(option), unknown_option(option)),
        Unknown::Source(path) => unmodelled(Facts::new("source").file(path), compiles_first(path)),
        Unknown::NoPlan(driver) => {
            let expected = if stage == Stage::HostLink { "name one command of a linker" } else { "plan a link that nvar knows" };
            unmodelled(
                Facts::new("no-plan").program(driver),
                format!("{driver} is not installed, does not answer, or with -### does not {expected}"),
            )
        }
        Unknown::Input(error) => {
            let platform = link.map_or(Platform::Cuda, |link| link.toolchain.platform());
            let linker = if stage == Stage::HostLink { "the linker" } else { device_linker(platform) };
            undecided(Facts::new("input").location(&error.location), format!("nvar cannot tell what {linker} makes of {error}"))
        }

        Unknown::OpaqueImage { location, might_define } => opaque_images(&[location], might_define),
        Unknown::UnreadCode(location, label) => new(
            Code::OpaqueDeviceCode,
            Stage::DeviceLink,
            Facts::new("passed-through").location(location).name(label),
            format!("{location} has {}, which nvar does not read", kind_of_code(label)),
        ),

        Unknown::NativeTarget => unmodelled(
            Facts::new("native-target"),
            "-arch=native stands for this machine's GPU, which nvar does not ask".to_owned(),
        )
        .fix("name the target, as in -arch=sm_80"),
        Unknown::ToolkitLibrary(name) => undecided(
            Facts::new("toolkit-library").name(format_args!("-l{name}")),
            format!("-l{name} may define what the inputs lack, and the toolkit's directories are not at hand"),
        )
        .fix("add that library's directory with -L"),
        Unknown::DeviceLto => undecided(
            Facts::new("optimiser"),
            "the PTX beside the LTO code has a fault, which the optimiser may or may not remove".to_owned(),
        )
        .fix("check the command without -dlto to see it"),
        Unknown::Registers { kernel, function } => undecided(
            Facts::new("registers").names(&kernel.from),
            format!(
                "kernel {} has a limit on registers, and whether {} keeps to it shows only when nvlink compiles their PTX",
                named(kernel),
                named(function)
            ),
        )
        .fix(as_cubins),
        Unknown::WeakCopies => undecided(
            Facts::new("weak-copies"),
            "copies of an inline function differ, and which one counts shows only when nvlink compiles their PTX".to_owned(),
        )
        .fix(as_cubins),
        Unknown::ReplacedCopy(copy) => undecided(
            Facts::new("replaced-copy").location(&copy.location),
            format!(
                "another copy of {} replaces the one in {}, at which this nvlink may fail with \"unexpected reloc\"",
                named(copy),
                copy.location
            ),
        )
        .fix("compile both with the same flags, or link the other one first"),
        Unknown::NearSharedLimit(kernel) => undecided(
            Facts::new("near-shared-limit").names(&kernel.from),
            format!("whether the shared memory of kernel {} fits depends on how nvlink lays it out", named(kernel)),
        ),
        Unknown::NearConstantLimit => undecided(
            Facts::new("near-constant-limit"),
            "whether the __constant__ data fits depends on how nvlink lays it out".to_owned(),
        ),

        Unknown::UnreadTarget(label) => unmodelled(
            Facts::new("passed-through").name(label),
            format!("the command links for {label}, whose code nvar does not read"),
        ),
        Unknown::OffloadedCuda(location) => unmodelled(
            Facts::new("offloaded-cuda").location(location),
            format!("{location} is CUDA code, whose link by clang nvar does not simulate"),
        )
        .fix("check its device symbols with `nvar why-undefined`"),
        Unknown::Folding => {
            let cause = "no input defines these, and the link fails unless the optimiser folds their uses away";
            let subjects = link.into_iter().flat_map(|link| &link.unsettled).map(Subject::of_device).collect();
            Finding { subjects, ..undecided(Facts::new("folding"), cause.to_owned()) }
                .note("each use hangs on something that only the link shows, such as a function's constant result")
                .fix("add the archive or object that defines them; `nvar libs` looks for one")
        }

        Unknown::Linker(program) => unmodelled(
            Facts::new("linker").program(program),
            format!("nvar cannot tell that {program} is GNU ld, gold, lld or mold"),
        ),
        Unknown::NoToolkit => unmodelled(
            Facts::new("no-toolkit"),
            "the host link was not checked: the toolkit, whose libraries nvcc adds, is not at hand".to_owned(),
        ),
        Unknown::GccOffload(locations) => undecided(
            Facts::new("gcc-offload").locations(locations),
            format!("GCC links the OpenMP or OpenACC offload code of {} too, and nvar does not check that link", list(locations)),
        ),
        Unknown::HostLto(symbols) => undecided(
            Facts::new("optimiser").names(symbols),
            format!("no input defines {}; the link fails unless LTO removes the code that needs it", list(symbols.iter().map(demangle))),
        )
        .fix("add the library or object that defines it; `nvar why-undefined` on the inputs looks for one"),
        Unknown::LinkerRelease(flavour) => undecided(
            Facts::new("release"),
            format!("some releases of {} refuse this link and some do not, and this one was not tried", flavour.name()),
        ),
        Unknown::DemangledPatterns(script) => undecided(
            Facts::new("demangled-patterns").file(script),
            format!("the verdict depends on which symbols match the extern \"C++\" patterns of {}", script.display()),
        ),
        Unknown::NearSizeLimit(bytes) => undecided(
            Facts::new("near-size-limit"),
            format!("code and data come to {}, and whether all references still reach depends on the layout", gibibytes(*bytes)),
        ),

        Unknown::SystemLibraries(machine) => new(
            Code::MissingSystemLibraries,
            stage,
            Facts::new("system-libraries").name(machine),
            format!("host symbols were not all checked: this machine lacks the system libraries for {machine}"),
        )
        .fix("add a directory that has them to LD_LIBRARY_PATH, or name their root with --sysroot"),
        Unknown::ForeignBinary(location) => of_load(
            Facts::new("other-processor").location(location),
            format!("{location} is not for x86-64, aarch64 or ppc64le, whose loaders are those that nvar knows"),
        ),
        Unknown::OtherLoader(location) => of_load(
            Facts::new("other-loader").location(location),
            format!("the load of {location} was not checked: it is for another C library than glibc, such as musl"),
        ),

        Unknown::LaunchAfterFailedLoad => of_launch(
            Facts::new("failed-load"),
            "the device links were not matched with the GPUs, since the load lacks a library".to_owned(),
        ),
        Unknown::UnreadableGpuCode(error) => of_launch(
            Facts::new("unreadable").location(&error.location),
            format!("nvar cannot read the GPU code of {error}"),
        ),
        Unknown::HipCompression { location, version, runtime } => of_launch(
            Facts::new("compression").location(location),
            format!("{location} has compressed bundles of version {version}, and {runtime} may or may not read them"),
        ),
        Unknown::UnmatchedImage(location, label) => of_launch(
            Facts::new("passed-through").location(location),
            format!("{location} has no image for the GPU, but {}, which nvar cannot match with a GPU", kind_of_code(label)),
        ),
        Unknown::Kpacked(location) => of_launch(
            Facts::new("kpack").location(location),
            format!("ROCm's kpack has moved the code objects of {location} into an archive, which nvar does not read"),
        ),
        Unknown::NoSections(location) => of_launch(
            Facts::new("no-sections").location(location),
            format!("{location} has CUDA code, and no section headers to find it by"),
        ),
        Unknown::Constructors(location) => of_launch(
            Facts::new("constructors").location(location),
            format!("{location} binds modules to its own device link, and does not show whether it has their host code"),
        ),
        Unknown::SeveralLinks(location) => of_launch(
            Facts::new("several-links").location(location),
            format!("{location} has several device links, and does not show which covers which module"),
        ),
        Unknown::NoLink { module, definer } => of_launch(
            Facts::new("no-link").location(definer).name(module_name(module)),
            format!("the constructor of {} calls into {definer}, which shows no device link that covers it", module_name(module)),
        ),
        Unknown::LinkCode { module: None, link } => of_launch(
            Facts::new("link-code").location(link),
            format!("nvar cannot find the images of the device link in {link}"),
        ),
        Unknown::LinkCode { module: Some(module), link } => of_launch(
            Facts::new("link-code").location(link).name(module_name(module)),
            format!("the device link in {link} leaves {} to the driver, and nvar cannot find or read its code", module_name(module)),
        ),
    }
}
