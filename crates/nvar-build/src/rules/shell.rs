//! Parses as much shell syntax as build tools write: quoted arguments, lists of commands, and `cd`.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_input::{as_path, path_bytes};

/// The longest path, as in Linux.
pub(crate) const MAX_PATH: usize = 4096;
const MAX_COMMANDS: usize = 10_000;

/// One simple command of a shell line.
pub struct ShellCommand {
    pub directory: PathBuf,
    pub args: Vec<BString>,
    /// Whether the arguments and the directory are certain. Otherwise only a running shell could tell them.
    pub is_literal: bool,
}

/// Splits a shell line that starts in `directory` into its commands, following each `cd`.
pub fn commands_in(line: &[u8], directory: &Path) -> Vec<ShellCommand> {
    let (mut directory, mut is_directory_known, mut commands) = (directory.to_owned(), true, Vec::new());
    for (text, is_literal) in split(line) {
        let args = shlex::bytes::split(text);
        let is_literal = is_literal && is_directory_known && args.is_some();
        let args = args.unwrap_or_else(|| {
            text.split(u8::is_ascii_whitespace).filter(|arg| !arg.is_empty()).map(Vec::from).collect()
        });
        match &args[..] {
            [] => {}
            [cd, to] if cd == b"cd" && is_literal && path_bytes(&directory).len() + to.len() < MAX_PATH => {
                directory.push(as_path(to))
            }
            [cd, ..] if cd == b"cd" => is_directory_known = false,
            _ => commands.push(ShellCommand {
                directory: directory.clone(),
                args: args.into_iter().map(Into::into).collect(),
                is_literal,
            }),
        }
    }
    commands
}

/// Returns each command up to its first redirection, and whether it is free of substitutions and glob patterns.
fn split(line: &[u8]) -> Vec<(&[u8], bool)> {
    let mut commands = Vec::new();
    let (mut start, mut end, mut is_literal) = (0, None, true);
    let (mut quote, mut is_escaped) = (None, false);
    for (position, &byte) in line.iter().enumerate() {
        match (quote, byte) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(open), _) if byte == open => quote = None,
            (Some(b'\''), _) => {}
            (_, b'\\') => is_escaped = true,
            (_, b'$' | b'`') | (None, b'*') => is_literal = false,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'>' | b'<') => {
                let has_number = matches!(line[start..position], [.., b' ', b'0'..=b'9']);
                end.get_or_insert(position - usize::from(has_number));
            }
            (None, b'&') if line[..position].ends_with(b">") => {}
            (None, b'&' | b'|' | b';' | b'\n') => {
                let text = &line[start..end.take().unwrap_or(position)];
                if !text.is_empty() {
                    commands.push((text, is_literal));
                }
                (start, is_literal) = (position + 1, true);
                if commands.len() == MAX_COMMANDS {
                    return commands;
                }
            }
            _ => {}
        }
    }
    commands.push((&line[start..end.unwrap_or(line.len())], is_literal));
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_the_commands_whose_args_are_certain() {
        for (line, expected) in [
            (
                r#": && cd "a b" && ld -rpath "\$ORIGIN" '$x;y' && :"#,
                "top: : | top/a b: ld,-rpath,$ORIGIN,$x;y | top/a b: :",
            ),
            ("ld a.o 2>&1 >log|tee x;ar qc", "top: ld,a.o | top: tee,x | top: ar,qc"),
            ("ld $(cat list) && ld `x` && ld *.o && ld b.o", "top: ld,b.o"),
            ("cd $HOME && ld a.o", ""),
        ] {
            let shown = |each: &ShellCommand| {
                format!("{}: {}", each.directory.display(), BString::from(bstr::join(",", &each.args)))
            };
            let mut commands = commands_in(line.as_bytes(), Path::new("top"));
            commands.retain(|command| command.is_literal);
            assert_eq!(Vec::from_iter(commands.iter().map(shown)).join(" | "), expected);
        }
    }
}
