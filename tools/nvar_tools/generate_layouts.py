"""Prints random layouts of libraries and plugins for launch-oracle. A seed always gives the same layout.

A few of the layouts do not link or load, and launch-oracle skips those.
"""

import random
from dataclasses import dataclass, field

from . import common

# testdata/launches/module.cu describes the module that each letter selects.
MODULES = "abcdfkstuv"
LIBRARIES = "pqrwy"
# These sets of targets are chosen for an sm_90 GPU. The device links use the first target of a set.
CODE = [["sm90"], ["sm90", "ptx90"], ["sm80", "sm90"], ["sm80", "ptx80"], ["sm75", "ptx75"], ["sm80"], ["sm90a"], ["sm86", "ptx80"]]


@dataclass
class Binary:
    """A library or the program. `linked` holds the modules that its device links cover."""

    name: str
    modules: list[str] = field(default_factory=list)
    dependencies: list["Binary"] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    flags: list[str] = field(default_factory=list)

    def closure(self) -> list["Binary"]:
        return [self, *(each for needed in self.dependencies for each in needed.closure())]

    def is_covered(self, others: list["Binary"]) -> bool:
        """Tells whether each module that this binary loads is in a device link of its own closure or of `others`."""
        linked = {module for binary in [self, *others] for each in binary.closure() for module in each.linked}
        return all(linked >= set(binary.modules) for binary in self.closure())

    def hides_symbols(self) -> bool:
        return bool({"hide", "private"} & set(self.flags))


class Generator:
    """One generated layout. Any change to the order of random draws changes the layout that a seed gives."""

    def __init__(self, rng: random.Random, toolkit: str, is_mixed: bool) -> None:
        self.rng, self.toolkit, self.is_mixed = rng, toolkit, is_mixed
        self.code = rng.choice(CODE) if is_mixed and self.chance(0.5) else CODE[0]
        self.static_share = rng.choice([0, 0.3, 0.7]) if is_mixed else 0
        self.odd_module = rng.choice(MODULES) if is_mixed and self.chance(0.3) else None
        self.odd_code = [self.code[0], *rng.choice([[], ["ptx75"], ["sm90"]])]
        self.defined_in: dict[str, Binary] = {}

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def layout(self) -> str:
        unused = self.rng.sample(MODULES, len(MODULES))
        # Module k calls a function of module f, so k tends to be placed late. It is dropped if f is not yet defined.
        unused.sort(key=lambda module: module == "k")
        unused.insert(self.rng.randrange(2, 9), unused.pop())
        libraries: list[Binary] = []
        for name in LIBRARIES[:self.rng.randint(1, len(LIBRARIES))]:
            libraries.append(self.binary(name, libraries, unused))
        plugins = [library for library in libraries if self.chance(0.3)]
        program = self.binary("prog", [library for library in libraries if library not in plugins], unused)
        plugins = [plugin for plugin in plugins if plugin.is_covered([program])]
        self.rng.shuffle(plugins)
        opened = ["open " + " ".join(self.rng.choice("+-") + plugin.name for plugin in plugins)] if plugins else []
        return "; ".join([*map(self.describe, [*libraries, program]), *opened])

    def binary(self, name: str, earlier: list[Binary], unused: list[str]) -> Binary:
        is_program = name == "prog"
        this = Binary(name, dependencies=[other for other in earlier if self.chance(0.75 if is_program else 0.45)])
        self.rng.shuffle(this.dependencies)
        this.modules = [unused.pop(0) for _ in range(min(len(unused), self.rng.choice([0, 1, 1, 1, 2])))]
        this.modules += [module for module in self.defined_in if self.chance(0.07)]
        if "k" in this.modules and "f" not in self.defined_in and "f" not in this.modules:
            this.modules.remove("k")
        below = {module for other in this.closure()[1:] if not other.hides_symbols() for module in other.modules}
        covered = {module for other in this.closure()[1:] if not other.hides_symbols() for module in other.linked}
        if is_program and set(this.modules) | (below - covered) or self.chance(0.8):
            share = self.rng.choice([0, 0.4, 1, 1])
            this.linked = set(this.modules) | {module for module in sorted(below) if self.chance(share)}
            this.linked |= {module for module in self.defined_in if self.chance(0.03)} | (below - covered if is_program else set())
            this.linked |= {"f"} if "k" in this.linked else set()
        this.flags = self.flags(this)
        self.defined_in |= {module: this for module in this.modules}
        return this

    def flags(self, binary: Binary) -> list[str]:
        flags = self.rng.choice([[], ["gold"], ["lld"], ["mold"]])
        probabilities = {"strip": 0.5, "gc": 0.25, "now": 0.15, "as-needed": 0.1, "static": self.static_share}
        if binary.name == "prog":
            probabilities |= {"export": 0.3, "nopie": 0.2}
        elif self.chance(0.3):
            links_own_modules = binary.linked >= set(binary.modules)
            flags.append(self.rng.choice(["symbolic", "functions", *["hide", "private"] * links_own_modules]))
        return flags + [flag for flag, probability in probabilities.items() if self.chance(probability)]

    def module_spec(self, module: str) -> str:
        code = dict.fromkeys(self.odd_code if module == self.odd_module else self.code)
        return "/".join([module, *code] if self.is_mixed else [module])

    def describe(self, binary: Binary) -> str:
        """Returns the binary in the syntax of a layout."""
        visible = {module for other in [binary, *binary.dependencies] for module in other.modules
                   if other is binary or not other.hides_symbols()}
        copied = [module for module in sorted(binary.linked - set(binary.modules))
                  if self.chance(0.15) or module not in visible and (binary.name == "prog" or self.chance(0.7))]
        files = [self.module_spec(module) + "/opt" * (not self.is_mixed and self.chance(0.3)) for module in binary.modules]
        files += [f"nv={self.module_spec(module)}" for module in copied]
        # Two device links in one binary must have no module in common, and k must be linked together with f.
        apart = {module for module in sorted(binary.linked - {"f", "k"}) if self.chance(0.06)}
        is_optimised = not self.is_mixed and self.chance(0.25)
        for modules in filter(None, (binary.linked - apart, apart)):
            traits = f"@{self.code[0]}" if self.is_mixed else "@opt" * is_optimised
            files.append("link=" + ",".join(map(self.module_spec, sorted(modules))) + traits)
        self.rng.shuffle(files)
        needs = ["needs=" + ",".join(other.name for other in binary.dependencies)] if binary.dependencies else []
        return " ".join([binary.name, *binary.flags, *files, *needs])


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("--seed", type=int, default=1, help="the seed of the first layout (default: 1)")
    cli.add_argument("--count", type=int, default=100)
    cli.add_argument("--cuda", default="12.4,13.2", help="comma-separated toolkits, used in rotation (default: 12.4,13.2)")
    cli.add_argument("--mixed", action="store_true", help="mix runtimes and targets too, which only a GPU can check")
    args = cli.parse_args()
    toolkits = args.cuda.split(",")
    for seed in range(args.seed, args.seed + args.count):
        toolkit = toolkits[seed % len(toolkits)]
        print(f"seed-{seed} {toolkit}: {Generator(random.Random(seed), toolkit, args.mixed).layout()}")
    return 0
