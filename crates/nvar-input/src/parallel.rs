//! All work on threads. Results and errors keep their order, so no output depends on the threads.

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A parallel build runs many copies of nvar on a few files each, where threads cost more than they save.
const MIN_FOR_THREADS: usize = 16;
const MIN_BYTES_FOR_THREADS: u64 = 8 << 20;
const HEAP_STEP: usize = 4 << 20;

/// glibc gives each thread a heap of 64 MiB of addresses, and the demangler's worker another. Most must stay for the job.
const ADDRESSES_PER_THREAD: u64 = 400 << 20;

static ADDRESS_LIMIT: OnceLock<u64> = OnceLock::new();
/// A limit on processes may leave no thread to be had.
static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();

/// Tells of `ulimit -v`, under which a thread for each of many cores would leave no room.
pub fn fit_threads_to(address_limit: u64) {
    ADDRESS_LIMIT.get_or_init(|| address_limit);
}

fn start_pool() -> Option<ThreadPool> {
    let fitting = ADDRESS_LIMIT.get().map(|limit| {
        let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        let wanted = asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
        usize::try_from(limit / ADDRESSES_PER_THREAD).map_or(wanted, |room| room.clamp(1, wanted))
    });
    // 0 leaves the choice to rayon.
    ThreadPoolBuilder::new().num_threads(fitting.unwrap_or(0)).build().ok()
}

/// Maps on all cores if there are many items. The results keep their order.
pub fn map_in_order<'items, T: Sync, R: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> R + Sync + Send,
) -> Vec<R> {
    consume_in_order(Vec::from_iter(items), work)
}

/// The same, for items that the work uses up.
pub fn consume_in_order<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    let is_large = items.len() >= MIN_FOR_THREADS;
    map(items, is_large, work)
}

/// The first error in the order of `items`, whichever thread met it.
pub fn try_map_in_order<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    work: impl Fn(&'items T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    try_map(items, items.len() >= MIN_FOR_THREADS, work)
}

/// For items of which a few may be large. `size` tells the bytes that the work on one goes through.
pub fn try_map_sized<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&'items T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    let bytes = items.iter().map(size).fold(0, u64::saturating_add);
    try_map(items, bytes >= MIN_BYTES_FOR_THREADS, work)
}

/// Begins no item that lies behind an error.
fn try_map<'items, T: Sync, R: Send, E: Send>(
    items: &'items [T],
    is_large: bool,
    work: impl Fn(&'items T) -> Result<R, E> + Sync + Send,
) -> Result<Vec<R>, E> {
    let first_error = AtomicUsize::new(usize::MAX);
    let results = map(Vec::from_iter(items.iter().enumerate()), is_large, |(position, item)| {
        let result = (position < first_error.load(Ordering::Relaxed)).then(|| work(item));
        if let Some(Err(_)) = result {
            first_error.fetch_min(position, Ordering::Relaxed);
        }
        result
    });
    results.into_iter().flatten().collect()
}

pub fn map<T: Send, R: Send>(items: Vec<T>, is_large: bool, work: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    let pool = || POOL.get_or_init(start_pool).as_ref();
    let Some(pool) = (is_large && items.len() > 1).then(pool).flatten() else {
        return items.into_iter().map(work).collect();
    };
    // Items differ much in size, so that a thread which took many at once could be left working alone.
    let most_at_once = 1 + items.len() / 1024;
    let items = items.into_par_iter().with_max_len(most_at_once);
    pool.install(|| items.map_init(widen_heap, |(), item| work(item)).collect())
}

/// Whether a large job has started any.
pub fn has_threads() -> bool {
    matches!(POOL.get(), Some(Some(_)))
}

/// glibc grows a thread's heap a page at a time, each by a system call that halts the page faults of all threads.
/// A large block that is freed untouched does it in one. The first is mapped apart, and so raises the size for that.
fn widen_heap() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(HEAP_STEP)));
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
