//! Tells a field's assignment scheme from its own spectrum.
//!
//! From a third of the Nyquist frequency to the corner of the cube, the spectrum of matter is close
//! to a power law. Each order of a scheme's window bends it about five times as much as it bends by
//! itself. Noise that is added after the gridding leaves a floor instead.

use anyhow::Result;
use nalgebra::{Matrix3, Vector3};

use super::{Filter, Lattice, Modes, Scheme, Shells};

/// Neighbouring schemes differ by one order, and are measured to differ by at least this.
pub const SCHEME_STEP: f64 = 0.7;
const SHELLS: usize = 12;
/// The shells reach from this share of the Nyquist frequency to the corner.
const INNERMOST: f64 = 0.35;
/// Fewer shells than this cannot show a bend.
const MIN_SHELLS: usize = 6;
/// The mean of ln |F|² lies this far below the logarithm of the mean, for Gaussian modes.
const EULER_GAMMA: f64 = 0.5772;
/// This is the variance of ln |F|² for one Gaussian mode, π²/6.
const LOG_VARIANCE: f64 = 1.645;
/// Baryon wiggles and our rough sum of the aliases leave this error in a shell's ln P.
const MODEL_ERROR: f64 = 0.04;
/// A spectrum's own bend is worth this many orders of the window, give or take the next.
const OWN_BEND: f64 = 0.1;
const OWN_BEND_SCATTER: f64 = 0.15;
/// A scheme is evident if the order that is found, with its error, is this close to its own.
const EVIDENT_ORDER: f64 = 0.45;
/// A shell says nothing of the window once noise is this share of its power.
const MOST_NOISE: f64 = 0.98;
/// The noise is looked for in this many steps.
const NOISE_STEPS: usize = 40;

/// A field's spectrum on its smallest scales, beside what each scheme would make of white noise.
#[derive(Clone, Debug, Default)]
pub struct SmallScales(Vec<Shell>);

/// Means over the modes of one shell.
#[derive(Clone, Debug)]
struct Shell {
    modes: f64,
    log_radius: f64,
    /// White noise of unit variance has a power of 1.
    log_power: f64,
    /// These are in the order of [`Scheme::ALL`].
    log_windows: [f64; 4],
}

/// How well a scheme and a level of noise explain the spectrum.
#[derive(Clone, Copy, Debug)]
pub struct WindowFit {
    pub scheme: Scheme,
    /// This is σ in each cell.
    pub noise: f64,
    /// This is the order of window that the spectrum shows: 2 for CIC, and 4 for PCS.
    pub order: f64,
    pub order_error: f64,
    pub chi_squared: f64,
}

impl SmallScales {
    pub fn of(modes: &Modes) -> Result<Self> {
        let lattice = modes.lattice();
        let count = lattice.multiplicity() * 0.5;
        let log_radius = lattice.norm_squared().max(1.0).ln() * 0.5;
        let log_power = (modes.power() / lattice.cells() as f32 + 1e-30).ln();
        let [counts, log_radii, log_powers] =
            shells(lattice).sums([&count, &(log_radius * &count), &(log_power * &count)])?;
        let windows = Scheme::ALL.map(|scheme| log_window(lattice, scheme) * &count);
        let log_windows = shells(lattice).sums(windows.each_ref())?;

        let mut found = Vec::new();
        for (shell, &modes) in counts.iter().enumerate() {
            if modes > 0.0 {
                found.push(Shell {
                    modes,
                    log_radius: log_radii[shell] / modes,
                    log_power: log_powers[shell] / modes + EULER_GAMMA,
                    log_windows: log_windows.each_ref().map(|sums| sums[shell] / modes),
                });
            }
        }
        Ok(Self(found))
    }

