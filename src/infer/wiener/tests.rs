//! Linear theory against its analytic answers, mostly for an observer far beyond the box.

use std::f32::consts::TAU;

use burn::tensor::Device;

use super::geometry::{Geometry, LAYERS};
use super::outside::Outside;
use super::prior::Response;
use super::shell_table::{ShellTable, cloud_noise};
use super::stages::Evolved;
use super::*;
use crate::cosmology::{Cosmology, Distances};
use crate::grid::{BoxSize, DeviceNoise, Grid};
use crate::infer::Conditioned;
use crate::observe::survey::{
    Footprint, Frame, Matter, Observed, Quantity, Selection, Source, Survey,
};
use crate::runtime::progress::Silent;
use crate::runtime::random::Stream;
use crate::sky::Rotation;

const SIDE: usize = 32;
const REDSHIFT: f64 = 1.0;
const BIAS: f32 = 1.5;

/// Makes a box of cells of 1 Mpc/h at z = 1, seen along z. Its universe is Einstein and de
/// Sitter's, where f = 1 and aH = 100 √(1 + z).
fn distant_survey(side: usize) -> Survey {
    let distance = Distances::new(1.0).comoving(REDSHIFT);
    let middle = side as f64 / 2.0;
    let half_depth = 1.25 * middle;
    Survey {
        cosmology: Cosmology {
            omega_m: 1.0,
            ..Cosmology::FIDUCIAL
        },
        frame: Frame {
            grid: side,
            box_size: BoxSize::new(side as f64).unwrap(),
            observer: [middle, middle, middle - distance],
            rotation: Rotation::identity().into(),
        },
        footprint: Footprint::new(vec![1.0; 12]).unwrap(),
        selection: Selection::new([distance - half_depth, distance + half_depth], vec![1.0])
            .unwrap(),
    }
}

/// Makes cos k·x or sin k·x for the mode `n`.
fn wave(n: [usize; 3], shape: fn(f32) -> f32) -> Grid {
    let frame = distant_survey(SIDE).frame;
    let value = |cell: usize| {
        let [x, y, z] = frame.indices(cell);
        let steps = n[0] * x + n[1] * y + n[2] * z;
        shape(TAU * steps as f32 / SIDE as f32)
    };
    lattice_of(&frame, &Device::flex()).upload((0..frame.cells()).map(value).collect())
}

/// Measures how much of a wave of unit amplitude a field holds.
fn amplitude(field: &Grid, wave: &Grid) -> f32 {
    2.0 * (field * wave).mean().unwrap() as f32
}

fn rms(field: &Grid) -> f64 {
    field.squared().mean().unwrap().sqrt()
}

fn observed(survey: Survey, mask: &Grid, expected: &Grid, contrast: &Grid) -> Observed {
    Observed {
        survey,
        counts: (expected * (contrast + 1.0)).into_vec().unwrap(),
        expected: expected.to_vec().unwrap(),
        mask: mask.to_vec().unwrap(),
        shot_noise: None,
    }
}

/// For δ = cos k·x, v = −aHf k sin(k·x)/k² and K δ = f μ² δ.
#[test]
fn a_plane_wave_has_its_linear_velocity_and_kaisers_boost() {
    let geometry = Geometry::new(&distant_survey(SIDE), &Device::flex());
    let expansion = 100.0 * (1.0 + REDSHIFT as f32).sqrt();
    let k_fundamental = TAU / SIDE as f32;

    for n in [[0, 0, 2], [3, 0, 0], [1, 1, 1], [2, 1, 2]] {
        let density = wave(n, f32::cos);
        let norm_squared = n.iter().map(|n| n * n).sum::<usize>() as f32;

        let ungrown = geometry.ungrown(&density);
        let unit = -expansion / k_fundamental / norm_squared;
        for (axis, along) in n.into_iter().enumerate() {
            let speed = amplitude(&geometry.velocity(&ungrown, axis), &wave(n, f32::sin));
            assert!((speed / unit - along as f32).abs() < 0.01, "{n:?}");
        }

        let boost = amplitude(&geometry.kaiser.apply(&density.modes()), &density);
        let mu_squared = (n[2] * n[2]) as f32 / norm_squared;
        assert!((boost - mu_squared).abs() < 0.01, "{n:?}: {boost}");
    }
}

