//! Carries noise to samples by the learned velocity: of one field or several, through a whole box
//! or in tiles, everywhere or inside a mask.

use anyhow::Result;
use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

use super::grid_state::GridState;
use super::integrate::integrate;
use super::passes::{NetworkPasses, joined};
use super::{Layout, MethodConfig, Tiles, Tiling};
use crate::compute::Compute;
use crate::grid::{Grid, Lattice, Noise};
use crate::kernels::{Padding, Replay};
use crate::nn::{Condition, UNet};
use crate::ode::Solver;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// The network, with all that it derives from one observation.
pub struct Flow<'a> {
    passes: NetworkPasses<'a>,
    /// Where the caller's fields lie, which may be the host even if the network is on a GPU.
    home: Lattice,
    /// Where the flow's state lies: at home if it is tiled, and otherwise with the network.
    lattice: Lattice,
    context: Context,
    /// The stem's answer for each target field. A network without a stem has none.
    moments: Vec<Moments>,
    /// This is 1 where the flow acts. Elsewhere x₀ stays as it is.
    mask: Option<Grid>,
}

#[derive(Clone, Copy, Debug)]
pub struct FlowSettings {
    pub method: MethodConfig,
    pub layout: Layout,
    /// How the network's convolutions treat the faces of the box.
    pub padding: Padding,
    pub sampling: SamplingConfig,
    /// How many samples go through the network together. Tiles always take one at a time.
    pub batch: usize,
    /// With this the flow spares memory and not time. The network must have no group norm.
    pub tiling: Option<Tiling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SamplingConfig {
    pub solver: Solver,
    /// Zero gives the Gaussian posterior alone.
    pub steps: usize,
    pub samples: usize,
}

/// Where a flow gets its random numbers.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// Makes x₀ from a sample's stream, with a grid for each target field.
    pub start: &'a dyn Fn(Stream) -> Result<Vec<Grid>>,
    /// Gives the diffusion's fresh noise at each step.
    pub kicks: &'a dyn Noise,
}

enum Context {
    /// What the U-Net derives from the context, worked out once.
    Whole(Box<Condition>),
    /// The context itself, from which each tile's condition is worked out when it is needed.
    Tiled(Tiles, Vec<Grid>),
}

/// The U-Net's flow ends at (x₁ − mean)/σ.
struct Moments {
    mean: Grid,
    sigma: Grid,
}

impl<'a> Flow<'a> {
    /// Runs the stem on an observation's `context`. If the layout is masked, the mask comes first.
    pub fn new(
        network: &'a UNet,
        settings: FlowSettings,
        context: Vec<Grid>,
        compute: &'a Compute,
    ) -> Result<Self> {
        let passes = NetworkPasses {
            network,
            settings,
            compute,
        };
        let home = context[0].lattice().clone();
        let lattice = match settings.tiling {
            Some(_) => home.clone(),
            None => Lattice::new(home.side(), home.box_size(), &compute.device),
        };
        let context = moved_to(&lattice, context)?;
        let context: Vec<Grid> = context.into_iter().map(|field| field.stored()).collect();
        let mask = settings.layout.is_masked.then(|| context[0].clone());

        let (stem_outputs, context) = match settings.tiling {
            Some(tiling) => {
                let outputs = passes.moments_in_tiles(tiling.stem, &context)?;
                (outputs, Context::Tiled(tiling.flow, context))
            }
            None => {
                let cubes = passes.moments(|| Grid::interleave(&context));
                let stack = Grid::stack(&context);
                drop(context);
                let outputs = cubes.into_iter().map(|cube| lattice.from_tensor(cube));
                let condition = Box::new(passes.condition(stack));
                (outputs.collect(), Context::Whole(condition))
            }
        };
        let moments = Moments::of_stem(stem_outputs, mask.as_ref());

        Ok(Self {
            passes,
            home,
            lattice,
            context,
            moments,
            mask,
        })
    }

    /// Gives the stem's mean of x₁, which is zero outside a mask. Without a stem it is empty.
    pub fn mean(&self) -> Result<Vec<Grid>> {
        let means = self.moments.iter().map(|moments| moments.mean.clone());
        moved_to(&self.home, means.collect())
    }

