//! Each operation's backward pass, in terms of the device's kernels.

use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::{Autodiff, TensorMetadata, tensor::FloatTensor};

use super::Kernels;
use super::extension::NetworkOps;
use super::spec::{ConvSpec, NormSpec, Resample};

impl<B: Kernels, C: CheckpointStrategy> NetworkOps for Autodiff<B, C> {
    fn conv(
        x: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        spec: ConvSpec,
    ) -> FloatTensor<Self> {
        let (x, x_node) = x.into_parts();
        let (weight, weight_node) = weight.into_parts();
        let (bias, bias_node) = bias.into_parts();

        let output = B::conv_forward(x.clone(), weight.clone(), bias, None, spec);
        let saved = Saved::Conv {
            x,
            weight,
            spec,
            addend_is_volume: false,
        };
        record::<B, C, 3>([x_node, weight_node, bias_node], saved, output)
    }

    fn conv_plus(
        x: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        addend: FloatTensor<Self>,
        spec: ConvSpec,
    ) -> FloatTensor<Self> {
        let (x, x_node) = x.into_parts();
        let (weight, weight_node) = weight.into_parts();
        let (bias, bias_node) = bias.into_parts();
        let (addend, addend_node) = addend.into_parts();

        let addend_is_volume = addend.shape()[1..4] == x.shape()[1..4];
        let output = B::conv_forward(x.clone(), weight.clone(), bias, Some(addend), spec);
        let saved = Saved::Conv {
            x,
            weight,
            spec,
            addend_is_volume,
        };
        record::<B, C, 4>([x_node, weight_node, bias_node, addend_node], saved, output)
    }

    fn conv_down(fine: FloatTensor<Self>, weight: FloatTensor<Self>) -> FloatTensor<Self> {
        let (fine, fine_node) = fine.into_parts();
        let (weight, weight_node) = weight.into_parts();

        let output = B::strided_down(fine.clone(), weight.clone());
        let saved = Saved::Down { fine, weight };
        record::<B, C, 2>([fine_node, weight_node], saved, output)
    }

    fn conv_up(coarse: FloatTensor<Self>, weight: FloatTensor<Self>) -> FloatTensor<Self> {
        let (coarse, coarse_node) = coarse.into_parts();
        let (weight, weight_node) = weight.into_parts();

        let output = B::strided_up(coarse.clone(), weight.clone());
        let saved = Saved::Up { coarse, weight };
        record::<B, C, 2>([coarse_node, weight_node], saved, output)
    }

    fn norm_silu(
        x: FloatTensor<Self>,
        affine: FloatTensor<Self>,
        spec: NormSpec,
    ) -> FloatTensor<Self> {
        let (x, x_node) = x.into_parts();
        let (affine, affine_node) = affine.into_parts();

        let [output, statistics] = B::norm_silu_forward(x.clone(), affine.clone(), spec);
        let saved = Saved::Norm {
            x,
            affine,
            statistics,
            spec,
        };
        record::<B, C, 2>([x_node, affine_node], saved, output)
    }

    fn resample(x: FloatTensor<Self>, how: Resample) -> FloatTensor<Self> {
        let (x, node) = x.into_parts();
        let output = B::resample_forward(x, how);
        record::<B, C, 1>([node], Saved::Resample(how), output)
    }

    fn concat(first: FloatTensor<Self>, second: FloatTensor<Self>) -> FloatTensor<Self> {
        let (first, first_node) = first.into_parts();
        let (second, second_node) = second.into_parts();

        let saved = Saved::Concat {
            first_channels: first.shape()[4],
        };
        let output = B::join_channels(first, second);
        record::<B, C, 2>([first_node, second_node], saved, output)
    }

    fn add_volumes(first: FloatTensor<Self>, second: FloatTensor<Self>) -> FloatTensor<Self> {
        let (first, first_node) = first.into_parts();
        let (second, second_node) = second.into_parts();

        let output = B::scaled_sum(vec![first, second], 1.0);
        record::<B, C, 2>([first_node, second_node], Saved::Sum, output)
    }

    fn shell_power(x: FloatTensor<Self>) -> FloatTensor<Self> {
        let (x, node) = x.into_parts();
        let output = B::shell_energy(x.clone());
        record::<B, C, 1>([node], Saved::ShellPower { x }, output)
    }

    fn sum_of_squares(x: FloatTensor<Self>) -> FloatTensor<Self> {
        let (x, node) = x.into_parts();
        let output = B::square_sum(x.clone());
        record::<B, C, 1>([node], Saved::SquareSum { x }, output)
    }

    fn sum_of_square_errors(x: FloatTensor<Self>, error: FloatTensor<Self>) -> FloatTensor<Self> {
        let (_, node) = x.into_parts();
        let error = error.into_primitive();
        let output = B::square_sum(error.clone());
        record::<B, C, 1>([node], Saved::SquareSum { x: error }, output)
    }
}

