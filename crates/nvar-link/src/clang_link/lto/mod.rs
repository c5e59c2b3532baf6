//! The back end that models LLVM's link-time optimisation of a list of bitcode modules for one target.
//!
//! For AMD, LTO is the entire link, which lld runs. A duplicate definition fails it even if it is unused. An undefined
//! symbol fails it only if live code refers to the symbol. For NVIDIA, LTO compiles the modules into a cubin for nvlink
//! (`cubin`). Nothing here reads a command or a file.

pub(super) mod cubin;
mod data_flow;
mod folding;
mod liveness;
mod symbols;

use hashbrown::HashSet;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::TargetId;
use nvar_formats::{Error, GpuTarget};
use nvar_input::{CallChains, InputCause, Kept, Location, Symbol, UndefinedDeviceSymbol, Unknown, map_in_order};

pub(super) use self::folding::Certainty;
use self::liveness::Liveness;
use self::symbols::{BitcodeModule, Cubins, GlobalId, SymbolTable};
use super::LinkInput;
use crate::device_link::Diagnostics;
use crate::{Clang, DeviceLinkError};

/// The settings of LTO that can change its verdict.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) clang: Clang,
    /// This is false for `-O0`.
    pub(crate) optimises: bool,
}

/// The result of one run of lld.
#[derive(Default)]
pub(super) struct Output {
    pub(super) diagnostics: Diagnostics,
    pub(super) undefined: Vec<Undefined>,
}

/// An undefined symbol that live code refers to.
pub(super) struct Undefined {
    pub(super) symbol: UndefinedDeviceSymbol,
    /// The reason why its first user is live, unless a kernel calls that user.
    pub(super) kept: Option<Kept>,
    pub(super) certainty: Certainty,
}

/// Simulates one run of lld.
pub(super) fn link(options: Options, target: TargetId, inputs: &[LinkInput]) -> Output {
    let mut output = Output::default();
    let diagnostics = &mut output.diagnostics;
    if inputs.is_empty() && options.clang.requires_bitcode() {
        diagnostics.errors.push(DeviceLinkError::NoBitcode);
    }
    let modules = parse(options.clang, inputs, diagnostics);
    if modules.len() < inputs.len() {
        return output;
    }
    let table = SymbolTable::new(&modules, &Cubins::default());
    if !table.duplicates.is_empty() && !options.clang.runs_lto_in_wrapper() {
        // lld stops here, and reports no undefined symbols.
        diagnostics
            .errors
            .extend(table.duplicates.iter().map(|&pair| DeviceLinkError::Clash(Box::new(table.clash(pair)))));
        return output;
    }
    if let Some(location) = opposite_setting(&table) {
        diagnostics.unknowns.push(Unknown::Input(location.error(InputCause::OppositeSetting(target))));
        return output;
    }

    let liveness = Liveness::new(options, &table);
    if !options.optimises
        && options.clang.crashes_unoptimised()
        && let Some(dead) =
            table.definitions().find(|&id| table[id].kind == GlobalKind::Function && !liveness.is_live(id))
    {
        diagnostics.unknowns.push(Unknown::Input(table.location(dead).error(InputCause::UncalledFunction)));
    }
    if !liveness.undefined.is_empty() {
        output.undefined = describe_undefined(options, target, &table, &liveness);
        output.undefined.extend(thread_id_call(options, target, &table, &liveness));
    } else if let Some(id) = liveness.live().find(|&id| table[id].is_unread) {
        // A function that nvar could not read may refer to anything that its module declares.
        let cause = InputCause::UnknownInstruction(Symbol::new(&table[id].name));
        diagnostics.unknowns.push(Unknown::Input(table.location(id).error(cause)));
    }
    output
}

/// Parses the inputs in parallel, and returns those that could be read.
fn parse<'a>(clang: Clang, inputs: &[LinkInput<'a>], diagnostics: &mut Diagnostics) -> Vec<BitcodeModule<'a>> {
    let mut modules = Vec::new();
    for (&input, code) in inputs.iter().zip(map_in_order(inputs, |input| input.image.bitcode(false))) {
        match code {
            Ok(code) if code.producer.is_some_and(|producer| producer > clang.version) => {
                diagnostics
                    .unknowns
                    .push(Unknown::Input(input.location.error(InputCause::NewerBitcode(clang.version))));
            }
            Ok(code) => modules.push(BitcodeModule { input, code }),
            Err(Error::JoinedBitcode) => {
                diagnostics.errors.push(DeviceLinkError::JoinedBitcode(input.location.clone()))
            }
            Err(error) => diagnostics.unknowns.push(Unknown::Input(input.location.error(error.to_string()))),
        }
    }
    modules
}

