//! Parses as much shell syntax as build tools write: quoted arguments, lists of commands, subshells, `cd`, `sh -c`, the
//! redirection of standard output, and an `if` that compares two strings. Nothing is run, so whatever else only a shell
//! could tell makes a command uncertain.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::archive::base_name;
use nvar_input::{Patterns, as_path, path_bytes};

/// The longest path, as in Linux.
pub(crate) const MAX_PATH: usize = 4096;
const MAX_COMMANDS: usize = 10_000;
/// How deep subshells and `sh -c` may nest.
const MAX_DEPTH: usize = 16;
const KEYWORDS: &str = "if then elif else fi case esac for while until do done { } !";

/// One simple command of a shell line.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ShellCommand {
    pub directory: PathBuf,
    pub args: Vec<BString>,
    /// The file that `>` or `>>` sends standard output to, and whether it is `>>`.
    pub(crate) redirection: Option<(BString, bool)>,
    /// Whether the arguments and the directory are certain, and the command runs unless an earlier one fails.
    pub is_literal: bool,
}

/// What a shell would find while it expands a line. `None` leaves the command uncertain.
pub(crate) trait Surroundings {
    fn variable(&self, _name: &str) -> Option<BString> {
        None
    }

    /// Returns the text for `$(cat FILE)`.
    fn text_of(&self, _file: &Path) -> Option<BString> {
        None
    }

    /// Returns the sorted names that a `*` in this directory may match.
    fn names_in(&self, _directory: &Path) -> Option<Vec<BString>> {
        None
    }
}

impl Surroundings for () {}

/// Splits a shell line that starts in `directory` into its commands, following each `cd`.
pub fn commands_in(line: &[u8], directory: &Path) -> Vec<ShellCommand> {
    commands_with(line, directory, &())
}

/// Like `commands_in`, but expands the variables, files and patterns that `surroundings` knows.
pub(crate) fn commands_with(line: &[u8], directory: &Path, surroundings: &dyn Surroundings) -> Vec<ShellCommand> {
    let mut shell = Shell { surroundings, commands: Vec::new(), changed: HashSet::new() };
    shell.run(line, State { directory: directory.to_owned(), is_certain: true }, 0);
    shell.commands
}

/// What a subshell restores when it ends.
#[derive(Clone)]
struct State {
    directory: PathBuf,
    /// Whether the directory is known.
    is_certain: bool,
}

struct Shell<'a> {
    surroundings: &'a dyn Surroundings,
    commands: Vec<ShellCommand>,
    /// The variables and the names of the files that the line itself has set so far.
    changed: HashSet<BString>,
}

