//! What the tools print. No pattern is tied to the start of a line, where a log may have put anything.

use std::borrow::Cow;
use std::sync::LazyLock;

use Meaning::{
    Echo, Entering, Error, Finding, Function, Harmless, Leaving, LinkerFailed, OpenError, Reference, Remark,
    StepFailed, Unfound,
};
use bstr::ByteSlice;
use regex::bytes::{Captures, Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use super::lines::is_quote;
use crate::Code;
use crate::outcome::Stage::{self, DeviceLink, HostLink, Load};

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Harmless,
    /// A compiler's error, which accounts for a failed step that is no link.
    CompilerError,
    Error(Code, Stage),
    /// Of lld or mold, whose files come in the lines after it. HIP's device link is by lld too.
    OpenError(Code),
    Reference,
    /// GNU ld names an object once, for all the errors of one function.
    Function,
    /// GNU ld cannot find what a library needs.
    Unfound,
    /// GNU ld says something, and not whether that is an error.
    Remark,
    /// nvar's own, which is all that `nvar run --pre` leaves of a link.
    Finding,
    LinkerFailed,
    /// A build tool gives up on an output.
    StepFailed,
    Echo,
    Entering,
    Leaving,
}

/// A line that has none of these matches no message.
const HINTS: &str = r"[^W]error[ :\[]|^error|Error[ :]|nvar: |fatal|FAILED|failed|[Uu]ndefined|ultiple def|multiply|cannot|not found|>>> |[oj)]: [Ii]n function|ing directory|relocation|ld(\.\w+)?:|\*\*\*|stopped|collect2|LNK\d";

/// The first that matches counts. Groups: `s` a symbol, `l` a library, `t` a GPU target, `u` a function, `p` a program, `c` a code,
/// `f` and `g` files, and `b` text that may name an object. All quotes have become `'`.
const MESSAGES: &[(&str, Meaning)] = &[
    // A compiler quotes source lines behind a number and a bar. So may a log start every line, but then a link's last
    // line still shows. GCC translates that line, apart from its start.
    (r"\| collect2 ?: ", LinkerFailed),
    (r"(^\s*|[^|\s]\s+|\|\s\s+)\d+ \| |ninja: build stopped: interrupted", Harmless),
    (r"warning: (?<l>\S+), needed by (?<f>.+), not found", Unfound),
    (r"warning: undefined |nvlink warning|ld(\.\w+)?(-\d+)?: (.*: )?(warning|NOTE|skipping)", Harmless),
    (r"Entering directory '(?<f>.*)'", Entering),
    (r"Leaving directory '", Leaving),
    (r"error\[(?<c>[a-z]+(-[a-z]+)+)\]: ", Finding),
    (r"nvar: .*\[not-run\]", LinkerFailed),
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
    (r"nvlink fatal\s*: (LTO objects found|elfLink linker library load error)", Error(Code::LtoMismatch, DeviceLink)),
    (
        r"nvlink \w+\s*: .*arch does not match target|ptxas fatal\s*: PTX with \.target .* cannot be compiled",
        Error(Code::TargetMismatch, DeviceLink),
    ),
    (r"nvlink error\s*: entry function '(?<s>[^']+)' with max regcount", Error(Code::RegisterLimit, DeviceLink)),
    (
        r"nvlink error\s*: Entry function '(?<s>[^']+)' uses too much shared data",
        Error(Code::SharedMemoryLimit, DeviceLink),
    ),
    (r"nvlink error\s*: File uses too much global constant data", Error(Code::ConstantMemoryLimit, DeviceLink)),
    (r"nvlink error\s*: (SM Arch|Stack size|Skipping incompatible)", Error(Code::WarningAsError, DeviceLink)),
    (r"nvlink fatal\s*: (merge_elf failed|elfLink (fatbinary error|JIT compile failed))", LinkerFailed),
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
        r"((?<p>[^:]+): )?symbol lookup error: (?<f>[^:]+): undefined symbol: (?<s>[\w.$]+)",
        Error(Code::UndefinedHostSymbol, Load),
    ),
    (r"((?<p>[^:]+): )?error while loading shared libraries: (?<l>[^:]+): ", Error(Code::MissingSharedLibrary, Load)),
    (
        r"((Import|OS)Error:|unable to load (?<p>\S+) because) (?<l>[^:]+): cannot open shared object file",
        Error(Code::MissingSharedLibrary, Load),
    ),
    (r"(?<l>\S+) => not found", Error(Code::MissingSharedLibrary, Load)),
    (r"(?<l>[^:\s]+): version '[^']+' not found \(required by (?<f>.+)\)", Error(Code::MissingSymbolVersion, Load)),
    (r"(?<f>[^:]+): cannot enable executable stack as shared object requires", Error(Code::LoggedError, Load)),
    // lld and mold
    (
        r"(lld|mold)(-\d+)?: error: undefined (hidden |protected |internal )?(symbol|reference[^:]*): (?<s>.+)",
        OpenError(Code::UndefinedHostSymbol),
    ),
    (
        r"error: (?<f>[^:]+): undefined reference to (?<s>[^'\[]+) \[--no-allow-shlib-undefined\]",
        Error(Code::UndefinedHostSymbol, HostLink),
    ),
    (r"mold: error: duplicate symbol: (?<f>[^:]+): (?<g>[^:]+): (?<s>.+)", Error(Code::DuplicateHostSymbol, HostLink)),
    (r"error: duplicate symbol: (?<s>.+)", OpenError(Code::DuplicateHostSymbol)),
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
        r"(^|(?<b>.*?)(:function (?<u>.*): error)?: |\s\s)undefined reference to (symbol )?'(?<s>[^']+)",
        Error(Code::UndefinedHostSymbol, HostLink),
    ),
    (r"required symbol '(?<s>[^']+)' not defined", Error(Code::UndefinedHostSymbol, HostLink)),
    (r"(?<b>.*?): multiple definition of '(?<s>[^']+)'(; (?<g>[^:]+):)?", Error(Code::DuplicateHostSymbol, HostLink)),
    (
        r"(hidden|local) symbol '(?<s>[^']+)' (in (?<g>.+) is referenced by DSO|isn't defined)",
        Error(Code::HiddenSymbol, HostLink),
    ),
    // Any of the four, or a driver
    (r"(?<b>.*)(; recompile with -fPI[CE]|cannot be used with -shared)", Error(Code::NotPositionIndependent, HostLink)),
    (
        r"relocation truncated to fit|relocation \w+ (against .* )?out of range|error: relocation overflow",
        Error(Code::BinaryTooLarge, HostLink),
    ),
    (
        r"(: cannot find -l|unable to find library -l|mold: fatal: library not found: )(?<l>:?[^:\s]+)",
        Error(Code::MissingLibrary, HostLink),
    ),
    (
        r"(cannot (find|open)|error:) (?<f>[^:]+\.(o|a|so[.\d]*)): No such file|error: no such file or directory: '(?<g>[^']+\.(o|a|so[.\d]*))'",
        Error(Code::UnusableInput, HostLink),
    ),
    (
        r"(?<f>[^:]+): (error adding symbols: archive has no index|no archive symbol table|file not recognized|error adding symbols: file)",
        Error(Code::UnusableInput, HostLink),
    ),
    (r"version script assignment of|undefined version|version node not found", Error(Code::VersionScript, HostLink)),
    (r"Error: symbol 'fatbinData' is already defined", Error(Code::HostLto, HostLink)),
    (r"error: (ld returned \d+ exit status|[\w.-]*(link|linker|lld) command failed)", LinkerFailed),
    (r"linking with '\S+' failed|error LNK\d{4}|symbol\(s\) not found for architecture", LinkerFailed),
    (
        r"final link failed: (bad value|[Nn]onrepresentable)|DSO missing from command line|failed to set dynamic section|too many errors emitted, stopping now \(use --?error-limit|lto-wrapper( failed|: fatal)|linker-wrapper: error: '.*' failed|ninja: build stopped",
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
    // From dlerror(), from ldd -r, and with no more than that
    (r"(?<f>[^:']+\.so[.\d]*): undefined symbol: (?<s>[\w.$]+)", Error(Code::UndefinedHostSymbol, Load)),
    (r"undefined symbol: (?<s>[\w.$]+)(, version \S+)?(\s+\((?<f>.+)\)|\W*$)", Error(Code::UndefinedHostSymbol, Load)),
    (r"[:(]\d+\)?: (fatal )?error[ :]", Meaning::CompilerError),
];

