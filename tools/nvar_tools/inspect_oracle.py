"""Compares `nvar list`, `symbols`, `unpack`, `pack` and `size` with cuobjdump, image by image.

usage: inspect-oracle [--nvar PATH] FILE...

cuobjdump must be on the PATH. It does not see the fatbins that are kept as data, so those are only counted.
"""

import argparse
import filecmp
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

Facts = tuple[Any, ...]
Cubin = tuple[str, list[Facts], list[Facts]]
FACTS: dict[str, Callable[[Cubin], list[Facts]]] = {
    "symbols": lambda cubin: [symbol[:4] for symbol in cubin[1]],
    "kernels' resources": lambda cubin: cubin[2],
    "cubins with all of those": lambda cubin: [(frozenset(each[:4] for each in cubin[1]), frozenset(cubin[2]))],
}
SPACES = {"STO_GLOBAL": "global", "STO_CONSTANT": "constant", "STO_SHARED": "shared"}


def run(*words: object, directory: Path | None = None) -> str:
    done = subprocess.run([str(word) for word in words], cwd=directory, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, words))}: status {done.returncode}\n{done.stderr}")
    return done.stdout


def family(target: str) -> str:
    """cuobjdump names PTX as it does cubins, and not always with the suffix f."""
    return target.replace("compute_", "sm_").removesuffix("f")


def their_symbol(line: str) -> Facts | None:
    kind, binding, other, *rest = line.split()
    is_defined = rest[:1] != ["U"]
    name = " ".join(rest if is_defined else rest[1:])
    if not name or kind == "STT_SECTION":
        return None
    own = "variable" if kind != "STT_FUNC" else "kernel" if other == "STO_ENTRY" else "function"
    space = SPACES.get(other) if kind == "STT_CUDA_OBJECT" else None
    return (name, own, binding.removeprefix("STB_").lower(), is_defined, space)


def their_kernel(name: str, figures: str) -> Facts:
    values = dict(field.split(":") for field in figures.split())
    banks = sorted((key[9:-1], int(value)) for key, value in values.items() if key.startswith("CONSTANT["))
    stack = None if values["STACK"] == "UNKNOWN" else int(values["STACK"])
    return (name, int(values["REG"]), stack, int(values["SHARED"]), int(values["LOCAL"]), tuple(banks))


def their_cubins(file: Path) -> Iterator[Cubin]:
    for block in run("cuobjdump", "-all", "-symbols", "-res-usage", file).split("\nFatbin ")[1:]:
        if block.startswith("elf code"):
            symbols = [facts for line in re.findall(r"^STT_.*", block, re.M) if (facts := their_symbol(line))]
            kernels = {symbol[0] for symbol in symbols if symbol[1] == "kernel"}
            usage = re.findall(r"^ Function (.*):\n +(REG.*)", block, re.M)
            target = re.findall(r"^arch = (\S+)", block, re.M)[0]
            yield family(target), symbols, [their_kernel(*each) for each in usage if each[0] in kernels]


def our_cubin(image: dict[str, Any]) -> Cubin:
    symbols = [(s["symbol"], s["type"], s["binding"], s["defined"], s.get("space")) for s in image["symbols"]]
    kernels = [
        (s["symbol"], s["registers"], s["stack"], s["shared"], s["local"], tuple(sorted(s["constant_banks"].items())))
        for s in image["symbols"]
        if s["type"] == "kernel" and s["defined"]
    ]
    return family(image["target"]), symbols, kernels


def digests(files: Iterable[Path]) -> list[str]:
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


