//! The network's training loop.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use burn::tensor::Tensor;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::calibration::calibration;
use super::position::Position;
use super::{Learner, Plan};
use crate::compute::{Compute, to_host};
use crate::config::Config;
use crate::data::{Cut, Loader};
use crate::flow::Batch;
use crate::interrupt;
use crate::nn::{DropoutMasks, Network};
use crate::prefetch::prefetch;
use crate::progress::{Progress, Silent};
use crate::random::Stream;
use crate::report::Evaluation;
use crate::run::{EpochMetrics, Run};
use crate::stats::Metric;

/// Reading a loss makes the host wait for the GPU, so losses are read in groups.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// Or longer, so that sampling takes at most a twentieth of the time.
const CALIBRATION_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Session<'a> {
    run: &'a Run,
    network: &'a Network,
    learner: Learner<'a>,
    plan: Plan,
    position: Position,
    unsaved_best: Option<(Tensor<1>, EpochMetrics)>,
    compute: &'a Compute,
    progress: &'a dyn Progress,
}

impl<'a> Session<'a> {
    /// From the run's checkpoint, if it has one.
    pub fn open(run: &'a Run, network: &'a Network, compute: &'a Compute, progress: &'a dyn Progress) -> Result<Self> {
        let (state, mut position) = match run.load_state(network)? {
            Some(checkpoint) => checkpoint,
            None => (Learner::starting_state(&network.starting_weights()?), Position::default()),
        };
        let millions = network.parameter_count() as f64 / 1e6;
        progress.note(&format!("model: {millions:.2} M parameters, in {}", run.folder.display()));
        let learner = Learner::new(network, &run.config, state, compute);
        let plan = Plan::new(&run.config, run.splits.train.len(), run.splits.validation.len());
        ensure!(
            position.step <= plan.steps || position.best().is_some(),
            "{}: this run is already at step {}, past the {} asked for",
            run.folder.display(),
            position.step,
            plan.steps
        );
        if let Some(earlier) = position.precision.replace(compute.precision).filter(|&was| was != compute.precision) {
            progress.note(&format!(
                "warning: this run was trained in {0} so far; --precision {0} keeps that",
                earlier.name()
            ));
        }
        Ok(Self { run, network, learner, plan, position, unsaved_best: None, compute, progress })
    }

    /// Whether it has taken more steps than its config now asks for.
    pub fn is_ahead(&self) -> bool {
        self.position.step > self.plan.steps
    }

    pub fn is_finished(&self) -> bool {
        self.is_ahead() || self.position.step == self.plan.steps && !self.awaits_validation()
    }

    /// `memory_gb` of the examples stay in memory.
    pub fn run(&mut self, memory_gb: f64) -> Result<()> {
        let (run, compute) = (self.run, self.compute);
        let Run { config: Config { data: data_config, .. }, data, splits, .. } = run;
        let plan @ Plan { steps: total, .. } = self.plan;
        let (training, validation) = (run.training_pairs(), &splits.validation[..plan.validation_pairs]);
        match self.position.step {
            0 => {}
            step if self.is_finished() => {
                self.progress.note(&format!(
                    "this run has already taken its {step} steps; raise train.epochs or train.max_steps to go on"
                ));
                return Ok(());
            }
            step => self.progress.note(&format!("resuming at step {step}")),
        }

        // The two splits share the memory budget in proportion to their sizes.
        let (encoding, pairs) = (run.encoding()?, training.len() + validation.len());
        self.progress.begin("preparing examples", 0, pairs);
        let load = |own| {
            let memory_gb = memory_gb * <[_]>::len(own) as f64 / pairs as f64;
            Loader::new(own, data, &encoding, memory_gb, &data_config.cache, self.progress)
        };
        let (training, validation) = (load(training)?, load(validation)?);

        self.progress.begin("training", self.position.step, total);
        let batches = training_batches(&training, &run.config, plan, self.position.step)
            .map(|batch| batch.map(|batch| batch.staged(compute)));
        prefetch(batches, |mut batches| {
            let mut next_calibration = Instant::now() + CALIBRATION_INTERVAL;
            loop {
                interrupt::deferred(|| self.run_to_checkpoint(&mut batches, &validation))?;
                let saved = Instant::now();
                if self.position.step == total {
                    return Ok(());
                } else if saved > next_calibration && self.position.best().is_some() {
                    self.progress.note(&match calibration(run, compute, &Silent) {
                        Ok(scores) => {
                            format!("epoch {}: {}", self.record_calibration(&scores)?.epoch, scores.summary())
                        }
                        Err(error) => format!("training goes on, but its calibration failed: {error:#}"),
                    });
                    next_calibration = Instant::now() + CALIBRATION_INTERVAL.max(20 * saved.elapsed());
                }
            }
        })
    }

