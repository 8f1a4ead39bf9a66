//! Gridded initial conditions as the white noise that an initial-conditions code starts from.
//!
//! A grid's mode n holds W(m) δ(m) of all its aliases m = n + jN, so its power is
//! A(n) = Σⱼ W²(m) P(m). The noise is the mode over √A. Removing the window alone would leave too
//! much power near the Nyquist frequency.

use anyhow::Result;
use rayon::prelude::*;

use super::{NoiseModes, START_REDSHIFT};
use crate::cosmology::{
    Cosmology, GrowthHistory, LinearSpectrum, MeasuredPower, Parameters, ShapeTable, SpectrumTable,
    Suite, spectrum_shape,
};
use crate::grid::{Field, Filter, Lattice, Modes, Scheme, SpectrumBins, View};
use crate::kernels::fields::frequency;
use crate::runtime::random::Stream;

/// These are the values of j that are summed along each axis. Others add under 0.1% for CIC.
const ALIASES: [i32; 4] = [-2, -1, 0, 1];
/// The built-in spectrum and the particle lattice may be wrong by this share of a shell's power.
const MODEL_ERROR: f64 = 0.02;
/// A shell is not white if its power is off by this many times its error.
const OUTLIER_SIGMAS: f64 = 5.0;
/// The fit of the spectrum's shape chooses among this many cosmologies.
const CANDIDATES: usize = 4096;
/// The aliases depend on the shape, so its fit is repeated with the first answer's.
const FIT_ROUNDS: usize = 2;
/// Another shape must beat the fiducial one by this χ², which is three parameters' 99.7%.
const SIGNIFICANT_CHI_SQUARED: f64 = 14.2;

/// The modes of gridded initial conditions, on the host.
pub struct Start {
    modes: Modes,
    redshift: f64,
    window: Window,
}

/// What a start was smoothed by before it was read at its grid points.
#[derive(Clone, Copy)]
enum Window {
    Assignment(Scheme),
    /// This is the Gaussian of [`survey_start_smoothing`].
    OfSurvey,
}

/// Gives the σ in cells of the Gaussian that a survey's initial conditions are smoothed by. It is
/// that of a cloud in cell, so that the start is as smooth as the survey's other fields.
pub fn survey_start_smoothing() -> f64 {
    6f64.sqrt().recip()
}

impl Window {
    fn along_axis(self, frequency: usize, side: usize) -> f32 {
        match self {
            Self::Assignment(scheme) => scheme.window_along_axis(frequency, side),
            Self::OfSurvey => {
                let k = std::f64::consts::TAU * frequency as f64 / side as f64;
                (-0.5 * (k * survey_start_smoothing()).powi(2)).exp() as f32
            }
        }
    }
}

impl Start {
    pub fn new(field: &Field, view: View) -> Self {
        Self::through(Window::Assignment(view.scheme), field, view.redshift)
    }

    /// Takes a survey's initial conditions, as if their box were periodic.
    pub fn of_survey(field: &Field) -> Self {
        Self::through(Window::OfSurvey, field, START_REDSHIFT)
    }

    fn through(window: Window, field: &Field, redshift: f64) -> Self {
        let lattice = Lattice::on_host(field.grid(), field.box_size());
        Self {
            modes: lattice.grid(field).modes(),
            redshift,
            window,
        }
    }

    pub fn redshift(&self) -> f64 {
        self.redshift
    }

    /// Divides the modes by the root of the power that they would have in this cosmology, whose
    /// spectrum's shape is that of `table` if there is one.
    pub fn whiten(&self, cosmology: Cosmology, table: Option<&SpectrumTable>) -> Result<Whitened> {
        let lattice = self.modes.lattice();
        let spectrum = LinearSpectrum::new(cosmology, table)?;
        let powers = linear_powers(lattice, &spectrum, cosmology.omega_m, self.redshift);
        let modes = &self.modes * whitening_filter(lattice, self.window, &powers);

        // White noise of unit variance has the power of a cell's volume.
        let cell_volume = lattice.cell_size().powi(3);
        let bins = SpectrumBins::to_corner(lattice);
        let [power] = bins.power([&modes.power()])?;
        let shells = (0..power.len())
            .map(|bin| Shell {
                k: bins.k[bin],
                modes: bins.modes[bin] as f64,
                power: power[bin] / cell_volume,
            })
            .collect();
        Ok(Whitened { modes, shells })
    }

