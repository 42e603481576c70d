"""One worker's share of compiling the packages that a first use of torch imports."""

import importlib.util
import os
import py_compile
from typing import Any, Dict, Iterator

# In the order in which they are first needed.
OF_IMPORT = ["numpy", "torch", "torchgen"]
OF_OPTIMISER = ["torch/_dynamo", "sympy", "mpmath"]
OF_LATER_USE = ["torchvision", "torch/_inductor", "torchaudio", "PIL", "triton"]
UNUSED_FOLDERS = {"tests", "test", "include", "benchmarks", "examples", "f2py", "physics", "_internal", "__pycache__"}


def sources(site_packages: str, workers: int) -> Iterator[str]:
    # One worker cannot get ahead of the import that runs beside it, and would compile the same files again.
    first = OF_IMPORT + OF_OPTIMISER if workers > 1 else OF_OPTIMISER + OF_IMPORT
    roots = [os.path.join(site_packages, *package.split("/")) for package in first + OF_LATER_USE]
    for root in roots:
        for folder, subfolders, files in os.walk(root):
            kept = (name for name in subfolders if name not in UNUSED_FOLDERS)
            subfolders[:] = sorted(name for name in kept if os.path.join(folder, name) not in roots)
            yield from (os.path.join(folder, name) for name in sorted(files) if name.endswith(".py"))


def main(arguments: Dict[str, Any]) -> None:
    if hasattr(os, "nice"):
        os.nice(5)
    for number, source in enumerate(sources(arguments["site_packages"], arguments["workers"])):
        is_mine = number % arguments["workers"] == arguments["worker"]
        if is_mine and not os.path.exists(importlib.util.cache_from_source(source)):
            py_compile.compile(source)
