//! Phrases, flags and file names that several rules put in their messages.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuTarget, OffloadKind};
use nvar_input::known_libraries::{is_nvidia_library, is_other_vendors_library};
use nvar_input::{Location, Reference, UndefinedHostSymbol, conventions, directory_of, path_bytes};
use nvar_link::{Command, DeviceLink, Toolchain};

use crate::markup::{self, symbol_name};

pub(crate) const DISCARDED_ENTRIES: &str = "--gc-sections discards clang's table of kernels: lld keeps no section for the sake of its __start_ and __stop_ symbols";
pub(crate) const KEEP_ENTRIES: &str = "-Wl,-z,nostart-stop-gc";
pub(crate) const DISABLE_HOST_LTO: &str = "compile CUDA sources with -Xcompiler -fno-lto";
pub(crate) const KEEP_LIBGOMP: &str = "-Wl,--push-state,--no-as-needed,-lgomp,--pop-state";
pub(crate) const PASS_TO_COMPILER: &str =
    "pass it to the compiler, without -Wl, or -Xlinker in front; for nvcc, with -Xcompiler";

/// Package managers and vendors' installers fill the directories whose paths start like this.
const INSTALLED_PREFIXES: [&str; 5] = ["/usr/lib", "/lib/", "/lib64/", "/usr/local/cuda", "/opt/rocm"];

/// Returns whether a file is a vendor's library or part of an installed package, which its user cannot recompile.
pub(crate) fn is_prebuilt(path: &Path) -> bool {
    is_nvidia_library(path)
        || is_other_vendors_library(path)
        || INSTALLED_PREFIXES.iter().any(|prefix| path.to_string_lossy().starts_with(prefix))
        || path.ancestors().any(is_package_directory)
}

/// Whether a path leads to a library of the distribution.
pub(crate) fn is_system_library(path: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|top| path.starts_with(top))
}

/// Whether Python's packages are installed in this directory.
pub(crate) fn is_package_directory(path: &Path) -> bool {
    path.ends_with("site-packages") || path.ends_with("dist-packages")
}

/// Lists the targets that a file has code for. The reader looks for a GPU in this list, so no real one is shortened.
pub(crate) fn present_targets(targets: impl IntoIterator<Item = impl Display>) -> String {
    const MAX_TARGETS: usize = 64;
    markup::join(markup::distinct(targets), MAX_TARGETS)
}

/// Returns "a, b and c" without repeats, and ends a long list in "and N more". The text of a finding should use
/// [`markup::list`] instead, which `--verbose` can expand.
pub fn plain_list(items: impl IntoIterator<Item = impl Display>) -> String {
    markup::join(markup::distinct(items), markup::MAX_ITEMS)
}

/// Returns the advice for a damaged file.
pub(crate) fn replace(file: &Path) -> String {
    format!("{} {}", if is_prebuilt(file) { "reinstall" } else { "rebuild" }, file_name(file))
}

/// Returns the advice to get rid of an outdated file.
pub(crate) fn discard(file: &Path) -> String {
    if is_prebuilt(file) {
        format!("update or reinstall {}", file.display())
    } else {
        format!("rebuild or remove {}", file.display())
    }
}

/// Returns what to compile to change an input, as in "compile {} with -fPIC".
pub(crate) fn sources_of(location: &Location) -> String {
    match &location.member {
        Some(member) => format!("{member} of {}", file_name(&location.file)),
        None if location.file.extension().is_some_and(|extension| extension == "o") => file_name(&location.file),
        None => format!("the sources of {}", file_name(&location.file)),
    }
}

pub(crate) fn gibibytes(bytes: u64) -> String {
    format!("{:.2} GiB", bytes as f64 / f64::from(1 << 30))
}

/// Returns the flags that keep a library under `--as-needed`, which many compilers pass by default.
pub(crate) fn kept_library(path: &Path) -> String {
    format!("-Wl,--push-state,--no-as-needed {} -Wl,--pop-state", shell_arg(path.display()))
}

pub(crate) fn module_names<'a>(ids: impl IntoIterator<Item = &'a ModuleId>) -> String {
    markup::list(ids.into_iter().map(module_name))
}

