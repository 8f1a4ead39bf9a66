"""Clocks for the benchmarks, and a way to run cosmoflow under them."""

import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# A child inherits its parent's peak memory, so a small process starts the command. For one thread, it also
# keeps the command's reading thread to the same core.
LAUNCHER = """
import os, resource, subprocess, sys, time
if sys.argv[1] == "1" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
start = time.perf_counter()
status = subprocess.run(sys.argv[2:]).returncode
kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
print(time.perf_counter() - start, kilobytes)
sys.exit(status)
"""


@dataclass(frozen=True)
class Outcome:
    output: str
    log: str
    seconds: float
    gigabytes: float


@dataclass(frozen=True)
class Cosmoflow:
    binary: str
    device: str
    threads: int

    def run(self, *arguments: object) -> Outcome:
        command = [self.binary, *map(str, arguments), f"--threads={self.threads}"]
        if arguments[0] in ("bench", "train", "sample"):
            command.append(f"--device={self.device}")
        launch = [sys.executable, "-S", "-c", LAUNCHER, str(self.threads), *command]
        result = subprocess.run(launch, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{command} failed:\n{result.stderr}")
        *output, usage = result.stdout.splitlines()
        seconds, kilobytes = map(float, usage.split())
        return Outcome("\n".join(output), result.stderr, seconds, kilobytes * 1024 / 1e9)

    def median(self, *arguments: object) -> Outcome:
        return sorted((self.run(*arguments) for _ in range(3)), key=lambda outcome: outcome.seconds)[1]

    def bench(self, grid: int, precision: str, *options: str) -> dict[str, Any]:
        arguments = ["--json", "--no-forecast", f"--config=paper/lh{grid}", f"--precision={precision}", *options]
        timings: dict[str, Any] = json.loads(self.run("bench", *arguments).output)
        return timings


def median_seconds(one_round: Callable[[], object], to_beat: float = math.inf) -> float:
    """As `cosmoflow bench` does it. A variant that is far behind `to_beat` gets one round after its warm-up."""

    def timed() -> float:
        start = time.perf_counter()
        one_round()
        return time.perf_counter() - start

    timed()
    times = [timed()]
    while (len(times) < 3 or sum(times) < 1) and min(times) < 1.25 * to_beat:
        times.append(timed())
    return statistics.median(times)


def print_row(*cells: object) -> None:
    texts = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    print("\n|", " | ".join(names), "|\n" + "|---" * len(names) + "|")
