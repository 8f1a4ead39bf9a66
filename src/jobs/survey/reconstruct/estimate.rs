//! What the rest of a reconstruction will take, scaled up from a brief measurement.
//!
//! The mocks are scaled from one small simulation, and the network from passes over a small box.
//! The Wiener filter, the scores and the maps are counted in Fourier transforms of the survey's
//! grid, whose numbers were fitted to the times of whole runs.

use std::fmt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use burn::tensor::Device;

use super::sizes::SCORED_SAMPLES;
use crate::compute::Compute;
use crate::config::Config;
use crate::gravity::{Forces, Resolution, Simulation};
use crate::grid::{BoxSize, Lattice};
use crate::haloes::FriendsOfFriends;
use crate::infer::wiener::HeldMocks;
use crate::jobs::bench::bench;
use crate::jobs::train::example_bytes;
use crate::kernels::transfer::is_host;
use crate::model::footprint::check_training;
use crate::observe::survey::Survey;
use crate::run;
use crate::runtime::choice::Choice;
use crate::runtime::memory::Limit;
use crate::runtime::random::Stream;
use crate::runtime::scratch_file::free_bytes;
use crate::train::{Plan, SURVEY_VALIDATION_DRAWS, SurveyExamples};

/// The particles along a side of the timed simulation.
const TIMED_PARTICLES: usize = 48;
/// The fastest of so many transforms counts.
const TIMED_TRANSFORMS: usize = 3;
/// Matching the fingers of God takes up to as long as this many mocks.
const TRIAL_MOCKS: usize = 3;
// The work of each of these, in transforms to modes and back.
const TRANSFORMS_TO_FIT_A_MOCK: f64 = 150.0;
const TRANSFORMS_IN_WIENER_SOLVE: f64 = 200.0;
/// A refinement takes a solve beside these, and so many make a sample settle.
const TRANSFORMS_IN_REFINEMENT: f64 = 150.0;
const TRANSFORMS_IN_SETTLING: f64 = 120.0;
const TRANSFORMS_TO_SCORE_A_FIELD: f64 = 100.0;
const TRANSFORMS_IN_REPORT: f64 = 500.0;
/// A mock's light cone and its galaxies take this many, for each particle that a cell has.
const TRANSFORMS_IN_LIGHT_CONE: f64 = 75.0;
/// Matching the spread takes about as long as settling each of its mocks this many times.
const SETTLINGS_IN_MATCHING: f64 = 4.0;
/// Each scored mock has this many estimates beside its samples.
const ESTIMATES_BESIDE_SAMPLES: usize = 4;
/// Training ends by scoring this many samples of one mock.
const VALIDATION_SAMPLES: usize = 2;

/// Each of our files of a survey holds about this many cubes of its galaxies, and its footprint.
const OBSERVED_CUBES: f64 = 4.0;
const FOOTPRINT_BYTES: f64 = 3.2e6;
const WEB_CUBES: f64 = 4.25;
const BYTES_PER_MOCK_GALAXY: f64 = 24.0;
/// The model's files and the reports take about this much.
const OTHER_BYTES: f64 = 3e7;
/// The program, the footprint and the maps take about this much memory on any grid.
const BASE_MEMORY: f64 = 1.5e8;
const BYTES_PER_GB: f64 = 1e9;

/// The work that is left.
pub(super) struct Work<'a> {
    pub survey: &'a Survey,
    pub config: &'a Config,
    pub simulation: Resolution,
    /// The mocks in all, and those that are still to be made.
    pub mocks: usize,
    pub missing_mocks: usize,
    pub trains: bool,
    pub samples: bool,
}

/// The times of the steps, in seconds.
pub(super) struct Times {
    mocks: f64,
    training: f64,
    sampling: f64,
    scores_and_report: f64,
}

/// The times of the network's work on the survey's whole grid, in seconds.
#[derive(Default)]
struct NetworkTimes {
    pass: f64,
    stem: f64,
    training_step: f64,
}

