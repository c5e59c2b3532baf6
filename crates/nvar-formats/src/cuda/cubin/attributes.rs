//! The records of `.nv.info` and `.nv.compat`: `u8 format`, `u8 attribute`, `u16 value`.
//! In format 4 the value counts further bytes.

use crate::Result;
use crate::bytes::View;

pub(super) struct Attribute<'data> {
    pub(super) number: u8,
    pub(super) value: u16,
    pub(super) data: View<'data>,
}

pub(super) fn parse(section: &[u8]) -> Result<Vec<Attribute<'_>>> {
    let mut rest = View::new(section, "a cubin's list of attributes");
    let mut attributes = Vec::new();
    while !rest.is_empty() {
        let value = rest.u16(2)?;
        let data = rest.slice(4u64, if rest.u8(0)? == 4 { value } else { 0 })?;
        attributes.push(Attribute { number: rest.u8(1)?, value, data });
        rest = rest.skip(4 + data.len())?;
    }
    Ok(attributes)
}