impl Shell<'_> {
    fn run(&mut self, mut line: &[u8], mut state: State, depth: usize) {
        // `untracked` counts the subshells beyond `MAX_DEPTH`.
        let (mut compounds, mut untracked) = (Compounds::default(), 0usize);
        let (mut outer, mut follows_failure) = (Vec::new(), false);
        while !line.is_empty() && self.commands.len() < MAX_COMMANDS {
            let (text, separator, rest) = next_command(line);
            line = rest;
            let (mut args, redirection, is_literal) = self.expand(text, &state.directory);
            let keywords = args.iter().take_while(|arg| KEYWORDS.split(' ').any(|keyword| keyword == *arg)).count();
            // What follows `for` or `case` is no command.
            let is_header = args[..keywords].iter().any(|keyword| keyword == "for" || keyword == "case");
            let is_whole_condition = is_literal && !follows_failure && matches!(separator, b";" | b"\n");
            for (position, keyword) in args[..keywords].iter().enumerate() {
                compounds.read(keyword, comparison(&args[position + 1..]).filter(|_| is_whole_condition));
            }
            args.drain(..if is_header { args.len() } else { keywords });
            let runs = compounds.runs();
            let is_literal =
                is_literal && state.is_certain && runs == Runs::Always && untracked == 0 && !follows_failure;
            if runs != Runs::Never {
                let directory = state.directory.clone();
                self.add(ShellCommand { directory, args, redirection, is_literal }, &mut state, depth);
            }
            match separator {
                b"(" if outer.len() + depth < MAX_DEPTH => {
                    outer.push(state.clone());
                    state.is_certain &= !follows_failure;
                }
                b"(" => untracked += 1,
                b")" if untracked > 0 => untracked -= 1,
                b")" => state = outer.pop().unwrap_or(state),
                _ => {}
            }
            follows_failure = separator == b"||";
        }
    }

    fn add(&mut self, command: ShellCommand, state: &mut State, depth: usize) {
        let assigned = command.args.iter().filter_map(|arg| Some(arg.split_once_str("=")?.0));
        if command.args.iter().all(|arg| arg.contains(&b'=') || arg == "export") {
            self.changed.extend(assigned.map(BString::from));
        }
        self.changed.extend(command.redirection.iter().map(|(file, _)| base_name(file).into()));
        match &command.args[..] {
            [] => {}
            [cd, to]
                if cd == "cd" && command.is_literal && path_bytes(&state.directory).len() + to.len() < MAX_PATH =>
            {
                state.directory.push(as_path(to))
            }
            [cd, ..] if cd == "cd" => state.is_certain = false,
            [.., shell, option, script]
                if matches!(base_name(shell), b"sh" | b"bash") && option == "-c" && depth < MAX_DEPTH =>
            {
                self.run(script, State { is_certain: command.is_literal, ..state.clone() }, depth + 1)
            }
            _ => self.commands.push(command),
        }
    }

    /// Returns the arguments and the redirection of one command, and whether they are certain.
    fn expand(&self, text: &[u8], directory: &Path) -> (Vec<BString>, Option<(BString, bool)>, bool) {
        let (mut expanded, mut redirections) = (Vec::new(), Vec::new());
        let (mut is_literal, mut has_pattern) = (true, false);
        for piece in Pieces::of(text) {
            let is_redirection = matches!(piece, Piece::Plain([b'>' | b'<', ..]));
            if is_redirection && redirections.is_empty() && matches!(expanded[..], [.., b' ', b'0'..=b'9']) {
                redirections.extend(expanded.pop());
            }
            let text = if is_redirection || !redirections.is_empty() { &mut redirections } else { &mut expanded };
            match piece {
                Piece::Substitution { written, is_quoted } => match self.value_of(written, directory) {
                    Some(value) => text.extend(escaped(&value, is_quoted)),
                    None => {
                        is_literal = false;
                        text.extend(written.iter().filter(|byte| !b"\"'\\ ".contains(byte)));
                    }
                },
                Piece::Plain(written) | Piece::Quoted(written) => {
                    has_pattern |= matches!(piece, Piece::Plain(b"*"));
                    text.extend_from_slice(written);
                }
            }
        }
        let args = shlex::bytes::split(&expanded);
        is_literal &= args.is_some();
        let at_spaces =
            || expanded.split(u8::is_ascii_whitespace).filter(|arg| !arg.is_empty()).map(Vec::from).collect();
        let mut args = Vec::from_iter(args.unwrap_or_else(at_spaces).into_iter().map(BString::from));
        if has_pattern {
            match args.iter().map(|arg| self.matches_of(arg, directory)).collect::<Option<Vec<_>>>() {
                Some(matches) => args = matches.concat(),
                None => is_literal = false,
            }
        }
        (args, standard_output(&redirections), is_literal)
    }

    /// Returns the value of `$NAME`, `${NAME}`, `$(pwd)` or `$(cat FILE)`, or of one of the last two in backquotes.
    fn value_of(&self, written: &[u8], directory: &Path) -> Option<BString> {
        let name = match written {
            [b'$', b'(', command @ .., b')'] | [b'`', command @ .., b'`'] => {
                return match &shlex::bytes::split(command).filter(|_| command.find_byteset(b"$`*|;&<>").is_none())?[..]
                {
                    [pwd] if pwd == b"pwd" => Some(path_bytes(directory).into()),
                    [cat, file] if cat == b"cat" && !self.changed.contains(base_name(file)) => {
                        Some(self.surroundings.text_of(&directory.join(as_path(file)))?.trim_ascii_end().into())
                    }
                    _ => None,
                };
            }
            [b'$', b'{', name @ .., b'}'] | [b'$', name @ ..] => name,
            _ => return None,
        };
        match name {
            _ if self.changed.contains(name) || !name.iter().all(is_in_name) => None,
            b"PWD" => Some(path_bytes(directory).into()),
            _ => self.surroundings.variable(name.to_str().ok()?),
        }
    }

    /// Expands `*` in the last part of a path. As in a shell, a pattern that matches nothing stays as it is.
    fn matches_of(&self, arg: &BString, directory: &Path) -> Option<Vec<BString>> {
        let (parent, pattern) = arg.split_at(arg.len() - base_name(arg).len());
        if arg.starts_with(b"-") || !arg.contains(&b'*') {
            return Some(vec![arg.clone()]);
        } else if parent.contains(&b'*') || pattern.find_byteset(b"?[").is_some() {
            return None;
        }
        let patterns = Patterns::from_iter([pattern]);
        let names = self.surroundings.names_in(&directory.join(as_path(parent)))?;
        let names =
            names.iter().filter(|name| patterns.matches(name) && (pattern[0] == b'.' || !name.starts_with(b".")));
        let paths = Vec::from_iter(names.map(|name| BString::from([parent, name].concat())));
        Some(if paths.is_empty() { vec![arg.clone()] } else { paths })
    }
}

