//! The module-level declarations of PTX, and the names that each one uses.

mod tokens;

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;

use self::tokens::{Tokens, is_name};
use super::{DeviceSymbol, DeviceSymbolKind, Linkage, Target};
use crate::{Error, Result};

pub(crate) fn is_ptx(data: &[u8]) -> bool {
    let mut tokens = Tokens(data);
    tokens.next() == Some(b".version") && tokens.nth(1) == Some(b".target")
}

pub(super) fn target(text: &[u8]) -> Result<Target> {
    let name = Tokens(text).nth(3).unwrap_or_default();
    Target::parse(&name.to_str_lossy())
        .ok_or_else(|| Error::unsupported(format!("PTX for unknown target {}", name.as_bstr())))
}

pub(super) fn symbols(text: &[u8]) -> Result<Vec<DeviceSymbol>> {
    if !is_ptx(text) {
        return Err(Error::damaged("PTX does not start with .version and .target"));
    }
    let mut parser = Parser { tokens: Tokens(text), declarations: Vec::new(), positions: HashMap::new() };
    let mut linkage = Linkage::Local;
    while let Some(token) = parser.tokens.next() {
        match token {
            b".visible" | b".weak" | b".common" => linkage = Linkage::Exported,
            b".extern" => linkage = Linkage::Undefined,
            _ => parser.statement(token, std::mem::replace(&mut linkage, Linkage::Local))?,
        }
    }
    Ok(parser.finish())
}

struct Declaration<'text> {
    name: &'text [u8],
    kind: DeviceSymbolKind,
    linkage: Linkage,
    /// Every name in its body: registers, labels and opcodes too.
    names: HashSet<&'text [u8]>,
}

struct Parser<'text> {
    tokens: Tokens<'text>,
    declarations: Vec<Declaration<'text>>,
    positions: HashMap<&'text [u8], usize>,
}

impl<'text> Parser<'text> {
    fn statement(&mut self, first: &[u8], linkage: Linkage) -> Result<()> {
        match first {
            b".entry" => self.function(DeviceSymbolKind::Kernel, linkage),
            b".func" => self.function(DeviceSymbolKind::Function, linkage),
            b".global" | b".const" | b".shared" => self.variables(first == b".shared", linkage),
            b".alias" => self.alias(),
            // The body of a debug section.
            b"{" => self.names_until(b"}").map(drop),
            _ => Ok(()),
        }
    }

    fn function(&mut self, kind: DeviceSymbolKind, linkage: Linkage) -> Result<()> {
        let name = self.declared_name()?;
        let names = loop {
            match self.next()? {
                b"{" => break self.names_until(b"}")?,
                b";" => break HashSet::new(),
                // It may stand before a body, and has a semicolon of its own.
                b".pragma" => drop(self.names_until(b";")?),
                _ => {}
            }
        };
        self.declare(Declaration { name, kind, linkage, names });
        Ok(())
    }

    fn variables(&mut self, is_shared: bool, linkage: Linkage) -> Result<()> {
        // Textures and surfaces are bound at run time.
        let is_handle = matches!(self.tokens.peek(), Some(b".texref" | b".surfref" | b".samplerref"));
        loop {
            let name = self.declared_name()?;
            let is_sized_at_launch = is_shared && self.tokens.clone().take(2).eq([b"[", b"]"]);
            let linkage = if is_handle || is_sized_at_launch { Linkage::Local } else { linkage };
            let mut names = HashSet::new();
            let end = loop {
                match self.next()? {
                    b"{" => names.extend(self.names_until(b"}")?),
                    end @ (b"," | b";") => break end,
                    token => names.extend(is_name(token).then_some(token)),
                }
            };
            self.declare(Declaration { name, kind: DeviceSymbolKind::Variable, linkage, names });
            if end == b";" {
                return Ok(());
            }
        }
    }

