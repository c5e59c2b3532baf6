//! Finds the binaries whose HIP code was linked from a `libX_rocm.a` that an earlier area has since replaced.
//!
//! Such a binary loads and launches its kernels, which silently run the old code. The link has inlined that code, so it
//! cannot be compared with the new. The bitcode of the two archives can, and the binary's own archive shows what its
//! kernels call. docs/guide/scram.md says what this can and cannot prove.

use std::path::Path;

use bstr::{BStr, BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::bitcode::{Bitcode, Global, GlobalKind, Strength};
use nvar_formats::{GpuTarget, IndexMap, IndexSet, hip};
use nvar_gpu::InputModule;
use nvar_gpu::inspect::Binary as Inspected;
use nvar_input::conventions::HIP_ARCHIVE_ENDING;
use nvar_input::{AtLocation, InputError, Location, Reference, Symbol, System, Unit, reached};

use super::listing::File;
use super::release::{BinaryIndex, Release};
use super::{Progress, par_map_with_progress};
use crate::markup::BECAUSE;
use crate::scram::{Areas, name_of_product};
use crate::{Code, Finding, FixAction, Stage, Subject, unreadable};

/// The bitcode of one archive member for one target.
struct Member {
    target: GpuTarget,
    code: Bitcode,
    /// The `__hip_cuid_*` variable, which identifies the compilation. The code objects that are linked from it have it too.
    /// Older releases of clang define none.
    compilation: Option<BString>,
}

/// One copy of a device archive.
struct Archive<'r> {
    file: &'r File,
    members: Vec<Member>,
    /// The definitions that differ in the copy which hides this one, each with whether that is certain.
    changed: HashMap<BString, bool>,
}

/// A global of one member of an archive.
type GlobalId = (ArchiveId, usize, usize);
/// The position of a list of copies, and that of one copy in it.
type ArchiveId = (usize, usize);

pub(crate) fn check(release: &Release, areas: &Areas, progress: &dyn Progress) -> Vec<Finding> {
    let all = Vec::from_iter(release.hip_archives.values());
    let read = |is_wanted: fn(&[File]) -> bool| {
        par_map_with_progress(progress, "reading HIP", &all, |copies| {
            let wanted = copies.iter().filter(|_| is_wanted(copies));
            wanted.map(|file| Archive::read(release.system, file)).collect::<Result<Vec<_>, _>>()
        })
    };
    let mut errors = Vec::new();
    let mut or_nothing = |copies: Result<_, _>| copies.map_err(|error| errors.push(error)).unwrap_or_default();
    let mut archives = Vec::from_iter(read(|copies| copies.len() > 1).into_iter().map(&mut or_nothing));
    for (current, hidden) in archives.iter_mut().filter_map(|copies: &mut Vec<Archive>| copies.split_first_mut()) {
        hidden.iter_mut().for_each(|old| old.changed = old.changes_in(current, areas));
    }
    let mut findings = Vec::new();
    // The archives that have only one copy are many, and matter only once something has changed.
    if archives.iter().flatten().any(|archive| !archive.changed.is_empty()) {
        let rest = read(|copies| copies.len() == 1).into_iter().map(or_nothing);
        archives.iter_mut().zip(rest).for_each(|(copies, only)| copies.extend(only));
        let graph = Graph::new(release, archives);
        let users = Vec::from_iter(release.binaries.indices().filter(|&each| release.binaries[each].has_hip_code));
        for result in par_map_with_progress(progress, "comparing HIP", &users, |&user| graph.check(user)) {
            findings.extend(result.map_err(|error| errors.push(error)).ok().flatten());
        }
    }
    findings.extend(errors.iter().map(|error| unreadable(error, Stage::DeviceLink).hiding_the_verdict()));
    findings
}

impl Member {
    /// Returns a global's name without the id of the compilation, which clang appends to the names of static variables.
    fn name_of(&self, global: &Global) -> Vec<u8> {
        let id = self.compilation.as_ref().and_then(|name| name.rsplit_str("_").next()).filter(|id| !id.is_empty());
        id.map_or_else(|| global.name.to_vec(), |id| global.name.replace(id, ""))
    }

    fn has_same_globals(&self, other: &Self) -> bool {
        let names = |member: &Self| Vec::from_iter(member.code.globals.iter().map(|global| member.name_of(global)));
        self.code.globals.len() == other.code.globals.len() && names(self) == names(other)
    }
}

impl<'r> Archive<'r> {
    fn read(system: &dyn System, file: &'r File) -> Result<Self, InputError> {
        let mut members = Vec::new();
        for unit in Unit::all_in(system, &file.path, system.read(&file.path).at(&Location::file(&file.path))?)? {
            for image in InputModule::all_of(&unit)?.0.iter().flat_map(|module| &module.images) {
                let Some(target @ GpuTarget::Hip(_)) = image.target else { continue };
                let code = image.stored().and_then(|stored| Bitcode::parse(&stored.code()?)).at(&unit.location)?;
                let compilation =
                    code.globals.iter().map(|global| &global.name).find(|name| hip::is_compilation_id(name));
                members.push(Member { target, compilation: compilation.cloned(), code });
            }
        }
        Ok(Self { file, members, changed: HashMap::new() })
    }

