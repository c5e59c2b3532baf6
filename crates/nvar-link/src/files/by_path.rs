//! What a simulator has made of each file, kept for all its targets and trial commands.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;

pub(crate) struct ByPath<T>(Mutex<HashMap<PathBuf, Arc<T>>>);

impl<T> ByPath<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// No lock is held while it reads, so that many files can be read at once.
    pub(crate) fn get(&self, path: &Path, read: impl FnOnce() -> T) -> Arc<T> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(content) = known().get(path) {
            return Arc::clone(content);
        }
        let content = Arc::new(read());
        known().insert(path.to_owned(), Arc::clone(&content));
        content
    }
}
