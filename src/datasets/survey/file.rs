//! Our own file of a survey's grids. A mock's also holds its galaxies and the truth.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cosmology::Cosmology;
use crate::grid::{BoxSize, Field, MAX_GRID};
use crate::io::arrays::{ArrayFile, ArrayWriter, write_arrays};
use crate::io::atomic::Output;
use crate::io::{Attribute, SURVEY_KIND, cosmology_attributes, in_file};
use crate::mocks::{Mock, MockGalaxy};
use crate::observe::survey::{
    Footprint, Frame, Matter, Observed, Quantity, Selection, ShotNoise, Source, Survey,
};

/// The attribute that mocks of one universe share.
pub const SIMULATION: &str = "simulation";
/// The attribute that holds the relative error of a bias that mocks took from a catalogue.
pub const BIAS_ERROR: &str = "bias_error";
/// The attribute that is 1 for a mock that has fewer galaxies in place of weights.
pub const THINNED: &str = "thinned";
const SELECTION_SOURCE: &str = "nbar_source";
const SELECTION_ERRORS: &str = "nbar_errors";
/// A mock's true selection, where its `nbar` is a measurement.
const TRUE_SELECTION: &str = "nbar_true";
const NOISE_BY_DISTANCE: &str = "shot_noise/by_distance";
const NOISE_BY_DIRECTION: &str = "shot_noise/by_direction";
const MIN_GRID: usize = 8;
/// A cell with this many galaxies is a sign of damage.
const MAX_COUNT: f32 = 1e9;
/// The matter is the first of these that a file has: a reconstruction's mean, or a mock's truth.
const MATTER_DATASETS: [&str; 2] = ["density/mean", "density"];
/// The name of each overdensity in a survey's file has one of these words in it.
const OVERDENSITY_WORDS: [&str; 3] = ["delta", "density", "initial"];

/// A survey's file that is open for reading.
pub struct SurveyFile {
    pub path: PathBuf,
    file: ArrayFile,
    pub frame: Frame,
}

