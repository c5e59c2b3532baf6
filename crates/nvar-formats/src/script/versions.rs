//! Version scripts and dynamic lists: `NAME { global: a; b*; local: *; } PARENT;`

use bstr::BStr;

use super::tokens::Tokens;
use crate::Result;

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
        let name = (first != b"{").then(|| tokens.word(first)).transpose()?;
        if name.is_some() {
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
            b"}" if language.take().is_some() => drop(tokens.accept(";")),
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
