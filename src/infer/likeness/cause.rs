//! Names the likely cause of a failed check, with its remedy.
//!
//! One fault upsets several statistics. The most specific signs are therefore read first: the
//! window, then isotropy, then Gaussianity, and last the spectrum.

use super::reference::Departure;
use super::statistics::Statistic;
use crate::cosmology::{CosmologyPosterior, Parameters};
use crate::grid::{Quadrupoles, SCHEME_STEP, Scheme, SmallScales, WindowFit};
use crate::observe::periodic::Setting;
use crate::runtime::choice::Choice;

/// Once the check has failed, a statistic that is this share of the way to its limit is a sign.
const SIGN: f64 = 0.7;
/// Baryon wiggles can pass for a little noise, so noise must fit this many times better in χ² than
/// another scheme does.
const NOISE_ADVANTAGE: f64 = 2.0;
/// This is the logarithm of a thirtieth of the model's power.
const FAINT: f64 = -3.4;

pub(super) fn explain(
    departures: &[Departure],
    small_scales: &SmallScales,
    setting: Setting,
) -> String {
    let signs = Signs(departures);
    // Nothing else can be read from a field that has next to no power.
    if signs
        .excess(Statistic::Height)
        .is_some_and(|excess| excess < FAINT)
    {
        return wrong_spectrum(&signs, setting);
    }
    let coupling = signs.severity(Statistic::Coupling);
    let window = signs.severity(Statistic::WindowOrder);
    let height = signs.severity(Statistic::Height);
    // Shot noise and stronger clustering bend the smallest scales too, but by much less than a
    // scheme does.
    let other_signs = coupling.max(height).max(SIGN);
    if let Some(excess) = signs.excess(Statistic::WindowOrder)
        && (window > other_signs || (window > 0.5 && excess.abs() > SCHEME_STEP))
        && let Some(cause) = wrong_window(excess, small_scales, setting)
    {
        return cause;
    }
    let anisotropy = [0, 1, 2].map(|axis| signs.severity(Statistic::Quadrupole(axis)));
    // A reconstruction that has run wild is anisotropic by accident.
    let wildness = height / 3.0;
    if anisotropy
        .iter()
        .any(|&one| one > coupling.max(wildness).max(1.0))
    {
        return wrong_space(&signs, setting);
    }
    let skew = signs.of(Statistic::Coupling);
    // Less shot noise or bias would lower the power. With more power, a field that is more evolved
    // points to smaller cells.
    let is_stronger = signs
        .of(Statistic::Height)
        .is_some_and(|excess| excess > 0.0);
    if let Some(excess) = skew.or(signs.of(Statistic::Skewness))
        && (excess < 0.0 || !is_stronger)
    {
        return wrong_tracers(excess, setting);
    }
    wrong_spectrum(&signs, setting)
}

pub(super) fn no_cosmology(chi_squared: f64, bands: f64) -> String {
    format!(
        "no cosmology in the model's range has its spectrum (the best has χ² = {chi_squared:.0} in \
         {bands} bands). The likely cause is another cell size, redshift or cosmology, or biased \
         or sparse tracers; check {}, or train a model on fields like it",
        Choice::BoxSize
    )
}

pub(super) fn other_cosmology(known: Parameters, from_field: &CosmologyPosterior) -> String {
    format!(
        "it is said to have {known}, but its spectrum shows Omega_m = {} and sigma_8 = {}, and \
         rules that out. If that cosmology is right, the field is at another redshift, of biased \
         tracers or in another box",
        from_field.interval(|cosmology| cosmology.omega_m),
        from_field.interval(|cosmology| cosmology.sigma_8)
    )
}

/// The departures of a failed check, as evidence of its cause.
struct Signs<'a>(&'a [Departure]);

impl Signs<'_> {
    /// Gives how far a statistic is above its expected value.
    fn excess(&self, statistic: Statistic) -> Option<f64> {
        let departure = self.0.iter().find(|one| one.statistic == statistic)?;
        Some(departure.excess)
    }

    /// Gives that excess only if it is a sign of anything.
    fn of(&self, statistic: Statistic) -> Option<f64> {
        let is_sign = self.severity(statistic) > SIGN;
        self.excess(statistic).filter(|_| is_sign)
    }

    /// Gives how far a statistic is from its expected value, over its limit.
    fn severity(&self, statistic: Statistic) -> f64 {
        let departure = self.0.iter().find(|one| one.statistic == statistic);
        departure.map_or(0.0, Departure::severity)
    }
}

