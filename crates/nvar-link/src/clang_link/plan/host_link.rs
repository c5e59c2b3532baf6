//! Prepares the host link that follows clang's device link, with stubs for the files that the driver would write first.

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_edit::clang_link_stub;
use nvar_formats::hip::{self, Bundle};
use nvar_formats::{FileKind, IndexSet, Machine, OffloadKind, SymbolState, linker_symbols};
use nvar_input::{AtLocation, Bytes, HIP_DEVICE_LINK, Location, OFFLOAD_LINK, Stub, Unknown, as_path, path_bytes};

use super::InputsByTarget;
use super::files::Object;
use super::inputs::Inputs;
use crate::Clang;
use crate::command::Arg;
use crate::command::host::CommandLine;
use crate::device_link::HostLinkLine;

/// The functions that the new driver's registration code calls, for each kind of code.
const REGISTRATION_CALLS: [(OffloadKind, &str); 3] = [
    (
        OffloadKind::Hip,
        "__hipRegisterFatBinary __hipRegisterFunction __hipRegisterManagedVar __hipRegisterSurface __hipRegisterTexture \
         __hipRegisterVar __hipUnregisterFatBinary atexit",
    ),
    (
        OffloadKind::Cuda,
        "__cudaRegisterFatBinary __cudaRegisterFatBinaryEnd __cudaRegisterFunction __cudaRegisterManagedVar \
         __cudaRegisterVar __cudaUnregisterFatBinary atexit",
    ),
    (OffloadKind::OpenMp, "__tgt_register_lib __tgt_unregister_lib atexit"),
];

/// `line` is the host link as the driver printed it, and `linked` has the images of each target that was linked.
pub(crate) fn prepare(
    clang: Clang,
    line: &CommandLine,
    inputs: &Inputs,
    linked: &InputsByTarget,
    machine: Machine,
) -> Result<HostLinkLine, Unknown> {
    let (mut args, mut files) = (Vec::new(), Vec::new());
    let has_device_code = !linked.is_empty();
    let kinds = IndexSet::from_iter(linked.values().flatten().filter_map(|input| input.image.offload_kind()));
    let kind = kinds.first().copied().unwrap_or(OffloadKind::Hip);
    let name = if kind == OffloadKind::Hip { HIP_DEVICE_LINK } else { OFFLOAD_LINK };
    if has_device_code {
        let (undefined, defined) = if clang.has_new_driver {
            args.push(Arg::fixed(name));
            let calls = REGISTRATION_CALLS
                .iter()
                .filter(|(kind, _)| kinds.contains(kind))
                .flat_map(|(_, calls)| calls.split(' '));
            let calls = calls.filter(|call| clang.registers_managed_variables() || *call != "__cudaRegisterManagedVar");
            (calls.map(BString::from).collect(), Vec::new())
        } else {
            (Vec::new(), fatbin_symbols(clang, inputs))
        };
        let sections = kinds.iter().filter_map(|&kind| Some(clang.entry_layout()?.section(kind)));
        let walked = Vec::from_iter(IndexSet::from_iter(sections.filter(|_| clang.has_new_driver)));
        let bytes = clang_link_stub(machine, &undefined, &defined, &walked)
            .at(&Location::file(name))
            .map_err(Unknown::Input)?;
        files.push((name.into(), Bytes::of_stub(bytes, Stub::OffloadLink(kind, linked.keys().copied().collect()))));
    }
    for arg in line.args.iter().filter(|arg| has_device_code || arg.value != HIP_DEVICE_LINK) {
        // The archive itself stays for its other members. The unpacked ones precede it, so are never extracted again.
        for member in arg.argument.and_then(|argument| inputs.unpacked.get(&argument)).into_iter().flatten() {
            let name = [path_bytes(&member.location.file), b"(", member.member_name(), b")"].concat();
            files.push((as_path(&name).into(), member.bytes.clone()));
            args.push(Arg::fixed(name));
        }
        args.push(arg.clone());
    }
    files.extend(inputs.objects.iter().filter_map(|object| Some((object.location.file.clone(), host_entry(object)?))));
    Ok(HostLinkLine { line: CommandLine { program: line.program.clone(), args }, stubs: files })
}

/// Returns the symbols that the old driver defines, through which host code finds the linked device code.
fn fatbin_symbols(clang: Clang, inputs: &Inputs) -> Vec<BString> {
    let (mut undefined, mut defined) = (IndexSet::default(), HashSet::new());
    for object in &inputs.scanned {
        // The driver does not open a bare bundle at this step, so the symbols of such an object stay undefined.
        let symbols = linker_symbols(&object.bytes).ok().flatten().unwrap_or_default();
        for symbol in symbols.iter().filter(|symbol| hip::is_device_link_symbol(symbol.name)) {
            if symbol.state == SymbolState::Defined {
                defined.insert(symbol.name.to_owned());
            } else {
                undefined.insert(symbol.name.to_owned());
            }
        }
    }
    undefined.retain(|name| !defined.contains(name));
    if clang.defines_one_fatbin() {
        undefined.insert(b"__hip_fatbin".as_bstr().to_owned());
    }
    undefined.into_iter().collect()
}

/// Returns the host code of an object that is a bare offload bundle rather than an ELF file.
fn host_entry(object: &Object) -> Option<Bytes> {
    if FileKind::of(&object.bytes) != FileKind::OffloadBundle || object.location.member.is_some() {
        return None;
    }
    let bundle = Bundle::parse(&object.bytes).ok()?;
    let entries = bundle.entries().ok()?;
    entries.iter().find(|entry| entry.host_triple().is_some()).map(|entry| Bytes::new(entry.code.to_vec()))
}
