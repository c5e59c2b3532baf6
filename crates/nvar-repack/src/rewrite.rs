//! A whole file with some of its modules rebuilt.

use nvar_edit::archive::{self, NewMember, Style};
use nvar_edit::{Output, Rebuilt, replace_containers};
use nvar_formats::archive::{Archive, base_name};
use nvar_inspect::{Contents, Unit};
use nvar_link::{AtPlace, InputError, Place, consume_in_order};

/// An item for each module.
pub type Rewritten<'b> = Vec<Option<Rebuilt<'b>>>;

/// A thin archive gives an ordinary one, since its members are other files.
pub fn rewrite<'b>(contents: &Contents<'b>, modules: Rewritten<'b>) -> Result<Output<'b>, InputError> {
    let binary = contents.binary;
    if !binary.is_thin && modules.iter().all(Option::is_none) {
        return Ok(Output::from(&binary.bytes[..]));
    }
    let mut modules = modules.into_iter();
    let own = |unit: &Unit| Vec::from_iter(modules.by_ref().take(unit.holder.containers.len()));
    let work = Vec::from_iter(contents.units.iter().zip(contents.units.iter().map(own)));
    let replace = |(unit, own): (&Unit<'b>, Rewritten<'b>)| match own.iter().any(Option::is_some) {
        true => replace_containers(&unit.holder, own).at(&unit.place),
        false => Ok(unit.holder.bytes.into()),
    };
    let mut units = consume_in_order(work, replace).into_iter().collect::<Result<Vec<_>, _>>()?;
    let Some(members) = &binary.members else { return Ok(units.pop().unwrap_or_default()) };

    let place = Place::file(&binary.path);
    let old = Archive::parse(&binary.bytes).at(&place)?;
    let member = |(member, contents): (&nvar_link::ArchiveMember, _)| {
        let name = if old.is_thin { base_name(&member.name).into() } else { member.name.clone() };
        NewMember { stamp: member.stamp, symbols: Some(Vec::new()), ..NewMember::unindexed(name, contents) }
    };
    let mut members = Vec::from_iter(members.iter().zip(units).map(member));
    // No host symbol comes or goes.
    for (symbol, position) in old.indexed_symbols().at(&place)? {
        members[position].symbols.get_or_insert_default().push(symbol);
    }
    archive::write(members, Style { is_thin: false, index_date: old.has_index.then_some(0) }).at(&place)
}
