//! Counts the steps that cpp_demangle's parser would take on a name, before that parser is called.
//!
//! cpp_demangle backtracks and cannot be interrupted, so a damaged name of 100 bytes can keep it busy for years.
//! [`DryRun`] tries the same productions of the Itanium C++ ABI in the same order, builds nothing, and stops when its
//! budget is spent. It omits only alternatives that the next few bytes rule out, so cpp_demangle's work on a name is
//! proportional to the steps counted here.
//!
//! The rules describe cpp_demangle 0.6.0, including where it departs from the ABI. Compare them with its `Parse`
//! implementations when upgrading it. The tests check that both parsers accept the same names.

/// A name that needs no backtracking takes about one step per byte.
const STEPS_PER_BYTE: usize = 16;
/// Bounds the memory of cpp_demangle's syntax tree, however long the name is.
const MAX_STEPS: usize = 1 << 18;
/// cpp_demangle's own limit. It counts more productions as levels, so it never accepts a name that is too deep here.
const MAX_DEPTH: usize = 96;
/// cpp_demangle's printer follows chains of substitutions recursively, with no limit of its own on the stack it uses.
const MAX_SUBSTITUTIONS: usize = 1024;

/// Whether cpp_demangle's grammar accepts `name`, or `None` if the name exceeds one of the limits above.
pub(super) fn parses(name: &[u8]) -> Option<bool> {
    let budget = name.len().saturating_mul(STEPS_PER_BYTE).min(MAX_STEPS);
    let mut run = DryRun { rest: name, steps: 0, budget, depth: 0, substitutions: 0, in_conversion: false };
    let is_accepted = run.mangled_name() && run.rest.is_empty();
    (run.steps <= run.budget && run.substitutions <= MAX_SUBSTITUTIONS).then_some(is_accepted)
}

/// A parser with one method per production. Each returns whether it matched. After a mismatch the position is
/// unspecified, unless the call went through [`Self::attempt`].
struct DryRun<'a> {
    rest: &'a [u8],
    steps: usize,
    budget: usize,
    depth: usize,
    /// The size of the substitution table. cpp_demangle keeps the entries that a failed alternative added.
    substitutions: usize,
    /// Whether the parser is inside the type of a conversion operator.
    in_conversion: bool,
}

impl<'a> DryRun<'a> {
    fn spend(&mut self, steps: usize) -> bool {
        self.steps = self.steps.saturating_add(steps);
        self.steps <= self.budget
    }

    /// Ends the run without an answer.
    fn give_up(&mut self) -> bool {
        self.spend(usize::MAX)
    }

    /// Every cycle in the grammar passes through here, so no rule recurses once the budget is spent.
    fn descend(&mut self, rule: impl FnOnce(&mut Self) -> bool) -> bool {
        self.depth += 1;
        let matched = if self.depth > MAX_DEPTH { self.give_up() } else { self.spend(1) && rule(self) };
        self.depth -= 1;
        matched
    }

    /// Backtracks if `rule` does not match.
    fn attempt(&mut self, rule: impl FnOnce(&mut Self) -> bool) -> bool {
        let start = self.rest;
        let matched = rule(self);
        if !matched {
            self.rest = start;
        }
        matched
    }

    fn optional(&mut self, rule: impl FnOnce(&mut Self) -> bool) -> bool {
        self.attempt(rule);
        true
    }

    fn zero_or_more(&mut self, rule: impl Fn(&mut Self) -> bool) -> bool {
        while self.attempt(&rule) && self.spend(1) {}
        true
    }

    fn one_or_more(&mut self, rule: impl Fn(&mut Self) -> bool) -> bool {
        rule(self) && self.zero_or_more(rule)
    }

    fn at(&self, text: &str) -> bool {
        self.rest.starts_with(text.as_bytes())
    }

    fn skip(&mut self, length: usize) -> bool {
        self.rest.get(length..).map(|rest| self.rest = rest).is_some()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.at(text) && self.skip(text.len())
    }

    fn eat_one_of(&mut self, bytes: &str) -> bool {
        self.rest.first().is_some_and(|byte| bytes.as_bytes().contains(byte)) && self.skip(1)
    }

