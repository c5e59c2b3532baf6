//! Writes the findings for two modules of a device link that define the same symbol, declare it differently, or are
//! copies of one module.

use nvar_formats::cuda::{DeviceSymbolKind, MemorySpace, ModuleId, Storage};
use nvar_formats::{GpuTarget, IndexMap};
use nvar_input::{Location, Reference, Symbol};
use nvar_link::{Clash, ClashKind};

use crate::markup::{BECAUSE, symbol_name};
use crate::outcome::Stage;
use crate::wording::shell_arg;
use crate::{Code, Facts, Finding, Subject};

/// The errors of one device link that conflict between modules, collected so that duplicates can share a finding.
#[derive(Default)]
pub(super) struct Conflicts<'a> {
    findings: Vec<Finding>,
    duplicates: IndexMap<&'a [Location; 2], Vec<(&'a Clash, &'a [GpuTarget])>>,
}

impl<'a> Conflicts<'a> {
    pub(super) fn add_symbol(&mut self, clash: &'a Clash, targets: &'a [GpuTarget]) {
        match &clash.kind {
            ClashKind::Duplicate(_) => self.duplicates.entry(&clash.locations).or_default().push((clash, targets)),
            ClashKind::Kind([one, other]) if is_kernel_of_other_file(clash, [one, other]) => {
                let mut finding = mismatch(clash, targets, [*one, *other].map(describe))
                    .note("clang declares a kernel that only another file defines as a device function, if host code refers to it");
                let fix = "if the declaration is __global__, launch the kernel through a host function in the file that defines it";
                finding.fixes.insert(0, fix.to_owned());
                self.findings.push(finding);
            }
            ClashKind::Kind(kinds) => self.findings.push(mismatch(clash, targets, kinds.map(describe))),
            ClashKind::Prototype(prototypes) => {
                let sides = prototypes.each_ref().map(|prototype| format!("a function `{prototype}`"));
                let note = "nvlink compares the sizes of the return value and the parameters";
                self.findings.push(mismatch(clash, targets, sides).note(note));
            }
        }
    }

    pub(super) fn add_module(&mut self, id: &ModuleId, locations: &[Location; 2], symbols: &[Symbol], facts: Facts) {
        self.findings.push(module_twice(id, locations, symbols).about(facts));
    }

    pub(super) fn into_findings(mut self, is_nvlink: bool) -> Vec<Finding> {
        self.findings.extend(self.duplicates.values().map(|clashes| duplicate(clashes, is_nvlink)));
        self.findings
    }
}

/// Whether one module defines a kernel that the other only declares, as a device function, and clang compiled
/// the other.
fn is_kernel_of_other_file(clash: &Clash, kinds: [&DeviceSymbolKind; 2]) -> bool {
    // Only nvcc's ids name their source file.
    let is_of_clang = |id: &Option<ModuleId>| id.as_ref().is_none_or(|id| id.source_file([]).is_none());
    let sides = || kinds.into_iter().copied().zip(clash.is_defined);
    sides().any(|side| side == (DeviceSymbolKind::Kernel, true))
        && sides().zip(&clash.ids).any(|(side, id)| side == (DeviceSymbolKind::Function, false) && is_of_clang(id))
}

/// All of `clashes` are between the same two modules.
fn duplicate(clashes: &[(&Clash, &[GpuTarget])], is_nvlink: bool) -> Finding {
    let Clash { locations, ids, source_file, .. } = clashes[0].0;
    let [first, second] = locations;
    let (cause, fix) = match ids {
        [Some(a), Some(b)] if a == b => (twice(a, locations), keep_one(locations)),
        [Some(a), Some(b)] if a.is_other_build_of(b) => (
            format!("two builds of {} are linked{BECAUSE}{first} and {second}", source(a)),
            "link only the current one".to_owned(),
        ),
        [None, None] if first == second && !is_nvlink => {
            (format!("{first} is linked twice"), "pass it only once".to_owned())
        }
        _ if let Some(file) = source_file => {
            (format!("{file} is linked twice{BECAUSE}it is in both {first} and {second}"), keep_one(locations))
        }
        _ => {
            let has_variable = clashes
                .iter()
                .any(|(clash, _)| matches!(clash.kind, ClashKind::Duplicate(DeviceSymbolKind::Variable(_))));
            let in_header = if has_variable {
                "declare it extern there and define it in one source file"
            } else {
                "make it inline or static"
            };
            (
                format!("{first} and {second} define the same device code"),
                format!("if a header defines it, {in_header}; otherwise keep one definition"),
            )
        }
    };
    let subjects = clashes.iter().map(|(clash, targets)| subject(clash, targets, "is defined twice on the device"));
    let has_members = locations.iter().any(|location| location.member.is_some());
    let note = match is_nvlink {
        true => "nvlink extracts every member of an archive, needed or not",
        false => "two definitions fail the link even if unused, and since clang 17 every archive member is extracted",
    };
    let finding = Finding::new(Code::DuplicateDeviceSymbol, Stage::DeviceLink, cause, subjects.collect())
        .note_if(has_members, note)
        .fix(fix);
    if first.file != second.file || first.member == second.member {
        return finding;
    }
    let archive = shell_arg(first.file.display());
    finding.fix(format!("if one member is left over from a renamed source, delete {archive} and build it afresh"))
}