impl SurveyFile {
    /// Tells whether there is a survey's file at `path`.
    pub fn is_one(path: &Path) -> bool {
        ArrayFile::open(path).is_ok_and(|file| is_survey(&file))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = ArrayFile::open(path)?;
        let frame = in_file(path, || read_frame(&file))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            frame,
        })
    }

    /// Returns an attribute's text, which is empty if the file lacks it.
    pub fn text(&self, attribute: &str) -> String {
        self.file.text(attribute).unwrap_or_default()
    }

    pub fn number(&self, attribute: &str) -> Option<f64> {
        self.file.numbers(attribute).ok().map(|[number]| number)
    }

    pub fn is_mock(&self) -> bool {
        self.file.text(SIMULATION).is_some()
    }

    /// Says whether this is a mock that has fewer galaxies in place of its survey's weights.
    pub fn is_thinned(&self) -> bool {
        self.number(THINNED) == Some(1.0)
    }

    /// Reads what defines the survey, without its galaxies.
    pub fn survey(&self) -> Result<Survey> {
        self.survey_with("nbar")
    }

    /// Reads the survey that others are to be like. A mock gives the one that it was made from.
    pub fn survey_to_imitate(&self) -> Result<Survey> {
        match self.shape(TRUE_SELECTION) {
            Some(_) => self.survey_with(TRUE_SELECTION),
            None => self.survey(),
        }
    }

    fn survey_with(&self, selection: &str) -> Result<Survey> {
        in_file(&self.path, || {
            let parameters = Cosmology::NAMES.map(|name| self.number(name).unwrap_or(f64::NAN));
            let cosmology = Cosmology::from_values(parameters)?;
            let footprint = Footprint::new(self.file.read("footprint", None, None)?)?;
            let selection = self.selection(selection)?;
            Ok(Survey {
                cosmology,
                frame: self.frame,
                footprint,
                selection,
            })
        })
    }

    fn selection(&self, dataset: &str) -> Result<Selection> {
        let reach = self.file.numbers("distances")?;
        let selection = Selection::new(reach, self.file.read(dataset, None, None)?)?;
        let Some(name) = self.file.text(SELECTION_SOURCE) else {
            return Ok(selection);
        };
        let source = Source::ALL.into_iter().find(|source| source.name() == name);
        let source = source.with_context(|| format!("its {SELECTION_SOURCE} is `{name}`"))?;
        let errors = self.read_if_there(SELECTION_ERRORS)?;
        selection.with_source(source, &errors.unwrap_or_default())
    }

    fn shot_noise(&self) -> Result<Option<ShotNoise>> {
        let Some(by_distance) = self.read_if_there(NOISE_BY_DISTANCE)? else {
            return Ok(None);
        };
        let by_direction = self.file.read(NOISE_BY_DIRECTION, None, None)?;
        ShotNoise::new(by_distance, by_direction).map(Some)
    }

    fn read_if_there(&self, name: &str) -> Result<Option<Vec<f32>>> {
        let values = self.shape(name).map(|_| self.file.read(name, None, None));
        values.transpose()
    }

    /// Reads the survey with its gridded galaxies.
    pub fn observed(&self) -> Result<Observed> {
        let read_cube = |name| self.read(name, None, Quantity::Density);
        let observed = Observed {
            survey: self.survey()?,
            counts: read_cube("counts")?,
            expected: read_cube("expected")?,
            mask: read_cube("mask")?,
            shot_noise: in_file(&self.path, || self.shot_noise())?,
        };

        let is_mask = observed.mask.contains(&1.0)
            && observed.mask.iter().all(|&cell| cell == 0.0 || cell == 1.0);
        let are_counts = |cube: &[f32]| cube.iter().all(|count| (0.0..MAX_COUNT).contains(count));
        ensure!(
            is_mask && are_counts(&observed.counts) && are_counts(&observed.expected),
            "{}: its mask must hold 0 and 1, and its counts may not be negative",
            self.path.display()
        );
        Ok(observed)
    }

    /// Returns the name of the dataset that holds the matter's density, if there is one.
    pub fn matter_dataset(&self) -> Option<&'static str> {
        let mut names = MATTER_DATASETS.into_iter();
        names.find(|name| self.shape(name).is_some())
    }

    /// Refuses a dataset that is no overdensity, such as counts, velocities or error bars.
    pub fn check_is_overdensity(&self, name: &str) -> Result<()> {
        let has_the_word = OVERDENSITY_WORDS.iter().any(|word| name.contains(word));
        ensure!(
            has_the_word && !name.ends_with("std"),
            "{}:{name}: this is not an overdensity",
            self.path.display()
        );
        Ok(())
    }

    pub fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.file.shape(name)
    }

    /// Reads a dataset that is shaped `like` a quantity, or with an `index` one of a stack of them.
    pub fn read(&self, name: &str, index: Option<usize>, like: Quantity) -> Result<Vec<f32>> {
        let shape = like.shape(self.frame.grid);
        in_file(&self.path, || self.file.read(name, index, Some(&shape)))
    }

    /// Reads a mock's truth for a `part` of "", or a reconstruction for "/mean" or "/samples".
    pub fn matter(
        &self,
        quantities: &[Quantity],
        part: &str,
        index: Option<usize>,
    ) -> Result<Matter> {
        let read = |&quantity: &Quantity| {
            let values = self.read(&dataset_name(quantity, part), index, quantity)?;
            Ok((quantity, values))
        };
        let fields = quantities.iter().map(read).collect::<Result<_>>()?;
        Ok(Matter(fields))
    }

    /// Counts the initial conditions that it holds: a reconstruction's samples, or a mock's own.
    pub fn initial_conditions(&self) -> usize {
        match self.shape(&dataset_name(Quantity::Initial, "/samples")) {
            Some(shape) => shape.first().copied().unwrap_or(0),
            None => self.quantities("").contains(&Quantity::Initial).into(),
        }
    }

    /// Reads one of those, as a field in the survey's box.
    pub fn read_initial(&self, index: usize) -> Result<Field> {
        let path = self.path.display();
        let count = self.initial_conditions();
        ensure!(
            count > 0,
            "{path}: it has no samples of the initial conditions; they come from `sample` with a \
             flow whose survey.fields include them"
        );
        ensure!(
            index < count,
            "{path}: there is no sample {index}, since it has {count}, counted from 0"
        );
        let samples = dataset_name(Quantity::Initial, "/samples");
        let values = match self.shape(&samples) {
            Some(_) => self.read(&samples, Some(index), Quantity::Initial)?,
            None => self.read(Quantity::Initial.name(), None, Quantity::Initial)?,
        };
        in_file(&self.path, || {
            Field::new(values, self.frame.grid, self.frame.box_size)
        })
    }

    /// Lists the quantities that [`Self::matter`] can read for this `part`.
    pub fn quantities(&self, part: &str) -> Vec<Quantity> {
        Quantity::ALL
            .into_iter()
            .filter(|&quantity| self.shape(&dataset_name(quantity, part)).is_some())
            .collect()
    }
}

fn dataset_name(quantity: Quantity, part: &str) -> String {
    format!("{}{part}", quantity.name())
}

fn is_survey(file: &ArrayFile) -> bool {
    file.text("kind").as_deref() == Some(SURVEY_KIND)
}

