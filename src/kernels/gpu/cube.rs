//! Launches `#[cube]` kernels, which CubeCL compiles to CUDA or to WGSL at first use.
//!
//! The kernels see flat buffers and index them in 32 bits. CUDA's cache on disk keys each kernel by
//! the binary's build ID, which `build.rs` asks for, so it never serves an older build's kernel.

use burn::backend::{DispatchDevice, TensorMetadata};
use burn::tensor::{DType, Device, Tensor};
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::{CubeBackend, CubeDevice, tensor::CubeTensor};
use cubecl::prelude::{BufferArg, Client, CubeCount};
use cubecl::server::Handle;

/// The threads in every block, which is the most that WebGPU promises.
pub const THREADS: usize = 256;

/// Launches a kernel on `blocks` blocks of [`THREADS`] threads. A few more may run, so the kernel
/// must check `CUBE_POS` or `ABSOLUTE_POS`.
///
/// The kernel needs `#[cube(launch_unchecked, create_dummy_kernel)]`, and the caller must make sure
/// that it stays within its buffers. The arguments may be evaluated twice.
macro_rules! launch {
    ($kernel:ident, $gpu:expr, $blocks:expr, $($argument:expr),* $(,)?) => {{
        let client = &$gpu.client;
        let blocks = $gpu.folded($blocks);
        let threads = cubecl::CubeDim::new_1d($crate::kernels::gpu::cube::THREADS as u32);
        #[cfg(feature = "cuda")]
        if let Some(folder) = $crate::kernels::gpu::cuda_source::folder() {
            let kernel = $kernel::create_dummy_kernel(
                client.properties_shared(),
                client.target_properties_shared(),
                blocks.clone(),
                threads,
                $($argument),*
            );
            $crate::kernels::gpu::cuda_source::write(&kernel, folder);
        }
        $kernel::launch_unchecked(client, blocks, threads, $($argument),*)
    }};
}
pub(crate) use launch;

/// A GPU, as the kernels' launchers see it.
pub struct Gpu {
    pub client: Client,
    pub device: CubeDevice,
}

impl Gpu {
    pub fn of(device: &Device) -> Self {
        let device = device.clone().inner();
        let DispatchDevice::Cube(device) = device.as_dispatch() else {
            panic!("{device:?} is not a GPU");
        };
        Self {
            client: device.client(),
            device: device.clone(),
        }
    }

    /// Allocates `length` unwritten 32-bit words.
    pub fn empty(&self, length: usize) -> Buffer {
        // No driver binds an empty buffer.
        Buffer::new(self.client.empty(length.max(1) * size_of::<f32>()), length)
    }

    /// Views a buffer as a dense f32 tensor.
    pub fn tensor<const D: usize>(&self, buffer: Buffer, shape: [usize; D]) -> Tensor<D> {
        assert_eq!(shape.iter().product::<usize>(), buffer.length);
        Tensor::from_primitive::<CubeBackend>(CubeTensor::new_contiguous(
            self.client.clone(),
            self.device.clone(),
            shape.into(),
            buffer.handle,
            DType::F32,
        ))
    }

    /// Counts the buffers that one kernel may take. CubeCL needs one more for the scalars.
    pub fn max_buffers(&self) -> usize {
        self.client.properties().hardware.max_bindings as usize - 1
    }

    /// Gives the bytes of shared memory that a block may have.
    pub fn max_shared_bytes(&self) -> usize {
        self.client.properties().hardware.max_shared_memory_size
    }

    /// Folds a row of blocks into several if it is too long, as 65,536 is for WebGPU.
    pub fn folded(&self, blocks: usize) -> CubeCount {
        let longest = self.client.properties().hardware.max_cube_count.0 as usize;
        let rows = blocks.div_ceil(longest).max(1);
        CubeCount::Static(blocks.div_ceil(rows) as u32, rows as u32, 1)
    }
}

/// Dense 32-bit words on a GPU.
#[derive(Clone)]
pub struct Buffer {
    pub handle: Handle,
    length: usize,
}

impl Buffer {
    pub fn new(handle: Handle, length: usize) -> Self {
        assert!(length <= 1 << 32, "a buffer's indices fit in 32 bits");
        Self { handle, length }
    }

    /// Shares the memory of an f32 tensor on a GPU, or copies it if it has gaps.
    pub fn of<const D: usize>(tensor: Tensor<D>) -> Self {
        let tensor = tensor
            .try_into_primitive::<CubeBackend>()
            .expect("the tensor is on a GPU");
        assert_eq!(tensor.dtype, DType::F32);
        let length = tensor.shape().num_elements();
        Self::new(into_contiguous(tensor).handle, length)
    }

    /// Passes the buffer to a kernel, as a slice of any type.
    pub fn arg(&self) -> BufferArg {
        // SAFETY: the handle holds this many words.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.length) }
    }
}
