//! Defines the options that several commands share, and parses their values.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use nvar_check::Checker;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::inspect::{Filter, NamePatterns};
use nvar_gpu::names::{NamedTarget, parse_driver, parse_gpus};
use nvar_gpu::{Hardware, models};
use nvar_input::{AtLocation, Location};
use nvar_link::{LaunchSimulator, LoaderEnv, Plugin};

use crate::disk::Disk;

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
            shared: None,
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
    #[command(flatten)]
    sysroot: Sysroot,
}

/// The `--sysroot` option.
#[derive(clap::Args)]
pub(crate) struct Sysroot {
    /// Resolve libraries as if this directory were the root of the file system
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

impl Sysroot {
    pub(crate) fn real_path(&self) -> Result<Option<PathBuf>> {
        let real = |root: &PathBuf| std::fs::read_dir(root).and_then(|_| root.canonicalize()).at(&Location::file(root));
        Ok(self.sysroot.as_ref().map(real).transpose()?)
    }
}

impl Loading {
    /// The clap ids of these options, for declaring conflicts with them.
    pub(crate) const OPTIONS: [&str; 3] = [LOCAL, GLOBAL, "sysroot"];

    pub(crate) fn loader_env(&self) -> Result<LoaderEnv> {
        let [library_path, preload, tunables] =
            ["LD_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES"].map(|name| std::env::var_os(name).unwrap_or_default());
        let sysroot = self.sysroot.real_path()?;
        Ok(LoaderEnv { library_path, preload, tunables, sysroot, ..LoaderEnv::default() })
    }
}

/// The options that describe the GPUs and the driver on which kernels are launched.
#[derive(clap::Args)]
pub(crate) struct Launching {
    /// Check that the kernels have code for these GPUs, such as sm_90, '8.0;9.0', H100, gfx90a or native
    #[arg(long = "gpu", value_name = "LIST", value_parser = gpus)]
    gpus: Vec<TargetList>,
    /// The NVIDIA driver: its number, such as 550.54, the CUDA version that it supports, such as 12.4, or native
    #[arg(long, value_name = "VERSION", value_parser = |text: &str| parse_driver(&Disk, text))]
    driver: Option<CudaVersion>,
}

impl Launching {
    pub(crate) fn hardware(&self) -> Hardware {
        // A suffix describes code, not hardware, so `sm_90a` names the GPU `sm_90`.
        let hardware = |(gpu, _): NamedTarget| if gpu.cuda().is_some() { gpu.processor() } else { gpu };
        let gpus = Vec::from_iter(TargetList::join(&self.gpus).into_iter().map(hardware));
        Hardware { driver: self.driver, wants_coverage: true, ..Hardware::with_gpus(&gpus) }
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

/// One value of an option that names GPUs or targets.
#[derive(Clone)]
pub(crate) struct TargetList(Vec<NamedTarget>);

impl TargetList {
    pub(crate) fn parse(list: &str) -> Result<Self, String> {
        parse_gpus(&Disk, list).map(Self)
    }

    /// Returns the targets of all the occurrences of an option.
    pub(crate) fn join(lists: &[Self]) -> Vec<NamedTarget> {
        lists.iter().flat_map(|list| &list.0).copied().collect()
    }
}

/// Parses a list of GPUs that exist, or may come to.
fn gpus(list: &str) -> Result<TargetList, String> {
    let list = TargetList::parse(list)?;
    let is_mistyped = |gpu: &Target| !models::is_known((*gpu).into()) && !models::may_be_future(*gpu);
    match list.0.iter().filter_map(|(gpu, _)| gpu.cuda()).find(is_mistyped) {
        Some(gpu) => Err(format!("there is no such GPU as {gpu}; compute capability 8.6 is written 8.6 or sm_86")),
        None => Ok(list),
    }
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
    /// Only images for these targets, such as sm_90, compute_80, '8.0;9.0', H100 or gfx90a
    #[arg(long = "target", visible_alias = "arch", value_name = "LIST", value_parser = TargetList::parse)]
    targets: Vec<TargetList>,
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
            targets: TargetList::join(&self.targets),
            kinds: self.kinds.clone(),
            modules: NamePatterns(self.modules.clone()),
            symbols: NamePatterns(symbols.to_vec()),
        }
    }
}
