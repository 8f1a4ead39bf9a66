"""What a user would write with SciPy, healpy and Astropy in place of three commands, files included."""

from pathlib import Path

import h5py
import healpy
import numpy as np
import scipy.fft
from astropy.cosmology import FlatLambdaCDM
from numpy.typing import NDArray


def wave_vectors(side: int) -> list[NDArray[np.float32]]:
    whole = np.fft.fftfreq(side).astype(np.float32)
    return [whole[:, None, None], whole[None, :, None], np.fft.rfftfreq(side).astype(np.float32)[None, None, :]]


def web(field: Path, out: Path, threads: int) -> None:
    """Writes the tidal tensor's eigenvalues, and each cell's class."""
    delta = np.load(field)
    k = wave_vectors(len(delta))
    potential = scipy.fft.rfftn(delta, workers=threads) / np.maximum(k[0] ** 2 + k[1] ** 2 + k[2] ** 2, 1e-12)
    tensor = np.empty((*delta.shape, 3, 3), np.float32)
    for i in range(3):
        for j in range(i + 1):
            tensor[..., i, j] = scipy.fft.irfftn(potential * k[i] * k[j], delta.shape, workers=threads)
    eigenvalues = np.linalg.eigvalsh(tensor)
    with h5py.File(out, "w") as file:
        file["eigenvalues"] = eigenvalues
        file["class"] = (eigenvalues > 0).sum(-1, dtype=np.uint8)


def white_noise(samples: Path, out: Path, threads: int) -> None:
    """Divides the first sample's modes by the root of its own spectrum, which is less than `export` does."""
    with h5py.File(samples) as file:
        delta = file["samples"][0]
    k = wave_vectors(len(delta))
    shell = np.rint(len(delta) * np.sqrt(k[0] ** 2 + k[1] ** 2 + k[2] ** 2)).astype(np.int32)
    modes = scipy.fft.rfftn(delta, workers=threads)
    power = np.bincount(shell.ravel(), np.abs(modes).ravel() ** 2) / np.bincount(shell.ravel())
    modes *= np.sqrt(delta.size / np.maximum(power, 1e-30)).astype(np.float32)[shell]
    np.save(out, scipy.fft.irfftn(modes, delta.shape, workers=threads))


def survey_grid(catalogue: Path, like: Path, out: Path) -> None:
    """Assigns galaxies by cloud in cell, and takes the expected counts at the grid points alone."""
    with h5py.File(like) as file:
        side, box = len(file["mask"]), file.attrs["box_size"]
        observer, rotation = file.attrs["observer"], file.attrs["rotation"]
        footprint, selection = file["footprint"][:], file["nbar"][:]
        cosmology = FlatLambdaCDM(H0=100, Om0=file.attrs["Omega_m"])
    with h5py.File(catalogue) as file:
        ra, dec, redshift = (file[name][:] for name in ("ra", "dec", "z"))

    table = np.linspace(redshift.min(), redshift.max(), 1000)
    distance = np.interp(redshift, table, cosmology.comoving_distance(table).value)
    places = (observer + distance[:, None] * healpy.ang2vec(ra, dec, lonlat=True) @ rotation.T) * side / box
    corner = np.floor(places).astype(np.int64)
    counts = np.zeros(side**3)
    for step in np.ndindex(2, 2, 2):
        weights = np.prod(1 - np.abs(places - corner - step), axis=1)
        counts += np.bincount(np.ravel_multi_index(tuple((corner + step).T), (side,) * 3, "wrap"), weights, side**3)

    shells = np.linspace(distance.min(), distance.max(), len(selection))
    expected = np.empty((side,) * 3, np.float32)
    y, z = np.indices((side, side))
    for x in range(side):
        offset = (np.stack([np.full_like(y, x), y, z], -1) * box / side - observer) @ rotation
        pixels = healpy.vec2pix(healpy.get_nside(footprint), *np.moveaxis(offset, -1, 0))
        expected[x] = footprint[pixels] * np.interp(np.linalg.norm(offset, axis=-1), shells, selection, 0, 0)
    with h5py.File(out, "w") as file:
        file["counts"] = counts.astype(np.float32).reshape(expected.shape)
        file["expected"] = expected
