//! Runs work on threads. Results and errors keep their order, so no output depends on the number of threads.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A parallel build runs many copies of nvar on a few files each, where threads cost more than they save.
const MIN_FOR_THREADS: usize = 16;
const MIN_BYTES_FOR_THREADS: u64 = 8 << 20;

/// The allocator reserves address space for each thread, 32 MiB at a time. Most of a limited address space must stay free
/// for the job itself.
const ADDRESSES_PER_THREAD: u64 = 400 << 20;

static ADDRESS_LIMIT: OnceLock<u64> = OnceLock::new();
/// The pool is `None` if a limit on processes leaves no thread available.
static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();

/// Records the limit of `ulimit -v`. Under it, a thread for each of many cores would use up the address space.
pub fn fit_threads_to(address_limit: u64) {
    ADDRESS_LIMIT.get_or_init(|| address_limit);
}

fn start_pool() -> Option<ThreadPool> {
    let fitting = ADDRESS_LIMIT.get().map(|limit| {
        let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        let wanted = asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
        usize::try_from(limit / ADDRESSES_PER_THREAD).map_or(wanted, |room| room.clamp(1, wanted))
    });
    // A count of 0 leaves the choice to rayon.
    ThreadPoolBuilder::new().num_threads(fitting.unwrap_or(0)).build().ok()
}

/// Maps `items` on all cores if there are many. The results keep their order.
pub fn map_in_order<'items, T: Sync, R: Send>(items: &'items [T], work: impl Fn(&'items T) -> R + Sync) -> Vec<R> {
    map_if_large(items, items.len() >= MIN_FOR_THREADS, work)
}

/// Works as `map_in_order` does, for a caller that knows whether the job is worth threads.
pub fn map_if_large<'items, T: Sync, R: Send>(
    items: &'items [T],
    is_large: bool,
    work: impl Fn(&'items T) -> R + Sync,
) -> Vec<R> {
    map_positions(items.len(), is_large, &|position| work(&items[position]))
}

/// Works as `map_in_order` does, for items that `work` consumes.
pub fn consume_in_order<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let is_large = items.len() >= MIN_FOR_THREADS;
    consume_if_large(items, is_large, work)
}

/// Works as `map_if_large` does, for items that `work` consumes.
pub fn consume_if_large<T: Send, R: Send>(items: Vec<T>, is_large: bool, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let items = Vec::from_iter(items.into_iter().map(|item| Mutex::new(Some(item))));
    map_if_large(&items, is_large, |item| lock(item).take().map(&work)).into_iter().flatten().collect()
}

/// Returns the first error in the order of `items`, whichever thread met it.
pub fn try_map_in_order<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    try_map_positions(items.len(), items.len() >= MIN_FOR_THREADS, &|position| work(&items[position]))
}

/// Works as `try_map_in_order` does, for a few items that may be large. `size` gives the bytes that `work` reads for one.
pub fn try_map_sized<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&'items T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let bytes = items.iter().map(size).fold(0, u64::saturating_add);
    try_map_positions(items.len(), bytes >= MIN_BYTES_FOR_THREADS, &|position| work(&items[position]))
}

/// Starts no work on a position that comes after a known error.
fn try_map_positions<R: Send, E: Send>(
    count: usize,
    is_large: bool,
    work: &(dyn Fn(usize) -> Result<R, E> + Sync),
) -> Result<Vec<R>, E> {
    let first_error = AtomicUsize::new(usize::MAX);
    let results = map_positions(count, is_large, &|position| {
        if position > first_error.load(Ordering::Relaxed) {
            return None;
        }
        let result = work(position);
        if result.is_err() {
            first_error.fetch_min(position, Ordering::Relaxed);
        }
        Some(result)
    });
    results.into_iter().flatten().collect()
}

fn map_positions<R: Send>(count: usize, is_large: bool, work: &(dyn Fn(usize) -> R + Sync)) -> Vec<R> {
    let results = Vec::from_iter((0..count).map(|_| Mutex::new(None)));
    for_each_position(count, is_large, &|position| *lock(&results[position]) = Some(work(position)));
    results.into_iter().filter_map(|result| result.into_inner().unwrap_or_else(PoisonError::into_inner)).collect()
}

/// Calls `work` for each of `0..count`, on all cores if the job is large.
///
/// This is the only caller of rayon. It is not generic, because a copy of rayon's scheduler for each closure would be a
/// large part of nvar's build time.
pub(crate) fn for_each_position(count: usize, is_large: bool, work: &(dyn Fn(usize) + Sync)) {
    if is_large
        && count > 1
        && let Some(pool) = POOL.get_or_init(start_pool)
    {
        // Items differ much in size, so a thread that took many at once could be left working alone.
        let positions = (0..count).into_par_iter().with_max_len(1 + count / 1024);
        pool.install(|| positions.for_each(work));
    } else {
        (0..count).for_each(work);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether an earlier job has started the threads.
pub(crate) fn has_threads() -> bool {
    matches!(POOL.get(), Some(Some(_)))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn only_a_large_job_leaves_the_calling_thread() {
        let own = thread::current().id();
        let stays = |count: usize| map_in_order(&vec![(); count], |()| thread::current().id() == own);
        assert_eq!((stays(15), stays(16)), (vec![true; 15], vec![false; 16]));
        let stays = |sizes: &[u64]| try_map_sized(sizes, |&size| size, |_| Ok::<_, ()>(thread::current().id() == own));
        assert_eq!((stays(&[1 << 20; 2]), stays(&[4 << 20; 2])), (Ok(vec![true; 2]), Ok(vec![false; 2])));
    }
}
