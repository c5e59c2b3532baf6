//! Reads an unpacked directory back, and tells what has changed in it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hashbrown::{HashMap, HashSet};
use nvar_edit::{Part, Rebuilt, rebuild};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::{CodeKind, CodeStage, ContainerLocation, Form, StandaloneImage, StoredImage};
use nvar_input::{AtLocation, FileSystem, InputError, Location, path_bytes, try_map_in_order};

use super::manifest::{MANIFEST, Manifest, ManifestModule};
use super::rewrite::Rewritten;
use super::unpack::file_name;
use crate::inspect::{Binary, Contents, ListedModule};

pub struct Directory<'f> {
    files: &'f dyn FileSystem,
    root: &'f Path,
    manifest: Manifest,
    pub original: Binary,
}

#[derive(Default)]
pub struct Changes<'b> {
    pub modules: Rewritten<'b>,
    pub replaced: usize,
    pub added: usize,
    pub removed: usize,
    /// The names of the modules that have lost their last image.
    pub emptied: Vec<String>,
}

impl<'f> Directory<'f> {
    pub fn open(files: &'f dyn FileSystem, root: &'f Path) -> Result<Self, InputError> {
        let location = Location::file(root.join(MANIFEST));
        let manifest = Manifest::parse(&files.read(&location.file).at(&location)?).at(&location)?;
        let original = Binary::open(files, &root.join(manifest.original.path()))?;
        if original.is_thin || original.size() != manifest.original_size {
            return Err("it is not the file that was unpacked").at(&Location::file(&original.path));
        }
        Ok(Self { files, root, manifest, original })
    }

    /// `contents` are the original's.
    pub fn changes<'b>(&self, contents: &Contents<'b>) -> Result<Changes<'b>, InputError> {
        let modules = contents.modules();
        let listed: HashMap<_, _> = self.manifest.modules.iter().map(|module| (module.number, module)).collect();
        if self.manifest.modules.len() != modules.len()
            || modules.iter().any(|module| !listed.contains_key(&module.number))
        {
            return Err(self.error(format!("it must list each of the original's {} modules once", modules.len())));
        }
        let mut all = Changes::default();
        for mut one in try_map_in_order(&modules, |module| self.of_module(module, listed[&module.number]))? {
            all.modules.append(&mut one.modules);
            all.emptied.append(&mut one.emptied);
            all.replaced += one.replaced;
            all.added += one.added;
            all.removed += one.removed;
        }
        Ok(all)
    }

    fn of_module<'b>(&self, module: &ListedModule<'_, 'b>, listed: &ManifestModule) -> Result<Changes<'b>, InputError> {
        let images = module.images()?;
        let (mut changes, mut parts) = (Changes::default(), Vec::new());
        for (path, old) in self.files_of(listed, &images)? {
            let location = Location::file(&path);
            let code = match self.files.read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound && old.is_some() => continue,
                code => code.at(&location)?,
            };
            if let Some(old) = old
                && *module.of_image(&images[old], images[old].code())? == code[..]
            {
                parts.push((location, Part::Kept(old)));
                continue;
            }
            let mut image = StandaloneImage::parse(code.to_vec()).at(&location)?;
            image.target = target(&image, &path);
            check_stage(&image, module, &images).at(&location)?;
            *(if old.is_some() { &mut changes.replaced } else { &mut changes.added }) += 1;
            parts.push((location, Part::New { image, replaces: old }));
        }
        check_distinct(&parts, &images)?;
        changes.removed = images.len() + changes.added - parts.len();
        changes.emptied.extend((parts.is_empty() && !images.is_empty()).then(|| module.name(&images)));
        let is_as_it_was = parts.len() == images.len()
            && parts
                .iter()
                .enumerate()
                .all(|(position, (_, part))| matches!(part, Part::Kept(old) if *old == position));
        let rebuilt: Option<Result<Rebuilt, _>> = (!is_as_it_was)
            .then(|| rebuild(module.container, &images, parts.into_iter().map(|(_, part)| part).collect(), None));
        changes.modules.push(rebuilt.transpose().at(&Location::file(self.root.join(listed.directory.path())))?);
        Ok(changes)
    }

    /// Each with the position of the image that it stands for.
    fn files_of(
        &self,
        listed: &ManifestModule,
        images: &[StoredImage],
    ) -> Result<Vec<(PathBuf, Option<usize>)>, InputError> {
        let (mut files, mut numbers) = (Vec::new(), HashSet::new());
        for image in &listed.images {
            if let Some(number) =
                image.number.filter(|&number| !(1..=images.len()).contains(&number) || !numbers.insert(number))
            {
                return Err(self
                    .error(format!("image {number} of module {} is listed twice, or does not exist", listed.number)));
            }
            files.push((self.root.join(image.file.path()), image.number.map(|number| number - 1)));
        }
        let directory = self.root.join(listed.directory.path());
        // The file of an image that was taken off the list is no new one.
        let unpacked = images.iter().zip(1..).map(|(image, number)| directory.join(file_name(image, number).path()));
        let known: HashSet<_> = unpacked.chain(files.iter().map(|(path, _)| path.clone())).collect();
        let entries = match self.files.list(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.at(&Location::file(&directory))?,
        };
        let is_image = |path: &Path| {
            let extension = path.extension().unwrap_or_default();
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            !is_hidden && (extension == "co" || CodeKind::ALL.iter().any(|kind| extension == kind.extension()))
        };
        let new = entries.into_iter().map(|entry| entry.path).filter(|path| is_image(path) && !known.contains(path));
        files.extend(new.map(|path| (path, None)));
        Ok(files)
    }

    fn error(&self, cause: String) -> InputError {
        InputError { location: Location::file(self.root.join(MANIFEST)), cause: cause.into() }
    }
}

