//! Finds the GPU containers in a file or an archive member.

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use object::{LittleEndian as LE, elf};

use super::{CodeKind, CodeStage, Container, ContainerLocation, Form, PruneRecord, plain_data, windows};
use crate::cuda::module::{FINISHED, RELOCATABLE, TILE_WRAPPERS, WRAPPERS, finished_origins};
use crate::cuda::{self, ModuleId, fatbin};
use crate::elf::{Elf, Section};
use crate::hip::{self, BUNDLE_SECTION_PREFIX, OFFLOADING_SECTION, OffloadImage, StoredBundle, offloading};
use crate::{Error, FileKind, OffloadKind, Result, gcc_offload, host, host_machine, magic};

/// A file or an archive member, with the GPU containers that were found in it.
pub struct HostFile<'data> {
    pub bytes: &'data [u8],
    /// The containers, in section order, except that those of `Form::Frame` come last.
    pub containers: Vec<Container<'data>>,
    /// Whether the file is an executable or a shared library.
    pub is_linked: bool,
    /// Whether the file is for Windows. nvar reads such a file, but does not rewrite it.
    pub is_for_windows: bool,
    /// Whether the file was compiled with host `-flto`, which hides any GPU code inside the LTO code.
    pub has_host_lto: bool,
    /// Whether ROCm's kpack has moved the GPU code into another file.
    pub is_kpacked: bool,
}

impl<'data> HostFile<'data> {
    /// The sections of the wrappers that point at containers, through which a runtime receives them.
    pub const WRAPPER_SECTIONS: [&'static str; 3] = [WRAPPERS, TILE_WRAPPERS, hip::WRAPPERS_SECTION];

    pub fn parse(bytes: &'data [u8]) -> Result<Self> {
        Self::read(bytes, true)
    }

    /// Like `parse`, but skips the fatbins that are embedded in other data, since finding those means scanning that
    /// data.
    pub fn parse_without_data(bytes: &'data [u8]) -> Result<Self> {
        Self::read(bytes, false)
    }

    fn read(bytes: &'data [u8], searches_data: bool) -> Result<Self> {
        let mut file = Self::opaque(bytes);
        let bare = || vec![Container::new(Form::Bare, ContainerLocation::File, 0, bytes)];
        file.containers = match FileKind::of(bytes) {
            FileKind::Elf if CodeKind::of(bytes) == CodeKind::Unknown => {
                let elf = Elf::parse(bytes)?;
                file.is_linked = !elf.is_relocatable();
                file.has_host_lto = elf.is_relocatable() && host::has_gcc_lto(&elf);
                file.is_kpacked = hip::is_kpacked(&elf);
                if file.is_kpacked { Vec::new() } else { in_sections(&elf, searches_data)? }
            }
            kind @ (FileKind::Coff | FileKind::Pe) => {
                (file.is_linked, file.is_for_windows) = (kind == FileKind::Pe, true);
                windows::containers(bytes, searches_data)?
            }
            FileKind::Bitcode if host_machine(bytes).is_ok() => {
                file.has_host_lto = true;
                Vec::new()
            }
            FileKind::Elf | FileKind::Ptx | FileKind::Bitcode => bare(),
            FileKind::Fatbin => fatbins(fatbin::split(bytes)?, ContainerLocation::File),
            FileKind::OffloadBundle => bundles(bytes, ContainerLocation::File)?,
            _ if bytes.starts_with(magic::OFFLOAD_BINARY) => offloaded(bytes, ContainerLocation::File)?,
            _ if CodeKind::of(bytes) == CodeKind::SpirV => bare(),
            kind => return Err(Error::unsupported(format!("not an ELF file, an archive or GPU code, but {kind}"))),
        };
        file.containers.sort_by_key(|container| container.form == Form::Frame);
        Ok(file)
    }

    /// Whether a file that may be damaged or unsupported has the magic number of any GPU container in it.
    pub fn shows_gpu_code(bytes: &[u8]) -> bool {
        let has_version = |start: usize| matches!(bytes[start + magic::COMPRESSED_BUNDLE.len()..], [1..=3, 0, ..]);
        [fatbin::START, magic::BUNDLE].iter().any(|magic| bytes.contains_str(magic))
            || bytes.find_iter(magic::COMPRESSED_BUNDLE).any(has_version)
    }

    /// Returns the modules of a linked file that came from device-only archives, and so have no host code in it.
    pub fn device_only_modules(&self) -> Result<HashSet<ModuleId>> {
        if self.is_for_windows {
            return Ok(HashSet::new());
        }
        let (elf, called) = (Elf::parse(self.bytes)?, HashSet::new());
        let modules = cuda::Contents::of(&elf, &cuda::Layout::of(&elf, &called)?, &called)?.modules.into_iter();
        Ok(modules.filter(|module| module.has_constructor == Some(false)).map(|module| module.id).collect())
    }

    /// Describes a file without containers, such as an archive member of unknown format.
    pub fn opaque(bytes: &'data [u8]) -> Self {
        Self {
            bytes,
            containers: Vec::new(),
            is_linked: false,
            is_for_windows: false,
            has_host_lto: false,
            is_kpacked: false,
        }
    }
}

/// Returns the CUDA modules that nvlink may take from a file: the fatbins in `__nv_relfatbin`, the fatbins of a bare
/// `.fatbin` file, or a bare cubin or PTX file. Unlike `HostFile::parse`, it does not read any other section.
pub fn cuda_modules(bytes: &[u8]) -> Result<Vec<Container<'_>>> {
    let bare = || vec![Container::new(Form::Bare, ContainerLocation::File, 0, bytes)];
    Ok(match FileKind::of(bytes) {
        FileKind::Elf => match Elf::parse(bytes)? {
            elf if elf.is_cubin() => bare(),
            elf => cuda_modules_in(&elf)?,
        },
        FileKind::Ptx => bare(),
        FileKind::Fatbin => checked_fatbins(bytes)?,
        _ => Vec::new(),
    })
}

