"""Builds layouts of libraries and plugins, and compares `nvar check` with what their kernels do.

testdata/launches/README.md has the form of a layout. The truth is the result recorded on a layout's line, or else
what the registration probe shows. Objects and device links are cached in $NVAR_ORACLE_CACHE (~/.cache/nvar-oracle).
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
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

TESTDATA = Path(__file__).resolve().parents[2] / "testdata"
SOURCES = TESTDATA / "launches"
DIGEST = hashlib.sha256(b"".join((SOURCES / name).read_bytes() for name in ("module.cu", "main.cc", "probe.cc")))
CACHE = Path(os.environ.get("NVAR_ORACLE_CACHE", Path.home() / ".cache/nvar-oracle")) / f"launches-{DIGEST.hexdigest()[:10]}"
RECORDED_ON = ["--gpu", "sm_90", "--driver", "13.0"]
COMPILE_FLAGS = {"new": "-DVALUE=2", "renamed": "-DRENAMED", "debug": "-G", "opt": "-O2", "whole": "", "dlto": "-dlto",
                 "visible": "-device-entity-has-hidden-visibility=false"}
LINK_FLAGS = {"symbolic": "-Wl,-Bsymbolic", "functions": "-Wl,-Bsymbolic-functions", "strip": "-s", "export": "-Wl,-E",
              "gc": "-Wl,--gc-sections", "now": "-Wl,-z,now", "nopie": "-no-pie", "as-needed": "-Wl,--as-needed",
              "gold": "-fuse-ld=gold", "mold": "-fuse-ld=mold", "lld": "-fuse-ld=lld -B$LINKERS/lld-19",
              "hide": "-Wl,--version-script=hide.map", "private": "-Wl,--version-script=private.map", "static": ""}
SCRIPTS = {"hide.map": "{ local: __cudaRegisterLinkedBinary*; __fatbinwrap*; };", "private.map": "{ local: *; };"}

Report = dict[str, Any]
LOCKS: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


class BuildError(Exception):
    pass


@dataclass
class Layout:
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


@cache
def select(toolkit: str) -> dict[str, str]:
    script = f'exports=$({shlex.quote(str(TESTDATA.parent / "tools/toolchain"))} {shlex.quote(toolkit)}) && eval "$exports" && env -0'
    text = subprocess.run(script, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(item.split("=", 1) for item in text.split("\0") if item) | {"LC_ALL": "C"}


def sh(command: str, directory: Path, toolkit: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, shell=True, cwd=directory, env=select(toolkit), text=True, errors="replace",
                          capture_output=True, timeout=300, check=False)


def run(command: str, directory: Path, toolkit: str) -> None:
    if (done := sh(command, directory, toolkit)).returncode:
        raise BuildError(f"{command}\n{done.stderr[-600:]}")


def cached(toolkit: str, name: str, command: Callable[[], str]) -> str:
    """The path of a file that `command`, given its output last, makes once."""
    path = CACHE / toolkit / name
    with LOCKS[path]:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            run(f"{command()} new-{name} && mv new-{name} {name}", path.parent, toolkit)
    return str(path)


def code_flags(traits: list[str], toolkit: str) -> tuple[str, str]:
    """nvcc's flags for these traits, and the toolkit that they name."""
    flags = [COMPILE_FLAGS[trait] for trait in traits if trait in COMPILE_FLAGS]
    targets = [match.groups() for trait in traits if (match := re.fullmatch(r"(sm|ptx|lto)(\d+[af]?)", trait))]
    for kind, number in targets or [("sm", "90")]:
        flags.append(f"-gencode arch=compute_{number},code={kind.replace('ptx', 'compute')}_{number}")
    return " ".join(flags), next((trait.removeprefix("cuda") for trait in traits if trait.startswith("cuda")), toolkit)


