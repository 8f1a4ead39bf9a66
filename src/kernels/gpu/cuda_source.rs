//! Writes out the CUDA C++ of `#[cube]` kernels, so that a machine with no GPU can compile it.
//!
//! With `COSMOFLOW_CUDA_SOURCES=FOLDER`, each kernel that is launched, on any GPU or on software
//! Vulkan, goes to a file there. `scripts/compile_cuda.py` takes that folder.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cubecl::cuda::{CudaCompilationOptions, CudaCompiler};
use cubecl::{Compiler, CubeKernel, ExecutionMode};

/// Gives the folder for the sources, if they are wanted.
pub fn folder() -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("COSMOFLOW_CUDA_SOURCES").map(PathBuf::from));
    FOLDER.as_deref()
}

/// Writes a kernel's source, unless an earlier launch has done so.
///
/// # Panics
/// If it cannot, since a check that leaves a kernel out must not pass.
pub fn write(kernel: &dyn CubeKernel, folder: &Path) {
    let type_name = kernel.name().rsplit("::").next().unwrap_or_default();
    let path = folder.join(kernel.id().entrypoint_name(type_name) + ".cu");
    if path.exists() {
        return;
    }

    // These are the settings of a real launch on an A100 or an H100.
    let mut definition = kernel.define();
    definition.settings.execution_mode = ExecutionMode::Unchecked;
    let mut options = CudaCompilationOptions::default();
    options.cpp.supports_features.grid_constants = true;
    options.cpp.supports_features.fast_math = true;

    let source = CudaCompiler::default()
        .compile(definition, &options)
        .unwrap_or_else(|error| panic!("{type_name} has no CUDA source: {error}"));
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&path, source.to_string()))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}
