"""Builds layouts of libraries and plugins, and compares `nvar check` with what their kernel launches do.

testdata/launches/README.md describes the syntax of a layout. The expected result is the one recorded on the layout's
line, which came from a GPU. A layout without one is run with probe.cc, which shows the kernels that get registered.
Objects and device links are cached in $NVAR_ORACLE_CACHE (default: ~/.cache/nvar-oracle).
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import common
from .common import TESTDATA, Finding, Report, Result

SOURCES = TESTDATA / "launches"
DIGEST = hashlib.sha256(b"".join((SOURCES / name).read_bytes() for name in ("module.cu", "main.cc", "probe.cc")))
CACHE = common.CACHE / f"launches-{DIGEST.hexdigest()[:10]}"
RECORDED_ON = ["--gpu", "sm_90", "--driver", "13.0"]
COMPILE_FLAGS = {"new": "-DVALUE=2", "renamed": "-DRENAMED", "debug": "-G", "opt": "-O2", "whole": "", "dlto": "-dlto",
                 "visible": "-device-entity-has-hidden-visibility=false"}
LINK_FLAGS = {"symbolic": "-Wl,-Bsymbolic", "functions": "-Wl,-Bsymbolic-functions", "strip": "-s", "export": "-Wl,-E",
              "gc": "-Wl,--gc-sections", "now": "-Wl,-z,now", "nopie": "-no-pie", "as-needed": "-Wl,--as-needed",
              "gold": "-fuse-ld=gold", "mold": "-fuse-ld=mold", "lld": "-fuse-ld=lld -B$LINKERS/lld-19",
              "hide": "-Wl,--version-script=hide.map", "private": "-Wl,--version-script=private.map", "static": ""}
SCRIPTS = {"hide.map": "{ local: __cudaRegisterLinkedBinary*; __fatbinwrap*; };", "private.map": "{ local: *; };"}
# A launch fix has no JSON field but its description, so these patterns must follow nvar's wording. The first match counts.
# The kind "final-link" is recognised but not applied, because it is more than one change to a layout.
FIX_KINDS = {
    "final-link": r"final device link",
    "hide": r"local: __cudaRegisterLinkedBinary",
    "open-first": r"^(dl)?open\b",
    "link-first": r"^(put|link|list|move) \S+ (first|before)\b",
    "drop-link": r"^(do without|remove|drop|omit) the device link",
}

LOCKS: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


class BuildError(Exception):
    """A layout does not compile, link or load."""


@dataclass
class Layout:
    """One line of a layout file. A binary is its name followed by its link arguments, and the program comes last."""

    name: str
    toolkit: str
    binaries: list[list[str]]
    opened: list[str]
    recorded: str

    @classmethod
    def parse(cls, line: str) -> "Layout":
        text, _, recorded = line.partition(" => ")
        head, _, body = text.partition(": ")
        name, toolkit = head.split()
        parts = [part.split() for part in body.split(";")]
        opened = parts.pop()[1:] if parts[-1][0] == "open" else []
        return cls(name, toolkit, parts, opened, recorded)

    def key(self) -> str:
        return f"{self.name}-{self.toolkit}"

    def arguments(self) -> list[str]:
        return [f"{name[0]}./lib{name[1:]}.so" for name in self.opened]


def sh(command: str, directory: Path, toolkit: str) -> subprocess.CompletedProcess[str]:
    return common.sh(command, directory, common.toolchain(toolkit), timeout=300)


def build_step(command: str, directory: Path, toolkit: str) -> None:
    if (done := sh(command, directory, toolkit)).returncode:
        raise BuildError(f"{command}\n{done.stderr[-600:]}")


def cached(toolkit: str, name: str, command: Callable[[], str]) -> str:
    """Returns the path of a file in the cache. If it is missing, `command` is run with the output's name appended."""
    path = CACHE / toolkit / name
    with LOCKS[path]:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            build_step(f"{command()} new-{name} && mv new-{name} {name}", path.parent, toolkit)
    return str(path)


def code_flags(traits: list[str], toolkit: str) -> tuple[str, str]:
    """Returns nvcc's flags for the traits, and the toolkit that the traits select."""
    flags = [COMPILE_FLAGS[trait] for trait in traits if trait in COMPILE_FLAGS]
    targets = [match.groups() for trait in traits if (match := re.fullmatch(r"(sm|ptx|lto)(\d+[af]?)", trait))]
    for kind, number in targets or [("sm", "90")]:
        flags.append(f"-gencode arch=compute_{number},code={kind.replace('ptx', 'compute')}_{number}")
    return " ".join(flags), next((trait.removeprefix("cuda") for trait in traits if trait.startswith("cuda")), toolkit)


