"""Writes a case of random links by clang's CUDA, clang's OpenMP or GCC's OpenMP. A seed always gives the same case.

The directory's name selects the toolchain, as it does for the oracle: it starts with clang-, omp- or gcc-.
The case has source files that use each other's symbols, libraries of their objects, and link commands.
"""

from abc import ABC, abstractmethod
from pathlib import Path

from . import common
from .random_modules import Module, ModuleGenerator

CUDA_HEADER = """\
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
struct dim3 { unsigned x, y, z; dim3(unsigned x = 1) : x(x), y(1), z(1) {} };
extern "C" int __cudaPushCallConfiguration(dim3, dim3, unsigned long = 0, void * = 0);
extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" __device__ void *malloc(unsigned long);
__device__ inline void *operator new(unsigned long, void *place) { return place; }
extern __shared__ int scratch[];
__device__ int absent(int);
"""
C_HEADER = """\
#include <math.h>
double atof(const char *);
int printf(const char *, ...), omp_get_thread_num(void), on_host(int);
"""


class Generator(ModuleGenerator, ABC):
    """What the toolchains have in common."""

    extension: str
    compiler: str
    target_sets: list[list[str]]

    def __init__(self, seed: int, count: int) -> None:
        super().__init__(seed)
        self.targets = self.target_sets[seed % len(self.target_sets)]
        self.lto_share = self.random.choice([0, 0, 0.4, 1])
        self.sources = [Module(number, self.compile_flags()) for number in range(count)]
        for source in self.sources:
            self.fill(source)

    @abstractmethod
    def compile_flags(self) -> list[str]: ...

    @abstractmethod
    def header(self) -> str: ...

    @abstractmethod
    def statements(self, n: int | None) -> list[str]:
        """Returns statements that change `x`, and that use the symbols of file `n` if there is one."""

    @abstractmethod
    def fill(self, source: Module) -> None: ...

    @abstractmethod
    def driver(self) -> list[str]:
        """Returns a link's program and options, which the inputs follow."""

    def optimisation(self) -> list[str]:
        return [self.random.choice(["-O3", "-O2", "-O2", "-O1", "-O0"]), *self.some(("-g", 0.15))]

    def arch_flags(self, other_share: float) -> list[str]:
        targets = self.random.choice(self.target_sets) if self.chance(other_share) else self.targets
        return [f"--offload-arch={target}" for target in targets]

    def body(self, source: Module, most: int) -> str:
        numbers = [self.other(source) for _ in range(self.random.randint(0, most))]
        return " ".join(self.random.choice(self.statements(None if n == source.number else n)) for n in numbers)

    def build_script(self) -> str:
        lines = ["# Generated.", "mkdir lib both", "echo 'int on_host(int x) { return x; }' | cc -fPIC -c -x c - -o host.o",
                 "echo 'int main() {}' | cc -c -x c - -o main.o"]
        for source in self.sources:
            name = source.name
            lines += [f"{self.compiler} -w -fPIC {' '.join(source.flags)} -c {name}.{self.extension} -o {name}.o",
                      f"ar crs{'T' if self.chance(0.15) else ''} lib/lib{name}.a {name}.o",
                      f"ar crs both/lib{name}.a {name}.o; cc -shared -fno-lto {name}.o -o both/lib{name}.so"]
        lines += [f"ar crs lib/libpair{source.number}.a {source.name}.o {self.random.choice(self.sources).name}.o" for source in self.sources]
        return "\n".join([*lines, ""])

    def spelling(self, number: int) -> str:
        """Returns one of the ways to put a file's object on a link line."""
        name = f"m{number}"
        usual = [f"{name}.o", f"{name}.o", f"-l{name}", f"lib/lib{name}.a"]
        rare = [f"-l:lib{name}.a", f"-Wl,-l{name}", f"-lpair{number}", f"-Wl,{name}.o", f"lib/libpair{number}.a", f"-l{name} -l{name}",
                f"-Wl,--whole-archive -l{name} -Wl,--no-whole-archive", f"-Xlinker lib/lib{name}.a", f"both/lib{name}.so"]
        return self.random.choice(rare if self.chance(0.15) else usual)

    def libraries(self) -> list[str]:
        return ["-lm"]

    def link(self) -> str:
        numbers = self.random.sample(range(len(self.sources)), self.random.choice([1, 1, 2]))
        for number in numbers:
            numbers += sorted(self.sources[number].dependencies.difference(numbers))
        first, *rest = sorted(numbers, reverse=True) if self.chance(0.8) else numbers
        if rest and self.chance(0.3):
            rest.remove(self.random.choice(rest))
        inputs = [f"m{first}.o" if self.chance(0.9) else self.spelling(first), *map(self.spelling, rest)]
        product = self.random.choice(["main.o", "main.o", "-shared", "-shared -Wl,-z,defs"])
        directories = "-Lboth -Llib" if self.chance(0.06) else "-Llib"
        return " ".join([*self.driver(), product, directories, *inputs, "host.o", *self.libraries(), "-o", "out"])


