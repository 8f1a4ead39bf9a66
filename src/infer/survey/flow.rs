//! Our wavelet flow on a survey.
//!
//! Its x₁ is what the Gaussian [`Prior`](super::Prior) leaves: δ less the Wiener filter, then e_v and e_x, each over
//! its σ. Its x₀ is a draw of the same from that prior, so an untrained flow gives the Gaussian posterior. The
//! velocity's errors reach across the whole survey, and come from that draw; the network need only be local.

use anyhow::Result;
use rand::RngExt;

use super::example::interleaved;
use super::{Channels, Cut, Linear, SurveyConfig, features};
use crate::compute::Compute;
use crate::flow::{Layout, MaskedFlow, SamplingConfig, Space};
use crate::grid::tabulate;
use crate::nn::UNet;
use crate::observe::survey::{Matter, Quantity};
use crate::runtime::progress::Progress;
use crate::runtime::random::{Stream, normal_values};

fn target_channels(quantities: &[Quantity]) -> Channels {
    Channels(
        quantities
            .iter()
            .map(|quantity| quantity.components())
            .collect(),
    )
}

fn context_channels() -> Channels {
    Channels([&features::GEOMETRY[..], &features::FILTERED].concat())
}

pub fn layout(config: &SurveyConfig) -> Layout {
    Layout {
        targets: config.components(),
        context: context_channels().count(),
        is_masked: true,
    }
}

fn context(linear: &Linear, mean: &[f32]) -> Vec<Vec<f32>> {
    features::geometry(linear.observed)
        .into_iter()
        .chain(features::filtered(linear, mean))
        .collect()
}

/// x₁ and the context.
pub fn example(linear: &Linear, truth: &Matter) -> Vec<f32> {
    let (
        Linear {
            prior, geometry, ..
        },
        grid,
        mask,
    ) = (linear, linear.grid(), &linear.observed.mask);
    let (filtered, scale, delta) = (
        linear.mean(),
        linear.error_scale(),
        &truth.0[&Quantity::Density],
    );
    let mut cubes = vec![tabulate(grid, |cell| {
        mask[cell] * (delta[cell] - filtered[cell]) / scale[cell]
    })];
    for &quantity in truth.0.keys().skip(1) {
        let scaled = |remainder: Vec<f32>| {
            tabulate(grid, |cell| {
                mask[cell] * remainder[cell] / prior.derived(quantity).sigma
            })
        };
        cubes.extend(
            prior
                .remainder(geometry, truth, quantity)
                .into_iter()
                .map(scaled),
        );
    }
    cubes.extend(context(linear, &filtered));
    interleaved(&cubes)
}

/// x₀, throughout the box.
fn noise(linear: &Linear, quantities: &[Quantity], stream: Stream) -> Vec<Vec<f32>> {
    let (error, scale) = (linear.error(stream), linear.error_scale());
    let mut cubes = vec![tabulate(linear.grid(), |cell| error[cell] / scale[cell])];
    for &quantity in &quantities[1..] {
        cubes.extend(linear.prior.draw_remainder(
            &linear.geometry,
            quantity,
            stream.named(quantity.name()),
        ));
    }
    cubes
}

/// Draws of x₀ for training. Each costs a Wiener filter, so an example takes a random mixture of two, which is a
/// draw too.
pub struct NoisePool {
    draws: Vec<Vec<f32>>,
    targets: Channels,
}

impl NoisePool {
    pub const SIZE: usize = 4;

    pub fn new(
        linear: &Linear,
        quantities: &[Quantity],
        stream: Stream,
        progress: &dyn Progress,
    ) -> Self {
        let draws = (0..Self::SIZE as u64)
            .map(|number| interleaved(&noise(linear, quantities, stream.at(number))));
        Self {
            draws: draws.inspect(|_| progress.advance(1)).collect(),
            targets: target_channels(quantities),
        }
    }

