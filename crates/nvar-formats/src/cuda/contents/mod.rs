//! Reconstructs the CUDA code of an object or a linked file as its constructors will register it with the runtime.
//!
//! A linker concatenates each of the sections that `cuda::module` describes, in link order. A fatbin wrapper has
//! version 2 for a device link, and version 1 otherwise. Where the sections do not show which id belongs to which
//! fatbin or link, the references in the host code decide.

mod layout;
mod links;
mod modules;

use hashbrown::HashSet;

pub use self::layout::Layout;
pub use self::links::HeldLink;
pub use self::modules::HeldModule;
use super::module::{FINISHED, Id, RELOCATABLE, ids};
use super::{Image, ModuleId, fatbin};
use crate::Result;
use crate::elf::Elf;

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();

/// The relocatable modules, device links and non-RDC code of one host file.
#[derive(Default)]
pub struct Contents<'data> {
    /// The relocatable modules, in the order in which their constructors run.
    pub modules: Vec<HeldModule<'data>>,
    pub links: Vec<HeldLink<'data>>,
    /// The images of each source file that was compiled without `-dc`.
    pub whole: Vec<Vec<Image<'data>>>,
}

impl<'data> Contents<'data> {
    /// Reads the contents. `called` must be the set that `layout` was built with.
    pub fn of(elf: &Elf<'data>, layout: &Layout, called: &HashSet<ModuleId>) -> Result<Self> {
        let mut finished = fatbin::parse_placed(elf.section_data(FINISHED).unwrap_or_default())?;
        let relocatable = fatbin::parse_placed(elf.section_data(RELOCATABLE).unwrap_or_default())?;
        let links = links::read(elf, layout, &mut finished)?;
        Ok(Self {
            modules: modules::read(elf, layout, relocatable, called)?,
            links,
            whole: finished.into_values().collect(),
        })
    }
}

/// Whether the file has the id of any relocatable module or device-linked module.
pub fn has_modules(elf: &Elf) -> bool {
    ids(elf).any(|(_, id)| !matches!(id, Id::Whole))
}

/// Whether the file has CUDA code but no section headers, without which `Contents` cannot find the code.
pub fn hides_contents(elf: &Elf) -> bool {
    let is_wrapper = |word: &[u8; 8]| word[..4] == WRAPPER_MAGIC && matches!(word[4..], [1 | 2, 0, 0, 0]);
    elf.sections().is_empty() && elf.bytes().as_chunks().0.iter().any(is_wrapper)
}
