//! What a model has seen, and so may not be tested on.
//!
//! That is its validation data as well as its training data, since those chose its weights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Pairs, RunFolder, TrainingData};
use crate::datasets::survey::{MockEntry, Mocks, SIMULATION, SurveyFile};
use crate::datasets::{DataSummary, Pair};
use crate::grid::{BoxSize, Field, PhaseFingerprint};
use crate::io::arrays::ArrayFile;
use crate::io::{Attribute, in_file};
use crate::runtime::choice::Choice;
use crate::runtime::prefetch::prefetch;
use crate::runtime::progress::Progress;

/// The attribute in which a file of samples holds this as JSON, so that it needs no run folder.
const ATTRIBUTE: &str = "seen_in_training";

/// The marks by which a model's training and validation data are recognised.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenData {
    /// The side of the periodic boxes.
    box_size: Option<BoxSize>,
    /// Each box's phases, by its simulation number.
    phases: BTreeMap<u64, PhaseFingerprint>,
    /// The checksum of each box whose phases are not recorded, by its simulation number.
    pair_checksums: BTreeMap<u64, u32>,
    /// The simulations that a survey's mocks were drawn from.
    simulations: BTreeSet<String>,
    /// The checksums of those mocks' counts.
    mock_checksums: BTreeSet<u32>,
}

impl SeenData {
    /// Takes what a run's record holds, and reads none of its data.
    pub fn recorded(run: &RunFolder) -> Self {
        match &run.data {
            TrainingData::Boxes(Pairs { summary, splits }) => {
                Self::of_pairs(summary, splits.train.iter().chain(&splits.validation))
            }
            TrainingData::Surveys(mocks) => Self {
                simulations: mocks.seen_simulations.clone(),
                mock_checksums: seen_mocks(mocks).map(|mock| mock.checksum).collect(),
                ..Self::default()
            },
        }
    }

    /// Takes what a run's record holds, and reads from its data whatever an older record lacks.
    pub fn recovered(run: &RunFolder, progress: &dyn Progress) -> Result<Self> {
        match &run.data {
            TrainingData::Boxes(Pairs { summary, splits }) => {
                let pairs: Vec<&Pair> = splits.train.iter().chain(&splits.validation).collect();
                Self::recovered_for(summary, &pairs, progress)
            }
            TrainingData::Surveys(mocks) => {
                let mut seen = Self::recorded(run);
                if seen.simulations.is_empty() {
                    seen.simulations = read_simulations(run, mocks);
                }
                Ok(seen)
            }
        }
    }

    /// Does the work of [`Self::recovered`] for some of a run's `pairs`.
    pub fn recovered_for(
        summary: &DataSummary,
        pairs: &[&Pair],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut seen = Self::of_pairs(summary, pairs.iter().copied());
        if !seen.phases.is_empty() {
            return Ok(seen);
        }

        progress.begin("reading the training boxes' phases", 0, pairs.len());
        // A pair that is gone or has changed is still known by its checksum.
        let starts = pairs.iter().map(|pair| summary.read_pair(pair).ok());
        prefetch(starts, |starts| -> Result<()> {
            for (pair, fields) in pairs.iter().zip(starts) {
                if let Some((_, start)) = fields {
                    let phases = PhaseFingerprint::of_field(&start)?;
                    seen.phases.insert(pair.id, phases);
                    seen.pair_checksums.remove(&pair.id);
                }
                progress.advance(1);
            }
            Ok(())
        })?;

        if !seen.pair_checksums.is_empty() {
            progress.note(&format!(
                "this run is too old to record its boxes' phases, and {} of the boxes cannot be \
                 read (see {}), so only exact copies of those are recognised",
                seen.pair_checksums.len(),
                Choice::Data
            ));
        }
        Ok(seen)
    }

    fn of_pairs<'a>(summary: &DataSummary, pairs: impl Iterator<Item = &'a Pair>) -> Self {
        let mut seen = Self {
            box_size: Some(summary.rules.box_size),
            ..Self::default()
        };
        for Pair { id, .. } in pairs {
            if let Some(&phases) = summary.phases.get(id) {
                seen.phases.insert(*id, phases);
            } else if let Some(&checksum) = summary.checksums.get(id) {
                seen.pair_checksums.insert(*id, checksum);
            }
        }
        seen
    }

    /// Gives the attribute with which a file of samples records this.
    pub fn attribute(&self) -> Result<(&'static str, Attribute)> {
        Ok((ATTRIBUTE, Attribute::Text(serde_json::to_string(self)?)))
    }

    /// Finds what the model behind a file of samples has seen. Another program's gives none.
    pub fn behind_samples(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let Ok(file) = ArrayFile::open(path) else {
            return Ok(Self::default());
        };
        let seen: Self = match file.text(ATTRIBUTE) {
            Some(json) => in_file(path, || Ok(serde_json::from_str(&json)?))?,
            None => Self::default(),
        };
        let is_complete = !seen.phases.is_empty() || !seen.simulations.is_empty();
        let Some(folder) = file.text("model").filter(|_| !is_complete) else {
            return Ok(seen);
        };

        // The file or its run is from an older release.
        if let Ok(run) = RunFolder::open(folder.as_ref()) {
            return Self::recovered(&run, progress);
        }
        progress.note(&format!(
            "the model is no longer in {folder}, so the truth is assumed to share its phases with \
             none of the training data"
        ));
        Ok(seen)
    }

    /// Finds the seen box that has the phases of these initial conditions.
    pub fn box_with_phases_of(&self, start: &Field) -> Result<Option<u64>> {
        // In a box of another size the same phases make other structures, at other scales.
        let has_same_size = |size: BoxSize| size.matches(start.box_size());
        if self.phases.is_empty() || !self.box_size.is_some_and(has_same_size) {
            return Ok(None);
        }
        let matcher = PhaseFingerprint::of_field(start)?.matcher();
        let mut boxes = self.phases.iter();
        Ok(boxes.find_map(|(&id, phases)| matcher.matches(phases).then_some(id)))
    }

    /// Finds the seen box, among those of unknown phases, whose pair has this checksum.
    pub fn box_with_checksum(&self, checksum: u32) -> Option<u64> {
        let mut boxes = self.pair_checksums.iter();
        boxes.find_map(|(&id, &own)| (own == checksum).then_some(id))
    }

    /// Tells whether a mock is one that was seen, or is drawn from the same simulation as one.
    pub fn has_mock(&self, mock: &SurveyFile) -> Result<bool> {
        Ok(self.simulations.contains(&mock.text(SIMULATION))
            || self.mock_checksums.contains(&MockEntry::of(mock)?.checksum))
    }
}

fn seen_mocks(mocks: &Mocks) -> impl Iterator<Item = &MockEntry> {
    mocks.train.iter().chain(&mocks.validation)
}

/// Reads what [`Mocks::seen_simulations`] would hold, from the run's mocks that are still there.
fn read_simulations(run: &RunFolder, mocks: &Mocks) -> BTreeSet<String> {
    let simulation_of = |entry: &MockEntry| {
        let file = SurveyFile::open(&run.config.data.path.join(&entry.path)).ok()?;
        (MockEntry::of(&file).ok()? == *entry).then(|| file.text(SIMULATION))
    };
    let seen = seen_mocks(mocks).filter_map(simulation_of);
    Mocks::untested(seen, mocks.test.iter().filter_map(simulation_of))
}
