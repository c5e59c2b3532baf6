//! Reads what clang's offload drivers print for `-###`.
//!
//! The old offload driver plans one lld job for each target, a job that assembles the results into an object, and the
//! host link. The new driver plans a single `clang-linker-wrapper` job, whose arguments include the host link's.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_formats::hip::TargetId;
use nvar_formats::{GpuTarget, Platform};
use nvar_input::{HIP_DEVICE_LINK, SAMPLE_OBJECT, Unknown};

use super::PlanError;
use crate::clang_link::lto::Options;
use crate::command::Arg;
use crate::command::host::{CommandLine, DriverArgs, ProbeOutput};
use crate::problem::Refusal;
use crate::{Clang, Rejection};

/// The prefixes of the device lld's options that affect no symbol.
const HARMLESS_LLD_OPTIONS: &str =
    "--no-undefined -shared -plugin-opt= --lto- --whole-archive --no-whole-archive -mllvm=";
/// Further harmless options of lld, whose value is the next argument.
const HARMLESS_LLD_OPTIONS_WITH_VALUE: [&str; 5] = ["-flavor", "-m", "-mllvm", "-o", "-plugin"];
/// The same for nvlink.
const HARMLESS_NVLINK_OPTIONS: &str =
    "-v --verbose -w --disable-warnings -suppress- --suppress- -plugin-opt= --plugin-opt= --lto- -mllvm=";
/// The prefixes of the options that `clang-linker-wrapper` does not pass on to the host linker.
const WRAPPER_OPTIONS: &str = "\
    --should-extract= --device-compiler= --host-triple= --linker-path= --opt-level= --cuda-path= --device-debug \
    --wrapper- --compress --amdhsa-code-object-version= --amdgpu- --pass-remarks --no-lto --emit-fatbin";
/// The prefixes of the driver's errors about `--offload-arch`.
const TARGET_ERRORS: [&str; 4] = [
    "invalid offload arch combinations",
    "invalid target ID",
    "unsupported HIP gpu architecture",
    "unsupported CUDA gpu architecture",
];

/// What the driver would do for one command.
pub(crate) struct DriverPlan {
    pub(crate) options: Options,
    pub(super) args: DriverArgs,
    /// The requested targets. The old driver does no device link if there are none. The new driver also links every
    /// target that an object has.
    pub(crate) targets: Vec<GpuTarget>,
    /// Whether the device's linker takes every member of an archive, and not only those that define a referenced symbol.
    pub(crate) whole_archive: bool,
    /// Whether nvlink gets `-g`, as it does if the link has `-g` and no optimisation. Up to clang 19, `-O2` is the default.
    pub(crate) has_nvlink_debug: bool,
    /// Whether the link's `-O` reaches LTO for NVIDIA. From clang 20, that takes `-foffload-lto`.
    pub(crate) has_nvptx_level: bool,
    /// The `-l` and `-L` options that the device's linker alone gets, each with its platform unless it is for all.
    pub(super) device_options: Vec<(Option<Platform>, BString)>,
    /// The directory of the driver's own programs, if it was probed.
    pub(super) driver_directory: Option<PathBuf>,
    /// The host linker's command line, if the command links the host and the driver was probed.
    pub(crate) host: Option<CommandLine>,
}

impl DriverPlan {
    pub(super) fn new(options: Options, args: DriverArgs) -> Self {
        Self {
            options,
            args,
            targets: Vec::new(),
            whole_archive: true,
            has_nvlink_debug: false,
            has_nvptx_level: true,
            device_options: Vec::new(),
            driver_directory: None,
            host: None,
        }
    }

    /// Removes from the host linker's arguments the options for `clang-linker-wrapper` that the user gave with `-Wl,`.
    pub(super) fn take_wrapper_options(&mut self, host: &mut Vec<Arg>) -> Result<(), PlanError> {
        let clang = self.options.clang;
        for arg in host.extract_if(.., |arg| has_prefix_in("--wrapper- --should-extract=", &arg.value)) {
            if arg.value.starts_with(b"--should-extract=") && !clang.has_should_extract() {
                return Err(PlanError::Rejected(Rejection::ByDriver(Refusal::UnknownOption(arg.value)), Some(clang)));
            }
            let lists = arg.value.strip_prefix(b"--should-extract=").into_iter();
            for id in lists.flat_map(|list| list.split_str(",")) {
                self.add_target(id)?;
            }
        }
        Ok(())
    }

