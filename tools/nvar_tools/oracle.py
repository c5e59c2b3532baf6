"""Compares `nvar check` with the real linkers and `ldd -r` on link cases.

nvar agrees on a line of links.txt if it gives the real command's verdict, names exactly the symbols that the real
tool names, and writes no file, and if any corrected command that it offers really links. After a host link that
succeeds, nvar must also warn about the CUDA registration symbols that `ldd -r` finds undefined in the output.
A line `ldd-check FILE` checks that FILE loads.

The start of a case's name selects its toolchains: hip-, clang-, omp- and gcc- have options of their own, and any other case runs with --cuda.
Builds and the real tools' results are cached in $NVAR_ORACLE_CACHE (default: ~/.cache/nvar-oracle).
"""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import common
from .common import CACHE, TESTDATA, Environment, Finding, Report, Result, sh

DEVICE_LINK = r"(^| )(-dlink|--device-link|nvlink)( |$)"
NVLINK_SYMBOL = r"(?:Undefined reference to|Multiple definition of|doesn't match for|Linking globals named) '([^']+)'"
HOST_UNDEFINED = [r"undefined reference to (?:symbol )?[`']([^']+)'", r"undefined reference(?: due to \S+)?: (.+)",
                  r"undefined (?:hidden |protected )?symbol: ([^\t\n]+)", r"hidden symbol [`']([^']+)'",
                  r"unresolved symbol (\S+)", r"(?:local|non-exported) symbol [`']([^']+)' in", r"undefined reference to (\w\S*) \[--no-allow"]
HOST_DUPLICATE = [r"multiple definition of [`']([^']+)'", r"duplicate symbol: (?:\S+: \S+: )?(.+)"]
# After one of these errors, a linker or the loader does not report every undefined symbol.
STOPS_EARLY = (r"multiple definition|duplicate symbol|DSO missing|too many errors|final link failed|recompile with|-fPIC"
             r"|Multiple definition|unresolved symbol|no-allow-shlib-undefined: |version script assignment|Inconsistency detected|=> not found")
# These families of cases have toolchains of their own. The values are the default ones.
FAMILIES = {"hip": "hip", "clang": "clang-cuda", "omp": "omp", "gcc": "gcc-offload"}
LOAD = "ldd-check "
CRASHED = "the real tool crashed"
# With these codes, the inputs do not determine the verdict. Any other `unknown` means that nvar does not model the command.
UNDECIDABLE_CODES = {"opaque-device-code", "undecided-link"}


@dataclass
class RealResult:
    """What the real tool did with one line. The cache stores these fields by name."""

    failed: bool
    text: str
    # This is what `ldd -r` prints for the output of a host link that succeeded.
    load: str | None = None

    def symbols(self) -> set[str]:
        return set(re.findall(NVLINK_SYMBOL, self.text))

    def crashed(self) -> bool:
        return "PLEASE submit a bug report" in self.text

    def target(self) -> str | None:
        """Returns the target that failed. nvcc stops at the first, and names it only if the link has several."""
        match = re.search(r"(?:error|fatal) *:.*\(target: (\w+)\)", self.text)
        return match[1] if match else None


def files_in(directory: Path) -> set[Path]:
    return {path for path in directory.rglob("*") if not path.is_dir()}


def run_and_clean(command: str, directory: Path, environment: Environment) -> tuple[subprocess.CompletedProcess[str], set[Path]]:
    """Runs a command and removes the files that it created. Returns its result and those files."""
    before = files_in(directory)
    done = sh(command, directory, environment)
    created = files_in(directory) - before
    for path in created:
        path.unlink()
    return done, created


def build(case: Path, toolchain: str, environment: Environment) -> Path | None:
    """Builds a case in the cache and returns its directory, or None if the toolchain does not support the case."""
    digest = hashlib.sha256()
    for path in sorted(files_in(case)):
        if path.name != "links.txt":
            digest.update(path.name.encode() + path.read_bytes())
    entry = CACHE / toolchain / f"{case.name}-{digest.hexdigest()[:10]}"
    if not (entry / "status").exists():
        shutil.rmtree(entry, ignore_errors=True)
        shutil.copytree(case, entry / "tree")
        done = sh("sh -e build.sh", entry / "tree", environment)
        if done.returncode not in (0, 77):
            common.fail(f"{case.name} does not build with {toolchain}:\n{done.stderr[-2000:]}")
        (entry / "status").write_text(str(done.returncode))
    return entry / "tree" if (entry / "status").read_text() == "0" else None


