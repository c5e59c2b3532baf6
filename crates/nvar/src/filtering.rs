//! The options that choose a part of a file's GPU code.

use nvar_formats::GpuTarget;
use nvar_formats::cuda::Target;
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::CodeKind;
use nvar_gpu::inspect::{Contents, Filter, NamePatterns};

use crate::options::one_of;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Filtering {
    /// Only the images for this target, such as sm_90, compute_80 or gfx90a; several with commas
    #[arg(long = "target", visible_alias = "arch", value_name = "TARGET", value_delimiter = ',', value_parser = target)]
    targets: Vec<(GpuTarget, Option<CodeKind>)>,
    /// Only the images of this kind; several with commas
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = one_of(&CodeKind::ALL, CodeKind::name))]
    kinds: Vec<CodeKind>,
    /// Only the modules whose source or object has this in its name; * stands for any text
    #[arg(long = "module", value_name = "PATTERN")]
    modules: Vec<String>,
}

impl Filtering {
    pub(crate) fn filter(&self, symbols: &[String]) -> Filter {
        Filter {
            targets: self.targets.clone(),
            kinds: self.kinds.clone(),
            modules: NamePatterns(self.modules.clone()),
            symbols: NamePatterns(symbols.to_vec()),
        }
    }
}

/// With the kind of image that its spelling implies.
pub(crate) fn target(name: &str) -> Result<(GpuTarget, Option<CodeKind>), &'static str> {
    let spellings = [("sm_", None), ("compute_", Some(CodeKind::Ptx)), ("lto_", Some(CodeKind::Lto))];
    let nvidia =
        spellings.into_iter().find_map(|(prefix, kind)| Some((Target::parse_after(prefix, name)?.into(), kind)));
    let amd = || Some((TargetId::parse(name.as_bytes())?.into(), None));
    nvidia.or_else(amd).ok_or("not a target such as sm_90, compute_80, lto_80 or gfx90a")
}

/// Of the code that no filter can bring into sight.
pub(crate) fn warn_of_hidden_code(contents: &Contents) {
    for unit in contents.hiding() {
        let why = if unit.host_file.is_kpacked {
            "ROCm's kpack has moved it to another file"
        } else {
            "it was compiled with the host's -flto"
        };
        terminal::warning(format_args!("{}: its GPU code cannot be read, since {why}", unit.location));
    }
}
