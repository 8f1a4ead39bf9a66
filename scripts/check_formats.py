"""Checks that fields and snapshots read the same however NumPy and h5py saved them. It takes a few seconds."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

FILTERS: dict[str, dict[str, Any]] = {
    "plain": {},
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    **{f"blosc-{codec}": dict(hdf5plugin.Blosc(cname=codec)) for codec in ("blosclz", "lz4", "lz4hc", "zlib", "zstd")},
}
FULL_TYPES = ("<f4", ">f4", "<f8", ">f8")
HALF_TYPES = ("<f2", ">f2")
MEGAPARSEC_IN_CM = 3.08567758e24


def run(binary: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, check=False)


def saved_forms(field: NDArray[np.float32], dtypes: tuple[str, ...], folder: Path) -> Iterator[tuple[str, str]]:
    """Saves `field` in each way in turn, and yields a description and an address."""
    shapes = {
        "cube": (field, ""),
        "singletons": (field[None, :, :, :, None], ""),
        "stack": (np.stack([-field, field, -field])[:, None], "[1]"),
    }
    for (shape, (array, index)), dtype in itertools.product(shapes.items(), dtypes):
        for order in (np.ascontiguousarray, np.asfortranarray):
            stored = order(array.astype(dtype))
            label = f"{shape}, {dtype}, {order.__name__}"
            np.save(folder / "a.npy", stored)
            yield f"npy, {label}", f"{folder}/a.npy{index}"
            for save in (np.savez, np.savez_compressed):
                save(folder / "a.npz", stored, BoxSize=1e6, note="a text")
                yield f"{save.__name__}, {label}", f"{folder}/a.npz{index}"
        for name, options in FILTERS.items():
            with h5py.File(folder / "a.h5", "w") as file:
                file.create_dataset("fields/rho", data=array.astype(dtype), **options)
                file["k"] = np.arange(9.0)
                file["name"] = "a text"
                file["box_size"] = 1000
            yield f"HDF5, {shape}, {dtype}, {name}", f"{folder}/a.h5{index}"


def faint_field() -> NDArray[np.float32]:
    """Makes a field like a start. As float16, a few of its values are subnormal."""
    field = np.random.default_rng(0).normal(0, 0.01, (12, 12, 12)).astype(np.float32)
    field -= field.mean()
    return field


def check_fields(binary: str, folder: Path, dtypes: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Checks that each way of saving a field in `dtypes` reads as NumPy's astype(float32) of it does."""
    field = faint_field().astype(dtypes[0]).astype(np.float32)
    np.save(folder / "clean.npy", field)
    # The spectrum cannot show a change of axes, but the error against a truth does.
    np.save(folder / "samples.npy", np.stack([1.1 * field, 0.8 * field]))

    def scores(truth: object) -> list[str]:
        result = run(binary, "eval", "--samples", folder / "samples.npy", "--truth", truth, "--box-size=1000")
        return result.stdout.splitlines()[1:] or [result.stderr]

    expected = scores(folder / "clean.npy")
    yield "the clean file", len(expected) > 1
    for description, address in saved_forms(field, dtypes, folder):
        yield description, scores(address) == expected


