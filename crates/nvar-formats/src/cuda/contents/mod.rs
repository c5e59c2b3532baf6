//! All the CUDA code of an object or a linked file, as its constructors will hand it to the runtime.
//!
//! A linker joins each section of module.rs in the order of its inputs. A wrapper is of version 2 for a device link,
//! and 1 for anything else. What the sections leave open, the places where host code names them tell.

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

#[derive(Default)]
pub struct Contents<'data> {
    /// In the order of their constructors.
    pub modules: Vec<HeldModule<'data>>,
    pub links: Vec<HeldLink<'data>>,
    /// The images of each file that was compiled without `-dc`.
    pub whole: Vec<Vec<Image<'data>>>,
}

impl<'data> Contents<'data> {
    /// `called` is as it was for `layout`.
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

/// Or device links.
pub fn has_modules(elf: &Elf) -> bool {
    ids(elf).any(|(_, id)| !matches!(id, Id::Whole))
}

/// Whether a file without section headers has CUDA code, which `Contents` then cannot find.
pub fn hides_contents(elf: &Elf) -> bool {
    let is_wrapper = |word: &[u8; 8]| word[..4] == WRAPPER_MAGIC && matches!(word[4..], [1 | 2, 0, 0, 0]);
    elf.sections().is_empty() && elf.bytes().as_chunks().0.iter().any(is_wrapper)
}
