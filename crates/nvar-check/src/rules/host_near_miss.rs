//! Explains undefined host symbols by definitions of nearly the same name in the link or the process.

use hashbrown::HashSet;
use nvar_formats::IndexMap;
use nvar_input::known_libraries::{Family, KnownLibrary};
use nvar_input::{NameParts, Role, UndefinedHostSymbol};

use super::context::Context;
use crate::library_advice::abi_option;
use crate::markup::{BECAUSE, symbol_name};
use crate::near_miss::Difference;
use crate::outcome::Stage;
use crate::search::NearMiss;
use crate::wording::{file_names, referring_files};
use crate::{Code, Finding, file_name};

/// The number of further symbols of one finding whose near misses are shown.
const MAX_NOTES: usize = 3;

pub(super) fn explain<'a>(context: &Context<'a>, undefs: &mut Vec<&'a UndefinedHostSymbol>) -> Vec<Finding> {
    let has_other_abi = |undef: &UndefinedHostSymbol| {
        context.found.near_misses.get(&undef.symbol).is_some_and(|miss| miss.difference == Difference::StringAbi)
    };
    // If a framework lacks more than the ABI explains, it is another release, and changing the ABI would not be enough.
    let owners =
        undefs.iter().filter(|undef| !has_other_abi(undef)).filter_map(|undef| KnownLibrary::of_symbol(&undef.symbol));
    let changed = HashSet::<_>::from_iter(
        owners.filter(|known| known.family == Family::Framework && context.outcome.stage == Stage::Load),
    );
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::default();
    undefs.retain(|&undef| {
        let Some(miss) = context.found.near_misses.get(&undef.symbol).filter(|miss| miss.is_convincing) else {
            return true;
        };
        let has_changed = matches!(miss.difference, Difference::Parameters | Difference::Scope);
        // The rule for version skew gathers all that a well-known library lacks, and knows its releases.
        let is_skew =
            KnownLibrary::of_symbol(&undef.symbol).is_some_and(|known| has_changed || changed.contains(known));
        if is_skew || undef.versioned_by.is_some() {
            return true;
        }
        let kind =
            if has_changed && is_other_release(context, miss) { Difference::Parameters } else { miss.difference };
        groups.entry((&miss.source.location.file, kind)).or_default().push((undef, miss));
        false
    });
    groups.into_values().map(|group| describe(context, &group, undefs)).collect()
}

/// A binary that links has seen the headers of its libraries, so at the load a difference means that they have changed.
fn is_other_release(context: &Context, miss: &NearMiss) -> bool {
    context.outcome.stage == Stage::Load && miss.source.role == Role::SharedLibrary
}

fn describe<'a>(
    context: &Context<'a>,
    group: &[(&'a UndefinedHostSymbol, &NearMiss)],
    others: &mut Vec<&'a UndefinedHostSymbol>,
) -> Finding {
    let (first, miss) = group[0];
    let (location, mut undefs) = (&miss.source.location, Vec::from_iter(group.iter().map(|&(undef, _)| undef)));
    let users = referring_files(undefs.clone());
    let framework = KnownLibrary::of_file(&location.file).filter(|known| known.family == Family::Framework);
    let (user_names, name) =
        (file_names(users.clone()), framework.map_or_else(|| file_name(&location.file), |own| own.title.into()));
    let contrast = |&(undef, miss): &(&UndefinedHostSymbol, &NearMiss)| {
        format!("{} defines {}, not {}", miss.source.location, symbol_name(&miss.symbol), symbol_name(&undef.symbol))
    };
    let finding = |cause, undefs| {
        context
            .finding(Code::UndefinedHostSymbol, cause, undefs)
            .notes(group.iter().skip(1).take(MAX_NOTES).map(contrast))
    };
    match miss.difference {
        Difference::StringAbi => {
            let [own, theirs] =
                [&first.symbol, &miss.symbol].map(|symbol| abi_option(NameParts::of(symbol).string_abi()));
            let cause = format!(
                "{user_names} was compiled with {own}, and {name} with {theirs}{BECAUSE}{}",
                contrast(&group[0])
            );
            finding(cause, undefs)
                .fix_by_building(
                    users,
                    format!("compile {user_names} with {theirs}"),
                    &format!("that was compiled with {theirs}"),
                )
                .fix(format!("use a build of {name} that was compiled with {own}"))
        }
        Difference::Parameters | Difference::Scope if is_other_release(context, miss) => {
            let is_of_same = |undef: &mut &UndefinedHostSymbol| {
                context.found.namespace_owners.get(&undef.symbol).is_some_and(|owner| *owner == location.file)
            };
            undefs.extend(others.extract_if(.., is_of_same));
            finding(
                format!("{user_names} was built for another release of {name}{BECAUSE}{}", contrast(&group[0])),
                undefs,
            )
            .fix_by_building(
                users,
                format!("rebuild {user_names} against this {name}"),
                &format!("that was made for this {name}"),
            )
            .fix(format!("use the {name} that {user_names} was built for"))
        }
        difference => {
            let (cause, fix) = difference.describe(&first.symbol, &miss.symbol, location);
            finding(cause, undefs).fix(fix)
        }
    }
}
