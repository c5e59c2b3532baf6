//! Expands the links of libtool into the commands that it would run, before the libraries that they use are built.
//!
//! libtool reads a `.la` file for each of the project's libraries, and writes that file only when it has linked the
//! library. So nvar asks it with a placeholder for each such library, and fills those in as libtool would have.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::IndexSet;
use nvar_input::{FileSystem, as_path, directory_of, has_ending, path_bytes};
use nvar_link::{Command, LibtoolLink};

use crate::budget::Budget;
use crate::overlay::{View, resolve};
use crate::rules::shell::{ShellCommand, commands_in};

/// The subdirectory in which libtool keeps its libraries.
pub(crate) const DIRECTORY: &str = ".libs";

const PLACEHOLDER: &str = "-lnvar-libtool-";

/// The libraries that libtool has linked so far, by the path of their `.la` files.
#[derive(Default)]
pub(crate) struct Libtool(HashMap<PathBuf, Library>);

/// What a `.la` file would say.
struct Library {
    shared: Option<PathBuf>,
    archive: PathBuf,
    /// Whether the library is never installed, but becomes part of the libraries that use it.
    is_convenience: bool,
    /// Its own libraries and theirs, in link order.
    dependencies: Vec<Dependency>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Dependency {
    Libtool(PathBuf),
    /// A `-l` or `-L` option, or another library's path.
    Arg(BString),
}

impl Libtool {
    /// Returns the commands of a link in `directory`, or `None` if libtool does not show them.
    pub(crate) fn expand(
        &mut self,
        link: &LibtoolLink,
        directory: &Path,
        files: &View,
        budget: &Budget,
    ) -> Option<Vec<ShellCommand>> {
        let path = |name: &[u8]| resolve(files, &directory.join(as_path(name)));
        let output = Command::named_output(link.args)?;
        let searched = Vec::from_iter(link.args.iter().filter_map(|arg| arg.strip_prefix(b"-L")).map(path));
        let (mut args, mut used, mut dependencies) = (Vec::new(), Vec::new(), Vec::new());
        for arg in link.args {
            let by_flag = arg.strip_prefix(b"-l").map(|name| [b"lib", name, b".la"].concat());
            let candidates = searched.iter().filter_map(|each| Some(each.join(as_path(by_flag.as_ref()?))));
            let mut candidates = candidates.chain((arg != output && has_ending(arg, &["la"])).then(|| path(arg)));
            if let Some((file, library)) = candidates.find_map(|file| self.0.get_key_value(&file)) {
                args.push(format!("{PLACEHOLDER}{}", used.len()).into());
                used.push(file.clone());
                dependencies.push(Dependency::Libtool(file.clone()));
                dependencies.extend(library.dependencies.iter().cloned());
                budget.spend_on_args(library.dependencies.len()).ok()?;
                continue;
            }
            args.push(arg.clone());
            dependencies.extend(match &arg[..] {
                [b'-', b'L', name @ ..] => Some(Dependency::Arg([b"-L", path_bytes(&path(name))].concat().into())),
                [b'-', b'l', ..] => Some(Dependency::Arg(arg.clone())),
                _ => None,
            });
        }
        let lines = link.script_for(&args, files)?;
        let mut commands = Vec::from_iter(lines.iter().flat_map(|line| commands_in(line, directory)));
        // Debian's libtool leaves the dependencies of a shared library to the linker.
        let script = files.read(&link.program(files)?).ok()?;
        let filler = Filler {
            libraries: &self.0,
            links_all: !script.contains_str("\nlink_all_deplibs=no"),
            is_static: link
                .args
                .iter()
                .any(|arg| matches!(&arg[..], b"-static" | b"-all-static" | b"-static-libtool-libs")),
        };
        for command in &mut commands {
            command.args = filler.fill(&command.args, &used);
        }
        if has_ending(output, &["la"]) {
            // libtool keeps the last of the occurrences of a library.
            let mut dependencies = Vec::from_iter(IndexSet::from_iter(dependencies.into_iter().rev()));
            dependencies.reverse();
            let file = path(output);
            let stem = file.with_file_name(DIRECTORY).join(file.file_name()?);
            let is_shared = commands.iter().any(|command| command.args.iter().any(|arg| arg == "-shared"));
            let library = Library {
                shared: is_shared.then(|| stem.with_extension("so")),
                archive: stem.with_extension("a"),
                is_convenience: !link.args.iter().any(|arg| arg == "-rpath"),
                dependencies,
            };
            self.0.insert(file, library);
        }
        Some(commands)
    }
}

/// Replaces the placeholders of one link.
struct Filler<'a> {
    libraries: &'a HashMap<PathBuf, Library>,
    links_all: bool,
    is_static: bool,
}

impl Filler<'_> {
    fn fill(&self, args: &[BString], used: &[PathBuf]) -> Vec<BString> {
        let makes_library = args.iter().any(|arg| arg == "-shared");
        let (mut filled, mut absorbed) = (Vec::new(), HashSet::new());
        for arg in args {
            let number = arg.strip_prefix(PLACEHOLDER.as_bytes()).and_then(|number| number.to_str().ok()?.parse().ok());
            let Some(file) = number.and_then(|number: usize| used.get(number)) else {
                filled.push(arg.clone());
                continue;
            };
            let own = &self.libraries[file];
            let needs_others = self.links_all || self.shared(own).is_none();
            let others = if needs_others { &own.dependencies[..] } else { &[] };
            for dependency in [&Dependency::Libtool(file.clone())].into_iter().chain(others) {
                let (file, library) = match dependency {
                    Dependency::Libtool(file) => (file, &self.libraries[file]),
                    Dependency::Arg(arg) => {
                        filled.push(arg.clone());
                        continue;
                    }
                };
                let archive = BString::from(path_bytes(&library.archive));
                if let Some(shared) = self.shared(library) {
                    filled.extend(
                        [
                            b"-Xlinker",
                            &b"-rpath"[..],
                            b"-Xlinker",
                            path_bytes(directory_of(shared)),
                            path_bytes(shared),
                        ]
                        .map(BString::from),
                    );
                } else if !makes_library || !library.is_convenience {
                    filled.push(archive);
                } else if self.shared(own).is_none() && absorbed.insert(file.clone()) {
                    filled.extend(["-Wl,--whole-archive".into(), archive, "-Wl,--no-whole-archive".into()]);
                }
            }
        }
        filled
    }

    fn shared<'l>(&self, library: &'l Library) -> Option<&'l PathBuf> {
        library.shared.as_ref().filter(|_| !self.is_static)
    }
}
