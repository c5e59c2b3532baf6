"""The benchmark's jobs. Each has commands for nvar and for a peer tool, and a check that their results agree."""

import base64
import csv
import dataclasses
import filecmp
import hashlib
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote
from typing import Any

from measure import Side
from nvar_tools import common
from nvar_tools.common import Command
from workloads import LZ4_TOOLKIT, ZSTD_TOOLKIT, Workloads, call, link_lines, toolchain

DEVICE_SECTIONS = ["-j", ".nv*", "-j", "__nv*"]
PACKAGED_LIBRARIES = 20
TREE_LIBRARIES = 400
MAX_OVERHEAD_SECONDS = 0.002
REMOVE_LINKED = "rm -f bin/* */*.a */CMakeFiles/*/cmake_device_link.o"


@dataclasses.dataclass(frozen=True)
class Job:
    """One comparison of nvar with a peer."""

    own: Side
    # The peer is the tool that nvar is measured against. For a job of growth it is nvar on a tenth of the input.
    peer: tuple[str, Side]
    inputs: Sequence[Path]
    # This compares the outputs, and is called after both sides have run.
    agrees: Callable[[], bool]
    # This is the desired ratio of the peer's time to nvar's, or for a launcher the seconds that it may add.
    target: float
    # The floor is a program that does only the work that no tool could avoid.
    floor: tuple[str, Side] | None = None


