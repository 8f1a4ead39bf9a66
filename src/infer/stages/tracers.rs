//! Measures how a training set's haloes or galaxies trace the matter.
//!
//! Each box's true start is evolved, and its observation y is fitted on large scales by
//!
//! ```text
//! y = δ_matter + (b − 1) δ_carried + ε
//! ```
//!
//! where δ_carried is the linear density, moved with the matter. That gives the bias b with no
//! cosmic variance, and the power of ε is the shot noise. With mass weights, y is the mixture of
//! the two observed fields that has the least noise for its bias.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::forward::Evolved;
use super::observed::ObservedBox;
use super::passes::{FirstLook, Leftover, Pair};
use super::regression::Regression;
use super::scaling::GrowthTable;
use super::summary::{BoxSummary, SummaryModel};
use super::{Fitting, Physics, theory};
use crate::cosmology::{Cosmology, ParameterRanges, Parameters};
use crate::grid::{Grid, Lattice, Modes, Shells};
use crate::observe::periodic::TracerModel;
use crate::runtime::ranks;

/// The bias is fitted up to this wavenumber in h/Mpc, held between these shares of the Nyquist
/// frequency. Beyond the second, the mesh's force is weak enough to pass for a bias.
const MAX_K: f64 = 0.15;
const LEAST_REACH: f64 = 0.25;
const MOST_REACH: f64 = 0.35;
/// One step is exact to second order, and has the least of that weakness.
const FORCE_STEPS: usize = 1;
/// A bias outside these is the chance of a box with a handful of tracers.
const LEAST_BIAS: f64 = 0.3;
const MOST_BIAS: f64 = 20.0;
/// Fields that do not say what they count may be of tracers if they have this many times the
/// amplitude of matter.
const NOTABLE_BIAS: f64 = 1.1;
/// They are taken to be, if that explains this much more of their power than matter does.
const NOTABLE_POWER_SHARE: f64 = 0.005;
/// The mass-weighted field's share is chosen from this many even steps between 0 and 1.
const SHARE_STEPS: usize = 20;

/// What a model's observations count, which decides its stages' features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Population {
    Matter,
    Tracers,
    TracersWithMasses,
}

/// How the tracers of a training set follow the matter.
#[derive(Serialize, Deserialize)]
pub(super) struct TracerFit {
    /// This sums up the spectrum of the counts. Where the cosmology varies, so do the tracers, and
    /// that spectrum tells how.
    counts: SummaryModel,
    log_bias: Regression,
    log_shot_noise: Regression,
    /// This is the mass-weighted field's share of y, if there is such a field.
    mass_share: Option<f64>,
    /// There is one if the cosmology varied in training.
    known_growth: Option<GrowthRegressions>,
}

/// These predict ln a for a box whose Ω_m is known.
#[derive(Serialize, Deserialize)]
struct GrowthRegressions {
    with_sigma_8: Regression,
    without_sigma_8: Regression,
}

/// A prediction of ln a, and its error.
pub(super) struct KnownGrowth {
    pub log_growth: f64,
    pub scatter: f64,
}

impl TracerFit {
    pub fn population(&self) -> Population {
        match self.mass_share {
            Some(_) => Population::TracersWithMasses,
            None => Population::Tracers,
        }
    }

    /// Gives the model of the tracers in the middle of the training set.
    pub fn typical(&self) -> TracerModel {
        TracerModel {
            bias: self.log_bias.at_centre().exp(),
            shot_noise: self.log_shot_noise.at_centre().exp(),
        }
    }

    /// Takes an observation's counts as those of these tracers, and mixes in any mass weights.
    pub fn apply(&self, observed: &mut ObservedBox) -> Result<()> {
        let mut model = self.typical();
        if self.counts.cosmology_varies() {
            let [_, outline @ ..] = self.counts.modulation(&self.counts.spectrum(observed)?);
            let bias = self.log_bias.predict(&outline).exp();
            model.bias = bias.clamp(LEAST_BIAS, MOST_BIAS);
            model.shot_noise = self.log_shot_noise.predict(&outline).exp();
        }
        observed.take_as_tracers(model, self.mass_share.unwrap_or(0.0));
        Ok(())
    }

    /// Learns how the growth follows from the training boxes' `cosmologies` and their spectra.
    pub fn learn_growth(&mut self, cosmologies: &[Cosmology], leftovers: &[Leftover]) {
        let values: Vec<f64> = leftovers.iter().map(|one| one.scaling.log_growth).collect();
        let regression = |knows_sigma_8: bool| {
            let mut inputs = Vec::new();
            for (cosmology, one) in std::iter::zip(cosmologies, leftovers) {
                let sigma_8 = knows_sigma_8.then_some(cosmology.sigma_8);
                inputs.push(growth_inputs(cosmology.omega_m, sigma_8, one.summary));
            }
            Regression::fit(&inputs, &values, true)
        };
        self.known_growth = Some(GrowthRegressions {
            with_sigma_8: regression(true),
            without_sigma_8: regression(false),
        });
    }