    /// Compares this copy with the one that hides it, for the targets that both have.
    fn changes_in(&self, current: &Self, areas: &Areas) -> HashMap<BString, bool> {
        let (mut changed, mut has_same_sources) = (HashMap::new(), None);
        for old in &self.members {
            let candidates = Vec::from_iter(current.members.iter().filter(|new| new.target == old.target));
            let defined = old.code.globals.iter().enumerate().filter(|(_, global)| global.is_defined);
            match candidates.iter().find(|new| new.has_same_globals(old)) {
                _ if candidates.is_empty() && !current.members.is_empty() => {}
                Some(new) if new.code.digest == old.code.digest => {
                    let differing =
                        defined.filter(|&(position, global)| new.code.globals[position].digest != global.digest);
                    changed.extend(differing.map(|(_, global)| (global.name.clone(), true)));
                }
                // Debug information and the paths in `assert` differ between areas, so only the sources can tell.
                alike => match *has_same_sources
                    .get_or_insert_with(|| areas.has_same_sources(&current.file.path, self.file.area))
                {
                    Some(true) => {}
                    sources => {
                        let is_certain = sources.is_some() || alike.is_none();
                        changed.extend(defined.map(|(_, global)| (global.name.clone(), is_certain)));
                    }
                },
            }
        }
        changed
    }
}

/// The device code of all the archives of a release.
struct Graph<'r> {
    release: &'r Release<'r>,
    archives: Vec<Vec<Archive<'r>>>,
    /// The definitions of each name in the libraries' archives.
    definitions: HashMap<BString, Vec<GlobalId>>,
}

impl<'r> Graph<'r> {
    fn new(release: &'r Release<'r>, archives: Vec<Vec<Archive<'r>>>) -> Self {
        // Plugins and programs have archives too, which no other link uses.
        let libraries = release.binaries.iter().filter(|binary| binary.file.name.starts_with("lib"));
        let of_libraries = HashSet::<_>::from_iter(libraries.map(|library| archive_name(&library.file)));
        let mut definitions: HashMap<_, Vec<_>> = HashMap::new();
        for (list, copies) in archives.iter().enumerate() {
            for (copy, archive) in copies.iter().enumerate().filter(|(_, own)| of_libraries.contains(&own.file.name)) {
                for (member, own) in archive.members.iter().enumerate() {
                    let all = own.code.globals.iter().enumerate();
                    for (position, global) in all.filter(|(_, global)| global.is_defined && global.is_shared()) {
                        definitions.entry(global.name.clone()).or_default().push(((list, copy), member, position));
                    }
                }
            }
        }
        Self { release, archives, definitions }
    }

