//! Bounds the work of reading a build tree. Without a bound, variables or included files that each expand another twice
//! would take exponential time and memory.

use std::cell::{Cell, RefCell};
use std::path::Path;

use hashbrown::HashSet;
use nvar_input::{AtLocation, Bytes, FileId, FileSystem, InputError, Location};

/// The initial budget, in bytes of text.
const INITIAL: usize = 256 << 20;
/// How much each byte of a build file adds to the budget. A large tree repeats its flags in every command.
const PER_BYTE_READ: usize = 128;
/// The fixed cost of expanding a piece of text, however short.
const COST_OF_PIECE: usize = 16;
/// The cost of keeping an argument or a path.
const COST_OF_ARG: usize = 256;

/// The work that reading one build tree may still take.
pub(crate) struct Budget {
    /// `None` once the budget is used up. Further files do not restore it.
    left: Cell<Option<usize>>,
    /// The files that have added to the budget, which each does only once.
    files: RefCell<HashSet<FileId>>,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { left: Cell::new(Some(INITIAL)), files: RefCell::default() }
    }

    /// Reads one of the tree's build files.
    pub(crate) fn read(&self, files: &dyn FileSystem, path: &Path) -> Result<Bytes, InputError> {
        let location = Location::file(path);
        let text = files.read(path).at(&location)?;
        if files.identity(path).is_ok_and(|identity| self.files.borrow_mut().insert(identity)) {
            self.allow_for(&text);
        }
        self.spend_on_text(&text).at(&location)?;
        Ok(text)
    }

    /// Adds the budget for the text of a build file.
    pub(crate) fn allow_for(&self, text: &[u8]) {
        self.left.update(|left| Some(left?.saturating_add(text.len().saturating_mul(PER_BYTE_READ))));
    }

    pub(crate) fn spend_on_text(&self, text: &[u8]) -> Result<(), &'static str> {
        self.spend(text.len() + COST_OF_PIECE)
    }

    pub(crate) fn spend_on_args(&self, count: usize) -> Result<(), &'static str> {
        self.spend(count.saturating_mul(COST_OF_ARG))
    }

    fn spend(&self, cost: usize) -> Result<(), &'static str> {
        self.left.update(|left| left?.checked_sub(cost));
        self.left.get().map(drop).ok_or("the build files expand to over 256 MiB plus 128 times their own size")
    }
}
