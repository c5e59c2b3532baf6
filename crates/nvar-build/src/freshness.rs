//! Decides whether a file that nvar cannot predict, such as an object, is up to date.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_input::{FileSystem, as_path};
use nvar_link::Command;

use crate::budget::Budget;
use crate::rules::shell::ShellCommand;

/// Why an object has to be compiled before it can be checked.
#[derive(Clone, PartialEq)]
pub(crate) enum Outdated {
    Missing,
    OlderThan(PathBuf),
    CommandChanged,
    /// The build compiles it again under the same name, and only one of the results can be on disk.
    CompiledTwice,
}

/// What the build tool has recorded about the command that wrote an output.
#[derive(Clone, Copy)]
pub(crate) enum LastRun {
    /// Only the times of the files can tell. `rules_changed` is the time of the file that has the command, unless that
    /// is among the inputs.
    NotRecorded {
        rules_changed: Option<SystemTime>,
    },
    /// Today's command ran at this time. It may have left an older output alone, because that would not have changed.
    Same(SystemTime),
    Different,
}

impl Default for LastRun {
    fn default() -> Self {
        Self::NotRecorded { rules_changed: None }
    }
}

impl LastRun {
    /// Returns the time at which `output` was last known to be right, if today's command may have written it.
    pub(crate) fn time_of(self, files: &dyn FileSystem, output: &Path) -> Option<SystemTime> {
        let modified = files.modified(output).ok()?;
        match self {
            Self::NotRecorded { rules_changed } => Some(modified).filter(|&modified| Some(modified) >= rules_changed),
            Self::Same(time) => Some(modified.max(time)),
            Self::Different => None,
        }
    }
}

/// Compares objects with their sources. It remembers the time of each header, since most objects share them.
pub(crate) struct Freshness<'a> {
    files: &'a dyn FileSystem,
    times: HashMap<PathBuf, HashMap<BString, Option<SystemTime>>>,
}

impl<'a> Freshness<'a> {
    pub(crate) fn new(files: &'a dyn FileSystem) -> Self {
        Self { files, times: HashMap::new() }
    }

    /// Checks an object against `inputs`, and against the sources and the dependency files of `commands`.
    pub(crate) fn of_object(
        &mut self,
        object: &Path,
        inputs: impl Iterator<Item = PathBuf>,
        commands: &[ShellCommand],
        last_run: LastRun,
        budget: &Budget,
    ) -> Option<Outdated> {
        let Ok(modified) = self.files.modified(object) else { return Some(Outdated::Missing) };
        // Without a record, a changed build.ninja says little about any one object, so that does not count.
        let made = if let LastRun::Same(time) = last_run { modified.max(time) } else { modified };
        let sources = commands.iter().filter(|command| command.args.iter().any(|arg| is_compile_option(arg)));
        let sources =
            sources.flat_map(|each| Command::sources(&each.args).map(|name| each.directory.join(as_path(name))));
        let mut inputs = inputs.chain(sources);
        let newer = inputs.find(|input| self.files.modified(input).is_ok_and(|changed| changed > made));
        let newer = newer.or_else(|| commands.iter().find_map(|each| self.newer_header(object, made, each, budget)));
        newer.map(Outdated::OlderThan).or(matches!(last_run, LastRun::Different).then_some(Outdated::CommandChanged))
    }

    fn newer_header(
        &mut self,
        object: &Path,
        made: SystemTime,
        command: &ShellCommand,
        budget: &Budget,
    ) -> Option<PathBuf> {
        let ShellCommand { directory, args, .. } = command;
        let named =
            args.array_windows().find(|[option, _]| option == "-MF").map(|[_, name]| directory.join(as_path(name)));
        if named.is_none() && !args.iter().any(|arg| arg == "-MD" || arg == "-MMD") {
            return None;
        }
        // Automake renames the file that the compiler writes.
        let of_automake = object.with_file_name(".deps").join(object.file_name()?);
        let usual = [object.with_extension("d"), of_automake.with_extension("Po"), of_automake.with_extension("Plo")];
        let text = named.into_iter().chain(usual).find_map(|path| budget.read(self.files, &path).ok())?;
        let times = self.times.entry(directory.clone()).or_default();
        let is_newer = |name: &BString| {
            let time = || self.files.modified(&directory.join(as_path(name))).ok();
            *times.entry_ref(name.as_bstr()).or_insert_with(time) > Some(made)
        };
        prerequisites(&text).into_iter().find(is_newer).map(|name| directory.join(as_path(&name)))
    }
}

/// Whether this option has a driver write an object and stop.
pub(crate) fn is_compile_option(arg: &[u8]) -> bool {
    matches!(arg, b"-c" | b"--compile" | b"-dc" | b"--device-c" | b"-dw" | b"--device-w")
}

/// Returns the prerequisites of the first rule in a dependency file, as compilers write it for Make.
fn prerequisites(text: &[u8]) -> Vec<BString> {
    let Some((_, list)) = text.split_once_str(": ") else { return Vec::new() };
    let (mut names, mut name, mut bytes) = (Vec::new(), BString::default(), list.iter().copied().peekable());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if let Some(escaped) = bytes.next_if(|next| b" #".contains(next)) => name.push(escaped),
            b'\\' if bytes.next_if_eq(&b'\r').is_some() | bytes.next_if_eq(&b'\n').is_some() => {}
            b'$' => name.push(bytes.next_if_eq(&b'$').unwrap_or(byte)),
            b'\n' => break,
            b' ' | b'\t' | b'\r' => names.push(std::mem::take(&mut name)),
            _ => name.push(byte),
        }
    }
    names.push(name);
    names.retain(|name| !name.is_empty());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_file_gives_the_prerequisites_of_its_first_rule() {
        let text = b"a.o : a.cu \\\n  my\\ dir/b.h \\\r\n c$$.h\n\nb.h:\n";
        assert_eq!(prerequisites(text), ["a.cu", "my dir/b.h", "c$.h"]);
        assert!(prerequisites(b"no rule").is_empty());
    }
}
