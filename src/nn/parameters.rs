//! A network's parameters as one flat vector, so that an optimiser step is one kernel and not
//! hundreds.

use std::sync::Mutex;

use anyhow::Result;
use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{Device, Gradients, Tensor};

use super::unet::UNet;
use crate::kernels::transfer::{moved, to_device, to_host};
use crate::kernels::{Placed, leading, pack};
use crate::runtime::random::{Stream, normal_values};

/// Slots start on 512-byte boundaries, where a slice of a GPU buffer needs no copy.
const ALIGNMENT: usize = 128;

/// An architecture with its starting weights, and the layout of its flat vector.
pub struct Network<M = UNet> {
    template: M,
    slots: Vec<Slot>,
    /// The pace of each value in the flat vector, on the device that last used it. It is None if
    /// every pace is 1.
    paces: Option<Mutex<Tensor<1>>>,
}

/// A module that a [`Network`] can hold.
pub trait Paced: Module {
    /// Returns the factor that multiplies the stored parameter of this name before it is used.
    /// Adam's steps have one size, so this scales the parameter's learning rate.
    fn pace_of(&self, _name: &str) -> f32 {
        1.0
    }
}

/// One parameter tensor's place in the flat vector.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its path in the module tree, such as `encoder.0.blocks.1.conv1.weight`.
    pub name: String,
    pub shape: Vec<usize>,
    pub range: std::ops::Range<usize>,
}

impl<M: Paced> Network<M> {
    pub fn new(template: M) -> Self {
        let mut lister = ListSlots {
            path: Vec::new(),
            slots: Vec::new(),
        };
        template.visit(&mut lister);
        let slots = lister.slots;

        let mut paces = None;
        if slots.iter().any(|slot| template.pace_of(&slot.name) != 1.0) {
            let length = next_start(&slots);
            let mut values = vec![1.0; length];
            for slot in &slots {
                values[slot.range.clone()].fill(template.pace_of(&slot.name));
            }
            paces = Some(Mutex::new(to_device(values, [length], &Device::flex())));
        }
        Self {
            template,
            slots,
            paces,
        }
    }
}

impl<M: Module> Network<M> {
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub fn parameter_count(&self) -> usize {
        self.slots.iter().map(|slot| slot.range.len()).sum()
    }

    /// The length of the flat vector, which includes the zeros between slots.
    pub fn flat_length(&self) -> usize {
        next_start(&self.slots)
    }

    pub fn starting_weights(&self) -> Result<Vec<f32>> {
        to_host(self.flatten(&self.template, None))
    }

    /// Adds noise to the starting weights, so that no branch is silent in a check or a timing.
    pub fn busy_weights(&self, stream: Stream) -> Result<Vec<f32>> {
        let mut weights = self.starting_weights()?;
        let noise = normal_values(stream.named("busy"), weights.len());
        for slot in &self.slots {
            let outputs = slot.shape[slot.shape.len() - 1];
            let fan_in = slot.range.len() / outputs;
            let sigma = 0.5 / (fan_in.max(8) as f32).sqrt();
            for index in slot.range.clone() {
                weights[index] += sigma * noise[index];
            }
        }
        Ok(weights)
    }

    /// Returns the network with these weights.
    pub fn with_weights(&self, flat: Tensor<1>) -> M {
        self.bind(flat, false)
    }

    /// Returns the `loss` of the network with these weights, and its gradient as a flat vector.
    pub fn loss_and_gradient(
        &self,
        flat: Tensor<1>,
        loss: impl FnOnce(&M) -> Tensor<1>,
    ) -> (Tensor<1>, Tensor<1>) {
        let network = self.bind(flat, true);
        let loss = loss(&network);
        let gradient = self.flatten(&network, Some(loss.backward()));
        (loss.inner(), self.paced(gradient))
    }

    fn bind(&self, flat: Tensor<1>, trainable: bool) -> M {
        let mut binder = Bind {
            flat: self.paced(flat),
            slots: self.slots.iter(),
            trainable,
        };
        self.template.clone().map(&mut binder)
    }

    /// Multiplies stored weights into the ones that are used, or the gradient of those into the
    /// gradient of the stored ones. That takes one launch, where each layer would take several.
    fn paced(&self, flat: Tensor<1>) -> Tensor<1> {
        let Some(paces) = &self.paces else {
            return flat;
        };
        let mut paces = paces.lock().expect("no holder of the lock panics");
        if paces.device() != flat.device() {
            *paces = moved(paces.clone(), &flat.device()).expect("the paces can be read");
        }
        flat * paces.clone()
    }

    /// Lays out the parameters of `network` as a flat vector, or their `gradients` if given.
    fn flatten(&self, network: &M, gradients: Option<Gradients>) -> Tensor<1> {
        let mut collector = Collect {
            gradients,
            tensors: Vec::new(),
        };
        network.visit(&mut collector);

        let place = |(slot, values): (&Slot, Tensor<1>)| Placed {
            start: slot.range.start,
            values,
        };
        let parts = self.slots.iter().zip(collector.tensors).map(place);
        pack(parts.collect(), self.flat_length())
    }
}

/// Where a slot that came after these would start.
fn next_start(slots: &[Slot]) -> usize {
    slots
        .last()
        .map_or(0, |slot| slot.range.end.next_multiple_of(ALIGNMENT))
}

/// Walks a module and gives each parameter a slot.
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
        let shape = param.val().dims().to_vec();
        let start = next_start(&self.slots);
        let range = start..start + shape.iter().product::<usize>();
        self.slots.push(Slot {
            name: self.path.join("."),
            shape,
            range,
        });
    }
}

/// Replaces each parameter of a module with its slice of the flat vector.
struct Bind<'a> {
    flat: Tensor<1>,
    slots: std::slice::Iter<'a, Slot>,
    trainable: bool,
}

impl ModuleMapper for Bind<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let slot = self
            .slots
            .next()
            .expect("the slots were listed from this module");
        let length = slot.range.len();

        // A GPU slices without a copy only if both ends are aligned. So the slot is cut with its
        // padding first, and then trimmed.
        let padded_length = length.next_multiple_of(ALIGNMENT);
        let padded = self.flat.clone().narrow(0, slot.range.start, padded_length);

        let mut tensor = leading(padded, length).reshape(param.val().dims());
        if self.trainable {
            tensor = tensor.autodiff().require_grad();
        }
        Param::initialized(param.id, tensor)
    }
}

/// Walks a module and flattens each parameter, or its gradient.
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
