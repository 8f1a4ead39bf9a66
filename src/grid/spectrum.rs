//! Power spectra, binned as Pylians bins them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Field, Filter, Lattice, Modes, Scheme, Shells};
use crate::kernels::fields::frequency;
use crate::kernels::fields::largest_norm_squared;

/// Modes whose |n| is below this are a box's large scales.
const LARGE_SCALE_FREQUENCY: usize = 6;

/// A power spectrum, or the cross-spectrum of two fields.
///
/// Bin b, from 1, holds the modes with b ≤ |n| < b + 1. The bins run to the corner of the cube.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spectrum {
    /// This is each bin's mean wavenumber, in h/Mpc.
    pub k: Vec<f64>,
    /// The power is in (Mpc/h)³.
    pub power: Vec<f64>,
    /// A mode and its conjugate count once.
    pub modes: Vec<u64>,
}

impl Spectrum {
    /// Measures P(k), with no window removed.
    pub fn of(modes: &Modes) -> Result<Self> {
        Self::from_products(&modes.power())
    }

    /// Measures the cross-spectrum of two fields on one lattice.
    pub fn cross(a: &Modes, b: &Modes) -> Result<Self> {
        Self::from_products(&a.cross(b))
    }

    fn from_products(products: &Filter) -> Result<Self> {
        let bins = SpectrumBins::to_corner(products.lattice());
        let [power] = bins.power([products])?;
        Ok(Self {
            k: bins.k,
            power,
            modes: bins.modes,
        })
    }
}

/// Measures P(k) on the host, divided by the squared window of `scheme` if one is given.
pub fn power_spectrum(field: &Field, scheme: Option<Scheme>) -> Spectrum {
    let lattice = Lattice::on_host(field.grid(), field.box_size());
    let products = lattice.grid(field).modes().power();
    Spectrum::from_products(&products.without_windows(scheme, scheme)).expect("only a GPU can fail")
}

impl Filter {
    /// Divides products of two fields' modes by the window of each field that has a scheme.
    pub fn without_windows(self, first: Option<Scheme>, second: Option<Scheme>) -> Self {
        // A scheme's window is NGP's to the power of its order.
        let order_of = |scheme: Option<Scheme>| scheme.map_or(0, |scheme| scheme as i32);
        let order = order_of(first) + order_of(second);
        if order == 0 {
            return self;
        }
        &self * self.lattice().sinc_power(-order)
    }
}

/// The even multipoles of a spectrum about a line of sight, in (Mpc/h)³.
pub struct Multipoles {
    pub monopole: Vec<f64>,
    pub quadrupole: Vec<f64>,
    pub hexadecapole: Vec<f64>,
}

/// Shells on one lattice, with their modes counted, in which any number of spectra can be measured.
#[derive(Clone, Debug)]
pub struct SpectrumBins {
    shells: Shells,
    /// This is each bin's mean wavenumber, in h/Mpc.
    pub k: Vec<f64>,
    /// A mode and its conjugate count once.
    pub modes: Vec<u64>,
}

impl SpectrumBins {
    pub fn new(shells: Shells, lattice: &Lattice) -> Self {
        let counts = distinct_modes_by_norm_squared(lattice.side());
        let k_fundamental = lattice.box_size().k_fundamental();

        let mut k = Vec::new();
        let mut modes = Vec::new();
        for shell in shells.ranges() {
            let mut count = 0;
            let mut frequencies = 0.0;
            for norm_squared in shell {
                // The last shell may reach beyond the cube's corner.
                let vectors = counts.get(norm_squared).copied().unwrap_or(0);
                count += u64::from(vectors);
                frequencies += f64::from(vectors) * (norm_squared as f64).sqrt();
            }
            k.push(k_fundamental * frequencies / count as f64);
            modes.push(count);
        }
        Self { shells, k, modes }
    }

    /// Makes Pylians' bins 1 to N/2.
    pub fn to_nyquist(lattice: &Lattice) -> Self {
        Self::new(Shells::of_unit_width(lattice.side() / 2), lattice)
    }

    /// Makes all of Pylians' bins.
    pub fn to_corner(lattice: &Lattice) -> Self {
        let corner = largest_norm_squared(lattice.side()).isqrt();
        Self::new(Shells::of_unit_width(corner), lattice)
    }

    /// Turns products of modes, such as [`Modes::power`] and [`Modes::cross`], into spectra in
    /// (Mpc/h)³: L³/N⁶ times each bin's mean. All of them take one pass.
    pub fn power<const SPECTRA: usize>(
        &self,
        products: [&Filter; SPECTRA],
    ) -> Result<[Vec<f64>; SPECTRA]> {
        let lattice = products[0].lattice();
        let distinct = lattice.distinct_modes();
        let terms = products.map(|product| product * &distinct);
        let mut spectra = self.shells.sums(terms.each_ref())?;

        let volume_factor = (lattice.cell_size() / lattice.side() as f64).powi(3);
        for spectrum in &mut spectra {
            for (sum, &modes) in spectrum.iter_mut().zip(&self.modes) {
                *sum *= volume_factor / modes as f64;
            }
        }
        Ok(spectra)
    }

