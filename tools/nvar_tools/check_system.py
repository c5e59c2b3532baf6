"""Compares `nvar check` with `ldd -r` on every ELF program and shared library under some directories.

`ldd` may run the loader that a binary names, so pass only directories that you trust.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import common
from .common import Result

SYSTEM_DIRECTORIES = ["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec",
                      "/usr/local/bin", "/usr/local/lib"]


def binaries(directory: Path) -> Iterator[Path]:
    """Finds the ET_EXEC and ET_DYN files, in either byte order.

    Symbolic links are skipped: `ldd` takes a program's $ORIGIN from the link, whereas a real start takes it from the target.
    """
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    header = file.read(18)
                if header.startswith(b"\x7fELF") and header[16:] in (b"\2\0", b"\3\0", b"\0\2", b"\0\3"):
                    yield path


def compare(nvar: str, path: Path) -> Result:
    ldd = common.run(["ldd", "-r", path])
    ours = common.run([nvar, "check", "--format", "json", path])
    if ours.returncode not in (0, 1):
        return "no report", ours.stderr.strip()
    report, text = json.loads(ours.stdout), ldd.stdout + ldd.stderr
    real = set(re.findall(r"undefined symbol: ([^\t\n,]+)", text) + re.findall(r"\t(\S+) => not found", text)
               + re.findall(r"version `([^']+)' not found", text) + re.findall(r"symbol (\S+) version \S+ not defined", text))
    errors = common.link_and_load_errors(report)
    named = {error.get("symbol") or error.get("version") or error["library"] for error in errors}
    if named - real:
        return "false alarm", f"{sorted(named - real)[:5]} {text[-200:]}"
    if report["verdict"] == "unknown":
        return "unknown", ""
    return ("missed", str(sorted(real - named)[:5])) if real - named else ("agrees, fails" if real else "agrees, loads", "")


def main() -> int:
    cli = common.argument_parser(__doc__)
    cli.add_argument("directories", metavar="DIRECTORY", nargs="*", type=Path, help="default: the system's bin and lib directories")
    common.add_nvar_option(cli)
    args = cli.parse_args()
    nvar = common.find_nvar(args.nvar)
    paths = [path for directory in args.directories or map(Path, SYSTEM_DIRECTORIES) for path in binaries(directory)]
    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path, (outcome, detail) in zip(paths, pool.map(lambda path: compare(nvar, path), paths)):
            outcomes[outcome] += 1
            if not outcome.startswith("agrees"):
                print(f"{path}: {outcome} {detail}".rstrip(), flush=True)
    common.print_totals(outcomes, "files")
    return int(not outcomes or any(outcome in outcomes for outcome in ("no report", "false alarm", "missed")))
