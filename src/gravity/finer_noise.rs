//! White noise on a finer grid, with the modes of a coarse one and the rest drawn.
//!
//! The coarse noise and a stream define one unit complex Gaussian w(m) for every wave vector m, so
//! all resolutions share their modes. A grid cannot tell m from its twins, which have the other
//! sign in any components that are at its Nyquist frequency. It holds Σ w/√c over all c of them.

use super::linear::drawn_mode;
use crate::grid::host_modes::{Complex32, HostModes, WaveVector, aliases};
use crate::runtime::random::Stream;

/// Gives the transform of white noise on a grid of this `side`, which is at least the coarse one's.
/// Both have unit variance in a cell, and lie on the grid points.
pub(super) fn finer_noise(coarse: &HostModes, side: usize, stream: Stream) -> HostModes {
    let universe = Universe {
        coarse,
        coarse_rms: mode_rms(coarse.side()),
        stream,
    };
    let rms = mode_rms(side);
    HostModes::from_fn(side, |n| rms * folded(n, side, |m| universe.mode(m)))
}

/// White noise at every wave vector.
struct Universe<'a> {
    coarse: &'a HostModes,
    coarse_rms: f32,
    stream: Stream,
}

impl Universe<'_> {
    fn mode(&self, m: WaveVector) -> Complex32 {
        let side = self.coarse.side();
        let drawn = |m| drawn_mode(self.stream, m);
        if m.iter().any(|m| 2 * m.abs() > side as i32) {
            return drawn(m);
        }

        let given = self.coarse.at(m) / self.coarse_rms;
        match twin_count(m, side) {
            1 => given,
            // The coarse grid fixes only the twins' sum, so their differences are drawn.
            twins => drawn(m) + (given - folded(m, side, drawn)) / (twins as f32).sqrt(),
        }
    }
}

/// Gives what a grid of this `side` holds at n: Σ `mode`/√c over the c twins of n.
fn folded(n: WaveVector, side: usize, mode: impl Fn(WaveVector) -> Complex32) -> Complex32 {
    match twin_count(n, side) {
        1 => mode(n),
        twins => {
            let sum: Complex32 = aliases(n, side, side as i32 / 2).map(mode).sum();
            sum / (twins as f32).sqrt()
        }
    }
}

/// Counts n and its twins.
fn twin_count(n: WaveVector, side: usize) -> usize {
    let at_nyquist = n.iter().filter(|n| 2 * n.abs() == side as i32);
    1 << at_nyquist.count()
}

/// White noise of unit variance on N³ cells has ⟨|F|²⟩ = N³.
fn mode_rms(side: usize) -> f32 {
    (side as f32).powf(1.5)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};

    fn coarse_noise(side: usize, seed: u64) -> HostModes {
        let lattice = Lattice::on_host(side, BoxSize::QUIJOTE);
        HostModes::of(lattice.white_noise(Stream::new(seed)).modes()).unwrap()
    }

    #[test]
    fn the_coarse_grid_gets_its_own_noise_back_on_its_nyquist_planes_too() {
        let coarse = coarse_noise(8, 0);
        let again = finer_noise(&coarse, 8, Stream::new(1));
        for n in [[1, -2, 3], [4, 1, 2], [1, 4, 0], [4, -3, 4], [4, 4, 4]] {
            assert!((again.at(n) - coarse.at(n)).norm() < 1e-4, "{n:?}");
        }
    }

    /// A transform that is not Hermitian would lose power on its way to real space and back.
    #[test]
    fn modes_on_either_grids_nyquist_planes_are_white_and_real() {
        const DRAWS: u64 = 1000;
        let lattice = Lattice::on_host(8, BoxSize::QUIJOTE);
        let places = [
            [2, 1, 0],
            [-2, 2, 1],
            [2, 2, 2],
            [4, 1, 0],
            [1, 2, 4],
            [4; 3],
        ];

        let mut powers = [0.0; 6];
        for seed in 0..DRAWS {
            let fine = finer_noise(&coarse_noise(4, seed), 8, Stream::new(seed));
            let fine = HostModes::of(fine.upload(&lattice).grid().modes()).unwrap();
            for (power, n) in powers.iter_mut().zip(places) {
                *power += fine.at(n).norm_sqr() / lattice.cells() as f32 / DRAWS as f32;
            }
        }
        assert!(
            powers.iter().all(|power| (power - 1.0).abs() < 0.15),
            "{powers:?}"
        );
    }
}
