//! Implements the rules by which `ar` finds, adds, replaces and moves members, independently of what a member contains.

use std::collections::VecDeque;

use hashbrown::HashMap;

/// Finds members by name. Names may repeat, and each member is found only once.
pub struct Finder<'name>(HashMap<&'name [u8], VecDeque<usize>>);

impl<'name> Finder<'name> {
    pub fn new(names: impl IntoIterator<Item = &'name [u8]>) -> Self {
        let mut positions: HashMap<_, VecDeque<_>> = HashMap::new();
        for (position, name) in names.into_iter().enumerate() {
            positions.entry(name).or_default().push_back(position);
        }
        Self(positions)
    }

    /// Returns the position of the first member with this name that was not found before, after skipping `skip` of
    /// them.
    pub fn take(&mut self, name: &[u8], skip: usize) -> Option<usize> {
        self.0.get_mut(name)?.remove(skip)
    }
}

/// Where new members are inserted, relative to the position of an existing member.
#[derive(Clone, Copy)]
pub enum Anchor {
    Before(usize),
    After(usize),
    End,
}

/// An archive's member list while it is being edited. Existing members keep their positions until [`Self::finish`].
pub struct MemberList<T> {
    old: Vec<Option<T>>,
    anchor: Option<Anchor>,
    /// The batches of members to insert at the anchor.
    inserted: Vec<Vec<T>>,
}

impl<T> MemberList<T> {
    /// Starts an edit. Without an anchor, replacements stay in place and new members go to the end.
    pub fn new(old: Vec<T>, anchor: Option<Anchor>) -> Self {
        Self { old: old.into_iter().map(Some).collect(), anchor, inserted: Vec::new() }
    }

    pub fn add(&mut self, members: Vec<T>) {
        self.inserted.push(members);
    }

    pub fn remove(&mut self, position: usize) -> Option<T> {
        self.old.get_mut(position)?.take()
    }

    pub fn replace(&mut self, position: usize, member: T) {
        if self.anchor.is_some() {
            self.remove(position);
            self.add(vec![member]);
        } else {
            self.old[position] = Some(member);
        }
    }

    pub fn finish(mut self) -> Vec<T> {
        let split = match self.anchor.unwrap_or(Anchor::End) {
            Anchor::Before(position) => position,
            Anchor::After(position) => {
                // Each batch goes directly after the anchor, and so ahead of the previous batch.
                self.inserted.reverse();
                position + 1
            }
            Anchor::End => self.old.len(),
        };
        let tail = self.old.split_off(split).into_iter().flatten();
        self.old.into_iter().flatten().chain(self.inserted.into_iter().flatten()).chain(tail).collect()
    }
}
