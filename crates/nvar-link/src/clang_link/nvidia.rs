//! The back end for one NVIDIA target: LTO compiles the bitcode, and nvlink links the result with the cubins.
//!
//! nvlink gets no host object, and so keeps every kernel. Nothing here reads a command or a file.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{DeviceCode, Linkage, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::Release;
use nvar_input::{Kept, Location, Unknown, map_in_order};

use super::LinkInput;
use super::lto::cubin::{self, Compiled, Cubins, References};
use super::lto::{Certainty, Options, Output, Undefined};
use crate::DeviceLinkError;
use crate::nvlink::link::{self as nvlink, Entry, Job, Linker};

/// The settings of nvlink.
#[derive(Clone, Copy)]
pub(super) struct Nvlink {
    pub(super) release: Release,
    /// Whether it gets `-lcudadevrt`.
    pub(super) links_runtime: bool,
    pub(super) is_debug: bool,
}

pub(super) fn link(options: Options, nvlink: Nvlink, target: Target, inputs: &[LinkInput]) -> Output {
    let mut output = Output::default();
    let (bitcode, others): (Vec<LinkInput>, Vec<LinkInput>) =
        inputs.iter().partition(|input| input.image.kind == CodeKind::Bitcode);
    let mut cubins = Vec::new();
    for (input, code) in others.iter().zip(map_in_order(&others, |input| input.image.code())) {
        match code {
            Ok(Some(code)) if !input.is_lazy => cubins.push((input.location, code)),
            Err(cause) => output.diagnostics.unknowns.push(Unknown::Input(input.location.error(cause.clone()))),
            Ok(_) => {
                output.diagnostics.unknowns.push(Unknown::UnreadCode(input.location.clone(), input.image.name().into()))
            }
        }
    }
    if !output.diagnostics.unknowns.is_empty() {
        return output;
    }
    let names = names_in_cubins(options, inputs);
    let run = |references| {
        let Compiled { modules, foldable, with_debug_info, mut diagnostics } =
            cubin::compile(options, &bitcode, &names, references);
        let runs_ptxas_optimiser = options.optimises && (options.clang.runs_lto_in_wrapper() || !nvlink.is_debug);
        diagnostics
            .errors
            .extend(with_debug_info.filter(|_| runs_ptxas_optimiser).map(DeviceLinkError::OptimisedDebugging));
        if !diagnostics.errors.is_empty() || !diagnostics.unknowns.is_empty() {
            return (nvlink::Output { diagnostics, ..Default::default() }, foldable);
        }
        let given = cubins.iter().map(|&(location, code)| (location.clone(), code.clone()));
        (run_nvlink(nvlink, target, modules.into_iter().chain(given)), foldable)
    };
    // The estimate of what survives LTO costs the most, and matters only if a symbol is undefined.
    let (possible, _) = run(References::All);
    let (likely, foldable) = match possible.undefined.is_empty() || bitcode.is_empty() {
        true => (possible.undefined.clone(), HashSet::new()),
        false => {
            let (likely, foldable) = run(References::Surviving);
            (likely.undefined, foldable)
        }
    };
    let mut likely = HashMap::<_, _>::from_iter(likely.into_iter().map(|each| (each.0.symbol.clone(), each)));
    for possible in possible.undefined {
        let name = &possible.0.symbol;
        let certainty = if foldable.contains(name) { Certainty::Likely } else { Certainty::Certain };
        let ((symbol, kept), certainty) =
            likely.remove(name).map_or((possible, Certainty::Unlikely), |each| (each, certainty));
        output.undefined.push(Undefined {
            symbol,
            kept: kept.filter(|kept| matches!(kept, Kept::AddressTaken | Kept::Debug)),
            certainty,
        });
    }
    Output { diagnostics: possible.diagnostics, ..output }
}

/// The first strong definition in link order prevails in LTO, unless LTO runs before the cubins are looked at. For this,
/// clang takes a cubin's local symbols for global ones.
fn names_in_cubins<'a>(options: Options, inputs: &[LinkInput<'a>]) -> Cubins<'a> {
    let (mut cubins, mut in_bitcode) = (Cubins::default(), HashSet::new());
    if inputs.iter().all(|input| input.image.kind != CodeKind::Bitcode) {
        return cubins;
    }
    for input in inputs {
        if input.image.kind == CodeKind::Bitcode {
            let globals = input.image.bitcode(false).into_iter().flat_map(|code| &code.globals);
            in_bitcode.extend(globals.filter(|global| global.is_defined).map(|global| &global.name[..]));
        }
        let symbols = input.image.readable_code().into_iter().flat_map(|code| code.symbols.iter());
        for symbol in symbols.filter(|symbol| symbol.linkage != Linkage::Local || !options.clang.runs_lto_in_wrapper())
        {
            let name = &symbol.name[..];
            let is_first = !symbol.is_weak && !in_bitcode.contains(name) && !options.clang.runs_lto_in_wrapper();
            cubins.named.insert(name);
            cubins.defined.extend(symbol.is_defined().then_some(name));
            cubins.preempted.extend((symbol.is_defined() && is_first).then_some(name));
        }
    }
    cubins
}

fn run_nvlink(nvlink: Nvlink, target: Target, cubins: impl Iterator<Item = (Location, DeviceCode)>) -> nvlink::Output {
    let entries =
        cubins.map(|(location, code)| Entry::Cubin(Arc::new(nvlink::LinkInput::without_module(location)), code));
    let job = Job {
        release: nvlink.release,
        options: nvlink::Options { debug: nvlink.is_debug, ..Default::default() },
        entries: entries.chain(nvlink.links_runtime.then_some(Entry::AssumedRuntime)).collect(),
        has_fatal_input: false,
        has_unread_input: false,
    };
    Linker::new(&job).link(target)
}
