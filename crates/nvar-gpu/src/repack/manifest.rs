//! The list of what an unpacked directory holds. Every version of it stays readable.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = "manifest.json";
pub const ORIGINAL: &str = "original";
pub(crate) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) version: u32,
    /// A copy of the file, which gives all that is not an image, and the stored bytes of those that stay.
    pub(crate) original: Inside,
    pub(crate) original_size: u64,
    pub(crate) modules: Vec<ManifestModule>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ManifestModule {
    /// In the original, from 1.
    pub(crate) number: usize,
    /// For people, as the member is.
    #[serde(default)]
    pub(crate) name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) member: Option<String>,
    #[serde(rename = "folder")]
    pub(crate) directory: Inside,
    pub(crate) images: Vec<ManifestImage>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ManifestImage {
    /// In the original's module, from 1. An added image has none.
    #[serde(default)]
    pub(crate) number: Option<usize>,
    /// For people, as the target is.
    #[serde(default)]
    pub(crate) kind: String,
    #[serde(default)]
    pub(crate) target: String,
    pub(crate) file: Inside,
}

/// A path that cannot lead out of the unpacked directory.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub(crate) struct Inside(PathBuf);

impl Inside {
    /// One name: `start`, which is nvar's own, and then any text.
    pub(crate) fn named(start: &str, name: &str) -> Self {
        const LONGEST: usize = 100;
        let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "._+-".contains(letter);
        let name: String =
            name.chars().map(|letter| if is_safe(letter) { letter } else { '_' }).take(LONGEST).collect();
        Self(format!("{start}{name}").into())
    }

    pub(crate) fn join(&self, name: &Self) -> Self {
        Self(self.0.join(&name.0))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<PathBuf> for Inside {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        match path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            true => Ok(Self(path.components().filter(|part| *part != Component::CurDir).collect())),
            false => Err(format!("{} leads outside the directory", path.display())),
        }
    }
}

impl Manifest {
    pub(crate) fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        let invalid = |error| format!("not a valid manifest: {error}");
        match serde_json::from_slice::<Versioned>(text).map_err(invalid)?.version {
            1 => serde_json::from_slice(text).map_err(invalid),
            version => Err(format!("a manifest of version {version}; this nvar reads version {VERSION}")),
        }
    }
}
