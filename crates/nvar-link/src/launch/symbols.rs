//! Which binary's definition a reference reaches, be the binaries linked or yet to be.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bstr::{BStr, BString};
use hashbrown::HashMap;
use nvar_formats::elf::Import;
use nvar_gpu::compat::Binaries;
use nvar_input::{AtLocation, Imports, InputCause, InputError};

use super::output::Output;
use crate::loader::{Order, Scope};

pub(super) struct Symbols<'a> {
    pub(super) scope: &'a Scope<'a>,
    pub(super) output: Option<&'a Output<'a>>,
    /// Of the binaries with CUDA code: each name that the loader looks up, with its version.
    imports: HashMap<usize, Arc<Imports>>,
    known: RefCell<HashMap<VersionedName, Rc<[usize]>>>,
}

type VersionedName = (BString, Option<BString>);

impl<'a> Symbols<'a> {
    pub(super) fn new(
        scope: &'a Scope<'a>,
        output: Option<&'a Output<'a>>,
        binaries: &Binaries,
    ) -> Result<Self, InputError> {
        let mut imports = HashMap::new();
        for &user in &binaries.with_code {
            if let Some((unit, table)) = scope.tables.get(user) {
                let owned = |import: &Import| (import.name.to_owned(), import.version.map(BStr::to_owned));
                let read = || table.imports().map(|all| Arc::new(Imports::from_iter(all.iter().map(owned))));
                imports.insert(
                    user,
                    unit.bytes
                        .cache()
                        .imports
                        .get(&unit.bytes.cache_key(), || read().map_err(InputCause::other))
                        .at(&unit.location)?,
                );
            }
        }
        Ok(Self { scope, output, imports, known: RefCell::default() })
    }

    /// Otherwise the linker has bound it within the binary, or it has no such reference.
    pub(super) fn looks_up(&self, user: usize, name: &[u8]) -> bool {
        match self.imports.get(&user) {
            Some(imports) => imports.contains_key(name),
            None => self.output.is_some_and(|output| (output.looks_up)(name)),
        }
    }

    pub(super) fn version(&self, user: usize, name: &[u8]) -> Option<&BStr> {
        self.imports.get(&user)?.get(name)?.as_ref().map(BStr::new)
    }

    /// The binaries that could serve `user`, sorted.
    pub(super) fn definers(&self, user: usize, name: &[u8]) -> Rc<[usize]> {
        let version = self.version(user, name);
        let find = || {
            // The load has been judged already, and with it any damage to these tables.
            let mut definers = self.scope.definers(name, version).unwrap_or_default();
            definers.extend(self.output.filter(|output| (output.exports)(name)).map(|_| self.scope.tables.len()));
            definers.into()
        };
        Rc::clone(self.known.borrow_mut().entry((name.into(), version.map(BStr::to_owned))).or_insert_with(find))
    }

    pub(super) fn is_offered_by(&self, binary: usize, name: &[u8]) -> bool {
        self.definers(binary, name).binary_search(&binary).is_ok()
    }

    /// `None` if nothing defines it.
    pub(super) fn bind(&self, order: &Order, user: usize, name: &[u8]) -> Option<usize> {
        if self.looks_up(user, name) { order.first(user, &self.definers(user, name), |_| true) } else { Some(user) }
    }
}
