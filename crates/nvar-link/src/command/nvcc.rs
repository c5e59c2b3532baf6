//! Reads nvcc's options, and works out what nvcc passes to nvlink.

use bstr::{BString, ByteSlice};
use nvar_input::{FileSystem, Unknown, as_path, has_ending, shell_items, split_list};

use super::arguments::{ArgumentId, Arguments, Named};
use super::invocation::Tool;
use super::nvlink;
use super::request::{Product, Rejection, Request};
use super::syntax::{Meaning, Syntax, is_among};

pub const DEVICE_RUNTIME: &str = "cudadevrt";

const MODELLED_FLAGS: &str = "\
    device-link/dlink cubin fatbin lib device-debug/G dlink-time-opt/dlto lto disable-warnings/w relocatable-link/r \
                              host-relocatable-link/r no-device-link/nodlink forward-unknown-to-host-compiler \
                              forward-unknown-to-host-linker forward-unknown-opts";
const MODELLED_VALUED: &str = "\
    output-file/o output-directory/odir library/l library-path/L options-file/optf gpu-architecture/arch gpu-code/code \
                               generate-code/gencode nvlink-options/Xnvlink cudart cudadevrt dopt Werror";

/// These options do not change the verdict of a device link.
const HARMLESS_FLAGS: &str = "\
    link run shared debug/g profile/pg generate-line-info/lineinfo objdir-as-tempdir/objtemp \
     allow-unsupported-compiler generate-dependencies-with-compile/MD \
     generate-nonsystem-dependencies-with-compile/MMD generate-dependency-targets/MP use-local-env gen-opt-lto \
     no-exceptions/noeh no-host-device-initializer-list/nohdinitlist no-host-device-move-forward/nohdmoveforward \
     expt-relaxed-constexpr extended-lambda expt-extended-lambda m64 verbose/v verbose2/v2 keep save-temps \
     no-align-double use_fast_math  extra-device-vectorization keep-device-functions source-in-ptx/src-in-ptx \
     restrict Wreorder Wdefault-stream-launch Wmissing-launch-bounds Wext-lambda-captures-this \
     Wno-deprecated-declarations Wno-deprecated-gpu-targets Wconversion resource-usage/res-usage no-compress \
     display-error-number/err-no no-display-error-number/no-err-no relocatable-ptx/reloc-ptx jobserver \
     skip-ptx-semantics-check concat utf-8 force-cl-env-setup qpp-config";
const HARMLESS_VALUED: &str = "\
    pre-include/include define-macro/D undefine-macro/U include-path/I system-include/isystem compiler-bindir/ccbin \
     archiver-binary/arbin libdevice-directory/ldir target-directory/target-dir optimization-info/opt-info optimize/O \
     ftemplate-backtrace-limit ftemplate-depth std stdlib machine/m compiler-options/Xcompiler linker-options/Xlinker \
     archive-options/Xarchive ptxas-options/Xptxas cudafe-options/Xcudafe cicc-options/Xcicc fatbin-options/Xfatbin \
     threads/t split-compile split-compile-extended keep-dir time run-args dependency-output/MF \
     dependency-target-name/MT relocatable-device-code/rdc entries/e maxrregcount ftz prec-div prec-sqrt fmad \
     default-stream version-ident/dQ diag-error diag-suppress diag-warn brief-diagnostics/brief-diag \
     jump-table-density/jtd Ofast-compile/Ofc static-global-template-stub device-entity-has-hidden-visibility \
     fdevice-time-trace device-stack-protector compress-mode frandom-seed fmax-errors fdevice-time-trace-granularity \
     tileiras-options/Xtileiras drive-prefix/dp input-drive-prefix/idp dependency-drive-prefix/ddp";

/// With these options nvcc does not link, or links in a way that was not tested.
const UNMODELLED_FLAGS: &str = "\
    cuda ptx optix-ir ltoir preprocess/E generate-dependencies/M generate-nonsystem-dependencies/MM compile/c \
                                device-c/dc device-w/dw dont-use-profile/noprof dryrun clean-targets/clean \
                                extensible-whole-program/ewp compile-as-tools-patch/astoolspatch \
                                augment-host-linker-script/aug-hls list-gpu-code/code-ls list-gpu-arch/arch-ls help/h \
                                version/V fdevice-syntax-only enable-tile tile-only simt-only tilebc tilecubin \
                                tilefatbin prune safety-compatibility/safety-compat";
