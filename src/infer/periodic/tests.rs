use super::*;
use crate::gravity::{Resolution, simulate};
use crate::grid::{BoxSize, Effects, Scheme};
use crate::kernels::fft::norm_squared;
use crate::runtime::progress::Silent;
use crate::runtime::random::{Stream, normal_values};

const GRID: usize = 16;
const SETTING: Setting = Setting {
    redshift: 0.0,
    scheme: Scheme::Pcs,
    effects: Effects {
        noise: 0.0,
        tracer_density: 0.0,
        redshift_space: false,
    },
    target_scheme: Scheme::Pcs,
};

fn fit(
    config: PhysicsConfig,
    count: usize,
    pair: impl Fn(usize) -> (Observation, Field),
) -> Physics {
    Physics::fit(
        config,
        SETTING,
        &vec![String::new(); count],
        |index| Ok(pair(index)),
        Stages::default(),
        &Silent,
    )
    .unwrap()
}

fn config(first_guess: FirstGuess, refinements: usize, cosmology: Knowledge) -> PhysicsConfig {
    PhysicsConfig {
        first_guess,
        refinements,
        force_steps: 2,
        cosmology,
    }
}

/// Per mode, in units of white noise of σ = 0.01, which is also the noise.
fn signal_power(n: [i32; 3]) -> f32 {
    if n == [0; 3] {
        0.0
    } else {
        100.0 / (4.0 + norm_squared(n) as f32)
    }
}

/// y = s + noise and x = `growth` s.
fn linear_pair(index: usize, growth: f32) -> (Observation, Field) {
    let (fft, white) = (Fft3::new(GRID), |name| {
        normal_values(Stream::new(index as u64).named(name), GRID.pow(3))
    });
    let signal = fft.filtered(&fft.forward(&white("signal")), |n, mode| {
        mode * 0.01 * signal_power(n).sqrt()
    });
    let field = |values: Vec<f32>| Field::new(values, GRID, BoxSize::QUIJOTE).unwrap();
    let observed = signal
        .iter()
        .zip(white("noise"))
        .map(|(signal, noise)| signal + 0.01 * noise)
        .collect();
    let cosmology = Some(Cosmology {
        omega_m: (30.0 * growth).into(),
        ..Cosmology::FIDUCIAL
    });
    (
        Observation {
            field: field(observed),
            cosmology,
        },
        field(signal.iter().map(|signal| growth * signal).collect()),
    )
}

/// The posterior has the mean y P/(P + 1) and the variance P/(P + 1).
#[test]
fn a_linear_gaussian_problem_gets_its_exact_mean_and_variance() {
    for (first_guess, refinements) in [(FirstGuess::Linear, 0), (FirstGuess::Pullback, 1)] {
        let physics = fit(
            config(first_guess, refinements, Knowledge::Unknown),
            200,
            |index| linear_pair(index, 0.01),
        );
        let (observation, fft) = (linear_pair(1000, 0.01).0, Fft3::new(GRID));
        let (gaussian, _) = physics.condition(&observation, Economy::Time).unwrap();
        let gain = |n| signal_power(n) / (signal_power(n) + 1.0);
        let exact_mean = fft
            .forward(observation.field.values())
            .map(|n, mode| mode * 0.01 * gain(n));
        let exact_sigma = |n| 1e-4 * gain(n).sqrt() * (GRID.pow(3) as f32).sqrt();
        let in_sigmas = |values: Vec<f32>, shells: std::ops::Range<usize>| {
            let modes = fft.forward(&values);
            let term = |n, i: usize| {
                [
                    1.0,
                    ((modes.values()[i] - exact_mean.values()[i]) / exact_sigma(n))
                        .norm_sqr()
                        .into(),
                ]
            };
            let [count, sum] = crate::kernels::fft::shell_sums(
                GRID,
                1,
                |n2| shells.contains(&n2).then_some(0),
                term,
            )[0];
            sum / count
        };
        let bias = in_sigmas(gaussian.colour(&vec![0.0; GRID.pow(3)], 0.0), 1..999);
        assert!(
            bias < 0.02,
            "{first_guess:?}: the mean's square error is {bias} of the variance"
        );
        for shells in [1..16, 16..64, 64..999] {
            let draw = |seed| gaussian.colour(&normal_values(Stream::new(seed), GRID.pow(3)), 0.0);
            let variance = (0..50)
                .map(|seed| in_sigmas(draw(seed), shells.clone()))
                .sum::<f64>()
                / 50.0;
            assert!(
                (variance - 1.0).abs() < 0.05,
                "{first_guess:?}: {variance} of the variance in {shells:?}"
            );
        }
    }
}

#[test]
fn a_hidden_growth_becomes_scatter_and_a_given_one_is_used() {
    let growth = |index: usize| 0.01 * (0.1 * normal_values(Stream::new(index as u64), 1)[0]).exp();
    let pair = |index| linear_pair(index, growth(index));
    let unknown = fit(config(FirstGuess::Linear, 0, Knowledge::Unknown), 200, pair);
    assert!(
        (unknown.growth.scatter - 0.1).abs() < 0.015,
        "{}",
        unknown.growth.scatter
    );

    let given = fit(config(FirstGuess::Linear, 0, Knowledge::Given), 200, pair);
    let log_growth = |growth| {
        given
            .condition(&linear_pair(1000, growth).0, Economy::Time)
            .unwrap()
            .0
            .log_growth
    };
    assert!(
        given.growth.scatter < 0.025 && (log_growth(0.011) - log_growth(0.009) - 0.2).abs() < 0.015
    );
}

/// A box repeated along each axis is a larger universe whose answer is the small one's, repeated.
#[test]
fn a_fit_serves_a_larger_box_of_the_same_cells() {
    let pair = |index: usize| {
        let resolution = Resolution::new(GRID, Some(32), 2, BoxSize::new(400.0).unwrap()).unwrap();
        let [start, field] = simulate(
            Cosmology::FIDUCIAL,
            None,
            resolution,
            SETTING.effects,
            Stream::new(index as u64),
        )
        .unwrap();
        (
            Observation {
                field,
                cosmology: None,
            },
            start,
        )
    };
    let physics = fit(config(FirstGuess::Pullback, 1, Knowledge::Unknown), 4, pair);
    let tiled = |values: &[f32]| -> Vec<f32> {
        let source = |i: usize| {
            [1024, 32, 1]
                .iter()
                .fold(0, |index, stride| index * GRID + i / stride % GRID)
        };
        (0..8 * values.len()).map(|i| values[source(i)]).collect()
    };
    let sample = |field: Field, residual: &[f32]| {
        let economy = if field.grid() > GRID {
            Economy::Memory
        } else {
            Economy::Time
        };
        physics
            .condition(
                &Observation {
                    field,
                    cosmology: None,
                },
                economy,
            )
            .unwrap()
            .0
            .colour(residual, 0.0)
    };
    let (small, residual) = (pair(9).0.field, normal_values(Stream::new(0), GRID.pow(3)));
    let large = Field::new(
        tiled(small.values()),
        2 * GRID,
        BoxSize::new(800.0).unwrap(),
    )
    .unwrap();
    for (found, expected) in sample(large, &tiled(&residual))
        .iter()
        .zip(tiled(&sample(small, &residual)))
    {
        assert!(
            (found - expected).abs() < 1e-5,
            "{found} against {expected}"
        );
    }
}
