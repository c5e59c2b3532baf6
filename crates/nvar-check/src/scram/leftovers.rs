//! Finds the members of device archives whose source files were renamed or deleted.
//!
//! SCRAM runs `ar crs` on the archive of the last build, which keeps every old member. Device links then get the old code
//! too, and fail in many ways that all have this one cause.

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::IndexSet;
use nvar_formats::cuda::{Linkage, ModuleId};
use nvar_gpu::{InputModule, ModuleIds};
use nvar_input::conventions::{ARCHIVE_DIRECTORY, MEMBER_ENDINGS};
use nvar_input::{Location, Symbol, Unit, directory_of};

use super::Areas;
use super::areas::subdirectories;
use super::product::name_of_product;
use crate::log::comparable;
use crate::markup::{BECAUSE, list};
use crate::wording::{file_names, shell_arg};
use crate::{BuildSnippet, Code, Finding, Subject, file_name};

/// A member of one of the first area's device archives, for which the package has no source.
pub(super) struct Leftover {
    member: Location,
    source: String,
    modules: IndexSet<ModuleId>,
    /// The device symbols that it defines, in the form in which a log's are compared.
    definitions: HashSet<String>,
    /// The archive that SCRAM updates, of which the one in `static` is only a copy.
    original: PathBuf,
}

impl Areas<'_> {
    /// Gives a finding its real cause and returns true, if it concerns a member that is left over.
    pub(super) fn blame_leftover(&self, finding: &mut Finding) -> bool {
        let is_of_archive = |location: &Location| location.file.extension().is_some_and(|ending| ending == "a");
        let is_duplicate = finding.code == Code::DuplicateDeviceSymbol;
        let may_be_one = |subject: &Subject| locations_of(subject).any(is_of_archive) || subject.source_file.is_some();
        if !is_duplicate && !finding.subjects.iter().any(may_be_one) {
            return false;
        }
        let is_about = |leftover: &Leftover, subject: &Subject| {
            let is_member = |location: &Location| {
                (location.member == leftover.member.member || finding.code == Code::StaleDeviceArchive)
                    && self.files.identity(&location.file).ok() == self.files.identity(&leftover.member.file).ok()
            };
            let is_own = |symbol: &Symbol| match symbol.as_module_symbol() {
                Some(own) => leftover.modules.contains(own.id()),
                // The error of a HIP link names only temporary files.
                None => is_duplicate && leftover.definitions.contains(&comparable(symbol)),
            };
            locations_of(subject).any(is_member) || subject.symbol.as_ref().is_some_and(is_own)
        };
        let all = self.leftovers.get_or_init(|| self.find_leftovers()).iter();
        let own =
            Vec::from_iter(all.filter(|leftover| finding.subjects.iter().any(|subject| is_about(leftover, subject))));
        if own.is_empty() {
            return false;
        }
        finding.cause = format!(
            "{} {} left over in {}{BECAUSE}the sources no longer have {}",
            list(own.iter().flat_map(|each| &each.member.member)),
            if own.len() == 1 { "is" } else { "are" },
            file_names(own.iter().map(|each| &each.member.file)),
            list(own.iter().map(|each| &each.source))
        );
        finding.notes = vec!["SCRAM adds to the archive of the last build, and never removes a member".to_owned()];
        (finding.fixes, finding.changes) = Default::default();
        let originals = Vec::from_iter(IndexSet::from_iter(own.iter().map(|each| shell_arg(each.original.display()))));
        let fix = format!("delete {}, and run scram b to archive the objects afresh", originals.join(" and "));
        finding.snippets.push(BuildSnippet::for_scram(fix, []));
        true
    }

    fn find_leftovers(&self) -> Vec<Leftover> {
        let directories =
            self.roots.iter().take(1).flat_map(|root| subdirectories(self.files, &root.join(ARCHIVE_DIRECTORY)));
        let archives = directories.flat_map(|directory| self.files.list(&directory).unwrap_or_default());
        archives.filter_map(|entry| self.leftovers_in(&entry.path)).flatten().collect()
    }

    fn leftovers_in(&self, archive: &Path) -> Option<Vec<Leftover>> {
        let product = self.product_of(archive)?;
        let (root, relative) = (&self.roots[0], Path::new("src").join(&product.package));
        let sources =
            HashSet::<_>::from_iter(self.files_below(&root.join(&relative)).iter().map(|path| file_name(path)));
        let source_of = |unit: &Unit| {
            let name = unit.location.member.as_ref()?.to_string();
            MEMBER_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).map(str::to_owned)
        };
        let units = Unit::all_in(self.files, archive, self.files.read(archive).ok()?).ok()?;
        let members = units.iter().filter_map(|unit| Some((unit, source_of(unit)?)));
        let (current, old): (Vec<_>, Vec<_>) = members.partition(|(_, source)| sources.contains(source));
        // If no member has a source, it is likelier that the archive was made in some other way.
        current.first()?;
        let work = root.join("tmp").join(directory_of(archive).file_name()?).join(relative).join(product.directory);
        let originals =
            ["", "alpaka"].map(|part| work.join(part).join(name_of_product(archive)).join(file_name(archive)));
        let original = originals.into_iter().find(|path| self.exists(path)).unwrap_or_else(|| archive.to_owned());
        let leftover = |(unit, source): (&Unit, String)| Leftover {
            member: unit.location.clone(),
            source,
            modules: ModuleIds::of(unit).unwrap_or_default().modules,
            definitions: definitions_of(unit).unwrap_or_default(),
            original: original.clone(),
        };
        Some(old.into_iter().map(leftover).collect())
    }
}

fn definitions_of(unit: &Unit) -> Option<HashSet<String>> {
    let symbols = InputModule::all_of(unit).ok()?.0.first()?.images.first()?.symbols().ok()??;
    let exported = symbols.iter().filter(|symbol| symbol.linkage == Linkage::Exported);
    Some(exported.map(|symbol| comparable(&Symbol::new(&symbol.name))).collect())
}

fn locations_of(subject: &Subject) -> impl Iterator<Item = &Location> {
    subject.defined_in.iter().chain(subject.referenced_by.iter().map(|user| &user.location))
}
