"""Simulates the samples of a reconstruction of the nearby universe, and looks for its great clusters in them.

Each sample goes through `export` and `simulate --haloes`. docs/resimulation.md has the results for 2MRS.
"""

import argparse
import subprocess
from dataclasses import dataclass
from pathlib import Path

import astropy.units as u
import h5py
import matplotlib.pyplot as plt
import numpy as np
from astropy.coordinates import SkyCoord
from matplotlib.patches import Circle
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, map_coordinates
from timing import print_header, print_row

Array = NDArray[np.float64]

# Each cluster's right ascension and declination in degrees, and its cz in the CMB's frame in km/s.
CLUSTERS = {"Coma": (194.95, 27.98, 7200.0), "Perseus": (49.95, 41.51, 5210.0), "Norma": (243.59, -60.87, 4950.0)}
# Lengths are in Mpc/h, and masses in M☉/h.
SMOOTHING = 5.0
DENSEST_SHARE = 0.03
SEARCH_RADIUS = 10.0
LEAST_MASS = 2e14
PICTURE_REACH = 110.0
SLAB_HALF_THICKNESS = 12.0


@dataclass(frozen=True)
class Universe:
    """One sample today, in a periodic box."""

    delta: Array
    box_size: float
    observer: Array
    rotation: Array
    halo_positions: Array
    halo_masses: Array

    def place_of(self, equatorial: Array) -> Array:
        """Takes vectors from the observer, in equatorial axes, to places in the box."""
        return np.asarray(self.observer + equatorial @ self.rotation.T)

    def read(self, field: Array, places: Array) -> Array:
        cells = np.moveaxis(places, -1, 0) * len(field) / self.box_size
        return np.asarray(map_coordinates(field, cells, order=1, mode="grid-wrap"))

    def heaviest_halo_near(self, place: Array) -> float:
        apart = (self.halo_positions - place + self.box_size / 2) % self.box_size - self.box_size / 2
        return float(self.halo_masses[np.linalg.norm(apart, axis=1) < SEARCH_RADIUS].max(initial=0))


def simulate(options: argparse.Namespace, sample: int) -> Universe:
    noise = options.folder / f"noise{sample}.h5"
    run = options.folder / f"run{sample}"
    export = ["export", options.fields, "--to=monofonic", f"--sample={sample}", f"--out={noise}", "--overwrite"]
    if options.box_size:
        export.append(f"--box-size={options.box_size}")
    evolve = ["simulate", f"--white-noise={noise}", "--haloes", "--mas=cic", "--count=1", f"--out={run}"]
    for command in (export, [*evolve, f"--grid={options.particles // 2}", f"--particles={options.particles}"]):
        subprocess.run([options.binary, *map(str, command)], check=True, stdout=subprocess.DEVNULL)

    with h5py.File(noise) as start, h5py.File(run / "0.h5") as pair, h5py.File(run / "0.haloes.h5") as haloes:
        return Universe(
            delta=pair["z0"][:],
            box_size=float(start.attrs["box_size"]),
            observer=start.attrs["observer"],
            rotation=start.attrs["rotation"],
            halo_positions=haloes["position"][:],
            halo_masses=haloes["mass"][:],
        )


def cluster_vectors() -> Array:
    """Puts each cluster at the distance of its redshift, which is cz/100 to 1% so nearby."""
    right_ascension, declination, cz = np.transpose(list(CLUSTERS.values()))
    sky = SkyCoord(right_ascension * u.deg, declination * u.deg)
    return np.asarray(sky.cartesian.xyz.value.T * cz[:, None] / 100)


def supergalactic_axes() -> Array:
    """Gives the supergalactic axes as rows, in equatorial ones."""
    axes = SkyCoord(sgl=[0, 90, 0] * u.deg, sgb=[0, 0, 90] * u.deg, frame="supergalactic")
    return np.asarray(axes.icrs.cartesian.xyz.value.T)


def draw(fields: Path, universe: Universe, picture: Path) -> None:
    """Draws the real galaxies beside the simulated matter, in a slab through the supergalactic plane."""
    axes = supergalactic_axes()
    across = np.linspace(-PICTURE_REACH, PICTURE_REACH, 300)
    through = np.linspace(-SLAB_HALF_THICKNESS, SLAB_HALF_THICKNESS, 13)
    slab = np.stack(np.meshgrid(across, across, through), axis=-1) @ axes

    with h5py.File(fields) as file:
        galaxies = np.where(file["mask"][:], file["delta"][:], np.nan)
        places = file.attrs["observer"] + slab @ file.attrs["rotation"].T
        cells = np.moveaxis(places, -1, 0) * len(galaxies) / file.attrs["box_size"]
    panels = {
        "Real galaxies, in redshift space": map_coordinates(galaxies, cells, order=1),
        "The matter of one simulated sample": universe.read(universe.delta, universe.place_of(slab)),
    }

    figure, plots = plt.subplots(1, 2, figsize=(10, 4.6), sharey=True, layout="constrained")
    for plot, (title, delta) in zip(plots, panels.items(), strict=True):
        density = np.log10(np.maximum(1 + np.ma.masked_invalid(delta).mean(axis=-1), 0.01))
        extent = [-PICTURE_REACH, PICTURE_REACH] * 2
        image = plot.imshow(density, origin="lower", extent=extent, cmap="magma", vmin=-0.7, vmax=1)
        plot.set_facecolor("grey")
        plot.plot(0, 0, "+", color="cyan")
        for name, (x, y, _) in zip(CLUSTERS, cluster_vectors() @ axes.T, strict=True):
            plot.add_patch(Circle((x, y), SEARCH_RADIUS, fill=False, color="cyan"))
            plot.annotate(name, (x, y - SEARCH_RADIUS - 8), color="cyan", ha="center")
        plot.set(title=title, xlabel="Supergalactic x, Mpc/h")
    plots[0].set_ylabel("Supergalactic y, Mpc/h")
    figure.colorbar(image, ax=plots, label="log₁₀(1 + δ)")
    figure.savefig(picture, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("fields", type=Path, help="fields.h5 from `survey reconstruct`")
    parser.add_argument("folder", type=Path, help="for the noise and the simulations")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--particles", type=int, default=192, help="along a side")
    parser.add_argument("--box-size", type=float, help="a larger box than the survey's, in Mpc/h")
    parser.add_argument("--picture", type=Path, help="draw the first sample in this file")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    print_header("Sample", *(f"{name}: denser, %; halo, 1e14 M☉/h" for name in CLUSTERS))
    shares, masses = [], []
    for sample in range(options.samples):
        universe = simulate(options, sample)
        if sample == 0 and options.picture:
            draw(options.fields, universe, options.picture)
        smooth = gaussian_filter(universe.delta, SMOOTHING * len(universe.delta) / universe.box_size, mode="wrap")
        places = universe.place_of(cluster_vectors())
        shares.append([np.mean(smooth > delta) for delta in universe.read(smooth, places)])
        masses.append([universe.heaviest_halo_near(place) for place in places])
        print_row(sample, *(f"{100 * a:.2f}; {b / 1e14:.1f}" for a, b in zip(shares[-1], masses[-1], strict=True)))
    print_row(f"In the densest {DENSEST_SHARE:.0%}", *np.sum(np.less(shares, DENSEST_SHARE), axis=0))
    print_row(f"With a halo above {LEAST_MASS:g}", *np.sum(np.greater(masses, LEAST_MASS), axis=0))


if __name__ == "__main__":
    main()
