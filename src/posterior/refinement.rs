//! A later stage's features: evolve the last estimate, compare it with the observation, and carry the
//! mismatch back along the particles' paths. With its fitted filter, that is a Gauss–Newton step.

use rayon::prelude::*;

use super::features::{Scene, Vectors, root_density};
use crate::fft::Modes;
use crate::mesh::{CubicMesh, Scheme, displacement, drift, overdensity};

pub(super) const FEATURES: usize = 26;

/// Returns the two fields for the network: the pulled-back ℓ and its sharpened mismatch.
pub(super) fn features(scene: &Scene, mean: Modes, steps: usize, emit: &mut dyn FnMut(Modes)) -> [Vec<f32>; 2] {
    // Undoing all of the target's window would also amplify its aliases.
    let linear = scene.over_sinc(&mean, scene.setting.target_scheme as i32 / 2);
    emit(mean);
    let positions = evolve(scene, &linear, steps);
    let (on_points, on_centres) = positions.split_at(positions.len() / 2);
    let predicted = overdensity(&positions, scene.grid as f64, scene.grid, scene.setting.scheme);
    let (of_log, of_delta) =
        (mismatch(scene, &predicted, |delta| scene.log_density(delta)), mismatch(scene, &predicted, |delta| delta));

    // The window acts after the motion, so it is undone before the pull-back, by several amounts.
    let views = [(&scene.log, 0), (&of_log, 1), (&of_log, 2), (&of_delta, 1)];
    let mesh = CubicMesh::<4>::through(&scene.fft, views.into_iter().map(|(view, times)| scene.sharpened(view, times)));
    let (pulled, between) = (mesh.read(on_points), mesh.read(on_centres));
    drop(mesh);
    let of_root = mismatch(scene, &predicted, root_density);
    let views = [(&of_log, 0), (&of_log, -1), (&of_root, 1), (&scene.log, 1)];
    let mesh = CubicMesh::<4>::through(&scene.fft, views.into_iter().map(|(view, times)| scene.sharpened(view, times)));
    let others = mesh.read(on_points);
    drop((mesh, positions, of_log, of_delta, of_root));
    for lane in 0..4 {
        emit(scene.transform(|i| pulled[i][lane]));
        emit(scene.transform(|i| others[i][lane]));
        // The second lattice's aliases have the opposite sign, so the filter can tell them apart.
        emit(scene.shifted(&scene.transform(|i| between[i][lane]), -0.5));
    }

    // The right gain, and the forward model's own error, depend on the local density and shear.
    let (density, shear) = (scene.fft.inverse(&linear), scene.tidal_product(&linear, None));
    let (log, error) = (scene.values(|i| pulled[i][0]), scene.values(|i| pulled[i][1]));
    emit(scene.fft.forward(&shear));
    for [a, b] in
        [[&density, &density], [&density, &shear], [&log, &log], [&error, &density], [&error, &shear], [&error, &log]]
    {
        emit(scene.transform(|i| a[i] * b[i]));
    }
    emit(scene.transform(|i| density[i].powi(3)));
    emit(scene.transform(|i| others[i][0] * log[i]));
    emit(scene.transform(|i| error[i] * (-log[i]).exp()));
    emit(scene.fft.forward(&scene.advection(&scene.fft.forward(&error), &linear)));
    emit(scene.delta.clone());
    emit(scene.log.clone());
    [log, error]
}

fn mismatch(scene: &Scene, predicted: &[f32], of: impl Fn(f32) -> f32 + Sync) -> Modes {
    scene.transform(|i| of(scene.field.values()[i]) - of(predicted[i]))
}

/// Where particles are seen that start on the grid points, and then those from the cells' centres.
/// One lattice alone would leave its own pattern in the voids.
///
/// The steps are BullFrog's, equal in D from 0 to 1, with Einstein–de Sitter's α.
fn evolve(scene: &Scene, linear: &Modes, steps: usize) -> Vectors {
    let (grid, step) = (scene.grid, 1.0 / steps as f32);
    let [mut positions, mut velocities] = [(); 2].map(|()| Vec::with_capacity(2 * grid.pow(3)));
    for offset in [0.0, 0.5] {
        let psi = scene.displacement(&scene.shifted(linear, offset));
        positions.par_extend(scene.displaced(offset, &psi, step / 2.0));
        velocities.par_extend(psi);
    }
    for index in 0..steps {
        let n = index as f32;
        let alpha = (4.0 * n * (4.0 * n + 1.0) - 5.0) / (4.0 * n * (4.0 * n + 7.0) + 7.0);
        let kick = (1.0 - alpha) / ((n + 0.5) * step);
        // Assignment and interpolation each smooth by sinc⁴; undoing all of that would amplify aliases.
        let delta = scene.over_sinc(&scene.fft.forward(&overdensity(&positions, grid as f64, grid, Scheme::Pcs)), 6);
        let forces = CubicMesh::<4>::smoothing(grid, (0..3).map(|axis| displacement(&scene.fft, &delta, axis)));
        let (interval, shift) = if index + 1 < steps { (step, 0.0) } else { (step / 2.0, scene.shift_rate()) };
        forces.push(&mut positions, &mut velocities, |x, v, force| {
            *v = std::array::from_fn(|axis| alpha * v[axis] + kick * force[axis]);
            *x = drift(*x, [v[0] * interval, v[1] * interval, v[2] * (interval + shift)], 1.0, grid as f32);
        });
    }
    positions
}
