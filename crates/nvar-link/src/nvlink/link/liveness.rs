//! Models nvlink's dead code elimination, and finds the undefined symbols that are then still errors.

use std::collections::VecDeque;

use bstr::BString;
use hashbrown::HashMap;
use index_vec::{IndexVec, index_vec};
use nvar_formats::cuda::{Prototype, Target};
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::{CallChains, Kept, Location, Patterns, Reference, Symbol, UndefinedDeviceSymbol, as_path};

use super::symbols::{InputSymbol, SymbolId, SymbolTable};
use super::{Entry, Options};

/// The kernels and variables that nvlink keeps because host code may refer to them.
pub(crate) struct HostUse {
    pub(crate) kernels: Patterns,
    pub(crate) variables: Patterns,
    /// The reason why nvlink keeps every kernel and variable, whatever the patterns say.
    pub(super) keeps_all: Option<Kept>,
    /// Whether the patterns come from `--kernels-used` and `--variables-used` rather than from the objects.
    is_overridden: bool,
}

impl HostUse {
    pub(crate) fn new(options: &Options, entries: &[Entry]) -> Self {
        if options.kernels_used.is_some() || options.variables_used.is_some() {
            let anywhere = |parts: &Option<Vec<BString>>| {
                parts.iter().flatten().map(|part| [b"*", &part[..], b"*"].concat()).collect()
            };
            return Self {
                kernels: anywhere(&options.kernels_used),
                variables: anywhere(&options.variables_used),
                keeps_all: options.debug.then_some(Kept::Debug),
                is_overridden: true,
            };
        }
        let inputs = || entries.iter().filter_map(Entry::input);
        let references = || inputs().filter_map(|input| input.host.references.as_ref());
        let without_references = entries.iter().find_map(|entry| match entry {
            Entry::Input(input) | Entry::Cubin(input, _)
                if input.host.references.is_none() && !input.is_device_runtime =>
            {
                Some(input.location.clone())
            }
            Entry::AssumedLibrary(name) => Some(Location::file(as_path(&[b"lib", &name[..], b".a"].concat()))),
            Entry::Truncated(archive) => Some(archive.clone()),
            Entry::Input(_) | Entry::Cubin(..) | Entry::AssumedRuntime => None,
        });
        let refers_to_kernel = inputs()
            .filter(|input| !input.is_device_runtime)
            .any(|input| input.host.references.as_ref().is_some_and(|lists| !lists.kernels.is_empty()));
        let keeps_all = if options.debug {
            Some(Kept::Debug)
        } else if options.ignore_host_info {
            Some(Kept::HostListsIgnored)
        } else if let Some(location) = without_references {
            Some(Kept::NoHostList(location))
        } else {
            (!refers_to_kernel).then_some(Kept::NoKernelListed)
        };
        Self {
            kernels: references().flat_map(|lists| &lists.kernels).collect(),
            variables: references().flat_map(|lists| &lists.variables).collect(),
            keeps_all,
            is_overridden: false,
        }
    }
}

/// What liveness depends on, besides the symbols and the host's references.
#[derive(Clone, Copy)]
pub(super) struct LivenessOptions {
    pub(super) is_debug: bool,
    pub(super) keeps_address_taken_kernels: bool,
    /// Whether the device runtime, which refers to kernels of its own, is linked but is not in the symbol table.
    pub(super) has_unread_runtime: bool,
    /// Whether to follow the references of the weak copies that may or may not win.
    pub(super) with_contenders: bool,
}

/// Records which symbols are live, and why.
pub(super) struct Liveness<'a> {
    pub(super) table: &'a SymbolTable,
    pub(super) host: &'a HostUse,
    with_contenders: bool,
    reasons: IndexVec<SymbolId, Option<Reason>>,
}

/// Why a symbol is live.
#[derive(Clone, Copy)]
struct Reason {
    root: Root,
    /// The symbol that refers to this one, and the copy of it that has the reference. A root has none.
    user: Option<(SymbolId, InputSymbol)>,
}

/// The kinds of root from which marking starts.
#[derive(Clone, Copy, PartialEq)]
enum Root {
    /// A kernel that host code refers to.
    HostKernel,
    /// Any other kernel, when nvlink keeps them all.
    OtherKernel,
    AddressTaken,
    Debug,
}

