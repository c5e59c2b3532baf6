//! Sizes and prototypes, from the tokens of a declaration.

use bstr::ByteSlice;

use crate::cuda::Prototype;

/// Returns the size in bytes of a type such as `.b32`.
pub(super) fn width(token: &[u8]) -> Option<u64> {
    match token {
        [b'.', b'b' | b's' | b'u' | b'f', bits @ ..] => Some(number(bits)? / 8),
        _ => None,
    }
}

pub(super) fn number(token: &[u8]) -> Option<u64> {
    let text = token.to_str().ok()?;
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

/// Spells a prototype as a cubin would, from the tokens inside the parentheses of the result and of the parameters.
pub(super) fn prototype(result: &[&[u8]], parameters: &[&[u8]]) -> Prototype {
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
