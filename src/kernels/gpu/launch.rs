//! Launches our CUDA C++ and WGSL on CubeCL's stream and buffers. Each kernel is compiled at first
//! use.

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

/// This is part of every kernel's name, so that the cache on disk never serves an older build's
/// kernel.
static CUDA_HASH: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    for file in CUDA.files() {
        hasher.write(file.contents());
    }
    hasher.finish()
});

/// WebGPU's limit on workgroups along an axis.
const MAX_WORKGROUPS: usize = 65_535;

/// How many channels a thread moves at once, where every channel count is a multiple of this.
const ALIGNED_LANES: usize = 8;

/// A source file with its compile-time settings. `prelude.cu` explains the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Program {
    source: Source,
    bf16: bool,
    aligned: bool,
}

impl Program {
    /// Chooses the settings for volumes of this `dtype` that have these `channel_counts`.
    pub fn new(source: Source, dtype: DType, channel_counts: &[usize]) -> Self {
        assert!(matches!(dtype, DType::F32 | DType::BF16));
        let aligned = channel_counts
            .iter()
            .all(|count| count.is_multiple_of(ALIGNED_LANES));
        Self {
            source,
            bf16: dtype == DType::BF16,
            aligned,
        }
    }

    /// How many channels one thread moves.
    pub fn lanes(self) -> usize {
        if self.aligned { ALIGNED_LANES } else { 1 }
    }

    /// Queues one of this program's kernels on the device that holds its buffers.
    pub fn launch(self, launch: Launch) {
        let first_buffer = launch.read.first().unwrap_or(&launch.written[0]);
        let is_cuda = is_cuda(first_buffer);
        let kernel = Kernel {
            program: self,
            entry: launch.entry,
            threads: launch.threads,
            buffers: launch.read.len() + launch.written.len(),
            cuda_hash: is_cuda.then(|| *CUDA_HASH),
        };

        let blocks = if is_cuda {
            launch.blocks
        } else {
            folded(launch.blocks)
        };
        let [x, y, z] = blocks.map(|count| count as u32);
        first_buffer.client.launch(
            Box::new(kernel),
            CubeCount::Static(x, y, z),
            launch.bindings(),
        );
    }

    /// Lists the constants that the source files need.
    fn constants(self) -> Vec<(&'static str, usize)> {
        let mut constants = self.source.constants();
        constants.push(("BF16", self.bf16.into()));
        constants.push(("ALIGNED", self.aligned.into()));
        constants
    }
}

/// A source file, with the compile-time settings that are its own.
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

impl Source {
    /// Names the files that follow the prelude, without their extension.
    fn files(self) -> &'static [&'static str] {
        match self {
            Self::Conv { .. } => &["tensor_core", "conv"],
            Self::ConvWeight { .. } => &["tensor_core", "conv_weight"],
            Self::DirectConv { .. } => &["conv"],
            Self::Norm { .. } => &["norm"],
            Self::Layout => &["layout"],
            Self::Spectrum { .. } => &["spectrum"],
            Self::AdamW => &["adamw"],
        }
    }

    fn constants(self) -> Vec<(&'static str, usize)> {
        match self {
            Self::Conv { size, planes } => vec![("SIZE", size), ("PLANES", planes)],
            Self::ConvWeight { size } | Self::DirectConv { size } => vec![("SIZE", size)],
            Self::Norm { dropout, rectified } => {
                vec![("DROPOUT", dropout.into()), ("RECTIFIED", rectified.into())]
            }
            Self::Spectrum { grid, shells } => vec![("N", grid), ("SHELLS", shells)],
            Self::Layout | Self::AdamW => Vec::new(),
        }
    }

    /// Joins the prelude and this source's files, from one language's `folder`.
    fn text(self, folder: &'static Dir, extension: &str) -> String {
        let mut text = String::new();
        for name in ["prelude"].iter().chain(self.files()) {
            let file = folder.get_file(format!("{name}.{extension}"));
            text += file
                .and_then(|file| file.contents_utf8())
                .expect("the source is embedded");
        }
        text
    }
}

/// One call of a kernel, whose parameters are `read`, then `written`, then the `arguments`.
pub(super) struct Launch<'a> {
    /// The name of the kernel's function.
    pub entry: &'static str,
    pub blocks: [usize; 3],
    /// The number of threads in each block.
    pub threads: usize,
    /// The buffers that the kernel only reads.
    pub read: &'a [&'a CubeTensor],
    /// The buffers that it may write. A failed launch or capture spoils only these.
    pub written: &'a [&'a CubeTensor],
    pub arguments: &'a Arguments,
}

