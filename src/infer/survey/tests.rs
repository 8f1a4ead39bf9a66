//! Linear theory against its analytic answers, for an observer far beyond the box.

use std::f32::consts::TAU;

use super::geometry::{Geometry, LAYERS};
use super::shells::Shells;
use super::{Linear, Prior};
use crate::cosmology::{Cosmology, Distances};
use crate::grid::{BoxSize, mean_of, tabulate};
use crate::observe::survey::{Footprint, Frame, Observed, Quantity, Selection, Survey};
use crate::runtime::random::{Stream, normal_values};
use crate::sky::Rotation;

const GRID: usize = 32;
const REDSHIFT: f64 = 1.0;

/// A box of 32 Mpc/h at z = 1, seen along z, in Einstein and de Sitter's universe, where f = 1 and aH = 100 √(1 + z).
fn survey() -> Survey {
    let distance = Distances::new(1.0).comoving(REDSHIFT);
    Survey {
        cosmology: Cosmology {
            omega_m: 1.0,
            ..Cosmology::FIDUCIAL
        },
        frame: Frame {
            grid: GRID,
            box_size: BoxSize::new(32.0).unwrap(),
            observer: [16.0, 16.0, 16.0 - distance],
            rotation: Rotation::identity().into(),
        },
        footprint: Footprint::new(vec![1.0; 12]).unwrap(),
        selection: Selection::new([distance - 20.0, distance + 20.0], vec![1.0]).unwrap(),
    }
}

fn wave(n: [usize; 3], shape: fn(f32) -> f32) -> Vec<f32> {
    let frame = survey().frame;
    tabulate(GRID, |cell| {
        shape(
            TAU * frame
                .indices(cell)
                .iter()
                .zip(n)
                .map(|(i, n)| i * n)
                .sum::<usize>() as f32
                / GRID as f32,
        )
    })
}

fn amplitude(values: &[f32], wave: &[f32]) -> f32 {
    2.0 * values
        .iter()
        .zip(wave)
        .map(|(value, wave)| value * wave)
        .sum::<f32>()
        / values.len() as f32
}

/// For δ = cos k·x, v = −aHf k sin(k·x)/k² and K δ = f μ² δ.
#[test]
fn a_plane_wave_has_its_linear_velocity_and_kaisers_boost() {
    let geometry = Geometry::new(&survey());
    for n in [[0, 0, 2], [3, 0, 0], [1, 1, 1], [2, 1, 2]] {
        let (delta, square) = (
            wave(n, f32::cos),
            n.iter().map(|n| n * n).sum::<usize>() as f32,
        );
        for (component, along) in geometry.velocity(&geometry.ungrown(&delta)).iter().zip(n) {
            let unit = 100.0 * 2f32.sqrt() * 32.0 / TAU / square;
            assert!(
                (amplitude(component, &wave(n, f32::sin)) / unit + along as f32).abs() < 0.01,
                "{n:?}"
            );
        }
        let boost = amplitude(&geometry.kaiser(&geometry.fft.forward(&delta)), &delta);
        assert!(
            (boost - (n[2] * n[2]) as f32 / square).abs() < 0.01,
            "{n:?}: {boost}"
        );
    }
}

#[test]
fn the_transposed_kaiser_term_is_its_adjoint_for_an_observer_in_the_box() {
    let mut survey = survey();
    survey.frame.observer = [9.3, 20.1, 14.7];
    let (geometry, [a, b]) = (
        Geometry::new(&survey),
        [0, 1].map(|seed| normal_values(Stream::new(seed), GRID.pow(3))),
    );
    let forward = amplitude(&geometry.kaiser(&geometry.fft.forward(&a)), &b);
    assert!(
        (forward - amplitude(&geometry.fft.inverse(&geometry.kaiser_transposed(&b)), &a)).abs()
            < 1e-6
            && forward.abs() > 1e-4
    );
}

/// With even noise, the filter multiplies a mode by S R w/(1 + S R² w), where R = b + f μ².
#[test]
fn the_filter_and_the_baseline_have_their_closed_forms_in_an_even_survey() {
    let (flat, (power, bias, expected)) = (
        |value: f64| Shells::from_fn(GRID, |_| value),
        (0.5, 1.5, 2.0),
    );
    let prior = Prior {
        bias: vec![bias; LAYERS],
        response: [flat(1.0), flat(1.0)],
        density: flat(power.into()),
        extra_noise: flat(0.0),
        ..Prior::default()
    };
    for (n, response) in [
        ([2, 0, 0], bias),
        ([0, 0, 2], bias + 1.0),
        ([2, 0, 2], bias + 0.5),
    ] {
        let (contrast, cells) = (wave(n, f32::cos), GRID.pow(3));
        let counts = contrast
            .iter()
            .map(|contrast| expected * (1.0 + contrast))
            .collect();
        let observed = Observed {
            survey: survey(),
            counts,
            expected: vec![expected; cells],
            mask: vec![1.0; cells],
        };
        let linear = Linear::new(&prior, &observed);
        let exact = power * response * expected / (1.0 + power * response * response * expected);
        assert!(
            (amplitude(&linear.mean(), &contrast) / exact - 1.0).abs() < 0.01,
            "{n:?}"
        );
        let baseline = amplitude(
            &linear.kaiser(&[Quantity::Density]).0[&Quantity::Density],
            &contrast,
        );
        assert!((baseline * response - 1.0).abs() < 0.01, "{n:?}");
        // The scale takes one R for all directions, so it is only near.
        let (drawn, scale) = (
            mean_of(&linear.error(Stream::new(0)), |x| x * x).sqrt(),
            linear.error_scale()[0],
        );
        assert!(
            (drawn / f64::from(scale) - 1.0).abs() < 0.1,
            "{drawn} against {scale}"
        );
    }
}