class Jobs:
    """Defines the jobs for one nvar executable. A job builds its workloads when it is created."""

    def __init__(self, nvar: Path, workloads: Workloads, output: str = "nvar") -> None:
        self.nvar, self.workloads = nvar, workloads
        self.ours, self.theirs, self.bare = (workloads.top / "output" / name for name in (output, "peer", "floor"))

    def comparisons(self) -> dict[str, Callable[[], Job]]:
        return {
            "package": self.package,
            "objcopy": self.objcopy,
            "ar": self.ar,
            "link-lz4": lambda: self.passing_link(LZ4_TOOLKIT, "nvlink", 0, 80),
            "link-zstd": lambda: self.passing_link(ZSTD_TOOLKIT, "nvlink", 0, 40),
            "link-four": lambda: self.passing_link(LZ4_TOOLKIT, "nvcc -dlink", 2, 150),
            "link-failing": self.failing_link,
            "link-failing-own": self.failing_beside_passing_link,
            "build": self.build,
            "audit": self.audit,
            "why-undefined": lambda: self.why_undefined(self.workloads.nvidia_library("nccl12.so")),
            "why-undefined-llvm": lambda: self.why_undefined(Path("/usr/lib/llvm-22/lib/libLLVM.so.1").resolve()),
            "list": self.listing,
            "symbols": self.symbols,
            "symbols-plain": lambda: self.symbols("--mangled", "--kind", "cubin"),
            "prune": self.prune,
            "prune-in-place": self.prune_in_place,
            "size": self.size,
        }

    def launches(self) -> dict[str, Callable[[], Job]]:
        return {"run-compile": lambda: self.launched("gcc", "-c", "main.c"), "run-link": lambda: self.launched("gcc", "main.o")}

    def own(self, argv: Command, directory: Path, toolkit: str = LZ4_TOOLKIT, status: int = 0) -> Side:
        return Side([[self.nvar, *argv]], directory, self.ours, toolchain(toolkit), status)

    def peer(self, argv: Command, directory: Path, toolkit: str = LZ4_TOOLKIT, status: int = 0) -> Side:
        return Side([argv], directory, self.theirs, toolchain(toolkit), status)

    def floor(self, name: str, kinds: str, targets: str, files: Sequence[Path]) -> tuple[str, Side]:
        command: Command = [self.workloads.helper("inflate", "-fopenmp", "-llz4", "-lzstd"), kinds, targets, *files]
        return name, Side([command], self.workloads.top, self.bare, toolchain(LZ4_TOOLKIT))

    def link_floor(self, own: Side, library: str = "liblz4") -> tuple[str, Side]:
        targets = re.findall(r"sm_(\d+)", " ".join(map(str, own.commands[0])))
        return self.floor(f"{library} on the targets' cubins", "c", " ".join(targets), archives(own.directory))

    def query(self, *argv: str | Path) -> Any:
        return json.loads(call([self.nvar, *argv, "--format", "json"], self.workloads.top))

    def visible_modules(self, library: Path) -> list[Any]:
        """Returns the modules that cuobjdump finds too, which excludes fatbins that are embedded as plain data."""
        return [module for module in self.query("list", library)["files"][0]["modules"] if not module["kept_as_data"]]

    def same_file(self, name: str) -> bool:
        return filecmp.cmp(self.ours / name, self.theirs / name, shallow=False)

    def package(self) -> Job:
        release, gnu = self.workloads.release(), self.workloads.binutils()
        libraries = sorted((release / "obj").iterdir())[1 : 1 + PACKAGED_LIBRARIES]
        own: list[Command] = []
        peer: list[Command] = []
        for library in libraries:
            copies = {source: self.theirs / f"{source.stem}_nv.o" for source in sorted(library.iterdir())}
            peer += [[gnu / "objcopy", *DEVICE_SECTIONS, source, copy] for source, copy in copies.items()]
            peer.append([gnu / "ar", "crs", self.theirs / f"{library.name}.a", *copies.values()])
            own.append([self.nvar, "extract", "--archive", self.ours / f"{library.name}.a", *copies])

        def agrees() -> bool:
            # Only nvar keeps .note.GNU-stack, so objcopy removes it before the comparison.
            for archive in self.ours.glob("*.a"):
                call([gnu / "objcopy", *DEVICE_SECTIONS, archive], release)
            return all(self.same_file(f"{library.name}.a") for library in libraries)

        variables = toolchain(LZ4_TOOLKIT)
        inputs = [source for library in libraries for source in library.iterdir()]
        peer_side = Side(peer, release, self.theirs, variables)
        return Job(Side(own, release, self.ours, variables), ("objcopy and ar", peer_side), inputs, agrees, 6)

    def objcopy(self) -> Job:
        release = self.workloads.release()
        source = release / "obj/Pkg00001/Pkg00001u00.o"
        own = self.own(["objcopy", *DEVICE_SECTIONS, source, self.ours / "x.o"], release)
        peer = self.peer([self.workloads.binutils() / "objcopy", *DEVICE_SECTIONS, source, self.theirs / "x.o"], release)
        return Job(own, ("objcopy", peer), [source], lambda: self.same_file("x.o"), 1)

    def ar(self) -> Job:
        directory = self.workloads.members(10_000)
        members = sorted(directory.glob("*.o"))
        names = [member.name for member in members]
        own = self.own(["ar", "crs", self.ours / "x.a", *names], directory)
        peer = self.peer(["llvm-ar-22", "crs", self.theirs / "x.a", *names], directory)
        floor = Side([[self.workloads.helper("concatenate", "-fopenmp"), *names]], directory, self.bare, own.variables)
        return Job(own, ("llvm-ar", peer), members, lambda: self.same_file("x.a"), 3, ("a copy of the members", floor))

    def link(self, release: Path, name: str, line: int, toolkit: str, statuses: tuple[int, int]) -> tuple[Side, Side]:
        *argv, output = link_lines(release, name)[line]
        own = self.own(["check", "--format", "json", "--", *argv, output], release, toolkit, statuses[0])
        return own, self.peer([*argv, self.theirs / output], release, toolkit, statuses[1])

    def passing_link(self, toolkit: str, tool: str, line: int, target: float) -> Job:
        release = self.workloads.release(toolkit=toolkit)
        own, peer = self.link(release, "link.txt", line, toolkit, (0, 0))
        floor = self.link_floor(own, "liblz4" if toolkit == LZ4_TOOLKIT else "libzstd")
        return Job(own, (tool, peer), archives(release), lambda: passes(own), target, floor)

    def failing_link(self) -> Job:
        release = self.workloads.release()
        own, peer = self.link(release, "link-fail.txt", 2, LZ4_TOOLKIT, (1, 255))

        def agrees() -> bool:
            missed = set(re.findall(r"Undefined reference to '(\w+)'", peer.text("stderr")))
            return missed == {finding["symbol"] for finding in json.loads(own.text())["findings"]} and is_fixed(own)

        return Job(own, ("nvcc -dlink", peer), archives(release), agrees, 20, self.link_floor(own))

    def failing_beside_passing_link(self) -> Job:
        release = self.workloads.release()
        own, _ = self.link(release, "link-fail.txt", 2, LZ4_TOOLKIT, (1, 255))
        passing = dataclasses.replace(self.link(release, "link.txt", 2, LZ4_TOOLKIT, (0, 0))[0], output=self.theirs)
        return Job(own, ("nvar on the passing link", passing), archives(release), lambda: is_fixed(own) and passes(passing), 1 / 1.25)

    def why_undefined(self, library: Path) -> Job:
        top = self.workloads.top
        own, peer = self.own(["why-undefined", library, "--format", "json"], top), self.peer(["ldd", "-r", library], top)

        def agrees() -> bool:
            return passes(own) and not re.search("undefined symbol|not found", peer.text() + peer.text("stderr"))

        return Job(own, ("ldd -r", peer), [library], agrees, 1)

    def inspection(self, ours: Command, theirs: Command, name: str = "cusparse12.a") -> tuple[Side, Side, Path]:
        library, top = self.workloads.nvidia_library(name), self.workloads.top
        return self.own([*ours, library], top), self.peer([*theirs, library], top, ZSTD_TOOLKIT), library

    def listing(self) -> Job:
        own, peer, library = self.inspection(["list"], ["cuobjdump", "-lelf"])

        def agrees() -> bool:
            cubins = re.findall(r"\.(sm_\w+)\.cubin$", peer.text(), re.M)
            images = [image for module in self.visible_modules(library) for image in module["images"]]
            return bool(cubins) and cubins == [image["target"] for image in images if image["kind"] == "cubin"]

        floor = self.floor("a walk of the headers", "", "all", [library])
        return Job(own, ("cuobjdump -lelf", peer), [library], agrees, 100, floor)

    def symbols(self, *options: str) -> Job:
        own, peer, library = self.inspection(["symbols", *options], ["cuobjdump", "-symbols"])

        def agrees() -> bool:
            theirs = Counter(re.findall(r"^STT_(?!SECTION)\S+ +\w+ +\S+ +(?:U +)?(\S+)$", peer.text(), re.M))
            seen = {module["number"] for module in self.visible_modules(library)}
            images = [each for each in self.query("symbols", "--kind", "cubin", library)["images"] if each["module"] in seen]
            return bool(theirs) and theirs == Counter(each["symbol"] for image in images for each in image["symbols"])

        images, kinds = ("cubins", "c") if "cubin" in options else ("images", "cp")
        floor = self.floor(f"liblz4 on all {images}", kinds, "all", [library])
        return Job(own, ("cuobjdump -symbols", peer), [library], agrees, 7, floor)

    def prune(self) -> Job:
        own, peer, library = self.inspection(
            ["prune", "--arch", "sm_80", "--allow-empty", "-o", self.ours / "x.a"],
            ["nvprune", "-arch", "sm_80", "-o", self.theirs / "x.a"],
        )

        def agrees() -> bool:
            return sm_80_cubins(self.ours / "x.a") == sm_80_cubins(self.theirs / "x.a") != []

        copy = ["dd", "bs=1M", "status=none", f"if={self.ours}/x.a", f"of={self.bare}/x.a"]
        floor = Side([copy], own.directory, self.bare, own.variables)
        return Job(own, ("nvprune", peer), [library], agrees, 20, ("a copy of the result", floor))

    def size(self) -> Job:
        own, peer, library = self.inspection(["size"], ["cubloaty"], "nccl12.so")

        def agrees() -> bool:
            theirs = json.loads(call(["cubloaty", "--format", "json", library], own.directory))["architectures"]
            rows = self.query("size", "--by", "target", library)["breakdowns"][0]["rows"]
            ours = {row["name"]: (row["count"], row["size"]) for row in rows if "rest" not in row}
            return ours == {target: (each["images"], each["size"]) for target, each in theirs.items()}

        floor = self.floor("liblz4 on all images", "cp", "all", [library])
        return Job(own, ("cubloaty", peer), [library], agrees, 10, floor)

    def build(self) -> Job:
        tree = self.workloads.build_tree(TREE_LIBRARIES)
        own = dataclasses.replace(self.own(["check", "--build", ".", "--format", "json"], tree), preparation=REMOVE_LINKED)
        peer = dataclasses.replace(self.peer(["ninja", f"-j{os.cpu_count()}"], tree), preparation=REMOVE_LINKED)

        def agrees() -> bool:
            checked = json.loads(own.text())["checked"]
            real = [len(re.findall(rf"Linking .*{output}$", peer.text(), re.M)) for output in ("device_link.o", r"bin/\w+")]
            return passes(own) and real == [checked["device_links"], checked["host_links"]] == [TREE_LIBRARIES] * 2

        objects = list(tree.glob("*/CMakeFiles/*/*.cu.o"))
        return Job(own, ("the links, by Ninja", peer), objects, agrees, 50, self.floor("liblz4 on the objects' cubins", "c", "80", objects))

    def audit(self) -> Job:
        environment = self.workloads.pytorch()
        libraries = shared_libraries(environment)
        own = self.own(["audit", "--gpu", "sm_80", "--format", "json", "."], environment)
        # cuobjdump fails on a library without GPU code, which `find` ignores.
        each = ["find", ".", "-type", "f", "-name", "*.so*", "-print", "-exec", "cuobjdump", "-lelf", "{}", ";"]
        peer = self.peer(each, environment, ZSTD_TOOLKIT)

        def agrees() -> bool:
            """Checks that a package has machine code for the GPU if cuobjdump lists a cubin for it in a file of its RECORD."""
            with_cubin = re.findall(r"^\./(.*)\n(?:ELF file.*\n)*?ELF file.*\.sm_80\.cubin$", peer.text(), re.M)
            theirs = {name for name, files in records(environment).items() if files.keys() & with_cubin}
            ours = {each["name"] for each in json.loads(own.text())["packages"] if each["gpus"][0]["code"] == "native"}
            return passes(own) and bool(theirs) and theirs <= ours

        floor = self.floor("liblz4 and libzstd on the GPU's cubins", "c", "80", libraries)
        return Job(own, ("cuobjdump -lelf", peer), libraries, agrees, 100, floor)

    def prune_in_place(self) -> Job:
        environment, copy = self.workloads.pytorch(), self.workloads.top / "output/environment"
        own = self.own(["prune", "--arch", "sm_80", "--in-place", copy], environment)
        own = dataclasses.replace(own, preparation=f"rm -rf {quote(str(copy))} && cp -a . {quote(str(copy))} && sync")
        peer = dataclasses.replace(self.peer(["cp", "-a", ".", self.theirs], environment), preparation="sync")

        def agrees() -> bool:
            """Checks the hashes in RECORD, and that every library has kept its cubins for the GPU."""
            libraries = [str(library.relative_to(environment)) for library in shared_libraries(environment)]
            hashes = {name: recorded for files in records(copy).values() for name, recorded in files.items()}
            changed = [name for name in libraries if not filecmp.cmp(environment / name, copy / name, shallow=False)]
            return bool(changed) and all(
                hashes[name] == record_hash(copy / name) and sm_80_cubins(copy / name) == sm_80_cubins(environment / name)
                for name in changed
            )

        # Each new file must be written, and RECORD needs its hash. The floor runs after nvar, and finds the files by their time.
        new = f"find {quote(str(copy))} -type f -newer {quote(str(environment))}.done -print0"
        each = quote('cp --backup=numbered "$1" "$0" && openssl dgst -sha256 "$1"')
        script = f"{new} | xargs -0 -n1 -P{os.cpu_count()} sh -c {each} {quote(str(self.bare))}"
        floor = Side([["sh", "-c", script]], environment, self.bare, own.variables, preparation="sync")
        return Job(own, ("cp -a", peer), [], agrees, 6, ("a copy and the SHA-256 of the new files", floor))

    def launched(self, *argv: str) -> Job:
        directory = self.workloads.small_program()
        own = self.own(["run", "--", *argv, "-o", self.ours / "x"], directory)
        peer = self.peer([*argv, "-o", self.theirs / "x"], directory)
        return Job(own, (" ".join(argv), peer), [], lambda: self.same_file("x"), MAX_OVERHEAD_SECONDS)


