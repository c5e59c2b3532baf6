//! The order in which the loader looks through a process's binaries, and that in which it runs their constructors.

use indexmap::IndexSet;

/// The start of the process, or one `dlopen`.
#[derive(Clone)]
pub(super) struct Opening {
    pub(super) roots: Vec<usize>,
    pub(super) is_global: bool,
}

/// Binaries are given by their positions in the process.
pub(crate) struct Order {
    dependencies: Vec<Vec<usize>>,
    openings: Vec<Opening>,
    /// For each opening, the binaries in which its symbols are looked up.
    scopes: Vec<IndexSet<usize>>,
    /// The scope of the start, and then that of each global plugin.
    pub(super) global: IndexSet<usize>,
    opening_of: Vec<usize>,
    pub(crate) constructed: IndexSet<usize>,
}

impl Order {
    pub(super) fn new(dependencies: Vec<Vec<usize>>, openings: Vec<Opening>) -> Self {
        let (scopes, global, constructed) = Default::default();
        let mut this =
            Self { opening_of: vec![0; dependencies.len()], dependencies, openings, scopes, global, constructed };
        (0..this.openings.len()).for_each(|opening| this.open(opening));
        this
    }

    fn open(&mut self, number: usize) {
        let opening = &self.openings[number];
        let mut members: IndexSet<_> = opening.roots.iter().copied().collect();
        let mut next = 0;
        while let Some(&user) = members.get_index(next) {
            members.extend(&self.dependencies[user]);
            next += 1;
        }
        // As glibc has it since 2.35: depth first, from the last that was loaded, and the root at the end.
        let mut visited: IndexSet<_> = members.first().copied().into_iter().collect();
        let mut path: Vec<_> =
            members.first().map(|&root| (root, Vec::from_iter(members.iter().copied()))).into_iter().collect();
        while let Some((binary, pending)) = path.last_mut() {
            match pending.pop() {
                Some(next) if !self.constructed.contains(&next) && visited.insert(next) => {
                    path.push((next, self.dependencies[next].iter().rev().copied().collect()));
                }
                Some(_) => {}
                None => {
                    if self.constructed.insert(*binary) {
                        self.opening_of[*binary] = number;
                    }
                    path.pop();
                }
            }
        }
        self.scopes.push(self.global.iter().chain(&members).copied().collect());
        self.global.extend(members.into_iter().filter(|_| opening.is_global));
    }

    pub(super) fn scope(&self, user: usize) -> &IndexSet<usize> {
        &self.scopes[self.opening_of[user]]
    }

    pub(crate) fn root(&self) -> Option<usize> {
        self.openings.first()?.roots.first().copied()
    }

    pub(crate) fn needs(&self, user: usize, library: usize) -> bool {
        self.dependencies[user].contains(&library)
    }

    /// 0 for a binary that is there from the start.
    pub(crate) fn opening_of(&self, binary: usize) -> usize {
        self.opening_of[binary]
    }

    /// Which of the binaries that define a symbol serves `user`.
    pub(crate) fn first(&self, user: usize, definers: impl IntoIterator<Item = usize>) -> Option<usize> {
        let scope = self.scope(user);
        definers.into_iter().filter_map(|definer| scope.get_index_of(&definer)).min().map(|place| scope[place])
    }

    /// With one more binary, which needs the roots of the start and takes their place.
    pub(crate) fn with_new_root(&self) -> Self {
        let needed = self.openings.first().map(|start| start.roots.clone()).unwrap_or_default();
        let start = Opening { roots: vec![self.dependencies.len()], is_global: true };
        Self::new([self.dependencies.clone(), vec![needed]].concat(), vec![start])
    }

    /// With a library at the head of those that the first binary needs.
    pub(crate) fn with_first_needed(&self, library: usize) -> Option<Self> {
        let root = self.root()?;
        let mut dependencies = self.dependencies.clone();
        dependencies[root].insert(0, library);
        (root != library && self.is_self_sufficient(library)).then(|| Self::new(dependencies, self.openings.clone()))
    }

    /// With a library opened ahead of all plugins.
    pub(crate) fn with_first_opened(&self, library: usize) -> Option<Self> {
        let mut openings = self.openings.clone();
        openings.insert(1, Opening { roots: vec![library], is_global: false });
        let can_move = self.opening_of[library] > 0 && self.is_self_sufficient(library);
        can_move.then(|| Self::new(self.dependencies.clone(), openings))
    }

    /// Otherwise it may owe symbols to a global plugin before it.
    fn is_self_sufficient(&self, library: usize) -> bool {
        !self.openings.iter().take(self.opening_of[library]).skip(1).any(|opening| opening.is_global)
    }
}