def check_float16(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    """Checks that rounding hides neither what a field holds nor its smallest values, and that overflow is named."""

    def power(name: str) -> subprocess.CompletedProcess[str]:
        return run(binary, "power", folder / name, "--box-size=1000")

    def save(array: NDArray[Any], dtype: str) -> tuple[str, str]:
        with np.errstate(over="ignore"):
            halves = array.astype(dtype)
        np.save(folder / "widened.npy", halves.astype(np.float32))
        np.save(folder / "a.npy", halves)
        with h5py.File(folder / "a.h5", "w") as file:
            file["delta"] = halves
        return "a.npy", "a.h5"

    density = np.random.default_rng(2).lognormal(0, 2.5, (12, 12, 12))
    density /= density.mean()
    # Each form has the words by which the program says what it found.
    forms = {
        "subnormal values": (1e-3 * faint_field(), "box"),
        "an overdensity": (density - 1, "box"),
        "a density": (density, "holds ρ/ρ̄"),
        "counts": (8 * density, "holds particle counts"),
        "a logarithm": (np.log10(density + 1e-5), "holds log10"),
    }
    for dtype in HALF_TYPES:
        for description, (array, words) in forms.items():
            for name in save(array, dtype):
                found = power(name)
                is_read = found.returncode == 0 and words in found.stderr
                yield f"{description} as {dtype} in {name}", is_read and found.stdout == power("widened.npy").stdout
        for name in save(1e5 * density, dtype):
            yield f"overflow of {dtype} in {name}", "65504" in power(name).stderr


def check_labels(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    field = faint_field()
    for text in ("CIC", np.bytes_("CIC"), np.array(["cic"], dtype=h5py.string_dtype())):
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("df", data=field).attrs.update(MAS=text, Lbox=np.full(3, 250, np.int32))
        yield (
            f"the scheme as {text!r}",
            "250 Mpc/h; window removed: cic" in run(binary, "power", folder / "a.h5").stderr,
        )
    np.savez(folder / "a.npz", delta=field, mas="TSC", box_size=250)
    yield "the scheme in an archive", "250 Mpc/h; window removed: tsc" in run(binary, "power", folder / "a.npz").stderr


def write_swift_header(file: h5py.File, here: int, total: int, files: int) -> None:
    file.create_group("Header").attrs.update(
        BoxSize=[200.0] * 3,
        Redshift=[0.0],
        NumFilesPerSnapshot=[files],
        MassTable=np.zeros(7),
        NumPart_ThisFile=np.eye(7, dtype=np.int64)[1] * here,
        NumPart_Total=np.eye(7, dtype=np.uint32)[1] * total,
    )
    file.create_group("Cosmology").attrs["h"] = [0.5]
    file.create_group("Units").attrs["Unit length in cgs (U_L)"] = [MEGAPARSEC_IN_CM]


def check_virtual_snapshot(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    """SWIFT joins a snapshot's pieces in a file of virtual datasets."""
    positions = np.random.default_rng(1).uniform(0, 200, (2, 500, 3))
    layout = h5py.VirtualLayout((1000, 3), "f8")
    for piece in range(2):
        with h5py.File(folder / f"snap.{piece}.hdf5", "w") as file:
            write_swift_header(file, 500, 1000, 2)
            file["PartType1/Coordinates"] = positions[piece]
        source = h5py.VirtualSource(f"snap.{piece}.hdf5", "PartType1/Coordinates", (500, 3))
        layout[500 * piece : 500 * (piece + 1)] = source
    with h5py.File(folder / "snap.hdf5", "w") as file:
        write_swift_header(file, 1000, 1000, 1)
        file.create_virtual_dataset("PartType1/Coordinates", layout)

    counts, _ = np.histogramdd((positions.reshape(-1, 3) + 25) % 200, bins=4, range=[(0, 200)] * 3)
    options = ["--grid=4", "--mas=ngp", "--out", folder / "field.h5", "--overwrite"]
    for name in ("snap.hdf5", "snap.1.hdf5"):
        said = run(binary, "grid", folder / name, *options).stdout
        with h5py.File(folder / "field.h5") as file:
            yield name, "100 Mpc/h" in said and np.allclose(file["delta"], counts / counts.mean() - 1, atol=1e-6)
    (folder / "snap.1.hdf5").unlink()
    yield (
        "a missing piece",
        f"not here is {folder}/snap.1.hdf5" in run(binary, "grid", folder / "snap.hdf5", *options).stderr,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    binary = parser.parse_args().binary
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        outcomes = [
            *check_fields(binary, folder, FULL_TYPES),
            *check_fields(binary, folder, HALF_TYPES),
            *check_float16(binary, folder),
            *check_labels(binary, folder),
            *check_virtual_snapshot(binary, folder),
        ]
    failed = [description for description, passed in outcomes if not passed]
    print(*(f"FAIL {description}" for description in failed), f"{len(outcomes) - len(failed)} passed", sep="\n")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
