//! A reconstruction's folder, which holds the files of one survey and one design at a time.
//!
//! Every file appears whole or not at all, and whatever a new design outdates is taken away before
//! that design is recorded. So a file that is there belongs to the recorded design.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::design::{Design, Step, is_same_survey};
use crate::datasets::survey::SurveyFile;
use crate::io::atomic::{self, Output};
use crate::io::inputs::Inputs;
use crate::io::{Format, PROGRAM, in_file};
use crate::observe::survey::Observed;
use crate::report::{Fact, Report};
use crate::run::{self, RunFolder};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

const RECORD: &str = "reconstruction.json";
const SURVEY: &str = "survey.h5";
const MOCKS: &str = "mocks";
const MODEL: &str = "model";
const FIELDS: &str = "fields.h5";
const WEB: &str = "web.h5";
const REPORT: &str = "report.html";
/// Outdated files are kept in numbered folders in this one.
const EARLIER: &str = "earlier";

/// Where a reconstruction's files are.
pub struct Paths {
    pub folder: PathBuf,
    pub survey: PathBuf,
    pub mocks: PathBuf,
    pub model: PathBuf,
    pub fields: PathBuf,
    pub web: PathBuf,
    pub report: PathBuf,
    record: PathBuf,
}

impl Paths {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            survey: folder.join(SURVEY),
            mocks: folder.join(MOCKS),
            model: folder.join(MODEL),
            fields: folder.join(FIELDS),
            web: folder.join(WEB),
            report: folder.join(REPORT),
            record: folder.join(RECORD),
        }
    }

    pub(super) fn mock(&self, id: usize) -> PathBuf {
        self.mocks.join(format!("{id}.h5"))
    }

    /// Tells whether training has ended, which it does by writing the model's own report.
    pub(super) fn has_model(&self) -> bool {
        RunFolder::exists(&self.model) && run::report_path(&self.model).exists()
    }
}

/// What the folder's files were made by.
#[derive(Serialize, Deserialize)]
struct Record {
    program: String,
    design: Design,
    finished: Option<Finished>,
}

#[derive(Serialize, Deserialize)]
struct Finished {
    /// The checksum of the last request that these results answered, with its input files.
    request: u32,
    facts: Vec<Fact>,
}

pub(super) struct Folder<'a> {
    paths: &'a Paths,
    record: Option<Record>,
    lock: Option<File>,
}

/// The files that a new design cannot keep.
pub(super) struct Outdated {
    /// The first step that is to be done again, if any is.
    from: Option<Step>,
    /// The latest come first, so that a kill never leaves a file without those that it came from.
    files: Vec<PathBuf>,
}

impl Outdated {
    pub fn is_empty(&self) -> bool {
        self.from.is_none()
    }

    /// Tells whether a file is there, and is to stay.
    pub fn spares(&self, file: &Path) -> bool {
        file.exists() && !self.files.iter().any(|outdated| outdated == file)
    }
}

impl<'a> Folder<'a> {
    /// Reads what the folder holds, and refuses one in which the user's own files have our names.
    pub fn open(paths: &'a Paths) -> Result<Self> {
        Format::check_folder(&paths.folder)?;
        let record = read_record(paths)?;
        if record.is_none() {
            for name in [SURVEY, MOCKS, MODEL, FIELDS, WEB, REPORT] {
                ensure!(
                    paths.folder.join(name).symlink_metadata().is_err(),
                    "{}: this holds no reconstruction, but has a {name} of its own; choose another \
                     {}",
                    paths.folder.display(),
                    Choice::Out
                );
            }
        }
        Ok(Self {
            paths,
            record,
            lock: None,
        })
    }

    /// Returns the facts of finished results that are all still there.
    pub fn facts(&self) -> Option<&[Fact]> {
        let finished = self.record.as_ref()?.finished.as_ref()?;
        let results = [&self.paths.fields, &self.paths.web, &self.paths.report];
        let are_there = results.iter().all(|path| path.exists());
        are_there.then_some(&finished.facts)
    }

    /// Tells whether the folder was last finished for the request with this checksum.
    pub fn answers(&self, request: u32) -> bool {
        let finished = self.record.as_ref().and_then(|own| own.finished.as_ref());
        finished.is_some_and(|finished| finished.request == request)
    }

    /// Checks that the results can be written, and holds a folder that has been begun.
    pub fn claim(&mut self, progress: &dyn Progress) -> Result<()> {
        Report::check_place(&self.paths.report)?;
        if self.record.is_some() {
            self.lock = Some(RunFolder::lock(&self.paths.folder, progress)?);
            self.record = read_record(self.paths)?;
        }
        Ok(())
    }