    fn eat_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (run, rest) = self.rest.split_at(self.rest.iter().take_while(|&&byte| is_wanted(byte)).count());
        self.rest = rest;
        if self.spend(run.len()) { run } else { &[] }
    }

    fn add_substitution(&mut self) -> bool {
        self.substitutions += 1;
        true
    }

    /// Reads a number without leading zeros. The position stays if there is none.
    fn value(&mut self, radix: u32) -> Option<usize> {
        let start = self.rest;
        let digits = self.eat_while(|byte| byte.is_ascii_digit() || (radix > 10 && byte.is_ascii_uppercase()));
        let append = |value: isize, &digit| {
            value.checked_mul(radix as isize)?.checked_add(char::from(digit).to_digit(radix)? as isize)
        };
        match (digits, digits.iter().try_fold(0, append)) {
            ([] | [b'0', _, ..], _) | (_, None) => self.rest = start,
            // cpp_demangle adds 1 to some numbers without a check for overflow.
            (_, Some(isize::MAX)) => _ = self.give_up(),
            (_, Some(value)) => return Some(value.unsigned_abs()),
        }
        None
    }

    fn number(&mut self) -> bool {
        self.value(10).is_some()
    }

    fn signed_number(&mut self) -> bool {
        self.eat("n");
        self.number()
    }

    /// The `[<number>] _` that ends several productions.
    fn index(&mut self) -> bool {
        self.optional(Self::number) && self.eat("_")
    }

    fn mangled_name(&mut self) -> bool {
        if self.eat("_Z") || self.eat("__Z") {
            self.encoding() && self.zero_or_more(Self::clone_suffix)
        } else if self.at("___Z") || self.at("____Z") || self.at("_GLOBAL_") {
            // Only a template argument leads here, and a block or a static initializer cannot be one.
            self.give_up()
        } else {
            self.type_()
        }
    }

    fn clone_suffix(&mut self) -> bool {
        self.eat(".")
            && !self.eat_while(|byte| byte != b'.' && is_identifier_byte(byte)).is_empty()
            && self.zero_or_more(|run| run.eat(".") && run.number())
    }

    fn encoding(&mut self) -> bool {
        self.descend(|run| {
            if run.attempt(Self::name) { !run.attempt(Self::types) || run.constraint() } else { run.special_name() }
        })
    }

    fn special_name(&mut self) -> bool {
        match self.rest {
            [b'T', b'V' | b'T' | b'I' | b'S' | b'F', ..] => self.skip(2) && self.type_(),
            [b'T', b'H' | b'W', ..] | [b'G', b'V', ..] => self.skip(2) && self.name(),
            [b'T', b'h' | b'v', ..] => self.skip(1) && self.call_offset() && self.encoding(),
            [b'T', b'c', ..] => self.skip(2) && self.call_offset() && self.call_offset() && self.encoding(),
            [b'T', b'C', ..] => self.skip(2) && self.type_() && self.number() && self.eat("_") && self.type_(),
            [b'G', b'R', ..] => {
                self.skip(2) && self.name() && self.optional(|run| run.value(36).is_some()) && self.eat("_")
            }
            [b'G', b'T', ..] => self.skip(3) && self.encoding(),
            // This is a resource of GCC's former Java compiler.
            [b'G', b'r', ..] => self.give_up(),
            _ => false,
        }
    }

    fn call_offset(&mut self) -> bool {
        let offset = |run: &mut Self| run.signed_number() && run.eat("_");
        if self.eat("h") { offset(self) } else { self.eat("v") && offset(self) && offset(self) }
    }

    fn name(&mut self) -> bool {
        self.descend(|run| {
            if run.eat("N") {
                run.nested_name()
            } else if run.eat("Z") {
                run.local_name()
            } else if run.attempt(Self::unscoped_name) {
                !run.at("I") || (run.add_substitution() && run.template_args())
            } else {
                // The second attempt can succeed, because the first one may have added substitutions.
                ((run.attempt(Self::unscoped_name) && run.add_substitution()) || run.substitution())
                    && run.template_args()
            }
        })
    }

    fn unscoped_name(&mut self) -> bool {
        (self.eat("St") || !self.at("F")) && self.unqualified_name()
    }

    fn nested_name(&mut self) -> bool {
        if !self.eat("H") {
            self.qualifiers();
            self.eat_one_of("RO");
        }
        let (mut is_first, mut ends_in_name) = (true, false);
        while !self.eat("E") {
            let start = self.rest;
            let (matched, is_name) = match start {
                // No compiler ends a nested name with a substitution. cpp_demangle would copy the entry, of any size.
                [b'S', ..] => (self.substitution() && (!self.at("E") || self.give_up()), false),
                [b'T', ..] => (self.template_param(), false),
                [b'D', b't' | b'T', ..] => (self.decltype(), false),
                [b'I' | b'F', ..] if is_first => return false,
                [b'I', ..] => (self.template_args(), true),
                _ => (self.unqualified_name(), true),
            };
            if !matched || !self.spend(1) {
                return false;
            }
            ends_in_name = is_name;
            if is_name && !matches!(start, [b'I' | b'D', ..]) && self.eat("M") {
                if !is_first && !matches!(start, [b'0'..=b'9' | b'F' | b'L', ..]) {
                    return false;
                }
                ends_in_name = is_first;
                self.add_substitution();
            } else if !start.starts_with(b"S") && !self.at("E") {
                self.add_substitution();
            }
            is_first = false;
        }
        ends_in_name
    }

    fn local_name(&mut self) -> bool {
        if !(self.encoding() && self.eat("E")) {
            false
        } else if self.eat("d") {
            self.optional(Self::signed_number) && self.eat("_") && self.name()
        } else {
            (self.eat("s") || self.name()) && self.optional(Self::discriminator)
        }
    }

    fn discriminator(&mut self) -> bool {
        if self.eat("__") {
            self.value(10).is_some_and(|value| value >= 10) && self.eat("_")
        } else {
            self.eat("_") && self.eat_one_of("0123456789")
        }
    }

    fn unqualified_name(&mut self) -> bool {
        let matched = match self.rest {
            [b'0'..=b'9', ..] => self.source_name(),
            [b'F', ..] => self.skip(1) && self.source_name(),
            [b'L', ..] => self.skip(1) && self.source_name() && self.optional(Self::discriminator),
            [b'C', b'1'..=b'4', ..] | [b'D', b'0'..=b'2' | b'4', ..] => self.skip(2),
            [b'C', b'I', b'1'..=b'4', ..] => self.skip(3) && self.type_(),
            [b'U', b'l', ..] => self.skip(2) && (self.eat("v") || self.types()) && self.eat("E") && self.index(),
            [b'U', b't', ..] => self.skip(2) && self.index(),
            [b'a'..=b'z', ..] => self.optional(|run| run.eat("on")) && self.operator().is_some(),
            _ => false,
        };
        matched && self.zero_or_more(|run| run.eat("B") && run.source_name())
    }

    fn source_name(&mut self) -> bool {
        let Some(identifier) = self.value(10).and_then(|length| self.rest.get(..length)) else { return false };
        self.spend(identifier.len())
            && !identifier.is_empty()
            // The fold has no early exit, which lets the compiler vectorize it.
            && identifier.iter().fold(true, |is_valid, &byte| is_valid & is_identifier_byte(byte))
            && self.skip(identifier.len())
    }

    /// Reads an operator's name, and returns its number of operands.
    fn operator(&mut self) -> Option<u8> {
        let (matched, arity) = match *self.rest {
            [b'c', b'v', ..] => {
                let outer = std::mem::replace(&mut self.in_conversion, true);
                let matched = self.skip(2) && self.type_();
                self.in_conversion = outer;
                (matched, 1)
            }
            [b'l', b'i', ..] => (self.skip(2) && self.source_name(), 1),
            [b'v', digit @ b'0'..=b'9', ..] => (self.skip(2) && self.source_name(), digit - b'0'),
            _ => return self.simple_operator(),
        };
        matched.then_some(arity)
    }

    fn simple_operator(&mut self) -> Option<u8> {
        let (code, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        match code {
            b"dl" | b"da" | b"ps" | b"ng" | b"ad" | b"de" | b"co" | b"nt" | b"pp" | b"mm" | b"aw" => Some(1),
            b"pl" | b"mi" | b"ml" | b"dv" | b"rm" | b"an" | b"or" | b"eo" | b"ls" | b"rs" | b"aS" | b"pL" | b"mI"
            | b"mL" | b"dV" | b"rM" | b"aN" | b"oR" | b"eO" | b"lS" | b"rS" | b"eq" | b"ne" | b"lt" | b"gt" | b"le"
            | b"ge" | b"ss" | b"aa" | b"oo" | b"cm" | b"pm" | b"pt" | b"cl" | b"ix" => Some(2),
            b"nw" | b"na" | b"qu" => Some(3),
            _ => None,
        }
    }

    fn substitution(&mut self) -> bool {
        self.eat("S")
            && (self.eat_one_of("tabsiod")
                || (self.value(36).map_or(0, |id| id + 1) < self.substitutions && self.eat("_")))
    }

    fn qualifiers(&mut self) -> bool {
        self.eat("r");
        self.eat("V");
        self.eat("K");
        true
    }

    fn types(&mut self) -> bool {
        self.one_or_more(Self::type_)
    }

    fn type_(&mut self) -> bool {
        self.descend(|run| match run.rest {
            [b'a'..=b'j' | b'l'..=b'o' | b's' | b't' | b'v'..=b'z', ..] => run.skip(1),
            [b'D', b'a' | b'c'..=b'f' | b'h' | b'i' | b'n' | b's' | b'u', ..] => run.skip(2),
            [b'D', b'F', ..] => run.eat("DF16b") || (run.skip(2) && run.number() && run.eat_one_of("x_")),
            [b'D', b'A' | b'R' | b'S', ..] => {
                run.eat("DS");
                (run.eat("DA") || run.eat("DR")) && run.eat_one_of("stijlm")
            }
            [b'S', ..] => {
                if run.attempt(Self::name) {
                    return run.add_substitution();
                }
                run.substitution() && (!run.at("I") || (run.template_args() && run.add_substitution()))
            }
            _ => run.substitutable_type() && run.add_substitution(),
        })
    }

    fn substitutable_type(&mut self) -> bool {
        match self.rest {
            [b'P' | b'R' | b'O' | b'G', ..] => self.skip(1) && self.type_(),
            [b'C', ..] => self.attempt(Self::name) || (self.skip(1) && self.type_()),
            [b'r' | b'V' | b'K' | b'F', ..] | [b'D', b'o' | b'O' | b'x', ..] => {
                self.qualifiers();
                let is_function = matches!(self.rest, [b'F', ..] | [b'D', b'o' | b'O' | b'x', ..]);
                if is_function { self.function_type() } else { self.type_() }
            }
            [b'u', ..] => self.skip(1) && self.source_name(),
            [b'U', ..] => self.skip(1) && self.simple_id() && self.type_(),
            [b'M', ..] => self.skip(1) && self.type_() && self.type_(),
            [b'A', ..] => self.skip(1) && self.optional(Self::dimension) && self.eat("_") && self.type_(),
            [b'D', b'v', ..] => self.skip(2) && self.dimension() && self.eat("_") && self.type_(),
            [b'D', b'B' | b'U', b'0'..=b'9', ..] => self.skip(2) && self.number() && self.eat("_"),
            [b'D', b'B' | b'U', ..] => self.skip(2) && self.expression() && self.eat("_"),
            [b'D', b'p', ..] => self.skip(2) && self.type_(),
            [b'D', b't' | b'T', ..] => self.decltype(),
            [b'T', b's' | b'u' | b'e', ..] => self.skip(2) && self.name(),
            [b'T', ..] => {
                self.template_param()
                    && (!self.template_param_has_args() || (self.add_substitution() && self.template_args()))
            }
            [b'E', ..] => false,
            _ => self.name(),
        }
    }

    /// In the type of a conversion operator, the arguments after a template parameter belong to the operator unless a
    /// second list follows. cpp_demangle looks ahead with a copy of its table, which holds all that it has parsed.
    fn template_param_has_args(&mut self) -> bool {
        if !(self.in_conversion && self.at("I")) {
            return self.at("I");
        }
        let start = (self.rest, self.substitutions);
        let has_args = self.spend(self.steps) && self.template_args() && self.at("I");
        (self.rest, self.substitutions) = start;
        has_args
    }

    fn function_type(&mut self) -> bool {
        (self.eat("Do") || !self.eat("DO") || (self.expression() && self.eat("E")))
            && self.optional(|run| run.eat("Dx"))
            && self.eat("F")
            && self.optional(|run| run.eat("Y"))
            && self.types()
            && self.optional(|run| run.eat_one_of("RO"))
            && self.eat("E")
    }

    fn dimension(&mut self) -> bool {
        self.number() || self.expression()
    }

    fn decltype(&mut self) -> bool {
        (self.eat("Dt") || self.eat("DT")) && self.expression() && self.eat("E")
    }

    fn template_param(&mut self) -> bool {
        self.eat("T") && self.index()
    }

    fn template_param_decl(&mut self) -> bool {
        self.zero_or_more(|run| run.eat("Tp")) && self.eat("Tn") && self.type_()
    }

    fn template_args(&mut self) -> bool {
        self.eat("I") && self.one_or_more(Self::template_arg) && self.constraint() && self.eat("E")
    }

    fn constraint(&mut self) -> bool {
        !self.eat("Q") || self.expression()
    }

    fn template_arg(&mut self) -> bool {
        self.descend(|run| match run.rest {
            [b'E', ..] => false,
            [b'X', ..] => run.skip(1) && run.expression() && run.eat("E"),
            [b'I' | b'J', ..] => run.skip(1) && run.zero_or_more(Self::template_arg) && run.eat("E"),
            [b'T', b'n' | b'p', ..] => run.template_param_decl() && run.template_arg(),
            _ => run.attempt(Self::literal) || run.type_(),
        })
    }

    fn literal(&mut self) -> bool {
        if !self.eat("L") {
            return false;
        }
        if self.attempt(Self::type_) {
            self.eat_while(|byte| byte != b'E');
        } else if !self.mangled_name() {
            return false;
        }
        self.eat("E")
    }

    /// The `<expression>* E` that ends a call or an initializer.
    fn operands(&mut self) -> bool {
        self.zero_or_more(Self::expression) && self.eat("E")
    }

    fn expression(&mut self) -> bool {
        self.descend(|run| match run.rest.first_chunk().unwrap_or(&[0; 2]) {
            b"pp" | b"mm" if run.eat("pp_") || run.eat("mm_") => run.expression(),
            b"cl" => run.skip(2) && run.expression() && run.operands(),
            b"cv" => run.skip(2) && run.type_() && if run.eat("_") { run.operands() } else { run.expression() },
            b"tl" => run.skip(2) && run.type_() && run.operands(),
            b"il" => run.skip(2) && run.operands(),
            b"dc" | b"sc" | b"cc" | b"rc" => run.skip(2) && run.type_() && run.expression(),
            b"ti" | b"st" | b"at" => run.skip(2) && run.type_(),
            b"te" | b"sz" | b"az" | b"nx" | b"sp" | b"tw" => run.skip(2) && run.expression(),
            b"so" => {
                run.skip(2) && run.type_() && run.expression() && run.optional(Self::signed_number) && run.eat("E")
            }
            b"dt" | b"pt" => {
                run.skip(2) && run.expression() && run.unqualified_name() && run.optional(Self::template_args)
            }
            b"ds" => run.skip(2) && run.expression() && run.expression(),
            b"sZ" => run.skip(2) && (run.attempt(Self::template_param) || run.function_param()),
            b"sP" => run.skip(2) && run.zero_or_more(Self::template_arg) && run.eat("E"),
            b"tr" => run.skip(2),
            b"fp" | b"fL" if run.attempt(Self::function_param) => true,
            b"fl" | b"fr" => run.skip(2) && run.simple_operator() == Some(2) && run.expression(),
            b"fL" | b"fR" => run.skip(2) && run.simple_operator() == Some(2) && run.expression() && run.expression(),
            b"gs" => {
                run.skip(2)
                    && (run.attempt(Self::new_or_delete)
                        || run.attempt(Self::base_unresolved_name)
                        || (run.eat("sr") && run.qualified_unresolved_name()))
            }
            b"sr" => run.skip(2) && run.scoped_unresolved_name(),
            b"on" | b"dn" | [b'0'..=b'9', _] => run.base_unresolved_name(),
            [b'T', _] => run.template_param(),
            [b'L', _] => run.literal(),
            _ => {
                run.attempt(Self::new_or_delete)
                    || matches!(run.operator(), Some(arity @ 1..=3) if (0..arity).all(|_| run.expression()))
            }
        })
    }

    fn new_or_delete(&mut self) -> bool {
        if self.eat("nw") || self.eat("na") {
            self.zero_or_more(Self::expression)
                && self.eat("_")
                && self.type_()
                && (self.eat("E") || (self.eat("pi") && self.operands()))
        } else {
            (self.eat("dl") || self.eat("da")) && self.expression()
        }
    }

    fn function_param(&mut self) -> bool {
        self.eat("f")
            && (!self.eat("L") || self.number())
            && self.eat("p")
            && self.qualifiers()
            && (self.eat("T") || self.index())
    }

    fn scoped_unresolved_name(&mut self) -> bool {
        if self.eat("N") {
            self.unresolved_type() && self.qualified_unresolved_name()
        } else if self.attempt(Self::unresolved_type) {
            self.base_unresolved_name()
        } else {
            self.qualified_unresolved_name()
        }
    }

    fn qualified_unresolved_name(&mut self) -> bool {
        self.one_or_more(Self::simple_id) && self.eat("E") && self.base_unresolved_name()
    }

    fn base_unresolved_name(&mut self) -> bool {
        if self.eat("on") {
            self.operator().is_some() && self.optional(Self::template_args)
        } else {
            (self.eat("dn") && self.attempt(Self::unresolved_type)) || self.simple_id()
        }
    }

    fn unresolved_type(&mut self) -> bool {
        match self.rest {
            [b'T', ..] => self.template_param() && self.optional(Self::template_args) && self.add_substitution(),
            [b'D', ..] => self.decltype() && self.add_substitution(),
            _ => self.substitution(),
        }
    }

    fn simple_id(&mut self) -> bool {
        self.source_name() && self.optional(Self::template_args)
    }
}

fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'$') | (byte == b'.')
}

#[cfg(test)]
mod tests {
    use cpp_demangle::error::Error;

    use super::parses;

    const NAMES: &str = include_str!("names.txt");

    /// Returns whether the name is accepted.
    fn assert_agreement(name: &str) -> bool {
        let Some(is_accepted) = parses(name.as_bytes()) else { return false };
        match cpp_demangle::Symbol::new(name) {
            Err(Error::TooMuchRecursion) => {}
            result => assert_eq!(is_accepted, result.is_ok(), "{name}"),
        }
        is_accepted
    }

    #[test]
    fn accepts_valid_names() {
        for name in NAMES.lines() {
            assert!(assert_agreement(name), "{name}");
        }
    }

    #[test]
    fn agrees_with_cpp_demangle_on_damaged_names() {
        let insertions = ["E", "I", "L", "N", "M", "_", "1", "S0_", "S4_", "T_", "St", "cv", "nw", "sr"];
        for name in NAMES.lines() {
            for (head, tail) in (2..name.len()).map(|position| name.split_at(position)) {
                assert_agreement(head);
                assert_agreement(&format!("{head}{}", &tail[1..]));
                for insertion in insertions {
                    assert_agreement(&format!("{head}{insertion}{tail}"));
                }
            }
        }
    }

    #[test]
    fn gives_up_where_cpp_demangle_takes_exponential_time() {
        for (start, level) in
            [("_Z1fIX", "nw"), ("_Z1fIX", "dl"), ("_Z1f", "SaI"), ("_Z1f", "St1aI"), ("_ZN1acv", "T_I")]
        {
            assert_eq!(parses(format!("{start}{}", level.repeat(30)).as_bytes()), None, "{level}");
        }
    }
}
