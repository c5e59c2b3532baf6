//! Sorts the inputs' pieces of code into one link for each target.

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::{Container, TargetId};
use nvar_formats::{GpuCode, Platform};

use super::inputs::Inputs;
use super::plan::Plan;
use super::store::Object;
use crate::gpu::images::MOST_TARGETS;
use crate::{Clang, DeviceLink, Doubt, Fault, InputError, Lost, Unreached};

#[derive(Clone, Copy)]
pub(super) struct Share<'a> {
    pub(super) object: &'a Object,
    pub(super) piece: usize,
    pub(super) is_member: bool,
}

pub(super) type Groups<'a> = IndexMap<TargetId, Vec<Share<'a>>>;

pub(super) fn group<'a>(plan: &Plan, inputs: &'a Inputs, link: &mut DeviceLink) -> Groups<'a> {
    let mut shares = Vec::new();
    for (position, object) in inputs.all().enumerate() {
        link.doubts.extend(object.damage.clone().map(Doubt::Input));
        if object.is_whole_program() {
            link.add_loss(Lost::NotRelocatable(object.place.clone()), None);
        }
        if plan.clang.has_new_driver && object.hides_offloading {
            link.doubts.insert(doubt(object, "its device code lies within the host's LTO code"));
        }
        let own = (0..object.pieces.len()).filter(|&piece| is_readable_by(plan.clang, object, piece));
        let own = Vec::from_iter(own.map(|piece| Share { object, piece, is_member: position >= inputs.objects.len() }));
        if own.is_empty() && !object.pieces.is_empty() {
            link.unreached.insert(object.place.clone(), Unreached::OtherDriver);
        }
        shares.extend((!own.is_empty()).then_some(own));
    }
    if plan.clang.has_new_driver { for_wrapper(plan, &shares, link) } else { for_bundler(plan, &shares, link) }
}

fn is_readable_by(clang: Clang, object: &Object, piece: usize) -> bool {
    let container = object.pieces[piece].container;
    // AMD changed the spelling of ids in a release of its own.
    let is_its_own = || object.sample().is_some_and(|code| code.producer == Some(clang.version));
    container == clang.container() || container != Container::Offloading && !clang.has_new_driver && is_its_own()
}

/// `shares` are by object.
fn for_bundler<'a>(plan: &Plan, shares: &[Vec<Share<'a>>], link: &mut DeviceLink) -> Groups<'a> {
    let mut groups: Groups = plan.targets.iter().map(|&target| (target, Vec::new())).collect();
    for own in shares {
        let mut used = HashSet::new();
        for (&target, group) in &mut groups {
            let fits = |own: TargetId| own == target || plan.clang.takes_code_that_fits() && own.fits(target);
            match own.iter().find(|share| share.target().is_some_and(fits)) {
                Some(&share) => {
                    if !used.insert(share.piece) && !share.is_member {
                        link.doubts.insert(doubt(
                            share.object,
                            "its code fits two targets, and the driver gives it to only one",
                        ));
                    }
                    group.push(share);
                }
                None => lacks(own[0].object, target, link),
            }
        }
        let is_opaque = |share: &&Share| {
            let label = &share.object.pieces[share.piece].label;
            share.target().is_none()
                && TargetId::of_entry(label).is_some_and(|id| plan.targets.iter().any(|&target| id.fits(target)))
        };
        link.doubts.extend(own.iter().filter(is_opaque).map(Share::passed_through));
    }
    groups
}

/// Code joins each link so far whose settings do not contradict its own. An object starts a link of its own too, and a
/// member only if the command names that very target.
fn for_wrapper<'a>(plan: &Plan, shares: &[Vec<Share<'a>>], link: &mut DeviceLink) -> Groups<'a> {
    let mut groups = Groups::new();
    for &share in shares.iter().flatten() {
        let Some(own) = share.target().filter(|_| groups.len() < MOST_TARGETS) else {
            link.doubts.insert(share.passed_through());
            continue;
        };
        if !share.is_member {
            groups.entry(own).or_default();
        } else if plan.targets.contains(&own) && !groups.contains_key(&own) {
            match plan.clang.overlooks(own) {
                Some(false) => drop(groups.insert(own, Vec::new())),
                Some(true) if groups.keys().any(|&target| is_compatible(own, target)) => {}
                Some(true) => drop(link.unreached.insert(share.object.place.clone(), Unreached::LongTargetId)),
                None => drop(link.doubts.insert(doubt(share.object, "some releases overlook so long a target id"))),
            }
        }
        for (&target, group) in groups.iter_mut().filter(|(target, _)| is_compatible(own, **target)) {
            if !plan.clang.has_known_wrapper(!share.is_member && target == own) {
                link.doubts.insert(doubt(share.object, "this release's new driver links by rules of its own"));
            }
            group.push(share);
        }
    }
    for own in shares {
        for &target in groups.keys().chain(&plan.targets) {
            if !own.iter().filter_map(Share::target).any(|own| is_compatible(own, target)) {
                lacks(own[0].object, target, link);
            }
        }
    }
    link.faults.extend(conflict(&groups).map(|fault| (fault, Vec::new())));
    groups
}

fn is_compatible(one: TargetId, other: TargetId) -> bool {
    one.processor() == other.processor() && one.agrees_with(other)
}

/// The bundler holds each id to the first of its processor, in the order of their names.
fn conflict(groups: &Groups) -> Option<Fault> {
    let mut ids = Vec::from_iter(groups.keys().copied());
    ids.sort_by_cached_key(TargetId::to_string);
    let with_place = |id: TargetId| {
        let share = groups[&id].iter().find(|share| share.target() == Some(id))?;
        Some((id, share.object.place.clone()))
    };
    ids.iter().find_map(|&id| {
        let first = *ids.iter().find(|first| first.processor() == id.processor())?;
        let names_more = id.xnack.is_some() && first.xnack.is_none() || id.sramecc.is_some() && first.sramecc.is_none();
        names_more.then_some(())?;
        Some(Fault::ConflictingTargets(Box::new([with_place(first)?, with_place(id)?])))
    })
}

fn lacks(object: &Object, target: TargetId, link: &mut DeviceLink) {
    let has_kernels = |code: &nvar_formats::bitcode::Bitcode| {
        code.globals.iter().any(|global| global.kind == GlobalKind::Kernel && global.is_defined)
    };
    let lost = Lost::NoImage {
        place: object.place.clone(),
        own_targets: object.targets().map(Into::into).collect(),
        may_have_kernels: object.sample().is_none_or(has_kernels),
    };
    link.add_loss(lost, Some(target.into()));
}

fn doubt(object: &Object, cause: &str) -> Doubt {
    Doubt::Input(InputError { place: object.place.clone(), cause: cause.to_owned() })
}

impl Share<'_> {
    pub(super) fn target(&self) -> Option<TargetId> {
        self.object.pieces[self.piece].target
    }

    fn passed_through(&self) -> Doubt {
        let place = self.object.place.clone();
        match self.object.code {
            GpuCode::Offloaded(Platform::Cuda) => Doubt::OffloadedCuda(place),
            _ => Doubt::PassedThrough(Some(place), self.object.pieces[self.piece].label.clone()),
        }
    }
}
