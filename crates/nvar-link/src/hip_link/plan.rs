//! Learns from a HIP driver what it would run.
//!
//! The old offload driver plans a job of lld for each target, one that assembles the results into an object, and the
//! host link. The new one plans a single job of `clang-linker-wrapper`, with the host link's line among its arguments.

use std::path::Path;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_formats::hip::TargetId;
use nvar_input::{HIP_DEVICE_LINK, SAMPLE_OBJECT, Unknown, path_bytes};

use super::simulator::HipSimulator;
use crate::command::Arg;
use crate::command::host::{Answer, Line, Sorted};
use crate::problem::{HostLinkError, Problem, Refusal};
use crate::{Clang, Command, Rejection};

/// How the options of a device link start that bear on no symbol.
const HARMLESS_TO_LLD: &str = "--no-undefined -shared -plugin-opt= --lto- --whole-archive --no-whole-archive -mllvm=";
/// More of them, whose value is the next word.
const VALUED_FOR_LLD: [&str; 5] = ["-flavor", "-m", "-mllvm", "-o", "-plugin"];
const WRAPPER_OPTIONS: &str = "\
    --should-extract= --device-compiler= --host-triple= --linker-path= --opt-level= --cuda-path= --device-debug \
    --wrapper- --compress --amdhsa-code-object-version= --amdgpu- --pass-remarks --no-lto --emit-fatbin";

pub(super) struct Plan {
    pub(super) clang: Clang,
    pub(super) sorted: Sorted,
    /// None if the old driver does no device link. The new one also links each target that an object has.
    pub(super) targets: Vec<TargetId>,
    pub(super) optimises: bool,
    /// Otherwise it takes the members that define a symbol which is named, be it by dead code.
    pub(super) takes_whole_archives: bool,
    pub(super) host: Option<Line>,
}

/// Why there is no plan, with the clang if it was asked.
pub(super) enum Stop {
    Rejected(Rejection, Option<Clang>),
    Unknown(Unknown, Option<Clang>),
}

impl HipSimulator<'_> {
    pub(super) fn plan(&self, command: &Command) -> Result<Plan, Stop> {
        let no_plan = || Stop::from(Unknown::NoPlan(command.program().clone()));
        let driver = command.environment.programs(self.system, command.program()).into_iter().next();
        let driver = driver.filter(|_| self.asks_driver);
        let unpacks = driver.as_deref().is_some_and(|driver| self.unpacks_archives(driver));
        let mut args = command.line()?.args;
        if unpacks {
            args = as_early_hipcc_passes(&args, command)?;
        }
        let sorted = Sorted::of(&args, self.system)?;
        if driver.is_none() {
            return self.assume(command, sorted).ok_or_else(no_plan);
        }
        let appended = command.environment.get(self.system, "HIPCC_LINK_FLAGS_APPEND").unwrap_or_default();
        if appended.split_str(" ").any(|arg| arg.starts_with(b"-l") || !(arg.is_empty() || arg.starts_with(b"-"))) {
            return Err(Unknown::Option(format!("HIPCC_LINK_FLAGS_APPEND={appended}").into()).into());
        }

        let mut probe_args = sorted.probe_args.clone();
        // With this option the driver writes a file even while it only plans.
        probe_args.retain(|arg| !starts_as_one_of("-save-temps --save-temps", arg));
        probe_args.insert(1, SAMPLE_OBJECT.into());
        let answer =
            self.plans.probe(command.program(), &probe_args, &command.environment, self.system).ok_or_else(no_plan)?;
        if let Some(error) = answer.error() {
            let of_targets =
                ["invalid offload arch combinations", "invalid target ID", "unsupported HIP gpu architecture"];
            let is_of_targets = of_targets.iter().any(|start| error.starts_with_str(start));
            let rejection = is_of_targets.then(|| Rejection::OffloadTargets(Refusal::ByDriver(error.to_string())));
            let rejection = rejection.or(answer.refusal().map(Rejection::ByDriver));
            return Err(
                rejection.map_or_else(no_plan, |rejection| Stop::Rejected(rejection, identify(&answer, unpacks)))
            );
        }
        let (jobs, clang) = answer.jobs().zip(identify(&answer, unpacks)).ok_or_else(no_plan)?;
        let mut plan =
            Plan { clang, sorted, targets: Vec::new(), optimises: true, takes_whole_archives: true, host: None };
        let host = match &jobs[..] {
            [job] if runs(job, "clang-linker-wrapper") => plan.read_wrapper(job),
            [device @ .., host] => plan.read_jobs(device, host),
            [] => Ok(Vec::new()),
        };
        let host = host.map_err(|unknown| Stop::Unknown(unknown, Some(plan.clang)))?;
        let (program, planned) = host.split_first().ok_or_else(no_plan)?;
        if command.links_host() {
            plan.host = Some(Line { program: program.clone(), args: plan.sorted.fill(planned).ok_or_else(no_plan)? });
        }
        Ok(plan)
    }

    /// The Perl script of ROCm 5 does.
    fn unpacks_archives(&self, driver: &Path) -> bool {
        let real = self.system.real_path(driver).ok().filter(|real| base_name(path_bytes(real)).starts_with(b"hipcc"));
        let mut scripts = real.into_iter().flat_map(|real| [real.with_extension("pl"), real]);
        scripts.any(|script| self.system.read(&script).is_ok_and(|text| text.contains_str("ar xv")))
    }

    /// Takes the driver to be the one that compiled the inputs.
    fn assume(&self, command: &Command, sorted: Sorted) -> Option<Plan> {
        let clang = self.compiler_of(command);
        let named = command.offload_targets().flat_map(|(_, list)| list.split_str(","));
        let mut targets = named.map(TargetId::parse).collect::<Option<Vec<_>>>()?;
        targets.sort_by_key(TargetId::to_string);
        targets.dedup();
        match clang.has_new_driver {
            true => {}
            false if !command.has_arg("-fgpu-rdc") => targets.clear(),
            false if targets.is_empty() && self.asks_driver => return None,
            false => {}
        }
        let optimises = sorted.probe_args.iter().rfind(|arg| arg.starts_with(b"-O")).is_none_or(|level| level != "-O0");
        Some(Plan { clang, sorted, targets, optimises, takes_whole_archives: clang.version >= 17, host: None })
    }
}

