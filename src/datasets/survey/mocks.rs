//! A folder of mocks, split for training, and what an observation must share with them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::file::{SIMULATION, SurveyFile};
use crate::datasets::DataConfig;
use crate::infer::survey_config::{SplitBy, SurveyConfig};
use crate::observe::survey::{Frame, Matter, Observed, Quantity};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// An observation's density is compared with the mocks' in this many shells of depth.
const SHELLS: usize = 4;
/// In each shell, the two densities may differ by this factor.
const MAX_DENSITY_RATIO: f64 = 1.3;
/// An observation's area and its depth may differ from the mocks' by this fraction.
const SIZE_TOLERANCE: f64 = 0.03;
const OMEGA_M_TOLERANCE: f64 = 0.005;
/// The numbers that all mocks of one survey record alike.
const SURVEY_ATTRIBUTES: [&str; 3] = ["footprint", "selection", "Omega_m"];

/// The mocks that a model is trained and tested on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mocks {
    /// Where the mocks came from, in words.
    pub origin: String,
    pub frame: Frame,
    profile: Profile,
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
            "{}: its grid is {}, but data.grid is {}",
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

    /// Checks that a model of these mocks suits an observation. Only a model that `is_adaptable`
    /// takes another footprint or frame.
    pub fn check(&self, observed: &Observed, is_adaptable: bool) -> Result<()> {
        let seen = Profile::of(observed);
        let mut differences = Vec::new();
        if let Some(difference) = self.first_difference(&observed.survey.frame, &seen, is_adaptable)
        {
            differences.push(difference);
        }
        if (seen.omega_m - self.profile.omega_m).abs() > OMEGA_M_TOLERANCE {
            differences.push(format!(
                "its Omega_m is {}, not {}",
                seen.omega_m, self.profile.omega_m
            ));
        }

        ensure!(
            differences.is_empty(),
            "this survey differs from the model's mocks: {}. Train on `survey mock {like}` this \
             file, or if the surveys are the same, use `survey grid {like}` one of the mocks",
            differences.join("; "),
            like = Choice::Like
        );
        Ok(())
    }

    /// Compares the box, the footprint, the depth and the density. It stops at the first that
    /// differs, since the later ones then mean little.
    fn first_difference(
        &self,
        frame: &Frame,
        seen: &Profile,
        is_adaptable: bool,
    ) -> Option<String> {
        if frame.grid != self.frame.grid || !frame.box_size.matches(self.frame.box_size) {
            return Some(format!(
                "its box is {} on {}³ cells, not {} on {}³",
                frame.box_size, frame.grid, self.frame.box_size, self.frame.grid
            ));
        }

        let area_ratio = seen.square_degrees / self.profile.square_degrees;
        let has_other_area = (area_ratio - 1.0).abs() > SIZE_TOLERANCE;
        if !is_adaptable && (has_other_area || !frame.matches(&self.frame)) {
            return Some("it has another footprint, or lies otherwise in its box".into());
        }

        let [near, far] = seen.reach;
        let [mocks_near, mocks_far] = self.profile.reach;
        let shift = f64::max((near - mocks_near).abs(), (far - mocks_far).abs());
        if shift > SIZE_TOLERANCE * mocks_far {
            return Some(format!(
                "it reaches from {near:.0} to {far:.0} Mpc/h, not {mocks_near:.0} to {mocks_far:.0}"
            ));
        }

        let ratio = seen.worst_density_ratio(&self.profile);
        if ratio.ln().abs() > MAX_DENSITY_RATIO.ln() {
            return Some(format!(
                "at some depth it has {ratio:.2} times their density of galaxies"
            ));
        }
        None
    }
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
            "{}: this mock has changed since the run began",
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
        "{name}: this is a mock of another survey than {first_name}; make them all {} that one",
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
        return format!("{folder}: there are too few mocks");
    }
    format!(
        "{folder}: its {mocks} mocks come from {groups} simulation(s), and no two splits may share \
         one; survey.split_by = \"mock\" allows it, which flatters the scores"
    )
}

/// The few numbers by which a survey is compared with the mocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Profile {
    omega_m: f64,
    /// The nearest and the furthest distance, in Mpc/h.
    reach: [f64; 2],
    /// The galaxies expected in a cell of the mask, by shell.
    expected: [f64; SHELLS],
    square_degrees: f64,
}

impl Profile {
    fn of(observed: &Observed) -> Self {
        let survey = &observed.survey;
        let [near, far] = survey.selection.reach;

        let mut cells = [0_usize; SHELLS];
        let mut galaxies = [0.0; SHELLS];
        for cell in (0..survey.frame.cells()).filter(|&cell| observed.mask[cell] > 0.0) {
            let (_, distance) = survey.frame.line_of_sight(cell);
            let depth = (distance - near) / (far - near);
            let shell = ((depth * SHELLS as f64) as usize).min(SHELLS - 1);
            cells[shell] += 1;
            galaxies[shell] += f64::from(observed.expected[cell]);
        }

        Self {
            omega_m: survey.cosmology.omega_m,
            reach: [near, far],
            expected: std::array::from_fn(|shell| galaxies[shell] / cells[shell].max(1) as f64),
            square_degrees: survey.footprint.square_degrees(),
        }
    }

    /// Returns the ratio of densities that is furthest from 1, among the shells that both reach.
    fn worst_density_ratio(&self, other: &Self) -> f64 {
        std::iter::zip(self.expected, other.expected)
            .filter(|(own, other)| own * other > 0.0)
            .map(|(own, other)| own / other)
            .max_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs()))
            .unwrap_or(1.0)
    }
}
