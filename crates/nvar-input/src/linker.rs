//! The four host linkers.

use nvar_formats::archive::base_name;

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
