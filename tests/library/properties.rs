use burn::tensor::{Device, Tensor, TensorData};
use cosmoflow::compute::to_host;
use cosmoflow::grid::{
    Assignment, BoxSize, Field, Scheme, View, mean_and_variance, mean_of, overdensity,
    power_spectrum,
};
use cosmoflow::io::atomic::Output;
use cosmoflow::io::fields::{BoxRule, Entry, FieldAddress, Role, read_field, write_fields};
use cosmoflow::kernels::fft::Fft3;
use cosmoflow::nn::haar::{Lowest, dwt, idwt};
use cosmoflow::runtime::random::{Stream, normal_values};
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

/// A failure prints its case's number, which is its seed.
fn for_all_cases(check: impl Fn(&mut Rng)) {
    for case in 0..40 {
        println!("case {case}");
        check(&mut Stream::new(case).rng());
    }
}

fn noise(rng: &mut Rng, count: usize) -> Vec<f32> {
    normal_values(Stream::new(rng.random()), count)
}

fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let error = found
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).abs() / b.abs().max(1.0))
        .fold(0.0, f32::max);
    assert!(
        found.len() == expected.len() && error <= tolerance,
        "{error}"
    );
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
        let signs = [(); 3].map(|()| if rng.random() { 1.0 } else { -1.0 });
        Self {
            axes,
            signs,
            shift: [(); 3].map(|()| rng.random_range(0..grid) as f32),
            grid,
        }
    }

    fn of_point(&self, point: [f32; 3]) -> [f32; 3] {
        [0, 1, 2].map(|axis| {
            (self.signs[axis] * point[self.axes[axis]] + self.shift[axis])
                .rem_euclid(self.grid as f32)
        })
    }

    fn of_cube(&self, values: &[f32]) -> Vec<f32> {
        let (grid, mut moved) = (self.grid, vec![0.0; values.len()]);
        for (cell, &value) in values.iter().enumerate() {
            let [x, y, z] = self
                .of_point([cell / grid / grid, cell / grid % grid, cell % grid].map(|i| i as f32));
            moved[(x as usize * grid + y as usize) * grid + z as usize] = value;
        }
        moved
    }
}

#[test]
fn the_wavelet_transform_is_undone_exactly_and_keeps_energy() {
    for_all_cases(|rng| {
        let (count, side) = (rng.random_range(1..4), 2 * rng.random_range(1..13));
        let values = noise(rng, count * side * side * side);
        let cubes = Tensor::from_data(
            TensorData::new(values.clone(), [count, side, side, side]),
            &Device::flex(),
        );
        for lowest in [Lowest::Orthonormal, Lowest::Mean] {
            assert_close(
                &to_host(idwt(dwt(cubes.clone(), lowest), lowest)).unwrap(),
                &values,
                2e-6,
            );
        }
        let energy = |values: &[f32]| mean_of(values, |value| value * value);
        assert!(
            (energy(&to_host(dwt(cubes, Lowest::Orthonormal)).unwrap()) / energy(&values) - 1.0)
                .abs()
                < 1e-6
        );
    });
}

#[test]
fn the_fourier_transform_is_undone_and_the_spectrum_sums_to_the_variance() {
    for_all_cases(|rng| {
        let grid: usize = rng.random_range(3..40);
        let (values, fft) = (noise(rng, grid.pow(3)), Fft3::new(grid));
        let modes = fft.forward(&values);
        assert_close(&fft.inverse(&modes), &values, 1e-5);

        // Parseval's theorem. The bins count a mode and its conjugate once, so those that are their own are added again.
        let size = BoxSize::new(rng.random_range(1.0..5000.0)).unwrap();
        let spectrum = power_spectrum(&Field::new(values.clone(), grid, size).unwrap(), None);
        let binned: f64 = spectrum
            .power
            .iter()
            .zip(&spectrum.modes)
            .map(|(power, &modes)| power * modes as f64)
            .sum();
        let corners = (1..8)
            .filter(|_| grid.is_multiple_of(2))
            .map(|i| [i & 1, i >> 1 & 1, i >> 2].map(|bit| bit * grid as i32 / 2));
        let own: f64 = corners
            .map(|n| f64::from(modes.at(n).norm_sqr()) / (grid as f64).powi(6))
            .sum();
        let variance = 2.0 * binned / size.mpc_per_h().powi(3) - own;
        assert!(
            (variance / mean_and_variance(&values).1 - 1.0).abs() < 1e-5,
            "{grid}"
        );
    });
}