def module(word: str, toolkit: str) -> str:
    name, *traits = word.split("/")
    flags, toolkit = code_flags(traits, toolkit)
    source = cached("12.4", f"{name}.cu", lambda: f"cp {shlex.quote(str(SOURCES / 'module.cu'))}")
    mode = "-c" if "whole" in traits else "-dc"
    return cached(toolkit, word.replace("/", "-") + ".o",
                  lambda: f"nvcc {mode} -Xcompiler -fPIC {flags} -DNAME={name} -DKIND_{name} {source} -o")


def device_link(word: str, toolkit: str) -> str:
    modules, _, traits = word.partition("@")
    flags, linking_toolkit = code_flags(traits.split("/"), toolkit)
    objects = " ".join(module(each, toolkit) for each in modules.split(","))
    name = f"link-{hashlib.sha256(objects.encode() + flags.encode()).hexdigest()[:12]}.o"
    return cached(linking_toolkit, name, lambda: f"nvcc -dlink -Xcompiler -fPIC {flags} {objects} -o")


def host_link(words: list[str], toolkit: str, directory: Path) -> str:
    name, *words = words
    is_program = name == "prog"
    main = cached(toolkit, "main.o", lambda: f"g++ -fPIC -c {shlex.quote(str(SOURCES / 'main.cc'))} -o")
    line = [f"{main} -Wl,--export-dynamic-symbol=announce" if is_program else "-shared", "-L. '-Wl,-rpath,$ORIGIN:$ORIGIN/..'",
            "-Wl,--no-as-needed,--allow-shlib-undefined,-z,noexecstack"]
    runtime_toolkit = toolkit
    for word in words:
        kind, _, value = word.partition("=")
        if word in LINK_FLAGS:
            line.append(LINK_FLAGS[word])
        elif kind == "link":
            line.append(device_link(value, toolkit))
        elif kind == "nv":
            whole = module(value, toolkit)
            line.append(cached(toolkit, Path(whole).stem + "_nv.o", lambda: f"objcopy -j '.nv*' -j '__nv*' {whole}"))
        elif kind == "needs":
            line += [f"-l{library}" for library in value.split(",")]
        elif kind == "runtime":
            runtime_toolkit = value
        else:
            line.append(module(word, toolkit))
    libraries = Path(select(runtime_toolkit)["CUDA_LIB"])
    shared = min(libraries.glob("libcudart.so.*"))
    with LOCKS[directory.parent]:
        if not (directory.parent / shared.name).exists():
            shutil.copy(shared, directory.parent)
    runtime = f"{libraries}/libcudart_static.a" if "static" in words else f"../{shared.name}"
    return f"g++ {' '.join(line)} {libraries}/libcudadevrt.a {runtime} -o {name if is_program else f'lib{name}.so'}"


def build(layout: Layout, top: Path) -> tuple[Path, str]:
    """Gives the layout's directory, and the command that linked its program."""
    directory = top / layout.toolkit / layout.name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for name, text in SCRIPTS.items():
        (directory / name).write_text(text)
    commands = [host_link(words, layout.toolkit, directory) for words in layout.binaries]
    run(" && ".join(commands), directory, layout.toolkit)
    return directory, commands[-1]


def start(layout: Layout, directory: Path, variable: str) -> str:
    done = sh(f"{variable} exec ./prog {shlex.join(layout.arguments())}", directory, layout.toolkit)
    if done.returncode == 127:
        raise BuildError(done.stdout + done.stderr)
    return done.stdout if done.returncode == 0 else "start=crashes"


def probe(layout: Layout, directory: Path) -> str:
    if any("static" in binary for binary in layout.binaries):
        raise BuildError("the probe cannot see into a static runtime")
    library = cached("12.4", "probe.so", lambda: f"g++ -shared -fPIC {shlex.quote(str(SOURCES / 'probe.cc'))} -o")
    return start(layout, directory, f"LD_PRELOAD={library}")


