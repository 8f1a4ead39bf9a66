//! The first stage's features, from the observation alone.

use serde::{Deserialize, Serialize};

use super::features::{Emit, Feature, Hints, Probe, root_density};
use super::observed::ObservedBox;
use super::tracers::Population;
use crate::grid::{Grid, Mesh, Modes, Positions, Scheme};
use crate::infer::lagrangian::{displaced_by, shear, tidal_product};

/// The pull-back's rounds smooth by Gaussians of these σ, in Mpc/h.
const PULL_BACK_RADII: [f64; 3] = [15.0, 8.0, 5.0];
/// Smoothed by this σ in Mpc/h, the observation is nearly linear.
const LINEAR_RADIUS: f64 = 10.0;
/// Tracers' noise moves the points too, so their displacement is cut to this share, which did best
/// in trials with haloes and galaxies.
const TRACERS_DISPLACEMENT: f32 = 0.78;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FirstGuess {
    /// δ alone, which makes the stage a Wiener filter.
    Linear,
    /// Standard reconstruction (Eisenstein, Seo, Sirko and Spergel 2007).
    Zeldovich,
    /// The observation read back along its own displacement, and terms of second order.
    Pullback,
}

impl FirstGuess {
    /// Lists the features in the order of a stored filter's rows.
    pub(super) fn features(self, population: Population) -> Vec<Feature> {
        let mut features = self.features_of_matter().to_vec();
        if self == Self::Pullback && population != Population::Matter {
            features.extend([Feature::Reconstructed, Feature::PulledBack(Probe::Delta)]);
        }
        if self == Self::Pullback && population == Population::TracersWithMasses {
            features.extend(Probe::OF_COUNTS.map(Feature::PulledBack));
        }
        features
    }

    fn features_of_matter(self) -> &'static [Feature] {
        match self {
            Self::Linear => &[Feature::Observation],
            Self::Zeldovich => &[Feature::Reconstructed],
            Self::Pullback => &[
                Feature::PulledBack(Probe::LOG),
                Feature::LogSquared,
                Feature::PulledBack(Probe::Root),
                Feature::Shear,
                Feature::ObservedAdvection,
                Feature::ObservedShear,
                Feature::Observation,
                Feature::LogObservation,
            ],
        }
    }

    pub(super) fn make_features(self, observed: &ObservedBox, emit: Emit) -> Hints {
        let density = match self {
            Self::Linear => {
                emit(Feature::Observation, observed.delta_modes());
                observed.delta.clone()
            }
            Self::Zeldovich => {
                let reconstructed = standard_reconstruction(observed);
                emit(Feature::Reconstructed, reconstructed.modes());
                reconstructed
            }
            Self::Pullback => {
                let pulled_log = pull_back(observed, emit);
                observed_terms(observed, emit);
                pulled_log
            }
        };
        Hints {
            density,
            mismatch: observed.delta.clone(),
        }
    }
}

/// Moves the matter and a uniform lattice back by the displacement of δ smoothed, and takes the
/// difference of their densities.
fn standard_reconstruction(observed: &ObservedBox) -> Grid {
    let sharp = observed.model.sharpened(&observed.delta_modes(), 1);
    let smooth = &sharp * observed.lattice().gaussian(LINEAR_RADIUS) / observed.model.bias() as f32;
    // The matter is the lattice with weights 1 + δ, so the difference has weights δ.
    displaced_by(&-smooth).scatter(&sharp.grid(), Scheme::Cic)
}

/// Undoes the bulk motion: from c = ℓ, each round sets c(q) ← ℓ(q + ψ(q)), with ψ from c smoothed.
/// Returns the last c.
fn pull_back(observed: &ObservedBox, emit: Emit) -> Grid {
    let [early_radii @ .., last_radius] = PULL_BACK_RADII;
    let gaussian = |radius: f64| observed.lattice().gaussian(radius);
    let log_mesh = Mesh::through([observed.log_modes()]);

    let mut pulled_log = observed.log_modes();
    for radius in early_radii {
        let positions = moved_by(observed, &(pulled_log * gaussian(radius)));
        pulled_log = log_mesh.read(&positions)[0].modes();
    }

    let source = pulled_log * gaussian(last_radius);
    let positions = moved_by(observed, &source);
    let pulled_log = log_mesh.read(&positions).remove(0);
    let root_mesh = Mesh::through([root_density(&observed.delta).modes()]);
    let pulled_root = root_mesh.read(&positions).remove(0);
    drop((log_mesh, root_mesh));
    if observed.model.tracers().is_some() {
        tracer_terms(observed, &positions, emit);
    }
    drop(positions);

    emit(Feature::PulledBack(Probe::LOG), pulled_log.modes());
    emit(Feature::LogSquared, pulled_log.squared().modes());
    emit(Feature::PulledBack(Probe::Root), pulled_root.modes());
    emit(Feature::Shear, shear(&source).modes());
    pulled_log
}

/// Emits what only tracers have, given the pull-back's last `positions`. Their δ is a sum of points
/// that a logarithm distorts, so it is also read and moved back as it is.
fn tracer_terms(observed: &ObservedBox, positions: &Positions, emit: Emit) {
    let smooth = observed.log_modes() * observed.lattice().gaussian(LINEAR_RADIUS);
    let sharp = observed.probe(Probe::Delta).grid();
    let reconstructed = moved_by(observed, &-smooth).scatter(&sharp, Scheme::Cic);
    emit(Feature::Reconstructed, reconstructed.modes());
    drop((sharp, reconstructed));

    observed.emit_pulled_back(Probe::Delta, positions, emit);
    observed.emit_counts(positions, emit);
}

/// Emits the observation, and second-order perturbation theory's terms in its own coordinates.
fn observed_terms(observed: &ObservedBox, emit: Emit) {
    let delta = observed.delta_modes();
    let log = observed.log_modes();
    let smooth = &log * observed.lattice().gaussian(LINEAR_RADIUS);
    emit(Feature::ObservedAdvection, smooth.advection(&delta).modes());
    emit(
        Feature::ObservedShear,
        tidal_product(&smooth, &delta).modes(),
    );
    emit(Feature::Observation, delta);
    emit(Feature::LogObservation, log);
}

/// Moves the grid points to where their matter is seen, given the observed `log` density smoothed.
fn moved_by(observed: &ObservedBox, log: &Modes) -> Positions {
    let model = &observed.model;
    if model.tracers().is_none() {
        return displaced_by(log);
    }
    // Velocities add f to the displacement along z, but only f/b to the tracers' contrast.
    let linear = log * (TRACERS_DISPLACEMENT * model.bias() as f32) / model.kaiser_boost();
    let [x, y, z] = [0, 1, 2].map(|axis| linear.displacement(axis).grid());
    Positions::displaced(0.0, [x, y, z * (1.0 + model.line_of_sight_rate()) as f32])
}
