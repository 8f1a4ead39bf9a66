//! From the sums to the curves and the numbers that are quoted.

use std::collections::BTreeMap;

use serde::Serialize;

use super::case::Tally;
use super::spectra::mean_of_curves;
use super::{DEPTHS, Histogram, Line, Method, REGIONS, Scorer, Spectra, VELOCITY_SPECTRA};
use crate::observe::survey::Quantity;

/// The paper quotes C(k) below this, in h/Mpc.
const LARGE_SCALES: f64 = 0.1;

#[derive(Serialize)]
pub struct Scores {
    /// In h/Mpc.
    pub k: Vec<f64>,
    /// The paper's Eq. 9, ΔP/P = 1/√N, for one mock. N is the box's modes times the mask's share of it.
    pub cosmic_variance: Vec<f64>,
    pub fields: BTreeMap<Quantity, BTreeMap<Method, FieldScores>>,
    pub calibration: BTreeMap<Quantity, Calibration>,
}

#[derive(Serialize)]
pub struct FieldScores {
    /// The mean of C(k) over the bins below 0.1 h/Mpc, and its least there. A velocity's is its divergence's.
    pub ck: f64,
    pub ck_least: f64,
    /// The largest |P/P_true − 1| to half the Nyquist frequency, of a velocity's magnitude or its divergence.
    pub power_error: f64,
    pub spectra: BTreeMap<&'static str, Spectra>,
    /// By region, for each component.
    pub relations: BTreeMap<&'static str, Vec<Line>>,
    #[serde(skip)]
    pub histograms: BTreeMap<&'static str, Vec<Histogram>>,
    #[serde(flatten)]
    pub structure: Option<Structure>,
}

/// What only a density has.
#[derive(Serialize)]
pub struct Structure {
    /// P₂ and P₄: the truth's, and the estimate's.
    pub multipoles_truth: [Vec<f64>; 2],
    pub multipoles: [Vec<f64>; 2],
    /// The paper's Eq. 10 for ℓ = 2 and 4, to half the Nyquist frequency.
    pub multipole_ratios: [Vec<f64>; 2],
    /// log₁₀(1 + δ), then the probability densities of the truth and of the estimate.
    pub pdf: [Vec<f64>; 3],
    pub eigenvalues: Vec<Line>,
    #[serde(skip)]
    pub eigenvalue_histograms: Vec<Histogram>,
    /// The share of each true class, by column, that is given each class, by row.
    pub confusion: [[f64; 4]; 4],
    pub recall: [f64; 4],
}

#[derive(Serialize)]
pub struct Calibration {
    pub spread_skill: f64,
    /// The first depth of each bin, in cells from the mask's edge.
    pub depth: [usize; DEPTHS.len()],
    pub spread: [f64; DEPTHS.len()],
    pub error: [f64; DEPTHS.len()],
}

impl Scorer {
    /// Something must have been added.
    pub fn finish(&self) -> Scores {
        let (bins, fill) = self.bins.as_ref().expect("something was scored");
        // Our bins end at the Nyquist frequency.
        let resolved = bins.k.len() / 2;
        let large = bins
            .k
            .iter()
            .take(resolved)
            .filter(|&&k| k < LARGE_SCALES)
            .count()
            .max(1);
        let mut fields: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (&(quantity, method), tally) in &self.tallies {
            let names = if quantity == Quantity::Velocity {
                &VELOCITY_SPECTRA[..]
            } else {
                &[quantity.name()]
            };
            let spectra: Vec<_> = tally
                .spectra
                .iter()
                .map(|spectra| spectra.finish())
                .collect();
            let correlations = &spectra[spectra.len() / 2].correlation[..large];
            let ratios = spectra
                .iter()
                .take(2)
                .flat_map(|spectra| &spectra.power_ratio[..resolved]);
            let by_region = || {
                REGIONS.into_iter().enumerate().map(|(region, name)| {
                    (name, tally.relations.iter().map(move |own| &own[region]))
                })
            };
            let galaxies = self.tallies.get(&(quantity, Method::Galaxies));
            let scores = FieldScores {
                ck: correlations.iter().sum::<f64>() / large as f64,
                ck_least: correlations.iter().copied().fold(f64::NAN, f64::min),
                power_error: ratios
                    .map(|ratio| (ratio - 1.0).abs())
                    .fold(f64::NAN, f64::max),
                spectra: names.iter().copied().zip(spectra).collect(),
                relations: by_region()
                    .map(|(name, own)| (name, own.map(|(moments, _)| moments.line()).collect()))
                    .collect(),
                histograms: by_region()
                    .map(|(name, own)| {
                        (name, own.map(|(_, histogram)| histogram.clone()).collect())
                    })
                    .collect(),
                structure: galaxies.map(|galaxies| structure(tally, galaxies, resolved)),
            };
            fields.entry(quantity).or_default().insert(method, scores);
        }
        let calibration = |sums: &[[f64; 3]; DEPTHS.len()]| {
            let total = |term: usize| sums.iter().map(|sums| sums[term]).sum::<f64>();
            let [spread, error] = [1, 2].map(|term| sums.map(|sums| (sums[term] / sums[0]).sqrt()));
            Calibration {
                spread_skill: (total(1) / total(2)).sqrt(),
                depth: DEPTHS,
                spread,
                error,
            }
        };
        Scores {
            k: bins.k.clone(),
            cosmic_variance: bins
                .modes
                .iter()
                .map(|&modes| (modes as f64 * fill).powf(-0.5))
                .collect(),
            fields,
            calibration: self
                .spreads
                .iter()
                .map(|(&quantity, sums)| (quantity, calibration(sums)))
                .collect(),
        }
    }
}

