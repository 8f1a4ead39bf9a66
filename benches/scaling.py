"""Measures how time and memory grow with an input's size, and how near the memory estimates are.

Run it on an idle machine. It takes 20 minutes on two cores, and needs 5 GB of disk and 10 GB of memory.
"""

import argparse
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import Cosmoflow, print_header, print_row

PIECE = 256**3
TINY = ["--config=paper/lh32", "--set=data.grid=8", "--set=model.width=8", "--set=sample.steps=1"]
Command = list[object]


def snapshot(folder: Path, pieces: int, grid: int = 128) -> Command:
    """Gadget's format 1, with 256³ particles a piece. The pieces are links to one file, to spare the disk."""
    counts, totals = ([0, count % 2**32, 0, 0, 0, 0] for count in (PIECE, PIECE * pieces))
    header = struct.pack("<6I8d2I6I2Id", *counts, *[0.0] * 6, 1.0, 0.0, 0, 0, *totals, 0, pieces, 1e6).ljust(256, b"\0")
    positions = np.random.default_rng(0).random((PIECE, 3), np.float32) * 1e6
    with (folder / "snap.0").open("wb") as file:
        for record in (header, positions.tobytes()):
            file.write(struct.pack("<I", len(record)) + record + struct.pack("<I", len(record)))
    for piece in range(1, pieces):
        os.link(folder / "snap.0", folder / f"snap.{piece}")
    return ["grid", folder / "snap", f"--grid={grid}", "--mas=cic", "--out", folder / "field.h5", "--overwrite"]


def field(folder: Path, grid: int) -> Command:
    np.save(folder / "field.npy", np.random.default_rng(0).standard_normal((grid,) * 3, np.float32))
    return ["power", folder / "field.npy", "--box-size=1000"]


def pairs(folder: Path, count: int) -> Command:
    start, noise = np.random.default_rng(0).normal(0, 0.1, (2, count, 8, 8, 8))
    density = np.exp(start + 0.3 * noise)
    for number in range(count):
        np.save(folder / f"{number}_z0.npy", density[number] / density[number].mean() - 1)
        np.save(folder / f"{number}_z127.npy", (start[number] - start[number].mean()) / 100)
    return ["train", *TINY, f"--set=data.path={folder}", "--set=train.epochs=1", "--out", folder / "run"]


def growth(cosmoflow: Cosmoflow, scratch: Path) -> None:
    data, model = scratch / "pairs", scratch / "model"
    cosmoflow.run("simulate", "--out", data, "--count=3", "--grid=32", "--particles=64")
    cosmoflow.run("train", "--config=lh32", f"--set=data.path={data}", "--set=train.epochs=1", "--out", model)

    def samples(folder: Path, count: int) -> Command:
        return ["sample", "--model", model, "--obs", data / "2.h5", f"--samples={count}", "--out", folder / "s.h5"]

    def simulations(folder: Path, count: int) -> Command:
        return ["simulate", "--out", folder, f"--count={count}", "--grid=8", "--particles=16", "--suite=lh"]

    print_header("Command", "Usual size", "s", "GB", "Ten times that: s", "GB", "Time ratio")
    cases: list[tuple[str, str, Callable[[Path, int], Command], int, int]] = [
        ("`grid`", "512³ particles", snapshot, 8, 80),
        ("`power`", "256³ cells", field, 256, 560),
        ("`train`, one epoch", "2000 pairs, of 8³", pairs, 2000, 20_000),
        ("`sample`", "200 samples, of 32³", samples, 200, 2000),
        ("`simulate`", "2000 pairs, of 8³", simulations, 2000, 20_000),
    ]
    for name, usual, prepare, *sizes in cases:
        outcomes = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                outcomes.append(cosmoflow.run(*prepare(Path(folder), size)))
        small, large = outcomes
        print_row(
            name, usual, small.seconds, small.gigabytes, large.seconds, large.gigabytes, large.seconds / small.seconds
        )


def limits(cosmoflow: Cosmoflow, scratch: Path) -> None:
    print_header("Command", "s", "GB")
    outcome = cosmoflow.run(*snapshot(scratch, 512))
    print_row("`grid`, 2048³ particles to 128³", outcome.seconds, outcome.gigabytes)
    with tempfile.TemporaryDirectory() as folder:
        commands: list[tuple[str, Command]] = [
            ("`grid`, 512³ particles to 1024³", snapshot(Path(folder), 8, 1024)),
            ("`power`, 1024³", ["power", f"{folder}/field.h5"]),
        ]
        for name, arguments in commands:
            outcome = cosmoflow.run(*arguments)
            print_row(name, outcome.seconds, outcome.gigabytes)


def estimate(binary: str, command: Command) -> float:
    """In GB. The limit is raised to what each refusal asks for, until the command starts."""
    limit = 0.05
    while True:
        limited = ["bash", "-c", f'ulimit -d {int(1e9 * (limit + 0.01) / 1024)} && exec "$@"', "bash", binary]
        try:
            log = subprocess.run([*limited, *map(str, command)], capture_output=True, timeout=0.5, check=False).stderr
        except subprocess.TimeoutExpired:
            return limit
        refusal = re.search(rb"needs about ([\d.]+) GB", log)
        if not refusal:
            return limit
        limit = float(refusal[1])


def estimates(cosmoflow: Cosmoflow, scratch: Path) -> None:
    print_header("Command", "Estimate, GB", "Measured, GB")

    def compare(name: str, *command: object) -> None:
        print_row(name, estimate(cosmoflow.binary, list(command)), cosmoflow.run(*command).gigabytes)

    for grid in (64, 128):
        simulate = ["simulate", "--out", scratch / str(grid), "--count=10", "--steps=1", f"--grid={grid}"]
        compare(f"`simulate`, {2 * grid}³ particles", *simulate, f"--particles={2 * grid}")
    for preset, grid, most_pairs in [("lh128", 128, 2), ("paper/lh64", 64, 8), ("paper/lh128", 128, 2)]:
        run, data = scratch / preset, scratch / str(grid)
        settings = [f"data.path={data}", f"train.max_pairs={most_pairs}", "train.max_steps=1", "sample.steps=1"]
        train = ["train", f"--config={preset}", "--out", run, *(f"--set={setting}" for setting in settings)]
        compare(f"`train`, `{preset}` on {most_pairs} pairs", *train)
        compare(
            f"`sample`, `{preset}`",
            "sample",
            "--model",
            run,
            "--obs",
            data / "9.h5",
            "--samples=2",
            "--out",
            run / "s.h5",
        )


def main() -> None:
    parts = {"growth": growth, "limits": limits, "estimates": estimates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    args = parser.parse_args()
    for name in args.only or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Cosmoflow(args.binary, "cpu", args.threads), Path(scratch))


if __name__ == "__main__":
    main()