    /// Predicts ln a for a box whose Ω_m is `known`, which its tracers alone leave open.
    pub fn known_growth(&self, known: Parameters, summary: BoxSummary) -> Option<KnownGrowth> {
        let regressions = self.known_growth.as_ref()?;
        let regression = match known.sigma_8 {
            Some(_) => &regressions.with_sigma_8,
            None => &regressions.without_sigma_8,
        };
        let inputs = growth_inputs(known.omega_m?, known.sigma_8, summary);
        Some(KnownGrowth {
            log_growth: regression.predict(&inputs),
            scatter: regression.scatter,
        })
    }

    /// Says what was measured, for the log.
    pub fn describe(&self) -> String {
        let TracerModel { bias, shot_noise } = self.typical();
        let mut words = format!(
            "the observations are tracers with a bias of {bias:.2} and a shot noise of \
             {shot_noise:.0} (Mpc/h)³"
        );
        if self.counts.cosmology_varies() {
            words += " in a typical box";
        }
        if let Some(share) = self.mass_share {
            words += &format!(", when their mass weights have a share of {share:.2}");
        }
        words
    }
}

impl Physics {
    /// Gives the bias of a typical training box, if the observations are of haloes or galaxies.
    pub fn tracer_bias(&self) -> Option<f64> {
        Some(self.tracers.as_ref()?.typical().bias)
    }
}

impl Fitting<'_> {
    /// Measures the tracers, given the `looks` that took them for matter. There is no result if
    /// they are matter.
    pub(super) fn measure_tracers(
        &self,
        physics: &Physics,
        looks: &[FirstLook],
        lattice: &Lattice,
    ) -> Result<Option<TracerFit>> {
        let has_mass_weights = looks[0].has_mass_weights;
        let is_certain = self.setting.counts_tracers || has_mass_weights;
        if !is_certain && apparent_bias(looks, physics.growth_table()) < NOTABLE_BIAS {
            return Ok(None);
        }

        let spectra: Vec<&[f64]> = looks.iter().map(|look| &look.spectrum[..]).collect();
        let labels: Option<Vec<Cosmology>> = looks.iter().map(|look| look.cosmology).collect();
        let labels_vary = labels.map(|labels| ParameterRanges::of(&labels).spectrum_varies());
        let mut counts = SummaryModel::new(lattice);
        counts.learn(&spectra, lattice.side(), labels_vary);
        let boxes = Physics::fitted_pairs(lattice.side(), counts.cosmology_varies(), looks.len());

        let mut in_real_space = self.setting;
        in_real_space.effects.redshift_space = false;
        let table = GrowthTable::new(in_real_space);
        let residuals = self.residuals(physics, boxes, |index| {
            table.log_growth(omega_m_of(&looks[index])).exp()
        })?;
        if !is_certain {
            // Matter at another redshift than is stated has a strong field too, but it has also
            // moved further.
            let as_matter =
                self.residuals(physics, boxes, |index| looks[index].large_scale_growth)?;
            if explained_share(&residuals, &as_matter) < NOTABLE_POWER_SHARE {
                return Ok(None);
            }
        }

        let mass_share = has_mass_weights.then(|| best_mass_share(&residuals));
        let mut outlines = Vec::new();
        let mut log_biases = Vec::new();
        let mut log_shot_noises = Vec::new();
        for (one, spectrum) in residuals.iter().zip(spectra) {
            let model = one.fit(mass_share.unwrap_or(0.0));
            let [_, outline @ ..] = counts.modulation(spectrum);
            outlines.push(outline);
            log_biases.push(model.bias.ln());
            log_shot_noises.push(model.shot_noise.ln());
        }
        let fit = TracerFit {
            counts,
            log_bias: Regression::fit(&outlines, &log_biases, true),
            log_shot_noise: Regression::fit(&outlines, &log_shot_noises, true),
            mass_share,
            known_growth: None,
        };
        self.progress.note(&fit.describe());
        if looks.iter().any(|look| look.cosmology.is_none()) {
            self.progress.note(&format!(
                "that bias assumes initial conditions at z = {:.0} in Quijote's fiducial \
                 cosmology; set data.params to give other cosmologies",
                self.setting.start_redshift
            ));
        }
        Ok(Some(fit))
    }

    /// Evolves the first `boxes` starts, each of which is its linear density times a `growth`.
    fn residuals(
        &self,
        physics: &Physics,
        boxes: usize,
        growth: impl Fn(usize) -> f64,
    ) -> Result<Vec<Residuals>> {
        ranks::gather(boxes, |index| {
            let growth = growth(index);
            self.with_pair(physics, index, |pair| Residuals::of(pair, growth, physics))
        })
    }
}

