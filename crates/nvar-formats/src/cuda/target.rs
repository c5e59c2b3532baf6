//! Names NVIDIA GPU architectures and releases of the CUDA toolkit.

use std::fmt;
use std::str::FromStr;

/// An NVIDIA GPU architecture, such as `sm_90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub number: u32,
    pub suffix: Suffix,
}

/// The letter after an architecture's number, which restricts the GPUs that the code runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    None,
    /// The suffix `f`: the code uses features of one GPU family.
    Family,
    /// The suffix `a`: the code uses features of one architecture.
    Architecture,
}

impl Target {
    pub const fn plain(number: u32) -> Self {
        Self { number, suffix: Suffix::None }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::parse_after("sm_", name)
    }

    /// Parses a name with the given prefix, such as `compute_90a` or `lto_90a`.
    pub fn parse_after(prefix: &str, name: &str) -> Option<Self> {
        let name = name.strip_prefix(prefix)?;
        let (digits, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(digits), _) => (digits, Suffix::Architecture),
            (_, Some(digits)) => (digits, Suffix::Family),
            _ => (name, Suffix::None),
        };
        if digits.starts_with(['+', '0']) {
            return None;
        }
        Some(Self { number: digits.parse().ok()?, suffix })
    }

    /// Returns the name of the virtual architecture, such as `compute_90a`.
    pub fn virtual_name(self) -> String {
        self.to_string().replace("sm_", "compute_")
    }

    pub fn major(self) -> u32 {
        self.number / 10
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Architecture => "a",
        };
        write!(f, "sm_{}{suffix}", self.number)
    }
}

/// A release of the CUDA toolkit, such as 12.4.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Converts the form that a cubin stores, in which 124 means 12.4.
    pub(super) fn from_number(number: u32) -> Self {
        Self::new(number / 10, number % 10)
    }

    /// Maps a PTX ISA version to the release that introduced it. PTX 8.4 came with CUDA 12.4, and so on, except that
    /// 8.6 came with 12.7, 8.7 with 12.8 and 8.8 with 12.9.
    pub(super) fn min_toolkit_for_ptx(Self { major, minor }: Self) -> Option<Self> {
        Some(Self::new(major.checked_add(4)?, minor.checked_add((major == 8 && minor >= 6).into())?))
    }
}

/// Parses `12`, `12.4` or `12.4.131`.
impl FromStr for CudaVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('.').map(str::parse).collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[major]) => Ok(Self::new(major, 0)),
            Ok(&[major, minor] | &[major, minor, _]) => Ok(Self::new(major, minor)),
            _ => Err("not a version such as 12.4"),
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
