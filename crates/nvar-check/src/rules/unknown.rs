//! Writes the finding for each reason why a verdict is `unknown`.

use nvar_input::{InputError, Location, Symbol, Unknown};
use nvar_link::{DeviceLink, Toolchain};

use crate::markup::{BECAUSE, file_and_reason, list, symbol_name};
use crate::wording::{
    device_link_in, device_linker, file_names, for_offload_compiler, gibibytes, is_prebuilt, kind_of_code, named,
};
use crate::{Code, Facts, Finding, Stage, Subject, module_name};

/// The cause in `Facts` of a link whose result depends on what the optimiser removes.
pub(super) const LEFT_TO_OPTIMISER: &str = "optimiser";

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
    Finding::new(Code::UnreadableFile, stage, format!("nvar skipped {}", file_and_reason(error)), Vec::new())
        .about(Facts::new("unreadable").location(&error.location))
}

fn opaque_images<'a>(locations: &[&Location], might_define: impl IntoIterator<Item = &'a Symbol>) -> Finding {
    let cause = format!(
        "nvar cannot read the device code of {}{BECAUSE}it is in a form that only NVIDIA's tools read, such as LTO",
        list(locations)
    );
    let mut finding = Finding::new(Code::OpaqueDeviceCode, Stage::DeviceLink, cause, Vec::new())
        .about(Facts::new("opaque").locations(locations.iter().copied()));
    let own = locations.iter().map(|location| &location.file).filter(|file| !is_prebuilt(file));
    let own = file_names(own);
    if !own.is_empty() {
        finding =
            finding.fix(format!("compile {own} with PTX or a cubin beside the LTO code, as -dlto -arch=sm_80 does"));
    }
    let names = Vec::from_iter(might_define.into_iter().map(symbol_name));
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
    let as_cubins = "compile cubins for the link's target, so that nvlink does not have to compile PTX";
    match unknown {
        Unknown::Program(program) => unmodelled(
            Facts::new("program").program(program),
            format!(
                "nvar cannot check commands of {program}{BECAUSE}it knows nvcc, nvlink, hipcc, GCC, clang, flang, the host \
                 linkers, and the wrappers of Kokkos, MPI and libtool"
            ),
        )
        .fix("put `nvar run --` in front of the command, which explains its errors if it fails"),
        Unknown::Option(option) => {
            unmodelled(Facts::new("option").name(option), format!("nvar does not know what {option} does to this link"))
        }
        Unknown::Source(path) => unmodelled(
            Facts::new("source").file(path),
            format!("the command compiles {} first, and nvar reads only compiled code", path.display()),
        ),
        Unknown::NoPlan(driver) => {
            let expected =
                if stage == Stage::HostLink { "exactly one linker command" } else { "a link that nvar knows" };
            unmodelled(
                Facts::new("no-plan").program(driver),
                format!(
                    "nvar cannot get the link command from {driver}{BECAUSE}it is not installed, does not respond, or \
                     does not show {expected}"
                ),
            )
        }
        Unknown::Input(error) => {
            let linker = if stage == Stage::HostLink { "the linker" } else { device_linker(link) };
            undecided(
                Facts::new("input").location(&error.location),
                format!("nvar cannot tell how {linker} handles {}", file_and_reason(error)),
            )
        }

        Unknown::OpaqueImage { location, might_define } => opaque_images(&[location], might_define),
        Unknown::UnreadCode(location, label) => new(
            Code::OpaqueDeviceCode,
            Stage::DeviceLink,
            Facts::new("passed-through").location(location).name(label),
            format!("nvar cannot read the device code of {location}{BECAUSE}it is {}", kind_of_code(label)),
        ),

        Unknown::NativeTarget => unmodelled(
            Facts::new("native-target"),
            "-arch=native depends on this machine's GPU, which nvar does not query".to_owned(),
        )
        .fix("name the target, as in -arch=sm_80"),
        Unknown::ToolkitLibrary(name) => undecided(
            Facts::new("toolkit-library").name(format_args!("-l{name}")),
            format!(
                "nvar cannot find -l{name}{BECAUSE}it may define the undefined symbols, and the toolkit's directories \
                 are not available"
            ),
        )
        .fix("add that library's directory with -L"),
        Unknown::DeviceLto => undecided(
            Facts::new(LEFT_TO_OPTIMISER),
            format!(
                "the result depends on device LTO{BECAUSE}the PTX beside the LTO code has an error, which the \
                 optimiser may remove"
            ),
        )
        .fix("check the command without -dlto to see the error"),
        Unknown::Registers { kernel, function } => undecided(
            Facts::new("registers").names(&kernel.from),
            format!(
                "kernel {} may exceed its register limit{BECAUSE}the register count of {} is only known once nvlink \
                 compiles its PTX",
                named(kernel),
                named(function)
            ),
        )
        .fix(as_cubins),
        Unknown::WeakCopies => undecided(
            Facts::new("weak-copies"),
            format!(
                "copies of an inline function differ{BECAUSE}which one nvlink keeps is only known once it compiles \
                 their PTX"
            ),
        )
        .fix(as_cubins),
        Unknown::ReplacedCopy(copy) => undecided(
            Facts::new("replaced-copy").location(&copy.location),
            format!(
                "this nvlink may fail with \"unexpected reloc\"{BECAUSE}another copy of {} replaces the one in {}",
                named(copy),
                copy.location
            ),
        )
        .fix("compile both with the same flags, or link the other one first"),
        Unknown::NearSharedLimit(kernel) => undecided(
            Facts::new("near-shared-limit").names(&kernel.from),
            format!(
                "kernel {} is close to the shared memory limit{BECAUSE}whether it fits depends on nvlink's layout",
                named(kernel)
            ),
        ),
        Unknown::NearConstantLimit => undecided(
            Facts::new("near-constant-limit"),
            format!("the __constant__ data is close to its limit{BECAUSE}whether it fits depends on nvlink's layout"),
        ),

        Unknown::UnreadTarget(label) => unmodelled(
            Facts::new("passed-through").name(label),
            format!("nvar cannot read code for the target {label}"),
        ),
        Unknown::NoNvlink => unmodelled(
            Facts::new("no-nvlink"),
            format!("the device link was not checked{BECAUSE}nvar cannot find the nvlink that clang would run"),
        )
        .fix("put the CUDA toolkit's bin directory on the PATH, or link with --cuda-path"),
        Unknown::NewPtxas(ptxas) => undecided(
            Facts::new("new-ptxas"),
            format!("GCC's assembler may fail{BECAUSE}it checks its PTX with {}, which rejects GCC's default target", ptxas.display()),
        )
        .fixes(link.map(|link| format!("add {}, or remove that ptxas from the PATH", for_offload_compiler(link, "nvptx-none=-misa=sm_53")))),
        Unknown::Folding if let Some(link) = link.filter(|link| matches!(link.toolchain, Toolchain::Gcc(_))) => {
            let cause = "these symbols are undefined, unless the device's compiler needs no call for them";
            let libraries = link.likely_folded.iter().filter_map(|undefined| link.device_libraries.get(&undefined.symbol));
            let subjects = link.likely_folded.iter().map(Subject::of_device).collect();
            Finding { subjects, ..undecided(Facts::new("folding"), cause.to_owned()) }
                .fixes(libraries.map(|name| format!("add {}", for_offload_compiler(link, &format!("-l{name}")))))
        }
        Unknown::Folding => {
            let cause = "these symbols are undefined, unless the optimiser removes their uses";
            let subjects = link.into_iter().flat_map(|link| &link.likely_folded).map(Subject::of_device).collect();
            Finding { subjects, ..undecided(Facts::new("folding"), cause.to_owned()) }
                .note(
                    "each use depends on something that is only known at link time, such as a function's constant \
                     result",
                )
                .fix("add the archive or object that defines them; `nvar libs` looks for one")
        }

        Unknown::Linker(program) => unmodelled(
            Facts::new("linker").program(program),
            format!("nvar does not recognise {program} as GNU ld, gold, lld or mold"),
        ),
        Unknown::NoToolkit => unmodelled(
            Facts::new("no-toolkit"),
            format!(
                "the host link was not checked{BECAUSE}nvar cannot find the CUDA toolkit, whose libraries nvcc adds"
            ),
        ),
        Unknown::GccOffload(locations) => undecided(
            Facts::new("gcc-offload").locations(locations),
            format!(
                "nvar checks GCC's offload link only for a command of GCC{BECAUSE}{} has such code",
                list(locations)
            ),
        ),
        Unknown::HostLto(symbols) => undecided(
            Facts::new(LEFT_TO_OPTIMISER).names(symbols),
            format!(
                "no input defines {}{BECAUSE}the link fails unless LTO removes the code that uses it",
                list(symbols.iter().map(symbol_name))
            ),
        )
        .fix("add the library or object that defines it; `nvar why-undefined` on the inputs looks for one"),
        Unknown::LinkerRelease(flavour) => undecided(
            Facts::new("release"),
            format!(
                "the result depends on the release of {}{BECAUSE}some releases reject this link, and nvar was not \
                 tested with this one",
                flavour.name()
            ),
        ),
        Unknown::DemangledPatterns(script) => undecided(
            Facts::new("demangled-patterns").file(script),
            format!(
                "nvar cannot evaluate the extern \"C++\" patterns of {}{BECAUSE}the verdict depends on which symbols \
                 they match",
                script.display()
            ),
        ),
        Unknown::NearSizeLimit(bytes) => undecided(
            Facts::new("near-size-limit"),
            format!(
                "code and data total {}, so relocations may overflow{BECAUSE}that depends on the layout",
                gibibytes(*bytes)
            ),
        ),

        Unknown::SystemLibraries(machine) => new(
            Code::MissingSystemLibraries,
            stage,
            Facts::new("system-libraries").name(machine),
            format!("this machine lacks the system libraries for {machine}{BECAUSE}some host symbols were not checked"),
        )
        .fix("add a directory that has them to LD_LIBRARY_PATH, or run `nvar check FILE --sysroot DIR`"),
        Unknown::ForeignBinary(location) => of_load(
            Facts::new("other-processor").location(location),
            format!("the load of {location} was not checked{BECAUSE}it is not for x86-64, aarch64 or ppc64le"),
        ),
        Unknown::OtherLoader(location) => of_load(
            Facts::new("other-loader").location(location),
            format!(
                "the load of {location} was not checked{BECAUSE}it is for a C library other than glibc, such as musl"
            ),
        ),

        Unknown::LaunchAfterFailedLoad => of_launch(
            Facts::new("failed-load"),
            "--gpu was checked only in part: a library or a device link is missing".to_owned(),
        ),
        Unknown::UnreadableGpuCode(error) => of_launch(
            Facts::new("unreadable").location(&error.location),
            format!("nvar cannot read the GPU code of {}", file_and_reason(error)),
        ),
        Unknown::HipCompression { location, version, runtime } => of_launch(
            Facts::new("compression").location(location),
            format!(
                "{runtime} may not be able to read {location}{BECAUSE}it has compressed bundles of version {version}"
            ),
        ),
        Unknown::UnmatchedImage(location, label) => of_launch(
            Facts::new("passed-through").location(location),
            format!(
                "{location} may not run on the GPU{BECAUSE}it has no image for it, but has {}, which nvar cannot \
                 match with a GPU",
                kind_of_code(label)
            ),
        ),
        Unknown::Kpacked(location) => of_launch(
            Facts::new("kpack").location(location),
            format!(
                "nvar cannot read the GPU code of {location}{BECAUSE}ROCm's kpack has moved its code objects into an \
                 archive"
            ),
        ),
        Unknown::NoSections(location) => of_launch(
            Facts::new("no-sections").location(location),
            format!("nvar cannot find the CUDA code of {location}{BECAUSE}it has no section headers"),
        ),
        Unknown::Constructors(location) => of_launch(
            Facts::new("constructors").location(location),
            format!(
                "nvar cannot tell whether {location} has its modules' host code{BECAUSE}it binds them to its own \
                 device link"
            ),
        ),
        Unknown::SeveralLinks(location) => of_launch(
            Facts::new("several-links").location(location),
            format!("{location} has several device links{BECAUSE}nvar cannot tell which one covers which module"),
        ),
        Unknown::NoLink { module, definer } => of_launch(
            Facts::new("no-link").location(definer).name(module_name(module)),
            format!(
                "nvar cannot find the device link of {} in {definer}{BECAUSE}the module's constructor calls into that \
                 file",
                module_name(module)
            ),
        ),
        Unknown::LinkCode { module: None, link } => of_launch(
            Facts::new("link-code").location(link),
            format!("nvar cannot find the images of {}", device_link_in(link)),
        ),
        Unknown::LinkCode { module: Some(module), link } => of_launch(
            Facts::new("link-code").location(link).name(module_name(module)),
            format!(
                "nvar cannot find or read the code of {}{BECAUSE}{} leaves it to the driver",
                module_name(module),
                device_link_in(link)
            ),
        ),
    }
}
