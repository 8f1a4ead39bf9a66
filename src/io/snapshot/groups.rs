//! HDF5 snapshots, with a group for each particle type: Gadget-3's, Gadget-4's and SWIFT's.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hdf5::{Dataset, File, Group, Selection};

use super::column::Column;
use super::header::{Header, MAX_TYPES, VelocityUnit, redshift, side_of_cube};
use crate::io::{attribute, h5};

const CM_PER_MPC: f64 = 3.085678e24;
const CM_PER_KM: f64 = 1e5;
/// The groups whose attributes describe a snapshot, in the order that they are searched.
const SETTINGS_GROUPS: [&str; 4] = ["Header", "Parameters", "Cosmology", "Units"];
/// The attribute in which SWIFT records its unit of length, which has no h.
pub(super) const SWIFT_LENGTH_UNIT: &str = "Unit length in cgs (U_L)";

/// Tells whether an HDF5 file has a snapshot's particles, or counts them as its empty pieces do.
pub(super) fn is_snapshot(file: &File) -> bool {
    recorded_counts(file).is_some() || counts_by_shape(file).is_some()
}

pub(super) fn read_header(path: &Path) -> Result<Header> {
    let file = h5::open(path)?;
    let settings = Settings::of(&file);
    let counts = recorded_counts(&file).or_else(|| counts_by_shape(&file));

    let scale_factor = settings.first_of(&["Scale-factor", "Time"]);
    let header = Header {
        is_catalogue: false,
        redshift: redshift(settings.number("Redshift"), scale_factor),
        box_length: side_of_cube(&in_header(&file, "BoxSize").unwrap_or_default())?,
        counts: counts.context("there is no PartType group, so this is not a snapshot")?,
        totals: totals(&file),
        masses: in_header(&file, "MassTable").unwrap_or_default(),
        pieces: settings.number("NumFilesPerSnapshot").unwrap_or_default() as usize,
        length_unit: settings.length_unit(),
        unit_without_h: settings.unit_without_h(),
        velocity_unit: settings.velocity_unit(),
        omega_m: settings.omega_m(),
        omega_lambda: settings.first_of(&["OmegaLambda", "Omega_lambda"]),
        h: settings.h(),
    };
    header.checked()
}

fn in_header(file: &File, name: &str) -> Option<Vec<f64>> {
    attribute::numbers(&*file.group("Header").ok()?, name)
}

fn recorded_counts(file: &File) -> Option<Vec<u64>> {
    counts(file, "NumPart_ThisFile")
}

/// Counts each type's positions, if there are any.
fn counts_by_shape(file: &File) -> Option<Vec<u64>> {
    let count = |kind: usize| {
        let positions = file.dataset(&format!("PartType{kind}/Coordinates")).ok()?;
        Some(*positions.shape().first()? as u64)
    };
    let counts: Vec<Option<u64>> = (0..MAX_TYPES).map(count).collect();
    let last = counts.iter().rposition(Option::is_some)?;
    // Every piece of a snapshot must list as many types as its totals do.
    let types = (last + 1).max(totals(file).len()).min(MAX_TYPES);
    Some(
        counts[..types]
            .iter()
            .map(|count| count.unwrap_or_default())
            .collect(),
    )
}

fn counts(file: &File, name: &str) -> Option<Vec<u64>> {
    let numbers = in_header(file, name)?;
    Some(numbers.into_iter().map(|count| count as u64).collect())
}

fn totals(file: &File) -> Vec<u64> {
    let mut totals = counts(file, "NumPart_Total").unwrap_or_default();
    let high_words = counts(file, "NumPart_Total_HighWord").unwrap_or_default();
    for (total, high_word) in totals.iter_mut().zip(high_words) {
        *total |= high_word << 32;
    }
    totals
}

/// A snapshot's attributes, wherever its program put them.
struct Settings {
    groups: Vec<Group>,
    has_cosmology_group: bool,
}

impl Settings {
    fn of(file: &File) -> Self {
        let groups = SETTINGS_GROUPS.iter().flat_map(|name| file.group(name));
        Self {
            groups: groups.collect(),
            has_cosmology_group: file.link_exists("Cosmology"),
        }
    }

    fn number(&self, name: &str) -> Option<f64> {
        let mut groups = self.groups.iter();
        groups.find_map(|group| attribute::number(group, name))
    }

    fn first_of(&self, names: &[&str]) -> Option<f64> {
        names.iter().find_map(|name| self.number(name))
    }

    fn h(&self) -> Option<f64> {
        self.first_of(&["HubbleParam", "h"])
    }

