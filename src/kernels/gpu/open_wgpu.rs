//! Finds a GPU through Vulkan, Metal or DirectX, before CubeCL would panic over a missing one.

use anyhow::anyhow;
use burn::tensor::{Device, DeviceKind};
use cubecl::device::WgpuDeviceKind;

use super::Unusable;

pub enum Adapter {
    /// Any but a software driver, which is far slower than our CPU kernels.
    Hardware,
    Any,
    Discrete(usize),
}

/// The device and its name.
pub fn open_wgpu(adapter: Adapter) -> Result<(Device, String), Unusable> {
    let discrete = |index| {
        (
            WgpuDeviceKind::DiscreteGpu(index),
            DeviceKind::DiscreteGpu(index),
        )
    };
    let mut kinds = vec![
        discrete(0),
        (
            WgpuDeviceKind::IntegratedGpu(0),
            DeviceKind::IntegratedGpu(0),
        ),
    ];
    match adapter {
        Adapter::Hardware => {}
        Adapter::Any => kinds.push((WgpuDeviceKind::DefaultDevice, DeviceKind::DefaultDevice)),
        Adapter::Discrete(index) => kinds = vec![discrete(index)],
    }
    let (_, kind) = kinds
        .into_iter()
        .find(|(kind, _)| cubecl::Device::wgpu(kind.clone()).is_ok())
        .ok_or_else(|| {
            Unusable::Absent(anyhow!(
                "wgpu found no such GPU; check its Vulkan or Metal driver, or pass --device cpu"
            ))
        })?;
    let device = Device::wgpu(kind);
    let name = device
        .identity()
        .map_or_else(|| "unnamed".into(), |identity| identity.name);
    Ok((device, name))
}
