"""Measures how well `sample` judges observations and cosmologies, on boxes that its models have not seen.

It takes about ten minutes on two cores, nearly all for simulations. Those are kept in `--folder`, if one is named.
"""

import argparse
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray
from timing import print_header, print_row

Array = NDArray[np.float32]

GRID = 32
FINE_GRID = 128
SAMPLES = 8
TEST_BOXES = 100
ODD_BOXES = 10
ORDERS = {"ngp": 1, "cic": 2, "tsc": 3, "pcs": 4}
EFFECTS = {
    "Redshift space": "--redshift-space",
    "Noise of 0.005": "--noise=0.005",
    "Noise of 0.02": "--noise=0.02",
    "3 × 10⁻⁴ tracers per (Mpc/h)³": "--tracer-density=3e-4",
    "10⁻³ tracers per (Mpc/h)³": "--tracer-density=1e-3",
}


@dataclass
class Box:
    """An observation as a bare array, with the truth that its model is not told."""

    observation: Array
    start: Array
    parameters: dict[str, float]


@dataclass
class Result:
    box: Box
    samples: Array
    intervals: dict[str, Array]


class Bench:
    def __init__(self, binary: str, folder: Path) -> None:
        self.binary = binary
        self.folder = folder

    def run(self, command: str, check: bool = True) -> None:
        subprocess.run([self.binary, *command.split()], cwd=self.folder, capture_output=True, check=check)

    def simulate(self, options: str, count: int, seed: int, grid: int = GRID) -> Path:
        name = f"{options} {grid} {count} {seed}".replace("--", "").replace(" ", "_")
        if not (self.folder / name / f"{count - 1}.h5").exists():
            self.run(f"simulate {options} --grid={grid} --count={count} --seed={seed} --out={name}")
        return self.folder / name

    def train(self, data: Path, options: str = "") -> str:
        shutil.rmtree(self.folder / "model", ignore_errors=True)
        self.run(f"train --config=lh32 --set=data.path={data.name} --set=train.epochs=0 {options} --out=model")
        return "model"

    def sample(self, model: str, boxes: list[Box], options: str = "") -> list[Result]:
        """Gives a result for each box that is not refused."""
        for name in ("in", "out"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / "in").mkdir()
        for number, box in enumerate(boxes):
            np.save(self.folder / f"in/box{number}.npy", box.observation)
        names = " ".join(f"in/box{number}.npy" for number in range(len(boxes)))
        self.run(f"sample --model={model} --samples={SAMPLES} --out=out/ {options} --obs {names}", check=False)

        results = []
        for number, box in enumerate(boxes):
            path = self.folder / f"out/box{number}.h5"
            if path.exists():
                with h5py.File(path) as file:
                    names_found = [name for name in box.parameters if f"{name}_interval" in file.attrs]
                    intervals = {name: file.attrs[f"{name}_interval"] for name in names_found}
                    results.append(Result(box, file["samples"][:], intervals))
        return results

    def without_labels(self, pairs: Path) -> Path:
        plain = pairs.with_name(f"{pairs.name}_plain")
        plain.mkdir(exist_ok=True)
        for number, box in enumerate(read_boxes(pairs)):
            np.save(plain / f"{number}_z0.npy", box.observation)
            np.save(plain / f"{number}_z127.npy", box.start)
        return plain


def read_boxes(folder: Path) -> list[Box]:
    boxes = []
    for path in sorted(folder.glob("*.h5"), key=lambda path: int(path.stem)):
        with h5py.File(path) as file:
            parameters = {name: float(file.attrs[name]) for name in ("Omega_m", "sigma_8")}
            boxes.append(Box(file["z0"][:], file["z127"][:], parameters))
    return boxes


def regridded(fine: Array, fine_order: int, order: int) -> Array:
    """Changes a fine grid's window to that of a coarse grid, and folds the aliases onto that."""
    n = np.fft.fftfreq(FINE_GRID, 1 / FINE_GRID)
    window = np.sinc(n / GRID) ** order / np.sinc(n / FINE_GRID) ** fine_order
    modes = np.fft.fftn(fine) * window[:, None, None] * window[:, None] * window
    folds = FINE_GRID // GRID
    folded = modes.reshape(folds, GRID, folds, GRID, folds, GRID).mean(axis=(0, 2, 4))
    coarse: Array = np.maximum(np.fft.ifftn(folded).real, -1).astype(np.float32)
    return coarse


def spread_skill(results: list[Result]) -> float:
    variance = sum(result.samples.var(axis=0, ddof=1).mean() / result.box.start.var() for result in results)
    error = sum(((r.samples.mean(axis=0) - r.box.start) ** 2).mean() / r.box.start.var() for r in results)
    return float(np.sqrt((1 + 1 / SAMPLES) * variance / error))


