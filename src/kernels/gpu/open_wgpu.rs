//! Finds a GPU through Vulkan, Metal or DirectX, before CubeCL would panic over a missing one.

use anyhow::anyhow;
use burn::tensor::{Device, DeviceKind};
use cubecl::device::WgpuDeviceKind;

use super::Unusable;
use super::cube::Gpu;
use crate::runtime::choice::Choice;

/// Which of wgpu's adapters may be used.
pub enum Adapter {
    /// Any but a software driver, which is far slower than our CPU kernels.
    Hardware,
    Any,
    /// The discrete GPU of this number.
    Discrete(usize),
}

/// Opens the best adapter that is allowed, and returns its device and its name.
pub fn open_wgpu(adapter: Adapter) -> Result<(Device, String), Unusable> {
    let candidates = match adapter {
        Adapter::Hardware => vec![Kind::discrete(0), Kind::INTEGRATED],
        Adapter::Any => vec![Kind::discrete(0), Kind::INTEGRATED, Kind::DEFAULT],
        Adapter::Discrete(index) => vec![Kind::discrete(index)],
    };
    let Some(kind) = candidates.into_iter().find(Kind::exists) else {
        return Err(Unusable::Absent(anyhow!(
            "wgpu found no such GPU; check its Vulkan or Metal driver, or pass {} cpu",
            Choice::Device
        )));
    };

    let device = Device::wgpu(kind.burn);
    let name = match device.identity() {
        Some(identity) => identity.name,
        None => "unnamed".into(),
    };
    Ok((device, name))
}

/// Gives the bytes in the largest buffer that an open adapter's driver can bind.
pub fn largest_wgpu_buffer(device: &Device) -> u64 {
    Gpu::of(device).client.properties().memory.max_page_size
}

/// One kind of adapter, as each library names it. Only CubeCL can say whether it exists.
struct Kind {
    cubecl: WgpuDeviceKind,
    burn: DeviceKind,
}

impl Kind {
    const INTEGRATED: Self = Self {
        cubecl: WgpuDeviceKind::IntegratedGpu(0),
        burn: DeviceKind::IntegratedGpu(0),
    };
    const DEFAULT: Self = Self {
        cubecl: WgpuDeviceKind::DefaultDevice,
        burn: DeviceKind::DefaultDevice,
    };

    fn discrete(index: usize) -> Self {
        Self {
            cubecl: WgpuDeviceKind::DiscreteGpu(index),
            burn: DeviceKind::DiscreteGpu(index),
        }
    }

    fn exists(&self) -> bool {
        cubecl::Device::wgpu(self.cubecl.clone()).is_ok()
    }
}
