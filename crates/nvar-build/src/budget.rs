//! Bounds the work of reading a build tree. Variables can double each other, and files can name each other twice over.

use std::cell::{Cell, RefCell};
use std::path::Path;

use hashbrown::HashSet;
use nvar_input::{AtLocation, Bytes, FileId, FileSystem, InputError, Location};

/// In bytes of text. A large tree repeats its flags in each command, so every file adds to it, by its size.
const AT_FIRST: usize = 256 << 20;
const FOR_EACH_BYTE: usize = 128;
/// What the least piece of text costs, and a word or a path that is kept.
const COST_OF_PIECE: usize = 16;
const COST_OF_ARG: usize = 256;

pub(crate) struct Budget {
    /// Once it is used up, it stays so.
    left: Cell<Option<usize>>,
    files: RefCell<HashSet<FileId>>,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { left: Cell::new(Some(AT_FIRST)), files: RefCell::default() }
    }

    /// One of the tree's own files.
    pub(crate) fn read(&self, files: &dyn FileSystem, path: &Path) -> Result<Bytes, InputError> {
        let location = Location::file(path);
        let text = files.read(path).at(&location)?;
        if files.identity(path).is_ok_and(|identity| self.files.borrow_mut().insert(identity)) {
            self.left.update(|left| Some(left?.saturating_add(text.len().saturating_mul(FOR_EACH_BYTE))));
        }
        self.spend_on_text(&text).at(&location)?;
        Ok(text)
    }

    pub(crate) fn spend_on_text(&self, text: &[u8]) -> Result<(), &'static str> {
        self.spend(text.len() + COST_OF_PIECE)
    }

    pub(crate) fn spend_on_args(&self, count: usize) -> Result<(), &'static str> {
        self.spend(count.saturating_mul(COST_OF_ARG))
    }

    fn spend(&self, cost: usize) -> Result<(), &'static str> {
        self.left.update(|left| left?.checked_sub(cost));
        self.left.get().map(drop).ok_or("the tree's files expand to over 256 MiB and 128 times their size")
    }
}