/// What marking has learnt so far about function pointers.
struct Pointers<'a> {
    /// The possible callees of each prototype with which no live code has made an indirect call yet.
    uncalled: HashMap<&'a Prototype, Vec<SymbolId>>,
    /// The functions whose address live code takes.
    address_users: HashMap<SymbolId, Reason>,
}

impl<'a> Liveness<'a> {
    /// Marks from one kind of root at a time, so that each symbol gets the most natural explanation.
    pub(super) fn new(table: &'a SymbolTable, host: &'a HostUse, options: LivenessOptions) -> Self {
        let reasons = index_vec![None; table.symbols.len()];
        let mut liveness = Self { table, host, with_contenders: options.with_contenders, reasons };
        let mut pointers = Pointers { uncalled: table.indirect_callees(), address_users: HashMap::new() };
        let kernels = Vec::from_iter(table.ids().filter(|&id| table.defines_kernel(id)));
        let kernels_where =
            |is_root: &dyn Fn(SymbolId) -> bool| Vec::from_iter(kernels.iter().copied().filter(|&id| is_root(id)));
        let host_kernels = kernels_where(&|id| host.kernels.matches(&table.resolved(id).name));
        liveness.mark(Root::HostKernel, &host_kernels, &mut pointers);
        if host.keeps_all.is_some() {
            liveness.mark(Root::OtherKernel, &kernels, &mut pointers);
        }
        // If host code refers to exactly one kernel, nvlink treats any other kernel whose address is taken like an
        // ordinary function whose address is taken.
        if options.keeps_address_taken_kernels
            && (host_kernels.len() != 1 || options.has_unread_runtime && !host.is_overridden)
        {
            liveness.mark(Root::AddressTaken, &kernels_where(&|id| table.symbols[id].is_address_taken), &mut pointers);
        }
        if options.is_debug {
            liveness.mark(Root::Debug, &Vec::from_iter(table.ids()), &mut pointers);
        }
        liveness.keep_address_taken(&pointers);
        liveness
    }

    /// Follows direct calls, indirect calls and uses of variables, breadth first so that call chains are shortest.
    fn mark(&mut self, root: Root, roots: &[SymbolId], pointers: &mut Pointers) {
        let table = self.table;
        let mut queue = VecDeque::new();
        for &id in roots {
            self.enqueue(id, Reason { root, user: None }, &mut queue);
        }
        while let Some(id) = queue.pop_front() {
            for body in self.bodies(id) {
                let (reason, is_emitted) = (Reason { root, user: Some((id, body)) }, self.is_emitted(id, body));
                let prototypes = table.symbol(body).indirect_calls.iter();
                let indirect = prototypes.filter_map(|prototype| pointers.uncalled.remove(prototype)).flatten();
                for callee in table.calls(body).chain(indirect) {
                    self.enqueue(callee, reason, &mut queue);
                }
                for used in table.uses(body) {
                    if table.is_variable(used) && is_emitted {
                        self.enqueue(used, reason, &mut queue);
                    } else if table.symbols[used].is_address_taken {
                        pointers.address_users.entry(used).or_insert(reason);
                    }
                }
            }
        }
    }

    fn enqueue(&mut self, id: SymbolId, reason: Reason, queue: &mut VecDeque<SymbolId>) {
        if !self.is_live(id) {
            self.reasons[id] = Some(reason);
            queue.push_back(id);
        }
    }

    /// Keeps every function whose address is taken, even in dead code. If nothing can call such a function, nvlink
    /// still removes its defined callees, but reports its undefined ones.
    fn keep_address_taken(&mut self, pointers: &Pointers) {
        let table = self.table;
        for id in table.ids() {
            if !table.symbols[id].is_address_taken || self.is_live(id) {
                continue;
            }
            let reason = pointers.address_users.get(&id).copied();
            let reason = reason.unwrap_or(Reason { root: Root::AddressTaken, user: None });
            self.reasons[id] = Some(reason);
            for body in self.bodies(id) {
                let is_emitted = self.is_emitted(id, body);
                let undefined = table.calls(body).filter(|&callee| table.symbols[callee].definition.is_none());
                let variables = table.uses(body).filter(|&used| table.is_variable(used) && is_emitted);
                for used in undefined.chain(variables) {
                    self.reasons[used].get_or_insert(Reason { root: reason.root, user: Some((id, body)) });
                }
            }
        }
    }

