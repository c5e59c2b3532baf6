//! HIP code. Each bundle registers itself, and so can only lack a code object that fits the GPU.
//!
//! These rules come from the documents of LLVM and ROCm, and were not tried on a GPU.

mod bundles;

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::hip::{self, CodeObject, StoredBundle, TargetId};
use nvar_formats::{FileKind, GpuCode, GpuTarget, Platform, cuda};

use self::bundles::Bundle;
use super::hardware::Hardware;
use super::outcome::{Affected, Harm, HipFault, Launch, LaunchDoubt, LaunchFault, Trouble};
use super::output::{Output, all_units};
use crate::files::Unit;
use crate::loader::Scope;
use crate::{AtPlace, InputError, Place, Symbol, try_map_in_order};

/// Where no GPU was named, the list of those that fit is worth no more decompression than this.
const MOST_BYTES_FOR_COVERAGE: u64 = 64 << 20;

struct File {
    place: Place,
    bundles: Vec<Bundle>,
    /// Its host code registers kernels.
    expects_kernels: bool,
}

/// The HIP code of a process.
#[derive(Default)]
struct Survey<'a> {
    files: Vec<File>,
    platforms: IndexSet<Platform>,
    unlinked: Vec<&'a Place>,
    doubts: Vec<LaunchDoubt>,
    has_unread: bool,
    /// The bytes that it takes to decompress all so far.
    cost: u64,
}

pub(super) fn judge(scope: &Scope, output: Option<&Output>, hardware: &Hardware, launch: &mut Launch) {
    let units = all_units(scope, output);
    let targets = |unit: &Unit| Bundle::planned(unit.bytes.planned_targets().iter().filter_map(|target| target.hip()));
    let planned = units.iter().map(|&(binary, unit)| (binary, targets(unit)));
    let planned: IndexMap<_, _> = planned.filter(|(_, bundle)| !bundle.objects.is_empty()).collect();
    let wants_coverage = output.is_none() && hardware.lists_amd_gpus();
    let is_worth = |cost| !hardware.amd_gpus.is_empty() || wants_coverage && cost <= MOST_BYTES_FOR_COVERAGE;

    let mut survey = Survey::default();
    for &(binary, unit) in &units {
        let table = scope.tables.get(binary).map(|(_, table)| table);
        survey.add(unit, table, planned.contains_key(&binary), is_worth);
    }
    let Survey { mut files, mut platforms, unlinked, doubts, has_unread, .. } = survey;
    for (binary, bundle) in planned {
        let path = scope.tables.get(binary).map(|(unit, _)| &*unit.place.file).or(output.map(|output| output.path));
        platforms.insert(Platform::Hip);
        files.extend(path.map(|path| File { place: Place::file(path), bundles: vec![bundle], expects_kernels: false }));
    }
    launch.doubts.extend(doubts.into_iter().filter(|_| !wants_coverage));
    launch
        .troubles
        .extend(unlinked.into_iter().map(|place| trouble(place, HipFault::NeverLinked, Harm::Possible, [], [])));
    conclude(&files, &platforms, wants_coverage && !has_unread, hardware, launch);
}

impl<'a> Survey<'a> {
    /// `table` is that of its binary, and `will_be_linked` says that a device link is planned for that.
    fn add(&mut self, unit: &'a Unit, table: Option<&Dynamic>, will_be_linked: bool, is_worth: impl Fn(u64) -> bool) {
        let Ok(Some(elf)) = unit.elf() else { return };
        let stored = hip::finished_bundles(&elf);
        let imports =
            |name: &str| table.into_iter().flat_map(Dynamic::imports).flatten().any(|import| import.name == name);
        let is_kpacked = hip::is_kpacked(&elf);
        let has_bundles = is_kpacked || !stored.as_ref().is_ok_and(Vec::is_empty);
        let is_unlinked = match unit.role.is_linked() {
            true => !has_bundles && hip::has_host_code(&elf) && imports("hipLaunchKernel"),
            false => !will_be_linked && hip::has_host_code(&elf) && is_offloaded(&unit.bytes),
        };
        self.unlinked.extend(is_unlinked.then_some(&unit.place));
        self.platforms.extend((has_bundles || is_unlinked).then_some(Platform::Hip));
        self.platforms.extend((cuda::has_modules(&elf) || cuda::has_finished_code(&elf)).then_some(Platform::Cuda));
        self.cost = stored.iter().flatten().fold(self.cost, |sum, each| sum.saturating_add(each.cost()));
        if !has_bundles || !is_worth(self.cost) {
            self.has_unread |= has_bundles;
            return;
        }
        let read = match is_kpacked {
            true => Err(LaunchDoubt::Kpacked(unit.place.clone())),
            false => stored.and_then(|stored| read_all(&stored)).at(&unit.place).map_err(LaunchDoubt::Unreadable),
        };
        match read {
            Ok(bundles) => {
                let expects_kernels = unit.role.is_linked() && imports("__hipRegisterFunction");
                self.files.push(File { place: unit.place.clone(), bundles, expects_kernels });
            }
            Err(doubt) => {
                self.has_unread = true;
                self.doubts.push(doubt);
            }
        }
    }
}

