//! One file of a snapshot, whose format is told by its content, and the way from it to the others.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::column::Column;
use super::gadget::{self, Blocks};
use super::groups;
use super::header::Header;
use super::table::Table;
use crate::io::columns::split_address;
use crate::io::{all_finite, h5, in_file};

/// Gadget's unit of mass, in M☉/h.
const MASS_UNIT: f64 = 1e10;

/// One file of a snapshot or a halo catalogue, whose header has been read.
pub struct Piece {
    pub header: Header,
    pub(super) path: PathBuf,
    format: Format,
}

enum Format {
    Hdf5,
    /// Gadget's own formats, with where their arrays lie.
    Binary(Blocks),
    Table(Box<Table>),
}

impl Piece {
    pub fn open(path: &Path) -> Result<Self> {
        let (header, format) = in_file(path, || read_header(path))?;
        Ok(Self {
            header,
            path: path.to_owned(),
            format,
        })
    }

    pub(super) fn of_table(path: &Path, header: Header, table: Table) -> Self {
        Self {
            header,
            path: path.to_owned(),
            format: Format::Table(Box::new(table)),
        }
    }

    /// Tells whether an address names a file that is neither a snapshot nor a FoF catalogue, or a
    /// table within a file.
    pub(super) fn seems_a_table(address: &Path) -> bool {
        let (path, table_name) = split_address(address);
        match h5::signature(path) {
            Ok(_) if table_name.is_some() => true,
            Ok(h5::SIGNATURE) => h5::open(path).is_ok_and(|file| !groups::is_snapshot(&file)),
            Ok(start) => !gadget::is_snapshot(start) && !gadget::is_catalogue(path, start),
            Err(_) => false,
        }
    }

    /// Tells whether a file begins as a snapshot does, though it may be damaged further on.
    pub fn seems_a_snapshot(path: &Path) -> bool {
        match h5::signature(path) {
            Ok(h5::SIGNATURE) => groups::read_header(path).is_ok(),
            Ok(start) => gadget::is_snapshot(start) && !gadget::is_catalogue(path, start),
            Err(_) => false,
        }
    }

    /// Tells whether a file has the name or the length of a FoF halo catalogue.
    pub fn seems_a_catalogue(path: &Path) -> bool {
        match h5::signature(path) {
            Ok(h5::SIGNATURE) | Err(_) => false,
            Ok(start) => gadget::is_catalogue(path, start),
        }
    }

    /// Opens every piece of the snapshot that this is one of, and counts their particles by type.
    pub(super) fn with_siblings(self) -> Result<(Vec<Self>, Vec<u64>)> {
        let header = &self.header;
        if header.is_whole() {
            let counts = header.counts.clone();
            return Ok((vec![self], counts));
        }

        let mut pieces = Vec::new();
        let mut found = vec![0_u64; header.counts.len()];
        loop {
            let piece = self.open_sibling(pieces.len())?;
            for (sum, &count) in found.iter_mut().zip(&piece.header.counts) {
                *sum = sum.saturating_add(count);
            }
            pieces.push(piece);

            // Where the header does not count the pieces, they go on until they hold its particles.
            let is_last = if header.pieces > 1 {
                pieces.len() == header.pieces
            } else {
                low_words_agree(&found, &header.totals)
            };
            if is_last {
                break;
            }
        }

        ensure!(
            low_words_agree(&found, &header.totals) || !header.has_totals(),
            "{}: the header lists {:?} particles of each type, but its pieces hold {found:?}",
            self.path.display(),
            header.totals
        );
        Ok((pieces, found))
    }

    fn open_sibling(&self, index: usize) -> Result<Self> {
        let header = &self.header;
        let given = self.path.display();
        let path = sibling(&self.path, index).with_context(|| {
            format!(
                "{given}: it holds only some of the particles, but its name is not like \
                 snap_004.0.hdf5 or ics.0, so the other pieces cannot be found; restore the files' \
                 original names"
            )
        })?;
        if !path.is_file() {
            let size = match header.pieces {
                0 | 1 => "more particles".to_owned(),
                pieces => pieces.to_string(),
            };
            let path = path.display();
            bail!("{path}: this piece is missing, and the snapshot has {size}");
        }

        let piece = Self::open(&path)?;
        ensure!(
            piece.header.redshift == header.redshift
                && piece.header.box_length == header.box_length
                && piece.header.totals == header.totals,
            "{}: its redshift, box or particle count differs from that of {given}",
            path.display()
        );
        Ok(piece)
    }

