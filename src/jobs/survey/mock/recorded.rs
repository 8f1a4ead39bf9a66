//! Reads back from a mock how it was made, so that other universes can be treated alike.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::ResolveHaloes;
use super::bias::{DEFAULT_BIAS, DEFAULT_DISPERSION, DEFAULT_SATELLITES};
use super::motions::HALVES;
use super::source::default_particles;
use crate::datasets::survey::SurveyFile;
use crate::gravity::Resolution;
use crate::grid::{BoxSize, is_quick_to_transform};
use crate::mocks::{BiasModel, BiasStep, VirialScale};
use crate::observe::survey::Survey;

/// The simulator and the galaxy model of a set of mocks.
pub struct RecordedRecipe {
    /// Mocks from a user's own simulation have none.
    simulator: Option<Simulator>,
    galaxies: Galaxies,
}

#[derive(Deserialize)]
struct Source {
    simulator: Option<Simulator>,
}

#[derive(Deserialize)]
struct Simulator {
    particles: usize,
    steps: usize,
    box_size: BoxSize,
}

#[derive(Deserialize)]
struct Galaxies {
    bias: Bias,
    /// The redshift at which each step of the bias ends. Mocks from 0.6.0 lack these.
    #[serde(default)]
    bias_up_to: Vec<f64>,
    /// This and the next are missing if the simulations formed haloes.
    satellites: Option<f64>,
    dispersion: Option<f64>,
    #[serde(default)]
    virial_scales: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Bias {
    Constant(f64),
    Steps(Vec<f64>),
}

impl RecordedRecipe {
    pub fn of(mock: &SurveyFile) -> Result<Self> {
        let unreadable = || {
            format!(
                "{}: this mock does not record how it was made; make it again with \
                 `cosmoflow survey mock`",
                mock.path.display()
            )
        };
        let source: Source = serde_json::from_str(&mock.text("source")).with_context(unreadable)?;
        Ok(Self {
            simulator: source.simulator,
            galaxies: serde_json::from_str(&mock.text("galaxy_model")).with_context(unreadable)?,
        })
    }

    /// Gives a simulation of the survey's own box, with the mocks' spacing, steps and forces. It
    /// has at least a particle for each of the survey's cells.
    pub fn resolution(&self, survey: &Survey) -> Result<Resolution> {
        let frame = &survey.frame;
        let Some(simulator) = &self.simulator else {
            let particles = default_particles(frame.grid).max(frame.grid);
            return Resolution::of_particles(particles, Resolution::QUICK_STEPS, frame.box_size);
        };
        let share = frame.box_size.mpc_per_h() / simulator.box_size.mpc_per_h();
        let least = ((share * simulator.particles as f64).round() as usize).max(frame.grid);
        let particles = (least..)
            .find(|&side| side.is_multiple_of(2) && is_quick_to_transform(side))
            .expect("a power of two will do");
        let mesh = Resolution::of_particles(particles, simulator.steps, frame.box_size)?;

        let haloes = match self.galaxies.satellites {
            Some(_) => ResolveHaloes::Never,
            None => ResolveHaloes::Always,
        };
        haloes.applied_to(mesh, Some(simulator.steps), survey.cosmology.omega_m)
    }

    pub fn bias_model(&self, survey: &Survey) -> BiasModel {
        let galaxies = &self.galaxies;
        let biases = match &galaxies.bias {
            Bias::Constant(bias) => std::slice::from_ref(bias),
            Bias::Steps(biases) => biases,
        };
        // Steps that record no redshifts are taken to be equally deep.
        let [near, far] = survey.selection.reach;
        let distances = survey.distances();
        let mut steps = Vec::new();
        for (index, &bias) in biases.iter().enumerate() {
            let even_end = near + (far - near) * (index + 1) as f64 / biases.len() as f64;
            let recorded_end = galaxies.bias_up_to.get(index).copied();
            let up_to = recorded_end.unwrap_or(distances.redshift(even_end));
            steps.push(BiasStep { up_to, bias });
        }

        let mut virial_scales = Vec::new();
        for (half, &factor) in HALVES.into_iter().zip(&galaxies.virial_scales) {
            let middle = half.start.midpoint(half.end);
            let distance = survey.selection.distance_within(middle);
            virial_scales.push(VirialScale { distance, factor });
        }

        BiasModel {
            bias: DEFAULT_BIAS,
            steps,
            satellites: galaxies.satellites.unwrap_or(DEFAULT_SATELLITES),
            dispersion: galaxies.dispersion.unwrap_or(DEFAULT_DISPERSION),
            virial_scales,
        }
    }
}
