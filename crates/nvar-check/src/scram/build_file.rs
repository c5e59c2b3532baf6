//! Reads the products that a BuildFile.xml declares, and the packages and tools that each uses.
//!
//! The file is XML without a root element. A `<use>` applies to the `<library>` or `<bin>` around it, or else to all the
//! products of the file. Any other element around it, apart from `<export>` and `<environment>`, is a condition.

use std::path::Path;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

/// What one BuildFile.xml declares.
#[derive(Default, Debug, PartialEq)]
pub struct BuildFile {
    pub(super) products: Vec<Declaration>,
    uses: Vec<Use>,
    /// Whether the package gives its library to the links of its users.
    pub(super) exports_library: bool,
}

/// A `<library>` or a `<bin>`.
#[derive(Debug, PartialEq)]
pub(super) struct Declaration {
    pub(super) name: String,
    /// The start of the element's tag, by which a reader finds it.
    pub(super) tag: String,
}

/// A `<use>`.
#[derive(Debug, PartialEq)]
pub(super) struct Use {
    pub(super) name: String,
    /// The position of the only product that it applies to.
    product: Option<usize>,
    /// Whether it may give the link nothing, because it is under a condition or is only for headers.
    pub(super) is_restricted: bool,
}

/// What the open elements mean for those inside them.
#[derive(Clone, Copy, Default)]
struct Scope {
    product: Option<usize>,
    is_conditional: bool,
    is_export: bool,
}

impl BuildFile {
    /// Reads as far as the first error, which SCRAM itself reports.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let (mut reader, mut this, mut scopes) = (Reader::from_str(&text), Self::default(), Vec::new());
        loop {
            let outer = scopes.last().copied().unwrap_or_default();
            match reader.read_event() {
                Ok(Event::Start(element)) => scopes.push(this.add(&element, outer)),
                Ok(Event::Empty(element)) => drop(this.add(&element, outer)),
                Ok(Event::End(_)) => drop(scopes.pop()),
                Ok(Event::Eof) | Err(_) => return this,
                Ok(_) => {}
            }
        }
    }

    /// Records an element, and returns the scope inside it.
    fn add(&mut self, element: &BytesStart, outer: Scope) -> Scope {
        let attribute = |name: &str| Some(element.try_get_attribute(name).ok()??.value.into_owned());
        match element.name().0 {
            kind @ ("library" | "bin") => {
                let (key, value) = attribute("name").map_or(("file", attribute("file")), |name| ("name", Some(name)));
                let value = value.unwrap_or_default();
                // A product without a name is called after its first source file.
                let first_file = Path::new(value.split([',', ' ']).next().unwrap_or_default());
                let stem = first_file.file_stem().unwrap_or_default().to_string_lossy();
                let name = if key == "name" { value.clone() } else { stem.into_owned() };
                self.products.push(Declaration { name, tag: format!("<{kind} {key}=\"{value}\">") });
                // A condition around the whole product holds whenever the product is built.
                return Scope { product: Some(self.products.len() - 1), ..Scope::default() };
            }
            "use" => {
                let is_restricted = outer.is_conditional || attribute("source_only").is_some_and(|value| value != "0");
                self.uses.extend(attribute("name").map(|name| Use { name, product: outer.product, is_restricted }));
            }
            "lib" => self.exports_library |= outer.is_export,
            "export" => return Scope { is_export: true, ..outer },
            "environment" => {}
            _ => return Scope { is_conditional: true, ..outer },
        }
        outer
    }

    pub(super) fn declaration_of(&self, product: &str) -> Option<&Declaration> {
        self.products.iter().find(|each| each.name == product)
    }

    /// Returns the `<use>` elements that apply to a product.
    pub(super) fn uses_of(&self, product: &str) -> impl Iterator<Item = &Use> {
        self.uses.iter().filter(move |each| each.product.is_none_or(|position| self.products[position].name == product))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"<use name="A/All"/>
        <!-- <use name="A/Commented"/> -->
        <iftool name="cuda">
          <library file="*.cc *.cu" name="Fit">
            <use name='cuda' /><use name="A/Headers" source_only="1"/>
            <ifarchitecture name="_amd64_"><use name="A/Wide"/></ifarchitecture>
          </library>
        </iftool>
        <bin file="dump.cc,more.cc"><use name="A/Dump"/></bin>
        <export><lib name="1"/></export>"#;

    fn uses(file: &BuildFile, product: &str) -> String {
        let shown = |each: &Use| format!("{}{}", each.name, if each.is_restricted { "?" } else { "" });
        Vec::from_iter(file.uses_of(product).map(shown)).join(" ")
    }

    #[test]
    fn each_product_has_its_own_uses_and_those_of_the_file() {
        let file = BuildFile::parse(TEXT.as_bytes());
        assert_eq!(uses(&file, "Fit"), "A/All cuda A/Headers? A/Wide?");
        assert_eq!(uses(&file, "dump"), "A/All A/Dump");
        assert_eq!(file.declaration_of("dump").map(|each| &*each.tag), Some(r#"<bin file="dump.cc,more.cc">"#));
        assert!(file.exports_library && !BuildFile::parse(br#"<lib name="z"/>"#).exports_library);
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let saved = [&b"\xef\xbb\xbf<!-- M\xfcller -->\r\n"[..], TEXT.replace('\n', "\r\n").as_bytes()].concat();
        assert_eq!(BuildFile::parse(&saved), BuildFile::parse(TEXT.as_bytes()));
    }
}