/// What an operation keeps for its backward pass.
#[derive(Clone, Debug)]
enum Saved<T> {
    Conv {
        x: T,
        weight: T,
        spec: ConvSpec,
        addend_is_volume: bool,
    },
    Down {
        fine: T,
        weight: T,
    },
    Up {
        coarse: T,
        weight: T,
    },
    Norm {
        x: T,
        affine: T,
        statistics: T,
        spec: NormSpec,
    },
    Resample(Resample),
    Concat {
        first_channels: usize,
    },
    Sum,
    ShellPower {
        x: T,
    },
    SquareSum {
        x: T,
    },
}

/// Computes the gradient of each input, in the operation's order.
///
/// That of the first is skipped if it is not tracked, where that saves work.
fn input_gradients<B: Kernels>(
    saved: Saved<FloatTensor<B>>,
    gradient: FloatTensor<B>,
    first_is_tracked: bool,
) -> Vec<Option<FloatTensor<B>>> {
    match saved {
        Saved::Conv {
            x,
            weight,
            spec,
            addend_is_volume,
        } => {
            let gradient = if spec.scale == 1.0 {
                gradient
            } else {
                B::scaled_sum(vec![gradient], spec.scale)
            };

            let size = weight.shape()[0];
            let of_weight = B::conv_weight_gradient(x, gradient.clone(), size, spec.padding);
            let of_x = first_is_tracked
                .then(|| B::conv_input_gradient(gradient.clone(), weight, spec.padding));
            let [by_sample, of_bias] = B::voxel_sums(gradient.clone());
            let of_addend = if addend_is_volume {
                gradient
            } else {
                by_sample
            };
            vec![of_x, Some(of_weight), Some(of_bias), Some(of_addend)]
        }
        Saved::Down { fine, weight } => {
            let of_fine = first_is_tracked.then(|| B::strided_up(gradient.clone(), weight));
            let of_weight = B::strided_weight_gradient(fine, gradient);
            vec![of_fine, Some(of_weight)]
        }
        Saved::Up { coarse, weight } => {
            let of_coarse = B::strided_down(gradient.clone(), weight);
            let of_weight = B::strided_weight_gradient(gradient, coarse);
            vec![Some(of_coarse), Some(of_weight)]
        }
        Saved::Norm {
            x,
            affine,
            statistics,
            spec,
        } => {
            let [of_x, of_affine] = B::norm_silu_gradients(x, affine, statistics, gradient, spec);
            vec![Some(of_x), Some(of_affine)]
        }
        Saved::Resample(how) => vec![Some(B::resample_forward(gradient, how.adjoint()))],
        Saved::Concat { first_channels } => {
            let [of_first, of_second] = B::split_channels(gradient, first_channels);
            vec![Some(of_first), Some(of_second)]
        }
        Saved::Sum => vec![Some(gradient); 2],
        Saved::ShellPower { x } => {
            // A shell's energy is xᵀΠx, with Π the projection on its modes, so its gradient is 2Πx.
            let gains = B::float_mul_scalar(gradient, 2f32.into());
            vec![Some(B::shell_filter(x, gains))]
        }
        Saved::SquareSum { x } => {
            let factor = B::float_mul_scalar(gradient, 2f32.into());
            vec![Some(B::float_mul(x, factor))]
        }
    }
}

/// Adds an operation to the graph. What it `saved` is kept only if an input needs a gradient.
fn record<B: Kernels, C: CheckpointStrategy, const N: usize>(
    inputs: [NodeGuard; N],
    saved: Saved<FloatTensor<B>>,
    output: FloatTensor<B>,
) -> FloatTensor<Autodiff<B, C>> {
    let prepared = Backward::<B, N>::prepare::<C>(KernelBackward, inputs);
    match prepared.compute_bound().stateful() {
        OpsKind::Tracked(node) => node.finish(saved, output),
        OpsKind::UnTracked(node) => node.finish(output),
    }
}

/// The backward step of every operation here, which [`Saved`] tells apart.
#[derive(Debug)]
struct KernelBackward;

impl<B: Kernels, const N: usize> Backward<B, N> for KernelBackward {
    type State = Saved<FloatTensor<B>>;

    fn backward(self, ops: Ops<Self::State, N>, grads: &mut Gradients, _: &mut Checkpointer) {
        let gradient = grads.consume::<B>(&ops.node);
        let gradients = input_gradients::<B>(ops.state, gradient, ops.parents[0].is_some());
        for (input, gradient) in ops.parents.into_iter().zip(gradients) {
            if let (Some(input), Some(gradient)) = (input, gradient) {
                grads.register::<B>(input.id, gradient);
            }
        }
    }
}
