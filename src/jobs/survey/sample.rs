//! Writes a model's reconstruction of one survey.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::model::{Reconstruction, SurveyModel};
use crate::datasets::survey::{SurveyFile, write_observed};
use crate::infer::survey::Inputs;
use crate::io::atomic::Output;
use crate::io::journal::Journal;
use crate::io::{Attribute, PROGRAM};
use crate::jobs::draws::{Draws, Wanted};
use crate::observe::survey::Observed;
use crate::runtime::progress::Progress;
use crate::runtime::ranks::Part;

impl SurveyModel<'_> {
    /// Goes on from what a killed job of the same kind had drawn. Returns None if other parts have yet to finish.
    pub fn write(
        &self,
        file: &SurveyFile,
        output: Output,
        part: Part,
        progress: &dyn Progress,
    ) -> Result<Option<PathBuf>> {
        let (observed, count, grid) = (file.observed()?, self.sampling.samples, file.frame.grid);
        // Such a network is not shown the mask.
        let is_blind =
            self.run.config.pix2pix().is_some() && self.run.survey().inputs == Inputs::Galaxies;
        self.run
            .mocks
            .check(&observed, self.run.config.train.augment && !is_blind)
            .with_context(|| file.path.display().to_string())?;
        // A sample is all its fields, end to end.
        let length = self.run.survey().components() * file.frame.cells();
        let draw = |Wanted { numbers, share }, journal: &mut Journal| {
            progress.begin("reconstructing", share - numbers.len(), share + 1);
            self.reconstruct(
                &observed,
                self.stream(),
                |Reconstruction { mean, draw, .. }| {
                    progress.advance(1);
                    for number in numbers {
                        journal.write(
                            number,
                            &Vec::from_iter(draw(number)?.0.into_values()).concat(),
                        )?;
                        progress.advance(1);
                    }
                    Ok(mean)
                },
            )
        };
        let draws = Draws {
            output,
            key: self.key(&observed)?,
            length,
            count,
            part,
            progress,
        };
        draws.complete(draw, |mean, journal, ensemble| {
            let std: Vec<f32> = ensemble.variance().map(f32::sqrt).collect();
            write_observed(output, &observed, &self.settings(file)?, |file| {
                let mut start = 0;
                for (quantity, mean) in &mean.0 {
                    let (name, shape, own) = (
                        quantity.name(),
                        quantity.shape(grid),
                        start..start + mean.len(),
                    );
                    file.array(&format!("{name}/mean"), &shape, mean)?;
                    if count > 1 {
                        file.array(&format!("{name}/std"), &shape, &std[own.clone()])?;
                    }
                    if count > 0 {
                        file.stack(&format!("{name}/samples"), count, &shape, |number| {
                            Ok(journal.read(number)?[own.clone()].to_vec())
                        })?;
                    }
                    start = own.end;
                }
                Ok(())
            })
        })
    }

    /// Stands for all that a sample depends on, but its number.
    fn key(&self, observed: &Observed) -> Result<u64> {
        let grids = [&observed.counts, &observed.expected, &observed.mask]
            .map(|cube| crc32fast::hash(bytemuck::cast_slice(cube)));
        let choices = (
            PROGRAM,
            self.run.model_checksum()?,
            self.sampling.solver,
            self.sampling.steps,
            self.seed,
            self.compute.precision,
        );
        let [choices, survey] = [
            serde_json::to_vec(&choices)?,
            serde_json::to_vec(&(grids, observed.survey.frame))?,
        ]
        .map(|text| crc32fast::hash(&text));
        Ok(u64::from(choices) << 32 | u64::from(survey))
    }

    fn settings(&self, file: &SurveyFile) -> Result<Vec<(&'static str, Attribute)>> {
        let mut settings = vec![
            (
                "origin",
                Attribute::text(format!("a model trained on {}", self.run.mocks.origin)),
            ),
            (
                "model",
                Attribute::text(std::path::absolute(&self.run.folder)?.display()),
            ),
            (
                "config",
                Attribute::Text(toml::to_string(&self.run.config)?),
            ),
            ("observation", Attribute::text(file.path.display())),
            (
                "smoothing",
                Attribute::Count(self.run.survey().smoothing as u64),
            ),
            ("precision", Attribute::text(self.compute.precision.name())),
        ];
        if self.sampling.samples > 0 {
            settings.push(("solver", Attribute::text(self.sampling.solver.name())));
            settings.extend(
                [("steps", self.sampling.steps as u64), ("seed", self.seed)]
                    .map(|(name, count)| (name, Attribute::Count(count))),
            );
        }
        Ok(settings)
    }
}
