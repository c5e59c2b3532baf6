//! Reads Ninja's files: variables, rules, build statements, `include` and `subninja`.
//!
//! As in Ninja, the paths and the own variables of a build statement are expanded where it stands. Its rule's variables
//! are expanded only when all files have been read, and so see the last value of each variable in their scope.

use std::path::Path;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_input::{AtLocation, FileSystem, InputError, Location, as_path};

use super::ninja_history::History;
use super::{Rule, Sink, checked_commands, checked_path};
use crate::budget::Budget;

pub(crate) const MANIFEST: &str = "build.ninja";
const MAX_NESTING: usize = 32;

const MAX_VALUE_SIZE: usize = 64 << 20;
const MAX_FILES: usize = 100_000;
const MAX_LOOKUPS_IN_RULE: usize = 10_000;

/// Variables and their values.
type Bindings = HashMap<BString, BString>;

/// The variables and rules of build.ninja or of a `subninja`, with those of the files that it includes.
#[derive(Default)]
struct Scope {
    parent: Option<usize>,
    variables: Bindings,
    /// The variables of each rule, which are not expanded yet.
    rules: HashMap<BString, Rc<Bindings>>,
}

/// A build statement, with its paths in canonical form.
struct Statement {
    file: Rc<Location>,
    line: usize,
    scope: usize,
    /// The variables of its rule. A `phony` statement has none.
    rule: Option<Rc<Bindings>>,
    is_declared_link: bool,
    own: Bindings,
    /// The explicit outputs, followed by the implicit ones.
    outputs: Vec<BString>,
    explicit_outputs: usize,
    /// The explicit inputs, followed by the implicit ones. The order-only inputs are left out.
    inputs: Vec<BString>,
    explicit_inputs: usize,
}

/// The state of reading one tree's Ninja files.
struct NinjaReader<'a> {
    files: &'a dyn FileSystem,
    top: &'a Path,
    scopes: Vec<Scope>,
    /// The scope of the file that is being read.
    current: usize,
    statements: Vec<Statement>,
    files_read: usize,
    budget: &'a Budget,
}

/// Passes the build statements of `manifest`, in the tree at `top`, to `sink`.
pub(crate) fn read(
    files: &dyn FileSystem,
    top: &Path,
    manifest: &Path,
    budget: &Budget,
    sink: Sink,
) -> Result<(), InputError> {
    let scopes = vec![Scope::default()];
    let mut reader = NinjaReader { files, top, scopes, current: 0, statements: Vec::new(), files_read: 0, budget };
    reader.read_file(manifest, 0)?;
    let mut history = History::read(files, top, as_path(&reader.variable(0, b"builddir")), manifest);
    for statement in std::mem::take(&mut reader.statements) {
        let at_line = |cause: &str| statement.file.error(format!("line {}: {cause}", statement.line));
        reader.rule_of(&statement, &mut history).and_then(&mut *sink).map_err(at_line)?;
    }
    Ok(())
}

