//! A survey's trained model, and what it makes of one observation.

use anyhow::{Result, ensure};

use crate::compute::Compute;
use crate::flow::SamplingConfig;
use crate::infer::survey::flow::Posterior;
use crate::infer::survey::pix2pix::Regression;
use crate::infer::survey::{Linear, Prior};
use crate::jobs::footprint::check_sampling;
use crate::nn::{Pix2Pix, UNet};
use crate::observe::survey::{Matter, Observed};
use crate::run::SurveyRun;
use crate::runtime::random::Stream;

pub struct SurveyModel<'a> {
    pub(in crate::jobs) run: &'a SurveyRun,
    pub(in crate::jobs) prior: Prior,
    network: Trained<'a>,
    /// pix2pix draws no samples.
    pub(in crate::jobs) sampling: SamplingConfig,
    pub(in crate::jobs) seed: u64,
    pub(in crate::jobs) compute: &'a Compute,
}

enum Trained<'a> {
    /// None for the Gaussian posterior alone.
    Flow(Option<Box<UNet>>),
    Pix2Pix(Regression<'a>, Pix2Pix),
}

/// All its fields are smoothed as the model's config says.
pub(in crate::jobs) struct Reconstruction<'a> {
    pub mean: Matter,
    /// The Wiener filter, and its δ.
    pub wiener: Option<(&'a Linear<'a>, &'a [f32])>,
    /// Draws the sample of this number.
    pub draw: &'a dyn Fn(usize) -> Result<Matter>,
}

impl<'a> SurveyModel<'a> {
    pub fn load(
        run: &'a SurveyRun,
        mut sampling: SamplingConfig,
        seed: u64,
        compute: &'a Compute,
    ) -> Result<Self> {
        let (config, files) = (&run.config, run.checkpoints());
        if config.train.epochs == 0 && !files.has_network() {
            sampling.steps = 0;
        }
        check_sampling(
            config,
            (sampling.steps > 0 || config.pix2pix().is_some()).then_some(1),
            compute,
        )?;
        let network = match config.pix2pix() {
            Some((_, shape)) => {
                let regression = Regression(run.survey());
                sampling.samples = 0;
                Trained::Pix2Pix(
                    regression,
                    files.trained(&config.pix2pix_network(shape), compute)?,
                )
            }
            None => Trained::Flow(
                (sampling.steps > 0)
                    .then(|| files.trained(&config.network(), compute).map(Box::new))
                    .transpose()?,
            ),
        };
        Ok(Self {
            run,
            prior: run.prior()?,
            network,
            sampling,
            seed,
            compute,
        })
    }

    pub fn describe(&self) -> String {
        let names: Vec<_> = self
            .run
            .survey()
            .quantities()
            .iter()
            .map(|quantity| quantity.name())
            .collect();
        match self.sampling.samples {
            0 => format!("pix2pix's estimate of {}", names.join(", ")),
            count => format!(
                "the mean and {count} samples of {}, by {}",
                names.join(", "),
                self.sampling.describe()
            ),
        }
    }

    pub(in crate::jobs) fn finished(&self, matter: Matter) -> Result<Matter> {
        ensure!(
            matter.cubes().flatten().all(|value| value.is_finite()),
            "the model's fields are not finite"
        );
        Ok(matter.smoothed(self.run.config.data.grid, self.run.survey().smoothing))
    }

    /// Samples depend on `stream` and their number alone.
    pub(in crate::jobs) fn reconstruct<T>(
        &self,
        observed: &Observed,
        stream: Stream,
        take: impl FnOnce(Reconstruction) -> Result<T>,
    ) -> Result<T> {
        let linear = self
            .run
            .survey()
            .uses_wiener_filter()
            .then(|| Linear::new(&self.prior, observed));
        let filtered = linear.as_ref().map(Linear::mean);
        let wiener = linear.as_ref().zip(filtered.as_deref());
        match &self.network {
            Trained::Pix2Pix(regression, network) => {
                let mean = regression.estimate(network, observed, wiener, self.compute)?;
                ensure!(
                    mean.cubes().flatten().all(|value| value.is_finite()),
                    "the model's fields are not finite"
                );
                take(Reconstruction {
                    mean,
                    wiener,
                    draw: &|_| unreachable!("pix2pix is asked for no samples"),
                })
            }
            Trained::Flow(network) => {
                let (linear, filtered) = wiener.expect("the flow starts from that filter");
                let network = network
                    .as_deref()
                    .map(|network| (network, self.run.config.method.space(), self.compute));
                let posterior = Posterior::new(linear, filtered, self.run.survey(), network);
                let draw = |number: usize| {
                    self.finished(posterior.draw(self.sampling, stream.at(number as u64))?)
                };
                take(Reconstruction {
                    mean: self.finished(posterior.mean()?)?,
                    wiener,
                    draw: &draw,
                })
            }
        }
    }

    pub(in crate::jobs) fn stream(&self) -> Stream {
        Stream::new(self.seed).named("samples")
    }
}
