//! The optimiser's step.

use burn::optim::{AdamWConfig, Optimizer};

use super::*;
use crate::kernels::{AdamWStep, adamw};

const LENGTH: usize = 384;
const FIRST_STEP: AdamWStep = AdamWStep {
    number: 1,
    learning_rate: 0.05,
    weight_decay: 0.1,
    max_norm: 2.0,
    ema_decay: 0.8,
};

#[test]
fn adamw_matches_burns_with_global_clipping_and_averaging() {
    let start = random(0, LENGTH);
    // Only the last two gradients are long enough to be clipped.
    let gradients = [(1, 0.01), (2, 1.0), (31, 30.0)]
        .map(|(seed, scale)| download(random_tensor(seed, [LENGTH]) * scale));
    let exact = stock_weights_and_average(&start, &gradients);

    for_each_target(|target| {
        let no_moment = vec![0.0; LENGTH];
        let runs = [&start[..], &start, &no_moment, &no_moment];
        let mut state = upload(&runs.concat(), &target.device);
        for (number, gradient) in (1..).zip(&gradients) {
            let step = AdamWStep {
                number,
                ..FIRST_STEP
            };
            state = adamw(state, upload(gradient, &target.device), step);
        }
        assert_close(&download(state)[..2 * LENGTH], &exact, 1e-5, &target.name);
    });
}

/// Takes a step of Burn's AdamW for each gradient. The clipping and the average are done by hand.
fn stock_weights_and_average(start: &[f32], gradients: &[Vec<f32>]) -> Vec<f32> {
    let AdamWStep {
        learning_rate,
        weight_decay,
        max_norm,
        ema_decay,
        ..
    } = FIRST_STEP;
    let optimiser = AdamWConfig::new()
        .with_epsilon(1e-8)
        .with_weight_decay(weight_decay)
        .build();

    let mut weights = on_cpu(start);
    let mut average = on_cpu(start);
    let mut moments = None;
    for gradient in gradients {
        let clip = (f64::from(max_norm) / norm(gradient)).min(1.0);
        let clipped = on_cpu(gradient) * clip;
        (weights, moments) = optimiser.step(learning_rate.into(), weights, clipped, moments);
        average = average * ema_decay + weights.clone() * (1.0 - ema_decay);
    }
    download(Tensor::cat(vec![weights, average], 0))
}
