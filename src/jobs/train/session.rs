//! The network's training loop.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use burn::module::Module;
use burn::tensor::Tensor;
use rand::seq::SliceRandom;

use super::course::{Calibration, Course, cut};
use super::position::Position;
use super::{Learner, Piece, Plan, starting_state};
use crate::compute::{Compute, to_host};
use crate::config::{Config, TrainConfig};
use crate::nn::Network;
use crate::run::{Checkpoints, EpochMetrics};
use crate::runtime::interrupt;
use crate::runtime::prefetch::prefetch;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::runtime::ranks;

/// Reading a loss makes the host wait for the GPU, so losses are read in groups.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// Or longer, so that sampling takes at most a twentieth of the time.
const CALIBRATION_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Session<'a, M> {
    files: Checkpoints<'a>,
    config: &'a Config,
    network: &'a Network<M>,
    learner: Learner<'a, M>,
    plan: Plan,
    position: Position,
    unsaved_best: Option<(Tensor<1>, EpochMetrics)>,
    progress: &'a dyn Progress,
}

impl<'a, M: Module + Sync> Session<'a, M> {
    /// From the run's checkpoint, if it has one.
    pub fn open(
        files: Checkpoints<'a>,
        config: &'a Config,
        network: &'a Network<M>,
        plan: Plan,
        compute: &Compute,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let (state, mut position) = match files.load_state(network)? {
            Some(checkpoint) => checkpoint,
            None => (
                starting_state(&network.starting_weights()?),
                Position::default(),
            ),
        };
        ranks::agree(&position.step, super::claim::UNSHARED)?;
        if ranks::count() > config.train.batch {
            let idle = format!(
                "train.batch is {}, which leaves some of the {} ranks idle",
                config.train.batch,
                ranks::count()
            );
            progress.note(&format!("warning: {idle}"));
        }
        let millions = network.parameter_count() as f64 / 1e6;
        progress.note(&format!(
            "model: {millions:.2} M parameters, in {}",
            files.0.display()
        ));
        let learner = Learner::new(network, &config.train, state, compute);
        ensure!(
            position.step <= plan.steps || position.best(config).is_some(),
            "{}: this run is already at step {}, past the {} asked for",
            files.0.display(),
            position.step,
            plan.steps
        );
        if let Some(earlier) = position
            .precision
            .replace(compute.precision)
            .filter(|&was| was != compute.precision)
        {
            progress.note(&format!(
                "warning: this run was trained in {0} so far; --precision {0} keeps that",
                earlier.name()
            ));
        }
        Ok(Self {
            files,
            config,
            network,
            learner,
            plan,
            position,
            unsaved_best: None,
            progress,
        })
    }

    /// Whether it has taken more steps than its config now asks for.
    fn is_ahead(&self) -> bool {
        self.position.step > self.plan.steps
    }

    /// Whether the run's stored settings are to stay, which is said.
    pub fn keeps_settings(&self) -> bool {
        if self.is_ahead() {
            self.progress
                .note("this config is shorter than the run so far, so the run's stored settings stay as they are");
        }
        self.is_ahead()
    }

    pub fn is_finished(&self) -> bool {
        self.is_ahead() || self.position.step == self.plan.steps && !self.awaits_validation()
    }

    /// The course is prepared only if there is something left to do.
    pub fn run<C: Course<Model = M>>(&mut self, prepare: impl FnOnce() -> Result<C>) -> Result<()> {
        let plan @ Plan { steps: total, .. } = self.plan;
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

        let course = prepare()?;
        self.progress.begin("training", self.position.step, total);
        prefetch(
            training_batches(&course, &self.config.train, plan, self.position.step),
            |mut batches| {
                let mut next_calibration = Instant::now() + CALIBRATION_INTERVAL;
                loop {
                    interrupt::deferred(|| {
                        self.run_to_calibration(&course, &mut batches, next_calibration)
                    })?;
                    if self.position.step == total {
                        return Ok(());
                    }
                    let started = Instant::now();
                    ranks::lead(|| self.calibrate(&course))?;
                    next_calibration =
                        Instant::now() + CALIBRATION_INTERVAL.max(20 * started.elapsed());
                }
            },
        )
    }

