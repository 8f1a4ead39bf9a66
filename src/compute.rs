//! Where the network runs, and in what precision.

use anyhow::{Result, bail};
use burn::tensor::{Device, FloatDType, Tensor};
use serde::{Deserialize, Serialize};

use crate::kernels::Isa;
use crate::progress::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl std::str::FromStr for DeviceChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(index)) => Ok(Self::Cuda(index)),
                _ => bail!("expected auto, cpu, cuda or cuda:N"),
            },
        }
    }
}

/// The type of the network's activations. Weights, sums and the flow's state are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        }
    }

    pub fn dtype(self) -> FloatDType {
        match self {
            Self::F32 => FloatDType::F32,
            Self::Bf16 => FloatDType::BF16,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Compute {
    pub device: Device,
    pub precision: Precision,
    pub is_gpu: bool,
    pub name: String,
}

impl Compute {
    pub fn cpu() -> Self {
        let name = format!("CPU ({}, {} threads)", Isa::best().name(), rayon::current_num_threads());
        Self { device: Device::flex(), precision: Precision::F32, is_gpu: false, name }
    }

    /// Without a `precision`, the CPU computes in f32 and a GPU in bf16.
    pub fn open(choice: DeviceChoice, precision: Option<Precision>, progress: &dyn Progress) -> Result<Self> {
        let mut compute = open_gpu(choice, progress)?.unwrap_or_else(Self::cpu);
        if precision == Some(Precision::Bf16) && !compute.is_gpu {
            bail!("bf16 needs a GPU, and this command would run on the CPU; leave out --precision");
        }
        compute.precision = precision.unwrap_or(compute.precision);
        progress.note(&format!("device: {}, {}", compute.name, compute.precision.name()));
        Ok(compute)
    }
}

#[cfg(feature = "cuda")]
fn open_gpu(choice: DeviceChoice, progress: &dyn Progress) -> Result<Option<Compute>> {
    use crate::kernels::cuda::{Unusable, probe};
    let index = match choice {
        DeviceChoice::Cpu => return Ok(None),
        DeviceChoice::Auto => 0,
        DeviceChoice::Cuda(index) => index,
    };
    match probe(index) {
        Ok(name) => {
            let name = format!("cuda:{index} ({name})");
            Ok(Some(Compute { device: Device::cuda(index), precision: Precision::Bf16, is_gpu: true, name }))
        }
        Err(Unusable::Absent(_)) if choice == DeviceChoice::Auto => Ok(None),
        Err(Unusable::Blocked(why)) if choice == DeviceChoice::Auto => {
            progress.note(&format!("not using the GPU: {why}"));
            Ok(None)
        }
        Err(Unusable::Absent(why) | Unusable::Blocked(why)) => Err(why),
    }
}

#[cfg(not(feature = "cuda"))]
fn open_gpu(choice: DeviceChoice, _: &dyn Progress) -> Result<Option<Compute>> {
    match choice {
        DeviceChoice::Cuda(_) => {
            bail!("this build has no CUDA; rebuild it with `cargo build --release --features cuda`")
        }
        _ => Ok(None),
    }
}

/// A tensor's values on the host. On a GPU this waits for all queued work, so its faults show here.
pub fn to_host<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    let data = tensor
        .try_into_data()
        .map_err(|error| anyhow::anyhow!("the device failed; if it ran out of memory, lower train.batch: {error}"))?;
    Ok(data.try_into_vec_as()?)
}
