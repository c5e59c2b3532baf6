"""The input files of the benchmark's jobs. Each workload is built once, and kept for later runs."""

import concurrent.futures
import functools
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
PYTORCH = "torch==2.11.0"

# These names are as long as those that replace them in the compiled templates, such as "unit00042".
SELF, NEXT = "selfxxxxx", "nextxxxxx"
UNIT_SOURCE = """__device__ float {next}(float);
__device__ float {self}(float x) {{ return {call} * x + 1; }}
__global__ void run_{self}(float* p) {{ *p = {self}(*p); }}
void launch_{self}(float* p) {{ run_{self}<<<1, 1>>>(p); }}
"""
# This launcher stands in for nvcc. It copies the object that was made for a source, so that a tree is ready in seconds.
COPY_OBJECT = """#!/bin/sh
while [ "$1" != -o ]; do [ "$1" = -MF ] && depfile=$2; shift; done
cp "$(dirname "$0")/objects/$(basename "$2" .cu.o).o" "$2" && echo "$2:" >"$depfile"
"""
CMAKE_START = """cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80-real)
project(bench CXX CUDA)
set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_SOURCE_DIR}/copy-object)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_library(main OBJECT main.cpp)
"""


# A library of a CMake project is its objects by name, and the libraries that it links.
Target = tuple[dict[str, bytes], list[str]]


@functools.cache
def toolchain(cuda: str) -> Environment:
    return common.toolchain(cuda, "peers", "cmake")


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
        # A build tree holds its own absolute path, so a workload is made in place, and a marker shows that it is complete.
        directory, marker = self.top / name, self.top / f"{name}.done"
        if not marker.exists():
            print(f"making {directory}", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            make(directory)
            marker.touch()
        return directory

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

    def pytorch(self) -> Path:
        def make(directory: Path) -> None:
            call([sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", directory, PYTORCH], directory)

        return self._cached("pytorch", make)

    def small_program(self) -> Path:
        def make(directory: Path) -> None:
            (directory / "main.c").write_text("int main(void) { return 0; }\n")
            call(["gcc", "-c", "main.c"], directory)

        return self._cached("small-program", make)

    def unit(self, number: int, callee: int | None) -> bytes:
        """Returns an object with a kernel and a device function, which calls the function of another unit if given one."""

        def make(directory: Path) -> None:
            for kind, expression in ("leaf", "x"), ("caller", f"{NEXT}(x)"):
                (directory / f"{SELF}.cu").write_text(UNIT_SOURCE.format(self=SELF, next=NEXT, call=expression))
                call(["nvcc", "-dc", "--no-compress", "-gencode=arch=compute_80,code=sm_80", f"{SELF}.cu", "-o", kind], directory)

        template = (self._cached("units", make) / ("leaf" if callee is None else "caller")).read_bytes()
        return template.replace(SELF.encode(), b"unit%05d" % number).replace(NEXT.encode(), b"unit%05d" % (callee or 0))

    def chain(self, libraries: int) -> Path:
        """Builds `main.o` and a chain of archives that each call the next, each in a directory of its own below `lib`."""

        def make(directory: Path) -> None:
            (directory / "main.o").write_bytes(self.unit(0, 1))
            for number in range(1, libraries + 1):
                name = f"unit{number:05}"
                (own := directory / "lib" / name).mkdir(parents=True)
                (own / f"{name}.o").write_bytes(self.unit(number, number + 1 if number < libraries else None))
                common.run_checked([self.binutils() / "ar", "crs", f"lib{name}.a", f"{name}.o"], own)
                (own / f"{name}.o").unlink()

        return self._cached(f"chain-{libraries}", make)

    def packages(self, count: int) -> Path:
        """Builds directories that each have one small shared library."""

        def make(directory: Path) -> None:
            call(["gcc", "-shared", "-fPIC", self.small_program() / "main.c", "-o", "template"], directory)
            for number in range(count):
                (own := directory / f"package{number}/lib").mkdir(parents=True)
                shutil.copy(directory / "template", own / f"libpackage{number}.so")
            (directory / "template").unlink()

        return self._cached(f"packages-{count}", make)

    def build_tree(self, libraries: int) -> Path:
        """Configures a CMake project of layered static libraries, each with a test program, and compiles its objects."""

        def make(directory: Path) -> None:
            release = directory / "release"
            call([TOOLS / "run", "make-release", release, str(libraries), "--tiny", "--arch", "80"], directory)
            targets = {}
            for name, *dependencies in (line.split() for line in (release / "deps.txt").read_text().splitlines()):
                objects = {path.stem: path.read_bytes() for path in sorted((release / "obj" / name).iterdir())}
                targets[name] = objects, dependencies
            shutil.rmtree(release)
            _configure(directory, targets, list(targets), self.binutils())

        return self._cached(f"tree-{libraries}", make) / "build"

    def failing_tree(self, programs: int) -> Path:
        """Works as `build_tree` does. The library of each program calls a second library, and forgets to link it."""

        def make(directory: Path) -> None:
            targets: dict[str, Target] = {}
            for number in range(programs):
                for name, own, callee in ("User", 2 * number, 2 * number + 1), ("Base", 2 * number + 1, None):
                    targets[f"{name}{number}"] = {f"unit{own:05}": self.unit(own, callee)}, []
            _configure(directory, targets, [f"User{number}" for number in range(programs)], self.binutils())

        return self._cached(f"failing-tree-{programs}", make) / "build"

    def binutils(self) -> Path:
        """Copies GNU ar, ranlib and objcopy to a prefix that has only GCC's LTO plugin.

        GNU ar loads every plugin in its bfd-plugins directory, which can make it 15 times slower.
        """

        def make(directory: Path) -> None:
            plugin = Path(call(["gcc", "-print-file-name=liblto_plugin.so"], directory).strip())
            (directory / "lib/bfd-plugins").mkdir(parents=True)
            (directory / "lib/bfd-plugins" / plugin.name).symlink_to(plugin)
            (directory / "bin").mkdir()
            for tool in "ar", "objcopy", "ranlib":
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


def _configure(source: Path, libraries: dict[str, Target], tested: list[str], binutils: Path) -> None:
    """Writes a project with a directory for each library, and leaves a build tree with nothing but its objects."""
    (source / "objects").mkdir()
    (source / "main.cpp").write_text("int main() {}\n")
    (source / "copy-object").write_text(COPY_OBJECT)
    (source / "copy-object").chmod(0o755)
    for name, (objects, dependencies) in libraries.items():
        (source / name).mkdir()
        for stem, contents in objects.items():
            (source / name / f"{stem}.cu").touch()
            (source / "objects" / f"{stem}.o").write_bytes(contents)
        lines = [f"add_library({name} STATIC {' '.join(f'{stem}.cu' for stem in objects)})"]
        lines.append(f"target_link_libraries({name} PUBLIC {' '.join(dependencies)})")
        if name in tested:
            lines += [f"add_executable(test{name} $<TARGET_OBJECTS:main>)", f"target_link_libraries(test{name} PRIVATE {name})"]
        (source / name / "CMakeLists.txt").write_text("\n".join(lines) + "\n")
    (source / "CMakeLists.txt").write_text(CMAKE_START + "".join(f"add_subdirectory({name})\n" for name in libraries))
    call(["cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_AR={binutils}/ar", f"-DCMAKE_RANLIB={binutils}/ranlib"], source)
    call([common.ROOT / "cmake/compile-objects", "build"], source)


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
