//! The training loop.

mod learner;
mod position;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use burn::tensor::Tensor;
pub use learner::Learner;
use position::Position;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::compute::{Compute, to_host};
use crate::config::{Config, TrainConfig};
use crate::data::{DataSummary, Loader, Splits};
use crate::flow::Batch;
use crate::nn::{DropoutMasks, Network};
use crate::prefetch::prefetch;
use crate::progress::Progress;
use crate::random::Stream;
use crate::report::Report;
use crate::run::{EpochMetrics, Run};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(120);
/// Reading a loss makes the host wait for the GPU, so losses are read in groups.
const READ_INTERVAL: Duration = Duration::from_millis(500);
const MIN_VALIDATION_DRAWS: usize = 8;

/// Trains in `folder`, or carries on from its checkpoint. Returns the run and its best epoch.
pub fn train(
    mut config: Config,
    folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<(Run, EpochMetrics)> {
    Run::check_usable(folder)?;
    let splits = Splits::find(&config.data, progress)?;
    let data = DataSummary::measure(&config.data, &splits, progress)?;
    config.data.box_size = data.rules.box_size;
    let run = Run { folder: folder.to_owned(), config, data, splits };
    let _lock = Run::lock(folder)?;
    let network = run.network();
    let (state, position) = if Run::exists(folder) {
        check_resumable(&run)?;
        run.load_state(&network)?
    } else {
        (Learner::starting_state(&network.starting_weights()?), Position::default())
    };
    run.save_settings()?;

    let Splits { train, validation, test } = &run.splits;
    progress.note(&format!(
        "data: {}; {} pairs to train, {} to validate, {} to test",
        run.data.origin,
        train.len(),
        validation.len(),
        test.len()
    ));
    progress.note(&format!(
        "model: {:.2} M parameters, in {}",
        network.parameter_count() as f64 / 1e6,
        folder.display()
    ));
    let learner = Learner::new(&network, &run.config, state, compute);
    let mut session = Session { run: &run, network: &network, learner, position, unsaved_best: None, progress };
    session.run(compute)?;
    let best = *session.position.best().expect("training ends with a validation");
    drop(session);
    Ok((run, best))
}

/// Only the length of training, where the data lies, the memory budget and the sampling defaults may change on a restart.
fn check_resumable(run: &Run) -> Result<()> {
    let (mut stored, folder) = (Run::open(&run.folder)?, run.folder.display());
    let Config { data, train, sample, .. } = &run.config;
    (stored.config.train.epochs, stored.config.train.max_steps) = (train.epochs, train.max_steps);
    (stored.config.data.memory_gb, stored.config.sample) = (data.memory_gb, *sample);
    (stored.config.data.path, stored.config.data.cache) = (data.path.clone(), data.cache.clone());
    let (before, now) = (toml::to_string(&stored.config)?, toml::to_string(&run.config)?);
    let (was, is) = before.lines().zip(now.lines()).find(|(was, is)| was != is).unwrap_or_default();
    ensure!(
        stored.config == run.config,
        "{folder}: this run was trained with `{was}`, not `{is}`; train into another folder with --out"
    );
    ensure!(
        stored.data.checksums == run.data.checksums,
        "{folder}: the data has changed since this run began; train into another folder with --out"
    );
    Ok(())
}

struct Session<'a> {
    run: &'a Run,
    network: &'a Network,
    learner: Learner<'a>,
    position: Position,
    unsaved_best: Option<(Tensor<1>, EpochMetrics)>,
    progress: &'a dyn Progress,
}

