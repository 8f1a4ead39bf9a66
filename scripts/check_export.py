"""Reads what `export` writes as monofonIC, MUSIC and PyTorch would, and evolves the noise to see the observation again.

Alone it trains small models, in under a minute. Given a file of samples, it checks only the noise from that.
"""

import argparse
import configparser
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

sys.path.append(str(Path(__file__).parents[1] / "benches"))
from torch_model import Haar, UNet
from torch_weights import load

Array = NDArray[np.float64]


class Checks:
    def __init__(self, binary: str, folder: Path) -> None:
        self.binary, self.folder, self.failures = str(Path(shutil.which(binary) or binary).resolve()), folder, 0

    def run(self, *arguments: object) -> str:
        command = [self.binary, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{command} failed:\n{result.stderr}")
        return result.stdout

    def at_most(self, name: str, value: float, limit: float) -> None:
        self.failures += not value <= limit
        print(f"{'ok  ' if value <= limit else 'FAIL'} {name}: {value:.2g}, of at most {limit:g}", flush=True)

    def noise(self, samples: Path, code: str, refinement: int) -> None:
        """Checks one code's noise, on `refinement` times the samples' grid."""
        with h5py.File(samples) as file:
            observed = file["observation"][:].astype(float)
        grid = len(observed)
        name = f"{code}{refinement}"
        export = ("export", samples, "--resolution", refinement * grid)
        config = configparser.ConfigParser()
        config.read_string(self.run(*export, "--to", code, "--out", f"noise.{name}"))
        noise = (read_music if code == "music" else read_monofonic)(config)
        self.at_most(f"{code} at {len(noise)}³: the variance's error", abs(noise.var() - 1), 0.06)

        self.run(*export, "--to=linear", "--out", f"{name}.npy")
        linear = np.load(self.folder / f"{name}.npy")
        error = (linear_field(config, noise) - linear).std() / linear.std()
        self.at_most("the difference of the config's linear field from ours", error, 1e-3)

        power, modes = shell_power(noise)
        excess = abs(power - 1) - 4 * np.sqrt(2 / modes)
        self.at_most("a shell's error in power, past four times its scatter", excess.max(), 0.03)
        bands = zip(np.array_split(power, 4), np.array_split(modes, 4), strict=True)
        print("     power in quarters of Nyquist:", *(f"{np.average(own, weights=count):.3f}" for own, count in bands))

        with h5py.File(self.folder / "nodes.h5", "w") as file:
            file["white_noise"], file.attrs["box_size"] = noise, config.getfloat("setup", "boxlength")
        names = ("Omega_m", "Omega_b", "H0", "nspec", "sigma_8")
        values = [config.getfloat("cosmology", key) / (100 if key == "H0" else 1) for key in names]
        (self.folder / "params.txt").write_text("Omega_m Omega_b h n_s sigma_8\n" + " ".join(map(str, values)))
        self.run("simulate", "--white-noise=nodes.h5", "--params=params.txt", "--grid", grid, "--seed=9", "--out", name)
        with h5py.File(self.folder / name / "0.h5") as file:
            evolved, wanted = np.fft.fftn(file["z0"][:]), np.fft.fftn(observed)
        n = wave_vectors(grid)
        large = (np.linalg.norm(n, axis=0) < grid / 8) & n.any(axis=0)
        cross, powers = (evolved * wanted.conj())[large], [np.sum(abs(own[large]) ** 2) for own in (evolved, wanted)]
        self.at_most(
            "evolved, 1 − its correlation on large scales", 1 - cross.sum().real / np.prod(powers) ** 0.5, 0.02
        )
        self.at_most("its error in amplitude there", abs((powers[0] / powers[1]) ** 0.5 - 1), 0.03)
        weights = abs(cross) ** 0.5
        design = 2 * np.pi / grid * n[:, large].T * weights[:, None]
        shift = np.linalg.lstsq(design, np.angle(cross) * weights)[0]
        self.at_most("its shift, in cells", abs(shift).max(), 0.05)

    def weights(self, name: str, preset: str, *settings: str) -> None:
        """The exported network must give the velocity that cosmoflow's gives on the same inputs."""
        options = [f"--set={setting}" for setting in ("data.path=pairs", "train.max_steps=12", *settings)]
        self.run(
            "train", "--config", preset, *options, "--set=train.learning_rate=0.003", "--device=cpu", "--out", name
        )
        self.run("export", name, "--to=pytorch", "--out", f"{name}.safetensors")
        self.run("check", "--config", f"{name}/config.toml", "--weights", name, "--device=cpu", f"--dump={name}.dump")
        (network, config), dump = load(self.folder / f"{name}.safetensors"), load_file(self.folder / f"{name}.dump")
        assert isinstance(network, UNet)
        (noise, target, *context), t = dump["fields"], dump["times"][:, None, None, None]
        bands = torch.tensor([8**0.5 if network.stem else 1] + [1] * 7)[:, None, None, None]

        def encode(cubes: torch.Tensor) -> torch.Tensor:
            return bands * Haar()(cubes) if config["method"]["wavelets"] else cubes[:, None]

        with torch.no_grad():
            state, clock, gain = t * target + (1 - t) * noise, t, torch.ones_like(t)
            if network.stem:
                mean, log_sigma = (moment[:, 0] for moment in network.stem(torch.stack(context, 1)))
                cos = (1 - t**2).sqrt()
                state, clock, gain = t * (target - mean) / log_sigma.exp() + cos * noise, t / 64, t * cos
            found = gain[:, None] * network(encode(state), clock.flatten(), torch.cat([*map(encode, context)], 1))
        error = (found - dump["velocity"].permute(0, 4, 1, 2, 3)).norm() / found.norm()
        self.at_most(f"{name}: PyTorch's difference", float(error), 1e-4)


def read_monofonic(config: configparser.ConfigParser) -> Array:
    with h5py.File(config["random"]["ConstraintFieldFile"]) as file:
        return np.array(file[config["random"]["ConstraintFieldName"]], float)


def read_music(config: configparser.ConfigParser) -> Array:
    """Moved from the cells' centres to the grid points."""
    level = config.getint("setup", "levelmin")
    path, grid = config["random"][f"seed[{level}]"], 2**level
    assert np.fromfile(path, np.int32, 6).tolist() == [16, grid, grid, grid, 0, 16]
    planes = np.fromfile(
        path, [("open", np.int32), ("values", np.float32, (grid, grid)), ("close", np.int32)], offset=24
    )
    assert len(planes) == grid and {*planes["open"], *planes["close"]} == {4 * grid**2}
    centred = planes["values"].T * (1 if config.getboolean("random", "grafic_sign") else -1)
    n = wave_vectors(grid)
    turns = np.where(n == -grid // 2, 0, n).sum(axis=0) / grid
    return np.array(np.fft.ifftn(np.fft.fftn(centred) * np.exp(-1j * np.pi * turns)).real, float)


def linear_field(config: configparser.ConfigParser, noise: Array) -> Array:
    """Multiplies the noise by the root of P = A kⁿ T², with T from the config's table and A from its σ8."""
    k, transfer = np.loadtxt(config["cosmology"]["transfer_file"], usecols=(0, 6), unpack=True)
    power = k ** config.getfloat("cosmology", "n_s") * transfer**2
    x = 8 * k
    top_hat = 3 * (np.sin(x) - x * np.cos(x)) / x**3
    variance = np.trapezoid(k**3 * power * top_hat**2, np.log(k)) / (2 * np.pi**2)
    power *= config.getfloat("cosmology", "sigma_8") ** 2 / variance

    length = config.getfloat("setup", "boxlength")
    wavenumbers = 2 * np.pi / length * np.linalg.norm(wave_vectors(len(noise)), axis=0)
    amplitudes = np.sqrt(np.interp(wavenumbers, k, power) * (len(noise) / length) ** 3)
    return np.array(np.fft.ifftn(np.fft.fftn(noise) * amplitudes).real, float)


def wave_vectors(grid: int) -> Array:
    return np.array(np.meshgrid(*[np.fft.fftfreq(grid, 1 / grid)] * 3, indexing="ij"))


def shell_power(cube: Array) -> tuple[Array, Array]:
    """From the fundamental to the Nyquist frequency, with each shell's count of modes."""
    shells = np.linalg.norm(wave_vectors(len(cube)), axis=0).astype(int).ravel()
    sums = [np.bincount(shells, weights) for weights in (abs(np.fft.fftn(cube, norm="ortho")).ravel() ** 2, None)]
    energy, modes = (np.array(own[1 : len(cube) // 2 + 1], float) for own in sums)
    return energy / modes, modes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("samples", nargs="?", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(args.binary, Path(folder))
        if args.samples is None:
            checks.run("simulate", "--out=pairs", "--count=6", "--grid=32")
            checks.weights("ours", "lh32.toml")
            checks.weights("published", "paper/lh32.toml", "train.batch=1", "train.dropout=0", "model.width=8")
            plain = [
                f"{key}=false" for key in ("method.wavelets", "model.scale_conditioning", "model.cross_scale_skips")
            ]
            checks.weights("voxels", "lh32.toml", "model.width=8", *plain)
            checks.run("sample", "--obs=pairs/5.h5", "--model=ours", "--device=cpu", "--samples=2")
        samples = args.samples.resolve() if args.samples else Path(folder) / "samples.h5"
        for code in ("monofonic", "music"):
            for refinement in (1, 2):
                checks.noise(samples, code, refinement)
    sys.exit(bool(checks.failures))


if __name__ == "__main__":
    main()
