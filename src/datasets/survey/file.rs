//! Our own file of a survey's grids. A mock's also holds its galaxies and the truth.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cosmology::Cosmology;
use crate::grid::{BoxSize, MAX_GRID};
use crate::io::arrays::{ArrayFile, ArrayWriter, write_arrays};
use crate::io::atomic::Output;
use crate::io::{Attribute, SURVEY_KIND, cosmology_attributes, in_file};
use crate::mocks::{Mock, MockGalaxy};
use crate::observe::survey::{Footprint, Frame, Matter, Observed, Quantity, Selection, Survey};

/// The attribute that mocks of one universe share.
pub const SIMULATION: &str = "simulation";

pub struct SurveyFile {
    pub path: PathBuf,
    file: ArrayFile,
    pub frame: Frame,
}

impl SurveyFile {
    pub fn is_one(path: &Path) -> bool {
        ArrayFile::open(path).is_ok_and(|file| file.text("kind").as_deref() == Some(SURVEY_KIND))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = ArrayFile::open(path)?;
        let frame = in_file(path, || {
            ensure!(
                file.text("kind").as_deref() == Some(SURVEY_KIND),
                "this is not a survey's grid; make one from a catalogue with `cosmoflow survey grid`"
            );
            let grid = file
                .shape("mask")
                .and_then(|shape| shape.first().copied())
                .filter(|grid| (8..=MAX_GRID).contains(grid));
            let ([box_size], rotation) = (
                file.numbers("box_size")?,
                bytemuck::cast(file.numbers::<9>("rotation")?),
            );
            let (grid, box_size) = (grid.context("it has no mask")?, BoxSize::new(box_size)?);
            let frame = Frame {
                grid,
                box_size,
                observer: file.numbers("observer")?,
                rotation,
            };
            ensure!(
                frame.matrix().is_orthogonal(1e-5),
                "its attribute rotation is not a rotation"
            );
            Ok(frame)
        })?;
        Ok(Self {
            path: path.to_owned(),
            file,
            frame,
        })
    }

    pub fn text(&self, attribute: &str) -> String {
        self.file.text(attribute).unwrap_or_default()
    }

    pub fn number(&self, attribute: &str) -> Option<f64> {
        self.file.numbers(attribute).ok().map(|[number]| number)
    }

    pub fn survey(&self) -> Result<Survey> {
        in_file(&self.path, || {
            let parameters = Cosmology::NAMES.map(|name| self.number(name).unwrap_or(f64::NAN));
            Ok(Survey {
                cosmology: Cosmology::from_values(parameters)?,
                frame: self.frame,
                footprint: Footprint::new(self.file.read("footprint", None, None)?)?,
                selection: Selection::new(
                    self.file.numbers("distances")?,
                    self.file.read("nbar", None, None)?,
                )?,
            })
        })
    }

    pub fn observed(&self) -> Result<Observed> {
        let [counts, expected, mask] =
            ["counts", "expected", "mask"].map(|name| self.read(name, None, Quantity::Density));
        let observed = Observed {
            survey: self.survey()?,
            counts: counts?,
            expected: expected?,
            mask: mask?,
        };
        ensure!(
            observed.mask.contains(&1.0)
                && observed.mask.iter().all(|mask| [0.0, 1.0].contains(mask))
                && observed
                    .counts
                    .iter()
                    .chain(&observed.expected)
                    .all(|count| (0.0..1e9).contains(count)),
            "{}: its mask must hold 0 and 1, and its counts may not be negative",
            self.path.display()
        );
        Ok(observed)
    }

    pub fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.file.shape(name)
    }

    /// A dataset with the shape of this quantity, or one of a stack of them.
    pub fn read(&self, name: &str, index: Option<usize>, like: Quantity) -> Result<Vec<f32>> {
        in_file(&self.path, || {
            self.file
                .read(name, index, Some(&like.shape(self.frame.grid)))
        })
    }

    /// With a `part` of "", a mock's truth; with "/mean" or "/samples", a reconstruction.
    pub fn matter(
        &self,
        quantities: &[Quantity],
        part: &str,
        index: Option<usize>,
    ) -> Result<Matter> {
        let read = |&quantity: &Quantity| {
            Ok((
                quantity,
                self.read(&format!("{}{part}", quantity.name()), index, quantity)?,
            ))
        };
        quantities
            .iter()
            .map(read)
            .collect::<Result<_>>()
            .map(Matter)
    }

    pub fn quantities(&self, part: &str) -> Vec<Quantity> {
        Quantity::ALL
            .into_iter()
            .filter(|quantity| self.shape(&format!("{}{part}", quantity.name())).is_some())
            .collect()
    }
}

/// All that it takes to look up a place on the sky.
pub fn survey_attributes(survey: &Survey) -> Vec<(&'static str, Attribute)> {
    let row = |values: &[f64]| Attribute::Array(vec![values.len()], values.to_vec());
    let own = [
        ("observer", row(&survey.frame.observer)),
        (
            "rotation",
            Attribute::Array(vec![3, 3], survey.frame.rotation.concat()),
        ),
        ("distances", row(&survey.selection.reach)),
        ("redshifts", row(&survey.redshifts())),
    ];
    own.into_iter()
        .chain(cosmology_attributes(survey.cosmology))
        .collect()
}

pub fn write_observed(
    output: Output,
    observed: &Observed,
    settings: &[(&str, Attribute)],
    add: impl FnOnce(&ArrayWriter) -> Result<()>,
) -> Result<PathBuf> {
    let Observed {
        survey,
        counts,
        expected,
        mask,
    } = observed;
    let mut all = survey_attributes(survey);
    all.retain(|(name, _)| settings.iter().all(|(given, _)| given != name));
    let settings = [
        &all,
        &[("kind", Attribute::text(SURVEY_KIND))][..],
        settings,
    ]
    .concat();
    write_arrays(output, survey.frame.box_size, &settings, |file| {
        for (name, values) in [
            ("delta", &observed.delta()),
            ("mask", mask),
            ("counts", counts),
            ("expected", expected),
        ] {
            file.array(name, &[survey.frame.grid; 3], values)?;
        }
        for (name, values) in [
            ("footprint", survey.footprint.values()),
            ("nbar", survey.selection.values()),
        ] {
            file.array(name, &[values.len()], values)?;
        }
        add(file)
    })
}

pub fn write_mock(
    output: Output,
    observed: &Observed,
    mock: &Mock,
    settings: &[(&str, Attribute)],
) -> Result<PathBuf> {
    type Column = (&'static str, fn(&MockGalaxy) -> f32);
    let columns: [Column; 6] = [
        ("ra", |galaxy| galaxy.seen.ra),
        ("dec", |galaxy| galaxy.seen.dec),
        ("z", |galaxy| galaxy.seen.redshift),
        ("weight", |galaxy| galaxy.seen.weight),
        ("z_cosmological", |galaxy| galaxy.cosmological_redshift),
        ("magnitude", |galaxy| galaxy.magnitude),
    ];
    write_observed(output, observed, settings, |file| {
        for (quantity, values) in &mock.truth.0 {
            file.array(
                quantity.name(),
                &quantity.shape(observed.survey.frame.grid),
                values,
            )?;
        }
        columns.into_iter().try_for_each(|(name, value)| {
            file.array(
                &format!("galaxies/{name}"),
                &[mock.galaxies.len()],
                &Vec::from_iter(mock.galaxies.iter().map(value)),
            )
        })
    })
}
