//! Finds out what kind of build the user has named, reads a `Tree` for each of its configurations, and reports on them all.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_check::{Checker, Code, Count, Facts, Finding, Report, SkipReason, Skipped, Stage, plain_list};
use nvar_input::{AtLocation, FileSystem, InputError, Location, System, conventions};

use crate::budget::Budget;
use crate::cmake::{self, Settings};
use crate::overlay::absolute;
use crate::prediction::undecided;
use crate::reader::TreeReader;
use crate::report::TreeReport;
use crate::rules::{Rule, aquery, command_list, makefiles, ninja};
use crate::tree::Tree;

/// A build whose links can be checked before any has run.
pub struct Build<'a> {
    /// The trees, each with the name of its configuration if the generator has several.
    pub(crate) trees: Vec<(Option<String>, Tree<'a>)>,
    /// The Ninja files of the configurations that were left out, because they have no objects.
    skipped: Vec<PathBuf>,
    list: Option<List>,
}

/// What is known about a build that is a list of commands.
struct List {
    /// The line at which the list breaks off, if it lacks the rest of the build.
    stops_at: Option<u64>,
}

impl<'a> Build<'a> {
    /// Returns the top of the CMake or Meson tree that contains `directory`, if there is one.
    pub fn around(files: &dyn FileSystem, directory: &Path) -> Option<PathBuf> {
        let has = |directory: &Path, name| files.identity(&directory.join(name)).is_ok();
        let is_top = |directory: &&Path| has(directory, cmake::CACHE) || has(directory, "meson-private");
        files.real_path(directory).ok()?.ancestors().find(is_top).map(Path::to_owned)
    }

    /// Reads the build directory `directory`. Without `configurations`, it reads each one that has objects.
    pub fn read(system: &'a dyn System, directory: &Path, configurations: &[String]) -> Result<Self, InputError> {
        let location = Location::file(directory);
        let top = system.list(directory).and_then(|_| system.real_path(directory)).at(&location)?;
        let cmake = Settings::read(system, &top).at(&location)?.map(Arc::new);
        let has = |name| system.identity(&top.join(name)).is_ok();
        let uses_make = has(makefiles::TARGET_LIST)
            && (cmake.as_ref().is_some_and(|cmake| cmake.uses_make()) || !has(ninja::MANIFEST));
        let all = cmake.as_ref().map(|cmake| cmake.configurations()).unwrap_or_default();
        if !uses_make && !has(ninja::MANIFEST) && all.is_empty() {
            let cause = if has(conventions::RECORDS_DIRECTORY) {
                "a SCRAM area, whose links only SCRAM can list; run `scram b -k compile`, and then `scram b -n MAKE_JOB_SERVER_CMD= SCRAM_APPLY_BIGLIB_RULES=no | nvar check --commands -`"
            } else {
                "not the top of a build tree: it has neither build.ninja nor CMake's Makefiles; for another kind of build, use --commands"
            };
            return Err(cause).at(&location);
        }
        let read_tree = |manifest: &Path, own: Option<&String>| {
            let budget = Budget::new();
            let mut reader = TreeReader::new(system, &top, false, &budget);
            // CMake puts the device links of all configurations in a file that each of them includes.
            let is_of_other =
                |directory: &PathBuf| all.iter().any(|name| Some(name) != own && directory.ends_with(name));
            let sink = &mut |rule: Rule| {
                if rule.target_directory.as_ref().is_some_and(is_of_other) { Ok(()) } else { reader.add_rule(rule) }
            };
            if uses_make {
                makefiles::read(system, &top, &budget, sink)?
            } else {
                ninja::read(system, &top, manifest, &budget, sink)?
            }
            let main_file = cmake.as_ref().and_then(|cmake| cmake.top_file()).unwrap_or_else(|| top.join(manifest));
            Ok(Tree { main_file: Some(main_file), cmake: cmake.clone(), ..reader.finish().at(&location)? })
        };
        let known = if all.is_empty() {
            Vec::from_iter(cmake.as_ref().and_then(|cmake| cmake.build_type()))
        } else {
            all.clone()
        };
        let is_named = |name: &String, among: &[String]| among.iter().any(|other| other.eq_ignore_ascii_case(name));
        if let Some(unknown) = configurations.iter().find(|name| !is_named(name, &known)) {
            let known = if known.is_empty() { "none by name".to_owned() } else { plain_list(&known) };
            return Err(format!("this tree has no configuration {unknown}; it has {known}")).at(&location);
        }
        if all.is_empty() {
            return Ok(Self {
                trees: vec![(None, read_tree(Path::new(ninja::MANIFEST), None)?)],
                skipped: Vec::new(),
                list: None,
            });
        }
        let manifest_of = |name: &str| PathBuf::from(format!("build-{name}.ninja"));
        let mut trees = Vec::new();
        for name in all.iter().filter(|name| configurations.is_empty() || is_named(name, configurations)) {
            trees.push((read_tree(&manifest_of(name), Some(name))?, name.clone()));
        }
        // If nothing has been compiled yet, the first configuration stays, so that the report asks for its objects.
        let first = trees.iter().position(|(tree, _)| tree.has_objects).unwrap_or(0);
        let mut this = Self { trees: Vec::new(), skipped: Vec::new(), list: None };
        for (position, (tree, name)) in trees.into_iter().enumerate() {
            if tree.has_objects || position == first || !configurations.is_empty() {
                this.trees.push((Some(name), tree));
            } else {
                this.skipped.push(top.join(manifest_of(&name)));
            }
        }
        Ok(this)
    }

