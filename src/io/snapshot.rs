//! Gadget's HDF5 snapshots, in one or many pieces, streamed a chunk at a time.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{h5, in_file};
use crate::field::BoxSize;

/// Particles read at once: a whole number of Quijote's compressed chunks.
const CHUNK: usize = 16 * 65_536;
const COORDINATES: &str = "PartType1/Coordinates";
const VELOCITIES: &str = "PartType1/Velocities";

/// The dark matter (type 1) of a snapshot whose pieces are all present.
pub struct Snapshot {
    pub header: Header,
    pieces: Vec<(PathBuf, usize)>,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub redshift: f64,
    /// In the unit of the positions.
    pub box_length: f64,
    pub particles: usize,
    pub has_other_types: bool,
    /// If the file names its unit.
    mpc_per_unit: Option<f64>,
    km_per_s_per_unit: f64,
    /// Ω_m and Ω_Λ.
    densities: [Option<f64>; 2],
    pieces: usize,
    particles_here: usize,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        in_file(path, || {
            let opening = h5::signature(path)?;
            let is_gadget_binary =
                [u32::from_le_bytes(opening), u32::from_be_bytes(opening)].iter().any(|size| [8, 256].contains(size));
            ensure!(
                !is_gadget_binary,
                "this is a binary Gadget snapshot, and only HDF5 ones are read; convert it first"
            );
            let file = h5::open(path)?;
            let header = file.group("Header").ok().context("there is no Header group, so this is not a snapshot")?;
            let required = |name| {
                h5::numbers(&header, name)
                    .filter(|values| !values.is_empty())
                    .with_context(|| format!("the header has no {name}"))
            };
            let dark = |counts: &[f64]| counts.get(1).copied().unwrap_or_default();
            let totals = required("NumPart_Total")?;
            let high_word = h5::numbers(&header, "NumPart_Total_HighWord").map_or(0.0, |words| dark(&words));
            let parameter =
                |name| ["Parameters", "Header"].iter().find_map(|group| h5::number(&*file.group(group).ok()?, name));
            let unit_in_cm = parameter("UnitLength_in_cm");
            ensure!(
                !file.link_exists("Cosmology"),
                "this is a SWIFT snapshot, whose units differ, and only Gadget's are read"
            );
            let header = Self {
                redshift: required("Redshift")?[0],
                box_length: required("BoxSize")?[0],
                particles: (dark(&totals) + high_word * 2f64.powi(32)) as usize,
                has_other_types: totals.iter().sum::<f64>() > dark(&totals),
                mpc_per_unit: unit_in_cm.map(|cm| 10f64.powf(((cm / 3.085678e24).log10() * 1e3).round() / 1e3)),
                km_per_s_per_unit: parameter("UnitVelocity_in_cm_per_s").map_or(1.0, |cm_per_s| cm_per_s / 1e5),
                densities: ["Omega0", "OmegaLambda"].map(parameter),
                pieces: (required("NumFilesPerSnapshot")?[0] as usize).max(1),
                particles_here: dark(&required("NumPart_ThisFile")?) as usize,
            };
            ensure!(
                header.box_length.is_normal() && header.box_length > 0.0,
                "the header's BoxSize is {}",
                header.box_length
            );
            ensure!(header.particles > 0, "the header lists no dark matter (type 1) particles");
            Ok(header)
        })
    }

    /// Gadget's unit is the kpc/h unless the file names another, or the box is the `expected` one in Mpc/h.
    pub fn box_size(&self, expected: Option<BoxSize>) -> Result<BoxSize> {
        let length = self.box_length;
        if let (None, Ok(in_mpc), Some(expected)) = (self.mpc_per_unit, BoxSize::new(length), expected)
            && in_mpc.matches(expected)
        {
            return Ok(in_mpc);
        }
        ensure!(
            self.mpc_per_unit.is_some() || length >= 10_000.0,
            "the header's BoxSize of {length} has no unit, and is too small to be taken for kpc/h"
        );
        BoxSize::new(length * self.mpc_per_unit.unwrap_or(1e-3))
    }

    /// How far a unit of stored velocity shifts a position in redshift space. Gadget stores u = v/√a,
    /// and the comoving shift is v/(aH), with H = 100 E(a) km/s per Mpc/h.
    pub fn shift_per_velocity(&self, box_size: BoxSize) -> Result<f32> {
        let a = 1.0 / (1.0 + self.redshift);
        let expansion = match self.densities {
            [Some(matter), lambda] if matter > 0.0 => {
                let lambda = lambda.unwrap_or(1.0 - matter);
                (matter / a.powi(3) + (1.0 - matter - lambda) / (a * a) + lambda).sqrt()
            }
            _ if self.redshift.abs() < 1e-3 => 1.0,
            _ => bail!("the header has no Omega0, which redshift space needs at z = {:.2}", self.redshift),
        };
        Ok((self.km_per_s_per_unit / (100.0 * expansion * a.sqrt()) * self.box_length / box_size.mpc_per_h()) as f32)
    }
}

