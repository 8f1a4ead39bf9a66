//! Finds out whether a GPU can be used, before CubeCL would panic over it.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use burn::tensor::Device;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};
use cudarc::driver::{result, sys};

use super::Unusable;
use crate::runtime::choice::Choice;

/// Opens GPU `index` if everything that it needs is in place, and returns its device and its name.
pub fn open_cuda(index: usize) -> Result<(Device, String), Unusable> {
    let device = find_device(index).map_err(Unusable::Absent)?;
    let name = usable_name(device).map_err(Unusable::Blocked)?;
    let compiler = compiler_for_driver().map_err(Unusable::Blocked)?;
    toolkit_folder().map_err(Unusable::Blocked)?;

    cache_kernels(compiler);
    Ok((Device::cuda(index), name))
}

/// Lists each thing that CUDA needs, and what was found.
///
/// A login node has no driver, but can still show the rest.
pub fn cuda_requirements() -> Vec<(&'static str, Result<String>)> {
    let driver = cuda_count().and_then(|_| driver_version());
    let mut found = vec![("CUDA driver", driver.map(|version| version.to_string()))];

    for index in 0..cuda_count().unwrap_or(0) {
        let name = find_device(index).and_then(usable_name);
        found.push((
            "CUDA device",
            name.map(|name| format!("cuda:{index}, {name}")),
        ));
    }

    let has_driver = cuda_count().is_ok();
    let compiler = if has_driver {
        compiler_for_driver()
    } else {
        compiler_version()
    };
    found.push(("NVRTC", compiler.map(|version| version.to_string())));

    let toolkit = toolkit_folder().map(|folder| folder.display().to_string());
    found.push(("CUDA headers", toolkit));
    found
}

/// Returns the memory of GPU `index`, in bytes.
pub fn cuda_memory(index: usize) -> Option<usize> {
    let device = find_device(index).ok()?;
    // SAFETY: the driver gave us `device`.
    unsafe { result::device::total_mem(device) }.ok()
}

/// Starts the driver, and counts the GPUs that it shows.
pub fn cuda_count() -> Result<usize> {
    // SAFETY: this loads NVIDIA's library, as any use of the GPU must.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(
        has_driver,
        "no NVIDIA driver was found (libcuda.so); run on a GPU node, or pass {} cpu",
        Choice::Device
    );
    result::init().map_err(|error| {
        anyhow!(
            "the NVIDIA driver found no usable GPU ({:?}); check nvidia-smi and \
             CUDA_VISIBLE_DEVICES",
            error.0
        )
    })?;
    Ok(result::device::get_count()? as usize)
}

/// A release of CUDA.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Version {
    major: i32,
    minor: i32,
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "CUDA {}.{}", self.major, self.minor)
    }
}

/// Keeps compiled kernels in the user's cache folder, unless a `cubecl.toml` names a path and so
/// takes charge.
///
/// Nodes share a home folder. Each has its own cache, since the database must not be shared over a
/// network, and so has each NVRTC, since an older driver cannot load a newer one's code.
fn cache_kernels(compiler: Version) {
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    let has_default_path = matches!(config.environment.path, CacheConfig::Target);
    if has_default_path && let Ok(host) = std::fs::read_to_string("/proc/sys/kernel/hostname") {
        let Version { major, minor } = compiler;
        config.environment.name = format!("cosmoflow-{}-nvrtc-{major}-{minor}", host.trim());
        config.environment.path = CacheConfig::Global;
        config.compilation.cache = true;
    }
    CubeClRuntimeConfig::try_set(config);
}

fn find_device(index: usize) -> Result<sys::CUdevice> {
    let count = cuda_count()?;
    ensure!(
        index < count,
        "there is no GPU {index}: the driver lists {count}, numbered from 0"
    );
    Ok(result::device::get(index as i32)?)
}

/// Returns a GPU's name, if it is new enough for the kernels.
fn usable_name(device: sys::CUdevice) -> Result<String> {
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

fn compiler_version() -> Result<Version> {
    // SAFETY: this loads NVIDIA's library, as any use of the GPU must.
    let has_compiler = unsafe { cudarc::nvrtc::sys::is_culib_present() };
    ensure!(
        has_compiler,
        "NVRTC (libnvrtc.so) was not found; load your cluster's CUDA module, or add the toolkit's \
         lib64 folder to LD_LIBRARY_PATH"
    );

    let mut version = Version { major: 0, minor: 0 };
    // SAFETY: the library is present, and the call only writes these integers.
    unsafe { cudarc::nvrtc::sys::nvrtcVersion(&mut version.major, &mut version.minor) }.result()?;
    Ok(version)
}

/// Returns the newest CUDA that the driver supports. [`cuda_count`] must have found the driver.
fn driver_version() -> Result<Version> {
    let mut code = 0;
    // SAFETY: the library is present, and the call only writes this integer.
    unsafe { sys::cuDriverGetVersion(&mut code) }.result()?;
    Ok(Version {
        major: code / 1000,
        minor: code % 1000 / 10,
    })
}

/// Returns NVRTC's version, if the driver can load its code.
fn compiler_for_driver() -> Result<Version> {
    let compiler = compiler_version()?;
    let driver = driver_version()?;
    ensure!(
        compiler <= driver,
        "NVRTC is from {compiler}, but the driver loads code only up to {driver}; load an older \
         CUDA module"
    );
    Ok(compiler)
}

/// Finds the toolkit whose headers the kernels are compiled against.
fn toolkit_folder() -> Result<PathBuf> {
    cubecl::cuda::install::cuda_path()
        .filter(|folder| folder.join("include/cuda_runtime.h").exists())
        .context(
            "the CUDA headers were not found; set CUDA_PATH to the toolkit's folder, which holds \
             include/cuda_runtime.h",
        )
}
