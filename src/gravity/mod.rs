//! A particle-mesh simulator that makes Quijote-like pairs of fields.

mod constrained;
mod linear;
mod nbody;
mod white_noise;

use anyhow::{Result, ensure};
use rayon::prelude::*;
pub use white_noise::{Start, Whitened};

use crate::cosmology::{
    Cosmology, Distances, Growth, GrowthHistory, LinearSpectrum, SpectrumTable,
};
use crate::grid::{BoxSize, CubicMesh, Effects, Field, View, drift, keep_tracers, overdensity};
use crate::kernels::fft::{Fft3, Modes, separable};
use crate::runtime::memory::check_cube;
use crate::runtime::random::Stream;
use nbody::Lagrangian;

/// Quijote's.
pub const START_REDSHIFT: f64 = 127.0;
pub const MAX_PARTICLES: usize = 2048;
const BYTES_PER_PARTICLE: f64 = 92.0;

#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    pub grid: usize,
    /// A side of the particle lattice, which is also the force mesh.
    pub particles: usize,
    pub steps: usize,
    pub box_size: BoxSize,
}

impl Resolution {
    pub const DEFAULT_STEPS: usize = 6;

    pub fn new(
        grid: usize,
        particles: Option<usize>,
        steps: usize,
        box_size: BoxSize,
    ) -> Result<Self> {
        ensure!(
            (4..=MAX_PARTICLES / 2).contains(&grid),
            "the grid must be from 4 to {}, not {grid}",
            MAX_PARTICLES / 2
        );
        // Fewer particles than these miss the spread of Quijote's fields by more than 2%.
        let enough: usize = if grid <= 32 { 128 } else { 256 };
        let particles = particles.unwrap_or(enough.next_multiple_of(grid).max(2 * grid));
        ensure!(
            particles.is_multiple_of(grid) || particles > MAX_PARTICLES,
            "--particles ({particles}) must be a multiple of the grid ({grid}), or the starting lattice beats against it"
        );
        Ok(Self {
            grid,
            ..Self::of_particles(particles, steps, box_size)?
        })
    }

    /// For a run whose particles are wanted themselves.
    pub fn of_particles(particles: usize, steps: usize, box_size: BoxSize) -> Result<Self> {
        ensure!(
            (1..=MAX_PARTICLES).contains(&particles),
            "--particles counts one side, from 1 to {MAX_PARTICLES}, not {particles}"
        );
        ensure!(
            (1..=1000).contains(&steps),
            "--steps must be from 1 to 1000, not {steps}"
        );
        check_cube(
            particles,
            BYTES_PER_PARTICLE,
            &format!("simulating {particles}³ particles"),
            "lower --particles or the grid",
        )?;
        Ok(Self {
            grid: particles,
            particles,
            steps,
            box_size,
        })
    }
}

/// One universe: δ at z = 127, and at z = 0 with `effects`, each in its [`View::usual`] scheme.
pub fn simulate(
    cosmology: Cosmology,
    table: Option<&SpectrumTable>,
    resolution: Resolution,
    effects: Effects,
    phases: Stream,
) -> Result<[Field; 2]> {
    simulate_with(None, cosmology, table, resolution, effects, phases)
}

/// The same, where `white_noise` on the grid points gives the modes that it holds, as it would in monofonIC.
pub fn simulate_with(
    white_noise: Option<&Field>,
    cosmology: Cosmology,
    table: Option<&SpectrumTable>,
    resolution: Resolution,
    effects: Effects,
    phases: Stream,
) -> Result<[Field; 2]> {
    let given = white_noise.map(|noise| Fft3::new(noise.grid()).forward(noise.values()));
    let universe = Universe {
        given,
        ..Universe::new(cosmology, table, resolution, phases)?
    };
    let lagrangian = Lagrangian::new(&universe.fft, universe.linear_density());
    let start = universe.gridded(
        lagrangian.positions(universe.growth(START_REDSHIFT)),
        View::usual(START_REDSHIFT),
    )?;
    Ok([
        start,
        universe.observe(
            lagrangian,
            View {
                effects,
                ..View::usual(0.0)
            },
        )?,
    ])
}

