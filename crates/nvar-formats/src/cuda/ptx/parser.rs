//! Parses PTX declarations. From a function body it collects only the names that the body refers to.

use bstr::ByteSlice;
use hashbrown::HashSet;
use indexmap::map::Entry;

use super::tokens::{Tokens, is_name};
use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Prototype, Storage};
use crate::{Error, IndexMap, Result};

/// The number of registers in a multiprocessor. `ALL_REGISTERS` is the most that one thread can use.
const REGISTER_FILE: u64 = 65536;
const ALL_REGISTERS: u64 = 255;

/// The module-level declarations by name, in order of first appearance.
pub(super) type Declarations<'text> = IndexMap<&'text [u8], Declaration<'text>>;

/// A module-level function or variable.
pub(super) struct Declaration<'text> {
    /// The symbol without its references to others, which `body` holds by name.
    pub(super) symbol: DeviceSymbol,
    pub(super) body: References<'text>,
    /// The length of a function's text, or of a variable's initialiser.
    pub(super) length: usize,
}

/// What a function's body or a variable's initialiser refers to.
#[derive(Default)]
pub(super) struct References<'text> {
    pub(super) called: HashSet<&'text [u8]>,
    /// Every name that is not a callee, including labels and opcodes.
    pub(super) named: HashSet<&'text [u8]>,
    pub(super) indirect_calls: Vec<Prototype>,
    pub(super) variables: Vec<DeviceSymbol>,
}

impl<'text> References<'text> {
    pub(super) fn all_names(&self) -> impl Iterator<Item = &'text [u8]> {
        self.called.iter().chain(&self.named).copied()
    }
}

/// What the caller needs from function bodies. They are nearly all of the text, so skimming them for `Lengths` is much
/// faster.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Names,
    Lengths,
}

pub(super) fn parse(text: &[u8], detail: Detail) -> Result<Declarations<'_>> {
    let mut parser = Parser { tokens: Tokens(text), declarations: Declarations::default(), detail };
    let mut binding = LOCAL;
    while let Some(token) = parser.tokens.next() {
        match token {
            b".visible" => binding = Binding { linkage: Linkage::Exported, is_weak: false },
            b".weak" | b".common" => binding = Binding { linkage: Linkage::Exported, is_weak: true },
            b".extern" => binding = Binding { linkage: Linkage::Undefined, is_weak: false },
            _ => parser.statement(token, std::mem::replace(&mut binding, LOCAL))?,
        }
    }
    Ok(parser.declarations)
}

#[derive(Clone, Copy)]
struct Binding {
    linkage: Linkage,
    is_weak: bool,
}

const LOCAL: Binding = Binding { linkage: Linkage::Local, is_weak: false };

struct Parser<'text> {
    tokens: Tokens<'text>,
    declarations: Declarations<'text>,
    detail: Detail,
}

