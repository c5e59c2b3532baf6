//! The records of `.nv.info` and `.nv.compat`: `u8 format`, `u8 attribute`, `u16 value`.
//! In format 4 the value counts further bytes.

use crate::bytes::View;
use crate::{Error, Result};

const WHAT: &str = "a cubin's list of attributes";

/// A record of `.nv.info` or `.nv.compat`: `u8 format`, `u8 attribute`, `u16 value`. In format 4, the value is the size
/// of the data that follows.
pub(super) struct Attribute<'data> {
    pub(super) number: u8,
    pub(super) value: u16,
    pub(super) data: View<'data>,
}

/// Iterates over the attributes of a section. The iteration ends after an error.
pub(super) fn parse(section: &[u8]) -> impl Iterator<Item = Result<Attribute<'_>>> {
    let mut rest = section;
    std::iter::from_fn(move || {
        let list = Some(std::mem::take(&mut rest)).filter(|list| !list.is_empty())?;
        let first = split_first(list).ok_or_else(|| Error::truncated(WHAT));
        Some(first.map(|(attribute, others)| {
            rest = others;
            attribute
        }))
    })
}

fn split_first(list: &[u8]) -> Option<(Attribute<'_>, &[u8])> {
    let (&[format, number, low, high], rest) = list.split_first_chunk()?;
    let value = u16::from_le_bytes([low, high]);
    let (data, rest) = rest.split_at_checked(if format == 4 { value.into() } else { 0 })?;
    Some((Attribute { number, value, data: View::new(data, WHAT) }, rest))
}