#[test]
fn the_transposed_kaiser_term_is_its_adjoint_for_an_observer_in_the_box() {
    let mut survey = distant_survey(SIDE);
    survey.frame.observer = [9.3, 20.1, 14.7];
    let falling = Selection::from_fn([0.0, 25.0], |distance| (-distance / 8.0).exp()).unwrap();
    survey.selection = falling.with_source(Source::FluxLimit, &[]).unwrap();
    let Geometry {
        lattice, kaiser, ..
    } = Geometry::new(&survey, &Device::flex());
    let [a, b] = [0, 1].map(|seed| lattice.white_noise(Stream::new(seed)));

    let forward = amplitude(&kaiser.apply(&a.modes()), &b);
    let transposed = kaiser.stretch_transposed(b).modes() * kaiser.inverse_laplacian();
    let backward = amplitude(&transposed.grid(), &a);

    assert!(forward.abs() > 1e-4);
    assert!((forward - backward).abs() < 1e-6);
}

/// If n falls as exp(−r/R), galaxies that move outwards by f ψ raise the density by f ψ/R more than
/// they would if n were constant. For δ = cos kz, ψ = −sin(kz)/k.
#[test]
fn a_flux_limit_adds_the_slope_of_the_selection_to_kaisers_term() {
    const SCALE: f64 = 10.0;
    let mut survey = distant_survey(SIDE);
    let reach = survey.selection.reach;
    let falling = Selection::from_fn(reach, |distance| ((reach[0] - distance) / SCALE).exp());
    survey.selection = falling
        .unwrap()
        .with_source(Source::FluxLimit, &[])
        .unwrap();
    let kaiser = Geometry::new(&survey, &Device::flex()).kaiser;

    // The selection jumps across the box's faces, so only the middle wavelengths count.
    let density = wave([0, 0, 4], f32::cos);
    let middle = density
        .lattice()
        .along_axis(2, |z| (8..24).contains(&z).into());
    let found = 2.0
        * amplitude(
            &(kaiser.apply(&density.modes()) * middle),
            &wave([0, 0, 4], f32::sin),
        );
    let exact = -(SIDE as f32) / (4.0 * TAU) / SCALE as f32;
    assert!(
        (found / exact - 1.0).abs() < 0.08,
        "{found} against {exact}"
    );
}

/// A survey of the whole sky, in a box of 320 Mpc/h today.
fn nearby_survey() -> Survey {
    Survey {
        cosmology: Cosmology::FIDUCIAL,
        frame: Frame {
            grid: SIDE,
            box_size: BoxSize::new(320.0).unwrap(),
            observer: [160.0; 3],
            rotation: Rotation::identity().into(),
        },
        footprint: Footprint::new(vec![1.0; 12]).unwrap(),
        selection: Selection::new([0.0, 1.0], vec![1.0]).unwrap(),
    }
}

/// A lone mass M displaces matter at a distance r by −M/4πr². Its copies in a periodic box would
/// cancel that at the faces.
#[test]
fn the_pull_from_outside_takes_away_the_boxs_copies() {
    let survey = nearby_survey();
    let geometry = Geometry::new(&survey, &Device::flex());
    let lattice = &geometry.lattice;
    let bump = |axis| lattice.along_axis(axis, |cell| (-(cell as f32 - 16.0).powi(2) / 8.0).exp());
    let lump = bump(0) * bump(1) * bump(2);
    let mass = lump.sum().unwrap() as f32;

    let outside = Outside::new(survey.cosmology, &geometry).unwrap();
    let pull = outside.pull(&geometry, &lump, None).unwrap();
    let velocity = geometry.velocity(&lump.modes(), 0) + &pull.velocity[0];
    let found = velocity.to_vec().unwrap()[(28 * SIDE + 16) * SIDE + 16];
    let exact = -geometry.speed_halfway() * mass / (2.0 * TAU * 12.0 * 12.0);
    assert!(
        (found / exact - 1.0).abs() < 0.08,
        "{found} against {exact}"
    );
}

