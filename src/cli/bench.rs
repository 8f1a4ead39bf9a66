use anyhow::Result;

use super::options::{ConfigArgs, DeviceArgs};
use crate::jobs::bench::bench;
use crate::progress::Progress;

/// Time a config's network pass and training step; no data is needed
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Skip the training step
    #[arg(long)]
    forward_only: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let timings = bench(&self.config.load()?.0, !self.forward_only, &self.device.open(progress)?)?;
        if self.json {
            return Ok(serde_json::to_string(&timings)?);
        }
        let mut lines = vec![format!("network pass, batch 1: {:.2} ms", 1e3 * timings.forward_s)];
        lines.extend(timings.stem_s.map(|seconds| format!("stem, once for an observation: {:.2} ms", 1e3 * seconds)));
        lines.extend(
            timings
                .train_step_s
                .map(|seconds| format!("training step, batch {}: {:.2} ms", timings.batch, 1e3 * seconds)),
        );
        lines.extend(timings.peak_bytes.map(|bytes| format!("peak memory: {:.2} GB", bytes as f64 / 1e9)));
        Ok(lines.join("\n"))
    }
}