    /// Tells whether the column is there for this type. If so, it has been checked to be whole.
    pub(super) fn has(&self, column: Column, kind: usize) -> Result<bool> {
        in_file(&self.path, || match &self.format {
            Format::Hdf5 => groups::has(&self.path, &self.header, column, kind),
            Format::Binary(blocks) => Ok(blocks.has(column)),
            Format::Table(table) => Ok(table.has(column)),
        })
    }

    /// Reads some particles' values, row by row. They must be finite.
    pub(super) fn read(&self, column: Column, kind: usize, rows: Range<usize>) -> Result<Vec<f32>> {
        let Self { header, path, .. } = self;
        let values = match &self.format {
            Format::Hdf5 => in_file(path, || groups::read(path, header, column, kind, rows))?,
            Format::Binary(blocks) => {
                in_file(path, || blocks.read(path, header, column, kind, rows))?
            }
            // A table has one file, which the caller names, and it checks its own values.
            Format::Table(table) => return table.read(column, rows),
        };
        ensure!(
            all_finite(&values),
            "{}: some {} of type {kind} are non-finite",
            path.display(),
            column.name()
        );
        Ok(values)
    }

    /// Reads what some particles count for: a table's weights, or else their masses.
    pub(super) fn read_weights(&self, kind: usize, rows: Range<usize>) -> Result<Vec<f32>> {
        if let Format::Table(table) = &self.format {
            return table.read_weights(rows);
        }
        let mass_of_type = self.header.masses[kind];
        if mass_of_type > 0.0 {
            return Ok(vec![mass_of_type as f32; rows.len()]);
        }
        let masses = self.read(Column::Masses, kind, rows)?;
        ensure!(
            masses.iter().all(|&mass| mass >= 0.0),
            "{}: a mass is negative",
            self.path.display()
        );
        Ok(masses)
    }

    /// Returns the mass in M☉/h that a number `stored` in this file stands for.
    pub(super) fn mass_of(&self, stored: f32) -> f64 {
        let in_table = match &self.format {
            Format::Table(table) => table.mass_of(stored),
            Format::Hdf5 | Format::Binary(_) => None,
        };
        in_table.unwrap_or(f64::from(stored) * MASS_UNIT)
    }

    /// Returns the number that this file would store for a `mass` in M☉/h.
    pub(super) fn stored_mass(&self, mass: f64) -> f32 {
        let in_table = match &self.format {
            Format::Table(table) => table.stored_mass(mass),
            Format::Hdf5 | Format::Binary(_) => None,
        };
        in_table.unwrap_or((mass / MASS_UNIT) as f32)
    }
}

fn read_header(path: &Path) -> Result<(Header, Format)> {
    let signature = h5::signature(path)?;
    if signature == h5::SIGNATURE {
        return Ok((groups::read_header(path)?, Format::Hdf5));
    }
    let (header, blocks) = if gadget::is_catalogue(path, signature) {
        gadget::open_catalogue(path)?
    } else if gadget::is_snapshot(signature) {
        gadget::open_snapshot(path, signature)?
    } else {
        bail!("this is not a snapshot in HDF5 or Gadget's formats 1 and 2, nor a FoF catalogue")
    };
    Ok((header, Format::Binary(blocks)))
}

/// Compares counts by their low 32 bits, which are all that a header's totals can be trusted for.
fn low_words_agree(found: &[u64], totals: &[u64]) -> bool {
    std::iter::zip(found, totals).all(|(&found, &total)| found as u32 == total as u32)
}

/// Names piece `index` of the snapshot that has the piece `base.N` or `base.N.extension`.
pub fn sibling(piece: &Path, index: usize) -> Option<PathBuf> {
    if has_number_as_extension(piece) {
        return Some(piece.with_extension(index.to_string()));
    }
    let extension = piece.extension()?;
    let stem = piece.with_extension("");
    if !has_number_as_extension(&stem) {
        return None;
    }
    let renumbered = stem.with_extension(index.to_string());
    Some(renumbered.with_added_extension(extension))
}

fn has_number_as_extension(path: &Path) -> bool {
    let extension = path.extension().and_then(|extension| extension.to_str());
    extension.is_some_and(|extension| extension.parse::<usize>().is_ok())
}
