use std::fmt;

/// An NVIDIA GPU architecture, such as `sm_90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub number: u32,
    pub suffix: Suffix,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    None,
    /// `f`: uses features of one family.
    Family,
    /// `a`: uses features of one architecture.
    Architecture,
}

impl Target {
    pub const fn plain(number: u32) -> Self {
        Self { number, suffix: Suffix::None }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::parse_after("sm_", name)
    }

    /// For the other spellings, `compute_90a` and `lto_90a`.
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

    /// As in `compute_90a`.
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
