//! What follows the fit: saving it, training the network if there is one, and scoring the model.

use anyhow::{Result, ensure};
use burn::module::Module;

use super::claim::agree_on_folder;
use super::{Job, ValidationScores, boxes, spread, surveys};
use crate::infer::stages::Estimates;
use crate::io::PROGRAM;
use crate::nn::Network;
use crate::run::{Checkpoints, Fit, report_path};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Silent;
use crate::runtime::ranks;
use crate::train::{Calibration, Checkpoint, EpochMetrics, Task, Trainer};

/// The epoch whose weights were kept, if there is a network, and the model's scores.
type Outcome = (Option<EpochMetrics>, ValidationScores);

impl Job<'_> {
    /// Takes the fit, with any `estimates` that it kept for the examples.
    pub(super) fn complete(self, fit: Fit, estimates: Estimates) -> Result<Outcome> {
        let config = &self.run.config;
        if !self.is_resumed {
            // A flow that was trained after another fit is of no use after this one.
            ranks::lead(|| self.run.checkpoints().discard())?;
        }
        if !self.run.uses_network() {
            drop(estimates);
            ranks::lead(|| self.save_settings_and_fit(&fit, true))?;
            let validation = self.score_alone()?;
            self.report(&validation, self.is_resumed)?;
            return Ok((None, validation));
        }

        if let Some((baseline, shape)) = config.pix2pix() {
            let network = config.pix2pix_network(shape);
            return self.train(&network, fit, |fit| {
                surveys::pix2pix_task(self, baseline, fit)
            });
        }
        self.train(&config.network(), fit, |fit| match fit {
            Fit::Boxes(encoding) => boxes::flow_task(self, encoding, estimates),
            Fit::Surveys(prior) => surveys::flow_task(self, prior),
        })
    }

    /// The task, with its examples, is prepared only if there are steps left to take.
    fn train<T: Task>(
        self,
        network: &Network<T::Model>,
        fit: Fit,
        prepare: impl FnOnce(Fit) -> Result<T>,
    ) -> Result<Outcome> {
        let files = self.run.checkpoints();
        let mut checkpoint = files.latest(network)?;
        if let Some(head_start) = self.head_start.filter(|_| checkpoint.position.step == 0) {
            checkpoint = Checkpoint::of_weights(&head_start.flow_weights(network)?);
        }
        let earlier_program = checkpoint.position.program.replace(PROGRAM.to_owned());
        let mut trainer = self.open_trainer(network, checkpoint, &files)?;
        if trainer.is_ahead() {
            self.progress.note(
                "this config is shorter than the run so far, so the run's stored settings stay as \
                 they are",
            );
        }
        ranks::lead(|| self.save_settings_and_fit(&fit, !trainer.is_ahead()))?;

        let step = trainer.steps_taken();
        let was_finished = step > 0 && trainer.is_finished();
        if was_finished {
            self.progress.note(&format!(
                "this run has already taken its {step} steps; raise train.epochs or \
                 train.max_steps to go on"
            ));
        } else {
            if step > 0 {
                self.progress.note(&format!("resuming at step {step}"));
            }
            let task = prepare(self.as_stored(fit)?)?;
            if trainer.best().is_some() && earlier_program.as_deref() != Some(PROGRAM) {
                self.progress.note(
                    "another release began this run, so its best weights are validated again",
                );
                trainer.revalidate(&task, &files.trained(network, self.compute)?)?;
            }
            let calibrate = || self.calibrate();
            let draws_samples = self.run.config.pix2pix().is_none();
            trainer.run(&task, draws_samples.then_some(&calibrate))?;
        }

        if self.run.is_survey() && !self.run.config.is_pix2pix() {
            ranks::dismiss();
            spread::match_spread(self, trainer.steps_taken())?;
        }
        let validation = self.score_alone()?;
        let best = trainer.record_calibration(&validation.calibration())?;
        self.report(&validation, was_finished)?;
        Ok((Some(best), validation))
    }

    fn open_trainer<'t, M: Module + Sync>(
        &'t self,
        network: &'t Network<M>,
        checkpoint: Checkpoint,
        files: &'t Checkpoints,
    ) -> Result<Trainer<'t, M>> {
        let Self {
            run,
            plan,
            compute,
            progress,
            ..
        } = *self;
        let config = &run.config.train;
        let folder = run.folder.display();
        let step = checkpoint.position.step;
        let earlier_precision = checkpoint.position.precision;
        agree_on_folder(&step)?;

        if ranks::count() > config.batch {
            progress.note(&format!(
                "warning: train.batch is {}, which leaves some of the {} ranks idle",
                config.batch,
                ranks::count()
            ));
        }
        let millions = network.parameter_count() as f64 / 1e6;
        progress.note(&format!("model: {millions:.2} M parameters, in {folder}"));

        let mut trainer = Trainer::new(network, config, plan, checkpoint, files, compute, progress);
        trainer.keeps_by_f_sc = run.survey().is_ok_and(|survey| survey.keeps_by_f_sc());
        trainer.may_replay = self.room.has_room_for_graph;
        ensure!(
            !trainer.is_ahead() || trainer.best().is_some(),
            "{folder}: this run is already at step {step}, past the {} asked for",
            plan.steps
        );
        if let Some(earlier) = earlier_precision
            && earlier != compute.precision
        {
            progress.note(&format!(
                "warning: this run was trained in {name} so far; pass {} {name} to keep that \
                 precision",
                Choice::Precision,
                name = earlier.name()
            ));
        }
        Ok(trainer)
    }

    /// The fit goes last, as its file marks the folder as one to resume.
    fn save_settings_and_fit(self, fit: &Fit, saves_settings: bool) -> Result<()> {
        if saves_settings {
            self.run.save_settings()?;
        }
        if !self.is_resumed {
            self.run.save_fit(fit)?;
        }
        Ok(())
    }

    /// Reads a new fit back, so that training uses the very numbers that a restart would. Only the
    /// leader does, since over NFS another node may not see the new file yet.
    fn as_stored(self, fit: Fit) -> Result<Fit> {
        if ranks::is_leader() && !self.is_resumed {
            self.run.fit(self.compute.precision)
        } else {
            Ok(fit)
        }
    }

    fn calibrate(self) -> Result<Calibration> {
        Ok(ValidationScores::measure(self.run, self.compute, &Silent)?.calibration())
    }

    /// Ends the other ranks, and scores the finished model.
    fn score_alone(self) -> Result<ValidationScores> {
        ranks::dismiss();
        ValidationScores::measure(self.run, self.compute, self.progress)
    }

    /// The report of a run that was finished already may be `eval`'s by now, and then it stays.
    fn report(self, validation: &ValidationScores, was_finished: bool) -> Result<()> {
        if was_finished && report_path(&self.run.folder).exists() {
            return Ok(());
        }
        validation.write_report(self.run)
    }
}
