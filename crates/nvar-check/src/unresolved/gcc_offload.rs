//! Finds the device symbols that GCC's offload code leaves undefined.
//!
//! Only a link command tells which of the device's libraries there are. So a symbol counts here only if it is the user's
//! own: an input defines it for the host alone, or the host lacks it too.

use hashbrown::HashSet;
use nvar_formats::gcc_offload::Gimple;
use nvar_formats::{GpuCode, IndexMap, SymbolState};
use nvar_input::{AtLocation, InputError, Reference, Symbol, UndefinedDeviceSymbol, Unit};

use crate::outcome::Outcome;
use crate::wording::is_prebuilt;

/// `outcome` must have the undefined host symbols already.
pub(super) fn add_undefined(objects: &[&Unit], loaded: &[Unit], outcome: &mut Outcome) -> Result<(), InputError> {
    let (mut defined, mut undefined) = (HashSet::new(), IndexMap::default());
    for unit in objects {
        let Some(elf) = unit.elf()? else { continue };
        let Some(code) = Gimple::of(&elf).at(&unit.location)? else { continue };
        let kind = GpuCode::of(&unit.bytes).at(&unit.location)?.offload_kind();
        outcome.offload_kinds.extend(kind.map(|kind| (unit.location.clone(), kind)));
        let mut users = IndexMap::<_, Vec<_>>::default();
        for (user, name) in code.references_on_host(&elf).at(&unit.location)? {
            users.entry(name).or_default().push(Some(Symbol::new(user)));
        }
        for own in &code.symbols {
            if own.state == SymbolState::Defined {
                defined.insert(Symbol::new(own.name));
                continue;
            }
            let users = users.swap_remove(own.name).unwrap_or(vec![None]).into_iter();
            let referenced_by = users.map(|from| Reference { location: unit.location.clone(), from }).collect();
            let (symbol, targets, call_chain) = (Symbol::new(own.name), Vec::new(), Vec::new());
            UndefinedDeviceSymbol { symbol, is_variable: false, targets, referenced_by, call_chain }
                .add_to(&mut undefined);
        }
    }
    undefined.retain(|symbol, _| !defined.contains(symbol));
    if undefined.is_empty() {
        return Ok(());
    }
    let mut own: HashSet<Symbol> = outcome.host.iter().map(|undefined| undefined.symbol.clone()).collect();
    for unit in objects {
        own.extend(
            unit.linker_symbols()?
                .iter()
                .filter(|symbol| symbol.state == SymbolState::Defined)
                .map(|symbol| Symbol::new(symbol.name)),
        );
    }
    let libraries = loaded.iter().filter(|library| !is_prebuilt(&library.location.file));
    let libraries = libraries.map(Unit::dynamic).collect::<Result<Vec<_>, _>>()?;
    let is_exported =
        |name: &[u8]| libraries.iter().any(|library| library.exports(name).is_ok_and(|all| !all.is_empty()));
    let is_own = |symbol: &Symbol| own.contains(symbol) || is_exported(symbol.as_bytes());
    let found =
        Vec::from_iter(undefined.values().filter(|each| is_own(&each.symbol) && !is_of_runtime(&each.symbol)).cloned());
    outcome.device.extend(found);
    Ok(())
}

/// The host's runtimes may be missing from the inputs, and the device has its own.
fn is_of_runtime(symbol: &Symbol) -> bool {
    ["_gfortran_", "acc_", "omp_", "GOMP_", "GOACC_"]
        .iter()
        .any(|prefix| symbol.as_bytes().starts_with(prefix.as_bytes()))
}