/// What would be seen later of gridded initial conditions. Modes that their grid does not fix, and
/// any tracers and noise, are drawn from `phases`.
pub fn evolve(
    start: &Field,
    [at_start, later]: [View; 2],
    cosmology: Cosmology,
    phases: Stream,
) -> Result<Field> {
    let resolution = Resolution::new(
        start.grid(),
        None,
        Resolution::DEFAULT_STEPS,
        start.box_size(),
    )?;
    let universe = Universe::new(cosmology, None, resolution, phases)?;
    let growth = universe.growth(at_start.redshift).d as f32;
    let wanted = Fft3::new(start.grid())
        .forward(start.values())
        .map(|_, mode| mode / growth);
    let power = |n: f64| {
        universe
            .spectrum
            .power(n * start.box_size().k_fundamental())
    };
    let density =
        constrained::constrain(universe.linear_density(), &wanted, at_start.scheme, power);
    universe.observe(Lagrangian::new(&universe.fft, density), later)
}

/// Objects in a periodic box.
#[derive(Default)]
pub struct PhaseSpace {
    /// In Mpc/h.
    pub positions: Vec<[f32; 3]>,
    /// Peculiar, in km/s.
    pub velocities: Vec<[f32; 3]>,
}

/// One universe's particles at the second redshift, and its linear δ at the first. That is read at `places`, after
/// smoothing by a Gaussian of this σ, both in Mpc/h.
pub fn evolve_particles(
    cosmology: Cosmology,
    resolution: Resolution,
    [start, end]: [f64; 2],
    (mut places, smoothing): (Vec<[f32; 3]>, f64),
    phases: Stream,
) -> Result<(PhaseSpace, Vec<f32>)> {
    let universe = Universe::new(cosmology, None, resolution, phases)?;
    let (
        Resolution {
            particles: side,
            box_size,
            steps,
            ..
        },
        fft,
    ) = (resolution, &universe.fft);
    let (linear, spacing) = (
        universe.linear_density(),
        (box_size.mpc_per_h() / side as f64) as f32,
    );
    let gaussian = separable(side, |n| {
        (-0.5 * (n as f64 * box_size.k_fundamental() * smoothing).powi(2)).exp() as f32
    });
    let early = universe.growth(start).d as f32;
    // Each particle starts half a spacing from the point whose δ it has.
    places
        .par_iter_mut()
        .for_each(|x| *x = drift(x.map(|x| x / spacing), [-0.5; 3], 1.0, side as f32));
    let initial =
        CubicMesh::<1>::through(fft, [linear.map(|n, mode| mode * (early * gaussian(n)))])
            .read(&places);
    drop(places);

    let growth = universe.growth(end);
    let [mut positions, mut velocities] =
        Lagrangian::new(fft, linear).evolve(fft, &universe.history, steps, growth);
    // aHfD, which turns dx/dD into km/s.
    let rate = (Distances::new(cosmology.omega_m).hubble_rate(end) / (1.0 + end)
        * growth.rate
        * growth.d) as f32;
    (&mut positions, &mut velocities)
        .into_par_iter()
        .for_each(|(x, v)| {
            *x = x.map(|x| (x * spacing).min(box_size.mpc_per_h() as f32));
            *v = v.map(|v| v * spacing * rate);
        });
    Ok((
        PhaseSpace {
            positions,
            velocities,
        },
        initial.into_flattened(),
    ))
}

struct Universe {
    f_nl: f64,
    spectrum: LinearSpectrum,
    history: GrowthHistory,
    resolution: Resolution,
    fft: Fft3,
    phases: Stream,
    /// White noise that stands in for the phases, as far as it reaches.
    given: Option<Modes>,
}

impl Universe {
    fn new(
        cosmology: Cosmology,
        table: Option<&SpectrumTable>,
        resolution: Resolution,
        phases: Stream,
    ) -> Result<Self> {
        let (spectrum, history) = (
            LinearSpectrum::new(cosmology, table)?,
            GrowthHistory::new(cosmology.omega_m),
        );
        Ok(Self {
            f_nl: cosmology.f_nl,
            spectrum,
            history,
            resolution,
            fft: Fft3::new(resolution.particles),
            phases,
            given: None,
        })
    }

    fn growth(&self, redshift: f64) -> Growth {
        self.history.at_scale_factor(1.0 / (1.0 + redshift))
    }

    fn linear_density(&self) -> Modes {
        let Resolution {
            particles,
            box_size,
            ..
        } = self.resolution;
        linear::density(
            &self.fft,
            particles,
            box_size,
            &self.spectrum,
            self.f_nl,
            self.phases,
            self.given.as_ref(),
        )
    }