    fn archive(&self, (list, copy): ArchiveId) -> &Archive<'r> {
        &self.archives[list][copy]
    }

    fn global(&self, (archive, member, position): GlobalId) -> &Global {
        &self.archive(archive).members[member].code.globals[position]
    }

    fn check(&self, user: BinaryIndex) -> Result<Option<Finding>, InputError> {
        let file = &self.release.binaries[user].file;
        let code = code_objects(self.release.system, &file.path)?;
        let is_in_code = |archive: &Archive| {
            let compilations = IndexSet::from_iter(archive.members.iter().flat_map(|member| &member.compilation));
            compilations.iter().any(|name| code.iter().any(|object| object.contains_str(name)))
        };
        // A link takes the first copy from its own area on. The ids of the compilations also show if that is newer than it.
        let linked_copy = |copies: &Vec<Archive>| match &copies[..] {
            [first, ..] if first.file.variant != file.variant => None,
            [_] => Some(0),
            _ => {
                copies.iter().position(is_in_code).or_else(|| copies.iter().position(|own| own.file.area >= file.area))
            }
        };
        let linked = Vec::from_iter(self.archives.iter().map(linked_copy));
        let own_list = self.release.hip_archives.get_index_of(&(file.variant.clone(), archive_name(file)));
        let own = own_list
            .and_then(|list| Some((list, self.archives[list].iter().position(|own| own.file.area == file.area)?)));

        let mut changed = IndexMap::default();
        if let Some(own) = own {
            for id in self.used_by_kernels(own, &linked).into_iter().filter(|&(archive, ..)| archive != own) {
                let (archive, global) = (self.archive(id.0), self.global(id));
                if let Some(&is_certain) = archive.changed.get(&global.name).filter(|_| global.is_defined) {
                    changed.insert(global.name.as_bstr(), (id.0, is_certain));
                }
            }
            // A function that only its own archive calls is named only if the binary calls nothing else that has changed.
            let is_shared = |name: &&BStr| self.definitions.contains_key(*name);
            if changed.keys().any(is_shared) {
                changed.retain(|name, _| is_shared(name));
            }
        } else {
            // Without the binary's own bitcode, it is unknown which functions of its libraries it calls.
            let loaded = self.release.loaded_by(user).into_iter().skip(1);
            let needed = HashSet::<_>::from_iter(loaded.map(|each| archive_name(&self.release.binaries[each].file)));
            for id in linked.iter().enumerate().filter_map(|(list, copy)| Some((list, (*copy)?))) {
                let archive = self.archive(id);
                if needed.contains(&archive.file.name) || is_in_code(archive) {
                    let globals = archive.members.iter().flat_map(|member| &member.code.globals);
                    let callable = globals
                        .filter(|global| global.kind != GlobalKind::Kernel && global.strength == Strength::Strong);
                    let names =
                        callable.map(|global| global.name.as_bstr()).filter(|name| archive.changed.contains_key(*name));
                    changed.extend(names.map(|name| (name, (id, false))));
                }
            }
        }
        Ok(self.finding(file, &changed))
    }

    /// Returns all that the kernels and variables of an archive use, given the copy of each other archive that was linked.
    fn used_by_kernels(&self, own: ArchiveId, linked: &[Option<usize>]) -> IndexSet<GlobalId> {
        let of_members = self
            .archive(own)
            .members
            .iter()
            .enumerate()
            .flat_map(|(member, each)| (0..each.code.globals.len()).map(move |position| (own, member, position)));
        let (roots, functions): (Vec<_>, Vec<_>) = of_members
            .filter(|&id| self.global(id).is_defined)
            .partition(|&id| self.global(id).kind != GlobalKind::Function);
        let mut own_functions: HashMap<_, Vec<_>> = HashMap::new();
        for id in functions.into_iter().filter(|&id| self.global(id).is_shared()) {
            own_functions.entry(&self.global(id).name).or_default().push(id);
        }
        reached(roots, |id @ (archive, member, _)| {
            let global = self.global(id);
            let mut next = match global.is_unread {
                true => Vec::from_iter(0..self.archive(archive).members[member].code.globals.len()),
                false => global.uses.clone(),
            }
            .into_iter()
            .map(|position| (archive, member, position))
            .collect::<Vec<_>>();
            if !global.is_defined {
                let of_libraries = self.definitions.get(&global.name).into_iter().flatten();
                let of_libraries = of_libraries.filter(|((list, copy), ..)| linked[*list] == Some(*copy));
                next.extend(own_functions.get(&global.name).into_iter().flatten().chain(of_libraries));
            }
            // The host launches another library's kernel from that library, so the copy in this binary never runs.
            next.retain(|&each| self.global(each).kind != GlobalKind::Kernel);
            next
        })
    }

    fn finding(&self, user: &File, changed: &IndexMap<&BStr, (ArchiveId, bool)>) -> Option<Finding> {
        let current = |(list, _): ArchiveId| &self.archive((list, 0)).file.path;
        let (_, &(first, _)) = changed.first()?;
        let subject = |(name, &(archive, _)): (&&BStr, _)| Subject {
            symbol: Some(Symbol::new(name)),
            referenced_by: vec![Reference { location: Location::file(&user.path), from: None }],
            defined_in: vec![Location::file(current(archive))],
            ..Subject::default()
        };
        let is_certain = changed.values().any(|&(_, is_certain)| is_certain);
        let cause = format!(
            "the HIP code in {} {} stale{BECAUSE}it was linked from {}, which differs from {}",
            user.name,
            if is_certain { "is" } else { "may be" },
            self.archive(first).file.path.display(),
            current(first).display()
        );
        let finding = Finding::new(Code::StaleDeviceLink, Stage::Launch, cause, changed.iter().map(subject).collect())
            .note("its kernels launch without any error, and run the old code")
            .fix(format!("link {} again with the current archives", user.name))
            .changing(FixAction::Relink(user.path.clone()));
        Some(if is_certain { finding } else { finding.into_warning() })
    }
}

/// Returns the name that SCRAM gives to the archive of a library, a plugin or a program.
fn archive_name(binary: &File) -> String {
    format!("lib{}{HIP_ARCHIVE_ENDING}", name_of_product(&binary.path))
}

/// Returns one code object of each HIP device link in a binary.
fn code_objects(system: &dyn System, path: &Path) -> Result<Vec<Vec<u8>>, InputError> {
    let (binary, mut objects) = (Inspected::open(system, path)?, Vec::new());
    for module in binary.contents()?.modules() {
        if let Some(image) = module.images()?.iter().find(|image| matches!(image.target, Some(GpuTarget::Hip(_)))) {
            objects.push(module.with_image_context(image, image.code())?.to_vec());
        }
    }
    Ok(objects)
}
