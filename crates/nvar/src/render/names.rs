//! Shortens long C++ names for the human report.
//!
//! Template arguments collapse to `<…>` from the inside out. If the name is still too long with only its outermost
//! arguments, its parameters collapse to `(…)`, and last of all those arguments. Scopes and the name itself remain.

use hashbrown::HashMap;

/// A name of at most this many characters is shown in full.
const MAX_NAME_WIDTH: usize = 80;
/// Arguments nested more deeply than this collapse in the first step, which bounds the work for one name.
const MAX_DEPTH: usize = 8;

pub(super) fn is_long(name: &str) -> bool {
    name.chars().nth(MAX_NAME_WIDTH).is_some()
}

/// Returns a short form for each of the distinct `names`. No two get the same form.
pub(super) fn shorten(names: impl IntoIterator<Item = String>) -> HashMap<String, String> {
    // Each name has a stack of forms, with the complete name at the bottom and the form in use on top.
    let mut stacks = Vec::from_iter(names.into_iter().map(forms));
    loop {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for form in stacks.iter().filter_map(|forms| forms.last()) {
            *uses.entry(form.clone()).or_default() += 1;
        }
        let mut has_changed = false;
        for forms in &mut stacks {
            if forms.len() > 1 && forms.pop_if(|form| uses[&*form] > 1).is_some() {
                has_changed = true;
            }
        }
        if !has_changed {
            return stacks
                .into_iter()
                .filter_map(|forms| Some((forms.first()?.clone(), forms.last()?.clone())))
                .collect();
        }
    }
}

/// Returns ever shorter forms of a name, from the name itself to the first that is short enough.
fn forms(name: String) -> Vec<String> {
    let steps = (1..=MAX_DEPTH).rev().map(|depth| (depth, true)).chain([(1, false), (0, false)]);
    let mut forms = vec![name];
    for (depth, keeps_parameters) in steps {
        if !forms.last().is_some_and(|form| is_long(form)) {
            break;
        }
        let Some(form) = collapse_arguments(&forms[0], depth) else { break };
        forms.push(if keeps_parameters { form } else { collapse_parameters(form) });
        forms.dedup();
    }
    forms
}

/// Keeps `max_depth` levels of template arguments. Returns `None` if the angle brackets do not pair up, as when an
/// argument is a comparison.
fn collapse_arguments(name: &str, max_depth: usize) -> Option<String> {
    let (mut result, mut depth, mut rest) = (String::new(), 0usize, name);
    while let Some(letter) = rest.chars().next() {
        // The angle brackets in `operator<<` and `->` enclose nothing.
        let length = match rest.strip_prefix("operator") {
            Some(after) => {
                let symbols = ["<=>", "<<", ">>", "<", ">"];
                let is_word = !name[..name.len() - rest.len()].ends_with(|c: char| c.is_alphanumeric() || c == '_');
                let symbol = symbols.iter().find(|symbol| is_word && after.starts_with(**symbol));
                "operator".len() + symbol.map_or(0, |symbol| symbol.len())
            }
            None if rest.starts_with("->") => "->".len(),
            None => letter.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        if token == ">" {
            depth = depth.checked_sub(1)?;
        }
        if depth <= max_depth {
            result.push_str(token);
        }
        if token == "<" {
            if depth == max_depth {
                result.push('…');
            }
            depth += 1;
        }
    }
    (depth == 0).then_some(result)
}

/// Collapses the parameter list at the end of a function's name.
fn collapse_parameters(name: String) -> String {
    let Some(end) = name.rfind(')').filter(|&end| !name[end..].contains([':', '>'])) else { return name };
    let mut depth = 0usize;
    for (start, letter) in name[..end].char_indices().rev() {
        match letter {
            ')' => depth += 1,
            '(' if depth > 0 => depth -= 1,
            '(' if start + 1 < end => return format!("{}(…{}", &name[..start], &name[end..]),
            '(' => break,
            _ => {}
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shortened<const N: usize>(names: [&str; N]) -> [String; N] {
        let short = shorten(names.map(str::to_owned));
        names.map(|name| short[name].clone())
    }

    const VIEW: &str = "Kokkos::View<double*, Kokkos::Device<Kokkos::Cuda, Kokkos::CudaSpace> >";

    #[test]
    fn template_arguments_collapse_from_the_inside_and_then_the_parameters() {
        assert_eq!(shortened([VIEW]), [VIEW]);
        assert_eq!(
            shortened([&format!("void fill<{VIEW} >(int)")]),
            ["void fill<Kokkos::View<double*, Kokkos::Device<…> > >(int)"]
        );
        let many = "unsigned long long, ".repeat(5);
        assert_eq!(shortened([&format!("Grid<int>::at({many}int) const")]), ["Grid<int>::at(…) const"]);
    }

    #[test]
    fn names_that_differ_stay_different() {
        let names = ["Kokkos::Cuda", "Kokkos::HIP"]
            .map(|device| format!("void fill<{} >(int)", VIEW.replacen("Kokkos::Cuda", device, 1)));
        assert_eq!(shortened([&names[0], &names[1]]), names);
    }

    #[test]
    fn an_operator_is_not_taken_for_an_angle_bracket() {
        let name = format!("operator<<(std::ostream&, {VIEW})");
        assert_eq!(shortened([&name]), ["operator<<(std::ostream&, Kokkos::View<double*, Kokkos::Device<…> >)"]);
        let unbalanced = format!("f<(N<2), {VIEW}, {VIEW} >()");
        assert_eq!(shortened([&unbalanced]), [&*unbalanced]);
    }
}
