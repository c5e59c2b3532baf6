"""Writes link cases of random library graphs and link lines, for the oracle. A seed always gives the same case.

Each case is a layered set of libraries that is mostly sound, with a few faults sown in: dead code,
weak copies that differ, missing targets, clashes, and code near nvlink's limits. Each link line
starts from a correct one, and then may lose, repeat, shuffle or respell its parts.
"""
import argparse
import random
from dataclasses import dataclass, field
from pathlib import Path

LIBRARIES = 6
PROGRAMS = 3
HUNGRY = """volatile int *q = p; int held[90];
  _Pragma("unroll") for (int i = 0; i < 90; i++) held[i] = q[i];
  _Pragma("unroll") for (int i = 0; i < 90; i++) sum = sum * q[100] + held[89 - i];"""


@dataclass
class Offer:
    """What a module defines, as another would declare and use it."""

    library: int
    declaration: str
    use: str
    function: str | None = None


@dataclass
class Module:
    name: str
    library: int
    lines: list[str] = field(default_factory=list)
    needs: set[int] = field(default_factory=set)

    def declare(self, line: str) -> None:
        if line not in self.lines:
            self.lines.append(line)


class Case:
    def __init__(self, seed: int, targets: list[str]) -> None:
        self.dice = random.Random(seed)
        self.targets = sorted(self.dice.sample(targets, 2), key=targets.index)
        self.all_targets = targets
        self.with_ptx = self.chance(0.3)
        self.offers: list[Offer] = []
        self.modules: list[Module] = []
        self.recipe = ["mkdir lib static stale shared odd"]
        self.odd_files: dict[int, str] = {}
        self.stale: list[int] = []
        for library in range(LIBRARIES + PROGRAMS):
            count = self.dice.choice([1, 1, 2]) if library < LIBRARIES else 1
            modules = [self.module(f"m{library}{'ab'[i]}", library) for i in range(count)]
            if library < LIBRARIES:
                self.package(library, [f"{module.name}.o" for module in modules])
        self.recipe += ["echo 'int plain;' | g++ -x c++ -c - -o plain.o", "ar crs lib/libPlain.a plain.o"]

    def chance(self, share: float) -> bool:
        return self.dice.random() < share

    def module(self, name: str, library: int) -> Module:
        module = Module(name, library)
        self.modules.append(module)
        offers = [self.variable(module, f"{name}_v{i}") for i in range(self.dice.randint(0, 2))]
        offers += [self.function(module, f"{name}_f{i}") for i in range(self.dice.randint(1, 3))]
        for i in range(self.dice.randint(1, 2) if library >= LIBRARIES else self.dice.choice([0, 0, 1, 2])):
            self.kernel(module, f"{name}_k{i}")
        if self.chance(0.12):
            self.take_address(module)
        if self.chance(0.06):
            module.lines.append("__device__ int defined_in_a_header(int x) { return x + 1; }")
        if library < LIBRARIES:
            self.offers += offers
        self.recipe.append(f"nvcc -w -std=c++17 -Xcompiler -fPIC {self.compile_flags()} {name}.cu -o {name}.o")
        return module

    def compile_flags(self) -> str:
        flags = [f"-gencode arch=compute_{target},code=sm_{target}" for target in self.targets]
        ptx = f"-gencode arch=compute_{self.targets[0]},code=compute_{self.targets[0]}"
        if self.chance(0.06):
            flags = [self.dice.choice(flags)]
        elif self.chance(0.1):
            flags = [ptx]
        elif self.with_ptx:
            flags.append(ptx)
        return " ".join(["-dc", *flags, *["-G"] * self.chance(0.08)])

    def variable(self, module: Module, name: str) -> Offer:
        space = self.dice.choice(["__device__", "__device__", "__constant__", "__constant__", "__managed__"])
        length = self.dice.choice([4, 4, 6000, 9000]) if space == "__constant__" else 4
        # Two of the largest in one module would not compile.
        if length == 9000 and any("[9000]" in line for line in module.lines):
            length = 6000
        module.lines.append(f"{space} int {name}[{length}];")
        if self.chance(0.3):
            module.lines.append(f"void upload_{name}() {{ cudaMemcpyToSymbol({name}, nullptr, 4); }}")
        declared = self.dice.choices([length, "", length + 1], [60, 9, 1])[0]
        return Offer(module.library, f"extern {space} int {name}[{declared}];", f"{name}[*p]")

    def function(self, module: Module, name: str) -> Offer:
        module.lines.append(f"__device__ int {name}(int *p);")
        recursion = f"if (*p) sum += {name}(p + 1) * {name}(p + 2);" if self.chance(0.06) else ""
        module.lines.append(f"__device__ int {name}(int *p) {{ {self.body(module, recursion, 0.05)} return sum; }}")
        result = "long" if self.chance(0.01) else "int"
        return Offer(module.library, f"__device__ {result} {name}(int *);", f"{name}(p)", name)

    def kernel(self, module: Module, name: str) -> None:
        bounds = "__launch_bounds__(1024, 1)" if self.chance(0.15) else ""
        # A static kernel, or an overload or an instance under a name that other modules have too.
        head, launched, extra = self.dice.choices(
            [("", name, ""), ("static", name, ""), ("", "overloaded", f", struct {name} *"), ("template <int>", "instance", "")],
            [6, 2, 1, 1],
        )[0]
        if any(f" {launched}(" in line for line in module.lines):
            return
        # ptxas itself refuses a capped kernel that calls a hungry function of its own module.
        body = self.body(module, "", 0, is_capped=bool(bounds))
        module.lines.append(f"{head} __global__ void {bounds} {launched}(int *p{extra}) {{ {body} *p = sum; }}")
        if self.chance(0.9 if module.library >= LIBRARIES else 0.4):
            call = f"{launched}{'<0>' * (launched == 'instance')}<<<1, 1>>>(nullptr{', nullptr' * bool(extra)})"
            module.lines.append(f"void launch_{name}() {{ {call}; }}")

    def body(self, module: Module, statements: str, hunger: float, is_capped: bool = False) -> str:
        terms = [self.term(module, is_capped) for _ in range(self.dice.randint(1, 3))]
        if self.chance(hunger):
            statements += HUNGRY
        if self.chance(0.12):
            statements += f"__shared__ volatile int tile[{self.dice.choice([16, 3500, 5000])}]; tile[*p] = 1; sum += tile[2];"
        return f"int sum = {' + '.join(terms)}; {statements}"

    def term(self, module: Module, is_capped: bool) -> str:
        kinds = {"offer": 30, "absent": 0.6, "weak": 0 if is_capped else 5, "builtin": 3, "launch": 0.6, "kernel address": 0.6,
                 "static constant": 0.5, "template constant": 0.5, "by target": 2, "indirect": 1.5, "nothing": 6}
        kind = self.dice.choices(list(kinds), list(kinds.values()))[0]
        if kind == "absent":
            name = f"absent{self.dice.randrange(3)}"
            module.declare(f"__device__ int {name}(int *);")
            return f"{name}(p)"
        if kind == "weak":
            return self.weak_function(module)
        if kind == "builtin":
            module.declare("#include <cstdio>")
            return self.dice.choice(['printf("%d", *p)', "(int)(size_t)malloc(*p)", "(int)(*p / (double)p[1])"])
        if kind in ("launch", "kernel address"):
            child = f"{module.name}_child"
            if not any(child in line for line in module.lines):
                module.lines.append(f"__global__ void {child}(int *p) {{ *p = {self.any_use(module)}; }}")
            return f"({child}<<<1, 1>>>(p), 0)" if kind == "launch" else f"(int)(size_t){child}"
        if kind == "static constant":
            module.declare("static __constant__ int own[8] = {1, 2};")
            return "own[*p]"
        if kind == "template constant":
            module.declare("template <int> __constant__ int common[8];")
            return "common<0>[*p]"
        if kind == "indirect":
            return "(*(int (**)(int *))p)(p)"
        if kind == "nothing" or not self.offers:
            return "*p"
        use = self.use(module, self.dice.choice(self.offers))
        if kind == "by target":
            return f"(\n#if __CUDA_ARCH__ > {self.targets[0].rstrip('af')}0\n{use} +\n#endif\n0)"
        return use

    def use(self, module: Module, offer: Offer) -> str:
        module.declare(offer.declaration)
        module.needs.add(offer.library)
        return offer.use

    def any_use(self, module: Module) -> str:
        return self.use(module, self.dice.choice(self.offers)) if self.offers and self.chance(0.6) else "*p"

    def weak_function(self, module: Module) -> str:
        """Each module has its own idea of the body, and of how many registers that takes."""
        name = f"weak{self.dice.randrange(2)}"
        if not any(f" {name}(" in line for line in module.lines):
            term = self.any_use(module)
            hunger = HUNGRY if self.chance(0.2) else ""
            module.lines.append(f"inline __noinline__ __device__ int {name}(int *p) {{ int sum = {term}; {hunger} return sum + 1; }}")
        return f"{name}(p)"

    def take_address(self, module: Module) -> None:
        functions = [offer for offer in self.offers if offer.function]
        if not functions:
            return
        offer = self.dice.choice(functions)
        self.use(module, offer)
        module.lines.append(self.dice.choice([
            f"__device__ auto {module.name}_table = {offer.function};",
            f"__device__ void *{module.name}_address() {{ return (void *){offer.function}; }}",
            f"struct {module.name}_Shape {{ __device__ virtual int area(int *p) {{ return {offer.use}; }} }};\n"
            f"__device__ void *{module.name}_make() {{ return new {module.name}_Shape; }}",
        ]))

    def package(self, library: int, objects: list[str]) -> None:
        all_objects = " ".join(objects)
        self.recipe += [
            f"ar crs lib/libL{library}.a {all_objects}",
            f"objcopy -j '.nv*' -j '__nv*' lib/libL{library}.a static/libL{library}_nv.a",
        ]
        if self.chance(0.3):
            self.recipe.append(f"ld -shared {all_objects} -o shared/libL{library}.so || : > shared/libL{library}.so")
        if len(objects) > 1 and self.chance(0.6):
            self.stale.append(library)
            self.recipe.append(f"ar crs stale/libL{library}.a {objects[0]}")
        file, command = self.dice.choice([
            (f"odd/L{library}.o", f"ld -r {all_objects} -z muldefs -o"),
            (f"odd/libText{library}.a", f"cp build.sh notes.txt && ar crS {{}} {objects[0]} notes.txt {' '.join(objects[1:])}"),
            (f"odd/libCopy{library}.a", f"cp lib/libL{library}.a"),
            (f"odd/libHost{library}.a", f"echo 'int host;' | g++ -x c++ -c - -o host.o && ar crs {{}} host.o {all_objects}"),
        ])
        self.odd_files[library] = file
        self.recipe.append(command.format(file) if "{}" in command else f"{command} {file}")

    def closure(self, libraries: set[int]) -> set[int]:
        needs = {need for module in self.modules if module.library in libraries for need in module.needs}
        return libraries if needs <= libraries else self.closure(libraries | needs)

    def link_line(self) -> str:
        programs = self.dice.sample(range(LIBRARIES, LIBRARIES + PROGRAMS), self.dice.choice([1, 1, 2]))
        if self.chance(0.25):
            programs = [self.dice.randrange(LIBRARIES)]
        libraries = sorted(self.closure(set(programs)) - set(programs))
        if libraries and self.chance(0.3):
            del libraries[self.dice.randrange(len(libraries)) :: self.dice.randint(2, 6)]
        if self.chance(0.2):
            libraries.append(self.dice.randrange(LIBRARIES))
        suffix = self.dice.choice(["", "_nv"])
        words = [f"{module.name}.o" for module in self.modules if module.library in programs]
        words += [self.library_word(library, suffix) for library in libraries]
        words += ["-Llib", "-Lstatic"][: 1 if self.chance(0.05) else 2]
        extras = {"-Lstale": 0.1, "-Lshared": 0.06, "-lcudadevrt": 0.15, "-lcudart_static": 0.06, "-lPlain": 0.04, "plain.o": 0.04, "-lrt": 0.2}
        words += [word for word, share in extras.items() if self.chance(share)]
        if self.chance(0.7):
            self.dice.shuffle(words)
        options = [option for option, share in {
            "--ignore-host-info": 0.04,
            f"--kernels-used={self.dice.choice(['k0', 'k1', 'm6', 'overloaded'])}": 0.05,
            "--variables-used=v0": 0.02,
            "--keep-system-libraries": 0.02,
            "--suppress-arch-warning": 0.05,
            "-w": 0.04,
        }.items() if self.chance(share)]
        return self.nvcc_line(words, options) if self.chance(0.6) else self.nvlink_line(words, options)

    def library_word(self, library: int, suffix: str) -> str:
        if self.chance(0.03):
            suffix = "" if suffix else "_nv"
        path = f"{'static' if suffix else 'lib'}/libL{library}{suffix}.a"
        return self.dice.choices([f"-lL{library}{suffix}", path, self.odd_files[library]], [14, 5, 1])[0]

    def link_target(self) -> str:
        return self.dice.choice(self.all_targets if self.chance(0.15) else self.targets)

    def nvcc_line(self, words: list[str], options: list[str]) -> str:
        one = self.link_target()
        targets = self.dice.choice([
            f"-arch=sm_{one}",
            f"-arch=sm_{one}",
            f"-gencode 'arch=compute_{one},code=[sm_{one},compute_{one}]'",
            f"-arch=compute_{one} -code=sm_{one}",
            " ".join(f"-gencode arch=compute_{target},code=sm_{target}" for target in self.dice.sample(self.targets, 2)),
        ])
        flags = [flag for flag, share in {"-G": 0.05, "-Werror all-warnings": 0.08, "-cudadevrt none": 0.05}.items() if self.chance(share)]
        return " ".join(["nvcc -dlink", targets, *flags, *(f"-Xnvlink {option}" for option in options), *words, "-o out.o"])

    def nvlink_line(self, words: list[str], options: list[str]) -> str:
        options += [flag for flag, share in {"-g": 0.05, "-Werror": 0.08, "-r": 0.03}.items() if self.chance(share)]
        runtime = ["-L$CUDA_LIB", *["-lcudadevrt"] * self.chance(0.7)]
        return " ".join([f"nvlink -arch=sm_{self.link_target()}", *options, *words, *runtime, "-o out.cubin"])

    def write(self, directory: Path, links: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for module in self.modules:
            (directory / f"{module.name}.cu").write_text("\n".join(module.lines) + "\n")
        (directory / "build.sh").write_text("\n".join(["# A random graph of libraries.", *self.recipe]) + "\n")
        lines: dict[str, None] = {}
        while len(lines) < links:
            lines[self.link_line()] = None
        (directory / "links.txt").write_text("\n".join(lines) + "\n")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("directory", type=Path, help="gets a directory random-SEED for each case")
    cli.add_argument("--seed", type=int, default=1, help="of the first case (1)")
    cli.add_argument("--cases", type=int, default=1, help="how many cases (1)")
    cli.add_argument("--links", type=int, default=80, help="distinct link lines in each (80)")
    cli.add_argument("--targets", default="75,80,86,87,89,90", help="to choose from, oldest first (75,80,86,87,89,90)")
    args = cli.parse_args()
    for seed in range(args.seed, args.seed + args.cases):
        Case(seed, args.targets.split(",")).write(args.directory / f"random-{seed}", args.links)


if __name__ == "__main__":
    main()
