"""Runs commands, and measures their time, their memory and their use of files."""

import dataclasses
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from nvar_tools.common import Command, Environment

# A run longer than this is not repeated unless it waited for the disk, since the noise is small in comparison.
LONG_SECONDS = 20.0
SECONDS_FOR_REPEATS = 15.0
MIN_RUNS, MAX_RUNS = 5, 201
SAMPLE_SECONDS = 0.0005

# This is what `wait4` returns.
End = tuple[int, int, resource.struct_rusage]


@dataclasses.dataclass(frozen=True)
class Side:
    """One side of a comparison: the commands with which one tool does a job, in order."""

    commands: Sequence[Command]
    directory: Path
    # This directory is emptied before each run. It also receives the files `stdout` and `stderr`.
    output: Path
    variables: Environment
    status: int = 0
    # This shell command restores the inputs before each run, and is not timed.
    preparation: str = ""

    def text(self, stream: str = "stdout") -> str:
        return (self.output / stream).read_text(errors="replace")

    def under(self, *prefix: str | Path, **variables: str) -> "Side":
        """Returns this side with a launcher before each command, and with extra environment variables."""
        commands = [[*prefix, *command] for command in self.commands]
        return dataclasses.replace(self, commands=commands, variables=self.variables | variables)


@dataclasses.dataclass(frozen=True)
class Cost:
    """The measurements of a single run."""

    wall: float
    cpu: float
    bytes_from_disk: int = 0


@dataclasses.dataclass(frozen=True)
class Figures:
    """The measurements that are reported for a side. The times are medians."""

    wall: float
    cpu: float
    # This is the peak resident size of the largest process, including the pages of mapped files.
    resident: int


def wait(process: int) -> End:
    return os.wait4(process, 0)


def run(side: Side, wait_for: Callable[[int], End] = wait) -> Cost:
    shutil.rmtree(side.output, ignore_errors=True)
    side.output.mkdir(parents=True)
    os.chdir(side.directory)
    if side.preparation:
        subprocess.run(side.preparation, shell=True, check=True)
    lines = [[os.fspath(arg) for arg in command] for command in side.commands]
    programs = [shutil.which(line[0], path=side.variables["PATH"]) or sys.exit(f"bench: no {line[0]}") for line in lines]
    with open(side.output / "stdout", "wb") as stdout, open(side.output / "stderr", "wb") as stderr:
        streams = [(os.POSIX_SPAWN_DUP2, stdout.fileno(), 1), (os.POSIX_SPAWN_DUP2, stderr.fileno(), 2)]
        start = time.perf_counter()
        ends = [wait_for(os.posix_spawn(program, line, side.variables, file_actions=streams)) for program, line in zip(programs, lines)]
        wall = time.perf_counter() - start
    for line, (_, status, _) in zip(lines, ends):
        if (code := os.waitstatus_to_exitcode(status)) != side.status:
            sys.exit(f"bench: status {code}, not {side.status}: {' '.join(line)[:300]}\n{side.text('stderr')[-2000:]}")
    cpu = sum(usage.ru_utime + usage.ru_stime for *_, usage in ends)
    return Cost(wall, cpu, 512 * sum(usage.ru_inblock for *_, usage in ends))


def first_run(side: Side) -> tuple[Cost, int]:
    """Warms the caches, and measures the peak resident size.

    GNU time starts the commands, because a direct child would inherit Python's own peak.
    """
    log = side.output / "peaks"
    cost = run(side.under("time", "--quiet", "--append", "--format=%M", f"--output={log}"))
    peak = max(map(int, log.read_text().split())) << 10
    log.unlink()
    return cost, peak


def figures(sides: Sequence[Side]) -> list[Figures]:
    """Measures the sides in alternation, so that a change in the machine's load affects them all alike."""
    firsts = [first_run(side) for side in sides]
    costs = [[cost] if cost.wall > LONG_SECONDS and cost.cpu > cost.wall / 2 else [] for cost, _ in firsts]
    short = [position for position, own in enumerate(costs) if not own]
    round_seconds = sum(firsts[position][0].wall for position in short) or 1
    for _ in range(min(max(MIN_RUNS, int(SECONDS_FOR_REPEATS / round_seconds)), MAX_RUNS)):
        for position in short:
            costs[position].append(run(sides[position]))
    return [
        Figures(statistics.median(cost.wall for cost in own), statistics.median(cost.cpu for cost in own), peak)
        for own, (_, peak) in zip(costs, firsts)
    ]


def heap_peak(side: Side) -> int:
    """Returns the peak of the resident memory that no file backs. The kernel keeps no such peak, so it is sampled."""
    kilobytes = [0]

    def sample_until_end(process: int) -> End:
        while not (end := os.wait4(process, os.WNOHANG))[0]:
            kilobytes.extend(map(int, re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())))
            time.sleep(SAMPLE_SECONDS)
        return end

    run(side, sample_until_end)
    return max(kilobytes) << 10


def files_opened(side: Side, inputs: Iterable[Path]) -> tuple[int, int]:
    """Returns how many times inputs were opened, and how many distinct inputs were."""
    trace = side.output / "trace"
    run(side.under("strace", "-f", "-A", "-z", "-y", "--seccomp-bpf", "-e", "trace=open,openat", "-o", trace))
    known = {str(path.resolve()) for path in inputs}
    opened = [path for path in re.findall(r"= \d+<(.*)>$", trace.read_text(), re.M) if path in known]
    return len(opened), len(set(opened))


def bytes_from_disk(side: Side, inputs: Iterable[Path]) -> int:
    """Evicts the inputs from the page cache and counts the bytes read. Read-ahead counts, as it would over a network."""
    subprocess.run("sync", check=True)
    for path in inputs:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return run(side).bytes_from_disk
