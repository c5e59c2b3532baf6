"""Checks the `rebuild` list of `nvar audit` on random SCRAM areas, which are built with the link lines that CMS uses.

Each layout has a full release, a patch release and a developer area. The last two check out random packages, and edit
some. Building exactly the listed packages in the developer area must make every library and plugin load and register
all its kernels, and leaving out any one of them must not. A mock of the CUDA runtime sees the registrations.
"""

import hashlib
import json
import os
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from . import common
from .common import Result

ARCH = "el8_amd64_gcc12"
MICROARCHITECTURE = "scram_x86-64-v3"
CUDA_FLAGS = ["-gencode", "arch=compute_80,code=sm_80", "--cudart", "shared", "--compiler-options", "-fPIC"]
# The GCC of CMS does not pass --as-needed, and Debian's does.
HOST_LINK = ["c++", "-flto=auto", "-fuse-ld=bfd", "-Wl,--no-as-needed", "-shared", "-Wl,-E", "-Wl,-z,defs"]
AGREES = ["has nothing to rebuild", "has a list that is complete and minimal"]


@dataclass(frozen=True)
class Product:
    """A library or a plugin. `sources` are the stems of its CUDA files, and `uses` the numbers of packages."""

    name: str
    sources: tuple[str, ...]
    uses: tuple[int, ...]
    factor: int = 2
    has_new_first_definition: bool = False


@dataclass(frozen=True)
class Package:
    """Every package has a library. Its number is above those of the packages that the library uses."""

    number: int
    library: Product
    plugin: Product | None

    @property
    def name(self) -> str:
        return f"Reco/Step{self.number}"


Packages = dict[int, Package]


def random_release(rng: random.Random) -> Packages:
    def product(name: str, choices: range, has_cuda: bool) -> Product:
        # A product without a device link of its own cannot use two libraries whose device links overlap.
        count = rng.choice([0, 1, 1, 2, 3] if has_cuda else [0, 1, 1])
        sources = ("kernels", "more")[:rng.choice([1, 1, 2])] if has_cuda else ()
        return Product(name, sources, tuple(rng.sample(choices, min(count, len(choices)))))

    size = rng.randint(4, 8)
    packages = {}
    for number in range(size):
        # Many of CMSSW's plugins are not named after their package.
        name = rng.choice([f"RecoStep{number}Plugins", f"Modules{number}"])
        plugin = product(name, range(size), rng.random() < 0.7) if rng.random() < 0.6 else None
        packages[number] = Package(number, product(f"RecoStep{number}", range(number), rng.random() < 0.8), plugin)
    return packages


def edited(package: Package, rng: random.Random) -> Package:
    library = package.library
    edits = [library, library, replace(library, factor=library.factor + 1), replace(library, has_new_first_definition=True)]
    edits.append(replace(library, sources=(*library.sources, f"added{len(library.sources)}")))
    if library.sources:
        edits.append(replace(library, sources=(library.sources[0] + "_renamed", *library.sources[1:])))
    if package.number and (library.sources or not library.uses):
        edits.append(replace(library, uses=tuple({*library.uses, rng.randrange(package.number)})))
    return Package(package.number, rng.choice(edits), package.plugin if rng.random() < 0.85 else None)


def cached(key: object, name: str, make: Callable[[Path], None]) -> Path:
    """Returns the file `name` of the cache entry for `key`. `make` writes it into a directory that no other entry has."""
    entry = common.CACHE / "scram" / hashlib.sha256(repr((key, name, CUDA_FLAGS)).encode()).hexdigest()[:24]
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(dir=entry.parent))
        make(work)
        try:
            work.rename(entry)
        except OSError:
            shutil.rmtree(work)  # Another thread has made the same entry.
    return entry / name


def build_tool(command: common.Command, directory: Path) -> None:
    common.run_checked(command, directory, common.toolchain("12.4"))


def helper(name: str, *flags: str) -> Path:
    source = common.TESTDATA / "launches" / name
    return cached(source.read_text(), source.stem, lambda work: build_tool(["c++", *flags, source, "-o", source.stem], work))


@dataclass
class Area:
    """A built area. `packages` holds those of the later areas too, and `path` is the areas in search order."""

    packages: Packages
    path: list[Path]
    archives: dict[int, list[Path]]


