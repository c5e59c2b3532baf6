"""Runs `nvar check` beside the real linkers and `ldd -r` on link cases, and prints each disagreement.

A line agrees when nvar gives the real command's verdict, names the symbols that the real tool names
and no others, writes no file, and any corrected command really links. After a host link that
passes, its warnings must also name the module symbols that `ldd -r` then misses. `ldd-check FILE` is a load.
The cases named hip-* run with the toolchains of --hip, and the rest with those of --cuda.
Builds and real results are cached in $NVAR_ORACLE_CACHE (~/.cache/nvar-oracle).
"""
import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TESTDATA = Path(__file__).resolve().parents[2] / "testdata"
CACHE = Path(os.environ.get("NVAR_ORACLE_CACHE", Path.home() / ".cache/nvar-oracle"))
DEVICE_LINK = r"(^| )(-dlink|--device-link|nvlink)( |$)"
SYMBOL = r"(?:Undefined reference to|Multiple definition of|doesn't match for|Linking globals named) '([^']+)'"
HOST_UNDEFINED = [r"undefined reference to (?:symbol )?[`']([^']+)'", r"undefined reference(?: due to \S+)?: (.+)",
                  r"undefined (?:hidden |protected )?symbol: ([^\t\n]+)", r"hidden symbol [`']([^']+)'",
                  r"(?:local|non-exported) symbol [`']([^']+)' in", r"undefined reference to (\w\S*) \[--no-allow"]
HOST_DUPLICATE = [r"multiple definition of [`']([^']+)'", r"duplicate symbol: (?:\S+: \S+: )?(.+)"]
# After these a linker does not go on to name every undefined symbol.
CUT_SHORT = (r"multiple definition|duplicate symbol|DSO missing|too many errors|final link failed|recompile with|-fPIC"
             r"|no-allow-shlib-undefined: |version script assignment|Inconsistency detected|=> not found")
LOAD = "ldd-check "
CRASHED = "the real tool crashed"
# The reasons for `unknown` that lie in the inputs, and not in what nvar knows of commands.
UNKNOWABLE = {"opaque-device-code", "undecided-link"}

Environment = dict[str, str]
Finding = dict[str, Any]


@dataclass
class Truth:
    failed: bool
    text: str
    # What `ldd -r` says of a host link's output.
    load: str | None = None

    def symbols(self) -> set[str]:
        return set(re.findall(SYMBOL, self.text))

    def crashed(self) -> bool:
        return "PLEASE submit a bug report" in self.text

    def target(self) -> str | None:
        """nvcc stops at its first failing target, and names it if there are several."""
        match = re.search(r"(?:error|fatal) *:.*\(target: (\w+)\)", self.text)
        return match[1] if match else None


def sh(command: str, directory: Path, environment: Environment) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, shell=True, cwd=directory, env=environment, text=True, errors="replace",
                          capture_output=True, stdin=subprocess.DEVNULL, timeout=900, check=False)