/// What its content tells, and for the rest its file's name.
fn target(image: &StandaloneImage, path: &Path) -> Option<GpuTarget> {
    let name = String::from_utf8_lossy(path_bytes(Path::new(path.file_name()?))).into_owned();
    let parse = |part: &str| {
        Target::parse(part)
            .map(GpuTarget::from)
            .or_else(|| TargetId::parse(part.replace('_', ":").as_bytes()).map(Into::into))
    };
    match (image.target, name.split('.').find_map(parse)) {
        (Some(GpuTarget::Cuda(own)), Some(GpuTarget::Cuda(named)))
            if image.kind == CodeKind::Cubin
                && named.suffix == Suffix::Family
                && own == Target::plain(named.number) =>
        {
            Some(named.into())
        }
        (own, named) => own.or(named),
    }
}

/// The section that a module is in decides what the tools expect of it.
fn check_stage(image: &StandaloneImage, module: &ListedModule, images: &[StoredImage]) -> Result<(), &'static str> {
    let is_placed = matches!(module.container.location, ContainerLocation::Section(..))
        || module.container.form == Form::BundleSections;
    let wanted = module.stage(images).ok().filter(|_| is_placed).map(|stage| stage == CodeStage::Relocatable);
    match (image.is_relocatable, wanted) {
        (Some(true), Some(false)) => Err("relocatable code cannot go into a module of finished code"),
        (Some(false), Some(true)) => {
            Err("finished code cannot go into a relocatable module; compile it with -dc or -fgpu-rdc")
        }
        _ => Ok(()),
    }
}

/// Of two images for one target, a tool would take either.
fn check_distinct(parts: &[(Location, Part)], images: &[StoredImage]) -> Result<(), InputError> {
    let key = |part: &Part| match part {
        Part::Kept(old) => images[*old].target.map(|target| (images[*old].kind, target)),
        Part::New { image, .. } => image.target.map(|target| (image.kind, target)),
    };
    let (kept, new): (Vec<_>, Vec<_>) = parts.iter().partition(|(_, part)| matches!(part, Part::Kept(_)));
    let mut seen: HashMap<_, _> =
        kept.into_iter().filter_map(|(location, part)| Some((key(part)?, location))).collect();
    for (location, (kind, target)) in new.into_iter().filter_map(|(location, part)| Some((location, key(part)?))) {
        if let Some(other) = seen.insert((kind, target), location) {
            return Err(format!("{other} is for {target} too; remove one of them")).at(location);
        }
    }
    Ok(())
}