    fn add_target(&mut self, id: &[u8]) -> Result<(), Unknown> {
        self.targets.push(GpuTarget::parse(id).ok_or_else(|| Unknown::UnreadTarget(id.into()))?);
        Ok(())
    }

    pub(crate) fn links_device(&self) -> bool {
        self.options.clang.has_new_driver || !self.targets.is_empty()
    }

    /// Takes the targets and the options from the driver's jobs, and returns the host link's job.
    pub(super) fn read_jobs(&mut self, jobs: &[Vec<BString>]) -> Result<Vec<BString>, Unknown> {
        match jobs {
            [job] if runs(job, "clang-linker-wrapper") => self.read_new_driver_job(job),
            [device @ .., host] => self.read_old_driver_jobs(device, host),
            [] => Ok(Vec::new()),
        }
    }

    fn read_old_driver_jobs(&mut self, device: &[Vec<BString>], host: &[BString]) -> Result<Vec<BString>, Unknown> {
        let mut assembled = None;
        for job in device {
            if job.iter().any(|arg| arg == "-plugin-opt=-amdgpu-internalize-symbols") {
                check_options(HARMLESS_LLD_OPTIONS, job[1..].iter().map(|arg| &arg[..]))?;
                self.options.optimises = !job.iter().any(|arg| arg == "-plugin-opt=O0");
                self.whole_archive = job.iter().any(|arg| arg == "--whole-archive");
            } else if job.iter().any(|arg| arg.starts_with(b"-bundle-align")) {
                let lists = job.iter().filter_map(|arg| arg.strip_prefix(b"-targets="));
                for id in lists.flat_map(|list| list.split_str(",")).filter(|id| !id.starts_with(b"host-")) {
                    self.targets.push(TargetId::of_entry(id).ok_or_else(|| Unknown::UnreadTarget(id.into()))?.into());
                }
            } else if job.iter().any(|arg| arg.ends_with(b".mcin")) {
                assembled = job.iter().skip_while(|arg| *arg != "-o").nth(1);
            }
        }
        // Without an assembled object, other jobs mean another kind of offloading, or a result that is not an object.
        if assembled.is_none()
            && let Some(job) = device.iter().find(|job| !runs(job, "clang-offload-bundler"))
        {
            return Err(Unknown::NoPlan(job[0].clone()));
        }
        let mut args = Vec::new();
        for arg in host {
            if Some(arg) == assembled {
                args.push(HIP_DEVICE_LINK.into());
            } else if !is_temporary(arg) {
                args.push(arg.clone());
            }
        }
        Ok(args)
    }

