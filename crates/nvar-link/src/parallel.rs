use rayon::prelude::*;

/// A parallel build runs many copies of nvar on a few files each, where threads cost more than they save.
const FEWEST_FOR_THREADS: usize = 16;
const FEWEST_BYTES_FOR_THREADS: u64 = 8 << 20;

/// Maps on all cores if there are many items. The results keep their order.
pub fn map_in_order<'items, T: Sync, R: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> R + Sync + Send,
) -> Vec<R> {
    map(items, items.len() >= FEWEST_FOR_THREADS, work)
}

/// The first error in the order of `items`, whichever thread met it.
pub fn try_map_in_order<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    map_in_order(items, work).into_iter().collect()
}

/// For items of which a few may be large. `size` tells the bytes that the work on one goes through.
pub fn try_map_sized<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&'items T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    let bytes = items.iter().map(size).fold(0, u64::saturating_add);
    map(items, items.len() > 1 && bytes >= FEWEST_BYTES_FOR_THREADS, work).into_iter().collect()
}

pub(crate) fn map<'items, T: Sync, R: Send>(
    items: &'items [T],
    is_large: bool,
    work: impl Fn(&'items T) -> R + Sync + Send,
) -> Vec<R> {
    // Items differ much in size, so that a thread which took several at once could be left working alone.
    if is_large { items.par_iter().with_max_len(1).map(work).collect() } else { items.iter().map(work).collect() }
}
