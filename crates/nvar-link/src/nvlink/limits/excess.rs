//! Totals, and what comes of one that is over its limit.

use std::cmp::Reverse;

use nvar_formats::cuda::{DeviceSymbol, Storage, Target};

use crate::{DeviceLink, Doubt, Fault, Place, Reference, Share, Symbol};

pub(crate) enum Excess {
    Certain(Fault),
    Possible(Doubt),
}

/// The room that these variables take in the worst order.
pub(super) fn at_most<'a>(variables: impl Iterator<Item = &'a DeviceSymbol>) -> u64 {
    let storages: Vec<_> = variables.filter_map(DeviceSymbol::storage).collect();
    let sum = |padded: &dyn Fn(&Storage) -> u64| storages.iter().map(padded).fold(0, u64::saturating_add);
    let widest = storages.iter().map(|storage| storage.alignment).max().unwrap_or(1).max(1);
    let all_aligned_alike = sum(&|storage| storage.size.div_ceil(widest).saturating_mul(widest));
    all_aligned_alike.min(sum(&|storage| storage.size.saturating_add(storage.alignment.saturating_sub(1))))
}

/// The largest first.
pub(super) fn shares<'a>(variables: impl Iterator<Item = (&'a Place, &'a DeviceSymbol)>) -> Vec<Share> {
    let share = |(place, symbol): (&Place, &DeviceSymbol)| {
        let variable = Reference { place: place.clone(), from: Some(Symbol::new(&symbol.name)) };
        Some(Share { variable, bytes: symbol.storage()?.size })
    };
    let mut shares: Vec<_> = variables.filter_map(share).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}

pub(crate) fn add_excesses(link: &mut DeviceLink, excesses: impl IntoIterator<Item = Excess>, target: Target) {
    for excess in excesses {
        match excess {
            Excess::Certain(fault) => link.add_fault(fault, Some(target.into())),
            Excess::Possible(doubt) => link.doubts.extend([doubt]),
        }
    }
}