def module(spec: str, toolkit: str) -> str:
    name, *traits = spec.split("/")
    flags, toolkit = code_flags(traits, toolkit)
    source = cached("12.4", f"{name}.cu", lambda: f"cp {shlex.quote(str(SOURCES / 'module.cu'))}")
    mode = "-c" if "whole" in traits else "-dc"
    return cached(toolkit, spec.replace("/", "-") + ".o",
                  lambda: f"nvcc {mode} -Xcompiler -fPIC {flags} -DNAME={name} -DKIND_{name} {source} -o")


def device_link(spec: str, toolkit: str) -> str:
    modules, _, traits = spec.partition("@")
    flags, linking_toolkit = code_flags(traits.split("/"), toolkit)
    objects = " ".join(module(each, toolkit) for each in modules.split(","))
    name = f"link-{hashlib.sha256(objects.encode() + flags.encode()).hexdigest()[:12]}.o"
    return cached(linking_toolkit, name, lambda: f"nvcc -dlink -Xcompiler -fPIC {flags} {objects} -o")


def host_link(args: list[str], toolkit: str, directory: Path) -> str:
    """Builds the inputs of one binary, and returns the command that links it."""
    name, *args = args
    is_program = name == "prog"
    main = cached(toolkit, "main.o", lambda: f"g++ -fPIC -c {shlex.quote(str(SOURCES / 'main.cc'))} -o")
    line = [f"{main} -Wl,--export-dynamic-symbol=announce" if is_program else "-shared", "-L. '-Wl,-rpath,$ORIGIN:$ORIGIN/..'",
            "-Wl,--no-as-needed,--allow-shlib-undefined,-z,noexecstack"]
    runtime_toolkit = toolkit
    for arg in args:
        kind, _, value = arg.partition("=")
        if arg in LINK_FLAGS:
            line.append(LINK_FLAGS[arg])
        elif kind == "link":
            line.append(device_link(value, toolkit))
        elif kind == "nv":
            original = module(value, toolkit)
            line.append(cached(toolkit, Path(original).stem + "_nv.o", lambda: f"objcopy -j '.nv*' -j '__nv*' {original}"))
        elif kind == "needs":
            line += [f"-l{library}" for library in value.split(",")]
        elif kind == "runtime":
            runtime_toolkit = value
        else:
            line.append(module(arg, toolkit))
    libraries = Path(common.toolchain(runtime_toolkit)["CUDA_LIB"])
    shared = min(libraries.glob("libcudart.so.*"))
    with LOCKS[directory.parent]:
        if not (directory.parent / shared.name).exists():
            shutil.copy(shared, directory.parent)
    runtime = f"{libraries}/libcudart_static.a" if "static" in args else f"../{shared.name}"
    return f"g++ {' '.join(line)} {libraries}/libcudadevrt.a {runtime} -o {name if is_program else f'lib{name}.so'}"


def build(layout: Layout, top: Path) -> tuple[Path, str]:
    """Builds a layout. Returns its directory, and the command that linked its program."""
    directory = top / layout.toolkit / layout.name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for name, text in SCRIPTS.items():
        (directory / name).write_text(text)
    commands = [host_link(args, layout.toolkit, directory) for args in layout.binaries]
    build_step(" && ".join(commands), directory, layout.toolkit)
    return directory, commands[-1]


def start(layout: Layout, directory: Path, variable: str) -> str:
    done = sh(f"{variable} exec ./prog {shlex.join(layout.arguments())}", directory, layout.toolkit)
    if done.returncode == 127:
        raise BuildError(done.stdout + done.stderr)
    return done.stdout if done.returncode == 0 else "start=crashes"


def probe(layout: Layout, directory: Path) -> str:
    """Runs the program with probe.cc preloaded, and returns which kernels were registered."""
    if any("static" in binary for binary in layout.binaries):
        raise BuildError("the probe cannot see into a static runtime")
    library = cached("12.4", "probe.so", lambda: f"g++ -shared -fPIC {shlex.quote(str(SOURCES / 'probe.cc'))} -o")
    return start(layout, directory, f"LD_PRELOAD={library}")


def listed_copies(report: Report, admits: Callable[[Finding], bool]) -> set[str]:
    """Returns the copies of modules, written as `a@libp.so`, whose kernel an admitted finding lists."""
    modules = (module for finding in report["findings"] if admits(finding) for module in finding.get("modules", []))
    return {f"{module['source_file'][0] if 'source_file' in module else match[1]}@{Path(module['file']).name}"
            for module in modules for kernel in module["kernels"] if (match := re.search(r"\d([a-z])_kernel", kernel))}


