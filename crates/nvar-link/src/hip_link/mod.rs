//! Simulates the device link of `hipcc -fgpu-rdc`, and of clang with either of its offload drivers.

mod folding;
mod host_half;
mod inputs;
mod liveness;
mod lld;
mod plan;
mod simulator;
mod store;
mod survey;
mod table;
mod targets;

use nvar_input::InputCause;
use nvar_input::Unknown;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;
use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::archive::base_name;
use nvar_formats::{Machine, host_machine};

use self::folding::Certainty;
use self::plan::{Plan, Stop};
pub use self::simulator::HipSimulator;
use self::store::bitcode_libraries;
use self::targets::Groups;
use crate::{Clang, Command, DeviceLink, DeviceLinkError, Toolchain};
use nvar_input::{InputError, Location, path_bytes};

impl HipSimulator<'_> {
    fn link(&self, command: &Command) -> DeviceLink {
        let plan = match self.plan(command) {
            Ok(plan) => plan,
            Err(stop) => return self.stopped(stop, command),
        };
        let mut link = DeviceLink::new(Toolchain::Hip(plan.clang), None);
        let inputs = inputs::list(self, command, &plan, &mut link);
        link.machine = inputs.all().find_map(|object| host_machine(&object.bytes).ok()).or(Machine::native());
        if link.fails() {
            return link;
        }
        if plan.links_device() && (plan.clang.has_new_driver || inputs.has_object) {
            let groups = targets::group(&plan, &inputs, &mut link);
            let argument = command.offload_targets().next().map(|(argument, _)| argument);
            link.targets = groups.keys().map(|&target| (target.into(), argument)).collect();
            if link.unknowns.is_empty() {
                self.link_targets(&plan, &groups, &mut link);
            }
        }
        link.host_half = Some(match plan.host.as_ref().zip(link.machine) {
            Some((line, machine)) => host_half::after(&plan, line, &inputs, link.real_targets(), machine),
            None => Err(Unknown::NoPlan(command.program().clone())),
        });
        link
    }

    fn stopped(&self, stop: Stop, command: &Command) -> DeviceLink {
        let blank = |clang: Option<Clang>| {
            DeviceLink::new(Toolchain::Hip(clang.unwrap_or_else(|| self.compiler_of(command))), None)
        };
        match stop {
            Stop::Rejected(rejection, clang) => {
                DeviceLink { errors: [(DeviceLinkError::Rejected(rejection), Vec::new())].into(), ..blank(clang) }
            }
            Stop::Unknown(unknown, clang) => DeviceLink { unknowns: [unknown].into(), ..blank(clang) },
        }
    }

    fn link_targets(&self, plan: &Plan, groups: &Groups, link: &mut DeviceLink) {
        let (mut undefined, mut unsettled, mut certain) = (IndexMap::new(), IndexMap::new(), HashSet::new());
        for (&target, shares) in groups {
            for (need, certainty) in lld::run(plan, target, shares, link) {
                certain.extend((certainty == Certainty::Certain).then(|| need.symbol.clone()));
                need.add_to(if certainty == Certainty::Doubtful { &mut unsettled } else { &mut undefined });
            }
            if !plan.clang.has_new_driver && (link.fails() || !undefined.is_empty()) {
                link.stops_at.get_or_insert(target.into());
            }
        }
        if !undefined.is_empty()
            && !plan.clang.has_new_driver
            && let Some(library) = self.bitcode_library(link)
        {
            let cause = InputCause::BitcodeLibrary;
            return link.unknowns.extend([Unknown::Input(InputError { location: library, cause })]);
        }
        unsettled.retain(|symbol, _| !undefined.contains_key(symbol));
        link.unknowns.extend((!unsettled.is_empty()).then_some(Unknown::Folding));
        link.foldable = undefined.keys().filter(|&symbol| !certain.contains(symbol)).cloned().collect();
        (link.undefined, link.unsettled) = (undefined.into_values().collect(), unsettled.into_values().collect());
    }

    fn bitcode_library(&self, link: &DeviceLink) -> Option<Location> {
        let in_directory = |directory: &PathBuf| {
            self.bitcode_libraries.get(directory, || Arc::new(bitcode_libraries(self.system, directory)))
        };
        let mut files = link.directories.iter().flat_map(|directory| in_directory(directory).to_vec());
        let is_meant = |name: &[u8]| link.libraries.iter().any(|library| name.contains_str(&library.name));
        files.find(|path| is_meant(base_name(path_bytes(path)))).map(Location::file)
    }
}
