//! Takes a tree's steps in the order of their dependencies, and then loads what they make.

mod needs;
mod report;
mod waves;

use nvar_check::{Checker, Report};

use self::needs::needs;
use self::waves::{Fate, Prediction};
use crate::Tree;
use crate::overlay::absolute;

impl Tree<'_> {
    /// What an earlier build has linked plays no part, unless it is up to date and nvar cannot stand in for it.
    pub fn check(&self, checker: Checker) -> Report {
        let trees = &absolute(self.system, checker.trees);
        let checker = Checker { trees, ..checker };
        let overlay = self.start();
        let needs = needs(&self.steps, &overlay);
        let fates = self.steps.iter().map(|_| Fate::SkippedByDriver).collect();
        let mut prediction = Prediction { tree: self, checker, overlay, needs, fates, order: Vec::new() };
        prediction.take_steps();
        prediction.report()
    }
}