class Builder:
    """Builds packages in a new area on top of a later one. It starts empty, or as a copy of the area `start`."""

    def __init__(self, nvar: str, root: Path, later: Area, has_microarchitecture: bool, start: Area | None = None) -> None:
        self.nvar, self.root, self.later = nvar, root, later
        self.area = Area(dict((start or later).packages), [root, *later.path], dict((start or later).archives))
        if start:
            shutil.copytree(start.path[0], root)
        self.libraries = [root / "lib" / ARCH, *[root / "lib" / ARCH / MICROARCHITECTURE] * has_microarchitecture]

    def build(self, own: Packages) -> Area:
        for directory in [*self.libraries, self.root / "static" / ARCH]:
            directory.mkdir(parents=True, exist_ok=True)
        self.area.packages |= own
        for _, package in sorted(own.items()):
            self.link(package, package.library, "src")
        for package in own.values():
            if package.plugin:
                self.link(package, package.plugin, "plugins")
        old = [self.later.packages[number].plugin for number in own if number in self.later.packages]
        lines = [f"plugin-poisoned-{plugin.name}.so Producer CMS%EDM%Framework%Module\n" for plugin in old if plugin]
        with (self.libraries[0] / ".poisonededmplugincache").open("a") as poisoned:
            poisoned.writelines(lines)
        return self.area

    def used_by(self, product: Product) -> list[int]:
        """Returns the packages that a product uses directly or indirectly, with users first."""
        indirect = (number for used in product.uses for number in self.used_by(self.area.packages[used].library))
        return sorted({*product.uses, *indirect}, reverse=True)

    def compile(self, product: Product, stem: str, sources: Path) -> Path:
        """Compiles a file in the cache. Its path there differs between areas, and so does its module id."""
        callees = [f"value_{self.area.packages[used].library.name}" for used in product.uses if self.area.archives[used]][:1]
        lines = [f"__device__ int first_{product.name}_{stem}() {{ return 0; }}"] * product.has_new_first_definition
        lines += [f"__device__ float {callee}(float);" for callee in callees]
        if stem == product.sources[0]:
            lines.append(f"__device__ float value_{product.name}(float x) {{ return {product.factor} * x; }}")
        lines.append(f'extern "C" __global__ void {product.name}_{stem}(float *p) {{ *p = {"".join(callees)}(*p); }}')
        text = "\n".join(lines) + "\n"
        (sources / f"{stem}.cu").write_text(text)

        def make(work: Path) -> None:
            (work / f"{stem}.cu").write_text(text)
            build_tool(["nvcc", "-x", "cu", "-dc", *CUDA_FLAGS, f"{stem}.cu", "-o", f"{stem}.cu.o"], work)
            build_tool([self.nvar, "objcopy", "-j", ".nv*", "-j", "__nv*", f"{stem}.cu.o", f"{stem}.cu_nv.o"], work)

        return cached((self.root.name, text), f"{stem}.cu.o", make)

    def link(self, package: Package, product: Product, directory: str) -> None:
        sources, used, is_library = self.root / "src" / package.name / directory, self.used_by(product), directory == "src"
        sources.mkdir(parents=True, exist_ok=True)
        uses = "".join(f'<use name="{self.area.packages[number].name}"/>\n' for number in product.uses)
        declared = uses if is_library else f'<library name="{product.name}" file="*.cu">\n{uses}</library>\n'
        ((sources.parent if is_library else sources) / "BuildFile.xml").write_text(declared)

        objects = [self.compile(product, stem, sources) for stem in product.sources]
        search = [f"-L{root / kind / ARCH}" for kind in ("lib", "static") for root in self.area.path]
        archives = [f"-lRecoStep{number}_nv" for number in used if self.area.archives[number]]
        if is_library:
            self.area.archives[package.number] = members = [path.with_name(path.stem + "_nv.o") for path in objects]
            if members:
                (self.root / "static" / ARCH / f"lib{product.name}_nv.a").unlink(missing_ok=True)
                build_tool([self.nvar, "ar", "crs", f"static/{ARCH}/lib{product.name}_nv.a", *members], self.root)
        if objects:
            command: common.Command = ["nvcc", "-dlink", *search, *archives, "-lcudadevrt", *CUDA_FLAGS, *objects, "-o", "cudadlink.o"]
            key = (objects, [self.area.archives[number] for number in used])
            objects.append(cached(key, "cudadlink.o", lambda work: build_tool(command, work)))
        else:
            command = ["c++", "-flto", "-fPIC", "-c", "-xc++", os.devnull, "-o", "host.cc.o"]
            objects.append(cached("host", "host.cc.o", lambda work: build_tool(command, work)))
        # Only the host link of a library takes the device archives too.
        libraries = [*archives * is_library, *(f"-lRecoStep{number}" for number in used), "-lcudart", "-lcudadevrt"]
        output = self.libraries[0] / f"{'lib' if is_library else 'plugin'}{product.name}.so"
        build_tool([*HOST_LINK, *objects, "-o", output, *search, *libraries], self.root)
        for copies in self.libraries[1:]:
            shutil.copy(output, copies)


