//! Makes one mock, from a new simulation or from a user's.

use anyhow::Result;
use burn::tensor::Device;

use super::bias::Hosts;
use super::galaxies::Telescope;
use super::light_cone::LightCone;
use super::pass::Pass;
use super::placement::Placement;
use super::truth::Truth;
use super::{
    BiasModel, Epoch, Fibres, LuminosityFunction, MockGalaxy, ResolvedHaloes, epoch_shells,
};
use crate::cosmology::LinearSpectrum;
use crate::gravity::{
    Forces, PhaseSource, Phases, Resolution, START_REDSHIFT, Simulation, survey_start_smoothing,
};
use crate::grid::host_modes::HostModes;
use crate::grid::{Lattice, Modes, Vectors};
use crate::observe::survey::{Matter, Quantity, Survey};
use crate::runtime::random::{Stream, normal_values};
use crate::sky::Vector;

/// All that the mocks of a set share.
pub struct MockMaker<'a> {
    pub survey: &'a Survey,
    /// The faintest apparent magnitude. Without one, galaxies follow the survey's selection.
    pub flux_limit: Option<f64>,
    pub luminosities: &'a LuminosityFunction,
    pub bias: BiasModel,
    pub fibres: Option<&'a Fibres>,
}

/// The galaxies that a survey sees in one universe, and that universe's dark matter.
pub struct Mock {
    pub galaxies: Vec<MockGalaxy>,
    pub truth: Matter,
}

impl MockMaker<'_> {
    /// Does the work of [`Self::simulate_on`] on the CPU.
    pub fn simulate(&self, resolution: Resolution, stream: Stream) -> Result<Mock> {
        self.simulate_on(&Device::flex(), resolution, stream)
    }

    /// Makes a mock from a new simulation, which stops halfway through the survey's redshifts. Each
    /// particle then drifts to the moment when its light left. With sharp forces, the galaxies go
    /// in the haloes that form, as far as those reach.
    pub fn simulate_on(
        &self,
        device: &Device,
        resolution: Resolution,
        stream: Stream,
    ) -> Result<Mock> {
        let frame = &self.survey.frame;
        let placement = Placement::new(frame, resolution.box_size, stream.named("placement"));
        let cosmology = self.survey.cosmology;
        let phases = stream.named("phases");
        let simulation = Simulation::new(cosmology, None, resolution, phases, device)?;

        let spectrum = LinearSpectrum::new(cosmology, None)?;
        let drift = spectrum.displacement_beyond(resolution.box_size.mpc_per_h());
        let drift = normal_values(stream.named("drift"), 3)
            .into_iter()
            .map(|draw| drift * f64::from(draw));
        self.run(
            &simulation,
            &placement,
            Vector::from_iterator(drift),
            stream,
        )
    }

    /// Makes a mock of the universe that grows from this white `noise` in the survey's own box. The
    /// `stream` draws the finer modes and the galaxies.
    pub fn resimulate(
        &self,
        device: &Device,
        resolution: Resolution,
        noise: &HostModes,
        stream: Stream,
    ) -> Result<Mock> {
        let phases = Phases {
            stream: stream.named("phases"),
            source: PhaseSource::Given(noise),
        };
        let simulation = Simulation::new(self.survey.cosmology, None, resolution, phases, device)?;
        let placement = Placement::aligned(&self.survey.frame);
        self.run(&simulation, &placement, Vector::zeros(), stream)
    }

    /// Runs a simulation, which waves beyond its box move by `drift` Mpc/h, and observes it.
    fn run(
        &self,
        simulation: &Simulation,
        placement: &Placement,
        drift: Vector,
        stream: Stream,
    ) -> Result<Mock> {
        let [lowest, highest] = self.survey.redshifts();
        let redshift = (lowest + highest) / 2.0;
        let resolution = simulation.resolution();
        let linear = simulation.linear_density();
        let initial = self.initial_density(simulation, &linear, placement)?;
        let mut particles = simulation.phase_space(linear, redshift)?;
        let resolved = match resolution.forces {
            Forces::Sharp => Some(ResolvedHaloes::take_from(
                &mut particles,
                resolution.box_size,
                self.survey.cosmology.omega_m,
            )?),
            Forces::Mesh => None,
        };

        let epoch = Epoch {
            redshift,
            box_size: resolution.box_size,
            particles: Some(&particles),
            haloes: None,
            resolved: resolved.as_ref(),
        };
        let cone = LightCone::drifting(self.survey, placement, redshift, drift);
        let mut mock = self.populate(&[epoch], &[cone], stream)?;
        mock.truth.0.insert(Quantity::Initial, initial);
        Ok(mock)
    }

    /// Makes a mock in which each distance shows the epoch that is nearest to it in redshift. The
    /// epochs must share a box, and be in order of redshift.
    pub fn observe(&self, epochs: &[Epoch], stream: Stream) -> Result<Mock> {
        let frame = &self.survey.frame;
        let placement = Placement::new(frame, epochs[0].box_size, stream.named("placement"));
        let cones: Vec<LightCone> = epoch_shells(epochs, &self.survey.distances())
            .into_iter()
            .map(|shell| LightCone::frozen(self.survey, &placement, shell))
            .collect();
        self.populate(epochs, &cones, stream)
    }

    /// Reads a simulation's `linear` density at the survey's grid points, as it was at the start.
    fn initial_density(
        &self,
        simulation: &Simulation,
        linear: &Modes,
        placement: &Placement,
    ) -> Result<Vec<f32>> {
        let frame = &self.survey.frame;
        let lattice = Lattice::new(frame.grid, frame.box_size, linear.lattice().device());
        let sources = Vectors::upload(placement.sources_of_cells(frame), &lattice);
        let smoothing = frame.cell_size() * survey_start_smoothing();
        simulation
            .linear_density_at(linear, START_REDSHIFT, smoothing, sources)
            .into_vec()
    }

    /// Puts each epoch's galaxies and matter on its part of the light cone.
    fn populate(&self, epochs: &[Epoch], cones: &[LightCone], stream: Stream) -> Result<Mock> {
        let telescope = Telescope::new(self.survey, self.flux_limit, self.luminosities);
        let mut galaxies = Vec::new();
        let mut truth = None;

        for (index, (epoch, cone)) in epochs.iter().zip(cones).enumerate() {
            let stream = stream.named("galaxies").at(index as u64);
            if let Some(haloes) = epoch.haloes {
                galaxies.extend(haloes.observe(cone, &telescope, stream));
            }
            let Some(particles) = epoch.particles else {
                continue;
            };

            let hosts = if epoch.haloes.is_none() {
                Some(Hosts::new(&self.bias, particles, epoch, cone, &telescope)?)
            } else {
                None
            };
            let pass = Pass {
                survey: self.survey,
                cone,
                hosts: hosts.as_ref(),
                volume: epoch.box_size.mpc_per_h().powi(3) / epoch.particle_count() as f64,
            };
            let truth = truth.get_or_insert_with(|| Truth::new(&self.survey.frame));
            pass.over_particles(particles, stream, truth, &mut galaxies)?;
            if let Some(resolved) = epoch.resolved {
                pass.over_haloes(resolved, stream, truth, &mut galaxies);
            }
        }

        if let Some(fibres) = self.fibres {
            fibres.assign(&mut galaxies, stream.named("fibres"))?;
        }
        Ok(Mock {
            galaxies,
            truth: truth.map(Truth::finish).unwrap_or_default(),
        })
    }
}