    /// Finds a cosmology with the `known` parameters that has the start's spectrum. An unknown Ω_m
    /// is Quijote's fiducial one, as are Ω_b, h and n_s unless the spectrum rules them out. With a
    /// `table`, only σ8 is fitted.
    pub fn fit_cosmology(
        &self,
        known: Parameters,
        table: Option<&SpectrumTable>,
    ) -> Result<Cosmology> {
        let mut best = match table {
            Some(_) => known.or(Cosmology::FIDUCIAL)?,
            None => self.fit_shape(known)?,
        };
        best.sigma_8 *= self.whiten(best, table)?.amplitude();

        let to_four_decimals = |value: f64| (value * 1e4).round() / 1e4;
        known.or(Cosmology::from_values(best.values().map(to_four_decimals))?)
    }

    fn fit_shape(&self, known: Parameters) -> Result<Cosmology> {
        let fiducial = known.or(Cosmology::FIDUCIAL)?;
        let mut whitened = self.whiten(fiducial, None)?;
        let k: Vec<f64> = whitened.trusted().iter().map(|shell| shell.k).collect();
        let candidates = ShapeTable::new(candidates(fiducial, known), &k)?;

        let mut best = best_candidate(&candidates, &whitened.measured_powers(fiducial)?);
        for _ in 1..FIT_ROUNDS {
            whitened = self.whiten(best, None)?;
            best = best_candidate(&candidates, &whitened.measured_powers(best)?);
        }
        Ok(best)
    }
}

/// Gives the power of each mode of a survey's initial conditions, over that of white noise with
/// unit variance.
pub fn survey_start_power(lattice: &Lattice, cosmology: Cosmology) -> Result<Filter> {
    let spectrum = LinearSpectrum::nearest_built_in(cosmology)?;
    let powers = linear_powers(lattice, &spectrum, cosmology.omega_m, START_REDSHIFT);
    let whitening = whitening_filter(lattice, Window::OfSurvey, &powers);
    Ok(whitening.select(1.0 / whitening.squared(), 0.0))
}

/// Tabulates P(m) at a redshift by |m|², as far as the aliases reach, in units of the power of
/// white noise with unit variance.
fn linear_powers(
    lattice: &Lattice,
    spectrum: &LinearSpectrum,
    omega_m: f64,
    redshift: f64,
) -> Vec<f32> {
    let growth = GrowthHistory::new(omega_m).at_scale_factor(1.0 / (1.0 + redshift));
    let scale = growth.d.powi(2) / lattice.cell_size().powi(3);

    let k_fundamental = lattice.box_size().k_fundamental();
    let furthest_alias = 2 * lattice.side();
    let powers = (0..=3 * furthest_alias.pow(2)).into_par_iter().map(|m2| {
        let k = k_fundamental * (m2.max(1) as f64).sqrt();
        (scale * spectrum.power(k)) as f32
    });
    powers.collect()
}

/// Lists the fiducial cosmology, and then others over Quijote's ranges with the same Ω_m and the
/// `known` parameters.
fn candidates(fiducial: Cosmology, known: Parameters) -> Vec<Cosmology> {
    let fixed = Parameters {
        omega_m: Some(fiducial.omega_m),
        ..known
    };
    let mut candidates = vec![fiducial];
    for other in Suite::Bsq.cosmologies(CANDIDATES, Stream::new(0)) {
        candidates.extend(fixed.or(other).ok());
    }
    candidates
}

