//! Where the network runs, and in what precision.

use anyhow::{Result, bail};
use burn::tensor::{Device, FloatDType};
use serde::{Deserialize, Serialize};

use crate::kernels::Isa;
#[cfg(feature = "gpu")]
use crate::kernels::gpu;
use crate::runtime::memory::Limit;
use crate::runtime::progress::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    /// By number, or else the one that falls to this rank.
    Cuda(Option<usize>),
    /// The best adapter, or a discrete GPU by number.
    Wgpu(Option<usize>),
}

impl std::str::FromStr for DeviceChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_lowercase();
        match text
            .split_once(':')
            .map_or((&*text, None), |(name, index)| {
                (name, Some(index.parse::<u16>()))
            }) {
            ("auto", None) => Ok(Self::Auto),
            ("cpu", None) => Ok(Self::Cpu),
            ("cuda", None) => Ok(Self::Cuda(None)),
            ("cuda", Some(Ok(index))) => Ok(Self::Cuda(Some(index.into()))),
            ("wgpu", None) => Ok(Self::Wgpu(None)),
            ("wgpu", Some(Ok(index))) => Ok(Self::Wgpu(Some(index.into()))),
            _ => bail!("expected auto, cpu, cuda, cuda:N, wgpu or wgpu:N"),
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
    /// Cells that are enough to occupy the device, so that a larger batch of samples would only cost memory.
    pub batch_cells: usize,
    /// A GPU's own, where it tells.
    pub memory: Option<Limit>,
}

impl Compute {
    pub fn cpu() -> Self {
        let name = format!(
            "CPU ({}, {} threads)",
            Isa::best().name(),
            rayon::current_num_threads()
        );
        Self {
            device: Device::flex(),
            precision: Precision::F32,
            is_gpu: false,
            name,
            batch_cells: 1 << 18,
            memory: None,
        }
    }

    /// Without a `precision`, CUDA computes in bf16 and the rest in f32.
    pub fn open(
        choice: DeviceChoice,
        precision: Option<Precision>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut compute = match (open_cuda(choice, progress)?, precision) {
            (Some(cuda), _) => cuda,
            (None, Some(Precision::Bf16)) if matches!(choice, DeviceChoice::Wgpu(_)) => {
                bail!("wgpu has no bf16; leave out --precision")
            }
            (None, Some(Precision::Bf16)) => Self::cpu(),
            (None, _) => open_wgpu(choice, progress)?.unwrap_or_else(Self::cpu),
        };
        compute.precision = precision.unwrap_or(compute.precision);
        progress.note(&format!(
            "device: {}, {}",
            compute.name,
            compute.precision.name()
        ));
        Ok(compute)
    }
}

fn open_cuda(choice: DeviceChoice, _progress: &dyn Progress) -> Result<Option<Compute>> {
    match choice {
        #[cfg(feature = "cuda")]
        DeviceChoice::Auto | DeviceChoice::Cuda(_) => {
            // Slurm may show each rank only its own GPU.
            let own = || crate::runtime::ranks::on_node().0 % gpu::cuda_count().unwrap_or(1).max(1);
            let index = if let DeviceChoice::Cuda(Some(index)) = choice {
                index
            } else {
                own()
            };
            let cuda = usable(
                gpu::open_cuda(index),
                &format!("cuda:{index}"),
                (Precision::Bf16, 1 << 23),
                choice,
                _progress,
            )?;
            let memory = || {
                gpu::cuda_memory(index).map(|bytes| Limit {
                    bytes: bytes as f64,
                    source: "the GPU has",
                })
            };
            Ok(cuda.map(|cuda| Compute {
                memory: memory(),
                ..cuda
            }))
        }
        #[cfg(not(feature = "cuda"))]
        DeviceChoice::Cuda(_) => {
            bail!("this build has no CUDA; rebuild it with --features cuda")
        }
        _ => Ok(None),
    }
}

fn open_wgpu(choice: DeviceChoice, _progress: &dyn Progress) -> Result<Option<Compute>> {
    match choice {
        #[cfg(feature = "wgpu")]
        DeviceChoice::Auto | DeviceChoice::Wgpu(_) => {
            let adapter = match choice {
                DeviceChoice::Wgpu(index) => {
                    index.map_or(gpu::Adapter::Any, gpu::Adapter::Discrete)
                }
                _ => gpu::Adapter::Hardware,
            };
            // Most drivers limit a buffer to 2 GB.
            usable(
                gpu::open_wgpu(adapter),
                "wgpu",
                (Precision::F32, 1 << 21),
                choice,
                _progress,
            )
        }
        #[cfg(not(feature = "wgpu"))]
        DeviceChoice::Wgpu(_) => {
            bail!("this build has no wgpu; rebuild it with --features wgpu")
        }
        _ => Ok(None),
    }
}

/// A GPU that was asked for by name must open, but `auto` goes on without one.
#[cfg(feature = "gpu")]
fn usable(
    opened: Result<(Device, String), gpu::Unusable>,
    label: &str,
    (precision, batch_cells): (Precision, usize),
    choice: DeviceChoice,
    progress: &dyn Progress,
) -> Result<Option<Compute>> {
    match opened {
        Ok((device, name)) => Ok(Some(Compute {
            device,
            precision,
            is_gpu: true,
            batch_cells,
            memory: None,
            name: format!("{label} ({name})"),
        })),
        Err(gpu::Unusable::Absent(_)) if choice == DeviceChoice::Auto => Ok(None),
        Err(gpu::Unusable::Blocked(why)) if choice == DeviceChoice::Auto => {
            progress.note(&format!("not using {label}: {why}"));
            Ok(None)
        }
        Err(gpu::Unusable::Absent(why) | gpu::Unusable::Blocked(why)) => Err(why),
    }
}

/// Runs the CPU's work on one of the pool's own threads. From outside, each parallel loop would have to
/// wake the pool and then its caller, which costs as much as a small layer. A GPU's stream stays put.
pub fn on_workers<R: Send>(device: &Device, work: impl FnOnce() -> R + Send) -> R {
    if *device == Device::flex() {
        rayon::scope(|_| work())
    } else {
        work()
    }
}

pub use crate::kernels::transfer::to_host;
