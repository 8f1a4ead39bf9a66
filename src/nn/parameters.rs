//! A network's parameters as one flat vector, so that an optimiser step is one kernel, not hundreds.

use anyhow::Result;
use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Device, Gradients, Tensor};

use super::unet::UNet;
use crate::compute::to_host;
use crate::runtime::random::{Stream, normal_values};

/// Slots start on 512-byte boundaries, where a slice of a GPU buffer needs no copy.
const ALIGNMENT: usize = 128;

/// One parameter tensor's place in the flat vector.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its path in the module tree, such as `encoder.0.blocks.1.conv1.weight`.
    pub name: String,
    pub shape: Vec<usize>,
    pub range: std::ops::Range<usize>,
}

/// An architecture with its starting weights, and the layout of its flat vector.
pub struct Network<M = UNet> {
    template: M,
    slots: Vec<Slot>,
}

impl<M: Module> Network<M> {
    pub fn new(template: M) -> Self {
        let mut lister = ListSlots {
            path: Vec::new(),
            slots: Vec::new(),
        };
        template.visit(&mut lister);
        Self {
            template,
            slots: lister.slots,
        }
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub fn parameter_count(&self) -> usize {
        self.slots.iter().map(|slot| slot.range.len()).sum()
    }

    /// Includes the zeros between slots.
    pub fn flat_length(&self) -> usize {
        next_start(&self.slots)
    }

    pub fn starting_weights(&self) -> Result<Vec<f32>> {
        to_host(self.flatten(&self.template, None, &Device::flex()))
    }

    /// Starting weights plus noise, so that no branch is silent: for checks and timings.
    pub fn busy_weights(&self, stream: Stream) -> Result<Vec<f32>> {
        let mut weights = self.starting_weights()?;
        let noise = normal_values(stream.named("busy"), weights.len());
        for Slot { shape, range, .. } in &self.slots {
            let fan_in = range.len() / shape[shape.len() - 1];
            let sigma = 0.5 / (fan_in.max(8) as f32).sqrt();
            range
                .clone()
                .for_each(|index| weights[index] += sigma * noise[index]);
        }
        Ok(weights)
    }

    /// The network with these weights.
    pub fn with_weights(&self, flat: Tensor<1>) -> M {
        self.template.clone().map(&mut Bind {
            flat,
            slots: self.slots.iter(),
            trainable: false,
        })
    }

    /// `loss` of the network with these weights, and its gradient as a flat vector.
    pub fn loss_and_gradient(
        &self,
        flat: Tensor<1>,
        loss: impl FnOnce(&M) -> Tensor<1>,
    ) -> (Tensor<1>, Tensor<1>) {
        let device = flat.device();
        let network = self.template.clone().map(&mut Bind {
            flat,
            slots: self.slots.iter(),
            trainable: true,
        });
        let loss = loss(&network);
        let gradient = self.flatten(&network, Some(loss.backward()), &device);
        (loss.inner(), gradient)
    }

    /// The parameters of `network`, or their `gradients` if given.
    fn flatten(&self, network: &M, gradients: Option<Gradients>, device: &Device) -> Tensor<1> {
        let mut collector = Collect {
            gradients,
            tensors: Vec::new(),
        };
        network.visit(&mut collector);
        let place = |flat: Tensor<1>, (slot, tensor): (&Slot, _)| {
            flat.slice_assign([slot.range.clone()], tensor)
        };
        self.slots
            .iter()
            .zip(collector.tensors)
            .fold(Tensor::zeros([self.flat_length()], device), place)
    }
}

fn next_start(slots: &[Slot]) -> usize {
    slots
        .last()
        .map_or(0, |slot| slot.range.end.next_multiple_of(ALIGNMENT))
}

struct ListSlots {
    path: Vec<String>,
    slots: Vec<Slot>,
}

impl ModuleVisitor for ListSlots {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let (shape, start) = (param.val().dims().to_vec(), next_start(&self.slots));
        let range = start..start + shape.iter().product::<usize>();
        self.slots.push(Slot {
            name: self.path.join("."),
            shape,
            range,
        });
    }
}

struct Bind<'a> {
    flat: Tensor<1>,
    slots: std::slice::Iter<'a, Slot>,
    trainable: bool,
}

impl ModuleMapper for Bind<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let range = &self
            .slots
            .next()
            .expect("the slots were listed from this module")
            .range;
        let aligned =
            self.flat
                .clone()
                .narrow(0, range.start, range.len().next_multiple_of(ALIGNMENT));
        let value = if range.len().is_multiple_of(ALIGNMENT) {
            aligned
        } else {
            aligned.narrow(0, 0, range.len())
        };
        let value = value.reshape(param.val().dims());
        Param::initialized(
            param.id,
            if self.trainable {
                value.autodiff().require_grad()
            } else {
                value
            },
        )
    }
}

struct Collect {
    gradients: Option<Gradients>,
    tensors: Vec<Tensor<1>>,
}

impl ModuleVisitor for Collect {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let tensor = match &mut self.gradients {
            Some(gradients) => param
                .val()
                .grad_remove(gradients)
                .expect("the loss uses every parameter"),
            None => param.val(),
        };
        self.tensors.push(tensor.reshape([-1]));
    }
}