    /// Fills one example of a [`Batch`](crate::flow::Batch).
    pub fn fill(&self, example: &[f32], cut: Cut, stream: Stream, fields: &mut [&mut [f32]]) {
        let (mut rng, targets) = (stream.rng(), self.targets.count());
        let (first, (sin, cos)) = (
            rng.random_range(0..Self::SIZE),
            rng.random_range(0.0..std::f32::consts::TAU).sin_cos(),
        );
        let second = (first + rng.random_range(1..Self::SIZE)) % Self::SIZE;
        let [a, b] = [first, second].map(|draw| cut.apply(&self.draws[draw], 0, &self.targets));
        let channels = Channels([&self.targets.0[..], &context_channels().0].concat());
        let (noise, others) = fields.split_at_mut(targets);
        for (cell, values) in cut
            .apply(example, 0, &channels)
            .chunks(channels.count())
            .enumerate()
        {
            others
                .iter_mut()
                .zip(values)
                .for_each(|(field, value)| field[cell] = *value);
            for (field, at) in noise.iter_mut().zip(cell * targets..) {
                field[cell] = values[targets] * (cos * a[at] + sin * b[at]);
            }
        }
    }
}

/// One observation's.
pub struct Posterior<'a> {
    linear: &'a Linear<'a>,
    filtered: &'a [f32],
    quantities: Vec<Quantity>,
    /// None for the Gaussian posterior alone.
    flow: Option<MaskedFlow<'a>>,
}

impl<'a> Posterior<'a> {
    /// `filtered` is the Wiener filter's δ.
    pub fn new(
        linear: &'a Linear,
        filtered: &'a [f32],
        config: &SurveyConfig,
        network: Option<(&'a UNet, Space, &'a Compute)>,
    ) -> Self {
        let flow = network.map(|(network, space, compute)| {
            MaskedFlow::new(
                network,
                space,
                context(linear, filtered).concat(),
                linear.grid(),
                compute,
            )
        });
        Self {
            linear,
            filtered,
            quantities: config.quantities(),
            flow,
        }
    }

    pub fn mean(&self) -> Result<Matter> {
        Ok(match &self.flow {
            Some(flow) => self.decode(&flow.mean()?, [0.0; 3]),
            None => self.linear.matter(self.filtered.to_vec(), &self.quantities),
        })
    }

    pub fn draw(&self, sampling: SamplingConfig, stream: Stream) -> Result<Matter> {
        let noise = noise(self.linear, &self.quantities, stream).concat();
        let end = match &self.flow {
            Some(flow) => flow.carry(noise, sampling)?,
            None => noise,
        };
        let bulk = normal_values(stream.named("bulk flow"), 3);
        Ok(self.decode(
            &end,
            [0, 1, 2].map(|axis| bulk[axis] * self.linear.prior.bulk_flow),
        ))
    }

    fn decode(&self, values: &[f32], bulk_flow: [f32; 3]) -> Matter {
        let (
            Linear {
                prior, observed, ..
            },
            grid,
        ) = (self.linear, self.linear.grid());
        let (filtered, scale, mut cubes) = (
            self.filtered,
            self.linear.error_scale(),
            values.chunks(grid.pow(3)),
        );
        let residual = cubes.next().expect("the density comes first");
        // A Gaussian can fall below −1, and holding it there would add mass outside the mask.
        let floor = |cell: usize| {
            if self.flow.is_some() && observed.mask[cell] > 0.0 {
                -1.0
            } else {
                f32::MIN
            }
        };
        let delta = tabulate(grid, |cell| {
            (filtered[cell] + scale[cell] * residual[cell]).max(floor(cell))
        });
        let mut matter = self.linear.matter(delta, &self.quantities);
        for (&quantity, values) in matter.0.iter_mut().skip(1) {
            for ((axis, component), remainder) in
                values.chunks_mut(grid.pow(3)).enumerate().zip(&mut cubes)
            {
                let (sigma, shift) = (
                    prior.derived(quantity).sigma,
                    if quantity == Quantity::Velocity {
                        bulk_flow[axis]
                    } else {
                        0.0
                    },
                );
                component
                    .iter_mut()
                    .zip(remainder)
                    .for_each(|(value, remainder)| *value += sigma * remainder + shift);
            }
        }
        matter
    }
}
