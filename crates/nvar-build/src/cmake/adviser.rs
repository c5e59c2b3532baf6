//! Tries each fix for CMake on a copy of the tree, and offers only those that make the links pass.
//!
//! A fix may uncover the next error, as a library does that needs another. The fixes for those errors are then added to
//! it, for a few rounds, so that the user has to paste only once.

use std::sync::Arc;

use hashbrown::HashSet;
use nvar_check::{BuildSnippet, Code, Finding, Language, Stage};
use nvar_formats::IndexSet;
use nvar_input::reached;

use super::Project;
use super::change::Editor;
use super::snippets::{Proposal, SnippetWriter};
use crate::prediction::{Prediction, StepState};
use crate::step::StepId;

const MAX_ROUNDS: usize = 6;
/// All trials together may check this many steps, and four more for each step of the tree.
const BASE_BUDGET: usize = 4096;
/// Copying this many steps costs about as much as checking one.
const COPIES_PER_CHECK: usize = 1024;
/// So does searching the outputs of this many.
const SEARCHED_PER_CHECK: usize = 64;

/// What identifies an error across trials: the target or the step, the code, and one of the finding's names.
type ErrorKey = (Result<String, StepId>, Code, String);

/// Adds the advice for CMake to the findings of one prediction.
pub(crate) struct Adviser<'a> {
    prediction: &'a Prediction<'a>,
    project: Option<Project<'a>>,
    /// The findings that the tree has as it is.
    known: HashSet<ErrorKey>,
    /// For each step, the steps that read its output.
    users: Vec<Vec<StepId>>,
    budget: usize,
}

/// The result of trying a fix.
enum Trial {
    /// The fix works, perhaps with further lines.
    Passes(Proposal),
    Fails,
    /// The result of these lines cannot be predicted.
    Unknown(Proposal),
}

impl<'a> Adviser<'a> {
    /// `findings` are all those of the prediction.
    pub(crate) fn new(prediction: &'a Prediction<'a>, findings: &[(StepId, Finding)]) -> Self {
        let mut users = vec![Vec::new(); prediction.tree.steps.len()];
        for user in StepId::all(&prediction.tree.steps) {
            prediction.dependencies[user].iter().for_each(|&dependency| users[dependency].push(user));
        }
        Self {
            users,
            prediction,
            project: Project::of(prediction),
            known: findings.iter().flat_map(|(step, finding)| keys(prediction, *step, finding)).collect(),
            budget: BASE_BUDGET + 4 * prediction.tree.steps.len(),
        }
    }

    /// Adds CMake's lines to a finding of a step or of the load of its output, and points it at the target's definition.
    pub(crate) fn advise(&mut self, mut finding: Finding, step: StepId) -> Finding {
        let Some(project) = &self.project else { return finding };
        let mut snippets = IndexSet::default();
        for proposal in SnippetWriter::proposals(project, step, &finding) {
            let trial = Trier { adviser: self, step, wanted_gone: keys(self.prediction, step, &finding), cost: 0 }
                .run(&proposal);
            self.budget = self.budget.saturating_sub(trial.1);
            let (description, lines) = match trial.0 {
                Trial::Passes(Proposal { description, lines, .. }) => (description, lines),
                Trial::Unknown(Proposal { description, lines, .. }) if lines.is_empty() => (description, lines),
                Trial::Unknown(Proposal { description, lines, .. }) => {
                    (format!("{description} (not simulated)"), lines)
                }
                Trial::Fails => continue,
            };
            snippets.insert(BuildSnippet { language: Language::Cmake, description, lines });
        }
        finding.snippets.extend(snippets);
        if let Some((origin, (file, line))) = finding.origin.as_mut().zip(project.definition(step)) {
            (origin.file, origin.line) = (Some(file), line);
        }
        finding
    }
}

/// The trial of one fix.
struct Trier<'t> {
    adviser: &'t Adviser<'t>,
    /// The step that has the finding, and the errors that the fix must remove.
    step: StepId,
    wanted_gone: Vec<ErrorKey>,
    /// How many steps have been checked.
    cost: usize,
}

