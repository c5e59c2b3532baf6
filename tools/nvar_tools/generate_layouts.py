"""Prints random layouts of libraries and plugins for launch-oracle. A few will not link or load, and it skips those."""
import argparse
import random
from dataclasses import dataclass, field

# testdata/launches/module.cu says what each letter stands for.
MODULES = "abcdfkstuv"
LIBRARIES = "pqrwy"
# For an sm_90 GPU. The first target of each is also that of the device links.
CODE = [["sm90"], ["sm90", "ptx90"], ["sm80", "sm90"], ["sm80", "ptx80"], ["sm75", "ptx75"], ["sm80"], ["sm90a"], ["sm86", "ptx80"]]


@dataclass
class Binary:
    name: str
    modules: list[str] = field(default_factory=list)
    needs: list["Binary"] = field(default_factory=list)
    linked: set[str] = field(default_factory=set)
    flags: list[str] = field(default_factory=list)

    def closure(self) -> list["Binary"]:
        return [self, *(each for needed in self.needs for each in needed.closure())]

    def is_covered(self, others: list["Binary"]) -> bool:
        linked = {module for binary in [self, *others] for each in binary.closure() for module in each.linked}
        return all(linked >= set(binary.modules) for binary in self.closure())

    def is_closed(self) -> bool:
        return bool({"hide", "private"} & set(self.flags))


class Generator:
    def __init__(self, rng: random.Random, toolkit: str, is_mixed: bool) -> None:
        self.rng, self.toolkit, self.is_mixed = rng, toolkit, is_mixed
        self.code = rng.choice(CODE) if is_mixed and self.chance(0.5) else CODE[0]
        self.static_share = rng.choice([0, 0.3, 0.7]) if is_mixed else 0
        self.odd_module = rng.choice(MODULES) if is_mixed and self.chance(0.3) else None
        self.odd_code = [self.code[0], *rng.choice([[], ["ptx75"], ["sm90"]])]
        self.homes: dict[str, Binary] = {}

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def layout(self) -> str:
        unused = self.rng.sample(MODULES, len(MODULES))
        # The module that k calls must be at hand before it.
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
        return "; ".join([*map(self.words, [*libraries, program]), *opened])

    def binary(self, name: str, earlier: list[Binary], unused: list[str]) -> Binary:
        is_program = name == "prog"
        this = Binary(name, needs=[other for other in earlier if self.chance(0.75 if is_program else 0.45)])
        self.rng.shuffle(this.needs)
        this.modules = [unused.pop(0) for _ in range(min(len(unused), self.rng.choice([0, 1, 1, 1, 2])))]
        this.modules += [module for module in self.homes if self.chance(0.07)]
        if "k" in this.modules and "f" not in self.homes and "f" not in this.modules:
            this.modules.remove("k")
        below = {module for other in this.closure()[1:] if not other.is_closed() for module in other.modules}
        covered = {module for other in this.closure()[1:] if not other.is_closed() for module in other.linked}
        if is_program and set(this.modules) | (below - covered) or self.chance(0.8):
            share = self.rng.choice([0, 0.4, 1, 1])
            this.linked = set(this.modules) | {module for module in sorted(below) if self.chance(share)}
            this.linked |= {module for module in self.homes if self.chance(0.03)} | (below - covered if is_program else set())
            this.linked |= {"f"} if "k" in this.linked else set()
        this.flags = self.flags(this)
        self.homes |= {module: this for module in this.modules}
        return this

    def flags(self, binary: Binary) -> list[str]:
        flags = self.rng.choice([[], ["gold"], ["lld"], ["mold"]])
        odds = {"strip": 0.5, "gc": 0.25, "now": 0.15, "as-needed": 0.1, "static": self.static_share}
        if binary.name == "prog":
            odds |= {"export": 0.3, "nopie": 0.2}
        elif self.chance(0.3):
            is_whole = binary.linked >= set(binary.modules)
            flags.append(self.rng.choice(["symbolic", "functions", *["hide", "private"] * is_whole]))
        return flags + [flag for flag, probability in odds.items() if self.chance(probability)]

    def word(self, module: str) -> str:
        code = dict.fromkeys(self.odd_code if module == self.odd_module else self.code)
        return "/".join([module, *code] if self.is_mixed else [module])

    def words(self, binary: Binary) -> str:
        at_hand = {module for other in [binary, *binary.needs] for module in other.modules
                   if other is binary or not other.is_closed()}
        copied = [module for module in sorted(binary.linked - set(binary.modules))
                  if self.chance(0.15) or module not in at_hand and (binary.name == "prog" or self.chance(0.7))]
        files = [self.word(module) + "/opt" * (not self.is_mixed and self.chance(0.3)) for module in binary.modules]
        files += [f"nv={self.word(module)}" for module in copied]
        # Two device links in one binary must have no module in common, and k goes with f.
        apart = {module for module in sorted(binary.linked - {"f", "k"}) if self.chance(0.06)}
        is_optimised = not self.is_mixed and self.chance(0.25)
        for modules in filter(None, (binary.linked - apart, apart)):
            traits = f"@{self.code[0]}" if self.is_mixed else "@opt" * is_optimised
            files.append("link=" + ",".join(map(self.word, sorted(modules))) + traits)
        self.rng.shuffle(files)
        needs = ["needs=" + ",".join(other.name for other in binary.needs)] if binary.needs else []
        return " ".join([binary.name, *binary.flags, *files, *needs])


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--seed", type=int, default=1, help="of the first layout (1)")
    cli.add_argument("--count", type=int, default=100)
    cli.add_argument("--cuda", default="12.4,13.2", help="toolkits to take turns, with commas (12.4,13.2)")
    cli.add_argument("--mixed", action="store_true", help="mix runtimes and targets too, which only a GPU can judge")
    args = cli.parse_args()
    toolkits = args.cuda.split(",")
    for seed in range(args.seed, args.seed + args.count):
        toolkit = toolkits[seed % len(toolkits)]
        print(f"seed-{seed} {toolkit}: {Generator(random.Random(seed), toolkit, args.mixed).layout()}")


if __name__ == "__main__":
    main()
