//! A folder of mocks, split for training, and what an observation must share with them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::file::{BIAS_ERROR, SIMULATION, SurveyFile};
use super::profile::{Adaptability, Profile};
use crate::datasets::DataConfig;
use crate::infer::clustering::Clustering;
use crate::infer::survey_config::{SplitBy, SurveyConfig};
use crate::observe::survey::{Frame, Matter, Observed, Quantity};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// The clustering is measured on no more mocks than this, or than bring its error below this.
const MOST_MEASURED: usize = 16;
const NEGLIGIBLE_ERROR: f64 = 0.01;
/// The numbers that all mocks of one survey record alike.
const SURVEY_ATTRIBUTES: [&str; 3] = ["footprint", "selection", "Omega_m"];

/// The mocks that a model is trained and tested on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mocks {
    /// Where the mocks came from, in words.
    pub origin: String,
    pub frame: Frame,
    profile: Profile,
    /// The bias that [`Clustering`] finds in the training mocks.
    #[serde(default)]
    apparent_bias: Option<f64>,
    /// The relative error of their bias, if they took it from a real catalogue.
    #[serde(default)]
    pub bias_error: f64,
    pub train: Vec<MockEntry>,
    pub validation: Vec<MockEntry>,
    pub test: Vec<MockEntry>,
    /// The simulations behind the training and validation mocks, which no test may share. An older
    /// run has none.
    #[serde(default)]
    pub seen_simulations: BTreeSet<String>,
}

impl Mocks {
    /// Finds and checks every mock in `data.path`. Those with the highest numbers are held out.
    pub fn find(data: &DataConfig, config: &SurveyConfig, progress: &dyn Progress) -> Result<Self> {
        let paths = mock_paths(data)?;
        progress.begin("checking mocks", 0, paths.len());
        let first = SurveyFile::open(&paths[0])?;
        ensure!(
            first.frame.grid == data.grid,
            "{}: its grid is {}, but data.grid is {}; set data.grid to the mocks' grid",
            first.path.display(),
            first.frame.grid,
            data.grid
        );
        let profile = Profile::of(&first.observed()?);

        let mut groups: Vec<Group> = Vec::new();
        for path in &paths {
            let file = SurveyFile::open(path)?;
            check_same_survey(&file, &first, progress)?;
            check_true_fields(&file, &config.quantities())?;
            add_to_group(&mut groups, &file, config.split_by)?;
            progress.advance(1);
        }

        let [training, validation] = data
            .split_sizes(groups.len())
            .with_context(|| why_too_few(&data.path, paths.len(), groups.len()))?;
        let (train, held_out) = groups.split_at(training);
        let (validation, test) = held_out.split_at(validation);

        let mut origin = first.text("origin");
        let is_trained_on = |group: &Group| train.iter().any(|g| g.simulation == group.simulation);
        if held_out.iter().any(is_trained_on) {
            origin += "; the held-out ones share a simulation with training";
        }
        let simulation_of = |group: &Group| group.simulation.clone();
        Ok(Self {
            origin,
            frame: first.frame,
            profile,
            apparent_bias: Some(apparent_bias(&data.path, &entries_of(train))?),
            bias_error: first.number(BIAS_ERROR).unwrap_or(0.0).clamp(0.0, 1.0),
            train: entries_of(train),
            validation: entries_of(validation),
            test: entries_of(test),
            seen_simulations: Self::untested(
                train.iter().chain(validation).map(simulation_of),
                test.iter().map(simulation_of),
            ),
        })
    }

    /// Lists the `seen` simulations that are not `tested` on. A split by mock puts some in both on
    /// purpose, and its own test mocks must not be refused.
    pub fn untested(
        seen: impl Iterator<Item = String>,
        tested: impl Iterator<Item = String>,
    ) -> BTreeSet<String> {
        let tested: BTreeSet<String> = tested.collect();
        seen.filter(|name| !tested.contains(name)).collect()
    }

    pub fn has_the_files_of(&self, other: &Self) -> bool {
        self.train == other.train && self.validation == other.validation && self.test == other.test
    }

    /// Checks that a model of these mocks suits an observation's box, depth and density.
    pub fn check(&self, observed: &Observed, adaptability: Adaptability) -> Result<()> {
        let differences = self
            .profile
            .differences(&self.frame, observed, adaptability);
        if differences.is_empty() {
            return Ok(());
        }
        let like = Choice::Like;
        // The mocks may be of a cone, to which their own box would cut the survey down.
        let regridding = if observed.survey.frame.grid == self.frame.grid || !adaptability.to_grid {
            format!("{like}` one of the mocks")
        } else {
            format!("{} {:.5}`", Choice::CellSize, self.frame.cell_size())
        };
        bail!(
            "this survey differs from the model's mocks: {}. Train on `survey mock {like}` this \
             file, or if the surveys are the same, use `survey grid {regridding}",
            differences.join("; ")
        )
    }

    /// Checks that an observation's galaxies cluster as those of the mocks do, whose bias is
    /// `mocks_bias`.
    pub fn check_clustering(&self, observed: &Observed, mocks_bias: f64) -> Result<()> {
        let seen = Clustering::measure(observed)?;
        // A run from 0.6.0 did not measure its mocks' clustering, which is near their bias.
        let expected = self.apparent_bias.unwrap_or(mocks_bias);
        if seen.allows(expected) {
            return Ok(());
        }
        ensure!(
            seen.is_measured(),
            "this survey's clustering has {seen}, unlike that of the model's mocks, whose bias is \
             {expected:.2}; check that these are galaxies, with their own redshifts, or pass {}",
            Choice::NoCheck
        );
        bail!(
            "this survey's clustering has {seen}, but that of the model's mocks has {expected:.2}, \
             so its maps would have the wrong amplitude. Train on `survey mock {}` this file, which \
             takes the bias from it",
            Choice::Like
        )
    }
}

