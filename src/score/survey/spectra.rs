//! Spectra inside a mask. They are divided by its share of the box, and no window is removed.

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::grid::{Domain, Filter, Grid, Lattice, Modes, Shells, SpectrumBins, Values};
use crate::observe::survey::Frame;
use crate::score::curves::{correlation, mean_curve, ratio};

/// A smaller grid would have no bin below half the Nyquist frequency.
const SMALLEST_SIDE: usize = 6;
/// In the observer's own cell, this distance in Mpc/h stands in for zero.
const LEAST_DISTANCE: f32 = 1e-9;

/// Measures the spectra of masked fields, up to the Nyquist frequency.
pub(super) struct Spectrometer {
    bins: SpectrumBins,
    /// This is the unit vector from the observer to each cell.
    line_of_sight: [Grid; 3],
    /// This is the mask's share of the box.
    fill: f64,
}

impl Spectrometer {
    pub fn new(frame: &Frame, lattice: &Lattice, fill: f64) -> Result<Self> {
        let side = lattice.side();
        ensure!(
            side >= SMALLEST_SIDE,
            "a grid of {side}³ is too small to score"
        );
        Ok(Self {
            bins: SpectrumBins::new(wide_shells(side), lattice),
            line_of_sight: line_of_sight(frame, lattice),
            fill,
        })
    }

    /// Returns each bin's mean wavenumber, in h/Mpc.
    pub fn k(&self) -> &[f64] {
        &self.bins.k
    }

    /// Gives ΔP/P = 1/√N in each bin, for the N modes that the mask's volume holds.
    pub fn cosmic_variance(&self) -> Vec<f64> {
        let modes_in_mask = self.bins.modes.iter().map(|&all| all as f64 * self.fill);
        modes_in_mask.map(|modes| modes.powf(-0.5)).collect()
    }

    /// Measures P₂ and P₄ about each cell's own line of sight, by Yamamoto's estimator. It takes a
    /// masked field and that field's modes.
    pub fn multipoles(&self, field: &Grid, modes: &Modes) -> Result<Multipoles> {
        let sight = &self.line_of_sight;
        let wave = wave_direction(field.lattice());

        let of_quadrupole = quadrupole_harmonics(sight).zip(quadrupole_harmonics(&wave));
        let of_hexadecapole = hexadecapole_harmonics(sight).zip(hexadecapole_harmonics(&wave));
        let [quadrupole, hexadecapole] = self.power([
            &multipole_products(field, modes, of_quadrupole),
            &multipole_products(field, modes, of_hexadecapole),
        ])?;
        Ok(Multipoles {
            quadrupole,
            hexadecapole,
        })
    }

    fn power<const SPECTRA: usize>(
        &self,
        products: [&Filter; SPECTRA],
    ) -> Result<[Vec<f64>; SPECTRA]> {
        let mut spectra = self.bins.power(products)?;
        for power in spectra.iter_mut().flatten() {
            *power /= self.fill;
        }
        Ok(spectra)
    }
}

/// A survey fills only part of its box, so on a large grid up to four of Pylians' bins make one.
/// The first starts at |n| = 1, and all end at multiples of their width.
pub(super) fn wide_shells(side: usize) -> Shells {
    let width = (side / 32).clamp(1, 4);
    let mut edges = vec![1];
    for frequency in (width..=side / 2).step_by(width) {
        edges.push((frequency * frequency) as u32);
    }
    edges.dedup();
    Shells::from_edges(edges)
}

fn line_of_sight(frame: &Frame, lattice: &Lattice) -> [Grid; 3] {
    let offset = [0, 1, 2]
        .map(|axis| lattice.along_axis(axis, |index| frame.offset([index as f64; 3])[axis] as f32));
    unit_vector(offset, LEAST_DISTANCE)
}

fn wave_direction(lattice: &Lattice) -> [Filter; 3] {
    let n = [0, 1, 2].map(|axis| lattice.along_frequency(axis, |n| n as f32));
    unit_vector(n, 1.0)
}

/// Divides a vector by its length, or by `least_length` if it is shorter.
fn unit_vector<D: Domain>([x, y, z]: [Values<D>; 3], least_length: f32) -> [Values<D>; 3] {
    let length = (x.squared() + y.squared() + z.squared()).sqrt();
    let scale = 1.0 / length.max(least_length);
    [x * &scale, y * &scale, z * &scale]
}

