//! Makes device-only objects, which have what a device link needs from an object and none of its host code.

use nvar_formats::elf::{Elf, STACK_NOTE};
use nvar_formats::hip::{BUNDLE_SECTION_PREFIX, Bundle, OFFLOADING_SECTION};
use nvar_formats::{FileKind, GpuCode, host_machine};
use object::{LittleEndian as LE, elf};

use crate::new_object::NewSection;
use crate::{Error, NewObject, SectionPatterns, keep_sections};

/// Copies the device sections of `object`, whose kind of GPU code is `code`. If `chosen` has section patterns, they
/// replace the default ones.
///
/// An object without relocatable code still gives an object, as it does with objcopy: nvlink keeps
/// unused kernels when such a member is present, so leaving it out would change the link.
pub fn extract<'data>(object: &'data [u8], code: GpuCode, chosen: &[String]) -> Result<NewObject<'data>, Error> {
    let mut new = match FileKind::of(object) {
        FileKind::Elf if chosen.is_empty() => keep_sections(object, &device_sections(code))?,
        FileKind::Elf => keep_sections(object, &SectionPatterns::new(chosen))?,
        FileKind::OffloadBundle => from_bundle(object)?,
        _ => NewObject::empty(host_machine(object)?),
    };
    // If no host code is kept, nothing needs an executable stack, whatever the input's note says.
    let has_code = new.sections.iter().any(|section| section.header.sh_flags.get(LE).contains(elf::SHF_EXECINSTR));
    if !new.sections.iter().any(|section| *section.name == *STACK_NOTE.as_bytes()) {
        let flags = if has_code { stack_flags(object)? } else { elf::SectionFlags(0) };
        new.sections.push(NewSection::new(STACK_NOTE.as_bytes(), flags, Vec::new()));
    }
    Ok(new)
}

fn device_sections(code: GpuCode) -> SectionPatterns {
    match code {
        // A device link's `def <id>` strings would make nvlink skip the very modules that it covers.
        GpuCode::DeviceLink => SectionPatterns::new([""; 0]),
        _ => SectionPatterns::new([".nv*", "__nv*", &format!("{BUNDLE_SECTION_PREFIX}*"), OFFLOADING_SECTION]),
    }
}

fn stack_flags(object: &[u8]) -> Result<elf::SectionFlags, Error> {
    let elf = Elf::parse(object)?;
    let note = elf.sections().iter().find(|section| section.name == STACK_NOTE);
    Ok(note.map_or(elf::SectionFlags(0), |note| note.header.sh_flags.get(LE)))
}

/// Converts the bare bundle that the old HIP driver writes with `-flto` into an ELF object, in which the host's section
/// is one zero byte.
fn from_bundle(object: &[u8]) -> Result<NewObject<'static>, Error> {
    let mut new = NewObject::empty(host_machine(object)?);
    for entry in Bundle::parse(object)?.entries()? {
        let contents = if entry.host_triple().is_some() { &[0] } else { entry.code };
        let name = [BUNDLE_SECTION_PREFIX.as_bytes(), entry.id].concat();
        new.sections.push(NewSection::new(name, elf::SHF_EXCLUDE, contents.to_vec()));
    }
    Ok(new)
}
