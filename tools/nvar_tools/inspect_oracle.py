"""Compares `nvar list`, `symbols`, `size`, `unpack` and `pack` with cuobjdump, image by image.

cuobjdump must be in PATH. It does not find the fatbins that are embedded as plain data, so those are only counted.
"""

import filecmp
import hashlib
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from . import common

# A record describes one symbol or one kernel, in a form that can be derived from the output of both tools.
Record = tuple[Any, ...]
# A cubin is its target, its symbols and its kernels.
Cubin = tuple[str, list[Record], list[Record]]
COMPARISONS: dict[str, Callable[[Cubin], list[Record]]] = {
    "symbols": lambda cubin: [symbol[:4] for symbol in cubin[1]],
    "kernels' resources": lambda cubin: cubin[2],
    "cubins with all of those": lambda cubin: [(frozenset(each[:4] for each in cubin[1]), frozenset(cubin[2]))],
}
SPACES = {"STO_GLOBAL": "global", "STO_CONSTANT": "constant", "STO_SHARED": "shared"}


def normalise_target(target: str) -> str:
    """Spells a target as cuobjdump does: it calls PTX sm_NN too, and does not always show the suffix f."""
    return target.replace("compute_", "sm_").removesuffix("f")


def their_symbol(line: str) -> Record | None:
    kind, binding, other, *rest = line.split()
    is_defined = rest[:1] != ["U"]
    name = " ".join(rest if is_defined else rest[1:])
    if not name or kind == "STT_SECTION":
        return None
    own = "variable" if kind != "STT_FUNC" else "kernel" if other == "STO_ENTRY" else "function"
    space = SPACES.get(other) if kind == "STT_CUDA_OBJECT" else None
    return (name, own, binding.removeprefix("STB_").lower(), is_defined, space)


def their_kernel(name: str, figures: str) -> Record:
    values = dict(field.split(":") for field in figures.split())
    banks = sorted((key[9:-1], int(value)) for key, value in values.items() if key.startswith("CONSTANT["))
    stack = None if values["STACK"] == "UNKNOWN" else int(values["STACK"])
    return (name, int(values["REG"]), stack, int(values["SHARED"]), int(values["LOCAL"]), tuple(banks))


def their_cubins(file: Path) -> Iterator[Cubin]:
    for block in common.run_checked(["cuobjdump", "-all", "-symbols", "-res-usage", file]).split("\nFatbin ")[1:]:
        if block.startswith("elf code"):
            symbols = [record for line in re.findall(r"^STT_.*", block, re.M) if (record := their_symbol(line))]
            kernels = {symbol[0] for symbol in symbols if symbol[1] == "kernel"}
            usage = re.findall(r"^ Function (.*):\n +(REG.*)", block, re.M)
            target = re.findall(r"^arch = (\S+)", block, re.M)[0]
            yield normalise_target(target), symbols, [their_kernel(*each) for each in usage if each[0] in kernels]


def our_cubin(image: dict[str, Any]) -> Cubin:
    symbols = [(s["symbol"], s["type"], s["binding"], s["defined"], s.get("space")) for s in image["symbols"]]
    kernels = [
        (s["symbol"], s["registers"], s["stack"], s["shared"], s["local"], tuple(sorted(s["constant_banks"].items())))
        for s in image["symbols"]
        if s["type"] == "kernel" and s["defined"]
    ]
    return normalise_target(image["target"]), symbols, kernels


def digests(files: Iterable[Path]) -> list[str]:
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


