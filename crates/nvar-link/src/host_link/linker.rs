//! Identifies the host linker, and holds the rules that differ between its releases.
//!
//! A linker is run only with `--version`, for its kind and release or to see whether it accepts an option before that,
//! and GNU ld also with `--verbose`, for its default search directories. No query writes a file, and each is made only
//! if its answer is needed.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::{FileKind, Machine};
use nvar_input::{Flavour, System, as_path, path_bytes};

use crate::command::Environment;

/// A linker's major and minor version.
type Release = (u32, u32);

/// The behaviour of one tested release. What differs only between the four linkers is coded beside each rule.
pub(super) struct Rules {
    flavour: Flavour,
    release: Release,
    /// The linker can report the undefined symbols of a shared library, as `--no-allow-shlib-undefined` asks.
    pub(super) checks_libraries: bool,
    /// The linker reports a shared library's reference to a symbol that the output defines but hides.
    pub(super) checks_hidden: bool,
    /// A hidden reference is left to the loader like any other, if a shared library in the link defines the symbol.
    pub(super) forgets_visibility: bool,
    /// An archive that is named twice on the command line counts as two archives.
    pub(super) rereads_archives: bool,
    /// A file that a linker script names is searched for in the script's own directory.
    pub(super) looks_beside_scripts: bool,
    /// A duplicate definition is an error even if `--gc-sections` discards the second one.
    pub(super) checks_dead_duplicates: bool,
    /// `--undefined-version` is the default, so a version script may name a symbol that nothing defines.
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

/// The tested releases, oldest first for each linker.
static TESTED: [Rules; 7] = [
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

/// The linker that a command runs.
pub(super) struct Linker {
    pub(super) flavour: Flavour,
    /// The rules of this release, or of the nearest tested release on either side. If the release is unknown, these
    /// are the rules of all tested releases.
    pub(super) rules: Vec<&'static Rules>,
    /// The path to probe, or `None` if the linker is not installed or is a script.
    executable: Option<PathBuf>,
    /// What GNU ld printed for `--verbose`.
    verbose: OnceCell<Option<BString>>,
}

impl Linker {
    /// Returns `None` if neither the output of `--version` nor the program's name tells which linker it is.
    pub(super) fn identify(program: &[u8], environment: &Environment, system: &dyn System) -> Option<Self> {
        let path = environment.programs(system, program).into_iter().next();
        let real_path = path.as_ref().and_then(|path| system.real_path(path).ok());
        let named = real_path.and_then(|path| Flavour::named_by(path_bytes(&path)));
        // A wrapper script passes `--version` on, but may add arguments to a link, so its answer would mislead. The
        // path is not resolved, because lld chooses its driver by the name that it is run under.
        let executable = path.filter(|path| system.read(path).is_ok_and(|file| FileKind::of(&file) == FileKind::Elf));
        let version = match named {
            // All releases of these two have the same rules.
            Some(Flavour::Gnu | Flavour::Gold) => None,
            _ => executable.as_ref().and_then(|path| parse_version(&probe(path, &[], "--version", system)?)),
        };
        let (flavour, release) = version.or_else(|| Some((named.or(Flavour::named_by(program))?, None)))?;
        Some(Self { flavour, rules: rules_for(flavour, release), executable, verbose: OnceCell::new() })
    }

    /// Asks whether the linker accepts an option. Each linker checks the options in front of `--version`.
    pub(super) fn accepts(&self, option: &[BString], system: &dyn System) -> Option<bool> {
        let output = probe(self.executable.as_ref()?, option, "--version", system)?;
        let mut errors = output.lines().filter(|line| !line.contains_str("warning: "));
        if errors.any(|line| REJECTIONS.iter().any(|rejection| line.contains_str(rejection))) {
            return Some(false);
        }
        parse_version(&output).filter(|_| !output.contains_str("error: ")).map(|_| true)
    }

    /// Returns the directories that are searched after those of `-L`. The caller prefixes each with the sysroot.
    pub(super) fn default_directories(&self, machine: Machine, system: &dyn System) -> Vec<PathBuf> {
        let multiarch = format!("/lib/{machine}-linux-gnu");
        let usual = [&multiarch, &format!("/usr{multiarch}"), "/lib", "/usr/lib"].map(PathBuf::from);
        match self.flavour {
            Flavour::Gnu => {
                let verbose = self.verbose.get_or_init(|| probe(self.executable.as_ref()?, &[], "--verbose", system));
                verbose.as_ref().and_then(|text| parse_search_directories(text, machine)).unwrap_or_else(|| {
                    let first = ["/usr/local/lib64", "/lib64", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from);
                    [first, usual].concat()
                })
            }
            Flavour::Gold => usual.into(),
            Flavour::Lld | Flavour::Mold => Vec::new(),
        }
    }
}

/// How the four linkers say that they do not know an option.
const REJECTIONS: [&str; 5] =
    ["unrecognized option", "unknown option", "unknown argument", "unknown command line option", "unknown -z"];

/// Runs the linker with some options and a query. The command's own environment is left out, so that all the links of a
/// build share one answer.
fn probe(linker: &Path, options: &[BString], query: &str, system: &dyn System) -> Option<BString> {
    // With the first variable GNU ld would print another emulation's script, and with the second lld would write a file.
    let unset = ["LDEMULATION", "LLD_REPRODUCE"].map(|name| (name.into(), None));
    system.probe(linker, &[options, &[query.into()]].concat(), &unset)
}

/// Parses the first line of `--version`. The release is given only for the linkers whose rules depend on it.
fn parse_version(output: &[u8]) -> Option<(Flavour, Option<Release>)> {
    let line = output.lines().next()?.to_str().ok()?;
    let release = |text: &str| -> Option<Release> {
        let mut numbers = text.split(['.', ' ']).map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    };
    if line.starts_with("GNU ld ") {
        Some((Flavour::Gnu, None))
    } else if line.starts_with("GNU gold ") {
        Some((Flavour::Gold, None))
    } else if let Some(rest) = line.strip_prefix("mold ") {
        // Every 1.x release gets the rules of 1.10.
        Some((Flavour::Mold, release(rest).map(|release| if release.0 < 2 { (1, 10) } else { release })))
    } else {
        // A vendor's name may come first, and only the major version counts.
        let (_, rest) = line.split_once("LLD ")?;
        Some((Flavour::Lld, release(rest).map(|(major, _)| (major, 0))))
    }
}

fn rules_for(flavour: Flavour, release: Option<Release>) -> Vec<&'static Rules> {
    let tested = || TESTED.iter().filter(move |rules| rules.flavour == flavour);
    let Some(release) = release else { return tested().collect() };
    match tested().rfind(|rules| rules.release <= release) {
        Some(exact) if exact.release == release => vec![exact],
        older => older.into_iter().chain(tested().find(|rules| rules.release > release)).collect(),
    }
}

/// Reads the `SEARCH_DIR("=/usr/lib");` commands of the default linker script, which GNU ld prints for `--verbose`.
///
/// That script belongs to the linker's default emulation, so the result is `None` for a link for another machine.
fn parse_search_directories(output: &[u8], machine: Machine) -> Option<Vec<PathBuf>> {
    let format = match machine.to_string().as_str() {
        "x86_64" => "elf64-x86-64",
        "aarch64" => "elf64-littleaarch64",
        _ => "elf64-powerpcle",
    };
    let (_, script) = output.split_once_str(&format!("OUTPUT_FORMAT(\"{format}\""))?;
    let line = script.lines().find(|line| line.starts_with(b"SEARCH_DIR"))?;
    let quoted = line.split_str("\"").skip(1).step_by(2);
    Some(quoted.map(|directory| as_path(directory.strip_prefix(b"=").unwrap_or(directory)).into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the linker and the tested releases whose rules apply.
    fn chosen(output: &str) -> Option<(Flavour, Vec<Release>)> {
        let (flavour, release) = parse_version(output.as_bytes())?;
        Some((flavour, rules_for(flavour, release).iter().map(|rules| rules.release).collect()))
    }

    #[test]
    fn the_versions_that_real_linkers_print_choose_their_rules() {
        for (output, flavour, release) in [
            ("GNU ld (GNU Binutils for Debian) 2.40\nCopyright (C) 2023", Flavour::Gnu, (2, 40)),
            ("GNU ld (GNU Binutils) 2.46.1\n", Flavour::Gnu, (2, 40)),
            ("GNU gold (GNU Binutils for Debian 2.40) 1.16\n", Flavour::Gold, (2, 40)),
            ("Debian LLD 15.0.6 (compatible with GNU linkers)\n", Flavour::Lld, (15, 0)),
            ("Debian LLD 19.1.7 (compatible with GNU linkers)\n", Flavour::Lld, (19, 0)),
            ("Debian LLD 22.1.8 (compatible with GNU linkers)\n", Flavour::Lld, (22, 0)),
            ("mold 1.10.1 (compatible with GNU ld)\n", Flavour::Mold, (1, 10)),
            ("mold 2.40.4 (compatible with GNU ld)\n", Flavour::Mold, (2, 40)),
        ] {
            assert_eq!(chosen(output), Some((flavour, vec![release])), "{output}");
        }
        assert_eq!(chosen("lld is a generic driver.\n"), None);
        assert_eq!(chosen(""), None);
    }

    #[test]
    fn an_untested_release_gets_the_rules_of_its_neighbours() {
        for (output, releases) in [
            ("LLD 14.0.0", &[(15, 0)][..]),
            ("AMD LLD 18.0.0", &[(15, 0), (19, 0)]),
            ("LLD 23.0.0git", &[(22, 0)]),
            ("LLD trunk", &[(15, 0), (19, 0), (22, 0)]),
            ("mold 1.11.0", &[(1, 10)]),
            ("mold 2.4.0", &[(1, 10), (2, 40)]),
            ("mold 2.41.0", &[(2, 40)]),
        ] {
            assert_eq!(chosen(output).unwrap().1, releases, "{output}");
        }
    }

    #[test]
    fn the_default_script_gives_directories_for_its_own_machine() {
        let cross = r#"GNU ld (GNU Binutils for Debian) 2.40
using internal linker script:
OUTPUT_FORMAT("elf64-littleaarch64", "elf64-bigaarch64",
	      "elf64-littleaarch64")
OUTPUT_ARCH(aarch64)
ENTRY(_start)
SEARCH_DIR("=/usr/local/lib/aarch64-linux-gnu"); SEARCH_DIR("=/lib"); SEARCH_DIR("=/usr/aarch64-linux-gnu/lib");
"#;
        let directories = |triple| parse_search_directories(cross.as_bytes(), Machine::from_triple(triple).unwrap());
        let expected = ["/usr/local/lib/aarch64-linux-gnu", "/lib", "/usr/aarch64-linux-gnu/lib"];
        assert_eq!(directories(b"aarch64"), Some(expected.map(PathBuf::from).into()));
        assert_eq!(directories(b"x86_64"), None);
    }
}
