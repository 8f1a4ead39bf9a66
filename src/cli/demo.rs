//! `cosmoflow demo`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;

use super::eval::score_table;
use super::options::DeviceArgs;
use crate::compute::Compute;
use crate::config::{self, Config};
use crate::cosmology::{Cosmology, Parameters, Suite};
use crate::gravity::Resolution;
use crate::grid::View;
use crate::io::atomic::Output;
use crate::jobs::eval::{Scope, Split, evaluate_pairs};
use crate::jobs::sample::{SampleJob, Targets};
use crate::jobs::{simulate::SimulationSet, train};
use crate::model::{Model, Options};
use crate::report::Report;
use crate::run::{RunFolder, report_path};
use crate::runtime::progress::Progress;
use crate::runtime::ranks::Part;
use crate::score::Metric;

/// This differs from `simulate`'s default, so that pairs which are made to try the model on are not
/// its training set.
const SEED: u64 = 127_000;

/// Try cosmoflow: simulate universes, train a small model, and test it on universes that it has not
/// seen
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow demo")]
pub struct Args {
    /// The folder for the model and its report [default: runs/demo, or runs/demo64 at 64³]
    #[arg(
        long,
        default_value = "runs/demo",
        default_value_if("grid", "64", "runs/demo64"),
        hide_default_value = true
    )]
    out: PathBuf,
    /// Cells along a side of the grid
    #[arg(long, default_value = "32", value_parser = ["32", "64"])]
    grid: String,
    /// The number of universes to simulate [default: 48 at 32³, and 32 at 64³]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(3..=10_000))]
    count: Option<usize>,
    /// Change one key of the config, as in --set train.epochs=5. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let preset = format!("configs/demo{}", self.grid);
        let (mut config, _) = config::load(Path::new(&preset), &self.set)?;
        config.data.path = std::path::absolute(self.out.join("data"))?;
        RunFolder::check_usable(&self.out)?;
        let compute = self.device.open(progress)?;
        let samples = self.out.join("samples.h5");
        ensure!(
            !samples.exists() || RunFolder::exists(&self.out),
            "{}: the demo would replace this file; choose another --out",
            samples.display()
        );

        let default_count = if self.grid == "32" { 48 } else { 32 };
        simulate(
            &config,
            self.count.unwrap_or(default_count),
            &compute,
            progress,
        )?;
        let run = train::train(config, &self.out, &compute, progress)?.run;
        let model = Model::new(run, Options::default(), &compute)?;
        sample_first_test_pair(&model, &samples, progress)?;

        let scope = Scope {
            split: Split::Test,
            pairs: None,
            evolved: 1,
            grid: None,
        };
        let evaluation = evaluate_pairs(&model, scope, progress)?;
        let report = report_path(&self.out);
        Report::of_evaluation(&evaluation, Some(model.run()))?.write(&report)?;
        let table = score_table(&evaluation, &Metric::ALL);
        Ok(format!(
            "{table}\n\nsamples: {}\nOpen {} to see the reconstruction.",
            samples.display(),
            report.display()
        ))
    }
}

fn simulate(
    config: &Config,
    count: usize,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<()> {
    let data = &config.data;
    let universes = SimulationSet {
        first: 0,
        cosmologies: vec![Cosmology::FIDUCIAL; count],
        spectrum: None,
        resolution: Resolution::new(data.grid, None, None, data.box_size)?,
        view: View {
            effects: data.effects(),
            ..View::usual(0.0)
        },
        suite: Suite::Fiducial.name(),
        seed: SEED,
        white_noise: None,
        quijote: None,
        haloes: None,
    };
    universes.write(&data.path, false, Part::WHOLE, compute, progress)?;
    Ok(())
}

fn sample_first_test_pair(model: &Model, path: &Path, progress: &dyn Progress) -> Result<()> {
    let job = SampleJob {
        model,
        box_size: None,
        cosmology: Parameters::default(),
        skips_check: true,
        keep: None,
        grid: None,
        part: Part::WHOLE,
        progress,
    };
    let observation = &model.run().pairs()?.splits.test[0].observation;
    job.run(&Targets::file(observation, Output::new(path, true))?)?;
    Ok(())
}
