//! Writes a stub of a link's output, which shows later links and the loader what the real output will.

use std::path::Path;

use nvar_edit::{BinaryStub, DynamicSymbol, partial_link};
use nvar_formats::archive::base_name;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::{Binding, GpuCode, SymbolKind, Visibility};
use nvar_input::{Bytes, Location, Stub, Unit, path_bytes, supplied};

use super::errors::References;
use super::exports::Exports;
use super::inputs::LinkInput;
use super::post_link::dt_needed;
use super::table::{GlobalSymbol, Referenced, SymbolName, SymbolTable};

/// Returns the stub, or `None` if ELF cannot hold so many symbols.
pub(super) fn write<'a>(
    table: &SymbolTable<'_, 'a>,
    exports: &Exports<'_, 'a>,
    inputs: &[LinkInput],
    imports: &References,
) -> Option<Bytes> {
    let request = table.job.request;
    let search_path = bstr::join(":", &request.rpath);
    let mut binary = BinaryStub {
        machine: table.job.machine,
        is_program: request.kind.is_program(),
        soname: request.soname.as_ref().map(|name| &name[..]),
        needed: dt_needed(table, inputs, imports).iter().map(|library| &library.name[..]).collect(),
        search_path: (!search_path.is_empty()).then_some(&search_path),
        is_rpath: request.disable_new_dtags,
        symbols: Vec::new(),
        hidden: Vec::new(),
    };
    for (id, name, global) in table.symbols_with_ids() {
        if exports.is_exported(name, global) {
            if name.version.is_none() {
                binary.symbols.push(export(name, global, exports));
            }
        } else if global.is_defined_in_output() {
            // The hidden symbols explain another binary's undefined ones, and are most of the memory of a build's check.
            binary.hidden.extend((!supplied::is_private_to_runtime(name.text)).then_some(name.text));
        } else if imports.contains_key(&id) || global.by_object == Referenced::Weakly {
            binary.symbols.push(import(name, global, table));
        }
    }
    let mut objects = Vec::with_capacity(table.objects.len());
    objects.extend(table.objects.iter().filter_map(|object| gpu_object(request.output_path(), &object.file.unit)));
    objects.shrink_to_fit();
    Some(Bytes::of_stub(binary.write().ok()?, Stub::Binary(objects)))
}

/// Returns the output of a relocatable link (`-r`), or `None` if LTO has yet to generate some of its code.
pub(super) fn write_object(table: &SymbolTable) -> Option<Bytes> {
    if table.objects.iter().any(|object| object.is_lto()) {
        return None;
    }
    let inputs = || table.objects.iter().map(|object| &object.file.unit.bytes);
    let merged = partial_link(table.job.machine, &Vec::from_iter(inputs().map(|bytes| &bytes[..]))).ok()?;
    // The stub of a device link has no images, and so the merged object has none for it either.
    Some(match inputs().find(|bytes| bytes.is_stub()) {
        Some(link) if let Some((kind, targets)) = link.stub_offload_link() => {
            Bytes::of_stub(merged, Stub::OffloadLink(kind, targets.to_vec()))
        }
        Some(link) => Bytes::of_stub(merged, Stub::DeviceLink(link.stub_targets().to_vec())),
        None => Bytes::new(merged),
    })
}

fn export<'a>(name: SymbolName<'a>, global: &GlobalSymbol, exports: &Exports) -> DynamicSymbol<'a> {
    let symbol = global.in_object.map(|definition| definition.symbol);
    DynamicSymbol {
        name: name.text,
        binding: symbol.map_or(Binding::Global, |symbol| symbol.binding),
        kind: symbol.map_or(SymbolKind::Untyped, |symbol| symbol.kind),
        visibility: global.visibility,
        is_defined: true,
        is_looked_up: exports.is_preemptible(name, global),
        version: None,
    }
}

fn import<'t>(name: SymbolName<'t>, global: &GlobalSymbol<'t>, table: &'t SymbolTable) -> DynamicSymbol<'t> {
    // LTO may remove any reference but a constructor's. Such a reference is made weak, so that it fails no link or load.
    let is_certain = global.by_machine_code == Referenced::Strongly
        || global.by_object == Referenced::Strongly && ModuleSymbol::parse(name.text).is_some();
    let library = global.in_library.map(|definition| &table[definition.file].input.name[..]);
    DynamicSymbol {
        name: name.text,
        binding: if is_certain { Binding::Global } else { Binding::Weak },
        kind: global.in_library.map_or(SymbolKind::Untyped, |definition| definition.symbol.kind),
        visibility: Visibility::Default,
        is_defined: false,
        is_looked_up: true,
        version: library.zip(global.library_version),
    }
}

/// Returns the object if it has GPU code, which the stub must carry. It is renamed to a member of the output, because
/// its own path may be valid only in the working directory of this link.
fn gpu_object(output: &Path, object: &Unit) -> Option<Unit> {
    let has_code = object.bytes.is_stub() || GpuCode::of(&object.bytes).is_ok_and(|code| code != GpuCode::None);
    let name = object.location.member.as_ref().map_or(base_name(path_bytes(&object.location.file)), |member| member);
    has_code.then(|| Unit { location: Location::member(output, name), ..object.clone() })
}
