//! The observations of a job, and the file that each one's samples go to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::io::atomic::{Existing, Output};
use crate::io::fields::FieldAddress;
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
        output.check()?;
        if output.existing != Existing::Renumber {
            output.apart_from([&observation.path])?;
        }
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

        let mut targets = Vec::new();
        for (observation, name) in observations.iter().zip(result_names(observations)?) {
            targets.push(Target {
                observation: observation.clone(),
                result: folder.join(name),
            });
        }
        check_apart(&targets)?;
        Ok(Self {
            targets,
            existing: Output::new(folder, overwrite).existing,
            is_folder: true,
        })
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
/// Where one file gives several observations, their datasets and indices are added, so that
/// `stack.npz:delta[3]` becomes `stack-delta-3.h5`.
fn result_names(observations: &[FieldAddress]) -> Result<Vec<OsString>> {
    let mut uses: BTreeMap<&Path, usize> = BTreeMap::new();
    for observation in observations {
        *uses.entry(&observation.path).or_default() += 1;
    }

    let mut names = Vec::new();
    let mut taken = BTreeMap::new();
    for observation in observations {
        let stem = observation.path.file_stem();
        let mut name = stem
            .with_context(|| format!("{observation}: this is not a file's name"))?
            .to_owned();
        if uses[observation.path.as_path()] > 1 {
            if let Some(dataset) = &observation.dataset {
                name.push(format!("-{}", dataset.trim_matches('/').replace('/', "-")));
            }
            if let Some(index) = observation.index {
                name.push(format!("-{index}"));
            }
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

/// Refuses a result that would replace any of the observations.
fn check_apart(targets: &[Target]) -> Result<()> {
    let inputs: BTreeSet<PathBuf> = targets
        .iter()
        .filter_map(|target| target.observation.path.canonicalize().ok())
        .collect();
    for Target { result, .. } in targets {
        ensure!(
            !result.canonicalize().is_ok_and(|own| inputs.contains(&own)),
            "{}: this is one of the inputs; choose another {}",
            result.display(),
            Choice::Out
        );
    }
    Ok(())
}
