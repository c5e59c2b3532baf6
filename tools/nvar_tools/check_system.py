"""Gives every ELF program and library below some directories to `nvar check` and to `ldd -r`, and prints where they differ.

`ldd` may run a binary's own loader, so give it only directories that you trust.
"""
import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SYSTEM_DIRECTORIES = ["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec",
                  "/usr/local/bin", "/usr/local/lib"]


def binaries(directory: Path) -> Iterator[Path]:
    """Not links, since `ldd` takes a linked program's $ORIGIN from the link, and the kernel does not."""
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    header = file.read(18)
                if header.startswith(b"\x7fELF") and header[16:] in (b"\2\0", b"\3\0", b"\0\2", b"\0\3"):
                    yield path


def compare(nvar: str, path: Path) -> tuple[str, str]:
    ldd, ours = (subprocess.run([*command, str(path)], text=True, errors="replace", capture_output=True, check=False)
                 for command in (["ldd", "-r"], [nvar, "check", "--format", "json"]))
    if ours.returncode not in (0, 1):
        return "no report", ours.stderr.strip()
    report, text = json.loads(ours.stdout), ldd.stdout + ldd.stderr
    real = set(re.findall(r"undefined symbol: ([^\t\n,]+)", text) + re.findall(r"\t(\S+) => not found", text)
               + re.findall(r"version `([^']+)' not found", text) + re.findall(r"symbol (\S+) version \S+ not defined", text))
    errors = [finding for finding in report["findings"] if finding["severity"] == "error" and finding["stage"] != "launch"]
    named = {error.get("symbol") or error.get("version") or error["library"] for error in errors}
    if named - real:
        return "false alarm", f"{sorted(named - real)[:5]} {text[-200:]}"
    if report["verdict"] == "unknown":
        return "unknown", ""
    return ("missed", str(sorted(real - named)[:5])) if real - named else ("agrees, fails" if real else "agrees, loads", "")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("directories", metavar="DIRECTORY", nargs="*", type=Path, help="the system's bin and lib directories")
    cli.add_argument("--nvar", default="target/release/nvar")
    args = cli.parse_args()
    paths = [path for directory in args.directories or map(Path, SYSTEM_DIRECTORIES) for path in binaries(directory)]
    tally: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path, (outcome, detail) in zip(paths, pool.map(lambda path: compare(args.nvar, path), paths)):
            tally[outcome] += 1
            if not outcome.startswith("agrees"):
                print(f"{path}: {outcome} {detail}".rstrip(), flush=True)
    print(f"{tally.total()} files: " + "; ".join(f"{count} {outcome}" for outcome, count in sorted(tally.items())))
    sys.exit(not tally or any(outcome in tally for outcome in ("no report", "false alarm", "missed")))


if __name__ == "__main__":
    main()
