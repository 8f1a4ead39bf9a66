//! One universe, from its phases to what is seen of it.

use anyhow::Result;
use burn::tensor::Device;

use super::constrained::constrain;
use super::lagrangian::Lagrangian;
use super::{Force, Forces, Phases, Resolution, Steps, linear};
use crate::cosmology::{
    Cosmology, Distances, Growth, GrowthHistory, LinearSpectrum, SpectrumTable,
};
use crate::grid::host_modes::HostModes;
use crate::grid::{
    Effects, Field, Grid, Lattice, Mesh, Modes, Particles, Positions, Vectors, View, keep_tracers,
    overdensity,
};
use crate::runtime::random::Stream;

/// Quijote's simulations start at this redshift.
pub const START_REDSHIFT: f64 = 127.0;

/// A particle-mesh simulation, which runs on the device that it is given.
pub struct Simulation<'a> {
    cosmology: Cosmology,
    spectrum: LinearSpectrum,
    history: GrowthHistory,
    resolution: Resolution,
    /// The lattice that the particles start on.
    lattice: Lattice,
    phases: Phases<'a>,
}

/// δ at z = 127 and at z = 0.
pub struct SimulatedPair {
    pub start: Field,
    pub today: Field,
}

/// δ of one universe at its start and at a later time, still on the device.
pub struct GriddedUniverse {
    pub start: Grid,
    pub later: Grid,
}

/// One universe's δ at its start, and its particles at a later time.
pub struct EvolvedUniverse {
    pub start: Grid,
    pub particles: Particles,
}

/// Objects in a periodic box.
#[derive(Default)]
pub struct PhaseSpace {
    /// In Mpc/h.
    pub positions: Vec<[f32; 3]>,
    /// Peculiar velocities, in km/s.
    pub velocities: Vec<[f32; 3]>,
}

impl<'a> Simulation<'a> {
    /// Without a `table`, the linear spectrum is the built-in one.
    pub fn new(
        cosmology: Cosmology,
        table: Option<&SpectrumTable>,
        resolution: Resolution,
        phases: impl Into<Phases<'a>>,
        device: &Device,
    ) -> Result<Self> {
        Ok(Self {
            cosmology,
            spectrum: LinearSpectrum::new(cosmology, table)?,
            history: GrowthHistory::new(cosmology.omega_m),
            resolution,
            lattice: Lattice::new(resolution.particles, resolution.box_size, device),
            phases: phases.into(),
        })
    }

    pub fn resolution(&self) -> Resolution {
        self.resolution
    }

    /// Grids the start, and the end with these `effects`.
    pub fn pair(&self, effects: Effects) -> Result<SimulatedPair> {
        self.pair_with(View {
            effects,
            ..View::usual(0.0)
        })
    }

    /// Grids the start as usual, and the end as this view says.
    pub fn pair_with(&self, today: View) -> Result<SimulatedPair> {
        let grids = self.grids(self.linear_density(), View::usual(START_REDSHIFT), today)?;
        Ok(SimulatedPair {
            start: grids.start.to_field()?,
            today: grids.later.to_field()?,
        })
    }

    /// Grids the universe of a `linear` density twice: at its start, and once it has evolved.
    pub fn grids(&self, linear: Modes, at_start: View, later: View) -> Result<GriddedUniverse> {
        let evolved = self.evolved(linear, at_start, later.redshift)?;
        Ok(GriddedUniverse {
            start: evolved.start,
            later: self.observe(&evolved.particles, later)?,
        })
    }

    /// Grids the start of a `linear` density, and evolves it to a redshift, in real space.
    pub fn evolved(&self, linear: Modes, at_start: View, redshift: f64) -> Result<EvolvedUniverse> {
        let lagrangian = self.lagrangian(linear);
        Ok(EvolvedUniverse {
            start: self.gridded_start(&lagrangian, at_start)?,
            particles: self.evolve(lagrangian, self.growth(redshift)),
        })
    }

    /// Gives a [`Self::linear_density`] that has the modes of a gridded `start`, to first order.
    pub fn constrained_density(&self, start: &Grid, at_start: View) -> Result<Modes> {
        let growth = self.growth(at_start.redshift).d as f32;
        let wanted = HostModes::of(start.modes() / growth)?;
        let random = HostModes::of(self.linear_density())?;
        let k_fundamental = self.resolution.box_size.k_fundamental();
        let power = |n: f64| self.spectrum.power(n * k_fundamental);
        Ok(constrain(random, &wanted, at_start.scheme, power).upload(&self.lattice))
    }

