"""Times whole commands on the CPU, on a small input and on one about ten times as large, beside their peers.

Run it on an idle machine. It needs Pylians.
"""

import argparse
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pylians_peer
import scipy_peer
from timing import Cosmoflow, Outcome, median_seconds, print_header, print_row

# A box's cells are those of the ready-made model for 64³.
CELL_SIZE = 15.625
SURVEY = "--z-range=0.05,0.25 --cap=north --nz=nz.txt --steps=3"
SURVEY_MODEL = "--config=survey128 --set=data.grid={side} --set=data.path=mocks{side} --set=train.epochs=1"

# Each input's name, and the command that makes it.
INPUTS = {
    "pairs{side}": "simulate --grid={side} --box-size={box} --particles={particles} --steps=4 --count=3 --seed=21",
    "samples{side}.h5": "sample --model=ready-made/lh64 --obs=pairs{side}/0.h5 --no-check",
    "mocks{side}": f"survey mock {SURVEY} --grid={{side}} --particles={{side}} --count=3 --seed=24",
    "model{side}": f"train {SURVEY_MODEL} --set=train.max_steps=4",
    "fields{side}.h5": "sample --model=model{side} --obs=mocks{side}/2.h5 --samples=2",
}


@dataclass(frozen=True)
class Case:
    name: str
    # Whatever the command writes is named "out".
    command: str
    sides: tuple[int, int] = (64, 144)
    peer_name: str = ""
    # This gives the peer's seconds, for a side and a number of threads.
    peer: Callable[[int, int], float] | None = None


def pylians_grid(side: int, threads: int) -> float:
    return pylians_peer.grid_seconds(Path(f"snap{side}"), side, threads)


def pylians_power(side: int, threads: int) -> float:
    return pylians_peer.power_seconds(Path(f"field{side}.npy"), threads)


def scipy_web(side: int, threads: int) -> float:
    return median_seconds(lambda: scipy_peer.web(Path(f"field{side}.npy"), Path("peer.h5"), threads), to_beat=0)


def scipy_noise(side: int, threads: int) -> float:
    return median_seconds(lambda: scipy_peer.white_noise(Path(f"samples{side}.h5"), Path("peer.npy"), threads))


def numpy_survey_grid(side: int, _: int) -> float:
    files = Path(f"galaxies{side}.h5"), Path(f"mocks{side}/2.h5"), Path("peer.h5")
    return median_seconds(lambda: scipy_peer.survey_grid(*files))


CASES = [
    Case(
        "`grid`, a particle for each cell",
        "grid snap{side} --grid={side} --out=out",
        (128, 280),
        "Pylians",
        pylians_grid,
    ),
    Case("`power`", "power field{side}.npy --box-size=1000 --mas=pcs", (256, 560), "Pylians", pylians_power),
    Case("`web`", "web field{side}.npy --box-size=1000 --out=out", (128, 280), "SciPy", scipy_web),
    Case("`export`", "export samples{side}.h5 --to=npy --out=out.npy", peer_name="SciPy", peer=scipy_noise),
    Case(
        "`survey grid`",
        "survey grid galaxies{side}.h5 --like=mocks{side}/2.h5 --out=out",
        peer_name="NumPy",
        peer=numpy_survey_grid,
    ),
    Case("`simulate`, 4 steps", "simulate --grid={side} --particles={particles} --steps=4 --count=1 --out=out"),
    Case(
        "`train`, 50 steps",
        "train --config=lh64 --set=data.path=pairs{side} --set=data.grid={side} --set=data.box_size={box}"
        " --set=train.max_steps=50 --out=out",
    ),
    Case("`sample`, 8 samples", "sample --model=ready-made/lh64 --obs=pairs{side}/0.h5 --no-check --out=out"),
    Case("`eval` of those", "eval --samples=samples{side}.h5 --truth=pairs{side}/0.h5 --report=out.html"),
    Case("`plot` of those", "plot samples{side}.h5 --truth=pairs{side}/0.h5 --out=out.png"),
    Case("`survey mock`", f"survey mock {SURVEY} --grid={{side}} --particles={{side}} --out=out"),
    Case("`sample`, 2 of a survey", "sample --model=model{side} --obs=mocks{side}/2.h5 --samples=2 --out=out"),
    Case("`eval` of a survey's", "eval --samples=fields{side}.h5 --truth=mocks{side}/2.h5 --report=out.html"),
    Case("`survey query`", "survey query fields{side}.h5 galaxies{side}.h5 --out=out.csv"),
]


def filled(text: str, side: int) -> str:
    return text.format(side=side, box=CELL_SIZE * side, particles=2 * side)


def write_counts(side: int) -> None:
    """Gives a survey galaxies in proportion to its cells."""
    density = 60 * (side / 64) ** 3
    Path("nz.txt").write_text(f"zmin zmax nz\n0.05 0.15 {density}\n0.15 0.25 {density}\n")


def make_inputs(cosmoflow: Cosmoflow, command: str, side: int) -> None:
    """Makes whatever a command names and the working folder lacks, and first all that those need."""
    for name, maker in INPUTS.items():
        if name in command and not Path(filled(name, side)).exists():
            make_inputs(cosmoflow, maker, side)
            cosmoflow.run(*shlex.split(filled(f"{maker} --out={name}", side)))
    if "galaxies{side}" in command:
        make_inputs(cosmoflow, "mocks{side}", side)
        with h5py.File(f"mocks{side}/2.h5") as mock, h5py.File(f"galaxies{side}.h5", "w") as catalogue:
            for column in ("ra", "dec", "z"):
                catalogue[column] = np.asarray(mock["galaxies"][column])
    if "field{side}" in command and not Path(f"field{side}.npy").exists():
        pylians_peer.write_field(Path(f"field{side}.npy"), side)
    if "snap{side}" in command and not Path(f"snap{side}.0.hdf5").exists():
        pylians_peer.write_snapshot(Path(f"snap{side}"), side, shuffled=False)


def best_of(cosmoflow: Cosmoflow, command: str) -> Outcome:
    """Repeats a quick command, and takes its least time, since other work on a machine only adds to that."""
    outcomes: list[Outcome] = []
    while len(outcomes) < 5 and sum(outcome.seconds for outcome in outcomes) < 2:
        for output in Path().glob("out*"):
            if output.is_dir():
                shutil.rmtree(output)
            else:
                output.unlink()
        outcomes.append(cosmoflow.run(*shlex.split(command)))
    return min(outcomes, key=lambda outcome: outcome.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--only", nargs="+", default=[""], help="time only the rows whose names contain one of these")
    parser.add_argument("--folder", type=Path, help="keep the inputs here, and use them again")
    arguments = parser.parse_args()
    binary = str(Path(shutil.which(arguments.binary) or arguments.binary).resolve())
    one, two = (Cosmoflow(binary, "cpu", threads) for threads in (1, 2))

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(arguments.folder or scratch)
        print_header("Command", "Cells", "One thread, s", "Two, s", "GB", "Peer", "Its time over ours")
        for case in CASES:
            if not any(part in case.name for part in arguments.only):
                continue
            for side in case.sides:
                write_counts(side)
                make_inputs(two, case.command, side)
                alone, shared = (best_of(build, filled(case.command, side)) for build in (one, two))
                peer: list[object] = ["", ""]
                if case.peer:
                    peer = [case.peer_name, case.peer(side, 2) / shared.seconds]
                print_row(case.name, f"{side}³", alone.seconds, shared.seconds, shared.gigabytes, *peer)


if __name__ == "__main__":
    main()
