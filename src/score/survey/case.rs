//! One mock's truth, ready to be compared with any number of estimates.

use std::collections::BTreeMap;

use super::relation::{Histogram, Moments};
use super::spectra::{SpectraTally, Spectrometer};
use crate::grid::{Web, boxcar, difference, mean_of, tabulate};
use crate::kernels::fft::Modes;
use crate::observe::survey::{Matter, Observed, Quantity};

/// The nearest and the furthest third of the redshifts, and the central cube of half the box's side.
pub const REGIONS: [&str; 4] = ["all", "near", "far", "centre"];
/// Of the velocity's spectra.
pub const VELOCITY_SPECTRA: [&str; 3] = ["magnitude", "divergence", "vorticity"];

/// Sums over all of one method's estimates of one quantity.
#[derive(Clone, Default)]
pub(super) struct Tally {
    /// For the velocity, one for each of [`VELOCITY_SPECTRA`].
    pub spectra: Vec<SpectraTally>,
    /// By component and then by region. A density's histogram is of log₁₀(1 + δ).
    pub relations: Vec<[(Moments, Histogram); 4]>,
    /// The rest are the density's: the truth's and the estimate's P₂ and P₄, and the web by true class.
    pub multipoles: Vec<[[Vec<f64>; 2]; 2]>,
    pub eigenvalues: Vec<(Moments, Histogram)>,
    pub confusion: [[u64; 4]; 4],
}

/// What is derived from a field to compare it.
struct View {
    modes: Vec<Vec<Modes>>,
    /// A density's.
    structure: Option<([Vec<f64>; 2], Web)>,
}

pub struct Case<'a> {
    pub(super) meter: Spectrometer,
    pub(super) truth: &'a Matter,
    mask: &'a [f32],
    /// The mask less its edge, where a derivative needs no cell from outside.
    interior: Vec<f32>,
    /// Each cell of the mask, with a bit for each region that it is in.
    pub(super) cells: Vec<(u32, u8)>,
    views: BTreeMap<Quantity, View>,
}

impl<'a> Case<'a> {
    pub fn new(observed: &'a Observed, truth: &'a Matter) -> Self {
        let (Observed { survey, mask, .. }, frame) = (observed, observed.survey.frame);
        let ([from, to], distances) = (survey.redshifts(), survey.distances());
        let [near, far] =
            [1.0, 2.0].map(|third| distances.comoving(from + (to - from) * third / 3.0));
        let regions = |cell: usize| {
            let distance = frame.line_of_sight(cell).1;
            let is_central = frame
                .indices(cell)
                .iter()
                .all(|i| (frame.grid..3 * frame.grid).contains(&(4 * i)));
            (
                cell as u32,
                1 | u8::from(distance < near) << 1
                    | u8::from(distance > far) << 2
                    | u8::from(is_central) << 3,
            )
        };
        let cells = (0..frame.cells())
            .filter(|&cell| mask[cell] > 0.0)
            .map(regions)
            .collect();
        let meter = Spectrometer::new(frame, mean_of(mask, |mask| mask));
        let mut case = Self {
            meter,
            truth,
            mask,
            interior: eroded(mask, frame.grid),
            cells,
            views: BTreeMap::new(),
        };
        case.views = truth
            .0
            .iter()
            .map(|(&quantity, values)| (quantity, case.view(quantity, values)))
            .collect();
        case
    }

    fn view(&self, quantity: Quantity, values: &[f32]) -> View {
        let (Spectrometer { fft, frame, .. }, grid) = (&self.meter, self.meter.frame.grid);
        if quantity != Quantity::Velocity {
            let masked = tabulate(grid, |cell| self.mask[cell] * values[cell]);
            let modes = fft.forward(&masked);
            let multipoles =
                (quantity == Quantity::Density).then(|| self.meter.multipoles(&masked, &modes));
            drop(masked);
            let structure =
                multipoles.map(|multipoles| (multipoles, Web::of_tensor(Web::tensor(fft, &modes))));
            return View {
                modes: vec![vec![modes]],
                structure,
            };
        }
        let component = |axis: usize| &values[axis * frame.cells()..][..frame.cells()];
        let speed = tabulate(grid, |cell| {
            self.mask[cell]
                * (0..3)
                    .map(|axis| component(axis)[cell].powi(2))
                    .sum::<f32>()
                    .sqrt()
        });
        let mean = (mean_of(&speed, |speed| speed) / mean_of(self.mask, |mask| mask)) as f32;
        // ∂ⱼvᵢ, in km/s per Mpc/h.
        let slope = |i: usize, j: usize, cell: usize| {
            difference(component(i), grid, cell, j) / frame.cell_size() as f32
        };
        let inside = |value: &(dyn Fn(usize) -> f32 + Sync)| {
            fft.forward_of(|cell| {
                if self.interior[cell] > 0.0 {
                    value(cell)
                } else {
                    0.0
                }
            })
        };
        let magnitude = fft.forward_of(|cell| speed[cell] - self.mask[cell] * mean);
        let divergence = inside(&|cell| (0..3).map(|axis| slope(axis, axis, cell)).sum());
        let vorticity = [(2, 1), (0, 2), (1, 0)]
            .map(|(i, j)| inside(&|cell| slope(i, j, cell) - slope(j, i, cell)));
        View {
            modes: vec![vec![magnitude], vec![divergence], vorticity.into()],
            structure: None,
        }
    }

