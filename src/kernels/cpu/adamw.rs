//! The optimiser's update, in place.

use rayon::prelude::*;

use crate::kernels::AdamWStep;

/// How many parameters a task takes.
const PIECE: usize = 1 << 14;
/// Keeps the clipping factor finite when the gradient is zero.
const NORM_FLOOR: f32 = 1e-6;

/// Takes one step. See [`adamw`](crate::kernels::adamw) for the layout of `state`.
pub(super) fn update(state: &mut [f32], gradient: &[f32], step: AdamWStep) {
    let norm = square_sum(gradient).sqrt();
    let clip = (step.max_norm / (norm + NORM_FLOOR)).min(1.0);
    let [beta_1, beta_2] = AdamWStep::BETAS;
    let [correction_1, correction_2] = step.bias_corrections();

    let (weights, rest) = state.split_at_mut(gradient.len());
    let (averages, rest) = rest.split_at_mut(gradient.len());
    let (first_moments, second_moments) = rest.split_at_mut(gradient.len());
    let pieces = (
        gradient.par_chunks(PIECE),
        weights.par_chunks_mut(PIECE),
        averages.par_chunks_mut(PIECE),
        first_moments.par_chunks_mut(PIECE),
        second_moments.par_chunks_mut(PIECE),
    );

    pieces
        .into_par_iter()
        .for_each(|(gradient, weights, averages, first, second)| {
            let parameters = weights.iter_mut().zip(averages);
            let moments = first.iter_mut().zip(second);
            for ((g, (weight, average)), (m, v)) in gradient.iter().zip(parameters).zip(moments) {
                let g = g * clip;
                *m = beta_1 * *m + (1.0 - beta_1) * g;
                *v = beta_2 * *v + (1.0 - beta_2) * g * g;

                let direction =
                    *m * correction_1 / ((*v * correction_2).sqrt() + AdamWStep::EPSILON);
                *weight -= step.learning_rate * (direction + step.weight_decay * *weight);
                *average += (1.0 - step.ema_decay) * (*weight - *average);
            }
        });
}

/// Computes Σx². The pieces are added in order, so the thread count does not matter.
pub(super) fn square_sum(values: &[f32]) -> f32 {
    let of_piece = |piece: &[f32]| piece.iter().map(|&x| f64::from(x * x)).sum::<f64>();
    let by_piece: Vec<f64> = values.par_chunks(PIECE).map(of_piece).collect();
    by_piece.iter().sum::<f64>() as f32
}
