//! Copies between the host and a device, and counts what they move.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, anyhow};
use burn::backend::{Flex, TensorMetadata, tensor::FloatTensor};
use burn::tensor::{Device, Tensor, TensorData};

use crate::runtime::choice::Choice;

static UPLOADED: AtomicU64 = AtomicU64::new(0);
static DOWNLOADED: AtomicU64 = AtomicU64::new(0);

/// Makes a tensor of these values. On the CPU it takes their memory over without a copy.
pub fn to_device<const D: usize>(
    values: Vec<f32>,
    shape: [usize; D],
    device: &Device,
) -> Tensor<D> {
    if !is_host(device) {
        Traffic::count_upload(size_of_val(values.as_slice()));
    }
    // CUDA would pad the rows of any other shape, and copy them one by one.
    let length = values.len();
    Tensor::<1>::from_data(TensorData::new(values, [length]), device).reshape(shape)
}

/// Reads a tensor's values. On a GPU this waits for all queued work, so its faults show here.
pub fn to_host<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    let is_download = !is_host(&tensor.device());
    let data = tensor.try_into_data().map_err(device_failure)?;
    // The data is lazy, so it is only here that a GPU is waited for.
    let values: Vec<f32> = data.try_into_vec_as().map_err(device_failure)?;
    if is_download {
        Traffic::count_download(size_of_val(values.as_slice()));
    }
    Ok(values)
}

fn device_failure(error: impl Display) -> anyhow::Error {
    anyhow!(
        "the device failed; if it ran out of memory, lower train.micro_batch or {}: {error}",
        Choice::Batch
    )
}

/// Brings a tensor to `device`, which costs nothing if it is there already.
pub fn moved<const D: usize>(tensor: Tensor<D>, device: &Device) -> Result<Tensor<D>> {
    if tensor.device() == *device {
        return Ok(tensor);
    }
    let shape = tensor.dims();
    Ok(to_device(to_host(tensor)?, shape, device))
}

/// Tells the CPU from a GPU.
pub fn is_host(device: &Device) -> bool {
    *device == Device::flex()
}

/// The bytes that this process has copied to and from GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub uploaded: u64,
    pub downloaded: u64,
}

impl Traffic {
    pub fn so_far() -> Self {
        Self {
            uploaded: UPLOADED.load(Ordering::Relaxed),
            downloaded: DOWNLOADED.load(Ordering::Relaxed),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            uploaded: self.uploaded - earlier.uploaded,
            downloaded: self.downloaded - earlier.downloaded,
        }
    }

    pub(super) fn count_upload(bytes: usize) {
        UPLOADED.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(super) fn count_download(bytes: usize) {
        DOWNLOADED.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

/// Values in the host's memory, which slices and the CPU's tensors can share without a copy.
#[derive(Clone, Debug)]
pub struct HostArray(FloatTensor<Flex>);

impl HostArray {
    pub fn new(values: Vec<f32>) -> Self {
        let shape = [values.len()];
        Self::sharing(to_device(values, shape, &Device::flex()))
    }

    /// Downloads a GPU's tensor, or shares the memory of the CPU's.
    pub fn of<const D: usize>(tensor: Tensor<D>) -> Result<Self> {
        Ok(Self::sharing(moved(tensor, &Device::flex())?))
    }

    /// Takes a tensor that is on the CPU.
    pub(super) fn sharing<const D: usize>(tensor: Tensor<D>) -> Self {
        let tensor = tensor
            .try_into_primitive::<Flex>()
            .expect("the tensor is on the CPU");
        if tensor.as_slice::<f32>().is_some() {
            Self(tensor)
        } else {
            Self(tensor.to_contiguous())
        }
    }

    pub fn values(&self) -> &[f32] {
        self.0.as_slice().expect("the tensor is contiguous")
    }

    /// Says whether dropping this would free the values.
    pub(super) fn is_unshared(&self) -> bool {
        self.0.is_unique()
    }

    /// Copies the values only if something else shares them.
    pub fn into_values(self) -> Vec<f32> {
        self.0
            .into_data()
            .try_into_vec_as()
            .expect("the tensor holds f32")
    }

    /// Uploads the values to a GPU, or shares them with the CPU.
    pub fn tensor<const D: usize>(&self, shape: [usize; D], device: &Device) -> Tensor<D> {
        assert_eq!(
            shape.iter().product::<usize>(),
            self.0.shape().num_elements()
        );
        if is_host(device) {
            Tensor::from_primitive::<Flex>(self.0.reshape(shape.into()))
        } else {
            to_device(self.values().to_vec(), shape, device)
        }
    }
}