impl Work<'_> {
    /// Refuses work that `folder`'s disk has no room for, and describes what it needs.
    pub fn check_room(&self, folder: &Path, compute: &Compute) -> Result<String> {
        let disk = self.disk_bytes();
        let folder = std::path::absolute(folder)?;
        let existing = folder.ancestors().find(|own| own.exists());
        let free = free_bytes(existing.unwrap_or(&folder))?;
        ensure!(
            disk <= free,
            "{}: this needs about {:.2} GB of disk, and {:.2} GB are free; lower {}, {} or {}, or \
             choose another {}",
            folder.display(),
            disk / BYTES_PER_GB,
            free / BYTES_PER_GB,
            Choice::Grid,
            Choice::Mocks,
            Choice::Samples,
            Choice::Out
        );

        let limit = Limit::of_host().bytes;
        let spare = check_training(self.config, self.config.train.piece(1), compute)?;
        let examples = self.plan()?.examples() as f64 * example_bytes(self.config);
        let training = limit - spare + examples.min(self.config.data.memory_gb * BYTES_PER_GB);
        let largest_step = training.max(self.simulation.bytes());
        let memory = (BASE_MEMORY + largest_step).min(limit);
        Ok(format!(
            "this needs about {:.2} GB of memory and {:.2} GB of disk",
            memory / BYTES_PER_GB,
            disk / BYTES_PER_GB
        ))
    }

    fn disk_bytes(&self) -> f64 {
        let cube = (self.survey.frame.cells() * size_of::<f32>()) as f64;
        let observed = OBSERVED_CUBES * cube + FOOTPRINT_BYTES;
        let fields = self.config.layout().targets as f64 * cube;
        let galaxies = self.survey.expected_galaxies() * BYTES_PER_MOCK_GALAXY;

        let mut bytes = observed + WEB_CUBES * cube + OTHER_BYTES;
        bytes += self.missing_mocks as f64 * (observed + fields + galaxies);
        if self.samples {
            // The mean and the σ come with the samples.
            bytes += observed + (self.config.sample.samples + 2) as f64 * fields;
        }
        bytes
    }

    fn plan(&self) -> Result<Plan> {
        let [training, validation] = self.config.data.split_sizes(self.mocks)?;
        Ok(run::plan(self.config, training, validation))
    }

    /// Measures this machine for a few seconds, and estimates each step's time.
    pub fn times(&self, compute: &Compute) -> Result<Times> {
        let plan = self.plan()?;
        let sampling = self.config.sample;
        let network = self.time_network(compute)?;
        let on_device = self.time_transform(&compute.device)?;
        let on_host = self.time_transform(&Device::flex())?;

        let solve = TRANSFORMS_IN_WIENER_SOLVE * on_device;
        let passes = (sampling.steps * sampling.solver.evaluations()) as f64;
        let mut stages = 0.0;
        let mut settling = 0.0;
        if let Some(survey) = self.config.survey.as_ref().filter(|own| own.has_stages())
            && plan.steps > 0
        {
            stages = survey.refinements as f64 * (solve + TRANSFORMS_IN_REFINEMENT * on_device);
            settling = TRANSFORMS_IN_SETTLING * on_device;
        }
        let draw = |samples: usize| {
            let sample = solve + passes * network.pass + settling;
            solve + stages + network.stem + samples as f64 * sample
        };
        let score = |samples: usize| {
            let fields = (samples + ESTIMATES_BESIDE_SAMPLES) as f64;
            draw(samples) + fields * TRANSFORMS_TO_SCORE_A_FIELD * on_host
        };

        let mut training = plan.training_pairs as f64 * TRANSFORMS_TO_FIT_A_MOCK * on_device;
        training += score(VALIDATION_SAMPLES);
        if plan.steps > 0 {
            training += (plan.examples() + SurveyExamples::POOL_SIZE) as f64 * solve;
            let held = |fit: HeldMocks| fit.count(self.survey.frame.cells()).min(plan.examples());
            training += (plan.examples() + 2 * held(HeldMocks::FOR_STAGES)) as f64 * stages;
            training +=
                held(HeldMocks::FOR_SPREAD) as f64 * (draw(1) + SETTLINGS_IN_MATCHING * settling);
            training += plan.steps as f64 * network.training_step;

            let (crop, _) = self.config.example_shape();
            let crop_share = (crop as f64 / self.config.data.grid as f64).powi(3);
            let crops = plan.steps.div_ceil(plan.steps_per_epoch) * SURVEY_VALIDATION_DRAWS;
            training += crops as f64 * crop_share * (network.stem + network.pass);
        }
        let [trained, validated] = self.config.data.split_sizes(self.mocks)?;
        let tested = self.mocks - trained - validated;
        Ok(Times {
            mocks: (self.missing_mocks + TRIAL_MOCKS) as f64 * self.time_mock(compute, on_host)?,
            training: if self.trains { training } else { 0.0 },
            sampling: if self.samples {
                draw(sampling.samples)
            } else {
                0.0
            },
            scores_and_report: tested as f64 * score(SCORED_SAMPLES)
                + TRANSFORMS_IN_REPORT * on_host,
        })
    }

    /// Times a mock's simulation, and adds its light cone from the time of a transform `on_host`.
    fn time_mock(&self, compute: &Compute, on_host: f64) -> Result<f64> {
        if self.missing_mocks == 0 {
            return Ok(0.0);
        }
        let device = self.simulation.device(compute);
        let particles = self.simulation.particles;
        let mut simulating = self.time_simulation(TIMED_PARTICLES.min(particles), &device)?;
        if !is_host(&device) {
            // A small run leaves a GPU idle, and has only compiled its kernels.
            simulating = self.time_simulation(particles, &device)?;
        }
        let particles_in_cell = (particles as f64 / self.survey.frame.grid as f64).powi(3);
        Ok(simulating + TRANSFORMS_IN_LIGHT_CONE * particles_in_cell * on_host)
    }

    /// Times a part of a mock's box that has so many `particles` along a side, and scales that up.
    fn time_simulation(&self, particles: usize, device: &Device) -> Result<f64> {
        let share = particles as f64 / self.simulation.particles as f64;
        let part = Resolution {
            grid: particles,
            particles,
            box_size: BoxSize::new(share * self.simulation.box_size.mpc_per_h())?,
            ..self.simulation
        };
        let simulation =
            Simulation::new(self.survey.cosmology, None, part, Stream::new(0), device)?;

        let clock = Instant::now();
        let evolved = simulation.phase_space(simulation.linear_density(), 0.0)?;
        if part.forces == Forces::Sharp {
            FriendsOfFriends::STANDARD.groups(&evolved.positions, part.box_size)?;
        }
        Ok(clock.elapsed().as_secs_f64() / share.powi(3))
    }

    fn time_transform(&self, device: &Device) -> Result<f64> {
        let frame = &self.survey.frame;
        let lattice = Lattice::new(frame.grid, frame.box_size, device);
        let noise = lattice.white_noise(Stream::new(0)).stored();
        let mut fastest = f64::INFINITY;
        for _ in 0..TIMED_TRANSFORMS {
            let clock = Instant::now();
            // The sum waits for the device.
            noise.modes().grid().sum()?;
            fastest = fastest.min(clock.elapsed().as_secs_f64());
        }
        Ok(fastest)
    }

    fn time_network(&self, compute: &Compute) -> Result<NetworkTimes> {
        if self.config.train.epochs == 0 {
            return Ok(NetworkTimes::default());
        }
        // A box that is a little larger than a crop is cropped as the survey's is. A GPU takes the
        // whole grid, since a small one would leave it idle.
        let mut small = self.config.clone();
        if !compute.is_gpu {
            let (crop, _) = small.example_shape();
            small.data.grid = small.data.grid.min(crop + small.side_divisor());
        }
        let timings = bench(&small, self.trains, compute)?;
        let growth = (self.config.data.grid as f64 / small.data.grid as f64).powi(3);
        Ok(NetworkTimes {
            pass: timings.forward_s * growth,
            stem: timings.stem_s.unwrap_or(0.0) * growth,
            training_step: timings.train_step_s.unwrap_or(0.0),
        })
    }
}

impl fmt::Display for Times {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = [
            ("mocks", self.mocks),
            ("training", self.training),
            ("sampling", self.sampling),
            ("scores and report", self.scores_and_report),
        ];
        let total = steps.iter().map(|(_, seconds)| seconds).sum();
        let mut parts = Vec::new();
        for (name, seconds) in steps {
            if seconds > 0.0 {
                parts.push(format!("{name} {}", duration(seconds)));
            }
        }
        write!(
            formatter,
            "about {} in all: {}",
            duration(total),
            parts.join(", ")
        )
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{:.0} s", seconds.ceil()),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
