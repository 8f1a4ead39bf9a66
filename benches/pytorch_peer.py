"""Times the paper's network in PyTorch.

It gets the faster of the two memory layouts, cuDNN's autotuner, the fused AdamW, an allocator that reuses freed
buffers and, if asked and if that is faster still, torch.compile of the network in that layout.
"""

import ctypes
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from timing import median_seconds
from torch import Tensor, nn
from torch._inductor import config as inductor
from torch_model import Architecture, Loss, UNet

PRESETS = {32: ((1, 2), 16), 64: ((1, 2, 4), 8), 128: ((1, 2, 4, 8), 4)}
LAYOUTS = {"channels last": torch.channels_last_3d, "channels first": torch.contiguous_format}

Work = Callable[[], Tensor]


def prepare(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    # Lets torch.compile pack the weights once for sampling.
    inductor.freezing = True
    if sys.platform == "linux":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def seconds(work: Work, device: str, to_beat: float = math.inf) -> float:
    """A GPU round queues several calls, and then waits for the last."""
    calls = 8 if device == "cuda" else 1

    def one_round() -> None:
        for _ in range(calls - 1):
            work()
        result = work()
        result[(0,) * result.ndim].item()

    return median_seconds(one_round, to_beat * calls) / calls


@dataclass(frozen=True)
class Variant:
    layout: str
    compiled: bool = False

    def __str__(self) -> str:
        return f"{self.layout}, {'compiled' if self.compiled else 'eager'}"


class Network(nn.Module):
    """Runs only the network in bf16, as cosmoflow does."""

    def __init__(self, grid: int, precision: str, layout: str) -> None:
        super().__init__()
        self.is_bf16, self.layout = precision == "bf16", LAYOUTS[layout]
        self.unet = UNet(Architecture(PRESETS[grid][0])).to(memory_format=self.layout)

    def forward(self, state: Tensor, t: Tensor, observed: Tensor) -> Tensor:
        state, observed = (bands.contiguous(memory_format=self.layout) for bands in (state, observed))
        with torch.autocast(t.device.type, torch.bfloat16, enabled=self.is_bf16):
            velocity: Tensor = self.unet(state, t, observed)
        return velocity


@dataclass(frozen=True)
class Peer:
    grid: int
    precision: str
    device: str
    may_compile: bool

    def best(self, make_work: Callable[[Variant], Work]) -> tuple[float, Variant]:
        times: dict[Variant, float] = {}

        def attempt(variant: Variant) -> Variant:
            times[variant] = seconds(make_work(variant), self.device, min(times.values(), default=math.inf))
            return min(times, key=times.__getitem__)

        winner = [attempt(Variant(layout)) for layout in LAYOUTS][-1]
        if self.may_compile:
            winner = attempt(Variant(winner.layout, compiled=True))
        return times[winner], winner

    def network(self, variant: Variant) -> Network:
        network = Network(self.grid, self.precision, variant.layout).to(self.device)
        if variant.compiled:
            torch.compiler.reset()
            network.compile()
        return network

    def bands(self) -> Tensor:
        return torch.randn(1, 8, *[self.grid // 2] * 3, device=self.device)

    def one_pass(self, variant: Variant) -> Work:
        network, state, observed = self.network(variant).eval(), self.bands(), self.bands()
        state, observed = (bands.contiguous(memory_format=network.layout) for bands in (state, observed))
        t = torch.full((1,), 0.5, device=self.device)
        return torch.no_grad()(lambda: network(state, t, observed))

    def training_step(self, variant: Variant) -> Work:
        network, objective, batch = self.network(variant), Loss(self.grid).to(self.device), PRESETS[self.grid][1]
        parameters = list(network.parameters())
        average = [parameter.detach().clone() for parameter in parameters]
        optimiser = torch.optim.AdamW(parameters, 1e-4, fused=True)
        fields, t = torch.randn(3, batch, *[self.grid] * 3), torch.rand(batch, device=self.device)
        fields = fields.pin_memory() if self.device == "cuda" else fields

        def step() -> Tensor:
            optimiser.zero_grad()
            loss: Tensor = objective(network, fields.to(self.device, non_blocking=True), t)[0]
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(average, list[Tensor](parameters), 0.01)
            return loss.detach()

        return step

    @torch.no_grad()
    def euler_seconds(self, variant: Variant, steps: int) -> float:
        """The solver's loop alone, after a warm-up: no start-up, compilation or files."""
        network, state, observed = self.network(variant).eval(), self.bands(), self.bands()
        state, observed = (bands.contiguous(memory_format=network.layout) for bands in (state, observed))
        network(state, torch.zeros(1, device=self.device), observed).sum().item()
        start = time.perf_counter()
        for step in range(steps):
            state += network(state, torch.full((1,), step / steps, device=self.device), observed) / steps
        state.sum().item()
        return time.perf_counter() - start

    def convolution_seconds(self, batch: int, side: int, channels: int) -> list[float]:
        """The forward pass, the input's gradient and the weight's gradient."""
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32

        def passes(layout: torch.memory_format) -> list[float]:
            x, weight = (
                torch.randn(shape, device=self.device, dtype=dtype).contiguous(memory_format=layout)
                for shape in ([batch, channels, *[side] * 3], [channels, channels, 3, 3, 3])
            )

            def gradient(which: int) -> Work:
                ones, mask = [1, 1, 1], [which == 0, which == 1, False]
                backward = torch.ops.aten.convolution_backward
                return lambda: backward(x, x, weight, None, ones, ones, ones, False, [0, 0, 0], 1, mask)[which]

            works = [lambda: torch.conv3d(x, weight, padding=1), gradient(0), gradient(1)]
            return [seconds(work, self.device) for work in works]

        return [min(times) for times in zip(*map(passes, LAYOUTS.values()), strict=True)]


def work_of_a_pass(grid: int) -> tuple[float, float, float]:
    """The operations of direct convolution, those that Winograd's leaves, and the values read and written."""
    totals = [0.0, 0.0, 0.0]

    def count(conv: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        assert isinstance(conv, nn.Conv3d)
        operations = 2 * output.numel() * conv.weight[0].numel()
        totals[0] += operations
        totals[1] += operations / (8 if conv.kernel_size[0] == 3 else 1)
        totals[2] += inputs[0].numel() + output.numel() + conv.weight.numel()

    unet, bands = UNet(Architecture(PRESETS[grid][0])).to("meta"), torch.empty(1, 8, *[grid // 2] * 3, device="meta")
    for conv in unet.modules():
        if isinstance(conv, nn.Conv3d):
            conv.register_forward_hook(count)
    unet(bands, torch.empty(1, device="meta"), bands)
    return totals[0], totals[1], totals[2]
