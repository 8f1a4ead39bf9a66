//! Gives the mocks the fingers of God that a real catalogue has.
//!
//! Virial motions stretch clusters along the line of sight, which lowers the quadrupole of the
//! galaxies' power on small scales. A few trial mocks are made, and their virial motions are scaled
//! until they have the catalogue's quadrupole. The nearer and the further half of the galaxies each
//! get a scale, since the bright galaxies that are seen far away are seldom satellites.

use std::f64::consts::PI;
use std::ops::Range;

use anyhow::Result;

use super::source::Universe;
use crate::grid::tabulate;
use crate::mocks::{MockGalaxy, MockMaker, VirialScale};
use crate::observe::survey::{Galaxy, Observed, Survey};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::score::survey::against_mocks::quadrupole_ratio;

/// The wavenumbers on which the quadrupole is compared, in h/Mpc, as far as the grid has them.
const BAND: [f64; 2] = [0.15, 0.4];
/// Galaxies in haloes are realistic up to this wavenumber, so their band rises towards it. There
/// the virial motions rule the quadrupole, and chance hardly moves it.
const TOP_OF_BAND_WITH_HALOES: f64 = 0.7;
/// These shares of the galaxies, counting from the nearest, each get a scale.
pub(super) const HALVES: [Range<f64>; 2] = [0.0..0.5, 0.5..1.0];
/// Cells wider than this, in Mpc/h, hide fingers of God.
const WIDEST_CELL: f64 = 13.0;
/// The scales that are tried. A catalogue of groups has no virial motions at all. The greatest
/// is right for a cluster of which a cell holds a quarter, since σ goes as the cube root of mass.
const SCALES: [f64; 5] = [0.0, 0.5, 0.9, 1.25, 1.6];
/// Trial mocks are made until they hold this many galaxies, or until there are this many.
const ENOUGH_GALAXIES: f64 = 300_000.0;
const MOST_TRIALS: u64 = 3;
/// In the higher band of mocks with haloes, this many galaxies fix a scale as well.
const ENOUGH_GALAXIES_WITH_HALOES: f64 = 40_000.0;
/// A scale is rounded to this, so that a set can be finished on a processor that rounds otherwise.
const PRECISION: f64 = 0.05;
/// The trials take this much memory for each cell of the catalogue's grid.
const BYTES_PER_CELL: f64 = 80.0;

/// Finds the factors by which the virial motions of `maker`'s galaxies must grow to be those of the
/// `real` ones. There are none if the grid is too coarse to tell.
pub(super) fn virial_scales(
    maker: &MockMaker,
    universe: &Universe,
    real: &Observed,
    progress: &dyn Progress,
) -> Result<Vec<VirialScale>> {
    if real.survey.frame.cell_size() > WIDEST_CELL {
        return Ok(Vec::new());
    }
    let remedy = format!(
        "ask for more, or set the motions with {}",
        Choice::Dispersion
    );
    let work = "matching the catalogue's fingers of God";
    check_cube(real.survey.frame.grid, BYTES_PER_CELL, work, &remedy)?;

    // The trials are gridded as the real galaxies were, whatever grid the mocks are to have.
    let survey = Survey {
        frame: real.survey.frame,
        ..maker.survey.clone()
    };
    let expected = survey.expected_counts();
    let mut band = BAND;
    let mut enough = ENOUGH_GALAXIES;
    if universe.forms_haloes() {
        let nyquist = PI / survey.frame.cell_size();
        let rise = (nyquist.min(TOP_OF_BAND_WITH_HALOES) / BAND[1]).max(1.0);
        band = BAND.map(|k| rise * k);
        enough = ENOUGH_GALAXIES_WITH_HALOES;
    }
    let trials = ((enough / survey.expected_galaxies()).ceil() as u64).clamp(1, MOST_TRIALS);
    let mut halves = HALVES.map(|shares| Half::new(&survey, shares, band));

    progress.begin("matching the fingers of God", 0, trials as usize);
    for trial in 0..trials {
        // No mock of any seed has this stream, and every set of one survey gets the same scales.
        let stream = Stream::new(0).named("trial mock").at(trial);
        let galaxies = universe.make(maker, stream)?.galaxies;
        for (index, scale) in SCALES.into_iter().enumerate() {
            let counts = survey.assign(&rescaled(&galaxies, scale)).counts;
            let observed = Observed::new(&survey, counts, expected.clone())?;
            for half in &mut halves {
                half.ratios[index] += half.quadrupole_ratio(&observed)? / trials as f64;
            }
        }
        progress.advance(1);
    }

    let mut scales = Vec::new();
    for half in halves {
        let scale = half.scale_for(half.quadrupole_ratio(real)?);
        scales.push(VirialScale {
            distance: half.middle,
            factor: (scale / PRECISION).round() * PRECISION,
        });
    }
    Ok(scales)
}

fn rescaled(galaxies: &[MockGalaxy], scale: f64) -> Vec<Galaxy> {
    let rescale = |galaxy: &MockGalaxy| Galaxy {
        redshift: galaxy.seen.redshift + (scale - 1.0) as f32 * galaxy.virial_redshift,
        ..galaxy.seen
    };
    galaxies.iter().map(rescale).collect()
}

/// The nearer or the further half of a survey's galaxies.
struct Half {
    /// Their distances and their median one, in Mpc/h.
    distances: Range<f64>,
    middle: f64,
    /// The wavenumbers on which they are compared, in h/Mpc.
    band: [f64; 2],
    /// The trial mocks' mean P₂/P₀ there, at each of the scales.
    ratios: [f64; SCALES.len()],
}

impl Half {
    /// Takes these `shares` of the galaxies, counting from the nearest.
    fn new(survey: &Survey, shares: Range<f64>, band: [f64; 2]) -> Self {
        let distance = |share: f64| survey.selection.distance_within(share);
        Self {
            distances: distance(shares.start)..distance(shares.end),
            middle: distance((shares.start + shares.end) / 2.0),
            band,
            ratios: [0.0; SCALES.len()],
        }
    }

    fn quadrupole_ratio(&self, observed: &Observed) -> Result<f64> {
        let frame = &observed.survey.frame;
        let mut part = observed.clone();
        part.mask = tabulate(frame.grid, |cell| {
            let is_here = self.distances.contains(&frame.offset_of_cell(cell).norm());
            observed.mask[cell] * f32::from(is_here)
        });
        quadrupole_ratio(&part, self.band)
    }

    /// Finds the least scale at which the ratio has fallen to the `wanted` one. If it never passes
    /// that, this is the scale that comes nearest.
    fn scale_for(&self, wanted: f64) -> f64 {
        let ratios = self.ratios;
        let mut nearest = 0;
        for index in 1..SCALES.len() {
            if ratios[index - 1] > wanted && ratios[index] <= wanted {
                let share = (ratios[index - 1] - wanted) / (ratios[index - 1] - ratios[index]);
                return SCALES[index - 1] + share * (SCALES[index] - SCALES[index - 1]);
            }
            if (ratios[index] - wanted).abs() < (ratios[nearest] - wanted).abs() {
                nearest = index;
            }
        }
        SCALES[nearest]
    }
}
