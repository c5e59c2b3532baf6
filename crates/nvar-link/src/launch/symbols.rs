//! Tells which binary's definition a reference is bound to, for the loaded binaries and a host link's output alike.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bstr::{BStr, BString};
use hashbrown::HashMap;
use nvar_formats::elf::Import;
use nvar_gpu::compat::{BinaryId, CudaBinaries};
use nvar_input::{AtLocation, Imports, InputCause, InputError};

use super::Output;
use crate::loader::{LoadOrder, Scope};

/// The imports and exports of a process. They do not depend on the load order, so the search for fixes reuses them.
pub(super) struct Bindings<'a> {
    scope: &'a Scope<'a>,
    output: Option<&'a Output<'a>>,
    /// For each loaded binary with CUDA code, the names that its dynamic relocations refer to, with their versions.
    imports: HashMap<BinaryId, Arc<Imports>>,
    /// The results of `definers` so far.
    definers: RefCell<HashMap<VersionedName, Rc<[BinaryId]>>>,
}

type VersionedName = (BString, Option<BString>);

impl<'a> Bindings<'a> {
    pub(super) fn new(
        scope: &'a Scope<'a>,
        output: Option<&'a Output<'a>>,
        binaries: &CudaBinaries,
    ) -> Result<Self, InputError> {
        let mut imports = HashMap::new();
        for &user in &binaries.with_code {
            let Some((unit, dynamic)) = scope.tables.get(user) else { continue };
            let owned = |import: &Import| (import.name.to_owned(), import.version.map(BStr::to_owned));
            let read = || dynamic.imports().map(|all| Arc::new(Imports::from_iter(all.iter().map(owned))));
            let cached = unit.bytes.cache().imports.get(&unit.bytes.cache_key(), || read().map_err(InputCause::other));
            imports.insert(user, cached.at(&unit.location)?);
        }
        Ok(Self { scope, output, imports, definers: RefCell::default() })
    }

    /// Whether the loader binds the references of `user` to a name. Otherwise the linker has bound them within the
    /// binary, or there are none.
    pub(super) fn is_imported(&self, user: BinaryId, name: &[u8]) -> bool {
        match self.imports.get(&user) {
            Some(imports) => imports.contains_key(name),
            None => self.output.is_some_and(|output| (output.looks_up)(name)),
        }
    }

    /// Returns the symbol version with which `user` imports a name.
    pub(super) fn version(&self, user: BinaryId, name: &[u8]) -> Option<&BStr> {
        self.imports.get(&user)?.get(name)?.as_ref().map(BStr::new)
    }

    /// Returns the binaries that export a name with the version that `user` requires, sorted.
    pub(super) fn definers(&self, user: BinaryId, name: &[u8]) -> Rc<[BinaryId]> {
        let version = self.version(user, name);
        let find = || {
            // The check of the load has already reported any damage to the symbol tables.
            let mut definers = self.scope.definers(name, version).unwrap_or_default();
            if self.output.is_some_and(|output| (output.exports)(name)) {
                definers.push(self.scope.tables.next_idx());
            }
            definers.into()
        };
        Rc::clone(self.definers.borrow_mut().entry((name.into(), version.map(BStr::to_owned))).or_insert_with(find))
    }

    pub(super) fn is_exported(&self, binary: BinaryId, name: &[u8]) -> bool {
        self.definers(binary, name).binary_search(&binary).is_ok()
    }

    /// Returns the binary that the references of `user` to a name are bound to, or `None` if the name is undefined.
    pub(super) fn bind(&self, order: &LoadOrder, user: BinaryId, name: &[u8]) -> Option<BinaryId> {
        if !self.is_imported(user, name) {
            return Some(user);
        }
        order.first_definer(user, &self.definers(user, name), |_| true)
    }
}