    /// `.alias A, B;` gives a body to A, which was declared before.
    fn alias(&mut self) -> Result<()> {
        let name = self.declared_name()?;
        let names = self.names_until(b";")?;
        if let Some(&position) = self.positions.get(name) {
            self.declarations[position].names = names;
        }
        Ok(())
    }

    /// The next name, past types, attributes and a function's result.
    fn declared_name(&mut self) -> Result<&'text [u8]> {
        loop {
            match self.next()? {
                b"(" => drop(self.names_until(b")")?),
                token if is_name(token) => return Ok(token),
                _ => {}
            }
        }
    }

    /// The names up to `end`, where that stands outside any bracket opened on the way.
    fn names_until(&mut self, end: &[u8]) -> Result<HashSet<&'text [u8]>> {
        let mut names = HashSet::new();
        let mut depth = 0usize;
        loop {
            match self.next()? {
                token if token == end && depth == 0 => return Ok(names),
                b"{" | b"(" => depth += 1,
                b"}" | b")" => depth = depth.saturating_sub(1),
                token => names.extend(is_name(token).then_some(token)),
            }
        }
    }

    fn next(&mut self) -> Result<&'text [u8]> {
        self.tokens.next().ok_or_else(|| Error::truncated("a PTX declaration"))
    }

    /// A name may be declared before and after its definition.
    fn declare(&mut self, declaration: Declaration<'text>) {
        let position = *self.positions.entry(declaration.name).or_insert(self.declarations.len());
        match self.declarations.get_mut(position) {
            None => self.declarations.push(declaration),
            Some(earlier) => {
                earlier.names.extend(declaration.names);
                if declaration.linkage != Linkage::Undefined {
                    earlier.linkage = declaration.linkage;
                }
            }
        }
    }

    fn finish(self) -> Vec<DeviceSymbol> {
        let describe = |Declaration { name, kind, linkage, names }: &Declaration| {
            let others = names.iter().filter(|&used| used != name);
            let mut uses: Vec<_> = others.filter_map(|used| self.positions.get(used).copied()).collect();
            uses.sort_unstable();
            DeviceSymbol { name: (*name).into(), kind: *kind, linkage: *linkage, uses }
        };
        self.declarations.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_declarations_however_they_are_laid_out() {
        let text = b"// .extern .func commented;\r\n.version 8.4 .target sm_90a, debug .address_size 64
            .file 1 \"a{.func b.cu\"
            .extern .func (.param .b32 result)\n far\n(\n.param .b32 x\n)\n;
            .visible .func later; .visible .func twin;
            .extern .shared .align 4 .b8 dynamic[]; .extern .shared .b8 fixed[8];
            .visible .global .attribute(.managed) .u64 table[2] = {generic(far), 0}, plain;
            .weak .entry k$1() .maxntid 1, 1, 1 .pragma \"nounroll\"; { { call.uni later, (); } ld.u8 %r, [fixed+4]; }
            .visible .func later { /* far */ ret; }
            .alias twin, later;
            .section .debug_info { .b64 far }\0";
        let symbols = symbols(text).unwrap();
        let describe = |symbol: &DeviceSymbol| {
            let uses: Vec<_> = symbol.uses.iter().map(|&used| symbols[used].name.to_string()).collect();
            format!("{:?} {:?} {}({})", symbol.linkage, symbol.kind, symbol.name, uses.join(" "))
        };
        assert_eq!(
            symbols.iter().map(describe).collect::<Vec<_>>(),
            [
                "Undefined Function far()",
                "Exported Function later()",
                "Exported Function twin(later)",
                "Local Variable dynamic()",
                "Undefined Variable fixed()",
                "Exported Variable table(far)",
                "Exported Variable plain()",
                "Exported Kernel k$1(later fixed)",
            ]
        );
        assert_eq!(target(text).unwrap().to_string(), "sm_90a");
    }

    #[test]
    fn an_open_body_is_an_error() {
        assert!(matches!(symbols(b".version 8.4 .target sm_75 .entry k() { ret;"), Err(Error::Truncated(_))));
    }
}