impl Launch<'_> {
    fn bindings(&self) -> KernelArguments {
        let mut bindings = KernelArguments::new();
        for tensor in self.read {
            let buffer = tensor.handle.clone().binding();
            bindings = bindings.with_buffer_io(buffer, BufferIOAttr::ReadOnly);
        }
        for tensor in self.written {
            let buffer = tensor.handle.clone().binding();
            bindings = bindings.with_buffer_io(buffer, BufferIOAttr::ReadWrite);
        }

        let data = self.arguments.packed();
        bindings.with_info(MetadataBindingInfo {
            dynamic_metadata_offset: data.len(),
            data,
        })
    }
}

/// The 32-bit fields of the struct that a kernel takes after its buffers, in their order.
pub(super) struct Arguments(Vec<u32>);

impl Arguments {
    /// Starts with sizes and flags, which the kernels take as `int`.
    pub fn ints<const N: usize>(values: [usize; N]) -> Self {
        Self(values.map(int).into())
    }

    pub fn floats<const N: usize>(self, values: [f32; N]) -> Self {
        self.unsigned(values.map(f32::to_bits))
    }

    pub fn unsigned<const N: usize>(mut self, values: [u32; N]) -> Self {
        self.0.extend(values);
        self
    }

    /// Packs the fields in pairs, since CubeCL carries 64-bit words.
    fn packed(&self) -> Vec<u64> {
        let word = |pair: &[u32]| {
            let low = u64::from(pair[0]);
            let high = u64::from(pair.get(1).copied().unwrap_or(0));
            low | high << 32
        };
        self.0.chunks(2).map(word).collect()
    }
}

/// Folds a row of blocks that is too long for WebGPU into several rows.
fn folded(blocks: [usize; 3]) -> [usize; 3] {
    let rows = blocks[0].div_ceil(MAX_WORKGROUPS);
    if rows > 1 {
        [blocks[0].div_ceil(rows), rows, 1]
    } else {
        blocks
    }
}

/// Everything that tells one compiled kernel from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kernel {
    program: Program,
    entry: &'static str,
    threads: usize,
    buffers: usize,
    /// A kernel in WGSL has none.
    cuda_hash: Option<u64>,
}

impl Kernel {
    fn is_cuda(&self) -> bool {
        self.cuda_hash.is_some()
    }

    fn cuda(&self) -> PrecompiledSource {
        // CubeCL's cache takes two kernels with one text for the same kernel, so the text names the
        // entry.
        let mut source = format!("// {}, {} threads\n", self.entry, self.threads);
        for (name, value) in self.program.constants() {
            source += &format!("#define {name} {value}\n");
        }
        source += &self.program.source.text(&CUDA, "cu");
        PrecompiledSource {
            source,
            entrypoint_name: self.entry.into(),
            lang: "cuda",
        }
    }

    fn wgsl(&self) -> PrecompiledSource {
        let mut constants = self.program.constants();
        constants.push(("THREADS", self.threads));
        constants.push(("BUFFERS", self.buffers));

        let mut source = String::new();
        for (name, value) in constants {
            source += &format!("const {name} = {value}u;\n");
        }
        source += &self.program.source.text(&WGSL, "wgsl");
        source += &format!(
            "@compute @workgroup_size(THREADS) fn main(@builtin(workgroup_id) block: vec3u, \
             @builtin(num_workgroups) blocks: vec3u, \
             @builtin(local_invocation_index) thread: u32) {{ {}(block, blocks, thread); }}",
            self.entry
        );
        PrecompiledSource {
            source,
            entrypoint_name: "main".into(),
            lang: "wgsl",
        }
    }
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
        Some(if self.is_cuda() {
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
        if self.is_cuda() {
            id
        } else {
            id.mode(ExecutionMode::Unchecked)
        }
    }

    fn address_type(&self) -> ElemType {
        UIntKind::U32.into()
    }
}

/// Converts a size to the bits of a kernel's `int`.
pub(super) fn int(value: usize) -> u32 {
    i32::try_from(value).expect("a kernel's sizes fit in 31 bits") as u32
}

pub(super) fn dims<const D: usize>(tensor: &CubeTensor) -> [usize; D] {
    tensor.shape().dims()
}

/// Makes an unwritten tensor on the same device as `beside`.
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

/// Counts the multiprocessors of a tensor's device.
pub(super) fn multiprocessors(tensor: &CubeTensor) -> usize {
    // Only CUDA reports them. Other cards are taken to be of middle size.
    const MIDDLE_SIZE: u32 = 48;

    let hardware = &tensor.client.properties().hardware;
    hardware
        .num_streaming_multiprocessors
        .unwrap_or(MIDDLE_SIZE) as usize
}