fn structure(tally: &Tally, galaxies: &Tally, bins: usize) -> Structure {
    let mean = |tally: &Tally, side: usize| {
        [0, 1].map(|order| mean_of_curves(tally.multipoles.iter().map(|pair| &pair[side][order])))
    };
    let excess = |tally: &Tally, order: usize| {
        let [truth, own] = [0, 1].map(|side| mean(tally, side));
        (0..bins).map(move |bin| (own[order][bin] - truth[order][bin]).abs())
    };
    let (_, histogram) = &tally.relations[0][0];
    let [truth, own] = histogram.marginals();
    let share = |class: usize, of: usize| {
        tally.confusion[of][class] as f64 / tally.confusion[of].iter().sum::<u64>() as f64
    };
    Structure {
        multipoles_truth: mean(tally, 0),
        multipoles: mean(tally, 1),
        multipole_ratios: [0, 1].map(|order| {
            excess(tally, order)
                .zip(excess(galaxies, order))
                .map(|(own, seen)| own / seen)
                .collect()
        }),
        pdf: [histogram.centres(), truth, own],
        eigenvalues: tally
            .eigenvalues
            .iter()
            .map(|(moments, _)| moments.line())
            .collect(),
        eigenvalue_histograms: tally
            .eigenvalues
            .iter()
            .map(|(_, histogram)| histogram.clone())
            .collect(),
        confusion: std::array::from_fn(|class| std::array::from_fn(|of| share(class, of))),
        recall: std::array::from_fn(|class| share(class, class)),
    }
}

impl Scores {
    /// Every method that gave anything.
    pub fn methods(&self) -> Vec<Method> {
        let all: std::collections::BTreeSet<_> = self
            .fields
            .values()
            .flat_map(BTreeMap::keys)
            .copied()
            .collect();
        all.into_iter().collect()
    }

    /// Each row's name, and its cell for each of [`Self::methods`].
    pub fn table(&self) -> Vec<(String, Vec<String>)> {
        let mut rows = Vec::new();
        for (&quantity, by_method) in &self.fields {
            let mut row =
                |name: &str,
                 decimals: usize,
                 value: &dyn Fn(Method, &FieldScores) -> Option<f64>| {
                    let cell = |method| {
                        by_method
                            .get(&method)
                            .and_then(|scores| value(method, scores))
                            .filter(|value| value.is_finite())
                    };
                    let cells: Vec<_> = self.methods().into_iter().map(cell).collect();
                    let texts = cells.iter().map(|cell| {
                        cell.map_or(String::new(), |value| format!("{value:.decimals$}"))
                    });
                    rows.extend(
                        cells
                            .iter()
                            .any(Option::is_some)
                            .then(|| (format!("{}: {name}", quantity.name()), texts.collect())),
                    );
                };
            let is_velocity = quantity == Quantity::Velocity;
            let (of, unit, decimals) = if is_velocity {
                ("divergence's ", ", km/s", 1)
            } else {
                ("", "", 4)
            };
            let mean = |scores: &FieldScores, region, value: fn(&Line) -> f64| {
                Some(
                    scores.relations[region].iter().map(value).sum::<f64>()
                        / quantity.components() as f64,
                )
            };
            row(
                &format!("{of}C(k) below 0.1 h/Mpc, mean"),
                4,
                &|_, scores| Some(scores.ck),
            );
            row(
                &format!("{of}C(k) below 0.1 h/Mpc, least"),
                4,
                &|_, scores| Some(scores.ck_least),
            );
            row("worst |P/P_true − 1| to half Nyquist", 3, &|_, scores| {
                Some(scores.power_error)
            });
            row("rms error over the truth's σ", 3, &|_, scores| {
                mean(scores, "all", |line| line.rms_error / line.truth_sigma)
            });
            row("spread/skill", 3, &|method, _| {
                self.calibration
                    .get(&quantity)
                    .filter(|_| method == Method::Sample)
                    .map(|own| own.spread_skill)
            });
            for region in REGIONS
                .into_iter()
                .filter(|_| quantity != Quantity::Initial)
            {
                row(&format!("slope, {region}"), 3, &|_, scores| {
                    mean(scores, region, |line| line.slope)
                });
                row(
                    &format!("scatter, {region}{unit}"),
                    decimals,
                    &|_, scores| mean(scores, region, |line| line.scatter),
                );
            }
            for (order, name) in ["quadrupole", "hexadecapole"].into_iter().enumerate() {
                for (share, rank) in [(0.5, "median"), (1.0, "largest")] {
                    row(&format!("{name} ratio, {rank}"), 3, &|method, scores| {
                        let mut ratios = scores
                            .structure
                            .as_ref()
                            .filter(|_| method != Method::Galaxies)?
                            .multipole_ratios[order]
                            .clone();
                        ratios.sort_by(f64::total_cmp);
                        let place = share * (ratios.len() - 1) as f64;
                        Some((ratios[place.floor() as usize] + ratios[place.ceil() as usize]) / 2.0)
                    });
                }
            }
            for (class, name) in crate::grid::Web::CLASSES.into_iter().enumerate() {
                row(&format!("{name} recall, %"), 1, &|_, scores| {
                    Some(100.0 * scores.structure.as_ref()?.recall[class])
                });
            }
        }
        rows
    }
}
