//! Tells which module of one file is which of the other.

use std::collections::VecDeque;

use hashbrown::HashMap;
use nvar_formats::inventory::CodeStage;

use super::digest::{Digest, hash};

/// What each file has. It is missing from at most one.
pub type Sides<T> = [Option<T>; 2];

/// From the surest sign to the weakest.
const SIGNS: [fn(&Digest) -> Option<u64>; 6] = [
    |module| Some(hash((&module.id, module.code))),
    |module| module.id.as_ref().map(hash),
    |module| Some(module.code),
    |module| Some(hash((module.own_name.as_ref()?, module.stage == CodeStage::Relocatable))),
    |module| {
        Some(hash((module.definitions, module.stage == CodeStage::Relocatable))).filter(|_| module.definitions != 0)
    },
    // What a linked file does not name is paired by its order.
    |module| module.own_name.is_none().then(|| hash(module.stage)),
];

/// Positions, in the order of the first file, and then what only the second has.
pub(super) fn pairs([first, second]: [Vec<&Digest>; 2]) -> Vec<Sides<usize>> {
    let (mut partners, mut is_taken) = (vec![None; first.len()], vec![false; second.len()]);
    for sign in SIGNS {
        let mut waiting: HashMap<u64, VecDeque<usize>> = HashMap::new();
        for position in (0..second.len()).filter(|&position| !is_taken[position]) {
            sign(second[position]).into_iter().for_each(|key| waiting.entry(key).or_default().push_back(position));
        }
        for (module, partner) in first.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
            *partner = sign(module).and_then(|key| waiting.get_mut(&key)?.pop_front());
            partner.iter().for_each(|&position| is_taken[position] = true);
        }
    }
    let alone = (0..second.len()).filter(|&position| !is_taken[position]).map(|position| [None, Some(position)]);
    partners.into_iter().enumerate().map(|(position, partner)| [Some(position), partner]).chain(alone).collect()
}