/// Linear theory moves a sphere of 200 Mpc/h, which has this box's volume, by 81 km/s along an
/// axis. Its δ has a σ of 0.025. Both are integrals of CAMB's spectrum. The box's own matter moves
/// it by nothing.
#[test]
fn the_matter_outside_gives_the_box_linear_theorys_bulk_flow_and_density() {
    const DRAWS: u64 = 40;
    let survey = nearby_survey();
    let geometry = Geometry::new(&survey, &Device::flex());
    let outside = Outside::new(survey.cosmology, &geometry).unwrap();
    let empty = geometry.lattice.constant(0.0);

    let mut flow_square = 0.0;
    let mut density_square = 0.0;
    for draw in 0..DRAWS {
        let pull = outside
            .pull(&geometry, &empty, Some(Stream::new(draw)))
            .unwrap();
        density_square += f64::from(pull.mean_density).powi(2) / DRAWS as f64;
        for component in pull.velocity {
            flow_square += component.mean().unwrap().powi(2) / (3 * DRAWS) as f64;
        }
    }
    assert!(
        (flow_square.sqrt() / 81.0 - 1.0).abs() < 0.2,
        "{}",
        flow_square.sqrt()
    );
    assert!(
        (density_square.sqrt() / 0.025 - 1.0).abs() < 0.3,
        "{}",
        density_square.sqrt()
    );
}

const POWER: f32 = 0.5;
const EXPECTED: f32 = 2.0;

/// Makes the model of a survey that fills its box evenly, and whose δ is white noise.
fn even_survey(contrast: &Grid) -> LinearModel {
    let flat = |value: f32| ShellTable::from_fn(SIDE, |_| value.into());
    let prior = Prior {
        bias: vec![BIAS; LAYERS],
        response: Response {
            bias: flat(1.0),
            kaiser: flat(1.0),
        },
        density: flat(POWER),
        extra_noise: flat(0.0),
        ..Prior::default()
    };
    let everywhere = contrast.lattice().constant(1.0);
    let expected = &everywhere * EXPECTED;
    let observed = observed(distant_survey(SIDE), &everywhere, &expected, contrast);
    LinearModel::new(&prior, &observed, &Device::flex()).unwrap()
}

/// A faint wave stays linear. The grid's windows and the coarse force cost it about 1%.
#[test]
fn the_forward_model_gives_a_faint_wave_its_linear_density_velocity_and_galaxies() {
    const FAINT: f32 = 0.01;
    for (n, mu_squared) in [([1, 0, 0], 0.0), ([0, 0, 1], 1.0), ([1, 0, 1], 0.5)] {
        let density = wave(n, f32::cos);
        let model = even_survey(&density);
        let evolved = Evolved::new(&model.geometry, &(&density * FAINT).modes());
        let assert_near = |found: &Grid, shape: &Grid, exact: f32| {
            let ratio = amplitude(found, shape) / FAINT / exact;
            assert!((ratio - 1.0).abs() < 0.03, "{n:?}: {ratio}");
        };

        assert_near(&evolved.density(), &density, 1.0);
        let galaxies = evolved.observe(&model).contrast;
        assert_near(&galaxies, &density, BIAS + mu_squared);
        let axis = if n[0] > 0 { 0 } else { 2 };
        let shape = wave(n, f32::sin);
        let linear = model.geometry.velocity(&density.modes(), axis);
        assert_near(
            &evolved.velocity()[axis],
            &shape,
            amplitude(&linear, &shape),
        );
    }
}