pub fn module_name(id: &ModuleId) -> String {
    id.source_file([]).unwrap_or_else(|| format!("module {id}"))
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

pub(crate) fn file_names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    markup::list(paths.into_iter().map(|path| file_name(path)))
}

/// Lists the names of the files that contain these references.
pub(crate) fn users<'a>(references: impl IntoIterator<Item = &'a Reference>) -> String {
    file_names(references.into_iter().map(|reference| &reference.location.file))
}

/// Names the device link whose output is in this file.
pub(crate) fn device_link_in(location: &Location) -> String {
    // The name of a driver's temporary object already says that it is a device link.
    if location.path().is_some() { format!("the device link in {location}") } else { location.to_string() }
}

/// Names the device link that is to be fixed, by the file that holds its output.
pub(crate) fn device_link_of(location: &Location) -> String {
    match location.path() {
        Some(path) => format!("the device link of {}", file_name(path)),
        None => "this link".to_owned(),
    }
}

/// Names the host link that is to be fixed. That is the link of these files, unless they are themselves its inputs.
pub(crate) fn host_link_of<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let is_binary = |file: &&PathBuf| {
        let is_source = Command::sources(&[path_bytes(file).into()]).next().is_some();
        let is_input = is_source || file.extension().is_some_and(|extension| extension == "o" || extension == "a");
        !is_input && Location::file(file).path().is_some()
    };
    let binaries = file_names(files.into_iter().filter(is_binary));
    if binaries.is_empty() { "the host link".to_owned() } else { format!("the host link of {binaries}") }
}

/// Returns the files that refer to these symbols.
pub(crate) fn referring_files<'a>(undefs: impl IntoIterator<Item = &'a UndefinedHostSymbol>) -> Vec<&'a PathBuf> {
    undefs.into_iter().flat_map(|undef| &undef.referenced_by).map(|reference| &reference.location.file).collect()
}

/// Quotes one argument for a shell, if it needs quotes.
pub(crate) fn shell_arg(arg: impl Display) -> String {
    shell_line(&[arg.to_string().into()]).to_string()
}

/// Joins arguments into a line that a shell reads back as the same arguments.
pub fn shell_line(args: &[BString]) -> BString {
    // shlex would also quote `=` and `,`, which are common in nvcc's options.
    let is_plain = |arg: &[u8]| {
        matches!(arg, [first, ..] if *first != b'=')
            && arg.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=,./+:".contains(byte))
    };
    let quoter = shlex::bytes::Quoter::new().allow_nul(true);
    let quoted = args.iter().map(|arg| match quoter.quote(arg) {
        Ok(quoted) if !is_plain(arg) => quoted,
        _ => arg[..].into(),
    });
    bstr::join(" ", quoted).into()
}

/// Returns the compiler flags that generate code for these targets.
pub fn target_flags<'a, T: Copy + Into<GpuTarget> + 'a>(targets: impl IntoIterator<Item = &'a T>) -> String {
    let flag = |&target: &T| match target.into() {
        GpuTarget::Cuda(target) => format!("-gencode arch={},code={target}", target.virtual_name()),
        GpuTarget::Hip(target) => format!("--offload-arch={target}"),
    };
    Vec::from_iter(targets.into_iter().map(flag)).join(" ")
}

/// Describes the build of a prebuilt library that a user should install to get these targets.
pub(crate) fn with_code_for<T: Copy + Into<GpuTarget>>(targets: &[T]) -> String {
    format!("that has code for {}", markup::list(targets.iter().map(|&target| target.into())))
}

/// Returns the options that compile code of this kind for these targets. Code without a kind is for nvlink or for HIP.
pub(crate) fn target_flags_for(kind: Option<OffloadKind>, targets: &[GpuTarget]) -> String {
    let flags = targets.iter().map(|target| format!("--offload-arch={target}"));
    if kind.is_some() { Vec::from_iter(flags).join(" ") } else { target_flags(targets) }
}

/// Returns what a message calls the tool that links device code.
pub(crate) fn device_linker(link: Option<&DeviceLink>) -> &'static str {
    if link.is_none_or(|link| link.toolchain.cuda().is_some()) { "nvlink" } else { "the device link" }
}

