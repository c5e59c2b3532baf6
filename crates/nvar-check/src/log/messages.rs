//! The patterns of the tools' messages. None is anchored to the start of a line, where a log may add any prefix.

use std::borrow::Cow;
use std::sync::{LazyLock, OnceLock};

use Meaning::{
    Echo, Entering, Error, Finding, Function, Harmless, Leaving, LinkerFailed, MultilineError, NeededNotFound,
    Reference, Remark, StepFailed,
};
use bstr::ByteSlice;
use regex::bytes::{Captures, Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use super::known_messages::KnownMessage;
use super::lines::is_quote;
use super::translations;
use crate::Code;
use crate::outcome::Stage::{self, DeviceLink, HostLink, Load};

/// What a line of a log means.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Harmless,
    /// A compiler's error, which explains a failed step that is not a link.
    CompilerError,
    Error(Code, Stage),
    Known(&'static KnownMessage),
    /// GCC's offload compiler has failed, so the errors just before it are of device code.
    OffloadFailed,
    /// An error of lld or mold, whose files follow on `Reference` lines. HIP's device link uses lld too.
    MultilineError(Code),
    /// A `>>>` line of lld or mold.
    Reference,
    /// GNU ld's `in function` line, which names the object once for all the errors of one function.
    Function,
    /// GNU ld's warning that it cannot find a library that another one needs (`DT_NEEDED`).
    NeededNotFound,
    /// A message of GNU ld that does not say whether it is an error.
    Remark,
    /// One of nvar's own findings, known by `error[code]`. `nvar run --pre` leaves no other trace of a link.
    Finding,
    /// The last line of a failed link.
    LinkerFailed,
    /// Make or Ninja reports the output of a failed step.
    StepFailed,
    /// A warning that may explain a later error.
    Clue,
    /// lld's suggestion for the error before it.
    Suggestion,
    /// GNU ld names the library that defines the symbol of the error before it, and that the command lacks.
    DsoMissing,
    /// A program says that it does without the GPU, because of the libraries that it has warned of.
    GaveUp,
    /// A line that only follows from an earlier error.
    Echo,
    Entering,
    Leaving,
}

impl Meaning {
    /// Whether the line shows by itself that a link or a load failed.
    pub(super) fn is_error(self) -> bool {
        matches!(self, Error(..) | Self::Known(_) | MultilineError(_) | LinkerFailed)
    }
}

/// A quick filter: a line that matches none of these is not matched with `MESSAGES`.
const HINTS: &str = concat!(
    r"[^W]error[ :\[]|^error|Error[ :]|nvar: |fatal|FAILED|failed|[Uu]ndefined|ultiple def|multiply|cannot|not found|>>> |[oj)]: [Ii]n function|ing directory|relocation|ld(\.\w+)?:|\*\*\*|stopped|collect2|LNK\d|unresolved (external )?symbol|SM Arch|skipping incompat",
    // The loaders
    r"|\.so[.\d]*: |\.dll|DLL|(to|not) (load|dlopen)|not defined in file|Loaded runtime|GPU (libraries|devices)|not loaded|MEX-file|entry point|Win32 app|third-party dyn|libdevice|Unable to|torch\w+::|C\+\+ ops|different CUDA|JAX was|Outdated cu|VERSION_MISMATCH|incompatib|[Uu]nrecognized|not recognized",
    // The GPU runtimes
    r"|ERROR|(cuda|hip)Error|\berror\W+\d|[Ii]nvalid ([Dd]evice|kernel|ELF)|kernel image|[Cc]ode object|o device code|find Symbol|NoBinary|NoKernel|InvalidDevice",
    r"|capability|ARCH_MISMATCH|SM version|architecture|no longer supports|PTX|Ptx|Unsupported \.version|[Dd]river|cuInit|CUDA-capable|cuda>=|DSO version|forward compat",
    r"|(?i:cuda ?failure)|CUresult|returned\W+\d|\bSM[:. ]|compiled with|device cuda:|'CUDA' backend|built for sm|Rebuild th|No images|No binary|not yet init|ABI version|optixInit|GPUs are|ROCm-capable|wasn't mapped|NVML|libnvidia-ml|dynamic module|LOADING_FAILED|newer version",
    // The rarer messages of linkers
    r"|newer than toolkit|recompile |duplicate symbol|symbols: |generic ELF|symbol table|hidden symbol|referenced from|[Ss]ymbol not f|decompress|relr|static link|No rule to|died |Cannot map target",
);

/// The lines that may contain the words of an error, and are none. They are tried first.
const FIRST: &[(&str, Meaning)] = &[
    // A compiler quotes source lines after a number and a bar, and those are ignored. If a log starts every line that
    // way, collect2's line still shows that a link failed. GCC translates that line, apart from its start.
    (r"\| collect2 ?: ", LinkerFailed),
    (r"(^\s*|[^|\s]\s+|\|\s\s+)\d+ \| |ninja: build stopped: interrupted", Harmless),
    (r"warning: (?<l>\S+), needed by (?<f>.+), not found", NeededNotFound),
    (
        r"nvlink warning\s*: SM Arch \('(?<t>\w+)'\) not found in|skipping incompatible .* when searching for -l(?<l>\S+)",
        Meaning::Clue,
    ),
    (r"(?<l>[\w.-]+)\.lib ?: warning LNK4272", Meaning::Clue),
    (r">>> did you mean(: | to declare )(?<s>.+?)( as extern 'C'\?)?$", Meaning::Suggestion),
    (r"warning: undefined |nvlink warning|ld(\.\w+)?(-\d+)?: (.*: )?(warning|NOTE|skipping)", Harmless),
    (r"Entering directory '(?<f>.*)'", Entering),
    (r"Leaving directory '", Leaving),
    (r"error\[(?<c>[a-z]+(-[a-z]+)+)\]: ", Finding),
    // Versions of nvar without `NOT_RUN_MARK` wrote the second form.
    (r"nvar: .*\[not-run\]|nvar: note: the command was not run", LinkerFailed),
    // nvcc quotes source lines without a bar, and these have the names of a runtime's errors as code.
    (
        r"(\bcase|\breturn|[=!]=) *(cuda|hip|CUDA_)E(rror|RROR_)\w+ *[:;)|&]|' is deprecated|identifier '\w+' is undefined",
        Harmless,
    ),
    (r"ld\.so: object '.*' from LD_PRELOAD cannot be preloaded", Harmless),
];

/// Joins two parts of a loader's message with the pattern of its symbol, which the program may have demangled.
macro_rules! around_symbol {
    ($before:literal, $after:literal) => {
        concat!($before, r"(?<s>[\w.$]*\w((::[\w~]+)+(\([^)]*\))?)?)", $after)
    };
}

/// These are tried after the `KnownMessage`s, and the first pattern that matches decides. All quotes have been replaced with
/// `'` by then. The capture groups are `s` or `z` for a symbol, `v` a symbol version, `l` a library, `t` a GPU target, `u` a
/// function, `p` a program, `o` an option, `c` a finding code, `f` and `g` files, and `b` text that may name an object.
const MESSAGES: &[(&str, Meaning)] = &[
    // MSVC, whose messages are translated apart from their numbers. Visual Studio puts a project's number in front.
    (
        r"((?<f>[^\s>]+) ?: )?(error )?(unresolved external symbol|LNK20(01|19):?\s+([^']*?(external symbol|externes Symbol|non r\S+solu|externo( n\S+o resolvido,?| indefinido)?|esterno)|[ \x80-\xff]+)) *('(?<s>[^']+)'|(?<z>[A-Za-z_][\w@$?]*))",
        Error(Code::UndefinedHostSymbol, HostLink),
    ),
    (
        r"((?<f>[^\s>]+) ?: )?error LNK2005: ('(?<s>[^']+)'|(?<z>[\w@$?]+))(.* already defined in (?<g>\S+))?",
        Error(Code::DuplicateHostSymbol, HostLink),
    ),
    (r"LNK1(104|181):?\s[^']*('|\xe2\x80\x9c)(?<l>[^']+\.lib)'", Error(Code::MissingLibrary, HostLink)),
    // GCC's offload linker for NVIDIA
    (r"(^|\s)unresolved symbol (?<s>[\w.$]+)$", Error(Code::UndefinedDeviceSymbol, DeviceLink)),
    (r"mkoffload: fatal error: .* returned \d+ exit status", Meaning::OffloadFailed),
    // nvlink
    (
        r"Undefined reference to '(?<s>[^']+)' in '(?<f>[^']+)'( \(target: (?<t>\w+)\))?",
        Error(Code::UndefinedDeviceSymbol, DeviceLink),
    ),
    (
        r"(nvlink error\s*: Undefined reference to|ptxas fatal\s*: Unresolved extern function) '(?<s>[^']+)",
        Error(Code::UndefinedDeviceSymbol, DeviceLink),
    ),
    (
        r"Multiple definition of '(?<s>[^']+)' in '(?<f>[^']+)', first defined in '(?<g>[^']+)'",
        Error(Code::DuplicateDeviceSymbol, DeviceLink),
    ),
    (r"nvlink error\s*: Multiple definitions? of '(?<s>[^']+)", Error(Code::DuplicateDeviceSymbol, DeviceLink)),
    (r"Linking globals named '(?<s>[^']+)': symbol multiply defined", Error(Code::DuplicateDeviceSymbol, DeviceLink)),
    (
        r"nvlink error\s*: .* doesn't match for '(?<s>[^']+)' in '(?<f>[^']+)', first \w+ in '(?<g>[^']+)'",
        Error(Code::MismatchedDeviceSymbol, DeviceLink),
    ),
    (
        r"nvlink fatal\s*: (unexpected object after cudadevrt|expected libcudadevrt object)",
        Error(Code::DeviceRuntimeOrder, DeviceLink),
    ),
    (r"nvlink \w+\s*: Could not open input file '(?<f>[^']+)'", Error(Code::UnusableInput, DeviceLink)),
    (
        r"nvlink \w+\s*: (.*newer than toolkit|Uncompress failed|.*larger than target)",
        Error(Code::ToolkitTooOld, DeviceLink),
    ),
    (r"nvlink fatal\s*: LTO objects found", Error(Code::LtoMismatch, DeviceLink)),
    (
        r"nvlink \w+\s*: .*arch does not match target|ptxas fatal\s*: PTX with \.target .* cannot be compiled",
        Error(Code::TargetMismatch, DeviceLink),
    ),
    (
        r"(nvlink|ptxas) error\s*: [Ee]ntry function '(?<s>[^']+)' with max regcount",
        Error(Code::RegisterLimit, DeviceLink),
    ),
    (
        r"(nvlink|ptxas) error\s*: Entry function '(?<s>[^']+)' uses too much shared data",
        Error(Code::SharedMemoryLimit, DeviceLink),
    ),
    (r"nvlink error\s*: .* bytes, 0xc000 max\)", Error(Code::SharedMemoryLimit, DeviceLink)),
    (r"(nvlink|ptxas) error\s*: File uses too much global constant data", Error(Code::ConstantMemoryLimit, DeviceLink)),
    (r"nvlink error\s*: (SM Arch|Stack size|Skipping incompatible)", Error(Code::WarningAsError, DeviceLink)),
    (r"nvlink fatal\s*: (merge_elf failed|elfLink (fatbinary error|internal error|JIT compile failed))", LinkerFailed),
    (r"nvlink (error|fatal)\s*: ", Error(Code::LoggedError, DeviceLink)),
    (r"link\.stub:[\d:]+ error: redefinition of ", Error(Code::DuplicateModule, DeviceLink)),
    (
        r"nvcc fatal\s*: Don't know what to do with |error: invalid offload arch combinations",
        Error(Code::RejectedCommand, DeviceLink),
    ),
    (
        r"error: (Cannot bundle inputs with conflicting targets|target emulation unknown)",
        Error(Code::TargetMismatch, DeviceLink),
    ),
    // The loader, and Python's imports
    (
        around_symbol!(
            r"((?<p>[^:]+): )?symbol lookup error: (?<f>[^:]+): undefined symbol: ",
            r"(, version (?<v>[\w.+-]*\w))?"
        ),
        Error(Code::UndefinedHostSymbol, Load),
    ),
    // LD_DEBUG
    (
        around_symbol!(
            r"(?<f>[^:]+): error: symbol lookup error: undefined symbol: ",
            r"(, version (?<v>[\w.+-]*\w))?"
        ),
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (
        r"(?<f>[^:]+): symbol (?<s>[\w.$]+),? version (?<v>\S+) not defined in file (?<l>\S+) with link time reference",
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (r"((?<p>[^:]+): )?error while loading shared libraries: (?<l>[^:]+): ", Error(Code::MissingSharedLibrary, Load)),
    (
        r"((Import|OS)Error:|unable to load (?<p>\S+) because) (?<l>[^:]+): cannot open shared object file",
        Error(Code::MissingSharedLibrary, Load),
    ),
    (r"Cannot dlopen some GPU libraries|Skipping registering GPU devices", Meaning::GaveUp),
    (r"(?<l>[^:'\s(\[]+) ?: cannot open shared object", Error(Code::MissingSharedLibrary, Load)),
    (
        r"(Error loading shared library|[Ll]ibrary|Unable to load any of \{?|Could not load (dynamic )?library) ?['(]?(?<l>lib[\w+-]+\.so[.\d]*?)(: No such file|\) that Paddle|'? is not found or cannot be loaded|, |'; dlerror: [^/]*$)",
        Error(Code::MissingSharedLibrary, Load),
    ),
    (r"nvrtc: error: failed to open (?<l>libnvrtc-builtins[\w.]*\w)", Error(Code::MissingSharedLibrary, Load)),
    (r"Error relocating (?<f>[^:]+): (?<s>[\w.$]+): symbol not found", Error(Code::UndefinedHostSymbol, Load)),
    (r"(?<l>\S+) => not found", Error(Code::MissingSharedLibrary, Load)),
    (
        r"(?<l>[^:\s'(]+): version \\?'?(?<v>[^'\s\\]+)\\?'? not found( \(required by (?<f>[^)]+)\))?",
        Error(Code::MissingSymbolVersion, Load),
    ),
    (r"(?<l>[^:\s'(]+\.so[.\d]*): version '(?<v>[A-Z]+_[\d.]+)'?\s*$", Error(Code::MissingSymbolVersion, Load)),
    // lld and mold
    (
        r"(lld|mold|(^|[\s/])ld)(-\d+)?: error: undefined (hidden |protected |internal )?(symbol|reference[^:]*): ?(?<s>.+)",
        MultilineError(Code::UndefinedHostSymbol),
    ),
    (
        r"error: (?<f>[^:]+): undefined reference to (?<s>[^'\[]+) \[--no-allow-shlib-undefined\]",
        Error(Code::UndefinedHostSymbol, HostLink),
    ),
    (r"mold: error: duplicate symbol: (?<f>[^:]+): (?<g>[^:]+): (?<s>.+)", Error(Code::DuplicateHostSymbol, HostLink)),
    (r"error: duplicate symbol: (?<s>.+)", MultilineError(Code::DuplicateHostSymbol)),
    (
        r">>> +(referenced by |defined (at|in) )?(?<b>.+?)(:\((?<u>.*)\))?( in archive (?<g>.+)| \(disallowed by .*)?$",
        Reference,
    ),
    (
        r"non-exported symbol '(?<s>[^']+)' in '(?<g>[^']+)' is referenced by DSO '(?<f>[^']+)'",
        Error(Code::HiddenSymbol, HostLink),
    ),
    // GNU ld and gold
    (r"(?<f>[^:]+): [Ii]n function '(?<u>[^']*)':", Function),
    (r"more undefined references to '|previous definition here", Harmless),
    (
        r"(^\s?|(?<b>.*?)(:function (?<u>.*): error)?: |\s\s)undefined reference to ?(symbol )?'(?<s>[^']+)",
        Error(Code::UndefinedHostSymbol, HostLink),
    ),
    // People retype messages, and lose their quotes.
    (
        r"(^\s*|(?<b>.*?):\s+)undefined reference (to|for) ?'?((?<z>\w+)( in |'?\s*$)|(?<s>[\w ]*[_A-Z:(][^']*))",
        Error(Code::UndefinedHostSymbol, HostLink),
    ),
    (r"required symbol '(?<s>[^']+)' not defined", Error(Code::UndefinedHostSymbol, HostLink)),
    (r"(?<b>.*?): multiple definition of '(?<s>[^']+)'(; (?<g>[^:]+):)?", Error(Code::DuplicateHostSymbol, HostLink)),
    (
        r"(hidden|local) symbol '(?<s>[^']+)' (in (?<g>.+) is referenced by DSO|isn't defined)",
        Error(Code::HiddenSymbol, HostLink),
    ),
    // Apple's linker, which puts an underscore before a C name
    (r"'_?(?<s>[^']+)', referenced from:", Error(Code::UndefinedHostSymbol, HostLink)),
    (
        r"duplicate symbol '?_?(?<s>[^']+?)'? ?in(:$| (?<f>\S+) and (?<g>\S+))",
        Error(Code::DuplicateHostSymbol, HostLink),
    ),
    // Any of those linkers, or a compiler driver
    (
        r"(ld(\.\w+)?|mold): ((error|fatal): )?(unrecognized option '|unknown argument '|unknown command line option: )(?<o>-[^'\s]*)|ld(\.gold)?: -\S+ unknown option|ld(\.bfd)?: -f may not be used without -shared",
        Error(Code::RejectedCommand, HostLink),
    ),
    (r"use the --help option for usage information", Harmless),
    (
        r"triggering the generation of an executable stack|error: .*(creating an executable stack|LOAD segment with RWX)",
        Error(Code::WarningAsError, HostLink),
    ),
    (
        r"(?<b>.*)(; recompile (object files )?with -fPI[CE]|cannot be used with -shared)",
        Error(Code::NotPositionIndependent, HostLink),
    ),
    (
        r"relocation truncated to fit|relocation \w+ (against .* )?out of range|error: relocation overflow",
        Error(Code::BinaryTooLarge, HostLink),
    ),
    (
        r"(: cannot find -l|ld: library not found for -l|\bld: library '|unable to find library -l|mold: fatal: library not found: |could not find native static library ')(?<l>:?[^:\s']+(::[^:\s']+)*)",
        Error(Code::MissingLibrary, HostLink),
    ),
    (
        r"(cannot (find|open)|error:) (?<f>[^:]+\.(o|a|so[.\d]*)): No such file|error: no such file or directory: '(?<g>[^']+\.(o|a|so[.\d]*))'",
        Error(Code::UnusableInput, HostLink),
    ),
    (r"(?<f>[^:]+): (file not recognized|error adding symbols: [Ff]ile)", Error(Code::UnusableInput, HostLink)),
    (r"(?<f>[^:]+): error adding symbols: DSO missing from command line", Meaning::DsoMissing),
    (r"undefined version|version node not found", Error(Code::VersionScript, HostLink)),
    (r"Error: symbol 'fatbinData' is already defined", Error(Code::HostLto, HostLink)),
    (r"error: (ld returned \d+ exit status|[\w.-]*(link|linker|lld) command failed)", LinkerFailed),
    (r"linking with '\S+' failed|error LNK\d{4}|symbol\(s\) not found for architecture", LinkerFailed),
    (
        r"final link failed: (bad value|[Nn]onrepresentable)|failed to set dynamic section|too many errors emitted, stopping now \(use --?error-limit|lto-wrapper( failed|: fatal)|linker-wrapper: error: '.*' failed|ninja: build stopped",
        Echo,
    ),
    (
        r"(^|[\s/-])(ld\.(gold|lld|mold)|lld|mold|ld|clang-linker-wrapper)(-\d+)?: (fatal error|fatal|error|internal error)|ld terminated with signal",
        Error(Code::LoggedError, HostLink),
    ),
    (r"collect2 ?: [^']*(\bld\b[^']*\d|\d[^']*\bld\b)", LinkerFailed),
    (r"(^|[\s/-])ld(\.bfd|\.gold)?:", Remark),
    (r"make(\[\d+\])?: (\*\*\* )?\[([^\]]*: )?(?<f>[^\]]+)\] \S+ -?\d|FAILED: (\[code=\d+\] )?(?<g>\S+)", StepFailed),
    (r"make(\[\d+\])?: \*\*\* ", Echo),
    // dlerror(), ldd -r, and the bare message
    (
        around_symbol!(
            r"(?<f>[^:'(\[]+\.so(\.\d[\w.-]*)?|[^:'\s]*/bin/[^:\s]+) ?: ?undefined symbol ?: ?'?",
            r"( ?, ?version (?<v>[\w.+-]*\w))?"
        ),
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (
        around_symbol!(r"undefined symbol: '?", r"(, version (?<v>[\w.+-]*\w))?(\s+\((?<f>.+)\)|\W*$)"),
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (
        r"(Cannot load|[Uu]nable to load|Could not load|failed to load) symbol:? '?(?<s>cu\w+)",
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (
        r"([Cc]ould not|[Ff]ailed to|[Uu]nable to|[Cc]annot) (load|dlopen) ((shared|dynamic) )?(library:? )?'?(?<l>lib[\w+-]+\.so[.\d]*?)'?\.?\s*$",
        Error(Code::MissingSharedLibrary, Load),
    ),
    (
        r"(procedure entry point|an entry point named) '?(?<s>\w+)'? (could not be located )?in (the dynamic link library|DLL|shared library) '?(?<f>[^']*\w)",
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (r"AttributeError: function '(?<s>\w+)' not found", Error(Code::UndefinedHostSymbol, Load)),
    (r"[Dd]river missing function: (?<s>cu\w+)", Error(Code::UndefinedHostSymbol, Load)),
    (r"(^|: )undefined symbol '?(?<s>\w*_\w+)'?$", Error(Code::UndefinedHostSymbol, Load)),
    (r"[:(]\d+\)?: (fatal )?error[ :]", Meaning::CompilerError),
];

/// `nvar run --pre` ends its last line with this mark, so that `MESSAGES` does not depend on that line's wording.
pub const NOT_RUN_MARK: &str = "[not-run]";

/// The memory for the states of all patterns together. With the default, they are discarded every few lines.
const MAX_STATES_SIZE: usize = 32 << 20;

/// The compiled patterns.
pub(super) struct Messages {
    hints: Regex,
    translated: Regex,
    any: RegexSet,
    /// Each pattern is compiled by itself when a line first matches it, since a log has few kinds of message.
    all: Vec<(&'static str, OnceLock<Option<Regex>>, Meaning)>,
}

impl Messages {
    pub(super) fn compiled() -> Result<&'static Self, regex::Error> {
        static COMPILED: LazyLock<Result<Messages, regex::Error>> = LazyLock::new(Messages::compile);
        COMPILED.as_ref().map_err(Clone::clone)
    }

    fn compile() -> Result<Self, regex::Error> {
        let known = KnownMessage::all().map(|known| (known.pattern, Meaning::Known(known)));
        let all = FIRST.iter().copied().chain(known).chain(MESSAGES.iter().copied());
        let all = Vec::from_iter(all.map(|(pattern, meaning)| (pattern, OnceLock::new(), meaning)));
        let patterns = all.iter().map(|(pattern, ..)| pattern);
        let any = RegexSetBuilder::new(patterns).unicode(false).dfa_size_limit(MAX_STATES_SIZE).build()?;
        let translated = translations::hints();
        Ok(Self { hints: compile(&format!("{HINTS}|{translated}"))?, translated: compile(&translated)?, any, all })
    }

    pub(super) fn may_match(&self, line: &[u8]) -> bool {
        self.hints.is_match(line)
    }

    /// Returns a line as the patterns expect it: in English, and with plain quotes.
    pub(super) fn normalised<'l>(&self, line: &'l [u8]) -> Cow<'l, [u8]> {
        let plain = with_plain_quotes(line);
        if self.translated.is_match(&plain) { translations::in_english(&plain).into() } else { plain }
    }

    /// Returns the meaning of a line, and every match of its pattern: parallel jobs may write several messages on one
    /// line.
    pub(super) fn read<'l>(&self, line: &'l [u8]) -> Option<(Meaning, Vec<Captures<'l>>)> {
        let (pattern, compiled, meaning) = &self.all[self.any.matches(line).iter().next()?];
        Some((*meaning, compiled.get_or_init(|| compile(pattern).ok()).as_ref()?.captures_iter(line).collect()))
    }
}

fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).unicode(false).build()
}

/// Replaces every kind of quote with `'`, and the colons and spaces of other scripts with plain ones.
fn with_plain_quotes(line: &[u8]) -> Cow<'_, [u8]> {
    if line.is_ascii() && line.find_byteset(b"`\"").is_none() {
        return line.into();
    }
    let mut plain = Vec::with_capacity(line.len());
    for (start, end, letter) in line.char_indices() {
        plain.extend_from_slice(match letter {
            _ if is_quote(letter) => b"'",
            '\u{a0}' => b" ",
            '：' => b": ",
            _ => &line[start..end],
        });
    }
    plain.into()
}
