//! Totals, and what comes of one that is over its limit.

use std::cmp::Reverse;

use nvar_formats::cuda::{DeviceSymbol, Storage, Target};
use nvar_input::{Location, Reference, Symbol, Unknown};

use crate::{DeviceLink, DeviceLinkError, Share};

pub(crate) enum Excess {
    Certain(DeviceLinkError),
    Possible(Unknown),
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
pub(super) fn shares<'a>(variables: impl Iterator<Item = (&'a Location, &'a DeviceSymbol)>) -> Vec<Share> {
    let share = |(location, symbol): (&Location, &DeviceSymbol)| {
        let variable = Reference { location: location.clone(), from: Some(Symbol::new(&symbol.name)) };
        Some(Share { variable, bytes: symbol.storage()?.size })
    };
    let mut shares: Vec<_> = variables.filter_map(share).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}

pub(crate) fn add_excesses(link: &mut DeviceLink, excesses: impl IntoIterator<Item = Excess>, target: Target) {
    for excess in excesses {
        match excess {
            Excess::Certain(error) => link.add_error(error, Some(target.into())),
            Excess::Possible(unknown) => link.unknowns.extend([unknown]),
        }
    }
}
