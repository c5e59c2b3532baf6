//! Takes a tree's steps in the order of their dependencies, and then loads what they make.

mod needs;
mod report;
mod waves;

use nvar_diagnose::{Checker, Report};

use self::needs::needs;
use self::waves::{Fate, Prediction};
use crate::Tree;
use crate::forecast::absolute;

impl Tree<'_> {
    /// What an earlier build has linked plays no part, unless it is up to date and nvar cannot stand in for it.
    pub fn check(&self, checker: Checker) -> Report {
        let trees = &absolute(self.system, checker.trees);
        let checker = Checker { trees, ..checker };
        let forecast = self.start();
        let needs = needs(&self.steps, &forecast);
        let fates = self.steps.iter().map(|_| Fate::Unreached).collect();
        let mut prediction = Prediction { tree: self, checker, forecast, needs, fates, order: Vec::new() };
        prediction.take_steps();
        prediction.report()
    }
}