/// An unknown σ₈ is the same for every box, so a regression learns nothing from it.
fn growth_inputs(omega_m: f64, sigma_8: Option<f64>, summary: BoxSummary) -> Vec<f64> {
    let cosmology = Cosmology {
        omega_m,
        sigma_8: sigma_8.unwrap_or(Cosmology::FIDUCIAL.sigma_8),
        ..Cosmology::FIDUCIAL
    };
    theory::inputs(cosmology, summary).to_vec()
}

fn omega_m_of(look: &FirstLook) -> f64 {
    look.cosmology.unwrap_or(Cosmology::FIDUCIAL).omega_m
}

/// Gives the observations' mean amplitude over that which matter would have grown to.
fn apparent_bias(looks: &[FirstLook], table: &GrowthTable) -> f64 {
    let log_ratio =
        |look: &FirstLook| table.log_growth(omega_m_of(look)) - look.large_scale_growth.ln();
    (looks.iter().map(log_ratio).sum::<f64>() / looks.len() as f64).exp()
}

/// Gives how much more of the boxes' power is explained `as_tracers` than `as_matter`.
fn explained_share(as_tracers: &[Residuals], as_matter: &[Residuals]) -> f64 {
    let mut explained = 0.0;
    let mut power = 0.0;
    for (tracers, matter) in std::iter::zip(as_tracers, as_matter) {
        explained += matter.fit(0.0).shot_noise - tracers.fit(0.0).shot_noise;
        power += matter.carried;
    }
    explained / power
}

/// Finds the share of the mass-weighted field that leaves the least noise in y/b.
fn best_mass_share(boxes: &[Residuals]) -> f64 {
    let noise = |share: f64| -> f64 {
        let models = boxes.iter().map(|one| one.fit(share));
        models
            .map(|model| model.shot_noise / model.bias.powi(2))
            .sum()
    };
    let shares = (0..=SHARE_STEPS).map(|step| step as f64 / SHARE_STEPS as f64);
    let best = shares.min_by(|a, b| noise(*a).total_cmp(&noise(*b)));
    best.expect("there are shares to choose from")
}

/// One box's mean powers and cross-powers on large scales, in (Mpc/h)³, of three fields.
///
/// The surplus is the counts less the matter, and the excess is the mass-weighted field less the
/// counts. The third is δ_carried.
#[derive(Serialize, Deserialize)]
struct Residuals {
    surplus: f64,
    excess: f64,
    carried: f64,
    surplus_by_excess: f64,
    surplus_by_carried: f64,
    excess_by_carried: f64,
}

impl Residuals {
    fn of(pair: Pair, growth: f64, physics: &Physics) -> Result<Self> {
        let mut observed = pair.observed;
        if let Some(cosmology) = pair.cosmology {
            let excess = physics.setting.excess_rate_in(cosmology);
            observed.model.set_excess_rate(excess);
        }
        let model = &observed.model;
        let lattice = observed.lattice();
        let linear = pair.target / lattice.window(observed.target_scheme) / growth as f32;
        let linear = linear.stored();
        let evolved = Evolved::new(&observed, &linear, FORCE_STEPS);

        let sharp = |field: &Grid| model.sharpened(&field.modes(), 1).stored();
        let surplus = sharp(&(&observed.delta - evolved.matter(model)));
        let carried = sharp(&evolved.carried(model, &linear));
        let excess = match &observed.mass_excess {
            Some(excess) => sharp(excess),
            None => Modes::zeros(lattice),
        };

        let reach = (MAX_K / lattice.k_nyquist()).clamp(LEAST_REACH, MOST_REACH);
        let shell = Shells::over_nyquist([0.0, reach], lattice);
        let multiplicity = lattice.multiplicity();
        let unit = lattice.cell_size().powi(3) / lattice.cells() as f64;
        let power = |a: &Modes, b: &Modes| {
            let [modes, sum] = shell.sums([&multiplicity, &(a.cross(b) * &multiplicity)])?;
            anyhow::Ok(unit * sum[0] / modes[0].max(1.0))
        };
        Ok(Self {
            surplus: power(&surplus, &surplus)?,
            excess: power(&excess, &excess)?,
            carried: power(&carried, &carried)?,
            surplus_by_excess: power(&surplus, &excess)?,
            surplus_by_carried: power(&surplus, &carried)?,
            excess_by_carried: power(&excess, &carried)?,
        })
    }

    /// Fits the bias and the shot noise of y, in which the mass-weighted field has this `share`.
    fn fit(&self, share: f64) -> TracerModel {
        let power =
            self.surplus + 2.0 * share * self.surplus_by_excess + share * share * self.excess;
        let cross = self.surplus_by_carried + share * self.excess_by_carried;
        let lagrangian_bias = cross / self.carried.max(f64::MIN_POSITIVE);
        TracerModel {
            bias: (1.0 + lagrangian_bias).clamp(LEAST_BIAS, MOST_BIAS),
            shot_noise: (power - lagrangian_bias * cross).max(f64::MIN_POSITIVE),
        }
    }
}
