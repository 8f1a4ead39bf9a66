"""Checks that fields and snapshots read the same however NumPy and h5py saved them. It takes a few seconds."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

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


class Reader:
    """Compares what `power` makes of a file with what it makes of the plain field."""

    def __init__(self, binary: str, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.field = faint_field()
        np.save(folder / "plain.npy", self.field)
        self.expected = self.power("plain.npy").stdout

    def power(self, name: str) -> subprocess.CompletedProcess[str]:
        return run(self.binary, "power", self.folder / name, "--box-size=100")

    def reads(self, name: str) -> bool:
        result = self.power(name)
        return result.returncode == 0 and result.stdout == self.expected

    def refuses(self, name: str, *words: str) -> bool:
        result = self.power(name)
        return result.returncode == 1 and all(word in result.stderr for word in words)

    def spares(self, name: str, source: str) -> bool:
        """Tells whether `web` declines to write its result over the `source` that `name` draws on."""
        result = run(self.binary, "web", self.folder / name, "--out", self.folder / source, "--overwrite")
        return "one of the inputs" in result.stderr

    def save(self, name: str, **members: object) -> None:
        with h5py.File(self.folder / name, "w") as file:
            file.update(members)

    def join(self, name: str, shape: tuple[int, ...], sources: dict[str, Any]) -> None:
        """Makes a virtual dataset from the dataset `d` of each of `sources`, at the place that is given for it."""
        layout = h5py.VirtualLayout(shape, "f4")
        for source, place in sources.items():
            layout[place] = h5py.VirtualSource(source, "d", np.empty(shape)[place].shape)
        with h5py.File(self.folder / name, "w") as file:
            file.create_virtual_dataset("d", layout)


def check_virtual_fields(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    """HDF5 gives zeros for any source that it cannot find. The halves interleave, so that no slab is empty."""
    reader = Reader(binary, folder)
    field = reader.field
    even, odd = np.s_[:, 0::2], np.s_[:, 1::2]
    reader.save("even.h5", d=field[even])
    reader.save("odd.h5", d=field[odd])
    reader.join("joined.h5", field.shape, {"even.h5": even, "/moved/away/odd.h5": odd})
    reader.join("nested.h5", field.shape, {"joined.h5": np.s_[...]})
    reader.join("half.h5", field.shape, {"even.h5": even})
    reader.join("stack.h5", (3, *field.shape), {"absent.h5": 0, "joined.h5": 1})
    reader.join("circle.h5", field.shape, {"circle.h5": np.s_[...]})

    yield "a virtual field", reader.reads("joined.h5") and reader.reads("nested.h5")
    yield "a virtual field's sources as the output", reader.spares("nested.h5", "odd.h5")
    yield "a virtual field with a gap", reader.refuses("half.h5", "ever written")
    yield "a virtual field that is its own source", reader.refuses("circle.h5", "nested too deep")
    yield "a row of an unfinished virtual stack", reader.reads("stack.h5[1]")
    yield "a row whose source is missing", reader.refuses("stack.h5[0]", "absent.h5", "missing")
    yield "a row without a source", reader.refuses("stack.h5[2]", "ever written")

    reader.save("odd.h5", d=field[odd][:3])
    yield "a source that is too small", reader.refuses("joined.h5", "odd.h5", "too small")
    reader.save("odd.h5", renamed=field[odd])
    yield "a source without its dataset", reader.refuses("joined.h5", "odd.h5", "no dataset d")
    os.truncate(folder / "odd.h5", 3000)
    yield "a source that is cut short", reader.refuses("joined.h5", "odd.h5", "is cut short")
    (folder / "odd.h5").unlink()
    yield "a missing source", reader.refuses("nested.h5", "odd.h5", "missing")


def check_external_values(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    reader = Reader(binary, folder)
    reader.save("far.h5", d=reader.field)
    reader.save("link.h5", d=h5py.ExternalLink("far.h5", "d"))
    reader.save("two.h5", near=reader.field, far=h5py.ExternalLink("far.h5", "/"))
    yield "an external link", reader.reads("link.h5") and reader.spares("link.h5", "far.h5")
    reader.save("far.h5", renamed=reader.field)
    yield "a link to no dataset", reader.refuses("link.h5", "far.h5", "cannot be found")
    (folder / "far.h5").unlink()
    for name in ("link.h5", "two.h5", "two.h5:far/d"):
        yield f"a link to no file, in {name}", reader.refuses(name, "far.h5", "missing")
    yield "a dataset beside a broken link", reader.reads("two.h5:near")

    raw = folder / "values"
    with h5py.File(folder / "outside.h5", "w") as file:
        file.create_dataset("d", data=reader.field, external=[(raw, 8, h5py.h5f.UNLIMITED)])
    yield "external storage", reader.reads("outside.h5") and reader.spares("outside.h5", raw.name)
    os.truncate(raw, reader.field.nbytes)
    yield "external storage that is cut short", reader.refuses("outside.h5", str(raw), "cut short")
    raw.unlink()
    yield "external storage that is missing", reader.refuses("outside.h5", str(raw), "missing")


def check_unfinished_fields(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    reader = Reader(binary, folder)
    field = reader.field
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("untouched", field.shape, "f4")
        file.create_dataset("slab", field.shape, "f4")[:, :, :9] = field[:, :, :9]
        stack = file.create_dataset("stack", (2, *field.shape), "f4", chunks=(1, 6, 6, 6))
        stack[0] = field
        stack[1, :6] = field[:6]
        stack[1, 6:, :6] = field[6:, :6]
    yield "the finished row of a stack", reader.reads("a.h5:stack[0]")
    for name in ("untouched", "slab", "stack[1]"):
        yield f"the unfinished {name}", reader.refuses(f"a.h5:{name}", "ever written")

    for version in ("earliest", "latest"):
        with h5py.File(folder / "a.h5", "w", libver=version) as file:
            file["d"] = field
        for length in (5000, 40, 6):
            os.truncate(folder / "a.h5", length)
            yield f"{length} bytes of the {version} format", reader.refuses("a.h5", "cut short")


def check_locks(binary: str, folder: Path) -> Iterator[tuple[str, bool]]:
    """Imitates the file systems of clusters that have no locks, by replacing the C library's `flock`."""
    reader = Reader(binary, folder)
    reader.save("source.h5", d=reader.field)
    reader.join("virtual.h5", reader.field.shape, {"source.h5": np.s_[...]})
    reader.save("link.h5", d=h5py.ExternalLink("virtual.h5", "d"))
    with h5py.File(folder / "source.h5", "a"):
        yield "a file that is open for writing", reader.refuses("source.h5", "another program")
    if sys.platform != "linux":
        return

    for code in (37, 95, 524):
        library = folder / f"flock{code}.so"
        source = f"#include <errno.h>\nint flock(int file, int operation) {{ errno = {code}; return -1; }}"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
        with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
            written = run(binary, "web", folder / "link.h5", "--out", folder / f"web{code}.h5")
            yield f"flock fails with {code}", reader.reads("link.h5") and written.returncode == 0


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
    said = run(binary, "grid", folder / "snap.hdf5", *options).stderr
    yield "a missing piece", "snap.1.hdf5: that file is missing" in said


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
            *check_virtual_fields(binary, folder),
            *check_external_values(binary, folder),
            *check_unfinished_fields(binary, folder),
            *check_locks(binary, folder),
        ]
    failed = [description for description, passed in outcomes if not passed]
    print(*(f"FAIL {description}" for description in failed), f"{len(outcomes) - len(failed)} passed", sep="\n")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