/// `excess` is the order of the field's window less that of the model's.
fn wrong_window(excess: f64, small_scales: &SmallScales, setting: Setting) -> Option<String> {
    let trained = setting.scheme.name();
    let by_scheme = small_scales.likeliest_scheme(setting.effects.noise)?;
    let is_other_scheme = by_scheme.scheme != setting.scheme;
    let is_better = |by_noise: &WindowFit| {
        !is_other_scheme || NOISE_ADVANTAGE * by_noise.chi_squared < by_scheme.chi_squared
    };

    if excess < 0.0
        && let Some(by_noise) = small_scales
            .likeliest_noise(setting.scheme)
            .filter(is_better)
    {
        return Some(format!(
            "its smallest scales show noise of about {:.1e} in each cell, where the model's fields \
             have {}. Sample the field without the noise, or train a model with data.noise",
            by_noise.noise, setting.effects.noise
        ));
    }
    if is_other_scheme && (excess < 0.0 || setting.effects.noise == 0.0) {
        // White noise is as flat as the nearest grid point's shot noise.
        let or_noise = if by_scheme.scheme == Scheme::Ngp {
            " or of heavy noise"
        } else {
            ""
        };
        return Some(format!(
            "its smallest scales are those of the {} scheme{or_noise}, and the model's are \
             {trained}. Grid it again with {} {trained}, or train a model on such grids",
            by_scheme.scheme.name(),
            Choice::Mas
        ));
    }
    Some(format!(
        "it is smoother from cell to cell than the model's fields, which are gridded with the \
         {trained} scheme and have noise of {}. The likely cause is smoothing, resampling, less \
         noise, or a run with too few particles; grid it again with {} {trained}, or train a model \
         on fields like it",
        setting.effects.noise,
        Choice::Mas
    ))
}

fn wrong_space(signs: &Signs, setting: Setting) -> String {
    let quadrupoles = [0, 1, 2].map(|axis| signs.of(Statistic::Quadrupole(axis)).unwrap_or(0.0));
    let size = |axis: &usize| quadrupoles[*axis].abs();
    let axis = (0..3)
        .max_by(|a, b| size(a).total_cmp(&size(b)))
        .unwrap_or(Quadrupoles::LINE_OF_SIGHT);

    let sign = format!(
        "its reconstruction is not isotropic, with a quadrupole of {:.2} along {}",
        quadrupoles[axis],
        Quadrupoles::AXES[axis]
    );
    if setting.effects.redshift_space {
        format!(
            "{sign}. The model is for redshift space with the line of sight along z, the last \
             axis, so the field is likely in real space, seen along another axis, or of another \
             growth rate"
        )
    } else {
        format!(
            "{sign}. The likely cause is redshift space; sample the field in real space, or train \
             a model with data.redshift_space"
        )
    }
}

/// `excess` is how much more skewed the reconstruction is than the model's own.
fn wrong_tracers(excess: f64, setting: Setting) -> String {
    let sign = if setting.counts_tracers {
        "the likely cause is tracers of another density or bias, with masses of another kind, or in \
         another space or line of sight"
    } else if excess < 0.0 {
        "some of its power did not grow by gravity. The likely cause is shot noise from sparse \
         tracers, or their bias, unless it is a linear field or a logarithm"
    } else if setting.effects.tracer_density > 0.0 {
        "it is more evolved than its amplitude allows. The likely cause is less shot noise than \
         the model's tracers have, or a field that was scaled down"
    } else {
        "it is more evolved than its amplitude allows. The likely cause is a field that was scaled \
         down"
    };
    format!(
        "its reconstruction is not Gaussian: {sign}. The model is for {}; train one on fields \
         like this",
        setting.describe()
    )
}

fn wrong_spectrum(signs: &Signs, setting: Setting) -> String {
    let remedy = format!(
        "check {}, or train a model on fields like it",
        Choice::BoxSize
    );
    let level = signs
        .of(Statistic::Height)
        .or(signs.of(Statistic::LogVariance));
    if let Some(excess) = level {
        let cause = if setting.counts_tracers {
            "tracers of another density or bias, other cells or another redshift".into()
        } else if excess < 0.0 {
            let has_shot_noise = setting.effects.tracer_density > 0.0;
            let denser = if has_shot_noise {
                "denser tracers, "
            } else {
                ""
            };
            format!(
                "{denser}a higher redshift than {}, larger cells, or a cosmology with a lower \
                 sigma_8",
                setting.redshift
            )
        } else {
            "biased or sparse tracers, smaller cells, a lower redshift or another cosmology".into()
        };
        return format!(
            "its reconstruction has {:.2} times the power that the model expects. The likely cause \
             is {cause}; {remedy}",
            excess.exp()
        );
    }
    if signs.of(Statistic::Tilt).is_none()
        && let Some(excess) = signs
            .of(Statistic::FinePower)
            .filter(|excess| *excess > 0.0)
    {
        return format!(
            "its smallest scales have {:.2} times the power that the model expects. The likely \
             cause is shot noise from sparse tracers, other noise, or another cosmology; {remedy}",
            excess.exp()
        );
    }
    let sign = if signs.severity(Statistic::Mismatch) > 1.0 {
        "its reconstruction does not evolve back into it as the model's own boxes do"
    } else {
        "its reconstruction has a spectrum that the training set could not have"
    };
    format!("{sign}. The likely cause is another cosmology or cell size, or tracers; {remedy}")
}
