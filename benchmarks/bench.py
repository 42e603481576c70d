"""`torchup bench` and `tune` against their targets. Usage: bench.py TORCHUP PYTHON_WITH_TORCH [--tune]

A pageable copy is the processor's work, and its speed changes from core to core and from second to second. So both
sides run on one core, and each run of `bench` is set against the mean of torch just before it and just after.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
from typing import Any

from harness import duration, table, timed

ROUNDS = 41
COPIES = ["pinned-to-device", "pinned-to-host", "pageable-to-device", "pageable-to-host", "device-to-device"]

# Prints a rate in GB/s for each line of `work size` that it reads.
THROUGH_TORCH = """
import statistics, sys, torch

def timed(target, source, times):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(times):
        target.copy_(source, non_blocking=True)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / times

for line in sys.stdin:
    work, size = line.split()
    card = torch.randint(256, (int(size),), dtype=torch.uint8, device="cuda")
    within = work == "device-to-device"
    other = card.clone() if within else torch.ones_like(card, device="cpu", pin_memory=work.startswith("pinned"))
    ends = (other, card) if work.endswith("host") else (card, other)
    seconds = statistics.median([timed(*ends, 8 if within else 1) for _ in range(6)][1:])
    print(int(size) * (2 if within else 1) / seconds / 1e9, flush=True)
"""


def measure(command: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The card, and its figures by work."""
    card = json.loads(subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=True).stdout)["gpus"][0]
    return card, {figure["work"]: figure for figure in card["figures"]}


def interval(ratios: list[float]) -> str:
    """Where the true median lies, with a confidence of about 95%."""
    ordered, outer = sorted(ratios), int(len(ratios) / 2 - len(ratios) ** 0.5)
    return f"{ordered[outer]:.3f} to {ordered[-1 - outer]:.3f}"


def copies(native: list[str], python: str, uuid: str, sizes: dict[str, int]) -> list[list[str]]:
    on_that_card = os.environ | {"CUDA_VISIBLE_DEVICES": uuid, "OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen([python, "-c", THROUGH_TORCH], stdin=pipe, stdout=pipe, text=True, env=on_that_card) as torch:

        def through_torch(work: str) -> float:
            assert torch.stdin and torch.stdout
            print(work, sizes[work], file=torch.stdin, flush=True)
            return float(torch.stdout.readline())

        ours, theirs = [], [{work: through_torch(work) for work in COPIES}]
        for _ in range(ROUNDS):
            # torch keeps its idle context on the card meanwhile.
            ours.append(measure([*native, "--device", uuid, "--min-free-memory", "4GiB"])[1])
            theirs.append({work: through_torch(work) for work in COPIES})
    rows = []
    for work in COPIES:
        rates, peer = [figures[work]["rate"] for figures in ours], [each[work] for each in theirs]
        ratios = [2 * rate / (before + after) for rate, before, after in zip(rates, peer, peer[1:])]
        rows.append(
            [
                f"{work}, {sizes[work] >> 20} MiB",
                f"{statistics.median(rates):.1f} GB/s",
                f"torch {statistics.median(peer):.1f}",
                f"{statistics.median(ratios):.3f} ({interval(ratios)})",
                "0.97 to 1.03",
            ]
        )
    return rows


def main(torchup: str, python: str, *options: str) -> None:
    native = [torchup, "bench", "--no-env", "--quiet"]
    card, figures = measure(native)
    fp32, limit = figures["fp32"]["rate"], figures["fp32"]["theoretical"]
    rows = [["FP32 kernel", f"{fp32:.1f} TFLOP/s", f"limit {limit:.1f}", f"{fp32 / limit:.3f}", "0.85 or more"]]
    seconds = [timed(native) for _ in range(5)]
    rows.append(["bench --no-env", duration(statistics.median(seconds)), "", "", "under 3 s"])
    if "--tune" in options:
        rows.append(["tune", duration(timed([torchup, "tune", "--env", python])), "", "", "under 90 s"])
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows += copies(native, python, card["uuid"], {work: figures[work]["size"] for work in COPIES})
    table([card["name"], "torchup", "against", "ratio", "target"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
