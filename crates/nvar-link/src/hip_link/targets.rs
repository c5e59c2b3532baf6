//! Sorts the inputs' pieces of code into one link for each target.

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::{OffloadFormat, TargetId};
use nvar_formats::{GpuCode, Platform};
use nvar_gpu::images::MAX_TARGETS;
use nvar_input::{InputCause, InputError, Unknown};

use super::inputs::Inputs;
use super::plan::Plan;
use super::store::{Object, hip_target};
use crate::{Clang, DeviceLink, DeviceLinkError, SkippedByDriver, SkippedInput};

#[derive(Clone, Copy)]
pub(super) struct Share<'a> {
    pub(super) object: &'a Object,
    pub(super) image: usize,
    pub(super) is_member: bool,
}

pub(super) type Groups<'a> = IndexMap<TargetId, Vec<Share<'a>>>;

pub(super) fn group<'a>(plan: &Plan, inputs: &'a Inputs, link: &mut DeviceLink) -> Groups<'a> {
    let mut shares = Vec::new();
    for (position, object) in inputs.all().enumerate() {
        link.unknowns.extend(object.damage.clone().map(Unknown::Input));
        if object.is_whole_program() {
            link.add_skipped(SkippedInput::NotRelocatable(object.location.clone()), None);
        }
        if plan.clang.has_new_driver && object.has_offloading_in_bitcode {
            link.unknowns.insert(unknown(object, InputCause::DeviceCodeInHostLto));
        }
        let own = (0..object.images.len()).filter(|&image| is_readable_by(plan.clang, object, image));
        let own = Vec::from_iter(own.map(|image| Share { object, image, is_member: position >= inputs.objects.len() }));
        if own.is_empty() && !object.images.is_empty() {
            link.skipped_by_driver.insert(object.location.clone(), SkippedByDriver::OtherDriver);
        }
        shares.extend((!own.is_empty()).then_some(own));
    }
    if plan.clang.has_new_driver { for_wrapper(plan, &shares, link) } else { for_bundler(plan, &shares, link) }
}

fn is_readable_by(clang: Clang, object: &Object, image: usize) -> bool {
    let Some(format) = object.format(image) else { return false };
    // AMD changed the spelling of ids in a release of its own.
    let is_its_own = || object.sample().is_some_and(|code| code.producer == Some(clang.version));
    format == clang.format() || format != OffloadFormat::Offloading && !clang.has_new_driver && is_its_own()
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
                    if !used.insert(share.image) && !share.is_member {
                        link.unknowns.insert(unknown(share.object, InputCause::FitsTwoTargets));
                    }
                    group.push(share);
                }
                None => lacks(own[0].object, target, link),
            }
        }
        let is_opaque = |share: &&Share| {
            let label = share.object.entry_id(share.image);
            share.target().is_none()
                && TargetId::of_entry(label).is_some_and(|id| plan.targets.iter().any(|&target| id.fits(target)))
        };
        link.unknowns.extend(own.iter().filter(is_opaque).map(Share::passed_through));
    }
    groups
}

/// Code joins each link so far whose settings do not contradict its own. An object starts a link of its own too, and a
/// member only if the command names that very target.
fn for_wrapper<'a>(plan: &Plan, shares: &[Vec<Share<'a>>], link: &mut DeviceLink) -> Groups<'a> {
    let mut groups = Groups::new();
    for &share in shares.iter().flatten() {
        let Some(own) = share.target().filter(|_| groups.len() < MAX_TARGETS) else {
            link.unknowns.insert(share.passed_through());
            continue;
        };
        if !share.is_member {
            groups.entry(own).or_default();
        } else if plan.targets.contains(&own) && !groups.contains_key(&own) {
            match plan.clang.overlooks(own) {
                Some(false) => drop(groups.insert(own, Vec::new())),
                Some(true) if groups.keys().any(|&target| is_compatible(own, target)) => {}
                Some(true) => {
                    link.skipped_by_driver.insert(share.object.location.clone(), SkippedByDriver::LongTargetId);
                }
                None => drop(link.unknowns.insert(unknown(share.object, InputCause::LongTargetId))),
            }
        }
        for (&target, group) in groups.iter_mut().filter(|(target, _)| is_compatible(own, **target)) {
            if !plan.clang.has_known_wrapper(!share.is_member && target == own) {
                link.unknowns.insert(unknown(share.object, InputCause::UntestedOffloadDriver));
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
    link.errors.extend(conflict(&groups).map(|error| (error, Vec::new())));
    groups
}

fn is_compatible(one: TargetId, other: TargetId) -> bool {
    one.processor() == other.processor() && one.agrees_with(other)
}

/// The bundler holds each id to the first of its processor, in the order of their names.
fn conflict(groups: &Groups) -> Option<DeviceLinkError> {
    let mut ids = Vec::from_iter(groups.keys().copied());
    ids.sort_by_cached_key(TargetId::to_string);
    let with_location = |id: TargetId| {
        let share = groups[&id].iter().find(|share| share.target() == Some(id))?;
        Some((id, share.object.location.clone()))
    };
    ids.iter().find_map(|&id| {
        let first = *ids.iter().find(|first| first.processor() == id.processor())?;
        let names_more = id.xnack.is_some() && first.xnack.is_none() || id.sramecc.is_some() && first.sramecc.is_none();
        names_more.then_some(())?;
        Some(DeviceLinkError::ConflictingTargets(Box::new([with_location(first)?, with_location(id)?])))
    })
}

fn lacks(object: &Object, target: TargetId, link: &mut DeviceLink) {
    let has_kernels = |code: &nvar_formats::bitcode::Bitcode| {
        code.globals.iter().any(|global| global.kind == GlobalKind::Kernel && global.is_defined)
    };
    let lost = SkippedInput::NoImage {
        location: object.location.clone(),
        own_targets: object.targets().map(Into::into).collect(),
        may_have_kernels: object.sample().is_none_or(has_kernels),
    };
    link.add_skipped(lost, Some(target.into()));
}

fn unknown(object: &Object, cause: InputCause) -> Unknown {
    Unknown::Input(InputError { location: object.location.clone(), cause })
}

impl Share<'_> {
    pub(super) fn target(&self) -> Option<TargetId> {
        hip_target(&self.object.images[self.image])
    }

    fn passed_through(&self) -> Unknown {
        let location = self.object.location.clone();
        match self.object.code {
            GpuCode::Offloaded(Platform::Cuda) => Unknown::OffloadedCuda(location),
            _ => Unknown::UnreadCode(location, self.object.entry_id(self.image).into()),
        }
    }
}