fn read_frame(file: &ArrayFile) -> Result<Frame> {
    ensure!(
        is_survey(file),
        "this is not a survey's grid; make one from a catalogue with `cosmoflow survey grid`"
    );
    let [box_size] = file.numbers("box_size")?;
    let rotation: [f64; 9] = file.numbers("rotation")?;
    let grid = file
        .shape("mask")
        .and_then(|shape| shape.first().copied())
        .filter(|grid| (MIN_GRID..=MAX_GRID).contains(grid))
        .context("it has no mask")?;

    let frame = Frame {
        grid,
        box_size: BoxSize::new(box_size)?,
        observer: file.numbers("observer")?,
        rotation: bytemuck::cast(rotation),
    };
    ensure!(
        frame.matrix().is_orthogonal(1e-5),
        "its attribute rotation is not a rotation"
    );
    Ok(frame)
}

/// Returns the attributes that say where the observer is in a box, and how its axes lie on the sky.
pub fn frame_attributes(frame: &Frame) -> Vec<(&'static str, Attribute)> {
    let rotation = Attribute::Array(vec![3, 3], frame.rotation.concat());
    vec![("observer", row(&frame.observer)), ("rotation", rotation)]
}

fn row(values: &[f64]) -> Attribute {
    Attribute::Array(vec![values.len()], values.to_vec())
}

/// Returns the attributes that it takes to look up a place on the sky.
pub fn survey_attributes(survey: &Survey) -> Vec<(&'static str, Attribute)> {
    let mut attributes = frame_attributes(&survey.frame);
    attributes.push(("distances", row(&survey.selection.reach)));
    attributes.push(("redshifts", row(&survey.redshifts())));
    attributes.extend(cosmology_attributes(survey.cosmology));
    attributes
}

/// Writes a survey's grids, and whatever `add` adds. `settings` win over the survey's own
/// attributes of the same names.
pub fn write_observed(
    output: Output,
    observed: &Observed,
    settings: &[(&str, Attribute)],
    add: impl FnOnce(&ArrayWriter) -> Result<()>,
) -> Result<PathBuf> {
    let survey = &observed.survey;
    let mut attributes: Vec<(&str, Attribute)> = survey_attributes(survey);
    attributes.retain(|(name, _)| settings.iter().all(|(given, _)| given != name));
    attributes.push(("kind", Attribute::text(SURVEY_KIND)));
    let source = survey.selection.source;
    attributes.push((SELECTION_SOURCE, Attribute::text(source.name())));
    attributes.extend_from_slice(settings);

    write_arrays(output, survey.frame.box_size, &attributes, |file| {
        let cube = [survey.frame.grid; 3];
        file.array("delta", &cube, &observed.delta())?;
        file.array("mask", &cube, &observed.mask)?;
        file.array("counts", &cube, &observed.counts)?;
        file.array("expected", &cube, &observed.expected)?;

        write_row(file, "footprint", survey.footprint.values())?;
        write_row(file, "nbar", survey.selection.values())?;
        let errors = survey.selection.errors();
        if let Some(first) = errors.first() {
            let shape = [errors.len(), first.len()];
            file.array(SELECTION_ERRORS, &shape, &errors.concat())?;
        }
        if let Some(noise) = &observed.shot_noise {
            write_row(file, NOISE_BY_DISTANCE, noise.by_distance())?;
            write_row(file, NOISE_BY_DIRECTION, noise.by_direction())?;
        }
        add(file)
    })
}

/// Writes a mock's grids as they are observed, with its true fields and its galaxies.
pub fn write_mock(
    output: Output,
    observed: &Observed,
    mock: &Mock,
    true_selection: &Selection,
    settings: &[(&str, Attribute)],
) -> Result<PathBuf> {
    let grid = observed.survey.frame.grid;
    write_observed(output, observed, settings, |file| {
        for (quantity, values) in &mock.truth.0 {
            file.array(quantity.name(), &quantity.shape(grid), values)?;
        }
        if true_selection.source.is_measured() {
            write_row(file, TRUE_SELECTION, true_selection.values())?;
        }
        write_galaxies(file, &mock.galaxies)
    })
}

fn write_galaxies(file: &ArrayWriter, galaxies: &[MockGalaxy]) -> Result<()> {
    let write_column = |name: &str, value: fn(&MockGalaxy) -> f32| {
        let values: Vec<f32> = galaxies.iter().map(value).collect();
        write_row(file, &format!("galaxies/{name}"), &values)
    };
    write_column("ra", |galaxy| galaxy.seen.ra)?;
    write_column("dec", |galaxy| galaxy.seen.dec)?;
    write_column("z", |galaxy| galaxy.seen.redshift)?;
    write_column("weight", |galaxy| galaxy.seen.weight)?;
    write_column("z_cosmological", |galaxy| galaxy.cosmological_redshift)?;
    write_column("magnitude", |galaxy| galaxy.magnitude)
}

fn write_row(file: &ArrayWriter, name: &str, values: &[f32]) -> Result<()> {
    file.array(name, &[values.len()], values)
}
