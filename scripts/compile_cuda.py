"""Compiles every CUDA kernel with NVRTC for the A100 and the H100. It needs no GPU or toolkit.

Usage: python scripts/compile_cuda.py [FOLDER]

Without FOLDER it compiles the hand-written kernels. With it, it compiles the `#[cube]` kernels that a build with
`--features cuda,wgpu` wrote there while COSMOFLOW_CUDA_SOURCES named that folder, and fails if one is missing.

It uses the oldest NVRTC that cosmoflow supports, from the nvidia-cuda-nvrtc-cu12 wheel.
"""

import ctypes
import itertools
import os
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

KERNELS = Path(__file__).parent.parent / "src/kernels"
# The same programs as launch.rs puts together.
PROGRAMS: list[tuple[list[str], dict[str, int]]] = [
    *((["tensor_core", "conv"], {"SIZE": size, "PLANES": planes}) for size in (1, 3) for planes in (1, 4)),
    *((["tensor_core", "conv_weight"], {"SIZE": size}) for size in (1, 3)),
    *((["spectrum"], {"N": grid, "SHELLS": 15}) for grid in (40, 128, 256)),
    *((["norm"], {"DROPOUT": 1, "RECTIFIED": rectified}) for rectified in (0, 1)),
    (["layout"], {}),
    (["adamw"], {}),
]
A100 = "sm_80"
H100 = "sm_90a"


@dataclass
class Job:
    name: str
    source: str
    architecture: str


def hand_written() -> Iterator[Job]:
    targets = [(A100, 0, 1), (A100, 1, 1), (H100, 1, 1), (H100, 0, 0)]
    for (files, settings), (architecture, bf16, aligned) in itertools.product(PROGRAMS, targets):
        constants = {"BF16": bf16, "ALIGNED": aligned, **settings}
        defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        text = "".join((KERNELS / f"gpu/cuda/{name}.cu").read_text() for name in ["prelude", *files])
        yield Job(f"{files[-1]}.cu with {constants}", defines + text, architecture)


def generated(folder: Path) -> Iterator[Job]:
    sources = {path.name: path.read_text() for path in sorted(folder.glob("*.cu"))}

    rust = "".join(path.read_text() for path in KERNELS.rglob("*.rs"))
    declared = re.findall(r"^#\[cube\(launch.*\n(?:#.*\n)*.*?fn (\w+)", rust, re.MULTILINE)
    missing = [name for name in declared if not any(f" {name}_" in source for source in sources.values())]
    if missing:
        sys.exit(f"{folder} has no source for {', '.join(missing)}; a test must launch each kernel with `launch!`")

    for (name, source), architecture in itertools.product(sources.items(), [A100, H100]):
        yield Job(name, source, architecture)


def load_nvrtc() -> ctypes.CDLL:
    libraries = Path(str(metadata.distribution("nvidia-cuda-nvrtc-cu12").locate_file("nvidia/cuda_nvrtc/lib")))
    for builtins in libraries.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(libraries / "libnvrtc.so.12"))


def compile_errors(nvrtc: ctypes.CDLL, job: Job) -> str | None:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), job.source.encode(), b"kernel.cu", 0, None, None)
    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={job.architecture}".encode())
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)

    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{job.name} does not compile for {job.architecture}:\n{log.value.decode()}" if status else None


def main() -> None:
    jobs = list(generated(Path(sys.argv[1])) if len(sys.argv) > 1 else hand_written())
    nvrtc = load_nvrtc()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = [errors for errors in pool.map(lambda job: compile_errors(nvrtc, job), jobs) if errors]
    if failures:
        sys.exit(f"{len(failures)} of {len(jobs)} CUDA programs failed. The first:\n{failures[0]}")
    print(f"{len(jobs)} CUDA programs compile")


if __name__ == "__main__":
    main()
