"""The jobs that show how nvar's cost grows. Each runs one command on a workload, and on one of ten times the size."""

import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path

from jobs import Job, Jobs, is_fixed, passes
from measure import Side
from workloads import LIBRARIES, LZ4_TOOLKIT

FACTOR = 10
# A larger workload fits the processor's caches less well, so linear growth is somewhat more than `FACTOR`.
MAX_GROWTH = 12
DEVICE_LINK = ["nvcc", "-dlink", "-arch=sm_80", "main.o"]
JSON = ["--format", "json"]

# A case is nvar's run at one size, and a check of its output.
Case = tuple[Side, Callable[[Side], bool]]


class Growth:
    def __init__(self, jobs: Jobs) -> None:
        self.jobs, self.workloads = jobs, jobs.workloads

    def all(self) -> dict[str, Callable[[], Job]]:
        return {
            "scale-link": lambda: self.job(LIBRARIES, self.passing_link),
            "scale-failing": lambda: self.job(LIBRARIES, self.failing_link),
            "scale-audit": lambda: self.job(LIBRARIES, lambda size: self.audit(self.workloads.installed(size))),
            "scale-directories": lambda: self.job(500, lambda size: self.audit(self.workloads.packages(size))),
            "scale-chain": lambda: self.job(100, self.passing_chain),
            "scale-chain-failing": lambda: self.job(100, self.failing_chain),
            "scale-libs": lambda: self.job(100, self.libs),
            "scale-graph": lambda: self.job(100, self.graph),
            "scale-build": lambda: self.job(50, self.failing_build),
        }

    def job(self, size: int, case: Callable[[int], Case]) -> Job:
        (large, is_large_right), (small, is_small_right) = case(FACTOR * size), case(size)
        small = dataclasses.replace(small, output=self.jobs.theirs)
        return Job(large, (str(size), small), [], lambda: is_large_right(large) and is_small_right(small), 1 / MAX_GROWTH)

    def passing_link(self, size: int) -> Case:
        return self.jobs.link(self.workloads.release(size), "link.txt", 2, LZ4_TOOLKIT, (0, 0))[0], passes

    def failing_link(self, size: int) -> Case:
        return self.jobs.link(self.workloads.release(size), "link-fail.txt", 2, LZ4_TOOLKIT, (1, 0))[0], is_fixed

    def audit(self, directory: Path) -> Case:
        return self.jobs.own(["audit", *JSON, "--gpu", "sm_80", "."], directory), passes

    def passing_chain(self, size: int) -> Case:
        flags = [flag for name in chain_names(size) for flag in (f"-Llib/{name}", f"-l{name}")]
        return self.jobs.own(["check", *JSON, "--", *DEVICE_LINK, *flags], self.workloads.chain(size)), passes

    def failing_chain(self, size: int) -> Case:
        def is_right(side: Side) -> bool:
            return names_chain(" ".join(json.loads(side.text())["findings"][0]["fixes"][0]["command"]), size)

        return self.jobs.own(["check", *JSON, "--search", "lib", "--", *DEVICE_LINK], self.workloads.chain(size), status=1), is_right

    def libs(self, size: int) -> Case:
        return self.jobs.own(["libs", "main.o", "--search", "lib"], self.workloads.chain(size)), lambda side: names_chain(side.text(), size)

    def graph(self, size: int) -> Case:
        def is_right(side: Side) -> bool:
            return re.findall(r"lib(unit\d+)\.a(?: \(see below\))?:", side.text()) == chain_names(size)

        return self.jobs.own(["graph", "main.o", "--search", "lib"], self.workloads.chain(size)), is_right

    def failing_build(self, size: int) -> Case:
        def is_right(side: Side) -> bool:
            """Checks that each library is told to link its base library, and that this fix was simulated."""
            fixes = re.findall(r"target_link_libraries\(User(\d+) \w+ Base\1\)", side.text())
            return len(set(fixes)) == size and "not simulated" not in side.text()

        return self.jobs.own(["check", *JSON, "--build", "."], self.workloads.failing_tree(size), status=1), is_right


def chain_names(size: int) -> list[str]:
    return [f"unit{number:05}" for number in range(1, size + 1)]


def names_chain(flags: str, size: int) -> bool:
    return re.findall(r"-l(unit\d+)", flags) == chain_names(size)
