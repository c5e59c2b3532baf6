//! The name that all instances of a template share.

use nvar_input::Symbol;

/// `ns::sum<...>` for `void ns::sum<float, 4>(float*)`.
pub(super) fn template(mangled: &[u8]) -> String {
    let name = nvar_input::qualified_name(&Symbol::new(mangled));
    let (mut template, mut depth) = (String::new(), 0usize);
    // An expression among the arguments is in parentheses, and may hold `<` or `>`.
    let mut parentheses = 0usize;
    for letter in name.chars() {
        let is_operator = depth == 0 && template.trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match letter {
            '(' if depth > 0 => parentheses += 1,
            ')' if depth > 0 => parentheses = parentheses.saturating_sub(1),
            '<' if parentheses == 0 && !is_operator => {
                template.push_str(if depth == 0 { "<...>" } else { "" });
                depth += 1;
            }
            '>' if parentheses == 0 && depth > 0 => depth -= 1,
            _ if depth == 0 => template.push(letter),
            _ => {}
        }
    }
    template
}

#[cfg(test)]
mod tests {
    #[test]
    fn instances_share_a_name_and_other_functions_keep_theirs() {
        for (mangled, shared) in [
            ("_ZN2ns3sumIfLi4EEEvPT_", "ns::sum<...>"),
            ("_ZN3BoxIS_IiEE3getIfEEvv", "Box<...>::get<...>"),
            ("_ZN3BoxIiElsEi", "Box<...>::operator<<"),
            ("_Z1kIXgtLi2ELi1EEEvv", "k<...>"),
            ("_ZN12_GLOBAL__N_11kEv", "(anonymous namespace)::k"),
            ("plain", "plain"),
        ] {
            assert_eq!(super::template(mangled.as_bytes()), shared);
        }
    }
}
