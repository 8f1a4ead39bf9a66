//! Training on mock surveys.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use burn::module::Module;
use burn::tensor::Tensor;
use rand::RngExt;

use super::claim::Claim;
use super::course::{Calibration, Course, Examples, FlowCourse};
use super::session::Session;
use super::{Plan, resume};
use crate::compute::Compute;
use crate::config::Config;
use crate::datasets::Stash;
use crate::datasets::survey::{MockEntry, Mocks};
use crate::flow::{Batch, SamplingConfig, Slots};
use crate::infer::survey::flow::{self, NoisePool};
use crate::infer::survey::pix2pix::{self, Regression};
use crate::infer::survey::{Cut, Linear, Prior};
use crate::jobs::eval::Split;
use crate::jobs::footprint::check_training;
use crate::jobs::survey::model::SurveyModel;
use crate::nn::{DropoutMasks, Network, Pix2Pix};
use crate::observe::survey::Quantity;
use crate::report::{Report, SurveyEvaluation};
use crate::run::{EpochMetrics, Run, SurveyRun, report_path};
use crate::runtime::interrupt;
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::random::Stream;
use crate::runtime::ranks;
use crate::score::survey::Moments;

/// Crops, since one sees little of a survey.
const VALIDATION_DRAWS: usize = 32;

/// Trains in `folder`, or carries on from its checkpoint. Returns the best epoch, if there is a network.
pub fn train_survey(
    mut config: Config,
    folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<(Option<EpochMetrics>, SurveyEvaluation)> {
    let mut claim = Claim::new(&config, folder, compute, progress)?;
    let spare_bytes = check_training(&config, config.train.piece(ranks::count()), compute)?;
    let mocks = Mocks::find(
        &config.data,
        config.survey.as_ref().expect("this is a survey's config"),
        progress,
    )?;
    config.data.box_size = mocks.frame.box_size;
    let (run, is_resumed) = (
        SurveyRun {
            folder: folder.to_owned(),
            config,
            mocks,
        },
        Run::exists(folder),
    );
    let (
        config,
        Mocks {
            origin,
            train,
            validation,
            test,
            ..
        },
    ) = (&run.config, &run.mocks);
    let plan = Plan::new(config, train.len(), validation.len());
    progress.note(&format!(
        "data: {origin}; {} mocks to train, {} to validate, {} to test",
        plan.training_pairs,
        validation.len(),
        test.len()
    ));
    let prior = if is_resumed {
        let stored = SurveyRun::open(folder)?;
        resume::check_settings(run.checkpoints(), stored.config, config)?;
        resume::check_data(stored.mocks.has_the_files_of(&run.mocks), folder)?;
        run.prior()?
    } else {
        let quantities = [
            &[Quantity::Density, Quantity::Velocity],
            &run.survey().quantities()[..],
        ]
        .concat();
        Prior::fit(
            plan.training_pairs,
            |index| train[index].read(&config.data.path, &quantities),
            progress,
        )?
    };
    progress.note(&format!(
        "the galaxies' linear bias is {:.3}",
        prior.mean_bias()
    ));
    claim.complete(progress)?;

    // The estimate is rough, so examples take only part of what it leaves.
    let memory_gb = config.data.memory_gb.min(0.5 * spare_bytes / 1e9);
    let training = Training {
        run: &run,
        prior: &prior,
        plan,
        memory_gb,
        compute,
        progress,
    };
    match config.pix2pix() {
        Some((regression, shape)) => {
            let course = || {
                Ok(RegressionCourse {
                    examples: training.examples()?,
                    regression,
                })
            };
            training.run(Some(&config.pix2pix_network(shape)), course)
        }
        None => {
            let network = (config.train.epochs > 0 || run.checkpoints().has_network())
                .then(|| config.network());
            training.run(network.as_ref(), || training.flow_course())
        }
    }
}

#[derive(Clone, Copy)]
struct Training<'a> {
    run: &'a SurveyRun,
    prior: &'a Prior,
    plan: Plan,
    memory_gb: f64,
    compute: &'a Compute,
    progress: &'a dyn Progress,
}

