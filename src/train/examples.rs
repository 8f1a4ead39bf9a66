//! The store of examples. They live on the device as far as they fit, then in the host's memory,
//! and beyond that in a cache file, or else they are made again whenever they are needed.

use std::path::Path;

use anyhow::{Context, Result};
use burn::tensor::{Device, Tensor};

use super::Plan;
use crate::grid::{Crop, Excerpt};
use crate::kernels::transfer::{HostArray, is_host, moved, to_device, to_host};
use crate::runtime::progress::Progress;
use crate::runtime::ranks;
use crate::runtime::scratch_file::ScratchFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExampleSet {
    Training,
    Validation,
}

/// The room that examples may take.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    /// This is a GPU's own memory, so it is zero on the CPU.
    pub device_bytes: f64,
    pub host_bytes: f64,
    /// A folder for those that fit in neither, if they cost far more to make than to read back.
    /// Without one, they are made again on another thread, so they must be made on the host.
    pub cache: Option<&'a Path>,
}

/// Makes the example with this number as cubes `[field, N, N, N]`.
type Maker<'a> = dyn Fn(usize) -> Result<Tensor<4>> + Sync + 'a;

/// The training examples and then the validation examples, which all have one shape.
pub struct Examples<'a> {
    training_count: usize,
    validation_count: usize,
    grid: usize,
    device: Device,
    /// The first examples. With shuffled epochs, no other choice would be hit more often.
    kept: Vec<Tensor<4>>,
    spilled: Option<ScratchFile>,
    make: Box<Maker<'a>>,
}

impl<'a> Examples<'a> {
    /// Makes the plan's examples of `grid`³ cells, to be trained on by the `device`. Those that
    /// deserve a cache are costly, so the ranks share the work of making them.
    pub fn prepare(
        plan: Plan,
        grid: usize,
        device: &Device,
        budget: Budget,
        make: impl Fn(usize) -> Result<Tensor<4>> + Sync + 'a,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let count = plan.training_pairs + plan.validation_pairs;
        let mut filling = Filling {
            device,
            left: budget,
            kept: Vec::new(),
            spilled: None,
            spilled_count: 0,
        };
        progress.begin("preparing examples", 0, count);

        if budget.cache.is_some() && ranks::count() > 1 {
            let values = |index| to_host(make(index)?);
            ranks::in_turn(count, values, |_, values| {
                filling.add(host_cubes(values, grid))?;
                progress.advance(1);
                Ok(())
            })?;
        } else {
            for index in 0..count {
                let has_room = filling.add(make(index)?)?;
                if !has_room {
                    progress.advance(count - index);
                    break;
                }
                progress.advance(1);
            }
        }
        Ok(Self {
            training_count: plan.training_pairs,
            validation_count: plan.validation_pairs,
            grid,
            device: device.clone(),
            kept: filling.kept,
            spilled: filling.spilled,
            make: Box::new(make),
        })
    }

    /// Makes a store of one training example, which stays on the device that it is on.
    pub fn of_one(example: Tensor<4>) -> Self {
        Self {
            training_count: 1,
            validation_count: 0,
            grid: example.dims()[1],
            device: example.device(),
            kept: vec![example],
            spilled: None,
            make: Box::new(|_| unreachable!("the one example is kept")),
        }
    }

    pub fn count(&self, split: ExampleSet) -> usize {
        match split {
            ExampleSet::Training => self.training_count,
            ExampleSet::Validation => self.validation_count,
        }
    }

    pub fn grid(&self) -> usize {
        self.grid
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Finds a crop of an example. This does only the host's work, so any thread may call it. An
    /// example that is not on the device gives an excerpt on the host, with just the crop's cells.
    pub fn excerpt(&self, split: ExampleSet, index: usize, crop: Crop) -> Result<Excerpt> {
        let number = match split {
            ExampleSet::Training => index,
            ExampleSet::Validation => self.training_count + index,
        };
        let cubes = if let Some(cubes) = self.kept.get(number) {
            cubes.clone()
        } else if let Some(file) = &self.spilled {
            host_cubes(file.read(number - self.kept.len())?, self.grid)
        } else {
            (self.make)(number)?
        };

        let is_in_place = number < self.kept.len() && cubes.device() == self.device;
        let excerpt = Excerpt { cubes, crop };
        Ok(if is_in_place {
            excerpt
        } else {
            excerpt.trimmed()
        })
    }
}

fn host_cubes(values: Vec<f32>, grid: usize) -> Tensor<4> {
    let shape = [values.len() / grid.pow(3), grid, grid, grid];
    to_device(values, shape, &Device::flex())
}

/// A store that is being filled.
struct Filling<'a> {
    device: &'a Device,
    left: Budget<'a>,
    kept: Vec<Tensor<4>>,
    spilled: Option<ScratchFile>,
    spilled_count: usize,
}

impl Filling<'_> {
    /// Puts the next example in the fastest place that has room. Returns false if there is none.
    fn add(&mut self, example: Tensor<4>) -> Result<bool> {
        let bytes = (example.shape().num_elements() * size_of::<f32>()) as f64;
        if !is_host(self.device) && bytes <= self.left.device_bytes {
            self.left.device_bytes -= bytes;
            self.kept.push(moved(example, self.device)?);
        } else if bytes <= self.left.host_bytes {
            self.left.host_bytes -= bytes;
            self.kept.push(moved(example, &Device::flex())?);
        } else if let Some(folder) = self.left.cache {
            let example = HostArray::of(example)?;
            self.spill(example.values(), folder).with_context(|| {
                format!(
                    "{}: cannot keep examples here; set data.cache, or raise data.memory_gb",
                    folder.display()
                )
            })?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn spill(&mut self, example: &[f32], folder: &Path) -> Result<()> {
        let file = match &self.spilled {
            Some(file) => file,
            None => {
                std::fs::create_dir_all(folder)?;
                self.spilled
                    .insert(ScratchFile::new(folder, example.len())?)
            }
        };
        file.write(self.spilled_count, example)?;
        self.spilled_count += 1;
        Ok(())
    }
}