    /// Draws x₁ for each of the `streams` in turn, and hands it to `take` with the stream's index.
    ///
    /// A sample depends on its own stream alone, whatever the batch. `progress` advances by one for
    /// each pass of each sample.
    pub fn draw(
        &self,
        streams: &[Stream],
        sources: Sources,
        progress: &dyn Progress,
        mut take: impl FnMut(usize, Vec<Grid>) -> Result<()>,
    ) -> Result<()> {
        let mut index = 0;
        let mut take_next = |sample| {
            index += 1;
            take(index - 1, sample)
        };

        match &self.context {
            Context::Tiled(tiles, context) => {
                for &stream in streams {
                    take_next(self.draw_in_tiles(stream, *tiles, context, sources, progress)?)?;
                }
                Ok(())
            }
            Context::Whole(condition) => {
                let batch = self.passes.settings.batch;
                let (full_batches, rest) = streams.split_at(streams.len() / batch * batch);
                for group in [full_batches, rest] {
                    if !group.is_empty() {
                        self.draw_whole(group, condition, sources, progress, &mut take_next)?;
                    }
                }
                Ok(())
            }
        }
    }

    fn draw_in_tiles(
        &self,
        stream: Stream,
        tiles: Tiles,
        context: &[Grid],
        sources: Sources,
        progress: &dyn Progress,
    ) -> Result<Vec<Grid>> {
        let FlowSettings {
            method, sampling, ..
        } = self.passes.settings;
        let (inside, outside) = self.split_at_mask((sources.start)(stream)?);

        let output = |state: GridState, t| {
            progress.advance(1);
            let mut fields = self.passes.output_in_tiles(tiles, &state.0, t, context)?;
            if let Some(mask) = &self.mask {
                fields = fields.into_iter().map(|field| field * mask).collect();
            }
            Ok(GridState(fields))
        };
        let kick = |step| GridState(vec![self.kick(stream, step, sources.kicks)]);
        let end = integrate(method.path(), sampling, GridState(inside), output, kick)?;
        Ok(self.restore(end.0, outside))
    }

    /// Draws batches that are all of one size, so that a GPU can replay one graph for them.
    fn draw_whole(
        &self,
        streams: &[Stream],
        condition: &Condition,
        sources: Sources,
        progress: &dyn Progress,
        take: &mut impl FnMut(Vec<Grid>) -> Result<()>,
    ) -> Result<()> {
        let settings = self.passes.settings;
        let batch = settings.batch.min(streams.len());
        let condition = condition.repeated(batch);

        // A replay takes volumes, so the cubes are given a last axis of one channel.
        let pass = |state: Tensor<5>, clock| {
            let output = self.passes.output(state.squeeze_dim(4), clock, &condition);
            output.unsqueeze_dim(4)
        };
        let mut replay = Replay::new(&pass, settings.sampling.passes(streams.len() / batch));

        for streams in streams.chunks(batch) {
            let output = |state: Tensor<4>, t| {
                progress.advance(batch);
                let output = replay.run(state.unsqueeze_dim(4), self.passes.clock(t, batch));
                output.squeeze_dim(4)
            };
            self.draw_batch(streams, sources, output, take)?;
        }
        Ok(())
    }

    /// Integrates one batch, given the network's `output` at a state and a time.
    fn draw_batch(
        &self,
        streams: &[Stream],
        sources: Sources,
        mut output: impl FnMut(Tensor<4>, f64) -> Tensor<4>,
        take: &mut impl FnMut(Vec<Grid>) -> Result<()>,
    ) -> Result<()> {
        let FlowSettings {
            method,
            layout,
            sampling,
            ..
        } = self.passes.settings;

        let mut insides = Vec::new();
        let mut outsides = Vec::new();
        for &stream in streams {
            let noise = moved_to(&self.lattice, (sources.start)(stream)?)?;
            let (inside, outside) = self.split_at_mask(noise);
            insides.push(inside);
            outsides.push(outside);
        }
        let start = batched(insides);
        let cubes = layout.targets * streams.len();
        let mask = self
            .mask
            .as_ref()
            .map(|mask| joined(vec![mask.tensor(); cubes]));

        let masked_output = |state, t| match &mask {
            Some(mask) => Ok(output(state, t) * mask.clone()),
            None => Ok(output(state, t)),
        };
        let kicks = |step| {
            let kick = |&stream: &Stream| self.kick(stream, step, sources.kicks).tensor();
            joined(streams.iter().map(kick).collect())
        };
        let end = integrate(method.path(), sampling, start, masked_output, kicks)?;

        for (cubes, outside) in unbatched(end, streams.len()).into_iter().zip(outsides) {
            let ends = cubes.into_iter().map(|cube| self.lattice.from_tensor(cube));
            take(moved_to(&self.home, self.restore(ends.collect(), outside))?)?;
        }
        Ok(())
    }

