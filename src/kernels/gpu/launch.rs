//! Launches our CUDA C++ and WGSL on CubeCL's stream and buffers. Each kernel is compiled at first use.

use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;

use burn::backend::TensorMetadata;
use burn::tensor::{DType, Shape};
pub(super) use burn_cubecl::kernel::into_contiguous as dense;
use burn_cubecl::{CubeDevice, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor};
use cubecl::ir::{UIntKind, attributes::BufferIOAttr, metadata::Info};
use cubecl::prelude::*;
use cubecl::server::{KernelArguments, MetadataBindingInfo};
use cubecl::{CubeKernel, PrecompiledSource};
use include_dir::{Dir, include_dir};

static CUDA: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/kernels/gpu/cuda");
static WGSL: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/kernels/gpu/wgsl");

/// Part of every kernel's name, so that the cache on disk never serves an older build's kernel.
static CUDA_HASH: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    CUDA.files().for_each(|file| hasher.write(file.contents()));
    hasher.finish()
});

/// WebGPU's limit on workgroups along an axis.
const MAX_WORKGROUPS: usize = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Conv { size: usize, planes: usize },
    ConvWeight { size: usize },
    DirectConv { size: usize },
    Norm { dropout: bool, rectified: bool },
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
        Self {
            source,
            bf16: dtype == DType::BF16,
            aligned,
        }
    }

    /// Channels that one thread moves.
    pub fn lanes(self) -> usize {
        if self.aligned { 8 } else { 1 }
    }

    /// The kernel's parameters are the buffers that it only reads, then those that it writes, then a struct
    /// whose 32-bit fields are `arguments`. A failed launch or capture spoils only what would be written.
    pub fn launch(
        self,
        entry: &'static str,
        blocks: [usize; 3],
        threads: usize,
        [read, written]: [&[&CubeTensor]; 2],
        arguments: &[u32],
    ) {
        let word =
            |pair: &[u32]| u64::from(pair[0]) | u64::from(pair.get(1).copied().unwrap_or(0)) << 32;
        let data: Vec<u64> = arguments.chunks(2).map(word).collect();
        let access = |index| {
            if index < read.len() {
                BufferIOAttr::ReadOnly
            } else {
                BufferIOAttr::ReadWrite
            }
        };
        let (buffers, mut bindings) = ([read, written].concat(), KernelArguments::new());
        for (index, tensor) in buffers.iter().enumerate() {
            bindings = bindings.with_buffer_io(tensor.handle.clone().binding(), access(index));
        }
        let bindings = bindings.with_info(MetadataBindingInfo {
            dynamic_metadata_offset: data.len(),
            data,
        });
        let (cuda_hash, folds) = (
            is_cuda(buffers[0]).then(|| *CUDA_HASH),
            blocks[0].div_ceil(MAX_WORKGROUPS),
        );
        let blocks = if cuda_hash.is_none() && folds > 1 {
            [blocks[0].div_ceil(folds), folds, 1]
        } else {
            blocks
        };
        let [x, y, z] = blocks.map(|count| count as u32);
        let kernel = Kernel {
            program: self,
            entry,
            threads,
            buffers: buffers.len(),
            cuda_hash,
        };
        buffers[0]
            .client
            .launch(Box::new(kernel), CubeCount::Static(x, y, z), bindings);
    }

    /// The files, without their extension, and the constants that they need.
    fn parts(self) -> (&'static [&'static str], Vec<(&'static str, usize)>) {
        let (files, mut settings): (&[_], _) = match self.source {
            Source::Conv { size, planes } => (
                &["tensor_core", "conv"],
                vec![("SIZE", size), ("PLANES", planes)],
            ),
            Source::ConvWeight { size } => (&["tensor_core", "conv_weight"], vec![("SIZE", size)]),
            Source::DirectConv { size } => (&["conv"], vec![("SIZE", size)]),
            Source::Norm { dropout, rectified } => (
                &["norm"],
                vec![("DROPOUT", dropout.into()), ("RECTIFIED", rectified.into())],
            ),
            Source::Layout => (&["layout"], vec![]),
            Source::Spectrum { grid, shells } => {
                (&["spectrum"], vec![("N", grid), ("SHELLS", shells)])
            }
            Source::AdamW => (&["adamw"], vec![]),
        };
        settings.extend([("BF16", self.bf16.into()), ("ALIGNED", self.aligned.into())]);
        (files, settings)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kernel {
    program: Program,
    entry: &'static str,
    threads: usize,
    buffers: usize,
    /// None for WGSL.
    cuda_hash: Option<u64>,
}

impl Kernel {
    fn cuda(&self) -> PrecompiledSource {
        let (files, settings) = self.program.parts();
        let defines: String = settings
            .iter()
            .map(|(name, value)| format!("#define {name} {value}\n"))
            .collect();
        // CubeCL's cache takes two kernels with one text for the same kernel, so the text names the entry.
        let source = format!(
            "// {}, {} threads\n{defines}{}",
            self.entry,
            self.threads,
            text(&CUDA, files, "cu")
        );
        PrecompiledSource {
            source,
            entrypoint_name: self.entry.into(),
            lang: "cuda",
        }
    }

    fn wgsl(&self) -> PrecompiledSource {
        let (files, mut settings) = self.program.parts();
        settings.extend([("THREADS", self.threads), ("BUFFERS", self.buffers)]);
        let constants: String = settings
            .iter()
            .map(|(name, value)| format!("const {name} = {value}u;\n"))
            .collect();
        let source = format!(
            "{constants}{}@compute @workgroup_size(THREADS) fn main(@builtin(workgroup_id) block: vec3u, \
             @builtin(num_workgroups) blocks: vec3u, @builtin(local_invocation_index) thread: u32) {{ \
             {}(block, blocks, thread); }}",
            text(&WGSL, files, "wgsl"),
            self.entry
        );
        PrecompiledSource {
            source,
            entrypoint_name: "main".into(),
            lang: "wgsl",
        }
    }
}

fn text(folder: &'static Dir, names: &[&str], extension: &str) -> String {
    let file = |name| {
        folder
            .get_file(format!("{name}.{extension}"))
            .and_then(|file| file.contents_utf8())
    };
    ["prelude"]
        .iter()
        .chain(names)
        .map(|name| file(name).expect("the source is embedded"))
        .collect()
}

impl CubeKernel for Kernel {
    fn define(&self) -> KernelDefinition {
        let settings = KernelSettings::new(
            CubeDim::new_1d(self.threads as u32).0,
            ExecutionMode::Checked,
            AddressType::U32,
        );
        KernelDefinition {
            body: Scope::root(settings.clone()),
            settings,
            info: Info::default(),
        }
    }

    fn source(&self) -> Option<PrecompiledSource> {
        Some(if self.cuda_hash.is_some() {
            self.cuda()
        } else {
            self.wgsl()
        })
    }
}

impl KernelMetadata for Kernel {
    fn id(&self) -> KernelId {
        // A kernel from the disk cache takes its block size from here.
        let id = KernelId::new::<Self>()
            .cube_dim(CubeDim::new_1d(self.threads as u32).0)
            .info(self.clone());
        // Checking would put a counter in every WGSL loop, and none could be unrolled.
        if self.cuda_hash.is_some() {
            id
        } else {
            id.mode(ExecutionMode::Unchecked)
        }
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
    empty_device_contiguous_dtype(
        beside.client.clone(),
        beside.device.clone(),
        shape.into(),
        dtype,
    )
}

pub(super) fn is_cuda(tensor: &CubeTensor) -> bool {
    matches!(tensor.device, CubeDevice::Cuda(_))
}

/// Only CUDA reports them; other cards are taken to be of middle size.
pub(super) fn multiprocessors(tensor: &CubeTensor) -> usize {
    tensor
        .client
        .properties()
        .hardware
        .num_streaming_multiprocessors
        .unwrap_or(48) as usize
}