def run_real(line: str, directory: Path, environment: Environment) -> RealResult:
    if line.startswith(LOAD):
        done = sh(line.replace(LOAD, "ldd -r ", 1), directory, environment)
        text = done.stdout + done.stderr
        return RealResult(bool(done.returncode or re.search("undefined symbol|not found", text)), text)
    if stage(directory.parent, line) == "host" and line.endswith(" -o out"):
        line += " && { echo LOAD:; LD_LIBRARY_PATH=$CUDA_LIB ldd -r ./out 2>&1; :; }"
    done, _ = run_and_clean(line, directory, environment)
    output, _, load = done.stdout.partition("LOAD:")
    return RealResult(done.returncode != 0, output + done.stderr, load or None)


def family(case: Path) -> str:
    prefix = case.name.split("-")[0]
    return prefix if prefix in FAMILIES else "cuda"


def stage(case: Path, line: str) -> str:
    if family(case) != "cuda":
        return "hip" if family(case) == "hip" else "offload"
    return "device" if re.search(DEVICE_LINK, line) else "host"


def normalise(names: Iterable[str]) -> set[str]:
    """Demangles names and removes symbol versions and the __real_ prefix of --wrap, since linkers differ in all three."""
    bare = "\n".join(re.sub(r"@.*|, version .*|^__real_", "", name).strip() for name in names)
    if "_Z" in bare:
        bare = subprocess.run(["c++filt"], input=bare, text=True, capture_output=True, check=True).stdout
    return {name.replace(" ", "") for name in bare.splitlines() if name}


def matching_symbols(patterns: list[str], text: str) -> set[str]:
    return normalise(name for pattern in patterns for name in re.findall(pattern, text))


def difference(missing: set[str], extra: set[str]) -> str | None:
    return f"not named: {sorted(missing)}; named wrongly: {sorted(extra)}" if missing or extra else None


def wrong_device_symbols(errors: list[Finding], real_result: RealResult) -> str | None:
    """Compares symbols only if nvlink names any: it stops at other fatal errors, where nvar may report more."""
    named = device_symbols(errors, real_result)
    return difference(real_result.symbols() - named, named - real_result.symbols()) if real_result.symbols() else None


def device_symbols(errors: list[Finding], real_result: RealResult) -> set[str]:
    return {error["symbol"] for error in errors
            if "symbol" in error and (not real_result.target() or not error["targets"] or real_result.target() in error["targets"])}


def wrong_host_symbols(errors: list[Finding], real_result: RealResult) -> str | None:
    text = "\n".join(line for line in real_result.text.splitlines() if "warning:" not in line)
    if re.search(r"cannot find|unable to find|library not found", text):
        return None
    # lld and mold report __tls_get_addr only as a consequence of an undefined thread-local variable.
    real_symbols = matching_symbols(HOST_UNDEFINED + HOST_DUPLICATE, text) - {"__tls_get_addr"}
    named = normalise(error["symbol"] for error in errors if "symbol" in error)
    is_complete = real_symbols and not re.search(STOPS_EARLY, text)
    return difference(real_symbols - named, named - real_symbols if is_complete else set())


