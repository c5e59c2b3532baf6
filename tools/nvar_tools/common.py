"""What the tools and the benchmark share: paths, toolchain selection, running commands and reading nvar's reports."""

import argparse
import functools
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "tools"
TESTDATA = ROOT / "testdata"
RELEASE_BUILD = ROOT / "target/release/nvar"
CACHE = Path(os.environ.get("NVAR_ORACLE_CACHE", Path.home() / ".cache/nvar-oracle"))

Command = Sequence[str | Path]
Environment = dict[str, str]
# docs/report.schema.json describes the fields of a report and of its findings.
Report = dict[str, Any]
Finding = dict[str, Any]
# An oracle's result for one comparison: the outcome that it counts, and the detail that it prints.
Result = tuple[str, str]


def fail(message: str) -> NoReturn:
    """Prints an error under the running tool's name, and exits with status 1."""
    sys.exit(f"{Path(sys.argv[0]).name}: {message}")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def add_nvar_option(parser: argparse.ArgumentParser, default: str | Path = RELEASE_BUILD) -> None:
    parser.add_argument("--nvar", default=str(default), metavar="PATH", help="the nvar to test (default: %(default)s)")


def find_nvar(name: str | Path) -> str:
    """Returns an absolute path, because the tools run nvar in other directories. A bare name is looked up in PATH."""
    path = shutil.which(name)
    if path is None:
        fail(f"cannot find {name}: run `cargo build --release`, or pass --nvar PATH")
    return os.path.abspath(path)


@functools.cache
def toolchain(*names: str) -> Environment:
    """Installs toolchains with tools/toolchain if necessary, and returns the environment that selects them."""
    script = 'set -e; for name; do exports=$("$0" "$name"); eval "$exports"; done; env -0'
    done = subprocess.run(["sh", "-c", script, TOOLS / "toolchain", *names], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        fail(f"cannot install the toolchain {' and '.join(names)}")
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)


def run(
    command: Command, directory: str | Path | None = None, environment: Environment | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail, and captures its stdout and stderr."""
    return subprocess.run(command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace", timeout=timeout, check=False)


def run_checked(command: Command, directory: str | Path | None = None, environment: Environment | None = None) -> str:
    """Runs a command that must succeed, and returns its stdout."""
    done = run(command, directory, environment)
    if done.returncode:
        line = shlex.join(map(str, command))[:300]
        fail(f"`{line}` exited with status {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def sh(line: str, directory: Path, environment: Environment, timeout: float = 900) -> subprocess.CompletedProcess[str]:
    """Runs a shell line that may fail. It uses the C locale, because the oracles parse the real tools' messages."""
    return run(["sh", "-c", line], directory, environment | {"LC_ALL": "C"}, timeout)


def errors_of(report: Report) -> list[Finding]:
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def link_and_load_errors(report: Report) -> list[Finding]:
    """Leaves out the errors of kernel launches, which neither a linker nor `ldd -r` can detect."""
    return [error for error in errors_of(report) if error["stage"] != "launch"]


def print_totals(outcomes: Counter[str], unit: str) -> None:
    print(f"{outcomes.total()} {unit}: " + "; ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
