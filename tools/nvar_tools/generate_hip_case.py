"""Writes a case of random HIP links for the oracle. A seed always gives the same case.

The case has modules that use each other's symbols, archives of those modules, and link commands.
"""

from collections.abc import Callable
from pathlib import Path

from . import common
from .random_modules import Module, ModuleGenerator

HEADER = """\
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__device__ inline void *operator new(unsigned long, void *place) { return place; }
extern __shared__ int scratch[];
"""
TARGET_SETS = [["gfx906"], ["gfx90a"], ["gfx906", "gfx90a"], ["gfx90a:xnack+"], ["gfx90a:xnack+", "gfx90a:xnack-"],
               ["gfx906", "gfx90a:sramecc+:xnack-"], ["gfx1030", "gfx906"]]


def arch_flags(targets: list[str]) -> list[str]:
    return [f"--offload-arch={target}" for target in targets]


class Generator(ModuleGenerator):
    """One generated case."""

    def __init__(self, seed: int, count: int, folding: float) -> None:
        super().__init__(seed)
        self.folding = folding
        self.targets = self.random.choice(TARGET_SETS)
        self.modules = [Module(number, self.compile_flags()) for number in range(count)]
        for module in self.modules:
            self.fill(module)

    def compile_flags(self) -> list[str]:
        targets = self.random.choice(TARGET_SETS) if self.chance(0.12) else self.targets
        flags = [*arch_flags(targets), self.random.choice(["-O3", "-O3", "-O3", "-O2", "-O1", "-O0"])]
        return flags + self.some(("-fgpu-rdc", 0.96), ("-g", 0.2), ("-fvisibility=default", 0.1))

    def declarations(self) -> str:
        return "".join(
            f"__device__ int f{n}(int); __device__ int g{n}(int); extern __device__ int v{n}; extern __constant__ int c{n}[4];\n"
            f"__device__ int on{n}(); __device__ int first{n}(int, int); __device__ __attribute__((const)) int pure{n}(int);\n"
            f"extern __device__ const int limit{n}; __device__ int w{n}(int); __global__ void k{n}(int *);\n"
            f"template <int N> __device__ int t{n}(int x) {{ return f{n}(x) + N; }}\n"
            f"struct S{n} {{ __device__ virtual int a(int); __device__ virtual int b(int); }}; __device__ int ask{n}(S{n} *, int);\n"
            for n in range(len(self.modules))) + "__device__ int absent(int); __device__ __attribute__((weak)) int maybe(int);\n"

    def statement(self, module: Module) -> str:
        """Returns a statement that changes `x`, and that may refer to another module's symbols."""
        n = self.other(module)
        if n == module.number:
            return self.random.choice(["x += scratch[x];", "x = maybe ? maybe(x) : x + 1;", "x = x * x + 7;"])
        if self.chance(self.folding):
            m = self.other(module)
            return self.random.choice([
                f"if (on{m}()) x = g{n}(x);", f"if (x > 3 && on{m}()) x += v{n};", f"x = first{m}(x, pure{n}(x));",
                f"x = first{m}(x, v{n});", f"for (int i = 0; i < on{m}(); ++i) x = g{n}(x);", f"if (limit{m} > 2) x = f{n}(x);",
                f"{{ S{n} s; x = ask{n}(&s, x); }}", f"if (first{m}(1, x) == 2) x = absent(x);", f"x = on{m}() ? c{n}[x & 3] : x;"])
        return self.random.choice([
            f"x = f{n}(x);", f"x = g{n}(x) + 1;", f"x += v{n};", f"v{n} = x;", f"x += c{n}[x & 3];", f"x = t{n}<{n % 3}>(x);",
            f"if (x > 5) x = f{n}(x);", f"for (int i = x; i < 9; ++i) x += g{n}(i);", f"x = w{n}(x);", f"x += pure{n}(x);",
            f"switch (x) {{ case 1: x = f{n}(x + 9); break; case 4: x += v{n}; break; case 9: x = 2; }}",
            f"{{ int (*volatile call)(int) = f{n}; x = call(x); }}", f"x += __atomic_fetch_add(&v{n}, x, __ATOMIC_RELAXED);"])

    def body(self, module: Module, max_statements: int) -> str:
        return " ".join(self.statement(module) for _ in range(self.random.randint(0, max_statements)))

    def fill(self, module: Module) -> None:
        n, add = module.number, module.lines.append
        for name in ("f", "g"):
            add(f"__device__ int {name}{n}(int x) {{ {self.body(module, 2)} return x * 3 + {n}; }}")
        add(f"__device__ int v{n} = 1; __constant__ int c{n}[4] = {{1, 2, 3, 4}}; __device__ const int limit{n} = {n % 5};")
        add(f"__device__ int on{n}() {{ return {n % 2}; }} __device__ int first{n}(int a, int) {{ return a; }}")
        add(f"__device__ int pure{n}(int x) {{ return x * 5; }} __device__ int ask{n}(S{n} *s, int x) {{ return s->a(x); }}")
        add(f"__device__ __attribute__((weak)) int w{n}(int x) {{ {self.body(module, 1)} return x + 2; }}")
        add(f"__device__ int S{n}::a(int x) {{ return x + 1; }} __device__ int S{n}::b(int x) {{ {self.body(module, 1)} return x; }}")
        add(f"__global__ void k{n}(int *p) {{ int x = *p; {self.body(module, 3) if self.chance(0.7) else ''} *p = x; }}")
        other_number = self.random.randrange(len(self.modules))
        extras: list[tuple[float, Callable[[], str]]] = [
            (0.3, lambda: f"__device__ int dead{n}(int x) {{ return absent(x) + f{other_number}(x); }}"),
            (0.12, lambda: f"__device__ int (*hook{n})(int) = f{self.other(module)};"),
            (0.1, lambda: f"__attribute__((used)) __device__ int kept{n}(int x) {{ {self.body(module, 2)} return x; }}"),
            (0.15, lambda: f"__global__ void make{n}(void *p) {{ new (p) S{self.other(module)}; }}"),
            (0.2, lambda: f"template <int N> __global__ void each{n}(int *p) {{ int x = *p; {self.body(module, 2)} *p = x + N; }}\n"
                          f"template __global__ void each{n}<2>(int *);"),
            (0.2, lambda: f"static __global__ void own(int *p) {{ int x = *p; {self.body(module, 1)} *p = x; }}\n"
                          f"void *own{n}() {{ return (void *)own; }}"),
            (0.2, lambda: f"void *handle{n}() {{ return (void *)k{self.other(module)}; }}"),
            (0.15, lambda: f"void *shadow{n}() {{ return &v{self.other(module)}; }}"),
            (0.06 * (other_number != n), lambda: f"__device__ int g{other_number}(int x) {{ return x - 1; }}"),
            (0.15 * (other_number != n), lambda: f"__device__ int w{other_number}(int x) {{ {self.body(module, 1)} return x - 2; }}"),
            (0.03, lambda: f"__global__ void broken{n}(int *p) {{ *p = absent(*p); }}"),
        ]
        module.lines.extend(text() for probability, text in extras if self.chance(probability))
        # Without -fgpu-rdc, the compilation also links the device code, so it could not use an external symbol.
        if "-fgpu-rdc" not in module.flags and (module.dependencies - {n} or "absent" in "".join(module.lines)):
            module.flags.append("-fgpu-rdc")

    def build_script(self) -> str:
        lines = ["# Generated.", "mkdir lib static both", "echo 'int main() {}' | c++ -c -x c++ - -o main.o",
                 "keep() { objcopy -j '__CLANG_OFFLOAD_BUNDLE*' -j .llvm.offloading \"$@\"; }"]
        for module in self.modules:
            name, second_member = module.name, self.random.choice(self.modules).name
            copy = name + self.random.choice([".rocm_o", "_rocm.o"])
            lines += [f"hipcc -nogpuinc -nogpulib -std=c++17 -w -fPIC {' '.join(module.flags)} -c {name}.hip -o {name}.o",
                      f"keep {name}.o {copy}; ar crs static/lib{name}_rocm.a {copy}; keep {name}.o {name}.rocm_o",
                      f"ar crs{'T' if self.chance(0.15) else ''} lib/lib{name}.a {name}.o",
                      f"ar crs both/lib{name}.a {name}.o; c++ -shared -x c++ /dev/null -o both/lib{name}.so",
                      f"pairs=\"$pairs lib/libpair{module.number}.a,{name}.o,{second_member}.o\""]
        return "\n".join([*lines, "for pair in $pairs; do ar crs $(echo $pair | tr , ' '); done", ""])

    def spelling(self, number: int) -> str:
        """Returns one of the ways to put a module on a link line."""
        name = f"m{number}"
        usual = [f"{name}.o", f"{name}.o", f"-l{name}", f"lib/lib{name}.a", f"-l{name}_rocm"]
        rare = [f"static/lib{name}_rocm.a", f"-l:lib{name}.a", f"-Wl,-l{name}", f"{name}.rocm_o", f"-lpair{number}", f"-Wl,{name}.o",
                f"lib/libpair{number}.a", f"-l{name} -l{name}", f"-Wl,--whole-archive -l{name} -Wl,--no-whole-archive",
                f"@{name}.rsp", f"-l {name}", f"-Xlinker lib/lib{name}.a", f"{name}.o -l{name}_rocm", "-lnowhere"]
        return self.random.choice(rare if self.chance(0.15) else usual)

    def link(self) -> str:
        numbers = self.random.sample(range(len(self.modules)), self.random.choice([1, 1, 2]))
        for number in numbers:
            numbers += sorted(self.modules[number].dependencies.difference(numbers))
        first, *rest = numbers
        if rest and self.chance(0.4):
            rest.remove(self.random.choice(rest))
        inputs = [f"m{first}.o" if self.chance(0.93) else self.spelling(first), *map(self.spelling, rest)]
        targets = self.random.choice(TARGET_SETS) if self.chance(0.15) else self.targets
        options = [*arch_flags(targets), *self.random.choice([[]] * 4 + [["-O0"], ["-O1"], ["-g"]]), "-fgpu-rdc", "--hip-link"]
        driver = ["hipcc", *options] if self.chance(0.94) else self.random.choice([["hipcc", *arch_flags(targets)], ["c++"]])
        product = self.random.choice(["main.o", "-shared", "-shared", "-shared -Wl,-z,defs"])
        directories = self.random.choice(["-Llib -Lstatic"] * 12 + ["-Lboth -Llib -Lstatic", "-Wl,-Llib -Lstatic"])
        return " ".join([*driver, product, directories, *inputs, "-lamdhip64", "-o", "out"])


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("directory", type=Path)
    cli.add_argument("--seed", type=int, default=1)
    cli.add_argument("--modules", type=int, default=10)
    cli.add_argument("--links", type=int, default=50)
    cli.add_argument("--folding", type=float, default=0.0, help="the fraction of references that an optimiser may remove (default: 0)")
    args = cli.parse_args()
    generator = Generator(args.seed, args.modules, args.folding)
    args.directory.mkdir(parents=True, exist_ok=True)
    files = {"all.h": HEADER + generator.declarations(), "build.sh": generator.build_script(),
             "links.txt": "".join(generator.link() + "\n" for _ in range(args.links))}
    for module in generator.modules:
        files[f"{module.name}.hip"] = "\n".join(['#include "all.h"', *module.lines, ""])
        files[f"{module.name}.rsp"] = f"lib/lib{module.name}.a\n"
    for name, text in files.items():
        (args.directory / name).write_text(text)
    return 0
