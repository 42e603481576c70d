"""Times `gpus`, `plan`, `verify` and `setup` beside the driver's floor and the peers. Needs a GPU.

usage: main_job.py TORCHUP WHEELS [EARLIER]

WHEELS is a folder with torch, its companions, numpy and all that they need. EARLIER is another torchup to compare with.
"""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from harness import Command, build_floor, duration, medians, peak_mib, table, timed

ONE_LINER = "import torch; x = torch.rand(3, 3, device='cuda'); print(x @ x)"
# What is set against the earlier torchup, and in how many rounds.
UNCHANGED = {"gpus": 40, "pick": 40, "plan --offline": 40, "doctor": 15, "verify": 5}
PEERS: list[list[str]] = [
    ["nvidia-smi", "--query-gpu=name,memory.used,utilization.gpu", "--format=csv"],
    ["nvidia-smi"],
    ["nvitop", "-1"],
    ["gpustat"],
    ["rigsolve", "solve", "--want", "torch"],
]


def rows(times: dict[str, float], baseline: str) -> list[list[str]]:
    return [
        [name, duration(seconds), f"{seconds / times[baseline]:.2f}x {baseline}"] for name, seconds in times.items()
    ]


def show_profile(setup: Command, project: Path) -> None:
    """The programs of one run that took over 50 ms, each with the second at which it started and ended."""
    started = time.perf_counter()
    running: dict[str, tuple[float, str]] = {}
    found: list[list[str]] = []
    with subprocess.Popen([*setup, "-vv"], cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        for line in process.stderr or []:
            now = time.perf_counter() - started
            pid, _, said = line.decode(errors="replace").strip().partition("] ")
            if said.startswith("$ "):
                words = [Path(word).name for word in said.split()[1:] if "=" not in word]
                running[pid] = (now, " ".join(words)[:50])
            elif pid in running and now - running[pid][0] > 0.05:
                row = [running[pid][1], f"{running[pid][0]:.2f}", f"{now:.2f}"]
                # The workers that compile bytecode are many, and alike.
                if not (found and "-I -S" in row[0] and found[-1][0] == row[0]):
                    found.append(row)
    table(["program", "from", "to"], [*found, ["all of `setup`", "0.00", f"{time.perf_counter() - started:.2f}"]])


def main(torchup: Path, wheels: Path, earlier: Path | None, scratch: Path) -> None:
    sources: Command = ["--offline", "--no-index", "--find-links", wheels]
    project = scratch / "project"

    def start_afresh() -> None:
        for folder in (project, scratch / "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        project.mkdir()
        os.environ["UV_CACHE_DIR"] = str(scratch / "cache")

    def cold_by_hand() -> float:
        start_afresh()
        steps: list[Command] = [
            ["uv", "venv", "--python", sys.executable],
            ["uv", "pip", "install", "--python", ".venv", *sources, "torch", "torchvision", "torchaudio", "numpy"],
            [".venv/bin/python", Path(__file__).with_name("by_hand.py")],
        ]
        return sum(timed(step, project) for step in steps)

    def cold_setup(program: Path) -> float:
        start_afresh()
        return timed([program, "setup", "--require-gpu", *sources], project)

    def compare(commands: dict[str, Command], rounds: int) -> dict[str, float]:
        return medians({name: functools.partial(timed, each, project) for name, each in commands.items()}, rounds)

    start_afresh()
    show_profile([torchup, "setup", "--require-gpu", *sources], project)
    cold: dict[str, Callable[[], float]] = {"uv and checks": cold_by_hand}
    if earlier:
        cold["cold `setup`, earlier"] = functools.partial(cold_setup, earlier)
    cold["cold `setup`"] = functools.partial(cold_setup, torchup)
    found = rows(medians(cold, 3, warm_up=False), "uv and checks")

    floor = build_floor(scratch)
    no_op: dict[str, Command] = {"context floor": [floor, "context"], "no-op `setup`": [torchup, "setup", *sources]}
    found += rows(compare(no_op, 15), "context floor")
    quick: dict[str, Command] = {
        "NVML floor": [floor, "nvml"],
        "`gpus`": [torchup, "gpus"],
        "`plan --offline`": [torchup, "plan", "--offline"],
    }
    times = compare(quick, 30)
    installed = [peer for peer in PEERS if shutil.which(peer[0])]
    times |= medians({f"`{' '.join(peer[:2])}`": functools.partial(timed, peer, check=False) for peer in installed}, 3)
    found += rows(times, "NVML floor")

    timed(["uv", "pip", "uninstall", "--python", ".venv", "torchvision", "torchaudio"], project)
    proofs: dict[str, Command] = {
        "one-liner": [".venv/bin/python", "-c", ONE_LINER],
        "`verify`, torch alone": [torchup, "verify", "--require-gpu"],
    }
    found += rows(compare(proofs, 4), "one-liner")
    if earlier:
        for words, rounds in UNCHANGED.items():
            both: dict[str, Command] = {"earlier": [earlier, *words.split()], f"`{words}`": [torchup, *words.split()]}
            found += rows(compare(both, rounds), "earlier")[1:]
    table(["work", "median", "ratio"], found)
    print(f"Peak memory of `setup`'s main process: {peak_mib([torchup, 'setup', *sources], project):.0f} MiB\n")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        program, wheels, *other = (Path(word).resolve() for word in sys.argv[1:])
        main(program, wheels, other[0] if other else None, Path(folder))
