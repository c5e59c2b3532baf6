//! Records which compressed bundles a release of the HIP runtime can read.

use std::fmt;
use std::path::Path;

use bstr::ByteSlice;
use nvar_input::path_bytes;

/// The release of libamdhip64 that a file is linked with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HipRuntime {
    major: u32,
    /// The minor version is in the file's name, but not in its SONAME.
    minor: Option<u32>,
}

type MajorAndMinor = (u32, u32);

/// For each version of the compressed form: the first runtime that may read it, and the first that is known to.
/// ROCm 6.2 brought the decompression, for version 2 alone.
const READERS: [(u16, MajorAndMinor, Option<MajorAndMinor>); 3] =
    [(1, (6, 2), None), (2, (6, 2), Some((6, 2))), (3, (6, 4), Some((7, 0)))];

impl HipRuntime {
    /// Reads a name such as `libamdhip64.so.6` or `libamdhip64.so.6.1.60100`.
    pub fn named(library: &Path) -> Option<Self> {
        let name = nvar_formats::archive::base_name(path_bytes(library)).strip_prefix(b"libamdhip64")?;
        let mut numbers = name.split_once_str(".so.")?.1.split_str(".").map(|part| part.to_str().ok()?.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next().flatten() })
    }

    /// Whether the runtime reads this version of compressed bundle, or `None` if that is not known.
    pub fn reads(self, version: u16) -> Option<bool> {
        let &(_, first_possible, first_known) = READERS.iter().find(|row| row.0 == version)?;
        if (self.major, self.minor.unwrap_or(u32::MAX)) < first_possible {
            return Some(false);
        }
        first_known.is_some_and(|first| (self.major, self.minor.unwrap_or(0)) >= first).then_some(true)
    }
}

impl fmt::Display for HipRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HIP {}", self.major)?;
        self.minor.iter().try_for_each(|minor| write!(f, ".{minor}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_reads_the_versions_of_its_time() {
        for (name, expected) in [
            ("libamdhip64.so.5", [Some(false); 3]),
            ("libamdhip64.so.6.1.60100", [Some(false); 3]),
            ("libamdhip64.so.6", [None; 3]),
            ("/opt/rocm/lib/libamdhip64.so.6.2.60204", [None, Some(true), Some(false)]),
            ("libamdhip64-1a2b3c4d.so.7", [None, Some(true), Some(true)]),
        ] {
            let runtime = HipRuntime::named(Path::new(name)).unwrap();
            assert_eq!([1, 2, 3].map(|version| runtime.reads(version)), expected, "{name}");
        }
        assert!(HipRuntime::named(Path::new("libamdhip64.so")).is_none());
    }
}