    /// Gives the linear δ today, on the particles' lattice.
    pub fn linear_density(&self) -> Modes {
        linear::density(
            &self.lattice,
            &self.spectrum,
            self.cosmology.f_nl,
            self.phases,
        )
    }

    /// Scales a [`Self::linear_density`] to a redshift, smooths it by a Gaussian of σ = `smoothing`
    /// and reads it at some places. Both are in Mpc/h.
    pub fn linear_density_at(
        &self,
        linear: &Modes,
        redshift: f64,
        smoothing: f64,
        places: Vectors,
    ) -> Grid {
        let spacing = self.lattice.cell_size() as f32;
        let side = self.lattice.side() as f32;
        // Each particle starts a little way from the point whose δ it has.
        let in_cells = places
            .components()
            .map(|x| (x / spacing - self.lattice_offset()).wrapped(side));
        let points = Vectors::new(in_cells);
        drop(places);

        let gain = self.lattice.gaussian(smoothing) * self.growth(redshift).d as f32;
        Mesh::through([linear * gain]).read_at(&points).remove(0)
    }

    /// Evolves a [`Self::linear_density`] to a redshift, and brings the particles to the host.
    pub fn phase_space(&self, linear: Modes, redshift: f64) -> Result<PhaseSpace> {
        let particles = self.evolve(self.lagrangian(linear), self.growth(redshift));
        self.download(particles, redshift)
    }

    /// Brings particles that have evolved to this redshift to the host, in physical units.
    pub fn download(&self, particles: Particles, redshift: f64) -> Result<PhaseSpace> {
        let end = self.growth(redshift);
        let Particles {
            positions,
            velocities,
        } = particles;

        let spacing = self.lattice.cell_size() as f32;
        let box_length = self.resolution.box_size.mpc_per_h() as f32;
        let in_mpc = Vectors::new(
            positions
                .coordinates()
                .map(|x| (x * spacing).min(box_length)),
        );
        drop(positions);

        // This is aHfD, which turns dx/dD into km/s.
        let hubble_rate = Distances::new(self.cosmology.omega_m).hubble_rate(redshift);
        let rate = (hubble_rate / (1.0 + redshift) * end.rate * end.d) as f32;
        let in_km_per_s = Vectors::new(velocities.components().map(|v| v * spacing * rate));
        drop(velocities);

        Ok(PhaseSpace {
            positions: in_mpc.into_vec()?,
            velocities: in_km_per_s.into_vec()?,
        })
    }

    /// Tells how far from the grid points the particles start, in their own spacing.
    fn lattice_offset(&self) -> f32 {
        self.phases.lattice_offset(self.resolution.particles)
    }

    fn lagrangian(&self, linear: Modes) -> Lagrangian {
        Lagrangian::new(linear, self.lattice_offset())
    }

    fn growth(&self, redshift: f64) -> Growth {
        self.history.at_scale_factor(1.0 / (1.0 + redshift))
    }

    fn evolve(&self, lagrangian: Lagrangian, end: Growth) -> Particles {
        let resolution = self.resolution;
        let force = match resolution.forces {
            Forces::Mesh => Force::differenced(&self.lattice, resolution.sharpening()),
            Forces::Sharp => Force::sharp(&self.lattice),
        };
        let first = resolution.first_growth() * end.d;
        let steps = Steps::new(first, end.d, resolution.steps, |d| {
            self.history.at_growth(d)
        });
        let particles = lagrangian.into_particles(&steps);
        steps.evolve(vec![particles], &force).remove(0)
    }

    /// Grids particles that have evolved to the view's redshift.
    pub fn observe(&self, particles: &Particles, view: View) -> Result<Grid> {
        if !view.effects.redshift_space {
            return self.gridded(&particles.positions, view);
        }
        // The peculiar velocity over aH is f D dx/dD.
        let growth = self.growth(view.redshift);
        let [x, y, z] = particles.positions.coordinates();
        let [_, _, along_z] = particles.velocities.components();
        let seen = Positions::new([x, y, z + along_z * (growth.rate * growth.d) as f32]);
        self.gridded(&seen, view)
    }

    fn gridded_start(&self, lagrangian: &Lagrangian, view: View) -> Result<Grid> {
        self.gridded(&lagrangian.positions(self.growth(view.redshift)), view)
    }

