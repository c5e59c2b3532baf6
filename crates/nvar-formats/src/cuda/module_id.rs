//! Parses module ids, and the two host symbols whose names end in one.
//!
//! | producer | spelling |
//! |---|---|
//! | later nvcc | `_<checksum of the path>_<length>_<file name>_<tail>` |
//! | early CUDA 11 | `_<length>_[tmpxft_<pid>_<8 hex>_<number>_]<stem>[_compute_<N>]_cpp1_ii_<tail>` |
//! | clang | `__nv_<hash>`, which tells nothing |
//!
//! Punctuation in a file name is turned into `_`, so decoding it is partly a guess. The tail comes from the file's
//! first definition, or from nvcc's process id if the file has none.

use std::fmt;

use bstr::{BString, ByteSlice};

const REGISTER_PREFIX: &[u8] = b"__cudaRegisterLinkedBinary";
const WRAPPER_PREFIX: &[u8] = b"__fatbinwrap";

/// The id that nvcc or clang gives to one compilation of relocatable device code.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ModuleId(BString);

/// A host symbol that ties a module's object to the device link that covers it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ModuleSymbol {
    /// `__cudaRegisterLinkedBinary<id>`: a device link defines it, and the module's constructor calls it.
    Register(ModuleId),
    /// `__fatbinwrap<id>`: the module's object defines it, and a device link refers to it.
    Wrapper(ModuleId),
}

impl ModuleSymbol {
    pub fn parse(name: &[u8]) -> Option<Self> {
        let id = |prefix| name.strip_prefix(prefix).filter(|id: &&[u8]| id.starts_with(b"_")).map(ModuleId::new);
        id(REGISTER_PREFIX).map(Self::Register).or_else(|| id(WRAPPER_PREFIX).map(Self::Wrapper))
    }

    /// Returns the module's id if this is a `__cudaRegisterLinkedBinary` symbol.
    pub fn registered(self) -> Option<ModuleId> {
        match self {
            Self::Register(id) => Some(id),
            Self::Wrapper(_) => None,
        }
    }

    /// Returns the module's id if this is a `__fatbinwrap` symbol.
    pub fn wrapped(self) -> Option<ModuleId> {
        match self {
            Self::Register(_) => None,
            Self::Wrapper(id) => Some(id),
        }
    }

    pub fn name(&self) -> BString {
        let prefix = if let Self::Register(_) = self { REGISTER_PREFIX } else { WRAPPER_PREFIX };
        [prefix, self.id().as_bytes()].concat().into()
    }

    pub fn id(&self) -> &ModuleId {
        let (Self::Register(id) | Self::Wrapper(id)) = self;
        id
    }
}

struct Parts<'id> {
    /// The checksum of the source path. The early spelling has none, and its `file` also lacks the extension.
    path_checksum: Option<&'id str>,
    file: &'id str,
    tail: &'id str,
}

impl ModuleId {
    pub fn new(id: &[u8]) -> Self {
        Self(id.into())
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Decodes the source file's name. If one of `known_names` matches the id, it is preferred to a guess.
    pub fn source_file<'name>(&self, known_names: impl IntoIterator<Item = &'name str>) -> Option<String> {
        let Parts { path_checksum, file, .. } = self.parts()?;
        let fits = |name: &&str| name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_") == file;
        Some(match (path_checksum, file.rsplit_once('_')) {
            (None, _) => format!("{file}.cu"),
            (_, None) => file.to_owned(),
            (_, Some((stem, extension))) => {
                known_names.into_iter().find(fits).map_or_else(|| format!("{stem}.{extension}"), str::to_owned)
            }
        })
    }

    /// Whether this is the module of `libcudadevrt.a`.
    pub fn is_device_runtime(&self) -> bool {
        self.parts().is_some_and(|parts| matches!(parts.file, "cuda_device_runtime" | "cuda_device_runtime_cu"))
    }

    /// Whether two different ids come from the same source file. The file name alone does not prove that, since many
    /// directories have a `kernels.cu`.
    pub fn is_other_build_of(&self, other: &Self) -> bool {
        let (Some(a), Some(b)) = (self.parts(), other.parts()) else { return false };
        let same_path = a.path_checksum.is_some() && a.path_checksum == b.path_checksum;
        self != other && a.file == b.file && (same_path || a.tail == b.tail)
    }

    fn parts(&self) -> Option<Parts<'_>> {
        let id = self.0.to_str().ok()?.strip_prefix('_')?;
        early_parts(id).or_else(|| {
            let (checksum, rest) = id.split_once('_')?;
            let (file, tail) = counted(rest)?;
            let is_checksum = checksum.len() == 8 && checksum.bytes().all(|digit| digit.is_ascii_hexdigit());
            is_checksum.then_some(Parts { path_checksum: Some(checksum), file, tail })
        })
    }
}

fn early_parts(id: &str) -> Option<Parts<'_>> {
    let (temporary, tail) = counted(id)?;
    let mut file = temporary.strip_suffix("_cpp1_ii")?;
    if file.starts_with("tmpxft_") {
        file = file.splitn(5, '_').nth(4)?;
    }
    if let Some((stem, number)) = file.rsplit_once("_compute_")
        && number.parse::<u32>().is_ok()
    {
        file = stem;
    }
    Some(Parts { path_checksum: None, file, tail })
}

/// Splits `<length>_<text><rest>` into the text and the rest. The text may itself contain `_`.
fn counted(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_once('_')?;
    rest.split_at_checked(length.parse().ok()?)
}

impl fmt::Display for ModuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> ModuleId {
        ModuleId::new(text.as_bytes())
    }

    #[test]
    fn each_spelling_gives_its_source_file() {
        for (spelling, file) in [
            ("_c6e62354_8_track_cu_slope", Some("track.cu")),
            ("_12345678_11_my_2_var_cu_3fe1c8bc_1835068", Some("my_2_var.cu")),
            ("_46_tmpxft_00000797_00000000_7_HelperClass_cpp1_ii_c5c4d760", Some("HelperClass.cu")),
            ("_51_tmpxft_00000226_00000000_12_nrm2_compute_70_cpp1_ii_8edbce95", Some("nrm2.cu")),
            ("_38_cuda_device_runtime_compute_86_cpp1_ii_8b1a5d37", Some("cuda_device_runtime.cu")),
            ("__nv_c49e0071cf2cb451", None),
            ("_build_x_o", None),
            ("_c6e62354_80_track_cu_slope", None),
        ] {
            assert_eq!(id(spelling).source_file([]).as_deref(), file, "{spelling}");
        }
    }

    #[test]
    fn a_known_name_restores_punctuation() {
        let id = id("_8785f809_14_My_File_dev_cc__Z1kv");
        assert_eq!(id.source_file(["other.cc"]).unwrap(), "My_File_dev.cc");
        assert_eq!(id.source_file(["other.cc", "My-File.dev.cc"]).unwrap(), "My-File.dev.cc");
    }

    #[test]
    fn another_build_shares_the_path_or_the_first_definition() {
        let original = id("_11111111_4_a_cu_first");
        assert!(id("_11111111_4_a_cu_edited").is_other_build_of(&original));
        assert!(id("_22222222_4_a_cu_first").is_other_build_of(&original));
        assert!(!id("_22222222_4_a_cu_edited").is_other_build_of(&original));
        assert!(!original.is_other_build_of(&original));
    }
}
