"""Profiles a command with perf, and attributes its CPU time to kinds of work."""

import re
import subprocess
from collections import Counter

import measure

RUNS = 5
MIN_SHARE = 0.03
# A sample belongs to the first kind whose pattern matches the function's name. Inlined code counts for its caller.
KINDS = {
    "kernel": r"^\[k\]",
    # zrip's inner loops carry the name of its SIMD library.
    "decompression": r"compression::|zrip|fearless_simd",
    "demangling": r"demangle",
    "allocation": r"rusty_alloc|__rust_\w*alloc|raw_vec",
    "copying and scanning bytes": r"^(mem\w+|bcmp)$|memchr::",
    "SHA-256": r"sha2::",
    "hash tables": r"hashbrown|indexmap|foldhash|hash::",
    "reading PTX": r"::ptx::",
    "reading ELF and fatbins": r"nvar_formats::",
    "merging and following references": r"nvar_link::nvlink|nvar_input::patterns",
    "host links": r"nvar_link::host_link",
    "loads and launches": r"nvar_link::(loader|launch)|nvar_gpu::compat",
    "search": r"nvar_\w+::search",
    "laying out the output": r"nvar_edit::",
    "printing": r"nvar::(render|terminal)|core::fmt|core::str",
}


def profile(side: measure.Side) -> str:
    samples: Counter[str] = Counter()
    record = side.output / "perf.data"
    for _ in range(RUNS):
        measure.run(side.under("perf", "record", "--quiet", "--freq=10000", "--no-buildid", "-o", record))
        script = subprocess.check_output(["perf", "script", "-i", record, "-F", "ip,sym"], text=True)
        for address, name in re.findall(r"^ *(\w+) (.*)", script, re.M):
            marked = f"[k] {name}" if address.startswith("ffff") else name
            samples[next((kind for kind, pattern in KINDS.items() if re.search(pattern, marked)), "")] += 1
    shares = ((kind, count / samples.total()) for kind, count in samples.most_common())
    return ", ".join(f"{kind} {share:.0%}" for kind, share in shares if kind and share >= MIN_SHARE)
