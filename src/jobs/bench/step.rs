//! Times the training step, by training's own code, on one example of white noise that lives on
//! the device.

use anyhow::Result;
use burn::tensor::Tensor;
use serde::Serialize;

use super::measure::{median_seconds, noise_grids};
use crate::compute::Compute;
use crate::config::{Config, TrainConfig};
use crate::grid::{Grid, Lattice};
use crate::infer::stages::Corrector;
use crate::infer::wiener;
use crate::jobs::train::Room;
use crate::kernels::{Activity, Meter};
use crate::nn::Network;
use crate::runtime::prefetch::prefetch;
use crate::runtime::random::Stream;
use crate::train::{
    Backprop, CorrectorTask, ExampleKind, Examples, FlowTask, Learner, Pix2PixTask, Plan,
    SurveyExamples, Task, starting_state, training_pieces,
};

#[derive(Clone, Copy)]
pub struct StepTimings {
    pub seconds: f64,
    /// This is None on the CPU.
    pub activity: Option<StepActivity>,
}

/// What a steady training step asks of a GPU.
#[derive(Clone, Copy, Serialize)]
pub struct StepActivity {
    /// Whether the forward and backward pass is replayed as a graph.
    pub is_graph: bool,
    #[serde(flatten)]
    pub steady: Activity,
    /// The launches of a step that uses no graph.
    pub direct_launches: u64,
}

pub fn time_training_step(config: &Config, compute: &Compute) -> Result<StepTimings> {
    let timer = StepTimer::new(config, compute)?;
    let grid = config.data.grid;
    let noise = |count| Grid::stack(&noise_grids(count, grid, &compute.device));

    if let Some((baseline, shape)) = config.pix2pix() {
        let task = Pix2PixTask {
            examples: Examples::of_one(noise(1 + shape.outputs + shape.inputs)),
            baseline,
            lattice: Lattice::new(grid, config.data.box_size, &compute.device),
            augments: config.train.augment,
            compute,
        };
        return timer.time(&task, &config.pix2pix_network(shape));
    }
    let layout = config.layout();
    let example = noise(layout.targets + layout.context);
    let task = FlowTask {
        kind: domain_of_noise(config, &example),
        examples: Examples::of_one(example),
        objective: config.objective(compute),
        config: &config.train,
    };
    timer.time(&task, &config.network())
}

/// Gives the seconds of a step of each corrector.
pub fn time_corrector_steps(config: &Config, compute: &Compute) -> Result<Vec<f64>> {
    let timer = StepTimer::new(config, compute)?;
    let (side, margin) = config.corrector_example_shape();
    let mut times = Vec::new();
    for shape in config.corrector_shapes() {
        let example = noise_grids(1 + shape.inputs, config.data.grid, &compute.device);
        let task = CorrectorTask {
            examples: Examples::of_one(Grid::stack(&example)),
            inputs: shape.inputs,
            side,
            margin,
            keeps_z: config.data.redshift_space,
            dtype: compute.precision.dtype(),
            config: &config.train,
        };
        let network = Corrector::network(shape, Stream::new(0));
        times.push(timer.time(&task, &network)?.seconds);
    }
    Ok(times)
}

fn domain_of_noise(config: &Config, example: &Tensor<4>) -> ExampleKind {
    let Some(survey) = &config.survey else {
        return ExampleKind::PeriodicBox {
            keeps_z: config.data.redshift_space,
        };
    };
    // The cells along the box's diagonal stand in for a mask's.
    let grid = config.data.grid as u32;
    ExampleKind::Survey(SurveyExamples {
        centres: (0..grid).map(|i| (i * grid + i) * grid + i).collect(),
        noise_pool: vec![example.clone(); SurveyExamples::POOL_SIZE],
        target_widths: wiener::target_widths(&survey.quantities()),
        context_widths: wiener::context_widths(survey.has_stages()),
    })
}

struct StepTimer<'a> {
    config: &'a TrainConfig,
    plan: Plan,
    may_replay: bool,
    compute: &'a Compute,
}

impl<'a> StepTimer<'a> {
    fn new(config: &'a Config, compute: &'a Compute) -> Result<Self> {
        let plan = Plan {
            corrector_pairs: 0,
            training_pairs: 1,
            validation_pairs: 0,
            examples_per_epoch: config.train.batch,
            steps_per_epoch: 1,
            steps: usize::MAX,
        };
        Ok(Self {
            config: &config.train,
            plan,
            may_replay: Room::for_training(config, plan, compute)?.has_room_for_graph,
            compute,
        })
    }

    fn time<T: Task>(&self, task: &T, network: &Network<T::Model>) -> Result<StepTimings> {
        let Self {
            config,
            plan,
            compute,
            ..
        } = *self;
        let state = starting_state(&network.busy_weights(Stream::new(0))?);
        let mut learner = Learner::new(config, state, &compute.device);
        let mut backprop = Backprop::new(task, network, config);

        prefetch(training_pieces(task, config, plan, 0), |pieces| {
            let mut pieces = pieces.enumerate();
            let mut step = |backprop: &mut Backprop<T>| {
                let (index, pieces) = pieces.next().expect("the plan never ends");
                learner.step(backprop, index, config.learning_rate, pieces?)
            };
            if !compute.is_gpu {
                return Ok(StepTimings {
                    seconds: median_seconds(compute, || step(&mut backprop))?,
                    activity: None,
                });
            }

            let direct = activity_of(|| step(&mut backprop))?;
            if self.may_replay {
                backprop = backprop.replayed(plan.steps);
            }
            let seconds = median_seconds(compute, || step(&mut backprop))?;
            let activity = StepActivity {
                steady: activity_of(|| step(&mut backprop))?,
                is_graph: backprop.is_graph(),
                direct_launches: direct.launches,
            };
            Ok(StepTimings {
                seconds,
                activity: Some(activity),
            })
        })
    }
}

fn activity_of(step: impl FnOnce() -> Result<Tensor<1>>) -> Result<Activity> {
    let meter = Meter::start();
    step()?;
    Ok(meter.read())
}