    fn observe(&self, lagrangian: Lagrangian, view: View) -> Result<Field> {
        let (steps, end) = (self.resolution.steps, self.growth(view.redshift));
        let [mut positions, velocities] = lagrangian.evolve(&self.fft, &self.history, steps, end);
        // The peculiar velocity over aH is f D v.
        let (shift, side) = ((end.rate * end.d) as f32, self.resolution.particles as f32);
        let shifted = (&mut positions, velocities)
            .into_par_iter()
            .filter(|_| view.effects.redshift_space);
        shifted.for_each(|(x, v)| *x = drift(*x, [0.0, 0.0, v[2]], shift, side));
        self.gridded(positions, view)
    }

    fn gridded(&self, mut positions: Vec<[f32; 3]>, view: View) -> Result<Field> {
        let Resolution {
            grid,
            particles,
            box_size,
            ..
        } = self.resolution;
        let share = view.effects.tracer_share(positions.len(), box_size)?;
        keep_tracers(&mut positions, 0, share, self.phases);
        let mut delta = overdensity(&positions, particles as f64, grid, view.scheme);
        view.effects.add_noise(&mut delta, self.phases);
        Field::new(delta, grid, box_size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::Scheme;
    use crate::grid::power_spectrum;

    /// In a box this large and faint, every mode grows as D.
    #[test]
    fn large_scales_grow_linearly_from_the_right_amplitude() {
        let cosmology = Cosmology {
            sigma_8: 0.4,
            ..Cosmology::FIDUCIAL
        };
        let resolution = Resolution::new(32, Some(64), 4, BoxSize::new(4000.0).unwrap()).unwrap();
        let [start, today] = simulate(
            cosmology,
            None,
            resolution,
            Effects::default(),
            Stream::new(1),
        )
        .unwrap();
        let (start, today) = (
            power_spectrum(&start, Some(Scheme::Cic)),
            power_spectrum(&today, Some(Scheme::Pcs)),
        );
        let growth = GrowthHistory::new(cosmology.omega_m)
            .at_scale_factor(1.0 / 128.0)
            .d;
        for bin in 0..2 {
            let ratio = today.power[bin] * growth * growth / start.power[bin];
            assert!(
                (ratio - 1.0).abs() < 0.02,
                "bin {bin} grew by {ratio} of linear theory"
            );
        }
        let linear = LinearSpectrum::new(cosmology, None).unwrap();
        let ratio = (4..10)
            .map(|bin| start.power[bin] / (growth * growth * linear.power(start.k[bin])))
            .sum::<f64>()
            / 6.0;
        assert!(
            (ratio - 1.0).abs() < 0.07,
            "the start has {ratio} of the linear power"
        );
    }

    /// Kaiser's factor 1 + f μ², Poisson's 1/n̄, and white noise's own variance.
    #[test]
    fn each_effect_has_its_analytic_size() {
        let cosmology = Cosmology {
            sigma_8: 0.2,
            ..Cosmology::FIDUCIAL
        };
        let resolution = Resolution::new(16, Some(64), 4, BoxSize::new(4000.0).unwrap()).unwrap();
        let seen = |effects| {
            simulate(cosmology, None, resolution, effects, Stream::new(1)).unwrap()[1].clone()
        };
        let (clean, fft) = (seen(Effects::default()), Fft3::new(16));
        let shifted = fft.forward(
            seen(Effects {
                redshift_space: true,
                ..Effects::default()
            })
            .values(),
        );
        for (n, mu_squared) in [([2, 0, 0], 0.0), ([0, 1, 1], 0.5), ([0, 0, 2], 1.0)] {
            let boost = (shifted.at(n) / fft.forward(clean.values()).at(n)).re;
            assert!(
                (boost - 1.0 - 0.3175_f32.powf(0.55) * mu_squared).abs() < 0.03,
                "{boost} at {n:?}"
            );
        }
        let added = |effects| {
            let difference = seen(effects)
                .values()
                .iter()
                .zip(clean.values())
                .map(|(a, b)| a - b)
                .collect();
            Field::new(difference, 16, resolution.box_size).unwrap()
        };
        let noise = crate::grid::mean_and_variance(
            added(Effects {
                noise: 0.1,
                ..Effects::default()
            })
            .values(),
        )
        .1;
        assert!((noise / 0.01 - 1.0).abs() < 0.06, "{noise}");
        let shot = power_spectrum(
            &added(Effects {
                tracer_density: 2e-7,
                ..Effects::default()
            }),
            Some(Scheme::Pcs),
        );
        let share = 2e-7 * (4000.0_f64 / 64.0).powi(3);
        let ratio = shot.power[3..7].iter().sum::<f64>() / 4.0 * 2e-7 / (1.0 - share);
        assert!((ratio - 1.0).abs() < 0.12, "{ratio}");
    }
}