impl Plan {
    pub(super) fn links_device(&self) -> bool {
        self.clang.has_new_driver || !self.targets.is_empty()
    }

    /// Gives the host link's job.
    fn read_jobs(&mut self, device: &[Vec<BString>], host: &[BString]) -> Result<Vec<BString>, Unknown> {
        let mut assembled = None;
        for job in device {
            if job.iter().any(|arg| arg == "-plugin-opt=-amdgpu-internalize-symbols") {
                check_lld_options(job[1..].iter().map(|arg| &arg[..]))?;
                self.optimises = !job.iter().any(|arg| arg == "-plugin-opt=O0");
                self.takes_whole_archives = job.iter().any(|arg| arg == "--whole-archive");
            } else if job.iter().any(|arg| arg.starts_with(b"-bundle-align")) {
                let lists = job.iter().filter_map(|arg| arg.strip_prefix(b"-targets="));
                for id in lists.flat_map(|list| list.split_str(",")).filter(|id| !id.starts_with(b"host-")) {
                    self.targets.push(TargetId::of_entry(id).ok_or_else(|| passed_through(id))?);
                }
            } else if job.iter().any(|arg| arg.ends_with(b".mcin")) {
                assembled = job.iter().skip_while(|arg| *arg != "-o").nth(1);
            }
        }
        // Some other kind of offloading, or a result that is no object.
        if let Some(job) = device.iter().find(|job| assembled.is_none() && !runs(job, "clang-offload-bundler")) {
            return Err(Unknown::NoPlan(job[0].clone()));
        }
        let arg = |arg: &BString| match Some(arg) == assembled {
            true => Some(HIP_DEVICE_LINK.into()),
            false => (!is_temporary(arg)).then(|| arg.clone()),
        };
        Ok(host.iter().filter_map(arg).collect())
    }

