//! Tiles and batches must change nothing, and a mask must keep the flow inside it.

use super::*;
use crate::compute::Compute;
use crate::grid::{BoxSize, DeviceNoise, Grid, Lattice};
use crate::kernels::Padding;
use crate::kernels::transfer::to_device;
use crate::nn::{InputChannels, ModelConfig, Network, UNet};
use crate::ode::Solver;
use crate::runtime::progress::Silent;
use crate::runtime::random::Stream;

/// A small network whose weights all matter, with the settings that go with it.
struct Case {
    model: ModelConfig,
    network: UNet,
    settings: FlowSettings,
    lattice: Lattice,
}

impl Case {
    fn new(grid: usize, levels: usize, wavelets: bool, padding: Padding, layout: Layout) -> Self {
        let model = ModelConfig {
            width: 8,
            multipliers: vec![1; levels],
            blocks: 1,
            padding,
            group_norm: false,
            scale_conditioning: true,
            cross_scale_skips: true,
            stem_width: 4,
            stem_blocks: 1,
        };
        let method = MethodConfig {
            recipe: Recipe::Physics,
            wavelets,
        };
        let bands = method.space().channels();
        let channels = InputChannels {
            state: bands * layout.targets,
            context: bands * layout.context,
            stem: Some([layout.context, layout.targets]),
        };

        let lattice = Lattice::on_host(grid, BoxSize::QUIJOTE);
        let network = Network::new(UNet::new(&model, channels, Stream::new(0)));
        let weights = network.busy_weights(Stream::new(1)).unwrap();
        let weights = to_device(weights, [network.flat_length()], lattice.device());
        let sampling = SamplingConfig {
            solver: Solver::Lagged,
            steps: 1,
            samples: 1,
        };
        Self {
            model,
            network: network.with_weights(weights),
            settings: FlowSettings {
                method,
                layout,
                padding,
                sampling,
                batch: 1,
                tiling: None,
            },
            lattice,
        }
    }

    /// The first half of the cells.
    fn mask(&self) -> Grid {
        let side = self.lattice.side();
        self.lattice.along_axis(0, |x| f32::from(2 * x < side))
    }

    fn white_noises(&self, count: usize, stream: Stream) -> Vec<Grid> {
        let white = |field| self.lattice.white_noise(stream.at(field));
        (0..count as u64).map(white).collect()
    }

    /// Draws so many samples, and returns all their fields end to end.
    fn draw(&self, settings: FlowSettings, samples: u64) -> Vec<f32> {
        let mut context = self.white_noises(settings.layout.context, Stream::new(2));
        if settings.layout.is_masked {
            context[0] = self.mask();
        }
        let compute = Compute::cpu();
        let flow = Flow::new(&self.network, settings, context, &compute).unwrap();

        let streams: Vec<Stream> = (0..samples).map(|i| Stream::new(3).at(i)).collect();
        let sources = Sources {
            start: &|stream| Ok(self.white_noises(settings.layout.targets, stream)),
            kicks: &DeviceNoise,
        };
        let mut values = Vec::new();
        let keep = |_, fields: Vec<Grid>| {
            for field in fields {
                values.extend(field.into_vec()?);
            }
            Ok(())
        };
        flow.draw(&streams, sources, &Silent, keep).unwrap();
        values
    }

    /// Finds the largest error of tiles that allow for this `reach` of the U-Net.
    fn tiling_error(&self, reach: usize, whole: &[f32]) -> f32 {
        let grid = self.lattice.side();
        let tiling = Tiling {
            stem: Tiles::new(grid, self.model.stem_reach(), 1),
            flow: Tiles::new(grid, reach, 2),
        };
        assert!(tiling.flow.side() < grid);

        let settings = FlowSettings {
            tiling: Some(tiling),
            ..self.settings
        };
        let tiled = self.draw(settings, 1);
        let errors = tiled.iter().zip(whole).map(|(a, b)| (a - b).abs());
        errors.fold(0.0, f32::max)
    }
}

const MASKED: Layout = Layout {
    targets: 2,
    context: 2,
    is_masked: true,
};

/// With the true reach the tiles give the whole box's sample, and with much less they do not.
#[test]
fn a_networks_reach_covers_all_that_it_sees() {
    let one_field = Layout::of_one_field(1);
    for case in [
        Case::new(76, 1, true, Padding::Periodic, one_field),
        Case::new(102, 2, false, Padding::Periodic, one_field),
        Case::new(64, 1, true, Padding::Zero, MASKED),
    ] {
        let whole = case.draw(case.settings, 1);
        let reach = case.model.reach(case.settings.method.wavelets);
        let error = case.tiling_error(reach, &whole);
        assert!(error < 1e-4, "{error} with the true reach");
        let error = case.tiling_error(2, &whole);
        assert!(error > 1e-3, "{error} with too short a reach");
    }
}

#[test]
fn a_batch_of_masked_fields_gives_the_same_bits_and_leaves_the_outside_alone() {
    let case = Case::new(8, 1, true, Padding::Zero, MASKED);
    let one_by_one = case.draw(case.settings, 3);
    let in_batches = FlowSettings {
        batch: 2,
        ..case.settings
    };
    assert!(case.draw(in_batches, 3) == one_by_one);

    let start = case.white_noises(1, Stream::new(3).at(0))[0].to_vec();
    let start = start.unwrap();
    let half = start.len() / 2;
    assert!(one_by_one[..half] != start[..half]);
    assert!(one_by_one[half..2 * half] == start[half..]);
}
