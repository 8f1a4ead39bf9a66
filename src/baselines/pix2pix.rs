//! The DarkAI paper's method: a regression from the galaxies to rescaled fields, by mean squared
//! error.
//!
//! An example holds the mask, the targets and then the inputs. With the Wiener filter, that
//! filter's fields lead the inputs, and the targets are corrections to them.

use std::f32::consts::{LN_10, LOG10_E};

use anyhow::Result;
use burn::tensor::{Device, FloatDType, Tensor};

use crate::compute::Compute;
use crate::grid::{Components, Crop, Excerpt, Grid, Lattice, cut_volumes};
use crate::infer::survey_config::{Inputs, SurveyConfig};
use crate::infer::wiener::{self, Feature, WienerPosterior};
use crate::kernels::{Tensors, masked_square_error};
use crate::nn::{DropoutMasks, Pix2Pix, Pix2PixShape};
use crate::observe::survey::{Matter, Observed, Quantity};

/// The paper's a (Eq. 7).
const DENSITY_OFFSET: f32 = 0.02;
/// The paper's b (Eq. 8), in km/s.
const VELOCITY_SCALE: f32 = 3000.0;
/// This is about the size of a correction to the Wiener filter, after those rescalings.
const CORRECTION_SCALE: f32 = 0.02;
/// This brings the rescaled fields to order 1, where they are among other inputs.
const INPUT_GAIN: f32 = 8.0;
/// The features of the Wiener filter that the network is given.
const FILTER_FEATURES: [Feature; 3] =
    [Feature::Residual, Feature::Kaiser, Feature::RadialAdvection];

/// The method, for the fields and the inputs that a config asks for.
#[derive(Clone, Copy)]
pub struct Baseline<'a>(pub &'a SurveyConfig);

/// Volumes `[example, N, N, N, channel]` on the device.
#[derive(Clone)]
pub struct Batch {
    /// The mask is repeated for each target.
    mask: Tensor<5>,
    targets: Tensor<5>,
    inputs: Tensor<5>,
}

/// The network's answer for one whole example, beside the truth.
pub struct Comparison {
    pub loss: f64,
    pub mask: Grid,
    /// This and the estimate hold the components of the first quantity, in physical units.
    pub truth: Vec<Grid>,
    pub estimate: Vec<Grid>,
}

