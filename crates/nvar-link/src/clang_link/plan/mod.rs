//! The planner for clang's links: turns a command into a list of images for each target.
//!
//! This file finds out which driver links and what it would run, and caches the files that the other steps read.

mod device_tools;
mod driver;
mod files;
pub(super) mod host_link;
pub(super) mod inputs;
mod perl_hipcc;
pub(super) mod targets;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use nvar_formats::archive::base_name;
use nvar_formats::hip::OffloadFormat;
use nvar_formats::{GpuTarget, OffloadKind};
use nvar_gpu::Release;
use nvar_input::{Location, Memo, SAMPLE_OBJECT, System, Unknown, as_path, directory_of, path_bytes};

pub(super) use self::driver::DriverPlan;
use self::files::DeviceLibrary;
pub(super) use self::files::{DriverFile, Object};
use self::inputs::Inputs;
pub(super) use self::targets::InputsByTarget;
use super::lto::Options;
use crate::command::host::{CommandLine, DriverArgs, DriverProbes, Source};
use crate::problem::{HostLinkError, Problem};
use crate::toolchain::NEWEST_TESTED_CLANG;
use crate::{Clang, Command, DeviceLink, DeviceLinkError, Rejection, Toolchain};

/// The reason why a command has no plan. The compiler is included if it was probed.
pub(super) enum PlanError {
    Rejected(Rejection, Option<Clang>),
    Unknown(Unknown, Option<Clang>),
}

impl From<Unknown> for PlanError {
    fn from(unknown: Unknown) -> Self {
        Self::Unknown(unknown, None)
    }
}

