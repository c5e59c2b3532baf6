"""Writes cases of random host links and loads for the oracle. A seed always gives the same case.

C, C++ and CUDA translation units call each other in layers. They are packed into archives, shared libraries and
linker scripts. Each link starts with inputs that resolve its references, and some are then removed, added or moved.
"""

import random
from dataclasses import dataclass, field
from pathlib import Path

from . import common

LINKERS = ["", "-fuse-ld=gold", "-B$LINKERS/lld-19 -fuse-ld=lld", "-fuse-ld=mold"]
OTHER_RELEASES = ["-B$LINKERS/gnu-2.46 -fuse-ld=bfd", "-B$LINKERS/lld-15 -fuse-ld=lld",
                  "-B$LINKERS/lld-22 -fuse-ld=lld", "-B$LINKERS/mold-2.40 -fuse-ld=mold"]
OPTIONS = ["--gc-sections"] * 5 + [
    "-z,defs", "--no-undefined", "--allow-shlib-undefined", "--no-allow-shlib-undefined", "-E", "-Bsymbolic",
    "-Bsymbolic-functions", "--exclude-libs,ALL", "--version-script=some.map", "--version-script=some.map", "-z,muldefs",
    "--unresolved-symbols=ignore-all", "--warn-unresolved-symbols", "-rpath-link,a:b", "-rpath-link,old", "-z,now",
    "--dynamic-list=some.list", "-z,text", "--unresolved-symbols=ignore-in-shared-libs", "--unresolved-symbols=report-all"]
DIRECTORIES = ["a", "b"]
UNITS = 14
MODULES = 3
RUNTIME = "-L$CUDA_LIB -lcudart"
HIDDEN = '__attribute__((visibility("hidden"))) '


@dataclass
class Unit:
    """One translation unit, with the symbols that it defines and those that it references."""

    name: str
    defines: set[str] = field(default_factory=set)
    references: set[str] = field(default_factory=set)
    is_pic: bool = True


@dataclass
class Package:
    """An input of a link (an object, an archive or a shared library), with the ways to name it on the command line."""

    spellings: list[str]
    units: list[Unit]
    is_shared: bool = False


