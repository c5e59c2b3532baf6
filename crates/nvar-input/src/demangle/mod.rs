//! Demangles the names of C++ symbols and of OpenMP regions, with a bound on the work for each name that is the same on every machine.

mod dry_run;
mod parts;

use bstr::ByteSlice;
use cpp_demangle::DemangleOptions;

pub use self::parts::{NameParts, StringAbi};
use crate::Symbol;

/// Substitutions let a short name expand exponentially, so the demangled text has a limit.
const MAX_LENGTH: usize = 64 << 10;

/// Returns the demangled name, or the name as it is if it is not mangled, is damaged or exceeds a limit.
pub fn demangle(symbol: &Symbol) -> String {
    demangle_with(symbol, &DemangleOptions::default())
}

/// Like [`demangle`], but without the parameters and the return type. Scopes and template arguments stay.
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
    let readable = |name: &[u8]| try_demangle(name, options).unwrap_or_else(|| name.to_str_lossy().into_owned());
    match region(name) {
        Some((function, Some(line))) => format!("region at line {line} in {}", readable(function)),
        Some((function, None)) => format!("region in {}", readable(function)),
        None => readable(name),
    }
}

/// Returns the function around an OpenMP or OpenACC region, and the region's line if its name has that. clang writes
/// `__omp_offloading_<device>_<inode>_<function>_l<line>`, and GCC `<function>._omp_fn.<number>`.
fn region(name: &[u8]) -> Option<(&[u8], Option<u32>)> {
    let Some(rest) = name.strip_prefix(b"__omp_offloading_") else {
        let (function, number) = name.rsplit_once_str("._omp_fn.").or_else(|| name.rsplit_once_str("$_omp_fn$"))?;
        return number.iter().all(u8::is_ascii_digit).then_some((function, None));
    };
    let rest = rest.splitn_str(3, "_").nth(2)?;
    // The parts that clang outlines from a region have its name and a suffix, as do its variables.
    let ends = ["_omp_outlined", "_debug__"].into_iter().filter_map(|suffix| rest.find(suffix));
    let (function, line) = rest[..ends.min().unwrap_or(rest.len())].rsplit_once_str("_l")?;
    Some((function, Some(line.to_str().ok()?.parse().ok()?)))
}

fn try_demangle(name: &[u8], options: &DemangleOptions) -> Option<String> {
    // Without the check for `_Z`, a C name such as `f` would be read as a type.
    if !name.starts_with(b"_Z") || !dry_run::parses(name)? {
        return None;
    }
    let parsed = cpp_demangle::Symbol::new(name).ok()?;
    let mut text = BoundedText(String::with_capacity(2 * name.len()));
    parsed.structured_demangle(&mut text, options).ok()?;
    Some(text.0)
}

/// A writer that fails after [`MAX_LENGTH`] bytes, which stops cpp_demangle's printer.
struct BoundedText(String);

impl std::fmt::Write for BoundedText {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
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

    fn assert_stays_mangled(name: &str) {
        assert_eq!(demangle(&Symbol::new(name.as_bytes())), name);
    }

    #[test]
    fn reads_a_deep_name_after_any_number_of_hostile_ones() {
        for count in 0..1000 {
            assert_stays_mangled(&format!("_Z1fIX{}", "nw".repeat(count % 80)));
        }
        let deep = format!("_Z1f{}i{}", "1aI".repeat(15), "E".repeat(15));
        let readable = format!("f({}int>{})", "a<".repeat(15), " >".repeat(14));
        assert_eq!(demangle(&Symbol::new(deep.as_bytes())), readable);
    }

    #[test]
    fn leaves_a_name_that_expands_exponentially() {
        // Each function type takes the one before it eight times.
        let levels = ('A'..='P').map(|id| format!("Fv{}E", format!("S{id}_").repeat(8)));
        let name = format!("_Z1f{}{}", "1a".repeat(12), String::from_iter(levels));
        assert_eq!(dry_run::parses(name.as_bytes()), Some(true));
        assert_stays_mangled(&name);
    }

    #[test]
    fn long_chains_do_not_overflow_the_stack() {
        for length in [1000, 60_000] {
            assert_stays_mangled(&format!("_Z1f{}i", "P".repeat(length)));
            assert_stays_mangled(&format!("_ZN1a{}C1Ev", "IiE".repeat(length)));
        }
        // Each type is a constructor in the scope of the type before it, which takes the most stack per substitution.
        let reference = |id: u32| {
            let digits =
                String::from_iter([id / 1296, id / 36 % 36, id % 36].iter().flat_map(|&d| char::from_digit(d, 36)));
            format!("S{}_", digits.trim_start_matches('0').to_uppercase())
        };
        let types = String::from_iter((1..1000).map(|id| format!("N{}C1E", reference(id))));
        let name = format!("_ZN1fI1a1a{types}E{}C1Ev", reference(1000));
        assert_eq!(dry_run::parses(name.as_bytes()), Some(true));
        assert_stays_mangled(&name);
    }
}
