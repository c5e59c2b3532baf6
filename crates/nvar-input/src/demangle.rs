//! C++ names as people write them.

use bstr::ByteSlice;
use cpp_demangle::error::Error;
use cpp_demangle::{DemangleOptions, ParseOptions};

use crate::{Symbol, watchdog};

/// The parser backtracks, so that on a name which is cut off or damaged each further level can double its time.
const SHALLOW: u32 = 20;

/// The name itself if it is not mangled, or cannot be read.
pub fn demangle(symbol: &Symbol) -> String {
    demangle_with(symbol, &DemangleOptions::default())
}

/// With its scopes and template arguments, and without its parameters and result.
pub fn qualified_name(symbol: &Symbol) -> String {
    demangle_with(symbol, &DemangleOptions::new().no_params().no_return_type())
}

fn demangle_with(symbol: &Symbol, options: &DemangleOptions) -> String {
    let name = symbol.as_bytes();
    // nvcc gives a file-local device symbol the prefix `__nv_static_<length>_<module id>_`.
    let unprefixed = name.strip_prefix(b"__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once_str("_")?;
        rest.get(length.to_str().ok()?.parse::<usize>().ok()?..)?.strip_prefix(b"_")
    });
    let name = unprefixed.unwrap_or(name);
    // Without the check a C name such as `f` would be read as a type.
    let readable =
        match name.starts_with(b"_Z").then(|| spell(name, options, ParseOptions::default().recursion_limit(SHALLOW))) {
            Some(Err(Error::TooMuchRecursion)) => {
                let (name, options) = (name.to_owned(), *options);
                watchdog::run(move || spell(&name, &options, ParseOptions::default()).ok()).flatten()
            }
            result => result.and_then(Result::ok),
        };
    readable.unwrap_or_else(|| name.to_str_lossy().into_owned())
}

fn spell(name: &[u8], options: &DemangleOptions, parsing: ParseOptions) -> Result<String, Error> {
    let mut text = Bounded(String::new());
    let parsed = cpp_demangle::Symbol::new_with_options(name, &parsing)?;
    parsed.structured_demangle(&mut text, options).map_err(|_| Error::Overflow)?;
    Ok(text.0)
}

/// Back-references let a short name expand without end.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        const MAX_LENGTH: usize = 64 << 10;
        self.0.push_str(text);
        if self.0.len() > MAX_LENGTH { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The symbols that a user asked about.
pub struct SymbolFilter(Vec<String>);

impl SymbolFilter {
    /// Takes names as messages print them: mangled or not, with or without parameters and version.
    pub fn new(names: &[String]) -> Self {
        Self(names.iter().map(|name| without_spaces(name.split('@').next().unwrap_or(name))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn admits(&self, symbol: &Symbol) -> bool {
        self.is_empty() || {
            let readable = without_spaces(&demangle(symbol));
            let spells = |name: &String| {
                readable.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
            };
            self.0.iter().any(|name| name.as_bytes() == symbol.as_bytes() || spells(name))
        }
    }
}

fn without_spaces(name: &str) -> String {
    name.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cpp_names_and_leaves_the_rest() {
        for (name, readable) in [
            ("_ZN5calib4gainEi", "calib::gain(int)"),
            ("__nv_static_22__11111111_4_a_cu_first__Z1kPf", "k(float*)"),
            ("f", "f"),
            ("_Z9short", "_Z9short"),
        ] {
            assert_eq!(demangle(&Symbol::new(name.as_bytes())), readable);
        }
    }
}