class Case:
    """One generated case. Any change to the order of random draws changes the case that a seed gives."""

    def __init__(self, seed: int, directory: Path) -> None:
        self.random = random.Random(seed)
        self.directory = directory
        # Some injected errors make every link of a unit fail. Their probabilities are divided by this number.
        self.rarity = self.random.choice([1, 4, 4, 12])
        self.script = [f"# Generated from seed {seed}.", "mkdir a b old", "PIC='-arch=sm_75 -Xcompiler -fPIC'"]
        self.packages: list[Package] = []
        self.loadable: list[str] = []
        self.units = [self.host_unit(number) for number in range(UNITS)]
        self.mains = [self.main_unit(number) for number in range(5)]
        self.write("empty.c", "int main(void) { return 0; }\n")
        self.package_host_units()
        self.package_modules()
        self.write("some.map", self.version_script(None, self.some_names(5)))
        self.write("some.list", "{ " + "".join(f"{name}; " for name in self.some_names(4)) + "};\n")

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def write(self, name: str, text: str) -> None:
        (self.directory / name).write_text(text)

    def some_names(self, count: int) -> list[str]:
        return [f"{self.random.choice('ffv')}{number}" for number in self.random.sample(range(UNITS), count)]

    def version_script(self, version: str | None, names: list[str]) -> str:
        names = names + ["f1*"] * self.chance(0.3)
        return f"{version or ''} {{ global: {''.join(f'{name}; ' for name in names)}{'local: *; ' * self.chance(0.7)}}};\n"

    def uses(self, unit: Unit, numbers: list[int], declarations: dict[str, str]) -> str:
        """Returns an expression that references a symbol of each numbered unit. The number UNITS is never defined."""
        terms = ["0"]
        for number in numbers:
            kind = self.random.choice("fffffvvct")
            name = f"{kind}{number}"
            attribute = self.random.choices(["", "__attribute__((weak)) ", HIDDEN], [24, 3 * (kind in "fv"), 1 / self.rarity])[0]
            shape = {"f": f"int {name}(void)", "t": f"__thread int {name}"}.get(kind, f"int {name}")
            declarations.setdefault(name, f"extern {attribute}{shape};")
            terms.append(name if kind != "f" else f"(int)(long)&{name}" if self.chance(0.1) else f"{name}()")
            unit.references.add(name)
        return " + ".join(terms)

    def host_unit(self, number: int) -> Unit:
        unit = Unit(f"u{number}", {f"{kind}{number}" for kind in "fvct"})
        declarations: dict[str, str] = {}
        others = [other for other in range(UNITS) if other > number or other < number and self.chance(0.08)]
        called = self.random.sample(others, min(len(others), self.random.choice([0, 1, 1, 2])))
        unused = [self.random.choice(others + [UNITS] * 2)] if self.chance(0.25 / self.rarity ** 0.5) else []
        attribute = self.random.choices(["", "__attribute__((weak)) ", HIDDEN, '__attribute__((visibility("protected"))) '], [20, 3, 1 / self.rarity, 1])[0]
        body = [f"{attribute}int v{number} = 1;", f"int c{number};", f"__thread int t{number};",
                f"{attribute}int f{number}(void) {{ return v{number} + {self.uses(unit, called, declarations)}; }}"]
        kept = "__attribute__((constructor)) " * self.chance(0.2)
        body.append(f"{kept}void idle{number}(void) {{ c{number} = {self.uses(unit, unused, declarations)}; }}")
        if self.chance(0.2 / self.rarity ** 0.5) and others and (duplicated := self.random.choice(others)) not in called + unused:
            weak = "__attribute__((weak)) " * self.chance(0.6)
            body.append(self.random.choice([f"{weak}int f{duplicated}(void) {{ return 0; }}", f"int c{duplicated};"]))
        if self.chance(0.15):
            body.append(f'__attribute__((section("listed"), used)) static void (*entry)(void) = idle{number};')
        elif self.chance(0.08 / self.rarity):
            body.append(f"extern char __start_listed[]; char *first{number}(void) {{ return __start_listed; }}")
        text = "\n".join([*declarations.values(), *body]) + "\n"
        if self.chance(0.25):
            text = ('#include <string>\ninline int counted() { static int count; return ++count; }\n'
                    f'extern "C" {{\n{text}}}\nint cpp{number}() {{ return counted() + std::to_string(f{number}()).size(); }}\n')
        self.compile(unit, text)
        return unit

    def main_unit(self, number: int) -> Unit:
        unit = Unit(f"main{number}")
        declarations: dict[str, str] = {}
        value = self.uses(unit, self.random.sample(range(UNITS), self.random.randint(1, 3)), declarations)
        if number < 2:
            declarations["launch"] = f"void launch{number}(void);"
            value = f"launch{number}(), {value}"
            unit.references.add(f"launch{number}")
        self.compile(unit, "\n".join(declarations.values()) + f"\nint main(void) {{ return {value}; }}\n")
        return unit

    def compile(self, unit: Unit, text: str) -> None:
        source = unit.name + (".cc" if "#include" in text else ".c")
        self.write(source, text)
        model = self.random.choices(["-fPIC", "-fPIE", "-fno-pic"], [20 * self.rarity, 3, 1])[0]
        unit.is_pic = model == "-fPIC"
        flags = [model, self.random.choice(["-O0", "-O2"])] + ["-flto -ffat-lto-objects"] * self.chance(0.04 / self.rarity)
        flags += [flag for flag, probability in [("-ffunction-sections -fdata-sections", 0.6), ("-fcommon", 0.3), ("-g", 0.2),
                                                 ("-fvisibility=hidden", 0.03 / self.rarity)] if self.chance(probability)]
        self.script.append(f"gcc {' '.join(flags)} -c {source}")

    def package_host_units(self) -> None:
        """Packages the units from the lowest layer up, so that a library can be linked against those below it."""
        rest = self.units[::-1]
        while rest:
            count = self.random.randint(1, 3)
            units, rest = rest[:count], rest[count:]
            name = f"P{len(rest)}"
            self.packages += [Package([f"{unit.name}.o"], [unit]) for unit in units if self.chance(0.4)]
            can_share = all(unit.is_pic for unit in units)
            if can_share:
                self.shared_library(name, units)
            if not can_share or self.chance(0.7):
                self.archive(name + "s" * self.chance(0.8), self.random.sample(units, len(units)))

    def archive(self, name: str, units: list[Unit]) -> None:
        path = f"{self.random.choice(DIRECTORIES)}/lib{name}.a"
        self.script.append(f"ar {self.random.choices(['crs', 'crsT', 'crS'], [20, 3, 1 / self.rarity])[0]} {path} {objects(units)}")
        spellings = [path, path, f"-l{name}", f"-l:lib{name}.a", f"-Wl,-Bstatic -l{name} -Wl,-Bdynamic",
                     f"-Wl,--whole-archive {path} -Wl,--no-whole-archive"]
        self.packages.append(Package(spellings, units))

    def shared_library(self, name: str, units: list[Unit], extra: str = "") -> None:
        """Adds a shared library. If its link fails, as it does on an undefined hidden symbol, an empty one replaces it."""
        directory = self.random.choice(DIRECTORIES)
        path = f"{directory}/lib{name}.so"
        references = {reference for unit in units for reference in unit.references}
        below = [package for package in self.packages if package.is_shared and defined(package.units) & references and self.chance(0.85)]
        flags = [f"-Wl,-soname,lib{name}.so"] * self.chance(0.8) + ["-Wl,-z,muldefs", "-La -Lb"] + self.run_path(0.7)
        versions = f"-Wl,--version-script={name}.map" if self.chance(0.3) and not extra else ""
        exported = [each for each in sorted(defined(units)) if not self.chance(0.1 / self.rarity)] or ["none"]
        self.write(f"{name}.map", self.version_script("NEW", exported))
        self.write(f"{name}.old", self.version_script("OLD", exported))
        libraries = " ".join(package.spellings[0] for package in below)

        def link(inputs: str, output: str) -> None:
            self.script.append(f"g++ -shared {' '.join(flags)} {inputs} -Wl,--no-as-needed {libraries} -Wl,--as-needed {extra}"
                               f" -o {output} 2>/dev/null || gcc -shared -xc /dev/null -o {output}")

        link(f"{versions} {objects(units)}", path)
        if self.chance(0.4):
            older = units[:self.random.randint(1, len(units))]
            link(f"{versions.replace('.map', '.old') * self.chance(0.6)} {objects(older)}", f"old/lib{name}.so")
        self.packages.append(Package([f"-l{name}", f"-l{name}", path], units, is_shared=True))
        self.loadable.append(path)
        if self.chance(0.2):
            self.script.append(f"ln -s {path} lib{name}.so")
            self.loadable.append(f"lib{name}.so")

    def run_path(self, probability: float) -> list[str]:
        directories = ["$ORIGIN", "$ORIGIN/../a", "${ORIGIN}/../b", "$ORIGIN/a", "$ORIGIN/b", "a", "b"]
        chosen = self.random.sample(directories, self.random.randint(2, len(directories)))
        if self.chance(0.15):
            chosen.insert(self.random.randint(0, 1), "old")
        tags = self.random.choice(["--enable-new-dtags", "--disable-new-dtags"])
        return [f"-Wl,{tags},-rpath,'{':'.join(chosen)}'"] * self.chance(probability)

    def package_modules(self) -> None:
        """Adds the CUDA modules. Each calls the next on the device, so a device link covers one and all that follow it."""
        modules = []
        for number in range(MODULES):
            callee = f"device{number + 1}(x)" if number + 1 < MODULES else "x"
            self.write(f"m{number}.cu", f"__device__ int device{number + 1}(int);\n__device__ int device{number}(int x) {{ return {callee}; }}\n"
                       f"__global__ void kernel{number}(int *x) {{ *x = device{number}(*x); }}\n"
                       f'extern "C" void launch{number}() {{ kernel{number}<<<1, 1>>>(nullptr); }}\n')
            self.script.append(f"nvcc $PIC -dc m{number}.cu -o m{number}.o")
            self.script.append(f"objcopy -j '.nv*' -j '__nv*' m{number}.o m{number}_nv.o && ar crs a/libM{number}_nv.a m{number}_nv.o")
            modules.append(Unit(f"m{number}", {f"launch{number}", f"wrapper{number}"}, {f"register{number}", "runtime"}))
        for number in reversed(range(MODULES)):
            module, covered = modules[number], range(number, MODULES)
            self.script.append(f"nvcc $PIC -dlink {objects(modules[number:])} -o d{number}.o")
            link = Unit(f"d{number}", {f"register{each}" for each in covered}, {f"wrapper{each}" for each in covered} | {"runtime"})
            self.packages += [Package([f"{unit.name}.o"], [unit]) for unit in (module, link)]
            self.packages.append(Package([f"-lM{number}_nv"], [Unit("copy", {f"wrapper{number}"})]))
            self.archive(f"M{number}s", [module] + [link] * self.chance(0.3))
            self.shared_library(f"M{number}", [module] + [link] * self.chance(0.4), f"{RUNTIME} -Wl,-rpath,$CUDA_LIB")
            self.shared_library(f"M{number}_final", [link], f"{RUNTIME} -Wl,-rpath,$CUDA_LIB")
        self.packages.append(Package([RUNTIME, RUNTIME, "-L$CUDA_LIB -lcudart_static"], [Unit("runtime", {"runtime"})]))

    def inputs(self, main: Unit, is_static: bool = False, prefers_shared: bool = False) -> list[str]:
        """Chooses inputs that resolve the references of `main`, and then may remove, add or move one."""
        chosen = [Package([f"{main.name}.o"], [main])]
        for package in chosen:
            for reference in sorted(reference for unit in package.units for reference in unit.references):
                providers = [provider for provider in self.packages if reference in defined(provider.units) and not (is_static and provider.is_shared)]
                is_resolved = reference in defined([unit for each in chosen for unit in each.units])
                if providers and not is_resolved and not (package.is_shared and self.chance(0.3)):
                    chosen.append(self.random.choices(providers, [1 + 9 * prefers_shared * provider.is_shared for provider in providers])[0])
        chosen.sort(key=lambda package: "runtime" in defined(package.units))
        args = [self.random.choice(package.spellings) for package in chosen]
        if self.chance(0.15) and len(args) > 1:
            args.pop(self.random.randrange(1, len(args)))
        if self.chance(0.25):
            args.insert(self.random.randint(0, len(args)), self.random.choice(self.random.choice(self.packages).spellings))
        if self.chance(0.3):
            args.insert(self.random.randrange(len(args)), args.pop(self.random.randrange(len(args))))
        return args

    def enclose(self, args: list[str], name: str) -> None:
        """Wraps a range of the arguments in a linker option, or moves it into a response file or a linker script."""
        start = self.random.randrange(len(args))
        end = self.random.randint(start + 1, len(args))
        text = " ".join(args[start:end])
        forms = [f"-Wl,--start-group {text} -Wl,--end-group"] * ("-group" not in " ".join(args)) + [
            f"-Wl,--push-state,--no-as-needed {text} -Wl,--pop-state", f"-Wl,--no-as-needed {text}"]
        if "$" not in text and "@" not in text and self.chance(0.4):
            kinds = ["@"] + ["GROUP", "INPUT"] * ("-Wl" not in text and ".ld" not in text and "-l:" not in text)
            kind = self.random.choice(kinds)
            self.write(f"{name}.ld", text.replace(" ", "\n") if kind == "@" else f"{kind} ( {text} )\n")
            forms = ["@" * (kind == "@") + f"{name}.ld"]
        args[start:end] = [self.random.choice(forms)]

    def link(self, number: int) -> str:
        kind = self.random.choices(["", "-no-pie", "-shared", "-static"], [10, 3, 5, 1])[0]
        args = self.inputs(self.random.choice(self.mains), is_static=kind == "-static")
        for step in range(self.random.choice([0, 1, 1, 2])):
            self.enclose(args, f"part{number}_{step}")
        options = [f"-Wl,{option}" for option in self.random.sample(OPTIONS, self.random.choice([0, 1, 1, 2]))]
        name = f"f{self.random.randrange(UNITS)}"
        if self.chance(0.07):
            options.append(f"-Wl,{self.random.choice(['-u,', '--export-dynamic-symbol='])}{name}")
        elif self.chance(0.04):
            self.write(f"wrap{number}.c", f"int __real_{name}(void);\nint __wrap_{name}(void) {{ return __real_{name}(); }}\n")
            self.script.append(f"gcc -fPIC -c wrap{number}.c")
            options.append(f"-Wl,--wrap={name} wrap{number}.o")
        options += ["-Wl,-z,defs"] * (kind == "-shared" and self.chance(0.5)) + ["-Wl,-rpath,a:b"] * self.chance(0.6)
        return " ".join(filter(None, [kind, *options, "-La -Lb", *args, "-o out"]))

    def program(self, number: int) -> None:
        args = self.inputs(self.random.choice(self.mains), prefers_shared=True)
        flags = self.run_path(0.95) + [flag for flag in ["-no-pie", "-Wl,-E", "-Wl,--no-as-needed"] if self.chance(0.4)]
        self.script.append(f"g++ {' '.join(flags)} -Wl,-rpath,$CUDA_LIB,--unresolved-symbols=ignore-all,-z,muldefs -La -Lb"
                           f" {' '.join(args)} -o app{number} 2>/dev/null || gcc empty.c -o app{number}")
        self.loadable.append(f"app{number}")

    def finish(self, links: int, programs: int, linkers: list[str]) -> None:
        lines = [self.link(number) for number in range(links)]
        lines = [" ".join(filter(None, ["g++", linker, line])) for line in lines for linker in linkers]
        for number in range(programs):
            self.program(number)
        self.write("links.txt", "\n".join(lines + [f"ldd-check ./{path}" for path in self.loadable]) + "\n")
        self.write("build.sh", "\n".join(self.script) + "\n")


def objects(units: list[Unit]) -> str:
    return " ".join(f"{unit.name}.o" for unit in units)


def defined(units: list[Unit]) -> set[str]:
    return {name for unit in units for name in unit.defines}


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("directory", type=Path, help="receives a directory host-SEED for each case")
    cli.add_argument("--seed", type=int, default=1, help="the seed of the first case (default: 1)")
    cli.add_argument("--cases", type=int, default=1, help="how many cases (default: 1)")
    cli.add_argument("--links", type=int, default=25, help="links, each of which is given to four linkers (default: 25)")
    cli.add_argument("--programs", type=int, default=40, help="programs to load, besides the libraries (default: 40)")
    cli.add_argument("--other-releases", action="store_true", help="use the linkers of `tools/toolchain linkers`")
    args = cli.parse_args()
    for seed in range(args.seed, args.seed + args.cases):
        directory = args.directory / f"host-{seed}"
        directory.mkdir(parents=True)
        Case(seed, directory).finish(args.links, args.programs, OTHER_RELEASES if args.other_releases else LINKERS)
    return 0