impl Session<'_> {
    fn run(&mut self, compute: &Compute) -> Result<()> {
        let Run { config: Config { train: config, data: data_config, .. }, data, splits, .. } = self.run;
        // The two splits share the memory budget in proportion to their sizes.
        let gb_per_pair = data_config.memory_gb / (splits.train.len() + splits.validation.len()) as f64;
        let [training, validation] =
            [&splits.train, &splits.validation].map(|pairs| Loader::new(pairs, data, gb_per_pair * pairs.len() as f64));
        let steps_per_epoch = splits.train.len().div_ceil(config.batch);
        let total = (config.epochs * steps_per_epoch).min(config.max_steps.unwrap_or(usize::MAX));
        match self.position.step {
            0 => {}
            step if step < total => self.progress.note(&format!("resuming at step {step}")),
            step if self.position.loss_count == 0 => {
                self.progress.note(&format!(
                    "this run has already taken its {step} steps; raise train.epochs or train.max_steps to go on"
                ));
                return Ok(());
            }
            step => anyhow::bail!(
                "{}: this run is already at step {step}, past the {total} asked for",
                self.run.folder.display()
            ),
        }

        self.progress.begin("training", self.position.step, total);
        let batches = (self.position.step..total)
            .map(|step| training_batch(&training, config, step).map(|batch| batch.staged(compute)));
        prefetch(batches, |batches| {
            let (mut unread, mut last_read, mut last_save) = (Vec::new(), Instant::now(), Instant::now());
            for batch in batches {
                let learning_rate = self.position.learning_rate(config, total);
                unread.push(self.learner.step(self.position.step, batch?, learning_rate));
                self.position.step += 1;
                self.progress.advance(1);

                let (ends_epoch, is_last) =
                    (self.position.step.is_multiple_of(steps_per_epoch), self.position.step == total);
                if !(ends_epoch || is_last || last_read.elapsed() > READ_INTERVAL) {
                    continue;
                }
                self.record_losses(std::mem::take(&mut unread))?;
                self.position.seconds += std::mem::replace(&mut last_read, Instant::now()).elapsed().as_secs_f64();
                if ends_epoch || is_last {
                    let loss =
                        self.validate(&validation, self.position.step.div_ceil(steps_per_epoch), learning_rate)?;
                    if ends_epoch {
                        self.position.plateau.observe(loss, config.patience);
                    }
                }
                let is_first_epoch = self.position.step == steps_per_epoch;
                if is_last || is_first_epoch || last_save.elapsed() > CHECKPOINT_INTERVAL {
                    self.save()?;
                    last_save = Instant::now();
                }
            }
            anyhow::Ok(())
        })?;
        Report::of_training(self.run)?.write(&self.run.report_path())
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
        ensure!(
            loss.is_finite(),
            "the loss became {loss} by step {}; the last checkpoint is kept. Try a lower train.learning_rate, with a new --out",
            self.position.step
        );
        Ok(loss)
    }

    /// The averaged weights' loss, with the same noise and evenly spread times at every epoch.
    fn validate(&mut self, loader: &Loader, epoch: usize, learning_rate: f64) -> Result<f64> {
        let config = &self.run.config.train;
        let draws: Vec<usize> = (0..MIN_VALIDATION_DRAWS.next_multiple_of(loader.pair_count())).collect();
        let batches = draws.chunks(config.batch).map(|chunk| {
            let pairs: Vec<usize> = chunk.iter().map(|draw| draw % loader.pair_count()).collect();
            let times = chunk.iter().map(|&draw| (draw as f32 + 0.5) / draws.len() as f32).collect();
            loader.batch(&pairs, times, false, Stream::new(config.seed).named("validation").at(chunk[0] as u64))
        });
        let network = self.network.with_weights(self.learner.averaged_weights());
        let weighted = |batch: Batch| {
            let share = batch.times.len() as f64 / draws.len() as f64;
            self.learner.objective.loss(&network, batch, &mut DropoutMasks::none()) * share
        };
        let losses = prefetch(batches, |batches| batches.map(|batch| batch.map(weighted)).collect::<Result<_>>())?;
        let validation_loss = self.finite(to_host(Tensor::cat(losses, 0))?.into_iter().map(f64::from).sum())?;

        let position = &mut self.position;
        let train_loss = std::mem::take(&mut position.loss_sum) / std::mem::take(&mut position.loss_count) as f64;
        let metrics = EpochMetrics {
            epoch,
            step: position.step,
            train_loss,
            validation_loss,
            learning_rate,
            seconds: position.seconds,
        };
        if position.best().is_none_or(|best| validation_loss < best.validation_loss) {
            // The product is a copy, where a view would keep the whole state alive.
            self.unsaved_best = Some((self.learner.averaged_weights() * 1.0, metrics));
        }
        position.history.push(metrics);
        Ok(validation_loss)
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

fn training_batch(loader: &Loader, config: &TrainConfig, step: usize) -> Result<Batch> {
    let (seed, steps_per_epoch) = (Stream::new(config.seed), loader.pair_count().div_ceil(config.batch));
    let mut order: Vec<usize> = (0..loader.pair_count()).collect();
    order.shuffle(&mut seed.named("order").at((step / steps_per_epoch) as u64).rng());
    let indices = order.chunks(config.batch).nth(step % steps_per_epoch).expect("an epoch has this many batches");
    // Each time is uniform, and together they cover [0, 1) evenly, which steadies the gradient.
    let stream = seed.named("step").at(step as u64);
    let offset: f32 = stream.rng().random();
    let times = (0..indices.len()).map(|slot| (offset + slot as f32 / indices.len() as f32).fract()).collect();
    loader.batch(indices, times, config.augment, stream)
}
