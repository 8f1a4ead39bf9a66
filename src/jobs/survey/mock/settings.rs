//! The attributes with which a mock records how it was made. They tell one set from another.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::source::Universe;
use super::{GalaxyModel, MockSet};
use crate::datasets::survey::{SIMULATION, survey_attributes};
use crate::io::Attribute;
use crate::mocks::MockMaker;

/// A simulation keeps each epoch's files in a folder whose name starts with one of these.
const EPOCH_FOLDERS: [&str; 2] = ["snapdir", "groups"];

/// The settings that the mocks of a set share.
pub(super) struct Settings {
    origin: String,
    /// The folder of the user's simulation. Without one, each mock is its own simulation.
    simulation_folder: Option<PathBuf>,
    seed: u64,
    /// The attributes of the survey, the matter and the galaxies.
    details: Vec<(&'static str, Attribute)>,
}

impl Settings {
    pub fn new(set: &MockSet, maker: &MockMaker, universe: &Universe) -> Result<Self> {
        let mut files = Vec::new();
        for path in set.source.snapshots.iter().chain(&set.source.haloes) {
            files.push(std::path::absolute(path)?);
        }
        let simulation_folder = match files.first() {
            Some(file) => Some(simulation_folder(file)?),
            None => None,
        };

        let survey = maker.survey;
        let source = describe_source(&files, universe);
        let mut galaxy_model = describe_galaxies(&set.galaxies, maker)?;
        if universe.forms_haloes() {
            // These follow from the haloes.
            galaxy_model["satellites"] = Value::Null;
            galaxy_model["dispersion"] = Value::Null;
        }
        let mut details = vec![
            ("grid", Attribute::Count(survey.frame.grid as u64)),
            ("box_size", Attribute::Number(survey.frame.box_size.into())),
            ("footprint", checksum(survey.footprint.values())),
            ("selection", checksum(survey.selection.values())),
            ("source", Attribute::text(source)),
            ("galaxy_model", Attribute::text(galaxy_model)),
        ];
        details.extend(survey_attributes(survey));

        Ok(Self {
            origin: describe_origin(set, universe),
            simulation_folder,
            seed: set.seed,
            details,
        })
    }

    pub fn add(&mut self, name: &'static str, value: Attribute) {
        self.details.push((name, value));
    }

    /// Lists one mock's attributes, in the order in which a difference is looked for.
    pub fn of_mock(&self, id: usize) -> Vec<(&'static str, Attribute)> {
        let simulation = match &self.simulation_folder {
            Some(folder) => folder.display().to_string(),
            None => format!("seed {}, mock {id}", self.seed),
        };
        let mut attributes = vec![
            ("origin", Attribute::text(&self.origin)),
            (SIMULATION, Attribute::Text(simulation)),
            ("seed", Attribute::Count(self.seed)),
            ("id", Attribute::Count(id as u64)),
        ];
        attributes.extend_from_slice(&self.details);
        attributes
    }
}

fn describe_origin(set: &MockSet, universe: &Universe) -> String {
    if universe.forms_haloes() {
        return "mock surveys by abundance matching and a stochastic bias model, on a P³M stand-in \
                from cosmoflow".to_owned();
    }
    let galaxies = if set.source.haloes.is_empty() {
        "a stochastic bias model"
    } else {
        "abundance matching"
    };
    let matter = match universe {
        Universe::Own(..) => "a particle-mesh stand-in from cosmoflow",
        Universe::Loaded(_) => "an N-body simulation",
    };
    format!("mock surveys by {galaxies}, on {matter}")
}

fn describe_source(files: &[PathBuf], universe: &Universe) -> Value {
    let files: Vec<String> = files
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    match universe {
        Universe::Own(resolution, _) => json!({
            "files": files,
            "redshifts": [],
            "simulator": {
                "particles": resolution.particles,
                "steps": resolution.steps,
                "box_size": resolution.box_size,
            },
        }),
        Universe::Loaded(loaded) => json!({
            "files": files,
            "redshifts": loaded.redshifts(),
            "simulator": null,
        }),
    }
}

/// Describes the galaxy model, with the flux limit, the bias and the motions that were really used.
fn describe_galaxies(model: &GalaxyModel, maker: &MockMaker) -> Result<Value> {
    let tabulated_bias: Vec<f64> = maker.bias.steps.iter().map(|step| step.bias).collect();
    let mut description = serde_json::to_value(model)?;
    description["flux_limit"] = maker.flux_limit.into();
    description["satellites"] = maker.bias.satellites.into();
    description["dispersion"] = maker.bias.dispersion.into();
    let scales = maker.bias.virial_scales.iter().map(|scale| scale.factor);
    description["virial_scales"] = scales.collect();
    let redshifts = maker.bias.steps.iter().map(|step| step.up_to);
    // A number's last bits may differ between processors that finish one set.
    description["bias_up_to"] = redshifts.map(|z| (z * 1e6).round() / 1e6).collect();
    description["bias"] = if tabulated_bias.is_empty() {
        maker.bias.bias.into()
    } else {
        tabulated_bias.into()
    };
    Ok(description)
}

fn checksum(values: &[f32]) -> Attribute {
    Attribute::Count(crc32fast::hash(bytemuck::cast_slice(values)).into())
}

/// Finds the folder that holds all the epochs of the simulation that `file` is from, so that mocks
/// of any of them are known to share their structure.
fn simulation_folder(file: &Path) -> Result<PathBuf> {
    let folder = file.parent().unwrap_or(file).canonicalize()?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let holds_one_epoch = EPOCH_FOLDERS.iter().any(|start| name.starts_with(start));
    match folder.parent() {
        Some(parent) if holds_one_epoch => Ok(parent.to_owned()),
        _ => Ok(folder),
    }
}
