use rayon::prelude::*;

/// A parallel build runs many copies of nvar on a few files each, where threads cost more than they save.
const FEWEST_FOR_THREADS: usize = 16;

/// Maps on all cores if the job is large. The results keep the order of `items`.
pub fn map_in_order<'items, T: Sync, R: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> R + Sync + Send,
) -> Vec<R> {
    if items.len() < FEWEST_FOR_THREADS {
        items.iter().map(work).collect()
    } else {
        items.par_iter().map(work).collect()
    }
}

/// The first error in the order of `items`, whichever thread met it.
pub fn try_map_in_order<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    map_in_order(items, work).into_iter().collect()
}