impl NinjaReader<'_> {
    fn read_file(&mut self, path: &Path, depth: usize) -> Result<(), InputError> {
        let location = Rc::new(Location::file(self.top.join(path)));
        self.files_read += 1;
        if depth > MAX_NESTING || self.files_read > MAX_FILES {
            return Err(format!("includes nest over {MAX_NESTING} deep, or number over {MAX_FILES}")).at(&location);
        }
        let text = self.budget.read(self.files, &location.file)?;
        let mut lines = logical_lines(&text).peekable();
        while let Some((number, line)) = lines.next() {
            let at_line = |cause: &str| location.error(format!("line {number}: {cause}"));
            let block = std::iter::from_fn(|| lines.next_if(|(_, line)| line.starts_with(b" ")));
            let block = block.map(|(_, line)| binding(&line)).collect::<Option<Vec<_>>>();
            let block = block.ok_or_else(|| at_line("an indented line after this one is not a variable binding"))?;
            let (keyword, rest) = line.split_once_str(" ").unwrap_or((&line, b""));
            match keyword {
                b"rule" => {
                    self.scope().rules.insert(rest.trim_ascii().into(), Rc::new(block.into_iter().collect()));
                }
                b"build" => self.add_build(rest, block, &location, number).map_err(at_line)?,
                b"pool" | b"default" => {}
                b"include" | b"subninja" => {
                    let name = self.evaluate(rest.trim_ascii(), &Bindings::new()).map_err(at_line)?;
                    let outer = self.current;
                    if keyword == b"subninja" {
                        self.current = self.scopes.len();
                        self.scopes.push(Scope { parent: Some(outer), ..Scope::default() });
                    }
                    self.read_file(as_path(&name), depth + 1)?;
                    self.current = outer;
                }
                _ => {
                    let (name, value) = binding(&line).ok_or_else(|| at_line("not a Ninja statement"))?;
                    let value = self.evaluate(&value, &Bindings::new()).map_err(at_line)?;
                    self.scope().variables.insert(name, value);
                }
            }
        }
        Ok(())
    }

    fn scope(&mut self) -> &mut Scope {
        &mut self.scopes[self.current]
    }

    /// Returns a scope, followed by those around it.
    fn scopes_from(&self, scope: usize) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(&self.scopes[scope]), |scope| Some(&self.scopes[scope.parent?]))
    }

    fn variable(&self, scope: usize, name: &[u8]) -> BString {
        self.scopes_from(scope).find_map(|scope| scope.variables.get(name)).cloned().unwrap_or_default()
    }

    fn evaluate(&self, text: &[u8], own: &Bindings) -> Result<BString, &'static str> {
        let lookup = &mut |name: &[u8]| Ok(own.get(name).cloned().unwrap_or_else(|| self.variable(self.current, name)));
        evaluate(text, self.budget, lookup)
    }

    /// Reads `OUTPUTS [| IMPLICIT]: RULE INPUTS [| IMPLICIT] [|| ORDER] [|@ CHECKS]`. `block` holds its own variables.
    fn add_build(
        &mut self,
        statement: &[u8],
        block: Vec<(BString, BString)>,
        file: &Rc<Location>,
        line: usize,
    ) -> Result<(), &'static str> {
        let tokens = tokens(statement);
        let colon = tokens.iter().position(|&token| token == b":").ok_or("the build statement has no colon")?;
        let (name, inputs) = tokens[colon + 1..].split_first().ok_or("the build statement names no rule")?;
        let inputs = inputs.split(|token| matches!(*token, b"||" | b"|@")).next().unwrap_or_default();
        let rule = self.scopes_from(self.current).find_map(|scope| scope.rules.get(*name)).cloned();
        if rule.is_none() && *name != b"phony" {
            return Err("its rule is not defined");
        }

        let own = block.into_iter().map(|(name, value)| Ok((name, self.evaluate(&value, &Bindings::new())?)));
        let own = own.collect::<Result<Bindings, &str>>()?;
        let paths = |tokens: &[&[u8]]| {
            let explicit = tokens.iter().take_while(|token| **token != b"|").count();
            let paths = tokens.iter().filter(|token| **token != b"|");
            let paths = paths.map(|token| self.evaluate(token, &own).map(|path| canonical(&path)));
            Ok::<_, &str>((paths.collect::<Result<Vec<_>, _>>()?, explicit))
        };
        let ((outputs, explicit_outputs), (inputs, explicit_inputs)) = (paths(&tokens[..colon])?, paths(inputs)?);
        self.statements.push(Statement {
            file: Rc::clone(file),
            line,
            scope: self.current,
            rule,
            is_declared_link: name.contains_str("_LINKER"),
            own,
            outputs,
            explicit_outputs,
            inputs,
            explicit_inputs,
        });
        Ok(())
    }

    fn rule_of(&self, statement: &Statement, history: &mut History) -> Result<Rule, &'static str> {
        let as_paths = |names: &[BString]| names.iter().map(|name| checked_path(name)).collect::<Result<Vec<_>, _>>();
        let (outputs, inputs) = (as_paths(&statement.outputs)?, as_paths(&statement.inputs)?);
        let value = |name: &str, quotes| {
            self.of_statement(name.as_bytes(), statement, quotes, &mut MAX_LOOKUPS_IN_RULE.clone(), 0)
        };
        let command = if statement.rule.is_some() { value("command", true)? } else { BString::default() };
        // Meson's links depend on a list of each shared library's symbols, instead of on the library.
        if statement.rule.is_none() || command.contains_str(" --internal symbolextractor ") {
            return Ok(Rule { outputs, inputs, is_alias: true, ..Rule::default() });
        }
        let (response_file, contents) = (value("rspfile", false)?, value("rspfile_content", true)?);
        let first = statement.outputs.first().map_or(&[][..], |output| output);
        let target_directory = statement.own.get(&b"OBJECT_DIR"[..]).map(|name| name.trim_with(|letter| letter == '"'));
        Ok(Rule {
            outputs,
            inputs,
            newest_header: history.newest_header(first),
            last_run: history.last_run(first, &command, &contents),
            commands: checked_commands(&command, self.top)?,
            target_directory: target_directory.map(checked_path).transpose()?,
            is_alias: false,
            is_declared_link: statement.is_declared_link,
            response_file: (!response_file.is_empty())
                .then(|| checked_path(&response_file))
                .transpose()?
                .zip(Some(contents)),
        })
    }

    /// Looks up a variable for a build statement: first in its own bindings, then in its rule, then in the scopes. For a
    /// statement without bindings, Ninja takes those of its scope as its own. `quotes` applies to `$in` and `$out`.
    fn of_statement(
        &self,
        name: &[u8],
        statement: &Statement,
        quotes: bool,
        budget: &mut usize,
        depth: usize,
    ) -> Result<BString, &'static str> {
        if *budget == 0 || depth > MAX_NESTING {
            return Err("its rule's variables form a cycle");
        }
        *budget -= 1;
        let join = |paths: &[BString], separator: &str| {
            Ok(bstr::join(separator, paths.iter().map(|path| if quotes { quoted(path) } else { path.clone() })).into())
        };
        let own = if statement.own.is_empty() { &self.scopes[statement.scope].variables } else { &statement.own };
        match (name, own.get(name), statement.rule.as_ref().and_then(|rule| rule.get(name))) {
            (b"in", ..) => join(&statement.inputs[..statement.explicit_inputs], " "),
            (b"in_newline", ..) => join(&statement.inputs[..statement.explicit_inputs], "\n"),
            (b"out", ..) => join(&statement.outputs[..statement.explicit_outputs], " "),
            (_, Some(value), _) => Ok(value.clone()),
            (_, _, Some(text)) => {
                evaluate(text, self.budget, &mut |name| self.of_statement(name, statement, quotes, budget, depth + 1))
            }
            _ => Ok(self.variable(statement.scope, name)),
        }
    }
}

