//! Which linker a program is. It is told from its file, and never run.

use std::path::PathBuf;

use bstr::{BStr, ByteSlice};
use nvar_formats::Machine;
use nvar_input::{Bytes, Flavour, System, as_path, path_bytes};

use super::rules::{Rules, TRIED};
use crate::command::Environment;

pub(super) struct Linker {
    pub(super) flavour: Flavour,
    /// Those of its release, or of the nearest tried on either side.
    pub(super) rules: Vec<&'static Rules>,
    file: Option<Bytes>,
}

impl Linker {
    pub(super) fn of(program: &BStr, environment: &Environment, system: &dyn System) -> Option<Self> {
        let path = environment.programs(system, program).first().and_then(|path| system.real_path(path).ok());
        let file = path.as_ref().and_then(|path| system.read(path).ok());
        let text = file.as_deref().unwrap_or_default();
        let marks = [("GNU ld %s", Flavour::Gnu), ("GNU gold (", Flavour::Gold)];
        let flavour = path
            .and_then(|path| Flavour::named_by(path_bytes(&path)))
            .or_else(|| marks.into_iter().find(|(mark, _)| text.contains_str(mark)).map(|(_, flavour)| flavour))
            .or_else(|| Flavour::named_by(program))?;

        let tried = || TRIED.iter().filter(move |rules| rules.flavour == flavour);
        let rules = match release(flavour, text) {
            Some(release) => {
                let below = tried().rfind(|rules| rules.release <= release);
                let above = tried().find(|rules| rules.release >= release);
                below.into_iter().chain(above.filter(|_| below.is_none_or(|below| below.release < release))).collect()
            }
            None => tried().collect(),
        };
        Some(Self { flavour, rules, file })
    }

    /// Where it looks after the `-L` directories. Each is to be taken below any sysroot.
    pub(super) fn default_directories(&self, machine: Machine) -> Vec<PathBuf> {
        let multiarch = format!("/lib/{machine}-linux-gnu");
        let usual = [&multiarch, &format!("/usr{multiarch}"), "/lib", "/usr/lib"].map(PathBuf::from);
        match self.flavour {
            // Some builds keep their scripts elsewhere.
            Flavour::Gnu => {
                self.file.as_deref().and_then(|file| script_directories(file, machine)).unwrap_or_else(|| {
                    ["/usr/local/lib64", "/lib64", "/usr/lib64", "/usr/local/lib"]
                        .map(PathBuf::from)
                        .into_iter()
                        .chain(usual)
                        .collect()
                })
            }
            Flavour::Gold => usual.into(),
            Flavour::Lld | Flavour::Mold => Vec::new(),
        }
    }
}

/// As the text of `--version` has it. Only lld's first number counts.
fn release(flavour: Flavour, file: &[u8]) -> Option<(u32, u32)> {
    let numbers = |text: &[u8]| {
        let mut parts = text.get(..8)?.split_str(".").map(|part| part.to_str().ok()?.parse().ok());
        parts.next()?.zip(parts.next()?)
    };
    let after = |mark: &str| file.find_iter(mark).find_map(|start| numbers(&file[start + mark.len()..]));
    match flavour {
        Flavour::Gnu | Flavour::Gold => None,
        Flavour::Lld => after("LLD ").map(|(major, _)| (major, 0)),
        // Before 2.0 mold put that text together as it ran.
        Flavour::Mold => after("mold ").or_else(|| file.contains_str("\0 (compatible with GNU ld)").then_some((1, 10))),
    }
}

/// GNU ld holds the text of its default scripts, which start with `SEARCH_DIR("=/usr/lib");` and its like.
fn script_directories(file: &[u8], machine: Machine) -> Option<Vec<PathBuf>> {
    let format = match machine.to_string().as_str() {
        "x86_64" => "elf64-x86-64",
        "aarch64" => "elf64-littleaarch64",
        _ => "elf64-powerpcle",
    };
    let scripts = file.find_iter(&format!("OUTPUT_FORMAT(\"{format}\"")).collect::<Vec<_>>();
    let line =
        scripts.iter().find_map(|&start| file[start..].lines().take(6).find(|line| line.starts_with(b"SEARCH_DIR")))?;
    let quoted = line.split_str("\"").skip(1).step_by(2);
    Some(quoted.map(|directory| as_path(directory.strip_prefix(b"=").unwrap_or(directory)).into()).collect())
}
