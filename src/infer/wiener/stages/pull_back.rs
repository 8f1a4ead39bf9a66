//! The first stage's features: the Wiener filter's δ, taken back to where its matter started.

use super::{Features, log_density};
use crate::grid::{Grid, Mesh, Modes, Positions, Scheme};
use crate::infer::lagrangian::{displaced_by, shear};
use crate::infer::wiener::LinearModel;

/// The features of the linear field, and those of the density.
pub(super) const FEATURE_COUNTS: [usize; 2] = [8, 3];
/// Matter is moved by the displacement of δ smoothed by Gaussians of these σ, in Mpc/h.
const WIDE_RADIUS: f64 = 10.0;
const NARROW_RADIUS: f64 = 5.0;

pub(super) fn features(model: &LinearModel, wiener: &Grid) -> Features {
    let lattice = model.lattice();
    let modes = wiener.modes();
    let wide = (&modes * lattice.gaussian(WIDE_RADIUS)).stored();
    let narrow = (&modes * lattice.gaussian(NARROW_RADIUS)).stored();
    let log = log_density(wiener).stored();

    let today = positions_today(&wide);
    let pulled = Mesh::through([modes, log.modes()]).read(&today);
    // This is standard reconstruction (Eisenstein, Seo, Sirko and Spergel 2007).
    let reconstructed =
        |smooth: &Modes| displaced_by(&-smooth.clone()).scatter(wiener, Scheme::Cic);

    let growth = model.geometry.growth();
    let change = |field: &Grid| (field - wiener) / &growth;
    let linear = vec![
        wiener / &growth,
        change(&pulled[0]),
        change(&pulled[1]),
        change(&reconstructed(&wide)),
        change(&reconstructed(&narrow)),
        change(&log),
        narrow.grid().squared(),
        shear(&narrow),
    ];
    Features {
        linear,
        density: vec![wiener.clone(), log - wiener, wiener.max(-1.0) - wiener],
        hints: Vec::new(),
    }
}

/// Finds where the matter from each grid point q is today. A density today gives the displacement ψ
/// at the end of each path, so x = q + ψ(x), which is solved by one iteration.
fn positions_today(delta: &Modes) -> Positions {
    let displacement = Mesh::through([0, 1, 2].map(|axis| delta.displacement(axis)));
    Positions::displaced(0.0, displacement.read_each(&displaced_by(delta)))
}
