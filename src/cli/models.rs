//! `cosmoflow models`.

use anyhow::Result;

use crate::run::{RUNS, RunFolder, TrainingData, newest_first};

/// List the ready-made models, and the models that you have trained in runs/
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow models")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<String> {
        let mut lines = Vec::new();
        let own = newest_first();
        if !own.is_empty() {
            lines.push(format!(
                "Your own in {RUNS}/, newest first. `sample` takes one of these if it fits:"
            ));
        }
        for folder in own {
            match RunFolder::open(&folder) {
                Ok(run) => lines.extend(entry(&run)),
                Err(error) => lines.push(format!("  {error:#}")),
            }
        }

        lines.push("Ready-made. Each also takes a larger box of the same cells:".to_owned());
        for run in RunFolder::all_ready_made()? {
            lines.extend(entry(&run));
        }
        Ok(lines.join("\n"))
    }
}

/// Says what a model takes, and what it was trained on.
fn entry(run: &RunFolder) -> Vec<String> {
    let mut details = Vec::new();
    let takes = match &run.data {
        TrainingData::Boxes(pairs) => {
            let rules = &pairs.summary.rules;
            let setting = rules.setting();
            let ranges = pairs.summary.parameter_ranges();
            if let Some(ranges) = ranges.filter(|ranges| ranges.spectrum_varies()) {
                let [lowest, highest] = [ranges.lowest(), ranges.highest()];
                details.push(format!(
                    "for Omega_m from {:.2} to {:.2}, and sigma_8 from {:.2} to {:.2}",
                    lowest.omega_m, highest.omega_m, lowest.sigma_8, highest.sigma_8
                ));
            }
            let grid = rules.full_grid.unwrap_or(rules.grid);
            format!(
                "{grid}³ cells in {} Mpc/h, {}, z = {}: {}",
                rules.box_size.mpc_per_h() * (grid as f64 / rules.grid as f64),
                setting.scheme.name(),
                setting.redshift,
                setting.describe()
            )
        }
        TrainingData::Surveys(mocks) => format!(
            "a survey on {}³ cells in {}",
            mocks.frame.grid, mocks.frame.box_size
        ),
    };
    details.push(format!("trained on {}", run.origin()));
    details.extend(run.caveat());

    let mut lines = vec![format!(
        "  {:<22} {takes}",
        run.folder.display().to_string()
    )];
    lines.extend(
        details
            .iter()
            .map(|detail| format!("  {:<22} {detail}", "")),
    );
    lines
}
