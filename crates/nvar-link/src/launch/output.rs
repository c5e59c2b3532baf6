//! A binary that is yet to be linked, at the head of a process.

use std::path::Path;

use nvar_input::Unit;

use crate::loader::Scope;

/// What a host link would write.
pub struct Output<'a> {
    pub path: &'a Path,
    pub objects: Vec<&'a Unit>,
    pub exports: &'a dyn Fn(&[u8]) -> bool,
    /// Whether its own references to a name will be left to the loader.
    pub looks_up: &'a dyn Fn(&[u8]) -> bool,
}

/// The units that hold the code of a process, each with the position of its binary. The output comes last.
pub(super) fn all_units<'a>(scope: &Scope<'a>, output: Option<&Output<'a>>) -> Vec<(usize, &'a Unit)> {
    let loaded = scope.tables.iter().enumerate();
    let loaded = loaded.flat_map(|(binary, (unit, _))| unit.parts().iter().map(move |part| (binary, part)));
    let objects = output.into_iter().flat_map(|output| &output.objects);
    loaded.chain(objects.map(|&object| (scope.tables.len(), object))).collect()
}
