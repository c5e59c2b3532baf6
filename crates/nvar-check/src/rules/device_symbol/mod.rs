//! Device code uses a symbol that no input defines for its target.

mod device_runtime;
mod host_only;
mod left_off;
mod near_miss;
mod needs;
mod out_of_reach;

use nvar_formats::GpuCode;
use nvar_input::UndefinedDeviceSymbol;

use self::host_only::explain_host_definitions;
use self::needs::{definitions, finding, platform, shares_platform, with_whole_programs};
use self::out_of_reach::{
    already_linked, for_other_platform, for_other_targets, linked_before, skipped_by_driver, unseen_by_nvlink,
    why_skipped,
};
use super::context::Context;
use crate::Finding;
use crate::providers::{choose, prefer};
use crate::search::{DeviceDefinition, HostDefinition};
use crate::wording::{rdc_flag, users};

/// Whether a definition accounts for a need, and the finding that results.
type Cause = (
    fn(&Context, &UndefinedDeviceSymbol, &DeviceDefinition) -> bool,
    fn(&Context, &DeviceDefinition, &[&UndefinedDeviceSymbol]) -> Finding,
);

/// A fault in an input goes before any other file, which would only bring a second definition.
const CAUSES: [Cause; 8] = [
    (|context, _, found| why_skipped(context, found).is_some(), skipped_by_driver),
    (|context, _, found| linked_before(context, found).is_some(), already_linked),
    (|context, need, found| is_input(context, need, found) && found.skipped.is_none(), for_other_targets),
    (|context, need, found| is_input(context, need, found) && !found.source.role.is_linked(), unseen_by_nvlink),
    (|_, need, found| found.skipped.is_none() && serves(need, found), left_off::explain),
    (|_, need, found| found.skipped.is_none() && shares_platform(need, found), for_other_targets),
    (|_, need, found| shares_platform(need, found), unseen_by_nvlink),
    (|_, _, _| true, for_other_platform),
];

pub(super) fn explain<'a>(context: &Context<'a>, mut needs: Vec<&'a UndefinedDeviceSymbol>) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(device_runtime::explain(context, &mut needs));
    let hides_its_code = |found: &&HostDefinition| {
        let is_uncooperative = matches!(found.gpu_code, GpuCode::WholeProgram(_) | GpuCode::HiddenByHostLto(_));
        is_uncooperative && found.source.is_part_of(context.outcome) && !found.source.role.is_linked()
    };
    findings.extend(explain_host_definitions(context, &mut needs, hides_its_code));
    for (applies, describe) in CAUSES {
        let choice = choose(needs, |need| {
            let mut offers: Vec<_> = definitions(context, need).filter(|found| applies(context, need, found)).collect();
            // The file that the corrected command takes, and else the one that this command meant to.
            prefer(&mut offers, |file| context.fix.is_some_and(|fix| fix.added.contains(file)));
            prefer(&mut offers, |file| context.link.is_some_and(|link| link.fruitless_search_for(file).is_some()));
            offers
        });
        for (found, needs) in choice.supplied.into_values() {
            findings.push(describe(context, found, &needs).leading_with(&found.source));
        }
        needs = choice.rest;
    }

    findings.extend(explain_host_definitions(context, &mut needs, |found| {
        found.is_exported || found.gpu_code != GpuCode::None
    }));
    findings.extend(near_miss::explain(context, &mut needs));
    if !needs.is_empty() {
        let users = users(needs.iter().flat_map(|need| &need.referenced_by));
        let cause = format!("nothing that nvar looked at defines the device code that {users} needs");
        let add = format!(
            "add the archive or {} object that defines it to the device link; --search DIR looks for one",
            rdc_flag(platform(needs[0]))
        );
        let finding = with_whole_programs(context, finding(context, cause, &needs));
        findings.push(left_off::with_fruitless_libraries(context, finding).fix(add));
    }
    findings
}

fn is_input(context: &Context, need: &UndefinedDeviceSymbol, found: &DeviceDefinition) -> bool {
    found.source.is_part_of(context.outcome) && shares_platform(need, found)
}

fn serves(need: &UndefinedDeviceSymbol, found: &DeviceDefinition) -> bool {
    need.targets.iter().all(|target| found.serves.contains(target))
}
