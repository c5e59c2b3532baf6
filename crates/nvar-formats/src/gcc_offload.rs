//! Reads the OpenMP and OpenACC device code of GCC.
//!
//! | file | device code |
//! |---|---|
//! | an object | GIMPLE, GCC's intermediate code, in the sections `.gnu.offload_lto_*`. It is for no GPU in particular |
//! | a member of a device library | PTX text for NVIDIA, with a comment for each global symbol, or an ELF object for AMD |
//! | a program or a shared library | PTX text among the constants, or a code object among the data. Neither has a section |

use bstr::{BStr, ByteSlice};
use hashbrown::HashSet;
use object::{LittleEndian as LE, elf};

use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Storage};
use crate::elf::{Elf, Section};
use crate::host::gcc_lto_symbols;
use crate::{FileKind, IndexSymbol, ListedSymbol, OffloadKind, Result, SymbolState, Visibility, linker_symbols};

/// The names of all the sections start with this. A function's section continues with its name, a number and a hash.
pub const SECTION_PREFIX: &str = ".gnu.offload_lto_";
const OPTIONS_SECTION: &str = ".gnu.offload_lto_.opts";
const SYMBOLS_PREFIX: &str = ".gnu.offload_lto_.symtab";
/// This section has the host address of each region, and stays in a linked file.
const REGIONS_SECTION: &str = ".gnu.offload_funcs";
/// GCC outlines each region into a function that has this in its name.
const REGION_MARK: &str = "._omp_fn.";

/// The device code of one object.
pub struct Gimple<'data> {
    options: &'data [u8],
    /// The global symbols that the device code defines and refers to. GCC leaves out most of its built-in functions.
    pub symbols: Vec<IndexSymbol<'data>>,
    /// The functions and variables that have a body or an initialiser, including the regions and the static ones.
    bodies: Vec<&'data BStr>,
}

impl<'data> Gimple<'data> {
    /// Returns `None` if the object has no such code.
    pub fn of(elf: &Elf<'data>) -> Result<Option<Self>> {
        let Some(options) = elf.section_data(OPTIONS_SECTION) else { return Ok(None) };
        let tables = sections(elf).filter(|section| section.name.starts_with_str(SYMBOLS_PREFIX));
        let names = sections(elf).map(|section| &section.name[SECTION_PREFIX.len()..]);
        let bodies = names.filter(|name| !name.starts_with(b".")).filter_map(|name| name.rsplitn_str(3, ".").nth(2));
        Ok(Some(Self {
            options,
            symbols: gcc_lto_symbols(&Vec::from_iter(tables.map(|section| section.data)))?,
            bodies: bodies.map(BStr::new).collect(),
        }))
    }

    /// Returns the names of the global symbols that the device code defines.
    pub fn definitions(&self) -> impl Iterator<Item = &'data BStr> {
        self.symbols.iter().filter(|symbol| symbol.state == SymbolState::Defined).map(|symbol| symbol.name)
    }

    /// Returns the options that the object was compiled with.
    pub fn options(&self) -> impl DoubleEndedIterator<Item = &'data [u8]> + use<'data> {
        Vec::from_iter(self.options.split_str("'").skip(1).step_by(2)).into_iter()
    }

    /// Returns each reference to an undefined symbol that the host's copy of a device function makes, as the names of
    /// the two. Both copies come from one source, so the device's makes nearly the same references.
    pub fn references_on_host(&self, elf: &Elf<'data>) -> Result<Vec<(&'data BStr, &'data BStr)>> {
        let (symbols, bodies) = (elf.symbols()?, HashSet::<_>::from_iter(&self.bodies));
        // The optimiser adds suffixes such as `.cold` and `.constprop.0` to the parts and the clones of a function.
        let original = |name: &'data BStr| {
            let ends = [name.len()].into_iter().chain(name.rfind_iter(".").take(4));
            ends.map(|end| &name[..end]).find(|start| bodies.contains(start))
        };
        // A vectorised loop calls a variant such as `_ZGVbN4v_sinf`.
        let scalar = |name: &'data BStr| {
            name.strip_prefix(b"_ZGV").and_then(|rest| rest.split_once_str("_")).map_or(name, |(_, own)| own.as_bstr())
        };
        let references = elf.references(&symbols)?.into_iter().filter(|reference| !symbols[reference.to].is_defined());
        Ok(references
            .filter_map(|each| Some((original(symbols[each.from?].name)?, scalar(symbols[each.to].name))))
            .collect())
    }

    /// Lists the regions as kernels, and then the global symbols. Only the host's symbols tell a variable from a function.
    pub(crate) fn listed_symbols(&self, elf: &Elf) -> Result<Vec<ListedSymbol>> {
        let on_host = elf.symbols()?;
        let variables = on_host.iter().filter(|symbol| symbol.entry.st_type() == elf::STT_OBJECT);
        let variables = HashSet::<_>::from_iter(variables.map(|symbol| symbol.name));
        let regions = self.bodies.iter().filter(|name| name.contains_str(REGION_MARK));
        let regions = regions.map(|name| DeviceSymbol::new(name, DeviceSymbolKind::Kernel, Linkage::Local, false));
        let globals = self.symbols.iter().map(|symbol| {
            let variable = DeviceSymbolKind::Variable(Storage { space: MemorySpace::Global, size: 0, alignment: 1 });
            let kind = if variables.contains(symbol.name) { variable } else { DeviceSymbolKind::Function };
            let linkage = if symbol.state == SymbolState::Defined { Linkage::Exported } else { Linkage::Undefined };
            DeviceSymbol::new(symbol.name, kind, linkage, symbol.is_weak)
        });
        Ok(regions.chain(globals).map(|symbol| ListedSymbol { size: None, ..symbol.into() }).collect())
    }
}

