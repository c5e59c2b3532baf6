use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A parallel build runs many copies of nvar on a few files each, where threads cost more than they save.
const FEWEST_FOR_THREADS: usize = 16;
const FEWEST_BYTES_FOR_THREADS: u64 = 8 << 20;
/// glibc takes no hint from a block of 32 MiB or more.
const HEAP_WIDTH: usize = 30 << 20;

/// Maps on all cores if there are many items. The results keep their order.
pub fn map_in_order<'items, T: Sync, R: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> R + Sync + Send,
) -> Vec<R> {
    consume_in_order(Vec::from_iter(items), work)
}

/// The same, for items that the work uses up.
pub fn consume_in_order<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    let is_large = items.len() >= FEWEST_FOR_THREADS;
    map(items, is_large, work)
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
    map(Vec::from_iter(items), bytes >= FEWEST_BYTES_FOR_THREADS, work).into_iter().collect()
}

pub(crate) fn map<T: Send, R: Send>(items: Vec<T>, is_large: bool, work: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().start_handler(|_| widen_heap()).build().ok());
    // A limit on processes may leave no thread to be had.
    let Some(pool) = (is_large && items.len() > 1).then(|| POOL.as_ref()).flatten() else {
        return items.into_iter().map(work).collect();
    };
    // Items differ much in size, so that a thread which took many at once could be left working alone.
    let most_at_once = 1 + items.len() / 1024;
    pool.install(|| items.into_par_iter().with_max_len(most_at_once).map(work).collect())
}

/// glibc grows a thread's heap a page at a time, each by a system call that halts the page faults of all threads.
/// The first of these blocks raises the size that it keeps on the heap, and the second widens that. Neither is touched.
fn widen_heap() {
    for _ in 0..2 {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(HEAP_WIDTH)));
    }
}