    /// Reads a list of commands that start in the working directory. `file` is where `text` is from, if it is a file.
    pub fn of_commands(system: &'a dyn System, text: &[u8], file: Option<&Path>) -> Result<Self, String> {
        let top = system.real_path(Path::new(".")).map_err(|error| error.to_string())?;
        if text.trim_ascii_start().starts_with(b"{") && text.contains_str("\"actions\"") {
            return Err("this is the JSON form of aquery; leave out --output, so that it prints text".to_owned());
        }
        let budget = Budget::new();
        budget.allow_for(text);
        // `aquery --output=commands` lists Bazel's actions in no particular order, unlike the log of `build --subcommands`.
        let is_ordered = !text.contains_str(" bazel-out/") || text.contains_str("SUBCOMMAND: ");
        let is_aquery = aquery::is_aquery(text);
        let mut reader = TreeReader::new(system, &top, is_ordered && !is_aquery, &budget);
        let stops_at = if is_aquery {
            aquery::read(text, &top, &mut |rule| reader.add_rule(rule))?;
            None
        } else {
            command_list::read(text, &top, &mut |line| reader.add_line(line))?
        };
        let tree = Tree { main_file: file.map(Path::to_owned), ..reader.finish()? };
        Ok(Self { trees: vec![(None, tree)], skipped: Vec::new(), list: Some(List { stops_at }) })
    }

    /// Returns the names of the configurations that are checked, if the generator has several.
    pub fn configurations(&self) -> impl Iterator<Item = &String> {
        self.trees.iter().flat_map(|(name, _)| name)
    }

    pub fn check(&self, checker: Checker) -> Report {
        let searched = &absolute(checker.system, checker.trees);
        let checker = Checker { trees: searched, ..checker };
        let (mut findings, mut totals): (Vec<(Finding, Vec<&str>)>, Vec<_>) = Default::default();
        let mut earlier = HashMap::<_, usize>::new();
        for (name, tree) in &self.trees {
            let TreeReport { findings: own, counts } = tree.check(checker);
            totals.resize(counts.len(), (counts[0].0, 0));
            totals.iter_mut().zip(counts).for_each(|(total, (kind, count))| *total = (kind, total.1 + count));
            // A cause that several configurations share is reported once.
            let mut new = Vec::new();
            for finding in own {
                let key = finding
                    .origin
                    .as_ref()
                    .filter(|_| finding.has_named_subject())
                    .map(|origin| (origin.description.clone(), finding.names()));
                match key.as_ref().and_then(|key| earlier.get(key)) {
                    Some(&position) => findings[position].1.extend(name.as_deref()),
                    None => {
                        new.extend(key.map(|key| (key, findings.len())));
                        findings.push((finding, Vec::from_iter(name.as_deref())));
                    }
                }
            }
            earlier.extend(new);
        }
        let with_configurations = |(mut finding, names): (Finding, Vec<&str>)| {
            match &mut finding.origin {
                _ if names.is_empty() => {}
                Some(origin) => origin.description += &format!(", for {}", plain_list(names)),
                None => finding.notes.push(format!("this concerns the configuration {}", plain_list(names))),
            }
            finding
        };
        let checked = totals[..totals.len() - 1].to_vec();
        let mut findings = Vec::from_iter(findings.into_iter().map(with_configurations));
        if let Some(list) = &self.list {
            list.add_reasons(&mut findings, &checked);
        }
        let mut report = Report::new(findings, checked).with_gpus(checker.launcher.hardware.all_gpus().len());
        report.counts = totals;
        report.files =
            self.trees.iter().take(1).flat_map(|(_, tree)| tree.main_file.iter().chain([&tree.top])).cloned().collect();
        report.skipped =
            self.skipped.iter().map(|path| Skipped { reason: SkipReason::Configuration, path: path.clone() }).collect();
        report
    }
}

impl List {
    /// Adds the reasons why a list without errors may still not pass.
    fn add_reasons(&self, findings: &mut Vec<Finding>, checked: &[(Count, usize)]) {
        let has_link = checked.iter().any(|&(kind, count)| kind != Count::Archives && count > 0);
        if !has_link && let Some(waiting) = findings.iter_mut().find(|each| each.code == Code::UndecidedLink) {
            waiting.notes.push("the list's relative paths must start in the directory in which nvar runs".to_owned());
        }
        if let Some(line) = self.stops_at.filter(|_| !findings.iter().any(Finding::is_error)) {
            let cause = format!("the build stops at line {line}, so the list lacks the commands after it");
            let finding = undecided(cause, Facts::new("incomplete-list"))
                .note("`make -n` stops where one Makefile needs a file that another has yet to write")
                .fix("build that file first; for a CMake tree, use --build instead");
            findings.push(finding);
        } else if findings.is_empty() && !has_link {
            let finding =
                Finding::new(Code::NothingChecked, Stage::Load, "the list has no link".to_owned(), Vec::new())
                    .about(Facts::new("nothing"))
                    .note("`make -n` shows only the commands whose outputs are out of date");
            findings.push(finding);
        }
    }
}