/// Returns the fatbins in `__nv_relfatbin`, each with its module id.
pub fn cuda_modules_in<'data>(elf: &Elf<'data>) -> Result<Vec<Container<'data>>> {
    Ok(with_ids(&cuda::module_ids(elf), checked_fatbins(elf.section_data(RELOCATABLE).unwrap_or_default())?))
}

fn checked_fatbins(run: &[u8]) -> Result<Vec<Container<'_>>> {
    Ok(fatbin::split_checked(run)?.into_values().map(|fatbin| Container::of_fatbin(fatbin, None)).collect())
}

/// Returns the modules that clang's offload drivers take from an object that was compiled with `-fgpu-rdc`.
pub fn offloaded_modules(object: &[u8]) -> Result<Vec<Container<'_>>> {
    match FileKind::of(object) {
        FileKind::Elf => {
            let elf = Elf::parse(object)?;
            let mut containers =
                offloaded(elf.section_data(OFFLOADING_SECTION).unwrap_or_default(), ContainerLocation::File)?;
            let sections = elf.sections().iter().enumerate().filter_map(|(number, section)| {
                Some((number, section.name.strip_prefix(BUNDLE_SECTION_PREFIX.as_bytes())?.as_bstr(), section.data))
            });
            containers.extend(Container::of_sections(sections.collect()));
            Ok(containers)
        }
        // With `-flto`, the old offload driver writes a bare bundle in place of an ELF object.
        FileKind::OffloadBundle => Ok(vec![Container::new(Form::Bundle, ContainerLocation::File, 0, object)]),
        _ => Ok(Vec::new()),
    }
}

