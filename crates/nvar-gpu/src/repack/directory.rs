//! Defines the directory that `nvar unpack` writes and `nvar pack` reads.
//!
//! It holds a manifest, a copy of the original file, and a subdirectory of images for each module. The manifest is a
//! stored format: every version of it must remain readable.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use hashbrown::{HashMap, HashSet};
use nvar_edit::{Output, Part, rebuild};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::{CodeKind, CodeStage, ContainerLocation, Form, StandaloneImage, StoredImage};
use nvar_input::{AtLocation, FileSystem, InputError, Location, path_bytes, try_map_in_order};
use serde::{Deserialize, Serialize};

use super::{Rewritten, rewrite};
use crate::inspect::{Binary, Contents, ListedModule};

pub const MANIFEST: &str = "manifest.json";
pub const ORIGINAL: &str = "original";
const VERSION: u32 = 1;

/// The contents of `manifest.json`.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// A copy of the unpacked file. `pack` takes from it everything except the images that have changed.
    original: ContainedPath,
    original_size: u64,
    modules: Vec<ManifestModule>,
}

/// A module's entry in the manifest.
#[derive(Serialize, Deserialize)]
struct ManifestModule {
    /// The module's number in the original, counted from 1.
    number: usize,
    /// This field and `member` are only for human readers.
    #[serde(default)]
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    member: Option<String>,
    #[serde(rename = "folder")]
    directory: ContainedPath,
    images: Vec<ManifestImage>,
}

/// An image's entry in the manifest.
#[derive(Serialize, Deserialize)]
struct ManifestImage {
    /// The image's number in the original module, counted from 1. An added image has none.
    #[serde(default)]
    number: Option<usize>,
    /// This field and `target` are only for human readers.
    #[serde(default)]
    kind: String,
    #[serde(default)]
    target: String,
    file: ContainedPath,
}

/// A relative path that cannot escape the unpacked directory.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
struct ContainedPath(PathBuf);

impl ContainedPath {
    /// Builds a file name from `start`, which nvar chose, and `name`, which may come from an input and is sanitised.
    fn named(start: &str, name: &str) -> Self {
        const MAX_LENGTH: usize = 100;
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
        let name: String = name.chars().map(|c| if is_safe(c) { c } else { '_' }).take(MAX_LENGTH).collect();
        Self(format!("{start}{name}").into())
    }

    fn join(&self, name: &Self) -> Self {
        Self(self.0.join(&name.0))
    }

    fn path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<PathBuf> for ContainedPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(format!("{} leads outside the directory", path.display()));
        }
        Ok(Self(path.components().filter(|part| *part != Component::CurDir).collect()))
    }
}

impl Manifest {
    fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
        let invalid = |error| format!("not a valid manifest: {error}");
        match serde_json::from_slice::<Versioned>(text).map_err(invalid)?.version {
            1 => serde_json::from_slice(text).map_err(invalid),
            version => Err(format!("a manifest of version {version}; this nvar reads version {VERSION}")),
        }
    }
}

/// Passes each file of the directory to `write`, with the manifest last. Returns the number of images.
pub fn unpack<E: From<InputError> + Send>(
    contents: &Contents,
    write: impl Fn(&Path, &Output) -> Result<(), E> + Sync + Send,
) -> Result<usize, E> {
    let modules = contents.modules();
    let unpacked = Vec::from_iter(modules.iter().filter(|module| module.container.form.is_editable()));
    let width = unpacked.len().to_string().len();
    let listed = try_map_in_order(&unpacked, |module| unpack_module(module, width, &write))?;
    let count = listed.iter().map(|module| module.images.len()).sum();

    let bytes = rewrite(contents, modules.iter().map(|_| None).collect())?;
    let original = ContainedPath::named(ORIGINAL, "");
    write(original.path(), &bytes)?;
    let manifest = Manifest { version: VERSION, original, original_size: bytes.size(), modules: listed };
    let mut text = serde_json::to_vec_pretty(&manifest).at(&Location::file(MANIFEST))?;
    text.push(b'\n');
    write(Path::new(MANIFEST), &text.into())?;
    Ok(count)
}

fn unpack_module<E: From<InputError>>(
    module: &ListedModule,
    width: usize,
    write: &impl Fn(&Path, &Output) -> Result<(), E>,
) -> Result<ManifestModule, E> {
    let images = module.images()?;
    let suffix = module.own_name(&images).map(|name| format!("-{name}")).unwrap_or_default();
    let directory = ContainedPath::named(&format!("{:0width$}", module.number), &suffix);
    let mut listed = Vec::new();
    for (image, number) in images.iter().zip(1..) {
        let file = directory.join(&file_name(image, number));
        write(file.path(), &Output::from(&module.with_image_context(image, image.code())?[..]))?;
        listed.push(ManifestImage {
            number: Some(number),
            kind: image.kind.name().into(),
            target: image.label(),
            file,
        });
    }
    let member = module.object.location.member.as_ref().map(ToString::to_string);
    Ok(ManifestModule { number: module.number, name: module.name(&images), member, directory, images: listed })
}