/// With even noise, the filter multiplies a mode by S R w/(1 + S R² w), where R = b + f μ².
#[test]
fn the_filter_and_the_baseline_have_their_closed_forms_in_an_even_survey() {
    for (n, mu_squared) in [([2, 0, 0], 0.0), ([0, 0, 2], 1.0), ([2, 0, 2], 0.5)] {
        let contrast = wave(n, f32::cos);
        let model = even_survey(&contrast);

        let response = BIAS + mu_squared;
        let exact = POWER * response * EXPECTED / (1.0 + POWER * response * response * EXPECTED);
        let filtered = amplitude(&model.filtered_density().unwrap(), &contrast);
        assert!((filtered / exact - 1.0).abs() < 0.01, "{n:?}");

        let baseline = model.kaiser_baseline(&[Quantity::Density]).unwrap();
        let baseline = amplitude(&baseline[0], &contrast);
        assert!((baseline * response - 1.0).abs() < 0.01, "{n:?}");

        // The error's scale takes one R for all directions, so it is only near.
        let error = model.draw_error(&DeviceNoise, Stream::new(0));
        let scaled_error = rms(&(error.unwrap().grid() / &model.error_scale));
        assert!((scaled_error - 1.0).abs() < 0.1, "{scaled_error}");
    }
}

const MOCK_DENSITY_SIGMA: f32 = 0.5;
/// The mock's initial conditions are δ/D times this, plus white noise of the σ below.
const MOCK_INITIAL_GAIN: f32 = 0.02;
const MOCK_INITIAL_NOISE: f32 = 0.002;

/// Makes a mock that obeys linear theory with a bias of [`BIAS`]. Its survey leaves out two planes
/// at each x face, and thins out along y.
fn linear_mock(side: usize, number: usize) -> (Observed, Matter) {
    let survey = distant_survey(side);
    let geometry = Geometry::new(&survey, &Device::flex());
    let lattice = &geometry.lattice;
    let stream = Stream::new(number as u64);
    let white = |name: &str| lattice.white_noise(stream.named(name)).stored();

    let density = white("density") * MOCK_DENSITY_SIGMA;
    let ungrown = geometry.ungrown(&density);
    let mut fields = vec![density.clone()];
    fields.extend([0, 1, 2].map(|axis| geometry.velocity(&ungrown, axis) + white("velocity")));
    fields.push(ungrown.grid() * MOCK_INITIAL_GAIN + white("initial") * MOCK_INITIAL_NOISE);

    let mask = lattice.along_axis(0, |x| (2..side - 2).contains(&x).into());
    let expected = &mask * lattice.along_axis(1, |y| 40.0 - 20.0 * y as f32 / side as f32);
    let poisson = cloud_noise(lattice, &DeviceNoise, stream).grid() / expected.max(1.0).sqrt();
    let contrast = BIAS * &density + geometry.kaiser.apply(&density.modes()) + poisson;

    let truth = download_matter(&fields, &Quantity::ALL).unwrap();
    (observed(survey, &mask, &expected, &contrast), truth)
}

fn fit(side: usize, device: &Device) -> Prior {
    Prior::fit(2, |number| Ok(linear_mock(side, number)), device, &Silent).unwrap()
}

fn fit_with_stages(side: usize, device: &Device) -> Prior {
    let mut prior = fit(side, device);
    let read = |number| Ok(linear_mock(side, number));
    prior.fit_stages(1, 2, read, device, &Silent).unwrap();
    prior
}

#[test]
fn the_fit_finds_the_numbers_that_the_mocks_were_made_with() {
    let prior = fit(SIDE, &Device::flex());
    let assert_near = |name: &str, found: f32, exact: f32| {
        assert!((found / exact - 1.0).abs() < 0.05, "{name} is {found}");
    };
    assert_near("the bias", prior.mean_bias() as f32, BIAS);
    assert_near("δ's σ", prior.density_sigma, MOCK_DENSITY_SIGMA);
    assert_near("e_x's σ", prior.initial.sigma, MOCK_INITIAL_NOISE);
    assert_near("e_v's σ", prior.velocity.sigma, 1.0);

    let shell = SIDE / 3;
    assert_near("T_b", prior.response.bias.0[shell], 1.0);
    assert_near("T_K", prior.response.kaiser.0[shell], 1.0);
    assert_near("T_v", prior.velocity.gain.0[shell], 1.0);
    assert_near("T_x", prior.initial.gain.0[shell], MOCK_INITIAL_GAIN);
    let gain_of_mean = prior.initial.gain.0[0];
    assert!((gain_of_mean / MOCK_INITIAL_GAIN - 1.0).abs() < 0.25);
    // Poisson's noise is about 1/30, and the mocks have no other.
    assert!(prior.extra_noise.0[shell] < 0.003);
}

