//! The steps that lead into a convolution: concatenation, GroupNorm with SiLU, and upsampling.
//!
//! When the CPU samples, they wait here and are done in the convolution's loads, so their results
//! never reach memory. Training needs those results for its gradients, and takes each step at once.

use burn::backend::Flex;
use burn::tensor::{Device, Tensor};

use super::cpu::{FlexTensor, FusedInput, FusedNorm, fused_conv};
use super::ops::{self, check_conv, check_norm, check_same_voxels};
use super::spec::{ConvSpec, NormSpec};

/// A volume, with any steps that are still waiting. They must be given in the order above.
#[derive(Clone)]
pub struct ConvInput {
    parts: Vec<Tensor<5>>,
    norm: Option<WaitingNorm>,
    upsampled: bool,
}

#[derive(Clone)]
struct WaitingNorm {
    affine: Tensor<2>,
    spec: NormSpec,
}

impl WaitingNorm {
    /// The convolution's loads know only SiLU, without dropout.
    fn can_wait(&self) -> bool {
        is_plain(&self.affine) && self.spec.leak.is_none() && !self.spec.dropout.is_active()
    }
}

impl From<Tensor<5>> for ConvInput {
    fn from(x: Tensor<5>) -> Self {
        Self {
            parts: vec![x],
            norm: None,
            upsampled: false,
        }
    }
}

impl ConvInput {
    /// Joins two volumes along their channels.
    pub fn concat(first: Tensor<5>, second: Tensor<5>) -> Self {
        check_same_voxels(&first, &second);
        let joined = Self {
            parts: vec![first, second],
            norm: None,
            upsampled: false,
        };
        joined.wait_or_evaluate()
    }

    /// See [`ops::norm_silu`].
    pub fn norm_silu(mut self, affine: Tensor<2>, spec: NormSpec) -> Self {
        assert!(self.norm.is_none() && !self.upsampled);
        check_norm(self.channels(), &affine, spec);
        self.norm = Some(WaitingNorm { affine, spec });
        self.wait_or_evaluate()
    }

    /// See [`ops::upsample`].
    pub fn upsample(mut self) -> Self {
        assert!(!self.upsampled);
        self.upsampled = true;
        self.wait_or_evaluate()
    }

    /// Takes the steps that are waiting.
    pub fn evaluate(self) -> Tensor<5> {
        let mut x = self
            .parts
            .into_iter()
            .reduce(ops::concat)
            .expect("there is a part");
        if let Some(WaitingNorm { affine, spec }) = self.norm {
            x = ops::norm_silu(x, affine, spec);
        }
        if self.upsampled {
            x = ops::upsample(x);
        }
        x
    }

    /// See [`ops::conv`].
    pub fn conv(
        self,
        weight: Tensor<5>,
        bias: Tensor<1>,
        addend: Option<Tensor<5>>,
        spec: ConvSpec,
    ) -> Tensor<5> {
        let has_plain_operands =
            is_plain(&weight) && is_plain(&bias) && addend.as_ref().is_none_or(is_plain);
        if !(self.can_wait() && has_plain_operands) {
            return ops::conv(self.evaluate(), weight, bias, addend, spec);
        }

        check_conv(
            self.dims(),
            self.parts[0].dtype(),
            &weight,
            &bias,
            addend.as_ref(),
        );
        let x = FusedInput {
            parts: self.parts.into_iter().map(primitive).collect(),
            norm: self.norm.map(|norm| FusedNorm {
                affine: primitive(norm.affine),
                groups: norm.spec.groups,
            }),
            upsampled: self.upsampled,
        };
        let output = fused_conv(
            x,
            primitive(weight),
            primitive(bias),
            addend.map(primitive),
            spec,
        );
        Tensor::from_primitive::<Flex>(output)
    }

    /// The shape that the volume will have after all the steps.
    fn dims(&self) -> [usize; 5] {
        let [batch, nx, ny, nz, _] = self.parts[0].dims();
        let zoom = if self.upsampled { 2 } else { 1 };
        [batch, zoom * nx, zoom * ny, zoom * nz, self.channels()]
    }

    fn channels(&self) -> usize {
        self.parts.iter().map(|part| part.dims()[4]).sum()
    }

    fn can_wait(&self) -> bool {
        self.parts.iter().all(is_plain) && self.norm.as_ref().is_none_or(WaitingNorm::can_wait)
    }

    fn wait_or_evaluate(self) -> Self {
        if self.can_wait() {
            self
        } else {
            self.evaluate().into()
        }
    }
}

/// Whether a tensor is on the CPU, with no gradient to record.
fn is_plain<const D: usize>(tensor: &Tensor<D>) -> bool {
    !tensor.is_autodiff() && tensor.device() == Device::flex()
}

fn primitive<const D: usize>(tensor: Tensor<D>) -> FlexTensor {
    tensor
        .try_into_primitive::<Flex>()
        .expect("the tensor is plain")
}
