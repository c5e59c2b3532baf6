//! Predicts the symbols of the cubin that LTO compiles from bitcode for NVIDIA.
//!
//! The real result is one cubin. Here each module stays apart, so that nvlink's errors name the object that causes them.

use hashbrown::HashSet;
use nvar_formats::bitcode::{GlobalKind, Strength};
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage};
use nvar_input::{InputCause, Location, Symbol, Unknown};

use super::folding::{self, Certainty, Surviving};
use super::liveness::{Liveness, is_entry_point};
pub(crate) use super::symbols::Cubins;
use super::symbols::{BitcodeModule, GlobalId, ModuleIndex, SymbolTable};
use super::{Options, parse};
use crate::clang_link::LinkInput;
use crate::device_link::Diagnostics;

/// The name of the caller that stands for every call through a pointer.
const INDIRECT_CALL: &[u8] = b"a call through a pointer";

/// Which of the references that the optimiser may remove a prediction has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum References {
    All,
    /// Only those that are likely to survive.
    Surviving,
}

/// The code that LTO makes of each module.
#[derive(Default)]
pub(crate) struct Compiled {
    pub(crate) modules: Vec<(Location, DeviceCode)>,
    /// The undefined symbols whose every surviving reference depends in part on what LTO learns from other modules.
    pub(crate) foldable: HashSet<Symbol>,
    /// The first module whose debug information ptxas accepts only if it does not optimise.
    pub(crate) with_debug_info: Option<Location>,
    pub(crate) diagnostics: Diagnostics,
}

pub(crate) fn compile(options: Options, inputs: &[LinkInput], cubins: &Cubins, references: References) -> Compiled {
    let mut compiled = Compiled::default();
    let modules = parse(options.clang, inputs, &mut compiled.diagnostics);
    if modules.len() < inputs.len() {
        return compiled;
    }
    let table = SymbolTable::new(&modules, cubins);
    let liveness = Liveness::new(options, &table);
    let first = |is_wanted: fn(&BitcodeModule) -> bool| {
        table.modules.iter().find(|module| is_wanted(module)).map(|module| module.input.location)
    };
    compiled.with_debug_info = first(|module| module.code.has_ptx_debug_info).cloned();
    if !options.optimises
        && options.clang.runs_lto_in_wrapper()
        && let Some(runtime) = first(|module| module.input.is_openmp_runtime())
    {
        compiled.diagnostics.unknowns.push(Unknown::Input(runtime.error(InputCause::UncalledFunction)));
    }
    if let Some(id) = liveness.live().find(|&id| table[id].is_unread) {
        let cause = InputCause::UnknownInstruction(Symbol::new(&table[id].name));
        compiled.diagnostics.unknowns.push(Unknown::Input(table.location(id).error(cause)));
    }
    let surviving = (references == References::Surviving && options.optimises).then(|| {
        let roots = liveness.certain_roots();
        let is_called = |&id: &GlobalId| is_entry_point(&table, id) || table[id].kind != GlobalKind::Function;
        let called = folding::surviving(&table, &Vec::from_iter(roots.iter().copied().filter(is_called)));
        let uncertain = called.undefined.iter().filter(|(_, certainty)| **certainty == Certainty::Likely);
        compiled.foldable = uncertain.map(|(name, _)| Symbol::new(name)).collect();
        [called, folding::surviving(&table, &roots)]
    });
    let writer = Writer { table: &table, liveness: &liveness, surviving, references };
    let code = |module: ModuleIndex| (table.modules[module].input.location.clone(), writer.code(module));
    compiled.modules = table.modules.indices().map(code).collect();
    compiled
}

/// Converts the globals of bitcode into the symbols of a cubin.
struct Writer<'w, 'a> {
    table: &'w SymbolTable<'a>,
    liveness: &'w Liveness<'w, 'a>,
    /// What survives in the code that kernels and cubins reach, and what survives if the exported functions count too.
    /// The first decides about calls, since nvlink drops an exported function once its last call has been inlined.
    surviving: Option<[Surviving<'a>; 2]>,
    references: References,
}

impl Writer<'_, '_> {
    fn code(&self, module: ModuleIndex) -> DeviceCode {
        let table = self.table;
        // Each global keeps its position. One that LTO drops becomes a local function that nothing calls.
        let dropped = DeviceSymbol::new(b"", DeviceSymbolKind::Function, Linkage::Local, false);
        let mut symbols = Vec::from_iter(table.ids_of(module).map(|_| dropped.clone()));
        let emitted = Vec::from_iter(table.ids_of(module).filter(|&id| self.is_emitted(id)));
        for &id in &emitted {
            let linkage = if table[id].is_shared() { Linkage::Exported } else { Linkage::Local };
            let is_weak = table[id].strength == Strength::Weak;
            symbols[id.position] = DeviceSymbol::new(&table[id].name, table[id].device_kind(), linkage, is_weak);
        }
        for &user in &emitted {
            for used in table.uses(user).filter(|&used| self.is_used(user, used)) {
                if !self.is_emitted(used) && table[used].is_shared() {
                    let is_address_taken = symbols[used.position].is_address_taken;
                    symbols[used.position] = DeviceSymbol { is_address_taken, ..self.declaration(used) };
                }
                symbols[user.position].uses.push(used.position);
                if symbols[used.position].storage().is_none() {
                    let is_in_variable = symbols[user.position].storage().is_some();
                    symbols[used.position].is_address_taken |= is_in_variable || table[used].is_address_taken;
                    symbols[user.position].calls.extend((!is_in_variable).then_some(used.position));
                }
            }
        }
        // Without prototypes, a call through a pointer may reach any function whose address is taken.
        if self.references == References::All {
            let calls = (0..symbols.len()).filter(|&position| symbols[position].is_address_taken).collect();
            symbols.push(DeviceSymbol {
                calls,
                ..DeviceSymbol::new(INDIRECT_CALL, DeviceSymbolKind::Kernel, Linkage::Local, false)
            });
        }
        DeviceCode { symbols: symbols.into(), toolkit: None, virtual_number: 0, is_finished: false }
    }

    fn is_emitted(&self, id: GlobalId) -> bool {
        let survives = self.surviving.as_ref().is_none_or(|[_, all]| all.definitions.contains(&id));
        self.liveness.is_live(id) && survives
    }

    fn is_used(&self, user: GlobalId, used: GlobalId) -> bool {
        let Some([called, all]) = &self.surviving else { return true };
        let is_call =
            called.definitions.contains(&user) && !matches!(self.table[used].kind, GlobalKind::Variable { .. });
        let surviving = if is_call { called } else { all };
        match self.table.definition(used) {
            Some(definition) => surviving.definitions.contains(&definition),
            None => surviving.undefined.contains_key(&self.table[used].name[..]),
        }
    }

    /// LTO replaces a declaration with the definition, if it has one, and so the two cannot differ in kind.
    fn declaration(&self, id: GlobalId) -> DeviceSymbol {
        let (global, definition) = (&self.table[id], self.table.definition(id));
        let is_required = global.is_required() || global.is_defined || definition.is_some();
        let linkage = if is_required { Linkage::Undefined } else { Linkage::BoundAtLaunch };
        DeviceSymbol::new(&global.name, self.table[definition.unwrap_or(id)].device_kind(), linkage, false)
    }
}
