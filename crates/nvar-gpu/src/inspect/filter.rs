//! Selects the modules, images and symbols that the user asked about.

use nvar_formats::inventory::{CodeKind, StoredImage};
use nvar_formats::{GpuTarget, ListedSymbol};
use nvar_input::{Symbol, occurs_in};

use super::ListedModule;

/// The conditions of `--target`, `--kind`, `--module` and `--name`. An empty list matches everything.
#[derive(Default)]
pub struct Filter {
    /// The targets, each with the image kind that its spelling implies, such as PTX for `compute_80`.
    pub targets: Vec<(GpuTarget, Option<CodeKind>)>,
    pub kinds: Vec<CodeKind>,
    pub modules: NamePatterns,
    pub symbols: NamePatterns,
}

/// Patterns that match any part of a name. A `*` matches any text.
#[derive(Default)]
pub struct NamePatterns(pub Vec<String>);

impl NamePatterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Tells whether a symbol's mangled or demangled name matches.
    pub fn match_symbol(&self, name: &[u8]) -> bool {
        self.is_empty() || self.matches(name) || self.matches(nvar_input::demangle(&Symbol::new(name)).as_bytes())
    }

    fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| occurs_in(pattern.as_bytes(), name))
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.kinds.is_empty() && self.modules.is_empty() && self.symbols.is_empty()
    }

    pub fn selects_image(&self, image: &StoredImage) -> bool {
        let is_wanted = |&(wanted, kind): &(GpuTarget, Option<CodeKind>)| {
            kind.is_none_or(|kind| kind == image.kind) && image.target.is_some_and(|own| own.is_selected_by(wanted))
        };
        (self.targets.is_empty() || self.targets.iter().any(is_wanted))
            && (self.kinds.is_empty() || self.kinds.contains(&image.kind))
    }

    /// Tells whether the module's name, its module id or its object's name matches.
    pub fn selects_module(&self, module: &ListedModule, images: &[StoredImage]) -> bool {
        self.modules.is_empty()
            || self.modules.matches(module.name(images).as_bytes())
            || module.container.id.as_ref().is_some_and(|id| self.modules.matches(id.to_string().as_bytes()))
            || module.object.object_name().is_some_and(|name| self.modules.matches(name))
    }

    pub fn selects_symbol(&self, symbol: &ListedSymbol) -> bool {
        self.symbols.match_symbol(&symbol.name)
    }
}
