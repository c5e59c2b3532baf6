"""Compares `nvar check --build` with real builds of CMake projects that are generated from a seed.

For each project, it compiles only the objects and takes nvar's report. It then builds the project and compares
the targets whose links fail. If none fails, it compares the predicted errors with those of `nvar check` on the real
program. Finally it appends nvar's first CMake fix to the project and repeats, and counts the projects that get fixed.

nvcc, cmake and the generator's build tool must be in PATH. The exit status is 1 on any disagreement.
"""

import collections
import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import common
from .common import ROOT, TOOLS, Finding

MAX_FIXES = 6


def compile_once(cache: Path, argv: list[str]) -> int:
    """Acts as CMake's compiler launcher and caches the objects, because the projects share a few sources."""
    output, source = Path(argv[argv.index("-o") + 1]), Path(argv[argv.index("-c") + 1])
    flags = [arg for arg in argv if arg.startswith("-") and not arg.endswith("_EXPORTS")]
    cached = cache / hashlib.sha256(repr((flags, source.name)).encode()).hexdigest()
    if not cached.exists():
        if status := subprocess.run(argv, check=False).returncode:
            return status
        shutil.copy(output, cached)
    shutil.copy(cached, output)
    Path(argv[argv.index("-MF") + 1]).write_text(f"{output}: {source}\n")
    return 0


def write_module(directory: Path, number: int, calls: list[int], on_device: bool) -> str:
    """Writes one CUDA source. Its name encodes its contents, so that the name can be a cache key."""
    name = f"m{number}{'d' if on_device else 'h'}{''.join(map(str, calls))}.cu"
    declarations = "".join(f"__device__ int f{each}(int);\nint h{each}();\n" for each in calls)
    device, host = ("".join(f" + {call}" for call in calls) for calls in (
        [f"f{each}(x)" for each in calls if on_device], [f"h{each}()" for each in calls]))
    text = f"""{declarations}__device__ int f{number}(int x) {{ return x{device}; }}
__global__ void k{number}(int *out) {{ *out = f{number}(*out); }}
int h{number}() {{ k{number}<<<1, 1>>>(nullptr); return 0{host}; }}
"""
    if not (directory / name).exists():
        (directory / name).write_text(text)
    return name


def write_project(directory: Path, seed: int) -> None:
    rng = random.Random(seed)
    lines = ["cmake_minimum_required(VERSION 3.18)", "project(generated CXX CUDA)", "set(CMAKE_POSITION_INDEPENDENT_CODE ON)"]
    lines.append(f"add_link_options($<HOST_LINK:-fuse-ld={rng.choice(['bfd', 'bfd', 'gold', 'mold'])}>)")
    lines.append(f"set(CMAKE_CUDA_RUNTIME_LIBRARY {rng.choice(['Shared', 'Static'])})")
    count = rng.randint(2, 4)

    def link(user: str, used: list[int]) -> None:
        for each in used:
            if rng.random() < 0.93:
                lines.append(f"target_link_libraries({user} {rng.choice(['PRIVATE', 'PUBLIC'])} t{each})")

    for number in range(count):
        calls = [each for each in range(number) if rng.random() < 0.5]
        on_device = bool(calls) and rng.random() < 0.6
        source = write_module(directory, number, calls, on_device)
        kind = rng.choice(["STATIC", "STATIC", "STATIC", "SHARED", "SHARED", "SHARED", "OBJECT"])
        lines.append(f"add_library(t{number} {kind} {source})")
        settings = [(1 if on_device else 0.9, "CUDA_SEPARABLE_COMPILATION ON"), (0.15, "CUDA_RESOLVE_DEVICE_SYMBOLS OFF"),
                    (0.1, "CUDA_RESOLVE_DEVICE_SYMBOLS ON"), (0.1, "CUDA_RUNTIME_LIBRARY Shared"),
                    (0.3, "VERSION 1.2.3 SOVERSION 4"), (0.3, f"LIBRARY_OUTPUT_DIRECTORY lib{number}"),
                    (0.04, "CUDA_VISIBILITY_PRESET hidden")]
        lines += [f"set_target_properties(t{number} PROPERTIES {text})" for probability, text in settings if rng.random() < probability]
        link(f"t{number}", calls)
    used = [each for each in range(count) if each == count - 1 or rng.random() < 0.5]
    rng.shuffle(used)
    main = directory / f"main{''.join(map(str, sorted(used)))}.cc"
    if not main.exists():
        main.write_text("".join(f"int h{each}();\n" for each in used) + f"int main() {{ return {' + '.join(f'h{each}()' for each in used)}; }}\n")
    lines.append(f"add_executable(app {main.name})")
    link("app", used)
    (directory / "CMakeLists.txt").write_text("\n".join(lines) + "\n")