class ClangCuda(Generator):
    extension = "cu"
    compiler = "clang++ --offload-new-driver -nocudainc -fgpu-rdc"
    target_sets = [["sm_80"], ["sm_75", "sm_80"], ["sm_86"]]

    def compile_flags(self) -> list[str]:
        return [*self.arch_flags(0.08), *self.optimisation(), *self.some(("-foffload-lto", self.lto_share))]

    def header(self) -> str:
        return CUDA_HEADER + "".join(
            f"__device__ int f{n}(int); __device__ int g{n}(int); __device__ int w{n}(int); __global__ void k{n}(int *);\n"
            f"extern __device__ int v{n}; extern __constant__ int c{n}[4];\n"
            f"template <int N> __device__ int t{n}(int x) {{ return f{n}(x) + N; }}\n"
            f"struct S{n} {{ __device__ virtual int a(int); }};\n" for n in range(len(self.sources)))

    def statements(self, n: int | None) -> list[str]:
        if n is None:
            return ["x += scratch[x];", "x = x * x + 7;", "x += *(volatile int *)malloc(x);"]
        return [f"x = f{n}(x);", f"x = g{n}(x) + 1;", f"x += v{n};", f"v{n} = x;", f"x += c{n}[x & 3];", f"x = t{n}<{n % 3}>(x);",
                f"if (x > 5) x = f{n}(x);", f"for (int i = x; i < 9; ++i) x += g{n}(i);", f"x = w{n}(x);",
                f"{{ int (*volatile call)(int) = f{n}; x = call(x); }}"]

    def fill(self, source: Module) -> None:
        n, add, any_number = source.number, source.lines.append, self.random.randrange(len(self.sources))
        for name in ("f", "g"):
            add(f"__device__ int {name}{n}(int x) {{ {self.body(source, 2)} return x * 3 + {n}; }}")
        add(f"__device__ int v{n} = 1; __constant__ int c{n}[4] = {{1, 2, 3, 4}};")
        add(f"__device__ __attribute__((weak)) int w{n}(int x) {{ {self.body(source, 1)} return x + 2; }}")
        add(f"__device__ int S{n}::a(int x) {{ return x + 1; }}")
        add(f"__global__ void k{n}(int *p) {{ int x = *p; {self.body(source, 3)} *p = x; }}")
        if self.chance(0.3):
            add(f"__device__ int dead{n}(int x) {{ return absent(x) + f{any_number}(x); }}")
        if self.chance(0.1):
            add(f"__device__ int unused{n}(int x) {{ return x + v{any_number}; }}")
        if self.chance(0.12):
            add(f"__device__ int (*hook{n})(int) = f{self.other(source)};")
        if self.chance(0.15):
            add(f"__global__ void make{n}(void *p) {{ new (p) S{self.other(source)}; }}")
        if self.chance(0.2):
            add(f"static __global__ void own(int *p) {{ int x = *p; {self.body(source, 1)} *p = x; }} void own{n}() {{ own<<<1, 1>>>(0); }}")
        if self.chance(0.03):
            add(f"void launch{n}() {{ k{self.other(source)}<<<1, 1>>>(0); }}")
        if self.chance(0.04) and any_number != n:
            add(f"__device__ int g{any_number}(int x) {{ return x - 1; }}")
        if self.chance(0.03):
            add(f"__global__ void broken{n}(int *p) {{ *p = absent(*p); }}")

    def driver(self) -> list[str]:
        if self.chance(0.04):
            return ["c++"]
        options = self.some(("-foffload-lto", self.lto_share / 2), ("-O2", 0.3), ("-O0", 0.05), ("-g", 0.1), ("-fgpu-rdc", 0.2))
        return ["clang++", self.random.choice(["--offload-link", "--offload-link", "--offload-new-driver"]), *options,
                *(self.arch_flags(0.2) if self.chance(0.4) else [])]

    def libraries(self) -> list[str]:
        return self.some(("-lcudart", 0.95))