impl Baseline<'_> {
    pub fn shape(self, grid: usize, width: usize) -> Pix2PixShape {
        Pix2PixShape {
            inputs: self.input_components().count(),
            outputs: self.0.components(),
            width,
            levels: self.0.levels(grid),
            starts_silent: self.corrects_filter(),
        }
    }

    /// Estimates each component of the config's fields, smoothed, and zero outside the mask.
    /// `filter` is the observation's Wiener filter, if the config asks for one.
    pub fn estimate(
        self,
        network: &Pix2Pix,
        observed: &Observed,
        filter: Option<&WienerPosterior>,
        compute: &Compute,
    ) -> Result<Vec<Grid>> {
        // The network's pass is the peak of memory, so the mask is not held through it.
        let mask = || mask_on_device(observed, filter, &compute.device);
        let mut inputs = self.inputs(observed, filter, &mask())?;
        let lattice = inputs[0].lattice().clone();
        let volume = Grid::interleave(&inputs);
        inputs.truncate(self.filtered_inputs());

        let outputs = outputs_as_grids(network, volume, &lattice, compute);
        let mask = mask();
        let fields = self.decode(&outputs, &inputs);
        Ok(fields
            .map(|field| mask.select(field, 0.0).stored())
            .collect())
    }

    /// Makes a training example on the `device`, which must be the filter's if there is one.
    pub fn example(
        self,
        observed: &Observed,
        filter: Option<&WienerPosterior>,
        truth: &Matter,
        device: &Device,
    ) -> Result<Vec<Grid>> {
        let mask = mask_on_device(observed, filter, device);
        let inputs = self.inputs(observed, filter, &mask)?;
        let truth = wiener::upload_matter(truth, &self.0.quantities(), mask.lattice());
        let mut targets = self.encode(truth, &mask);
        for (target, filtered) in targets.iter_mut().zip(&inputs[..self.filtered_inputs()]) {
            *target = (&*target - filtered / INPUT_GAIN) / CORRECTION_SCALE;
        }
        Ok([vec![mask], targets, inputs].concat())
    }

    /// Cuts a batch from examples on the device.
    pub fn batch(self, excerpts: &[Excerpt]) -> Batch {
        let mask = Components::scalars(1).repeated(self.0.components());
        let targets = Components::of_widths(&self.target_widths()).starting_at(1);
        Batch {
            mask: cut_volumes(excerpts, &mask),
            targets: cut_volumes(excerpts, &targets),
            inputs: cut_volumes(excerpts, &self.input_components()),
        }
    }

    /// Returns the paper's Eq. 6, with the cells outside the mask left out of the sum.
    pub fn loss(
        network: &Pix2Pix,
        batch: Batch,
        masks: &mut DropoutMasks,
        compute: &Compute,
    ) -> Tensor<1> {
        let outputs = flat_outputs(network, batch.inputs, masks, compute);
        masked_square_error(
            outputs.reshape(batch.targets.dims()),
            batch.targets,
            batch.mask,
        )
    }

    /// Runs the network on a whole `example`, which lies on this lattice.
    pub fn compare(
        self,
        network: &Pix2Pix,
        example: Tensor<4>,
        lattice: &Lattice,
        compute: &Compute,
    ) -> Result<Comparison> {
        let whole = Excerpt {
            cubes: example.clone(),
            crop: Crop::whole(lattice.side()),
        };
        let volume = cut_volumes(&[whole], &self.input_components());
        let outputs = outputs_as_grids(network, volume, lattice, compute);

        let fields = lattice.unstack(example);
        let mask = fields[0].clone();
        let (targets, inputs) = fields[1..].split_at(outputs.len());
        let mut square_error = lattice.constant(0.0);
        for (output, target) in outputs.iter().zip(targets) {
            square_error = square_error + (output - target).squared();
        }

        let compared = self.0.quantities()[0].components();
        Ok(Comparison {
            loss: mask.select(square_error, 0.0).mean()? / outputs.len() as f64,
            truth: self.decode(targets, inputs).take(compared).collect(),
            estimate: self.decode(&outputs, inputs).take(compared).collect(),
            mask,
        })
    }

    fn corrects_filter(self) -> bool {
        self.0.inputs == Inputs::Wiener
    }

    /// Counts the inputs that are the Wiener filter's fields.
    fn filtered_inputs(self) -> usize {
        if self.corrects_filter() {
            self.0.components()
        } else {
            0
        }
    }

    /// Lists the quantity of each output channel.
    fn output_quantities(self) -> impl Iterator<Item = Quantity> {
        let quantities = self.0.quantities().into_iter();
        quantities.flat_map(|quantity| vec![quantity; quantity.components()])
    }

    fn target_widths(self) -> Vec<usize> {
        wiener::target_widths(&self.0.quantities())
    }

    /// Describes the inputs as they lie in an example.
    fn input_components(self) -> Components {
        let galaxies = vec![1];
        let geometry = Feature::GEOMETRY.map(Feature::components).to_vec();
        let of_filter = FILTER_FEATURES.map(Feature::components).to_vec();
        let widths = match self.0.inputs {
            Inputs::Galaxies => galaxies,
            Inputs::Geometry => [galaxies, geometry].concat(),
            Inputs::Wiener => [self.target_widths(), galaxies, geometry, of_filter].concat(),
        };
        Components::of_widths(&widths).starting_at(1 + self.0.components())
    }

    fn inputs(
        self,
        observed: &Observed,
        filter: Option<&WienerPosterior>,
        mask: &Grid,
    ) -> Result<Vec<Grid>> {
        let lattice = mask.lattice();
        let galaxies = lattice.upload(observed.delta()).boxcar(self.0.smoothing);
        let galaxies = mask * rescaled(Quantity::Density, &galaxies);
        if self.0.inputs == Inputs::Galaxies {
            return Ok(vec![galaxies]);
        }

        // Shot noise makes the galaxies vary more than the other fields.
        let galaxies = vec![galaxies * (INPUT_GAIN / 2.0)];
        let Some(filter) = filter else {
            return Ok([galaxies, wiener::geometry_features(observed, lattice)?].concat());
        };
        let filtered = self.encode(filter.mean()?, mask).into_iter();
        let filtered = filtered
            .map(|field| (field * INPUT_GAIN).stored())
            .collect();
        let features = filter.features(&[Feature::GEOMETRY, FILTER_FEATURES].concat())?;
        Ok([filtered, galaxies, features].concat())
    }

    /// Smooths, rescales and masks each component of the config's fields.
    fn encode(self, fields: Vec<Grid>, mask: &Grid) -> Vec<Grid> {
        let encode = |(field, quantity): (Grid, Quantity)| {
            mask * rescaled(quantity, &field.boxcar(self.0.smoothing))
        };
        fields
            .into_iter()
            .zip(self.output_quantities())
            .map(encode)
            .collect()
    }

    /// Turns the network's outputs, or its targets, into physical fields.
    fn decode(self, outputs: &[Grid], inputs: &[Grid]) -> impl Iterator<Item = Grid> {
        self.output_quantities()
            .enumerate()
            .map(move |(channel, quantity)| {
                let output = &outputs[channel];
                if self.corrects_filter() {
                    physical(
                        quantity,
                        &(&inputs[channel] / INPUT_GAIN + CORRECTION_SCALE * output),
                    )
                } else {
                    physical(quantity, output)
                }
            })
    }
}

