//! The files of an unpacked directory.

use std::path::Path;

use nvar_edit::Output;
use nvar_formats::inventory::StoredImage;
use nvar_input::{AtLocation, InputError, Location, try_map_in_order};

use super::manifest::{Inside, MANIFEST, Manifest, ManifestImage, ManifestModule, ORIGINAL, VERSION};
use super::rewrite::rewrite;
use crate::inspect::{Contents, ListedModule};

/// Hands each file to `write`, the manifest last, and gives the count of images.
pub fn unpack<E: From<InputError> + Send>(
    contents: &Contents,
    write: impl Fn(&Path, &Output) -> Result<(), E> + Sync + Send,
) -> Result<usize, E> {
    let modules = contents.modules();
    let width = modules.len().to_string().len();
    let listed = try_map_in_order(&modules, |module| unpack_module(module, width, &write))?;
    let count = listed.iter().map(|module| module.images.len()).sum();

    let bytes = rewrite(contents, modules.iter().map(|_| None).collect())?;
    let original = Inside::named(ORIGINAL, "");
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
    let directory = Inside::named(&format!("{:0width$}", module.number), &suffix);
    let mut listed = Vec::new();
    for (image, number) in images.iter().zip(1..) {
        let file = directory.join(&file_name(image, number));
        write(file.path(), &Output::from(&module.of_image(image, image.code())?[..]))?;
        listed.push(ManifestImage {
            number: Some(number),
            kind: image.kind.name().into(),
            target: image.label(),
            file,
        });
    }
    let member = module.unit.location.member.as_ref().map(ToString::to_string);
    Ok(ManifestModule { number: module.number, name: module.name(&images), member, directory, images: listed })
}

pub(crate) fn file_name(image: &StoredImage, number: usize) -> Inside {
    let target = image.target.map(|target| format!("{target}.")).unwrap_or_default();
    Inside::named(&format!("{number}."), &format!("{target}{}", image.kind.extension()))
}
