//! `cosmoflow doctor`.

use anyhow::Result;

use crate::compute::{Compute, DeviceChoice};
use crate::io::PROGRAM;
use crate::kernels::Isa;
use crate::runtime::memory::Limit;
use crate::runtime::progress::Silent;
use crate::runtime::ranks;

/// Show the devices and memory that cosmoflow would use here, and what is missing for CUDA
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow doctor")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<String> {
        let chosen = Compute::open(DeviceChoice::Auto, None, &Silent)?;
        let device = format!("{}, {}", chosen.name, chosen.precision.name());

        let mut lines = vec![
            PROGRAM.to_owned(),
            row("Device", &device),
            row("Kernels", &kernels_of(&chosen)),
            row("CPU", &Compute::cpu().name),
            row("Memory", &memory()),
        ];
        lines.extend(cuda_rows());
        lines.push(row("wgpu", &wgpu()));
        lines.push(row("MPI", &mpi()));
        Ok(lines.join("\n"))
    }
}

fn row(name: &str, finding: &str) -> String {
    format!("{name:<14}{finding}")
}

fn kernels_of(compute: &Compute) -> String {
    let backend = compute.name.split([' ', ':']).next();
    match backend {
        Some("cuda") => "CUDA C++ on the tensor cores, compiled by NVRTC at first use".to_owned(),
        Some("wgpu") => "WGSL, with direct convolutions".to_owned(),
        _ => format!("Winograd's convolution, in {}", Isa::best().name()),
    }
}

fn memory() -> String {
    let limit = Limit::of_host();
    format!("{} {:.1} GB", limit.source, limit.bytes / 1e9)
}

fn wgpu() -> String {
    match Compute::open(DeviceChoice::Wgpu(None), None, &Silent) {
        Ok(compute) => compute.name,
        Err(error) => format!("{error:#}"),
    }
}

fn mpi() -> String {
    match ranks::library() {
        Some(library) => library,
        None => "this build has no MPI; rebuild it with --features mpi".to_owned(),
    }
}

#[cfg(feature = "cuda")]
fn cuda_rows() -> Vec<String> {
    let requirements = crate::kernels::gpu::cuda_requirements().into_iter();
    requirements
        .map(|(name, finding)| match finding {
            Ok(found) => row(name, &found),
            Err(error) => row(name, &format!("missing: {error:#}")),
        })
        .collect()
}

#[cfg(not(feature = "cuda"))]
fn cuda_rows() -> Vec<String> {
    let remedy = "this build has no CUDA; rebuild it with --features cuda, which needs no toolkit";
    let driver = if std::path::Path::new("/proc/driver/nvidia").exists() {
        "NVIDIA's is loaded"
    } else {
        "missing: no NVIDIA driver is loaded here; run on a GPU node"
    };
    vec![row("CUDA", remedy), row("CUDA driver", driver)]
}
