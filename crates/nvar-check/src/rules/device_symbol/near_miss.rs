//! Explains an undefined device symbol by a definition with a similar name, which its author may have meant.

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_input::{Symbol, UndefinedDeviceSymbol, demangle, qualified_name};

use super::finding;
use crate::Finding;
use crate::markup::{BECAUSE, marked_name, symbol_name};
use crate::rules::context::Context;
use crate::search::Exporter;

/// The number of definitions that are compared for one identifier. Names such as `get` have very many.
const MAX_CANDIDATES: usize = 200;

/// How a definition differs from the undefined symbol. The likeliest mistakes sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    Linkage,
    Parameters,
    TemplateArguments,
    Scope,
}

pub(super) fn explain(context: &Context, undefs: &mut Vec<&UndefinedDeviceSymbol>) -> Vec<Finding> {
    if undefs.is_empty() {
        return Vec::new();
    }
    let names: Vec<_> = undefs.iter().map(|undef| Name::of(&undef.symbol)).collect();
    let mut candidates: HashMap<&[u8], Vec<(&Symbol, Name, &Exporter)>> =
        names.iter().map(|name| (name.identifier().as_bytes(), Vec::new())).collect();
    for (symbol, exporters) in context.found.exports.iter() {
        for identifier in identifiers(symbol.as_bytes()) {
            if let Some(candidates) =
                candidates.get_mut(identifier).filter(|candidates| candidates.len() < MAX_CANDIDATES)
            {
                candidates.extend(exporters.first().map(|exporter| (symbol, Name::of(symbol), &**exporter)));
            }
        }
    }
    let mut findings = Vec::new();
    let mut names = names.iter();
    undefs.retain(|&undef| {
        let Some(name) = names.next() else { return true };
        let compared = candidates[name.identifier().as_bytes()]
            .iter()
            .filter_map(|(symbol, other, exporter)| Some((name.difference(other)?, *symbol, *exporter)));
        let explained = match compared
            .min_by_key(|&(difference, _, exporter)| (difference, !exporter.source.is_part_of(context.outcome)))
        {
            Some((difference, symbol, exporter)) => Some(describe(context, undef, difference, symbol, exporter)),
            None => name.is_template().then(|| never_instantiated(context, undef)),
        };
        let is_unexplained = explained.is_none();
        findings.extend(explained);
        is_unexplained
    });
    findings
}

fn describe(
    context: &Context,
    undef: &UndefinedDeviceSymbol,
    difference: Difference,
    other: &Symbol,
    exporter: &Exporter,
) -> Finding {
    let (location, wanted, defined) = (&exporter.source.location, symbol_name(&undef.symbol), symbol_name(other));
    let name = marked_name(&qualified_name(&undef.symbol));
    let (cause, fix) = match difference {
        Difference::TemplateArguments => {
            return never_instantiated(context, undef).note(format!("{location} has {defined}"));
        }
        Difference::Linkage if is_mangled(other) => (
            format!(
                "extern \"C\" mismatch for {name}{BECAUSE}{wanted} is declared extern \"C\", but {location} defines \
                 {defined} as C++"
            ),
            format!("declare and define {name} with the same extern \"C\""),
        ),
        Difference::Linkage => (
            format!(
                "extern \"C\" mismatch for {name}{BECAUSE}{wanted} is declared as C++, but {location} defines \
                 {defined} as extern \"C\""
            ),
            format!("declare and define {name} with the same extern \"C\""),
        ),
        Difference::Parameters => (
            format!("signature mismatch for {name}{BECAUSE}{location} defines {defined}, not {wanted}"),
            format!("declare and define {name} with the same signature, or rebuild whichever object is out of date"),
        ),
        Difference::Scope => (
            format!("namespace or class mismatch for {name}{BECAUSE}{location} defines {defined}, not {wanted}"),
            format!("declare and define {name} in the same namespace"),
        ),
    };
    let is_input = exporter.source.is_part_of(context.outcome);
    finding(context, cause, &[undef])
        .note_if(!is_input, format!("{} is not an input of the link either", location.file.display()))
        .fix(fix)
}

fn never_instantiated(context: &Context, undef: &UndefinedDeviceSymbol) -> Finding {
    let name = marked_name(&qualified_name(&undef.symbol));
    finding(context, format!("no instantiation found for the template {name}"), &[undef])
        .fix(format!(
            "instantiate {name} explicitly where the template is defined, or move the definition into its header"
        ))
        .fix(format!(
            "add the archive that instantiates {name} to the device link; nvar can look for one with --search DIR"
        ))
}

/// A demangled name, split into the parts that are compared.
struct Name {
    is_mangled: bool,
    qualified: String,
    /// The qualified name without template arguments.
    bare: String,
    identifier_start: usize,
    parameters: String,
}

impl Name {
    fn of(symbol: &Symbol) -> Self {
        let (qualified, demangled) = (qualified_name(symbol), demangle(symbol));
        let mut depth = 0usize;
        let is_outside = |&letter: &char| {
            let was_outside = depth == 0;
            depth = (depth + usize::from(letter == '<')).saturating_sub((letter == '>').into());
            was_outside && depth == 0
        };
        let bare: String = qualified.chars().filter(is_outside).collect();
        let identifier_start = bare.rfind("::").map_or(0, |colons| colons + 2);
        let parameters = demangled.split_once(&qualified).map_or("", |(_, rest)| rest).to_owned();
        Self { is_mangled: is_mangled(symbol), qualified, bare, identifier_start, parameters }
    }

    fn identifier(&self) -> &str {
        &self.bare[self.identifier_start..]
    }

    fn is_template(&self) -> bool {
        self.qualified != self.bare && self.qualified.contains('>') && self.qualified.contains('<')
    }

    fn difference(&self, other: &Self) -> Option<Difference> {
        let is_function = !self.parameters.is_empty() || !other.parameters.is_empty();
        let is_same = self.qualified == other.qualified && self.parameters == other.parameters;
        if is_same || self.identifier() != other.identifier() {
            None
        } else if self.is_mangled != other.is_mangled && is_function {
            Some(Difference::Linkage)
        } else if self.bare == other.bare && self.qualified != other.qualified && self.is_template() {
            Some(Difference::TemplateArguments)
        } else if self.bare == other.bare {
            Some(Difference::Parameters)
        } else if self.parameters == other.parameters {
            Some(Difference::Scope)
        } else {
            None
        }
    }
}

fn is_mangled(symbol: &Symbol) -> bool {
    symbol.as_bytes().starts_with(b"_Z")
}

/// Returns the name itself, and each `<length><identifier>` in it. This is far quicker than demangling.
fn identifiers(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = name;
    let counted = std::iter::from_fn(move || {
        rest = &rest[rest.iter().position(u8::is_ascii_digit)?..];
        let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let identifier;
        (identifier, rest) = after.split_at_checked(digits.to_str().ok()?.parse().ok()?)?;
        Some(identifier)
    });
    std::iter::once(name).chain(counted)
}
