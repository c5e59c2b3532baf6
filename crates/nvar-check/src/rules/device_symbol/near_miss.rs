//! Nothing defines a symbol, and something defines one that its author may have meant.

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_input::{Symbol, UndefinedDeviceSymbol, demangle, qualified_name};

use super::needs::finding;
use crate::Finding;
use crate::rules::context::Context;
use crate::search::Exporter;

/// Of one identifier, such as `get`.
const MAX_CANDIDATES: usize = 200;

/// The likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    Linkage,
    Parameters,
    TemplateArguments,
    Scope,
}

pub(super) fn explain(context: &Context, needs: &mut Vec<&UndefinedDeviceSymbol>) -> Vec<Finding> {
    let names: Vec<_> = needs.iter().map(|need| Name::of(&need.symbol)).collect();
    let mut candidates: HashMap<&[u8], Vec<(&Symbol, Name, &Exporter)>> =
        names.iter().map(|name| (name.identifier().as_bytes(), Vec::new())).collect();
    for (symbol, exporters) in context.found.exports.iter().filter(|_| !names.is_empty()) {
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
    needs.retain(|&need| {
        let Some(name) = names.next() else { return true };
        let compared = candidates[name.identifier().as_bytes()]
            .iter()
            .filter_map(|(symbol, other, exporter)| Some((name.difference(other)?, *symbol, *exporter)));
        let explained = match compared
            .min_by_key(|&(difference, _, exporter)| (difference, !exporter.source.is_part_of(context.outcome)))
        {
            Some((difference, symbol, exporter)) => Some(describe(context, need, difference, symbol, exporter)),
            None => name.is_template().then(|| never_instantiated(context, need)),
        };
        explained.map(|finding| findings.push(finding)).is_none()
    });
    findings
}

fn describe(
    context: &Context,
    need: &UndefinedDeviceSymbol,
    difference: Difference,
    other: &Symbol,
    exporter: &Exporter,
) -> Finding {
    let (location, wanted, defined) = (&exporter.source.location, demangle(&need.symbol), demangle(other));
    let (cause, fix) = match difference {
        Difference::TemplateArguments => {
            return never_instantiated(context, need).note(format!("{location} has {defined}"));
        }
        Difference::Linkage if is_mangled(other) => (
            format!("{wanted} is declared extern \"C\", and {location} defines {defined} as C++"),
            "give the declaration and the definition the same extern \"C\"",
        ),
        Difference::Linkage => (
            format!("{wanted} is declared as C++, and {location} defines {defined} as extern \"C\""),
            "give the declaration and the definition the same extern \"C\"",
        ),
        Difference::Parameters => (
            format!("{location} defines {defined}, whose signature is not that of {wanted}"),
            "make the declaration and the definition agree, or rebuild whichever object is out of date",
        ),
        Difference::Scope => (
            format!("{location} defines {defined}, in another namespace or class than {wanted}"),
            "put the declaration and the definition in the same namespace",
        ),
    };
    let absent = (!exporter.source.is_part_of(context.outcome))
        .then(|| format!("{} is not among the inputs either", location.file.display()));
    finding(context, cause, &[need]).notes(absent).fix(fix)
}

fn never_instantiated(context: &Context, need: &UndefinedDeviceSymbol) -> Finding {
    let cause = format!("nothing that nvar looked at instantiates the template {}", qualified_name(&need.symbol));
    finding(context, cause, &[need])
        .fix("move the template's definition into its header, or instantiate it explicitly where it is defined")
        .fix("add the archive that instantiates it to the device link; --search DIR looks for one")
}

struct Name {
    is_mangled: bool,
    qualified: String,
    /// Without template arguments.
    bare: String,
    identifier_start: usize,
    parameters: String,
}

impl Name {
    fn of(symbol: &Symbol) -> Self {
        let (qualified, whole) = (qualified_name(symbol), demangle(symbol));
        let mut depth = 0usize;
        let is_outside = |&letter: &char| {
            let was_outside = depth == 0;
            depth = (depth + usize::from(letter == '<')).saturating_sub((letter == '>').into());
            was_outside && depth == 0
        };
        let bare: String = qualified.chars().filter(is_outside).collect();
        let identifier_start = bare.rfind("::").map_or(0, |colons| colons + 2);
        let parameters = whole.split_once(&qualified).map_or("", |(_, rest)| rest).to_owned();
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
        Some(match () {
            () if self.identifier() != other.identifier()
                || self.qualified == other.qualified && self.parameters == other.parameters =>
            {
                return None;
            }
            () if self.is_mangled != other.is_mangled && is_function => Difference::Linkage,
            () if self.qualified == other.qualified => Difference::Parameters,
            () if self.bare == other.bare && self.is_template() => Difference::TemplateArguments,
            () if self.bare == other.bare => Difference::Parameters,
            () if self.parameters == other.parameters => Difference::Scope,
            () => return None,
        })
    }
}

fn is_mangled(symbol: &Symbol) -> bool {
    symbol.as_bytes().starts_with(b"_Z")
}

/// The name itself, and each `<length><identifier>` in it. Far quicker than demangling.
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
