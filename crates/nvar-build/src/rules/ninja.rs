//! Reads Ninja's files: variables, rules, build statements, `include` and `subninja`.

use std::path::Path;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;
use nvar_check::shell_line;
use nvar_input::{AtLocation, FileSystem, InputError, Location, as_path};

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
    variables: Bindings,
    /// The variables of each rule. They are evaluated again for each build statement.
    rules: HashMap<BString, Rc<Bindings>>,
}

/// The state of reading one tree's Ninja files.
struct NinjaReader<'a> {
    files: &'a dyn FileSystem,
    top: &'a Path,
    scopes: Vec<Scope>,
    files_read: usize,
    budget: &'a Budget,
    sink: Sink<'a>,
}

/// Passes the build statements of the tree at `top` to `sink`.
pub(crate) fn read(files: &dyn FileSystem, top: &Path, budget: &Budget, sink: Sink) -> Result<(), InputError> {
    NinjaReader { files, top, scopes: vec![Scope::default()], files_read: 0, budget, sink }
        .read_file(Path::new(MANIFEST), 0)
}

impl NinjaReader<'_> {
    fn read_file(&mut self, path: &Path, depth: usize) -> Result<(), InputError> {
        let location = Location::file(self.top.join(path));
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
                b"build" => self.add_build(rest, block).map_err(at_line)?,
                b"pool" | b"default" => {}
                b"include" | b"subninja" => {
                    let name = self.evaluate(rest.trim_ascii(), &Bindings::new()).map_err(at_line)?;
                    let outer = self.scopes.len();
                    if keyword == b"subninja" {
                        self.scopes.push(Scope::default());
                    }
                    self.read_file(as_path(&name), depth + 1)?;
                    self.scopes.truncate(outer);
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
        let innermost = self.scopes.len() - 1;
        &mut self.scopes[innermost]
    }

    fn variable(&self, name: &[u8]) -> BString {
        self.scopes.iter().rev().find_map(|scope| scope.variables.get(name)).cloned().unwrap_or_default()
    }

    fn evaluate(&self, text: &[u8], own: &Bindings) -> Result<BString, &'static str> {
        evaluate(text, self.budget, &mut |name| Ok(own.get(name).cloned().unwrap_or_else(|| self.variable(name))))
    }

    /// Reads `OUTPUTS [| IMPLICIT]: RULE INPUTS [| IMPLICIT] [|| ORDER] [|@ CHECKS]`. `block` holds its own variables.
    fn add_build(&mut self, statement: &[u8], block: Vec<(BString, BString)>) -> Result<(), &'static str> {
        let tokens = tokens(statement);
        let colon = tokens.iter().position(|&token| token == b":").ok_or("the build statement has no colon")?;
        let (name, inputs) = tokens[colon + 1..].split_first().ok_or("the build statement names no rule")?;

        let own = block.into_iter().map(|(name, value)| Ok((name, self.evaluate(&value, &Bindings::new())?)));
        let mut own = own.collect::<Result<Bindings, &str>>()?;
        let paths = |tokens: &[&[u8]], ends: &[&[u8]]| {
            let paths = tokens.iter().take_while(|token| !ends.contains(token)).filter(|token| **token != b"|");
            paths.map(|token| self.evaluate(token, &own)).collect::<Result<Vec<_>, _>>()
        };
        let as_paths = |names: Vec<BString>| names.iter().map(|name| checked_path(name)).collect::<Result<Vec<_>, _>>();
        let (outputs, all_inputs) =
            (as_paths(paths(&tokens[..colon], &[])?)?, as_paths(paths(inputs, &[b"||", b"|@"])?)?);
        if *name == b"phony" {
            return (self.sink)(Rule { outputs, inputs: all_inputs, is_alias: true, ..Rule::default() });
        }
        let rule =
            self.scopes.iter().rev().find_map(|scope| scope.rules.get(*name)).ok_or("its rule is not defined")?;
        let (explicit, written) = (paths(inputs, &[b"|", b"||", b"|@"])?, paths(&tokens[..colon], &[b"|"])?);
        let value =
            |name: &str, own: &Bindings| self.of_build(name.as_bytes(), own, rule, &mut MAX_LOOKUPS_IN_RULE.clone(), 0);
        // Paths are quoted for the shell, except in the name of the response file.
        own.extend(
            [("in", &explicit), ("out", &written)].map(|(name, paths)| (name.into(), bstr::join(" ", paths).into())),
        );
        let response_file = Some(value("rspfile", &own)?).filter(|name| !name.is_empty());
        let lines = bstr::join("\n", explicit.chunks(1).map(shell_line));
        let quoted = [("in", shell_line(&explicit)), ("in_newline", lines.into()), ("out", shell_line(&written))];
        own.extend(quoted.map(|(name, value)| (name.into(), value)));
        let target_directory = own.get(&b"OBJECT_DIR"[..]).map(|name| name.trim_with(|letter| letter == '"'));
        let rule = Rule {
            outputs,
            inputs: all_inputs,
            commands: checked_commands(&value("command", &own)?, self.top)?,
            target_directory: target_directory.map(checked_path).transpose()?,
            is_alias: false,
            is_declared_link: name.contains_str("_LINKER"),
            response_file: response_file
                .map(|name| checked_path(&name))
                .transpose()?
                .zip(Some(value("rspfile_content", &own)?)),
        };
        (self.sink)(rule)
    }

    /// Looks up a variable for a build statement: first in its own bindings, then in its rule, then in the scopes.
    fn of_build(
        &self,
        name: &[u8],
        own: &Bindings,
        rule: &Bindings,
        budget: &mut usize,
        depth: usize,
    ) -> Result<BString, &'static str> {
        if *budget == 0 || depth > MAX_NESTING {
            return Err("its rule's variables form a cycle");
        }
        *budget -= 1;
        match (own.get(name), rule.get(name)) {
            (Some(value), _) => Ok(value.clone()),
            (_, Some(text)) => {
                evaluate(text, self.budget, &mut |name| self.of_build(name, own, rule, budget, depth + 1))
            }
            _ => Ok(self.variable(name)),
        }
    }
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