def listed(report: Report, admits: Callable[[Report], bool]) -> set[str]:
    """The copies of modules, as `a@libp.so`, whose kernel a finding lists."""
    modules = (module for finding in report["findings"] if admits(finding) for module in finding.get("modules", []))
    return {f"{module['source_file'][0] if 'source_file' in module else match[1]}@{Path(module['file']).name}"
            for module in modules for kernel in module["kernels"] if (match := re.search(r"\d([a-z])_kernel", kernel))}


def judge(layout: Layout, truth: str, report: Report) -> tuple[str, str]:
    """Gives an outcome and its detail."""
    errors = listed(report, lambda finding: finding["severity"] == "error")
    warned = listed(report, lambda finding: finding["code"] not in ("device-variable-copies", "registration-overflow"))
    words = [word for binary in layout.binaries for word in binary[1:]]
    copies = Counter(word.split("/")[0].replace("u", "t") for word in words)
    if report["verdict"] == "unknown":
        return "unknown", report["findings"][0]["message"]
    if any(finding["stage"] != "launch" for finding in report["findings"]):
        return "false alarm", report["findings"][0]["message"]
    if truth == "start=crashes":
        foreseen = any(finding["code"] == "registration-overflow" for finding in report["findings"])
        return ("agrees, may crash" if foreseen else "missed"), "it crashes as it starts"
    failed = set()
    for copy, result in re.findall(r"(\w@\S+)=(\S+)", truth):
        is_new = any(re.match(f"{copy[0].replace('k', 'f')}/.*new", word) for word in words)
        if result not in ("registered", "2" if is_new else "1"):
            failed.add(copy)
    # A warning is enough for a kernel that another module has too.
    if missed := {copy for copy in failed - errors if copy not in warned or copies[copy[0].replace("u", "t")] < 2}:
        return "missed", f"{sorted(missed)} fail"
    if errors - failed:
        return "false alarm", f"{sorted(errors - failed)} launch"
    if needless := warned - failed - listed(report, lambda finding: finding["code"] == "runtime-mix"):
        return "needless warning", f"{sorted(needless)} launch"
    if (report["verdict"] == "fail") != bool(errors):
        return "wrong verdict", report["verdict"]
    return "agrees, " + ("fails" if errors else "fails from one copy" if failed else "launches"), ""


def fixed(layout: Layout, fix: str) -> Layout | None:
    """The layout with a fix applied, for the kinds that are one change to its line."""
    named = [name or "prog" for name in re.findall(r"lib(\w)\.so|prog", fix)]
    binaries, opened = [list(words) for words in layout.binaries], layout.opened
    chosen = [words for words in binaries if words[0] in named]
    if fix.startswith("put "):
        binaries[-1].insert(1, f"needs={named[0]}")
    elif fix.startswith("open "):
        opened = [f"-{named[0]}", *opened]
    elif fix.startswith("hide "):
        for words in chosen:
            words += [] if {"hide", "private"} & set(words) else ["hide"]
    elif fix.startswith("do without ") and len(links := [word for word in chosen[0] if word.startswith("link=")]) == 1:
        chosen[0].remove(links[0])
    else:
        return None
    return Layout(f"{layout.name}-fixed", layout.toolkit, binaries, opened, "")


def try_fixes(layout: Layout, truth: str, report: Report, top: Path) -> tuple[int, str | None]:
    """Gives how many were tried, and what is wrong with the first that leaves its kernels failing or breaks others."""
    count = 0
    for finding in report["findings"]:
        wanted = listed({"findings": [finding]}, bool) | set(re.findall(r"(\S+)=registered", truth))
        for fix in (fix["description"] for fix in finding["fixes"]):
            if changed := fixed(layout, fix):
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