    /// Turns products of modes into P_ℓ = (2ℓ + 1) ⟨P L_ℓ(μ)⟩, where L_ℓ is Legendre's polynomial
    /// and μ is the cosine of a mode's angle to `axis`.
    pub fn multipoles(&self, products: &Filter, axis: usize) -> Result<Multipoles> {
        let lattice = products.lattice();
        let along_sight = lattice.along_frequency(axis, |n| (n * n) as f32);
        // The mean has no direction, and is in no bin.
        let mu_squared = along_sight / lattice.norm_squared().max(1.0);
        let legendre_2 = (3.0 * &mu_squared - 1.0) / 2.0;
        let legendre_4 = (35.0 * mu_squared.squared() - 30.0 * &mu_squared + 3.0) / 8.0;

        let [monopole, quadrupole, hexadecapole] = self.power([
            products,
            &(5.0 * legendre_2 * products),
            &(9.0 * legendre_4 * products),
        ])?;
        Ok(Multipoles {
            monopole,
            quadrupole,
            hexadecapole,
        })
    }
}

/// Counts the modes that have each |n|², with a mode and its conjugate counted once.
///
/// This needs no pass over the modes, and gives every device exactly the same bins.
fn distinct_modes_by_norm_squared(side: usize) -> Vec<u32> {
    let frequencies: Vec<usize> = (0..side)
        .map(|index| frequency(index, side).unsigned_abs() as usize)
        .collect();
    let mut own_negatives = frequencies.clone();
    own_negatives.retain(|&n| n == 0 || 2 * n == side);

    // All modes come in pairs, but for those that are their own conjugates.
    let mut counts = vectors_by_norm_squared(&frequencies, side);
    let unpaired = vectors_by_norm_squared(&own_negatives, side);
    for (count, unpaired) in counts.iter_mut().zip(unpaired) {
        *count = (*count + unpaired) / 2;
    }
    counts
}

/// Counts the vectors of each |n|² whose three components' sizes are taken from this list.
fn vectors_by_norm_squared(components: &[usize], side: usize) -> Vec<u32> {
    let mut counts = vec![1];
    for _axis in 0..3 {
        let mut extended = vec![0; counts.len() + (side / 2).pow(2)];
        for n in components {
            for (sum, count) in extended[n * n..].iter_mut().zip(&counts) {
                *sum += count;
            }
        }
        counts = extended;
    }
    counts
}

impl Modes {
    /// Gives the correlation coefficient of two fields over the modes with |n| < 6, or with
    /// |n| < N/2 on a smaller grid.
    pub fn large_scale_correlation(&self, other: &Self) -> Result<f64> {
        let reach = (self.lattice().side() / 2).clamp(1, LARGE_SCALE_FREQUENCY) as u32;
        let large_scales = Shells::single(1..reach * reach);
        let sums = large_scales.sums([&self.power(), &other.power(), &self.cross(other)])?;

        let [power, other_power, cross] = sums.map(|by_shell| by_shell[0]);
        Ok(cross / (power * other_power).sqrt().max(f64::MIN_POSITIVE))
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::grid::{BoxSize, Grid};

    const SIDE: usize = 32;

    fn wave(amplitude: f32, axis: usize, frequency: f32) -> Grid {
        let lattice = Lattice::on_host(SIDE, BoxSize::QUIJOTE);
        lattice.along_axis(axis, |i| {
            amplitude * (TAU * frequency * i as f32 / SIDE as f32).cos()
        })
    }

    #[test]
    fn bins_are_those_of_published_quijote_spectra() {
        let bins = SpectrumBins::to_corner(&Lattice::on_host(SIDE, BoxSize::QUIJOTE));
        assert_eq!(bins.k.len(), 27);
        assert_eq!(bins.modes[..5], [13, 33, 79, 117, 205]);
        assert!((bins.k[0] - 0.00889964).abs() < 1e-8);
        assert!((bins.k[2] - 0.02144790).abs() < 1e-8);

        // Eight modes are their own conjugates, and one of those is the mean.
        let distinct_modes = (SIDE.pow(3) as u64 + 8) / 2 - 1;
        assert_eq!(bins.modes.iter().sum::<u64>(), distinct_modes);
    }

    /// Products of 1 have a mean of 1 only if the bins count the modes that the sums take.
    #[test]
    fn counts_match_the_sums_on_even_and_odd_sides() {
        for side in [2, 3, 8, 9] {
            let lattice = Lattice::on_host(side, BoxSize::QUIJOTE);
            let bins = SpectrumBins::to_corner(&lattice);
            let [power] = bins.power([&lattice.constant_filter(1.0)]).unwrap();

            let exact = 1e9 / (side as f64).powi(6);
            for power in power {
                assert!((power / exact - 1.0).abs() < 1e-12, "{side}");
            }
        }
    }

    #[test]
    fn a_wave_has_its_power_in_its_own_bin() {
        let spectrum = power_spectrum(&wave(0.1, 1, 3.0).to_field().unwrap(), None);

        // One of the bin's 79 modes has the power L³A²/4.
        let exact = 1e9 * 0.01 / 4.0 / 79.0;
        assert!((spectrum.power[2] / exact - 1.0).abs() < 1e-5);
        assert!(spectrum.power[1] < 1e-6);
        assert!(spectrum.power[3] < 1e-6);
    }

    #[test]
    fn only_large_scales_count_towards_the_correlation() {
        let shared = wave(3.0, 0, 2.0);
        let other = &shared + wave(4.0, 1, 5.0) + wave(100.0, 2, 6.0);
        let correlation = shared.modes().large_scale_correlation(&other.modes());
        assert!((correlation.unwrap() - 0.6).abs() < 1e-5);
    }
}
