//! The binaries that lack code for a GPU, each judged by its own images.

use indexmap::IndexSet;
use nvar_diagnose::{Code, Finding, Subject, list, target_flags, unreadable};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::DeviceSymbolKind;
use nvar_formats::inventory::CodeKind;
use nvar_inspect::{Binary as Inspected, Coverage, Module};
use nvar_link::{Affected, InputError, Place, Stage, Symbol};

use crate::Progress;
use crate::progress::in_turn;
use crate::release::{Binary, Release};

pub(crate) fn check(release: &Release, gpus: &[GpuTarget], progress: &dyn Progress) -> Vec<Finding> {
    let all = Vec::from_iter(release.binaries.iter().filter(|binary| binary.has_gpu_code && !gpus.is_empty()));
    let judge =
        |binary: &&Binary| judge(release, binary, gpus).unwrap_or_else(|error| Some(unreadable(&error, Stage::Launch)));
    in_turn(progress, "matching GPUs", &all, judge).into_iter().flatten().collect()
}

fn judge(release: &Release, binary: &Binary, gpus: &[GpuTarget]) -> Result<Option<Finding>, InputError> {
    let (path, inspected) = (&binary.file.path, Inspected::open(release.system, &binary.file.path)?);
    let contents = inspected.contents()?;
    let modules = contents.modules();
    let Coverage { lacking, partial, .. } = Coverage::on(&modules, gpus)?;
    let images = modules.iter().map(Module::images).collect::<Result<Vec<_>, _>>()?;
    // Another binary's device link has compiled such code, for GPUs of its own choice.
    let awaits_lto = binary.linked.is_empty() && images.iter().flatten().any(|image| image.kind == CodeKind::Lto);
    if lacking.is_empty() || awaits_lto {
        return Ok(None);
    }
    let mut kernels = IndexSet::new();
    for (module, images) in modules.iter().zip(&images).filter(|_| partial.is_empty()) {
        let symbols = images.first().map(|image| module.symbols(image)).transpose()?.flatten().unwrap_or_default();
        let own = symbols.iter().filter(|symbol| symbol.kind == DeviceSymbolKind::Kernel && symbol.is_defined());
        kernels.extend(own.map(|symbol| Symbol::new(&symbol.name)));
    }
    let part = if partial.is_empty() { "" } else { "part of " };
    let cause = format!("{part}{} has no code for {}", path.display(), list(&lacking));
    let subject = Subject {
        library: Some(binary.file.name.as_str().into()),
        targets: lacking.clone(),
        defined_in: vec![Place::file(path)],
        ..Subject::default()
    };
    let mut finding = Finding::new(Code::NoKernelImage, Stage::Launch, cause, vec![subject])
        .note(format!("it has images for {}", list(images.iter().flatten().map(|image| image.label()))))
        .fix(format!("give {} to its compilations and to its device link", target_flags(&lacking)));
    let affected = Affected { module: None, place: Place::file(path), kernels: kernels.into_iter().collect() };
    finding.affected.extend((!affected.kernels.is_empty()).then_some(affected));
    Ok(Some(finding))
}
