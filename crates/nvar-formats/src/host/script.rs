//! Parses the text files that host linkers read: implicit linker scripts such as `libc.so`, which only name other
//! inputs, and version scripts and dynamic lists.

use bstr::{BStr, ByteSlice};

use crate::{Error, Result};

const OTHER_COMMANDS: &str = "\
    ASSERT ENTRY EXTERN FORCE_COMMON_ALLOCATION FORCE_GROUP_ALLOCATION INCLUDE INHIBIT_COMMON_ALLOCATION INSERT MEMORY \
    PHDRS SECTIONS VERSION";

/// An `INPUT(...)` or `GROUP(...)` command of a linker script.
pub struct StubCommand<'text> {
    pub is_group: bool,
    pub inputs: Vec<ScriptInput<'text>>,
}

/// One input of an `INPUT` or `GROUP` command.
pub struct ScriptInput<'text> {
    /// A path, or `-lNAME`.
    pub name: &'text BStr,
    pub is_as_needed: bool,
}

/// Parses a linker script that only names other inputs. `Error::Damaged` means that the text is not a linker script at
/// all.
pub fn parse_stub(text: &[u8]) -> Result<Vec<StubCommand<'_>>> {
    let mut tokens = Tokens::new(text, b"(){},;");
    let mut commands = Vec::new();
    while let Some(word) = tokens.next() {
        match word {
            b";" => {}
            b"INPUT" | b"GROUP" => {
                commands.push(StubCommand { is_group: word == b"GROUP", inputs: list(&mut tokens)? })
            }
            b"OUTPUT_FORMAT" | b"OUTPUT_ARCH" => {
                list(&mut tokens)?;
            }
            _ if may_start_command(word, tokens.next()) => {
                return Err(Error::unsupported(format!("a linker script with {}", word.as_bstr())));
            }
            _ => return Err(Error::damaged("not an object, an archive, a shared library or a linker script")),
        }
    }
    Ok(commands)
}

fn may_start_command(word: &[u8], next: Option<&[u8]>) -> bool {
    let assigns = [Some(word), next].iter().flatten().any(|token| token.contains(&b'='));
    let is_call = next == Some(b"(") && word.iter().all(|&byte| byte.is_ascii_uppercase() || byte == b'_');
    // GNU ld skips a byte order mark, and the other linkers do not.
    word.starts_with("\u{feff}".as_bytes())
        || word.is_ascii()
            && (assigns || is_call || OTHER_COMMANDS.split(' ').any(|command| command.as_bytes() == word))
}

fn list<'text>(tokens: &mut Tokens<'text>) -> Result<Vec<ScriptInput<'text>>> {
    tokens.expect("(")?;
    let mut inputs = Vec::new();
    let mut depth = 0;
    loop {
        match tokens.required()? {
            b")" if depth == 0 => return Ok(inputs),
            b")" => depth -= 1,
            b"AS_NEEDED" => {
                tokens.expect("(")?;
                depth += 1;
            }
            b"," => {
                return Err(Error::unsupported("a linker script with commas, which each linker reads in its own way"));
            }
            token => inputs.push(ScriptInput { name: tokens.word(token)?, is_as_needed: depth > 0 }),
        }
    }
}

/// One node of a version script or a dynamic list: `NAME { global: a; b*; local: *; } PARENT;`
#[derive(Default)]
pub struct VersionNode<'text> {
    pub name: Option<&'text BStr>,
    pub patterns: Vec<SymbolPattern<'text>>,
}

/// A symbol name or a glob in a version node.
#[derive(Clone, Copy)]
pub struct SymbolPattern<'text> {
    pub text: &'text BStr,
    pub is_local: bool,
    pub has_wildcards: bool,
    /// Whether the pattern is inside `extern "C++"`, and so is matched against demangled names.
    pub is_demangled: bool,
}

