//! Fits the stages one after another, then the Gaussian of their error, and then a sample's
//! settling.

use anyhow::{Context, Result};
use burn::tensor::Device;

use super::Average;
use super::window::{MeanSpectrum, Window};
use crate::cosmology::Cosmology;
use crate::grid::{DeviceNoise, Grid, Modes};
use crate::infer::wiener::shell_table::ShellTable;
use crate::infer::wiener::stages::{
    Estimate, Features, FilterSums, InitialError, Settling, ShellPowers, StageFilter, StageFilters,
    Stages,
};
use crate::infer::wiener::{HeldMocks, LinearModel, Prior, upload_matter};
use crate::observe::survey::{Matter, Observed, Quantity, Survey};
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// One training mock, with what the stages so far make of it.
struct StagedMock {
    model: LinearModel,
    window: Window,
    wiener: Grid,
    true_density: Grid,
    true_linear: Grid,
}

impl Prior {
    /// Adds the pull-back and so many `refinements`. It takes the mocks as [`Self::fit`] does, and
    /// they must have their initial conditions.
    pub fn fit_stages(
        &mut self,
        refinements: usize,
        count: usize,
        read: impl Fn(usize) -> Result<(Observed, Matter)>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<()> {
        let Survey {
            frame, cosmology, ..
        } = read(0)?.0.survey;
        let count = count.min(HeldMocks::FOR_STAGES.count(frame.cells()));
        // There is a pass for the Wiener filter, for each stage, and for the settling.
        progress.begin("fitting the stages", 0, count * (refinements + 3));

        let mut mocks = Vec::new();
        for number in 0..count {
            let (observed, truth) = read(number)?;
            mocks.push(StagedMock::new(self, &observed, &truth, device)?);
            progress.advance(1);
        }

        let mut filters = Vec::new();
        let mut estimates = Vec::new();
        for stage in 0..=refinements {
            let mut earlier = estimates.into_iter();
            let mut features = Vec::new();
            for mock in &mocks {
                let is_last = stage == refinements;
                let own = Features::after(earlier.next(), &mock.model, &mock.wiener, is_last)?;
                features.push(own);
                progress.advance(1);
            }
            let fitted = fit_filters(&mocks, &features)?;
            estimates = features
                .into_iter()
                .map(|own| fitted.conclude(own))
                .collect();
            filters.push(fitted);
        }

        let error = fit_error(&mocks, &estimates, cosmology)?;
        self.stages = Some(Stages {
            filters,
            hint_sigmas: hint_sigmas(&mocks, &estimates)?,
            settling: fit_settling(&mocks, &estimates, &error, progress)?,
            error,
        });
        self.check(frame.grid)
    }
}

impl StagedMock {
    fn new(prior: &Prior, observed: &Observed, truth: &Matter, device: &Device) -> Result<Self> {
        let model = LinearModel::new(prior, observed, device)?;
        let upload = |quantity: Quantity| {
            upload_matter(truth, &[quantity], model.lattice())
                .pop()
                .context("the stages need each mock's density and initial conditions")
        };
        Ok(Self {
            window: Window::of_mask(&model.galaxies, &model.geometry)?,
            wiener: model.filtered_density()?,
            true_density: upload(Quantity::Density)?,
            true_linear: upload(Quantity::Initial)? * model.geometry.growth_since_start(),
            model,
        })
    }

