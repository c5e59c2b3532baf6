//! Reads what a HIP driver prints for `-###`.
//!
//! The old offload driver plans one lld job for each target, a job that assembles the results into an object, and the
//! host link. The new driver plans a single `clang-linker-wrapper` job, whose arguments include the host link's.

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_formats::hip::TargetId;
use nvar_input::{HIP_DEVICE_LINK, SAMPLE_OBJECT, Unknown};

use crate::command::host::{CommandLine, DriverArgs, ProbeOutput};
use crate::hip_link::link::Options;
use crate::problem::Refusal;
use crate::{Clang, Rejection};

/// The prefixes of the device lld's options that affect no symbol.
const HARMLESS_LLD_OPTIONS: &str =
    "--no-undefined -shared -plugin-opt= --lto- --whole-archive --no-whole-archive -mllvm=";
/// Further harmless options of lld, whose value is the next argument.
const HARMLESS_LLD_OPTIONS_WITH_VALUE: [&str; 5] = ["-flavor", "-m", "-mllvm", "-o", "-plugin"];
/// The prefixes of the options that `clang-linker-wrapper` does not pass on to the host linker.
const WRAPPER_OPTIONS: &str = "\
    --should-extract= --device-compiler= --host-triple= --linker-path= --opt-level= --cuda-path= --device-debug \
    --wrapper- --compress --amdhsa-code-object-version= --amdgpu- --pass-remarks --no-lto --emit-fatbin";
/// The prefixes of the driver's errors about `--offload-arch`.
const TARGET_ERRORS: [&str; 3] =
    ["invalid offload arch combinations", "invalid target ID", "unsupported HIP gpu architecture"];

/// What the driver would do for one command.
pub(crate) struct DriverPlan {
    pub(crate) options: Options,
    pub(super) args: DriverArgs,
    /// The requested targets. The old driver does no device link if there are none. The new driver also links every
    /// target that an object has.
    pub(crate) targets: Vec<TargetId>,
    /// The host linker's command line, if the command links the host and the driver was probed.
    pub(crate) host: Option<CommandLine>,
}

impl DriverPlan {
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
                check_lld_options(job[1..].iter().map(|arg| &arg[..]))?;
                self.options.optimises = !job.iter().any(|arg| arg == "-plugin-opt=O0");
                self.options.whole_archive = job.iter().any(|arg| arg == "--whole-archive");
            } else if job.iter().any(|arg| arg.starts_with(b"-bundle-align")) {
                let lists = job.iter().filter_map(|arg| arg.strip_prefix(b"-targets="));
                for id in lists.flat_map(|list| list.split_str(",")).filter(|id| !id.starts_with(b"host-")) {
                    self.targets.push(TargetId::of_entry(id).ok_or_else(|| Unknown::UnreadTarget(id.into()))?);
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
        let (mut host, mut lld_options) = (Vec::new(), Vec::new());
        for arg in &job[1..] {
            match arg.split_once_str("=").unwrap_or((arg, b"")) {
                (b"--linker-path", linker) => host.insert(0, linker.into()),
                (b"--should-extract", id) => {
                    self.targets.push(TargetId::parse(id).ok_or_else(|| Unknown::UnreadTarget(id.into()))?);
                }
                (b"--opt-level" | b"--device-compiler", value)
                    if value.starts_with(b"O") || value.contains_str("=-O") =>
                {
                    self.options.optimises = !value.ends_with(b"O0");
                }
                (b"--device-linker", option) => {
                    lld_options.push(option.strip_prefix(b"amdgcn-amd-amdhsa=").unwrap_or(option));
                }
                (b"-mllvm" | b"--", _) => {}
                _ if is_temporary(arg) || has_prefix_in(WRAPPER_OPTIONS, arg) && !arg.starts_with(b"--compress-") => {}
                _ => host.push(arg.clone()),
            }
        }
        check_lld_options(lld_options.into_iter())?;
        Ok(host)
    }
}

/// Reads the compiler's version from the output of a probe.
pub(super) fn identify(output: &ProbeOutput, has_perl_hipcc: bool) -> Option<Clang> {
    let (vendor, version) = output.text.lines().find_map(|line| line.split_once_str("clang version "))?;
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

/// Fails on the first option for the device's lld that may affect symbols.
fn check_lld_options<'a>(mut args: impl Iterator<Item = &'a [u8]>) -> Result<(), Unknown> {
    while let Some(arg) = args.next() {
        if HARMLESS_LLD_OPTIONS_WITH_VALUE.iter().any(|option| option.as_bytes() == arg) {
            args.next();
        } else if !is_temporary(arg) && !has_prefix_in(HARMLESS_LLD_OPTIONS, arg) {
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
