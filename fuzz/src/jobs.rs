//! Runs the work of nvar's commands, without printing or writing files.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use bstr::BString;
use nvar_check::{Checker, Sides};
use nvar_edit::{Output, SectionPatterns};
use nvar_formats::cuda::Target;
use nvar_formats::hip::TargetId;
use nvar_formats::{Compression, GpuTarget};
use nvar_gpu::inspect::size::{Axis, Sizes};
use nvar_gpu::inspect::{Binary, Contents, Filter, diff};
use nvar_gpu::repack::{Directory, Pruning, Request, Wanted};
use nvar_gpu::{Hardware, HostObject};
use nvar_input::{FileSystem, InputError, MemoryFs, SymbolFilter};
use nvar_link::{ClangSimulator, Command, DeviceLinker, LaunchSimulator, LoaderEnv};

static FOR_ANY_GPU: LazyLock<LaunchSimulator> = LazyLock::new(LaunchSimulator::default);

pub(crate) fn checker(files: &MemoryFs) -> Checker<'_> {
    Checker { system: files, trees: &[], directories: &[], shared: None, cuda_version: None, launcher: &FOR_ANY_GPU }
}

pub(crate) fn link(files: &MemoryFs, line: &str) {
    link_args(files, &Vec::from_iter(line.split(' ').map(BString::from)));
}

pub(crate) fn link_args(files: &MemoryFs, args: &[BString]) {
    if let Ok(command) = Command::read(args, files) {
        checker(files).link(&command);
    }
}

pub(crate) fn load(files: &MemoryFs, name: &str) {
    let loader_env = LoaderEnv { library_path: "/".into(), ..LoaderEnv::default() };
    for hardware in [Hardware { wants_coverage: true, ..Hardware::default() }, Hardware::with_gpus(&gpus())] {
        let _ = Checker { launcher: &LaunchSimulator::new(hardware), ..checker(files) }.load(
            Path::new(name),
            &[],
            &loader_env,
        );
    }
}

/// The GPUs that the jobs check for: one of each vendor.
fn gpus() -> Vec<GpuTarget> {
    [Target::plain(80).into()].into_iter().chain(TargetId::parse(b"gfx906").map(GpuTarget::from)).collect()
}

pub(crate) fn why_undefined(files: &MemoryFs, name: &str) {
    let (inputs, sides) = ([PathBuf::from(name)], Sides { host: true, device: true });
    if let Ok(outcomes) = nvar_check::resolve(files, &inputs, &[], &LoaderEnv::default(), sides) {
        checker(files).explain(&outcomes, &inputs, &SymbolFilter::new(&[]));
    }
}

pub(crate) fn extract(files: &MemoryFs, name: &str) {
    let Ok(bytes) = files.read(Path::new(name)) else { return };
    let _ = nvar_edit::keep_sections(&bytes, &SectionPatterns::new(["*"])).and_then(|object| object.write());
    let _ = nvar_edit::archive::NewMember::from_bytes(name.into(), &bytes);
    if let Ok(objects) = HostObject::all_in(files, Path::new(name), bytes) {
        let _ = nvar_gpu::device_archive(Path::new("out.a"), &objects, &[]);
    }
}

/// Does the work of `list`, `symbols`, `size`, `diff`, `prune`, `repack`, `unpack` and `pack`.
pub(crate) fn look_inside(files: &MemoryFs, name: &str) {
    let Ok(binary) = Binary::open(files, Path::new(name)) else { return };
    let Ok(contents) = binary.contents() else { return };
    let _ = (contents.coverage(), nvar_gpu::compat::launch_and_summaries(&contents, &Hardware::with_gpus(&gpus())));
    if let Ok(sizes) = Sizes::of(&contents, &Filter::default(), true) {
        for axis in Axis::ALL {
            let sum: u64 = sizes.rows(axis).iter().map(|row| row.amount.stored).sum();
            assert_eq!(sum, sizes.file, "the rows by {} do not add up", axis.name());
        }
        let _ = (sizes.savings(), sizes.duplicates());
    }
    let request =
        Request { wanted: gpus().into_iter().map(Wanted::Gpu).collect(), drops_relocatable: false, strips_debug: true };
    if let Ok(pruned) =
        Pruning::of(&contents, &request).and_then(|(modules, _)| nvar_gpu::repack::rewrite(&contents, modules))
    {
        compare(&contents, pruned);
    }
    let _ = nvar_gpu::repack::recompress(&contents, Compression::None)
        .and_then(|(modules, _)| nvar_gpu::repack::rewrite(&contents, modules));
    if let Ok(directory) = unpack(&contents)
        && !binary.is_thin
    {
        assert!(pack(&directory).is_ok_and(|packed| packed == *binary.bytes), "pack does not undo unpack");
    }
}

fn compare(old: &Contents, new: Output) {
    let files = MemoryFs::default().with("new", &new.into_bytes());
    let _ = Binary::open(&files, Path::new("new"))
        .and_then(|new| diff::compare([old, &new.contents()?], &Filter::default()));
}

pub(crate) fn unpack(contents: &Contents) -> Result<MemoryFs, InputError> {
    let directory = Mutex::new(MemoryFs::default());
    nvar_gpu::repack::unpack::<InputError>(contents, |name, file| {
        let mut directory = directory.lock().expect("no writer panics");
        *directory = std::mem::take(&mut *directory).with(name, &file.clone().into_bytes());
        Ok(())
    })?;
    Ok(directory.into_inner().expect("no writer panics"))
}

pub(crate) fn pack(files: &MemoryFs) -> Result<Vec<u8>, InputError> {
    let directory = Directory::open(files, Path::new("/"))?;
    let contents = directory.original.contents()?;
    Ok(nvar_gpu::repack::rewrite(&contents, directory.changes(&contents)?.modules)?.into_bytes())
}

/// Checks a HIP link. There is no compiler to probe, so the rules are those of the clang that compiled the object.
pub(crate) fn clang_link(files: &MemoryFs, name: &str) {
    let args = ["hipcc", "-fgpu-rdc", "--hip-link", "--offload-arch=gfx906", name].map(BString::from);
    if let Ok(command) = Command::read(&args, files) {
        ClangSimulator::from_inputs(files).simulate(&command);
    }
}
