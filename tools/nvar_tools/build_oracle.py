"""Runs `nvar check --build` beside real builds of CMake projects made from a seed.

For each project it compiles the objects alone and takes nvar's report. Then it builds, and compares:
the targets whose links fail, and if none does, the errors of `nvar check` on the real programs.
Last it appends the first CMake fix, round by round, and counts the projects that end green.
Needs nvcc, cmake and the generator's tool on the PATH. Exits with status 1 on any disagreement.
"""

import argparse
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
from typing import Any

Finding = dict[str, Any]
ROOT = Path(__file__).resolve().parents[2]
MOST_ROUNDS = 6


def run(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def compile_once(cache: Path, words: list[str]) -> int:
    """A compiler launcher: the projects share a few sources."""
    output, source = Path(words[words.index("-o") + 1]), Path(words[words.index("-c") + 1])
    flags = [word for word in words if word.startswith("-") and not word.endswith("_EXPORTS")]
    kept = cache / hashlib.sha256(repr((flags, source.name)).encode()).hexdigest()
    if not kept.exists():
        if status := subprocess.run(words, check=False).returncode:
            return status
        shutil.copy(output, kept)
    shutil.copy(kept, output)
    Path(words[words.index("-MF") + 1]).write_text(f"{output}: {source}\n")
    return 0


def write_module(directory: Path, number: int, calls: list[int], on_device: bool) -> str:
    """Its name tells its contents."""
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
    pick = random.Random(seed)
    lines = ["cmake_minimum_required(VERSION 3.18)", "project(generated CXX CUDA)", "set(CMAKE_POSITION_INDEPENDENT_CODE ON)"]
    lines.append(f"add_link_options($<HOST_LINK:-fuse-ld={pick.choice(['bfd', 'bfd', 'gold', 'mold'])}>)")
    lines.append(f"set(CMAKE_CUDA_RUNTIME_LIBRARY {pick.choice(['Shared', 'Static'])})")
    count = pick.randint(2, 4)

    def link(user: str, used: list[int]) -> None:
        for each in used:
            if pick.random() < 0.93:
                lines.append(f"target_link_libraries({user} {pick.choice(['PRIVATE', 'PUBLIC'])} t{each})")

    for number in range(count):
        calls = [each for each in range(number) if pick.random() < 0.5]
        on_device = bool(calls) and pick.random() < 0.6
        source = write_module(directory, number, calls, on_device)
        kind = pick.choice(["STATIC", "STATIC", "STATIC", "SHARED", "SHARED", "SHARED", "OBJECT"])
        lines.append(f"add_library(t{number} {kind} {source})")
        settings = [(1 if on_device else 0.9, "CUDA_SEPARABLE_COMPILATION ON"), (0.15, "CUDA_RESOLVE_DEVICE_SYMBOLS OFF"),
                    (0.1, "CUDA_RESOLVE_DEVICE_SYMBOLS ON"), (0.1, "CUDA_RUNTIME_LIBRARY Shared"),
                    (0.3, "VERSION 1.2.3 SOVERSION 4"), (0.3, f"LIBRARY_OUTPUT_DIRECTORY lib{number}"),
                    (0.04, "CUDA_VISIBILITY_PRESET hidden")]
        lines += [f"set_target_properties(t{number} PROPERTIES {text})" for odds, text in settings if pick.random() < odds]
        link(f"t{number}", calls)
    used = [each for each in range(count) if each == count - 1 or pick.random() < 0.5]
    pick.shuffle(used)
    main = directory / f"main{''.join(map(str, sorted(used)))}.cc"
    if not main.exists():
        main.write_text("".join(f"int h{each}();\n" for each in used) + f"int main() {{ return {' + '.join(f'h{each}()' for each in used)}; }}\n")
    lines.append(f"add_executable(app {main.name})")
    link("app", used)
    (directory / "CMakeLists.txt").write_text("\n".join(lines) + "\n")


class Project:
    def __init__(self, directory: Path, nvar: str, generator: str) -> None:
        self.directory, self.build, self.nvar, self.generator = directory, directory / "build", nvar, generator

    def errors(self, *words: str | Path) -> tuple[str, list[Finding]]:
        report = json.loads(run(self.nvar, "check", "--format", "json", *words).stdout)
        return report["verdict"], [each for each in report["findings"] if each["severity"] == "error"]

    def predict(self) -> tuple[str, list[Finding]]:
        launcher = f"{ROOT / 'tools/run'};build-oracle;--compile;{self.directory / 'cache'}"
        for words in (
            ["cmake", "-S", str(self.directory), "-B", str(self.build), "-G", self.generator, f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}"],
            [str(ROOT / "cmake/compile-objects"), str(self.build)],
        ):
            if (result := run(*words)).returncode:
                sys.exit(result.stdout)
        return self.errors("--build", self.build)

    def disagreement(self, predicted: list[Finding]) -> str | None:
        log = run("cmake", "--build", self.build, "--", *(["-k0"] if self.generator == "Ninja" else ["-k"])).stdout
        outputs = re.findall(r"FAILED: (?:\[code=\d+\] )?(\S+)|build\.make:\d+: (\S+)\] Error", log)
        failed = {re.findall(r"t\d|app", "".join(output))[-1] for output in outputs}
        failing = {each["origin"]["target"] for each in predicted if each["stage"].endswith("link")}
        # Make links nothing of a target until all that it depends on is linked, even where it reads none of that.
        if failed != failing and not (failed and failed < failing):
            return f"the links of {sorted(failed)} fail, and nvar says those of {sorted(failing)}"
        if failed:
            return None
        real = self.errors(self.build / "app")[1]
        own = [each for each in predicted if each["origin"]["target"] == "app"]
        others = [each for each in predicted if each not in own]
        if not faults(own) <= faults(real) <= faults(own + others):
            return f"the real program has {sorted(faults(real))}, and nvar says {sorted(faults(own))}"
        return None

    def clean(self) -> None:
        for path in self.build.rglob("*"):
            is_product = re.fullmatch(r"libt\d\..*|app|cmake_device_link\.o|.*\.cu\.o", path.name)
            if is_product and not path.is_dir():
                path.unlink()


def faults(findings: list[Finding]) -> set[tuple[str, str]]:
    """A symbol's code may differ, since the search of a whole tree finds more."""
    return {(each["code"] if each["stage"] == "launch" else "load", name) for each in findings for name in each.get("kernels") or [each.get("symbol", "")]}


def judge(project: Project, seed: int, counts: collections.Counter[str]) -> None:
    write_project(project.directory, seed)
    tried: list[list[str]] = []
    for _ in range(MOST_ROUNDS + 1):
        project.clean()
        verdict, predicted = project.predict()
        disagreement = project.disagreement(predicted)
        counts["trees unknown" if verdict == "unknown" else "trees that disagree" if disagreement else "trees that agree"] += 1
        if disagreement:
            print(f"seed {seed}, after {len(tried)} fixes: {disagreement}", flush=True)
        recipe = next((fix["cmake"] for each in predicted for fix in each["fixes"] if "cmake" in fix), None)
        if not predicted or recipe is None or recipe in tried:
            break
        tried.append(recipe)
        with open(project.directory / "CMakeLists.txt", "a") as lists:
            lists.write("\n".join(recipe) + "\n")
    if predicted:
        print(f"seed {seed}: not fixed after {len(tried)} fixes: {predicted[0]['code']}: {predicted[0]['cause']}", flush=True)
    counts["projects not fixed" if predicted else "projects fixed" if tried else "projects healthy"] += 1


def main() -> int:
    if sys.argv[1:2] == ["--compile"]:
        return compile_once(Path(sys.argv[2]), sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--nvar", default="nvar")
    parser.add_argument("--generator", default="Ninja")
    parser.add_argument("--keep", type=Path, help="work in this directory, and leave it")
    arguments = parser.parse_args()
    os.environ.setdefault("CUDAARCHS", "80-real")
    os.environ.setdefault("LD_LIBRARY_PATH", os.environ.get("CUDA_LIB", ""))
    counts: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (arguments.keep or Path(scratch)).resolve()
        (directory / "cache").mkdir(parents=True, exist_ok=True)
        for seed in arguments.seeds:
            judge(Project(directory, arguments.nvar, arguments.generator), seed, counts)
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return 1 if counts["trees that disagree"] else 0


if __name__ == "__main__":
    sys.exit(main())
