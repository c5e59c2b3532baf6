//! The line that nvcc gives its host compiler for a whole link.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::archive::base_name;
use nvar_formats::cuda::CudaVersion;

use super::host::Line;
use super::invocation::Command;
use super::named::Word;
use super::nvcc::{DEVICE_RUNTIME, Options};
use super::syntax::Meaning;
use super::words::shell_items;
use crate::{System, as_path, as_word};

/// Of those tried. The next, 12.9, reads it.
const LAST_WITHOUT_CCBIN_VARIABLE: CudaVersion = CudaVersion::new(12, 4);

/// `device_link` is the object that nvcc makes on the way, and `directories` are the toolkit's.
pub(crate) fn nvcc_host_line(
    command: &Command,
    version: CudaVersion,
    device_link: Option<&Path>,
    directories: &[PathBuf],
    system: &dyn System,
) -> Line {
    let options = Options(&command.arguments);
    let flag = |prefix: &str, value: &[u8]| BString::from([prefix.as_bytes(), value].concat());
    let forwarded = |tool: &str| {
        let is_wanted = options.has("forward-unknown-opts") || options.has(&format!("forward-unknown-to-host-{tool}"));
        command.arguments.meanings().filter_map(move |(_, meaning)| match meaning {
            Meaning::Unknown(word) if is_wanted => Some(word.clone()),
            _ => None,
        })
    };
    let fixed = |text: &'static str| text.split_whitespace().map(Word::fixed);

    let mut words = Vec::new();
    words.extend(options.values("Xcompiler").flat_map(|(_, list)| shell_items(list)).flatten().map(Word::fixed));
    words.extend(forwarded("compiler").map(Word::fixed));
    words.extend(options.has("pg").then(|| Word::fixed("-pg")));
    words.extend(fixed("-Wl,--start-group"));
    words.extend(device_link.map(|path| Word::fixed(as_word(path))));
    let request = &command.request;
    words.extend(request.files.iter().map(|file| Word { value: as_word(&file.value).into(), argument: file.argument }));
    words.extend(options.has("shared").then(|| Word::fixed("-shared")));
    let for_linker = options.values("Xlinker").flat_map(|(_, list)| shell_items(list));
    for item in for_linker.chain(forwarded("linker").map(|word| vec![word])) {
        words.extend(fixed("-Xlinker").chain(item.into_iter().map(Word::fixed)));
    }
    for (name, prefix) in [("L", "-L"), ("l", "-l")] {
        let typed = |id| command.arguments.is_typed(id).then_some(id);
        words.extend(options.values(name).map(|(id, value)| Word { value: flag(prefix, value), argument: typed(id) }));
    }
    words.extend(directories.iter().map(|directory| Word::fixed(flag("-L", as_word(directory)))));
    let runtime = options.last("cudart").map(|(_, kind)| kind.as_slice());
    if runtime != Some(b"none") {
        words.extend(options.none_of("cudadevrt").is_none().then(|| Word::fixed(format!("-l{DEVICE_RUNTIME}"))));
        words.extend(fixed(if runtime == Some(b"shared") {
            "-lcudart"
        } else {
            "-lcudart_static -lrt -lpthread -ldl"
        }));
    }
    words.extend(fixed("-Wl,--end-group"));
    words.extend(request.output.iter().flat_map(|output| [Word::fixed("-o"), Word::fixed(as_word(output))]));

    let from_variable = command.environment.get(system, "NVCC_CCBIN").filter(|_| version > LAST_WITHOUT_CCBIN_VARIABLE);
    let program = match options.last("ccbin").map(|(_, name)| name.clone()).or(from_variable) {
        Some(directory) if system.list(as_path(&directory)).is_ok() => as_word(&as_path(&directory).join("g++")).into(),
        // Only this very name gives way to the C++ driver beside it.
        Some(name) if base_name(&name) == b"gcc" => as_word(&as_path(&name).with_file_name("g++")).into(),
        Some(name) => name,
        None => "g++".into(),
    };
    Line { program, words }
}