const UNMODELLED_VALUED: &str =
    "x host-linker-script/hls fdevice-sanitize tile-preview apply-controls nvprune-options/Xnvprune";

pub(super) const SYNTAX: Syntax = Syntax {
    flags: &[MODELLED_FLAGS, HARMLESS_FLAGS, UNMODELLED_FLAGS],
    valued: &[MODELLED_VALUED, HARMLESS_VALUED, UNMODELLED_VALUED],
};

/// The host options that nvcc is known to reject. Other unknown options may be among those that its help omits.
const HOST_OPTIONS: [&str; 9] =
    ["-Wl,", "-Wall", "-Wextra", "-pthread", "-rdynamic", "-fPIC", "-fpic", "-fopenmp", "-march="];
const LINKED_EXTENSIONS: [&str; 9] = ["o", "obj", "a", "lib", "so", "res", "cubin", "fatbin", "ptx"];
const COMPILED_EXTENSIONS: [&str; 12] =
    ["cu", "c", "cc", "cpp", "cxx", "C", "i", "ii", "cup", "gpu", "ltoir", "tilebc"];

/// Whether this argument has nvcc do something other than link.
pub(super) fn does_other_job(arg: &[u8]) -> bool {
    let jobs = ["-dc", "--device-c", "-dw", "--device-w", "--compile", "-ptx", "--ptx", "-lib", "--lib", "-V"];
    jobs.iter().any(|job| arg == job.as_bytes())
}

/// Whether this argument has nvcc write device code instead of a host file. Only with `-dlink` is that code linked.
pub(super) fn stops_at_device_code(arg: &[u8]) -> bool {
    let name = arg.strip_prefix(b"--").or(arg.strip_prefix(b"-"));
    name.is_some_and(|name| matches!(name, b"cubin" | b"fatbin" | b"optix-ir" | b"ltoir"))
}

/// Reads the arguments of nvcc. `nvlink_flags` is the value of `NVLINK_FLAGS`.
pub(super) fn read(arguments: &Arguments, nvlink_flags: Option<BString>, files: &dyn FileSystem) -> Request {
    let options = Options(arguments);
    let mut request = Request::default();
    request.options.debug = options.has("G") && !options.has("dopt");
    request.options.lto = options.has("dlto") || options.has("lto");
    request.options.relocatable = options.has("r");
    request.options.no_warnings = options.has("w");
    request.options.warnings_are_errors =
        options.values("Werror").any(|(_, kinds)| split_list(kinds).iter().any(|kind| kind == "all-warnings"));
    request.output = if options.has("odir") { None } else { options.last("o").map(|(_, name)| as_path(name).into()) };
    request.product = product(&options, &mut request);

    // These options come first on nvlink's command line, and nvcc passes them through a shell.
    let from_variable =
        nvlink_flags.and_then(|flags| shlex::bytes::split(&flags)).into_iter().flatten().map(BString::from);
    let args = options.values("Xnvlink").flat_map(|(_, list)| shell_items(list)).flatten().chain(from_variable);
    let mut passed_on = Arguments::default();
    passed_on.add_implied(&Vec::from_iter(args), &nvlink::SYNTAX, files);
    nvlink::apply(&passed_on, &mut request);
    request.passed_on = (request.libraries.len(), request.directories.len());
    request.names.extend(arguments.option_names().map(|name| (Tool::Nvcc, name)));

    add_in_order(arguments, &mut request);
    if options.none_of("cudadevrt").is_none() {
        request.libraries.push(Named { value: DEVICE_RUNTIME.into(), argument: None });
    }
    if request.options.debug && request.options.lto && options.has("G") {
        let lto = options.last("dlto").or(options.last("lto")).map(|(id, _)| id);
        request.rejections.extend(lto.map(|id| Rejection::Conflict("-G", "-dlto", Some(id))));
    }
    request
}

