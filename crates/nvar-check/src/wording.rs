//! Phrases that several rules share.

use std::fmt::Display;
use std::path::Path;

use bstr::{BString, ByteSlice};
use indexmap::IndexSet;
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuTarget, Platform};
use nvar_input::{Reference, UndefinedHostSymbol, conventions, demangle, directory_of};

pub(crate) const SEE_THROUGH_HOST_LTO: &str = "compile CUDA sources with -Xcompiler -fno-lto";

/// "a, b and c", without repeats. A long list ends in a count.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const MAX_NAMED: usize = 6;
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()).collect::<IndexSet<_>>());
    if items.len() > MAX_NAMED {
        let rest = items.split_off(MAX_NAMED - 1);
        items.push(format!("{} more", rest.len()));
    }
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

pub(crate) fn unknown_option(option: impl Display) -> String {
    format!("nvar does not know what {option} does to this link")
}

pub(crate) fn compiles_first(source: &Path) -> String {
    format!("the command compiles {} first, and nvar reads only compiled code", source.display())
}

pub(crate) fn gibibytes(bytes: u64) -> String {
    format!("{:.2} GiB", bytes as f64 / f64::from(1 << 30))
}

/// `--as-needed` drops a library that only other libraries need, and many compilers pass it unasked.
pub(crate) fn kept_library(path: &Path) -> String {
    format!("-Wl,--push-state,--no-as-needed {} -Wl,--pop-state", shell_arg(path.display()))
}

pub(crate) fn module_names<'a>(ids: impl IntoIterator<Item = &'a ModuleId>) -> String {
    list(ids.into_iter().map(module_name))
}

pub fn module_name(id: &ModuleId) -> String {
    id.source_file([]).unwrap_or_else(|| format!("module {id}"))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// The files that make these references, by name.
pub(crate) fn users<'a>(references: impl IntoIterator<Item = &'a Reference>) -> String {
    list(references.into_iter().map(|reference| file_name(&reference.location.file)))
}

/// A word that a shell reads back as it is.
pub(crate) fn shell_arg(word: impl Display) -> String {
    shell_line(&[word.to_string().into()]).to_string()
}

pub fn shell_line(words: &[BString]) -> BString {
    // shlex would also quote `=` and `,`, of which nvcc's options are full.
    let is_plain = |word: &[u8]| {
        matches!(word, [first, ..] if *first != b'=')
            && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=,./+:".contains(byte))
    };
    let quoter = shlex::bytes::Quoter::new().allow_nul(true);
    let quoted =
        words.iter().map(|word| quoter.quote(word).ok().filter(|_| !is_plain(word)).unwrap_or(word[..].into()));
    bstr::join(" ", quoted).into()
}

/// The flags that compile for these targets.
pub fn target_flags<'a, T: Copy + Into<GpuTarget> + 'a>(targets: impl IntoIterator<Item = &'a T>) -> String {
    let flag = |&target: &T| match target.into() {
        GpuTarget::Cuda(target) => format!("-gencode arch={},code={target}", target.virtual_name()),
        GpuTarget::Hip(target) => format!("--offload-arch={target}"),
    };
    Vec::from_iter(targets.into_iter().map(flag)).join(" ")
}

/// How to speak of what links the device code.
pub(crate) fn device_linker(platform: Platform) -> &'static str {
    match platform {
        Platform::Cuda => "nvlink",
        Platform::Hip => "the device link",
    }
}

/// For the label of an entry in one of clang's containers.
pub(crate) fn kind_of_code(label: &BString) -> String {
    let kinds = [("spirv", "SPIR-V"), ("openmp-", "OpenMP code")];
    let kind = kinds.iter().find(|(mark, _)| label.contains_str(mark)).map_or("device code", |(_, kind)| kind);
    format!("{kind} ({label})")
}

/// The flag that makes device code relocatable.
pub(crate) fn rdc_flag(platform: Platform) -> &'static str {
    match platform {
        Platform::Cuda => "-dc",
        Platform::Hip => "-fgpu-rdc",
    }
}

/// `-lX`, for `libX_nv.a` or `libX_rocm.a`.
pub(crate) fn host_library_flag(archive: &Path) -> Option<String> {
    let name = library_name(archive)?;
    Some(format!("-l{}", shell_arg(conventions::host_library_name(&name)?)))
}

/// A function or variable by its readable name, or else the place.
pub(crate) fn named(reference: &Reference) -> String {
    reference.from.as_ref().map_or_else(|| reference.location.to_string(), demangle)
}

/// `X`, for `libX.a` or `libX.so`.
pub(crate) fn library_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
    name.strip_suffix(".a").or(name.strip_suffix(".so"))
}

pub(crate) fn directory(path: &Path) -> String {
    shell_arg(directory_of(path).display())
}

/// `-Ldir -lX` where that finds the file, or else its path.
pub(crate) fn link_flags(path: &Path) -> String {
    match library_name(path) {
        Some(name) => format!("-L{} -l{}", directory(path), shell_arg(name)),
        None => shell_arg(path.display()),
    }
}

/// The source file behind a module's symbol. Objects are usually named after it, punctuation and all.
pub(crate) fn source_file(need: &UndefinedHostSymbol) -> Option<String> {
    let name_of = |reference: &Reference| {
        reference.location.member.as_ref().map_or_else(|| file_name(&reference.location.file), ToString::to_string)
    };
    let objects: Vec<_> = need.referenced_by.iter().map(name_of).collect();
    need.symbol.as_module_symbol()?.id().source_file(objects.iter().filter_map(|name| name.strip_suffix(".o")))
}

/// How to speak of the modules behind these symbols.
pub(crate) fn modules<'a>(needs: impl IntoIterator<Item = &'a (&'a UndefinedHostSymbol, ModuleId)>) -> String {
    list(needs.into_iter().map(|(need, id)| source_file(need).unwrap_or_else(|| module_name(id))))
}