    /// Trains until it is time to save, or a signal comes, and saves.
    fn run_to_checkpoint(
        &mut self,
        batches: &mut impl Iterator<Item = Result<Batch>>,
        validation: &Loader,
    ) -> Result<()> {
        let (config, Plan { steps: total, steps_per_epoch, .. }) = (&self.run.config.train, self.plan);
        let due = Instant::now() + Duration::from_secs_f64(config.checkpoint_seconds);
        let (mut unread, mut last_read) = (Vec::new(), Instant::now());
        loop {
            if !self.awaits_validation() {
                let (step, batch) = (self.position.step, batches.next().expect("each step has a batch")?);
                unread.push(self.learner.step(step, batch, self.position.learning_rate(config, step, total)));
                self.position.step += 1;
                self.progress.advance(1);
                let must_read = self.ends_epoch_or_run() || interrupt::is_pending() || Instant::now() > due;
                if !must_read && last_read.elapsed() < READ_INTERVAL {
                    continue;
                }
                self.record_losses(std::mem::take(&mut unread))?;
                self.position.seconds += std::mem::replace(&mut last_read, Instant::now()).elapsed().as_secs_f64();
            }
            if self.awaits_validation() {
                self.validate(validation)?;
            }
            if [steps_per_epoch, total].contains(&self.position.step) || interrupt::is_pending() || Instant::now() > due
            {
                break;
            }
        }
        self.save()?;
        if interrupt::is_pending() {
            self.progress.note(&format!("saved at step {}; the same command resumes", self.position.step));
        }
        Ok(())
    }

    fn ends_epoch_or_run(&self) -> bool {
        self.position.step.is_multiple_of(self.plan.steps_per_epoch) || self.position.step == self.plan.steps
    }

    fn awaits_validation(&self) -> bool {
        self.ends_epoch_or_run() && self.position.loss_count > 0
    }

    /// Adds the scores to the best epoch, whose weights they are of, and returns it.
    pub fn record_calibration(&mut self, validation: &Evaluation) -> Result<EpochMetrics> {
        let score = |metric| validation.scores.as_ref()?.get(metric);
        let best = self.position.best().expect("weights are saved after a validation").step;
        let epoch = self.position.history.iter_mut().find(|epoch| epoch.step == best).expect("it is in the history");
        (epoch.vrmse, epoch.spread_skill) = (score(Metric::Vrmse), score(Metric::SpreadSkill));
        let epoch = *epoch;
        self.run.save_history(&self.position.history)?;
        Ok(epoch)
    }

    fn record_losses(&mut self, losses: Vec<Tensor<1>>) -> Result<()> {
        for loss in to_host(Tensor::cat(losses, 0))? {
            self.position.loss_sum += self.finite(loss.into())?;
            self.position.loss_count += 1;
        }
        let validation = self.position.history.last().map_or(String::new(), |last| {
            format!(", validation {:.4} after epoch {}", last.validation_loss, last.epoch)
        });
        self.progress
            .status(&format!("loss {:.4}{validation}", self.position.loss_sum / self.position.loss_count as f64));
        Ok(())
    }

    fn finite(&self, loss: f64) -> Result<f64> {
        if loss.is_finite() {
            return Ok(loss);
        }
        let cause = format!("the loss became {loss} by step {}", self.position.step);
        self.run.record_divergence(&cause)?;
        bail!("{cause}. The last checkpoint is kept, and the run can resume with a lower train.learning_rate")
    }

