//! Compares the galaxies of a re-simulated sample with a catalogue's, scale by scale.

use anyhow::Result;
use serde::Serialize;

use super::spectra::wide_shells;
use crate::grid::{Grid, Lattice, Modes, SpectrumBins};
use crate::observe::survey::{NONLINEAR_POWER, Observed};
use crate::score::curves::{correlation, ratio};

/// What the predictive check finds, in bins up to half the Nyquist frequency.
#[derive(Serialize)]
pub struct SurveyPrediction {
    pub samples: usize,
    /// This is in h/Mpc.
    pub k: Vec<f64>,
    /// This is C(k) between the samples' galaxies and the catalogue's.
    pub correlation: Vec<f64>,
    /// This is C(k) between two runs of one sample, which is what a right sample scores.
    pub reference: Vec<f64>,
    /// This is the power of the samples' galaxies over the catalogue's, with the shot noise of
    /// each.
    pub power_ratio: Vec<f64>,
}

/// Sums the spectra of re-simulated galaxies, all of which are weighed as the catalogue's are.
pub struct PredictionTally {
    weights: Grid,
    bins: SpectrumBins,
    catalogue: Modes,
    samples: usize,
    of_samples: CrossSpectra,
    of_reference: CrossSpectra,
}

#[derive(Default)]
struct CrossSpectra {
    first: Vec<f64>,
    second: Vec<f64>,
    cross: Vec<f64>,
}

impl PredictionTally {
    pub fn new(catalogue: &Observed) -> Self {
        let frame = &catalogue.survey.frame;
        let lattice = Lattice::on_host(frame.grid, frame.box_size);
        let weights = lattice.upload(catalogue.fkp_weights(NONLINEAR_POWER));
        Self {
            bins: SpectrumBins::new(wide_shells(frame.grid), &lattice),
            catalogue: weighted_modes(catalogue, &weights),
            weights,
            samples: 0,
            of_samples: CrossSpectra::default(),
            of_reference: CrossSpectra::default(),
        }
    }

    pub fn add_sample(&mut self, simulated: &Observed) -> Result<()> {
        self.samples += 1;
        let simulated = weighted_modes(simulated, &self.weights);
        self.of_samples.add(&simulated, &self.catalogue, &self.bins)
    }

    /// Takes two runs of one sample, which differ in their finer modes and in their galaxies.
    pub fn add_reference(&mut self, first: &Observed, second: &Observed) -> Result<()> {
        let [first, second] = [first, second].map(|run| weighted_modes(run, &self.weights));
        self.of_reference.add(&first, &second, &self.bins)
    }

    pub fn finish(self) -> SurveyPrediction {
        let count = self.bins.k.len() / 2;
        let spectra = &self.of_samples;
        SurveyPrediction {
            samples: self.samples,
            k: self.bins.k[..count].to_vec(),
            correlation: spectra.correlation()[..count].to_vec(),
            reference: self.of_reference.correlation()[..count].to_vec(),
            power_ratio: ratio(&spectra.first[..count], &spectra.second),
        }
    }
}

impl CrossSpectra {
    fn add(&mut self, first: &Modes, second: &Modes, bins: &SpectrumBins) -> Result<()> {
        let spectra = bins.power([&first.power(), &second.power(), &first.cross(second)])?;
        let totals = [&mut self.first, &mut self.second, &mut self.cross];
        for (total, spectrum) in totals.into_iter().zip(spectra) {
            total.resize(spectrum.len(), 0.0);
            for (sum, power) in total.iter_mut().zip(spectrum) {
                *sum += power;
            }
        }
        Ok(())
    }

    fn correlation(&self) -> Vec<f64> {
        correlation(&self.cross, &self.first, &self.second)
    }
}

/// The overdensity is taken about its own weighted mean, as the survey does not know the true one.
fn weighted_modes(observed: &Observed, weights: &Grid) -> Modes {
    let delta = weights.lattice().upload(observed.delta());
    let normalisation = observed.best_normalisation() as f32;
    (((delta + 1.0) / normalisation - 1.0) * weights).modes()
}
