//! Builds the command with which nvcc runs its host compiler after the device link.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::archive::base_name;
use nvar_formats::cuda::CudaVersion;
use nvar_input::{System, as_path, path_bytes, shell_items};

use super::arguments::Arg;
use super::host::CommandLine;
use super::invocation::Command;
use super::nvcc::{DEVICE_RUNTIME, Options};
use super::syntax::Meaning;

/// The last tested nvcc that ignores `NVCC_CCBIN`. 12.9 honours it, and the releases between were not tested.
const LAST_WITHOUT_CCBIN_VARIABLE: CudaVersion = CudaVersion::new(12, 4);

/// Returns the objects and archives that an nvcc command names only through `-Xlinker` or `-Wl,`.
pub(crate) fn files_for_host_linker(command: &Command) -> Vec<PathBuf> {
    let options = Options(&command.arguments);
    let forwarded = options.values("Xlinker").chain(options.values("Xcompiler"));
    let forwarded = forwarded.flat_map(|(_, list)| shell_items(list)).flatten();
    let unknown = command.arguments.meanings().filter_map(|(_, meaning)| match meaning {
        Meaning::Unknown(arg) => Some(arg.clone()),
        _ => None,
    });
    let is_file = |word: &&[u8]| !word.starts_with(b"-") && (word.ends_with(b".a") || word.ends_with(b".o"));
    let files_in = |arg: BString| {
        Vec::from_iter(arg.split(|&byte| byte == b',').filter(is_file).map(|name| as_path(name).to_owned()))
    };
    forwarded.chain(unknown).flat_map(files_in).collect()
}

/// `device_link` is the object that nvcc's device link writes, and `directories` are the toolkit's.
pub(crate) fn nvcc_host_line(
    command: &Command,
    version: CudaVersion,
    device_link: Option<&Path>,
    directories: &[PathBuf],
    system: &dyn System,
) -> CommandLine {
    let options = Options(&command.arguments);
    let flag = |prefix: &str, value: &[u8]| BString::from([prefix.as_bytes(), value].concat());
    let forwarded = |tool: &str| {
        let is_wanted = options.has("forward-unknown-opts") || options.has(&format!("forward-unknown-to-host-{tool}"));
        command.arguments.meanings().filter_map(move |(_, meaning)| match meaning {
            Meaning::Unknown(arg) if is_wanted => Some(arg.clone()),
            _ => None,
        })
    };
    let fixed = |text: &'static str| text.split_whitespace().map(Arg::fixed);

    let mut args = Vec::new();
    args.extend(options.values("Xcompiler").flat_map(|(_, list)| shell_items(list)).flatten().map(Arg::fixed));
    args.extend(forwarded("compiler").map(Arg::fixed));
    if options.has("pg") {
        args.push(Arg::fixed("-pg"));
    }
    args.extend(fixed("-Wl,--start-group"));
    args.extend(device_link.map(|path| Arg::fixed(path_bytes(path))));
    let request = &command.request;
    args.extend(
        request.files.iter().map(|file| Arg { value: path_bytes(&file.value).into(), argument: file.argument }),
    );
    if options.has("shared") {
        args.push(Arg::fixed("-shared"));
    }
    let for_linker = options.values("Xlinker").flat_map(|(_, list)| shell_items(list));
    for item in for_linker.chain(forwarded("linker").map(|arg| vec![arg])) {
        args.extend(fixed("-Xlinker").chain(item.into_iter().map(Arg::fixed)));
    }
    for (name, prefix) in [("L", "-L"), ("l", "-l")] {
        let written = |id| command.arguments.is_written(id).then_some(id);
        args.extend(options.values(name).map(|(id, value)| Arg { value: flag(prefix, value), argument: written(id) }));
    }
    args.extend(directories.iter().map(|directory| Arg::fixed(flag("-L", path_bytes(directory)))));
    let runtime = options.last("cudart").map(|(_, kind)| kind.as_slice());
    if runtime != Some(b"none") {
        if options.none_of("cudadevrt").is_none() {
            args.push(Arg::fixed(format!("-l{DEVICE_RUNTIME}")));
        }
        args.extend(fixed(if runtime == Some(b"shared") { "-lcudart" } else { "-lcudart_static -lrt -lpthread -ldl" }));
    }
    args.extend(fixed("-Wl,--end-group"));
    args.extend(request.output.iter().flat_map(|output| [Arg::fixed("-o"), Arg::fixed(path_bytes(output))]));

    let from_variable =
        if version > LAST_WITHOUT_CCBIN_VARIABLE { command.environment.get(system, "NVCC_CCBIN") } else { None };
    let program = match options.last("ccbin").map(|(_, name)| name.clone()).or(from_variable) {
        Some(directory) if system.list(as_path(&directory)).is_ok() => {
            path_bytes(&as_path(&directory).join("g++")).into()
        }
        // nvcc replaces the exact name `gcc`, and no other, by the C++ driver in the same directory.
        Some(name) if base_name(&name) == b"gcc" => path_bytes(&as_path(&name).with_file_name("g++")).into(),
        Some(name) => name,
        None => "g++".into(),
    };
    CommandLine { program, args }
}