/// Whether the commands of a branch run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Runs {
    Always,
    Perhaps,
    Never,
}

/// The `if`, `case`, `for` and `while` that are open. Each has whether it is reached, and whether its current branch and
/// its later branches then run.
#[derive(Default)]
struct Compounds(Vec<[Runs; 3]>);

impl Compounds {
    fn runs(&self) -> Runs {
        self.0.last().map_or(Runs::Always, |&[outer, current, _]| outer.max(current))
    }

    /// `condition` is the result of the command after the keyword, if that is known.
    fn read(&mut self, keyword: &[u8], condition: Option<bool>) {
        let outer = self.runs();
        match (keyword, condition, self.0.last_mut()) {
            (b"if", Some(true), _) => self.0.push([outer, Runs::Always, Runs::Never]),
            (b"if", Some(false), _) => self.0.push([outer, Runs::Never, Runs::Always]),
            (b"if" | b"case" | b"for" | b"while" | b"until", ..) => self.0.push([outer, Runs::Perhaps, Runs::Perhaps]),
            (b"elif", _, Some([_, current, later])) => {
                (*current, *later) = (Runs::Perhaps.max(*later), Runs::Perhaps.max(*later))
            }
            (b"else", _, Some([_, current, later])) => *current = *later,
            (b"fi" | b"esac" | b"done", ..) => drop(self.0.pop()),
            _ => {}
        }
    }
}

