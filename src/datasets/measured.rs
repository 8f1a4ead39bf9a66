//! What is learnt of each pair as it is first read, and the checks that need them all.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail, ensure};

use super::texture::Texture;
use super::{FieldRules, Pair};
use crate::grid::{
    Scheme, Spectrum, cross_spectrum, large_scale_correlation, mean_and_variance, pair_checksum,
};
use crate::io::fields::{FieldAddress, Provenance, Role};
use crate::kernels::fft::Fft3;
use crate::runtime::progress::{Progress, Silent};

pub(super) struct Measured {
    /// Of the observation and of the target.
    pub provenances: [Provenance; 2],
    pub texture: Texture,
    /// The target's mean and variance.
    pub target: (f64, f64),
    pub spectrum: Spectrum,
    pub checksum: u32,
    correlation: f64,
}

impl Measured {
    pub fn of(pair: &Pair, rules: &FieldRules) -> Result<Self> {
        let (observation, of_observation) =
            rules.read(&pair.observation, Role::Observation, None)?;
        let (target, of_target) = rules.read(&pair.target, Role::Target, None)?;
        let moments = mean_and_variance(target.values());
        ensure!(
            moments.1 < mean_and_variance(observation.values()).1,
            "{}: these initial conditions vary no less than their observation, {}; check data.observation and data.target",
            pair.target,
            pair.observation
        );
        let fft = Fft3::new(rules.grid);
        // In a small box, a few clusters would outweigh all else in δ itself.
        let (start, today) = (
            fft.forward(target.values()),
            fft.forward_of(|i| observation.values()[i].asinh()),
        );
        Ok(Self {
            provenances: [of_observation, of_target],
            texture: Texture::of(&observation, rules.grid),
            target: moments,
            spectrum: cross_spectrum(&start, &start, target.box_size()),
            checksum: pair_checksum(&observation, &target),
            correlation: large_scale_correlation(&start, &today),
        })
    }
}

/// Unrelated fields reach 0.25 by chance on a small grid, so a pair must also keep up with the others.
pub(super) fn check_correlations(pairs: &[&Pair], measured: &[Measured]) -> Result<()> {
    let mut correlations: Vec<f64> = measured.iter().map(|pair| pair.correlation).collect();
    correlations.sort_by(f64::total_cmp);
    let least = (0.5 * correlations[correlations.len() * 3 / 4]).max(0.25);
    let failed: Vec<_> = pairs
        .iter()
        .zip(measured)
        .filter(|(_, measured)| measured.correlation < least)
        .collect();
    let Some((
        Pair {
            observation,
            target,
            ..
        },
        first,
    )) = failed.first()
    else {
        return Ok(());
    };
    let ids: Vec<_> = failed.iter().take(10).map(|(pair, _)| pair.id).collect();
    bail!(
        "{observation} and {target} are uncorrelated on large scales (a correlation of {:.2}); they must be the same \
         simulation, with the same axes, and not lost in noise. {} of {} pairs are like this, starting with {ids:?}",
        first.correlation,
        failed.len(),
        pairs.len()
    )
}

/// The observations, for a `role` of 0, or the targets.
fn fields<'a>(
    pairs: &'a [&Pair],
    measured: &'a [Measured],
    role: usize,
) -> impl Iterator<Item = (&'a FieldAddress, &'a Provenance)> {
    pairs.iter().zip(measured).map(move |(pair, own)| {
        (
            [&pair.observation, &pair.target][role],
            &own.provenances[role],
        )
    })
}

/// That of whichever [`fields`] record one.
pub(super) fn shared_scheme(
    pairs: &[&Pair],
    measured: &[Measured],
    role: usize,
) -> Result<Option<Scheme>> {
    let mut recorded =
        fields(pairs, measured, role).filter_map(|(address, own)| Some((address, own.scheme?)));
    let Some((first, scheme)) = recorded.next() else {
        return Ok(None);
    };
    match recorded.find(|(_, other)| *other != scheme) {
        Some((address, other)) => {
            bail!(
                "{address} was gridded with {}, but {first} with {}",
                other.name(),
                scheme.name()
            )
        }
        None => Ok(Some(scheme)),
    }
}

/// A faint δ can look like a logarithm by chance, but half of a set cannot.
pub(super) fn check_doubts(pairs: &[&Pair], measured: &[Measured]) -> Result<()> {
    for role in 0..2 {
        let doubted: Vec<_> = fields(pairs, measured, role)
            .filter(|(_, provenance)| provenance.might_hold.is_some())
            .collect();
        if let (true, Some((address, provenance))) =
            (2 * doubted.len() >= pairs.len(), doubted.first())
        {
            provenance.tell(address, &Silent)?;
        }
    }
    Ok(())
}

/// Tells of each kind of conversion once, and of a held-out pair that is a copy of one of the first `training`.
pub(super) fn remark_on(
    pairs: &[&Pair],
    measured: &[Measured],
    training: usize,
    progress: &dyn Progress,
) {
    let mut kinds = BTreeMap::new();
    for (pair, Measured { provenances, .. }) in pairs.iter().zip(measured) {
        for (address, Provenance { remarks, .. }) in [&pair.observation, &pair.target]
            .into_iter()
            .zip(provenances)
        {
            remarks
                .iter()
                .for_each(|remark| kinds.entry(remark).or_insert((address, 0)).1 += 1);
        }
    }
    for (remark, (first, count)) in kinds {
        progress.note(&format!("{first}: {remark} (fields like this: {count})"));
    }
    let identity = |pair: &Measured| (pair.checksum, pair.target.1.to_bits());
    let trained: HashMap<_, _> = measured[..training]
        .iter()
        .map(identity)
        .zip(pairs)
        .collect();
    let mut held_out = pairs.iter().zip(measured).skip(training);
    if let Some((copy, original)) =
        held_out.find_map(|(pair, own)| Some((pair.id, trained.get(&identity(own))?.id)))
    {
        progress
            .note(&format!("warning: held-out simulation {copy} is a copy of {original}, so its scores will flatter"));
    }
}
