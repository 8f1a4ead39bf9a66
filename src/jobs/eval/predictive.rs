//! The posterior predictive check: a right sample, evolved forward, looks like the observation.
//!
//! It does not look just the same, since a gridded start s fixes neither the finer modes nor the
//! tracers and the noise. The observation y is one draw from p(y | s), and an evolved sample is
//! another. A right sample is a draw from p(s | y), as the true start is, so the pair (s, y) has
//! the same distribution for both: knowing y gives a sample no edge over the truth. What a right
//! sample scores is therefore the score of any two draws from p(y | s), which is the reference.
//!
//! All that holds on a coarser grid too, so coarsened samples are compared with a coarsened y.

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;

use crate::compute::Compute;
use crate::cosmology::Cosmology;
use crate::gravity::{
    GriddedUniverse, QuijoteStart, Resolution, START_REDSHIFT, Simulation, evolve_start,
};
use crate::grid::{Effects, Grid, Lattice, Modes, View, is_start};
use crate::infer::stages::Observation;
use crate::io::fields::Provenance;
use crate::model::Coarsening;
use crate::report::Prediction;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::score::{Metric, PairScorer, Reference, Scores};

/// A sample, grown linearly, may vary this many times as much as the observation.
const GREATEST_AMPLITUDE_RATIO: f64 = 10.0;
/// An error of this much in the reference's mean C(k) is not worth another simulation.
const NEGLIGIBLE_BIAS: f64 = 1e-3;
const CANNOT_EVOLVE: &str = "cannot evolve the sample";

/// Gridded initial conditions.
#[derive(Clone)]
pub(super) struct Sample {
    pub start: Grid,
    /// The cosmology that goes with this very sample, if that is known.
    pub cosmology: Option<Cosmology>,
}

pub(super) struct PredictiveCheck<'a> {
    pub observation: &'a Observation,
    pub observation_provenance: &'a Provenance,
    pub sample_provenance: &'a Provenance,
    /// The side of the samples' grid, which may be coarser than the observation's.
    pub side: usize,
    /// The user's cosmology, which takes the place of any other.
    pub stated_cosmology: Option<Cosmology>,
    /// The samples are evolved and scored here, or on the CPU if the simulation has no room.
    pub compute: &'a Compute,
}