#[test]
fn assignment_conserves_mass_in_any_instalments() {
    for_all_cases(|rng| {
        let (grid, length, count) = (
            rng.random_range(2..30),
            10_f32.powf(rng.random_range(-1.0..6.0)),
            rng.random_range(1..5000),
        );
        let edge_or_inside = |rng: &mut Rng| {
            [0.0, length, rng.random_range(0.0..length)][rng.random_range(0..20).min(2)]
        };
        let positions: Vec<_> = (0..count)
            .map(|_| [(); 3].map(|()| edge_or_inside(rng)))
            .collect();
        let masses: Vec<f32> = (0..count).map(|_| rng.random_range(0.1..50.0)).collect();
        let (scheme, instalment) = (
            Scheme::ALL[rng.random_range(0..4)],
            rng.random_range(1..=count),
        );
        let assign = |size: usize| {
            let mut assignment = Assignment::new(grid, scheme, length.into(), count);
            positions
                .chunks(size)
                .zip(masses.chunks(size))
                .for_each(|(at, masses)| assignment.add(at, Some(masses)));
            assignment.into_overdensity()
        };
        let delta = assign(count);
        assert!(
            mean_and_variance(&delta).0.abs() < 1e-6 && delta.iter().all(|&delta| delta >= -1.0)
        );
        assert_close(&assign(instalment), &delta, 1e-5);
    });
}

#[test]
fn assignment_and_the_spectrum_respect_a_cubes_symmetries() {
    for_all_cases(|rng| {
        let (grid, scheme) = (rng.random_range(4..25), Scheme::ALL[rng.random_range(0..4)]);
        // Odd multiples of 1/256 are moved exactly, and are never halfway between two points.
        let place = |rng: &mut Rng| (2 * rng.random_range(0..128 * grid) + 1) as f32 / 256.0;
        let positions: Vec<_> = (0..3000).map(|_| [(); 3].map(|()| place(rng))).collect();
        let (motion, delta) = (
            Motion::random(rng, grid),
            overdensity(&positions, grid as f64, grid, scheme),
        );
        let moved: Vec<_> = positions
            .iter()
            .map(|&point| motion.of_point(point))
            .collect();
        assert_close(
            &overdensity(&moved, grid as f64, grid, scheme),
            &motion.of_cube(&delta),
            1e-5,
        );

        let power = |values| {
            power_spectrum(
                &Field::new(values, grid, BoxSize::QUIJOTE).unwrap(),
                Some(scheme),
            )
            .power
        };
        let ratios: Vec<_> = power(motion.of_cube(&delta))
            .iter()
            .zip(power(delta))
            .map(|(a, b)| (a / b) as f32)
            .collect();
        assert_close(&ratios, &vec![1.0; ratios.len()], 1e-2);
    });
}

#[test]
fn a_field_comes_back_from_its_file_whatever_its_amplitude_and_form() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("field.h5");
    for_all_cases(|rng| {
        // Log-normal, from as faint as a start to as clumpy as a small box today.
        let (grid, sigma): (usize, _) = (
            rng.random_range(8..24),
            10_f64.powf(rng.random_range(-2.5..0.2)),
        );
        let density: Vec<f64> = noise(rng, grid.pow(3))
            .iter()
            .map(|&draw| (sigma * f64::from(draw)).exp())
            .collect();
        let mean = density.iter().sum::<f64>() / density.len() as f64;
        let (size, scheme) = (
            BoxSize::new(rng.random_range(1.0..20_000.0)).unwrap(),
            Scheme::ALL[rng.random_range(0..4)],
        );
        let as_form = |form: fn(f64) -> f64| {
            Vec::from_iter(density.iter().map(|rho| form(rho / mean) as f32))
        };
        let forms: [fn(f64) -> f64; 6] = [
            |rho| rho - 1.0,
            |rho| rho,
            |rho| 27.0 * rho,
            |rho| 3e11 * rho,
            f64::ln,
            f64::log10,
        ];
        for (number, form) in forms.into_iter().enumerate() {
            let (field, view) = (
                Field::new(as_form(form), grid, size).unwrap(),
                View {
                    scheme,
                    ..View::usual(0.5)
                },
            );
            write_fields(
                Output::new(&path, true),
                &[Entry {
                    name: "any",
                    field: &field,
                    view,
                }],
                &[],
            )
            .unwrap();
            let (found, provenance) = read_field(
                &FieldAddress::whole_file(&path),
                Role::Any,
                BoxRule::default(),
            )
            .unwrap();
            if provenance.might_hold.is_some() {
                assert!(
                    number >= 4 && sigma * (grid as f64).powf(1.5) < 10.0,
                    "only a faint logarithm is in doubt"
                );
                continue;
            }
            assert_close(
                found.values(),
                &as_form(forms[0]),
                if number == 0 { 0.0 } else { 1e-6 },
            );
            assert_eq!(
                (found.box_size(), provenance.scheme, provenance.redshift),
                (size, Some(scheme), Some(0.5))
            );
            assert_eq!(provenance.remarks.len(), number.min(1));
        }
    });
}