const SMALL_SIDE: usize = 16;

#[test]
fn colouring_undoes_whitening_in_the_mask() {
    let device = Device::flex();
    let (observed, truth) = linear_mock(SMALL_SIDE, 2);
    for prior in [
        fit(SMALL_SIDE, &device),
        fit_with_stages(SMALL_SIDE, &device),
    ] {
        let model = LinearModel::new(&prior, &observed, &device).unwrap();
        let posterior = model.posterior(&Quantity::ALL).unwrap();
        let posterior = posterior.through_stages().unwrap();
        let truth = upload_matter(&truth, &Quantity::ALL, model.lattice());
        let residuals = posterior.whiten(&truth).unwrap();

        // A sample's box has a mean density of its own, which is the same in every cell.
        let coloured = posterior.colour(residuals, Stream::new(0)).unwrap();
        let error = &coloured[0] - &truth[0];
        let offset = error.plane(0).unwrap()[SMALL_SIDE * SMALL_SIDE / 2];
        assert!(rms(&(model.mask() * (error - offset))) < 1e-5);
        if prior.has_stages() {
            assert!(rms(&(model.mask() * (&coloured[4] - &truth[4]))) < 1e-7);
        }

        let context = posterior.clone().take_context().unwrap();
        let widths = context_widths(prior.has_stages());
        assert_eq!(context.len(), widths.iter().sum::<usize>());
        for feature in context {
            assert_eq!(rms(&(feature * (1.0 - model.mask()))), 0.0);
        }
    }
}

#[test]
fn the_two_responses_are_stored_as_a_list() {
    let text = "[[1.0],[2.0]]";
    let response: Response = serde_json::from_str(text).unwrap();
    assert_eq!(response.kaiser.0, [2.0]);
    assert_eq!(serde_json::to_string(&response).unwrap(), text);
}

#[cfg(feature = "gpu")]
#[test]
fn each_gpu_agrees_with_the_cpu() {
    use crate::compute::{Compute, DeviceChoice};
    use crate::grid::Lattice;

    let host = Lattice::on_host(SMALL_SIDE, BoxSize::QUIJOTE);
    let staged_prior = fit_with_stages(SMALL_SIDE, &Device::flex());
    let all_results = |device: &Device| -> anyhow::Result<Vec<Grid>> {
        let (observed, truth) = linear_mock(SMALL_SIDE, 2);
        let model = LinearModel::new(&fit(SMALL_SIDE, device), &observed, device)?;
        let posterior = model.posterior(&Quantity::ALL)?;
        let noise = posterior.noise(&DeviceNoise, Stream::new(0))?;

        let mut results = posterior.colour(noise, Stream::new(0))?;
        results.extend(posterior.clone().example(&truth)?);
        // The stages are fitted once, since a fit magnifies rounding.
        let staged = LinearModel::new(&staged_prior, &observed, device)?;
        let staged = staged.posterior(&Quantity::ALL)?.through_stages()?;
        results.extend(staged.clone().example(&truth)?);
        results.extend(model.kaiser_baseline(&Quantity::ALL)?);
        results
            .iter()
            .map(|grid| Ok(host.upload(grid.to_vec()?)))
            .collect()
    };
    let on_cpu = all_results(&Device::flex()).unwrap();

    for choice in [DeviceChoice::Cuda(None), DeviceChoice::Wgpu(None)] {
        let Ok(compute) = Compute::open(choice, None, &Silent) else {
            continue;
        };
        let on_gpu = all_results(&compute.device).unwrap();
        for (index, (found, expected)) in on_gpu.iter().zip(&on_cpu).enumerate() {
            let error = rms(&(found - expected)) / rms(expected);
            assert!(error < 3e-3, "result {index} is off by {error}");
        }
    }
}
