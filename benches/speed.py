"""Times cosmoflow and PyTorch on the paper's network in the same run, and prints a Markdown table.

PyTorch gets the faster of its two memory layouts, cuDNN's autotuner and the fused AdamW. On Linux,
it also gets an allocator that reuses freed buffers.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_model import Architecture, Loss, UNet

PRESETS = {32: ((1, 2), 16), 64: ((1, 2, 4), 8), 128: ((1, 2, 4, 8), 4)}


class Autocast(nn.Module):
    """Runs only the network in bf16, as cosmoflow does."""

    def __init__(self, network: nn.Module, enabled: bool, layout: torch.memory_format) -> None:
        super().__init__()
        self.network, self.enabled, self.layout = network, enabled, layout

    def forward(self, state: Tensor, t: Tensor, observed: Tensor) -> Tensor:
        state, observed = (bands.contiguous(memory_format=self.layout) for bands in (state, observed))
        with torch.autocast(t.device.type, torch.bfloat16, enabled=self.enabled):
            velocity: Tensor = self.network(state, t, observed)
        return velocity


def median_seconds(work: Callable[[], Tensor], device: str) -> float:
    """The same method as `cosmoflow bench`."""
    calls = 8 if device == "cuda" else 1

    def one_round() -> float:
        start = time.perf_counter()
        [work() for _ in range(calls)][-1].flatten()[0].item()
        return (time.perf_counter() - start) / calls

    one_round()
    start, times = time.perf_counter(), [one_round()]
    while len(times) < 3 or time.perf_counter() - start < 1:
        times.append(one_round())
    return statistics.median(times)


def time_pytorch(grid: int, precision: str, layout: torch.memory_format, args: argparse.Namespace) -> dict[str, float]:
    multipliers, batch = PRESETS[grid]
    unet = UNet(Architecture(multipliers)).to(args.device, memory_format=layout)  # type: ignore[call-overload]
    network, objective = Autocast(unet, precision == "bf16", layout), Loss(grid).to(args.device)
    if args.compile:
        torch.compiler.reset()
        network.compile()
    parameters = list(network.parameters())
    average = [parameter.detach().clone() for parameter in parameters]
    optimiser = torch.optim.AdamW(parameters, 1e-4, fused=True)
    fields, t = torch.randn(3, batch, grid, grid, grid), torch.rand(batch, device=args.device)
    fields = fields.pin_memory() if args.device == "cuda" else fields
    state, _, observed = (objective.haar(cubes[:1].to(args.device)) for cubes in fields)

    def step() -> Tensor:
        optimiser.zero_grad()
        loss: Tensor = objective(network, fields.to(args.device, non_blocking=True), t)[0]
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(average, list[Tensor](parameters), 0.01)
        return loss.detach()

    network.eval()
    with torch.no_grad():
        times = {"forward_s": median_seconds(lambda: network(state, t[:1], observed), args.device)}
    network.train()
    return times if args.forward_only else times | {"train_step_s": median_seconds(step, args.device)}


def time_cosmoflow(grid: int, precision: str, args: argparse.Namespace) -> dict[str, float]:
    command = [args.binary, "bench", "--json", f"--config=paper/lh{grid}", f"--precision={precision}"]
    command += [f"--device={args.device}", f"--threads={torch.get_num_threads()}"] + [
        "--forward-only"
    ] * args.forward_only
    times: dict[str, float] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--grids", type=int, nargs="+", choices=list(PRESETS), default=[32, 64])
    parser.add_argument("--precisions", nargs="+", choices=["f32", "bf16"], default=["f32"])
    parser.add_argument("--forward-only", action="store_true")
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile, which takes minutes")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    if sys.platform == "linux":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Work | Precision | cosmoflow, ms | PyTorch, ms | Speed ratio |\n|---|---|---|---|---|")
    for grid in args.grids:
        for precision in args.precisions:
            ours = time_cosmoflow(grid, precision, args)
            peers = [
                time_pytorch(grid, precision, layout, args)
                for layout in (torch.channels_last_3d, torch.contiguous_format)
            ]
            for key in peers[0]:
                work = f"pass, {grid}³" if key == "forward_s" else f"training step, {grid}³ × {PRESETS[grid][1]}"
                peer = min(times[key] for times in peers)
                print(
                    f"| {work} | {precision} | {1e3 * ours[key]:.1f} | {1e3 * peer:.1f} | {peer / ours[key]:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
