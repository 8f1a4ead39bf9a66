//! An observation on the device, with the transforms that every stage uses.

use burn::tensor::Device;

use crate::grid::{Field, Grid, Lattice, Modes, Scheme};
use crate::observe::periodic::{BoxModel, Setting};
use crate::runtime::memory::MemoryUse;

pub(super) struct ObservedBox {
    pub delta: Grid,
    pub model: BoxModel,
    /// The scheme that the initial conditions are assigned by.
    pub target_scheme: Scheme,
    pub memory_use: MemoryUse,
    /// To spare memory these are not kept, but made again at each use.
    transforms: Option<Transforms>,
}

struct Transforms {
    delta: Modes,
    log_density: Modes,
}

impl ObservedBox {
    pub fn new(field: &Field, setting: Setting, device: &Device, memory_use: MemoryUse) -> Self {
        let lattice = Lattice::of(field, device);
        let mut observed = Self {
            delta: lattice.grid(field),
            model: BoxModel::new(setting, &lattice),
            target_scheme: setting.target_scheme,
            memory_use,
            transforms: None,
        };
        if memory_use == MemoryUse::Ample {
            observed.transforms = Some(Transforms {
                delta: observed.delta_modes(),
                log_density: observed.log_modes(),
            });
        }
        observed
    }

    pub fn lattice(&self) -> &Lattice {
        self.delta.lattice()
    }

    /// Gives ℓ, the logarithm of the observed density.
    pub fn log_density(&self) -> Grid {
        self.model.log_density(&self.delta)
    }

    pub fn delta_modes(&self) -> Modes {
        match &self.transforms {
            Some(transforms) => transforms.delta.clone(),
            None => self.delta.modes(),
        }
    }

    pub fn log_modes(&self) -> Modes {
        match &self.transforms {
            Some(transforms) => transforms.log_density.clone(),
            None => self.log_density().modes(),
        }
    }
}
