use anyhow::Result;

use crate::compute::{Compute, DeviceChoice};
use crate::io::PROGRAM;
use crate::kernels::Isa;
use crate::runtime::memory::Limit;
use crate::runtime::progress::Silent;
use crate::runtime::ranks;

/// Say which devices and kernels this build would use here, and what is missing for CUDA
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow doctor")]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<String> {
        let (chosen, memory) = (
            Compute::open(DeviceChoice::Auto, None, &Silent)?,
            Limit::of_host(),
        );
        let kernels = match chosen.name.split([' ', ':']).next() {
            Some("cuda") => {
                "CUDA C++ on the tensor cores, compiled by NVRTC at first use".to_owned()
            }
            Some("wgpu") => "WGSL, with direct convolutions".to_owned(),
            _ => format!("Winograd's convolution, in {}", Isa::best().name()),
        };
        let wgpu = match Compute::open(DeviceChoice::Wgpu(None), None, &Silent) {
            Ok(compute) => compute.name,
            Err(error) => format!("{error:#}"),
        };
        let mut rows = vec![
            (
                "Device",
                format!("{}, {}", chosen.name, chosen.precision.name()),
            ),
            ("Kernels", kernels),
            ("CPU", Compute::cpu().name),
            (
                "Memory",
                format!("{} {:.1} GB", memory.source, memory.bytes / 1e9),
            ),
        ];
        rows.extend(cuda());
        rows.push(("wgpu", wgpu));
        let no_mpi = || "this build has no MPI; rebuild it with --features mpi".to_owned();
        rows.push(("MPI", ranks::library().unwrap_or_else(no_mpi)));
        Ok(rows
            .iter()
            .fold(PROGRAM.to_owned(), |text, (name, finding)| {
                text + &format!("\n{name:<14}{finding}")
            }))
    }
}

#[cfg(feature = "cuda")]
fn cuda() -> Vec<(&'static str, String)> {
    let in_words = |(name, finding): (_, Result<_>)| {
        (
            name,
            finding.unwrap_or_else(|why| format!("missing: {why:#}")),
        )
    };
    crate::kernels::gpu::cuda_requirements()
        .into_iter()
        .map(in_words)
        .collect()
}

#[cfg(not(feature = "cuda"))]
fn cuda() -> Vec<(&'static str, String)> {
    let remedy = "this build has no CUDA; rebuild it with --features cuda, which needs no toolkit";
    let driver = match std::path::Path::new("/proc/driver/nvidia").exists() {
        true => "NVIDIA's is loaded",
        false => "missing: no NVIDIA driver is loaded here; run on a GPU node",
    };
    vec![
        ("CUDA", remedy.to_owned()),
        ("CUDA driver", driver.to_owned()),
    ]
}
