//! The end of a run: with all modules merged, what is undefined or over a limit.

use indexmap::IndexSet;
use nvar_input::{Kept, UndefinedDeviceSymbol, Unknown, supplied};

use super::merging::{Run, Runtime};
use crate::nvlink::inputs::Entry;
use crate::nvlink::limits::{self, Excess, add_excesses, constant_memory};
use crate::nvlink::liveness::{Conditions, Liveness};
use crate::nvlink::merge::NodeId;

impl Run<'_> {
    /// Gives the undefined symbols, and adds all else to the link.
    pub(super) fn report(mut self) -> Vec<(UndefinedDeviceSymbol, Option<Kept>)> {
        let (job, target) = (self.job, self.selector.target);
        let (switches, rules) = (&job.request.switches, job.release.rules);
        self.link.unknowns.extend(self.table.has_doubtful_clash.then_some(Unknown::DeviceLto));
        if self.is_blind {
            return Vec::new();
        }
        // It drops nothing, and checks only the constants.
        if switches.relocatable && rules.links_relocatably {
            add_excesses(self.link, constant_memory::check(&self.table, rules, None), target);
            return Vec::new();
        }
        let is_assumed = job.inputs.entries.iter().any(|entry| matches!(entry, Entry::AssumedRuntime));
        let has_unread_runtime = is_assumed && matches!(self.runtime, Runtime::Linked(..));
        if has_unread_runtime {
            self.table.assume_runtime();
        }

        let conditions = Conditions { is_debug: switches.debug, has_unread_runtime };
        let recursion_is_error = self.warnings_are_errors && self.lto_modules == 0 && !switches.no_stack_warning;
        let analyse = |with_rivals| {
            let liveness = Liveness::new(&self.table, &job.host, conditions, with_rivals);
            (liveness.undefined(), limits::check(&liveness, target, rules, recursion_is_error), liveness)
        };
        let (mut undefined, mut excesses, liveness) = analyse(false);
        let mut unknowns = Vec::new();
        if self.table.nodes.iter().any(|node| !node.rivals.is_empty()) {
            let (possibly_undefined, possible_excesses, _) = analyse(true);
            unknowns.extend(
                (possibly_undefined != undefined || possible_excesses.len() != excesses.len())
                    .then_some(Unknown::WeakCopies),
            );
        }
        if target.number >= rules.replacing_is_unsound_from {
            unknowns.extend(
                liveness.replaced_users_of_variables().map(|copy| Unknown::ReplacedCopy(self.table.reference(copy))),
            );
        }
        unknowns.extend(self.leave_to_optimiser(&mut undefined, &mut excesses));
        unknowns.extend(self.leave_to_unread_libraries(&mut undefined));

        self.link.has_lto |= self.lto_modules > 0;
        self.link.unknowns.extend(unknowns);
        add_excesses(self.link, excesses, target);
        liveness.describe(&undefined, target)
    }

    /// LTO changes what takes room. With no ordinary code at all, ptxas also makes up a missing variable.
    fn leave_to_optimiser(&self, undefined: &mut IndexSet<NodeId>, excesses: &mut Vec<Excess>) -> Option<Unknown> {
        let count = undefined.len() + excesses.len();
        if self.lto_modules > 0 {
            undefined.retain(|&id| self.ordinary_modules > 0 || self.table.of(id).storage().is_none());
            excesses.retain(|excess| matches!(excess, Excess::Possible(_)));
        }
        (undefined.len() + excesses.len() < count).then_some(Unknown::DeviceLto)
    }

    /// A static library of the toolkit, other than those of the runtime, may define anything.
    fn leave_to_unread_libraries(&self, undefined: &mut IndexSet<NodeId>) -> Option<Unknown> {
        let name = self.job.inputs.entries.iter().find_map(|entry| match entry {
            Entry::AssumedLibrary(name) if !supplied::is_host_only_library(name) => Some(name),
            _ => None,
        })?;
        (!std::mem::take(undefined).is_empty()).then(|| Unknown::ToolkitLibrary(name.clone()))
    }
}