impl<'text> Parser<'text> {
    fn statement(&mut self, first: &[u8], binding: Binding) -> Result<()> {
        match first {
            b".entry" => self.function(DeviceSymbolKind::Kernel, binding)?,
            b".func" => self.function(DeviceSymbolKind::Function, binding)?,
            b".global" | b".const" | b".shared" => {
                for (name, declaration) in self.variables(first, binding)? {
                    self.declare(name, declaration);
                }
            }
            // `.alias A, B;` defines A, which was declared earlier, as B.
            b".alias" => {
                if let [alias, _, original] = self.until(b";")?[..]
                    && let Some(declaration) = self.declarations.get_mut(alias)
                {
                    declaration.body.called.insert(original);
                }
            }
            // A brace at module level starts a debug section.
            b"{" => {
                while let token = self.next()?
                    && token != b"}"
                {
                    if let Some(declaration) = self.declarations.get_mut(token) {
                        declaration.symbol.is_in_debug_info = true;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn function(&mut self, kind: DeviceSymbolKind, binding: Binding) -> Result<()> {
        let left = self.tokens.0.len();
        let (name, prototype) = self.signature()?;
        let mut symbol = DeviceSymbol::new(name, kind, binding.linkage, binding.is_weak);
        if kind == DeviceSymbolKind::Function {
            symbol.prototype = Some(prototype);
        }
        let (mut threads, mut blocks, mut limit) = (1, 1, ALL_REGISTERS);
        let body = loop {
            match self.next()? {
                b"{" => break self.body()?,
                b";" => break References::default(),
                // A `.pragma` may precede the body, and has a semicolon of its own.
                b".pragma" => {
                    self.until(b";")?;
                }
                b".maxntid" | b".reqntid" => threads = self.product(),
                b".minnctapersm" => blocks = self.product(),
                b".maxnreg" => limit = self.product(),
                _ => {}
            }
        };
        let limit = limit.min(REGISTER_FILE / threads.saturating_mul(blocks).max(1));
        if limit < ALL_REGISTERS {
            symbol.register_limit = u32::try_from(limit).ok();
        }
        self.declare(name, Declaration { symbol, body, length: left - self.tokens.0.len() });
        Ok(())
    }

    /// Parses `[attributes] [(result)] name [(parameters)]`.
    fn signature(&mut self) -> Result<(&'text [u8], Prototype)> {
        let mut result = Vec::new();
        let name = loop {
            match self.next()? {
                b".attribute" => {
                    self.parenthesised()?;
                }
                b"(" => result = self.until(b")")?,
                token if is_name(token) => break token,
                _ => {}
            }
        };
        Ok((name, prototype(&result, &self.parenthesised()?)))
    }

    fn body(&mut self) -> Result<References<'text>> {
        let mut body = References::default();
        let mut depth = 0usize;
        loop {
            // One name is enough to tell a definition from a declaration, so the rest can be skipped.
            let is_skimmed = self.detail == Detail::Lengths && !body.named.is_empty();
            if is_skimmed {
                self.tokens.approach_brace();
            }
            match self.next()? {
                b"}" if depth == 0 => return Ok(body),
                b"}" => depth -= 1,
                b"{" => depth += 1,
                _ if is_skimmed => {}
                b"call" | b"call.uni" => {
                    self.parenthesised()?;
                    body.called.extend(self.tokens.find(|&token| token != b","));
                }
                b".callprototype" => body.indirect_calls.push(self.signature()?.1),
                space @ b".shared" => {
                    body.variables.extend(self.variables(space, LOCAL)?.into_iter().map(|(_, local)| local.symbol));
                }
                // Most names are registers, which are never symbols.
                token if is_name(token) && token[0] != b'%' => {
                    body.named.insert(token);
                }
                _ => {}
            }
        }
    }

    /// Parses `[attributes] type name[dimensions] [= initialiser], ...;`.
    fn variables(&mut self, space: &[u8], binding: Binding) -> Result<Vec<(&'text [u8], Declaration<'text>)>> {
        let element = self.element(space)?;
        let mut variables = Vec::new();
        loop {
            let name = self.next()?;
            let mut storage = element;
            while self.tokens.peek() == Some(b"[") {
                let length = self.until(b"]")?.get(1).and_then(|length| number(length));
                storage.size = storage.size.saturating_mul(length.unwrap_or(0));
            }
            let is_sized_at_launch = storage.space == MemorySpace::Shared && storage.size == 0;
            let linkage = if is_sized_at_launch || storage.space == MemorySpace::Other {
                Linkage::BoundAtLaunch
            } else {
                binding.linkage
            };
            let symbol = DeviceSymbol::new(name, DeviceSymbolKind::Variable(storage), linkage, binding.is_weak);
            let mut body = References::default();
            let (left, mut depth) = (self.tokens.0.len(), 0usize);
            let end = loop {
                match self.next()? {
                    end @ (b"," | b";") if depth == 0 => break end,
                    b"{" => depth += 1,
                    b"}" => depth = depth.saturating_sub(1),
                    token if is_name(token) => {
                        body.named.insert(token);
                    }
                    _ => {}
                }
            };
            variables.push((name, Declaration { symbol, body, length: left - self.tokens.0.len() - end.len() }));
            if end == b";" {
                return Ok(variables);
            }
        }
    }

    /// Parses the attributes and the type that precede a variable's name.
    fn element(&mut self, space: &[u8]) -> Result<Storage> {
        let space = match space {
            b".const" => MemorySpace::Constant,
            b".shared" => MemorySpace::Shared,
            _ => MemorySpace::Global,
        };
        let mut element = Storage { space, size: 1, alignment: 1 };
        while !self.tokens.peek().is_some_and(is_name) {
            match self.next()? {
                b".align" => element.alignment = self.product(),
                b".managed" => element.space = MemorySpace::Managed,
                b".texref" | b".surfref" | b".samplerref" => element.space = MemorySpace::Other,
                [b'.', b'v', lanes @ ..] => element.size = element.size.saturating_mul(number(lanes).unwrap_or(1)),
                token => element.size = element.size.saturating_mul(width(token).unwrap_or(1)),
            }
        }
        Ok(Storage { alignment: element.alignment.max(element.size), ..element })
    }

    /// Parses a list of numbers such as `32, 4, 1`, and returns their product.
    fn product(&mut self) -> u64 {
        let mut product = 1u64;
        while let Some(factor) =
            self.tokens.peek().and_then(|token| if token == b"," { Some(1) } else { number(token) })
        {
            product = product.saturating_mul(factor);
            self.tokens.next();
        }
        product
    }

    /// Consumes a parenthesised list if one comes next, and returns the tokens inside it.
    fn parenthesised(&mut self) -> Result<Vec<&'text [u8]>> {
        if self.tokens.peek() != Some(b"(") {
            return Ok(Vec::new());
        }
        self.tokens.next();
        self.until(b")")
    }

    /// Consumes and returns the tokens up to `end`. An `end` inside nested parentheses does not count.
    fn until(&mut self, end: &[u8]) -> Result<Vec<&'text [u8]>> {
        let mut tokens = Vec::new();
        let mut depth = 0usize;
        loop {
            let token = self.next()?;
            match token {
                _ if token == end && depth == 0 => return Ok(tokens),
                b"(" => depth += 1,
                b")" => depth = depth.saturating_sub(1),
                _ => {}
            }
            tokens.push(token);
        }
    }

    fn next(&mut self) -> Result<&'text [u8]> {
        self.tokens.next().ok_or_else(|| Error::truncated("a PTX declaration"))
    }

    /// Records a declaration. A name may be declared both before and after its definition, and the definition wins.
    fn declare(&mut self, name: &'text [u8], declaration: Declaration<'text>) {
        match self.declarations.entry(name) {
            Entry::Vacant(entry) => {
                entry.insert(declaration);
            }
            Entry::Occupied(mut earlier) => {
                let has_body = |declaration: &Declaration| declaration.body.all_names().next().is_some();
                if declaration.symbol.linkage != Linkage::Undefined && !has_body(earlier.get()) {
                    earlier.insert(declaration);
                }
            }
        }
    }
}

/// Returns the size in bytes of a type such as `.b32`.
fn width(token: &[u8]) -> Option<u64> {
    match token {
        [b'.', b'b' | b's' | b'u' | b'f', bits @ ..] => Some(number(bits)? / 8),
        _ => None,
    }
}

fn number(token: &[u8]) -> Option<u64> {
    let text = token.to_str().ok()?;
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

/// Spells a prototype as a cubin would, from the tokens inside the parentheses of the result and of the parameters.
fn prototype(result: &[&[u8]], parameters: &[&[u8]]) -> Prototype {
    let mut text = Vec::from(if result.is_empty() { "#v" } else { "#" });
    let mut previous: &[u8] = &[];
    for &token in result.iter().chain(parameters) {
        match (token, width(token)) {
            _ if previous == b"[" && token != b"]" => text.extend(token),
            (b".f32", _) => text.push(b'f'),
            (b".f64", _) => text.push(b'd'),
            (_, Some(1)) => text.push(b'b'),
            (_, Some(2)) => text.push(b'h'),
            (_, Some(4)) => text.push(b'i'),
            (_, Some(_)) => text.push(b'l'),
            (_, None) => {}
        }
        previous = token;
    }
    Prototype::new(&text)
}
