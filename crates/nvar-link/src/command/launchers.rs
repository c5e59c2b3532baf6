//! Skips the launchers in front of a command, such as `env` and `ccache`, and records the environment that they set.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::archive::base_name;
use nvar_input::{System, as_path};

use super::wrappers::Wrapper;

/// The variables that change what a compiler driver runs.
const DRIVER_VARIABLES: [&str; 4] = ["PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"];

/// The changes that a command's launchers make to nvar's own environment.
#[derive(Clone, Default)]
pub(crate) struct Environment {
    is_cleared: bool,
    /// The new value of each variable, or `None` if it is unset.
    changes: HashMap<BString, Option<BString>>,
}

impl Environment {
    pub(crate) fn get(&self, system: &dyn System, name: &str) -> Option<BString> {
        match self.changes.get(name.as_bytes()) {
            Some(value) => value.clone(),
            None if self.is_cleared => None,
            None => system.variable(name).map(|value| value.into_encoded_bytes().into()),
        }
    }

    /// Returns the variables to set and unset, so that a probe of the driver sees what the real command would.
    pub(crate) fn variables(&self, system: &dyn System) -> Vec<(BString, Option<BString>)> {
        let cleared = DRIVER_VARIABLES.into_iter().map(|name| (name.into(), self.get(system, name)));
        cleared.chain(self.changes.clone()).collect()
    }

    /// Returns the files that a shell could run for this name, in the order of `PATH`.
    pub(crate) fn programs(&self, system: &dyn System, name: &[u8]) -> Vec<PathBuf> {
        let mut programs = if name.contains(&b'/') {
            vec![as_path(name).to_owned()]
        } else {
            self.directories(system, "PATH").iter().map(|directory| directory.join(as_path(name))).collect()
        };
        programs.retain(|program| system.identity(program).is_ok());
        programs
    }

    /// Returns the directories in a variable such as `PATH`.
    pub(crate) fn directories(&self, system: &dyn System, name: &str) -> Vec<PathBuf> {
        let list = self.get(system, name).unwrap_or_default();
        list.split_str(":")
            .filter(|directory| !directory.is_empty())
            .map(|directory| as_path(directory).into())
            .collect()
    }
}

/// Returns the position of the first argument that does not belong to a launcher. An unknown option of a launcher counts
/// as that argument, so nothing after it is guessed.
pub(super) fn skip(args: &[BString]) -> (usize, Environment) {
    let mut environment = Environment::default();
    let mut launcher: &[u8] = b"";
    let mut position = 0;
    while let Some(arg) = args.get(position) {
        let next = args.get(position + 1).map(|arg| arg.as_slice());
        let mut set = |name: &[u8], value: Option<&[u8]>| {
            environment.changes.insert(name.into(), value.map(Into::into));
        };
        match (launcher, arg.as_slice(), next) {
            (b"cmake", b"-E", Some(b"env")) => (launcher, position) = (b"env", position + 1),
            (b"cmake", b"-E", Some(b"time")) => (launcher, position) = (b"", position + 1),
            (b"nvar", b"run", _) | (b"ctest", b"--launch", _) => {
                let Some(own) = args[position..].iter().position(|arg| arg == "--") else { break };
                (launcher, position) = (b"", position + own);
            }
            (b"env", b"-u" | b"--unset", Some(name)) => {
                set(name, None);
                position += 1;
            }
            (b"env", option, _) if option.starts_with(b"--unset=") => set(&option[b"--unset=".len()..], None),
            (b"env", b"-" | b"-i" | b"--ignore-environment", _) => {
                environment = Environment { is_cleared: true, ..Environment::default() }
            }
            (b"nice", b"-n", _) | (b"time", b"-f", _) => position += 1,
            (b"time", b"-p" | b"-v", _) | (b"env" | b"nice" | b"time", b"--", _) => {}
            (_, arg, _) => match (assignment(arg), base_name(arg)) {
                (Some((name, value)), _) => set(name, Some(value)),
                (
                    _,
                    name @ (b"env" | b"nice" | b"nohup" | b"time" | b"ccache" | b"sccache" | b"buildcache" | b"distcc"
                    | b"icecc"),
                ) => launcher = name,
                // Makefiles run libtool through their shell.
                _ if is_shell(arg) && next.is_some_and(|next| Wrapper::named_by(next).is_some()) => {}
                (_, b"exec") => {}
                (_, name @ b"cmake")
                    if next == Some(b"-E")
                        && args.get(position + 2).is_some_and(|arg| arg == "env" || arg == "time") =>
                {
                    launcher = name
                }
                // A downloaded nvar may keep its version or its architecture in its name.
                (_, name) if name.starts_with(b"nvar") && next == Some(b"run") => launcher = b"nvar",
                (_, name @ b"ctest") if next == Some(b"--launch") => launcher = name,
                _ => break,
            },
        }
        position += 1;
    }
    (position.min(args.len()), environment)
}

pub(super) fn is_shell(program: &[u8]) -> bool {
    matches!(base_name(program), b"sh" | b"bash" | b"dash")
}

fn assignment(arg: &[u8]) -> Option<(&[u8], &[u8])> {
    arg.split_once_str("=").filter(|(name, _)| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}