/// Averages the bias that their clustering shows over the first few of these mocks.
fn apparent_bias(folder: &Path, mocks: &[MockEntry]) -> Result<f64> {
    let mut total = 0.0;
    let mut count = 0.0;
    for mock in mocks.iter().take(MOST_MEASURED) {
        let (observed, _) = mock.read(folder, &[])?;
        let clustering = Clustering::measure(&observed)?;
        total += clustering.bias;
        count += 1.0;
        if clustering.sampling_error() < NEGLIGIBLE_ERROR * f64::sqrt(count) {
            break;
        }
    }
    Ok(total / count)
}

/// One mock of a data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MockEntry {
    /// The mock's file, relative to `data.path`.
    pub path: PathBuf,
    /// The checksum of its counts, so that the file may move but not change.
    pub checksum: u32,
}

impl MockEntry {
    pub fn of(file: &SurveyFile) -> Result<Self> {
        Ok(Self {
            path: file.path.file_name().unwrap_or_default().into(),
            checksum: checksum(&file.read("counts", None, Quantity::Density)?),
        })
    }

    /// Reads what is observed of the mock, and these true `quantities`.
    pub fn read(&self, folder: &Path, quantities: &[Quantity]) -> Result<(Observed, Matter)> {
        let file = SurveyFile::open(&folder.join(&self.path))?;
        let observed = file.observed()?;
        ensure!(
            checksum(&observed.counts) == self.checksum,
            "{}: this mock has changed since the run began; restore the original file, or train \
             into another folder",
            file.path.display()
        );
        Ok((observed, file.matter(quantities, "", None)?))
    }
}

fn checksum(counts: &[f32]) -> u32 {
    crc32fast::hash(bytemuck::cast_slice(counts))
}

/// Lists the numbered files in `data.path`, in the order of their numbers.
fn mock_paths(data: &DataConfig) -> Result<Vec<PathBuf>> {
    let number = |path: &Path| path.file_stem()?.to_str()?.parse::<u64>().ok();
    let folder = glob::Pattern::escape(&data.path.to_string_lossy());
    let mut paths: Vec<PathBuf> = glob::glob(&format!("{folder}/*.h5"))?
        .flatten()
        .filter(|path| number(path).is_some())
        .collect();
    paths.sort_by_key(|path| number(path));

    ensure!(
        !paths.is_empty(),
        "{}: there are no mocks here; make some with `cosmoflow survey mock {} {} {} 20 {} \
         FOLDER`, or set data.path",
        data.path.display(),
        Choice::Grid,
        data.grid,
        Choice::Count,
        Choice::Out
    );
    Ok(paths)
}

fn check_same_survey(file: &SurveyFile, first: &SurveyFile, progress: &dyn Progress) -> Result<()> {
    let name = file.path.display();
    let first_name = first.path.display();
    let agrees = |attribute: &&str| file.number(attribute) == first.number(attribute);
    ensure!(
        file.frame.matches(&first.frame) && SURVEY_ATTRIBUTES.iter().all(agrees),
        "{name}: this is a mock of another survey than {first_name}; make all the mocks with {} \
         and that file",
        Choice::Like
    );

    if file.text("galaxy_model") != first.text("galaxy_model") {
        progress.note(&format!(
            "warning: {name} has another galaxy model than {first_name}"
        ));
    }
    Ok(())
}

/// Checks that a mock has the true density and velocity, and the `wanted` quantities.
fn check_true_fields(file: &SurveyFile, wanted: &[Quantity]) -> Result<()> {
    let held = file.quantities("");
    let mut needed = [Quantity::Density, Quantity::Velocity].iter().chain(wanted);
    let Some(&lacking) = needed.find(|quantity| !held.contains(quantity)) else {
        return Ok(());
    };
    let remedy = if lacking == Quantity::Initial {
        "set survey.fields = [\"density\", \"velocity\"]".to_owned()
    } else {
        format!("a mock of haloes needs its {}", Choice::Snapshot)
    };
    bail!(
        "{}: it has no true field `{}`; {remedy}",
        file.path.display(),
        lacking.name()
    )
}

/// Mocks that must all go in the same split.
struct Group {
    simulation: String,
    entries: Vec<MockEntry>,
}

fn add_to_group(groups: &mut Vec<Group>, file: &SurveyFile, split_by: SplitBy) -> Result<()> {
    let entry = MockEntry::of(file)?;
    let simulation = file.text(SIMULATION);
    if split_by == SplitBy::Simulation
        && let Some(group) = groups.iter_mut().find(|g| g.simulation == simulation)
    {
        group.entries.push(entry);
    } else {
        groups.push(Group {
            simulation,
            entries: vec![entry],
        });
    }
    Ok(())
}

fn entries_of(groups: &[Group]) -> Vec<MockEntry> {
    let entries = groups.iter().flat_map(|group| &group.entries);
    entries.cloned().collect()
}

fn why_too_few(folder: &Path, mocks: usize, groups: usize) -> String {
    let folder = folder.display();
    if groups == mocks {
        return format!(
            "{folder}: there are too few mocks to train, validate and test on; make more with \
             `cosmoflow survey mock`"
        );
    }
    format!(
        "{folder}: its {mocks} mocks come from {groups} simulation(s), and the training, \
         validation and test splits may not share one; make mocks from more simulations, or set \
         survey.split_by = \"mock\", which flatters the scores"
    )
}
