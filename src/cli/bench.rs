use anyhow::{Context, Result};

use super::options::{ConfigArgs, DeviceArgs, count_up_to};
use crate::jobs::bench::{ConvTimings, Forecast, Rehearsal, Timings, bench, time_convolutions};
use crate::jobs::train::Plan;
use crate::kernels::Ceilings;
use crate::runtime::progress::Progress;

/// Time a config's network, and estimate the time and memory of training and sampling; no data is needed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow bench --config lh128.toml --pairs 2000")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The size of the data set to estimate for; the default is that of Quijote's Latin hypercube
    #[arg(long, default_value_t = 2000, value_parser = count_up_to(10_000_000))]
    pairs: usize,
    /// Skip the estimates
    #[arg(long)]
    no_forecast: bool,
    /// Skip the training step and the estimates
    #[arg(long)]
    forward_only: bool,
    /// Also time each convolution pass, and the CPU's peak rate and memory bandwidth
    #[arg(long)]
    kernels: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let ((config, _), compute) = (self.config.load()?, self.device.open(progress)?);
        let forecasts = !self.forward_only && !self.no_forecast && config.survey.is_none();
        let splits = forecasts
            .then(|| config.data.split_sizes(self.pairs).context("--pairs"))
            .transpose()?;
        let rehearsal = forecasts
            .then(|| Rehearsal::run(&config, &compute))
            .transpose()?;
        let mut timings = bench(&config, !self.forward_only, &compute)?;
        timings.forecast = rehearsal
            .zip(splits)
            .map(|(rehearsal, [training, validation])| {
                rehearsal.forecast(
                    &config,
                    &timings,
                    self.pairs,
                    Plan::new(&config, training, validation),
                    compute.is_gpu,
                )
            });
        if self.kernels {
            timings.convolutions = time_convolutions(&config, &compute)?;
            timings.ceilings = (!compute.is_gpu).then(Ceilings::measure);
        }
        Ok(if self.json {
            serde_json::to_string(&timings)?
        } else {
            describe(&timings)
        })
    }
}

fn describe(timings: &Timings) -> String {
    let mut lines = vec![format!(
        "network pass, batch 1: {}",
        time(timings.forward_s)
    )];
    lines.extend(
        timings
            .replay_s
            .map(|seconds| format!("the same as a graph: {}", time(seconds))),
    );
    lines.extend(
        timings
            .stem_s
            .map(|seconds| format!("stem, once for an observation: {}", time(seconds))),
    );
    lines.extend(
        timings
            .train_step_s
            .map(|seconds| format!("training step, batch {}: {}", timings.batch, time(seconds))),
    );
    lines.push(format!("peak memory: {}", memory(timings.peak_bytes)));
    for &ConvTimings {
        batch,
        side,
        channels,
        forward_s,
        input_gradient_s,
        weight_gradient_s,
    } in &timings.convolutions
    {
        let [forward, input, weight] = [forward_s, input_gradient_s, weight_gradient_s].map(time);
        lines.push(format!(
            "convolution, {batch} × {side}³ × {channels}: {forward} forward, {input} input gradient, {weight} weight gradient"
        ));
    }
    if let Some(Ceilings {
        flops_per_s,
        bytes_per_s,
    }) = timings.ceilings
    {
        lines.push(format!(
            "ceilings: {:.0} GFLOP/s in f32, {:.1} GB/s",
            flops_per_s / 1e9,
            bytes_per_s / 1e9
        ));
    }
    if let Some(forecast @ Forecast { pairs, steps, .. }) = &timings.forecast {
        let [train, first, further] = [
            forecast.train_s,
            forecast.first_sample_s,
            forecast.further_sample_s,
        ]
        .map(time);
        let [train_memory, sample_memory] =
            [forecast.train_bytes, forecast.sample_bytes].map(memory);
        lines.push(format!(
            "estimate for train, {steps} steps from {pairs} pairs: {train}, {train_memory}"
        ));
        lines.push(format!(
            "estimate for sample: {first} for the first, {further} for each further one, {sample_memory}"
        ));
    }
    lines.join("\n")
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.2} ms", 1e3 * seconds),
        ..120.0 => format!("{seconds:.2} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn memory(bytes: Option<u64>) -> String {
    bytes.map_or_else(
        || "memory unknown".into(),
        |bytes| format!("{:.2} GB", bytes as f64 / 1e9),
    )
}