    fn omega_m(&self) -> Option<f64> {
        self.first_of(&["Omega0", "Omega_m"])
            .or_else(|| Some(self.number("Omega_cdm")? + self.number("Omega_b")?))
    }

    /// Returns the unit of length in cm, if it is recorded as SWIFT does it.
    fn swift_length_unit(&self) -> Option<f64> {
        self.number(SWIFT_LENGTH_UNIT)
    }

    /// Returns SWIFT's unit of length in Mpc, if there is no h to convert it by.
    fn unit_without_h(&self) -> Option<f64> {
        let cm = self.swift_length_unit()?;
        self.length_unit().is_none().then(|| in_mpc(cm))
    }

    /// Returns the unit of length in Mpc/h.
    fn length_unit(&self) -> Option<f64> {
        // SWIFT's units have no h.
        if let Some(cm) = self.swift_length_unit() {
            let h = self.h().filter(|&h| h > 0.0)?;
            return Some(in_mpc(cm) * h);
        }

        let named = in_mpc(self.number("UnitLength_in_cm")?);
        // Gadget-4 can do without h, and then `Hubble` is H₀ itself, not 100 km/s per Mpc.
        if self.h() == Some(1.0)
            && let Some(hubble) = self.number("Hubble")
        {
            let unit = hubble * self.velocity_unit().km_per_s / 100.0;
            if unit > 0.0 {
                return Some(unit);
            }
        }
        Some(named)
    }

    fn velocity_unit(&self) -> VelocityUnit {
        let swift_length_unit = self.swift_length_unit();
        let cm_per_s = match swift_length_unit {
            Some(cm) => self.number("Unit time in cgs (U_t)").map(|s| cm / s),
            None => self.number("UnitVelocity_in_cm_per_s"),
        };
        // SWIFT's velocities are peculiar ones as they stand.
        let is_swift = swift_length_unit.is_some() || self.has_cosmology_group;
        let power = if is_swift {
            0.0
        } else {
            VelocityUnit::GADGET.power
        };
        VelocityUnit {
            km_per_s: cm_per_s.map_or(1.0, |cm_per_s| cm_per_s / CM_PER_KM),
            power,
        }
    }
}

/// Converts a unit of length. Programs differ in the fifth digit of a megaparsec, so a unit that is
/// nearly a power of ten is taken to be just that.
fn in_mpc(cm: f64) -> f64 {
    let mpc = cm / CM_PER_MPC;
    let power_of_ten = 10f64.powf(mpc.log10().round());
    if (mpc / power_of_ten - 1.0).abs() < 1e-3 {
        power_of_ten
    } else {
        mpc
    }
}

/// Tells whether the column is there for this type, and checks that all of it was written.
pub(super) fn has(path: &Path, header: &Header, column: Column, kind: usize) -> Result<bool> {
    let Some(dataset) = find(&h5::open(path)?, header, column, kind)? else {
        return Ok(false);
    };
    h5::check_written(&dataset)?;
    Ok(true)
}

pub(super) fn read(
    path: &Path,
    header: &Header,
    column: Column,
    kind: usize,
    rows: Range<usize>,
) -> Result<Vec<f32>> {
    let dataset = find(&h5::open(path)?, header, column, kind)?
        .with_context(|| format!("it has no {}", column.name()))?;
    let part = match column {
        Column::Masses => Selection::from(rows),
        Column::Positions | Column::Velocities => Selection::from((rows, ..)),
    };
    h5::read_part(&dataset, part)
}

/// Finds a column's dataset, which must have the shape that the header implies.
fn find(file: &File, header: &Header, column: Column, kind: usize) -> Result<Option<Dataset>> {
    let names: &[&str] = match column {
        Column::Positions => &["Coordinates"],
        Column::Velocities => &["Velocities", "Velocity"],
        Column::Masses => &["Masses", "Mass", "DynamicalMasses"],
    };
    let in_group = |name: &str| format!("PartType{kind}/{name}");
    let mut datasets = names
        .iter()
        .filter_map(|name| h5::find_dataset(file, &in_group(name)).transpose());
    let Some(dataset) = datasets.next().transpose()? else {
        return Ok(None);
    };

    let count = header.counts[kind] as usize;
    let expected_shape = match column {
        Column::Masses => vec![count],
        Column::Positions | Column::Velocities => vec![count, 3],
    };
    ensure!(
        dataset.shape() == expected_shape,
        "the header lists {count} particles, but {} has shape {:?}",
        dataset.name(),
        dataset.shape()
    );
    ensure!(
        column != Column::Masses || !file.link_exists(&in_group("Weights")),
        "the neutrinos of type {kind} carry δf weights, which are not read; name the other types"
    );
    Ok(Some(dataset))
}
