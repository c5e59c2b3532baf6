//! Puts a finding's fixes and its place in the terms of CMake.

mod project;
mod snippets;

use std::path::PathBuf;

use bstr::ByteSlice;
use indexmap::IndexSet;
use nvar_check::Finding;

pub(crate) use self::project::Project;
use crate::step::Step;

impl Project<'_> {
    /// `finding` is one of `step`, or of the load of its output.
    pub(crate) fn advise(&self, mut finding: Finding, step: &Step) -> Finding {
        let Some(target) = step.target_name().map(|name| self.named(name)) else { return finding };
        let adviser = snippets::Adviser { project: self, step, target: &target, finding: &finding };
        let snippets: IndexSet<_> = finding.changes.iter().flat_map(|change| adviser.snippets(change)).collect();
        finding.snippets.extend(snippets);
        if let Some(origin) = &mut finding.origin {
            (origin.file, origin.line) =
                self.definition(step, &target.name).map_or((None, None), |(file, line)| (Some(file), line));
        }
        finding
    }

    /// The build's directories follow those of the sources, unless `add_subdirectory` was told otherwise.
    fn definition(&self, step: &Step, name: &str) -> Option<(PathBuf, Option<u64>)> {
        let directory = step
            .target_directory
            .as_ref()?
            .ancestors()
            .find(|directory| directory.ends_with("CMakeFiles"))?
            .parent()?;
        let file =
            self.tree.sources.as_ref()?.join(directory.strip_prefix(&self.tree.top).ok()?).join("CMakeLists.txt");
        let defines = |line: &[u8]| {
            let mut args = line.fields_with(|letter| letter.is_whitespace() || "()".contains(letter));
            let is_command = |arg: &[u8]| arg.to_ascii_lowercase().contains_str("add_");
            args.next().is_some_and(is_command) && args.next() == Some(name.as_bytes())
        };
        let line = (1..)
            .zip(self.tree.system.read(&file).ok()?.lines())
            .find(|(_, line)| defines(line))
            .map(|(number, _)| number);
        Some((file, line))
    }
}