/// Returns the first module with a setting, such as `xnack+`, that contradicts an earlier module's. Only the new driver
/// puts such modules into one link.
fn opposite_setting<'a>(table: &SymbolTable<'a>) -> Option<&'a Location> {
    let mut seen = HashSet::new();
    let mut is_opposite = |own: TargetId| seen.insert(own) && seen.iter().any(|other| !own.agrees_with(*other));
    let module = table
        .modules
        .iter()
        .find(|module| module.input.target().and_then(GpuTarget::hip).is_some_and(&mut is_opposite))?;
    Some(module.input.location)
}

/// Once LTO sees the functions that a sequential region calls, clang 19 has all threads start that region, and adds a
/// call that lets only one of them run it. That matters only in a link without OpenMP's runtime.
fn thread_id_call(options: Options, target: TargetId, table: &SymbolTable, liveness: &Liveness) -> Option<Undefined> {
    const THREAD_ID: &[u8] = b"__kmpc_get_hardware_thread_id_in_block";
    let regions = liveness.undefined.get(&b"__kmpc_target_init"[..])?;
    let calls_other_module = |&&region: &&GlobalId| {
        table.uses(region).any(|used| {
            !table[used].is_defined && table[used].kind == GlobalKind::Function && table.definition(used).is_some()
        })
    };
    let region = *regions.users.iter().find(calls_other_module)?;
    let is_added =
        options.optimises && options.clang.runs_lto_in_wrapper() && !liveness.undefined.contains_key(THREAD_ID);
    let symbol = UndefinedDeviceSymbol {
        symbol: Symbol::new(THREAD_ID),
        is_variable: false,
        targets: vec![target.into()],
        referenced_by: vec![table.reference(region)],
        call_chain: vec![table.reference(region)],
    };
    is_added.then_some(Undefined { symbol, kept: None, certainty: Certainty::Certain })
}

fn describe_undefined(options: Options, target: TargetId, table: &SymbolTable, liveness: &Liveness) -> Vec<Undefined> {
    // The Perl hipcc has every function inlined, whatever the link's `-O` is.
    let is_optimised = options.optimises || options.clang.has_perl_hipcc;
    let certainties = is_optimised.then(|| folding::surviving(table, &liveness.certain_roots()).undefined);
    // Module-level assembly may define any symbol.
    let has_assembly = table.modules.iter().any(|module| module.code.has_assembly);
    let mut chains = CallChains::new(liveness.undefined.len(), |id| liveness.user_of(id));
    let mut described = Vec::new();
    for (&name, references) in &liveness.undefined {
        let mut chain = references.users.first().map(|&user| chains.to(user)).unwrap_or_default();
        let kept = chain.first().and_then(|&root| liveness.kept_because(root));
        if kept.is_some() {
            chain.clear();
        }
        let symbol = UndefinedDeviceSymbol {
            symbol: Symbol::new(name),
            is_variable: matches!(table[references.declaration].kind, GlobalKind::Variable { .. }),
            targets: vec![target.into()],
            referenced_by: references.users.iter().map(|&user| table.reference(user)).collect(),
            call_chain: chain.into_iter().map(|id| table.reference(id)).collect(),
        };
        let certainty = match &certainties {
            _ if has_assembly => Certainty::Unlikely,
            Some(certainties) => certainties.get(name).copied().unwrap_or(Certainty::Unlikely),
            None => Certainty::Certain,
        };
        // OpenMP's runtime has code for debugging, which a constant of the program's modules turns off.
        let is_in_runtime = references.users.iter().all(|&user| table.input(user).is_openmp_runtime());
        if is_in_runtime && certainty != Certainty::Certain {
            continue;
        }
        described.push(Undefined { symbol, kept, certainty });
    }
    described
}
