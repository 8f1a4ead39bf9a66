//! A later stage's features: evolve the last estimate, compare it with the observation, and carry the
//! mismatch back along the particles' paths. With its fitted filter, that is a Gauss–Newton step.

use rayon::prelude::*;

use super::features::{Scene, Vectors, root_density};
use crate::grid::{CubicMesh, Scheme, displacement, drift, overdensity};
use crate::kernels::fft::Modes;

pub(super) const FEATURES: usize = 26;

/// Returns the two fields for the network: the pulled-back ℓ and its sharpened mismatch.
///
/// `LANES` fields are interpolated together. Four are faster, and one takes least memory.
pub(super) fn features<const LANES: usize>(
    scene: &Scene,
    mean: Modes,
    steps: usize,
    emit: &mut dyn FnMut(Modes),
) -> [Vec<f32>; 2] {
    // Undoing all of the target's window would also amplify its aliases.
    let linear = scene.over_sinc(&mean, scene.setting.target_scheme as i32 / 2);
    emit(mean);
    let [log, error, blurred_error] =
        pull_back::<LANES>(scene, &evolve::<LANES>(scene, &linear, steps), emit);

    // The right gain, and the forward model's own error, depend on the local density and shear.
    let (density, shear) = (
        scene.fft.inverse(&linear),
        scene.tidal_product(&linear, None),
    );
    emit(scene.fft.forward(&shear));
    for [a, b] in [
        [&density, &density],
        [&density, &shear],
        [&log, &log],
        [&error, &density],
        [&error, &shear],
        [&error, &log],
    ] {
        emit(scene.transform(|i| a[i] * b[i]));
    }
    emit(scene.transform(|i| density[i].powi(3)));
    emit(scene.transform(|i| blurred_error[i] * log[i]));
    emit(scene.transform(|i| error[i] * (-log[i]).exp()));
    emit(
        scene
            .fft
            .forward(&scene.advection(&scene.fft.forward(&error), &linear)),
    );
    emit(scene.delta().into_owned());
    emit(scene.log().into_owned());
    [log, error]
}

/// Emits views of the observation and of its mismatch, read where the particles are. Returns three of them: ℓ, and
/// its mismatch with and without the window undone.
fn pull_back<const LANES: usize>(
    scene: &Scene,
    positions: &[[f32; 3]],
    emit: &mut dyn FnMut(Modes),
) -> [Vec<f32>; 3] {
    let (cells, predicted) = (
        scene.grid.pow(3),
        overdensity(
            positions,
            scene.grid as f64,
            scene.grid,
            scene.setting.scheme,
        ),
    );
    let of_log = mismatch(scene, &predicted, |delta| scene.log_density(delta));
    // The window acts after the motion, so it is undone before the pull-back, by several amounts.
    let on_both_lattices = (0..4).map(|view| match view {
        0 => scene.sharpened(&scene.log(), 0),
        1 | 2 => scene.sharpened(&of_log, view),
        _ => scene.sharpened(&mismatch(scene, &predicted, |delta| delta), 1),
    });
    let on_points = (0..4).map(|view| match view {
        0 | 1 => scene.sharpened(&of_log, -view),
        2 => scene.sharpened(&mismatch(scene, &predicted, root_density), 1),
        _ => scene.sharpened(&scene.log(), 1),
    });
    let (mut others, mut kept) = (
        read::<LANES>(scene, on_points, &positions[..cells]),
        [const { Vec::new() }; 3],
    );
    for (view, pulled) in read::<LANES>(scene, on_both_lattices, positions).enumerate() {
        emit(scene.fft.forward(&pulled[..cells]));
        // The second lattice's aliases have the opposite sign, so the filter can tell them apart.
        let between = scene.shifted(&scene.fft.forward(&pulled[cells..]), -0.5);
        if view < 2 {
            kept[view] = pulled[..cells].to_vec();
        }
        drop(pulled);
        let other = others.next().expect("there are four of each");
        emit(scene.fft.forward(&other));
        emit(between);
        if view == 0 {
            kept[2] = other;
        }
    }
    kept
}

/// Each field's values at `positions`. Only `LANES` of the fields are made at a time.
fn read<const LANES: usize>(
    scene: &Scene,
    mut fields: impl ExactSizeIterator<Item = Modes>,
    positions: &[[f32; 3]],
) -> impl Iterator<Item = Vec<f32>> {
    (0..fields.len() / LANES).flat_map(move |_| {
        let values =
            CubicMesh::<LANES>::through(&scene.fft, fields.by_ref().take(LANES)).read(positions);
        match LANES {
            1 => vec![values.into_flattened()],
            _ => (0..LANES)
                .map(|lane| values.par_iter().map(|lanes| lanes[lane]).collect())
                .collect(),
        }
    })
}

fn mismatch(scene: &Scene, predicted: &[f32], of: impl Fn(f32) -> f32 + Sync) -> Modes {
    scene.transform(|i| of(scene.field.values()[i]) - of(predicted[i]))
}

/// Where particles are seen that start on the grid points, and then those from the cells' centres.
/// One lattice alone would leave its own pattern in the voids.
///
/// The steps are BullFrog's, equal in D from 0 to 1, with Einstein–de Sitter's α.
fn evolve<const LANES: usize>(scene: &Scene, linear: &Modes, steps: usize) -> Vectors {
    const OFFSETS: [f32; 2] = [0.0, 0.5];
    let (grid, cells, step) = (scene.grid, scene.grid.pow(3), 1.0 / steps as f32);
    let mut velocities: Vectors = rayon::iter::repeat_n([0.0; 3], 2 * cells).collect();
    for (offset, psi) in OFFSETS.into_iter().zip(velocities.chunks_mut(cells)) {
        scene.find_displacement(&scene.shifted(linear, offset), psi);
    }
    let mut positions: Vectors = velocities.par_iter().copied().collect();
    for (offset, psi) in OFFSETS.into_iter().zip(positions.chunks_mut(cells)) {
        scene.displace(offset, psi, step / 2.0);
    }
    for index in 0..steps {
        let n = index as f32;
        let alpha = (4.0 * n * (4.0 * n + 1.0) - 5.0) / (4.0 * n * (4.0 * n + 7.0) + 7.0);
        let kick = (1.0 - alpha) / ((n + 0.5) * step);
        // Assignment and interpolation each smooth by sinc⁴; undoing all of that would amplify aliases.
        let delta = scene.over_sinc(
            &scene
                .fft
                .forward(&overdensity(&positions, grid as f64, grid, Scheme::Pcs)),
            6,
        );
        let (interval, shift) = if index + 1 < steps {
            (step, 0.0)
        } else {
            (step / 2.0, scene.shift_rate())
        };
        let axes = LANES.min(3);
        for first in (0..3).step_by(axes) {
            let components =
                (first..first + axes).map(|axis| displacement(&scene.fft, &delta, axis));
            CubicMesh::<LANES>::smoothing(grid, components).push(
                &mut positions,
                &mut velocities,
                |x, v, force| {
                    // With all three at once, the indices are constants.
                    let first = if LANES > 1 { 0 } else { first };
                    (0..LANES.min(3)).for_each(|lane| {
                        v[first + lane] = alpha * v[first + lane] + kick * force[lane]
                    });
                    if first + LANES >= 3 {
                        *x = drift(
                            *x,
                            [v[0] * interval, v[1] * interval, v[2] * (interval + shift)],
                            1.0,
                            grid as f32,
                        );
                    }
                },
            );
        }
    }
    positions
}