class OpenMp(Generator):
    """The sources are the same for clang and GCC."""

    extension = "c"
    # This share of the files has a device function that no region calls, and that needs a function of the host.
    dead_share = 0.15

    def header(self) -> str:
        return C_HEADER + "".join(f"int f{n}(int), g{n}(int);\n#pragma omp declare target\nextern int v{n};\n#pragma omp end declare target\n"
                                  for n in range(len(self.sources)))

    def statements(self, n: int | None) -> list[str]:
        if n is None:
            common_ones = ["x = x * x + 7;", "x += omp_get_thread_num();", "x += 9 * sin(x);", "x /= x + 3;"]
            return [*common_ones * 12, "x += cbrt(x);", 'x += printf("%d\\n", x);', "x += atof((char *)&x);", "x = on_host(x);"]
        return [f"x = f{n}(x);", f"x = g{n}(x) + 1;", f"x += v{n};", f"v{n} = x;", f"if (x > 5) x = f{n}(x);",
                f"for (int i = x; i < 9; ++i) x += g{n}(i);"]

    def fill(self, source: Module) -> None:
        n, add = source.number, source.lines.append
        add(f"int v{n} = 1;")
        for name in ("f", "g"):
            add(f"int {name}{n}(int x) {{ {self.body(source, 2)} return x * 3 + {n}; }}")
            if self.chance(0.97):
                add(f"#pragma omp declare target({name}{n})")
        if self.chance(self.dead_share):
            add(f"int dead{n}(int x) {{ return on_host(x); }}\n#pragma omp declare target(dead{n})")
        if self.chance(0.15):
            add(f"static int helper(int x) {{ {self.body(source, 2)} return x; }}\n"
                f"int help{n}(int x) {{\n#pragma omp target map(x)\nx = helper(x);\nreturn x; }}")
        for k in range(self.random.choice([0, 1, 1, 2])):
            if self.chance(0.85):
                add(f"int run{n}_{k}(int x) {{\n#pragma omp target map(x)\n{{ {self.body(source, 3)} }}\nreturn x; }}")
            else:
                add(f"void loop{n}_{k}(int *p, int count) {{\n#pragma omp target teams distribute parallel for map(p[:count])\n"
                    f"for (int j = 0; j < count; ++j) {{ int x = p[j]; {self.body(source, 3)} p[j] = x; }} }}")


class ClangOpenMp(OpenMp):
    compiler = "clang -fopenmp"
    target_sets = [["sm_80"], ["gfx90a"], ["sm_80", "gfx90a"]]

    def compile_flags(self) -> list[str]:
        offloading = [*self.arch_flags(0.08), *self.some(("-foffload-lto", self.lto_share))] if self.chance(0.95) else []
        return [*offloading, *self.optimisation()]

    def driver(self) -> list[str]:
        if self.chance(0.06):
            return self.random.choice([["clang", "-fopenmp"], ["gcc", "-fopenmp"], ["clang", "-fopenmp", "--offload-link"]])
        return ["clang", "-fopenmp", *self.arch_flags(0.1), *self.some(("-foffload-lto", self.lto_share / 2), ("-O2", 0.6), ("-g", 0.1))]


class GccOpenMp(OpenMp):
    compiler = "gcc"
    dead_share = 0.03
    target_sets = [["nvptx-none"]] * 4 + [["amdgcn-amdhsa"]]

    def compile_flags(self) -> list[str]:
        extras = self.some(("-fopenmp", 0.95), ("-fcf-protection", 0.04), ("-fstack-protector-all", 0.04))
        return [*self.optimisation(), *extras]

    def driver(self) -> list[str]:
        options = self.some(("-fopenmp", 0.97), ("-foffload-options=-lm", 0.8), ("-O2", 0.3), ("-fuse-ld=gold", 0.08),
                            ("-fuse-ld=lld", 0.03), ("-fno-lto", 0.02), ("-foffload-options=-fcf-protection=none", 0.1))
        return ["gcc", "-foffload=disable" if self.chance(0.03) else f"-foffload={self.targets[0]}", *options]


GENERATORS: dict[str, type[Generator]] = {"clang": ClangCuda, "omp": ClangOpenMp, "gcc": GccOpenMp}


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("directory", type=Path)
    cli.add_argument("--seed", type=int, default=1)
    cli.add_argument("--modules", type=int, default=8)
    cli.add_argument("--links", type=int, default=30)
    args = cli.parse_args()
    kind = GENERATORS.get(args.directory.name.split("-")[0])
    if not kind:
        common.fail(f"the name of {args.directory} starts with none of {', '.join(prefix + '-' for prefix in GENERATORS)}")
    generator = kind(args.seed, args.modules)
    args.directory.mkdir(parents=True, exist_ok=True)
    files = {"all.h": generator.header(), "build.sh": generator.build_script(),
             "links.txt": "".join(generator.link() + "\n" for _ in range(args.links))}
    for source in generator.sources:
        files[f"{source.name}.{generator.extension}"] = "\n".join(['#include "all.h"', *source.lines, ""])
    for name, text in files.items():
        (args.directory / name).write_text(text)
    return 0
