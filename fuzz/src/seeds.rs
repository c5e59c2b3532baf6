//! Collects valid inputs: the fixtures and what is inside them, the cases' commands, and the texts in `seeds/`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bstr::ByteSlice;
use nvar_formats::inventory::{CodeKind, Container, Form, HostFile, PruneRecord, StoredImage};
use nvar_formats::{Compression, FileKind};
use nvar_gpu::inspect::Binary;
use nvar_input::{FileSystem, MemoryFs};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::jobs::unpack;

const FIXTURES: &str = "../testdata/fixtures";

fn paths_in(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    entries.flatten().flat_map(|entry| paths_in(&entry.path())).collect()
}

/// Returns the files under a path that is relative to this crate's directory.
fn files_in(directory: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = paths_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(directory));
    paths.into_iter().filter_map(|path| fs::read(&path).ok().map(|bytes| (path, bytes))).collect()
}

/// Returns the seeds without repeats, with the shortest first.
fn distinct(seeds: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    BTreeSet::from_iter(seeds.into_iter().map(|seed| (seed.len(), seed))).into_iter().map(|(_, seed)| seed).collect()
}

fn contents_of(directory: &str) -> Vec<Vec<u8>> {
    distinct(files_in(directory).into_iter().map(|(_, bytes)| bytes))
}

fn fixtures(is_wanted: fn(&[u8]) -> bool) -> impl Iterator<Item = Vec<u8>> {
    contents_of(FIXTURES).into_iter().filter(move |bytes| is_wanted(bytes))
}

fn from_containers(take: impl Fn(&Container) -> Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let containers = |bytes: &Vec<u8>| {
        Vec::from_iter(HostFile::parse(bytes).iter().flat_map(|host_file| &host_file.containers).flat_map(&take))
    };
    distinct(contents_of(FIXTURES).iter().flat_map(containers))
}

fn containers(forms: &[Form]) -> Vec<Vec<u8>> {
    from_containers(|container| Vec::from_iter(forms.contains(&container.form).then(|| container.bytes.to_vec())))
}

fn images(kind: CodeKind) -> Vec<Vec<u8>> {
    let code = |image: &StoredImage| Some(image.code().ok()?.to_vec()).filter(|_| image.kind == kind);
    from_containers(|container| container.images().iter().flatten().filter_map(code).collect())
}

/// Returns a file system with the files that the seeds name.
pub(crate) fn surroundings() -> MemoryFs {
    static FILES: LazyLock<MemoryFs> = LazyLock::new(|| {
        let names =
            "cuda12.4/track.o cuda12.4/field.o cuda12.4/refine.o cuda12.4/dlink.o runtime chain/lib chain/static";
        let files = names.split(' ').flat_map(|name| files_in(&format!("{FIXTURES}/{name}")));
        files.fold(MemoryFs::default(), |all, (path, bytes)| all.with(path.file_name().unwrap_or_default(), &bytes))
    });
    FILES.clone()
}

pub(crate) fn unpacked() -> MemoryFs {
    static DIRECTORY: LazyLock<MemoryFs> = LazyLock::new(|| {
        let binary = Binary::open(&surroundings(), Path::new("libStep.so"));
        binary.and_then(|binary| unpack(&binary.contents()?)).expect("the fixture is valid")
    });
    DIRECTORY.clone()
}

pub(crate) fn fatbins() -> Vec<Vec<u8>> {
    containers(&[Form::Fatbin])
}

pub(crate) fn cubins() -> Vec<Vec<u8>> {
    images(CodeKind::Cubin)
}

pub(crate) fn ptx() -> Vec<Vec<u8>> {
    images(CodeKind::Ptx)
}

pub(crate) fn bundles() -> Vec<Vec<u8>> {
    distinct([containers(&[Form::Bundle, Form::OffloadBinaries]), images(CodeKind::CodeObject)].concat())
}

/// Returns each fatbin and bundle, with the record that `prune` would leave behind it.
pub(crate) fn prune_records() -> Vec<Vec<u8>> {
    from_containers(|container| {
        let targets = container.images().iter().flatten().filter_map(|image| image.target).collect();
        let with_record = [container.bytes, &PruneRecord { targets }.to_bytes()].concat();
        Vec::from_iter(matches!(container.form, Form::Fatbin | Form::Bundle).then_some(with_record))
    })
}

pub(crate) fn bitcode() -> Vec<Vec<u8>> {
    distinct(fixtures(|bytes| FileKind::of(bytes) == FileKind::Bitcode).chain(images(CodeKind::Bitcode)))
}

