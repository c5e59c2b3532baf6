//! GNU symbol versions: the tables that give a name to each version number.

use std::collections::BTreeMap;

use bstr::BStr;
use object::{LittleEndian as LE, elf};

use crate::Result;
use crate::bytes::View;

/// A symbol version that a binary requires from one of its libraries (DT_VERNEED).
pub struct VersionNeed<'data> {
    pub library: &'data BStr,
    pub version: &'data BStr,
    pub is_weak: bool,
}

/// The versions that a binary defines and requires, and the name of each version index.
#[derive(Default)]
pub(super) struct Versions<'data> {
    pub(super) names: BTreeMap<u16, &'data BStr>,
    pub(super) defined: Vec<&'data BStr>,
    pub(super) needed: Vec<VersionNeed<'data>>,
}

impl<'data> Versions<'data> {
    pub(super) fn read_definitions(
        &mut self,
        table: View<'data>,
        name_at: impl Fn(u32) -> Result<&'data BStr>,
    ) -> Result<()> {
        for (place, definition) in chain(table, |entry: &elf::Verdef<LE>| entry.vd_next.get(LE))? {
            let name: &elf::Verdaux<LE> = place.record(definition.vd_aux.get(LE).into())?;
            let name = name_at(name.vda_name.get(LE))?;
            self.defined.push(name);
            // The base entry is the file's own name, and means "no version".
            if !definition.vd_flags.get(LE).contains(elf::VER_FLG_BASE) {
                self.names.insert(definition.vd_ndx.get(LE).0, name);
            }
        }
        Ok(())
    }

    pub(super) fn read_needs(
        &mut self,
        table: View<'data>,
        name_at: impl Fn(u32) -> Result<&'data BStr>,
    ) -> Result<()> {
        for (place, file) in chain(table, |entry: &elf::Verneed<LE>| entry.vn_next.get(LE))? {
            let library = name_at(file.vn_file.get(LE))?;
            for (_, need) in chain(place.skip(file.vn_aux.get(LE))?, |entry: &elf::Vernaux<LE>| entry.vna_next.get(LE))?
            {
                let version = name_at(need.vna_name.get(LE))?;
                if self.names.insert(need.vna_other.get(LE).0 & 0x7fff, version).is_some() {
                    return Err(crate::Error::damaged(format!("symbol version {version} has another's number")));
                }
                self.needed.push(VersionNeed {
                    library,
                    version,
                    is_weak: need.vna_flags.get(LE).contains(elf::VER_FLG_WEAK),
                });
            }
        }
        Ok(())
    }
}

/// Follows a list of records, each of which has the offset to the next, or 0 at the end.
fn chain<'data, T: object::Pod>(
    mut place: View<'data>,
    next: impl Fn(&T) -> u32,
) -> Result<Vec<(View<'data>, &'data T)>> {
    let mut records = Vec::new();
    loop {
        let record = place.record(0)?;
        records.push((place, record));
        match next(record) {
            0 => return Ok(records),
            distance => place = place.skip(distance)?,
        }
    }
}