fn mismatch(clash: &Clash, targets: &[GpuTarget], [one, other]: [String; 2]) -> Finding {
    let [first, second] = &clash.locations;
    let cause = format!(
        "conflicting declarations of {}{BECAUSE}it is {one} in {first}, and {other} in {second}",
        symbol_name(&clash.symbol)
    );
    let subjects = vec![subject(clash, targets, "differs between two modules")];
    Finding::new(Code::MismatchedDeviceSymbol, Stage::DeviceLink, cause, subjects).fix(format!(
        "declare {} in one header that both include, and rebuild whichever object is out of date",
        symbol_name(&clash.symbol)
    ))
}

fn module_twice(id: &ModuleId, locations: &[Location; 2], symbols: &[Symbol]) -> Finding {
    let subject = |symbol: &Symbol| Subject {
        message: format!("{} is defined by both copies of {}", symbol_name(symbol), source(id)),
        symbol: Some(symbol.clone()),
        defined_in: locations.to_vec(),
        ..Subject::default()
    };
    Finding::new(Code::DuplicateModule, Stage::DeviceLink, twice(id, locations), symbols.iter().map(subject).collect())
        .note(
            "nvcc registers every module, even one with no code for the target, and fails in link.stub with a \
             redefinition",
        )
        .fix(keep_one(locations))
}

fn twice(id: &ModuleId, [first, second]: &[Location; 2]) -> String {
    if first == second {
        format!("{first} is linked twice")
    } else {
        format!("{} is linked twice{BECAUSE}it is in both {first} and {second}", source(id))
    }
}

fn keep_one([first, second]: &[Location; 2]) -> String {
    match &second.member {
        Some(member) if first.file == second.file => {
            format!("remove the second {member} from {}", second.file.display())
        }
        _ => "link only one of the two".to_owned(),
    }
}

fn source(id: &ModuleId) -> String {
    id.source_file([]).unwrap_or_else(|| id.to_string())
}

fn subject(clash: &Clash, targets: &[GpuTarget], predicate: &str) -> Subject {
    let locations = |defines: bool| {
        clash.locations.iter().zip(clash.is_defined).filter(move |side| side.1 == defines).map(|side| side.0.clone())
    };
    Subject {
        message: format!("{} {predicate}", symbol_name(&clash.symbol)),
        symbol: Some(clash.symbol.clone()),
        targets: targets.to_vec(),
        referenced_by: locations(false).map(|location| Reference { location, from: None }).collect(),
        defined_in: locations(true).collect(),
        ..Subject::default()
    }
}

fn describe(kind: DeviceSymbolKind) -> String {
    let Storage { space, size, .. } = match kind {
        DeviceSymbolKind::Kernel => return "a kernel".to_owned(),
        DeviceSymbolKind::Function => return "a device function".to_owned(),
        DeviceSymbolKind::Variable(storage) => storage,
    };
    let space = match space {
        MemorySpace::Global => "__device__ ",
        MemorySpace::Managed => "__managed__ ",
        MemorySpace::Constant => "__constant__ ",
        MemorySpace::Shared => "__shared__ ",
        MemorySpace::Other => "",
    };
    if size == 0 { format!("a {space}array of unspecified size") } else { format!("a {space}variable of {size} bytes") }
}