/// Gives the products of modes whose spectrum is P_ℓ, from the 2ℓ + 1 harmonics of order ℓ.
///
/// Legendre's L(k̂·r̂) is a sum of Y(r̂) Y(k̂) over the harmonics, so each of them takes one
/// transform (Hand et al. 2017).
fn multipole_products(
    field: &Grid,
    modes: &Modes,
    harmonics: impl ExactSizeIterator<Item = (Grid, Filter)>,
) -> Filter {
    let count = harmonics.len();
    let mut sum = field.lattice().constant_filter(0.0);
    for (of_sight, of_wave) in harmonics {
        let weighted = (field * of_sight).modes();
        // Storing each partial sum frees that harmonic's modes.
        sum = (sum + modes.cross(&weighted) * of_wave).stored();
    }
    sum * count as f32
}

/// Gives the real harmonics of order 2 of a unit vector, scaled so that Σ Y(a) Y(b) = L₂(a·b).
fn quadrupole_harmonics<D: Domain>(
    [x, y, z]: &[Values<D>; 3],
) -> std::array::IntoIter<Values<D>, 5> {
    let root_3 = 3_f32.sqrt();
    [
        1.5 * z.squared() - 0.5,
        root_3 * x * z,
        root_3 * y * z,
        root_3 / 2.0 * (x.squared() - y.squared()),
        root_3 * x * y,
    ]
    .into_iter()
}

/// Gives the real harmonics of order 4 of a unit vector, scaled so that Σ Y(a) Y(b) = L₄(a·b).
fn hexadecapole_harmonics<D: Domain>(
    [x, y, z]: &[Values<D>; 3],
) -> std::array::IntoIter<Values<D>, 9> {
    let [xx, yy, zz] = &[x, y, z].map(Values::squared);
    [
        (35.0 * zz.squared() - 30.0 * zz + 3.0) * 0.125,
        10_f32.sqrt() / 4.0 * x * z * (7.0 * zz - 3.0),
        10_f32.sqrt() / 4.0 * y * z * (7.0 * zz - 3.0),
        5_f32.sqrt() / 4.0 * (xx - yy) * (7.0 * zz - 1.0),
        5_f32.sqrt() / 2.0 * x * y * (7.0 * zz - 1.0),
        70_f32.sqrt() / 4.0 * x * z * (xx - 3.0 * yy),
        70_f32.sqrt() / 4.0 * y * z * (3.0 * xx - yy),
        35_f32.sqrt() / 8.0 * (xx.squared() - 6.0 * xx * yy + yy.squared()),
        35_f32.sqrt() / 2.0 * x * y * (xx - yy),
    ]
    .into_iter()
}

/// P₂ and P₄ in each bin.
#[derive(Clone)]
pub(super) struct Multipoles {
    pub quadrupole: Vec<f64>,
    pub hexadecapole: Vec<f64>,
}

impl Multipoles {
    pub fn mean(all: &[Self]) -> Self {
        Self {
            quadrupole: mean_curve(all.iter().map(|one| &one.quadrupole)),
            hexadecapole: mean_curve(all.iter().map(|one| &one.hexadecapole)),
        }
    }

    /// Lists the two as the JSON does, for ℓ = 2 and then 4.
    pub fn by_order(self) -> [Vec<f64>; 2] {
        [self.quadrupole, self.hexadecapole]
    }
}

/// The spectra of one method's estimates, as means over the estimates in each bin.
#[derive(Clone, Debug, Serialize)]
pub struct Spectra {
    pub power_truth: Vec<f64>,
    pub power: Vec<f64>,
    pub cross: Vec<f64>,
    pub correlation: Vec<f64>,
    pub power_ratio: Vec<f64>,
    /// This is σ of the power's ratio among the estimates.
    pub power_ratio_sigma: Vec<f64>,
}

/// The spectra of each estimate so far.
#[derive(Default)]
pub(super) struct SpectraTally(Vec<PairedSpectra>);

/// The spectra of a truth and of an estimate, and their cross-spectrum.
struct PairedSpectra {
    truth: Vec<f64>,
    estimate: Vec<f64>,
    cross: Vec<f64>,
}

impl SpectraTally {
    /// Adds one estimate. The spectra of a vector are summed over its components.
    pub fn add(
        &mut self,
        spectrometer: &Spectrometer,
        truth: &[Modes],
        estimate: &[Modes],
    ) -> Result<()> {
        let [truth, estimate, cross] = spectrometer.power([
            &scalar_product(truth, truth),
            &scalar_product(estimate, estimate),
            &scalar_product(truth, estimate),
        ])?;
        self.0.push(PairedSpectra {
            truth,
            estimate,
            cross,
        });
        Ok(())
    }

