"""The files that the jobs work on. Each is made once, and kept for the next run."""

import concurrent.futures
import functools
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from measure import Words

TOOLS = Path(__file__).resolve().parent.parent / "tools"
LZ4_TOOLKIT, ZSTD_TOOLKIT = "12.4", "13.2"
LIBRARIES = 200
LIBRARIES_FOR_A_PROGRAM = 8


@functools.cache
def toolchain(name: str) -> dict[str, str]:
    script = 'set -e; exports=$("$0" "$1"; "$0" peers); eval "$exports"; env -0'
    listed = subprocess.check_output(["sh", "-c", script, TOOLS / "toolchain", name], text=True)
    return dict(entry.split("=", 1) for entry in listed.split("\0") if entry)


def call(words: Words, directory: Path, toolkit: str = LZ4_TOOLKIT) -> str:
    return subprocess.check_output(words, cwd=directory, env=toolchain(toolkit), text=True)


def link_lines(release: Path, name: str) -> list[list[str]]:
    """For nvlink, for nvcc with one target, and for nvcc with four."""
    return [shlex.split(line) for line in (release / name).read_text().splitlines()]


class Workloads:
    def __init__(self, top: Path) -> None:
        self.top = top

    def _kept(self, name: str, make: Callable[[Path], object]) -> Path:
        done, partial = self.top / name, self.top / f"{name}.partial"
        if not done.exists():
            print(f"making {done}", file=sys.stderr)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(done)
        return done

    def release(self, libraries: int = LIBRARIES, toolkit: str = LZ4_TOOLKIT) -> Path:
        def make(directory: Path) -> None:
            call([TOOLS / "run", "make-release", directory, str(libraries)], directory, toolkit)

        return self._kept(f"release-{toolkit}-{libraries}", make)

    def nvidia_library(self, name: str) -> Path:
        return self._kept(name, lambda directory: call([TOOLS / "get-corpus", directory, name], directory)) / name

    def members(self, count: int) -> Path:
        """Device-only objects of one function each."""

        def make(directory: Path) -> None:
            (directory / "unit00000.cu").write_text("__device__ float unit00000(float x) { return x * x + 1; }\n")
            call(["nvcc", "-dc", "--no-compress", "-arch=sm_75", "unit00000.cu", "-o", "whole"], directory)
            call(["objcopy", "-j", ".nv*", "-j", "__nv*", "whole", "template"], directory)
            template = (directory / "template").read_bytes()
            for name in (f"unit{number:05}" for number in range(count)):
                (directory / f"{name}.o").write_bytes(template.replace(b"unit00000", name.encode()))

        return self._kept(f"members-{count}", make)

    def binutils(self) -> Path:
        """GNU ar loads every plugin in its bfd-plugins, which can make it 15 times slower. This copy has only GCC's."""

        def make(directory: Path) -> None:
            plugin = Path(call(["gcc", "-print-file-name=liblto_plugin.so"], directory).strip())
            (directory / "lib/bfd-plugins").mkdir(parents=True)
            (directory / "lib/bfd-plugins" / plugin.name).symlink_to(plugin)
            (directory / "bin").mkdir()
            for tool in "ar", "objcopy":
                shutil.copy(shutil.which(tool) or sys.exit(f"bench: no {tool}"), directory / "bin" / tool)

        return self._kept("binutils", make) / "bin"

    def helper(self, name: str, *options: str) -> Path:
        """Compiled each time from the C file of that name, which may have changed."""
        source = Path(__file__).with_name(f"{name}.c")
        call(["gcc", "-O2", source, *options, "-o", self.top / name], self.top)
        return self.top / name

    def installed(self, libraries: int) -> Path:
        """Shared libraries, their device archives and programs. Each 200 libraries are a copy under other names."""
        first = self._kept(f"installed-{LIBRARIES}", lambda directory: _install(self.release(), directory))

        def make(directory: Path) -> None:
            for source in first.glob("*/*"):
                contents = source.read_bytes()
                (directory / source.parent.name).mkdir(exist_ok=True)
                for digit in range(libraries // LIBRARIES):
                    copy = directory / source.parent.name / source.name.replace("Pkg0", f"Pkg{digit}")
                    copy.write_bytes(contents.replace(b"libPkg0", f"libPkg{digit}".encode()))
                    shutil.copymode(source, copy)

        return self._kept(f"installed-{libraries}", make)


def _install(release: Path, area: Path) -> None:
    """One more library has the device link of all the others, and each program loads that."""
    for directory in "lib", "bin":
        (area / directory).mkdir()
    shutil.copytree(release / "lib", area / "static")
    cuda = toolchain(LZ4_TOOLKIT)["CUDA_LIB"]
    compiler = ["g++", "-Wl,--no-as-needed,-rpath,$ORIGIN/../lib", f"-L{area}/lib", f"-L{cuda}", f"-Wl,-rpath,{cuda}"]

    def link_library(name: str, inputs: Words) -> None:
        call([*compiler, "-shared", f"-Wl,-soname,lib{name}.so", *inputs, "-lcudart", "-o", f"lib/lib{name}.so"], area)

    needs = [line.split() for line in (release / "deps.txt").read_text().splitlines()]
    for name, *dependencies in needs:
        link_library(name, [*sorted((release / "obj" / name).iterdir()), *(f"-l{each}" for each in dependencies)])
    targets = [word for word in link_lines(release, "link.txt")[2] if word.startswith("-gencode")]
    call(["nvcc", "-dlink", "-Xcompiler", "-fPIC", *targets, *sorted(area.glob("static/*")), "-o", "dlink.o"], area)
    link_library("Pkg0Link", ["dlink.o", *(f"-l{name}" for name, *_ in needs)])
    (area / "dlink.o").unlink()

    def link_program(name: str) -> None:
        source = area / f"{name}.cpp"
        source.write_text("int main() {}\n")
        call([*compiler, source, f"-l{name}", "-lPkg0Link", "-o", f"bin/run{name}"], area)
        source.unlink()

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(link_program, [name for name, *_ in needs[::LIBRARIES_FOR_A_PROGRAM]]))
