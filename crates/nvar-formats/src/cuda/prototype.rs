//! Prototypes as cubins keep them: `#`, the result, then the parameters.
//!
//! Each is a letter, with a count if it is an array: `v` none; `b`, `h`, `i` and `l` 1, 2, 4 and 8
//! bytes; `f` and `d` PTX's floating-point types. nvcc passes a `float` as `i`, and a struct as `b24`.

use std::fmt;

use bstr::ByteSlice;
use smallvec::SmallVec;

/// A function's prototype as a cubin stores it: `#`, the result, then the parameters.
///
/// Each type is a letter, followed by a count if it is an array. `v` is void; `b`, `h`, `i` and `l` are 1, 2, 4 and 8
/// bytes; `f` and `d` are PTX's floating-point types. nvcc passes a `float` as `i`, and a struct of 24 bytes as `b24`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Prototype(SmallVec<[u8; 16]>);

impl Prototype {
    /// Parses a prototype. A system call lists its registers after a `|`; they are dropped, since PTX does not have
    /// them.
    pub(super) fn new(text: &[u8]) -> Self {
        Self(SmallVec::from_slice(text.split(|&byte| byte == b'|').next().unwrap_or(text)))
    }
}

impl fmt::Debug for Prototype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prototype").field(&self.0.as_bstr()).finish()
    }
}

/// Formats a prototype as `4 bytes (8 bytes, 24 bytes)`.
impl fmt::Display for Prototype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut types =
            self.0.strip_prefix(b"#").unwrap_or_default().chunk_by(|_, next| next.is_ascii_digit()).map(|text| {
                let count = text[1..].to_str_lossy().parse().unwrap_or(1u64);
                match text[0] {
                    b'v' => "void".to_owned(),
                    b'f' => "f32".to_owned(),
                    b'd' => "f64".to_owned(),
                    b'h' => format!("{} bytes", count.saturating_mul(2)),
                    b'i' => format!("{} bytes", count.saturating_mul(4)),
                    b'l' => format!("{} bytes", count.saturating_mul(8)),
                    _ => format!("{count} bytes"),
                }
            });
        write!(f, "{} ({})", types.next().unwrap_or_default(), Vec::from_iter(types).join(", "))
    }
}
