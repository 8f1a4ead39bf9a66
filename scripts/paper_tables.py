"""Trains every method on your data, and writes the Cosmo3DFlow paper's Tables 2, 3 and 4 and its steps figure.

The results go to OUT/tables.md and OUT/steps.png. The same command carries on after an interruption.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]


@dataclass(frozen=True)
class Method:
    label: str
    preset: str
    solver: str
    steps: int


LINEAR = Method("Linear", "paper/linear", "euler", 0)
ZELDOVICH = Method("Zel'dovich", "paper/zeldovich", "euler", 0)
DIFFUSION = Method("Diffusion", "paper/diffusion", "euler", 1000)
VOXEL_FLOW = Method("Voxel flow", "paper/voxel-flow", "euler", 100)
PAPER = Method("Published flow", "paper/ablation4", "euler", 100)
ABLATIONS = [
    Method("Ablation: plain U-Net on voxels", "paper/ablation1", "euler", 100),
    Method("Ablation: wavelets", "paper/ablation2", "euler", 100),
    Method("Ablation: and conditioning and skips", "paper/ablation3", "euler", 100),
    PAPER,
]
GAUSSIAN = Method("Ours, no network", "lh{grid}", "lagged", 0)
OURS = Method("Ours", "lh{grid}", "lagged", 2)
METHODS = [LINEAR, ZELDOVICH, DIFFUSION, VOXEL_FLOW, *ABLATIONS, GAUSSIAN, OURS]

# In a short run, the paper's rate of 1e-4 and its batches of 16 would leave its methods barely trained.
SHORT_RUN = ["train.learning_rate=2e-3", "train.schedule=cosine", "train.warmup_steps=30", "train.batch=1"]
SCORES = {"VRMSE": "vrmse", "Spread/skill": "spread_skill", "Mean C": "ck", "R²": "r2", "Transfer": "tk"}


class Study:
    """One data set's runs. Each measurement is kept as a file, and is made only once."""

    def __init__(self, args: argparse.Namespace, grid: int, data: Path, folder: Path) -> None:
        self.args, self.grid, self.data, self.folder = args, grid, data, folder
        self.name = f"{data.name}, {grid}³"
        folder.mkdir(parents=True, exist_ok=True)
        request = {"data": str(data), "grid": grid}
        request |= {key: vars(args)[key] for key in ("set", "seconds", "sampling_seconds", "pairs", "draws")}
        if self.kept("request", lambda: request) != request:
            sys.exit(f"{folder} holds results for other data or settings; choose another --out")

    def kept(self, name: str, measure: Callable[[], Record]) -> Record:
        path = self.folder / f"{name}.json"
        if not path.exists():
            print(f"{self.name}: {name}", file=sys.stderr, flush=True)
            path.with_suffix(".partial").write_text(json.dumps(measure()))
            path.with_suffix(".partial").rename(path)
        record: Record = json.loads(path.read_text())
        return record

    def run(self, *arguments: object) -> Record:
        """What the command prints under --json, with its wall time and its peak resident memory."""
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            process = subprocess.Popen([self.args.binary, *map(str, arguments)], stdout=output, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            cost = {"seconds": time.perf_counter() - start, "host_mb": usage.ru_maxrss / 1e3}
            output.seek(0)
            log.seek(0)
            if status != 0:
                sys.exit(f"{process.args!r} failed:\n{log.read()}")
            return (json.load(output) if "--json" in arguments else {}) | cost

    def run_name(self, method: Method) -> str:
        return {GAUSSIAN: "gaussian", OURS: "ours"}.get(method, Path(method.preset).name)

    def config(self, method: Method) -> list[str]:
        # The batch and the network are those of the nearest grid that has presets.
        nearest = min((32, 64, 128), key=lambda grid: abs(grid - self.grid))
        settings = [f"data.grid={self.grid}", f"data.path={self.data}"]
        if method.preset.startswith("paper/") and method.steps > 0:
            settings += SHORT_RUN if self.args.seconds else [f"train.batch={512 // nearest}"]
        settings += self.args.set + (["train.epochs=0"] if method.steps == 0 else [])
        return ["--config", method.preset.format(grid=nearest), *(f"--set={setting}" for setting in settings)]

    def bench(self, method: Method, *options: str) -> Record:
        name = "-".join([self.run_name(method), "bench", *(option.strip("-") for option in options)])
        return self.kept(name, lambda: self.run("bench", "--no-forecast", *self.config(method), *options, "--json"))

    def train(self, method: Method) -> Record:
        name, length = self.run_name(method), []
        if self.args.seconds and method.steps > 0:
            # Our recipe pays for its fit, and about half as much again to prepare its examples.
            seconds = self.args.seconds - (1.5 * self.train(GAUSSIAN)["seconds"] if method == OURS else 0)
            steps = round(seconds / self.bench(method)["train_step_s"])
            if steps < 1:
                sys.exit(f"--seconds leaves no time to train {name} on {self.name}")
            length = ["--set=train.epochs=10000000", f"--set=train.max_steps={steps}"]
        return self.kept(name, lambda: self.run("train", *self.config(method), *length, "--out", self.folder / name))

    def score(self, method: Method, solver: str | None = None, steps: int | None = None) -> Record:
        name, solver, steps = self.run_name(method), solver or method.solver, steps or method.steps
        training, pairs = self.train(method), self.args.pairs
        if self.args.sampling_seconds and steps > 0:
            passes = steps * self.args.draws * (2 if solver == "heun" else 1)
            pairs = min(pairs, max(1, int(self.args.sampling_seconds / passes / self.bench(method)["forward_s"])))
        options = [f"--solver={solver}", f"--steps={steps}", f"--pairs={pairs}", f"--draws={self.args.draws}", "--json"]
        scores = self.kept(f"{name}-{solver}{steps}", lambda: self.run("eval", "--model", self.folder / name, *options))
        scores |= {key: math.nan for key in SCORES.values() if scores[key] is None}
        return scores | {"training_s": training["seconds"]}

    def row(self, method: Method, columns: Iterable[str]) -> list[str]:
        scores = self.score(method)

        def gpu_memory() -> str:
            timings = self.bench(method, "--forward-only")
            return "" if timings["device"].startswith("CPU") else f"{timings['peak_bytes'] / 1e6:.0f}"

        cells: dict[str, Callable[[], str]] = {
            "Data": lambda: self.name,
            "Method": lambda: method.label,
            "Training, s": lambda: f"{scores['training_s']:.0f}",
            "Steps": lambda: str(method.steps),
            "Pairs": lambda: str(scores["pairs"]),
            "Sample, s": lambda: f"{scores['seconds'] / scores['pairs'] / scores['samples']:.3g}",
            "Host memory, MB": lambda: f"{scores['host_mb']:.0f}",
            "GPU memory, MB": gpu_memory,
        }
        return [f"{scores[SCORES[column]]:.3f}" if column in SCORES else cells[column]() for column in columns]


def table(title: str, studies: list[Study], methods: list[Method], columns: list[str]) -> str:
    columns = ["Data", "Method", *columns]
    rows = [columns, ["---"] * len(columns), *(study.row(method, columns) for study in studies for method in methods)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def draw_steps(studies: list[Study], path: Path) -> None:
    """VRMSE beside spread/skill, since a sampler with too little spread has a better VRMSE and is wrong."""
    # Imported last, because a child's peak memory counts its parent's.
    from matplotlib.figure import Figure

    curves = [
        (DIFFUSION, "euler", [10, 100, 1000]),
        (DIFFUSION, "heun", [5, 10]),
        (PAPER, "euler", [1, 2, 5, 10, 100]),
        (PAPER, "heun", [2, 5, 10]),
        (OURS, "lagged", [1, 2, 5, 10, 100]),
    ]
    figure = Figure(figsize=(10, 3.6 * len(studies)), layout="constrained")
    for study, panels in zip(studies, figure.subplots(len(studies), 2, squeeze=False), strict=True):
        for panel, title in zip(panels, ("VRMSE", "Spread/skill"), strict=True):
            for method, solver, counts in curves:
                values = [study.score(method, solver, steps)[SCORES[title]] for steps in counts]
                panel.semilogx(counts, values, "o-", label=f"{method.label}, {solver}")
            panel.set(xlabel="Steps", ylabel=title)
            panel.set_title(study.name, parse_math=False)
        # A diverging sampler would otherwise flatten the other curves.
        panels[0].set_ylim(0, min(panels[0].get_ylim()[1], 3 * study.score(OURS)["vrmse"]))
        panels[1].axhline(1, color="grey", linewidth=0.8)
        panels[1].legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument(
        "--data", nargs=2, action="append", required=True, metavar=("GRID", "FOLDER"), help="once for each data set"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/tables"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every method")
    parser.add_argument("--seconds", type=float, help="train each network for this long, not for its preset's epochs")
    parser.add_argument("--sampling-seconds", type=float, help="score fewer pairs where a row would take longer")
    parser.add_argument("--pairs", type=int, default=1_000_000, help="score at most this many test pairs")
    parser.add_argument("--draws", type=int, default=4, help="samples of each pair (default: 4)")
    args = parser.parse_args()
    if args.draws < 2 or not all(grid.isdecimal() for grid, _ in args.data):
        parser.error("--draws must be at least 2, and --data takes the grid before the folder")

    studies = [
        Study(args, int(grid), Path(folder).absolute(), args.out / f"{Path(folder).absolute().name}-{grid}")
        for grid, folder in args.data
    ]
    cost = ["Steps", "Sample, s", "Host memory, MB", "GPU memory, MB"]
    tables = [
        table("Table 2: accuracy", studies, [DIFFUSION, PAPER, OURS], ["Steps", "Pairs", *SCORES]),
        table("Table 3: ablations", studies, ABLATIONS, ["Pairs", *SCORES]),
        table("Table 4: the cost of sampling", studies, [DIFFUSION, VOXEL_FLOW, PAPER, OURS], cost),
        table("Every method", studies, METHODS, ["Training, s", "Steps", "Pairs", *SCORES, "Sample, s"]),
    ]
    sources = "".join(f"- {study.name}: {study.score(OURS)['data']}\n" for study in studies)
    notes = "Times are of whole commands, scoring included. A training that was resumed counts only its last part.\n"
    if args.sampling_seconds:
        notes += "Costly rows, and points in the figure, score fewer pairs, which matters if the cosmology varies.\n"
    (args.out / "tables.md").write_text("\n".join([f"# Results\n\n{sources}", notes, *tables]))
    draw_steps(studies, args.out / "steps.png")
    print((args.out / "tables.md").read_text())


if __name__ == "__main__":
    main()