def archives(release: Path) -> list[Path]:
    return [release / "main.o", *(release / "lib").iterdir()]


def passes(side: Side) -> bool:
    report = json.loads(side.text())
    return bool(report["verdict"] == "pass" and not report["findings"])


def is_fixed(side: Side) -> bool:
    """Checks that the corrected command has the same libraries as the passing link, however it spells the base library."""
    fixed = json.loads(side.text())["findings"][0]["fixes"][0]["command"]
    libraries = [re.findall(r"Pkg\d+_nv", " ".join(line)) for line in (fixed, link_lines(side.directory, "link.txt")[2])]
    return sorted(libraries[0]) == sorted(libraries[1])


def shared_libraries(environment: Path) -> list[Path]:
    return [path for path in environment.rglob("*.so*") if path.is_file() and not path.is_symlink()]


def records(environment: Path) -> dict[str, dict[str, str]]:
    """Returns the files of each installed package, with their hashes."""
    return {
        record.parent.name.split("-")[0].replace("_", "-"): {row[0]: row[1] for row in csv.reader(record.read_text().splitlines())}
        for record in environment.glob("*.dist-info/RECORD")
    }


def record_hash(path: Path) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).decode().rstrip("=")


def sm_80_cubins(library: Path) -> list[bytes]:
    """Returns the digests of the cubins for sm_80 that cuobjdump extracts."""
    with tempfile.TemporaryDirectory() as directory:
        common.run(["cuobjdump", "-arch", "sm_80", "-xelf", "all", library], directory, toolchain(ZSTD_TOOLKIT))
        return sorted(hashlib.sha256(path.read_bytes()).digest() for path in Path(directory).glob("*.sm_80.cubin"))