    pub(super) fn compare(&self, quantity: Quantity, estimate: &[f32], tally: &mut Tally) {
        let (truth, own, cells) = (
            &self.views[&quantity],
            self.view(quantity, estimate),
            self.meter.frame.cells(),
        );
        tally
            .spectra
            .resize(own.modes.len(), SpectraTally::default());
        for ((spectra, truth), own) in tally.spectra.iter_mut().zip(&truth.modes).zip(&own.modes) {
            spectra.add(&self.meter, truth, own);
        }

        let shown = |value: f32| {
            if quantity == Quantity::Density {
                (1.0 + value).max(1e-6).log10()
            } else {
                value
            }
        };
        for (axis, (truth, estimate)) in self.truth.0[&quantity]
            .chunks(cells)
            .zip(estimate.chunks(cells))
            .enumerate()
        {
            if tally.relations.len() == axis {
                let limit = self.limit(|cell| shown(self.truth.0[&quantity][cell]));
                tally.relations.push(std::array::from_fn(|_| {
                    (Moments::default(), Histogram::new(limit))
                }));
            }
            for &(cell, regions) in &self.cells {
                let values @ [x, y] = [truth, estimate].map(|values| values[cell as usize]);
                let [shown_x, shown_y] = values.map(shown);
                for (_, (moments, histogram)) in (0..)
                    .zip(&mut tally.relations[axis])
                    .filter(|(bit, _)| regions >> bit & 1 == 1)
                {
                    moments.add(x, y);
                    histogram.add(shown_x, shown_y);
                }
            }
        }

        let (Some((true_multipoles, Web(truth))), Some((multipoles, Web(own)))) =
            (&truth.structure, own.structure)
        else {
            return;
        };
        tally.multipoles.push([true_multipoles.clone(), multipoles]);
        tally.eigenvalues.resize(
            3,
            (
                Moments::default(),
                Histogram::new(self.limit(|cell| truth[0][cell])),
            ),
        );
        for cell in self.cells.iter().map(|&(cell, _)| cell as usize) {
            for (i, (moments, histogram)) in tally.eigenvalues.iter_mut().enumerate() {
                moments.add(truth[i][cell], own[i][cell]);
                histogram.add(truth[i][cell], own[i][cell]);
            }
            let [true_class, class] =
                [truth, &own].map(|web| web.iter().filter(|values| values[cell] > 0.0).count());
            tally.confusion[true_class][class] += 1;
        }
    }

    /// Of a histogram of these values.
    fn limit(&self, value: impl Fn(usize) -> f32) -> f64 {
        let squares: f64 = self
            .cells
            .iter()
            .map(|&(cell, _)| f64::from(value(cell as usize)).powi(2))
            .sum();
        5.0 * (squares / self.cells.len() as f64).sqrt()
    }

    /// For each cell of the mask, how many layers of it lie further out, up to `most`.
    pub(super) fn depths(&self, most: usize) -> Vec<usize> {
        let (mut depths, mut inner) = (vec![0; self.cells.len()], self.interior.clone());
        for _ in 0..most {
            depths
                .iter_mut()
                .zip(&self.cells)
                .for_each(|(depth, &(cell, _))| *depth += inner[cell as usize] as usize);
            inner = eroded(&inner, self.meter.frame.grid);
        }
        depths
    }
}

fn eroded(mask: &[f32], grid: usize) -> Vec<f32> {
    let mut share = mask.to_vec();
    boxcar(&mut share, grid, 3);
    tabulate(grid, |cell| f32::from(share[cell] > 0.99))
}