impl Snapshot {
    /// `name` is any piece, or the base name without piece number and extension.
    pub fn open(name: &Path) -> Result<Self> {
        let with_suffix =
            |suffix: &str| PathBuf::from([name.as_os_str(), suffix.as_ref()].join("".as_ref() as &std::ffi::OsStr));
        let Some(given) = ["", ".0.hdf5", ".hdf5", ".0"].map(with_suffix).into_iter().find(|path| path.is_file())
        else {
            bail!(
                "{}: no such snapshot; give one of its pieces, or their base name, such as snapdir_004/snap_004",
                name.display()
            );
        };
        let header = Header::read(&given)?;
        let mut pieces = Vec::new();
        for index in 0..header.pieces {
            let path = if header.pieces == 1 { given.clone() } else { sibling(&given, index)? };
            ensure!(
                path.is_file(),
                "{}: this piece is missing, and the snapshot has {}",
                path.display(),
                header.pieces
            );
            let own = Header::read(&path)?;
            ensure!(
                (own.redshift, own.box_length, own.particles) == (header.redshift, header.box_length, header.particles),
                "{}: its redshift, box or particle count differs from that of {}",
                path.display(),
                given.display()
            );
            pieces.push((path, own.particles_here));
        }
        let found = pieces.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));
        ensure!(
            found == header.particles,
            "{}: the header lists {} particles, but its pieces hold {found}",
            given.display(),
            header.particles
        );
        Ok(Self { header, pieces })
    }

    /// Positions, moved along z by `shift` times the velocity if given, and wrapped into the box.
    pub fn chunks(&self, shift: Option<f32>) -> impl Iterator<Item = Result<Vec<[f32; 3]>>> + Send {
        self.pieces.iter().flat_map(move |(path, count)| {
            (0..*count).step_by(CHUNK).map(move |start| in_file(path, || self.read_chunk(path, start, *count, shift)))
        })
    }

    fn read_chunk(&self, path: &Path, start: usize, count: usize, shift: Option<f32>) -> Result<Vec<[f32; 3]>> {
        let file = h5::open(path)?;
        let read = |name: &str| {
            let dataset = file.dataset(name).ok().with_context(|| format!("there is no {name}"))?;
            ensure!(
                dataset.shape() == [count, 3],
                "the header lists {count} particles, but {name} has shape {:?}",
                dataset.shape()
            );
            let rows = dataset.read_slice_2d::<f32, _>((start..count.min(start + CHUNK), ..));
            Ok(rows.with_context(|| format!("{name} is damaged"))?.into_raw_vec_and_offset().0)
        };
        let mut values = read(COORDINATES)?;
        if let Some(shift) = shift {
            let velocities = read(VELOCITIES).context("redshift space needs velocities")?;
            values.iter_mut().zip(velocities).skip(2).step_by(3).for_each(|(z, velocity)| *z += shift * velocity);
        }
        let length = self.header.box_length as f32;
        for value in values.iter_mut().filter(|value| !(0.0..length).contains(*value)) {
            ensure!(value.is_finite(), "a particle has a non-finite position ({value})");
            *value = value.rem_euclid(length);
        }
        Ok(values.as_chunks().0.to_vec())
    }
}

/// Piece `index` of the snapshot that has the piece `base.N.extension`.
fn sibling(piece: &Path, index: usize) -> Result<PathBuf> {
    let numbered = piece.with_extension("");
    ensure!(
        piece_number(piece).is_some(),
        "{}: the header lists several pieces, but the name is not like snap_004.0.hdf5",
        piece.display()
    );
    Ok(numbered.with_extension(index.to_string()).with_added_extension(piece.extension().unwrap_or_default()))
}

/// The N of `base.N.extension`.
pub fn piece_number(path: &Path) -> Option<usize> {
    Path::new(path.file_stem()?).extension()?.to_str()?.parse().ok()
}
