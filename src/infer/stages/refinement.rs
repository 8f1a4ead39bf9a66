//! A later stage's features: evolve the last estimate, compare it with the observation, and carry
//! the mismatch back along the particles' paths. With its fitted filter, that is a Gauss–Newton
//! step.

use super::features::{Emit, Feature, Hints, Probe, root_density};
use super::forward::Evolved;
use super::observed::ObservedBox;
use super::tracers::Population;
use crate::gravity::HALF_CELL;
use crate::grid::{Grid, Mesh, Modes, Positions};
use crate::infer::lagrangian::{divergence_at, shear};
use crate::runtime::memory::MemoryUse;

/// Lists the features in the order of a stored filter's rows.
pub(super) fn features(population: Population) -> Vec<Feature> {
    let mut features = FEATURES.to_vec();
    if population != Population::Matter {
        features.extend([Feature::MismatchFlow, Feature::MismatchSlope]);
    }
    if population == Population::TracersWithMasses {
        features.extend(Probe::OF_COUNTS.map(Feature::PulledBack));
    }
    features
}

/// Every refinement has these.
const FEATURES: [Feature; 26] = [
    Feature::LastMean,
    Feature::PulledBack(ON_BOTH_LATTICES[0]),
    Feature::PulledBack(ON_POINTS_ONLY[0]),
    Feature::PulledBackBetween(ON_BOTH_LATTICES[0]),
    Feature::PulledBack(ON_BOTH_LATTICES[1]),
    Feature::PulledBack(ON_POINTS_ONLY[1]),
    Feature::PulledBackBetween(ON_BOTH_LATTICES[1]),
    Feature::PulledBack(ON_BOTH_LATTICES[2]),
    Feature::PulledBack(ON_POINTS_ONLY[2]),
    Feature::PulledBackBetween(ON_BOTH_LATTICES[2]),
    Feature::PulledBack(ON_BOTH_LATTICES[3]),
    Feature::PulledBack(ON_POINTS_ONLY[3]),
    Feature::PulledBackBetween(ON_BOTH_LATTICES[3]),
    Feature::Shear,
    Feature::LinearSquared,
    Feature::LinearTimesShear,
    Feature::LogSquared,
    Feature::ErrorTimesLinear,
    Feature::ErrorTimesShear,
    Feature::ErrorTimesLog,
    Feature::LinearCubed,
    Feature::BlurredErrorTimesLog,
    Feature::ErrorOverDensity,
    Feature::ErrorAdvection,
    Feature::Observation,
    Feature::LogObservation,
];

/// These are read at the particles from the grid points, and at those from the cells' centres.
const ON_BOTH_LATTICES: [Probe; 4] = [
    Probe::LOG,
    Probe::ERROR,
    Probe::LogMismatch { sharpening: 2 },
    Probe::Mismatch,
];
/// These are read only at the particles from the grid points.
const ON_POINTS_ONLY: [Probe; 4] = [
    Probe::BLURRED_ERROR,
    Probe::LogMismatch { sharpening: -1 },
    Probe::RootMismatch,
    Probe::Log { sharpening: 1 },
];

pub(super) fn make_features(
    observed: &ObservedBox,
    mean: Modes,
    force_steps: usize,
    emit: Emit,
) -> Hints {
    // Undoing all of the target's window would also amplify its aliases.
    let sharpening = observed
        .lattice()
        .sinc_power(-(observed.target_scheme as i32 / 2));
    let mut linear = &mean * sharpening;
    if observed.model.excess_rate() != 0.0 {
        // μ has the amplitude that the fiducial growth rate would imply.
        linear = linear / observed.model.excess_boost() as f32;
    }
    emit(Feature::LastMean, mean);

    let evolved = Evolved::new(observed, &linear, force_steps);
    let comparison = Comparison::new(observed, evolved.predicted(&observed.model, &linear));
    let pulled = pull_back(&comparison, &evolved, emit);
    if observed.model.tracers().is_some() {
        tracer_terms(&comparison, &evolved.from_points, emit);
    }
    drop((comparison, evolved));
    local_products(&linear, &pulled, emit);
    emit(Feature::Observation, observed.delta_modes());
    emit(Feature::LogObservation, observed.log_modes());
    Hints {
        density: pulled.log,
        mismatch: pulled.error,
    }
}

/// The pulled-back probes that later features are made of.
struct PulledBack {
    log: Grid,
    error: Grid,
    blurred_error: Grid,
}