    /// Splits x₀ into what the flow carries and what it leaves, which is nothing without a mask.
    fn split_at_mask(&self, noise: Vec<Grid>) -> (Vec<Grid>, Vec<Grid>) {
        let Some(mask) = &self.mask else {
            return (noise, Vec::new());
        };
        let mut inside = Vec::new();
        let mut outside = Vec::new();
        for field in noise {
            let field = field.stored();
            inside.push(&field * mask);
            outside.push(&field - &field * mask);
        }
        (inside, outside)
    }

    /// Makes a sample's fresh noise for one step. Only boxes, which have one field, use diffusion.
    fn kick(&self, stream: Stream, step: usize, noise: &dyn Noise) -> Grid {
        noise.white(&self.lattice, stream.named("kick").at(step as u64))
    }

    /// Makes x₁ from where one sample's flow ends, and from the noise that was left outside a mask.
    fn restore(&self, ends: Vec<Grid>, outside: Vec<Grid>) -> Vec<Grid> {
        let mut fields = Vec::new();
        for (target, mut field) in ends.into_iter().enumerate() {
            if let Some(Moments { mean, sigma }) = self.moments.get(target) {
                field = field * sigma + mean;
            }
            if let Some(noise) = outside.get(target) {
                field = field + noise;
            }
            fields.push(field);
        }
        fields
    }
}

impl Moments {
    /// Sorts the stem's `outputs`, which are each target's mean and then each one's ln σ.
    fn of_stem(mut outputs: Vec<Grid>, mask: Option<&Grid>) -> Vec<Self> {
        let log_sigmas = outputs.split_off(outputs.len() / 2);
        let mut moments = Vec::new();
        for (mut mean, log_sigma) in outputs.into_iter().zip(log_sigmas) {
            if let Some(mask) = mask {
                mean = mean * mask;
            }
            moments.push(Self {
                mean: mean.stored(),
                sigma: log_sigma.exp().stored(),
            });
        }
        moments
    }
}

impl SamplingConfig {
    /// Counts the network's passes for so many samples, or the samples themselves if there are no
    /// steps. Progress is measured in these.
    pub fn passes(&self, samples: usize) -> usize {
        samples * (self.steps * self.solver.evaluations()).max(1)
    }

    pub fn describe(&self) -> String {
        match self.steps {
            0 => "the Gaussian posterior alone".into(),
            steps => format!("{steps} {} steps", self.solver.name()),
        }
    }
}

/// Brings fields to a lattice's device. Those that are there already stay as they are.
fn moved_to(lattice: &Lattice, fields: Vec<Grid>) -> Result<Vec<Grid>> {
    let move_field = |field: Grid| {
        if field.lattice().device() == lattice.device() {
            return Ok(field);
        }
        Ok(lattice.upload(field.into_vec()?))
    };
    fields.into_iter().map(move_field).collect()
}

/// Stacks each sample's fields into a batch `[field × sample, N, N, N]`.
fn batched(samples: Vec<Vec<Grid>>) -> Tensor<4> {
    let mut cubes = Vec::new();
    for field in 0..samples[0].len() {
        cubes.extend(samples.iter().map(|sample| sample[field].tensor()));
    }
    joined(cubes)
}

/// Splits a batch into the cubes of each of its `count` samples.
fn unbatched(batch: Tensor<4>, count: usize) -> Vec<Vec<Tensor<4>>> {
    let mut samples = vec![Vec::new(); count];
    for (index, cube) in batch.split(1, 0).into_iter().enumerate() {
        samples[index % count].push(cube);
    }
    samples
}