/// Parses a version script or a dynamic list.
pub fn parse_versions(text: &[u8]) -> Result<Vec<VersionNode<'_>>> {
    let mut tokens = Tokens::new(text, b"{}:;");
    let mut nodes = Vec::new();
    while let Some(first) = tokens.next() {
        let mut name = None;
        if first != b"{" {
            name = Some(tokens.word(first)?);
            tokens.expect("{")?;
        }
        nodes.push(VersionNode { name, patterns: patterns(&mut tokens)? });
        while !tokens.accept(";") {
            tokens.required().and_then(|parent| tokens.word(parent))?;
        }
    }
    Ok(nodes)
}

fn patterns<'text>(tokens: &mut Tokens<'text>) -> Result<Vec<SymbolPattern<'text>>> {
    let mut patterns = Vec::new();
    let mut is_local = false;
    let mut language = None;
    loop {
        match tokens.required()? {
            b"}" if language.take().is_some() => {
                tokens.accept(";");
            }
            b"}" => return Ok(patterns),
            scope @ (b"global" | b"local") if tokens.accept(":") => is_local = scope == b"local",
            b"extern" if language.is_none() => {
                language = Some(tokens.required()?);
                tokens.expect("{")?;
            }
            token => {
                patterns.push(SymbolPattern {
                    text: tokens.word(token)?,
                    is_local,
                    has_wildcards: !token.starts_with(b"\"") && token.iter().any(|byte| b"*?[".contains(byte)),
                    is_demangled: language.is_some_and(|language| language != b"\"C\""),
                });
                // The last pattern in an `extern` block needs no semicolon.
                if !tokens.accept(";") && language.is_none() {
                    tokens.expect(";")?;
                }
            }
        }
    }
}

/// Splits a script into words, quoted strings (with their quotes) and single punctuation marks.
struct Tokens<'text> {
    rest: &'text [u8],
    marks: &'static [u8],
}

impl<'text> Tokens<'text> {
    fn new(text: &'text [u8], marks: &'static [u8]) -> Self {
        Self { rest: text, marks }
    }

    fn next(&mut self) -> Option<&'text [u8]> {
        self.skip_comments();
        let length = match self.rest {
            [] => return None,
            [b'"', quoted @ ..] => quoted.find_byte(b'"').map_or(self.rest.len(), |end| end + 2),
            [mark, ..] if self.marks.contains(mark) => 1,
            _ => (1..self.rest.len()).find(|&end| self.ends_word(end)).unwrap_or(self.rest.len()),
        };
        let token;
        (token, self.rest) = self.rest.split_at(length);
        Some(token)
    }

    fn required(&mut self) -> Result<&'text [u8]> {
        self.next().ok_or_else(|| Error::truncated("the script"))
    }

    /// Consumes the next token if it equals `token`, and returns whether it did.
    fn accept(&mut self, token: &str) -> bool {
        let before = self.rest;
        let is_next = self.next() == Some(token.as_bytes());
        if !is_next {
            self.rest = before;
        }
        is_next
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.accept(token) {
            Ok(())
        } else {
            Err(Error::unsupported(format!("syntax error in the script: expected `{token}`")))
        }
    }

    fn word(&self, token: &'text [u8]) -> Result<&'text BStr> {
        match token {
            [b'"', text @ .., b'"'] => Ok(text.as_bstr()),
            [mark] if self.marks.contains(mark) => {
                Err(Error::unsupported(format!("syntax error in the script: unexpected `{}`", token.as_bstr())))
            }
            _ => Ok(token.as_bstr()),
        }
    }

    /// Whether a word ends at this offset. `::` does not end one, since it is part of a C++ name.
    fn ends_word(&self, end: usize) -> bool {
        match self.rest[end - 1..] {
            [b':', b':', ..] | [_, b':', b':', ..] => false,
            [_, byte, ..] => byte.is_ascii_whitespace() || self.marks.contains(&byte),
            _ => true,
        }
    }

    fn skip_comments(&mut self) {
        loop {
            self.rest = self.rest.trim_ascii_start();
            let end = match self.rest {
                [b'/', b'*', ..] => "*/",
                [b'#', ..] => "\n",
                _ => return,
            };
            self.rest = self.rest[1..].split_once_str(end).map_or(&[], |(_, rest)| rest);
        }
    }
}