def select(toolchain: str) -> Environment:
    script = f'exports=$({shlex.quote(str(TESTDATA.parent / "tools/toolchain"))} {shlex.quote(toolchain)}) && eval "$exports" && env -0'
    text = subprocess.run(script, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(item.split("=", 1) for item in text.split("\0") if item) | {"LC_ALL": "C"}


def files(directory: Path) -> set[Path]:
    return {path for path in directory.rglob("*") if not path.is_dir()}


def run_clean(command: str, directory: Path, environment: Environment) -> tuple[subprocess.CompletedProcess[str], set[Path]]:
    """Runs a command and removes the files that it made. Gives its result and those files."""
    before = files(directory)
    done = sh(command, directory, environment)
    made = files(directory) - before
    for path in made:
        path.unlink()
    return done, made


def build(case: Path, toolchain: str, environment: Environment) -> Path | None:
    """The case's built directory, unless this toolchain cannot build it."""
    digest = hashlib.sha256()
    for path in sorted(files(case)):
        if path.name != "links.txt":
            digest.update(path.name.encode() + path.read_bytes())
    home = CACHE / toolchain / f"{case.name}-{digest.hexdigest()[:10]}"
    if not (home / "status").exists():
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(case, home / "tree")
        done = sh("sh -e build.sh", home / "tree", environment)
        if done.returncode not in (0, 77):
            sys.exit(f"oracle: {case.name} does not build with {toolchain}:\n{done.stderr[-2000:]}")
        (home / "status").write_text(str(done.returncode))
    return home / "tree" if (home / "status").read_text() == "0" else None


def run_real(line: str, directory: Path, environment: Environment) -> Truth:
    if line.startswith(LOAD):
        done = sh(line.replace(LOAD, "ldd -r ", 1), directory, environment)
        text = done.stdout + done.stderr
        return Truth(bool(done.returncode or re.search("undefined symbol|not found", text)), text)
    loads = stage(directory.parent, line) == "host" and line.endswith(" -o out")
    done, _ = run_clean(line + loads * " && { echo LOAD:; LD_LIBRARY_PATH=$CUDA_LIB ldd -r ./out 2>&1; :; }", directory, environment)
    output, _, load = done.stdout.partition("LOAD:")
    return Truth(done.returncode != 0, output + done.stderr, load or None)


def is_hip(case: Path) -> bool:
    return case.name.startswith("hip-")


def stage(case: Path, line: str) -> str:
    if is_hip(case):
        return "hip"
    return "device" if re.search(DEVICE_LINK, line) else "host"


def plain(names: Iterable[str]) -> set[str]:
    """Names as c++filt prints them, without versions or the prefix of --wrap: linkers differ in all three."""
    bare = "\n".join(re.sub(r"@.*|, version .*|^__real_", "", name).strip() for name in names)
    if "_Z" in bare:
        bare = subprocess.run(["c++filt"], input=bare, text=True, capture_output=True, check=True).stdout
    return {name.replace(" ", "") for name in bare.splitlines() if name}


def found(patterns: list[str], text: str) -> set[str]:
    return plain(name for pattern in patterns for name in re.findall(pattern, text))


def difference(absent: set[str], extra: set[str]) -> str | None:
    return f"not named: {sorted(absent)}; named wrongly: {sorted(extra)}" if absent or extra else None


def wrong_device_symbols(errors: list[Finding], truth: Truth) -> str | None:
    """After a fatal error of another kind nvlink names no symbol, and nvar may see further."""
    named = device_symbols(errors, truth)
    return difference(truth.symbols() - named, named - truth.symbols()) if truth.symbols() else None


def device_symbols(errors: list[Finding], truth: Truth) -> set[str]:
    return {error["symbol"] for error in errors
            if "symbol" in error and (not truth.target() or not error["targets"] or truth.target() in error["targets"])}


def wrong_host_symbols(errors: list[Finding], truth: Truth) -> str | None:
    text = "\n".join(line for line in truth.text.splitlines() if "warning:" not in line)
    if re.search(r"cannot find|unable to find|library not found", text):
        return None
    # lld and mold miss that helper only as an echo of a missing thread-local variable.
    real_symbols = found(HOST_UNDEFINED + HOST_DUPLICATE, text) - {"__tls_get_addr"}
    named = plain(error["symbol"] for error in errors if "symbol" in error)
    is_whole = real_symbols and not re.search(CUT_SHORT, text)
    return difference(real_symbols - named, named - real_symbols if is_whole else set())


def wrong_warnings(line: str, report: Finding, truth: Truth) -> str | None:
    """A program that was linked in spite of undefined symbols need not tell the loader of them."""
    if not truth.load or re.search("not found|Inconsistency detected", truth.load) or "unresolved-symbols" in line:
        return None
    missed = found(HOST_UNDEFINED, truth.load)
    warned = plain(finding["symbol"] for finding in report["findings"] if finding["stage"] == "load" and "symbol" in finding)
    return difference({name for name in missed - warned if re.match("__cudaRegisterLinked|__fatbinwrap", name)}, warned - missed)


def real(line: str, directory: Path, environment: Environment) -> Truth:
    memo = directory.parent / (hashlib.sha256(line.encode()).hexdigest()[:16] + ".json")
    if not memo.exists():
        memo.write_text(json.dumps(vars(run_real(line, directory, environment))))
    return Truth(**json.loads(memo.read_text()))


def compare(nvar: str, line: str, directory: Path, environment: Environment) -> tuple[str, str]:
    """Gives an outcome and its detail."""
    truth = real(line, directory, environment)
    subject = line.removeprefix(LOAD) if line.startswith(LOAD) else f"-- {line}"
    done, made = run_clean(f"{shlex.quote(nvar)} check --format json {subject}", directory, environment)
    try:
        report = json.loads(done.stdout)
    except ValueError:
        return "no report", f"exit {done.returncode}: {done.stderr.strip()[:300]}"
    # ldd sees no further than the load.
    errors = [finding for finding in report["findings"] if finding["severity"] == "error" and finding["stage"] != "launch"]
    if made:
        return "wrote files", " ".join(map(str, made))
    if done.returncode != (report["verdict"] == "fail"):
        return "wrong exit status", f"{done.returncode} with verdict {report['verdict']}"
    reasons = [finding["message"] for finding in report["findings"] if finding["code"] in UNKNOWABLE]
    if report["verdict"] == "unknown":
        messages = [finding["message"] for finding in report["findings"]]
        return "unknown" if reasons else "not modelled", f"{'; '.join(reasons or messages)[:300]}\n    real: {truth.text.strip()[:300]}"
    if truth.crashed():
        return CRASHED, truth.text.strip()[:300]
    if bool(errors) != truth.failed:
        return ("false alarm", errors[0]["message"]) if errors else ("missed", truth.text.strip()[:300])
    if not errors:
        wrong = wrong_warnings(line, report, truth)
        return ("wrong warnings", wrong) if wrong else ("agrees, links", "")
    # A HIP device link is one of lld, with a host linker's messages.
    is_device = errors[0]["stage"] == "device-link" and not is_hip(directory.parent)
    if wrong := (wrong_device_symbols if is_device else wrong_host_symbols)(errors, truth):
        if reasons and (device_symbols(errors, truth) < truth.symbols() if is_device else wrong.endswith("[]")):
            return "unknown", f"it fails, and further symbols are in doubt: {reasons[0]}"
        return "wrong symbols", wrong
    fix = next((fix["command"] for error in errors for fix in error["fixes"] if "command" in fix), None)
    if not fix:
        return "agrees, fails", errors[0]["cause"]
    fixed = real(shlex.join(fix), directory, environment)
    if fixed.crashed():
        return CRASHED, f"on the fix {shlex.join(fix)}"
    return ("bad fix", f"{shlex.join(fix)}\n    {fixed.text[:300]}") if fixed.failed else ("agrees, fixed", shlex.join(fix))


def link_lines(case: Path, pattern: str, only_stage: str | None) -> list[tuple[int, str]]:
    numbered = enumerate((case / "links.txt").read_text().splitlines(), 1)
    return [(number, line) for number, line in numbered
            if line.strip() and not line.startswith("#") and only_stage in (None, stage(case, line)) and re.search(pattern, line)]


def record(directory: Path, toolchains: list[str]) -> None:
    """Writes what each toolchain makes of the links of a case that is already built."""
    rows = []
    for toolchain in toolchains:
        environment = select(toolchain)
        # The fixtures are checked with no toolkit, and so without its files.
        for _, line in link_lines(directory, r"^(?!.*\$CUDA_LIB/\S+\.a)", "device"):
            truth = run_real(line, directory, environment)
            fields = [toolchain, "fail" if truth.failed else "pass", truth.target() or "", " ".join(sorted(truth.symbols())), line]
            # An installation that cannot do LTO says nothing about the link.
            if "linker library load error" not in truth.text:
                rows.append("\t".join(fields) + "\n")
    (directory / "verdicts.tsv").write_text("".join(rows))


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("cases", metavar="CASE", nargs="*", type=Path, help="case directories (all of testdata/cases)")
    cli.add_argument("--nvar", default="target/release/nvar")
    cli.add_argument("--cuda", default="12.4", help="toolchains, with commas (12.4)")
    cli.add_argument("--hip", default="hip", help="toolchains, with commas (hip)")
    cli.add_argument("--stage", choices=["device", "host", "hip"], help="only CUDA device links; CUDA host links and loads; HIP")
    cli.add_argument("--only", default="", metavar="REGEX", help="only the lines that match")
    cli.add_argument("--show", default="^$", metavar="REGEX", help="also print the lines whose outcome matches")
    cli.add_argument("--most-unknown", type=int, default=0, metavar="N", help="accept `unknown` on this many lines (0)")
    cli.add_argument("--record", action="store_true", help="write verdicts.tsv in built case directories, and do not run nvar")
    args = cli.parse_args()
    cases = [case.resolve() for case in args.cases or sorted(path.parent for path in TESTDATA.glob("cases/*/links.txt"))]
    if args.record:
        for case in cases:
            record(case, args.cuda.split(","))
        return
    tally: Counter[str] = Counter()
    for toolchain in [*args.cuda.split(","), *args.hip.split(",")]:
        chosen = [case for case in cases if is_hip(case) == toolchain.startswith("hip") and link_lines(case, args.only, args.stage)]
        environment = select(toolchain) if chosen else {}
        for case in chosen:
            directory = build(case, toolchain, environment)
            if not directory:
                print(f"{case.name} [{toolchain}] skipped: this toolchain cannot build it", file=sys.stderr)
                continue
            for number, line in link_lines(case, args.only, args.stage):
                outcome, detail = compare(os.path.abspath(args.nvar), line, directory, environment)
                tally[outcome] += 1
                if not outcome.startswith("agrees") or re.search(args.show, outcome):
                    print(f"{case.name}:{number} [{toolchain}] {outcome}: {line}\n    {detail}".rstrip(), flush=True)
    print(f"{tally.total()} lines: " + "; ".join(f"{count} {outcome}" for outcome, count in sorted(tally.items())))
    disagreements = [outcome for outcome in tally if not outcome.startswith("agrees") and outcome not in ("unknown", CRASHED)]
    sys.exit(not tally or bool(disagreements) or tally["unknown"] > args.most_unknown)


if __name__ == "__main__":
    main()