def spread_skill_by_eighth(results: list[Result]) -> list[float]:
    """Pools the modes in each eighth of the bins up to the Nyquist frequency."""
    side = len(results[0].box.start)
    n = np.fft.fftfreq(side, 1 / side)
    bins = np.sqrt(n[:, None, None] ** 2 + n[:, None] ** 2 + n**2).astype(int)
    eighths = np.where(bins > 0, (bins - 1) * 16 // side, 8).clip(max=8).ravel()
    variance = np.zeros(9)
    error = np.zeros(9)
    for result in results:
        truth = np.fft.fftn(result.box.start) / result.box.start.std()
        modes = np.fft.fftn(result.samples, axes=(1, 2, 3)) / result.box.start.std()
        variance += np.bincount(eighths, modes.var(axis=0, ddof=1).ravel())
        error += np.bincount(eighths, (abs(modes.mean(axis=0) - truth) ** 2).ravel())
    return list(np.sqrt((1 + 1 / SAMPLES) * variance / error)[:8])


def coverage(results: list[Result], name: str) -> str:
    """A box that no cosmology fits has no interval, and counts as a miss."""
    ends = np.array([result.intervals.get(name, np.full(3, np.nan)) for result in results])
    truths = np.array([result.box.parameters[name] for result in results])
    inside = (ends[:, 0] <= truths) & (truths <= ends[:, 2])
    return f"{inside.mean():.0%} (± {np.nanmean(ends[:, 2] - ends[:, 0]) / 2:.3f})"


def verdict(bench: Bench, model: str, boxes: list[Box]) -> str:
    results = bench.sample(model, boxes)
    refused = f"{len(boxes) - len(results)} of {len(boxes)}"
    return f"{refused}; {spread_skill(results):.2f}" if results else refused


def refusals(bench: Bench) -> None:
    columns: list[dict[str, str]] = []
    for suite, count, seed in (("fiducial", 48, 202), ("lh", 44, 201)):
        option = f"--suite={suite}"
        model = bench.train(bench.simulate(option, count, seed=13))
        column = {"Valid": verdict(bench, model, read_boxes(bench.simulate(option, TEST_BOXES, seed)))}
        fine = read_boxes(bench.simulate(f"{option} --particles={FINE_GRID}", ODD_BOXES, seed=105, grid=FINE_GRID))
        for scheme, order in ORDERS.items():
            boxes = [Box(regridded(box.observation, 4, order), regridded(box.start, 2, 2), {}) for box in fine]
            column[f"Gridded again by {scheme.upper()}"] = verdict(bench, model, boxes)
        for kind, effect in EFFECTS.items():
            column[kind] = verdict(bench, model, read_boxes(bench.simulate(f"{option} {effect}", ODD_BOXES, seed=106)))
        columns.append(column)

    print_header("Unlabelled field", "Fiducial model: refused; the rest's spread/skill", "LH model")
    for kind in columns[0]:
        print_row(kind, *(column[kind] for column in columns))


def cosmologies(bench: Bench) -> None:
    print_header("Training boxes", "VRMSE", "Spread/skill", "In its eighths", "Ω_m covered", "σ₈ covered")
    real = read_boxes(bench.simulate("--suite=lh", TEST_BOXES, seed=201))
    shifted = read_boxes(bench.simulate("--suite=lh --redshift-space", TEST_BOXES, seed=203))
    pairs = bench.simulate("--suite=lh", 44, seed=13)
    for name, data, options, boxes in (
        ("10", pairs, "--set=train.max_pairs=10", real),
        ("18", pairs, "--set=train.max_pairs=18", real),
        ("20", pairs, "--set=train.max_pairs=20", real),
        ("40", pairs, "", real),
        ("40, as bare arrays", bench.without_labels(pairs), "", real),
        ("54, in redshift space", bench.simulate("--suite=lh --redshift-space", 60, seed=5), "", shifted),
    ):
        results = bench.sample(bench.train(data, options), boxes, "--no-check")
        vrmse = np.mean([(r.samples - r.box.start).std() / r.box.start.std() for r in results])
        eighths = spread_skill_by_eighth(results)
        scores = (f"{vrmse:.3f}", f"{spread_skill(results):.2f}", f"{min(eighths):.2f} to {max(eighths):.2f}")
        print_row(name, *scores, coverage(results, "Omega_m"), coverage(results, "sigma_8"))


def error_bars(bench: Bench) -> None:
    model = bench.train(bench.simulate("--suite=fiducial", 48, seed=13))
    results = bench.sample(model, read_boxes(bench.simulate("--suite=fiducial", TEST_BOXES, seed=202)))
    density = np.array([result.box.observation for result in results])
    variance = np.array([result.samples.var(axis=0, ddof=1) for result in results]) * (1 + 1 / SAMPLES)
    error = np.array([(result.samples.mean(axis=0) - result.box.start) ** 2 for result in results])
    low, high = np.quantile(density, [0.01, 0.99])

    print_header("Part", "Spread/skill")
    for name, cells in (("The emptiest 1% of cells", density < low), ("The densest 1%", density > high)):
        print_row(name, f"{np.sqrt(variance[cells].sum() / error[cells].sum()):.2f}")
    wide = read_boxes(bench.simulate("--box-size=2000", ODD_BOXES, seed=204, grid=2 * GRID))
    for name, sampled in (("1000", results), ("2000", bench.sample(model, wide, "--box-size=2000"))):
        eighths = ", ".join(f"{value:.2f}" for value in spread_skill_by_eighth(sampled))
        print_row(f"Each eighth of the bins, in {name} Mpc/h", eighths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--folder", type=Path, help="keep the simulations here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        bench = Bench(str(Path(shutil.which(args.binary) or args.binary).resolve()), folder)
        refusals(bench)
        cosmologies(bench)
        error_bars(bench)


if __name__ == "__main__":
    main()
