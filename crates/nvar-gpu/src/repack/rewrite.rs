//! A whole file with some of its modules rebuilt.

use nvar_edit::archive::{self, NewMember, Style};
use nvar_edit::{Output, Rebuilt, replace_containers};
use nvar_formats::archive::{Archive, base_name};
use nvar_input::{AtLocation, InputError, Location, consume_in_order};

use crate::inspect::{Contents, ListedObject};

/// An item for each module.
pub type Rewritten<'b> = Vec<Option<Rebuilt<'b>>>;

/// A thin archive gives an ordinary one, since its members are other files.
pub fn rewrite<'b>(contents: &Contents<'b>, modules: Rewritten<'b>) -> Result<Output<'b>, InputError> {
    let binary = contents.binary;
    if !binary.is_thin && modules.iter().all(Option::is_none) {
        return Ok(Output::from(&binary.bytes[..]));
    }
    let mut modules = modules.into_iter();
    let own = |unit: &ListedObject| Vec::from_iter(modules.by_ref().take(unit.host_file.containers.len()));
    let work = Vec::from_iter(contents.units.iter().zip(contents.units.iter().map(own)));
    let replace = |(unit, own): (&ListedObject<'b>, Rewritten<'b>)| match own.iter().any(Option::is_some) {
        true => replace_containers(&unit.host_file, own).at(&unit.location),
        false => Ok(unit.host_file.bytes.into()),
    };
    let mut units = consume_in_order(work, replace).into_iter().collect::<Result<Vec<_>, _>>()?;
    let Some(members) = &binary.members else { return Ok(units.pop().unwrap_or_default()) };

    let location = Location::file(&binary.path);
    let old = Archive::parse(&binary.bytes).at(&location)?;
    let member = |(member, contents): (&nvar_input::ArchiveMember, _)| {
        let name = if old.is_thin { base_name(&member.name).into() } else { member.name.clone() };
        NewMember { stamp: member.stamp, symbols: Some(Vec::new()), ..NewMember::unindexed(name, contents) }
    };
    let mut members = Vec::from_iter(members.iter().zip(units).map(member));
    // No host symbol comes or goes.
    for (symbol, position) in old.indexed_symbols().at(&location)? {
        members[position].symbols.get_or_insert_default().push(symbol);
    }
    archive::write(members, Style { is_thin: false, index_date: old.has_index.then_some(0) }).at(&location)
}
