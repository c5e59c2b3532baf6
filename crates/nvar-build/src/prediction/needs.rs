//! Which steps take which others' outputs.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_input::as_path;

use crate::overlay::OverlayFs;
use crate::step::Step;

/// Declared inputs, and the libraries that a command only names, as CMake's device link of a static library does.
pub(super) fn needs(steps: &[Step], overlay: &OverlayFs) -> Vec<BTreeSet<usize>> {
    let makers: HashMap<_, _> = steps.iter().map(|step| &step.output).zip(0..).collect();
    let of_step = |(own, step): (usize, &Step)| {
        let args = || step.args.iter();
        let directories = IndexSet::<_>::from_iter(args().filter_map(|arg| arg.strip_prefix(b"-L")).map(as_path));
        let names = args().filter_map(|arg| arg.strip_prefix(b"-l"));
        let names = names.flat_map(|name| [".so", ".a"].map(|ending| [b"lib", name, ending.as_bytes()].concat()));
        let names = names.filter(|name| overlay.has_name(as_path(name)));
        let by_flag = IndexSet::<_>::from_iter(names)
            .into_iter()
            .flat_map(|name| directories.iter().map(move |directory| directory.join(as_path(&name))));
        let by_path = args().filter(|arg| !arg.starts_with(b"-")).map(|arg| as_path(arg).to_owned());
        let all = by_flag.chain(by_path).map(|path| step.directory.join(path)).chain(step.inputs.iter().cloned());
        all.filter_map(|path| makers.get(overlay.find(&path)?.0).copied()).filter(|&maker| maker != own).collect()
    };
    steps.iter().enumerate().map(of_step).collect()
}
