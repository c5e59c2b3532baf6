"""The command line of `tools/run`, which selects a tool by name and passes it the remaining arguments."""

import importlib
import sys
from types import ModuleType

# Each tool is the module of the same name, with a function `main() -> int` that parses sys.argv.
TOOLS = [
    "oracle",
    "launch-oracle",
    "build-oracle",
    "scram-oracle",
    "inspect-oracle",
    "prune-oracle",
    "wheel-oracle",
    "check-system",
    "generate-case",
    "generate-host-case",
    "generate-hip-case",
    "generate-offload-case",
    "generate-layouts",
    "make-release",
    "known-libraries",
]


def load(name: str) -> ModuleType:
    return importlib.import_module(f"nvar_tools.{name.replace('-', '_')}")


def usage() -> str:
    summaries = [f"  {name:23}{str(load(name).__doc__).splitlines()[0]}" for name in TOOLS]
    return "\n".join(["usage: tools/run NAME [ARGUMENT...]", "", *summaries, "", "`tools/run NAME --help` lists a tool's options."])


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else None
    if name in ("-h", "--help"):
        print(usage())
        return 0
    if name is None or name not in TOOLS:
        print(usage(), file=sys.stderr)
        return 2
    # The tool's name becomes the program's name in usage and error messages.
    del sys.argv[0]
    status: int = load(name).main()
    return status
