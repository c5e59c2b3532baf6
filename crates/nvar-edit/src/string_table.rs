use indexmap::IndexSet;

use crate::Error;

/// An ELF string table as BFD lays it out. Names are in order of first use, and a name that is a suffix of another
/// shares its bytes.
pub(crate) struct StringTable {
    pub(crate) bytes: Vec<u8>,
    /// The offset of each name, in the order in which the names were given.
    pub(crate) offsets: Vec<u32>,
}

impl StringTable {
    pub(crate) fn new<'name>(names: impl IntoIterator<Item = &'name [u8]>) -> Result<Self, Error> {
        let mut distinct = IndexSet::from([&b""[..]]);
        let uses: Vec<usize> = names.into_iter().map(|name| distinct.insert_full(name).0).collect();

        // When sorted by reversed text, a name comes directly before the names that end in it.
        let mut by_ending: Vec<usize> = (1..distinct.len()).collect();
        by_ending.sort_unstable_by(|&a, &b| distinct[a].iter().rev().cmp(distinct[b].iter().rev()));
        let mut holder: Vec<usize> = (0..distinct.len()).collect();
        for pair in by_ending.windows(2).rev() {
            if distinct[pair[1]].ends_with(distinct[pair[0]]) {
                holder[pair[0]] = holder[pair[1]];
            }
        }

        let mut bytes = Vec::new();
        let mut ends = vec![0; distinct.len()];
        for (index, name) in distinct.iter().enumerate().filter(|&(index, _)| holder[index] == index) {
            bytes.extend_from_slice(name);
            ends[index] = bytes.len();
            bytes.push(0);
        }
        let offsets = uses.iter().map(|&name| u32::try_from(ends[holder[name]] - distinct[name].len()));
        let offsets = offsets.collect::<Result<_, _>>().map_err(|_| Error::TooLarge("a string table".into()))?;
        Ok(Self { bytes, offsets })
    }
}
