//! Options that several commands have.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use nvar_check::Checker;
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::hip::TargetId;
use nvar_gpu::{Hardware, models};
use nvar_input::{AtLocation, Location};
use nvar_link::{LaunchSimulator, LoaderEnv, Plugin};

use crate::disk::Disk;

/// The launch simulator of the commands that take no `--gpu`.
static FOR_ANY_GPU: LazyLock<LaunchSimulator> = LazyLock::new(LaunchSimulator::default);

#[derive(clap::Args)]
pub(crate) struct Searching {
    /// Look for definitions in this directory too, and in all below it
    #[arg(long = "search", value_name = "DIR")]
    trees: Vec<PathBuf>,
}

impl Searching {
    /// A mistyped directory is an error even when nothing has to be looked for.
    pub(crate) fn checker(&self) -> Result<Checker<'_>> {
        self.trees.iter().try_for_each(|tree| std::fs::read_dir(tree).map(drop).at(&Location::file(tree)))?;
        Ok(Checker {
            system: Disk::opened_once(),
            trees: &self.trees,
            directories: &[],
            cuda_version: None,
            launcher: &FOR_ANY_GPU,
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Loading {
    #[command(flatten)]
    pub(crate) plugins: Plugins,
    /// Load as the system does whose root is this directory
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

impl Loading {
    pub(crate) const OPTIONS: [&str; 3] = [LOCAL, GLOBAL, "sysroot"];

    pub(crate) fn loader_env(&self) -> Result<LoaderEnv> {
        let real = |root: &PathBuf| std::fs::read_dir(root).and_then(|_| root.canonicalize()).at(&Location::file(root));
        let [library_path, preload, tunables] =
            ["LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES"].map(|name| std::env::var_os(name).unwrap_or_default());
        let sysroot = self.sysroot.as_ref().map(real).transpose()?;
        Ok(LoaderEnv { library_path, preload, tunables, sysroot, ..LoaderEnv::default() })
    }
}

#[derive(clap::Args)]
pub(crate) struct Launching {
    /// Check that the kernels have code for this GPU, such as sm_90 or gfx90a:xnack-; several with commas
    #[arg(long = "gpu", value_name = "GPU", value_delimiter = ',', value_parser = gpu)]
    gpus: Vec<GpuTarget>,
    /// The CUDA version that the driver supports, as nvidia-smi shows it
    #[arg(long, value_name = "VERSION", value_parser = driver)]
    driver: Option<CudaVersion>,
}

impl Launching {
    pub(crate) fn hardware(&self) -> Hardware {
        Hardware { driver: self.driver, wants_coverage: true, ..Hardware::with_gpus(&self.gpus) }
    }
}

/// For the values of a type from a crate that does not know clap.
pub(crate) fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| all.iter().copied().find(|&value| name(value) == given).ok_or("no such value");
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(named)
}

/// A suffix belongs to code: the GPU for `sm_90a` is `sm_90`.
pub(crate) fn gpu(name: &str) -> Result<GpuTarget, &'static str> {
    let nvidia = Target::parse(name);
    if nvidia.is_some_and(|gpu| !models::is_known(gpu.into()) && !models::may_be_future(gpu)) {
        return Err("there is no such GPU; compute capability 8.6 is written sm_86");
    }
    let amd = TargetId::parse(name.as_bytes()).map(GpuTarget::from);
    nvidia.map(|target| Target::plain(target.number).into()).or(amd).ok_or("not a GPU such as sm_90 or gfx90a")
}

fn driver(text: &str) -> Result<CudaVersion, &'static str> {
    let version = text.parse().ok().filter(|version: &CudaVersion| version.major < 100);
    version.ok_or("not a CUDA version such as 13.0; nvidia-smi shows it beside the driver's own number")
}

/// Two options in the order in which they were given, which clap's derived parser does not keep.
pub(crate) struct Plugins(pub(crate) Vec<Plugin>);

const LOCAL: &str = "dlopen";
const GLOBAL: &str = "dlopen-global";

impl clap::Args for Plugins {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name| {
            Arg::new(name).long(name).value_name("LIB").action(ArgAction::Append).value_parser(value_parser!(PathBuf))
        };
        command
            .arg(option(LOCAL).help("Then open this library, as dlopen does with RTLD_NOW"))
            .arg(option(GLOBAL).help("The same with RTLD_GLOBAL, so that it serves those opened later"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Plugins {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut plugins = BTreeMap::new();
        for option in [LOCAL, GLOBAL] {
            let names = matches.get_many::<PathBuf>(option).into_iter().flatten();
            let given = names.map(|name| Plugin { name: name.clone(), is_global: option == GLOBAL });
            plugins.extend(matches.indices_of(option).into_iter().flatten().zip(given));
        }
        Ok(Self(plugins.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|plugins| *self = plugins)
    }
}
