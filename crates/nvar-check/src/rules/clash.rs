//! Two modules define one symbol, disagree about it, or are one module.

use indexmap::IndexMap;
use nvar_formats::cuda::{DeviceSymbolKind, MemorySpace, ModuleId, Storage};
use nvar_formats::{GpuTarget, Platform};
use nvar_input::{Location, Reference, Symbol, demangle};
use nvar_link::{Clash, ClashKind, DeviceLink, DeviceLinkError};

use crate::outcome::Stage;
use crate::{Code, Finding, Subject};

pub(super) fn explain(link: &DeviceLink) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut duplicates: IndexMap<&[Location; 2], Vec<(&Clash, &[GpuTarget])>> = IndexMap::new();
    for (error, targets) in &link.errors {
        match error {
            DeviceLinkError::Clash(clash) => match &clash.kind {
                ClashKind::Duplicate(_) => duplicates.entry(&clash.locations).or_default().push((clash, targets)),
                ClashKind::Kind(kinds) => findings.push(mismatch(clash, targets, kinds.map(describe))),
                ClashKind::Prototype(prototypes) => {
                    let sides = prototypes.each_ref().map(|prototype| format!("a function `{prototype}`"));
                    findings.push(
                        mismatch(clash, targets, sides)
                            .note("nvlink compares the sizes of the result and the parameters"),
                    );
                }
            },
            DeviceLinkError::ModuleTwice { id, locations, symbols } => {
                findings.push(module_twice(id, locations, symbols).about(error))
            }
            _ => {}
        }
    }
    findings.extend(duplicates.values().map(|clashes| duplicate(clashes, link.toolchain.platform())));
    findings
}

/// All are between the same two modules.
fn duplicate(clashes: &[(&Clash, &[GpuTarget])], platform: Platform) -> Finding {
    let Clash { locations, ids, source_file, .. } = clashes[0].0;
    let [first, second] = locations;
    let (cause, fix) = match ids {
        [Some(a), Some(b)] if a == b => (twice(a, locations), keep_one(locations)),
        [Some(a), Some(b)] if a.is_other_build_of(b) => {
            (format!("{first} and {second} are two builds of {}", source(a)), "link only the current one".to_owned())
        }
        [None, None] if first == second && platform == Platform::Hip => {
            (format!("{first} is in the link twice"), "name it once".to_owned())
        }
        _ if let Some(file) = source_file => {
            (format!("{first} and {second} are both compiled from {file}"), keep_one(locations))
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
                format!("if a header defines it, {in_header}; else keep one definition"),
            )
        }
    };
    let subjects = clashes.iter().map(|(clash, targets)| subject(clash, targets, "is defined twice on the device"));
    let has_members = locations.iter().any(|location| location.member.is_some());
    Finding::new(Code::DuplicateDeviceSymbol, Stage::DeviceLink, cause, subjects.collect())
        .notes(has_members.then(|| {
            match platform {
                Platform::Cuda => "nvlink takes every member of an archive, needed or not".to_owned(),
                Platform::Hip => "two definitions fail the link even if nothing uses them; \
                from clang 17 it takes every member of an archive"
                    .to_owned(),
            }
        }))
        .fix(fix)
}

fn mismatch(clash: &Clash, targets: &[GpuTarget], [one, other]: [String; 2]) -> Finding {
    let [first, second] = &clash.locations;
    let cause = format!("{} is {one} in {first}, and {other} in {second}", demangle(&clash.symbol));
    let subjects = vec![subject(clash, targets, "differs between two modules")];
    Finding::new(Code::MismatchedDeviceSymbol, Stage::DeviceLink, cause, subjects)
        .fix("declare it in one header that both include, and rebuild whichever object is out of date")
}

fn module_twice(id: &ModuleId, locations: &[Location; 2], symbols: &[Symbol]) -> Finding {
    let subject = |symbol: &Symbol| Subject {
        message: format!("{} is defined by both copies of {}", demangle(symbol), source(id)),
        symbol: Some(symbol.clone()),
        defined_in: locations.to_vec(),
        ..Subject::default()
    };
    Finding::new(Code::DuplicateModule, Stage::DeviceLink, twice(id, locations), symbols.iter().map(subject).collect())
        .note("nvcc registers every module, even one with no code for the target, and fails in link.stub with a redefinition")
        .fix(keep_one(locations))
}

fn twice(id: &ModuleId, [first, second]: &[Location; 2]) -> String {
    if first == second {
        format!("{first} is in the link twice")
    } else {
        format!("{first} and {second} are both the module of {}", source(id))
    }
}

fn keep_one([first, second]: &[Location; 2]) -> String {
    match &second.member {
        Some(member) if first.file == second.file => {
            format!("take the second {member} out of {}", second.file.display())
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
        message: format!("{} {predicate}", demangle(&clash.symbol)),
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
    if size == 0 { format!("a {space}array of no given size") } else { format!("a {space}variable of {size} bytes") }
}
