//! Writes GNU archives: the magic, the symbol index, the table of long names, and then the members.

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::archive::{HEADER_END, HEADER_SIZE, Stamp, base_name};
use nvar_formats::{SymbolState, linker_symbols, magic};

use crate::{Error, NewObject, Output};

/// A name of this length and its closing `/` fill the header's name field.
const MAX_SHORT_NAME: usize = 15;

/// A member that is to be written to an archive.
pub struct NewMember<'data> {
    /// The member's name. In a thin archive, this is the path of the file that holds the member.
    pub name: BString,
    pub stamp: Stamp,
    pub size: u64,
    pub contents: Output<'data>,
    /// The symbols that the index lists for the member, or `None` if it is not an object.
    pub symbols: Option<Vec<&'data BStr>>,
    /// The member's header offset and name inside `name`, if the archive is thin and `name` is an ordinary archive.
    pub nested: Option<(u64, BString)>,
}

impl<'data> NewMember<'data> {
    /// Creates a member that has no entries in the index.
    pub fn unindexed(name: BString, contents: Output<'data>) -> Self {
        Self { name, stamp: Stamp::DETERMINISTIC, size: contents.size(), contents, symbols: None, nested: None }
    }

    pub fn from_bytes(name: BString, data: &'data [u8]) -> Result<Self, Error> {
        let symbols = linker_symbols(data)?.map(|symbols| {
            symbols.iter().filter(|symbol| symbol.state == SymbolState::Defined).map(|symbol| symbol.name).collect()
        });
        Ok(Self { symbols, ..Self::unindexed(name, data.into()) })
    }

    pub fn from_object(name: BString, object: NewObject<'data>) -> Result<Self, Error> {
        Ok(Self { symbols: Some(object.indexed_symbols()), ..Self::unindexed(name, object.write()?) })
    }
}

/// The form of archive to write.
#[derive(Clone, Copy)]
pub struct Style {
    pub is_thin: bool,
    /// The date of the index, or `None` to write no index.
    pub index_date: Option<i64>,
}

impl Style {
    /// The style that `ar crsD` writes.
    pub const INDEXED: Self = Self { is_thin: false, index_date: Some(0) };
}

pub fn write(members: Vec<NewMember<'_>>, style: Style) -> Result<Output<'_>, Error> {
    let (name_fields, long_names) = name_members(&members, style.is_thin);
    let mut body = Output::default();
    if !long_names.is_empty() {
        body.push(header(b"//", Stamp::BLANK, long_names.len() as u64)?);
        body.push(long_names);
    }
    let has_objects = members.iter().any(|member| member.symbols.is_some());
    let mut symbols = Vec::new();
    for (member, name_field) in members.into_iter().zip(name_fields) {
        symbols.extend(member.symbols.into_iter().flatten().map(|name| (body.size(), name)));
        body.push(header(&name_field, member.stamp, member.size)?);
        if !style.is_thin {
            body.append(member.contents);
            body.push(&b"\n"[..usize::from(member.size % 2 == 1)]);
        }
    }
    let mut output = Output::from(if style.is_thin { magic::THIN_ARCHIVE } else { magic::ARCHIVE });
    if let Some(date) = style.index_date
        && has_objects
    {
        output.push(index(&symbols, date)?);
    }
    output.append(body);
    Ok(output)
}

/// Returns the name field of each member's header, and the table of long names.
fn name_members(members: &[NewMember], is_thin: bool) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut table = Vec::new();
    let mut fields = Vec::with_capacity(members.len());
    let mut previous: Option<(&BString, usize)> = None;
    for member in members {
        if !is_thin && member.name.len() <= MAX_SHORT_NAME {
            fields.push([&member.name[..], b"/"].concat());
            continue;
        }
        // Only adjacent members of a thin archive share an entry in the table.
        let offset = match previous {
            Some((name, offset)) if is_thin && *name == member.name => offset,
            _ => {
                let offset = table.len();
                table.extend_from_slice(&[&member.name[..], b"/\n"].concat());
                offset
            }
        };
        previous = Some((&member.name, offset));
        let (reference, own_name) = match &member.nested {
            Some((header_offset, name)) => (format!("/{offset}:{header_offset}"), &name[..]),
            None => (format!("/{offset}"), base_name(&member.name)),
        };
        // GNU ar writes the short name first, and then overwrites all of it except the last column.
        let last_column = if is_thin && own_name.len() == MAX_SHORT_NAME { "/" } else { "" };
        fields.push(format!("{reference:MAX_SHORT_NAME$}{last_column}").into_bytes());
    }
    table.resize(table.len().next_multiple_of(2), b'\n');
    (fields, table)
}

