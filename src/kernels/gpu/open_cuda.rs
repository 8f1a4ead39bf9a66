//! Finds out whether a GPU can be used, before CubeCL would panic over it.

use anyhow::{Context, anyhow, ensure};
use burn::tensor::Device;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};
use cudarc::driver::{result, sys};

use super::Unusable;

/// GPU `index` and its name, if everything that it needs is in place.
pub fn open_cuda(index: usize) -> Result<(Device, String), Unusable> {
    let device = find_device(index).map_err(Unusable::Absent)?;
    let needs = || Ok((usable_name(device)?, compiler_for_driver()?, headers()?));
    let (name, compiler, _) = needs().map_err(Unusable::Blocked)?;
    cache_kernels(compiler);
    Ok((Device::cuda(index), name))
}

/// Each thing that CUDA needs, and what was found. A login node has no driver, but can still show the rest.
pub fn cuda_requirements() -> Vec<(&'static str, anyhow::Result<String>)> {
    let in_words = |[major, minor]: [i32; 2]| format!("CUDA {major}.{minor}");
    let mut found = vec![(
        "CUDA driver",
        cuda_count().and_then(|_| driver_version()).map(in_words),
    )];
    let gpu = |index| {
        Ok(format!(
            "cuda:{index}, {}",
            usable_name(find_device(index)?)?
        ))
    };
    found.extend((0..cuda_count().unwrap_or(0)).map(|index| ("CUDA device", gpu(index))));
    let compiler = if cuda_count().is_ok() {
        compiler_for_driver()
    } else {
        compiler_version()
    };
    found.push(("NVRTC", compiler.map(in_words)));
    found.push((
        "CUDA headers",
        headers().map(|path| path.display().to_string()),
    ));
    found
}

/// In bytes.
pub fn cuda_memory(index: usize) -> Option<usize> {
    let device = find_device(index).ok()?;
    // SAFETY: the driver gave us `device`.
    unsafe { result::device::total_mem(device) }.ok()
}

/// Keeps compiled kernels in the user's cache folder, unless a `cubecl.toml` names a path and so takes charge.
///
/// Nodes share a home folder. Each has its own cache, since the database must not be shared over a
/// network, and so has each NVRTC, since an older driver cannot load a newer one's code.
fn cache_kernels([major, minor]: [i32; 2]) {
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    if let (CacheConfig::Target, Ok(host)) = (
        &config.environment.path,
        std::fs::read_to_string("/proc/sys/kernel/hostname"),
    ) {
        config.environment.name = format!("cosmoflow-{}-nvrtc-{major}-{minor}", host.trim());
        (config.environment.path, config.compilation.cache) = (CacheConfig::Global, true);
    }
    CubeClRuntimeConfig::try_set(config);
}

pub fn cuda_count() -> anyhow::Result<usize> {
    // SAFETY: this loads NVIDIA's library, as any use of the GPU must.
    ensure!(
        unsafe { sys::is_culib_present() },
        "no NVIDIA driver was found (libcuda.so); run on a GPU node, or pass --device cpu"
    );
    result::init().map_err(|error| {
        anyhow!("the NVIDIA driver found no usable GPU ({:?}); check nvidia-smi and CUDA_VISIBLE_DEVICES", error.0)
    })?;
    Ok(result::device::get_count()? as usize)
}

fn find_device(index: usize) -> anyhow::Result<sys::CUdevice> {
    let count = cuda_count()?;
    ensure!(
        index < count,
        "there is no GPU {index}: the driver lists {count}, numbered from 0"
    );
    Ok(result::device::get(index as i32)?)
}

fn usable_name(device: sys::CUdevice) -> anyhow::Result<String> {
    let name = result::device::get_name(device)?;
    let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    // SAFETY: the driver gave us `device`.
    let major = unsafe { result::device::get_attribute(device, attribute) }?;
    ensure!(
        major >= 8,
        "the {name} has compute capability {major}.x, and the kernels need 8.0 (A100) or later"
    );
    Ok(name)
}

fn compiler_version() -> anyhow::Result<[i32; 2]> {
    // SAFETY: as for the driver.
    ensure!(
        unsafe { cudarc::nvrtc::sys::is_culib_present() },
        "NVRTC (libnvrtc.so) was not found; load your cluster's CUDA module, or add the toolkit's lib64 folder to LD_LIBRARY_PATH"
    );
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is present, and the call only writes these integers.
    unsafe { cudarc::nvrtc::sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    Ok([major, minor])
}

/// Once [`cuda_count`] has found the driver.
fn driver_version() -> anyhow::Result<[i32; 2]> {
    let mut version = 0;
    // SAFETY: as for NVRTC's.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok([version / 1000, version % 1000 / 10])
}

fn compiler_for_driver() -> anyhow::Result<[i32; 2]> {
    let (compiler, driver) = (compiler_version()?, driver_version()?);
    ensure!(
        compiler <= driver,
        "NVRTC is from CUDA {}.{}, but the driver loads code only up to CUDA {}.{}; load an older CUDA module",
        compiler[0],
        compiler[1],
        driver[0],
        driver[1]
    );
    Ok(compiler)
}

fn headers() -> anyhow::Result<std::path::PathBuf> {
    cubecl::cuda::install::cuda_path().filter(|path| path.join("include/cuda_runtime.h").exists()).context(
        "the CUDA headers were not found; set CUDA_PATH to the toolkit's folder, which holds include/cuda_runtime.h",
    )
}
