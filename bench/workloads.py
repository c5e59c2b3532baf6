"""The input files of the benchmark's jobs. Each workload is built once, and kept for later runs."""

import concurrent.futures
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from nvar_tools import common
from nvar_tools.common import TOOLS, Command, Environment

LZ4_TOOLKIT, ZSTD_TOOLKIT = "12.4", "13.2"
LIBRARIES = 200
LIBRARIES_PER_PROGRAM = 8


def toolchain(cuda: str) -> Environment:
    return common.toolchain(cuda, "peers")


def call(command: Command, directory: Path, toolkit: str = LZ4_TOOLKIT) -> str:
    return common.run_checked(command, directory, toolchain(toolkit))


def link_lines(release: Path, name: str) -> list[list[str]]:
    """Returns a release's three link commands: nvlink, nvcc with one target, and nvcc with four."""
    return [shlex.split(line) for line in (release / name).read_text().splitlines()]


class Workloads:
    """The workloads under one directory. Each method builds its workload if it is missing, and returns its path."""

    def __init__(self, top: Path) -> None:
        self.top = top

    def _cached(self, name: str, make: Callable[[Path], object]) -> Path:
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

        return self._cached(f"release-{toolkit}-{libraries}", make)

    def nvidia_library(self, name: str) -> Path:
        return self._cached(name, lambda directory: call([TOOLS / "get-corpus", directory, name], directory)) / name

    def members(self, count: int) -> Path:
        """Builds device-only objects with one function each."""

        def make(directory: Path) -> None:
            (directory / "unit00000.cu").write_text("__device__ float unit00000(float x) { return x * x + 1; }\n")
            call(["nvcc", "-dc", "--no-compress", "-arch=sm_75", "unit00000.cu", "-o", "full"], directory)
            call(["objcopy", "-j", ".nv*", "-j", "__nv*", "full", "template"], directory)
            template = (directory / "template").read_bytes()
            for name in (f"unit{number:05}" for number in range(count)):
                (directory / f"{name}.o").write_bytes(template.replace(b"unit00000", name.encode()))

        return self._cached(f"members-{count}", make)

    def binutils(self) -> Path:
        """Copies GNU ar and objcopy to a prefix that has only GCC's LTO plugin.

        GNU ar loads every plugin in its bfd-plugins directory, which can make it 15 times slower.
        """

        def make(directory: Path) -> None:
            plugin = Path(call(["gcc", "-print-file-name=liblto_plugin.so"], directory).strip())
            (directory / "lib/bfd-plugins").mkdir(parents=True)
            (directory / "lib/bfd-plugins" / plugin.name).symlink_to(plugin)
            (directory / "bin").mkdir()
            for tool in "ar", "objcopy":
                shutil.copy(shutil.which(tool) or sys.exit(f"bench: no {tool}"), directory / "bin" / tool)

        return self._cached("binutils", make) / "bin"

    def helper(self, name: str, *options: str) -> Path:
        """Compiles the C file of that name. The result is not cached, because the source may have changed."""
        source = Path(__file__).with_name(f"{name}.c")
        call(["gcc", "-O2", source, *options, "-o", self.top / name], self.top)
        return self.top / name

    def installed(self, libraries: int) -> Path:
        """Builds shared libraries, their device archives and programs. Each 200 libraries are a renamed copy of the first."""
        first = self._cached(f"installed-{LIBRARIES}", lambda directory: _install(self.release(), directory))

        def make(directory: Path) -> None:
            for source in first.glob("*/*"):
                contents = source.read_bytes()
                (directory / source.parent.name).mkdir(exist_ok=True)
                for digit in range(libraries // LIBRARIES):
                    copy = directory / source.parent.name / source.name.replace("Pkg0", f"Pkg{digit}")
                    copy.write_bytes(contents.replace(b"libPkg0", f"libPkg{digit}".encode()))
                    shutil.copymode(source, copy)

        return self._cached(f"installed-{libraries}", make)


def _install(release: Path, area: Path) -> None:
    """Links a release's objects. One extra library holds the device link of all the others, and each program loads it."""
    for directory in "lib", "bin":
        (area / directory).mkdir()
    shutil.copytree(release / "lib", area / "static")
    cuda = toolchain(LZ4_TOOLKIT)["CUDA_LIB"]
    compiler = ["g++", "-Wl,--no-as-needed,-rpath,$ORIGIN/../lib", f"-L{area}/lib", f"-L{cuda}", f"-Wl,-rpath,{cuda}"]

    def link_library(name: str, inputs: Command) -> None:
        call([*compiler, "-shared", f"-Wl,-soname,lib{name}.so", *inputs, "-lcudart", "-o", f"lib/lib{name}.so"], area)

    graph = [line.split() for line in (release / "deps.txt").read_text().splitlines()]
    for name, *dependencies in graph:
        link_library(name, [*sorted((release / "obj" / name).iterdir()), *(f"-l{each}" for each in dependencies)])
    targets = [arg for arg in link_lines(release, "link.txt")[2] if arg.startswith("-gencode")]
    call(["nvcc", "-dlink", "-Xcompiler", "-fPIC", *targets, *sorted(area.glob("static/*")), "-o", "dlink.o"], area)
    link_library("Pkg0Link", ["dlink.o", *(f"-l{name}" for name, *_ in graph)])
    (area / "dlink.o").unlink()

    def link_program(name: str) -> None:
        source = area / f"{name}.cpp"
        source.write_text("int main() {}\n")
        call([*compiler, source, f"-l{name}", "-lPkg0Link", "-o", f"bin/run{name}"], area)
        source.unlink()

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(link_program, [name for name, *_ in graph[::LIBRARIES_PER_PROGRAM]]))