/// Removes `.`, `NAME/..` and repeated slashes from a path, as Ninja does without looking at the files.
fn canonical(path: &[u8]) -> BString {
    let mut parts = Vec::new();
    for part in path.split_str("/").filter(|part| !matches!(*part, b"" | b".")) {
        if part != b".." || parts.pop_if(|last| *last != b"..").is_none() {
            parts.push(part);
        }
    }
    let root = if path.starts_with(b"/") {
        "/"
    } else if parts.is_empty() {
        "."
    } else {
        ""
    };
    [root.as_bytes(), &bstr::join("/", parts)].concat().into()
}

/// Quotes a path for the shell exactly as Ninja does, since its log has a hash of each command.
fn quoted(path: &BString) -> BString {
    if path.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_+-./".contains(byte)) {
        return path.clone();
    }
    [b"'", &path.replace("'", r"'\''")[..], b"'"].concat().into()
}

/// Returns the lines with their numbers, joined where they end in `$`. Comments and blank lines are left out.
fn logical_lines(text: &[u8]) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let mut lines = (1..).zip(text.lines());
    std::iter::from_fn(move || {
        let (number, first) = lines.find(|(_, line)| !matches!(line.trim_ascii(), [] | [b'#', ..]))?;
        let (mut line, mut last) = (first.to_vec(), first);
        while last.iter().rev().take_while(|&&byte| byte == b'$').count() % 2 == 1 {
            line.pop();
            last = lines.next().map_or(&[][..], |(_, next)| next.trim_ascii_start());
            line.extend_from_slice(last);
        }
        Some((number, line))
    })
}

fn binding(line: &[u8]) -> Option<(BString, BString)> {
    let (name, value) = line.split_once_str("=")?;
    let name = name.trim_ascii();
    name.iter().all(|&byte| is_in_name(byte) || byte == b'.').then(|| (name.into(), value.trim_ascii_start().into()))
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

/// Splits a build statement into unevaluated paths and the separators `:`, `|`, `||` and `|@`.
fn tokens(mut text: &[u8]) -> Vec<&[u8]> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_ascii_start();
        let mut is_escaped = false;
        let ends_path = |&byte: &u8| {
            let is_plain = !is_escaped;
            is_escaped = is_plain && byte == b'$';
            is_plain && b" :|".contains(&byte)
        };
        let length = match text {
            [] => return tokens,
            [b'|', b'|' | b'@', ..] => 2,
            [b'|' | b':', ..] => 1,
            _ => text.iter().position(ends_path).unwrap_or(text.len()),
        };
        tokens.push(&text[..length]);
        text = &text[length..];
    }
}

/// Returns the value of a variable.
type Lookup<'a> = dyn FnMut(&[u8]) -> Result<BString, &'static str> + 'a;

/// Expands the variables and the `$` escapes in `text`.
fn evaluate(mut text: &[u8], budget: &Budget, lookup: &mut Lookup) -> Result<BString, &'static str> {
    budget.spend_on_text(text)?;
    let mut value = BString::default();
    while let Some((before, after)) = text.split_once_str("$") {
        value.extend_from_slice(before);
        let (name, rest) = match after {
            [escaped @ (b'$' | b' ' | b':' | b'^'), rest @ ..] => {
                value.push(if *escaped == b'^' { b'\n' } else { *escaped });
                text = rest;
                continue;
            }
            [b'{', inner @ ..] => inner.split_once_str("}").ok_or("a ${ is not closed")?,
            _ => after.split_at(after.iter().take_while(|&&byte| is_in_name(byte)).count()),
        };
        let piece = lookup(name)?;
        if value.len() + piece.len() > MAX_VALUE_SIZE {
            return Err("a value grows past 64 MiB");
        }
        budget.spend_on_text(&piece)?;
        value.extend_from_slice(&piece);
        text = rest;
    }
    value.extend_from_slice(text);
    Ok(value)
}
