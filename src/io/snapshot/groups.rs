//! HDF5 snapshots, with a group for each particle type: Gadget-3's, Gadget-4's and SWIFT's.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hdf5::dataset::Layout;
use hdf5::{Dataset, File};

use super::header::{Header, Velocity, redshift};
use super::piece::Column;
use crate::io::h5;

const CM_PER_MPC: f64 = 3.085678e24;

pub(super) fn read_header(path: &Path) -> Result<Header> {
    let file = h5::open(path)?;
    let group = file
        .group("Header")
        .ok()
        .context("there is no Header group, so this is not a snapshot")?;
    let counts = |name| {
        Some(
            h5::numbers(&group, name)?
                .into_iter()
                .map(|count| count as u64)
                .collect::<Vec<_>>(),
        )
    };
    let places: Vec<_> = ["Header", "Parameters", "Cosmology", "Units"]
        .iter()
        .filter_map(|name| file.group(name).ok())
        .collect();
    let number = |name: &str| places.iter().find_map(|place| h5::number(place, name));

    let sides = h5::numbers(&group, "BoxSize").unwrap_or_default();
    ensure!(
        sides
            .iter()
            .all(|side| (side / sides[0] - 1.0).abs() < 1e-6 || *side == 0.0),
        "the box is not a cube: {sides:?}"
    );
    let mut totals = counts("NumPart_Total").unwrap_or_default();
    let high_words = counts("NumPart_Total_HighWord").unwrap_or_default();
    totals
        .iter_mut()
        .zip(high_words)
        .for_each(|(total, high)| *total |= high << 32);

    let h = number("HubbleParam").or_else(|| number("h"));
    // Programs differ in the fifth digit of a megaparsec.
    let in_mpc = |cm: f64| {
        let decade = 10f64.powf((cm / CM_PER_MPC).log10().round());
        if (cm / CM_PER_MPC / decade - 1.0).abs() < 1e-3 {
            decade
        } else {
            cm / CM_PER_MPC
        }
    };
    let (length_unit, velocity) = match number("Unit length in cgs (U_L)") {
        // SWIFT's units have no h, and its velocities are peculiar ones.
        Some(cm) => {
            let km_per_s =
                number("Unit time in cgs (U_t)").map_or(1.0, |seconds| cm / seconds / 1e5);
            (
                h.filter(|&h| h > 0.0).map(|h| in_mpc(cm) * h),
                Velocity {
                    km_per_s,
                    power: 0.0,
                },
            )
        }
        None => {
            let km_per_s =
                number("UnitVelocity_in_cm_per_s").map_or(1.0, |cm_per_s| cm_per_s / 1e5);
            // Gadget-4 can do without h, and then `Hubble` is H₀ itself, not 100 km/s per Mpc.
            let with_h = |mpc: f64| match number("Hubble").map(|hubble| hubble * km_per_s / 100.0) {
                Some(unit) if h == Some(1.0) && unit > 0.0 => unit,
                _ => mpc,
            };
            let power = if file.link_exists("Cosmology") {
                0.0
            } else {
                Velocity::GADGET.power
            };
            (
                number("UnitLength_in_cm").map(in_mpc).map(with_h),
                Velocity { km_per_s, power },
            )
        }
    };
    let scale_factor = number("Scale-factor").or_else(|| number("Time"));
    let header = Header {
        redshift: Some(
            redshift(number("Redshift"), scale_factor).context("the header has no Redshift")?,
        ),
        box_length: sides.first().copied(),
        counts: counts("NumPart_ThisFile").context("the header has no NumPart_ThisFile")?,
        totals,
        masses: h5::numbers(&group, "MassTable").unwrap_or_default(),
        pieces: number("NumFilesPerSnapshot").unwrap_or_default() as usize,
        length_unit,
        velocity,
        omega_m: (number("Omega0").or_else(|| number("Omega_m")))
            .or_else(|| Some(number("Omega_cdm")? + number("Omega_b")?)),
        omega_lambda: number("OmegaLambda").or_else(|| number("Omega_lambda")),
        h,
    };
    header.checked()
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
    let array = match column {
        Column::Masses => dataset.read_slice::<f32, _, ndarray::IxDyn>(rows),
        _ => dataset.read_slice((rows, ..)),
    };
    let values = h5::decoded(&dataset, array)?.into_raw_vec_and_offset().0;
    // SWIFT joins its pieces in virtual datasets, where HDF5 gives zeros for a file that it cannot open.
    if column == Column::Positions
        && dataset.layout() == Layout::Virtual
        && values.as_chunks().0.contains(&[0.0; 6])
    {
        let piece = |index: usize| {
            path.with_extension(index.to_string())
                .with_added_extension("hdf5")
        };
        let missing = (0..)
            .map(piece)
            .find(|piece| !piece.exists())
            .unwrap_or_default();
        bail!(
            "one of the pieces that it joins is missing or damaged; the first that is not here is {}",
            missing.display()
        );
    }
    Ok(values)
}

/// With the shape that the header implies.
pub(super) fn find(
    file: &File,
    header: &Header,
    column: Column,
    kind: usize,
) -> Result<Option<Dataset>> {
    let names: &[&str] = match column {
        Column::Positions => &["Coordinates"],
        Column::Velocities => &["Velocities", "Velocity"],
        Column::Masses => &["Masses", "Mass", "DynamicalMasses"],
    };
    let Some(dataset) = names
        .iter()
        .find_map(|name| file.dataset(&format!("PartType{kind}/{name}")).ok())
    else {
        return Ok(None);
    };
    let (count, shape) = (header.counts[kind] as usize, dataset.shape());
    ensure!(
        shape == [count, 3][..1 + usize::from(column != Column::Masses)],
        "the header lists {count} particles, but {} has shape {shape:?}",
        dataset.name()
    );
    ensure!(
        column != Column::Masses || !file.link_exists(&format!("PartType{kind}/Weights")),
        "the neutrinos of type {kind} carry δf weights, which are not read; name the other types"
    );
    Ok(Some(dataset))
}