def wrong_offload_symbols(errors: list[Finding], real_result: RealResult) -> str | None:
    """Compares the symbols of a link that runs several linkers, and that stops after the first stage or target that fails."""
    text = real_result.text
    if re.search(r"cannot find|unable to find", text):
        return None
    real_symbols = matching_symbols([NVLINK_SYMBOL, *HOST_UNDEFINED, *HOST_DUPLICATE], text)
    targets = tuple(re.findall(r"sm_\d+|gfx\d\w+", text))
    with_symbols = [error for error in errors if "symbol" in error]
    reached = [error for error in with_symbols if error["stage"] == errors[0]["stage"]
               and (not targets or not error.get("targets") or any(own.startswith(targets) for own in error["targets"]))]
    # clang 19 stops at one of the targets that fail, and its messages may not tell which.
    by_target = [[error for error in reached if own in error["targets"]] for own in {own for error in reached for own in error.get("targets", [])}]
    extra = min((normalise(error["symbol"] for error in some) - real_symbols for some in by_target or [reached]), key=len)
    stops_before_host = "mkoffload: fatal" in text and errors[0]["stage"] == "host-link"
    is_complete = real_symbols and not re.search(STOPS_EARLY, text) and not stops_before_host
    return difference(real_symbols - normalise(error["symbol"] for error in with_symbols), extra if is_complete else set())


def wrong_warnings(line: str, report: Report, real_result: RealResult) -> str | None:
    """Compares nvar's load warnings with `ldd -r` on the output of a host link that succeeded.

    Links with --unresolved-symbols are exempt, because their output may not list the undefined symbols for the loader.
    """
    if not real_result.load or re.search("not found|Inconsistency detected", real_result.load) or "unresolved-symbols" in line:
        return None
    missed = matching_symbols(HOST_UNDEFINED, real_result.load)
    warned = normalise(finding["symbol"] for finding in report["findings"] if finding["stage"] == "load" and "symbol" in finding)
    return difference({name for name in missed - warned if re.match("__cudaRegisterLinked|__fatbinwrap", name)}, warned - missed)


def cached_real_result(line: str, directory: Path, environment: Environment) -> RealResult:
    cache_file = directory.parent / (hashlib.sha256(line.encode()).hexdigest()[:16] + ".json")
    if not cache_file.exists():
        cache_file.write_text(json.dumps(vars(run_real(line, directory, environment))))
    return RealResult(**json.loads(cache_file.read_text()))


def compare(nvar: str, line: str, directory: Path, environment: Environment) -> Result:
    """Runs nvar and the real tool on one line, and then the real tool on nvar's corrected command."""
    real_result = cached_real_result(line, directory, environment)
    subject = line.removeprefix(LOAD) if line.startswith(LOAD) else f"-- {line}"
    done, created = run_and_clean(f"{shlex.quote(nvar)} check --format json {subject}", directory, environment)
    try:
        report = json.loads(done.stdout)
    except ValueError:
        return "no report", f"exit {done.returncode}: {done.stderr.strip()[:300]}"
    errors = common.link_and_load_errors(report)
    if created:
        return "wrote files", " ".join(map(str, created))
    if done.returncode != (report["verdict"] == "fail"):
        return "wrong exit status", f"{done.returncode} with verdict {report['verdict']}"
    reasons = [finding["message"] for finding in report["findings"] if finding["code"] in UNDECIDABLE_CODES]
    if report["verdict"] == "unknown":
        messages = [finding["message"] for finding in report["findings"]]
        return "unknown" if reasons else "not modelled", f"{'; '.join(reasons or messages)[:300]}\n    real: {real_result.text.strip()[:300]}"
    if real_result.crashed():
        return CRASHED, real_result.text.strip()[:300]
    if bool(errors) != real_result.failed:
        return ("false alarm", errors[0]["message"]) if errors else ("missed", real_result.text.strip()[:300])
    if not errors:
        wrong = wrong_warnings(line, report, real_result)
        return ("wrong warnings", wrong) if wrong else ("agrees, links", "")
    # lld performs a HIP device link, so its messages are those of a host linker.
    is_device = errors[0]["stage"] == "device-link" and family(directory.parent) == "cuda"
    wrong_symbols = wrong_device_symbols if is_device else wrong_host_symbols
    if wrong := (wrong_offload_symbols if stage(directory.parent, line) == "offload" else wrong_symbols)(errors, real_result):
        if reasons and (device_symbols(errors, real_result) < real_result.symbols() if is_device else wrong.endswith("[]")):
            return "unknown", f"it fails, and further symbols may be undefined: {reasons[0]}"
        return "wrong symbols", wrong
    fix = next((fix["command"] for error in errors for fix in error["fixes"] if "command" in fix), None)
    if not fix:
        return "agrees, fails", errors[0]["cause"]
    fixed = cached_real_result(shlex.join(fix), directory, environment)
    if fixed.crashed():
        return CRASHED, f"on the fix {shlex.join(fix)}"
    return ("bad fix", f"{shlex.join(fix)}\n    {fixed.text[:300]}") if fixed.failed else ("agrees, fixed", shlex.join(fix))


