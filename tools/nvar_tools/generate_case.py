"""Writes cases of random CUDA device links for the oracle. A seed always gives the same case.

Each case is a layered set of libraries that is mostly valid, with a few problems injected: undefined references in
dead code, weak definitions that differ, missing targets, duplicate definitions, and code near nvlink's limits.
Each link line starts out correct. Its inputs may then be removed, repeated, shuffled or spelled differently.
"""

import random
from dataclasses import dataclass, field
from pathlib import Path

from . import common

LIBRARIES = 6
PROGRAMS = 3
# These statements keep 90 values live at once, so a function that has them uses many registers.
REGISTER_HEAVY = """volatile int *q = p; int held[90];
  _Pragma("unroll") for (int i = 0; i < 90; i++) held[i] = q[i];
  _Pragma("unroll") for (int i = 0; i < 90; i++) sum = sum * q[100] + held[89 - i];"""


@dataclass
class Definition:
    """A symbol that a library defines, with the text by which another module declares and uses it."""

    library: int
    declaration: str
    use: str
    function: str | None = None


@dataclass
class Module:
    """One CUDA source file, and the libraries whose definitions it uses."""

    name: str
    library: int
    lines: list[str] = field(default_factory=list)
    dependencies: set[int] = field(default_factory=set)

    def declare(self, line: str) -> None:
        if line not in self.lines:
            self.lines.append(line)