    /// Gives the host link's job.
    fn read_wrapper(&mut self, job: &[BString]) -> Result<Vec<BString>, Unknown> {
        self.clang.has_new_driver = true;
        let (mut host, mut for_lld) = (Vec::new(), Vec::new());
        for arg in &job[1..] {
            match arg.split_once_str("=").unwrap_or((arg, b"")) {
                (b"--linker-path", linker) => host.insert(0, linker.into()),
                (b"--should-extract", id) => self.targets.push(TargetId::parse(id).ok_or_else(|| passed_through(id))?),
                (b"--opt-level" | b"--device-compiler", value)
                    if value.starts_with(b"O") || value.contains_str("=-O") =>
                {
                    self.optimises = !value.ends_with(b"O0");
                }
                (b"--device-linker", option) => {
                    for_lld.push(option.strip_prefix(b"amdgcn-amd-amdhsa=").unwrap_or(option))
                }
                (b"-mllvm" | b"--", _) => {}
                _ if is_temporary(arg)
                    || starts_as_one_of(WRAPPER_OPTIONS, arg) && !arg.starts_with(b"--compress-") => {}
                _ => host.push(arg.clone()),
            }
        }
        check_lld_options(for_lld.into_iter()).map(|()| host)
    }
}

fn check_lld_options<'a>(mut args: impl Iterator<Item = &'a [u8]>) -> Result<(), Unknown> {
    while let Some(arg) = args.next() {
        if VALUED_FOR_LLD.iter().any(|option| option.as_bytes() == arg) {
            args.next();
        } else if !is_temporary(arg) && !starts_as_one_of(HARMLESS_TO_LLD, arg) {
            return Err(Unknown::Option([b"-Xoffload-linker ", arg].concat().into()));
        }
    }
    Ok(())
}

/// It drops an `-Xlinker` before an archive, and does not look for its own options in response files.
fn as_early_hipcc_passes(args: &[Arg], command: &Command) -> Result<Vec<Arg>, Stop> {
    let is_hidden = |arg: &Arg| arg.argument.is_some_and(|argument| command.is_in_response_file(argument));
    let is_own_option = |arg: &&Arg| arg.value == "-fgpu-rdc" || arg.value.starts_with(b"--offload-arch");
    if let Some(option) = args.iter().filter(is_own_option).find(|arg| is_hidden(arg)) {
        return Err(Unknown::Option(format!("{} in a response file", option.value).into()).into());
    }
    let is_dropped = |position: usize| {
        let before_archive = args.get(position + 1).is_some_and(|next| next.value.ends_with(b".a"));
        args[position].value == "-Xlinker" && before_archive && !is_hidden(&args[position])
    };
    Ok((0..args.len()).filter(|&position| !is_dropped(position)).map(|position| args[position].clone()).collect())
}

fn identify(answer: &Answer, unpacks_archives: bool) -> Option<Clang> {
    let (vendor, version) = answer.text.lines().find_map(|line| line.split_once_str("clang version "))?;
    let version = version.split_str(".").next()?.to_str().ok()?.parse().ok()?;
    Some(Clang {
        version,
        has_new_driver: false,
        is_assumed: false,
        is_amds: vendor.contains_str("AMD"),
        unpacks_archives,
    })
}

fn runs(job: &[BString], program: &str) -> bool {
    job.first().is_some_and(|first| base_name(first).starts_with(program.as_bytes()))
}

/// The sample, or a file that the driver makes of it or of an archive of its own.
fn is_temporary(arg: &[u8]) -> bool {
    let name = base_name(arg);
    name.starts_with_str(SAMPLE_OBJECT.trim_end_matches(".o")) || name.starts_with(b"libbc-")
}

fn starts_as_one_of(list: &str, arg: &[u8]) -> bool {
    list.split(' ').any(|start| arg.starts_with_str(start))
}

fn passed_through(label: &[u8]) -> Unknown {
    Unknown::UnreadTarget(label.into())
}

impl From<Unknown> for Stop {
    fn from(unknown: Unknown) -> Self {
        Self::Unknown(unknown, None)
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::Error(HostLinkError::Rejected(cause)) => Self::Rejected(Rejection::ByDriver(cause), None),
            Problem::Error(HostLinkError::Unusable(error)) => {
                Self::Rejected(Rejection::UnreadableOptionsFile(error), None)
            }
            Problem::Unknown(unknown) => unknown.into(),
            // Splitting a driver's arguments reports no other error.
            Problem::Error(_) => Unknown::Option("its line".into()).into(),
        }
    }
}
