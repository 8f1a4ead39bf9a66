//! The optimiser's update, in place.

use rayon::prelude::*;

use crate::kernels::AdamWStep;

const PIECE: usize = 1 << 14;

pub(super) fn square_sum(values: &[f32]) -> f32 {
    let of_piece = |piece: &[f32]| piece.iter().map(|&x| f64::from(x * x)).sum::<f64>();
    values
        .par_chunks(PIECE)
        .map(of_piece)
        .collect::<Vec<_>>()
        .iter()
        .sum::<f64>() as f32
}

pub(super) fn update(state: &mut [f32], gradient: &[f32], step: AdamWStep) {
    let clip = (step.max_norm / (square_sum(gradient).sqrt() + 1e-6)).min(1.0);

    let [beta_1, beta_2] = AdamWStep::BETAS;
    let [correction_1, correction_2] = step.bias_corrections();
    let (weights, rest) = state.split_at_mut(gradient.len());
    let (average, rest) = rest.split_at_mut(gradient.len());
    let (first, second) = rest.split_at_mut(gradient.len());
    let [weights, average, first, second] =
        [weights, average, first, second].map(|run| run.par_chunks_mut(PIECE));
    (gradient.par_chunks(PIECE), weights, average, first, second)
        .into_par_iter()
        .for_each(|(gradient, weights, average, first, second)| {
            for ((((g, w), average), m), v) in gradient
                .iter()
                .zip(weights)
                .zip(average)
                .zip(first)
                .zip(second)
            {
                let g = g * clip;
                *m = beta_1 * *m + (1.0 - beta_1) * g;
                *v = beta_2 * *v + (1.0 - beta_2) * g * g;
                let direction =
                    *m * correction_1 / ((*v * correction_2).sqrt() + AdamWStep::EPSILON);
                *w -= step.learning_rate * (direction + step.weight_decay * *w);
                *average += (1.0 - step.ema_decay) * (*w - *average);
            }
        });
}