def link_lines(case: Path, pattern: str, only_stage: str | None) -> list[tuple[int, str]]:
    numbered = enumerate((case / "links.txt").read_text().splitlines(), 1)
    return [(number, line) for number, line in numbered
            if line.strip() and not line.startswith("#") and only_stage in (None, stage(case, line)) and re.search(pattern, line)]


def record(directory: Path, toolchains: list[str]) -> None:
    """Writes each toolchain's verdicts on the device links of a built case to its verdicts.tsv."""
    rows = []
    for toolchain in toolchains:
        environment = common.toolchain(toolchain)
        # The tests replay these verdicts without a toolkit, so lines that name one of its archives are left out.
        for _, line in link_lines(directory, r"^(?!.*\$CUDA_LIB/\S+\.a)", "device"):
            real_result = run_real(line, directory, environment)
            fields = [toolchain, "fail" if real_result.failed else "pass", real_result.target() or "", " ".join(sorted(real_result.symbols())), line]
            # This error means that the installation cannot do LTO, and says nothing about the link.
            if "linker library load error" not in real_result.text:
                rows.append("\t".join(fields) + "\n")
    (directory / "verdicts.tsv").write_text("".join(rows))


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("cases", metavar="CASE", nargs="*", type=Path, help="case directories (default: all of testdata/cases)")
    common.add_nvar_option(cli)
    cli.add_argument("--cuda", default="12.4", help="comma-separated toolchains (default: 12.4)")
    for name, default in FAMILIES.items():
        cli.add_argument(f"--{name}", default=default, help=f"the same for the cases named {name}-* (default: {default})")
    cli.add_argument("--stage", choices=["device", "host", "hip", "offload"],
                     help="only nvcc's device links; host links and loads; HIP links; or those of clang's CUDA, OpenMP and OpenACC")
    cli.add_argument("--only", default="", metavar="REGEX", help="only the lines that match")
    cli.add_argument("--show", default="^$", metavar="REGEX", help="also print the lines whose outcome matches")
    cli.add_argument("--most-unknown", type=int, default=0, metavar="N", help="accept `unknown` on this many lines (default: 0)")
    cli.add_argument("--record", action="store_true", help="write verdicts.tsv in built case directories, and do not run nvar")
    args = cli.parse_args()
    cases = [case.resolve() for case in args.cases or sorted(path.parent for path in TESTDATA.glob("cases/*/links.txt"))]
    if args.record:
        for case in cases:
            record(case, args.cuda.split(","))
        return 0
    nvar = common.find_nvar(args.nvar)
    outcomes: Counter[str] = Counter()
    for name, toolchain in [(name, toolchain) for name in ["cuda", *FAMILIES] for toolchain in getattr(args, name).split(",")]:
        chosen = [case for case in cases if family(case) == name and link_lines(case, args.only, args.stage)]
        environment = common.toolchain(toolchain) if chosen else {}
        for case in chosen:
            directory = build(case, toolchain, environment)
            if not directory:
                print(f"{case.name} [{toolchain}] skipped: this toolchain cannot build it", file=sys.stderr)
                continue
            for number, line in link_lines(case, args.only, args.stage):
                outcome, detail = compare(nvar, line, directory, environment)
                outcomes[outcome] += 1
                if not outcome.startswith("agrees") or re.search(args.show, outcome):
                    print(f"{case.name}:{number} [{toolchain}] {outcome}: {line}\n    {detail}".rstrip(), flush=True)
    common.print_totals(outcomes, "lines")
    disagreements = [outcome for outcome in outcomes if not outcome.startswith("agrees") and outcome not in ("unknown", CRASHED)]
    return int(not outcomes or bool(disagreements) or outcomes["unknown"] > args.most_unknown)