    fn gridded(&self, positions: &Positions, view: View) -> Result<Grid> {
        let onto = self.lattice.with_side(self.resolution.grid);
        let share = view
            .effects
            .tracer_share(self.lattice.cells(), self.resolution.box_size)?;
        let delta = if share < 1.0 {
            // The host thins these particles, just as it does a snapshot's.
            let mut tracers = Vectors::new(positions.coordinates()).into_vec()?;
            keep_tracers(&mut tracers, 0, share, self.phases.stream);
            onto.upload(overdensity(
                &tracers,
                self.lattice.side() as f64,
                onto.side(),
                view.scheme,
            ))
        } else {
            Positions::overdensity(&[positions], &onto, view.scheme)
        };

        match view.effects.noise_values(onto.cells(), self.phases.stream) {
            Some(noise) => Ok((delta + onto.upload(noise)).stored()),
            None => Ok(delta),
        }
    }
}

/// Gives what would be seen `later` of gridded initial conditions, simulated on `device`. Modes
/// that their grid does not fix, and any tracers and noise, are drawn from `phases`.
pub fn evolve_start(
    start: &Grid,
    at_start: View,
    later: View,
    cosmology: Cosmology,
    phases: Stream,
    device: &Device,
) -> Result<Grid> {
    let box_size = start.lattice().box_size();
    let resolution = Resolution::quick(start.lattice().side(), box_size)?;
    let simulation = Simulation::new(cosmology, None, resolution, phases, device)?;
    let density = simulation.constrained_density(start, at_start)?;
    let particles = simulation.evolve(
        simulation.lagrangian(density),
        simulation.growth(later.redshift),
    );
    simulation.observe(&particles, later)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Scheme, mean_and_variance, power_spectrum};

    /// Simulates a box so large, and of so low a σ₈, that every mode grows as D.
    fn faint_pair(sigma_8: f64, grid: usize, effects: Effects) -> SimulatedPair {
        let cosmology = Cosmology {
            sigma_8,
            ..Cosmology::FIDUCIAL
        };
        let resolution =
            Resolution::new(grid, Some(64), Some(4), BoxSize::new(4000.0).unwrap()).unwrap();
        let simulation =
            Simulation::new(cosmology, None, resolution, Stream::new(1), &Device::flex()).unwrap();
        simulation.pair(effects).unwrap()
    }

    #[test]
    fn large_scales_grow_linearly_from_the_right_amplitude() {
        let cosmology = Cosmology {
            sigma_8: 0.4,
            ..Cosmology::FIDUCIAL
        };
        let pair = faint_pair(cosmology.sigma_8, 32, Effects::default());
        let start = power_spectrum(&pair.start, Some(Scheme::Cic));
        let today = power_spectrum(&pair.today, Some(Scheme::Pcs));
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
        let share_of_linear =
            |bin: usize| start.power[bin] / (growth * growth * linear.power(start.k[bin]));
        let ratio = (4..10).map(share_of_linear).sum::<f64>() / 6.0;
        assert!(
            (ratio - 1.0).abs() < 0.07,
            "the start has {ratio} of the linear power"
        );
    }

    /// The sizes are Kaiser's factor 1 + f μ², white noise's own variance, and Poisson's 1/n̄.
    #[test]
    fn each_effect_has_its_analytic_size() {
        let none = Effects::default();
        let seen = |effects| faint_pair(0.2, 16, effects).today;
        let clean = seen(none);
        let lattice = Lattice::of(&clean, &Device::flex());
        let modes = |field: &Field| HostModes::of(lattice.grid(field).modes()).unwrap();
        let added = |effects| {
            (lattice.grid(&seen(effects)) - lattice.grid(&clean))
                .to_field()
                .unwrap()
        };

        let shifted = modes(&seen(Effects {
            redshift_space: true,
            ..none
        }));
        for (n, mu_squared) in [([2, 0, 0], 0.0), ([0, 1, 1], 0.5), ([0, 0, 2], 1.0)] {
            let boost = (shifted.at(n) / modes(&clean).at(n)).re;
            assert!(
                (boost - 1.0 - 0.3175_f32.powf(0.55) * mu_squared).abs() < 0.03,
                "{boost} at {n:?}"
            );
        }

        let (_, variance) = mean_and_variance(added(Effects { noise: 0.1, ..none }).values());
        assert!((variance / 0.01 - 1.0).abs() < 0.06, "{variance}");

        let tracer_density = 2e-7;
        let shot = power_spectrum(
            &added(Effects {
                tracer_density,
                ..none
            }),
            Some(Scheme::Pcs),
        );
        let share = tracer_density * (4000.0_f64 / 64.0).powi(3);
        let ratio = shot.power[3..7].iter().sum::<f64>() / 4.0 * tracer_density / (1.0 - share);
        assert!((ratio - 1.0).abs() < 0.12, "{ratio}");
    }
}