    /// Or to the end, or to a signal. One that reaches a rank at any moment of this stops them all at the same step.
    fn run_to_calibration<C: Course<Model = M>>(
        &mut self,
        course: &C,
        batches: &mut impl Iterator<Item = Result<Vec<Piece<C::Batch>>>>,
        due: Instant,
    ) -> Result<()> {
        loop {
            self.run_to_checkpoint(course, batches)?;
            if interrupt::is_pending_anywhere() {
                self.progress.note(&format!(
                    "saved at step {}; the same command resumes",
                    self.position.step
                ));
                return Ok(());
            }
            if self.position.step == self.plan.steps
                || ranks::any(Instant::now() > due) && self.best().is_some()
            {
                return Ok(());
            }
        }
    }

    fn calibrate(&mut self, course: &impl Course) -> Result<()> {
        let Some(calibration) = course.calibrate() else {
            return Ok(());
        };
        self.progress.note(&match calibration {
            Ok(scores) => format!(
                "epoch {}: {}",
                self.record_calibration(&scores)?.epoch,
                scores.summary
            ),
            Err(error) => format!("training goes on, but its calibration failed: {error:#}"),
        });
        Ok(())
    }

    fn best(&self) -> Option<&EpochMetrics> {
        self.position.best(self.config)
    }

    /// Trains until it is time to save, or a signal comes, and saves.
    fn run_to_checkpoint<C: Course<Model = M>>(
        &mut self,
        course: &C,
        batches: &mut impl Iterator<Item = Result<Vec<Piece<C::Batch>>>>,
    ) -> Result<()> {
        let (
            config,
            Plan {
                steps: total,
                steps_per_epoch,
                ..
            },
        ) = (&self.config.train, self.plan);
        let due = Instant::now() + Duration::from_secs_f64(config.checkpoint_seconds);
        let must_save = || interrupt::is_pending_anywhere() || ranks::any(Instant::now() > due);
        let (mut unread, mut last_read) = (Vec::new(), Instant::now());
        loop {
            if !self.awaits_validation() {
                let (step, pieces) = (
                    self.position.step,
                    batches.next().expect("each step has a batch")?,
                );
                let rate = self.position.learning_rate(config, step, total);
                unread.push(
                    self.learner
                        .step(step, rate, pieces, |network, piece, masks| {
                            course.loss(network, piece, masks)
                        })?,
                );
                self.position.step += 1;
                self.progress.advance(1);
                if !(self.ends_epoch_or_run()
                    || must_save()
                    || ranks::any(last_read.elapsed() > READ_INTERVAL))
                {
                    continue;
                }
                self.record_losses(std::mem::take(&mut unread))?;
                self.position.seconds += std::mem::replace(&mut last_read, Instant::now())
                    .elapsed()
                    .as_secs_f64();
            }
            if self.awaits_validation() {
                self.validate(course)?;
            }
            if [steps_per_epoch, total].contains(&self.position.step) || must_save() {
                break;
            }
        }
        ranks::lead(|| self.save())
    }

    fn ends_epoch_or_run(&self) -> bool {
        self.position.step.is_multiple_of(self.plan.steps_per_epoch)
            || self.position.step == self.plan.steps
    }

    fn awaits_validation(&self) -> bool {
        self.ends_epoch_or_run() && self.position.loss_count > 0
    }

    /// Adds the scores to the best epoch, whose weights they are of, and returns it.
    pub fn record_calibration(&mut self, validation: &Calibration) -> Result<EpochMetrics> {
        let best = self
            .best()
            .expect("weights are saved after a validation")
            .step;
        let epoch = self
            .position
            .history
            .iter_mut()
            .find(|epoch| epoch.step == best)
            .expect("it is in the history");
        (epoch.vrmse, epoch.spread_skill) = (validation.vrmse, validation.spread_skill);
        let epoch = *epoch;
        self.files.save_history(&self.position.history)?;
        Ok(epoch)
    }