/// `nvar run --pre` ends its last line with this mark, by which `MESSAGES` knows that line whatever its words are.
pub const NOT_RUN_MARK: &str = "[not-run]";

pub(super) struct Messages {
    hints: Regex,
    any: RegexSet,
    all: Vec<(Regex, Meaning)>,
}

impl Messages {
    pub(super) fn compiled() -> Result<&'static Self, regex::Error> {
        static COMPILED: LazyLock<Result<Messages, regex::Error>> = LazyLock::new(Messages::compile);
        COMPILED.as_ref().map_err(Clone::clone)
    }

    fn compile() -> Result<Self, regex::Error> {
        let compile = |pattern| RegexBuilder::new(pattern).unicode(false).build();
        let all = MESSAGES.iter().map(|&(pattern, meaning)| Ok((compile(pattern)?, meaning)));
        let any = RegexSetBuilder::new(MESSAGES.iter().map(|(pattern, _)| pattern)).unicode(false).build()?;
        Ok(Self { hints: compile(HINTS)?, any, all: all.collect::<Result<_, _>>()? })
    }

    pub(super) fn may_match(&self, line: &[u8]) -> bool {
        self.hints.is_match(line)
    }

    /// Parallel jobs may have written several into one line.
    pub(super) fn read<'l>(&self, line: &'l [u8]) -> Option<(Meaning, Vec<Captures<'l>>)> {
        let (pattern, meaning) = &self.all[self.any.matches(line).iter().next()?];
        Some((*meaning, pattern.captures_iter(line).collect()))
    }
}

pub(super) fn with_plain_quotes(line: &[u8]) -> Cow<'_, [u8]> {
    if line.is_ascii() && line.find_byteset(b"`\"").is_none() {
        return line.into();
    }
    let mut plain = Vec::with_capacity(line.len());
    for (start, end, letter) in line.char_indices() {
        plain.extend_from_slice(match letter {
            _ if is_quote(letter) => b"'",
            '\u{a0}' => b" ",
            _ => &line[start..end],
        });
    }
    plain.into()
}