pub(crate) fn sections<'e, 'data>(elf: &'e Elf<'data>) -> impl Iterator<Item = &'e Section<'data>> {
    elf.sections().iter().filter(|section| section.name.starts_with_str(SECTION_PREFIX))
}

/// Returns the language of an object's device code, if it has any.
pub(crate) fn kind(elf: &Elf) -> Option<OffloadKind> {
    let is_openacc = elf.section_data(OPTIONS_SECTION)?.contains_str("'-fopenacc'");
    Some(if is_openacc { OffloadKind::GccOpenAcc } else { OffloadKind::GccOpenMp })
}

/// Whether the file's host code has an OpenMP or OpenACC region.
pub fn has_regions(elf: &Elf) -> bool {
    // mold keeps the empty section of GCC's start files apart from that of the objects.
    elf.sections().iter().any(|section| section.name == REGIONS_SECTION && !section.data.is_empty())
}

/// Whether an object has regions whose table `--gc-sections` discards, since no relocation refers to it.
pub fn has_collectable_regions(elf: &Elf) -> bool {
    let is_retained = |section: &Section| section.header.sh_flags.get(LE).contains(elf::SHF_GNU_RETAIN);
    has_regions(elf) && !elf.sections().iter().any(|section| section.name == REGIONS_SECTION && is_retained(section))
}

/// Whether a linked file registers device code with libgomp.
pub fn is_registered(elf: &Elf) -> bool {
    elf.section_data(".dynstr").is_some_and(|names| names.contains_str("\0GOMP_offload_register_ver\0"))
}

/// Returns the images with the regions of a linked file. The rest of its PTX comes from the device's libraries.
pub fn linked_images<'data>(elf: &Elf<'data>) -> Vec<&'data [u8]> {
    if elf.is_relocatable() || !has_regions(elf) && !is_registered(elf) {
        return Vec::new();
    }
    let texts = elf.section_data(".rodata").unwrap_or_default().split_str("\0");
    let ptx = texts.filter(|text| text.starts_with(b"// BEGIN PREAMBLE") && text.contains_str(".entry"));
    let data = [".rodata", ".data"].into_iter().filter_map(|name| elf.section_data(name));
    ptx.chain(data.filter_map(first_code_object)).collect()
}

/// The table of sections is the last part of a code object, and so tells its size.
fn first_code_object(data: &[u8]) -> Option<&[u8]> {
    let mut starts = data.find_iter(&elf::ELFMAG).map(|start| &data[start..]);
    let rest = starts.find(|rest| Elf::machine_of(rest).is_ok_and(|machine| machine.0 == elf::EM_AMDGPU))?;
    let header = crate::elf::file_header(rest).ok()?;
    let table_size = u64::from(header.e_shnum.get(LE)) * u64::from(header.e_shentsize.get(LE));
    rest.get(..usize::try_from(header.e_shoff.get(LE).checked_add(table_size)?).ok()?)
}

/// Returns the global symbols of a member of a device library.
pub fn library_symbols(member: &[u8]) -> Result<Vec<IndexSymbol<'_>>> {
    if FileKind::of(member) == FileKind::Elf {
        return Ok(linker_symbols(member)?.unwrap_or_default());
    }
    let comments = member.lines().filter_map(|line| line.strip_prefix(b"// BEGIN GLOBAL ")?.split_once_str(": "));
    let symbols = comments.map(|(kind, name)| IndexSymbol {
        name: name.as_bstr(),
        state: SymbolState::new(kind.ends_with(b"DEF"), false),
        is_weak: false,
        visibility: Visibility::Default,
    });
    Ok(symbols.collect())
}