/// For a code object, a bundle of them, or an object that was compiled without `-fgpu-rdc`. `None` for any other file.
pub(crate) fn of_device_code(place: &Place, data: &[u8], hardware: &Hardware) -> Result<Option<Launch>, InputError> {
    let bundles = match FileKind::of(data) {
        _ if CodeObject::is_one(data) => Bundle::of_code_object(data).map(|bundle| vec![bundle]),
        FileKind::OffloadBundle => StoredBundle::all_in(data).and_then(|stored| read_all(&stored)),
        FileKind::Elf
            if !Elf::is_linked(data) && matches!(GpuCode::of(data), Ok(GpuCode::WholeProgram(Platform::Hip))) =>
        {
            Elf::parse(data).and_then(|elf| read_all(&hip::finished_bundles(&elf)?))
        }
        _ => return Ok(None),
    };
    let file = File { place: place.clone(), bundles: bundles.at(place)?, expects_kernels: false };
    let mut launch = Launch::default();
    let wants_coverage = hardware.lists_amd_gpus();
    conclude(&[file], &IndexSet::from([Platform::Hip]), wants_coverage, hardware, &mut launch);
    Ok(Some(launch))
}

fn is_offloaded(object: &[u8]) -> bool {
    matches!(GpuCode::of(object), Ok(GpuCode::Offloaded(Platform::Hip)))
}

fn read_all(stored: &[StoredBundle]) -> nvar_formats::Result<Vec<Bundle>> {
    try_map_in_order(stored, |&each| Bundle::read(each))
}

fn conclude(
    files: &[File],
    platforms: &IndexSet<Platform>,
    lists_gpus: bool,
    hardware: &Hardware,
    launch: &mut Launch,
) {
    files.iter().for_each(|file| file.judge(&hardware.amd_gpus, launch));
    let (names_nvidia, names_amd) = (!hardware.gpus.is_empty(), !hardware.amd_gpus.is_empty());
    if let Some(&only) = platforms.first().filter(|_| platforms.len() == 1)
        && names_nvidia != names_amd
        && names_amd == (only == Platform::Cuda)
    {
        let fault = LaunchFault::OtherPlatform(only);
        launch.troubles.push(Trouble {
            fault,
            harm: Harm::Possible,
            affected: Vec::new(),
            remedies: Default::default(),
        });
    }
    let bundles = || files.iter().flat_map(|file| &file.bundles).filter(|bundle| bundle.has_kernels());
    if lists_gpus && bundles().next().is_some() {
        let own: BTreeSet<_> = bundles().flat_map(|bundle| &bundle.objects).map(|&(own, _)| own).collect();
        let serves_all = |&gpu: &TargetId| {
            files.iter().all(|file| {
                file.faults_on(gpu)
                    .all(|(_, fault, harm)| harm != Harm::Certain && !matches!(fault, HipFault::NeedsSetting(_)))
            })
        };
        launch
            .coverage
            .get_or_insert_default()
            .compiled
            .extend(own.into_iter().filter(serves_all).map(GpuTarget::from));
    }
}

impl File {
    fn judge(&self, gpus: &[TargetId], launch: &mut Launch) {
        let mut groups: IndexMap<_, (IndexSet<TargetId>, IndexSet<Symbol>)> = IndexMap::new();
        for &gpu in gpus {
            for (bundle, fault, harm) in self.faults_on(gpu) {
                if let (HipFault::NoCode(_), Some(label)) = (&fault, bundle.unread.first()) {
                    launch.doubts.insert(LaunchDoubt::PassedThrough(self.place.clone(), label.clone()));
                    continue;
                }
                let (gpus, kernels) = groups.entry((fault, harm)).or_default();
                gpus.insert(gpu);
                kernels.extend(bundle.kernels.iter().cloned());
            }
        }
        let describe = |((fault, harm), (gpus, kernels))| trouble(&self.place, fault, harm, gpus, kernels);
        launch.troubles.extend(groups.into_iter().map(describe));
    }

    /// A bundle of variables alone is missed only by a program that asks for one.
    fn faults_on(&self, gpu: TargetId) -> impl Iterator<Item = (&Bundle, HipFault, Harm)> {
        let may_launch = |bundle: &&Bundle| bundle.has_kernels() || !bundle.unread.is_empty();
        let has_lost_all = self.expects_kernels && !self.bundles.iter().any(|bundle| may_launch(&bundle));
        let has_general = self.bundles.iter().any(|bundle| bundle.is_general() && bundle.fault_on(gpu).is_none());
        self.bundles.iter().filter(move |bundle| has_lost_all || may_launch(bundle)).filter_map(move |bundle| {
            let fault = bundle.fault_on(gpu)?;
            let harm = bundle.harm(&fault, has_general);
            Some((bundle, fault, harm))
        })
    }
}

fn trouble(
    place: &Place,
    fault: HipFault,
    harm: Harm,
    gpus: impl IntoIterator<Item = TargetId>,
    kernels: impl IntoIterator<Item = Symbol>,
) -> Trouble {
    let kernels = Vec::from_iter(kernels);
    let affected = (!kernels.is_empty()).then(|| Affected { module: None, place: place.clone(), kernels });
    let fault = LaunchFault::Hip { place: place.clone(), gpus: gpus.into_iter().collect(), fault };
    Trouble { fault, harm, affected: Vec::from_iter(affected), remedies: Default::default() }
}
