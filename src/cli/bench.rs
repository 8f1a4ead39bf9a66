//! `cosmoflow bench`.

use anyhow::{Context, Result};

use super::options::{ConfigArgs, DeviceArgs, count_up_to};
use crate::jobs::bench::{
    ConvTimings, Forecast, Rehearsal, StepActivity, Timings, bench, time_convolutions,
};
use crate::kernels::Ceilings;
use crate::run::plan;
use crate::runtime::progress::Progress;

/// Time a config's network, and estimate the time and memory of training and sampling. Needs no
/// data
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow bench --config lh128.toml --pairs 2000")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The number of training pairs to estimate for; Quijote's Latin hypercube has 2000
    #[arg(long, default_value_t = 2000, value_parser = count_up_to(10_000_000))]
    pairs: usize,
    /// Time the network, but skip the estimates for training and sampling
    #[arg(long)]
    no_forecast: bool,
    /// Time only the network's forward pass, and skip the estimates
    #[arg(long)]
    forward_only: bool,
    /// Also time each convolution pass, and the CPU's peak rate and memory bandwidth
    #[arg(long)]
    kernels: bool,
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let (config, _) = self.config.load()?;
        let compute = self.device.open(progress)?;

        let mut rehearsal = None;
        if !self.forward_only && !self.no_forecast && config.survey.is_none() {
            let [training, validation] = config.data.split_sizes(self.pairs).context("--pairs")?;
            let plan = plan(&config, training, validation);
            rehearsal = Some(Rehearsal::run(&config, self.pairs, plan, &compute)?);
        }
        let mut timings = bench(&config, !self.forward_only, &compute)?;
        timings.forecast = rehearsal.map(|rehearsal| rehearsal.forecast(&timings));
        if self.kernels {
            timings.convolutions = time_convolutions(&config, &compute)?;
            timings.ceilings = (!compute.is_gpu).then(Ceilings::measure);
        }

        if self.json {
            Ok(serde_json::to_string(&timings)?)
        } else {
            Ok(describe(&timings))
        }
    }
}

fn describe(timings: &Timings) -> String {
    let mut lines = vec![format!(
        "network pass, batch 1: {}",
        time(timings.forward_s)
    )];
    if let Some(seconds) = timings.replay_s {
        lines.push(format!("the same as a graph: {}", time(seconds)));
    }
    if let Some(seconds) = timings.stem_s {
        lines.push(format!("stem, once for an observation: {}", time(seconds)));
    }
    for &seconds in &timings.corrector_step_s {
        lines.push(format!("a corrector's training step: {}", time(seconds)));
    }
    if let Some(seconds) = timings.train_step_s {
        lines.push(format!(
            "training step, batch {}: {}",
            timings.batch,
            time(seconds)
        ));
    }
    if let Some(activity) = timings.train_step_activity {
        lines.push(describe_activity(activity));
    }
    lines.push(format!("peak memory: {}", memory(timings.peak_bytes)));

    lines.extend(timings.convolutions.iter().map(describe_convolution));
    if let Some(ceilings) = &timings.ceilings {
        lines.push(format!(
            "ceilings: {:.0} GFLOP/s in f32, {:.1} GB/s",
            ceilings.flops_per_s / 1e9,
            ceilings.bytes_per_s / 1e9
        ));
    }
    if let Some(forecast) = &timings.forecast {
        lines.push(describe_forecast(forecast));
    }
    lines.join("\n")
}

fn describe_activity(activity: StepActivity) -> String {
    let mut work = format!("{} launches", activity.steady.launches);
    if activity.is_graph {
        work += &format!(" and a graph, in place of {}", activity.direct_launches);
    }
    format!(
        "that step takes {work}; it uploads {} bytes and downloads {}",
        activity.steady.uploaded, activity.steady.downloaded
    )
}

fn describe_convolution(timings: &ConvTimings) -> String {
    format!(
        "convolution, {} × {}³ × {}: {} forward, {} input gradient, {} weight gradient",
        timings.batch,
        timings.side,
        timings.channels,
        time(timings.forward_s),
        time(timings.input_gradient_s),
        time(timings.weight_gradient_s)
    )
}

fn describe_forecast(forecast: &Forecast) -> String {
    let training = format!(
        "estimate for train, {} steps from {} pairs: {}, {}",
        forecast.steps,
        forecast.pairs,
        time(forecast.train_s),
        memory(forecast.train_bytes)
    );
    let sampling = format!(
        "estimate for sample: {} for the first, {} for each further one, {}",
        time(forecast.first_sample_s),
        time(forecast.further_sample_s),
        memory(forecast.sample_bytes)
    );
    format!("{training}\n{sampling}")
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
    match bytes {
        Some(bytes) => format!("{:.2} GB", bytes as f64 / 1e9),
        None => "memory unknown".into(),
    }
}