/// Evaluates `[ A = B ]` or `[ A != B ]`, with which a Makefile tests its own variables.
fn comparison(args: &[BString]) -> Option<bool> {
    let [open, left, operator, right, close] = args else { return None };
    let is_test = open == "[" && close == "]" && matches!(&operator[..], b"=" | b"==" | b"!=");
    is_test.then_some((left == right) == (operator != "!="))
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Escapes a value, so that the shell's syntax reads it back. Outside quotes, its white space separates arguments.
fn escaped(value: &[u8], is_quoted: bool) -> impl Iterator<Item = u8> {
    let is_special = move |byte| if is_quoted { b"\"\\$`".contains(&byte) } else { b"\"\\'#".contains(&byte) };
    value.iter().flat_map(move |&byte| is_special(byte).then_some(b'\\').into_iter().chain([byte]))
}

/// Finds `>FILE` or `>>FILE` among the redirections of a command.
fn standard_output(redirections: &[u8]) -> Option<(BString, bool)> {
    let words = shlex::bytes::split(redirections)?;
    words.iter().enumerate().find_map(|(position, word)| {
        let rest = word.strip_prefix(b"1").unwrap_or(word).strip_prefix(b">")?;
        let (file, appends) = rest.strip_prefix(b">").map_or((rest, false), |file| (file, true));
        let file = if file.is_empty() { words.get(position + 1)? } else { file };
        (!file.starts_with(b"&")).then(|| (file.into(), appends))
    })
}

/// Splits a line into its first command, the separator after that, and the rest.
fn next_command(line: &[u8]) -> (&[u8], &[u8], &[u8]) {
    let mut pieces = Pieces::of(line);
    while let Some(piece) = pieces.next() {
        let (end, rest) = (line.len() - pieces.rest.len() - 1, pieces.rest);
        match piece {
            Piece::Plain(b"&") if line[..end].ends_with(b">") => {}
            Piece::Plain(b"#") if line[..end].last().is_none_or(u8::is_ascii_whitespace) => {
                return (&line[..end], b"\n", rest.split_once_str("\n").map_or(&[], |(_, after)| after));
            }
            Piece::Plain(b"|") if let Some(rest) = rest.strip_prefix(b"|") => return (&line[..end], b"||", rest),
            Piece::Plain(separator @ (b"&" | b"|" | b";" | b"\n" | b"(" | b")")) => {
                return (&line[..end], separator, rest);
            }
            _ => {}
        }
    }
    (line, b"", b"")
}

/// A part of a shell line.
#[derive(Clone, Copy)]
enum Piece<'a> {
    /// Text outside quotes. A character that may have a meaning is a piece of its own.
    Plain(&'a [u8]),
    /// A quote, text inside quotes, or an escaped character.
    Quoted(&'a [u8]),
    Substitution {
        written: &'a [u8],
        is_quoted: bool,
    },
}

/// An iterator over the pieces of a line.
struct Pieces<'a> {
    rest: &'a [u8],
    is_in_double_quotes: bool,
}

impl<'a> Pieces<'a> {
    fn of(text: &'a [u8]) -> Self {
        Self { rest: text, is_in_double_quotes: false }
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    fn next(&mut self) -> Option<Piece<'a>> {
        const SPECIAL: &[u8] = b"\\'\"`$&|;\n()<>#*";
        let (text, is_quoted) = (self.rest, self.is_in_double_quotes);
        let up_to = |close| text[1..].find_byte(close).map_or(text.len(), |position| position + 2);
        let length = match text {
            [] => return None,
            [b'\\', ..] => text.len().min(2),
            [b'\'', ..] if !is_quoted => up_to(b'\''),
            [b'`', ..] => up_to(b'`'),
            [b'$', b'{', ..] => up_to(b'}'),
            [b'$', b'(', ..] => {
                let mut open = 0usize;
                let closes = |&byte: &u8| {
                    open = open + usize::from(byte == b'(') - usize::from(byte == b')');
                    open == 0
                };
                text[1..].iter().position(closes).map_or(text.len(), |position| position + 2)
            }
            [b'$', name @ ..] => 1 + name.iter().take_while(|byte| is_in_name(byte)).count(),
            _ => text.find_byteset(SPECIAL).unwrap_or(text.len()).max(1),
        };
        let written;
        (written, self.rest) = text.split_at(length);
        self.is_in_double_quotes ^= written == b"\"";
        Some(match written {
            [b'$' | b'`', ..] => Piece::Substitution { written, is_quoted },
            [b'\\' | b'\'' | b'"', ..] => Piece::Quoted(written),
            _ if is_quoted => Piece::Quoted(written),
            _ => Piece::Plain(written),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Known;

    impl Surroundings for Known {
        fn variable(&self, name: &str) -> Option<BString> {
            (name == "LIBS").then(|| "-la 'b".into())
        }

        fn text_of(&self, file: &Path) -> Option<BString> {
            (file == "top/list").then(|| "a.o\nb.o\n".into())
        }

        fn names_in(&self, _: &Path) -> Option<Vec<BString>> {
            Some([".hidden.o", "a.c", "a.o", "b.o"].map(BString::from).into())
        }
    }

    /// Shows the commands that are certain.
    fn certain(line: &str, surroundings: &dyn Surroundings) -> String {
        let shown = |each: &ShellCommand| {
            let output = each.redirection.as_ref().map(|(file, _)| format!(" >{file}")).unwrap_or_default();
            format!("{}: {}{output}", each.directory.display(), BString::from(bstr::join(",", &each.args)))
        };
        let commands = commands_with(line.as_bytes(), Path::new("top"), surroundings);
        Vec::from_iter(commands.iter().filter(|command| command.is_literal).map(shown)).join(" | ")
    }

    #[test]
    fn a_line_gives_the_commands_whose_args_are_certain() {
        for (line, expected) in [
            (
                r#": && cd "a b" && ld -rpath "\$ORIGIN" '$x;y' && :"#,
                "top: : | top/a b: ld,-rpath,$ORIGIN,$x;y | top/a b: :",
            ),
            ("ld a.o 2>&1 >log|tee x;ar qc", "top: ld,a.o >log | top: tee,x | top: ar,qc"),
            ("ld $(cat list) && ld `x; y` && ld *.o && ld b.o", "top: ld,b.o"),
            ("cd $HOME && ld a.o", ""),
            ("(cd a && ld a.o) && ld b.o # ld c.o", "top/a: ld,a.o | top: ld,b.o"),
            ("if test -f x; then ld a.o; fi; ld b.o || ld c.o; { ld d.o; }", "top: ld,b.o | top: ld,d.o"),
            (
                r#"if [ "X" = X ] ; then ld a.o; else ld b.o; fi && ld c.o"#,
                "top: [,X,=,X,] | top: ld,a.o | top: ld,c.o",
            ),
            ("if [ X != X ]; then if [ a = a ]; then ld a.o; fi; else ld b.o; fi", "top: ld,b.o"),
            ("if [ a = b ]; then ld a.o; elif x; then ld b.o; else ld c.o; fi", ""),
            ("if [ a = a ] && x; then ld a.o; fi; if [ $A = a ]; then ld b.o; fi; if ! [ a = a ]; then ld c.o; fi", ""),
            ("exec /bin/bash -c 'cd a; ld a.o'; ld \"(b).o\"", "top/a: ld,a.o | top: ld,(b).o"),
        ] {
            assert_eq!(certain(line, &()), expected);
        }
    }

    #[test]
    fn what_is_known_is_expanded_as_a_shell_would() {
        for (line, expected) in [
            ("ld $(cat list) `cat list` -L$PWD", "top: ld,a.o,b.o,a.o,b.o,-Ltop"),
            (r#"ld $LIBS "${LIBS}""#, "top: ld,-la,'b,-la 'b"),
            ("ld x/*.o *.none", "top: ld,x/a.o,x/b.o,*.none"),
            ("LIBS=-lb; ld $LIBS; ld $OTHER; echo c.o >list; ld $(cat list)", "top: LIBS=-lb | top: echo,c.o >list"),
        ] {
            assert_eq!(certain(line, &Known), expected);
        }
    }
}
