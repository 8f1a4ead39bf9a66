//! Writes a run's weights as the state dict of the PyTorch networks in `benches/`.

use std::path::Path;

use anyhow::Result;
use burn::module::Module;
use ndarray::ArrayView5;

use crate::io::atomic::Output;
use crate::io::tensors::{self, NamedArray};
use crate::nn::{Network, Slot, UNet};
use crate::run::{Checkpoints, read_config};

/// Writes the weights with the run's config as the file's note, and returns how many there are.
pub fn export_weights(folder: &Path, output: Output) -> Result<usize> {
    let config = read_config(folder)?;
    let checkpoints = Checkpoints(folder);
    let state_dict = match config.pix2pix() {
        Some((_, shape)) => {
            let network = config.pix2pix_network(shape);
            state_dict(checkpoints, &network, |slot, values| {
                Ok(vec![convert_pix2pix(slot, values, shape.levels)?])
            })?
        }
        None => state_dict(checkpoints, &config.network(), |slot, values| {
            convert_unet(slot, values, config.has_stem())
        })?,
    };

    let arrays: Vec<NamedArray> = state_dict.iter().map(TorchTensor::as_array).collect();
    tensors::write_to(output, &arrays, &config)?;
    Ok(state_dict.iter().map(|tensor| tensor.values.len()).sum())
}

/// One entry of a state dict.
struct TorchTensor {
    name: String,
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl TorchTensor {
    fn as_array(&self) -> NamedArray<'_> {
        NamedArray {
            name: self.name.clone(),
            shape: &self.shape,
            values: &self.values,
        }
    }
}

/// Reads the network's weights, and converts each of its parameters.
fn state_dict(
    checkpoints: Checkpoints,
    network: &Network<impl Module>,
    convert: impl Fn(&Slot, &[f32]) -> Result<Vec<TorchTensor>>,
) -> Result<Vec<TorchTensor>> {
    let weights = checkpoints.weights(network)?;
    let mut tensors = Vec::new();
    for slot in network.slots() {
        tensors.extend(convert(slot, &weights[slot.range.clone()])?);
    }
    Ok(tensors)
}

/// Converts a parameter of the flow's U-Net. PyTorch's network has no pace, which is the factor
/// by which ours multiplies a stored weight, so that goes into the values.
fn convert_unet(slot: &Slot, values: &[f32], has_stem: bool) -> Result<Vec<TorchTensor>> {
    if let Some(norm) = slot.name.strip_suffix("affine") {
        let (scales, shifts) = values.split_at(slot.shape[1]);
        return Ok(vec![
            vector(format!("{norm}weight"), scales.to_vec()),
            vector(format!("{norm}bias"), shifts.to_vec()),
        ]);
    }

    let pace = UNet::pace(&slot.name, has_stem);
    if slot.shape.len() == 1 {
        let biases = values.iter().map(|value| value * pace).collect();
        return Ok(vec![vector(slot.name.clone(), biases)]);
    }

    let mut tensor = convolution(slot, values, pace)?;
    // The layers that embed the time are dense ones, of shape `[out, in]`.
    if slot.name.split('.').any(|module| module == "time") {
        tensor.shape.truncate(2);
    }
    Ok(vec![tensor])
}

/// Converts a parameter of a pix2pix network with this many levels. PyTorch's network keeps its
/// norms in one list: the encoder's, and then the decoder's.
fn convert_pix2pix(slot: &Slot, values: &[f32], levels: usize) -> Result<TorchTensor> {
    let norm = slot.name.strip_suffix(".affine");
    let Some((side, level)) = norm.and_then(|norm| norm.split_once('.')) else {
        return convolution(slot, values, 1.0);
    };
    let level: usize = level.parse()?;
    let index = if side == "decoder" {
        levels + level
    } else {
        level
    };
    Ok(TorchTensor {
        name: format!("affines.{index}"),
        shape: slot.shape.clone(),
        values: values.to_vec(),
    })
}

fn vector(name: String, values: Vec<f32>) -> TorchTensor {
    TorchTensor {
        name,
        shape: vec![values.len()],
        values,
    }
}

/// Turns a kernel from `[x, y, z, in, out]` to `[out, in, x, y, z]`, and multiplies it by `factor`.
fn convolution(slot: &Slot, values: &[f32], factor: f32) -> Result<TorchTensor> {
    let shape: [usize; 5] = slot.shape.as_slice().try_into()?;
    let turned = ArrayView5::from_shape(shape, values)?.permuted_axes([4, 3, 0, 1, 2]);
    Ok(TorchTensor {
        name: slot.name.clone(),
        shape: turned.shape().to_vec(),
        values: turned.iter().map(|value| value * factor).collect(),
    })
}
