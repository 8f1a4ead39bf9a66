//! The observations of a job, and the file that each one's samples go to.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::io::Format;
use crate::io::atomic::{Existing, Output};
use crate::io::fields::{FieldAddress, Role, is_default_dataset};
use crate::io::inputs::Inputs;
use crate::runtime::choice::Choice;

/// At least one observation, each with a result of its own that is none of the inputs.
pub struct Targets {
    targets: Vec<Target>,
    existing: Existing,
    is_folder: bool,
}

pub(super) struct Target {
    pub observation: FieldAddress,
    result: PathBuf,
}

impl Targets {
    /// Sends one observation's samples to a file, and checks that it can be written.
    pub fn file(observation: &FieldAddress, output: Output) -> Result<Self> {
        output
            .apart_from([&observation.path])?
            .holding(&[Format::Hdf5])?
            .check()?;
        let target = Target {
            observation: observation.clone(),
            result: output.path.to_owned(),
        };
        Ok(Self {
            targets: vec![target],
            existing: output.existing,
            is_folder: false,
        })
    }

    /// Sends each observation's samples to a file in `folder` that is named after its own.
    ///
    /// Results that exist already are checked by the job, which can tell whether it made them.
    pub fn folder(observations: &[FieldAddress], folder: &Path, overwrite: bool) -> Result<Self> {
        ensure!(!observations.is_empty(), "there is no observation");
        ensure!(
            !folder.is_file(),
            "{}: this is a file, but several observations need a folder as {}",
            folder.display(),
            Choice::Out
        );

        Format::check_folder(folder)?;

        let mut targets = Vec::new();
        for (observation, name) in observations.iter().zip(result_names(observations)?) {
            targets.push(Target {
                observation: observation.clone(),
                result: folder.join(name),
            });
        }
        Output::new(&targets[0].result, true).check()?;
        let targets = Self {
            targets,
            existing: Output::new(folder, overwrite).existing,
            is_folder: true,
        };
        targets.apart_from(observations.iter().map(|observation| &observation.path))
    }

    /// Refuses a result that would replace any of these files, such as the model's.
    pub fn apart_from(self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        if self.existing != Existing::Renumber {
            let inputs = Inputs::new(inputs);
            for target in &self.targets {
                inputs.check_apart(&target.result)?;
            }
        }
        Ok(self)
    }

    pub(super) fn all(&self) -> &[Target] {
        &self.targets
    }

    pub(super) fn is_folder(&self) -> bool {
        self.is_folder
    }

    pub(super) fn output<'a>(&self, target: &'a Target) -> Output<'a> {
        Output {
            path: &target.result,
            existing: self.existing,
        }
    }
}

/// Names each result after the stem of its observation's file.
///
/// What picks the field out of its file is added, so that `stacks.npz:delta[3]` becomes
/// `stacks-delta-3.h5`. The other observations play no part, so separate jobs can fill one folder.
fn result_names(observations: &[FieldAddress]) -> Result<Vec<OsString>> {
    let mut names = Vec::new();
    let mut taken = BTreeMap::new();
    for observation in observations {
        let stem = observation.path.file_stem();
        let mut name = stem
            .with_context(|| format!("{observation}: this is not a file's name"))?
            .to_owned();
        if let Some(dataset) = &observation.dataset
            && !is_default_dataset(observation, Role::Observation)
        {
            name.push(format!("-{}", dataset.trim_matches('/').replace('/', "-")));
        }
        if let Some(index) = observation.index {
            name.push(format!("-{index}"));
        }
        name.push(".h5");

        if let Some(earlier) = taken.insert(name.clone(), observation) {
            bail!(
                "{earlier} and {observation} have the same stem, so both would be written to {}; \
                 rename one, or sample them into different folders",
                name.display()
            );
        }
        names.push(name);
    }
    Ok(names)
}
