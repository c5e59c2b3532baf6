//! The order in which the loader looks through a process's binaries, and that in which it runs their constructors.

use indexmap::IndexSet;
use nvar_input::reached;

/// With so many, it is quicker to walk a scope than to rank them all.
const MANY_DEFINERS: usize = 16;

/// The start of the process, or one `dlopen`.
#[derive(Clone)]
pub(super) struct Opening {
    pub(super) roots: Vec<usize>,
    pub(super) is_global: bool,
}

/// Binaries are given by their positions in the process.
pub struct Order {
    dependencies: Vec<Vec<usize>>,
    openings: Vec<Opening>,
    /// For each opening, where its symbols are looked up: in so many of the global binaries, and then in its own.
    scopes: Vec<(usize, IndexSet<usize>)>,
    /// The scope of the start, and then that of each global plugin.
    pub(super) global: IndexSet<usize>,
    opening_of: Vec<usize>,
    pub constructed: IndexSet<usize>,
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
        let members = reached(opening.roots.iter().copied(), |user| self.dependencies[user].iter().copied());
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
        let earlier = self.global.len();
        self.global.extend(members.iter().filter(|_| opening.is_global));
        self.scopes.push((earlier, members));
    }

    /// Where `user` comes to a binary as it looks up a symbol, if it does.
    pub fn rank(&self, user: usize, binary: usize) -> Option<usize> {
        let (earlier, own) = &self.scopes[self.opening_of[user]];
        self.global
            .get_index_of(&binary)
            .filter(|rank| rank < earlier)
            .or_else(|| Some(earlier + own.get_index_of(&binary)?))
    }

    pub fn root(&self) -> Option<usize> {
        self.openings.first()?.roots.first().copied()
    }

    pub fn needs(&self, user: usize, library: usize) -> bool {
        self.dependencies[user].contains(&library)
    }

    /// 0 for a binary that is there from the start.
    pub fn opening_of(&self, binary: usize) -> usize {
        self.opening_of[binary]
    }

    /// Which of the binaries that define a symbol serves `user`. `definers` is sorted.
    pub fn first(&self, user: usize, definers: &[usize], counts: impl Fn(usize) -> bool) -> Option<usize> {
        if definers.len() < MANY_DEFINERS {
            let ranked = definers.iter().filter_map(|&definer| Some((self.rank(user, definer)?, definer)));
            return ranked.filter(|&(_, definer)| counts(definer)).min().map(|(_, definer)| definer);
        }
        let (earlier, own) = &self.scopes[self.opening_of[user]];
        let mut scope = self.global.iter().take(*earlier).chain(own).copied();
        scope.find(|binary| definers.binary_search(binary).is_ok() && counts(*binary))
    }

    /// With one more binary, which needs the roots of the start and takes their place.
    pub fn with_new_root(&self) -> Self {
        let needed = self.openings.first().map(|start| start.roots.clone()).unwrap_or_default();
        let start = Opening { roots: vec![self.dependencies.len()], is_global: true };
        Self::new([self.dependencies.clone(), vec![needed]].concat(), vec![start])
    }

    /// With a library at the head of those that the first binary needs.
    pub fn with_first_needed(&self, library: usize) -> Option<Self> {
        let root = self.root()?;
        let mut dependencies = self.dependencies.clone();
        dependencies[root].insert(0, library);
        (root != library && self.is_self_sufficient(library)).then(|| Self::new(dependencies, self.openings.clone()))
    }

    /// With a library opened ahead of all plugins.
    pub fn with_first_opened(&self, library: usize) -> Option<Self> {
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