fn pull_back(comparison: &Comparison, evolved: &Evolved, emit: Emit) -> PulledBack {
    // Reading four fields together is fastest, and reading one takes least memory.
    let together = if comparison.observed.memory_use == MemoryUse::Lean {
        1
    } else {
        4
    };
    let mut kept: Vec<(Probe, Grid)> = Vec::new();

    for probes in ON_BOTH_LATTICES
        .chunks(together)
        .chain(ON_POINTS_ONLY.chunks(together))
    {
        let mesh = Mesh::through(probes.iter().map(|&probe| comparison.modes(probe)));
        let at_points = mesh.read(&evolved.from_points);
        let at_centres = if ON_BOTH_LATTICES.contains(&probes[0]) {
            mesh.read(&evolved.from_centres)
        } else {
            Vec::new()
        };
        drop(mesh);

        // Going probe by probe gives the features one order, and so their sum one rounding, however
        // many are read together.
        let mut at_centres = at_centres.into_iter();
        for (&probe, pulled) in probes.iter().zip(at_points) {
            emit(Feature::PulledBack(probe), pulled.modes());
            if [Probe::LOG, Probe::ERROR, Probe::BLURRED_ERROR].contains(&probe) {
                kept.push((probe, pulled));
            }
            if let Some(between) = at_centres.next() {
                emit(
                    Feature::PulledBackBetween(probe),
                    between.modes().shifted(-HALF_CELL),
                );
            }
        }
    }

    let pulled = |wanted: Probe| {
        let (_, grid) = kept
            .iter()
            .find(|(probe, _)| *probe == wanted)
            .expect("it was kept");
        grid.clone()
    };
    PulledBack {
        log: pulled(Probe::LOG),
        error: pulled(Probe::ERROR),
        blurred_error: pulled(Probe::BLURRED_ERROR),
    }
}

/// The observation beside what the forward model predicts of it.
struct Comparison<'a> {
    observed: &'a ObservedBox,
    predicted: Grid,
    log_mismatch: Modes,
}

impl<'a> Comparison<'a> {
    fn new(observed: &'a ObservedBox, predicted: Grid) -> Self {
        let log_mismatch =
            (observed.log_density() - observed.model.log_density(&predicted)).modes();
        Self {
            observed,
            predicted,
            log_mismatch,
        }
    }

    fn modes(&self, probe: Probe) -> Modes {
        let ObservedBox { delta, model, .. } = self.observed;
        match probe {
            Probe::LogMismatch { sharpening } => model.sharpened(&self.log_mismatch, sharpening),
            Probe::RootMismatch => {
                let mismatch = root_density(delta) - root_density(&self.predicted);
                model.sharpened(&mismatch.modes(), 1)
            }
            Probe::Mismatch => model.sharpened(&(delta - &self.predicted).modes(), 1),
            _ => self.observed.probe(probe),
        }
    }
}

/// Emits what only tracers have: two ways to move the `particles` towards the observation, and what
/// the counts add to their mixture with mass weights.
fn tracer_terms(comparison: &Comparison, particles: &Positions, emit: Emit) {
    let mismatch = comparison.modes(Probe::Mismatch).stored();
    let flow = [0, 1, 2].map(|axis| mismatch.displacement(axis));
    emit(Feature::MismatchFlow, divergence_at(particles, flow));
    let slope = [0, 1, 2].map(|axis| comparison.log_mismatch.derivative(axis));
    let inverse_laplacian = mismatch.lattice().inverse_laplacian();
    emit(
        Feature::MismatchSlope,
        divergence_at(particles, slope) * inverse_laplacian,
    );

    comparison.observed.emit_counts(particles, emit);
}

/// The right gain, and the forward model's own error, depend on the local density and shear.
fn local_products(linear: &Modes, pulled: &PulledBack, emit: Emit) {
    let PulledBack {
        log,
        error,
        blurred_error,
    } = pulled;
    let linear = linear.stored();
    let density = linear.grid();
    let shear = shear(&linear);

    for (feature, product) in [
        (Feature::Shear, shear.clone()),
        (Feature::LinearSquared, density.squared()),
        (Feature::LinearCubed, density.cubed()),
        (Feature::LinearTimesShear, &density * &shear),
        (Feature::LogSquared, log.squared()),
        (Feature::ErrorTimesLinear, error * &density),
        (Feature::ErrorTimesShear, error * &shear),
        (Feature::ErrorTimesLog, error * log),
        (Feature::BlurredErrorTimesLog, blurred_error * log),
        (Feature::ErrorOverDensity, error * (-log).exp()),
    ] {
        emit(feature, product.modes());
    }
    emit(
        Feature::ErrorAdvection,
        error.modes().advection(&linear).modes(),
    );
}