class Project:
    """A generated project and its build tree."""

    def __init__(self, directory: Path, nvar: str, generator: str) -> None:
        self.directory, self.build, self.nvar, self.generator = directory, directory / "build", nvar, generator

    def check(self, *argv: str | Path) -> tuple[str, list[Finding]]:
        """Returns the verdict and the errors of `nvar check`."""
        report = json.loads(common.run([self.nvar, "check", "--format", "json", *argv]).stdout)
        return report["verdict"], common.errors_of(report)

    def predict(self) -> tuple[str, list[Finding]]:
        """Configures the project, compiles its objects, and runs `nvar check --build`."""
        launcher = f"{TOOLS / 'run'};build-oracle;--compile;{self.directory / 'cache'}"
        options = ["-G", self.generator, f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}"]
        common.run_checked(["cmake", "-S", self.directory, "-B", self.build, *options])
        common.run_checked([ROOT / "cmake/compile-objects", self.build])
        return self.check("--build", self.build)

    def disagreement(self, predicted: list[Finding]) -> str | None:
        """Builds the project, and describes any difference from the predicted errors."""
        done = common.run(["cmake", "--build", self.build, "--", "-k0" if self.generator == "Ninja" else "-k"])
        log = done.stdout + done.stderr
        outputs = re.findall(r"FAILED: (?:\[code=\d+\] )?(\S+)|build\.make:\d+: (\S+)\] Error", log)
        failed = {re.findall(r"t\d|app", "".join(output))[-1] for output in outputs}
        failing = {each["origin"]["target"] for each in predicted if each["stage"].endswith("link")}
        # Make does not link a target until all its dependencies are linked, even those that the link does not read.
        # So nvar may predict failures that the real build never gets to.
        if failed != failing and not (failed and failed < failing):
            return f"the links of {sorted(failed)} fail, and nvar says those of {sorted(failing)}"
        if failed:
            return None
        real = self.check(self.build / "app")[1]
        own = [each for each in predicted if each["origin"]["target"] == "app"]
        others = [each for each in predicted if each not in own]
        if not error_keys(own) <= error_keys(real) <= error_keys(own + others):
            return f"the real program has {sorted(error_keys(real))}, and nvar says {sorted(error_keys(own))}"
        return None

    def clean(self) -> None:
        for path in self.build.rglob("*"):
            is_product = re.fullmatch(r"libt\d\..*|app|cmake_device_link\.o|.*\.cu\.o", path.name)
            if is_product and not path.is_dir():
                path.unlink()


def error_keys(findings: list[Finding]) -> set[tuple[str, str]]:
    """Identifies load errors by symbol alone: their codes may differ, since a search of the build tree finds more."""
    return {(each["code"] if each["stage"] == "launch" else "load", name) for each in findings for name in each.get("kernels") or [each.get("symbol", "")]}


def compare(project: Project, seed: int, counts: collections.Counter[str]) -> None:
    write_project(project.directory, seed)
    tried: list[list[str]] = []
    for _ in range(MAX_FIXES + 1):
        project.clean()
        verdict, predicted = project.predict()
        disagreement = project.disagreement(predicted)
        counts["trees unknown" if verdict == "unknown" else "trees that disagree" if disagreement else "trees that agree"] += 1
        if disagreement:
            print(f"seed {seed}, after {len(tried)} fixes: {disagreement}", flush=True)
        cmake_fix = next((fix["cmake"] for each in predicted for fix in each["fixes"] if "cmake" in fix), None)
        if not predicted or cmake_fix is None or cmake_fix in tried:
            break
        tried.append(cmake_fix)
        with open(project.directory / "CMakeLists.txt", "a") as lists:
            lists.write("\n".join(cmake_fix) + "\n")
    if predicted:
        print(f"seed {seed}: not fixed after {len(tried)} fixes: {predicted[0]['code']}: {predicted[0]['cause']}", flush=True)
    counts["projects not fixed" if predicted else "projects fixed" if tried else "projects healthy"] += 1


def main() -> int:
    if sys.argv[1:2] == ["--compile"]:
        return compile_once(Path(sys.argv[2]), sys.argv[3:])
    parser = common.argument_parser(__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    common.add_nvar_option(parser, "nvar")
    parser.add_argument("--generator", default="Ninja", help="the CMake generator (default: Ninja)")
    parser.add_argument("--keep", type=Path, help="work in this directory, and keep it afterwards")
    args = parser.parse_args()
    os.environ.setdefault("CUDAARCHS", "80-real")
    os.environ.setdefault("LD_LIBRARY_PATH", os.environ.get("CUDA_LIB", ""))
    counts: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (args.keep or Path(scratch)).resolve()
        (directory / "cache").mkdir(parents=True, exist_ok=True)
        for seed in args.seeds:
            compare(Project(directory, common.find_nvar(args.nvar), args.generator), seed, counts)
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return 1 if counts["trees that disagree"] else 0
