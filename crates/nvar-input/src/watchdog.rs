//! Runs work that takes microseconds as a rule and years at worst, and that cannot be interrupted.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

/// All work together may overrun so many ticks. After that none is begun.
const TICK: Duration = Duration::from_millis(100);
const MAX_TICKS: u32 = 30;

static TICKS: AtomicU32 = AtomicU32::new(0);

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    /// A limit on processes may leave no thread to be had.
    static WORKER: Option<Sender<Job>> = {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::Builder::new().spawn(|| jobs.into_iter().for_each(|job| job())).ok().map(|_| sender)
    };
}

/// `None` if it takes too long. It is then left to run until the process ends.
pub(crate) fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if TICKS.load(Ordering::Relaxed) >= MAX_TICKS {
        return None;
    }
    let (sender, result) = mpsc::channel();
    let job: Job = Box::new(move || drop(sender.send(work())));
    WORKER.with(|worker| match worker {
        Some(worker) => drop(worker.send(job)),
        None => job(),
    });
    loop {
        match result.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) if TICKS.fetch_add(1, Ordering::Relaxed) < MAX_TICKS => {}
            result => return result.ok(),
        }
    }
}