impl Trier<'_> {
    fn run(mut self, proposal: &Proposal) -> (Trial, usize) {
        let original = self.adviser.prediction;
        let trial = match &self.adviser.project {
            // A simulation that does not show the error cannot show that it is gone.
            Some(project) if self.wanted_gone.iter().any(|key| self.adviser.known.contains(key)) => {
                self.round(original, project, proposal, proposal, 0)
            }
            _ => Trial::Unknown(proposal.clone()),
        };
        (trial, self.cost)
    }

    /// Makes the changes of `new` in the tree of `before`. `all` is the whole fix so far, which includes `new`.
    fn round(&mut self, before: &Prediction, project: &Project, new: &Proposal, all: &Proposal, round: usize) -> Trial {
        let original = self.adviser.prediction;
        let Some(changes) = new.changes.as_ref().filter(|_| self.cost < self.adviser.budget) else {
            return Trial::Unknown(all.clone());
        };
        let mut editor = Editor::new(project, before.tree.clone());
        if changes.iter().try_for_each(|change| editor.apply(change)).is_none() {
            return Trial::Unknown(all.clone());
        }
        let tree = &editor.tree;
        let goals = self.affected_steps(tree);
        let mut after = original.variant(tree, &goals);
        let (findings, _) = after.finish();
        self.cost += after.order.len() + tree.steps.len() / COPIES_PER_CHECK;

        let is_new = |(step, finding): &&(StepId, Finding)| {
            let keys = keys(&after, *step, finding);
            keys.iter()
                .any(|key| self.wanted_gone.contains(key) || finding.is_error() && !self.adviser.known.contains(key))
        };
        let errors = Vec::from_iter(findings.iter().filter(is_new));
        // A further error may need a search of the whole build.
        self.cost += errors.len().min(1) * tree.steps.len() / SEARCHED_PER_CHECK;
        let target = original.tree.steps[self.step].target_name();
        let is_own = |step: StepId| tree.steps[step].target_name() == target;
        if errors.is_empty() {
            let is_undecided = |&step: &StepId| {
                is_own(step) && matches!(after.states[step], StepState::Waiting(_) | StepState::WaitingFor(_))
            };
            let hides_verdict = findings.iter().any(|(step, finding)| is_own(*step) && finding.hides_verdict);
            if hides_verdict || goals.iter().any(is_undecided) {
                return Trial::Unknown(all.clone());
            }
            // The link may have had other errors from the start. It is best if one fix removes them too.
            let fails_link = |(step, finding): &&(StepId, Finding)| {
                is_own(*step) && finding.is_error() && matches!(finding.stage, Stage::DeviceLink | Stage::HostLink)
            };
            let others = Vec::from_iter(findings.iter().filter(fails_link));
            return match self.extend(&after, &others, all, round) {
                Some(passes @ Trial::Passes(_)) => passes,
                _ => Trial::Passes(all.clone()),
            };
        }
        let extended = self.extend(&after, &errors, all, round).unwrap_or(Trial::Fails);
        // Another target whose link could not be reached before may simply have an error of its own.
        let was_reached = |step: StepId| {
            is_own(step) || step.get(&original.states).is_none_or(|state| matches!(state, StepState::Checked(_)))
        };
        let is_enough = round == 0 && !errors.iter().any(|(step, _)| was_reached(*step));
        if is_enough && !matches!(extended, Trial::Passes(_)) { Trial::Passes(all.clone()) } else { extended }
    }

    /// Adds a fix for one of the `errors` that remain after `all`, and tries the whole.
    fn extend(
        &mut self,
        after: &Prediction,
        errors: &[&(StepId, Finding)],
        all: &Proposal,
        round: usize,
    ) -> Option<Trial> {
        errors.first().filter(|_| round < MAX_ROUNDS)?;
        let project = Project::of(after)?;
        let adds_a_line = |proposal: &Proposal| proposal.lines.iter().any(|line| !all.lines.contains(line));
        let next = errors.iter().find_map(|(step, finding)| {
            SnippetWriter::proposals(&project, *step, finding).into_iter().find(adds_a_line)
        })?;
        Some(self.round(after, &project, &next, &all.followed_by(&next), round + 1))
    }

    /// Returns the finding's step and the steps that differ from the original tree's, with all that read their outputs.
    fn affected_steps(&self, tree: &crate::tree::Tree) -> IndexSet<StepId> {
        let original = self.adviser.prediction;
        let users = |step: StepId| step.get(&self.adviser.users).into_iter().flatten().copied();
        let is_changed =
            |&step: &StepId| step.get(&original.tree.steps).is_none_or(|old| !Arc::ptr_eq(old, &tree.steps[step]));
        reached(StepId::all(&tree.steps).filter(is_changed).chain([self.step]), users)
    }
}

fn keys(prediction: &Prediction, step: StepId, finding: &Finding) -> Vec<ErrorKey> {
    let place = prediction.tree.steps[step].target_name().ok_or(step);
    let (code, names) = finding.names();
    let names = if names.is_empty() { vec![String::new()] } else { names };
    names.into_iter().map(|name| (place.clone(), code, name)).collect()
}