def classify(layout: Layout, expected: str, report: Report) -> Result:
    """Compares nvar's report with the expected result of each launch."""
    errors = listed_copies(report, lambda finding: finding["severity"] == "error")
    warned = listed_copies(report, lambda finding: finding["code"] not in ("device-variable-copies", "registration-overflow"))
    args = [arg for binary in layout.binaries for arg in binary[1:]]
    copies = Counter(arg.split("/")[0].replace("u", "t") for arg in args)
    if report["verdict"] == "unknown":
        return "unknown", report["findings"][0]["message"]
    if any(finding["stage"] != "launch" for finding in report["findings"]):
        return "false alarm", report["findings"][0]["message"]
    if expected == "start=crashes":
        is_predicted = any(finding["code"] == "registration-overflow" for finding in report["findings"])
        return ("agrees, may crash" if is_predicted else "missed"), "it crashes as it starts"
    failed = set()
    for copy, result in re.findall(r"(\w@\S+)=(\S+)", expected):
        is_new = any(re.match(f"{copy[0].replace('k', 'f')}/.*new", arg) for arg in args)
        if result not in ("registered", "2" if is_new else "1"):
            failed.add(copy)
    # A warning is enough for a kernel that has a second copy in another module.
    if missed := {copy for copy in failed - errors if copy not in warned or copies[copy[0].replace("u", "t")] < 2}:
        return "missed", f"{sorted(missed)} fail"
    if errors - failed:
        return "false alarm", f"{sorted(errors - failed)} launch"
    if needless := warned - failed - listed_copies(report, lambda finding: finding["code"] == "runtime-mix"):
        return "needless warning", f"{sorted(needless)} launch"
    if (report["verdict"] == "fail") != bool(errors):
        return "wrong verdict", report["verdict"]
    return "agrees, " + ("fails" if errors else "fails from one copy" if failed else "launches"), ""


def apply_fix(layout: Layout, kind: str | None, fix: str) -> Layout | None:
    """Returns the layout with the fix applied, or None if the fix is not a single change to the layout."""
    named = [name or "prog" for name in re.findall(r"lib(\w)\.so|prog", fix)]
    binaries, opened = [list(args) for args in layout.binaries], layout.opened
    chosen = [args for args in binaries if args[0] in named]
    if kind == "link-first":
        binaries[-1].insert(1, f"needs={named[0]}")
    elif kind == "open-first":
        opened = [f"-{named[0]}", *opened]
    elif kind == "hide":
        for args in chosen:
            args += [] if {"hide", "private"} & set(args) else ["hide"]
    elif kind == "drop-link" and len(links := [arg for arg in chosen[0] if arg.startswith("link=")]) == 1:
        chosen[0].remove(links[0])
    else:
        return None
    return Layout(f"{layout.name}-fixed", layout.toolkit, binaries, opened, "")


def try_fixes(layout: Layout, expected: str, report: Report, top: Path) -> tuple[int, str | None]:
    """Builds and probes each fix. Returns how many worked, and describes the first that did not.

    A fix must register the kernels that its finding lists, and keep those that were registered before.
    """
    count = 0
    for finding in report["findings"]:
        wanted = listed_copies({"findings": [finding]}, bool) | set(re.findall(r"(\S+)=registered", expected))
        for fix in (fix["description"] for fix in finding["fixes"]):
            kind = next((kind for kind, pattern in FIX_KINDS.items() if re.search(pattern, fix)), None)
            # Otherwise a change of wording would silently stop the fixes from being tested.
            if kind is None and (finding["code"], finding["stage"]) == ("registered-twice", "launch"):
                return count, f"no pattern in FIX_KINDS matches: {fix}"
            if changed := apply_fix(layout, kind, fix):
                try:
                    directory, _ = build(changed, top)
                    result = probe(changed, directory)
                except BuildError as error:
                    return count, f"{fix}: {error}"
                if "start=" in result or wanted & set(re.findall(r"(\S+)=unregistered", result)):
                    return count, f"{fix}: {result}"
                shutil.rmtree(directory)
                count += 1
    return count, None