/// Builds the symbol index: a big-endian count, the offset of a member header for each symbol, then the names. The
/// offsets in `symbols` are relative to the end of the index.
fn index(symbols: &[(u64, &BStr)], date: i64) -> Result<Vec<u8>, Error> {
    let names_size: usize = symbols.iter().map(|(_, name)| name.len() + 1).sum();
    let size_with = |width: usize, alignment| (width * (symbols.len() + 1) + names_size).next_multiple_of(alignment);
    let end_with = |size| (magic::ARCHIVE.len() + HEADER_SIZE + size) as u64;
    let last_offset = symbols.last().map_or(0, |&(offset, _)| offset);
    let (name, width, size): (&[u8], _, _) = match u32::try_from(end_with(size_with(4, 2)) + last_offset) {
        Ok(_) => (b"/", 4, size_with(4, 2)),
        Err(_) => (b"/SYM64/", 8, size_with(8, 8)),
    };
    let mut index = header(name, Stamp::new(date, 0, 0, 0), size as u64)?;
    index.reserve_exact(size);
    let offsets = symbols.iter().map(|(offset, _)| end_with(size) + offset);
    for number in std::iter::once(symbols.len() as u64).chain(offsets) {
        index.extend_from_slice(&number.to_be_bytes()[8 - width..]);
    }
    for (_, name) in symbols {
        index.extend_from_slice(name);
        index.push(0);
    }
    index.resize(HEADER_SIZE + size, 0);
    Ok(index)
}

fn header(name: &[u8], stamp: Stamp, size: u64) -> Result<Vec<u8>, Error> {
    let padding = [b' '; MAX_SHORT_NAME + 1];
    let padding = padding.get(name.len()..).unwrap_or_default();
    let header = [name, padding, &stamp.0, format!("{size:<10}").as_bytes(), HEADER_END].concat();
    if header.len() != HEADER_SIZE {
        return Err(Error::TooLarge(format!("archive member {} of {size} bytes", name.as_bstr())));
    }
    Ok(header)
}

/// Generates the names of device-only members. Each name is unique and ends in `.o`, because old hipcc unpacks an
/// archive into one directory and links the files that match `*.o`.
#[derive(Default)]
pub struct MemberNames(HashMap<BString, usize>);

impl MemberNames {
    pub fn next(&mut self, stem: &[u8], suffix: &str) -> BString {
        let mut name = BString::from([stem, suffix.as_bytes()].concat());
        while let Some(repeats) = self.0.get_mut(&name) {
            *repeats += 1;
            let stem = name.strip_suffix(suffix.as_bytes()).unwrap_or_default();
            name = [stem, format!(".{repeats}{suffix}").as_bytes()].concat().into();
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_widens_when_an_offset_passes_32_bits() {
        let last_narrow = u64::from(u32::MAX) - 78;
        let narrow = index(&[(last_narrow, "f".into())], 0).unwrap();
        assert_eq!((&narrow[..2], &narrow[60..]), (&b"/ "[..], &b"\0\0\0\x01\xff\xff\xff\xfff\0"[..]));
        let wide = index(&[(last_narrow + 1, "f".into())], 0).unwrap();
        assert_eq!(&wide[..8], b"/SYM64/ ");
        assert_eq!(&wide[60..], b"\0\0\0\0\0\0\0\x01\0\0\0\x01\0\0\0\x0ef\0\0\0\0\0\0\0");
    }
}
