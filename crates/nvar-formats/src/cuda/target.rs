//! Names NVIDIA GPU architectures and releases of the CUDA toolkit.

use std::fmt;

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
        let number = digits.parse().ok().filter(|_| !digits.starts_with(['+', '0']))?;
        Some(Self { number, suffix })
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