    /// Finds the files that do not belong to this survey and design. It refuses to lose one of the
    /// `inputs`, and refuses other mocks unless it may `overwrite` them.
    pub fn outdated_by(
        &self,
        observed: &Observed,
        design: &Design,
        inputs: &Inputs,
        overwrite: bool,
    ) -> Result<Outdated> {
        let paths = self.paths;
        let Some(record) = &self.record else {
            return Ok(Outdated {
                from: Some(Step::Survey),
                files: Vec::new(),
            });
        };

        let stored = SurveyFile::open(&paths.survey).and_then(|file| file.observed());
        let from = if stored.is_ok_and(|stored| is_same_survey(&stored, observed)) {
            // Results never outlive the model or the fields that they came from.
            let is_incomplete = !paths.has_model() || !paths.fields.exists();
            let change = design.first_change(&record.design);
            change.or(is_incomplete.then_some(Step::Results))
        } else {
            Some(Step::Survey)
        };
        let files = match from {
            Some(step) => self.files_from(step, design.mock_count, record.design.mock_count),
            None => Vec::new(),
        };
        for file in &files {
            inputs.check_apart(file)?;
        }

        let other = match from {
            _ if overwrite || files.is_empty() => None,
            Some(Step::Survey) => Some("another catalogue, survey or grid".to_owned()),
            Some(Step::Mocks) => Some(format!("another {} or {}", Choice::Bias, Choice::Seed)),
            _ => None,
        };
        if let Some(other) = other {
            bail!(
                "{}: this holds a reconstruction with {other}; choose another {}, or pass {} to \
                 replace it",
                paths.folder.display(),
                Choice::Out,
                Choice::Overwrite
            );
        }
        Ok(Outdated { from, files })
    }

    /// Lists the files that there are of this `step` and the later ones.
    fn files_from(&self, step: Step, mocks_wanted: usize, mocks_made: usize) -> Vec<PathBuf> {
        let paths = self.paths;
        let mut files = vec![
            paths.report.clone(),
            paths.web.clone(),
            paths.fields.clone(),
        ];
        if step <= Step::Model {
            files.extend(run::all_files(&paths.model));
            let mocks_kept = if step == Step::Model { mocks_wanted } else { 0 };
            files.extend((mocks_kept..mocks_made).map(|id| paths.mock(id)));
        }
        if step == Step::Survey {
            files.push(paths.survey.clone());
        }
        files.retain(|file| file.exists());
        files
    }

    /// Sets the outdated files aside, or with `overwrite` deletes them. It then records the design,
    /// and takes a copy of the `gridded` survey if the folder lacks one.
    pub fn begin(
        &mut self,
        design: Design,
        outdated: &Outdated,
        gridded: &Path,
        overwrite: bool,
        progress: &dyn Progress,
    ) -> Result<()> {
        let paths = self.paths;
        if self.lock.is_none() {
            self.lock = Some(RunFolder::lock(&paths.folder, progress)?);
            ensure!(
                !paths.record.exists(),
                "{}: another process has begun a reconstruction here",
                paths.folder.display()
            );
        }

        if overwrite {
            for file in &outdated.files {
                in_file(file, || Ok(fs::remove_file(file)?))?;
            }
        } else if !outdated.files.is_empty() {
            let place = self.set_aside(&outdated.files)?;
            progress.note(&format!(
                "the earlier files that this command makes out of date are now in {}",
                place.display()
            ));
        }

        self.save(Record {
            program: PROGRAM.into(),
            design,
            finished: None,
        })?;
        if !paths.survey.exists() {
            let copy = |path: &Path| Ok(fs::copy(gridded, path).map(drop)?);
            Output::new(&paths.survey, false).write_with(copy)?;
        }
        Ok(())
    }

    /// Records that the results answer the `request` with this checksum.
    pub fn finish(&mut self, request: u32, facts: Vec<Fact>) -> Result<()> {
        let mut record = self.record.take().context("the folder was not begun")?;
        record.finished = Some(Finished { request, facts });
        self.save(record)
    }

    /// Moves files into a new numbered folder, and returns that.
    fn set_aside(&self, files: &[PathBuf]) -> Result<PathBuf> {
        let folder = &self.paths.folder;
        let mut places = (1..).map(|number: u32| folder.join(EARLIER).join(number.to_string()));
        let place = places
            .find(|place| !place.exists())
            .expect("a number is free");

        for file in files {
            let destination = place.join(file.strip_prefix(folder)?);
            in_file(&destination, || {
                fs::create_dir_all(destination.parent().unwrap_or(&place))?;
                Ok(fs::rename(file, &destination)?)
            })?;
        }
        fs::copy(&self.paths.record, place.join(RECORD))?;
        Ok(place)
    }

    fn save(&mut self, record: Record) -> Result<()> {
        atomic::write(&self.paths.record, serde_json::to_string_pretty(&record)?)?;
        self.record = Some(record);
        Ok(())
    }
}

fn read_record(paths: &Paths) -> Result<Option<Record>> {
    if !paths.record.exists() {
        return Ok(None);
    }
    let text = in_file(&paths.record, || Ok(fs::read(&paths.record)?))?;
    let record = serde_json::from_slice(&text).with_context(|| {
        format!(
            "{}: this is not a record that {PROGRAM} can read; choose another {}",
            paths.record.display(),
            Choice::Out
        )
    })?;
    Ok(Some(record))
}