impl PredictiveCheck<'_> {
    /// Evolves the samples numbered from 0 up to `count`. With none, there is no prediction.
    pub fn run(
        &self,
        count: usize,
        sample: impl Fn(usize) -> Result<Sample>,
        progress: &dyn Progress,
    ) -> Result<Option<Prediction>> {
        if count == 0 {
            return Ok(None);
        }
        check_is_of_matter(
            self.observation_provenance.is_of_tracers()
                || self.sample_provenance.tracer_bias.is_some(),
        )?;
        let evolver = self.evolver()?;
        let field = &self.observation.field;
        let observed = Lattice::of(field, &evolver.device).grid(field);
        let observed = evolver.coarsening.apply(&observed);
        // The reference takes one more simulation.
        progress.begin("evolving samples forward", 0, count + 1);

        let mut scorer = PairScorer::new(&observed)?;
        let mut cosmologies = Vec::new();
        let mut reference = None;
        for index in 0..count {
            let Sample { start, cosmology } = sample(index)?;
            check_amplitude(&start, evolver.at_start, &observed, evolver.later)?;
            let chosen = self.choose_cosmology(cosmology);

            let phases = evolver.stream.at(index as u64);
            if index == 0 {
                let universe = evolver.universe_of(&start, chosen.cosmology, phases)?;
                scorer.add(&universe.later)?;
                progress.advance(1);
                reference = Some(evolver.reference(universe, &observed, chosen.cosmology)?);
            } else {
                scorer.add(&evolver.evolve(&start, chosen.cosmology, phases)?)?;
            }
            progress.advance(1);
            cosmologies.push(chosen);
        }

        Ok(Some(Prediction {
            scores: Scores::of(&[scorer.finish()?]),
            conditions: self.conditions(&evolver, &cosmologies),
            reference: reference.expect("the first sample gives it"),
        }))
    }

    fn evolver(&self) -> Result<Evolver> {
        let later = self.observation_provenance.view(0.0);
        ensure!(
            !is_start(later.redshift),
            "the observation is not recorded as a late field (z = {}); name the right one with {}",
            later.redshift,
            Choice::Obs
        );
        // A file of samples records the effects on its observation, which a start does not have.
        let at_start = View {
            effects: Effects::default(),
            ..self.sample_provenance.view(START_REDSHIFT)
        };

        let field = &self.observation.field;
        let resolution = Resolution::quick(self.side, field.box_size()).context(CANNOT_EVOLVE)?;
        let coarsening = Coarsening::new(later.scheme, field.grid(), self.side)
            .context("the predictive check needs the observation on the samples' grid")?;
        // With one seed for all observations, the check's own noise would not average out.
        let seed = field.checksum();
        Ok(Evolver {
            stream: Stream::new(seed.into()).named("predictive"),
            at_start,
            later,
            coarsening,
            resolution,
            device: resolution.device(self.compute),
        })
    }

    /// Chooses the cosmology to evolve a sample in. Its `own` comes before the observation's, since
    /// only that one agrees with the sample's amplitude.
    fn choose_cosmology(&self, own: Option<Cosmology>) -> ChosenCosmology {
        let known = self.stated_cosmology.or(own).or(self.observation.cosmology);
        if let Some(cosmology) = known {
            return ChosenCosmology {
                cosmology,
                words: cosmology.to_string(),
            };
        }
        let Some(omega_m) = self.sample_provenance.inferred_omega_m else {
            return ChosenCosmology {
                cosmology: Cosmology::FIDUCIAL,
                words: "Quijote's fiducial cosmology, as none was given".into(),
            };
        };

        let cosmology = Cosmology {
            omega_m: Cosmology::nearest_built_in_omega_m(omega_m),
            ..Cosmology::FIDUCIAL
        };
        let words = format!(
            "Quijote's fiducial cosmology with the Omega_m of {omega_m:.3} that the model inferred"
        );
        ChosenCosmology { cosmology, words }
    }

    /// Says how the samples were evolved, and what of that was assumed.
    fn conditions(&self, evolver: &Evolver, cosmologies: &[ChosenCosmology]) -> String {
        let Evolver {
            at_start, later, ..
        } = evolver;
        let mut conditions = format!(
            "from z = {} to z = {} in {}, and seen as {}",
            at_start.redshift as f32,
            later.redshift as f32,
            cosmologies_in_words(cosmologies),
            later.effects
        );
        if evolver.coarsening.changes_the_grid() {
            conditions += &format!(", with the observation taken to their {}³", self.side);
        }
        if self.observation_provenance.scheme.is_none() {
            let scheme = later.scheme.name();
            conditions += &format!(", on a grid that is assumed to be {scheme}");
        }
        conditions
    }
}

/// Refuses the check for haloes or galaxies.
pub(super) fn check_is_of_matter(is_of_tracers: bool) -> Result<()> {
    ensure!(
        !is_of_tracers,
        "the observation is of haloes or galaxies, which the predictive check's quick simulations \
         do not make; score the samples against the true initial conditions, with {} or a model's \
         test split, and leave out {} and {}",
        Choice::Truth,
        Choice::Predictive,
        Choice::Obs
    );
    Ok(())
}

/// The cosmology that a sample is evolved in.
struct ChosenCosmology {
    cosmology: Cosmology,
    words: String,
}

/// Describes the cosmologies of one sample or more.
fn cosmologies_in_words(chosen: &[ChosenCosmology]) -> String {
    let first = &chosen[0];
    if chosen.iter().all(|own| own.cosmology == first.cosmology) {
        return first.words.clone();
    }
    let omega_m = chosen.iter().map(|own| own.cosmology.omega_m);
    let lowest = omega_m.clone().fold(f64::INFINITY, f64::min);
    let highest = omega_m.fold(0.0, f64::max);
    format!("each sample's own cosmology, with Omega_m from {lowest:.3} to {highest:.3}")
}

/// Turns gridded starts into fields of the observation's kind.
struct Evolver {
    /// The fine modes, the tracers and the noise are all drawn from this.
    stream: Stream,
    at_start: View,
    later: View,
    /// This takes a field from the observation's grid to the samples'.
    coarsening: Coarsening,
    resolution: Resolution,
    device: Device,
}

impl Evolver {
    fn evolve(&self, start: &Grid, cosmology: Cosmology, phases: Stream) -> Result<Grid> {
        let later = evolve_start(
            start,
            self.at_start,
            self.simulated_view(),
            cosmology,
            phases,
            &self.device,
        );
        Ok(self.with_fine_noise(later.context(CANNOT_EVOLVE)?, phases))
    }

    /// Gives what the simulation itself is to show. It can add noise only to its own cells.
    fn simulated_view(&self) -> View {
        let mut view = self.later;
        if self.coarsening.changes_the_grid() {
            view.effects.noise = 0.0;
        }
        view
    }

