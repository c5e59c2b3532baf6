//! Reads the module-level declarations of PTX, and turns them into the symbols that ptxas would generate.

mod parser;
mod tokens;

use bstr::ByteSlice;
use hashbrown::HashSet;

use self::parser::{Declarations, Detail};
use self::tokens::Tokens;
use super::{CudaVersion, DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, Positions, Target};
use crate::{Error, ListedSymbol, Result};

pub(crate) fn is_ptx(data: &[u8]) -> bool {
    let mut tokens = Tokens(data);
    tokens.next() == Some(b".version") && tokens.nth(1) == Some(b".target")
}

pub(crate) fn target(text: &[u8]) -> Result<Target> {
    let name = Tokens(text).nth(3).unwrap_or_default();
    Target::parse(&name.to_str_lossy())
        .ok_or_else(|| Error::unsupported(format!("PTX for unknown target {}", name.as_bstr())))
}

/// Returns the PTX ISA version from the `.version` directive.
pub(crate) fn version(text: &[u8]) -> Option<CudaVersion> {
    Tokens(text).nth(1)?.to_str().ok()?.parse().ok()
}

/// Returns the oldest toolkit or driver that reads this PTX.
pub(crate) fn toolkit(text: &[u8]) -> Option<CudaVersion> {
    version(text).and_then(CudaVersion::min_toolkit_for_ptx)
}

pub(crate) fn code(text: &[u8], ptxas_options: &[u8]) -> Result<DeviceCode> {
    let mut symbols = symbols(declarations(text, Detail::Names)?);
    for kernel in symbols.iter_mut().filter(|symbol| symbol.kind == DeviceSymbolKind::Kernel) {
        kernel.register_limit = kernel.register_limit.or_else(|| max_register_count(ptxas_options));
    }
    Ok(DeviceCode {
        symbols: symbols.into(),
        toolkit: toolkit(text),
        virtual_number: target(text)?.number,
        is_finished: false,
    })
}

/// Lists the module-level symbols. The size of a function is the length of its text.
pub(crate) fn listed_symbols(text: &[u8]) -> Result<Vec<ListedSymbol>> {
    let list = |declaration: parser::Declaration| {
        let (symbol, footprint) = (ListedSymbol::from(declaration.symbol), declaration.length as u64);
        let is_function = !matches!(symbol.kind, DeviceSymbolKind::Variable(_));
        if !symbol.is_defined() {
            return symbol;
        }
        ListedSymbol { size: if is_function { Some(footprint) } else { symbol.size }, footprint, ..symbol }
    };
    Ok(declarations(text, Detail::Lengths)?.into_values().map(list).collect())
}

fn declarations(text: &[u8], detail: Detail) -> Result<Declarations<'_>> {
    if !is_ptx(text) {
        return Err(Error::damaged("PTX does not start with .version and .target"));
    }
    parser::parse(text, detail)
}

fn max_register_count(ptxas_options: &[u8]) -> Option<u32> {
    let (_, rest) = ptxas_options.split_once_str("-maxrregcount")?;
    rest.fields_with(|letter| letter == '=' || letter == ' ').next()?.to_str().ok()?.parse().ok()
}