pub(crate) fn elf_files() -> Vec<Vec<u8>> {
    fixtures(|bytes| FileKind::of(bytes) == FileKind::Elf).collect()
}

pub(crate) fn gcc_offload_code() -> Vec<Vec<u8>> {
    [contents_of(&format!("{FIXTURES}/offload/gcc")), contents_of("seeds/gcc")].concat()
}

pub(crate) fn archives() -> Vec<Vec<u8>> {
    fixtures(|bytes| FileKind::of(bytes) == FileKind::Archive).collect()
}

pub(crate) fn windows_files() -> Vec<Vec<u8>> {
    contents_of(&format!("{FIXTURES}/windows"))
}

/// Returns each cubin as a zstd frame, followed by a fatbin with the record that `prune` would leave.
pub(crate) fn plain_data() -> Vec<Vec<u8>> {
    let frames = cubins().into_iter().filter_map(|cubin| Compression::Zstd.encode(cubin).ok());
    frames.zip(prune_records()).map(|(frame, fatbin)| [frame, fatbin].concat()).collect()
}

/// Returns a small wheel, both stored and compressed.
pub(crate) fn wheels() -> Vec<Vec<u8>> {
    let record = b"a/lib/k.fatbin,sha256=x,1\r\n\"a/,\"\".py\",md5=y,0\n../bin/a,,\na-1.dist-info/RECORD,,\n";
    let fatbins = fatbins();
    let files = [("a/lib/k.fatbin", &fatbins[0][..]), ("a/,\".py", b""), ("a-1.dist-info/RECORD", record)];
    let wheel = |method| {
        let mut wheel = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, contents) in files {
            wheel.start_file(name, SimpleFileOptions::default().compression_method(method)).ok()?;
            wheel.write_all(contents).ok()?;
        }
        Some(wheel.finish().ok()?.into_inner())
    };
    [CompressionMethod::Stored, CompressionMethod::Deflated].into_iter().filter_map(wheel).collect()
}

pub(crate) fn gpu_lists() -> Vec<Vec<u8>> {
    let lists =
        ["8.0;9.0a+PTX 100f-real", "gfx90a:xnack-,compute_90,native", "NVIDIA A100-SXM4-80GB,RTX 4090", "550.54.15"];
    lists.map(Vec::from).into()
}

pub(crate) fn scripts() -> Vec<Vec<u8>> {
    contents_of("seeds/script")
}

/// Returns the cases' commands. Their own inputs do not exist here, so each also gets two fixtures.
pub(crate) fn commands() -> Vec<Vec<u8>> {
    let lists = files_in("../testdata/cases").into_iter().filter(|(path, _)| path.ends_with("links.txt"));
    let own_inputs = |line: &[u8]| {
        let args = line.fields_with(char::is_whitespace).filter(|arg| !arg.ends_with(b".o") || arg == b"out.o");
        bstr::join(" ", args.chain([&b"track.o"[..], b"libField_nv.a"]))
    };
    let lines =
        lists.flat_map(|(_, text)| Vec::from_iter(text.lines().filter(|line| !line.starts_with(b"#")).map(own_inputs)));
    distinct(lines.chain([b"nvcc -dlink --options-file line.rsp".into(), b"ld @line.rsp".into()]))
}

pub(crate) fn logs() -> Vec<Vec<u8>> {
    contents_of("seeds/log")
}

pub(crate) fn python_files() -> Vec<Vec<u8>> {
    contents_of("seeds/python")
}

pub(crate) fn manifests() -> Vec<Vec<u8>> {
    Vec::from_iter(unpacked().read(Path::new(nvar_gpu::repack::MANIFEST)).map(|text| text.to_vec()))
}

pub(crate) fn build_files() -> Vec<Vec<u8>> {
    contents_of("seeds/build")
}

pub(crate) fn command_lists() -> Vec<Vec<u8>> {
    contents_of("seeds/commands")
}

pub(crate) fn histories() -> Vec<Vec<u8>> {
    contents_of("seeds/history")
}

pub(crate) fn scram_build_files() -> Vec<Vec<u8>> {
    contents_of("seeds/scram")
}

pub(crate) fn mangled_names() -> Vec<Vec<u8>> {
    let lists = contents_of("../crates/nvar-input/src/demangle/names.txt");
    distinct(lists.iter().flat_map(|list| list.lines().map(Vec::from)))
}