    fn record_losses(&mut self, losses: Vec<Tensor<1>>) -> Result<()> {
        for loss in ranks::sum(to_host(Tensor::cat(losses, 0))?) {
            self.position.loss_sum += self.finite(loss.into())?;
            self.position.loss_count += 1;
        }
        let validation = self.position.history.last().map_or(String::new(), |last| {
            format!(
                ", validation {:.4} after epoch {}",
                last.validation_loss, last.epoch
            )
        });
        self.progress.status(&format!(
            "loss {:.4}{validation}",
            self.position.loss_sum / self.position.loss_count as f64
        ));
        Ok(())
    }

    fn finite(&self, loss: f64) -> Result<f64> {
        if loss.is_finite() {
            return Ok(loss);
        }
        let cause = format!("the loss became {loss} by step {}", self.position.step);
        ranks::lead(|| self.files.record_divergence(&cause))?;
        bail!(
            "{cause}. The last checkpoint is kept, and the run can resume with a lower train.learning_rate"
        )
    }

    /// Of the averaged weights. A signal leaves it for the restart, since Slurm waits only half a minute.
    fn validate(&mut self, course: &impl Course<Model = M>) -> Result<()> {
        let (loss, f_sc) =
            course.validate(&self.network.with_weights(self.learner.averaged_weights()))?;
        if interrupt::is_pending_anywhere() {
            return Ok(());
        }
        let (config, validation_loss) = (&self.config.train, self.finite(loss)?);
        let (
            position,
            Plan {
                steps,
                steps_per_epoch,
                ..
            },
        ) = (&mut self.position, self.plan);
        let train_loss = std::mem::take(&mut position.loss_sum)
            / std::mem::take(&mut position.loss_count) as f64;
        let metrics = EpochMetrics {
            epoch: position.step.div_ceil(steps_per_epoch),
            step: position.step,
            train_loss,
            validation_loss,
            learning_rate: position.learning_rate(config, position.step - 1, steps),
            seconds: position.seconds,
            vrmse: None,
            spread_skill: None,
            f_sc,
        };
        position.history.push(metrics);
        if ranks::is_leader()
            && position
                .best(self.config)
                .is_some_and(|best| best.step == metrics.step)
        {
            // The product is a copy, where a view would keep the whole state alive.
            self.unsaved_best = Some((self.learner.averaged_weights() * 1.0, metrics));
        }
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
            self.files
                .save_weights(self.network, &to_host(weights)?, &metrics)?;
        }
        self.files.save_history(&self.position.history)?;
        self.files.save_state(self.network, &state, &self.position)
    }
}

/// This rank's pieces, from step `first` to the last. A batch depends on the seed and its step alone.
fn training_batches<C: Course>(
    course: &C,
    config: &TrainConfig,
    plan: Plan,
    first: usize,
) -> impl Iterator<Item = Result<Vec<Piece<C::Batch>>>> {
    let (
        Plan {
            examples_per_epoch: examples,
            steps_per_epoch,
            steps,
            ..
        },
        seed,
    ) = (plan, Stream::new(config.seed));
    let (rank, ranks, mut order) = (ranks::rank(), ranks::count(), Vec::new());
    (first..steps).map(move |step| {
        if step == first || step.is_multiple_of(steps_per_epoch) {
            order = (0..plan.training_pairs).cycle().take(examples).collect();
            order.shuffle(
                &mut seed
                    .named("order")
                    .at((step / steps_per_epoch) as u64)
                    .rng(),
            );
        }
        let indices = order
            .chunks(config.batch)
            .nth(step % steps_per_epoch)
            .expect("an epoch has this many batches");
        let (batch, stream) = (indices.len(), seed.named("step").at(step as u64));
        let piece = |slots: std::ops::Range<usize>| {
            Ok(Piece {
                examples: course.batch(indices, slots.clone(), stream)?,
                slots,
                batch,
            })
        };
        cut(
            batch * rank / ranks..batch * (rank + 1) / ranks,
            config.piece(ranks),
        )
        .map(piece)
        .collect()
    })
}
