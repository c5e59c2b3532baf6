//! The fuzz targets for binary formats, and for PTX.

use nvar_formats::bitcode::Bitcode;
use nvar_formats::cuda::Bodies;
use nvar_formats::elf::Elf;
use nvar_formats::gcc_offload::{self, Gimple};
use nvar_formats::magic;
use nvar_input::MemoryFs;

use crate::jobs::{clang_link, extract, link, load, look_inside, why_undefined};
use crate::seeds::surroundings;

fn device_code(name: &str, data: &[u8]) {
    let files = MemoryFs::default().with(name, data);
    look_inside(&files, name);
    link(&files, &format!("nvlink -arch=sm_80 {name} -o out.cubin"));
}

pub(crate) fn fatbin(data: &[u8]) {
    device_code("in.fatbin", data);
}

pub(crate) fn cubin(data: &[u8]) {
    device_code("in.cubin", data);
    if let Ok(bodies) = Bodies::read(data) {
        assert!(bodies.list.iter().all(|body| bodies.could_link_to(body, body)), "a body differs from itself");
    }
}

pub(crate) fn ptx(data: &[u8]) {
    device_code("in.ptx", data);
}

/// Parses bundles, and also offload binaries, code objects and the records of `prune`.
pub(crate) fn bundle(data: &[u8]) {
    let files = MemoryFs::default().with("in.o", data);
    look_inside(&files, "in.o");
    extract(&files, "in.o");
    load(&files, "in.o");
}

pub(crate) fn bitcode(data: &[u8]) {
    let _ = Bitcode::with_bodies(data);
    let files = MemoryFs::default().with("in.o", data).with("device.o", &bundled(data));
    look_inside(&files, "in.o");
    extract(&files, "in.o");
    clang_link(&files, "device.o");
}

/// Wraps bitcode in a bundle, as `hipcc -fgpu-rdc -flto` does.
fn bundled(bitcode: &[u8]) -> Vec<u8> {
    let id = b"hip-amdgcn-amd-amdhsa--gfx906";
    let fields = [1, magic::BUNDLE.len() + 32 + id.len(), bitcode.len(), id.len()];
    [magic::BUNDLE, &fields.map(|field| (field as u64).to_le_bytes()).concat(), id, bitcode].concat()
}

pub(crate) fn elf(data: &[u8]) {
    let files = surroundings().with("in.o", data);
    look_inside(&files, "in.o");
    if Elf::is_linked(data) {
        load(&files, "in.o");
    } else {
        extract(&files, "in.o");
        link(&files, "nvcc -dlink -arch=sm_80 in.o -o out.o");
        clang_link(&files, "in.o");
        crate::texts::check_commands(&files, b"ld.bfd -r in.o field.o -o all.o; nvcc -dlink -arch=sm_80 all.o");
    }
    host_link(&files, "in.o", data);
}

/// Reads the input as an object with GCC's offload code, and as a member of one of the device's libraries.
pub(crate) fn gcc_offload(data: &[u8]) {
    let _ = gcc_offload::library_symbols(data);
    if let Ok(elf) = Elf::parse(data)
        && let Ok(Some(code)) = Gimple::of(&elf)
    {
        let _ = (code.options().count(), code.references_on_host(&elf));
        let files = MemoryFs::default().with("in.o", data);
        look_inside(&files, "in.o");
        why_undefined(&files, "in.o");
    }
}

pub(crate) fn archive(data: &[u8]) {
    let files = surroundings().with("in.a", data);
    look_inside(&files, "in.a");
    extract(&files, "in.a");
    why_undefined(&files, "in.a");
    link(&files, "nvcc -dlink -arch=sm_80 track.o in.a -o out.o");
    host_link(&files, "in.a", data);
}

/// Checks a host link of the input. The input's size selects one of the four linkers.
pub(crate) fn host_link(files: &MemoryFs, arguments: &str, data: &[u8]) {
    let linker = ["ld.bfd", "ld.gold", "ld.lld", "ld.mold"][data.len() / 8 % 4];
    link(files, &format!("{linker} -shared --gc-sections --no-undefined dlink.o {arguments} -L. -lcudart -o out.so"));
}

pub(crate) fn windows(data: &[u8]) {
    look_inside(&MemoryFs::default().with("in.dll", data), "in.dll");
}

/// Searches the input as plain data. An ELF file without sections is searched from end to end.
pub(crate) fn plain_data(data: &[u8]) {
    let mut header = [0; 64];
    header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    header[16..21].copy_from_slice(&[3, 0, 62, 0, 1]);
    look_inside(&MemoryFs::default().with("in.so", &[&header, data].concat()), "in.so");
}