/// Keeps the first candidate unless another fits significantly better.
fn best_candidate(candidates: &ShapeTable, measured: &[MeasuredPower]) -> Cosmology {
    let cosmologies = candidates.cosmologies();
    let misfits = candidates.chi_squared(measured);

    let mut best = cosmologies[0];
    let mut least = misfits[0] + prior_chi_squared(best) - SIGNIFICANT_CHI_SQUARED;
    for (&cosmology, misfit) in cosmologies.iter().zip(misfits) {
        let chi_squared = misfit + prior_chi_squared(cosmology);
        if chi_squared < least {
            best = cosmology;
            least = chi_squared;
        }
    }
    best
}

/// A prior as wide as Quijote's ranges settles what the spectrum leaves open.
fn prior_chi_squared(cosmology: Cosmology) -> f64 {
    let fiducial = Cosmology::FIDUCIAL;
    ((cosmology.omega_b - fiducial.omega_b) / 0.02).powi(2)
        + ((cosmology.h - fiducial.h) / 0.2).powi(2)
        + ((cosmology.n_s - fiducial.n_s) / 0.2).powi(2)
}

/// One alias m of a frequency along one axis.
#[derive(Clone, Copy)]
struct Alias {
    m_squared: usize,
    window_squared: f32,
}

/// Makes the filter 1/√A(n), which is zero for the mean, from `powers` by |m|².
///
/// A has 64 terms and is even along each axis. So one octant is summed here and mirrored, which is
/// a quarter of the work of a formula over all the modes.
fn whitening_filter(lattice: &Lattice, window: Window, powers: &[f32]) -> Filter {
    let side = lattice.side();
    let half = side / 2 + 1;
    let aliases: Vec<_> = (0..half).map(|n| aliases_of(n, side, window)).collect();

    let mut octant = vec![0.0; half.pow(3)];
    let rows = octant.par_chunks_mut(half).enumerate();
    rows.for_each(|(row, gains)| {
        for (gain, along_z) in gains.iter_mut().zip(&aliases) {
            let by_axis = [&aliases[row / half], &aliases[row % half], along_z];
            *gain = aliased_power(by_axis, powers).sqrt().recip();
        }
    });
    octant[0] = 0.0;

    let mirrored = |index: usize| frequency(index, side).unsigned_abs() as usize;
    let mut gains = Vec::with_capacity(side * side * half);
    for x in 0..side {
        for y in 0..side {
            let row = mirrored(x) * half + mirrored(y);
            gains.extend_from_slice(&octant[row * half..][..half]);
        }
    }
    lattice.upload_filter(gains)
}

fn aliases_of(n: usize, side: usize, window: Window) -> [Alias; ALIASES.len()] {
    ALIASES.map(|j| {
        let m = (n as i32 + j * side as i32).unsigned_abs() as usize;
        Alias {
            m_squared: m * m,
            window_squared: window.along_axis(m, side).powi(2),
        }
    })
}

fn aliased_power([xs, ys, zs]: [&[Alias; ALIASES.len()]; 3], powers: &[f32]) -> f32 {
    let mut sum = 0.0;
    for x in xs {
        let mut plane = 0.0;
        for y in ys {
            let mut line = 0.0;
            for z in zs {
                line += z.window_squared * powers[x.m_squared + y.m_squared + z.m_squared];
            }
            plane += y.window_squared * line;
        }
        sum += x.window_squared * plane;
    }
    sum
}

/// A start's modes over the root of their expected power.
pub struct Whitened {
    modes: Modes,
    /// These are Pylians' bins, out to the corner of the cube.
    shells: Vec<Shell>,
}

struct Shell {
    /// This is the mean wavenumber, in h/Mpc.
    k: f64,
    modes: f64,
    /// The power is 1 if the start has the spectrum that it was divided by.
    power: f64,
}

impl Shell {
    /// Gives the error of ln P, from the number of modes and from the model.
    fn relative_error(&self) -> f64 {
        self.modes.recip().sqrt().hypot(MODEL_ERROR)
    }

    /// Gives the shell's power over `mean_power`, if that is too far from 1 to be chance.
    fn outlying_ratio(&self, mean_power: f64) -> Option<f64> {
        let ratio = self.power / mean_power;
        (ratio.ln().abs() > OUTLIER_SIGMAS * self.relative_error()).then_some(ratio)
    }
}

