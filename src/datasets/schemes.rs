//! Settles which schemes a data set was gridded with.

use anyhow::{Result, bail, ensure};

use super::measured::MeasuredPair;
use super::rules::FieldRules;
use crate::grid::{Scheme, SmallScales};
use crate::io::fields::{Role, has_older_name};
use crate::runtime::progress::Progress;

/// Takes each scheme from the config or the files, or else from the fields' own spectra.
///
/// A run that `is_resumed` has made its choice already, and is not asked again.
pub(super) fn settle_schemes(
    rules: &mut FieldRules,
    all: &[MeasuredPair],
    is_resumed: bool,
    progress: &dyn Progress,
) -> Result<()> {
    let of_observations = recorded_scheme(all, Role::Observation)?;
    let of_targets = recorded_scheme(all, Role::Target)?;
    rules.observation.scheme = rules.observation.scheme.or(of_observations);
    rules.target.scheme = rules.target.scheme.or(of_targets);

    if rules.observation.scheme.is_none() {
        let spectra = SmallScales::pooled(all.iter().map(|one| one.statistics.small_scales()));
        rules.observation.scheme = spectra.evident_scheme(rules.effects().noise);
        if let Some(scheme) = rules.observation.scheme {
            let name = scheme.name();
            progress.note(&format!(
                "the observations record no scheme, and their spectra are those of {name}"
            ));
        } else if has_older_name(&all[0].pair.observation) {
            rules.observation.scheme = Some(Scheme::Cic);
            progress
                .note("the observations have the names of Quijote's older grids, which are cic");
        } else if !is_resumed {
            bail!(
                "{}: the observations record no scheme, and their spectra do not show which it \
                 is; set data.mas to ngp, cic, tsc or pcs, and data.noise if noise was added",
                all[0].pair.observation
            );
        }
    }

    if rules.target.scheme.is_none() {
        let spectra = SmallScales::pooled(all.iter().map(|one| &one.target_small_scales));
        rules.target.scheme = spectra.evident_scheme(0.0);
        progress.note(&match rules.target.scheme {
            Some(scheme) => format!(
                "the targets record no scheme, and their spectra are those of {}",
                scheme.name()
            ),
            None => format!(
                "the targets record no scheme, so {} is assumed; data.target_mas sets another",
                rules.setting().target_scheme.name()
            ),
        });
    }
    Ok(())
}

/// Returns the scheme of those observations, or those targets, that record one. They must agree.
fn recorded_scheme(measured: &[MeasuredPair], role: Role) -> Result<Option<Scheme>> {
    let mut recorded = measured
        .iter()
        .map(|pair| pair.field(role))
        .filter_map(|(address, provenance)| Some((address, provenance.scheme?)));
    let Some((first, scheme)) = recorded.next() else {
        return Ok(None);
    };
    for (address, other) in recorded {
        ensure!(
            other == scheme,
            "{address} was gridded with {}, but {first} with {}",
            other.name(),
            scheme.name()
        );
    }
    Ok(Some(scheme))
}
