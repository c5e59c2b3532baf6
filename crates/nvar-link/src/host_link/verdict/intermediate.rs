//! Objects for LTO, of which only the symbol tables can be read.

use indexmap::IndexSet;
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::{LtoKind, hip};
use nvar_input::{InputCause, InputError, Unknown, supplied};

use super::judge::{Judge, User};
use crate::OutputKind;
use crate::host_link::table::Taken;
use crate::problem::HostLinkError;

impl Judge<'_, '_> {
    /// The optimiser drops what nothing outside needs, and the references with it. So an undefined one is certain
    /// only from a constructor, or from unoptimised code.
    pub(super) fn check_intermediate_code(&mut self) {
        let table = self.table;
        let mut uncertain = IndexSet::new();
        let mut with_fatbin = Vec::new();

        for (file, taken) in
            table.objects.iter().enumerate().filter(|(_, taken)| taken.object.code.intermediate.is_some())
        {
            if table.job.request.kind == OutputKind::Library
                && let Some(LtoKind::Gcc { is_pic: false, .. }) = taken.object.code.intermediate
            {
                let cause = InputCause::LtoWithoutPic;
                self.verdict
                    .problems
                    .push(Unknown::Input(InputError { location: taken.object.unit.location.clone(), cause }).into());
            }
            let is_whole = self.is_kept_whole(file);
            let named = taken.object.code.symbols.iter().zip(&taken.slots);
            for (symbol, position) in named.filter_map(|(symbol, slot)| Some((symbol, (*slot)?))) {
                if symbol.name == supplied::FATBIN_LABEL {
                    with_fatbin.push(taken.object.unit.location.clone());
                }
                // A constructor needs these, and so they outlast any optimiser.
                let registers = matches!(ModuleSymbol::parse(symbol.name), Some(ModuleSymbol::Register(_)))
                    || hip::is_device_link_symbol(symbol.name);
                if registers || is_whole || !self.is_undefined(symbol, &table.slots[position]) {
                    self.note_use(symbol, position, User::Object(file));
                } else {
                    uncertain.insert(position);
                }
            }
        }
        uncertain.retain(|position| !self.verdict.undefined.contains_key(position));
        let symbols = Vec::from_iter(uncertain.iter().filter_map(|&position| table.symbol_at(position)));
        self.verdict.problems.extend((!symbols.is_empty()).then(|| Unknown::HostLto(symbols).into()));
        self.verdict.problems.extend((with_fatbin.len() > 1).then(|| HostLinkError::LtoModules(with_fatbin).into()));
    }

    /// At -O0 GCC keeps all that an object defines, unless another definition wins.
    fn is_kept_whole(&self, file: usize) -> bool {
        let Taken { object, slots, .. } = &self.table.objects[file];
        let prevails = |slot: &Option<usize>| {
            slot.and_then(|slot| self.table.slots[slot].in_object).is_some_and(|own| own.file == file)
        };
        matches!(object.code.intermediate, Some(LtoKind::Gcc { is_optimised: false, .. }))
            && !self.table.job.request.collects_garbage
            && object.code.symbols.iter().zip(slots).all(|(symbol, slot)| !symbol.is_defined() || prevails(slot))
    }
}
