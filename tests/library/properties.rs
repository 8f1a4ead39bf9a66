//! Invariants of the transforms and of mass assignment.

use burn::tensor::Device;
use cosmoflow::grid::{
    Assignment, BoxSize, Field, Lattice, Scheme, mean_and_variance, mean_of, overdensity,
    power_spectrum,
};
use cosmoflow::kernels::transfer::{to_device, to_host};
use cosmoflow::nn::haar::{Lowest, dwt, idwt};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::cases::{Rng, any_scheme, assert_close, for_all_cases, noise};

#[test]
fn the_wavelet_transform_is_undone_exactly_and_keeps_energy() {
    for_all_cases(|rng| {
        let count = rng.random_range(1..4);
        let side = 2 * rng.random_range(1..13);
        let values = noise(rng, count * side * side * side);
        let cubes = to_device(values.clone(), [count, side, side, side], &Device::flex());

        for lowest in [Lowest::Orthonormal, Lowest::Mean] {
            let restored = idwt(dwt(cubes.clone(), lowest), lowest);
            assert_close(&to_host(restored).unwrap(), &values, 2e-6);
        }

        let energy = |values: &[f32]| mean_of(values, |value| value * value);
        let bands = to_host(dwt(cubes, Lowest::Orthonormal)).unwrap();
        assert!((energy(&bands) / energy(&values) - 1.0).abs() < 1e-6);
    });
}

#[test]
fn the_fourier_transform_is_undone_and_the_spectrum_sums_to_the_variance() {
    for_all_cases(|rng| {
        let grid: usize = rng.random_range(3..40);
        let values = noise(rng, grid.pow(3));
        let size = BoxSize::new(rng.random_range(1.0..5000.0)).unwrap();
        let field = Field::new(values.clone(), grid, size).unwrap();

        let restored = Lattice::on_host(grid, size).grid(&field).modes().grid();
        assert_close(&restored.to_vec().unwrap(), &values, 1e-5);

        // This is Parseval's theorem. The bins count a mode and its conjugate once, so doubling
        // them counts twice the modes that are their own conjugates.
        let spectrum = power_spectrum(&field, None);
        let binned: f64 = std::iter::zip(&spectrum.power, &spectrum.modes)
            .map(|(power, &modes)| power * modes as f64)
            .sum();
        let doubled = 2.0 * binned / size.mpc_per_h().powi(3);
        let found = doubled - variance_of_real_modes(&values, grid);
        let (_, variance) = mean_and_variance(&values);
        assert!((found / variance - 1.0).abs() < 1e-5, "{grid}");
    });
}

/// Sums the variance of the seven modes of an even grid that are their own conjugates. Each changes
/// sign from cell to cell along some axes, and is constant along the others.
fn variance_of_real_modes(values: &[f32], grid: usize) -> f64 {
    if !grid.is_multiple_of(2) {
        return 0.0;
    }
    let mut variance = 0.0;
    for axes in 1..8 {
        let mut amplitude = 0.0;
        for (cell, &value) in values.iter().enumerate() {
            let [x, y, z] = coordinates(cell, grid);
            let steps = x * (axes & 1) + y * (axes >> 1 & 1) + z * (axes >> 2);
            let sign = if steps.is_multiple_of(2) { 1.0 } else { -1.0 };
            amplitude += sign * f64::from(value) / values.len() as f64;
        }
        variance += amplitude * amplitude;
    }
    variance
}

fn coordinates(cell: usize, grid: usize) -> [usize; 3] {
    [cell / grid / grid, cell / grid % grid, cell % grid]
}

/// Draws `count` points, each of whose coordinates comes from `coordinate`.
fn points(count: usize, mut coordinate: impl FnMut() -> f32) -> Vec<[f32; 3]> {
    let point = |_| std::array::from_fn(|_| coordinate());
    (0..count).map(point).collect()
}

#[test]
fn assignment_conserves_mass_in_any_instalments() {
    for_all_cases(|rng| {
        let grid = rng.random_range(2..30);
        let length = 10_f32.powf(rng.random_range(-1.0..6.0));
        let count = rng.random_range(1..5000);
        let positions = points(count, || match rng.random_range(0..20) {
            0 => 0.0,
            1 => length,
            _ => rng.random_range(0.0..length),
        });
        let masses: Vec<f32> = (0..count).map(|_| rng.random_range(0.1..50.0)).collect();
        let scheme = any_scheme(rng);

        let in_instalments_of = |size: usize| {
            let mut assignment = Assignment::new(grid, scheme, length.into(), count);
            for (positions, masses) in positions.chunks(size).zip(masses.chunks(size)) {
                assignment.add(positions, Some(masses));
            }
            assignment.into_overdensity()
        };
        let delta = in_instalments_of(count);
        let (mean, _) = mean_and_variance(&delta);
        assert!(mean.abs() < 1e-6);
        assert!(delta.iter().all(|&delta| delta >= -1.0));
        assert_close(
            &in_instalments_of(rng.random_range(1..=count)),
            &delta,
            1e-5,
        );
    });
}

#[test]
fn assignment_and_the_spectrum_respect_a_cubes_symmetries() {
    for_all_cases(|rng| {
        let grid = rng.random_range(4..25);
        let scheme = any_scheme(rng);
        // Odd multiples of 1/256 are moved exactly, and are never halfway between two points.
        let positions = points(3000, || {
            (2 * rng.random_range(0..128 * grid) + 1) as f32 / 256.0
        });
        let delta = overdensity(&positions, grid as f64, grid, scheme);

        let motion = Motion::random(rng, grid);
        let moved: Vec<_> = positions.iter().map(|&at| motion.of_point(at)).collect();
        let moved_delta = motion.of_cube(&delta);
        let delta_of_moved = overdensity(&moved, grid as f64, grid, scheme);
        assert_close(&delta_of_moved, &moved_delta, 1e-5);

        let before = power(delta, grid, scheme);
        let after = power(moved_delta, grid, scheme);
        for (before, after) in before.into_iter().zip(after) {
            assert!((after / before - 1.0).abs() < 1e-2, "{before} {after}");
        }
    });
}

fn power(delta: Vec<f32>, grid: usize, scheme: Scheme) -> Vec<f64> {
    let field = Field::new(delta, grid, BoxSize::QUIJOTE).unwrap();
    power_spectrum(&field, Some(scheme)).power
}

/// One of a cube's rotations or reflections, and a shift by whole cells.
struct Motion {
    axes: [usize; 3],
    signs: [f32; 3],
    shift: [f32; 3],
    grid: usize,
}

impl Motion {
    fn random(rng: &mut Rng, grid: usize) -> Self {
        let mut axes = [0, 1, 2];
        axes.shuffle(rng);
        Self {
            axes,
            signs: std::array::from_fn(|_| if rng.random() { 1.0 } else { -1.0 }),
            shift: std::array::from_fn(|_| rng.random_range(0..grid) as f32),
            grid,
        }
    }

    fn of_point(&self, point: [f32; 3]) -> [f32; 3] {
        std::array::from_fn(|axis| {
            let turned = self.signs[axis] * point[self.axes[axis]];
            (turned + self.shift[axis]).rem_euclid(self.grid as f32)
        })
    }

    fn of_cube(&self, values: &[f32]) -> Vec<f32> {
        let grid = self.grid;
        let mut moved = vec![0.0; values.len()];
        for (cell, &value) in values.iter().enumerate() {
            let point = coordinates(cell, grid).map(|index| index as f32);
            let [x, y, z] = self.of_point(point).map(|index| index as usize);
            moved[(x * grid + y) * grid + z] = value;
        }
        moved
    }
}