    /// Adds what coarsening leaves of the noise in a finer observation's cells, which is weaker
    /// than it was and no longer white.
    fn with_fine_noise(&self, later: Grid, phases: Stream) -> Grid {
        let sigma = self.later.effects.noise as f32;
        if sigma == 0.0 || !self.coarsening.changes_the_grid() {
            return later;
        }
        let fine = later.lattice().with_side(self.coarsening.fine_side());
        let noise = fine.white_noise(phases.named("fine noise")) * sigma;
        (later + self.coarsening.apply(&noise)).stored()
    }

    /// Evolves a start as [`Self::evolve`] does, and grids the start of that simulation too.
    ///
    /// The two starts differ by second-order terms, which evolving takes for linear ones. That
    /// costs a true start up to 1% of T(k), so the reference must suffer it as well.
    fn universe_of(
        &self,
        start: &Grid,
        cosmology: Cosmology,
        phases: Stream,
    ) -> Result<GriddedUniverse> {
        let simulation = self.simulation(cosmology, phases)?;
        let linear = simulation.constrained_density(start, self.at_start)?;
        self.grids(&simulation, linear, cosmology, phases)
            .context(CANNOT_EVOLVE)
    }

    /// Grids a universe as `simulate` does. Evolving takes the marks of Quijote's lattice on a
    /// start for structure, so a mock's start must have them too.
    fn grids(
        &self,
        simulation: &Simulation,
        linear: Modes,
        cosmology: Cosmology,
        phases: Stream,
    ) -> Result<GriddedUniverse> {
        let grid = self.resolution.grid;
        let correction =
            QuijoteStart::correction_of_stand_in(&linear, cosmology.omega_m, self.at_start, grid);
        let mut universe = simulation.grids(linear, self.at_start, self.simulated_view())?;
        universe.later = self.with_fine_noise(universe.later, phases);
        if let Some(correction) = correction {
            universe.start = (universe.start + correction).stored();
        }
        Ok(universe)
    }

    /// Measures what a right sample scores. A sample's universe is a `mock` observation whose true
    /// start is known, so this takes only one more simulation.
    fn reference(
        &self,
        mut mock: GriddedUniverse,
        observed: &Grid,
        cosmology: Cosmology,
    ) -> Result<Reference> {
        // A start that is too faint or too strong, such as the samples' mean, stands out from the
        // noise by more or less than a right one. So a new universe takes its place.
        if !can_stand_for(&mock.later, observed)? {
            let phases = self.stream.named("mock");
            let simulation = self.simulation(cosmology, phases)?;
            mock = self.grids(&simulation, simulation.linear_density(), cosmology, phases)?;
        }
        let evolved = self.evolve(&mock.start, cosmology, self.stream.named("reference"))?;
        Reference::between(&mock.later, &evolved)
    }

    fn simulation(&self, cosmology: Cosmology, phases: Stream) -> Result<Simulation<'static>> {
        Simulation::new(cosmology, None, self.resolution, phases, &self.device)
            .context(CANNOT_EVOLVE)
    }
}

/// Tells whether a mock's power is so near the observation's that both would give one reference.
///
/// C is the share of the power that the start fixes. If that part alone makes the mock's power T²
/// times the observation's, it raises C by about 2 (1 − C)(T − 1).
fn can_stand_for(mock: &Grid, observed: &Grid) -> Result<bool> {
    let comparison = Reference::between(observed, mock)?;
    let curves = &comparison.scores.curves;
    let mut bias = 0.0;
    for (correlation, transfer) in curves.correlation.mean.iter().zip(&curves.transfer.mean) {
        bias += 2.0 * (1.0 - correlation) * (transfer - 1.0) / curves.k.len() as f64;
    }
    Ok(bias.abs() < comparison.scatter(Metric::Ck) + NEGLIGIBLE_BIAS)
}

/// Refuses a sample in other units, or at an unrecorded redshift, which would evolve into nonsense.
fn check_amplitude(sample: &Grid, start: View, observed: &Grid, later: View) -> Result<()> {
    let growth = (1.0 + start.redshift) / (1.0 + later.redshift);
    let ratio = growth * (sample.variance()? / observed.variance()?).abs().sqrt();
    ensure!(
        ratio < GREATEST_AMPLITUDE_RATIO,
        "the samples vary {ratio:.0} times too much to be δ at z = {}",
        start.redshift
    );
    Ok(())
}