    /// The averaged weights' loss, with the same noise and evenly spread times at every epoch. A signal leaves
    /// it for the restart, since Slurm waits only half a minute.
    fn validate(&mut self, loader: &Loader) -> Result<()> {
        let (config, cut) = (&self.run.config.train, Cut { side: self.run.config.example_shape().0, augment: false });
        let draws: Vec<usize> = (0..self.plan.validation_draws()).collect();
        let batches = draws.chunks(config.batch).map(|chunk| {
            let pairs: Vec<usize> = chunk.iter().map(|draw| draw % loader.pair_count()).collect();
            let times = chunk.iter().map(|&draw| (draw as f32 + 0.5) / draws.len() as f32).collect();
            loader.batch(&pairs, times, cut, Stream::new(config.seed).named("validation").at(chunk[0] as u64))
        });
        let network = self.network.with_weights(self.learner.averaged_weights());
        let weighted = |batch: Batch| {
            let share = batch.times.len() as f64 / draws.len() as f64;
            self.learner.objective.loss(&network, batch, &mut DropoutMasks::none()) * share
        };
        let losses = prefetch(batches, |batches| {
            batches.take_while(|_| !interrupt::is_pending()).map(|batch| batch.map(weighted)).collect::<Result<_>>()
        })?;
        if interrupt::is_pending() {
            return Ok(());
        }
        let validation_loss = self.finite(to_host(Tensor::cat(losses, 0))?.into_iter().map(f64::from).sum())?;

        let (position, Plan { steps, steps_per_epoch, .. }) = (&mut self.position, self.plan);
        let train_loss = std::mem::take(&mut position.loss_sum) / std::mem::take(&mut position.loss_count) as f64;
        let metrics = EpochMetrics {
            epoch: position.step.div_ceil(steps_per_epoch),
            step: position.step,
            train_loss,
            validation_loss,
            learning_rate: position.learning_rate(config, position.step - 1, steps),
            seconds: position.seconds,
            vrmse: None,
            spread_skill: None,
        };
        if position.best().is_none_or(|best| validation_loss < best.validation_loss) {
            // The product is a copy, where a view would keep the whole state alive.
            self.unsaved_best = Some((self.learner.averaged_weights() * 1.0, metrics));
        }
        position.history.push(metrics);
        if position.step.is_multiple_of(steps_per_epoch) {
            position.plateau.observe(validation_loss, config.patience);
        }
        Ok(())
    }

    /// The state goes last, so that it never claims a best epoch whose weights were not written.
    fn save(&mut self) -> Result<()> {
        let state = to_host(self.learner.state.clone())?;
        self.finite(state.iter().map(|&value| f64::from(value)).sum())?;
        if let Some((weights, metrics)) = self.unsaved_best.take() {
            self.run.save_weights(self.network, &to_host(weights)?, &metrics)?;
        }
        self.run.save_history(&self.position.history)?;
        self.run.save_state(self.network, &state, &self.position)
    }
}

/// From step `first` to the last. Each depends on the seed and its step alone.
fn training_batches(
    loader: &Loader,
    run_config: &Config,
    plan: Plan,
    first: usize,
) -> impl Iterator<Item = Result<Batch>> {
    let Plan { examples_per_epoch: examples, steps_per_epoch, steps, .. } = plan;
    let (config, seed) = (&run_config.train, Stream::new(run_config.train.seed));
    let mut order: Vec<usize> = Vec::new();
    (first..steps).map(move |step| {
        if step == first || step.is_multiple_of(steps_per_epoch) {
            order = (0..loader.pair_count()).cycle().take(examples).collect();
            order.shuffle(&mut seed.named("order").at((step / steps_per_epoch) as u64).rng());
        }
        let indices = order.chunks(config.batch).nth(step % steps_per_epoch).expect("an epoch has this many batches");
        // Each time is uniform, and together they cover [0, 1) evenly, which steadies the gradient.
        let stream = seed.named("step").at(step as u64);
        let offset: f32 = stream.rng().random();
        let times = (0..indices.len()).map(|slot| (offset + slot as f32 / indices.len() as f32).fract()).collect();
        loader.batch(indices, times, Cut { side: run_config.example_shape().0, augment: config.augment }, stream)
    })
}