impl<'a> Training<'a> {
    fn run<M: Module + Sync, C: Course<Model = M>>(
        self,
        network: Option<&Network<M>>,
        prepare: impl FnOnce() -> Result<C>,
    ) -> Result<(Option<EpochMetrics>, SurveyEvaluation)> {
        let (
            Self {
                run,
                plan,
                compute,
                progress,
                ..
            },
            is_resumed,
        ) = (self, Run::exists(&self.run.folder));
        let session = network.map(|network| {
            Session::open(
                run.checkpoints(),
                &run.config,
                network,
                plan,
                compute,
                progress,
            )
        });
        let mut session = session.transpose()?;
        let was_finished = is_resumed && session.as_ref().is_none_or(Session::is_finished);
        ranks::lead(|| {
            if !session.as_ref().is_some_and(Session::keeps_settings) {
                run.save_settings()?;
            }
            if is_resumed {
                Ok(())
            } else {
                run.save_prior(self.prior)
            }
        })?;
        session
            .as_mut()
            .map(|session| session.run(prepare))
            .transpose()?;
        ranks::dismiss();
        let (validation, report) = (self.score_validation(progress)?, report_path(&run.folder));
        let best = session
            .map(|mut session| session.record_calibration(&calibration(&validation)))
            .transpose()?;
        // The report may by now be `eval`'s.
        if !(was_finished && report.exists()) {
            Report::of_survey(&validation, Some(run))?.write(&report)?;
        }
        Ok((best, validation))
    }

    /// One mock, with the saved weights.
    fn score_validation(&self, progress: &dyn Progress) -> Result<SurveyEvaluation> {
        let sampling = SamplingConfig {
            samples: 2,
            ..self.run.config.sample
        };
        SurveyModel::load(self.run, sampling, self.run.config.train.seed, self.compute)?.evaluate(
            Split::Validation,
            Some(1),
            progress,
        )
    }

    fn examples(self) -> Result<MockExamples<'a>> {
        let mocks = self
            .run
            .training_mocks()
            .iter()
            .chain(&self.run.mocks.validation[..self.plan.validation_pairs]);
        let mut examples = MockExamples {
            training: self,
            mocks: mocks.collect(),
            stash: Stash::default(),
        };
        let cache = self
            .run
            .survey()
            .uses_wiener_filter()
            .then_some(&*self.run.config.data.cache);
        self.progress
            .begin("preparing examples", 0, examples.mocks.len());
        examples.stash = Stash::fill(
            examples.mocks.len(),
            self.memory_gb,
            cache,
            |index| examples.make(index),
            self.progress,
        )?;
        Ok(examples)
    }

    fn flow_course(self) -> Result<FlowCourse<'a, Crops<'a>>> {
        let (examples, config) = (self.examples()?, &self.run.config);
        let (observed, _) = examples.mocks[0].read(&config.data.path, &[])?;
        let (stream, linear) = (
            Stream::new(config.train.seed).named("noise"),
            Linear::new(self.prior, &observed),
        );
        self.progress
            .begin("drawing the Wiener filter's errors", 0, NoisePool::SIZE);
        let noise = NoisePool::new(
            &linear,
            &self.run.survey().quantities(),
            stream,
            self.progress,
        );
        let centres = (0..observed.mask.len() as u32)
            .filter(|&cell| observed.mask[cell as usize] > 0.0)
            .collect();
        Ok(FlowCourse {
            examples: Crops {
                examples,
                noise,
                centres,
            },
            validation: [
                self.plan.validation_pairs,
                VALIDATION_DRAWS.next_multiple_of(self.plan.validation_pairs),
            ],
            objective: config.objective(self.compute),
            config: &config.train,
            compute: self.compute,
        })
    }
}

fn calibration(validation: &SurveyEvaluation) -> Calibration {
    let (vrmse, spread_skill) = validation.vrmse_and_spread_skill().unzip();
    Calibration {
        vrmse,
        spread_skill,
        summary: validation.summary(),
    }
}

/// The training mocks' and then the validation mocks'.
struct MockExamples<'a> {
    training: Training<'a>,
    mocks: Vec<&'a MockEntry>,
    stash: Stash,
}