class Comparison:
    """The comparisons on one file. `visible` holds the numbers of the modules that cuobjdump can find."""

    def __init__(self, nvar: str, file: Path) -> None:
        self.nvar, self.file = nvar, file
        self.agrees = True
        self.modules = self.query("list")["files"][0]["modules"]
        self.visible = {module["number"] for module in self.modules if not module["kept_as_data"]}

    def query(self, *argv: str) -> Any:
        return json.loads(common.run_checked([self.nvar, *argv, self.file, "--format", "json"]))

    def same(self, what: str, theirs: Iterable[object], ours: Iterable[object]) -> None:
        """Compares two multisets, and prints how many items match and the first few that do not."""
        wanted, got = Counter(theirs), Counter(ours)
        print(f"  {what}: {(wanted & got).total()} of {wanted.total()}")
        for label, extra in ("missing", wanted - got), ("extra", got - wanted):
            for item in list(extra)[:3]:
                self.agrees = False
                print(f"    {label}: {str(item)[:400]}")

    def compare_list(self) -> None:
        images = [(module, image) for module in self.modules for image in module["images"]]
        ours = [
            (module["member"], image["kind"], normalise_target(image["target"]), image["compression"] != "none")
            for module, image in images
            if module["number"] in self.visible
        ]
        theirs, member = [], None
        for block in re.split(r"^(?=Fatbin |member )", common.run_checked(["cuobjdump", "-all", self.file]), flags=re.M):
            if block.startswith("member "):
                member = block.splitlines()[0].removeprefix(f"member {self.file}:").removesuffix(":")
            elif block.startswith("Fatbin "):
                kind = {"elf": "cubin", "nvvm": "lto"}.get(block.split()[1], block.split()[1])
                target = re.findall(r"^arch = (\S+)", block, re.M)[0]
                is_compressed = "\ncompressed\n" in block
                theirs.append((member, kind, normalise_target(target), is_compressed))
        ours = [(member, kind, target.replace("lto_", "sm_"), packed) for member, kind, target, packed in ours]
        self.same("images listed", theirs, ours)
        print(f"  images in data: {len(images) - len(ours)}")

    def compare_symbols(self) -> None:
        images = [image for image in self.query("symbols", "--kind", "cubin")["images"] if image["module"] in self.visible]
        theirs, ours = list(their_cubins(self.file)), [our_cubin(image) for image in images]
        for what, records_of in COMPARISONS.items():
            self.same(what, *([(cubin[0], *each) for cubin in side for each in records_of(cubin)] for side in (theirs, ours)))
        # cuobjdump shows a variable's memory space only in relocatable code.
        spaces = [{(cubin[0], each[0], each[4]) for cubin in side for each in cubin[1]} for side in (theirs, ours)]
        named = {each for each in spaces[0] if each[2]}
        self.same("memory spaces", named, named & spaces[1])

    def compare_unpack(self, scratch: Path) -> None:
        common.run_checked([self.nvar, "unpack", self.file, "-o", scratch / "ours"])
        modules = json.loads((scratch / "ours/manifest.json").read_text())["modules"]
        images = [image for module in modules if module["number"] in self.visible for image in module["images"]]
        for kind, option in ("cubin", "-xelf"), ("ptx", "-xptx"):
            (scratch / kind).mkdir()
            common.run_checked(["cuobjdump", "-all", option, "all", self.file], scratch / kind)
            theirs = digests((scratch / kind).iterdir())
            ours = digests(scratch / "ours" / image["file"] for image in images if image["kind"] == kind)
            self.same(f"{kind} files with the same bytes", theirs, ours)
        common.run_checked([self.nvar, "pack", scratch / "ours", "-o", scratch / "packed"])
        self.same("round trip", [True], [filecmp.cmp(self.file, scratch / "packed", shallow=False)])

    def compare_size(self) -> None:
        sums = [sum(row["stored_size"] for row in each["rows"]) for each in self.query("size")["breakdowns"]]
        self.same("breakdowns that add up", [self.file.stat().st_size] * 6, sums)


def main() -> int:
    parser = common.argument_parser(__doc__)
    common.add_nvar_option(parser, "nvar")
    parser.add_argument("files", nargs="+", type=Path)
    args = parser.parse_args()
    failures = 0
    for file in args.files:
        print(file, flush=True)
        comparison = Comparison(common.find_nvar(args.nvar), file.resolve())
        comparison.compare_list()
        comparison.compare_symbols()
        comparison.compare_size()
        with tempfile.TemporaryDirectory() as scratch:
            comparison.compare_unpack(Path(scratch))
        failures += not comparison.agrees
    print(f"{len(args.files) - failures} of {len(args.files)} files agree")
    return 1 if failures else 0
