//! Builds the networks, tilings and objectives that a config describes.

use crate::baselines::pix2pix::Baseline;
use crate::compute::Compute;
use crate::config::Config;
use crate::flow::{Layout, Objective, Recipe, Tiles, Tiling};
use crate::infer::stages::CONTEXT_FIELDS;
use crate::infer::wiener;
use crate::nn::{InputChannels, Network, Pix2Pix, Pix2PixShape, UNet};
use crate::observe::survey::Quantity;
use crate::runtime::random::Stream;

/// These weigh the stem's errors in δ, in each of the velocity's components and in the initial
/// conditions, if a survey's stages come first. Those leave little of the last that can be learnt,
/// and with even weights the velocity would take all of the network.
const DENSITY_WEIGHT: f32 = 1.5;
const VELOCITY_WEIGHT: f32 = 0.25;
const INITIAL_WEIGHT: f32 = 5.0;

impl Config {
    /// Builds the flow's U-Net with its starting weights.
    pub fn network(&self) -> Network {
        let bands = self.method.space().channels();
        let layout = self.layout();
        let inputs = InputChannels {
            state: bands * layout.targets,
            context: bands * layout.context,
            stem: self.has_stem().then_some([layout.context, layout.targets]),
        };
        Network::new(UNet::new(&self.model, inputs, self.weight_stream()))
    }

    /// Says how a box of this `grid` is cut up for the network.
    pub fn tiling(&self, grid: usize) -> Tiling {
        let flow_reach = self.model.reach(self.method.wavelets);
        Tiling {
            stem: Tiles::new(grid, self.model.stem_reach(), 1),
            flow: Tiles::new(grid, flow_reach, self.side_divisor()),
        }
    }

    /// Says whether this is a survey's flow whose network gives a cell the same output in any box, and
    /// has seen the survey in every orientation.
    pub fn takes_other_survey_grids(&self) -> bool {
        let is_flow = self.survey.is_some() && !self.is_pix2pix();
        is_flow && self.train.augment && !self.model.group_norm
    }

    /// Says which fields a training example holds.
    pub fn layout(&self) -> Layout {
        match &self.survey {
            Some(survey) => Layout {
                targets: survey.components(),
                context: wiener::context_widths(survey.has_stages()).iter().sum(),
                is_masked: true,
            },
            None if self.method.recipe == Recipe::Physics => Layout::of_one_field(CONTEXT_FIELDS),
            None => Layout::of_one_field(1),
        }
    }

    /// Describes the pix2pix baseline, if this run trains that and not a flow.
    pub fn pix2pix(&self) -> Option<(Baseline<'_>, Pix2PixShape)> {
        if !self.is_pix2pix() {
            return None;
        }
        let baseline = Baseline(self.survey.as_ref()?);
        let shape = baseline.shape(self.data.grid, self.model.width);
        Some((baseline, shape))
    }

    /// Builds the pix2pix baseline's network with its starting weights.
    pub fn pix2pix_network(&self, shape: Pix2PixShape) -> Network<Pix2Pix> {
        Network::new(Pix2Pix::new(shape, self.weight_stream()))
    }

    /// Builds the loss that trains the flow.
    pub fn objective(&self, compute: &Compute) -> Objective {
        let (side, margin) = self.example_shape();
        let objective = Objective::new(
            self.method,
            self.layout(),
            side,
            margin,
            self.train.spectrum_weight,
            compute,
        );
        match &self.survey {
            Some(survey) if survey.has_stages() => {
                let mut weights = Vec::new();
                for quantity in survey.quantities() {
                    let weight = match quantity {
                        Quantity::Density => DENSITY_WEIGHT,
                        Quantity::Velocity => VELOCITY_WEIGHT,
                        Quantity::Initial => INITIAL_WEIGHT,
                    };
                    weights.extend(vec![weight; quantity.components()]);
                }
                objective.weighing_means(&weights)
            }
            _ => objective,
        }
    }

    fn weight_stream(&self) -> Stream {
        Stream::new(self.train.seed).named("weights")
    }
}

#[cfg(test)]
mod tests {
    use crate::config::load;

    #[test]
    fn the_papers_networks_have_the_published_sizes() {
        for (grid, millions) in [(32, 2.4), (64, 9.8), (128, 39.4)] {
            let (config, _) = load(format!("paper/lh{grid}").as_ref(), &[]).unwrap();
            let count = config.network().parameter_count();
            let difference = count as f64 / 1e6 - millions;
            assert!(difference.abs() < 0.06, "{count} parameters at {grid}³");
        }
    }
}
