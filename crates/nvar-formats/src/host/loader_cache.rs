//! Reads `/etc/ld.so.cache`, in which ldconfig lists the system's libraries.
//!
//! A header of 48 bytes holds the count at offset 20. An entry is `u32 flags`, `u32 name`,
//! `u32 path`, `u32` unused and `u64` processor features. String offsets count from the header.
//! Up to glibc 2.31 a table of an older format comes first.

use bstr::BStr;
use hashbrown::HashMap;

use crate::budget::Budget;
use crate::bytes::View;
use crate::{Error, Result};

/// The paths that `ld.so.cache` has for each library name.
#[derive(Default)]
pub struct LoaderCache<'data> {
    paths: HashMap<&'data BStr, Vec<&'data BStr>>,
}

impl<'data> LoaderCache<'data> {
    pub fn parse(data: &'data [u8]) -> Result<Self> {
        let mut cache = View::new(data, "ld.so.cache");
        if data.starts_with(b"ld.so-1.7.0") {
            cache = cache.skip((16 + 12 * u64::from(cache.u32(12)?)).next_multiple_of(8))?;
        }
        if !cache.bytes().starts_with(b"glibc-ld.so.cache1.1") {
            return Err(Error::unsupported("not a glibc ld.so.cache file"));
        }
        let mut paths: HashMap<_, Vec<_>> = HashMap::new();
        let budget = Budget::for_file(data, "an ld.so.cache file");
        for index in 0..u64::from(cache.u32(20)?) {
            let entry = cache.skip(48 + 24 * index)?;
            let string = |field| budget.c_string(cache, entry.u32(field)?);
            paths.entry(string(4)?).or_default().push(string(8)?);
        }
        Ok(Self { paths })
    }

    /// Returns the paths of the libraries with this name, for all machines, in the loader's order of preference.
    pub fn paths(&self, name: &BStr) -> &[&'data BStr] {
        self.paths.get(name).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_read_with_or_without_the_old_table_in_front() {
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let new = [b"glibc-ld.so.cache1.1", &*words(&[1, 0, 0, 0, 0, 0, 0, 0x303, 77, 72, 0, 0, 0]), b"/opt/libz.so\0"]
            .concat();
        let old = [b"ld.so-1.7.0\0", &*words(&[1, 0, 0, 0, 0]), &new].concat();
        for data in [&new, &old] {
            let cache = LoaderCache::parse(data).unwrap();
            assert_eq!(cache.paths("libz.so".into()), ["/opt/libz.so"]);
            assert!(cache.paths("liby.so".into()).is_empty());
        }
    }
}