/// Adds the inputs, directories and targets, and the options that nvar or nvcc does not know.
fn add_in_order(arguments: &Arguments, request: &mut Request) {
    let forwards_unknown = arguments.option_names().any(|name| name.starts_with("forward-unknown"));
    let mut unknown_before = None;
    for (id, meaning) in arguments.meanings() {
        let argument = arguments.is_written(id).then_some(id);
        match meaning {
            Meaning::File(name) => add_file(name, id, argument, unknown_before, request),
            Meaning::Option("l", name) => request.libraries.push(Named { value: name.clone(), argument }),
            Meaning::Option("L", directory) => request.directories.push(as_path(directory).into()),
            Meaning::Option("arch", value) => request.targets.set_architecture(value, id),
            Meaning::Option("code", value) => request.targets.add_code(value, id),
            Meaning::Option("gencode", value) => request.targets.add_gencode(value, id),
            Meaning::Option(name, value) if !is_usual_value(name, value) => {
                request.unknowns.push(Unknown::Option(format!("-{name}={value}").into()));
            }
            Meaning::Option(name, _) if is_among(UNMODELLED_FLAGS, name) || is_among(UNMODELLED_VALUED, name) => {
                request.unknowns.push(Unknown::Option(format!("-{name}").into()));
            }
            Meaning::Unknown(arg) if forwards_unknown && !arg.starts_with(b"-X") => {}
            Meaning::Unknown(arg) if HOST_OPTIONS.iter().any(|option| arg.starts_with_str(option)) => {
                request.rejections.push(Rejection::HostOption(arg.clone(), id));
            }
            Meaning::Unknown(arg) => request.unknowns.push(Unknown::Option(arg.clone())),
            Meaning::MissingValue(arg) => request.rejections.push(Rejection::MissingValue(arg.clone())),
            Meaning::Unread(error) => request.unknowns.push(Unknown::Input(error.clone())),
            Meaning::UnreadableOptionsFile(error) => {
                request.rejections.push(Rejection::UnreadableOptionsFile(error.clone()))
            }
            Meaning::Option(..) | Meaning::Group => {}
        }
        unknown_before = if let Meaning::Unknown(arg) = meaning { Some(arg) } else { None };
    }
}

/// nvcc refuses most other values of these options, and which ones depends on its release.
fn is_usual_value(option: &str, value: &[u8]) -> bool {
    match option {
        "m" => value == b"64",
        "cudart" => matches!(value, b"none" | b"static" | b"shared"),
        "cudadevrt" => matches!(value, b"none" | b"static"),
        _ => true,
    }
}

/// Returns the argument that tells nvcc to leave out its device runtime.
pub(super) fn device_runtime_left_out(arguments: &Arguments) -> Option<ArgumentId> {
    Options(arguments).none_of("cudadevrt")
}

fn product(options: &Options, request: &mut Request) -> Product {
    let no_device_link = options
        .last("nodlink")
        .map(|(id, _)| ("-nodlink", id))
        .or(options.none_of("cudart").map(|id| ("-cudart none", id)));
    let other_product = ["cubin", "fatbin", "lib"].into_iter().find(|name| options.has(name));
    if !options.has("dlink") {
        let option = other_product.or(["r", "stdlib"].into_iter().find(|name| options.has(name)));
        request.unknowns.extend(option.map(|name| Unknown::Option(format!("-{name}").into())));
        return if no_device_link.is_some() { Product::BinaryWithoutDeviceLink } else { Product::Binary };
    }
    request.rejections.extend(no_device_link.map(|(name, id)| Rejection::Conflict("-dlink", name, Some(id))));
    if other_product.is_some_and(|name| name != "lib") { Product::Image } else { Product::Object }
}

fn add_file(
    name: &BString,
    id: ArgumentId,
    argument: Option<ArgumentId>,
    unknown_before: Option<&BString>,
    request: &mut Request,
) {
    let path = as_path(name);

    if has_ending(name, &LINKED_EXTENSIONS) {
        request.files.push(Named { value: path.into(), argument });
    } else if has_ending(name, &COMPILED_EXTENSIONS) {
        request.unknowns.push(Unknown::Source(path.into()));
    } else if let Some(option) = unknown_before {
        // The argument may be the value of the unknown option.
        request.unknowns.push(Unknown::Option(option.clone()));
    } else {
        request.rejections.push(Rejection::UnknownFileType(name.clone(), id));
    }
}

/// Looks up nvcc's options by their short names.
pub(super) struct Options<'a>(pub(super) &'a Arguments);

impl<'a> Options<'a> {
    pub(super) fn values(&self, wanted: &str) -> impl DoubleEndedIterator<Item = (ArgumentId, &'a BString)> {
        self.0.meanings().filter_map(move |(id, meaning)| match meaning {
            Meaning::Option(name, value) if *name == wanted => Some((id, value)),
            _ => None,
        })
    }

    pub(super) fn last(&self, name: &str) -> Option<(ArgumentId, &'a BString)> {
        self.values(name).next_back()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }

    pub(super) fn none_of(&self, library: &str) -> Option<ArgumentId> {
        self.last(library).filter(|(_, value)| *value == "none").map(|(id, _)| id)
    }
}
