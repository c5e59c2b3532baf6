//! A file's contents, and what has been worked out from them.

use std::any::{Any, TypeId};
use std::hash::Hash;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;

use crate::parallel;

const SET_ASIDE_AT_ONCE: usize = 16 << 20;

pub trait Backing: AsRef<[u8]> + Send + Sync + 'static {
    /// Lets go of the memory that can be had again from the file.
    fn set_aside(&self, _: Range<usize>) {}
}

impl Backing for Vec<u8> {}

/// What a stand-in's bytes leave out of the file that a build has yet to write. Each kind of file has its own type.
pub(crate) trait Unwritten: Any + Send + Sync {}

/// All or part of a file's contents, cheap to clone.
#[derive(Clone)]
pub struct Bytes {
    file: Arc<File<dyn Backing>>,
    range: Range<usize>,
    unwritten: Option<Arc<dyn Any + Send + Sync>>,
}

struct File<B: ?Sized> {
    serial: u64,
    /// A map for each type of question and answer.
    answers: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
    backing: B,
}

/// A place in a file. No later file has it again, as one may a mere address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Spot {
    serial: u64,
    address: usize,
}

impl Bytes {
    pub fn new(backing: impl Backing) -> Self {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let (range, serial) = (0..backing.as_ref().len(), FILES.fetch_add(1, Ordering::Relaxed));
        Self { file: Arc::new(File { serial, answers: Mutex::default(), backing }), range, unwritten: None }
    }

    pub(crate) fn standing_for(bytes: Vec<u8>, unwritten: impl Unwritten) -> Self {
        Self { unwritten: Some(Arc::new(unwritten)), ..Self::new(bytes) }
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        self.unwritten.is_some()
    }

    pub(crate) fn unwritten<Kind: Unwritten>(&self) -> Option<&Kind> {
        self.unwritten.as_deref()?.downcast_ref()
    }

    pub(crate) fn part(&self, range: &Range<usize>) -> Self {
        let range = self.range.start + range.start..self.range.start + range.end;
        Self { file: Arc::clone(&self.file), range, unwritten: None }
    }

    /// `part` is some of these bytes.
    pub(crate) fn spot_of(&self, part: &[u8]) -> Spot {
        Spot { serial: self.file.serial, address: part.as_ptr().addr() }
    }

    /// Says of the whole file that it will not be read again soon.
    pub fn set_aside(&self) {
        let (backing, size) = (&self.file.backing, self.file.backing.as_ref().len());
        let starts = Vec::from_iter((0..size).step_by(SET_ASIDE_AT_ONCE));
        parallel::map(starts, parallel::has_threads(), |start| {
            backing.set_aside(start..size.min(start + SET_ASIDE_AT_ONCE))
        });
    }

    /// For an answer about these bytes as a whole, which its type tells from all others.
    pub(crate) fn recall_own<A: Clone + Send + 'static>(&self, work: impl FnOnce() -> A) -> A {
        self.recall(self.range.clone(), work)
    }

    /// Keeps the answer with the file, for every link, search and load that has the same question.
    pub(crate) fn recall<Q, A>(&self, question: Q, work: impl FnOnce() -> A) -> A
    where
        Q: Hash + Eq + Send + 'static,
        A: Clone + Send + 'static,
    {
        // No lock is held during the work: it may wait for other work, on a thread that has this same question.
        let (all, kind) = (|| self.file.answers.lock().unwrap_or_else(PoisonError::into_inner), TypeId::of::<(Q, A)>());
        let known = all().get(&kind).and_then(|map| map.downcast_ref::<HashMap<Q, A>>()?.get(&question).cloned());
        known.unwrap_or_else(|| {
            let answer = work();
            let new = || Box::new(HashMap::<Q, A>::new()) as Box<dyn Any + Send>;
            if let Some(map) = all().entry(kind).or_insert_with(new).downcast_mut::<HashMap<Q, A>>() {
                map.insert(question, answer.clone());
            }
            answer
        })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.file.backing.as_ref()[self.range.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_belongs_to_one_file_one_part_and_one_type() {
        let (file, twin) = (Bytes::new(vec![0; 8]), Bytes::new(vec![0; 8]));
        assert_eq!([file.recall_own(|| 1), file.clone().recall_own(|| 2), twin.recall_own(|| 3)], [1, 1, 3]);
        assert_eq!([file.part(&(2..4)).recall_own(|| 4), file.part(&(2..4)).recall_own(|| 5)], [4, 4]);
        assert_eq!(file.recall_own(|| "text"), "text");
    }
}