    fn add_to(&self, sums: &mut FilterSums, features: &[Grid], target: &Grid) -> Result<()> {
        let columns = features.iter().chain([target]);
        let columns: Vec<Modes> = columns
            .map(|field| self.window.modes(field))
            .collect::<Result<_>>()?;
        sums.add(&columns, self.window.mean_square)
    }
}

fn fit_filters(mocks: &[StagedMock], features: &[Features]) -> Result<StageFilters> {
    let lattice = mocks[0].model.lattice();
    let mut linear = FilterSums::new(lattice)?;
    let mut density = FilterSums::new(lattice)?;
    for (mock, own) in mocks.iter().zip(features) {
        mock.add_to(&mut linear, &own.linear, &mock.true_linear)?;
        mock.add_to(&mut density, &own.density, &mock.true_density)?;
    }
    Ok(StageFilters {
        linear: linear.solve_near_first(),
        density: density.solve_near_first(),
    })
}

/// A narrow window blurs a spectrum, so the mocks give only the shares that are explained.
fn fit_error(
    mocks: &[StagedMock],
    estimates: &[Estimate],
    cosmology: Cosmology,
) -> Result<InitialError> {
    let mut linear = ErrorSpectra::default();
    let mut density = ErrorSpectra::default();
    for (mock, estimate) in mocks.iter().zip(estimates) {
        linear.add(&mock.true_linear, &estimate.linear.grid(), &mock.window)?;
        density.add(&mock.true_density, &mock.wiener, &mock.window)?;
    }

    let model = &mocks[0].model;
    let linear_power = model.geometry.linear_spectrum(cosmology)?;
    Ok(InitialError::new(
        model.lattice().side(),
        |shell| linear.at(shell, &linear_power),
        |shell| density.at(shell, &model.prior.density),
    ))
}

#[derive(Default)]
struct ErrorSpectra {
    truth: MeanSpectrum,
    error: MeanSpectrum,
}

impl ErrorSpectra {
    fn add(&mut self, truth: &Grid, estimate: &Grid, window: &Window) -> Result<()> {
        self.truth.add(&window.modes(truth)?, window.mean_square)?;
        let error = window.modes(&(truth - estimate))?;
        self.error.add(&error, window.mean_square)
    }

    fn at(&self, shell: usize, prior: &ShellTable) -> ShellPowers {
        let missed = self.error.at(shell) / self.truth.at(shell).max(f64::MIN_POSITIVE);
        ShellPowers {
            prior: prior.0[shell].into(),
            explained: 1.0 - missed,
        }
    }
}

fn hint_sigmas(mocks: &[StagedMock], estimates: &[Estimate]) -> Result<Vec<f32>> {
    let mut squares = vec![Average::default(); estimates[0].hints.len()];
    for (mock, estimate) in mocks.iter().zip(estimates) {
        for (square, hint) in squares.iter_mut().zip(&estimate.hints) {
            square.add(mock.model.galaxies.mean_square_in_mask(hint)?);
        }
    }
    let mut sigmas: Vec<f32> = squares
        .iter()
        .map(|square| square.value().sqrt() as f32)
        .collect();

    // The last three are a vector's components, which must be scaled alike to turn with a crop.
    let vector = sigmas.last_chunk_mut::<3>().context("there are no hints")?;
    let mean = vector.iter().sum::<f32>() / 3.0;
    vector.fill(mean);
    Ok(sigmas)
}

/// Finds the step that takes a draw of the linear field nearest to the truth, given the true
/// density.
fn fit_settling(
    mocks: &[StagedMock],
    estimates: &[Estimate],
    error: &InitialError,
    progress: &dyn Progress,
) -> Result<StageFilter> {
    let mut sums = FilterSums::new(mocks[0].model.lattice())?;
    for (number, (mock, estimate)) in (0..).zip(mocks.iter().zip(estimates)) {
        let stream = Stream::new(number).named("settling");
        let wiener_error = mock.model.draw_error(&DeviceNoise, stream)?;
        let drawn = &estimate.linear + error.draw(&wiener_error, &DeviceNoise, stream);
        let drawn = drawn.stored();

        let mean = estimate.linear.grid();
        let settling = Settling::new(&mock.model, &drawn, &mean, &mock.true_density)?;
        let missed = &mock.true_linear - drawn.grid();
        mock.add_to(&mut sums, &settling.features, &missed)?;
        progress.advance(1);
    }
    Ok(sums.solve())
}
