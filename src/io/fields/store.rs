//! Finds a field's array in a file of any format.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use hdf5::{Hyperslab, SliceOrIndex};

use super::labels::Labels;
use super::npy::{self, Archive};
use crate::grid::MAX_GRID;
use crate::io::h5;

const MAX_STACK: usize = 1 << 24;
/// Arrays that an error lists.
const LISTED: usize = 12;

pub(super) enum Store {
    Npy(npy::Array),
    Hdf5(hdf5::Dataset),
}

impl Store {
    /// The array that is `named`, or else the `preferred` one, or else the only cube. With it, its labels.
    pub fn open(path: &Path, named: Option<&str>, preferred: &str) -> Result<(Self, Labels)> {
        let wanted = named.unwrap_or(preferred);
        match h5::signature(path)? {
            npy::SIGNATURE => Ok((Self::Npy(npy::Array::open(path)?), Labels::default())),
            npy::ARCHIVE_SIGNATURE => {
                let mut archive = Archive::open(path)?;
                let (names, mut labels) = (archive.names(), Labels::default());
                for name in names.iter().filter(|name| Labels::is_read(name)) {
                    labels.add(
                        name,
                        archive.array(name).ok().and_then(|array| array.label()),
                    );
                }
                let name = match &names[..] {
                    _ if names.iter().any(|name| name == wanted) => wanted.to_owned(),
                    [only] if named.is_none() => only.clone(),
                    _ => {
                        let shaped = |name: String| {
                            (
                                archive.array(&name).map_or(Vec::new(), |array| array.shape),
                                name,
                            )
                        };
                        only_cube(
                            names.into_iter().map(shaped).collect(),
                            named,
                            "file.npz:name",
                        )?
                    }
                };
                Ok((Self::Npy(archive.array(&name)?), labels))
            }
            h5::SIGNATURE => {
                let file = h5::open(path)?;
                let dataset = file.dataset(wanted).or_else(|_| {
                    let is_snapshot = file.link_exists("PartType1");
                    ensure!(
                        !is_snapshot,
                        "this is a particle snapshot; make a field of it with `cosmoflow grid`"
                    );
                    Ok(file.dataset(&only_cube(h5::contents(&file)?, named, "file.h5:dataset")?)?)
                })?;
                let labels = Labels::of_dataset(&file, &dataset);
                Ok((Self::Hdf5(dataset), labels))
            }
            _ => bail!(
                "a field must be a NumPy or an HDF5 file, and this is neither; a snapshot needs `cosmoflow grid` first"
            ),
        }
    }

    /// The names of a file's arrays.
    pub fn names(path: &Path) -> Result<Vec<String>> {
        Ok(match h5::signature(path)? {
            npy::ARCHIVE_SIGNATURE => Archive::open(path)?.names(),
            _ => h5::contents(&h5::open(path)?)?
                .into_iter()
                .map(|(_, name)| name)
                .collect(),
        })
    }

    pub fn is_named(&self, name: &str) -> bool {
        match self {
            Self::Npy(array) => {
                array
                    .member
                    .as_ref()
                    .and_then(|member| member.strip_suffix(".npy"))
                    == Some(name)
            }
            Self::Hdf5(dataset) => dataset.name().rsplit('/').next() == Some(name),
        }
    }

    /// The number of cubes, and their side.
    pub fn cubes(&self) -> Result<(usize, usize)> {
        match self {
            Self::Npy(array) => cubes_in(&array.shape),
            Self::Hdf5(dataset) => cubes_in(&dataset.shape()),
        }
    }

    pub fn read(&self, index: usize) -> Result<Vec<f32>> {
        let (count, grid) = self.cubes()?;
        let dataset = match self {
            Self::Npy(array) => return array.read(index, grid.pow(3)),
            Self::Hdf5(dataset) => dataset,
        };
        if count == 1 {
            h5::check_written(dataset)?;
            return h5::decoded(dataset, dataset.read_raw());
        }
        let shape = dataset.shape();
        let stack_axis = shape.iter().position(|&side| side > 1);
        let along = |axis| {
            if Some(axis) == stack_axis {
                SliceOrIndex::from(index)
            } else {
                SliceOrIndex::from(..)
            }
        };
        let cube = dataset.read_slice::<f32, _, ndarray::IxDyn>(Hyperslab::from(Vec::from_iter(
            (0..shape.len()).map(along),
        )));
        let values = h5::decoded(dataset, cube)?.into_raw_vec_and_offset().0;
        // A stack is filled bit by bit, and HDF5 gives zeros for the rest. Only sparse counts have such planes.
        if values
            .chunks(grid * grid)
            .any(|plane| plane.iter().all(|&value| value == 0.0))
        {
            h5::check_written(dataset)?;
            let is_counts =
                values.iter().all(|&value| value >= 0.0) && values.iter().any(|&value| value > 0.0);
            ensure!(
                is_counts,
                "a whole plane of field {index} is zero; was it ever written?"
            );
        }
        Ok(values)
    }
}

/// Axes of length one are ignored.
fn cubes_in(shape: &[usize]) -> Result<(usize, usize)> {
    let (count, [nx, ny, nz]) = match shape
        .iter()
        .copied()
        .filter(|&side| side != 1)
        .collect::<Vec<_>>()[..]
    {
        [nx, ny, nz] => (1, [nx, ny, nz]),
        [nx, ny, nz, last] if nx == ny && ny == nz && last != nx => {
            bail!(
                "the array's shape is {shape:?}, but a stack of fields must run along the first axis"
            )
        }
        [count, nx, ny, nz] if count > 0 => (count, [nx, ny, nz]),
        _ => bail!("expected a cube with three axes, but the array's shape is {shape:?}"),
    };
    ensure!(
        nx == ny && ny == nz,
        "the field is not cubic: its shape is {shape:?}"
    );
    ensure!(
        (2..=MAX_GRID).contains(&nx),
        "the grid is {nx}³, and must be from 2³ to {MAX_GRID}³"
    );
    ensure!(
        count <= MAX_STACK,
        "the stack has {count} fields, and the limit is {MAX_STACK}"
    );
    Ok((count, nx))
}

/// For a file that lacks the array that was looked for.
fn only_cube(
    arrays: Vec<(Vec<usize>, String)>,
    named: Option<&str>,
    spelling: &str,
) -> Result<String> {
    let cubes: Vec<_> = arrays
        .iter()
        .filter(|(shape, _)| cubes_in(shape).is_ok())
        .collect();
    let candidates = if cubes.is_empty() {
        arrays.iter().collect()
    } else {
        cubes
    };
    let mut listed: Vec<_> = candidates
        .iter()
        .take(LISTED)
        .map(|(shape, name)| format!("{name} {shape:?}"))
        .collect();
    listed.extend(
        (candidates.len() > LISTED).then(|| format!("and {} more", candidates.len() - LISTED)),
    );
    match (named, &candidates[..]) {
        (_, []) => bail!("the file holds no array"),
        (Some(name), _) => bail!(
            "there is no dataset `{name}`; the file holds: {}",
            listed.join(", ")
        ),
        (None, [(_, name)]) => Ok(name.clone()),
        _ => bail!(
            "cannot tell which is the field; name it as {spelling}. The file holds: {}",
            listed.join(", ")
        ),
    }
}