impl Whitened {
    /// Gives the start's σ over that of the spectrum that it was divided by, in the trusted shells.
    pub fn amplitude(&self) -> f64 {
        self.mean_power().sqrt()
    }

    /// Finds the trusted shell that is furthest from white, if any is too far to be chance, and
    /// returns its k and its power over the mean.
    pub fn worst_shell(&self) -> Option<(f64, f64)> {
        let mean_power = self.mean_power();
        self.trusted()
            .iter()
            .filter_map(|shell| Some((shell.k, shell.outlying_ratio(mean_power)?)))
            .max_by(|(_, a), (_, b)| a.ln().abs().total_cmp(&b.ln().abs()))
    }

    /// Scales the modes so that [`Self::amplitude`] is 1.
    pub fn with_unit_amplitude(mut self) -> Self {
        let mean_power = self.mean_power();
        for shell in &mut self.shells {
            shell.power /= mean_power;
        }
        Self {
            modes: self.modes / mean_power.sqrt() as f32,
            shells: self.shells,
        }
    }

    /// Gives the noise, which is these modes with any outer shells made white.
    pub fn into_noise(self) -> NoiseModes {
        NoiseModes::new(&self.modes * self.outer_gains())
    }

    /// Up to three quarters of the Nyquist frequency, a start's power does not depend on its
    /// particle lattice.
    fn trusted(&self) -> &[Shell] {
        &self.shells[..3 * self.modes.lattice().side() / 8]
    }

    fn mean_power(&self) -> f64 {
        let shells = self.trusted();
        let total: f64 = shells.iter().map(|shell| shell.power * shell.modes).sum();
        total / shells.iter().map(|shell| shell.modes).sum::<f64>()
    }

    /// Gives the start's own spectrum in the trusted shells, without aliases and up to a constant.
    fn measured_powers(&self, divided_by: Cosmology) -> Result<Vec<MeasuredPower>> {
        let shape = spectrum_shape(divided_by)?;
        let measured = self.trusted().iter().map(|shell| MeasuredPower {
            log_power: (shell.power * shape(shell.k)).ln(),
            weight: shell.relative_error().powi(-2),
        });
        Ok(measured.collect())
    }

    /// Makes the filter that brings outlying shells beyond the trusted ones back to the mean power.
    ///
    /// With about one particle a cell, those shells lack aliases.
    fn outer_gains(&self) -> Filter {
        let mean_power = self.mean_power();

        // The gains go by the whole part of |n|, and the first shell starts at 1.
        let mut gains = vec![1.0; 1 + self.trusted().len()];
        for shell in &self.shells[self.trusted().len()..] {
            gains.push(match shell.outlying_ratio(mean_power) {
                Some(ratio) if ratio > 0.0 => ratio.powf(-0.5) as f32,
                _ => 1.0,
            });
        }
        let lattice = self.modes.lattice();
        lattice.radial(|norm_squared| gains[norm_squared.isqrt()])
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::grid::BoxSize;

    /// With the same power at all scales, CIC's aliases sum to Πₐ (1 − ⅔ sin² πnₐ/N) (Jing 2005).
    #[test]
    fn the_aliases_of_shot_noise_have_their_analytic_sum() {
        let side = 8;
        let lattice = Lattice::on_host(side, BoxSize::QUIJOTE);
        let filter = whitening_filter(
            &lattice,
            Window::Assignment(Scheme::Cic),
            &vec![1.0; 12 * side * side + 1],
        );
        let exact = lattice.separable(|n| {
            let sine = (TAU / 2.0 * n as f32 / side as f32).sin();
            1.0 - 2.0 / 3.0 * sine * sine
        });

        let whitened_powers = (filter.squared() * exact).into_vec().unwrap();
        assert_eq!(whitened_powers[0], 0.0);
        for power in &whitened_powers[1..] {
            assert!((power - 1.0).abs() < 0.01, "{power}");
        }
    }
}