impl Tensors for Batch {
    fn map_flat(self, replace: &mut dyn FnMut(Tensor<1>) -> Tensor<1>) -> Self {
        Self {
            mask: self.mask.map_flat(replace),
            targets: self.targets.map_flat(replace),
            inputs: self.inputs.map_flat(replace),
        }
    }
}

fn rescaled(quantity: Quantity, field: &Grid) -> Grid {
    if quantity == Quantity::Density {
        (1.0 + field.max(-1.0) + DENSITY_OFFSET).ln() * LOG10_E
    } else {
        field / VELOCITY_SCALE
    }
}

/// Undoes [`rescaled`].
fn physical(quantity: Quantity, field: &Grid) -> Grid {
    if quantity == Quantity::Density {
        ((field * LN_10).exp() - 1.0 - DENSITY_OFFSET).max(-1.0)
    } else {
        field * VELOCITY_SCALE
    }
}

fn mask_on_device(observed: &Observed, filter: Option<&WienerPosterior>, device: &Device) -> Grid {
    match filter {
        Some(filter) => filter.model().mask().clone(),
        None => wiener::lattice_of(&observed.survey.frame, device).upload(observed.mask.clone()),
    }
}

/// Runs the network. The casts are of flat tensors, as CUDA would pad rows of a few channels.
fn flat_outputs(
    network: &Pix2Pix,
    inputs: Tensor<5>,
    masks: &mut DropoutMasks,
    compute: &Compute,
) -> Tensor<1> {
    let inputs = inputs.map_flat(&mut |flat| flat.cast(compute.precision.dtype()));
    network
        .forward(inputs, masks)
        .reshape([-1])
        .cast(FloatDType::F32)
}

fn outputs_as_grids(
    network: &Pix2Pix,
    volume: Tensor<5>,
    lattice: &Lattice,
    compute: &Compute,
) -> Vec<Grid> {
    let outputs = flat_outputs(network, volume, &mut DropoutMasks::none(), compute);
    let channels = outputs.dims()[0] / lattice.cells();
    let by_channel = outputs.reshape([lattice.cells(), channels]).transpose();
    let side = lattice.side();
    lattice.unstack(
        by_channel
            .reshape([-1])
            .reshape([channels, side, side, side]),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::transfer::{to_device, to_host};

    #[test]
    fn the_loss_and_its_gradient_leave_out_what_the_mask_hides() {
        let volume =
            |values: [f32; 8]| to_device(values.to_vec(), [1, 1, 2, 2, 2], &Device::flex());
        let x = volume([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])
            .autodiff()
            .require_grad();
        let mask = volume([1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
        let loss = masked_square_error(x.clone(), volume([2.0; 8]), mask);

        let gradient = x.grad(&loss.backward()).unwrap();
        assert_eq!(to_host(loss.inner()).unwrap(), [(1.0 + 1.0 + 36.0) / 8.0]);
        assert_eq!(
            to_host(gradient).unwrap(),
            [-0.25, 0.0, 0.25, 0.0, 0.0, 0.0, 0.0, 1.5]
        );
    }
}