/// Plans commands. It reads each file and runs each probe once, however many commands the search for a fix tries.
pub(super) struct Planner<'a> {
    pub(super) system: &'a dyn System,
    probes_driver: bool,
    probes: DriverProbes,
    files: Memo<PathBuf, Arc<DriverFile>>,
    /// The libraries of bare bitcode in each directory.
    bitcode_libraries: Memo<PathBuf, Arc<Vec<PathBuf>>>,
    device_libraries: Memo<PathBuf, Arc<DeviceLibrary>>,
    /// The release of each nvlink.
    releases: Memo<PathBuf, Release>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(system: &'a dyn System, probes_driver: bool) -> Self {
        Self {
            system,
            probes_driver,
            probes: DriverProbes::default(),
            files: Memo::default(),
            bitcode_libraries: Memo::default(),
            device_libraries: Memo::default(),
            releases: Memo::default(),
        }
    }

    /// Probes the command's driver with `-###`. If the driver is not installed, the plan is inferred from the inputs.
    pub(super) fn driver_plan(&self, command: &Command) -> Result<DriverPlan, PlanError> {
        let no_plan = || PlanError::from(Unknown::NoPlan(command.program().clone()));
        let plan_error = |problem: Problem| match problem {
            Problem::Error(HostLinkError::Rejected(cause)) => PlanError::Rejected(Rejection::ByDriver(cause), None),
            Problem::Error(HostLinkError::Unusable(error)) => {
                PlanError::Rejected(Rejection::UnreadableOptionsFile(error), None)
            }
            Problem::Unknown(unknown) => unknown.into(),
            // Splitting a driver's arguments reports no other error.
            Problem::Error(_) => no_plan(),
        };
        let mut program = None;
        if self.probes_driver {
            program = command.environment.programs(self.system, command.program()).into_iter().next();
        }
        let is_perl = program.as_deref().is_some_and(|program| perl_hipcc::is_perl_hipcc(self.system, program));
        let mut args = command.line().map_err(plan_error)?.args;
        if is_perl {
            args = perl_hipcc::forwarded_args(&args, command)?;
        }
        let args = DriverArgs::of(&args, self.system).map_err(plan_error)?;
        if program.is_none() {
            return self.assumed_plan(command, args).ok_or_else(no_plan);
        }
        // hipcc appends this variable to the command. Inputs in it would be missing from nvar's list.
        let appended = command.environment.get(self.system, "HIPCC_LINK_FLAGS_APPEND").unwrap_or_default();
        if appended.split_str(" ").any(|arg| arg.starts_with(b"-l") || !(arg.is_empty() || arg.starts_with(b"-"))) {
            return Err(Unknown::Option(format!("HIPCC_LINK_FLAGS_APPEND={appended}").into()).into());
        }

        let mut probe_args = args.probe_args.clone();
        // With `-save-temps`, the driver writes a file even under `-###`.
        probe_args.retain(|arg| !arg.starts_with(b"-save-temps") && !arg.starts_with(b"--save-temps"));
        probe_args.insert(1, SAMPLE_OBJECT.into());
        let output =
            self.probes.probe(command.program(), &probe_args, &command.environment, self.system).ok_or_else(no_plan)?;
        let clang = driver::identify(&output, is_perl);
        if output.error().is_some() {
            return Err(driver::rejection(&output).map_or_else(no_plan, |error| PlanError::Rejected(error, clang)));
        }
        let (jobs, clang) = output.jobs().zip(clang).ok_or_else(no_plan)?;
        let mut plan = DriverPlan::new(Options { clang, optimises: true }, args);
        let host = plan.read_jobs(&jobs).map_err(|unknown| PlanError::Unknown(unknown, Some(plan.options.clang)))?;
        plan.driver_directory = jobs.last().and_then(|job| Some(directory_of(as_path(job.first()?)).to_owned()));
        let (program, host_args) = host.split_first().ok_or_else(no_plan)?;
        if command.links_host() {
            let mut args = plan.args.fill(host_args).ok_or_else(no_plan)?;
            if plan.options.clang.has_new_driver {
                plan.take_wrapper_options(&mut args)?;
            }
            plan.host = Some(CommandLine { program: program.clone(), args });
        }
        Ok(plan)
    }

    /// Plans the device link on the assumption that the compiler of the inputs also links them.
    fn assumed_plan(&self, command: &Command, args: DriverArgs) -> Option<DriverPlan> {
        let clang = self.assumed_clang(command);
        let named = command.offload_targets().flat_map(|(_, list)| list.split_str(","));
        let mut targets = named.map(GpuTarget::parse).collect::<Option<Vec<_>>>()?;
        targets.sort_by_key(GpuTarget::to_string);
        targets.dedup();
        if !clang.has_new_driver {
            if !command.has_arg("-fgpu-rdc") {
                targets.clear();
            } else if targets.is_empty() && self.probes_driver {
                // The driver would use its default target, which is unknown.
                return None;
            }
        }
        let optimises = args.probe_args.iter().rfind(|arg| arg.starts_with(b"-O")).is_none_or(|level| level != "-O0");
        Some(DriverPlan {
            targets,
            whole_archive: clang.version >= 17,
            ..DriverPlan::new(Options { clang, optimises }, args)
        })
    }

    /// Returns the newest clang that compiled one of the inputs that are named by path.
    fn assumed_clang(&self, command: &Command) -> Clang {
        let objects = self.named_objects(command);
        let version = objects.iter().filter_map(|object| object.any_bitcode()?.producer).max();
        let version = version.unwrap_or(NEWEST_TESTED_CLANG);
        let mut images = objects.iter().flat_map(|object| &object.images);
        let has_new_format = images.any(|image| matches!(image.offload, Some((_, OffloadFormat::Offloading))));
        Clang {
            version,
            has_new_driver: command.has_arg("--offload-new-driver")
                || has_new_format && !command.has_arg("--no-offload-new-driver"),
            is_assumed: true,
            is_amd_build: false,
            has_perl_hipcc: version <= 15 && base_name(command.program()).starts_with(b"hipcc"),
        }
    }

    /// Returns the result for a command that has no plan.
    pub(super) fn failed_link(&self, command: &Command, error: PlanError) -> DeviceLink {
        let (PlanError::Rejected(_, clang) | PlanError::Unknown(_, clang)) = error;
        let mut link = DeviceLink::new(Toolchain::Clang(clang.unwrap_or_else(|| self.assumed_clang(command))), None);
        match error {
            PlanError::Rejected(rejection, _) => link.add_error(DeviceLinkError::Rejected(rejection), None),
            PlanError::Unknown(unknown, _) => link.unknowns = [unknown].into_iter().collect(),
        }
        link
    }

    /// Lists the inputs of a command's device link, and discards any errors.
    pub(super) fn inputs_of(&self, command: &Command) -> Inputs {
        let Ok(plan) = self.driver_plan(command) else { return Inputs::default() };
        inputs::list(self, command, &plan, &mut DeviceLink::new(Toolchain::Clang(plan.options.clang), None))
    }

    /// Returns the kind of the first device code in these files.
    pub(super) fn kind_of(&self, files: &[PathBuf]) -> Option<OffloadKind> {
        files.iter().find_map(|path| self.read(path).objects().iter().find_map(|object| object.kind()))
    }

    /// Returns the objects in the files that the command names by path. This does not probe the driver.
    pub(super) fn named_objects(&self, command: &Command) -> Vec<Arc<Object>> {
        let args = command.line().ok().and_then(|line| DriverArgs::of(&line.args, self.system).ok());
        let mut objects = Vec::new();
        for input in args.iter().flat_map(|args| &args.direct) {
            if let Source::File(path) = &input.value {
                objects.extend_from_slice(self.read(path).objects());
            }
        }
        objects
    }

    pub(super) fn read(&self, path: &Path) -> Arc<DriverFile> {
        self.files.get(path, || Arc::new(DriverFile::read(self.system, path)))
    }

    /// Returns a library of bare bitcode that one of the link's `-l` options may find. The old driver tries names such
    /// as `libbc-X-amdgcn-gfx90a.a` and `libX.bc`, and the subdirectory `libdevice`, before it tries `libX.a`.
    pub(super) fn bitcode_library(&self, link: &DeviceLink) -> Option<Location> {
        let list = |directory: &Path| self.system.list(directory).into_iter().flatten().map(|entry| entry.path);
        let is_bitcode = |path: &PathBuf| {
            let name = base_name(path_bytes(path));
            name.starts_with(b"libbc-") || name.ends_with(b".bc")
        };
        let mut libraries = link.directories.iter().flat_map(|directory| {
            let find = || list(&directory.join("libdevice")).chain(list(directory).filter(is_bitcode)).collect();
            self.bitcode_libraries.get(directory, || Arc::new(find())).to_vec()
        });
        let is_named = |name: &[u8]| link.libraries.iter().any(|library| name.contains_str(&library.name));
        libraries.find(|path| is_named(base_name(path_bytes(path)))).map(Location::file)
    }
}
