//! Training steps on white noise, for each kind of model, wherever its examples live.

use burn::tensor::{Device, Tensor};

use super::*;
use crate::compute::Compute;
use crate::config::Config;
use crate::grid::{BoxSize, Grid, Lattice};
use crate::infer::wiener;
use crate::nn::Network;
use crate::runtime::progress::Silent;

const GRID: usize = 16;
const STEPS: usize = 3;
const PLAN: Plan = Plan {
    corrector_pairs: 0,
    training_pairs: 3,
    validation_pairs: 1,
    examples_per_epoch: 3,
    steps_per_epoch: 2,
    steps: STEPS,
};
const ALL_ON_DEVICE: Budget = Budget {
    device_bytes: f64::MAX,
    host_bytes: f64::MAX,
    cache: None,
};

fn tiny_config(preset: &str) -> Config {
    let settings = [
        "data.grid=16",
        "model.width=8",
        "model.multipliers=[1]",
        "model.stem_width=8",
        "model.stem_blocks=1",
        "train.crop=8",
        "train.batch=2",
    ];
    crate::config::load(preset.as_ref(), &settings.map(String::from))
        .unwrap()
        .0
}

fn noise_cubes(count: usize, seed: usize) -> Tensor<4> {
    let lattice = Lattice::on_host(GRID, BoxSize::QUIJOTE);
    let draw = |field: usize| lattice.white_noise(Stream::new(seed as u64).at(field as u64));
    Grid::stack(&(0..count).map(draw).collect::<Vec<_>>())
}

fn examples(fields: usize, budget: Budget, device: &Device) -> Examples<'static> {
    let make = move |index| Ok(noise_cubes(fields, index));
    Examples::prepare(PLAN, GRID, device, budget, make, &Silent).unwrap()
}

fn flow_task<'a>(config: &'a Config, budget: Budget, compute: &Compute) -> FlowTask<'a> {
    let layout = config.layout();
    let pooled_draw = |draw: usize| {
        let cubes = noise_cubes(layout.targets, 100 + draw);
        crate::kernels::transfer::moved(cubes, &compute.device).unwrap()
    };
    let kind = match &config.survey {
        None => ExampleKind::PeriodicBox { keeps_z: false },
        Some(survey) => ExampleKind::Survey(SurveyExamples {
            centres: (0..GRID.pow(3) as u32).collect(),
            noise_pool: (0..SurveyExamples::POOL_SIZE).map(pooled_draw).collect(),
            target_widths: wiener::target_widths(&survey.quantities()),
            context_widths: wiener::context_widths(true),
        }),
    };
    FlowTask {
        examples: examples(layout.targets + layout.context, budget, &compute.device),
        kind,
        objective: config.objective(compute),
        config: &config.train,
    }
}

/// What a few steps lead to. The second is an epoch's last, and has a short batch.
struct Outcome {
    losses: Vec<f32>,
    state: Vec<f32>,
    #[cfg(feature = "wgpu")]
    is_graph: bool,
}

fn take_steps<T: Task>(
    task: &T,
    network: &Network<T::Model>,
    config: &TrainConfig,
    replays: bool,
) -> Outcome {
    let state = starting_state(&network.busy_weights(Stream::new(0)).unwrap());
    let mut learner = Learner::new(config, state, task.examples().device());
    let mut backprop = Backprop::new(task, network, config);
    if replays {
        backprop = backprop.replayed(usize::MAX);
    }

    let mut losses = Vec::new();
    for (step, pieces) in training_pieces(task, config, PLAN, 0).enumerate() {
        let loss = learner.step(&mut backprop, step, 1e-3, pieces.unwrap());
        losses.push(loss.unwrap());
    }
    Outcome {
        losses: crate::kernels::transfer::to_host(Tensor::cat(losses, 0)).unwrap(),
        state: learner.download_state().unwrap(),
        #[cfg(feature = "wgpu")]
        is_graph: backprop.is_graph(),
    }
}

#[test]
fn a_batch_is_the_same_from_memory_from_the_cache_and_made_again() {
    let folder = tempfile::tempdir().unwrap();
    for preset in ["lh32", "survey128"] {
        let config = tiny_config(preset);
        let network = config.network();
        let outcome = |budget| {
            let task = flow_task(&config, budget, &Compute::cpu());
            take_steps(&task, &network, &config.train, false)
        };
        let in_memory = outcome(ALL_ON_DEVICE);
        assert!(in_memory.losses.iter().all(|loss| loss.is_finite()));

        let layout = config.layout();
        let one_example = (layout.targets + layout.context) * GRID.pow(3) * size_of::<f32>();
        for cache in [Some(folder.path()), None] {
            let budget = Budget {
                device_bytes: 0.0,
                host_bytes: one_example as f64,
                cache,
            };
            assert!(outcome(budget).state == in_memory.state, "{preset}");
        }
    }
}

#[cfg(feature = "wgpu")]
mod on_a_gpu {
    use super::*;
    use crate::compute::DeviceChoice;

    fn gpu() -> Option<Compute> {
        Compute::open(DeviceChoice::Wgpu(None), None, &Silent).ok()
    }

    /// `train` takes its steps on a device, with or without a graph.
    fn check(train: impl Fn(&Compute, bool) -> Outcome) {
        let Some(gpu) = gpu() else { return };
        let replayed = train(&gpu, true);
        assert!(replayed.is_graph);
        assert!(replayed.state == train(&gpu, false).state);

        let on_cpu = train(&Compute::cpu(), false);
        for (found, expected) in replayed.losses.iter().zip(on_cpu.losses) {
            assert!(
                (found / expected - 1.0).abs() < 1e-3,
                "{found} against {expected}"
            );
        }
    }

    fn check_flow(preset: &str) {
        let config = tiny_config(preset);
        let network = config.network();
        check(|compute, replays| {
            // The direct steps also show that examples which are uploaded each time are the same.
            let budget = Budget {
                device_bytes: if replays { f64::MAX } else { 0.0 },
                ..ALL_ON_DEVICE
            };
            let task = flow_task(&config, budget, compute);
            take_steps(&task, &network, &config.train, replays)
        });
    }

    #[test]
    fn a_boxs_graph_takes_the_direct_steps_which_are_the_cpus() {
        check_flow("lh32");
    }

    #[test]
    fn a_surveys_graph_takes_the_direct_steps_which_are_the_cpus() {
        check_flow("survey128");
    }

    #[test]
    fn pix2pixs_graph_takes_the_direct_steps_which_are_the_cpus() {
        let config = tiny_config("darkai128");
        let (baseline, shape) = config.pix2pix().unwrap();
        let network = config.pix2pix_network(shape);
        check(|compute, replays| {
            let fields = 1 + shape.outputs + shape.inputs;
            let task = Pix2PixTask {
                examples: examples(fields, ALL_ON_DEVICE, &compute.device),
                baseline,
                lattice: Lattice::new(GRID, BoxSize::QUIJOTE, &compute.device),
                augments: true,
                compute,
            };
            take_steps(&task, &network, &config.train, replays)
        });
    }
}