    /// Averages the spectra of several fields on one lattice.
    pub fn pooled<'a>(fields: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut pooled: Vec<Shell> = Vec::new();
        for Self(shells) in fields {
            if pooled.is_empty() {
                pooled.clone_from(shells);
                continue;
            }
            for (sum, shell) in pooled.iter_mut().zip(shells) {
                sum.modes += shell.modes;
                sum.log_power += (shell.log_power - sum.log_power) * shell.modes / sum.modes;
            }
        }
        Self(pooled)
    }

    /// Gives the scheme if the spectrum leaves no doubt of it, given the σ of each cell's noise.
    pub fn evident_scheme(&self, noise: f64) -> Option<Scheme> {
        let fit = self.likeliest_scheme(noise)?;
        let distance = (fit.order - f64::from(fit.scheme as u8)).abs();
        (distance + fit.order_error < EVIDENT_ORDER).then_some(fit.scheme)
    }

    /// Finds the scheme that fits best, given the σ of the noise in each cell.
    pub fn likeliest_scheme(&self, noise: f64) -> Option<WindowFit> {
        best_of(Scheme::ALL.map(|scheme| self.fit(scheme, noise)))
    }

    /// Finds the noise that fits best, given the scheme. It cannot exceed the faintest shell.
    pub fn likeliest_noise(&self, scheme: Scheme) -> Option<WindowFit> {
        let powers = self.0.iter().map(|shell| shell.log_power.exp());
        let most_variance = powers.fold(f64::MAX, f64::min);
        best_of((1..=NOISE_STEPS).map(|step| {
            let variance = most_variance * step as f64 / NOISE_STEPS as f64;
            self.fit(scheme, variance.sqrt())
        }))
    }

    /// Fits a power law, and a change in the window's order, to what is left of ln P without the
    /// noise and this scheme's window. A tiny grid has no fit.
    pub fn fit(&self, scheme: Scheme, noise: f64) -> Option<WindowFit> {
        if self.0.len() < MIN_SHELLS {
            return None;
        }
        let mut normal = Matrix3::zeros();
        let mut right = Vector3::zeros();
        let mut squares = 0.0;
        for shell in &self.0 {
            let noise_share = (noise.powi(2) / shell.log_power.exp()).min(MOST_NOISE);
            let variance = LOG_VARIANCE / shell.modes + MODEL_ERROR.powi(2);
            let weight = (1.0 - noise_share).powi(2) / variance;

            let one_order = shell.log_window(Scheme::Pcs) - shell.log_window(Scheme::Tsc);
            let window = shell.log_window(scheme) + OWN_BEND * one_order;
            let left = shell.log_power + (1.0 - noise_share).ln() - window;
            let terms = Vector3::new(1.0, shell.log_radius, one_order);
            normal += terms * terms.transpose() * weight;
            right += terms * (weight * left);
            squares += weight * left * left;
        }

        let covariance = normal.try_inverse()?;
        let solution = covariance * right;
        let extra_order = solution[2];
        let order_variance = covariance[(2, 2)];
        let bend_chi_squared = extra_order.powi(2) / (order_variance + OWN_BEND_SCATTER.powi(2));
        Some(WindowFit {
            scheme,
            noise,
            order: f64::from(scheme as u8) + extra_order,
            order_error: order_variance.sqrt(),
            chi_squared: squares - solution.dot(&right) + bend_chi_squared,
        })
    }
}

impl Shell {
    fn log_window(&self, scheme: Scheme) -> f64 {
        self.log_windows[scheme as usize - 1]
    }
}

fn best_of(fits: impl IntoIterator<Item = Option<WindowFit>>) -> Option<WindowFit> {
    let fits = fits.into_iter().flatten();
    fits.min_by(|a, b| a.chi_squared.total_cmp(&b.chi_squared))
}

fn shells(lattice: &Lattice) -> Shells {
    let corner = 3_f64.sqrt() + 0.01;
    let step = (corner - INNERMOST) / SHELLS as f64;
    let edges = (0..=SHELLS).map(|index| INNERMOST + step * index as f64);
    Shells::over_nyquist(edges, lattice)
}

/// Gives the logarithm of the squared window, summed over each mode and its nearest aliases as if
/// they all had its power.
fn log_window(lattice: &Lattice, scheme: Scheme) -> Filter {
    let side = lattice.side();
    let along_axis = |n: i32| {
        let n = n.unsigned_abs() as usize;
        let aliases = [n, side - n].map(|m| scheme.window_along_axis(m, side).powi(2));
        aliases.iter().sum::<f32>().ln()
    };
    let [x, y, z] = [0, 1, 2].map(|axis| lattice.along_frequency(axis, along_axis));
    x + y + z
}