fn in_sections<'data>(elf: &Elf<'data>, searches_data: bool) -> Result<Vec<Container<'data>>> {
    if elf.sections().is_empty() {
        return Ok(plain_data::containers(elf.bytes(), None));
    }
    let mut containers = Vec::new();
    let mut bundle_sections = Vec::new();
    // Overlapping sections are refused, since the same bytes would be read and rewritten more than once.
    let mut unread = elf.bytes().len();
    for (number, section) in elf.sections().iter().enumerate().filter(|(_, section)| !section.data.is_empty()) {
        unread = unread.checked_sub(section.data.len()).ok_or_else(|| Error::damaged("its sections overlap"))?;
        let location = ContainerLocation::Section(number, section.name);
        let mut found = match section.name {
            name if name == RELOCATABLE => {
                with_ids(&cuda::module_ids(elf), fatbins(fatbin::split(section.data)?, location))
            }
            name if name == FINISHED => finished_fatbins(elf, fatbins(fatbin::split(section.data)?, location))?,
            name if name == hip::FINISHED_CODE_SECTION => {
                finished_bundles(elf, section, bundles(section.data, location)?)?
            }
            name if name == OFFLOADING_SECTION => {
                // OpenMP's link leaves its images in a section of the same name, which is loaded.
                let is_linked = section.header.sh_flags.get(LE).contains(elf::SHF_ALLOC);
                let stage = if is_linked { CodeStage::Linked } else { CodeStage::Relocatable };
                offloaded(section.data, location)?.into_iter().map(|container| container.at_stage(stage)).collect()
            }
            name if name.starts_with_str(BUNDLE_SECTION_PREFIX) => {
                bundle_sections.push((number, &section.name[BUNDLE_SECTION_PREFIX.len()..], section.data));
                continue;
            }
            _ if searches_data && is_plain_data(section) => plain_data::containers(section.data, Some(section.name)),
            _ => continue,
        };
        let start = usize::try_from(section.header.sh_offset.get(LE)).map_err(Error::damaged)?;
        for container in &mut found {
            container.offset += start;
        }
        containers.append(&mut found);
    }
    containers.extend(Container::of_sections(bundle_sections));
    containers.extend(of_gcc(elf));
    Ok(containers)
}

fn of_gcc<'data>(elf: &Elf<'data>) -> Vec<Container<'data>> {
    let size = gcc_offload::sections(elf).map(|section| section.data.len() as u64).sum();
    let gimple = gcc_offload::kind(elf).map(|_| {
        Container::new(Form::Gimple { size }, ContainerLocation::File, 0, elf.bytes()).at_stage(CodeStage::Relocatable)
    });
    let linked = |image| Container::new(Form::GccImage, ContainerLocation::File, 0, image).at_stage(CodeStage::Linked);
    gimple.into_iter().chain(gcc_offload::linked_images(elf).into_iter().map(linked)).collect()
}

fn is_plain_data(section: &Section) -> bool {
    let flags = section.header.sh_flags.get(LE);
    section.header.sh_type.get(LE) == elf::SHT_PROGBITS
        && flags.contains(elf::SHF_ALLOC)
        && !flags.contains(elf::SHF_EXECINSTR)
}

pub(super) fn fatbins<'data>(
    located: Vec<(usize, &'data [u8])>,
    location: ContainerLocation<'data>,
) -> Vec<Container<'data>> {
    with_records(located.into_iter().map(|(offset, bytes)| Container::new(Form::Fatbin, location, offset, bytes)))
}

/// Attaches each `nvar prune` record to the container before it.
fn with_records<'data>(run: impl Iterator<Item = Container<'data>>) -> Vec<Container<'data>> {
    let mut containers: Vec<Container> = Vec::new();
    for container in run {
        match (PruneRecord::targets_in(&container), containers.last_mut()) {
            (Some(targets), Some(last)) => last.record.get_or_insert_default().targets.extend(targets),
            _ => containers.push(container),
        }
    }
    containers
}

pub(super) fn bundles<'data>(run: &'data [u8], location: ContainerLocation<'data>) -> Result<Vec<Container<'data>>> {
    let located = StoredBundle::with_offsets(run)?.into_iter();
    Ok(with_records(located.map(|(offset, bundle)| Container::new(Form::Bundle, location, offset, bundle.0))))
}