def compare(nvar: str, layout: Layout, top: Path) -> tuple[str, str]:
    def check(arguments: str) -> Report:
        done = sh(f"{shlex.quote(nvar)} check --format json {shlex.join(RECORDED_ON)} {arguments}", directory, layout.toolkit)
        if done.returncode not in (0, 1):
            sys.exit(f"launch-oracle: {layout.key()}: {done.stderr}")
        return dict(json.loads(done.stdout))

    def summary(report: Report) -> set[tuple[str, str]]:
        launches = (finding for finding in report["findings"] if finding["stage"] == "launch")
        return {(finding["code"], kernel) for finding in launches for kernel in finding.get("kernels", [""])}

    try:
        directory, link = build(layout, top)
        truth = layout.recorded or probe(layout, directory)
    except BuildError as error:
        return "not built" if layout.recorded else "skipped", str(error)
    opened = " ".join(f"--dlopen{'-global' * (name[0] == '+')} {name[1:]}" for name in layout.arguments())
    report = check(f"prog {opened}")
    outcome, detail = judge(layout, truth, report)
    if outcome.startswith("agrees"):
        ahead, started = check(f"-- {link}"), check("prog") if opened else report
        loads = all(finding["stage"] == "launch" for finding in started["findings"])
        if ahead["verdict"] == "fail" or loads and summary(ahead) != summary(started):
            outcome, detail = "host link differs", f"{summary(ahead)} and then {summary(started)}\n    {link}"
    if outcome.startswith("agrees") and not layout.recorded:
        count, wrong = try_fixes(layout, truth, report, top)
        outcome, detail = ("bad fix", wrong) if wrong else (outcome + ", fixed" * bool(count), detail)
    if outcome.startswith("agrees"):
        shutil.rmtree(directory)
    return outcome, f"{detail}\n    real: {truth}"


def read(path: Path) -> list[Layout]:
    return [Layout.parse(line) for line in path.read_text().splitlines() if line and not line.startswith("#")]


def pack(layouts: list[Layout], top: Path) -> None:
    """Leaves out the layouts that do not link or load."""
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
    found = {key: " ".join(sorted(words)) or "no kernels" for key, *words in map(str.split, results.read_text().splitlines())}

    def recorded(line: str) -> str:
        result = line and not line.startswith("#") and found.get(Layout.parse(line).key())
        return f"{line.partition(' => ')[0]} => {result}\n" if result else line + "\n"

    path.write_text("".join(map(recorded, path.read_text().splitlines())))


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("files", metavar="LAYOUTS", nargs="+", type=Path)
    cli.add_argument("--nvar", default="target/release/nvar")
    cli.add_argument("--only", default="", metavar="REGEX", help="only the layouts whose NAME-TOOLKIT matches")
    cli.add_argument("--most-unknown", type=int, default=0, metavar="N", help="accept `unknown` of this many (0)")
    cli.add_argument("--pack", type=Path, metavar="DIR", help="build those without a result there, for DIR/launch.sh on a GPU")
    cli.add_argument("--record", type=Path, metavar="RESULTS", help="write what launch.sh printed into the files")
    args = cli.parse_args()
    layouts = [layout for path in args.files for layout in read(path) if re.search(args.only, layout.key())]
    for toolkit in {layout.toolkit for layout in layouts}:
        select(toolkit)
    if args.pack:
        return pack([layout for layout in layouts if not layout.recorded], args.pack.resolve())
    if args.record:
        for path in args.files:
            record(path, args.record)
        return
    tally: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda layout: compare(os.path.abspath(args.nvar), layout, CACHE / "layouts"), layouts)
        for layout, (outcome, detail) in zip(layouts, results):
            tally[outcome] += 1
            if not outcome.startswith(("agrees", "skipped")):
                print(f"{layout.key()} {outcome}: {detail}", flush=True)
    print(f"{tally.total()} layouts: " + "; ".join(f"{count} {outcome}" for outcome, count in sorted(tally.items())))
    agreeing = sum(count for outcome, count in tally.items() if outcome.startswith("agrees"))
    sys.exit(not agreeing or agreeing + tally["skipped"] + min(tally["unknown"], args.most_unknown) < tally.total())


if __name__ == "__main__":
    main()
