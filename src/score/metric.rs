//! The scores that are single numbers: their names, and what they mean.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Vrmse,
    SpreadSkill,
    Ck,
    Tk,
    R2,
    Crps,
    Coverage68,
    Coverage95,
    Skewness,
    SkewnessTruth,
    Kurtosis,
    KurtosisTruth,
}

use Metric::*;

impl Metric {
    pub const ALL: [Self; 12] = [
        Vrmse,
        SpreadSkill,
        Ck,
        Tk,
        R2,
        Crps,
        Coverage68,
        Coverage95,
        Skewness,
        SkewnessTruth,
        Kurtosis,
        KurtosisTruth,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn meaning(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Vrmse => (
                "vrmse",
                "a sample's error over the truth's σ; lower is better if spread_skill is near 1",
            ),
            SpreadSkill => (
                "spread_skill",
                "1 if the error bars are right, less if too small; needs two samples",
            ),
            Ck => ("ck", "mean cross-correlation C(k); 1 is perfect"),
            Tk => ("tk", "1 − mean |T(k) − 1|; 1 is perfect"),
            R2 => ("r2", "R² of the power spectrum; 1 is perfect"),
            Crps => (
                "crps",
                "CRPS over the truth's σ; lower is better, and wrong error bars raise it",
            ),
            Coverage68 => (
                "coverage_68",
                "share of cells whose truth is in the 1σ interval; 0.683 is right",
            ),
            Coverage95 => ("coverage_95", "the same for the 95% interval"),
            Skewness => ("skewness", "of a sample's cells"),
            SkewnessTruth => ("skewness_truth", "of the truth's"),
            Kurtosis => ("kurtosis", "excess kurtosis of a sample's cells"),
            KurtosisTruth => ("kurtosis_truth", "of the truth's"),
        }
    }

    /// The score that this one means nothing without. VRMSE, for one, rewards a collapsed sampler.
    pub fn companion(self) -> Option<Self> {
        match self {
            Vrmse => Some(SpreadSkill),
            Skewness => Some(SkewnessTruth),
            Kurtosis => Some(KurtosisTruth),
            _ => None,
        }
    }
}
