//! The host link that follows a HIP device link.

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_edit::hip_link_stub;
use nvar_formats::hip::{self, Bundle};
use nvar_formats::{FileKind, GpuTarget, Machine, SymbolState, linker_symbols};
use nvar_input::{AtLocation, Bytes, HIP_DEVICE_LINK, Location, Stub, Unknown, as_path, path_bytes};

use super::inputs::Inputs;
use super::plan::Plan;
use super::store::Object;
use crate::command::Arg;
use crate::command::host::Line;
use crate::device_link::HostHalf;

const REGISTRATION_CALLS: &str = "\
    __hipRegisterFatBinary __hipRegisterFunction __hipRegisterManagedVar __hipRegisterSurface __hipRegisterTexture \
    __hipRegisterVar __hipUnregisterFatBinary atexit";

/// `targets` are those that were linked.
pub(super) fn after(
    plan: &Plan,
    line: &Line,
    inputs: &Inputs,
    targets: Vec<GpuTarget>,
    machine: Machine,
) -> Result<HostHalf, Unknown> {
    let mut half = HostHalf { line: Line { program: line.program.clone(), args: Vec::new() }, unwritten: Vec::new() };
    let has_code = !targets.is_empty();
    if has_code {
        let (needed, defined) = match plan.clang.has_new_driver {
            true => (REGISTRATION_CALLS.split(' ').map(BString::from).collect(), Vec::new()),
            false => (Vec::new(), handles(plan, inputs)),
        };
        let bytes =
            hip_link_stub(machine, &needed, &defined).at(&Location::file(HIP_DEVICE_LINK)).map_err(Unknown::Input)?;
        half.unwritten.push((HIP_DEVICE_LINK.into(), Bytes::of_stub(bytes, Stub::DeviceLink(targets))));
        half.line.args.extend(plan.clang.has_new_driver.then(|| Arg::fixed(HIP_DEVICE_LINK)));
    }
    for arg in line.args.iter().filter(|arg| has_code || arg.value != HIP_DEVICE_LINK) {
        // The rest of such an archive stays one. Its members that are linked already cannot be wanted again.
        for member in arg.argument.and_then(|argument| inputs.unpacked.get(&argument)).into_iter().flatten() {
            let name = [
                path_bytes(&member.location.file),
                b"(",
                member.location.member.as_ref().map_or(&[], |name| name),
                b")",
            ]
            .concat();
            half.unwritten.push((as_path(&name).into(), member.bytes.clone()));
            half.line.args.push(Arg::fixed(name));
        }
        half.line.args.push(arg.clone());
    }
    half.unwritten
        .extend(inputs.objects.iter().filter_map(|object| Some((object.location.file.clone(), host_entry(object)?))));
    Ok(half)
}

/// The symbols by which host code finds the linked device code.
fn handles(plan: &Plan, inputs: &Inputs) -> Vec<BString> {
    let mut wanted = IndexSet::new();
    let mut defined = HashSet::new();
    for object in &inputs.scanned {
        // The driver does not open a bare bundle here, so such an object's handle stays undefined.
        let symbols = linker_symbols(&object.bytes).ok().flatten().unwrap_or_default();
        for symbol in symbols.iter().filter(|symbol| hip::is_device_link_symbol(symbol.name)) {
            if symbol.state == SymbolState::Defined {
                defined.insert(symbol.name.to_owned())
            } else {
                wanted.insert(symbol.name.to_owned())
            };
        }
    }
    wanted.retain(|name| !defined.contains(name));
    wanted.extend(plan.clang.defines_one_fatbin().then(|| b"__hip_fatbin".as_bstr().to_owned()));
    wanted.into_iter().collect()
}

/// The host's code in an object that is a bare bundle.
fn host_entry(object: &Object) -> Option<Bytes> {
    let is_bundle = FileKind::of(&object.bytes) == FileKind::OffloadBundle && object.location.member.is_none();
    let bundle = is_bundle.then(|| Bundle::parse(&object.bytes).ok())??;
    let entries = bundle.entries().ok()?;
    entries.iter().find(|entry| entry.host_triple().is_some()).map(|entry| Bytes::new(entry.code.to_vec()))
}