    /// Returns the copies of a definition whose calls count as references.
    pub(super) fn bodies(&self, id: SymbolId) -> impl Iterator<Item = InputSymbol> + use<'a> {
        let symbol = &self.table.symbols[id];
        let contenders = if self.with_contenders { symbol.contenders() } else { &[] };
        symbol.definition.iter().chain(symbol.replaced()).chain(contenders).copied()
    }

    /// Whether this copy is the one in the output, and so keeps the variables that it uses.
    fn is_emitted(&self, id: SymbolId, body: InputSymbol) -> bool {
        let symbol = &self.table.symbols[id];
        if symbol.definition == Some(body) {
            symbol.contenders().is_empty() || self.with_contenders
        } else {
            !symbol.replaced().contains(&body)
        }
    }

    pub(super) fn is_live(&self, id: SymbolId) -> bool {
        self.reasons[id].is_some()
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = SymbolId> {
        self.table.ids().filter(|&id| self.is_live(id) && self.table.defines_kernel(id))
    }

    /// Returns the replaced copies of live functions that use a variable.
    pub(super) fn replaced_users_of_variables(&self) -> impl Iterator<Item = InputSymbol> {
        let table = self.table;
        let functions = table.ids().filter(|&id| self.is_live(id) && !table.is_variable(id));
        let replaced = functions.flat_map(|id| table.symbols[id].replaced()).copied();
        replaced.filter(|&body| table.uses(body).any(|used| table.is_variable(used)))
    }

    /// Returns the undefined symbols that are errors. A function is an error only if it is live. A variable is one
    /// even if it is dead, unless only LTO modules declare it, since the optimiser may remove its users first.
    pub(super) fn undefined(&self) -> IndexSet<SymbolId> {
        let table = self.table;
        let is_undefined: IndexVec<SymbolId, _> = table.ids().map(|id| table.is_undefined(id)).collect();
        let mut counts: IndexVec<SymbolId, _> = table.ids().map(|id| self.is_live(id)).collect();
        for (declaration, id) in table.input_symbols().filter(|&(_, id)| is_undefined[id]) {
            counts[id] |= table.symbol(declaration).storage().is_some() && !table.is_lto(declaration);
        }
        table.ids().filter(|&id| counts[id] && is_undefined[id]).collect()
    }

    /// Describes each undefined symbol, with the reason why its users are live unless a launched kernel calls them.
    pub(super) fn describe(
        &self,
        undefined: &IndexSet<SymbolId>,
        target: Target,
    ) -> Vec<(UndefinedDeviceSymbol, Option<Kept>)> {
        let table = self.table;
        let mut users: HashMap<SymbolId, IndexMap<Reference, bool>> = HashMap::new();
        for (body, user) in table.input_symbols_near(undefined) {
            for used in table.uses(body).filter(|used| undefined.contains(used)) {
                users.entry(used).or_default().insert(table.reference(body), self.is_live(user));
            }
        }
        let user_of = |id: SymbolId| self.reasons[id]?.user;
        let mut chains = CallChains::new(undefined.len(), |(id, _)| user_of(id));
        let describe = |&id: &SymbolId| {
            let mut users = users.remove(&id).unwrap_or_default();
            users.sort_by_key(|_, &is_live| !is_live);
            let declarer = Reference { location: table.location(table.symbols[id].first).clone(), from: None };
            let (root, is_variable) = (self.reasons[id].map(|reason| reason.root), table.is_variable(id));
            let chain = match (root, user_of(id)) {
                (Some(Root::HostKernel | Root::OtherKernel), Some(caller)) => chains.to(caller),
                _ => Vec::new(),
            };
            let symbol = UndefinedDeviceSymbol {
                symbol: Symbol::new(&table.resolved(id).name),
                is_variable,
                targets: vec![target.into()],
                referenced_by: if users.is_empty() { vec![declarer] } else { users.into_keys().collect() },
                call_chain: chain.into_iter().map(|(_, body)| table.reference(body)).collect(),
            };
            let kept = match root {
                _ if is_variable => None,
                Some(Root::OtherKernel | Root::Debug) => self.host.keeps_all.clone(),
                Some(Root::AddressTaken) => Some(Kept::AddressTaken),
                Some(Root::HostKernel) | None => None,
            };
            (symbol, kept)
        };
        undefined.iter().map(describe).collect()
    }
}