class Comparison:
    def __init__(self, nvar: str, file: Path) -> None:
        self.nvar, self.file = nvar, file
        self.agrees = True
        self.modules = self.ask("list")["files"][0]["modules"]
        self.seen = {module["number"] for module in self.modules if not module["kept_as_data"]}

    def ask(self, *words: str) -> Any:
        return json.loads(run(self.nvar, *words, self.file, "--format", "json"))

    def same(self, what: str, theirs: Iterable[object], ours: Iterable[object]) -> None:
        wanted, got = Counter(theirs), Counter(ours)
        print(f"  {what}: {(wanted & got).total()} of {wanted.total()}")
        for label, extra in ("lacking", wanted - got), ("extra", got - wanted):
            for item in list(extra)[:3]:
                self.agrees = False
                print(f"    {label}: {str(item)[:400]}")

    def lists(self) -> None:
        images = [(module, image) for module in self.modules for image in module["images"]]
        ours = [
            (module["member"], image["kind"], family(image["target"]), image["compression"] != "none")
            for module, image in images
            if module["number"] in self.seen
        ]
        theirs, member = [], None
        for block in re.split(r"^(?=Fatbin |member )", run("cuobjdump", "-all", self.file), flags=re.M):
            if block.startswith("member "):
                member = block.splitlines()[0].removeprefix(f"member {self.file}:").removesuffix(":")
            elif block.startswith("Fatbin "):
                kind = {"elf": "cubin", "nvvm": "lto"}.get(block.split()[1], block.split()[1])
                target = re.findall(r"^arch = (\S+)", block, re.M)[0]
                is_compressed = "\ncompressed\n" in block
                theirs.append((member, kind, family(target), is_compressed))
        ours = [(member, kind, target.replace("lto_", "sm_"), packed) for member, kind, target, packed in ours]
        self.same("images listed", theirs, ours)
        print(f"  images in data: {len(images) - len(ours)}")

    def symbols(self) -> None:
        images = [image for image in self.ask("symbols", "--kind", "cubin")["images"] if image["module"] in self.seen]
        theirs, ours = list(their_cubins(self.file)), [our_cubin(image) for image in images]
        for what, facts in FACTS.items():
            self.same(what, *([(cubin[0], *each) for cubin in side for each in facts(cubin)] for side in (theirs, ours)))
        # cuobjdump names the memory of variables in relocatable code alone.
        spaces = [{(cubin[0], each[0], each[4]) for cubin in side for each in cubin[1]} for side in (theirs, ours)]
        named = {each for each in spaces[0] if each[2]}
        self.same("memory spaces", named, named & spaces[1])

    def unpacks(self, scratch: Path) -> None:
        run(self.nvar, "unpack", self.file, "-o", scratch / "ours")
        modules = json.loads((scratch / "ours/manifest.json").read_text())["modules"]
        images = [image for module in modules if module["number"] in self.seen for image in module["images"]]
        for kind, option in ("cubin", "-xelf"), ("ptx", "-xptx"):
            (scratch / kind).mkdir()
            run("cuobjdump", "-all", option, "all", self.file, directory=scratch / kind)
            theirs = digests((scratch / kind).iterdir())
            ours = digests(scratch / "ours" / image["file"] for image in images if image["kind"] == kind)
            self.same(f"{kind} files with the same bytes", theirs, ours)
        run(self.nvar, "pack", scratch / "ours", "-o", scratch / "packed")
        self.same("round trip", [True], [filecmp.cmp(self.file, scratch / "packed", shallow=False)])

    def sizes(self) -> None:
        sums = [sum(row["stored_size"] for row in each["rows"]) for each in self.ask("size")["breakdowns"]]
        self.same("breakdowns that add up", [self.file.stat().st_size] * 6, sums)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvar", default="nvar")
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    failures = 0
    for file in arguments.files:
        print(file, flush=True)
        comparison = Comparison(arguments.nvar, file.resolve())
        comparison.lists()
        comparison.symbols()
        comparison.sizes()
        with tempfile.TemporaryDirectory() as scratch:
            comparison.unpacks(Path(scratch))
        failures += not comparison.agrees
    print(f"{len(arguments.files) - failures} of {len(arguments.files)} files agree")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
