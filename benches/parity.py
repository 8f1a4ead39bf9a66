"""Checks cosmoflow's output, loss and every gradient against PyTorch on the same weights.

Usage: python benches/parity.py BINARY [GRID ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch_model import Architecture, Loss, UNet, from_cosmoflow

LIMIT = 1e-4


def relative_error(found: Tensor, reference: Tensor) -> float:
    return float((found.double() - reference.detach().double()).norm() / reference.detach().double().norm())


def compare(dump: Path) -> dict[str, float]:
    arrays = load_file(dump)
    with safe_open(dump, "pt") as file:
        config = json.loads(file.metadata()["note"])
    model = config["model"]
    periodic = model["padding"] == "periodic"
    network = UNet(Architecture(tuple(model["multipliers"]), model["width"], model["blocks"], periodic, dropout=0))

    def section(prefix: str) -> dict[str, Tensor]:
        own = {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
        return from_cosmoflow(own, network)

    network.load_state_dict(section("weights/"))
    objective = Loss(config["data"]["grid"], config["train"]["spectrum_weight"])
    loss, velocity = objective(network, arrays["fields"], arrays["times"])
    names, parameters = zip(*network.named_parameters(), strict=True)
    gradients, ours = torch.autograd.grad(loss, parameters), section("gradient/")
    return {
        "output": relative_error(arrays["velocity"].permute(0, 4, 1, 2, 3), velocity),
        "loss": relative_error(arrays["loss"], loss),
        "worst gradient": max(relative_error(ours[name], value) for name, value in zip(names, gradients, strict=True)),
    }


def main() -> None:
    binary, grids = sys.argv[1], sys.argv[2:] or ["32"]
    # At a weight of 10 the spectrum loss is a large part of the gradient.
    variants = [[], ["model.padding=periodic", "train.spectrum_weight=10"]]
    for grid in grids:
        for settings in variants:
            with tempfile.TemporaryDirectory() as folder:
                dump = Path(folder) / "trial.safetensors"
                command = [binary, "check", "--device=cpu", f"--config=paper/lh{grid}", f"--dump={dump}"]
                subprocess.run(
                    command + [f"--set={s}" for s in ["train.dropout=0", *settings]], check=True, capture_output=True
                )
                errors = compare(dump)
            print(
                f"{grid}³",
                *settings,
                "|",
                ", ".join(f"{name} {error:.1e}" for name, error in errors.items()),
                flush=True,
            )
            if not all(error < LIMIT for error in errors.values()):
                sys.exit(f"cosmoflow differs from PyTorch by more than {LIMIT}")


if __name__ == "__main__":
    main()
