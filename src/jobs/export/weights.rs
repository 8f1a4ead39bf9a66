//! A run's weights as the state dict of the PyTorch networks in `benches/`.

use std::path::Path;

use anyhow::Result;
use burn::module::Module;
use ndarray::ArrayView5;

use crate::io::atomic::Output;
use crate::io::tensors::{self, NamedArray};
use crate::nn::{Network, Slot, UNet};
use crate::run::{Checkpoints, read_config};

/// A name, a shape and values.
type Entry = (String, Vec<usize>, Vec<f32>);

/// The file's note is the run's config. Returns the number of parameters.
pub fn export_weights(folder: &Path, output: Output) -> Result<usize> {
    let (config, files) = (read_config(folder)?, Checkpoints(folder));
    let entries = match config.pix2pix() {
        Some((_, shape)) => convert(files, &config.pix2pix_network(shape), |slot, values| {
            let Some((side, level)) = slot
                .name
                .strip_suffix(".affine")
                .and_then(|layer| layer.split_once('.'))
            else {
                return Ok(vec![convolution(slot, values, 1.0)?]);
            };
            let place = level.parse::<usize>()? + if side == "decoder" { shape.levels } else { 0 };
            Ok(vec![(
                format!("affines.{place}"),
                slot.shape.clone(),
                values.to_vec(),
            )])
        }),
        None => convert(files, &config.network(), |slot, values| {
            of_unet(slot, values, config.has_stem())
        }),
    }?;
    let arrays = entries.iter().map(|(name, shape, values)| NamedArray {
        name: name.clone(),
        shape,
        values,
    });
    tensors::write_to(output, &Vec::from_iter(arrays), &config)?;
    Ok(entries.iter().map(|(.., values)| values.len()).sum())
}

fn convert(
    files: Checkpoints,
    network: &Network<impl Module>,
    entries: impl Fn(&Slot, &[f32]) -> Result<Vec<Entry>>,
) -> Result<Vec<Entry>> {
    let weights = files.weights(network)?;
    let by_slot = network
        .slots()
        .iter()
        .map(|slot| entries(slot, &weights[slot.range.clone()]));
    Ok(by_slot.collect::<Result<Vec<_>>>()?.concat())
}

fn of_unet(
    slot @ Slot { name, shape, .. }: &Slot,
    values: &[f32],
    has_stem: bool,
) -> Result<Vec<Entry>> {
    let pace = UNet::pace(name, has_stem);
    if let Some(norm) = name.strip_suffix("affine") {
        let rows = ["weight", "bias"].iter().zip(values.chunks(shape[1]));
        return Ok(rows
            .map(|(part, row)| (format!("{norm}{part}"), vec![row.len()], row.to_vec()))
            .collect());
    } else if shape.len() == 1 {
        return Ok(vec![(
            name.clone(),
            shape.clone(),
            values.iter().map(|value| value * pace).collect(),
        )]);
    }
    let mut entry = convolution(slot, values, pace)?;
    // The time's layers are dense ones.
    entry
        .1
        .truncate(if name.split('.').any(|module| module == "time") {
            2
        } else {
            5
        });
    Ok(vec![entry])
}

/// From `[x, y, z, in, out]` to `[out, in, x, y, z]`.
fn convolution(slot: &Slot, values: &[f32], factor: f32) -> Result<Entry> {
    let turned = ArrayView5::from_shape(<[usize; 5]>::try_from(&slot.shape[..])?, values)?
        .permuted_axes([4, 3, 0, 1, 2]);
    Ok((
        slot.name.clone(),
        turned.shape().to_vec(),
        turned.iter().map(|value| value * factor).collect(),
    ))
}
