//! The steps that lead into a convolution: concatenation, then GroupNorm with SiLU, then upsampling.
//!
//! When the CPU samples, they wait here and are done in the convolution's loads, so their results
//! never reach memory. Training needs those results for its gradients, and takes each step at once.

use burn::backend::Flex;
use burn::tensor::{Device, Tensor};

use super::cpu::{FlexTensor, FusedInput, fused_conv};
use super::ops::{self, check_conv, check_norm};
use super::spec::{ConvSpec, NormSpec};

#[derive(Clone)]
pub struct ConvInput {
    parts: Vec<Tensor<5>>,
    norm: Option<(Tensor<2>, NormSpec)>,
    upsampled: bool,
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
    pub fn concat(first: Tensor<5>, second: Tensor<5>) -> Self {
        assert_eq!(
            (&first.dims()[..4], first.dtype()),
            (&second.dims()[..4], second.dtype())
        );
        Self {
            parts: vec![first, second],
            norm: None,
            upsampled: false,
        }
        .settled()
    }

    /// See [`ops::norm_silu`].
    pub fn norm_silu(self, affine: Tensor<2>, spec: NormSpec) -> Self {
        assert!(self.norm.is_none() && !self.upsampled);
        check_norm(self.dims()[4], &affine, spec);
        Self {
            norm: Some((affine, spec)),
            ..self
        }
        .settled()
    }

    pub fn upsample(self) -> Self {
        assert!(!self.upsampled);
        Self {
            upsampled: true,
            ..self
        }
        .settled()
    }

    /// Takes the steps that are waiting.
    pub fn evaluate(self) -> Tensor<5> {
        let joined = self
            .parts
            .into_iter()
            .reduce(ops::concat)
            .expect("there is a part");
        let x = self
            .norm
            .into_iter()
            .fold(joined, |x, (affine, spec)| ops::norm_silu(x, affine, spec));
        if self.upsampled { ops::upsample(x) } else { x }
    }

    /// See [`ops::conv`].
    pub fn conv(
        self,
        weight: Tensor<5>,
        bias: Tensor<1>,
        addend: Option<Tensor<5>>,
        spec: ConvSpec,
    ) -> Tensor<5> {
        if !(self.can_wait() && is_plain(&weight) && is_plain(&bias) && addend.iter().all(is_plain))
        {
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
            norm: self
                .norm
                .map(|(affine, spec)| (primitive(affine), spec.groups)),
            upsampled: self.upsampled,
        };
        Tensor::from_primitive::<Flex>(fused_conv(
            x,
            primitive(weight),
            primitive(bias),
            addend.map(primitive),
            spec,
        ))
    }

    fn dims(&self) -> [usize; 5] {
        let ([batch, x, y, z, _], zoom) = (self.parts[0].dims(), 1 + usize::from(self.upsampled));
        [
            batch,
            zoom * x,
            zoom * y,
            zoom * z,
            self.parts.iter().map(|part| part.dims()[4]).sum(),
        ]
    }

    fn can_wait(&self) -> bool {
        self.parts.iter().all(is_plain)
            && self.norm.iter().all(|(affine, spec)| {
                is_plain(affine) && spec.leak.is_none() && !spec.dropout.is_active()
            })
    }

    fn settled(self) -> Self {
        if self.can_wait() {
            self
        } else {
            self.evaluate().into()
        }
    }
}

/// On the CPU, with no gradient to record.
fn is_plain<const D: usize>(tensor: &Tensor<D>) -> bool {
    !tensor.is_autodiff() && tensor.device() == Device::flex()
}

fn primitive<const D: usize>(tensor: Tensor<D>) -> FlexTensor {
    tensor
        .try_into_primitive::<Flex>()
        .expect("the tensor is plain")
}
