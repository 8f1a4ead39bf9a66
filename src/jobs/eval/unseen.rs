//! Keeps what a model has seen out of its tests, where it would flatter the scores.

use anyhow::{Result, bail, ensure};

use super::{Scope, Split};
use crate::datasets::survey::SurveyFile;
use crate::datasets::{Pair, Repeat};
use crate::grid::{Field, pair_checksum};
use crate::io::fields::FieldAddress;
use crate::run::{Pairs, RunFolder, SeenData};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// Lists the pairs in `scope`, without any that shares its phases with a pair of an earlier split.
pub(super) fn unseen_pairs<'a>(
    run: &'a RunFolder,
    scope: Scope,
    progress: &dyn Progress,
) -> Result<Vec<&'a Pair>> {
    let Pairs { summary, splits } = run.pairs()?;
    // A run that records its boxes' phases has kept them apart itself.
    if !summary.phases.is_empty() {
        let pairs = scope.select(&splits.validation, &splits.test);
        return Ok(pairs.iter().collect());
    }

    let mut earlier: Vec<&Pair> = splits.train.iter().collect();
    let mut held_out = &splits.validation;
    if scope.split == Split::Test {
        earlier.extend(held_out);
        held_out = &splits.test;
    }
    let seen = SeenData::recovered_for(summary, &earlier, progress)?;

    let mut unseen = Vec::new();
    let mut repeats = Vec::new();
    for pair in held_out {
        if scope.pairs == Some(unseen.len()) {
            break;
        }
        // A pair that cannot be read stays, so that scoring it says why.
        let original = match summary.read_pair(pair) {
            Ok((observation, start)) => find_original(&seen, &start, Some(&observation.field))?,
            Err(_) => None,
        };
        match original {
            None => unseen.push(pair),
            Some(original) => repeats.push(Repeat {
                id: pair.id,
                original,
            }),
        }
    }

    let split = scope.split.name();
    Repeat::note_all(&repeats, split, progress);
    ensure!(
        !unseen.is_empty() || repeats.is_empty(),
        "{}: every box of its {split} split shares its phases with one that the model has seen, so \
         none is a test; sample a new box, and score that against its truth. {}",
        run.folder.display(),
        Repeat::remedy()
    );
    Ok(unseen)
}

/// Refuses a `truth` that shares its phases with a box that the `samples`' model has seen.
pub(super) fn check_unseen_box(
    samples: &FieldAddress,
    truth_address: &FieldAddress,
    truth: &Field,
    observation: Option<&Field>,
    progress: &dyn Progress,
) -> Result<()> {
    let seen = SeenData::behind_samples(&samples.path, progress)?;
    if let Some(original) = find_original(&seen, truth, observation)? {
        bail!(
            "{truth_address}: it shares its phases with simulation {original} of the data that the \
             model was trained and validated on, so it is no test; score another box. {}",
            Repeat::remedy()
        );
    }
    Ok(())
}

/// Refuses a `mock` of a universe that the `reconstruction`'s model has seen.
pub(super) fn check_unseen_mock(
    reconstruction: &SurveyFile,
    mock: &SurveyFile,
    progress: &dyn Progress,
) -> Result<()> {
    let seen = SeenData::behind_samples(&reconstruction.path, progress)?;
    ensure!(
        !seen.has_mock(mock)?,
        "{}: it shares its phases with a mock that the model was trained or validated on, so it is \
         no test; score one of the run's test split, or make one with `cosmoflow survey mock` from \
         another {} or another simulation",
        mock.path.display(),
        Choice::Seed
    );
    Ok(())
}

/// Gives the number of the seen box that has the phases of this `start`, if there is one.
fn find_original(
    seen: &SeenData,
    start: &Field,
    observation: Option<&Field>,
) -> Result<Option<u64>> {
    let copy = || seen.box_with_checksum(pair_checksum(observation?, start));
    Ok(seen.box_with_phases_of(start)?.or_else(copy))
}