    pub fn finish(&self) -> Spectra {
        let power_truth = mean_curve(self.0.iter().map(|pair| &pair.truth));
        let power = mean_curve(self.0.iter().map(|pair| &pair.estimate));
        let cross = mean_curve(self.0.iter().map(|pair| &pair.cross));
        let power_ratio = ratio(&power, &power_truth);
        let power_ratio_sigma = (0..power.len())
            .map(|bin| self.sigma_of_ratio(bin, power_ratio[bin]))
            .collect();

        Spectra {
            correlation: correlation(&cross, &power, &power_truth),
            power_truth,
            power,
            cross,
            power_ratio,
            power_ratio_sigma,
        }
    }

    /// Gives σ of the estimates' power ratios about `overall`, which is zero for one estimate.
    fn sigma_of_ratio(&self, bin: usize, overall: f64) -> f64 {
        let ratios = self
            .0
            .iter()
            .map(|pair| pair.estimate[bin] / pair.truth[bin]);
        let sum_of_squares: f64 = ratios.map(|ratio| (ratio - overall).powi(2)).sum();
        let degrees_of_freedom = (self.0.len() - 1).max(1);
        (sum_of_squares / degrees_of_freedom as f64).sqrt()
    }
}

/// Gives Σ Re(aᵢ bᵢ*) over the components of two fields.
fn scalar_product(a: &[Modes], b: &[Modes]) -> Filter {
    let mut sum = a[0].cross(&b[0]);
    for (a, b) in a.iter().zip(b).skip(1) {
        sum = sum + a.cross(b);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::BoxSize;
    use crate::sky::Rotation;

    const SIGHT: [f32; 3] = [2.0 / 7.0, -3.0 / 7.0, 6.0 / 7.0];

    /// For a distant observer and modes of size 1 + βμ², the multipoles are in the proportions
    /// 1 + 2β/3 + β²/5, 4β/3 + 4β²/7 and 8β²/35.
    #[test]
    fn kaisers_multipoles_about_an_oblique_line_of_sight() {
        let frame = Frame {
            grid: 32,
            box_size: BoxSize::QUIJOTE,
            observer: SIGHT.map(|component| -1e8 * f64::from(component)),
            rotation: Rotation::identity().into(),
        };
        let lattice = Lattice::on_host(frame.grid, frame.box_size);
        let spectrometer = Spectrometer::new(&frame, &lattice, 1.0).unwrap();

        let beta: f64 = 0.6;
        let [x, y, z] = wave_direction(&lattice);
        let mu = x * SIGHT[0] + y * SIGHT[1] + z * SIGHT[2];
        let modes = Modes {
            re: mu.squared() * beta as f32 + 1.0,
            im: lattice.constant_filter(0.0),
        };
        let found = spectrometer.multipoles(&modes.grid(), &modes).unwrap();
        let [monopole] = spectrometer.power([&modes.power()]).unwrap();

        // The first bins have too few directions.
        let sum = |spectrum: &[f64]| spectrum[6..].iter().sum::<f64>();
        let scale = (1.0 + 2.0 * beta / 3.0 + beta * beta / 5.0) / sum(&monopole);
        let quadrupole = 4.0 * beta / 3.0 + 4.0 * beta * beta / 7.0;
        let hexadecapole = 8.0 * beta * beta / 35.0;
        assert!((sum(&found.quadrupole) * scale - quadrupole).abs() < 0.01);
        assert!((sum(&found.hexadecapole) * scale - hexadecapole).abs() < 0.01);
    }

    #[test]
    fn the_harmonics_sum_to_legendres_polynomial() {
        let lattice = Lattice::on_host(2, BoxSize::QUIJOTE);
        let other = [0.48, 0.36, -0.8];
        let harmonics =
            |unit: [f32; 3]| hexadecapole_harmonics(&unit.map(|value| lattice.constant(value)));
        let products = harmonics(SIGHT).zip(harmonics(other));
        let sum: f64 = products.map(|(a, b)| (a * b).mean().unwrap()).sum();

        let mu: f64 = (0..3)
            .map(|axis| f64::from(SIGHT[axis] * other[axis]))
            .sum();
        let legendre = (35.0 * mu.powi(4) - 30.0 * mu * mu + 3.0) / 8.0;
        assert!((sum - legendre).abs() < 1e-6);
    }
}
