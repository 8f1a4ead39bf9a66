//! Launches our CUDA C++ on CubeCL's stream and buffers. NVRTC compiles each kernel at first use.

use burn::backend::TensorMetadata;
use burn::tensor::{DType, Shape};
pub(super) use burn_cubecl::kernel::into_contiguous as dense;
use burn_cubecl::{ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor};
use cubecl::ir::{UIntKind, metadata::Info};
use cubecl::prelude::*;
use cubecl::server::{KernelArguments, MetadataBindingInfo};
use cubecl::{CubeKernel, PrecompiledSource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Conv { size: usize, planes: usize },
    ConvWeight { size: usize },
    Norm { dropout: bool },
    Layout,
    Spectrum { grid: usize, shells: usize },
    AdamW,
}

/// A source file with its compile-time settings; `prelude.cu` explains the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Program {
    source: Source,
    bf16: bool,
    aligned: bool,
}

impl Program {
    pub fn new(source: Source, dtype: DType, channel_counts: &[usize]) -> Self {
        assert!(matches!(dtype, DType::F32 | DType::BF16));
        let aligned = channel_counts.iter().all(|count| count.is_multiple_of(8));
        Self { source, bf16: dtype == DType::BF16, aligned }
    }

    /// Channels that one thread moves.
    pub fn lanes(self) -> usize {
        if self.aligned { 8 } else { 1 }
    }

    /// `arguments` are the 32-bit fields of the kernel's last parameter, in order.
    pub fn launch(
        self,
        entry: &'static str,
        blocks: [usize; 3],
        threads: usize,
        buffers: &[&CubeTensor],
        arguments: &[u32],
    ) {
        let word = |pair: &[u32]| u64::from(pair[0]) | u64::from(pair.get(1).copied().unwrap_or(0)) << 32;
        let data: Vec<u64> = arguments.chunks(2).map(word).collect();
        let bindings = KernelArguments::new()
            .with_buffers(buffers.iter().map(|tensor| tensor.handle.clone().binding()).collect())
            .with_info(MetadataBindingInfo { dynamic_metadata_offset: data.len(), data });
        let [x, y, z] = blocks.map(|count| count as u32);
        let kernel = Kernel { program: self, entry, threads: threads as u32 };
        buffers[0].client.launch(Box::new(kernel), CubeCount::Static(x, y, z), bindings);
    }

    fn text(self) -> String {
        let tensor_core = include_str!("tensor_core.cu");
        let (settings, files) = match self.source {
            Source::Conv { size, planes } => {
                (vec![("SIZE", size), ("PLANES", planes)], vec![tensor_core, include_str!("conv.cu")])
            }
            Source::ConvWeight { size } => (vec![("SIZE", size)], vec![tensor_core, include_str!("conv_weight.cu")]),
            Source::Norm { dropout } => (vec![("DROPOUT", dropout.into())], vec![include_str!("norm.cu")]),
            Source::Layout => (vec![], vec![include_str!("layout.cu")]),
            Source::Spectrum { grid, shells } => {
                (vec![("N", grid), ("SHELLS", shells)], vec![include_str!("spectrum.cu")])
            }
            Source::AdamW => (vec![], vec![include_str!("adamw.cu")]),
        };
        let settings = [("BF16", self.bf16.into()), ("ALIGNED", self.aligned.into())].into_iter().chain(settings);
        let defines: String = settings.map(|(name, value)| format!("#define {name} {value}\n")).collect();
        defines + include_str!("prelude.cu") + &files.concat()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kernel {
    program: Program,
    entry: &'static str,
    threads: u32,
}

impl CubeKernel for Kernel {
    fn define(&self) -> KernelDefinition {
        let settings = KernelSettings::new(CubeDim::new_1d(self.threads).0, ExecutionMode::Checked, AddressType::U32);
        KernelDefinition { body: Scope::root(settings.clone()), settings, info: Info::default() }
    }

    fn source(&self) -> Option<PrecompiledSource> {
        Some(PrecompiledSource { source: self.program.text(), entrypoint_name: self.entry.into(), lang: "cuda" })
    }
}

impl KernelMetadata for Kernel {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>().info(self.clone())
    }

    fn address_type(&self) -> ElemType {
        UIntKind::U32.into()
    }
}

/// Sizes as kernel arguments, which are `int`.
pub(super) fn ints<const N: usize>(values: [usize; N]) -> [u32; N] {
    values.map(|value| i32::try_from(value).expect("a kernel's sizes fit in 31 bits") as u32)
}

pub(super) fn dims<const D: usize>(tensor: &CubeTensor) -> [usize; D] {
    tensor.shape().dims()
}

/// An unwritten tensor on the same device as `beside`.
pub(super) fn empty(beside: &CubeTensor, shape: impl Into<Shape>, dtype: DType) -> CubeTensor {
    empty_device_contiguous_dtype(beside.client.clone(), beside.device.clone(), shape.into(), dtype)
}

pub(super) fn multiprocessors(tensor: &CubeTensor) -> usize {
    tensor.client.properties().hardware.num_streaming_multiprocessors.expect("CUDA reports it") as usize
}