    fn read_new_driver_job(&mut self, job: &[BString]) -> Result<Vec<BString>, Unknown> {
        self.options.clang.has_new_driver = true;
        let (mut host, mut lld_options, mut nvlink_options) = (Vec::new(), Vec::new(), Vec::new());
        let is_debug = |arg: &BString| {
            arg == "--device-debug"
                || arg.contains_str("=nvptx64-nvidia-cuda=-g") && !arg.ends_with(b"-g0") && !arg.contains_str("-gline-")
        };
        let mut has_level = self.options.clang.runs_lto_in_wrapper();
        for arg in &job[1..] {
            match arg.split_once_str("=").unwrap_or((arg, b"")) {
                (b"--linker-path", linker) => host.insert(0, linker.into()),
                (b"--should-extract", id) => self.add_target(id)?,
                (b"--opt-level" | b"--device-compiler", value)
                    if value.starts_with(b"O") || value.contains_str("=-O") =>
                {
                    (self.options.optimises, has_level) = (!value.ends_with(b"O0"), true);
                }
                (b"--device-linker", option) => {
                    let (platform, option) = match option.split_once_str("=") {
                        Some((triple, option)) if triple.starts_with(b"nvptx") => (Some(Platform::Cuda), option),
                        Some((triple, option)) if triple.starts_with(b"amdgcn") => (Some(Platform::Hip), option),
                        _ => (None, option),
                    };
                    match (option, platform) {
                        ([b'-', b'l' | b'L', _, ..], _) if !self.options.clang.runs_lto_in_wrapper() => {
                            self.device_options.push((platform, option.into()));
                        }
                        (b"-g", None | Some(Platform::Cuda)) => {
                            self.has_nvlink_debug = !self.options.clang.runs_lto_in_wrapper()
                        }
                        (_, Some(Platform::Cuda)) => nvlink_options.push(option),
                        (_, None) if has_prefix_in(HARMLESS_NVLINK_OPTIONS, option) => {}
                        _ => lld_options.push(option),
                    }
                }
                (b"-mllvm" | b"--", _) => {}
                _ if is_temporary(arg) || has_prefix_in(WRAPPER_OPTIONS, arg) && !arg.starts_with(b"--compress-") => {}
                _ => host.push(arg.clone()),
            }
        }
        let is_unoptimised =
            if has_level { !self.options.optimises } else { self.options.clang.debugs_without_level() };
        self.has_nvlink_debug |= is_unoptimised && job.iter().any(is_debug);
        self.has_nvptx_level = self.options.clang.runs_lto_in_wrapper()
            || job.iter().any(|arg| arg.contains_str("=nvptx64-nvidia-cuda=-flto"));
        check_options(HARMLESS_LLD_OPTIONS, lld_options.into_iter())?;
        check_options(HARMLESS_NVLINK_OPTIONS, nvlink_options.into_iter())?;
        Ok(host)
    }
}

/// Reads the version of clang or flang from the output of a probe.
pub(super) fn identify(output: &ProbeOutput, has_perl_hipcc: bool) -> Option<Clang> {
    let (vendor, version) = output.text.lines().find_map(|line| line.split_once_str("lang version "))?;
    let version = version.split_str(".").next()?.to_str().ok()?.parse().ok()?;
    Some(Clang {
        version,
        has_new_driver: false,
        is_assumed: false,
        is_amd_build: vendor.contains_str("AMD"),
        has_perl_hipcc,
    })
}

/// Returns the error of a probe, if it is one that the real command would have too.
pub(super) fn rejection(output: &ProbeOutput) -> Option<Rejection> {
    let error = output.error()?;
    if TARGET_ERRORS.iter().any(|prefix| error.starts_with_str(prefix)) {
        return Some(Rejection::OffloadTargets(Refusal::ByDriver(error.to_string())));
    }
    output.refusal().map(Rejection::ByDriver)
}

/// Fails on the first option for the device's linker that may affect symbols.
fn check_options<'a>(harmless: &str, mut args: impl Iterator<Item = &'a [u8]>) -> Result<(), Unknown> {
    while let Some(arg) = args.next() {
        if HARMLESS_LLD_OPTIONS_WITH_VALUE.iter().any(|option| option.as_bytes() == arg) {
            args.next();
        } else if !is_temporary(arg) && !has_prefix_in(harmless, arg) {
            return Err(Unknown::Option([b"-Xoffload-linker ", arg].concat().into()));
        }
    }
    Ok(())
}

fn runs(job: &[BString], program: &str) -> bool {
    job.first().is_some_and(|first| base_name(first).starts_with(program.as_bytes()))
}

/// Whether this is the probe's sample object, or a file that the driver derives from it or from an archive of its own.
fn is_temporary(arg: &[u8]) -> bool {
    let name = base_name(arg);
    name.starts_with_str(SAMPLE_OBJECT.trim_end_matches(".o")) || name.starts_with(b"libbc-")
}

fn has_prefix_in(prefixes: &str, arg: &[u8]) -> bool {
    prefixes.split(' ').any(|prefix| arg.starts_with_str(prefix))
}
