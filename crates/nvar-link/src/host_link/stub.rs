//! What the output of a link that passes will show to later links and to the loader.

use std::path::Path;

use nvar_edit::{BinaryStub, DynamicSymbol};
use nvar_formats::archive::base_name;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::{Binding, GpuCode, SymbolKind, Visibility};
use nvar_input::{Bytes, Location, Stub, Unit, path_bytes};

use super::exports::Exports;
use super::inputs::Entry;
use super::post_link::needed;
use super::table::{Name, Need, Slot, Table};
use super::verdict::Users;

/// `None` if ELF cannot hold so many symbols.
pub(super) fn write<'a>(
    table: &Table<'_, 'a>,
    exports: &Exports<'_, 'a>,
    entries: &[Entry],
    imports: &Users,
) -> Option<Bytes> {
    let request = table.job.request;
    let search_path = bstr::join(":", &request.rpath);
    let mut binary = BinaryStub {
        machine: table.job.machine,
        is_program: request.kind.is_program(),
        soname: request.soname.as_ref().map(|name| &name[..]),
        needed: needed(table, entries, imports).iter().map(|offered| &offered.name[..]).collect(),
        search_path: (!search_path.is_empty()).then_some(&search_path),
        is_rpath: request.writes_old_rpath,
        symbols: Vec::new(),
        hidden: Vec::new(),
    };
    for (position, (&name, slot)) in table.slots.iter().enumerate() {
        if exports.is_exported(name, slot) {
            binary.symbols.extend(name.version.is_none().then(|| export(name, slot, exports)));
        } else if slot.is_own() {
            binary.hidden.push(name.text);
        } else if imports.contains_key(&position) || slot.by_object == Need::Weak {
            binary.symbols.push(import(name, slot, table));
        }
    }
    let output = request.output.as_deref().unwrap_or("a.out".as_ref());
    let parts = table.objects.iter().filter_map(|taken| part_of(output, &taken.object.unit)).collect();
    Some(Bytes::of_stub(binary.write().ok()?, Stub::Binary(parts)))
}

fn export<'a>(name: Name<'a>, slot: &Slot, exports: &Exports) -> DynamicSymbol<'a> {
    let symbol = slot.in_object.map(|definition| definition.symbol);
    DynamicSymbol {
        name: name.text,
        binding: symbol.map_or(Binding::Global, |symbol| symbol.binding),
        kind: symbol.map_or(SymbolKind::Untyped, |symbol| symbol.kind),
        visibility: slot.visibility,
        is_defined: true,
        is_looked_up: exports.is_preemptible(name, slot),
        version: None,
    }
}

fn import<'t>(name: Name<'t>, slot: &Slot<'t>, table: &'t Table) -> DynamicSymbol<'t> {
    // LTO may drop any reference but a constructor's, and a weak one stops no link and no load.
    let is_certain = slot.by_machine_code == Need::Strong
        || slot.by_object == Need::Strong && ModuleSymbol::parse(name.text).is_some();
    let library = slot.in_library.map(|definition| &table.libraries[definition.file].offered.name[..]);
    DynamicSymbol {
        name: name.text,
        binding: if is_certain { Binding::Global } else { Binding::Weak },
        kind: slot.in_library.map_or(SymbolKind::Untyped, |definition| definition.symbol.kind),
        visibility: Visibility::Default,
        is_defined: false,
        is_looked_up: true,
        version: library.zip(slot.library_version),
    }
}

/// It is named as a member of the output, since its own path may hold only in the directory of this link.
fn part_of(output: &Path, object: &Unit) -> Option<Unit> {
    let has_code = object.bytes.is_stub() || GpuCode::of(&object.bytes).is_ok_and(|code| code != GpuCode::None);
    let name = object.location.member.as_ref().map_or(base_name(path_bytes(&object.location.file)), |member| member);
    has_code.then(|| Unit { location: Location::member(output, name), ..object.clone() })
}
