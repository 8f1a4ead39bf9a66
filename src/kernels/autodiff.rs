//! Each operation's backward pass, in terms of the device's kernels.

use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::{Autodiff, TensorMetadata, tensor::FloatTensor};

use super::Kernels;
use super::ops::NetworkOps;
use super::spec::{ConvSpec, NormSpec, Resample};

impl<B: Kernels, C: CheckpointStrategy> NetworkOps for Autodiff<B, C> {
    fn conv(
        x: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        spec: ConvSpec,
    ) -> FloatTensor<Self> {
        let nodes = [&x, &weight, &bias].map(|input| input.node());
        let [x, weight, bias] = [x, weight, bias].map(|input| input.into_primitive());
        let output = B::conv_forward(x.clone(), weight.clone(), bias, None, spec);
        record::<B, C, 3>(
            nodes,
            Saved::Conv {
                x,
                weight,
                spec,
                addend_is_volume: false,
            },
            output,
        )
    }

    fn conv_plus(
        x: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        addend: FloatTensor<Self>,
        spec: ConvSpec,
    ) -> FloatTensor<Self> {
        let nodes = [&x, &weight, &bias, &addend].map(|input| input.node());
        let [x, weight, bias, addend] =
            [x, weight, bias, addend].map(|input| input.into_primitive());
        let addend_is_volume = addend.shape()[1..4] == x.shape()[1..4];
        let output = B::conv_forward(x.clone(), weight.clone(), bias, Some(addend), spec);
        record::<B, C, 4>(
            nodes,
            Saved::Conv {
                x,
                weight,
                spec,
                addend_is_volume,
            },
            output,
        )
    }

    fn conv_down(fine: FloatTensor<Self>, weight: FloatTensor<Self>) -> FloatTensor<Self> {
        let ((fine, fine_node), (weight, weight_node)) = (fine.into_parts(), weight.into_parts());
        let output = B::strided_down(fine.clone(), weight.clone());
        record::<B, C, 2>(
            [fine_node, weight_node],
            Saved::Down { fine, weight },
            output,
        )
    }

    fn conv_up(coarse: FloatTensor<Self>, weight: FloatTensor<Self>) -> FloatTensor<Self> {
        let ((coarse, coarse_node), (weight, weight_node)) =
            (coarse.into_parts(), weight.into_parts());
        let output = B::strided_up(coarse.clone(), weight.clone());
        record::<B, C, 2>(
            [coarse_node, weight_node],
            Saved::Up { coarse, weight },
            output,
        )
    }

    fn norm_silu(
        x: FloatTensor<Self>,
        affine: FloatTensor<Self>,
        spec: NormSpec,
    ) -> FloatTensor<Self> {
        let (x, x_node) = x.into_parts();
        let (affine, affine_node) = affine.into_parts();
        let [output, statistics] = B::norm_silu_forward(x.clone(), affine.clone(), spec);
        record::<B, C, 2>(
            [x_node, affine_node],
            Saved::Norm {
                x,
                affine,
                statistics,
                spec,
            },
            output,
        )
    }

    fn resample(x: FloatTensor<Self>, how: Resample) -> FloatTensor<Self> {
        let (x, node) = x.into_parts();
        record::<B, C, 1>([node], Saved::Resample(how), B::resample_forward(x, how))
    }

    fn concat(first: FloatTensor<Self>, second: FloatTensor<Self>) -> FloatTensor<Self> {
        let (first, first_node) = first.into_parts();
        let (second, second_node) = second.into_parts();
        let saved = Saved::Concat {
            first_channels: first.shape()[4],
        };
        record::<B, C, 2>(
            [first_node, second_node],
            saved,
            B::join_channels(first, second),
        )
    }

    fn add_volumes(first: FloatTensor<Self>, second: FloatTensor<Self>) -> FloatTensor<Self> {
        let (first, first_node) = first.into_parts();
        let (second, second_node) = second.into_parts();
        record::<B, C, 2>(
            [first_node, second_node],
            Saved::Sum,
            B::scaled_sum(vec![first, second], 1.0),
        )
    }

    fn shell_power(x: FloatTensor<Self>) -> FloatTensor<Self> {
        let (x, node) = x.into_parts();
        record::<B, C, 1>(
            [node],
            Saved::ShellPower { x: x.clone() },
            B::shell_energy(x),
        )
    }

    fn sum_of_squares(x: FloatTensor<Self>) -> FloatTensor<Self> {
        let (x, node) = x.into_parts();
        record::<B, C, 1>([node], Saved::SquareSum { x: x.clone() }, B::square_sum(x))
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

/// The gradient of each input, in the operation's order. The first is skipped where that saves work.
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
            let [of_shift, of_bias] = B::voxel_sums(gradient.clone());
            let of_addend = if addend_is_volume { gradient } else { of_shift };
            vec![of_x, Some(of_weight), Some(of_bias), Some(of_addend)]
        }
        Saved::Down { fine, weight } => {
            let of_fine = first_is_tracked.then(|| B::strided_up(gradient.clone(), weight));
            vec![of_fine, Some(B::strided_weight_gradient(fine, gradient))]
        }
        Saved::Up { coarse, weight } => {
            vec![
                Some(B::strided_down(gradient.clone(), weight)),
                Some(B::strided_weight_gradient(gradient, coarse)),
            ]
        }
        Saved::Norm {
            x,
            affine,
            statistics,
            spec,
        } => B::norm_silu_gradients(x, affine, statistics, gradient, spec)
            .map(Some)
            .into(),
        Saved::Resample(how) => vec![Some(B::resample_forward(gradient, how.adjoint()))],
        Saved::Concat { first_channels } => {
            B::split_channels(gradient, first_channels).map(Some).into()
        }
        Saved::Sum => vec![Some(gradient); 2],
        // A shell's energy is xᵀΠx, with Π the projection on its modes, so its gradient is 2Πx.
        Saved::ShellPower { x } => vec![Some(B::shell_filter(
            x,
            B::float_mul_scalar(gradient, 2f32.into()),
        ))],
        Saved::SquareSum { x } => vec![Some(B::float_mul(
            x,
            B::float_mul_scalar(gradient, 2f32.into()),
        ))],
    }
}

fn record<B: Kernels, C: CheckpointStrategy, const N: usize>(
    inputs: [NodeGuard; N],
    saved: Saved<FloatTensor<B>>,
    output: FloatTensor<B>,
) -> FloatTensor<Autodiff<B, C>> {
    match Backward::<B, N>::prepare::<C>(KernelBackward, inputs)
        .compute_bound()
        .stateful()
    {
        OpsKind::Tracked(node) => node.finish(saved, output),
        OpsKind::UnTracked(node) => node.finish(output),
    }
}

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