fn file_name(image: &StoredImage, number: usize) -> ContainedPath {
    let target = image.target.map(|target| format!("{target}.")).unwrap_or_default();
    ContainedPath::named(&format!("{number}."), &format!("{target}{}", image.kind.extension()))
}

/// An unpacked directory that has been opened for packing.
pub struct Directory<'f> {
    files: &'f dyn FileSystem,
    root: &'f Path,
    manifest: Manifest,
    pub original: Binary,
}

/// How the images in an unpacked directory differ from the original's.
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

    /// Compares the directory's images with `contents`, which must be those of `self.original`, and rebuilds the
    /// modules that changed.
    pub fn changes<'b>(&self, contents: &Contents<'b>) -> Result<Changes<'b>, InputError> {
        let modules = contents.modules();
        let listed: HashMap<_, _> = self.manifest.modules.iter().map(|module| (module.number, module)).collect();
        let count = modules.iter().filter(|module| module.is_editable() || listed.contains_key(&module.number)).count();
        if self.manifest.modules.len() != count
            || modules.iter().any(|module| module.is_editable() && !listed.contains_key(&module.number))
        {
            return Err(self.error(format!("it must list each of the original's {count} modules once")));
        }
        let mut all = Changes::default();
        let of_module = |module: &ListedModule<'_, 'b>| match listed.get(&module.number) {
            Some(listed) => self.of_module(module, listed),
            None => Ok(Changes { modules: vec![None], ..Changes::default() }),
        };
        for mut one in try_map_in_order(&modules, of_module)? {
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
                && *module.with_image_context(&images[old], images[old].code())? == code[..]
            {
                parts.push((location, Part::Kept(old)));
                continue;
            }
            let mut image = StandaloneImage::parse(code.to_vec()).at(&location)?;
            image.target = target(&image, &path);
            check_stage(&image, module, &images).at(&location)?;
            changes.replaced += usize::from(old.is_some());
            changes.added += usize::from(old.is_none());
            parts.push((location, Part::New { image, replaces: old }));
        }
        check_distinct(&parts, &images)?;
        changes.removed = images.len() + changes.added - parts.len();
        if parts.is_empty() && !images.is_empty() {
            changes.emptied.push(module.name(&images));
        }
        let parts = Vec::from_iter(parts.into_iter().map(|(_, part)| part));
        let is_unchanged = parts.len() == images.len()
            && parts.iter().enumerate().all(|(position, part)| matches!(part, Part::Kept(old) if *old == position));
        let location = Location::file(self.root.join(listed.directory.path()));
        let rebuilt =
            if is_unchanged { None } else { Some(rebuild(module.container, &images, parts, None).at(&location)?) };
        changes.modules.push(rebuilt);
        Ok(changes)
    }

    /// Returns a module's image files, each with the index of the original image that it corresponds to, if any.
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
        // If an image was removed from the manifest but its file remains, that file is not a new image.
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

/// Returns an image's target. The file name supplies what the contents do not record: the target itself, or a cubin's
/// family suffix.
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

/// Checks that a new image is relocatable exactly if its module is. The tools assume one or the other from the module's
/// section.
fn check_stage(image: &StandaloneImage, module: &ListedModule, images: &[StoredImage]) -> Result<(), &'static str> {
    let is_in_section = matches!(module.container.location, ContainerLocation::Section(..))
        || module.container.form == Form::BundleSections;
    if !is_in_section {
        return Ok(());
    }
    let wanted = module.stage(images).ok().map(|stage| stage == CodeStage::Relocatable);
    match (image.is_relocatable, wanted) {
        (Some(true), Some(false)) => Err("relocatable code cannot go into a non-relocatable module"),
        (Some(false), Some(true)) => {
            Err("non-relocatable code cannot go into a relocatable module; compile it with -dc or -fgpu-rdc")
        }
        _ => Ok(()),
    }
}

/// Rejects a new image with the same kind and target as another, since a tool might select either.
fn check_distinct(parts: &[(Location, Part)], images: &[StoredImage]) -> Result<(), InputError> {
    let key = |part: &Part| match part {
        Part::Kept(old) | Part::Stripped(old, _) => images[*old].target.map(|target| (images[*old].kind, target)),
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