fn symbols(mut declarations: Declarations) -> Vec<DeviceSymbol> {
    // ptxas drops an unused declaration of a function, but keeps that of a variable.
    let used: HashSet<_> = declarations.values().flat_map(|declaration| declaration.body.all_names()).collect();
    declarations.retain(|name, declaration| {
        declaration.symbol.linkage != Linkage::Undefined
            || declaration.symbol.storage().is_some()
            || used.contains(name)
    });
    let positions = |names: &mut dyn Iterator<Item = &[u8]>| {
        let mut positions: Positions = names.filter_map(|name| declarations.get_index_of(name)).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    };
    let mut symbols: Vec<_> = declarations.values().map(|declaration| declaration.symbol.clone()).collect();
    for (position, declaration) in declarations.values().enumerate() {
        let body = &declaration.body;
        symbols[position].uses = positions(&mut body.all_names());
        symbols[position].uses.retain(|used| *used != position);
        symbols[position].calls = positions(&mut body.called.iter().copied());
        symbols[position].indirect_calls.clone_from(&body.indirect_calls);
        for named in positions(&mut body.named.iter().copied()) {
            symbols[named].is_address_taken = !matches!(symbols[named].kind, DeviceSymbolKind::Variable(_));
        }
        // A variable that is declared in a body is local to that function, even if another has the same name.
        for variable in &body.variables {
            let next = symbols.len();
            symbols[position].uses.push(next);
            symbols.push(variable.clone());
        }
    }
    symbols
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(text: &[u8], describe: impl Fn(&DeviceSymbol, &dyn Fn(&[usize]) -> String) -> String) -> Vec<String> {
        let symbols = code(text, b"").unwrap().symbols;
        let names =
            |positions: &[usize]| Vec::from_iter(positions.iter().map(|&at| symbols[at].name.to_string())).join(" ");
        symbols.iter().map(|symbol| describe(symbol, &names)).collect()
    }

    #[test]
    fn reads_declarations_however_they_are_laid_out() {
        let text = b"// .extern .func commented;\r\n.version 8.4 .target sm_90a, debug .address_size 64
            .file 1 \"a{.func b.cu\"
            .extern .func (.param .b32 result)\n far\n(\n.param .b32 x\n)\n;
            .visible .func later; .visible .func other; .extern .func unused();
            .extern .shared .align 4 .b8 dynamic[]; .extern .shared .b8 fixed[8];
            .visible .global .attribute(.managed) .u64 table[2] = {generic(far), 0}, plain;
            .weak .entry k$1() .maxntid 1, 1, 1 .pragma \"nounroll\";
            { .shared .align 8 .v2 .b32 tile[3][0x10]; { call.uni later, (); } ld.u8 %r, [fixed+4]; }
            .visible .func later { /* far */ ret; }
            .alias other, later;
            .section .debug_info { .b64 far }\0";
        let described = describe(text, |symbol, names| {
            let kind =
                symbol.storage().map_or(format!("{:?}", symbol.kind), |at| format!("{:?}:{}", at.space, at.size));
            format!("{:?} {kind} {}({})", symbol.linkage, symbol.name, names(&symbol.uses))
        });
        assert_eq!(
            described,
            [
                "Undefined Function far()",
                "Exported Function later()",
                "Exported Function other(later)",
                "BoundAtLaunch Shared:0 dynamic()",
                "Undefined Shared:8 fixed()",
                "Exported Managed:16 table(far)",
                "Exported Managed:8 plain()",
                "Exported Kernel k$1(later fixed tile)",
                "Local Shared:384 tile()",
            ]
        );
        assert_eq!(target(text).unwrap().to_string(), "sm_90a");
        assert_eq!(code(text, b"").unwrap().toolkit, Some(CudaVersion::new(12, 4)));
    }

    /// The prototypes are those that ptxas 12.1 wrote for these declarations.
    #[test]
    fn tells_calls_from_addresses_and_spells_prototypes() {
        let text = b".version 8.1 .target sm_80
            .extern .func (.param .f64 r) a(.param .b8 x, .param .b16 y, .param .f32 z, .param .u64 w,
                .param .align 4 .b8 s[12], .param .align 8 .b64 t[2]);
            .extern .func (.reg .b32 r) b(.reg .f32 x, .reg .b64 y);
            .func c .noreturn { call.uni (r), a, (x); mov.u64 %rd, b; call c;
                p: .callprototype (.param .b32 _) _ (.param .b64 _); call (r), %rd, (x), p; }";
        let described = describe(text, |symbol, names| {
            let (prototype, indirect) = (symbol.prototype.as_ref().unwrap(), &symbol.indirect_calls);
            format!("{prototype:?} {} [{}] {indirect:?}", symbol.is_address_taken, names(&symbol.calls))
        });
        assert_eq!(
            described,
            [
                r##"Prototype("#dbhflb12l2") false [] []"##,
                r##"Prototype("#ifl") true [] []"##,
                r##"Prototype("#v") false [a c] [Prototype("#il")]"##,
            ]
        );
    }

    #[test]
    fn a_listing_finds_the_end_of_a_body_past_comments_and_strings() {
        let filler = "add.s32 %r1, %r2, %r3;\n".repeat(5);
        let first = format!(" a() {{ {filler} // }}\n {filler} {{ /* }} */ }} {filler} .pragma \"}}\"; }}");
        let text = format!(".version 8.4 .target sm_75 .entry{first} .func b {{ ret; }} .func b;");
        let listed = listed_symbols(text.as_bytes()).unwrap();
        let sizes = Vec::from_iter(listed.iter().map(|symbol| (symbol.name.to_string(), symbol.size.unwrap())));
        assert_eq!(sizes, [("a".to_owned(), first.len() as u64), ("b".to_owned(), 11)]);
    }

    #[test]
    fn an_open_body_is_an_error() {
        assert!(matches!(code(b".version 8.4 .target sm_75 .entry k() { ret;", b""), Err(Error::Truncated(_))));
    }
}
