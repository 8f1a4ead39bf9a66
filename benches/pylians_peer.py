"""Makes a snapshot and a field, and times Pylians on them, reading included."""

import contextlib
import io
from collections.abc import Callable
from pathlib import Path

import h5py
import hdf5plugin
import MAS_library
import numpy as np
import Pk_library
from numpy.typing import NDArray
from timing import median_seconds

BOX = 1e6  # kpc/h
PIECES = 8


def write_snapshot(base: Path, side: int, shuffled: bool) -> None:
    """A jittered lattice, in pieces and compressed as Quijote's are. Real snapshots are in spatial order too."""
    rng, count = np.random.default_rng(0), side**3 // PIECES
    for piece in range(PIECES):
        positions = rng.random((count, 3), np.float32)
        if not shuffled:
            lattice = np.unravel_index(np.arange(piece * count, (piece + 1) * count), (side,) * 3)
            positions = (np.stack(lattice, 1, dtype=np.float32) + 4 * positions) / side % 1
        with h5py.File(f"{base}.{piece}.hdf5", "w") as file:
            header = {"BoxSize": BOX, "Redshift": 0.0, "NumFilesPerSnapshot": PIECES}
            totals = {"NumPart_Total": [0, PIECES * count, 0, 0, 0, 0], "NumPart_ThisFile": [0, count, 0, 0, 0, 0]}
            file.create_group("Header").attrs.update(header | totals)
            compression = hdf5plugin.Blosc(cname="lz4", shuffle=hdf5plugin.Blosc.SHUFFLE)
            file.create_dataset("PartType1/Coordinates", data=positions * BOX, chunks=(65536, 3), **compression)


def grid_seconds(base: Path, grid: int, threads: int) -> float:
    """The faster of Pylians' usual routine and its OpenMP one."""

    def seconds(assign: Callable[[NDArray[np.float32], NDArray[np.float32]], None], to_beat: float) -> float:
        def work() -> None:
            counts = np.zeros((grid,) * 3, np.float32)
            for piece in range(PIECES):
                with h5py.File(f"{base}.{piece}.hdf5") as file:
                    assign(file["PartType1/Coordinates"][:], counts)

        return median_seconds(work, to_beat)

    usual = seconds(lambda positions, counts: MAS_library.MA(positions, counts, BOX, "PCS"), np.inf)
    return min(usual, seconds(lambda positions, counts: MAS_library.PCSc3D(positions, counts, BOX, threads), usual))


def write_field(path: Path, grid: int) -> None:
    np.save(path, np.random.default_rng(0).standard_normal((grid,) * 3, np.float32) / 10)


def cross_seconds(path: Path, threads: int) -> float:
    """Pylians gives the multipoles of both fields and of their cross-spectrum."""
    with contextlib.redirect_stdout(io.StringIO()):
        return median_seconds(
            lambda: Pk_library.XPk([np.load(path), np.load(path)], BOX / 1e3, 2, ["PCS"] * 2, threads)
        )


def power_seconds(path: Path, threads: int) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        return median_seconds(lambda: Pk_library.Pk(np.load(path), BOX / 1e3, 2, "PCS", threads, False))