impl MockExamples<'_> {
    fn get(&self, is_training: bool, index: usize) -> Result<Cow<'_, [f32]>> {
        let index = if is_training {
            index
        } else {
            self.training.plan.training_pairs + index
        };
        self.stash.get(index, || self.make(index))
    }

    fn make(&self, index: usize) -> Result<Vec<f32>> {
        let Training { run, prior, .. } = self.training;
        let (observed, truth) =
            self.mocks[index].read(&run.config.data.path, &run.survey().quantities())?;
        let Some((regression, _)) = run.config.pix2pix() else {
            return Ok(flow::example(&Linear::new(prior, &observed), &truth));
        };
        let linear = run
            .survey()
            .uses_wiener_filter()
            .then(|| Linear::new(prior, &observed));
        let filtered = linear.as_ref().map(Linear::mean);
        Ok(regression.example(&observed, linear.as_ref().zip(filtered.as_deref()), truth))
    }

    /// Turned at random in training, if the config says so.
    fn cut(&self, is_training: bool, centre: [usize; 3], stream: Stream) -> Cut {
        let config = &self.training.run.config;
        Cut::new(
            config.data.grid,
            config.example_shape().0,
            centre,
            (is_training && config.train.augment).then_some(stream),
        )
    }
}

struct Crops<'a> {
    examples: MockExamples<'a>,
    noise: NoisePool,
    /// The cells of the mask.
    centres: Vec<u32>,
}

impl Examples for Crops<'_> {
    fn batch(
        &self,
        is_training: bool,
        indices: &[usize],
        slots: Slots,
        stream: Stream,
    ) -> Result<Batch> {
        let run = self.examples.training.run;
        Batch::assemble(
            run.config.example_shape().0,
            run.config.layout(),
            slots,
            |slot, fields| {
                let stream = stream.named("crop").at(slot as u64);
                let centre = run.mocks.frame.indices(
                    self.centres[stream.rng().random_range(0..self.centres.len())] as usize,
                );
                let cut = self.examples.cut(is_training, centre, stream.named("turn"));
                self.noise.fill(
                    &self.examples.get(is_training, indices[slot])?,
                    cut,
                    stream.named("noise"),
                    fields,
                );
                Ok(())
            },
        )
    }

    fn calibrate(&self) -> Result<Calibration> {
        Ok(calibration(
            &self.examples.training.score_validation(&Silent)?,
        ))
    }
}

struct RegressionCourse<'a> {
    examples: MockExamples<'a>,
    regression: Regression<'a>,
}

impl Course for RegressionCourse<'_> {
    type Model = Pix2Pix;
    type Batch = pix2pix::Batch;

    fn batch(&self, indices: &[usize], slots: Range<usize>, stream: Stream) -> Result<Self::Batch> {
        let example = |slot: usize| {
            Ok((
                self.examples.get(true, indices[slot])?,
                self.examples.cut(true, [0; 3], stream.at(slot as u64)),
            ))
        };
        Ok(self
            .regression
            .batch(&slots.map(example).collect::<Result<Vec<_>>>()?))
    }

    fn loss(&self, network: &Pix2Pix, batch: Self::Batch, masks: &mut DropoutMasks) -> Tensor<1> {
        Regression::loss(network, batch, masks, self.examples.training.compute)
    }

    fn validate(&self, network: &Pix2Pix) -> Result<(f64, Option<f64>)> {
        let Training {
            run, plan, compute, ..
        } = self.examples.training;
        let of_mock = |index| {
            let mut moments = Moments::default();
            if interrupt::is_pending() {
                return Ok((0.0, moments));
            }
            let (example, compare) = (self.examples.get(false, index)?, |truth, estimate| {
                moments.add(truth, estimate)
            });
            Ok((
                self.regression.validate(
                    network,
                    &example,
                    run.config.data.grid,
                    compute,
                    compare,
                )?,
                moments,
            ))
        };
        let (losses, moments): (Vec<f64>, Vec<_>) = ranks::gather(plan.validation_pairs, of_mock)?
            .into_iter()
            .unzip();
        let f_sc = Moments::pooled(&moments).line().f_sc().min(f64::MAX);
        Ok((losses.iter().sum::<f64>() / losses.len() as f64, Some(f_sc)))
    }
}
