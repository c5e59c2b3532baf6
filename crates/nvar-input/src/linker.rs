//! The host linkers that nvar models.

use nvar_formats::archive::base_name;

/// Which host linker a program is. Each has its own rules for extracting archive members.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Flavour {
    Gnu,
    Gold,
    Lld,
    Mold,
}

impl Flavour {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gnu => "GNU ld",
            Self::Gold => "gold",
            Self::Lld => "lld",
            Self::Mold => "mold",
        }
    }

    /// Returns the linker that a program's name suggests, as in `ld.gold` or `x86_64-linux-gnu-ld.bfd`.
    pub fn named_by(program: &[u8]) -> Option<Self> {
        base_name(program).rsplit(|byte| b".-".contains(byte)).find_map(|part| match part {
            b"bfd" => Some(Self::Gnu),
            b"gold" => Some(Self::Gold),
            b"lld" => Some(Self::Lld),
            b"mold" => Some(Self::Mold),
            _ => None,
        })
    }
}
