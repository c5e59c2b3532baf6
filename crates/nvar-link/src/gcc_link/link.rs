//! The back end for GCC's offload link: resolves the device symbols of the objects for one target.
//!
//! No code is dropped, so every reference counts. A member of a device library is extracted if it defines a referenced
//! symbol, in any order of the libraries. Nothing here reads a command or a file.

use std::collections::VecDeque;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::gcc_offload::Gimple;
use nvar_formats::{IndexMap, SymbolState};
use nvar_input::{Location, Reference, Symbol, UndefinedDeviceSymbol, supplied};

/// The functions of the maths library that need no call, on either platform. A name also stands for its `float` form.
const ALWAYS_INLINE: &str = "copysign fabs";
/// Those that need none on NVIDIA once the code is optimised, and those that need none with `-ffast-math`.
const INLINE_IF_OPTIMISED: &str = "floor ceil trunc nearbyint fma";
const INLINE_WITH_FAST_MATH: [&str; 4] = ["sinf", "cosf", "exp2f", "log2f"];
/// Those that need no call on the device if they need none on the host.
const INLINE_AS_ON_HOST: &str = "sqrt pow";

/// An object of the host link.
pub(super) struct Object<'a> {
    pub(super) location: &'a Location,
    pub(super) code: Gimple<'a>,
    /// See `Gimple::references_on_host`. It is `None` for an LTO object, which has no host code yet.
    pub(super) on_host: Option<Vec<(&'a BStr, &'a BStr)>>,
}

/// The global symbols of a library for the device.
#[derive(Default)]
pub(super) struct Library {
    /// Each member, with the symbols that it refers to.
    pub(super) members: Vec<(Location, Vec<BString>)>,
    /// The position of the member that defines each symbol.
    pub(super) definitions: HashMap<BString, usize>,
}

/// The symbols that one link leaves undefined.
#[derive(Default)]
pub(super) struct Output {
    pub(super) undefined: Vec<UndefinedDeviceSymbol>,
    /// The symbols whose references the device's compiler may or may not remove.
    pub(super) uncertain: Vec<UndefinedDeviceSymbol>,
}

/// A reference that has yet to be resolved.
struct Pending<'a> {
    name: &'a BStr,
    users: Vec<Reference>,
    /// The calls that lead to a reference in a library, starting in an object.
    chain: Vec<Reference>,
    is_certain: bool,
}

/// The longest chain of calls within the libraries that is recorded.
const MAX_CHAIN: usize = 16;

pub(super) fn link(objects: &[Object], libraries: &[&Library], is_nvptx: bool) -> Output {
    let defined = HashSet::<_>::from_iter(objects.iter().flat_map(|object| object.code.definitions()));
    let member_for =
        |name: &BStr| libraries.iter().find_map(|library| Some(&library.members[*library.definitions.get(name)?]));
    let mut pending = Vec::from_iter(
        objects.iter().flat_map(|object| references(object, is_nvptx, |name| member_for(name).is_some())),
    );
    pending.sort_by_key(|reference| !reference.is_certain);
    let (mut extracted, mut undefined, mut uncertain) = (HashSet::new(), IndexMap::default(), IndexMap::default());
    // The certain references go first, with all that they extract.
    for first in pending {
        let mut queue = VecDeque::from([first]);
        while let Some(Pending { name, users, mut chain, is_certain }) = queue.pop_front() {
            match member_for(name) {
                _ if defined.contains(name) || is_nvptx && supplied::by_driver(name, false) => {}
                Some((location, _)) if !extracted.insert(location) => {}
                Some((location, references)) => {
                    let user = Reference { location: location.clone(), from: Some(Symbol::new(name)) };
                    chain.extend(users.into_iter().take(usize::from(chain.is_empty())));
                    chain.truncate(MAX_CHAIN);
                    chain.push(user.clone());
                    let next = |name| Pending { name, users: vec![user.clone()], chain: chain.clone(), is_certain };
                    queue.extend(references.iter().map(|name| next(name.as_bstr())));
                }
                None => {
                    let (symbol, targets) = (Symbol::new(name), Vec::new());
                    let all =
                        if is_certain || undefined.contains_key(&symbol) { &mut undefined } else { &mut uncertain };
                    UndefinedDeviceSymbol {
                        symbol,
                        is_variable: false,
                        targets,
                        referenced_by: users,
                        call_chain: chain,
                    }
                    .add_to(all);
                }
            }
        }
    }
    Output { undefined: undefined.into_values().collect(), uncertain: uncertain.into_values().collect() }
}

/// Returns the references that an object's code will make once it is compiled for the device.
///
/// GCC's table has the calls that code generation will remove, and lacks the built-in functions and the calls that it
/// will add. The host's copy of the same functions shows both.
fn references<'a>(object: &Object<'a>, is_nvptx: bool, is_in_library: impl Fn(&BStr) -> bool) -> Vec<Pending<'a>> {
    let mut users: IndexMap<&BStr, Vec<Reference>> = IndexMap::default();
    for &(user, name) in object.on_host.iter().flatten() {
        users
            .entry(name)
            .or_default()
            .push(Reference { location: object.location.clone(), from: Some(Symbol::new(user)) });
    }
    let is_optimised =
        object.code.options().rfind(|option| option.starts_with(b"-O")).is_some_and(|level| level != b"-O0");
    let has_fast_math = object
        .code
        .options()
        .any(|option| matches!(option, b"-ffast-math" | b"-Ofast" | b"-funsafe-math-optimizations"));
    let mut references = Vec::new();
    for symbol in object.code.symbols.iter().filter(|symbol| symbol.state != SymbolState::Defined) {
        let (name, own) = (symbol.name, users.swap_remove(symbol.name));
        let is_called_on_host = own.is_some() || object.on_host.is_none();
        let may_be_inline = is_optimised && is_listed(INLINE_IF_OPTIMISED, name)
            || is_optimised && has_fast_math && INLINE_WITH_FAST_MATH.iter().any(|inline| name == inline);
        let is_inline = is_listed(ALWAYS_INLINE, name)
            || is_nvptx && may_be_inline
            || !is_called_on_host && is_listed(INLINE_AS_ON_HOST, name);
        if !is_inline && (symbol.state == SymbolState::Undefined || is_nvptx) {
            let users = own.unwrap_or_else(|| vec![Reference { location: object.location.clone(), from: None }]);
            references.push(Pending {
                name,
                users,
                chain: Vec::new(),
                is_certain: is_called_on_host && !may_be_inline,
            });
        }
    }
    // The other references of the host's copy are to the host's runtimes, or to functions that the optimiser has inlined.
    let is_added = |name: &BStr| name == "__stack_chk_fail" || name.ends_with(b"_chk") || name.starts_with(b"sincos");
    let built_in =
        users.into_iter().filter(|(name, _)| is_added(name) || is_in_library(name) && !name.starts_with(b"GO"));
    references.extend(built_in.map(|(name, users)| Pending { name, users, chain: Vec::new(), is_certain: true }));
    references
}

fn is_listed(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|listed| matches!(name.strip_prefix(listed.as_bytes()), Some(b"" | b"f")))
}
