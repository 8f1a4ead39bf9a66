//! The names that `cubecl-cuda` mentions from `cubecl-llvm`, with no LLVM behind them.
//!
//! cosmoflow compiles its kernels through NVRTC (CubeCL's `cuda-cpp` feature), so none of this
//! runs. The real crate downloads LLVM as it builds, which fails on a cluster without internet.

use cubecl_core::ir::nvidia::SmArch;
use cubecl_core::prelude::KernelDefinition;
use cubecl_server::{compiler::CompilationError, kernel::BufferIOAttr};

pub mod nvptx {
    pub mod ptx_version {
        #[derive(Clone, Copy, Debug)]
        pub enum PtxVersion {}

        impl PtxVersion {
            pub fn for_driver(_version: i32) -> Option<Self> {
                None
            }
        }

        impl std::fmt::Display for PtxVersion {
            fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match *self {}
            }
        }
    }
}

pub mod shared {
    pub mod lowered_features {
        pub enum GpuTarget {
            Nvptx,
        }

        pub fn restrict_features<Properties>(_: &mut Properties, _: GpuTarget) {}
    }
}

#[derive(Clone, Debug)]
pub enum LlvmTarget {
    Nvptx,
}

#[derive(Clone, Debug)]
pub struct PlironCompiler {
    pub target: LlvmTarget,
}

impl PlironCompiler {
    pub fn compile(
        &mut self,
        _: KernelDefinition,
        _: &PlironOptions,
    ) -> Result<PlironArtifact, CompilationError> {
        unreachable!("the cuda-cpp feature sends every kernel to NVRTC")
    }

    pub fn lang_tag(&self) -> &'static str {
        "llvm"
    }
}

#[derive(Default)]
pub struct PlironOptions {
    pub arch: Option<()>,
    pub sm_arch: Option<SmArch>,
    pub ptx_version: Option<nvptx::ptx_version::PtxVersion>,
    pub grid_constants: bool,
}

#[non_exhaustive]
pub enum PlironArtifact {
    NvptxCode(NvptxModule),
}

#[derive(Debug)]
pub struct NvptxModule {
    pub ir: String,
    pub ptx: Vec<std::ffi::c_char>,
    pub entrypoint: String,
    pub shared_memory_size: usize,
    pub io: Vec<BufferIOAttr>,
}
