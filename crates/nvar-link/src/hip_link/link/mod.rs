//! The back end that models lld with LTO: links a list of bitcode modules for one AMD target.
//!
//! A duplicate definition fails the link even if it is unused. An undefined symbol fails it only if live code refers
//! to the symbol. Nothing here reads a command or a file.

mod data_flow;
mod folding;
mod liveness;
mod symbols;

use hashbrown::HashSet;
use nvar_formats::Error;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::CodeKind;
use nvar_gpu::Image;
use nvar_input::{CallChains, InputCause, Kept, Location, Symbol, UndefinedDeviceSymbol, Unknown, map_in_order};

pub(super) use self::folding::Certainty;
use self::liveness::Liveness;
use self::symbols::{BitcodeModule, SymbolTable};
use crate::device_link::Diagnostics;
use crate::{Clang, DeviceLinkError};

/// The settings of lld that can change its verdict.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) clang: Clang,
    /// This is false for `-O0`.
    pub(crate) optimises: bool,
    /// Without `--whole-archive`, a member is extracted only if it defines a symbol that live or dead code refers to.
    pub(crate) whole_archive: bool,
}

/// One image that lld is given.
#[derive(Clone, Copy)]
pub(crate) struct LinkInput<'a> {
    pub(crate) location: &'a Location,
    pub(crate) image: &'a Image,
    /// Whether the image reaches lld as an archive member rather than as an object.
    pub(crate) is_member: bool,
}

impl LinkInput<'_> {
    pub(crate) fn target(&self) -> Option<TargetId> {
        bitcode_target(self.image)
    }
}

/// Returns the target of an image that is HIP bitcode, which is the only kind that this back end reads.
pub(super) fn bitcode_target(image: &Image) -> Option<TargetId> {
    if image.kind == CodeKind::Bitcode { image.target?.hip() } else { None }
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
    let table = SymbolTable::new(&modules, options.whole_archive);
    if !table.duplicates.is_empty() {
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
    let module = table.modules.iter().find(|module| module.input.target().is_some_and(&mut is_opposite))?;
    Some(module.input.location)
}

fn describe_undefined(options: Options, target: TargetId, table: &SymbolTable, liveness: &Liveness) -> Vec<Undefined> {
    // The Perl hipcc has every function inlined, whatever the link's `-O` is.
    let is_optimised = options.optimises || options.clang.has_perl_hipcc;
    let certainties = is_optimised.then(|| folding::surviving_references(table, &liveness.certain_roots()));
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
        described.push(Undefined { symbol, kept, certainty });
    }
    described
}
