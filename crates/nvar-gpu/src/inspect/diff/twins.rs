//! The modules that two files hold byte for byte, which so need not be decompressed.

use std::collections::VecDeque;

use hashbrown::HashMap;
use nvar_input::{InputError, try_map_in_order};

use crate::inspect::module::ListedModule;

/// Takes them out of both lists, and gives the stored size of each.
pub(super) fn take(modules: &mut [Vec<ListedModule>; 2]) -> Result<Vec<u64>, InputError> {
    let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (position, module) in modules[1].iter().enumerate() {
        module.container.id.iter().for_each(|id| waiting.entry(id).or_default().push_back(position));
    }
    let namesake = |(position, module): (usize, &ListedModule)| {
        Some([position, waiting.get_mut(module.container.id.as_ref()?)?.pop_front()?])
    };
    let namesakes = Vec::from_iter(modules[0].iter().enumerate().filter_map(namesake));
    let sizes = try_map_in_order(&namesakes, |&[first, second]| {
        let (images, bytes) = (modules[0][first].images()?, modules[0][first].container.bytes);
        let is_twin = !images.is_empty() && bytes == modules[1][second].container.bytes;
        Ok(is_twin.then(|| images.iter().map(|image| image.stored_size).sum::<u64>()))
    })?;
    for (side, list) in modules.iter_mut().enumerate() {
        let mut is_twin = vec![false; list.len()];
        namesakes.iter().zip(&sizes).for_each(|(pair, size)| is_twin[pair[side]] = size.is_some());
        let mut is_twin = is_twin.into_iter();
        list.retain(|_| is_twin.next() == Some(false));
    }
    Ok(sizes.into_iter().flatten().collect())
}
