//! The lookup scope of each binary in a process, and the order in which the loader runs their constructors.

use index_vec::{IndexVec, index_vec};
use nvar_formats::IndexSet;
use nvar_gpu::compat::BinaryId;
use nvar_input::reached;

/// From this many definitions of a symbol, walking the lookup scope is faster than ranking each definition.
const MANY_DEFINERS: usize = 16;

/// The binaries that are loaded together, with their dependencies: at startup, or by one `dlopen`.
#[derive(Clone)]
pub(super) struct LoadGroup {
    pub(super) roots: Vec<BinaryId>,
    /// Whether the group joins the global scope, as at startup and with `RTLD_GLOBAL`.
    pub(super) is_global: bool,
}

/// The binaries in which the members of one load group look up symbols.
struct LookupScope {
    /// The size of the global scope when the group was loaded. That part of it is searched first.
    global_len: usize,
    /// The group's roots and their dependencies, breadth first.
    local: IndexSet<BinaryId>,
}

/// The orders of symbol lookup and of constructors in one process. The `with_` methods return the orders that the
/// process would have after a change.
#[derive(Default)]
pub(crate) struct LoadOrder {
    dependencies: IndexVec<BinaryId, Vec<BinaryId>>,
    /// The startup group comes first, and then one group for each `dlopen`.
    groups: Vec<LoadGroup>,
    /// The lookup scope of each of `groups`.
    scopes: Vec<LookupScope>,
    /// For each binary, the position in `groups` of the first group that loads it.
    group_of: IndexVec<BinaryId, usize>,
    /// The global scope: the binaries loaded at startup, and then those of each `RTLD_GLOBAL` plugin.
    pub(super) global: IndexSet<BinaryId>,
    /// The binaries in the order in which their constructors run.
    pub(crate) constructors: IndexSet<BinaryId>,
}

impl LoadOrder {
    pub(super) fn new(dependencies: IndexVec<BinaryId, Vec<BinaryId>>, groups: Vec<LoadGroup>) -> Self {
        let mut this = Self { group_of: index_vec![0; dependencies.len()], dependencies, ..Self::default() };
        for group in groups {
            this.add_group(group);
        }
        this
    }

    fn add_group(&mut self, group: LoadGroup) {
        let members = reached(group.roots.iter().copied(), |user| self.dependencies[user].iter().copied());
        // Since 2.35, glibc sorts constructors depth first, starting from the binary that was loaded last. The root's
        // constructors run at the end.
        let (mut visited, mut stack) = (IndexSet::default(), Vec::new());
        if let Some(&root) = members.first() {
            visited.insert(root);
            stack.push((root, Vec::from_iter(members.iter().copied())));
        }
        while let Some((binary, pending)) = stack.last_mut() {
            match pending.pop() {
                Some(next) if !self.constructors.contains(&next) && visited.insert(next) => {
                    stack.push((next, self.dependencies[next].iter().rev().copied().collect()));
                }
                Some(_) => {}
                None => {
                    if self.constructors.insert(*binary) {
                        self.group_of[*binary] = self.groups.len();
                    }
                    stack.pop();
                }
            }
        }
        let global_len = self.global.len();
        if group.is_global {
            self.global.extend(&members);
        }
        self.scopes.push(LookupScope { global_len, local: members });
        self.groups.push(group);
    }

    /// Returns the position of `binary` in the lookup scope of `user`, or `None` if it is not in that scope.
    pub(crate) fn rank(&self, user: BinaryId, binary: BinaryId) -> Option<usize> {
        let LookupScope { global_len, local } = &self.scopes[self.group_of[user]];
        match self.global.get_index_of(&binary) {
            Some(rank) if rank < *global_len => Some(rank),
            _ => Some(global_len + local.get_index_of(&binary)?),
        }
    }

    /// Returns the binary whose definition `user` binds to: the first of `definers` in its lookup scope that
    /// `is_candidate` accepts. `definers` must be sorted.
    pub(crate) fn first_definer(
        &self,
        user: BinaryId,
        definers: &[BinaryId],
        is_candidate: impl Fn(BinaryId) -> bool,
    ) -> Option<BinaryId> {
        if definers.len() < MANY_DEFINERS {
            let ranked = definers.iter().filter_map(|&definer| Some((self.rank(user, definer)?, definer)));
            return ranked.filter(|&(_, definer)| is_candidate(definer)).min().map(|(_, definer)| definer);
        }
        let LookupScope { global_len, local } = &self.scopes[self.group_of[user]];
        let mut scope = self.global.iter().take(*global_len).chain(local).copied();
        scope.find(|binary| definers.binary_search(binary).is_ok() && is_candidate(*binary))
    }

    /// Returns the first binary of the process, which is usually the program.
    pub(crate) fn root(&self) -> Option<BinaryId> {
        self.groups.first()?.roots.first().copied()
    }

    pub(crate) fn is_direct_dependency(&self, user: BinaryId, library: BinaryId) -> bool {
        self.dependencies[user].contains(&library)
    }

    pub(super) fn is_loaded_at_startup(&self, binary: BinaryId) -> bool {
        self.group_of[binary] == 0
    }

    /// Whether `later` is loaded by a `dlopen` that comes after the constructors of `earlier` have run.
    pub(crate) fn is_opened_after(&self, later: BinaryId, earlier: BinaryId) -> bool {
        self.group_of[later] > self.group_of[earlier]
    }

    /// Adds one binary as the only root, with the present roots as its dependencies.
    pub(crate) fn with_new_root(&self) -> Self {
        let mut dependencies = self.dependencies.clone();
        let root = dependencies.push(self.groups.first().map(|startup| startup.roots.clone()).unwrap_or_default());
        Self::new(dependencies, vec![LoadGroup { roots: vec![root], is_global: true }])
    }

    /// Makes `library` the root's first DT_NEEDED entry. Returns `None` if it cannot be moved there.
    pub(crate) fn with_first_needed(&self, library: BinaryId) -> Option<Self> {
        let root = self.root()?;
        if root == library || self.follows_global_plugin(library) {
            return None;
        }
        let mut dependencies = self.dependencies.clone();
        dependencies[root].insert(0, library);
        Some(Self::new(dependencies, self.groups.clone()))
    }

    /// Opens `library` before all plugins. Returns `None` if it cannot be moved there.
    pub(crate) fn with_first_opened(&self, library: BinaryId) -> Option<Self> {
        if self.is_loaded_at_startup(library) || self.follows_global_plugin(library) {
            return None;
        }
        let mut groups = self.groups.clone();
        groups.insert(1, LoadGroup { roots: vec![library], is_global: false });
        Some(Self::new(self.dependencies.clone(), groups))
    }

    /// A library that is loaded after an `RTLD_GLOBAL` plugin may use its symbols, and so cannot be loaded earlier.
    fn follows_global_plugin(&self, library: BinaryId) -> bool {
        self.groups.iter().take(self.group_of[library]).skip(1).any(|group| group.is_global)
    }
}
