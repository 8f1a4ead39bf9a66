//! A survey's fit and its Wiener solve.

use anyhow::Result;
use burn::tensor::Device;

use super::Difference;
use crate::cosmology::Cosmology;
use crate::gravity::Resolution;
use crate::grid::{DeviceNoise, Grid};
use crate::infer::Conditioned;
use crate::infer::wiener::{LinearModel, Prior};
use crate::mocks::{BiasModel, LuminosityFunction, MockMaker, Schechter};
use crate::observe::survey::{
    Cap, Footprint, Frame, Galaxy, Matter, Observed, Quantity, Selection, Survey,
};
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// The most that fields may differ by, in units of their σ. Rounding may end the solve one
/// iteration earlier or later, and the last one is worth about 1e-3.
const LIMIT: f64 = 1e-2;
/// The prior is fitted to this many mocks, and one more is observed.
const TRAINING_MOCKS: usize = 2;
const REFINEMENTS: usize = 1;
const SIMULATION_STEPS: usize = 2;
/// The survey's nearest and farthest distances, in Mpc/h.
const REACH: [f64; 2] = [60.0, 300.0];
/// Its galaxies in each (Mpc/h)³.
const GALAXY_DENSITY: f64 = 2e-3;
/// With no flux limit, these only give the galaxies magnitudes that nothing reads.
const LUMINOSITIES: Schechter = Schechter {
    phi_star: 0.01,
    m_star: -20.0,
    alpha: -1.0,
};

/// Fits the same mocks on both devices, and solves for one more with each fit.
pub fn compare(grid: usize, gpu: &Device, progress: &dyn Progress) -> Result<Vec<Difference>> {
    let cpu = Device::flex();
    let survey = northern_survey(grid)?;
    let training: Vec<_> = (0..TRAINING_MOCKS)
        .map(|number| mock(&survey, number))
        .collect::<Result<_>>()?;
    let (observed, _) = mock(&survey, TRAINING_MOCKS)?;

    let read = |number: usize| Ok(training[number].clone());
    let fit_on = |device: &Device| -> Result<Prior> {
        let mut prior = Prior::fit(TRAINING_MOCKS, read, device, progress)?;
        prior.fit_stages(REFINEMENTS, TRAINING_MOCKS, read, device, progress)?;
        Ok(prior)
    };
    let cpus_fit = fit_on(&cpu)?;
    let gpus_fit = fit_on(gpu)?;
    let reference = Outcome::of(&cpus_fit, &observed, &cpu)?;
    let on_gpu = Outcome::of(&cpus_fit, &observed, gpu)?;
    let fitted_on_gpu = Outcome::of(&gpus_fit, &observed, &cpu)?;

    let difference = |name: &str, found: &[Grid], reference: &[Grid]| {
        Difference::of_fields(name, found, reference, LIMIT)
    };
    Ok(vec![
        difference("Wiener filter", &on_gpu.mean, &reference.mean)?,
        difference("network's context", &on_gpu.context, &reference.context)?,
        difference("coloured sample", &on_gpu.sample, &reference.sample)?,
        difference(
            "CPU's sample from the GPU's fit",
            &fitted_on_gpu.sample,
            &reference.sample,
        )?,
    ])
}

fn northern_survey(grid: usize) -> Result<Survey> {
    let footprint = Footprint::whole_sky().cut(0.0, Cap::North)?;
    Ok(Survey {
        cosmology: Cosmology::FIDUCIAL,
        frame: Frame::fit(&footprint, REACH, grid, None)?,
        footprint,
        selection: Selection::from_fn(REACH, |_| GALAXY_DENSITY)?,
    })
}

fn mock(survey: &Survey, number: usize) -> Result<(Observed, Matter)> {
    let maker = MockMaker {
        survey,
        flux_limit: None,
        luminosities: &LuminosityFunction::new(LUMINOSITIES),
        bias: BiasModel {
            bias: 1.3,
            steps: Vec::new(),
            satellites: 0.0,
            dispersion: 0.0,
            virial_scales: Vec::new(),
        },
        fibres: None,
    };
    let frame = &survey.frame;
    let resolution = Resolution::of_particles(2 * frame.grid, SIMULATION_STEPS, frame.box_size)?;
    let mock = maker.simulate(resolution, Stream::new(number as u64))?;

    let galaxies: Vec<Galaxy> = mock.galaxies.iter().map(|galaxy| galaxy.seen).collect();
    let observed = Observed::new(
        survey,
        survey.assign(&galaxies).counts,
        survey.expected_counts(),
    )?;
    Ok((observed, mock.truth))
}

/// What sampling takes from one observation's Gaussian posterior.
struct Outcome {
    mean: Vec<Grid>,
    context: Vec<Grid>,
    sample: Vec<Grid>,
}

impl Outcome {
    fn of(prior: &Prior, observed: &Observed, device: &Device) -> Result<Self> {
        let posterior = LinearModel::new(prior, observed, device)?.posterior(&Quantity::ALL)?;
        let posterior = posterior.through_stages()?;
        let stream = Stream::new(0);
        let noise = posterior.noise(&DeviceNoise, stream)?;
        Ok(Self {
            mean: posterior.mean()?,
            context: posterior.clone().take_context()?,
            sample: posterior.colour(noise, stream)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::progress::Silent;

    /// Its mocks are too slow for the GPU's unoptimised tests; `infer::wiener` has one of its own.
    #[test]
    fn the_cpu_does_not_differ_from_itself() {
        let differences = compare(16, &Device::flex(), &Silent).unwrap();
        assert_eq!(differences.len(), 4);
        assert!(differences.iter().all(|difference| difference.error == 0.0));
    }
}
