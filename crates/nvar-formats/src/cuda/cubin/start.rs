//! Reads basic facts about a cubin from its first bytes. The section table comes last, so a normal parse would have to
//! decompress the entire image.
//!
//! ptxas and nvlink write the header, the section names, the symbols, any debug information, the notes, and then the
//! code. Each method here returns `None` until it has seen enough, and always if the layout is different.

use bstr::ByteSlice;
use object::{LittleEndian as LE, elf};

use crate::bytes::View;
use crate::cuda::CudaVersion;
use crate::elf::file_header;
use crate::listed_symbol::is_internal;

const NAMES: &[u8] = b"\0.shstrtab\0";
/// The type and the owner of a note, which follow its two size fields.
const TOOLS_NOTE: &[u8] = b"\xd0\x07\0\0NVIDIA Corp\0";
const TARGET_NOTE: &[u8] = b"\xe8\x03\0\0NVIDIA Corp\0";
/// In this version of the tools note, the toolkit has moved to the target note that follows it.
const NOTE_WITHOUT_TOOLKIT: u32 = 2;

/// A scanner that is called with ever longer prefixes of one cubin, and remembers how far it has searched.
#[derive(Default)]
pub(crate) struct PrefixScanner {
    searched: usize,
}

impl PrefixScanner {
    /// Returns the toolkit that wrote the cubin, and whether the cubin is relocatable.
    pub(crate) fn origin(&mut self, start: &[u8]) -> Option<(CudaVersion, bool)> {
        let header = file_header(start).ok().filter(|header| header.e_machine.get(LE) == elf::EM_CUDA)?;
        let toolkit = match header.e_ident.abi_version {
            7 => header.e_version.get(LE),
            _ => self.toolkit_in_notes(start)?,
        };
        Some((CudaVersion::from_number(toolkit), header.e_type.get(LE) == elf::ET_REL))
    }

    /// Whether there is a `.text.<function>` section for a function that is not internal to the compiler.
    pub(crate) fn names_function(&mut self, start: &[u8]) -> Option<bool> {
        let (first, names) = start.get(size_of::<elf::FileHeader64<LE>>()..)?.split_at_checked(NAMES.len())?;
        if first != NAMES {
            return Some(false);
        }
        loop {
            let rest = &names[self.searched..];
            let name = &rest[..rest.find_byte(0)?];
            if name.is_empty() || name.strip_prefix(b".text.").is_some_and(|function| !is_internal(function)) {
                return Some(!name.is_empty());
            }
            self.searched += name.len() + 1;
        }
    }

    fn toolkit_in_notes(&mut self, start: &[u8]) -> Option<u32> {
        // The search is fast because the note's first byte occurs in no section or symbol name.
        let rest = &start[self.searched..];
        let mut candidates = std::iter::successors(rest.find_byte(TOOLS_NOTE[0]), |&at| {
            Some(at + 1 + rest[at + 1..].find_byte(TOOLS_NOTE[0])?)
        });
        let Some(found) = candidates.find(|&at| rest[at..].starts_with(TOOLS_NOTE)) else {
            self.searched = start.len().saturating_sub(TOOLS_NOTE.len());
            return None;
        };
        self.searched += found;
        let note = View::new(&start[self.searched.checked_sub(4)?..], "a cubin's note");
        let contents = note.skip(4 + TOOLS_NOTE.len() as u64).ok()?;
        match contents.u32(0).ok()? {
            NOTE_WITHOUT_TOOLKIT => {
                let next = contents.skip(u64::from(note.u32(0).ok()?).next_multiple_of(4) + 8).ok()?;
                if next.bytes().starts_with(TARGET_NOTE) { next.u32(TARGET_NOTE.len() as u64 + 4).ok() } else { None }
            }
            toolkit if toolkit > 100 => Some(toolkit),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use super::*;
    use crate::cuda::{DeviceSymbolKind, cubin};
    use crate::inventory::{CodeKind, CodeStage, HostFile};

    fn files_in(path: &Path) -> Vec<PathBuf> {
        let entries = path.read_dir().map(|entries| entries.flat_map(|entry| files_in(&entry.unwrap().path())));
        entries.map_or_else(|_| vec![path.to_owned()], Iterator::collect)
    }

    fn first_answer<T>(code: &[u8], look: fn(&mut PrefixScanner, &[u8]) -> Option<T>) -> Option<T> {
        let mut start = PrefixScanner::default();
        (0..code.len()).step_by(7).find_map(|end| look(&mut start, &code[..end]))
    }

    #[test]
    fn the_start_of_every_cubin_among_the_fixtures_tells_what_its_sections_do() {
        let mut kinds = hashbrown::HashSet::new();
        for path in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/fixtures")) {
            let bytes = std::fs::read(&path).unwrap_or_default();
            let containers = HostFile::parse(&bytes).into_iter().flat_map(|file| file.containers);
            let images = containers.flat_map(|container| {
                container.images().unwrap_or_default().into_iter().map(move |image| (container.known_stage, image))
            });
            for (stage, image) in images.filter(|(_, image)| image.kind == CodeKind::Cubin) {
                let Ok(code) = image.code() else { continue };
                let parsed = cubin::parse(&code).unwrap();
                let origin = (cubin::origin(&parsed).unwrap().0.unwrap(), parsed.is_relocatable());
                assert_eq!(first_answer(&code, PrefixScanner::origin), Some(origin), "{path:?}");
                let has_function = cubin::listed_symbols(&parsed).unwrap().iter().any(|symbol| {
                    symbol.is_defined()
                        && !symbol.is_internal()
                        && !matches!(symbol.kind, DeviceSymbolKind::Variable(_))
                });
                let is_compiled = matches!(stage, Some(CodeStage::Relocatable | CodeStage::WholeProgram));
                let shows_function = is_compiled && first_answer(&code, PrefixScanner::names_function) == Some(true);
                assert!(has_function || !shows_function, "{path:?}");
                kinds.insert((parsed.header.e_ident.abi_version, shows_function));
            }
        }
        assert_eq!(kinds.len(), 4, "{kinds:?}");
    }
}
