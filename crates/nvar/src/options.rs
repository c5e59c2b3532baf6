//! Defines the options that several commands share, and parses their values.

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
use nvar_formats::inventory::CodeKind;
use nvar_gpu::inspect::{Contents, Filter, NamePatterns};
use nvar_gpu::{Hardware, models};
use nvar_input::{AtLocation, Location};
use nvar_link::{LaunchSimulator, LoaderEnv, Plugin};

use crate::disk::Disk;
use crate::terminal;

/// The launch simulator of the commands that take no `--gpu`.
static FOR_ANY_GPU: LazyLock<LaunchSimulator> = LazyLock::new(LaunchSimulator::default);

/// The `--search` option.
#[derive(clap::Args)]
pub(crate) struct Searching {
    /// Also search this directory and its subdirectories for definitions
    #[arg(long = "search", value_name = "DIR")]
    trees: Vec<PathBuf>,
}

impl Searching {
    /// Creates the checker. A `--search` directory that cannot be read is an error, even if no search turns out to be
    /// needed.
    pub(crate) fn checker(&self) -> Result<Checker<'_>> {
        for tree in &self.trees {
            std::fs::read_dir(tree).at(&Location::file(tree))?;
        }
        Ok(Checker {
            system: Disk::opened_once(),
            trees: &self.trees,
            directories: &[],
            cuda_version: None,
            launcher: &FOR_ANY_GPU,
        })
    }
}

/// The options that describe how a binary is loaded.
#[derive(clap::Args)]
pub(crate) struct Loading {
    #[command(flatten)]
    pub(crate) plugins: Plugins,
    /// Resolve libraries as if this directory were the root of the file system
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

impl Loading {
    /// The clap ids of these options, for declaring conflicts with them.
    pub(crate) const OPTIONS: [&str; 3] = [LOCAL, GLOBAL, "sysroot"];

    pub(crate) fn loader_env(&self) -> Result<LoaderEnv> {
        let real = |root: &PathBuf| std::fs::read_dir(root).and_then(|_| root.canonicalize()).at(&Location::file(root));
        let [library_path, preload, tunables] =
            ["LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES"].map(|name| std::env::var_os(name).unwrap_or_default());
        let sysroot = self.sysroot.as_ref().map(real).transpose()?;
        Ok(LoaderEnv { library_path, preload, tunables, sysroot, ..LoaderEnv::default() })
    }
}

/// The options that describe the GPUs and the driver on which kernels are launched.
#[derive(clap::Args)]
pub(crate) struct Launching {
    /// Check that the kernels have code for these comma-separated GPUs, such as sm_90 or gfx90a:xnack-
    #[arg(long = "gpu", value_name = "GPU", value_delimiter = ',', value_parser = gpu)]
    gpus: Vec<GpuTarget>,
    /// The CUDA version that the driver supports, as shown by nvidia-smi
    #[arg(long, value_name = "VERSION", value_parser = driver)]
    driver: Option<CudaVersion>,
}

impl Launching {
    pub(crate) fn hardware(&self) -> Hardware {
        Hardware { driver: self.driver, wants_coverage: true, ..Hardware::with_gpus(&self.gpus) }
    }
}

/// Returns a parser that accepts the names of `all`. It replaces `ValueEnum` for types whose crates do not depend on
/// clap.
pub(crate) fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let named = move |given: String| all.iter().copied().find(|&value| name(value) == given).ok_or("no such value");
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(named)
}

/// Parses a GPU name. A suffix describes code, not hardware, so `sm_90a` names the GPU `sm_90`.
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
    version.ok_or("not a CUDA version such as 13.0; nvidia-smi shows it next to the driver version")
}

/// The libraries of `--dlopen` and `--dlopen-global`, in command-line order. clap's derived parser does not keep the
/// order between two options, so `Args` is implemented by hand.
pub(crate) struct Plugins(pub(crate) Vec<Plugin>);

const LOCAL: &str = "dlopen";
const GLOBAL: &str = "dlopen-global";

impl clap::Args for Plugins {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name| {
            Arg::new(name).long(name).value_name("LIB").action(ArgAction::Append).value_parser(value_parser!(PathBuf))
        };
        command.arg(option(LOCAL).help("Then load this library, as dlopen does with RTLD_NOW")).arg(
            option(GLOBAL)
                .help("Like --dlopen, but with RTLD_GLOBAL, so that libraries loaded later can use its symbols"),
        )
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

/// The options that select part of a file's GPU code.
#[derive(clap::Args)]
pub(crate) struct FilterOptions {
    /// Only images for these comma-separated targets, such as sm_90, compute_80 or gfx90a
    #[arg(long = "target", visible_alias = "arch", value_name = "TARGET", value_delimiter = ',', value_parser = target)]
    targets: Vec<(GpuTarget, Option<CodeKind>)>,
    /// Only images of these comma-separated kinds
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = one_of(&CodeKind::ALL, CodeKind::name))]
    kinds: Vec<CodeKind>,
    /// Only modules whose source or object name contains this pattern; * matches any text
    #[arg(long = "module", value_name = "PATTERN")]
    modules: Vec<String>,
}

impl FilterOptions {
    pub(crate) fn filter(&self, symbols: &[String]) -> Filter {
        Filter {
            targets: self.targets.clone(),
            kinds: self.kinds.clone(),
            modules: NamePatterns(self.modules.clone()),
            symbols: NamePatterns(symbols.to_vec()),
        }
    }
}

/// Parses a target name. Also returns the image kind that the prefix implies, such as PTX for `compute_`.
pub(crate) fn target(name: &str) -> Result<(GpuTarget, Option<CodeKind>), &'static str> {
    let spellings = [("sm_", None), ("compute_", Some(CodeKind::Ptx)), ("lto_", Some(CodeKind::Lto))];
    let nvidia =
        spellings.into_iter().find_map(|(prefix, kind)| Some((Target::parse_after(prefix, name)?.into(), kind)));
    let amd = || Some((TargetId::parse(name.as_bytes())?.into(), None));
    nvidia.or_else(amd).ok_or("not a target such as sm_90, compute_80, lto_80 or gfx90a")
}

/// Warns about each object whose GPU code nvar cannot read.
pub(crate) fn warn_about_unreadable_code(contents: &Contents) {
    for object in contents.with_unreadable_code() {
        let why = if object.host_file.is_kpacked {
            "ROCm's kpack has moved it to another file"
        } else {
            "it was compiled with host LTO (-flto)"
        };
        terminal::warning(format_args!("{}: its GPU code cannot be read, since {why}", object.location));
    }
}