/// How people compile and link one kind of device code.
pub(crate) struct Compiler {
    pub(crate) language: &'static str,
    pub(crate) name: &'static str,
    /// The options that compile relocatable device code.
    pub(crate) compile: &'static str,
    /// The options that make a link include the device link.
    pub(crate) link: &'static str,
    /// What a definition needs, to be compiled for the device too.
    pub(crate) mark: &'static str,
}

impl Compiler {
    /// Code without a kind is for nvlink.
    pub(crate) fn of(kind: Option<OffloadKind>) -> Self {
        let (language, name, compile, link, mark) = match kind {
            None => ("CUDA", "nvcc", "-dc", "-dlink", "__host__ __device__"),
            Some(OffloadKind::Cuda) => {
                ("CUDA", "clang++ --offload-new-driver", "-fgpu-rdc", "--offload-link", "__host__ __device__")
            }
            Some(OffloadKind::Hip) => ("HIP", "hipcc", "-fgpu-rdc", "-fgpu-rdc --hip-link", "__host__ __device__"),
            Some(OffloadKind::OpenMp) => {
                ("OpenMP", "clang", "-fopenmp --offload-arch", "-fopenmp --offload-arch", "`declare target`")
            }
            Some(OffloadKind::GccOpenMp) => ("OpenMP", "GCC", "-fopenmp", "-fopenmp", "`declare target`"),
            Some(OffloadKind::GccOpenAcc) => {
                ("OpenACC", "GCC", "-fopenacc", "-fopenacc", "`acc routine` or `acc declare create`")
            }
        };
        Self { language, name, compile, link, mark }
    }
}

/// Returns the option that gives one of GCC's offload compilers this option.
pub(crate) fn for_offload_compiler(link: &DeviceLink, option: &str) -> String {
    let is_old = matches!(link.toolchain, Toolchain::Gcc(..12));
    format!("{}={option}", if is_old { "-foffload" } else { "-foffload-options" })
}

/// Describes an entry of one of clang's offload containers by its label.
pub(crate) fn kind_of_code(label: &BString) -> String {
    let kinds = [("spirv", "SPIR-V"), ("openmp-", "OpenMP code")];
    let kind = kinds.iter().find(|(mark, _)| label.contains_str(mark)).map_or("device code", |(_, kind)| kind);
    format!("{kind} ({label})")
}

/// Returns `-lX` for `libX_nv.a` or `libX_rocm.a`. It goes by the name alone, so the library may not exist.
pub(crate) fn host_library_flag(archive: &Path) -> Option<String> {
    let name = library_name(archive)?;
    Some(format!("-l{}", shell_arg(conventions::host_library_name(name)?)))
}

/// Returns the name of the function or variable that contains a reference, or else its file.
pub(crate) fn named(reference: &Reference) -> String {
    reference.from.as_ref().map_or_else(|| reference.location.to_string(), symbol_name)
}

/// Returns `X` for `libX.a` or `libX.so`.
pub(crate) fn library_name(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
    name.strip_suffix(".a").or(name.strip_suffix(".so"))
}

pub(crate) fn directory(path: &Path) -> String {
    shell_arg(directory_of(path).display())
}

/// Returns `-Ldir -lX` for a file that is named like a library, or else its path.
pub(crate) fn link_flags(path: &Path) -> String {
    match library_name(path) {
        Some(name) => format!("-L{} -l{}", directory(path), shell_arg(name)),
        None => shell_arg(path.display()),
    }
}

/// Returns the source file of a module's symbol. The module id has lost the name's punctuation, which the names of the
/// referring objects usually still have.
pub(crate) fn source_file(undef: &UndefinedHostSymbol) -> Option<String> {
    let name_of = |reference: &Reference| {
        reference.location.member.as_ref().map_or_else(|| file_name(&reference.location.file), ToString::to_string)
    };
    let objects: Vec<_> = undef.referenced_by.iter().map(name_of).collect();
    undef.symbol.as_module_symbol()?.id().source_file(objects.iter().filter_map(|name| name.strip_suffix(".o")))
}

/// Lists the source files of the modules that these symbols belong to.
pub(crate) fn modules<'a>(undefs: impl IntoIterator<Item = &'a (&'a UndefinedHostSymbol, ModuleId)>) -> String {
    markup::list(undefs.into_iter().map(|(undef, id)| source_file(undef).unwrap_or_else(|| module_name(id))))
}
