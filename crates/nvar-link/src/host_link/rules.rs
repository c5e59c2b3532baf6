//! Where releases of one linker differ. What sets the four apart stands beside each rule.

use nvar_input::Flavour;

pub(super) struct Rules {
    pub(super) flavour: Flavour,
    pub(super) release: (u32, u32),
    /// It can report what a shared library leaves undefined.
    pub(super) checks_libraries: bool,
    /// Also where the program has a definition, and hides it.
    pub(super) checks_hidden: bool,
    /// A hidden reference is left to the loader like any other, if a library on the line has the symbol.
    pub(super) forgets_visibility: bool,
    /// An archive whose path stands twice in the line is two archives.
    pub(super) rereads_archives: bool,
    /// A file that a script names is looked for in the script's own directory.
    pub(super) looks_beside_scripts: bool,
    /// Two definitions clash even if `--gc-sections` drops the second.
    pub(super) checks_dead_duplicates: bool,
    /// A version script may name a symbol that nothing defines, unless the command says otherwise.
    pub(super) allows_undefined_versions: bool,
}

const GNU: Rules = Rules {
    flavour: Flavour::Gnu,
    release: (2, 40),
    checks_libraries: true,
    checks_hidden: true,
    looks_beside_scripts: true,
    rereads_archives: true,
    forgets_visibility: false,
    checks_dead_duplicates: true,
    allows_undefined_versions: true,
};

/// By flavour, oldest first.
pub(super) const TRIED: [Rules; 7] = [
    GNU,
    Rules { flavour: Flavour::Gold, checks_hidden: false, ..GNU },
    Rules { flavour: Flavour::Lld, release: (15, 0), checks_hidden: false, ..GNU },
    Rules { flavour: Flavour::Lld, release: (19, 0), allows_undefined_versions: false, ..GNU },
    Rules { flavour: Flavour::Lld, release: (22, 0), allows_undefined_versions: false, ..GNU },
    Rules {
        flavour: Flavour::Mold,
        release: (1, 10),
        checks_libraries: false,
        looks_beside_scripts: false,
        rereads_archives: false,
        checks_dead_duplicates: false,
        checks_hidden: false,
        ..GNU
    },
    Rules { flavour: Flavour::Mold, release: (2, 40), checks_hidden: false, forgets_visibility: true, ..GNU },
];