/// Groups offload binaries into modules. After `ld -r` a section has several modules, and a repeated target starts the
/// next.
pub(super) fn offloaded<'data>(run: &'data [u8], location: ContainerLocation<'data>) -> Result<Vec<Container<'data>>> {
    let mut containers: Vec<Container> = Vec::new();
    let mut labels = HashSet::new();
    for binary in offloading::binaries(run)? {
        let own: HashSet<_> = binary.entries.iter().map(|entry| OffloadImage::offloaded(entry).label).collect();
        match containers.last_mut() {
            Some(last) if labels.is_disjoint(&own) => last.bytes = &run[last.offset..binary.range.end],
            _ => {
                labels.clear();
                let container = Container::new(Form::OffloadBinaries, location, binary.range.start, &run[binary.range]);
                containers.push(container.at_stage(CodeStage::Relocatable));
            }
        }
        labels.extend(own);
    }
    Ok(containers)
}

/// Gives each relocatable fatbin its id. Only their order pairs them, so none gets one unless the counts are equal.
pub(super) fn with_ids<'data>(ids: &[ModuleId], mut fatbins: Vec<Container<'data>>) -> Vec<Container<'data>> {
    let mut ids = if ids.len() == fatbins.len() { ids } else { &[] }.iter().cloned();
    for fatbin in &mut fatbins {
        (fatbin.id, fatbin.known_stage) = (ids.next(), Some(CodeStage::Relocatable));
    }
    fatbins
}

fn finished_fatbins<'data>(elf: &Elf, mut fatbins: Vec<Container<'data>>) -> Result<Vec<Container<'data>>> {
    let origins = finished_origins(elf)?;
    let has_entries = hip::offload_entry_kinds(elf).contains(&OffloadKind::Cuda);
    let of_tiles: HashSet<_> = elf.pointers(TILE_WRAPPERS, FINISHED)?.into_values().collect();
    for fatbin in &mut fatbins {
        fatbin.has_tile_kernels = of_tiles.contains(&(fatbin.offset as u64));
        fatbin.known_stage = Some(match origins.get(&(fatbin.offset as u64)) {
            Some(true) => CodeStage::Linked,
            // clang's device link writes the same kind of wrapper as a compilation of non-RDC code does.
            Some(false) if has_entries => CodeStage::Finished,
            Some(false) => CodeStage::WholeProgram,
            None if fatbin.has_tile_kernels => CodeStage::WholeProgram,
            None => CodeStage::Finished,
        });
    }
    Ok(fatbins)
}

/// Sets the stage of each bundle in `.hip_fatbin`. The old driver's device link defines a symbol for its bundle, and
/// each object of that link has a wrapper that points at it.
fn finished_bundles<'data>(
    elf: &Elf,
    section: &Section,
    mut bundles: Vec<Container<'data>>,
) -> Result<Vec<Container<'data>>> {
    let symbols = elf.symbols()?;
    let names = symbols.iter().filter(|symbol| hip::is_device_link_symbol(symbol.name));
    let named: HashSet<_> = names
        .filter(|symbol| {
            symbol.section.and_then(|at| elf.sections().get(at)).is_some_and(|own| own.name == section.name)
        })
        .map(|symbol| symbol.entry.st_value.get(LE).wrapping_sub(section.address()))
        .collect();
    let mut wrappers: HashMap<u64, usize> = HashMap::new();
    for offset in elf.pointers(hip::WRAPPERS_SECTION, hip::FINISHED_CODE_SECTION)?.into_values() {
        *wrappers.entry(offset).or_default() += 1;
    }
    let shows_links =
        elf.is_relocatable() || !symbols.is_empty() && !hip::offload_entry_kinds(elf).contains(&OffloadKind::Hip);
    for bundle in &mut bundles {
        let offset = bundle.offset as u64;
        bundle.known_stage = Some(match wrappers.get(&offset) {
            _ if named.contains(&offset) => CodeStage::Linked,
            Some(2..) => CodeStage::Linked,
            Some(_) if shows_links => CodeStage::WholeProgram,
            _ => CodeStage::Finished,
        });
    }
    Ok(bundles)
}
