//! Parses single arguments in the option syntax that nvcc and nvlink share.

use bstr::{BString, ByteSlice};
use nvar_input::InputError;

/// A tool's options, each as `long/short`, or as the one name that it has.
pub(super) struct Syntax {
    pub(super) flags: &'static [&'static str],
    pub(super) valued: &'static [&'static str],
}

/// What one argument means to its tool.
#[derive(Clone)]
pub(super) enum Meaning {
    /// A file, or any argument of a host tool, whose options are parsed later.
    File(BString),
    /// An option's short name and its value, which is empty for a flag.
    Option(&'static str, BString),
    Unknown(BString),
    MissingValue(BString),
    UnreadableOptionsFile(InputError),
    /// The tool can read the argument but nvar does not, because it exceeds a limit of nvar's or names a pipe.
    Unread(InputError),
    /// An options file or a list, whose parts follow it.
    Group,
}

impl Syntax {
    pub(super) fn takes_value(&self, arg: &[u8]) -> bool {
        arg.starts_with(b"-") && find(self.valued, arg).is_some()
    }

    /// Parses one option or file, and returns how many arguments it occupies.
    pub(super) fn read(&self, arg: &BString, next: Option<&BString>) -> (Meaning, usize) {
        if !arg.starts_with(b"-") {
            return (Meaning::File(arg.clone()), 1);
        }
        if let Some(name) = find(self.flags, arg) {
            return (Meaning::Option(name, BString::default()), 1);
        }
        if let Some(name) = find(self.valued, arg) {
            return next
                .map_or((Meaning::MissingValue(arg.clone()), 1), |value| (Meaning::Option(name, value.clone()), 2));
        }
        let attached = match arg.as_slice() {
            // `-lineinfo=true` is a flag that was given a value, and not a library.
            _ if arg.split_once_str("=").is_some_and(|(flag, _)| find(self.flags, flag).is_some()) => None,
            [_, b'l' | b'L' | b'D' | b'U' | b'I', ..] | [_, b'O' | b'm' | b't', b'0'..=b'9', ..] => {
                Some(arg.split_at(2))
            }
            _ => None,
        };
        let option = |(option, value): (&[u8], &[u8])| Some(Meaning::Option(find(self.valued, option)?, value.into()));
        let meaning = arg.split_once_str("=").and_then(option).or_else(|| attached.and_then(option));
        (meaning.unwrap_or_else(|| Meaning::Unknown(arg.clone())), 1)
    }
}

/// Returns the short name of the option that `arg` spells.
fn find(lists: &[&'static str], arg: &[u8]) -> Option<&'static str> {
    let mut options =
        lists.iter().flat_map(|list| list.split(' ')).map(|names| names.split_once('/').unwrap_or((names, names)));
    let (_, short) = match arg {
        [b'-', b'-', name @ ..] => options.find(|(long, _)| long.as_bytes() == name),
        _ => options.find(|(_, short)| Some(short.as_bytes()) == arg.get(1..)),
    }?;
    Some(short)
}

/// Whether a list of options has the one with this short name.
pub(super) fn is_among(list: &str, short: &str) -> bool {
    list.split(' ').any(|names| names.rsplit('/').next() == Some(short))
}