def failures(area: Area) -> Iterator[str]:
    """Opens each library and plugin in a process of its own, with and without the copies for a micro-architecture."""
    toolkit, probe, opener = common.toolchain("12.4"), helper("probe.cc", "-shared", "-fPIC"), helper("open.cc")
    files = {f"lib{each.library.name}.so": each.library for each in area.packages.values()}
    files |= {f"plugin{each.plugin.name}.so": each.plugin for each in area.packages.values() if each.plugin}
    kernels = [f"{product.name}_{stem}" for product in files.values() for stem in product.sources]
    for subdirectories in ([""], [MICROARCHITECTURE, ""]):
        path = [*(str(root / "lib" / ARCH / name) for root in area.path for name in subdirectories), toolkit["CUDA_LIB"]]
        for name in files:
            done = common.run([opener, name, *kernels], environment={"LD_LIBRARY_PATH": ":".join(path), "LD_PRELOAD": str(probe)})
            if done.returncode:
                yield f"{name}: {done.stdout.strip()}"


def audit(nvar: str, area: Area) -> common.Report:
    # Two plugins over one CUDA library conflict however they are built.
    report: common.Report = json.loads(common.run([nvar, "audit", *area.path, "--allow", "plugin-conflict", "--format", "json"]).stdout)
    return report


def compare(nvar: str, seed: int, top: Path) -> Result:
    rng = random.Random(seed)
    has_copies = [rng.random() < 0.5 for _ in range(3)]

    def check_out(later: Area, most: int) -> Packages:
        return {number: edited(later.packages[number], rng) for number in rng.sample(sorted(later.packages), rng.randint(1, most))}

    full = Builder(nvar, top / "full", Area({}, [], {}), has_copies[0]).build(random_release(rng))
    if problem := next(failures(full), None):
        return "is not generated correctly", problem
    patch = Builder(nvar, top / "patch", full, has_copies[1]).build(check_out(full, 2) if rng.random() < 0.7 else {})
    developer = Builder(nvar, top / "dev", patch, has_copies[2]).build(check_out(patch, 3))

    def rebuilt(name: str, names: list[str]) -> Area:
        packages = {number: each for number, each in developer.packages.items() if each.name in names}
        return Builder(nvar, top / name / "dev", patch, has_copies[2], developer).build(packages)

    report = audit(nvar, developer)
    listed, problem = report["rebuild"], next(failures(developer), None)
    if (report["verdict"] == "fail") != bool(problem) or bool(listed) != bool(problem):
        return "has a wrong verdict", f"{report['verdict']} with {listed}, and the loads give: {problem}"
    if other := {error["code"] for error in common.errors_of(report)} - {"stale-device-link"}:
        return "has another cause", " ".join(sorted(other))
    if not listed:
        return AGREES[0], ""
    area = rebuilt("fixed", listed)
    if problem := next(failures(area), None):
        return "has an incomplete list", f"after {listed}: {problem}"
    if (report := audit(nvar, area))["verdict"] != "pass" or report["rebuild"]:
        return "still fails the audit", f"after {listed}: {report['rebuild']}"
    for position, dropped in enumerate(listed):
        if not any(failures(rebuilt(f"without-{position}", [name for name in listed if name != dropped]))):
            return "has a needless package", f"{dropped} of {listed}"
    return AGREES[1], ""


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("--seed", type=int, default=1, help="the seed of the first layout (default: 1)")
    cli.add_argument("--count", type=int, default=10)
    cli.add_argument("--keep", type=Path, metavar="DIR", help="build the layouts here, and leave them")
    common.add_nvar_option(cli)
    args = cli.parse_args()
    nvar, outcomes = common.find_nvar(args.nvar), Counter[str]()
    common.toolchain("12.4")

    def check(seed: int) -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            return compare(nvar, seed, (args.keep or Path(scratch)).absolute() / f"seed-{seed}")

    seeds = range(args.seed, args.seed + args.count)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for seed, (outcome, detail) in zip(seeds, pool.map(check, seeds), strict=True):
            outcomes[outcome] += 1
            if outcome not in AGREES:
                print(f"seed {seed} {outcome}: {detail}", flush=True)
    common.print_totals(outcomes, "layouts")
    return int(any(outcome not in AGREES for outcome in outcomes))
