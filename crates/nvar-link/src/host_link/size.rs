//! Code reaches its data by distances of 32 bits, and device code lies between the two.

use indexmap::IndexMap;
use nvar_input::{Flavour, Unknown};

use super::table::Table;
use crate::problem::{HostLinkError, Problem};

const REACH: u64 = 1 << 31;
const DEVICE_SECTIONS: [&str; 3] = [".nv_fatbin", "__nv_relfatbin", ".hip_fatbin"];

/// `is_live` is by object, then by section.
pub(super) fn check(table: &Table, is_live: &[Vec<bool>]) -> Option<Problem> {
    let mut total = 0u64;
    let mut device = IndexMap::new();
    for (taken, is_live) in table.objects.iter().zip(is_live) {
        let live = taken.object.code.sections.iter().zip(is_live).filter(|(_, is_live)| **is_live);
        for (section, _) in live.filter(|(section, _)| !section.is_far()) {
            total = total.saturating_add(section.size);
            if DEVICE_SECTIONS.iter().any(|name| section.name == name) {
                let bytes: &mut u64 = device.entry(taken.object.unit.location.clone()).or_default();
                *bytes = bytes.saturating_add(section.size);
            }
        }
    }
    let device_total = device.values().copied().fold(0, u64::saturating_add);
    if device_total >= REACH && matches!(table.job.flavour, Flavour::Gnu | Flavour::Gold) {
        return Some(HostLinkError::TooLarge(device.into_iter().collect()).into());
    }
    // The linker adds tables and padding, and nvlink an image about as large as those that it takes.
    let unwritten = if table.job.has_stub { device_total } else { 0 };
    (total.saturating_add(unwritten) >= REACH - REACH / 16).then(|| Unknown::NearSizeLimit(total).into())
}
