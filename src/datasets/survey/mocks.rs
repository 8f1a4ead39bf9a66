//! A folder of mocks, split for training, and what an observation must share with them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{SIMULATION, SurveyFile};
use crate::datasets::DataConfig;
use crate::infer::survey::{SplitBy, SurveyConfig};
use crate::observe::survey::{Frame, Matter, Observed, Quantity};
use crate::runtime::progress::Progress;

/// Shells of depth in which an observation's density is compared with the mocks'.
const SHELLS: usize = 4;
const MAX_DENSITY_RATIO: f64 = 1.3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mocks {
    /// In words.
    pub origin: String,
    pub frame: Frame,
    profile: Profile,
    pub train: Vec<MockEntry>,
    pub validation: Vec<MockEntry>,
    pub test: Vec<MockEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MockEntry {
    /// From `data.path`.
    pub path: PathBuf,
    checksum: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Profile {
    omega_m: f64,
    /// In Mpc/h.
    reach: [f64; 2],
    /// The galaxies expected in a cell of the mask, by shell.
    expected: [f64; SHELLS],
    square_degrees: f64,
}

impl Profile {
    fn of(observed: &Observed) -> Self {
        let (survey, mut sums) = (&observed.survey, [[0.0; 2]; SHELLS]);
        let reach @ [near, far] = survey.selection.reach;
        for cell in (0..survey.frame.cells()).filter(|&cell| observed.mask[cell] > 0.0) {
            let shell = ((survey.frame.line_of_sight(cell).1 - near) / (far - near) * SHELLS as f64)
                as usize;
            let [cells, expected] = &mut sums[shell.min(SHELLS - 1)];
            (*cells, *expected) = (*cells + 1.0, *expected + f64::from(observed.expected[cell]));
        }
        Self {
            omega_m: survey.cosmology.omega_m,
            reach,
            square_degrees: survey.footprint.square_degrees(),
            expected: sums.map(|[cells, expected]| expected / f64::max(cells, 1.0)),
        }
    }
}

impl Mocks {
    /// Every mock in `data.path`, in the order of their numbers. The last are held out.
    pub fn find(data: &DataConfig, config: &SurveyConfig, progress: &dyn Progress) -> Result<Self> {
        let (folder, quantities) = (data.path.display(), config.quantities());
        let pattern = format!(
            "{}/*.h5",
            glob::Pattern::escape(&data.path.to_string_lossy())
        );
        let number = |path: &Path| {
            path.file_stem()
                .and_then(|stem| stem.to_str()?.parse::<u64>().ok())
        };
        let mut paths: Vec<PathBuf> = glob::glob(&pattern)?
            .flatten()
            .filter(|path| number(path).is_some())
            .collect();
        paths.sort_by_key(|path| number(path));
        ensure!(
            !paths.is_empty(),
            "{folder}: there are no mocks here; make some with `cosmoflow survey mock --grid {} --count 20 --out FOLDER`, or set data.path",
            data.grid
        );

        progress.begin("checking mocks", 0, paths.len());
        let first = SurveyFile::open(&paths[0])?;
        ensure!(
            first.frame.grid == data.grid,
            "{}: its grid is {}, but data.grid is {}",
            first.path.display(),
            first.frame.grid,
            data.grid
        );
        let (observed, mut groups) = (first.observed()?, Vec::<(String, Vec<MockEntry>)>::new());
        for path in &paths {
            let (file, name) = (SurveyFile::open(path)?, path.display());
            ensure!(
                file.frame.matches(&first.frame)
                    && ["footprint", "selection", "Omega_m"]
                        .iter()
                        .all(|name| file.number(name) == first.number(name)),
                "{name}: this is a mock of another survey than {}; make them all --like that one",
                first.path.display()
            );
            if file.text("galaxy_model") != first.text("galaxy_model") {
                progress.note(&format!(
                    "warning: {name} has another galaxy model than {}",
                    first.path.display()
                ));
            }
            let held = file.quantities("");
            if let Some(lacking) = [Quantity::Density, Quantity::Velocity]
                .iter()
                .chain(&quantities)
                .find(|wanted| !held.contains(wanted))
            {
                let remedy = if *lacking == Quantity::Initial {
                    "set survey.fields = [\"density\", \"velocity\"]"
                } else {
                    "a mock of haloes needs its --snapshot"
                };
                bail!(
                    "{name}: it has no true field `{}`; {remedy}",
                    lacking.name()
                );
            }
            let entry = MockEntry {
                path: path.file_name().unwrap_or_default().into(),
                checksum: checksum(&file.read("counts", None, Quantity::Density)?),
            };
            let simulation = file.text(SIMULATION);
            match groups
                .iter_mut()
                .find(|(own, _)| config.split_by == SplitBy::Simulation && *own == simulation)
            {
                Some((_, entries)) => entries.push(entry),
                None => groups.push((simulation, vec![entry])),
            }
            progress.advance(1);
        }

        let [train, validation] = data.split_sizes(groups.len()).with_context(|| match groups.len() < paths.len() {
            true => format!("{folder}: its {} mocks come from {} simulation(s), and no two splits may share one; survey.split_by = \"mock\" allows it, which flatters the scores", paths.len(), groups.len()),
            false => format!("{folder}: there are too few mocks"),
        })?;
        let (seen, held_out) = groups.split_at(train);
        let leaks = held_out
            .iter()
            .any(|(own, _)| seen.iter().any(|(other, _)| own == other));
        let origin = first.text("origin")
            + if leaks {
                "; the held-out ones share a simulation with training"
            } else {
                ""
            };
        let [train, validation, test] = [seen, &held_out[..validation], &held_out[validation..]]
            .map(|groups| {
                groups
                    .iter()
                    .flat_map(|(_, entries)| entries.clone())
                    .collect()
            });
        Ok(Self {
            origin,
            frame: first.frame,
            profile: Profile::of(&observed),
            train,
            validation,
            test,
        })
    }

    pub fn has_the_files_of(&self, other: &Self) -> bool {
        (&self.train, &self.validation, &self.test)
            == (&other.train, &other.validation, &other.test)
    }

    /// That a model of these mocks suits an observation. Only one that `is_adaptable` takes another footprint or frame.
    pub fn check(&self, observed: &Observed, is_adaptable: bool) -> Result<()> {
        let (frame, own, seen) = (&observed.survey.frame, &self.profile, Profile::of(observed));
        let mut differences = Vec::new();
        if frame.grid != self.frame.grid || !frame.box_size.matches(self.frame.box_size) {
            differences.push(format!(
                "its box is {} on {}³ cells, not {} on {}³",
                frame.box_size, frame.grid, self.frame.box_size, self.frame.grid
            ));
        } else if !is_adaptable
            && (!frame.matches(&self.frame)
                || (seen.square_degrees / own.square_degrees - 1.0).abs() > 0.03)
        {
            differences.push("it has another footprint, or lies otherwise in its box".into());
        } else if (0..2).any(|end| (seen.reach[end] - own.reach[end]).abs() > 0.03 * own.reach[1]) {
            differences.push(format!(
                "it reaches from {:.0} to {:.0} Mpc/h, not {:.0} to {:.0}",
                seen.reach[0], seen.reach[1], own.reach[0], own.reach[1]
            ));
        } else {
            let ratios = seen
                .expected
                .iter()
                .zip(own.expected)
                .filter(|(seen, own)| **seen * own > 0.0)
                .map(|(seen, own)| seen / own);
            let worst = ratios
                .max_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs()))
                .filter(|ratio| ratio.ln().abs() > MAX_DENSITY_RATIO.ln());
            differences.extend(worst.map(|ratio| {
                format!("at some depth it has {ratio:.2} times their density of galaxies")
            }));
        }
        if (seen.omega_m - own.omega_m).abs() > 0.005 {
            differences.push(format!(
                "its Omega_m is {}, not {}",
                seen.omega_m, own.omega_m
            ));
        }
        ensure!(
            differences.is_empty(),
            "this survey differs from the model's mocks: {}. Train on `survey mock --like` this file, or if the surveys are the same, use `survey grid --like` one of the mocks",
            differences.join("; ")
        );
        Ok(())
    }
}

impl MockEntry {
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