def compare(nvar: str, layout: Layout, top: Path) -> Result:
    """Checks one layout. `nvar check` on the program's link command must also agree with `nvar check` on the program."""

    def check(arguments: str) -> Report:
        done = sh(f"{shlex.quote(nvar)} check --format json {shlex.join(RECORDED_ON)} {arguments}", directory, layout.toolkit)
        if done.returncode not in (0, 1):
            common.fail(f"{layout.key()}: {done.stderr}")
        return dict(json.loads(done.stdout))

    def summary(report: Report) -> set[tuple[str, str]]:
        launches = (finding for finding in report["findings"] if finding["stage"] == "launch")
        return {(finding["code"], kernel) for finding in launches for kernel in finding.get("kernels", [""])}

    try:
        directory, link = build(layout, top)
        expected = layout.recorded or probe(layout, directory)
    except BuildError as error:
        return "not built" if layout.recorded else "skipped", str(error)
    opened = " ".join(f"--dlopen{'-global' * (name[0] == '+')} {name[1:]}" for name in layout.arguments())
    report = check(f"prog {opened}")
    outcome, detail = classify(layout, expected, report)
    if outcome.startswith("agrees"):
        from_link, from_program = check(f"-- {link}"), check("prog") if opened else report
        loads = all(finding["stage"] == "launch" for finding in from_program["findings"])
        if from_link["verdict"] == "fail" or loads and summary(from_link) != summary(from_program):
            outcome, detail = "host link differs", f"{summary(from_link)} and then {summary(from_program)}\n    {link}"
    if outcome.startswith("agrees") and not layout.recorded:
        count, wrong = try_fixes(layout, expected, report, top)
        outcome, detail = ("bad fix", wrong) if wrong else (outcome + ", fixed" * bool(count), detail)
    if outcome.startswith("agrees"):
        shutil.rmtree(directory)
    return outcome, f"{detail}\n    real: {expected}"


def read(path: Path) -> list[Layout]:
    return [Layout.parse(line) for line in path.read_text().splitlines() if line and not line.startswith("#")]


def pack(layouts: list[Layout], top: Path) -> None:
    """Builds the layouts for launch.sh, and leaves out those that do not link or load."""

    def line(layout: Layout) -> str:
        try:
            directory, _ = build(layout, top)
            start(layout, directory, "LOAD_ONLY=1")
        except BuildError as error:
            print(f"{layout.key()} skipped: {error}", file=sys.stderr)
            shutil.rmtree(top / layout.toolkit / layout.name)
            return ""
        return f"{layout.key()} {layout.toolkit}/{layout.name} {' '.join(layout.arguments())}".strip() + "\n"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        (top / "runs.txt").write_text("".join(pool.map(line, layouts)))
    shutil.copy(SOURCES / "launch.sh", top)


def record(path: Path, results: Path) -> None:
    """Rewrites a layout file with the results that launch.sh printed."""
    found = {key: " ".join(sorted(fields)) or "no kernels" for key, *fields in map(str.split, results.read_text().splitlines())}

    def recorded(line: str) -> str:
        result = line and not line.startswith("#") and found.get(Layout.parse(line).key())
        return f"{line.partition(' => ')[0]} => {result}\n" if result else line + "\n"

    path.write_text("".join(map(recorded, path.read_text().splitlines())))


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("files", metavar="LAYOUTS", nargs="+", type=Path)
    common.add_nvar_option(cli)
    cli.add_argument("--only", default="", metavar="REGEX", help="only the layouts whose NAME-TOOLKIT matches")
    cli.add_argument("--most-unknown", type=int, default=0, metavar="N", help="accept `unknown` on this many layouts (default: 0)")
    cli.add_argument("--pack", type=Path, metavar="DIR", help="build the layouts that have no result in DIR, to run DIR/launch.sh on a GPU")
    cli.add_argument("--record", type=Path, metavar="RESULTS", help="copy the output of launch.sh into the layout files")
    args = cli.parse_args()
    layouts = [layout for path in args.files for layout in read(path) if re.search(args.only, layout.key())]
    for toolkit in {layout.toolkit for layout in layouts}:
        common.toolchain(toolkit)
    if args.pack:
        pack([layout for layout in layouts if not layout.recorded], args.pack.resolve())
        return 0
    if args.record:
        for path in args.files:
            record(path, args.record)
        return 0
    nvar = common.find_nvar(args.nvar)
    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda layout: compare(nvar, layout, CACHE / "layouts"), layouts)
        for layout, (outcome, detail) in zip(layouts, results):
            outcomes[outcome] += 1
            if not outcome.startswith(("agrees", "skipped")):
                print(f"{layout.key()} {outcome}: {detail}", flush=True)
    common.print_totals(outcomes, "layouts")
    agreeing = sum(count for outcome, count in outcomes.items() if outcome.startswith("agrees"))
    return int(not agreeing or agreeing + outcomes["skipped"] + min(outcomes["unknown"], args.most_unknown) < outcomes.total())