class Case:
    """One generated case. Any change to the order of random draws changes the case that a seed gives."""

    def __init__(self, seed: int, targets: list[str]) -> None:
        self.rng = random.Random(seed)
        self.targets = sorted(self.rng.sample(targets, 2), key=targets.index)
        self.all_targets = targets
        self.with_ptx = self.chance(0.3)
        self.definitions: list[Definition] = []
        self.modules: list[Module] = []
        self.script = ["mkdir lib static stale shared odd"]
        self.unusual_files: dict[int, str] = {}
        self.stale: list[int] = []
        for library in range(LIBRARIES + PROGRAMS):
            count = self.rng.choice([1, 1, 2]) if library < LIBRARIES else 1
            modules = [self.module(f"m{library}{'ab'[i]}", library) for i in range(count)]
            if library < LIBRARIES:
                self.package(library, [f"{module.name}.o" for module in modules])
        self.script += ["echo 'int plain;' | g++ -x c++ -c - -o plain.o", "ar crs lib/libPlain.a plain.o"]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def module(self, name: str, library: int) -> Module:
        module = Module(name, library)
        self.modules.append(module)
        definitions = [self.variable(module, f"{name}_v{i}") for i in range(self.rng.randint(0, 2))]
        definitions += [self.function(module, f"{name}_f{i}") for i in range(self.rng.randint(1, 3))]
        for i in range(self.rng.randint(1, 2) if library >= LIBRARIES else self.rng.choice([0, 0, 1, 2])):
            self.kernel(module, f"{name}_k{i}")
        if self.chance(0.12):
            self.take_address(module)
        if self.chance(0.06):
            module.lines.append("__device__ int defined_in_a_header(int x) { return x + 1; }")
        if library < LIBRARIES:
            self.definitions += definitions
        self.script.append(f"nvcc -w -std=c++17 -Xcompiler -fPIC {self.compile_flags()} {name}.cu -o {name}.o")
        return module

    def compile_flags(self) -> str:
        flags = [f"-gencode arch=compute_{target},code=sm_{target}" for target in self.targets]
        ptx = f"-gencode arch=compute_{self.targets[0]},code=compute_{self.targets[0]}"
        if self.chance(0.06):
            flags = [self.rng.choice(flags)]
        elif self.chance(0.1):
            flags = [ptx]
        elif self.with_ptx:
            flags.append(ptx)
        return " ".join(["-dc", *flags, *["-G"] * self.chance(0.08)])

    def variable(self, module: Module, name: str) -> Definition:
        space = self.rng.choice(["__device__", "__device__", "__constant__", "__constant__", "__managed__"])
        length = self.rng.choice([4, 4, 6000, 9000]) if space == "__constant__" else 4
        # Two arrays of the largest size would exceed the constant bank, and the module would not compile.
        if length == 9000 and any("[9000]" in line for line in module.lines):
            length = 6000
        module.lines.append(f"{space} int {name}[{length}];")
        if self.chance(0.3):
            module.lines.append(f"void upload_{name}() {{ cudaMemcpyToSymbol({name}, nullptr, 4); }}")
        declared = self.rng.choices([length, "", length + 1], [60, 9, 1])[0]
        return Definition(module.library, f"extern {space} int {name}[{declared}];", f"{name}[*p]")

    def function(self, module: Module, name: str) -> Definition:
        module.lines.append(f"__device__ int {name}(int *p);")
        recursion = f"if (*p) sum += {name}(p + 1) * {name}(p + 2);" if self.chance(0.06) else ""
        module.lines.append(f"__device__ int {name}(int *p) {{ {self.body(module, recursion, 0.05)} return sum; }}")
        result = "long" if self.chance(0.01) else "int"
        return Definition(module.library, f"__device__ {result} {name}(int *);", f"{name}(p)", name)

    def kernel(self, module: Module, name: str) -> None:
        bounds = "__launch_bounds__(1024, 1)" if self.chance(0.15) else ""
        # The kernel is plain, static, an overload or a template instance. The last two probability a name across modules.
        head, launched, extra = self.rng.choices(
            [("", name, ""), ("static", name, ""), ("", "overloaded", f", struct {name} *"), ("template <int>", "instance", "")],
            [6, 2, 1, 1],
        )[0]
        if any(f" {launched}(" in line for line in module.lines):
            return
        # ptxas rejects a kernel with launch bounds that calls a function of the same module with too many registers.
        body = self.body(module, "", 0, has_launch_bounds=bool(bounds))
        module.lines.append(f"{head} __global__ void {bounds} {launched}(int *p{extra}) {{ {body} *p = sum; }}")
        if self.chance(0.9 if module.library >= LIBRARIES else 0.4):
            call = f"{launched}{'<0>' * (launched == 'instance')}<<<1, 1>>>(nullptr{', nullptr' * bool(extra)})"
            module.lines.append(f"void launch_{name}() {{ {call}; }}")

    def body(self, module: Module, statements: str, heavy_probability: float, has_launch_bounds: bool = False) -> str:
        terms = [self.term(module, has_launch_bounds) for _ in range(self.rng.randint(1, 3))]
        if self.chance(heavy_probability):
            statements += REGISTER_HEAVY
        if self.chance(0.12):
            statements += f"__shared__ volatile int tile[{self.rng.choice([16, 3500, 5000])}]; tile[*p] = 1; sum += tile[2];"
        return f"int sum = {' + '.join(terms)}; {statements}"

    def term(self, module: Module, has_launch_bounds: bool) -> str:
        """Returns a random expression, and adds any declarations that it requires to the module."""
        kinds = {"definition": 30, "absent": 0.6, "weak": 0 if has_launch_bounds else 5, "builtin": 3, "launch": 0.6, "kernel address": 0.6,
                 "static constant": 0.5, "template constant": 0.5, "by target": 2, "indirect": 1.5, "nothing": 6}
        kind = self.rng.choices(list(kinds), list(kinds.values()))[0]
        if kind == "absent":
            name = f"absent{self.rng.randrange(3)}"
            module.declare(f"__device__ int {name}(int *);")
            return f"{name}(p)"
        if kind == "weak":
            return self.weak_function(module)
        if kind == "builtin":
            module.declare("#include <cstdio>")
            return self.rng.choice(['printf("%d", *p)', "(int)(size_t)malloc(*p)", "(int)(*p / (double)p[1])"])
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
        if kind == "nothing" or not self.definitions:
            return "*p"
        use = self.use(module, self.rng.choice(self.definitions))
        if kind == "by target":
            return f"(\n#if __CUDA_ARCH__ > {self.targets[0].rstrip('af')}0\n{use} +\n#endif\n0)"
        return use

    def use(self, module: Module, definition: Definition) -> str:
        module.declare(definition.declaration)
        module.dependencies.add(definition.library)
        return definition.use

    def any_use(self, module: Module) -> str:
        return self.use(module, self.rng.choice(self.definitions)) if self.definitions and self.chance(0.6) else "*p"

    def weak_function(self, module: Module) -> str:
        """Calls a weak function. Each module gives it a different body, which may use more registers."""
        name = f"weak{self.rng.randrange(2)}"
        if not any(f" {name}(" in line for line in module.lines):
            term = self.any_use(module)
            heavy = REGISTER_HEAVY if self.chance(0.2) else ""
            module.lines.append(f"inline __noinline__ __device__ int {name}(int *p) {{ int sum = {term}; {heavy} return sum + 1; }}")
        return f"{name}(p)"

    def take_address(self, module: Module) -> None:
        functions = [definition for definition in self.definitions if definition.function]
        if not functions:
            return
        definition = self.rng.choice(functions)
        self.use(module, definition)
        module.lines.append(self.rng.choice([
            f"__device__ auto {module.name}_table = {definition.function};",
            f"__device__ void *{module.name}_address() {{ return (void *){definition.function}; }}",
            f"struct {module.name}_Shape {{ __device__ virtual int area(int *p) {{ return {definition.use}; }} }};\n"
            f"__device__ void *{module.name}_make() {{ return new {module.name}_Shape; }}",
        ]))

    def package(self, library: int, objects: list[str]) -> None:
        """Archives a library's objects, copies out its device code, and adds some unusual forms of it."""
        all_objects = " ".join(objects)
        self.script += [
            f"ar crs lib/libL{library}.a {all_objects}",
            f"objcopy -j '.nv*' -j '__nv*' lib/libL{library}.a static/libL{library}_nv.a",
        ]
        if self.chance(0.3):
            self.script.append(f"ld -shared {all_objects} -o shared/libL{library}.so || : > shared/libL{library}.so")
        if len(objects) > 1 and self.chance(0.6):
            self.stale.append(library)
            self.script.append(f"ar crs stale/libL{library}.a {objects[0]}")
        file, command = self.rng.choice([
            (f"odd/L{library}.o", f"ld -r {all_objects} -z muldefs -o"),
            (f"odd/libText{library}.a", f"cp build.sh notes.txt && ar crS {{}} {objects[0]} notes.txt {' '.join(objects[1:])}"),
            (f"odd/libCopy{library}.a", f"cp lib/libL{library}.a"),
            (f"odd/libHost{library}.a", f"echo 'int host;' | g++ -x c++ -c - -o host.o && ar crs {{}} host.o {all_objects}"),
        ])
        self.unusual_files[library] = file
        self.script.append(command.format(file) if "{}" in command else f"{command} {file}")

    def closure(self, libraries: set[int]) -> set[int]:
        dependencies = {dependency for module in self.modules if module.library in libraries for dependency in module.dependencies}
        return libraries if dependencies <= libraries else self.closure(libraries | dependencies)

    def link_line(self) -> str:
        programs = self.rng.sample(range(LIBRARIES, LIBRARIES + PROGRAMS), self.rng.choice([1, 1, 2]))
        if self.chance(0.25):
            programs = [self.rng.randrange(LIBRARIES)]
        libraries = sorted(self.closure(set(programs)) - set(programs))
        if libraries and self.chance(0.3):
            del libraries[self.rng.randrange(len(libraries)) :: self.rng.randint(2, 6)]
        if self.chance(0.2):
            libraries.append(self.rng.randrange(LIBRARIES))
        suffix = self.rng.choice(["", "_nv"])
        args = [f"{module.name}.o" for module in self.modules if module.library in programs]
        args += [self.library_arg(library, suffix) for library in libraries]
        args += ["-Llib", "-Lstatic"][: 1 if self.chance(0.05) else 2]
        extras = {"-Lstale": 0.1, "-Lshared": 0.06, "-lcudadevrt": 0.15, "-lcudart_static": 0.06, "-lPlain": 0.04, "plain.o": 0.04, "-lrt": 0.2}
        args += [arg for arg, probability in extras.items() if self.chance(probability)]
        if self.chance(0.7):
            self.rng.shuffle(args)
        options = [option for option, probability in {
            "--ignore-host-info": 0.04,
            f"--kernels-used={self.rng.choice(['k0', 'k1', 'm6', 'overloaded'])}": 0.05,
            "--variables-used=v0": 0.02,
            "--keep-system-libraries": 0.02,
            "--suppress-arch-warning": 0.05,
            "-w": 0.04,
        }.items() if self.chance(probability)]
        return self.nvcc_line(args, options) if self.chance(0.6) else self.nvlink_line(args, options)

    def library_arg(self, library: int, suffix: str) -> str:
        if self.chance(0.03):
            suffix = "" if suffix else "_nv"
        path = f"{'static' if suffix else 'lib'}/libL{library}{suffix}.a"
        return self.rng.choices([f"-lL{library}{suffix}", path, self.unusual_files[library]], [14, 5, 1])[0]

    def link_target(self) -> str:
        return self.rng.choice(self.all_targets if self.chance(0.15) else self.targets)

    def nvcc_line(self, args: list[str], options: list[str]) -> str:
        one = self.link_target()
        targets = self.rng.choice([
            f"-arch=sm_{one}",
            f"-arch=sm_{one}",
            f"-gencode 'arch=compute_{one},code=[sm_{one},compute_{one}]'",
            f"-arch=compute_{one} -code=sm_{one}",
            " ".join(f"-gencode arch=compute_{target},code=sm_{target}" for target in self.rng.sample(self.targets, 2)),
        ])
        flags = [flag for flag, probability in {"-G": 0.05, "-Werror all-warnings": 0.08, "-cudadevrt none": 0.05}.items() if self.chance(probability)]
        return " ".join(["nvcc -dlink", targets, *flags, *(f"-Xnvlink {option}" for option in options), *args, "-o out.o"])

    def nvlink_line(self, args: list[str], options: list[str]) -> str:
        options += [flag for flag, probability in {"-g": 0.05, "-Werror": 0.08, "-r": 0.03}.items() if self.chance(probability)]
        runtime = ["-L$CUDA_LIB", *["-lcudadevrt"] * self.chance(0.7)]
        return " ".join([f"nvlink -arch=sm_{self.link_target()}", *options, *args, *runtime, "-o out.cubin"])

    def write(self, directory: Path, links: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for module in self.modules:
            (directory / f"{module.name}.cu").write_text("\n".join(module.lines) + "\n")
        (directory / "build.sh").write_text("\n".join(["# A random graph of libraries.", *self.script]) + "\n")
        lines: dict[str, None] = {}
        while len(lines) < links:
            lines[self.link_line()] = None
        (directory / "links.txt").write_text("\n".join(lines) + "\n")


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("directory", type=Path, help="receives a directory random-SEED for each case")
    cli.add_argument("--seed", type=int, default=1, help="the seed of the first case (default: 1)")
    cli.add_argument("--cases", type=int, default=1, help="how many cases (default: 1)")
    cli.add_argument("--links", type=int, default=80, help="distinct link lines in each case (default: 80)")
    cli.add_argument("--targets", default="75,80,86,87,89,90", help="the targets to choose from, oldest first (default: 75,80,86,87,89,90)")
    args = cli.parse_args()
    for seed in range(args.seed, args.seed + args.cases):
        Case(seed, args.targets.split(",")).write(args.directory / f"random-{seed}", args.links)
    return 0
